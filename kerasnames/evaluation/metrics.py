"""Classification metrics with 95% confidence intervals, from label probabilities. NumPy only.

A row without a prediction, or with a label that the model lacks, is an error in every metric.

A model's last `reject_count` labels are reject labels (see `apply_reject_labels`). A rejected row
is correct if its status is its true label. Log loss uses the probabilities of all labels, and the
other metrics use what `predict` returns. Balanced accuracy and macro F1 average over the classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from kerasnames.errors import InputError
from kerasnames.evaluation import intervals
from kerasnames.evaluation.intervals import Bootstrap, average_ignoring_nan, divide_or_nan
from kerasnames.models.rejection import apply_reject_labels
from kerasnames.text.folding import detect_script

NO_PREDICTION = -1
UNRANKED = np.iinfo(np.int32).max
MAX_TOP_K = 5
CALIBRATION_BIN_COUNT = 15
# scikit-learn's floor for float32. A probability of 0 then has a log loss of 15.9, not infinity.
MIN_PROBABILITY = float(np.finfo(np.float32).eps)
UNKNOWN_LABEL = "(unknown to the model)"


@dataclass(frozen=True)
class Outcomes:
    """All that the metrics need of a model's probabilities. Each array has one value per row."""

    targets: np.ndarray  # the true label's index; at least the column count if the model lacks it
    top_label_indices: np.ndarray  # of the most probable label, or NO_PREDICTION
    confidences: np.ndarray  # the predicted class's probability; 0 without a prediction
    target_probabilities: np.ndarray
    target_ranks: np.ndarray  # 0 for the top label; UNRANKED without a prediction or a column
    has_reject_target: np.ndarray  # the true label is a reject label

    @property
    def has_prediction(self) -> np.ndarray:
        """False for a name that is invalid or rejected."""
        return self.confidences > 0

    @property
    def is_correct(self) -> np.ndarray:
        return self.target_ranks == 0

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        arrays_by_field = zip(*(vars(batch).values() for batch in batches), strict=True)
        return cls(*map(np.concatenate, arrays_by_field))

    def __getitem__(self, rows: np.ndarray | slice) -> "Outcomes":
        return Outcomes(**{field: values[rows] for field, values in vars(self).items()})


def compute_outcomes(
    probabilities: np.ndarray, targets: np.ndarray, reject_count: int = 0
) -> Outcomes:
    """Compare `probabilities` [rows, labels] with the non-negative label indices `targets`.

    A row of zeros, or with a NaN, has no prediction. A tie goes to the first label, as in `argmax`.
    """
    row_indices, label_count = np.arange(len(targets)), probabilities.shape[1]
    class_count = label_count - reject_count
    class_probabilities, is_rejected, top_indices = apply_reject_labels(probabilities, reject_count)
    is_valid = probabilities[row_indices, top_indices] > 0
    has_prediction = is_valid & ~is_rejected
    is_known_label = targets < label_count
    confidences = class_probabilities[row_indices, np.minimum(top_indices, class_count - 1)]
    target_probabilities = probabilities[row_indices, np.minimum(targets, label_count - 1)]

    is_higher = probabilities[:, :class_count] > target_probabilities[:, None]
    is_tied = probabilities[:, :class_count] == target_probabilities[:, None]
    is_earlier = np.arange(class_count) < targets[:, None]
    target_ranks = (is_higher | (is_tied & is_earlier)).sum(axis=1)
    target_ranks = np.where(has_prediction & (targets < class_count), target_ranks, UNRANKED)
    target_ranks[is_valid & is_rejected & (top_indices == targets)] = 0  # correctly rejected

    target_probabilities = np.where(is_valid & is_known_label, target_probabilities, 0)
    return Outcomes(
        targets=targets,
        top_label_indices=np.where(is_valid, top_indices, NO_PREDICTION),
        confidences=np.where(has_prediction, confidences, 0).astype(np.float64),
        target_probabilities=target_probabilities.astype(np.float64),
        target_ranks=target_ranks,
        has_reject_target=is_known_label & (targets >= class_count),
    )


def summarise(
    probabilities: np.ndarray,
    targets: ArrayLike,
    weights: ArrayLike | None,
    labels: Sequence[str],
    groups: ArrayLike | None = None,
    reject_count: int = 0,
) -> dict[str, Any]:
    """Return the metrics of `probabilities` [rows, labels], as a JSON-serialisable dictionary.

    An all-zero row has no prediction. `targets` are indices into `labels`, which may end with
    labels that the model has no column for; the target -1 pools such labels as one class. Rows
    with an equal value in `groups` are resampled together.

    The metrics are `accuracy`, `top_1` to `top_5`, `balanced_accuracy`, `macro_f1`, `log_loss` and
    `ece` (expected calibration error). The list `per_class` has `precision`, `recall` and `f1`,
    which are None where no row defines them. Each metric `x` has an `x_interval`.
    """
    outcomes = compute_outcomes(probabilities, _convert_targets(targets, len(labels)), reject_count)
    model_label_count = probabilities.shape[1]
    return summarise_outcomes(outcomes, model_label_count, weights, labels, groups, reject_count)


def summarise_outcomes(
    outcomes: Outcomes,
    model_label_count: int,
    weights: ArrayLike | None,
    labels: Sequence[str],
    groups: ArrayLike | None,
    reject_count: int = 0,
) -> dict[str, Any]:
    """Return what `summarise` does, for a model that has the first `model_label_count` `labels`."""
    row_count, class_count = len(outcomes.targets), model_label_count - reject_count
    bootstrap = _create_bootstrap(row_count, weights, groups)
    label_names = [*map(str, labels), UNKNOWN_LABEL]
    all_rows = np.ones(row_count, bool)
    top_k_estimates = {
        f"top_{k}": bootstrap.estimate_proportion(outcomes.target_ranks < k, all_rows)[0]
        for k in range(1, MAX_TOP_K + 1)
    }
    samples = _resample_metrics(outcomes, bootstrap, len(label_names))
    per_label = _estimate_per_label_metrics(outcomes, bootstrap, len(label_names))
    reject_indices = np.arange(class_count, model_label_count)
    estimates = {
        "accuracy": top_k_estimates["top_1"],
        "balanced_accuracy": intervals.estimate_macro_average(
            samples["balanced_accuracy"], np.delete(per_label["recall"], reject_indices, 0)
        ),
        "macro_f1": intervals.estimate_macro_average(
            samples["macro_f1"], np.delete(per_label["f1"], reject_indices, 0)
        ),
        "log_loss": intervals.compute_normal_interval(samples["log_loss"], max_value=np.inf)[0],
        "ece": intervals.estimate_absolute_sum(samples["calibration_gaps"]),
        **top_k_estimates,
    }
    rows_per_label = np.bincount(outcomes.targets, minlength=len(label_names))
    has_pooled_unknown_rows = bool(rows_per_label[-1])
    return {
        "rows": row_count,
        "unanswered_rows": int((~outcomes.has_prediction & ~outcomes.is_correct).sum()),
        "unknown_label_rows": int((outcomes.targets >= model_label_count).sum()),
        "untested_labels": [
            label_names[index] for index in range(class_count) if not rows_per_label[index]
        ],
        **serialize_estimates(estimates),
        "per_class": [
            {
                "label": label_names[index],
                "rows": int(rows_per_label[index]),
                **serialize_estimates({metric: per_label[metric][index] for metric in per_label}),
            }
            for index in range(len(labels) + has_pooled_unknown_rows)
        ],
    }


def extend_to_all_labels(scores: dict[str, Any], reject_count: int = 0) -> dict[str, Any]:
    """Return `scores` with the `untested_labels` counted as 0 in balanced accuracy and macro F1.

    Untested labels are the rarest, so 0 is close to their true score. The intervals allow them
    any score from 0 to 1.
    """
    extended = dict(scores)
    class_scores = scores["per_class"][: len(scores["per_class"]) - reject_count]
    for metric, class_metric in (("balanced_accuracy", "recall"), ("macro_f1", "f1")):
        is_tested = [entry[class_metric] is not None for entry in class_scores]
        tested_fraction = float(np.mean(is_tested))
        low, high = scores[f"{metric}_interval"] or (0, 0)  # None if every row has a reject label
        extended[metric] = tested_fraction * (scores[metric] or 0)
        extended[f"{metric}_interval"] = [
            tested_fraction * low,
            tested_fraction * high + (1 - tested_fraction),
        ]
    return extended


def paired_difference(
    first: np.ndarray,
    second: np.ndarray,
    targets: ArrayLike,
    weights: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    metric: str = "accuracy",
    reject_count: int = 0,
) -> dict[str, Any]:
    """Return `metric` of the probabilities `first` minus that of `second`, by a paired bootstrap.

    Both are scored on the same resamples, which cancels the sampling variance that they share.
    The keys are `difference`, `difference_interval`, and `clear`: whether the 95% interval excludes
    zero. `metric` is `accuracy`, `balanced_accuracy`, `macro_f1` or `log_loss`.
    """
    label_count = max(first.shape[1], int(np.asarray(targets).max(initial=0)) + 1)
    target_indices = _convert_targets(targets, unknown_index=label_count)
    first_outcomes = compute_outcomes(first, target_indices, reject_count)
    second_outcomes = compute_outcomes(second, target_indices, reject_count)
    differences = compute_paired_differences(
        first_outcomes, second_outcomes, label_count + 1, weights, groups
    )
    return differences[metric]


def compute_paired_differences(
    first: Outcomes,
    second: Outcomes,
    label_count: int,
    weights: ArrayLike | None,
    groups: ArrayLike | None,
) -> dict[str, dict[str, Any]]:
    """Return the `paired_difference` of each metric.

    `first` and `second` may index their labels differently; `label_count` exceeds every index.
    """
    bootstrap = _create_bootstrap(len(first.targets), weights, groups)
    # Both means over classes must cover the same rows, so exclude either model's reject labels.
    reject_mask = first.has_reject_target | second.has_reject_target
    first_samples, second_samples = (
        _resample_metrics(replace(outcomes, has_reject_target=reject_mask), bootstrap, label_count)
        for outcomes in (first, second)
    )
    differences = {}
    for metric in ("accuracy", "balanced_accuracy", "macro_f1", "log_loss"):
        samples = first_samples[metric] - second_samples[metric]
        estimate = intervals.compute_normal_interval(samples, -np.inf, np.inf)[0]
        _, low, high = estimate
        differences[metric] = serialize_estimates({"difference": estimate})
        differences[metric]["clear"] = bool(low > 0 or high < 0)
    return differences


def compute_accuracy_by_script(
    names: Sequence[str], is_correct: np.ndarray, weights: np.ndarray, groups: np.ndarray
) -> list[dict[str, Any]]:
    """Return `script`, `rows`, `accuracy` and its interval for each script, by descending rows."""
    script_by_name = {name: detect_script(name) or "none" for name in set(names)}
    scripts, script_indices, row_counts = np.unique(
        [script_by_name[name] for name in names], return_inverse=True, return_counts=True
    )
    accuracies = Bootstrap(weights, groups).estimate_proportion(
        is_correct, np.ones_like(is_correct), script_indices, len(scripts)
    )
    return [
        {
            "script": str(scripts[index]),
            "rows": int(row_counts[index]),
            **serialize_estimates({"accuracy": accuracies[index]}),
        }
        for index in np.argsort(-row_counts, kind="stable")
    ]


def assign_calibration_bins(confidences: np.ndarray) -> np.ndarray:
    """Return the index of each confidence among `CALIBRATION_BIN_COUNT` bins of equal width."""
    return np.minimum(confidences * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1).astype(int)


def serialize_estimates(estimates: dict[str, np.ndarray]) -> dict[str, Any]:
    """Convert {"x": [value, low, high]} to {"x": value, "x_interval": [low, high]}.

    Both are None if the estimate contains NaN.
    """
    serialized: dict[str, Any] = {}
    for name, estimate in estimates.items():
        if np.isnan(estimate).any():
            serialized |= {name: None, f"{name}_interval": None}
        else:
            value, low, high = estimate.tolist()
            serialized |= {name: value, f"{name}_interval": [low, high]}
    return serialized


def _convert_targets(targets: ArrayLike, unknown_index: int) -> np.ndarray:
    """Return `targets` as integers, with `unknown_index` for each negative value."""
    indices = np.asarray(targets, dtype=np.int64)
    return np.where(indices < 0, unknown_index, indices)


def _create_bootstrap(
    row_count: int, weights: ArrayLike | None, groups: ArrayLike | None
) -> Bootstrap:
    row_weights = np.ones(row_count) if weights is None else np.asarray(weights, dtype=np.float64)
    if not row_weights.sum() > 0:
        raise InputError("There is nothing to score: no row has a weight above zero.")
    return Bootstrap(row_weights, None if groups is None else np.asarray(groups))


def _resample_metrics(
    outcomes: Outcomes, bootstrap: Bootstrap, label_count: int
) -> dict[str, np.ndarray]:
    """Return the samples of each metric: its observed value, and its value in every resample."""
    is_correct, has_class_target = outcomes.is_correct, ~outcomes.has_reject_target
    targets, predictions = outcomes.targets, outcomes.top_label_indices.clip(0)
    # [samples, labels]
    supports = bootstrap.resample_sums(has_class_target, targets, label_count)
    predicted_totals = bootstrap.resample_sums(outcomes.has_prediction, predictions, label_count)
    true_positives = bootstrap.resample_sums(is_correct & has_class_target, targets, label_count)
    recalls = divide_or_nan(true_positives, supports)
    f1_scores = divide_or_nan(2 * true_positives, supports + predicted_totals)

    total_weight = bootstrap.resample_sums(np.ones_like(is_correct))
    losses = -np.log(outcomes.target_probabilities.clip(MIN_PROBABILITY, 1))
    overconfidence = outcomes.confidences - (is_correct & outcomes.has_prediction)
    bins = assign_calibration_bins(outcomes.confidences)
    calibration_gaps = bootstrap.resample_sums(overconfidence, bins, CALIBRATION_BIN_COUNT)
    return {
        "accuracy": divide_or_nan(bootstrap.resample_sums(is_correct), total_weight),
        "balanced_accuracy": average_ignoring_nan(recalls, axis=1),
        "macro_f1": average_ignoring_nan(f1_scores, axis=1),
        "log_loss": divide_or_nan(bootstrap.resample_sums(losses), total_weight),
        "calibration_gaps": divide_or_nan(calibration_gaps, total_weight),
    }


def _estimate_per_label_metrics(
    outcomes: Outcomes, bootstrap: Bootstrap, label_count: int
) -> dict[str, np.ndarray]:
    """Return the estimates [labels, 3] of `precision`, `recall` and `f1`."""
    is_correct, targets = outcomes.is_correct, outcomes.targets
    top_indices = outcomes.top_label_indices
    has_top_label = top_indices != NO_PREDICTION
    all_rows = np.ones_like(is_correct)
    recall = bootstrap.estimate_proportion(is_correct, all_rows, targets, label_count)
    precision = bootstrap.estimate_proportion(
        is_correct, has_top_label, top_indices.clip(0), label_count
    )
    # F1 = 2J / (1 + J), where the Jaccard index J = TP / (TP + FN + FP) is a proportion and so has
    # a Wilson interval. A misclassified row counts twice: as a false negative of its true label,
    # and, in an appended copy, as a false positive of its predicted label.
    is_misclassified = has_top_label & ~is_correct
    jaccard = bootstrap.append_rows(is_misclassified).estimate_proportion(
        np.concatenate([is_correct, is_correct[is_misclassified]]),
        np.concatenate([all_rows, all_rows[is_misclassified]]),
        np.concatenate([targets, top_indices[is_misclassified]]),
        label_count,
    )
    return {"precision": precision, "recall": recall, "f1": 2 * jaccard / (1 + jaccard)}
