"""Turn labelled rows into training examples: names are case-folded, duplicates become weights."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from kerasnames.datasets.labelled import LabelledNames
from kerasnames.errors import InputError
from kerasnames.tables.keywords import COUNTS, normalize_header
from kerasnames.text.deduplication import compute_group_ids
from kerasnames.text.folding import check_names
from kerasnames.text.ragged import deduplicate_texts

_MAX_WEIGHT_RATIO = 30  # of a name's total weight to the median total weight
_ALL_INDICES = slice(None)
_UNKNOWN_TARGET = -1


@dataclass(frozen=True)
class Examples:
    """One example per distinct (folded name, label), so a name with two labels has two examples."""

    names: list[str]
    targets: np.ndarray  # [examples], indices into `labels`
    weights: np.ndarray  # [examples]
    group_ids: np.ndarray  # [examples], equal for all spellings of one name
    labels: tuple[str, ...]
    weights_are_counts: bool = False  # occurrence counts, as opposed to importance weights

    @classmethod
    def from_rows(cls, rows: LabelledNames, labels: tuple[str, ...] | None = None) -> "Examples":
        """Merge duplicate `rows`, and sort by name and label so that row order has no effect.

        Excludes rows with an unusable name, a weight of 0 or a label that is not in `labels`, and
        raises InputError if none remains. `labels` defaults to the remaining labels, sorted.
        """
        folded_names, name_ids = deduplicate_texts(check_names(rows.names)[0])
        row_labels, label_ids = deduplicate_texts(rows.labels)
        has_name = np.array(list(map(bool, folded_names)), bool)[name_ids]
        keep_mask = (rows.weights != 0) & has_name
        if not labels:
            labels = tuple(sorted(row_labels[index] for index in np.unique(label_ids[keep_mask])))
        target_by_label = {label: index for index, label in enumerate(labels)}
        target_by_label_id = np.array(
            [target_by_label.get(label, _UNKNOWN_TARGET) for label in row_labels], np.int64
        )
        keep_mask &= target_by_label_id[label_ids] != _UNKNOWN_TARGET
        if not keep_mask.any():
            raise InputError(
                f"{rows.source} has no labelled name with a letter in it. "
                "Check name_column (--name-column) and label_column (--label-column)."
            )

        name_ids, label_ids = name_ids[keep_mask], label_ids[keep_mask]
        name_ranks = _compute_ranks(folded_names)[name_ids]
        label_ranks = _compute_ranks(row_labels)[label_ids]
        pair_keys = name_ranks * len(row_labels) + label_ranks
        _, first_indices, pair_ids = np.unique(pair_keys, return_index=True, return_inverse=True)
        names = list(map(folded_names.__getitem__, name_ids[first_indices].tolist()))
        targets = target_by_label_id[label_ids[first_indices]]
        weights = np.bincount(pair_ids, rows.weights[keep_mask])

        # If all rows weigh the same, an example's weight is proportional to its number of rows.
        has_uniform_weights = bool(np.ptp(rows.weights[rows.weights > 0]) == 0)
        weights_are_counts = (
            has_uniform_weights or normalize_header(rows.columns.get("weight", "")) in COUNTS
        )
        return cls(names, targets, weights, compute_group_ids(names), labels, weights_are_counts)

    def __len__(self) -> int:
        return len(self.names)

    def take(self, indices: np.ndarray) -> "Examples":
        """Return the examples at `indices`, in that order, as `np.take` does."""
        return Examples(
            [self.names[index] for index in indices.tolist()],
            self.targets[indices],
            self.weights[indices],
            self.group_ids[indices],
            self.labels,
            self.weights_are_counts,
        )

    def sum_weights_by_label(self, indices: np.ndarray | slice = _ALL_INDICES) -> np.ndarray:
        """Return each label's total weight among the examples at `indices`. Shape: [labels]."""
        return np.bincount(self.targets[indices], self.weights[indices], len(self.labels))

    def sum_weights_by_name(self) -> np.ndarray:
        """Return the total weight of each example's name, over all its labels and spellings."""
        return np.bincount(self.group_ids, self.weights)[self.group_ids]

    def clip_weights(self) -> "Examples":
        """Limit each name's total weight, so that a very frequent name cannot dominate a batch.

        All examples of a name are scaled by one factor. Each label is then rescaled to its
        original total weight.
        """
        name_weights = self.sum_weights_by_name()
        max_weight = _MAX_WEIGHT_RATIO * np.median(name_weights)
        clipped_weights = self.weights * np.minimum(1, max_weight / name_weights)
        original_totals = self.sum_weights_by_label()[self.targets]
        clipped_totals = np.bincount(self.targets, clipped_weights, len(self.labels))[self.targets]
        return replace(self, weights=clipped_weights * original_totals / clipped_totals)

    def normalize_group_weights(self) -> "Examples":
        """Scale the weights to sum to 1 per name, preserving the ratios between its labels."""
        return replace(self, weights=self.weights / self.sum_weights_by_name())

    def balance_class_weights(self) -> "Examples":
        """Scale the weights to sum to 1 per label."""
        return replace(self, weights=self.weights / self.sum_weights_by_label()[self.targets])

    def apply_evaluation_weights(self, balance: bool) -> "Examples":
        """Reweight held-out examples for calibration and model selection.

        Held-out names represent unseen names, which are rare. So if the weights are counts, each
        name gets the weight 1; otherwise a frequent name would bias predictions for unseen names
        towards its label. Other weights are clipped. `balance` then equalises the label totals.
        """
        examples = (
            self.normalize_group_weights() if self.weights_are_counts else self.clip_weights()
        )
        return examples.balance_class_weights() if balance else examples

    def compute_fingerprint(self) -> str:
        """Return the SHA-256 of `labels`, `names`, `targets` and `weights`. Jobs store it."""
        digest = hashlib.sha256("\n".join([*self.labels, *self.names]).encode())
        digest.update(self.targets.astype("<i8").tobytes() + self.weights.astype("<f8").tobytes())
        return digest.hexdigest()


def _compute_ranks(texts: list[str]) -> np.ndarray:
    """Return each text's index in sorted order: ["b", "c", "a"] gives [1, 2, 0]."""
    sorted_indices = sorted(range(len(texts)), key=texts.__getitem__)
    return np.argsort(sorted_indices)
