"""The two XLA-compiled functions: one runs many training steps, the other predicts many batches.

Only the architecture and the tensor shapes are compile-time constants. The optimizer, learning
rates, dropout rates and seeds are tensors, and a smaller embedding is padded with zeros, so the
trials of a search reuse the same compiled functions.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from keras import ops

from kerasnames.models.backend import compile_with_xla, read_slice, run_loop, write_slice
from kerasnames.models.logits import Tensor
from kerasnames.models.settings import ARCHITECTURE_SETTINGS, Settings
from kerasnames.text.tokenizer import UNK_ID
from kerasnames.training.engine import gradients, optimizers

TrainingState = dict[str, optimizers.WeightState]  # by weight name

# The multiply-xorshift hash that generates the dropout masks.
_HASH_MULTIPLIERS = (0x7FEB352D, 0x2C1B3C6D, 0x297A2D39)
_HASH_SHIFT = 15
_LOGICAL_SHIFT_MASK = (1 << (32 - _HASH_SHIFT)) - 1  # clears the sign bits after an int32 shift
_UNIFORM_VALUE_COUNT = 1 << 24  # float32 represents the integers below this exactly


class Hyperparameters(NamedTuple):
    """The inputs of a training step that stay constant during training."""

    optimizer_constants: optimizers.OptimizerConstants  # each [models]
    dropout: Tensor  # [models]
    token_dropout: Tensor  # [models]
    log_prior: Tensor  # [outputs], added to the logits


class StepInputs(NamedTuple):
    """The inputs that differ between training steps, each with a leading axis of steps."""

    ids: Tensor  # this and the next two fields are those of `PackedBatches`
    state_masks: Tensor
    end_positions: Tensor
    targets: Tensor  # [steps, names]
    sample_weights: Tensor  # [steps, names], already divided by the batch size
    rates: Tensor  # [steps, 2, models]: the learning rate and the weight decay
    seeds: Tensor  # [steps, 2, models]: for token dropout and for dropout


class CompiledFunctions(NamedTuple):
    """See `_compile_functions` for the arguments and results."""

    train: Callable[
        [TrainingState, Hyperparameters, StepInputs, Tensor], tuple[TrainingState, Tensor]
    ]
    predict: Callable[[TrainingState, Tensor, Tensor, Tensor, Tensor], Tensor]


def get_compiled_functions(settings: Settings) -> CompiledFunctions:
    """Return the cached functions for the architecture of `settings`."""
    return _compile_functions(
        Settings(**{name: getattr(settings, name) for name in ARCHITECTURE_SETTINGS})
    )


@lru_cache(maxsize=8)
def _compile_functions(settings: Settings) -> CompiledFunctions:
    def train(
        state: TrainingState,
        hyperparameters: Hyperparameters,
        inputs: StepInputs,
        step_count: Tensor,
    ) -> tuple[TrainingState, Tensor]:
        """Run the first `step_count` steps. Return the new state and each model's summed loss."""

        def run_step(
            index: Tensor, loop_state: tuple[TrainingState, Tensor]
        ) -> tuple[TrainingState, Tensor]:
            state, total_loss = loop_state
            step = StepInputs(*(read_slice(values, index) for values in inputs))
            state, loss = _run_training_step(settings, state, hyperparameters, step)
            return state, total_loss + loss

        return run_loop(step_count, run_step, (state, ops.zeros_like(hyperparameters.dropout)))

    def predict(
        state: TrainingState,
        ids: Tensor,
        state_masks: Tensor,
        end_positions: Tensor,
        batch_count: Tensor,
    ) -> Tensor:
        """Return logits [batches, models, names, outputs]; zeros after `batch_count` batches."""
        weights = _get_weights(state)
        model_count, output_count = weights["output_bias"].shape

        def predict_batch(index: Tensor, all_logits: Tensor) -> Tensor:
            batch_ids = ops.tile(read_slice(ids, index)[None], (model_count, 1, 1, 1))
            batch = (batch_ids, read_slice(state_masks, index), read_slice(end_positions, index))
            logits, _ = gradients.compute_logits(settings, weights, *batch, dropout_mask=1.0)
            return write_slice(all_logits, index, logits)

        shape = (ids.shape[0], model_count, end_positions.shape[-1], output_count)
        return run_loop(batch_count, predict_batch, ops.zeros(shape))

    return CompiledFunctions(compile_with_xla(train), compile_with_xla(predict))


def _get_weights(state: TrainingState) -> dict[str, Tensor]:
    return {name: weight for name, (weight, _, _) in state.items()}


def _run_training_step(
    settings: Settings, state: TrainingState, hyperparameters: Hyperparameters, step: StepInputs
) -> tuple[TrainingState, Tensor]:
    """Run one optimizer step on one batch. Return the new state and each model's loss."""
    token_draws = _generate_uniform(step.seeds[0], step.ids.shape[1:])
    is_dropped = token_draws < hyperparameters.token_dropout[:, None, None]
    # The second direction reads the same tokens in reverse, so it drops the same ones.
    is_dropped = ops.stack([is_dropped, ops.flip(is_dropped, 1)][: settings.direction_count], 1)
    ids = ops.where(is_dropped, UNK_ID, step.ids[None])

    dropout = hyperparameters.dropout[:, None, None]
    feature_shape = (step.targets.shape[0], settings.direction_count * settings.units)
    feature_draws = _generate_uniform(step.seeds[1], feature_shape)
    dropout_mask = ops.cast(feature_draws >= dropout, "float32") / (1 - dropout)

    logits, backward = gradients.compute_logits(
        settings, _get_weights(state), ids, step.state_masks, step.end_positions, dropout_mask
    )
    loss, d_logits = gradients.compute_loss(
        logits + hyperparameters.log_prior, step.targets, step.sample_weights
    )
    constants, learning_rate, weight_decay = (
        hyperparameters.optimizer_constants,
        step.rates[0],
        step.rates[1],
    )
    new_state = {
        name: optimizers.update_weight(
            constants, learning_rate, weight_decay, state[name], gradient
        )
        for name, gradient in backward(d_logits).items()
    }
    return new_state, loss


def _generate_uniform(seeds: Tensor, shape: Any) -> Tensor:
    """Return pseudo-random values [models, *shape] in [0, 1), by hashing each model's seed.

    A model's values depend neither on the backend nor on the other models in its batch.
    """
    bits = seeds[:, None] + ops.arange(math.prod(shape), dtype="int32")
    for multiplier in _HASH_MULTIPLIERS:
        bits = bits * multiplier  # wraps around in int32
        bits = bits ^ (ops.right_shift(bits, _HASH_SHIFT) & _LOGICAL_SHIFT_MASK)
    values = ops.cast(bits & (_UNIFORM_VALUE_COUNT - 1), "float32") / _UNIFORM_VALUE_COUNT
    return ops.reshape(values, (-1, *shape))
