"""Conversions between logits and probabilities, shared by every branch.

Logits have one *output* per label, except that two labels share a single sigmoid output.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Tensor = Any  # an array of NumPy, TensorFlow or JAX
Weights = dict[str, np.ndarray]

# NumPy reduces an axis shorter than this several times faster if it is not the innermost axis.
_SHORT_AXIS_LENGTH = 48


class LogitScaling(NamedTuple):
    """A model's calibration: logits = sum of `scales[i]` × logits of branch i, plus `offset`."""

    scales: np.ndarray  # [branches]
    offset: np.ndarray  # [outputs]; includes the log prior of the labels

    def compute_probabilities(self, ops: Any, branch_logits: Sequence[Tensor]) -> Tensor:
        """Return [names, labels] from each branch's [names, outputs].

        `ops` is `numpy_ops` or `tf_ops`, so Python and the SavedModel share this arithmetic.
        """
        logits = self.offset
        for scale, unscaled_logits in zip(self.scales, branch_logits, strict=True):
            logits = unscaled_logits * scale + logits
        if len(self.offset) == 1:
            return ops.sigmoid(ops.concatenate([-logits, logits], 1))
        return ops.softmax(logits)


def count_outputs(label_count: int) -> int:
    return 1 if label_count == 2 else label_count


def to_logits(log_probabilities: np.ndarray) -> np.ndarray:
    """Return logits [..., outputs] from unnormalised `log_probabilities` [..., labels]."""
    if log_probabilities.shape[-1] == 2:
        return log_probabilities[..., 1:] - log_probabilities[..., :1]
    return log_probabilities


def to_log_probabilities(logits: np.ndarray) -> np.ndarray:
    """Return the log-softmax [..., labels] of `logits` [..., outputs]."""
    by_label = np.moveaxis(logits, -1, 0)
    if len(by_label) == 1:
        by_label = np.stack([np.zeros_like(by_label[0]), by_label[0]])
    elif len(by_label) < _SHORT_AXIS_LENGTH:
        by_label = np.ascontiguousarray(by_label)
    shifted = by_label - by_label.max(0)
    shifted -= np.log(np.exp(shifted).sum(0))
    return np.moveaxis(shifted, 0, -1)


def compute_log_prior(label_totals: np.ndarray) -> np.ndarray:
    """Return the logits [outputs] of the label frequencies in `label_totals` [labels].

    A label without weight gets the frequency of the rarest other label.
    """
    min_total = label_totals[label_totals > 0].min()
    frequencies = np.maximum(label_totals, min_total) / label_totals.sum()
    return to_logits(np.log(frequencies)).astype(np.float32)
