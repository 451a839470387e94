"""The `ops` of `rnn.forward` for a batch of one: all RNNs share each op, as they do in NumPy.

An op on one row costs little more than its dispatch overhead, so fewer ops are faster. For one
name and four members, this takes about a fifth less time than `tf_ops`, which supplies every
function that is not defined here.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from kerasnames.models import tf_ops
from kerasnames.models.logits import Tensor


def __getattr__(name: str) -> Any:
    return getattr(tf_ops, name)


def take_gates(table: Tensor, row_indices: Tensor, gate_count: int) -> list[Tensor]:
    """Look up `row_indices` in a table [rows, gates × units]. Returns [..., units] per gate."""
    return tf.split(tf_ops.take(table, row_indices), gate_count, -1)


def add_product(preactivations: list[Tensor], outputs: Tensor, kernel: Tensor) -> list[Tensor]:
    """Return `preactivations + outputs @ kernel`, gate by gate."""
    return tf.split(
        tf.concat(preactivations, -1) + tf.matmul(outputs, kernel), len(preactivations), -1
    )


def map_over_rnns(function: Callable[..., Tensor], *arguments: Tensor) -> Tensor:
    """Apply `function` to all RNNs in one call, by broadcasting."""
    return function(*arguments)


def unroll(advance: Callable[..., Any], state: Any, step_count: Tensor) -> Tensor:
    """As `tf_ops.unroll`. Returns [rows, members, directions, units]."""

    def advance_and_transpose(time: Tensor, state: Any) -> tuple[Any, Tensor]:
        state, result = advance(time, state)  # [members, directions, rows, units]
        member_count, direction_count, _, units = result.shape
        rnn_indices = np.arange(member_count * direction_count).reshape(member_count, -1)
        row_count = tf.shape(result)[2]
        flat_indices = tf.range(row_count)[:, None, None] + rnn_indices * row_count
        return state, tf_ops.take(tf.reshape(result, (-1, units)), flat_indices)

    return tf_ops.unroll(advance_and_transpose, state, step_count)
