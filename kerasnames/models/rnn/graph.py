"""Build the recurrent networks into the SavedModel, by running `forward` with TensorFlow ops."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from kerasnames.models import tf_ops
from kerasnames.models.logits import Tensor, Weights
from kerasnames.models.rnn import forward, tf_ops_batched
from kerasnames.models.settings import Settings
from kerasnames.models.tf_ops import GraphTables

_NAMES_PER_BLOCK = 88  # at the default width, the matrix product of a gate stays on one thread


def build_rnn_graph(
    tables: GraphTables,
    settings: Settings,
    weights: Weights,
    ids: Tensor,
    starts: Tensor,
    lengths: Tensor,
) -> Tensor:
    """Return the logits [names, outputs] of the names with tokens `ids[start : start + length]`.

    `weights` are `RnnBranch.inference_weights`. Names run in parallel blocks of similar length.
    """
    recurrent_kernels = {name: weights[name] for name in weights if name.startswith("recurrent")}
    tensors = {name: tables(weights[name]) for name in weights if name not in recurrent_kernels}
    order, name_count = tf_ops.argsort(lengths), tf.size(starts)

    def make_forward_pass(
        ops: Any, arrange_kernel: Callable[[np.ndarray], np.ndarray]
    ) -> Callable[[Tensor], Tensor]:
        """Return a function from name indices, shortest name first, to logits in reverse order."""
        kernels = {name: tables(arrange_kernel(value)) for name, value in recurrent_kernels.items()}

        def run_forward_pass(name_indices: Tensor) -> Tensor:
            block_starts = tf_ops.take(starts, name_indices)
            block_lengths = tf_ops.take(lengths, name_indices)
            _, token_indices = tf_ops.concatenate_ranges(block_starts, block_starts + block_lengths)
            block_ids = tf_ops.take(ids, token_indices)
            logits = forward.compute_logits(
                ops, settings, tensors | kernels, block_ids, block_lengths
            )
            return logits[::-1]

        return run_forward_pass

    run_per_direction = make_forward_pass(tf_ops, tf_ops.split_kernel_by_gate)

    def run_blocks() -> Tensor:
        block_count = (name_count - 1) // _NAMES_PER_BLOCK + 1
        block_size = (name_count - 1) // block_count + 1

        def run_block(block_index: Tensor) -> Tensor:
            # Block 0 has the longest names. Starting it first lets the cores finish together.
            stop = name_count - block_index * block_size
            return run_per_direction(order[tf.maximum(stop - block_size, 0) : stop])

        return tf_ops.map_in_parallel(run_block, block_count, len(weights["mean_bias"]))

    if settings.members == 1:
        logits = run_blocks()
    else:
        # For one name (plus the dummy name of every batch), a loop per member and direction would
        # cost more than its arithmetic.
        run_batched = make_forward_pass(tf_ops_batched, lambda kernel: kernel)
        logits = tf.cond(name_count <= 2, lambda: run_batched(order), run_blocks)
    return tf_ops.take(logits, tf.math.invert_permutation(order[::-1]))
