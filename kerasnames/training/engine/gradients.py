"""The forward and backward pass of a model batch on one packed batch of names (see `batches`).

Backpropagation is written by hand; benchmarks/gradients.py times it against automatic
differentiation, and the tests compare both passes with built-in Keras layers. Each layer function
returns its output and a `backward` function, which maps the gradient of that output to the
gradients of the layer's inputs, like `jax.vjp`. `d_x` is the gradient of the loss for `x`.

An *RNN* here is one model's network in one direction, so the axis `rnns` is models × directions.
No operation mixes models, so a model that diverges cannot affect the others.
"""

from collections.abc import Callable

from keras import ops

from kerasnames.models.backend import read_slice, run_loop, sum_segments, write_slice
from kerasnames.models.logits import Tensor
from kerasnames.models.rnn.cells import CELLS, Cell
from kerasnames.models.settings import Settings

Tensors = dict[str, Tensor]
LayerResult = tuple[Tensor, Callable[..., Tensor]]  # the output, and the `backward` function

_TIME_AXIS = 1  # of a tensor [rnns, steps, rows, features]


def compute_logits(
    settings: Settings,
    weights: Tensors,
    ids: Tensor,
    state_masks: Tensor,
    end_positions: Tensor,
    dropout_mask: Tensor,
) -> LayerResult:
    """Return logits [models, names, outputs], and a function from their gradient to the weights'.

    `ids` is [models, directions, steps, rows]. `state_masks` and `end_positions` are one batch of
    `PackedBatches`. `dropout_mask` is 1, or a scaled mask [models, names, directions × units].
    """
    model_count, direction_count, step_count, row_count = ids.shape
    rnn_count, units, cell = model_count * direction_count, settings.units, CELLS[settings.cell]
    sequence_shape = (rnn_count, step_count, row_count, -1)
    state_masks = ops.tile(state_masks[..., None], (model_count, 1, 1, 1))

    layer_backwards = []
    outputs: Tensor = None
    for layer_index in range(settings.layers):
        kernel, bias, recurrent_kernel = (
            ops.reshape(weights[name], (rnn_count, -1, cell.gate_count * units))
            for name in _get_weight_names(layer_index)
        )
        if layer_index == 0:
            embedding = ops.repeat(weights["embedding"], direction_count, 0)
            flat_ids = ops.reshape(ids, (rnn_count, -1))
            inputs, input_backward = _apply_embedding_and_dense(embedding, kernel, bias, flat_ids)
        else:
            joined_outputs = _join_directions(outputs, direction_count)
            inputs, input_backward = _apply_dense(joined_outputs, kernel, bias)
        uses_max_pooling = settings.pooling == "max" and layer_index == settings.layers - 1
        inputs = ops.reshape(inputs, sequence_shape)
        outputs, recurrent_backward = _apply_recurrent(
            cell, inputs, recurrent_kernel, state_masks, uses_max_pooling
        )
        layer_backwards.append((input_backward, recurrent_backward))

    # The output at a name's last step is its pooled output.
    flat_outputs = ops.reshape(outputs, (rnn_count, -1, units))
    pooled, pooling_backward = _gather_rows(flat_outputs, ops.tile(end_positions, (model_count, 1)))
    pooled = ops.reshape(pooled, (model_count, direction_count, -1, units))
    pooled = ops.transpose(pooled, (0, 2, 1, 3))  # [models, names, directions, units]
    features = ops.reshape(pooled, (model_count, -1, direction_count * units)) * dropout_mask
    output_logits, output_backward = _apply_dense(
        features, weights["output_kernel"], weights["output_bias"][:, None]
    )

    def run_backward(d_logits: Tensor) -> Tensors:
        d_weights: Tensors = {}
        d_features, d_weights["output_kernel"], d_weights["output_bias"] = output_backward(d_logits)
        d_pooled = ops.reshape(d_features * dropout_mask, pooled.shape)
        d_outputs = pooling_backward(ops.transpose(d_pooled, (0, 2, 1, 3)))
        for layer_index in reversed(range(settings.layers)):
            input_backward, recurrent_backward = layer_backwards[layer_index]
            kernel_name, bias_name, recurrent_name = _get_weight_names(layer_index)
            d_outputs = ops.reshape(d_outputs, outputs.shape)
            d_inputs, d_weights[recurrent_name] = recurrent_backward(d_outputs)
            d_inputs = ops.reshape(d_inputs, (rnn_count, step_count * row_count, -1))
            # `d_source` belongs to the previous layer's outputs or, in layer 0, to the embedding.
            d_source, d_weights[kernel_name], d_weights[bias_name] = input_backward(d_inputs)
            if layer_index > 0:
                d_source = ops.reshape(d_source, sequence_shape)
                d_outputs = _split_directions(d_source, direction_count)
        d_embeddings = ops.reshape(d_source, (model_count, direction_count, -1))
        d_weights["embedding"] = ops.sum(d_embeddings, 1)
        return {name: ops.reshape(d_weights[name], weights[name].shape) for name in weights}

    return output_logits, run_backward


def compute_loss(logits: Tensor, targets: Tensor, sample_weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return each model's weighted sum of cross-entropies, and the gradient of `logits`.

    `logits` is [models, names, outputs]; `targets` and `sample_weights` are [names].
    """
    if logits.shape[-1] == 1:
        is_positive = ops.cast(targets, "float32")[:, None]
        losses = ops.softplus(logits) - is_positive * logits
        d_logits = ops.sigmoid(logits) - is_positive
    else:
        label_indices = ops.arange(logits.shape[-1], dtype="int32")
        one_hot = ops.cast(targets[:, None] == label_indices, "float32")
        log_probabilities = ops.log_softmax(logits)
        losses, d_logits = -one_hot * log_probabilities, ops.exp(log_probabilities) - one_hot
    return ops.sum(losses * sample_weights[:, None], (1, 2)), d_logits * sample_weights[:, None]


def _get_weight_names(layer_index: int) -> tuple[str, str, str]:
    return f"kernel_{layer_index}", f"bias_{layer_index}", f"recurrent_{layer_index}"


def _read_step(sequence: Tensor, step: Tensor) -> Tensor:
    return read_slice(sequence, step, _TIME_AXIS)


def _write_step(sequence: Tensor, step: Tensor, value: Tensor) -> Tensor:
    return write_slice(sequence, step, value, _TIME_AXIS)


def _apply_recurrent(
    cell: Cell, inputs: Tensor, kernel: Tensor, state_masks: Tensor, uses_max_pooling: bool
) -> LayerResult:
    """Run a recurrent layer over projected `inputs` [rnns, steps, rows, gates × units].

    `state_masks` is 0 where a name starts. With `uses_max_pooling`, a step's result is the running
    maximum of its name's outputs; otherwise it is the step's output.
    """
    rnn_count, step_count, row_count, gate_width = inputs.shape
    units = kernel.shape[1]
    zero_state = ops.zeros((rnn_count, row_count, units))
    zero_sequence = ops.zeros((rnn_count, step_count, row_count, units))

    def run_forward_step(step: Tensor, state: Tensors) -> Tensors:
        mask = _read_step(state_masks, step)
        previous_output, previous_state = state["output"] * mask, state["cell_state"] * mask
        preactivations = _read_step(inputs, step) + ops.matmul(previous_output, kernel)
        gates = cell.activate(ops, ops.split(preactivations, cell.gate_count, -1))
        output, cell_state = cell.run_step(ops, gates, previous_state)
        maximum = ops.where(mask > 0, ops.maximum(state["maximum"], output), output)
        return {
            "output": output,
            "cell_state": cell_state,
            "maximum": maximum,
            # The other entries record every step, for the backward pass.
            "gates": [
                _write_step(sequence, step, gate)
                for sequence, gate in zip(state["gates"], gates, strict=True)
            ],
            "previous_outputs": _write_step(state["previous_outputs"], step, previous_output),
            "previous_states": _write_step(state["previous_states"], step, previous_state),
            "results": _write_step(state["results"], step, maximum if uses_max_pooling else output),
        }

    initial_state = {
        **dict.fromkeys(("output", "cell_state", "maximum"), zero_state),
        **dict.fromkeys(("previous_outputs", "previous_states", "results"), zero_sequence),
        "gates": [zero_sequence] * cell.gate_count,
    }
    tape = run_loop(step_count, run_forward_step, initial_state)

    def run_backward(d_results: Tensor) -> tuple[Tensor, Tensor]:
        """Backpropagate through time. Return the gradients of `inputs` and `kernel`."""
        transposed_kernel = _transpose_matrices(kernel)

        def run_backward_step(iteration: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            d_output, d_cell_state, d_maximum, d_inputs = state
            step = step_count - 1 - iteration
            mask, d_result = _read_step(state_masks, step), _read_step(d_results, step)
            if uses_max_pooling:
                # The gradient of a running maximum belongs to the step that set the maximum.
                previous_maximum = _read_step(tape["results"], ops.maximum(step - 1, 0))
                is_unchanged = _read_step(tape["results"], step) <= previous_maximum
                was_set_earlier = ops.logical_and(mask > 0, is_unchanged)
                d_total = d_maximum + d_result
                d_maximum = ops.where(was_set_earlier, d_total, 0)
                d_result = ops.where(was_set_earlier, 0, d_total)
            gates = [_read_step(sequence, step) for sequence in tape["gates"]]
            previous_state = _read_step(tape["previous_states"], step)
            d_gate_preactivations, d_cell_state = cell.compute_step_gradients(
                ops, gates, previous_state, d_output + d_result, d_cell_state
            )
            d_preactivations = ops.concatenate(d_gate_preactivations, -1)
            d_output = ops.matmul(d_preactivations, transposed_kernel) * mask
            d_inputs = _write_step(d_inputs, step, d_preactivations)
            return d_output, d_cell_state * mask, d_maximum, d_inputs

        initial_gradients = (zero_state, zero_state, zero_state, ops.zeros_like(inputs))
        d_inputs = run_loop(step_count, run_backward_step, initial_gradients)[-1]
        # One large matrix product is faster than accumulating the kernel's gradient at each step.
        previous_outputs = ops.reshape(tape["previous_outputs"], (rnn_count, -1, units))
        flat_d_inputs = ops.reshape(d_inputs, (rnn_count, -1, gate_width))
        return d_inputs, ops.matmul(_transpose_matrices(previous_outputs), flat_d_inputs)

    return tape["results"], run_backward


def _transpose_matrices(matrices: Tensor) -> Tensor:
    return ops.transpose(matrices, (0, 2, 1))


def _apply_dense(inputs: Tensor, kernel: Tensor, bias: Tensor) -> LayerResult:
    """Return `inputs @ kernel + bias`, batched over the first axis of all three."""

    def run_backward(d_outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        d_inputs = ops.matmul(d_outputs, _transpose_matrices(kernel))
        d_kernel = ops.matmul(_transpose_matrices(inputs), d_outputs)
        return d_inputs, d_kernel, ops.sum(d_outputs, 1)

    return ops.matmul(inputs, kernel) + bias, run_backward


def _gather_rows(tables: Tensor, row_indices: Tensor) -> LayerResult:
    """Return `tables[i, row_indices[i]]` for each RNN i. `tables` is [rnns, rows, width]."""
    rnn_count, table_size, width = tables.shape
    table_offsets = table_size * ops.arange(rnn_count, dtype="int32")[:, None]
    flat_indices = ops.reshape(row_indices + table_offsets, (-1,))

    def run_backward(d_rows: Tensor) -> Tensor:
        flat_d_rows = ops.reshape(d_rows, (-1, width))
        d_tables = sum_segments(flat_d_rows, flat_indices, rnn_count * table_size)
        return ops.reshape(d_tables, tables.shape)

    rows = ops.take(ops.reshape(tables, (-1, width)), flat_indices, 0)
    return ops.reshape(rows, (rnn_count, -1, width)), run_backward


def _apply_embedding_and_dense(
    embedding: Tensor, kernel: Tensor, bias: Tensor, ids: Tensor
) -> LayerResult:
    """Return `embedding[ids] @ kernel + bias`, computed in the order that multiplies fewer rows."""
    vocabulary_size, token_count = embedding.shape[1], ids.shape[1]
    if vocabulary_size <= token_count:
        table, dense_backward = _apply_dense(embedding, kernel, bias)
        outputs, gather_backward = _gather_rows(table, ids)
        return outputs, lambda d_outputs: dense_backward(gather_backward(d_outputs))
    vectors, gather_backward = _gather_rows(embedding, ids)
    outputs, dense_backward = _apply_dense(vectors, kernel, bias)

    def run_backward(d_outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        d_vectors, d_kernel, d_bias = dense_backward(d_outputs)
        return gather_backward(d_vectors), d_kernel, d_bias

    return outputs, run_backward


def _join_directions(outputs: Tensor, direction_count: int) -> Tensor:
    """Return the next layer's inputs [rnns, steps × rows, directions × units].

    Each RNN receives the `outputs` of both directions of its model, in its own time order.
    """
    rnn_count, step_count, row_count, _ = outputs.shape
    if direction_count == 2:
        joined = ops.concatenate([outputs[0::2], ops.flip(outputs[1::2], _TIME_AXIS)], -1)
        outputs = ops.stack([joined, ops.flip(joined, _TIME_AXIS)], 1)
    return ops.reshape(outputs, (rnn_count, step_count * row_count, -1))


def _split_directions(d_inputs: Tensor, direction_count: int) -> Tensor:
    """Backpropagate through `_join_directions`."""
    if direction_count == 1:
        return d_inputs
    d_joined = d_inputs[0::2] + ops.flip(d_inputs[1::2], _TIME_AXIS)
    d_forward, d_backward = ops.split(d_joined, 2, -1)
    return ops.stack([d_forward, ops.flip(d_backward, _TIME_AXIS)], 1)
