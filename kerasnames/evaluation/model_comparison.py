"""Compare two models' predictions for the same labelled names, for `evaluate --against`."""

from typing import Any

import numpy as np

from kerasnames.datasets.labels import normalize_label
from kerasnames.evaluation.metrics import compute_paired_differences
from kerasnames.evaluation.predictions import LabelledPredictions

_MAX_DISAGREEMENT_COUNT = 10


def compare_predictions(
    first: LabelledPredictions, second: LabelledPredictions, row_mask: np.ndarray
) -> dict[str, Any]:
    """Return the paired differences (`first` − `second`) and the disagreements in `row_mask`."""
    differences = compute_paired_differences(
        first.outcomes[row_mask],
        second.outcomes[row_mask],
        max(len(first.labels), len(second.labels)),
        first.weights[row_mask],
        _select_shared_groups(first.groups[row_mask], second.groups[row_mask]),
    )
    if differences["balanced_accuracy"]["difference"] is None:  # every row has a reject label
        del differences["balanced_accuracy"]
    del differences["macro_f1"]  # not comparable: each model averages over its own labels
    disagreeing_indices = np.flatnonzero(row_mask & _find_disagreements(first, second))
    return {
        "rows": int(row_mask.sum()),
        "differences": differences,
        "disagreeing_rows": len(disagreeing_indices),
        "disagreements": [
            {
                "name": first.names[index],
                "label": first.labels[first.targets[index]],
                "prediction": first.labels[first.outcomes.top_label_indices[index]],
                "probability": float(first.outcomes.confidences[index]),
                "other_prediction": second.labels[second.outcomes.top_label_indices[index]],
                "other_probability": float(second.outcomes.confidences[index]),
            }
            for index in _select_most_confident(first, second, disagreeing_indices)
        ],
    }


def _select_shared_groups(*groupings: np.ndarray) -> np.ndarray:
    """Return the grouping with the fewest groups, whatever the order of the `groupings`.

    Models that read different columns group the rows differently: many full names share one given
    name. The bootstrap must resample the larger clusters, or its intervals are too narrow.
    """
    return min(groupings, key=lambda groups: (len(np.unique(groups)), groups.tolist()))


def _find_disagreements(first: LabelledPredictions, second: LabelledPredictions) -> np.ndarray:
    """Return a mask of the rows for which both models predict a label, but not the same one.

    Labels that differ only in case and spacing are equal, unless only one of them is correct.
    """
    label_keys = [normalize_label(label) for label in (*first.labels, *second.labels)]
    label_ids = np.unique(label_keys, return_inverse=True)[1]
    first_ids = label_ids[first.outcomes.top_label_indices]
    second_ids = label_ids[len(first.labels) + second.outcomes.top_label_indices]
    is_different = (first_ids != second_ids) | (
        first.outcomes.is_correct != second.outcomes.is_correct
    )
    return first.outcomes.has_prediction & second.outcomes.has_prediction & is_different


def _select_most_confident(
    first: LabelledPredictions, second: LabelledPredictions, row_indices: np.ndarray
) -> np.ndarray:
    """Return the top `row_indices` by the lower of the two models' confidences, one per name."""
    confidences = np.minimum(first.outcomes.confidences, second.outcomes.confidences)
    ranked_indices = row_indices[np.argsort(-confidences[row_indices], kind="stable")]
    return first.drop_duplicate_names(ranked_indices)[:_MAX_DISAGREEMENT_COUNT]
