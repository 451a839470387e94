"""Compute the output columns of `classify` and `kerasnames predict` from class probabilities."""

from typing import Any

import numpy as np

from kerasnames.bundle.model import Model
from kerasnames.errors import InputError
from kerasnames.inference.prior import Prior, read_prior
from kerasnames.text.folding import OK, UNSURE

LABEL_SET_HEADER = "label_set"
_NUMBER_TYPES = (int, float, np.number)
_MAX_ARGMAX_PASSES = 12  # for a larger `top_k`, one sort is faster than repeated argmax
_NO_PREDICTION_INDEX = -1  # selects the empty string that follows the classes in `_labels`
_SMALLEST_FLOAT32 = np.float64(1e-45)  # subnormal
_MIN_SET_PROBABILITY = 1e-38  # excludes a class of probability 0 from every label set


class OutputColumns:
    """A callable from probabilities and statuses to one array for each of `headers`.

    The options are those of `Predictor.classify`. An invalid one raises InputError.
    """

    def __init__(
        self,
        model: Model,
        top_k: int = 1,
        threshold: float | None = None,
        coverage: float | None = None,
        prior: Prior | None = None,
    ) -> None:
        _validate_options(top_k, threshold, coverage)
        self._labels = np.array([*model.classes, ""], object)
        self._top_k = min(int(top_k), len(model.classes))
        self._threshold = threshold
        self._coverage = coverage
        self._reject_labels = model.reject_labels
        if coverage:
            calibration = model.metadata.require_calibration("coverage (--coverage)")
            self._conformal_threshold = calibration.compute_conformal_threshold(coverage)
        self._prior_ratios = None  # [classes]: the user's prior over the model's
        if prior is not None:
            model_prior = model.metadata.require_calibration("prior (--prior)").positive_prior
            user_prior = read_prior(prior, model.classes, model_prior, model.reject_labels)
            self._prior_ratios = user_prior / model_prior
        self.headers = ["prediction", "probability", "status"]
        for rank in range(2, self._top_k + 1):
            self.headers += [f"prediction_{rank}", f"probability_{rank}"]
        if coverage:
            self.headers.append(LABEL_SET_HEADER)

    def __call__(self, probabilities: np.ndarray, statuses: np.ndarray) -> list[np.ndarray]:
        """Return the columns for `probabilities` [names, classes] and `statuses` [names]."""
        has_prediction = statuses == OK
        if self._prior_ratios is not None:
            probabilities = _apply_prior(probabilities, self._prior_ratios, has_prediction)
        top_indices, top_probabilities = _get_top_k(probabilities, self._top_k)
        if self._threshold:
            is_below_threshold = has_prediction & (top_probabilities[0] < self._threshold)
            statuses = np.where(is_below_threshold, UNSURE, statuses)
        top_labels = self._labels[np.where(statuses == OK, top_indices, _NO_PREDICTION_INDEX)]
        columns = [top_labels[0], top_probabilities[0], statuses]
        for rank_index in range(1, self._top_k):
            columns += [top_labels[rank_index], top_probabilities[rank_index]]
        if self._coverage:
            label_sets = self._compute_label_sets(probabilities, has_prediction)
            self._fill_rejected_sets(label_sets, statuses)
            columns.append(label_sets)
        return columns

    def _fill_rejected_sets(self, label_sets: np.ndarray, statuses: np.ndarray) -> None:
        """Set each rejected name's entry of `label_sets` to every class that the prior allows.

        The conformal threshold is calibrated on names that are not rejected, so it can exclude no
        class for the others. Any smaller set would lower the coverage by up to the rejection rate.
        """
        allowed_classes = self._labels[:_NO_PREDICTION_INDEX]
        if self._prior_ratios is not None:
            allowed_classes = allowed_classes[self._prior_ratios > 0]
        boxed_set = np.empty(1, object)  # so that NumPy broadcasts the tuple as one element
        boxed_set[0] = tuple(allowed_classes)
        for reject_label in self._reject_labels:
            label_sets[statuses == reject_label] = boxed_set

    def _compute_label_sets(
        self, probabilities: np.ndarray, has_prediction: np.ndarray
    ) -> np.ndarray:
        """Return each name's conformal prediction set, as a tuple in descending probability.

        A set is empty exactly where `has_prediction` is false.
        """
        thresholds = self._compute_set_thresholds(probabilities)
        is_in_set = (probabilities >= thresholds[:, None]) & has_prediction[:, None]
        row_indices, class_indices = np.nonzero(is_in_set)
        sort_order = np.lexsort((-probabilities[row_indices, class_indices], row_indices))
        flat_labels = tuple(self._labels[class_indices[sort_order]])
        set_ends = np.bincount(row_indices, minlength=len(has_prediction)).cumsum().tolist()
        set_bounds = zip([0, *set_ends], set_ends, strict=False)
        label_sets = (flat_labels[start:end] for start, end in set_bounds)
        return np.fromiter(label_sets, object, len(set_ends))

    def _compute_set_thresholds(self, probabilities: np.ndarray) -> np.ndarray:
        """Return, for each name, the minimum probability of a class in its label set."""
        if self._prior_ratios is None:
            return np.minimum(probabilities.max(1), self._conformal_threshold)
        # The conformal threshold is valid only for the class distribution of the calibration
        # names. With another prior, add classes until their probabilities sum to `coverage`.
        descending = np.sort(probabilities)[:, ::-1]
        last_ranks = (descending[:, :-1].cumsum(1) < self._coverage).sum(1)
        last_probabilities = descending[np.arange(len(last_ranks)), last_ranks]
        return np.maximum(last_probabilities, _MIN_SET_PROBABILITY)


def _apply_prior(
    probabilities: np.ndarray, prior_ratios: np.ndarray, has_prediction: np.ndarray
) -> np.ndarray:
    """Reweight `probabilities` by Bayes' rule. A row without a prediction stays all zeros."""
    # The added term keeps a row's sum positive if every allowed class underflowed to 0 in float32.
    weighted = (probabilities + _SMALLEST_FLOAT32) * prior_ratios
    weighted *= (has_prediction / weighted.sum(1))[:, None]
    return weighted.astype(np.float32)


def _get_top_k(probabilities: np.ndarray, top_k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the class indices and probabilities, each [top_k, names], most probable first.

    Of two equal probabilities, the lower class index ranks first.
    """
    row_indices = np.arange(len(probabilities))
    if top_k > _MAX_ARGMAX_PASSES:
        top_indices = np.argsort(-probabilities, kind="stable")[:, :top_k].T
    else:
        remaining = probabilities.copy() if top_k > 1 else probabilities
        top_indices = np.empty((top_k, len(row_indices)), np.intp)
        for rank in range(top_k):
            if rank:
                remaining[row_indices, top_indices[rank - 1]] = -1  # mask the previous maximum
            remaining.argmax(1, out=top_indices[rank])
    return top_indices, probabilities[row_indices, top_indices]


def _validate_options(top_k: int, threshold: float | None, coverage: float | None) -> None:
    if not (isinstance(top_k, int | np.integer) and top_k >= 1):
        raise _make_option_error("top_k", top_k, "an integer of at least 1")
    if threshold is not None and not (isinstance(threshold, _NUMBER_TYPES) and 0 <= threshold <= 1):
        raise _make_option_error("threshold", threshold, "a probability in [0, 1], such as 0.8")
    if coverage is not None and not (isinstance(coverage, _NUMBER_TYPES) and 0 < coverage < 1):
        raise _make_option_error("coverage", coverage, "a fraction in (0, 1), such as 0.9")


def _make_option_error(parameter: str, value: Any, expected: str) -> InputError:
    flag = parameter.replace("_", "-")
    return InputError(f"{parameter} (--{flag}) must be {expected}; received {value!r}.")
