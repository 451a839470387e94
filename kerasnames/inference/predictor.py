"""The `Predictor`: classify raw names with a loaded model, in NumPy."""

import math
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from kerasnames.bundle.model import Model
from kerasnames.bundle.store import read_model
from kerasnames.bundle.versions import locate_version
from kerasnames.inference.names import to_name_strings
from kerasnames.inference.output_columns import OutputColumns
from kerasnames.inference.prior import Prior
from kerasnames.models import numpy_ops
from kerasnames.models.branch import NameBatch
from kerasnames.models.rejection import apply_reject_labels
from kerasnames.text.folding import OK
from kerasnames.text.ragged import deduplicate_texts
from kerasnames.threads import map_in_parallel, split_evenly

if TYPE_CHECKING:
    import keras
    import pandas as pd

# From probabilities [names, classes] and statuses [names] to arrays with one row per name.
ColumnsFunction = Callable[[np.ndarray, np.ndarray], Sequence[np.ndarray]]

_NAMES_PER_BATCH = 131_072  # within a batch, each distinct word is tokenized and hashed once
_NAMES_PER_BLOCK = 4096  # a block is the part of a batch that one thread computes in one call
_PROBABILITIES_PER_BLOCK = 1 << 21  # limits names × classes


def load(model: str | os.PathLike[str]) -> "Predictor":
    """Load `model`: a pretrained model's name, a model directory or a version directory.

    A model directory gives its newest version.
    """
    return Predictor(read_model(locate_version(model)))


class Predictor:
    """Predicts the labels of names. A prediction describes a name, not a person.

    `classes_` holds the labels that it can predict, in the column order of `predict_proba`.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.classes_ = np.array(model.classes, dtype=object)
        self._predicted_count = 0
        self.prepare(0)

    def prepare(self, name_count: float = math.inf) -> None:
        """Precompute the lookup tables that are worth their cost for `name_count` names.

        Prediction calls this automatically. Call it before forking, so that workers share them.
        """
        for branch in self.model.branches:
            branch.prepare(name_count)

    def predict_with_status(self, names: Iterable[Any]) -> tuple[np.ndarray, np.ndarray]:
        """Return probabilities [names, classes] and statuses [names].

        A row of probabilities is all zeros unless its status is "ok".
        """
        probabilities, statuses = self.predict_columns(names, lambda *arrays: arrays)
        return probabilities, statuses

    def predict_columns(
        self, names: Iterable[Any], compute_columns: ColumnsFunction
    ) -> list[np.ndarray]:
        """Return the arrays of `compute_columns(probabilities, statuses)`, with a row per name.

        `compute_columns` is called on blocks of distinct names, so the probabilities of all
        `names` are never in memory together.
        """
        unique_names, inverse_indices = deduplicate_texts(to_name_strings(names))
        blocks = []
        # An empty input is one empty batch, so that the result still has every column.
        for start in range(0, len(unique_names) or 1, _NAMES_PER_BATCH):
            batch_names = unique_names[start : start + _NAMES_PER_BATCH]
            blocks += self._predict_batch(batch_names, compute_columns)
        columns = [np.concatenate(column_blocks) for column_blocks in zip(*blocks, strict=True)]
        del blocks  # free them before the indexing below makes another copy
        has_duplicates = len(unique_names) < len(inverse_indices)
        return [column[inverse_indices] for column in columns] if has_duplicates else columns

    def predict_proba(self, names: Iterable[Any]) -> np.ndarray:
        """Return probabilities [names, classes], with columns in the order of `classes_`.

        A row sums to 1, or is all zeros if the name has no prediction. It does not depend on
        the other names in the call.
        """
        return self.predict_with_status(names)[0]

    def predict(self, names: Iterable[Any]) -> np.ndarray:
        """Return each name's most probable class, or "" if it has no prediction."""
        return self.predict_columns(names, OutputColumns(self.model))[0]

    def classify(
        self,
        names: Iterable[Any],
        *,
        top_k: int = 1,
        threshold: float | None = None,
        coverage: float | None = None,
        prior: Prior | None = None,
    ) -> "pd.DataFrame":
        """Return a DataFrame with the columns `prediction`, `probability` and `status`.

        Args:
            names: The names. If this is a Series, the result has its index.
            top_k: Above 1, adds `prediction_2`, `probability_2` and so on up to this rank.
            threshold: A name whose top probability is lower gets the status `unsure` and no
                prediction.
            coverage: Adds `label_set`, a conformal prediction set that contains the true label
                for this fraction of names.
            prior: The prevalence of each class in your population, as a mapping or a file path.
        """
        import pandas as pd

        output_columns = OutputColumns(self.model, top_k, threshold, coverage, prior)
        arrays = self.predict_columns(names, output_columns)
        columns = dict(zip(output_columns.headers, arrays, strict=True))
        return pd.DataFrame(columns, index=names.index if isinstance(names, pd.Series) else None)

    def shares(
        self,
        names: Iterable[Any],
        *,
        by: Iterable[Any] | None = None,
        weights: Iterable[float] | None = None,
        yearly: bool = False,
        relabel: str | os.PathLike[str] | Mapping[str, str] | None = None,
        population: bool = False,
    ) -> "pd.DataFrame":
        """Estimate the prevalence (column `share`) of each class, with a 95% interval.

        Args:
            names: The names. Those without a prediction are excluded from the estimate.
            by: The group of each name; each group gets its own estimate. A DataFrame or a list
                of columns groups by their combinations.
            weights: The frequency weight of each name.
            yearly: Group the dates in `by` by year.
            relabel: Merge classes before estimating: a mapping from old to new labels, a file
                path, or "regions" for the model `origin`.
            population: Compute the intervals for a population of which `names` are a random
                sample, instead of for `names` themselves.
        """
        import pandas as pd

        from kerasnames.evaluation.prevalence import estimate
        from kerasnames.evaluation.prevalence.arguments import parse_group_columns, parse_weights

        raw_names = to_name_strings(names)
        by_headers, group_columns = parse_group_columns(by, len(raw_names))
        batch = estimate.Batch(raw_names, group_columns, parse_weights(weights, len(raw_names)))
        estimates = list(
            estimate.estimate_prevalences(
                self.model,
                self.predict_with_status,
                [batch],
                yearly=yearly,
                relabel=relabel,
                population=population,
            )
        )
        if warning := estimate.describe_uneven_coverage(estimates):
            warnings.warn(warning, stacklevel=2)
        headers = [*estimate.make_group_headers(by_headers), *estimate.RESULT_HEADERS]
        return pd.DataFrame(dict(zip(headers, estimate.to_result_columns(estimates), strict=True)))

    def to_keras(self) -> "keras.Model":
        """Return a Keras model that computes `predict_proba(names)` from `keras_inputs(names)`."""
        from kerasnames.inference.keras_model import to_keras

        return to_keras(self.model)

    def keras_inputs(self, names: Iterable[Any]) -> dict[str, np.ndarray]:
        """Encode raw `names` as the input arrays of the model that `to_keras` returns."""
        from kerasnames.inference.keras_model import encode_keras_inputs

        raw_names = to_name_strings(names)
        inputs = encode_keras_inputs(self.model, raw_names)
        if self.model.reject_labels:  # the Keras model does not reject names itself
            _, statuses = self.predict_with_status(raw_names)
            inputs["answered"] *= (statuses == OK)[:, None]
        return inputs

    def explain(self, names: Iterable[Any]) -> list[dict[str, Any]]:
        """Return the evidence for each name's two top labels, as `kerasnames explain --json`."""
        from kerasnames.inference.explanation import explain

        return [explain(self.model, name) for name in to_name_strings(names)]

    def _predict_batch(
        self, raw_names: list[str], compute_columns: ColumnsFunction
    ) -> list[Sequence[np.ndarray]]:
        """Return the result of `compute_columns` for each block of names, in order.

        Only the arithmetic is multithreaded. Normalising and tokenizing hold the GIL and would
        stall the other threads at each NumPy call, so they run first, on the calling thread.
        """
        model = self.model
        self._predicted_count += len(raw_names)
        self.prepare(self._predicted_count)
        normalised_names, statuses = model.normaliser.check_batch(raw_names)
        is_valid = statuses == OK
        batch_indices = is_valid.cumsum() - 1  # each valid name's index in `batch`
        batch = NameBatch(list(filter(None, normalised_names)))
        logits_functions = [
            branch.make_logits_function(batch) for branch in model.branches if batch.names
        ]

        def predict_block(block: slice) -> Sequence[np.ndarray]:
            valid_mask = is_valid[block]
            probabilities = np.zeros((len(valid_mask), len(model.labels)), np.float32)
            if len(indices := batch_indices[block][valid_mask]):
                logits = [compute_logits(indices) for compute_logits in logits_functions]
                probabilities[valid_mask] = model.scaling.compute_probabilities(numpy_ops, logits)
            return compute_columns(*_apply_rejection(model, probabilities, statuses[block]))

        block_size = min(_NAMES_PER_BLOCK, _PROBABILITIES_PER_BLOCK // len(self.classes_))
        return map_in_parallel(predict_block, split_evenly(len(raw_names), block_size))

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self.model,)


def _apply_rejection(
    model: Model, label_probabilities: np.ndarray, statuses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the class probabilities, and `statuses` with each rejected name's reject label."""
    if not model.reject_labels:
        return label_probabilities, statuses
    rejection = apply_reject_labels(label_probabilities, len(model.reject_labels))
    top_labels = np.array(model.labels, object)[rejection.top_label_indices]
    return rejection.class_probabilities, np.where(rejection.is_rejected, top_labels, statuses)


def disable_rejection(predictor: Predictor) -> Predictor:
    """Return a predictor whose probabilities cover all of `model.labels`, reject labels too."""
    model = predictor.model
    return Predictor(replace(model, reject_labels=())) if model.reject_labels else predictor
