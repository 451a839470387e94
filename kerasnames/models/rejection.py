"""The definition of a reject label.

A model's `labels` are its classes, followed by its reject labels. Training treats them all alike.
A name is *rejected* if its most probable label is a reject label: that label is its status, and
it has no prediction. Any other name gets the probabilities of the classes, normalised to sum to 1.

Predictions, explanations, calibration and scores all call `apply_reject_labels`.
`serving.graph` repeats it in TensorFlow ops, and `verify` checks that the two agree.
"""

from typing import NamedTuple

import numpy as np

MIN_PROBABILITY_SUM = 1e-30  # avoids a division by zero when a row is normalised


class Rejection(NamedTuple):
    class_probabilities: np.ndarray  # [names, classes]; all zeros for a rejected name
    is_rejected: np.ndarray  # [names]
    top_label_indices: np.ndarray  # [names], into all labels; the lowest index if tied


def apply_reject_labels(label_probabilities: np.ndarray, reject_count: int) -> Rejection:
    """Decide which rows of `label_probabilities` [names, labels] are rejected.

    The last `reject_count` columns are the reject labels. With one of them, [0.3, 0.3, 0.4] is
    rejected, and [0.6, 0.2, 0.2] becomes [0.75, 0.25]. An all-zero row is not rejected.
    """
    class_count = label_probabilities.shape[1] - reject_count
    top_label_indices = label_probabilities.argmax(1)
    is_rejected = top_label_indices >= class_count
    if not reject_count:
        return Rejection(label_probabilities, is_rejected, top_label_indices)
    class_probabilities = label_probabilities[:, :class_count] * ~is_rejected[:, None]
    class_probabilities /= class_probabilities.sum(1, keepdims=True).clip(MIN_PROBABILITY_SUM)
    return Rejection(class_probabilities, is_rejected, top_label_indices)
