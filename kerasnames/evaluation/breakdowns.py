"""Break a model's predictions down by confidence and by properties of the names, for reports."""

from typing import Any

import numpy as np

from kerasnames.evaluation.intervals import Bootstrap, divide_or_nan
from kerasnames.evaluation.metrics import assign_calibration_bins
from kerasnames.evaluation.predictions import LabelledPredictions
from kerasnames.text.folding import transliterate_to_ascii

_MAX_EXAMPLE_COUNT = 15
_EXCLUDED_BIN = -1
_TAIL_QUANTILES = (0.02, 0.98)  # values outside them join the first and the last bin
_BIN_EDGE_TOLERANCE = 1e-9  # 0.3 / 0.1 is slightly below 3 in floating point
# Scores below and above every probability, which rank a row last and first.
_LOWEST_SCORE, _HIGHEST_SCORE = -1, 2


def compute_reliability_curve(predictions: LabelledPredictions) -> np.ndarray:
    """Return [bins, 4]: each confidence bin's mean confidence, accuracy and interval bounds."""
    outcomes = predictions.outcomes
    bins = assign_calibration_bins(outcomes.confidences)
    bins = np.where(outcomes.has_prediction, bins, _EXCLUDED_BIN)
    return _compute_binned_accuracy(predictions, outcomes.confidences, bins)


def compute_accuracy_by_value(
    predictions: LabelledPredictions, values: np.ndarray, bin_width: float
) -> np.ndarray:
    """Return [bins, 4]: the mean of `values` in each bin, its accuracy and interval bounds.

    `values` has one number per row, such as the name's length. Rows with NaN are excluded.
    """
    bins = np.floor(values / bin_width + _BIN_EDGE_TOLERANCE)
    first_bin, last_bin = np.nanquantile(bins, _TAIL_QUANTILES, method="nearest")
    bins = np.nan_to_num(bins.clip(first_bin, last_bin) - first_bin, nan=_EXCLUDED_BIN)
    return _compute_binned_accuracy(predictions, values, bins.astype(int))


def compute_vowel_fractions(case_folded_names: list[str]) -> np.ndarray:
    """Return the fraction of a, e, i, o and u in each name's Latin letters; NaN if it has none."""
    ascii_names = list(map(transliterate_to_ascii, case_folded_names))
    vowel_counts = [sum(map(name.count, "aeiou")) for name in ascii_names]
    letter_counts = [sum("a" <= letter <= "z" for letter in name) for name in ascii_names]
    return divide_or_nan(np.array(vowel_counts), np.array(letter_counts))


def compute_coverage_curve(predictions: LabelledPredictions) -> tuple[np.ndarray, np.ndarray]:
    """Return the coverage and the accuracy at each confidence threshold, from high to low.

    Coverage is the weighted fraction of rows whose confidence reaches the threshold.
    """
    outcomes, weights = predictions.outcomes, predictions.weights
    indices = np.flatnonzero(outcomes.has_prediction & (weights > 0))
    indices = indices[np.argsort(-outcomes.confidences[indices], kind="stable")]
    # A threshold cannot separate equal confidences, so only the last row of a tie gives a point.
    is_last_of_tie = np.diff(outcomes.confidences[indices], append=-1) != 0
    covered_weights = weights[indices].cumsum()[is_last_of_tie]
    correct_weights = (weights * outcomes.is_correct)[indices].cumsum()[is_last_of_tie]
    return covered_weights / weights.sum(), correct_weights / covered_weights


def compute_binary_curves(predictions: LabelledPredictions) -> list[dict[str, Any]]:
    """Return the ROC and precision-recall curves of each class; none unless there are two classes.

    A row without a prediction, or with a label that the model lacks, gets the worst possible rank.
    A row whose true label is a reject label belongs to neither class, and is excluded.
    """
    if predictions.class_count != 2:
        return []
    from sklearn import metrics  # the import takes a second, and other models do not need it

    is_scorable = predictions.outcomes.has_prediction & (predictions.targets < 2)
    weights = predictions.weights * ~predictions.outcomes.has_reject_target
    curves = []
    for class_index in range(2):
        is_positive = predictions.targets == class_index
        if not (weights[is_positive].any() and weights[~is_positive].any()):
            continue
        worst_scores = np.where(is_positive, _LOWEST_SCORE, _HIGHEST_SCORE)
        probabilities = predictions.binary_probabilities[:, class_index]
        scores = np.where(is_scorable, probabilities, worst_scores)
        precision, recall, _ = metrics.precision_recall_curve(
            is_positive, scores, sample_weight=weights
        )
        curves.append(
            {
                "label": predictions.labels[class_index],
                "roc": metrics.roc_curve(is_positive, scores, sample_weight=weights)[:2],
                "roc_auc": float(metrics.roc_auc_score(is_positive, scores, sample_weight=weights)),
                "precision_recall": (recall[:-1], precision[:-1]),
                "average_precision": float(
                    metrics.average_precision_score(is_positive, scores, sample_weight=weights)
                ),
            }
        )
    return curves


def list_most_confident_errors(predictions: LabelledPredictions) -> list[dict[str, Any]]:
    outcomes = predictions.outcomes
    row_indices = np.argsort(-outcomes.confidences, kind="stable")
    return _list_examples(predictions, row_indices[~outcomes.is_correct[row_indices]])


def list_least_confident(predictions: LabelledPredictions) -> list[dict[str, Any]]:
    return _list_examples(predictions, np.argsort(predictions.outcomes.confidences, kind="stable"))


def _compute_binned_accuracy(
    predictions: LabelledPredictions, values: np.ndarray, bins: np.ndarray
) -> np.ndarray:
    """Return [non-empty bins, 4]: the weighted mean of `values`, and the estimate of accuracy."""
    weights, is_included = predictions.weights, bins != _EXCLUDED_BIN
    bin_weights = np.bincount(bins[is_included], weights[is_included], minlength=1)
    value_sums = np.bincount(bins[is_included], (weights * values)[is_included], minlength=1)
    accuracies = Bootstrap(weights, predictions.groups).estimate_proportion(
        predictions.outcomes.is_correct, is_included, bins.clip(0), len(bin_weights)
    )
    return np.column_stack([divide_or_nan(value_sums, bin_weights), accuracies])[bin_weights > 0]


def _list_examples(
    predictions: LabelledPredictions, row_indices: np.ndarray
) -> list[dict[str, Any]]:
    """Describe the first distinct names in `row_indices` that have a prediction and a weight."""
    outcomes = predictions.outcomes
    is_eligible = outcomes.has_prediction & (predictions.weights > 0)
    row_indices = predictions.drop_duplicate_names(row_indices[is_eligible[row_indices]])
    return [
        {
            "name": predictions.names[index],
            "label": predictions.labels[predictions.targets[index]],
            "prediction": predictions.labels[outcomes.top_label_indices[index]],
            "probability": float(outcomes.confidences[index]),
        }
        for index in row_indices[:_MAX_EXAMPLE_COUNT]
    ]
