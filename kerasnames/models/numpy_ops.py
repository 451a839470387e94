"""The `ops` namespace of `rnn.forward`, in NumPy. No function modifies its arguments.

Gates are the first axis of an array, because NumPy is twice as fast on contiguous memory.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import (  # noqa: F401
    arange,
    concatenate,
    cumsum,
    matmul,
    maximum,
    reshape,
    searchsorted,
    shape,
    size,
    stack,
)

take = np.ndarray.take
transpose = np.ndarray.transpose
_FLOAT32_1, _FLOAT32_2 = np.float32(1), np.float32(2)


def take_gates(table: np.ndarray, row_indices: np.ndarray, gate_count: int) -> np.ndarray:
    """Look up rows of `table` [rows, gates × units]. Return [gates, *row_indices.shape, units]."""
    gate_rows = table.reshape(len(table) * gate_count, -1)
    return gate_rows.take(np.add.outer(np.arange(gate_count), row_indices * gate_count), 0)


def add_product(
    preactivations: np.ndarray, outputs: np.ndarray, recurrent_kernel: np.ndarray
) -> np.ndarray:
    """Return `preactivations + outputs @ recurrent_kernel`, with the gates as the first axis."""
    member_count, direction_count, units, _ = recurrent_kernel.shape
    gate_kernels = recurrent_kernel.reshape(member_count, direction_count, units, -1, units)
    gate_kernels = gate_kernels.transpose(3, 0, 1, 2, 4)  # [gates, members, directions, in, out]
    result = np.matmul(outputs, gate_kernels, order="C")  # "C" keeps each gate contiguous
    result += preactivations
    return result


def sigmoid(values: np.ndarray) -> np.ndarray:
    return _compute_logistic(values, -_FLOAT32_1, _FLOAT32_1)


def tanh(values: np.ndarray) -> np.ndarray:
    """Compute 2 × sigmoid(2x) - 1, because NumPy's `exp` is twice as fast as its `tanh`."""
    result = _compute_logistic(values, -_FLOAT32_2, _FLOAT32_2)
    result -= _FLOAT32_1
    return result


@np.errstate(over="ignore", under="ignore")  # if `exp` overflows, the quotient is correctly 0
def _compute_logistic(values: np.ndarray, slope: np.float32, height: np.float32) -> np.ndarray:
    """Return height / (1 + exp(slope × values))."""
    result = values * slope
    np.exp(result, out=result)
    result += _FLOAT32_1
    return np.divide(height, result, out=result)


def softmax(logits: np.ndarray) -> np.ndarray:
    result = np.exp(logits - logits.max(-1, keepdims=True))
    result /= result.sum(-1, keepdims=True)
    return result


def map_over_rnns(function: Callable[..., np.ndarray], *arguments: np.ndarray) -> np.ndarray:
    """Apply `function` to the RNN of every member and direction, in one broadcast call.

    `arguments` broadcast to [members, directions, ...]. Return [rows, members, directions, units].
    """
    return function(*arguments).transpose(2, 0, 1, 3)


def unroll(advance: Callable[..., Any], state: Any, step_count: int) -> np.ndarray:
    """Run `state, result = advance(step, state)` for each step; concatenate results on axis -2."""
    results = []
    for step in range(step_count):
        state, result = advance(step, state)
        results.append(result)
    return np.concatenate(results, -2)
