"""The training loop of the built-in network: epochs, validation, early stopping and deadlines.

A *model batch* is several networks that train as one vectorised model, with a leading axis of
models on every weight. The option `cohort` limits its size.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from keras import ops, tree

from kerasnames.bundle.model import EpochLogs
from kerasnames.deadline import Deadline
from kerasnames.jobs.workers import report_progress
from kerasnames.models import backend
from kerasnames.models.logits import Weights
from kerasnames.models.rnn.weights import (
    Shapes,
    get_weight_shapes,
    initialize_weights,
    resize_weights,
    stack_weights,
)
from kerasnames.training.encoding import EncodedExamples
from kerasnames.training.engine import batches, optimizers
from kerasnames.training.engine.compiled_functions import (
    Hyperparameters,
    StepInputs,
    get_compiled_functions,
)
from kerasnames.training.epoch_validation import EpochValidator
from kerasnames.training.specs import Checkpoint, NetworkSpec

# Enough to amortise the overhead of a compiled call, and few enough to check the deadline often.
_TOKENS_PER_CALL = 100_000
_VALIDATION_BATCH_SIZE = 256
# Vocabularies are padded to a multiple of this, so that folds can share a compiled function.
_VOCABULARY_SIZE_MULTIPLE = 16
_WEIGHT, _FIRST_MOMENT, _SECOND_MOMENT = range(3)  # the indices in an `optimizers.WeightState`

_max_model_count = 1 << 30  # of a model batch in this process; lowered after running out of memory


def train_within_memory(
    specs: Sequence[NetworkSpec], train: Callable[[Sequence[NetworkSpec]], list[Checkpoint]]
) -> list[Checkpoint]:
    """Call `train` on batches of `specs`, halving the batch whenever it runs out of memory.

    Raise MemoryError if a single network does not fit.
    """
    global _max_model_count
    checkpoints: list[Checkpoint] = []
    while remaining_specs := specs[len(checkpoints) :]:
        model_count = min(len(remaining_specs), _max_model_count)
        # Each size compiles separately, so copies pad the batch to 4, 6, 8, 12, 16, 24, ... models.
        size_step = 1 << max(0, model_count.bit_length() - 2)
        padded_count = min(_pad_to_multiple(model_count, size_step), _max_model_count)
        padding = [remaining_specs[0]] * (padded_count - model_count)
        try:
            checkpoints += train([*remaining_specs[:model_count], *padding])[:model_count]
        except Exception as error:
            if not backend.is_out_of_memory(error):
                raise
            if model_count == 1:
                raise MemoryError from error
            _max_model_count = math.ceil(model_count / 2)
    return checkpoints


def train_model_batch(
    specs: Sequence[NetworkSpec],
    training: EncodedExamples,
    validator: EpochValidator | None = None,
    shuffle_seed: int = 0,
    deadline: Deadline | None = None,
) -> list[Checkpoint]:
    """Train `specs` as one `ModelBatch`, and return the checkpoint of each."""
    deadline = deadline or Deadline()
    deadline.check_expired()  # raise before compiling if the deadline has already passed
    model_batch = ModelBatch(specs, training, shuffle_seed)
    checkpoints = [spec.initial_checkpoint for spec in specs]
    epoch = len(checkpoints[0].history)  # the number of completed epochs
    seconds_per_epoch = np.inf  # the minimum over the epochs, which excludes compilation
    active_indices = set(range(len(specs)))
    while active_indices:
        start_time = time.monotonic()
        result = model_batch.run_epoch(epoch, deadline)
        epoch += 1
        entries = [EpochLogs(epoch=epoch, loss=loss) for loss in result.losses.tolist()]
        if validator:
            logits = model_batch.compute_validation_logits(validator.encoded)
            for entry, loss, score in zip(entries, *validator.score(logits), strict=True):
                entry.update({"validation_loss": float(loss), "validation_score": float(score)})
        seconds_per_epoch = min(seconds_per_epoch, time.monotonic() - start_time)

        for index in sorted(active_indices):
            spec, settings = specs[index], specs[index].settings
            checkpoint = checkpoints[index].add_epoch(entries[index], settings.patience)
            is_finished = result.is_expired or checkpoint.is_stopped or epoch == spec.last_epoch
            # Copy weights from the device only if they can be the final ones.
            if checkpoint.best_epoch == epoch and (is_finished or settings.patience):
                checkpoint = replace(
                    checkpoint,
                    weights=model_batch.fetch_weights(index),
                    validation_logits=logits[index] if validator else None,
                )
            if is_finished and epoch < settings.epochs and not checkpoint.is_stopped:
                checkpoint = replace(checkpoint, resume_state=model_batch.fetch_resume_state(index))
            checkpoints[index] = replace(
                checkpoint,
                is_schedule_compressed=result.is_schedule_compressed,
                seconds_per_epoch=seconds_per_epoch,
            )
            if is_finished:
                active_indices.remove(index)
    return checkpoints


class EpochResult(NamedTuple):
    losses: np.ndarray  # [models]: the mean training loss
    is_expired: bool  # the deadline has passed, and may have ended the epoch early
    is_schedule_compressed: bool  # the deadline, not the step index, set the last learning rates


class ModelBatch:
    """The weights and optimizer states of networks that train together on the device.

    All `specs` must have the same architecture, batch size and number of completed epochs. They
    train on the same batches, whose order `shuffle_seed` determines.
    """

    def __init__(
        self, specs: Sequence[NetworkSpec], training: EncodedExamples, shuffle_seed: int
    ) -> None:
        self._specs, self._training, self._shuffle_seed = specs, training, shuffle_seed
        self._settings = settings = specs[0].settings
        self._functions = get_compiled_functions(settings)
        self._vocabulary_size = len(training.text.tokenizer.vocabulary)
        self._label_count = len(training.examples.labels)

        embedding_size = max(
            max(spec.settings.embedding_size, spec.padded_embedding_size) for spec in specs
        )
        padded_shapes = get_weight_shapes(
            replace(settings, embedding_size=embedding_size),
            _pad_to_multiple(self._vocabulary_size, _VOCABULARY_SIZE_MULTIPLE),
            self._label_count,
        )
        model_states = [self._create_initial_state(spec, padded_shapes) for spec in specs]
        weights, first_moments, second_moments = map(stack_weights, zip(*model_states, strict=True))
        self._state = _to_device(
            {name: (weights[name], first_moments[name], second_moments[name]) for name in weights}
        )
        self._hyperparameters = _to_device(
            Hyperparameters(
                optimizers.stack_constants([spec.settings.optimizer for spec in specs]),
                np.array([spec.settings.dropout for spec in specs], np.float32),
                np.array([spec.settings.token_dropout for spec in specs], np.float32),
                training.log_prior,
            )
        )

        batch_size = min(settings.batch_size, len(training.examples))
        self._layout = batches.plan_layout(
            training.tokens.lengths, batch_size, training.text.max_length
        )
        tokens_per_batch = self._layout.step_count * self._layout.row_count
        self._steps_per_call = max(1, _TOKENS_PER_CALL // tokens_per_batch)
        self._steps_per_epoch = math.ceil(len(training.examples) / batch_size)
        # The slot of each validation name in the packed batches, and the inputs of `predict`.
        self._packed_validation: tuple[np.ndarray, Any] | None = None
        self._host_copies: dict[int, Weights] = {}  # of `_state`, by index in a `WeightState`

    def run_epoch(self, epoch: int, deadline: Deadline) -> EpochResult:
        """Train every model for the epoch with index `epoch`, or until `deadline` expires."""
        total_steps = np.array(
            [[spec.settings.epochs * self._steps_per_epoch] for spec in self._specs]
        )
        loss_sums, completed_step_count = np.zeros(len(self._specs)), 0
        for step_indices, inputs in self._iter_call_inputs(epoch):
            step_count = len(step_indices)
            # [models, steps]: each step's position in the learning-rate schedule, from 0 to 1
            planned_progress = (step_indices + 0.5) / total_steps
            progress = np.maximum(planned_progress, deadline.get_min_progress())
            for index, spec in enumerate(self._specs):
                rates = optimizers.compute_rates(spec.settings, step_indices, progress[index])
                inputs.rates[:step_count, :, index] = rates.T
            self._state, call_losses = self._functions.train(
                self._state,
                self._hyperparameters,
                inputs,
                ops.convert_to_tensor(step_count, "int32"),
            )
            loss_sums += np.asarray(call_losses)
            completed_step_count += step_count
            report_progress(float(progress[:, -1].min()))
            if is_expired := deadline.check_expired():
                break
        self._host_copies.clear()
        is_schedule_compressed = bool((progress > planned_progress).all())
        return EpochResult(loss_sums / completed_step_count, is_expired, is_schedule_compressed)

    def compute_validation_logits(self, validation: EncodedExamples) -> np.ndarray:
        """Return logits [models, names, outputs]. Every call must pass the same `validation`."""
        if self._packed_validation is None:
            tokens, rng = validation.tokens, np.random.default_rng(0)
            max_length = validation.text.max_length
            layout = batches.plan_layout(tokens.lengths, _VALIDATION_BATCH_SIZE, max_length)
            packed = batches.pack_batches(tokens, layout, self._settings.direction_count, rng)
            # Empty slots have the name index -1, so they sort first.
            slot_indices = np.argsort(packed.name_indices.ravel())[-len(validation.examples) :]
            inputs = _to_device((*packed.network_inputs, np.int32(len(packed.ids))))
            self._packed_validation = slot_indices, inputs
        slot_indices, inputs = self._packed_validation
        logits = np.asarray(self._functions.predict(self._state, *inputs)).swapaxes(0, 1)
        return logits.reshape(len(logits), -1, logits.shape[-1])[:, slot_indices]

    def fetch_weights(self, model_index: int) -> Weights:
        """Return the weights of one model, without padding."""
        return self._fetch_tensors(model_index, _WEIGHT)

    def fetch_resume_state(self, model_index: int) -> tuple[Weights, ...]:
        """Return the weights, first moments and second moments of one model, without padding."""
        state_indices = (_WEIGHT, _FIRST_MOMENT, _SECOND_MOMENT)
        return tuple(self._fetch_tensors(model_index, state_index) for state_index in state_indices)

    def _fetch_tensors(self, model_index: int, state_index: int) -> Weights:
        if state_index not in self._host_copies:
            self._host_copies[state_index] = {
                name: np.asarray(state[state_index]) for name, state in self._state.items()
            }
        padded_tensors = {
            name: value[model_index : model_index + 1]
            for name, value in self._host_copies[state_index].items()
        }
        settings = self._specs[model_index].settings
        unpadded_shapes = get_weight_shapes(settings, self._vocabulary_size, self._label_count)
        return resize_weights(padded_tensors, unpadded_shapes)

    def _create_initial_state(self, spec: NetworkSpec, padded_shapes: Shapes) -> list[Weights]:
        """Return the weights, first moments and second moments of `spec`, in `padded_shapes`."""
        checkpoint = spec.initial_checkpoint
        if checkpoint.resume_state:
            weights, first_moments, second_moments = checkpoint.resume_state
        else:
            weights = initialize_weights(
                spec.settings, self._vocabulary_size, self._label_count, spec.seed
            )
            weights, first_moments, second_moments = weights | checkpoint.weights, {}, {}
        constants = optimizers.OPTIMIZER_CONSTANTS[spec.settings.optimizer]
        return [
            resize_weights(weights, padded_shapes),
            resize_weights(first_moments, padded_shapes),
            resize_weights(second_moments, padded_shapes, constants.initial_second_moment),
        ]

    def _iter_call_inputs(self, epoch: int) -> Iterator[tuple[np.ndarray, StepInputs]]:
        """Yield the global step indices and the inputs of each compiled call in `epoch`.

        The caller fills in `rates`, which depend on the time.
        """
        tokens, examples = self._training.tokens, self._training.examples
        rng = np.random.default_rng([self._shuffle_seed, epoch])
        packed = batches.pack_batches(tokens, self._layout, self._settings.direction_count, rng)
        name_indices = packed.name_indices
        step_count, batch_size = name_indices.shape
        sample_weights = np.where(name_indices >= 0, examples.weights[name_indices] / batch_size, 0)
        model_seeds = [
            np.random.default_rng([spec.seed, epoch]).integers(2**31, size=(step_count, 2))
            for spec in self._specs
        ]
        epoch_inputs = StepInputs(
            *packed.network_inputs,
            targets=examples.targets[name_indices].astype(np.int32),
            sample_weights=sample_weights.astype(np.float32),
            rates=np.zeros((step_count, 2, len(self._specs)), np.float32),
            seeds=np.stack(model_seeds, -1).astype(np.int32),
        )
        for start in range(0, step_count, self._steps_per_call):
            steps = np.arange(start, min(start + self._steps_per_call, step_count))
            padded_steps = np.resize(steps, self._steps_per_call)  # all calls have the same shapes
            inputs = StepInputs(*(values[padded_steps] for values in epoch_inputs))
            yield epoch * step_count + steps, inputs


def _pad_to_multiple(value: int, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple


def _to_device(arrays: Any) -> Any:
    return tree.map_structure(ops.convert_to_tensor, arrays)
