"""The `ops` namespace of `rnn.forward` in core TensorFlow, and helpers for building graphs.

TensorFlow splits any large op among threads, which at these sizes costs more than it saves. So
each op is kept small (one gate of one RNN on one block of names), and the RNNs run in parallel
instead. An RNN is one direction of one ensemble member. Raw ops replace the Python wrappers that
would add validation ops to the graph.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from kerasnames.models.logits import Tensor

arange, concatenate, cumsum, matmul, maximum = tf.range, tf.concat, tf.cumsum, tf.matmul, tf.maximum
reshape, shape, size, stack = tf.reshape, tf.shape, tf.size, tf.stack
sigmoid, tanh, transpose = tf.sigmoid, tf.tanh, tf.transpose

_MAX_CONSTANT_BYTES = 16_384
_PARALLEL_ITERATIONS = 8


def take(values: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return tf.raw_ops.GatherV2(params=values, indices=indices, axis=axis)


def softmax(logits: Tensor) -> Tensor:
    """Replace `tf.nn.softmax`, which synchronises with the thread pool even for one row."""
    exponentials = tf.exp(logits - tf.reduce_max(logits, 1, keepdims=True))
    return exponentials / tf.reduce_sum(exponentials, 1, keepdims=True)


def searchsorted(sorted_values: Tensor, values: Tensor, side: str = "left") -> Tensor:
    search_op = tf.raw_ops.UpperBound if side == "right" else tf.raw_ops.LowerBound
    indices = search_op(
        sorted_inputs=reshape(sorted_values, (1, -1)), values=reshape(values, (1, -1))
    )
    return reshape(indices, (-1,))


def split_kernel_by_gate(recurrent_kernel: np.ndarray) -> np.ndarray:
    """Rearrange [..., units, gates × units] as [..., gates, units, units], for `add_product`."""
    gate_count = recurrent_kernel.shape[-1] // recurrent_kernel.shape[-2]
    return np.stack(np.split(recurrent_kernel, gate_count, -1), -3)


def take_gates(table: Tensor, row_indices: Tensor, gate_count: int) -> list[Tensor]:
    """Look up `row_indices` in a table [rows, gates × units]. Returns [rows, units] per gate."""
    if gate_count == 1:
        return [take(table, row_indices)]
    gate_table = reshape(table, (-1, table.shape[1] // gate_count))  # [rows × gates, units]
    gate_indices = row_indices * gate_count + np.arange(gate_count)[:, None]
    return tf.unstack(take(gate_table, gate_indices), gate_count)


def add_product(
    preactivations: list[Tensor], outputs: Tensor, kernels: list[Tensor]
) -> list[Tensor]:
    """Return `preactivations + outputs @ kernels`, gate by gate."""
    return [
        preactivation + matmul(outputs, kernel)
        for preactivation, kernel in zip(preactivations, kernels, strict=True)
    ]


def map_over_rnns(
    function: Callable[..., Tensor], recurrent_kernel: Tensor, *arguments: Tensor
) -> Tensor:
    """Apply `function` to each RNN, and return [rows, members, directions, units].

    The arguments broadcast to [members, directions, ...]. Within an RNN, names are the first
    axis, which TensorFlow slices without copying.
    """
    member_count, direction_count, _, units, _ = recurrent_kernel.shape
    rnn_count = member_count * direction_count

    def select_rnn(tensor: Tensor, rnn_index: Tensor) -> Tensor:
        slice_count = tensor.shape[0] * tensor.shape[1]  # under `rnn_count` if it is broadcast
        sizes = [-1 if size is None else size for size in tensor.shape[2:]]
        return reshape(tensor, (slice_count, *sizes))[rnn_index % slice_count]

    def run_rnn(rnn_index: Tensor) -> Tensor:
        kernels = tf.unstack(select_rnn(recurrent_kernel, rnn_index))
        return function(kernels, *(select_rnn(argument, rnn_index) for argument in arguments))

    results = map_in_parallel(run_rnn, rnn_count, units)  # [RNNs × rows, units]
    row_count = shape(results)[0] // rnn_count
    rnn_offsets = np.arange(rnn_count).reshape(member_count, direction_count) * row_count
    # This gather is faster than oneDNN's transpose.
    return take(results, arange(row_count)[:, None, None] + rnn_offsets)


def map_in_parallel(function: Callable[[Tensor], Tensor], count: Tensor, width: int) -> Tensor:
    """Concatenate `function(0)` to `function(count - 1)`, each [rows, width], run in parallel."""
    results = tf.TensorArray(tf.float32, count, infer_shape=False, element_shape=(None, width))
    _, results = tf.while_loop(
        lambda index, _: index < count,
        lambda index, results: (index + 1, results.write(index, function(index))),
        (0, results),
        parallel_iterations=_PARALLEL_ITERATIONS,
    )
    return results.concat()


def unroll(advance: Callable[..., Any], state: Any, step_count: Tensor) -> Tensor:
    """Run `state, result = advance(time, state)` for each step, and concatenate the results."""

    def run_step(time: Tensor, results: Any, *state: Tensor) -> tuple[Any, ...]:
        state, result = advance(time, state)
        return time + 1, results.write(time, result), *state

    results = tf.TensorArray(tf.float32, step_count, infer_shape=False)
    _, results, *_ = run_while_loop(
        lambda time, *_: time < step_count, run_step, tf.constant(0), results, *state
    )
    return results.concat()


def run_while_loop(
    condition: Callable[..., Tensor], run_step: Callable[..., Any], *state: Any
) -> Any:
    """Run a `tf.while_loop` in which the row count of each state tensor may change.

    The row axis is axis 2 of a tensor [members, directions, rows, ...], and otherwise axis 0.
    """

    def get_shape_invariant(tensor: Any) -> tf.TensorShape:
        if isinstance(tensor, tf.TensorArray):
            return tf.TensorShape(None)
        row_axis = 2 if tensor.shape.rank > 2 else 0
        sizes = [None if axis == row_axis else size for axis, size in enumerate(tensor.shape)]
        return tf.TensorShape(sizes)

    shape_invariants = tuple(map(get_shape_invariant, state))
    # With this executor type the loop stays one While op, and the graph is otherwise unchanged.
    # By default it is lowered to Switch and Merge ops, which cost more than a small step does.
    with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
        return tf.while_loop(condition, run_step, state, shape_invariants, parallel_iterations=1)


def nonzero(mask: Tensor) -> Tensor:
    """Return the int32 indices of a vector's true values."""
    return tf.cast(reshape(tf.raw_ops.Where(condition=mask), (-1,)), tf.int32)


def concatenate_ranges(starts: Tensor, stops: Tensor) -> tuple[Tensor, Tensor]:
    """Concatenate the ranges from `starts` to `stops`, and return their row splits and values.

    Starts [5, 0] and stops [7, 1] give the row splits [0, 2, 3] and the values [5, 6, 0].
    """
    return tf.raw_ops.RaggedRange(starts=starts, limits=stops, deltas=1, Tsplits=tf.int32)


def argsort(keys: Tensor) -> Tensor:
    """Return the stable ascending order of a vector."""
    return tf.math.top_k(-keys, size(keys)).indices


def put(vector: Tensor, indices: Tensor, values: Tensor) -> Tensor:
    """Return a copy of `vector` that has `values` at `indices`."""
    return tf.tensor_scatter_nd_update(vector, reshape(indices, (-1, 1)), values)


def count_cumulatively(mask: Tensor) -> Tensor:
    """Return the cumulative count of true values in `mask`."""
    return cumsum(tf.cast(mask, tf.int32))


class GraphTables:
    """The arrays that a graph reads. Large ones become variables, stored outside the GraphDef.

    While building the graph, call the instance on each array to get its tensor. Call
    `initialize_variables` before running or saving the session.
    """

    def __init__(self) -> None:
        self._feeds: dict[str, np.ndarray] = {}
        self._initialisers: list[tf.Operation] = []

    def __call__(self, values: object, dtype: type | None = None) -> Tensor:
        array: np.ndarray = np.asarray(values, dtype)
        if array.nbytes <= _MAX_CONSTANT_BYTES:
            return tf.constant(array)
        placeholder = tf.compat.v1.placeholder(array.dtype, array.shape)
        variable = tf.Variable(placeholder, trainable=False, name="table")
        self._feeds[placeholder.name] = array
        self._initialisers.append(variable.initializer)
        # Gathering from the variable itself would make every later read of it a copy.
        return variable.value()

    def initialize_variables(self, session: tf.compat.v1.Session) -> None:
        session.run(self._initialisers, self._feeds)

    def lookup(self, mapping: Mapping[int, int], default: int) -> Callable[[Tensor], Tensor]:
        """Return a function that maps int64 keys to their values in `mapping`, or to `default`.

        It uses binary search, which unlike a hash table needs no initialiser.
        """
        # A step function: it takes a key's value at the key, and the default right after it.
        steps = {key + 1: default for key in mapping} | dict(mapping)
        keys = sorted(steps)
        starts = self(keys, np.int64)
        values = self([default, *map(steps.get, keys)], np.int32)
        return lambda queries: take(values, searchsorted(starts, queries, "right"))
