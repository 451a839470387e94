"""The recurrent networks' forward pass at inference, from token ids to logits.

The predictor runs this code with `numpy_ops` as `ops`, and the SavedModel with `tf_ops`. Names are
sorted by ascending length and dropped from the batch as they end, so no padding is computed.
Training uses sequence packing instead (see `training.engine.batches`), and shares only `cells`.

An *RNN* here is one layer of one ensemble member in one direction. The RNNs of a layer are
independent, so `ops.map_over_rnns` may run them batched or separately.
"""

from typing import Any

from kerasnames.models.logits import Tensor
from kerasnames.models.rnn.cells import CELLS
from kerasnames.models.settings import Settings

# For each name that has not ended: its current token's index, output, cell state and pooled output.
_LoopState = tuple[Tensor, Tensor, Tensor, Tensor]


def project_inputs(ops: Any, inputs: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    """Map `inputs` [members, rows, features] to [members, directions, rows, gates × units]."""
    return ops.matmul(inputs[:, None], kernel) + bias[:, :, None]


def compute_logits(
    ops: Any, settings: Settings, weights: dict[str, Tensor], ids: Tensor, lengths: Tensor
) -> Tensor:
    """Return the members' mean logits [names, outputs].

    `weights` are `RnnBranch.inference_weights`. `ids` is the concatenation of the names' token ids.
    `lengths` must be ascending and positive.
    """
    member_count, direction_count = weights["recurrent_0"].shape[:2]
    feature_count = direction_count * settings.units  # of one member
    input_table, input_rows = weights["token_table"], ids
    for layer_index in range(settings.layers):
        outputs = _run_layer(ops, settings, weights, layer_index, input_table, input_rows, lengths)
        if layer_index + 1 < settings.layers:
            inputs = ops.reshape(outputs, (-1, member_count, feature_count))
            kernel, bias = weights[f"kernel_{layer_index + 1}"], weights[f"bias_{layer_index + 1}"]
            input_table = project_inputs(ops, ops.transpose(inputs, (1, 0, 2)), kernel, bias)
            input_rows = ops.arange(ops.size(ids))
    features = ops.reshape(outputs, (-1, member_count * feature_count))
    return ops.matmul(features, weights["mean_kernel"]) + weights["mean_bias"]


def _run_layer(
    ops: Any,
    settings: Settings,
    weights: dict[str, Tensor],
    layer_index: int,
    input_table: Tensor,
    input_rows: Tensor,
    lengths: Tensor,
) -> Tensor:
    """Run one layer, whose projected input at token i is `input_table[:, :, input_rows[i]]`.

    The last layer returns each name's pooled output, [names, members, directions, units]. Any
    other layer returns each token's output, [tokens, members, directions, units].
    """
    cell, units = CELLS[settings.cell], settings.units
    is_last_layer = layer_index == settings.layers - 1
    uses_max_pooling = is_last_layer and settings.pooling == "max"
    recurrent_kernel = weights[f"recurrent_{layer_index}"]
    first_step_table = weights.get(f"first_steps_{layer_index}")  # see `RnnBranch.prepare`
    member_count, direction_count = recurrent_kernel.shape[:2]
    rnn_count = member_count * direction_count

    step_count, name_stops = lengths[-1], ops.cumsum(lengths)
    # [directions, names]: the index of the token that each direction reads first
    first_tokens = ops.stack([name_stops - lengths, name_stops - 1][:direction_count])
    strides = ops.reshape(1 - 2 * ops.arange(direction_count), (-1, 1))  # 1 forward, -1 backward
    # For each step, the number of names that ended before it, and the number that end with it.
    ended_counts = ops.searchsorted(lengths, ops.arange(step_count + 1), side="right")
    ending_counts = ended_counts[1:] - ended_counts[:-1]
    rnn_indices = ops.reshape(ops.arange(rnn_count), (member_count, direction_count, 1))
    row_offsets = rnn_indices * ops.shape(input_table)[2]  # of each RNN's rows in `flat_table`
    flat_table = ops.reshape(input_table, (-1, cell.gate_count * units))

    def run_rnn(
        recurrent_kernel: Tensor, row_offsets: Tensor, first_tokens: Tensor, strides: Tensor
    ) -> Tensor:
        def get_inputs(token_indices: Tensor) -> Tensor:
            rows = ops.take(input_rows, token_indices, 0) + row_offsets
            return ops.take_gates(flat_table, rows, cell.gate_count)

        def run_next_step(step: Tensor, state: _LoopState) -> tuple[_LoopState, Tensor]:
            """Drop the names that end with `step`, and compute the next step of the others.

            Return the new state and the result of `step`.
            """
            token_indices, output, cell_state, pooled = state
            ending_count = ops.take(ending_counts, step, 0)
            result = pooled[..., :ending_count, :] if is_last_layer else output
            token_indices = token_indices[..., ending_count:] + strides
            preactivations = get_inputs(token_indices)
            if first_step_table is not None and step == 0:
                preactivations += first_step[2:, ..., ending_count:, :]  # output @ recurrent_kernel
            else:
                previous_output = output[..., ending_count:, :]
                preactivations = ops.add_product(preactivations, previous_output, recurrent_kernel)
            gates = cell.activate(ops, preactivations)
            output, cell_state = cell.run_step(ops, gates, cell_state[..., ending_count:, :])
            if uses_max_pooling:
                pooled = ops.maximum(pooled[..., ending_count:, :], output)
            else:
                pooled = output
            return (token_indices, output, cell_state, pooled), result

        if first_step_table is None:
            output, cell_state = cell.run_step(
                ops, cell.activate(ops, get_inputs(first_tokens)), None
            )
        else:
            first_rows = input_rows[first_tokens] + row_offsets
            first_step = ops.take_gates(first_step_table, first_rows, 2 + cell.gate_count)
            output, cell_state = first_step[:2]
        return ops.unroll(run_next_step, (first_tokens, output, cell_state, output), step_count)

    results = ops.map_over_rnns(
        run_rnn, recurrent_kernel, row_offsets, first_tokens[None], strides[None]
    )
    if is_last_layer:
        return results

    # `results` is ordered by step and then by name. The next layer needs it ordered by token.
    token_indices = ops.arange(ops.size(input_rows))
    name_indices = ops.searchsorted(name_stops, token_indices, side="right")
    # [directions, tokens]: the step at which each token is read
    token_steps = (token_indices - ops.take(first_tokens, name_indices, 1)) * strides
    active_counts = ops.size(lengths) - ended_counts
    # The result of name i at a step is in row `step_offsets[step] + i`.
    step_offsets = ops.cumsum(active_counts) - active_counts - ended_counts
    result_rows = ops.take(step_offsets, token_steps, 0) + name_indices
    flat_rows = ops.transpose(result_rows, (1, 0))[:, None] * rnn_count + rnn_indices[..., 0]
    return ops.take(ops.reshape(results, (-1, units)), flat_rows, 0)
