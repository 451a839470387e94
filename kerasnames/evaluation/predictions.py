"""A model's predictions for labelled names, aligned with the true labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from kerasnames.datasets.labelled import LabelledNames
from kerasnames.datasets.labels import match_labels
from kerasnames.evaluation.metrics import Outcomes, compute_outcomes, summarise_outcomes
from kerasnames.models.rejection import apply_reject_labels
from kerasnames.text.deduplication import compute_group_ids
from kerasnames.text.folding import MAX_NAME_LENGTH, fold_case


@dataclass(frozen=True)
class LabelledPredictions:
    names: list[str]
    weights: np.ndarray
    labels: list[str]  # the model's classes, its reject labels, and those that only the data has
    model_label_count: int  # classes and reject labels
    reject_count: int
    outcomes: Outcomes
    binary_probabilities: np.ndarray  # [rows, 2]: of the first two classes, for ROC curves
    statuses: np.ndarray

    @classmethod
    def from_batches(
        cls,
        data: LabelledNames,
        batches: Iterable[tuple[np.ndarray, np.ndarray]],
        model_labels: Sequence[str],
        reject_count: int = 0,
    ) -> Self:
        """Combine `batches` of (probabilities, statuses) for consecutive rows of `data`.

        The probabilities have a column for each of `model_labels`, reject labels included. They
        are not retained, so memory does not grow with rows × labels.
        """
        labels, targets = match_labels(model_labels, data.labels)
        outcomes, binary_probabilities, statuses = [], [], []
        start = 0
        for probabilities, batch_statuses in batches:
            batch_targets = targets[start : start + len(probabilities)]
            start += len(probabilities)
            outcomes.append(compute_outcomes(probabilities, batch_targets, reject_count))
            rejection = apply_reject_labels(probabilities, reject_count)
            binary_probabilities.append(rejection.class_probabilities[:, :2].copy())
            top_labels = np.array(labels, object)[rejection.top_label_indices]
            statuses.append(np.where(rejection.is_rejected, top_labels, batch_statuses))
        return cls(
            names=data.names,
            weights=data.weights,
            labels=labels,
            model_label_count=len(model_labels),
            reject_count=reject_count,
            outcomes=Outcomes.concatenate(outcomes),
            binary_probabilities=np.concatenate(binary_probabilities),
            statuses=np.concatenate(statuses),
        )

    @property
    def class_count(self) -> int:
        return self.model_label_count - self.reject_count

    @property
    def reject_labels(self) -> list[str]:
        return self.labels[self.class_count : self.model_label_count]

    @property
    def unknown_labels(self) -> list[str]:
        """The labels of the data that the model lacks."""
        return self.labels[self.model_label_count :]

    @property
    def targets(self) -> np.ndarray:
        return self.outcomes.targets

    @cached_property
    def case_folded_names(self) -> list[str]:
        return _fold_names(self.names)

    @cached_property
    def has_name(self) -> np.ndarray:
        return np.array(list(map(bool, self.case_folded_names)))

    @cached_property
    def groups(self) -> np.ndarray:
        """An id per row, equal for the spellings of one name. Each empty name has a unique id."""
        unique_ids = np.arange(len(self.names), 2 * len(self.names))
        return np.where(self.has_name, compute_group_ids(self.case_folded_names), unique_ids)

    def count_distinct_names(self, row_mask: np.ndarray) -> int:
        return len(np.unique(self.groups[row_mask]))

    def drop_duplicate_names(self, row_indices: np.ndarray) -> np.ndarray:
        """Return the first of the `row_indices` of each distinct name, in their original order."""
        first_positions = np.unique(self.groups[row_indices], return_index=True)[1]
        return row_indices[np.sort(first_positions)]

    def find_overlap(self, other_names: Sequence[str]) -> np.ndarray:
        """Return a mask of the rows whose name occurs in `other_names`, in any spelling."""
        groups = compute_group_ids(self.case_folded_names + _fold_names(other_names))
        row_count = len(self.names)
        return np.isin(groups[:row_count], groups[row_count:]) & self.has_name

    def compute_scores(self, rows: np.ndarray | slice = slice(None)) -> dict[str, Any]:
        """Return `summarise` of `rows`. `per_class` omits the reject labels that no row has."""
        outcomes, weights, groups = self.outcomes[rows], self.weights[rows], self.groups[rows]
        scores = summarise_outcomes(
            outcomes, self.model_label_count, weights, self.labels, groups, self.reject_count
        )
        scores["per_class"] = [
            entry
            for entry in scores["per_class"]
            if entry["rows"] or entry["label"] not in self.reject_labels
        ]
        return scores


def _fold_names(names: Sequence[str]) -> list[str]:
    folded_by_name = {name: fold_case(name[: MAX_NAME_LENGTH + 1]) for name in set(names)}
    return [folded_by_name[name] for name in names]
