"""Train a custom model with `Model.fit`, and return a `Checkpoint` as the built-in loop does."""

import hashlib
import math
import sys
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasnames.deadline import Deadline
from kerasnames.jobs.workers import report_progress
from kerasnames.models import backend
from kerasnames.models.logits import Weights
from kerasnames.text.tokenizer import UNK_ID
from kerasnames.training.custom.builder import Builder, wrap_user_errors
from kerasnames.training.custom.freezing import (
    freeze_model,
    get_input_length,
    run_on_cpu_tensorflow,
)
from kerasnames.training.custom.inspection import ModelDimensions, build_model, encode_targets
from kerasnames.training.encoding import EncodedExamples
from kerasnames.training.epoch_validation import EpochValidator
from kerasnames.training.specs import Checkpoint, NetworkSpec

_STEPS_PER_EXECUTION = 64
_LENGTH_BUCKET = 4  # a trimmed batch's sequence length is a multiple of this
_VALIDATION_BATCH_SIZE = 1024
_MAX_KERAS_VALIDATION_NAMES = 20_000  # in the `validation_data` of `Model.fit`
_PADDING_TOLERANCE = 1e-4  # relative to the difference between the logits of different names
_BATCH_HOOKS = [
    f"on_{phase}batch_{event}" for phase in ("", "train_", "test_") for event in ("begin", "end")
]


def fit_network(
    builder: Builder,
    spec: NetworkSpec,
    training: EncodedExamples,
    validator: EpochValidator | None,
    deadline: Deadline,
) -> Checkpoint:
    """Train the network of `spec`. The result has a frozen graph unless `spec` is a trial."""
    text, values = training.text, dict(spec.settings.hyperparameters or ())
    deadline.check_expired()
    log_prior = training.log_prior
    dimensions = ModelDimensions(len(text.tokenizer.vocabulary), len(log_prior), text.max_length)
    keras.backend.clear_session()
    keras.utils.set_random_seed(spec.seed)
    model, _ = build_model(builder, values, dimensions)
    callbacks = builder.load_callbacks()
    if resume_state := spec.initial_checkpoint.resume_state:
        model.optimizer.build(model.trainable_variables)
        _assign_values(model.weights, resume_state[0])
        _assign_values(model.optimizer.variables, resume_state[1])

    input_length = get_input_length(model, text.max_length)
    recorder = _CheckpointRecorder(spec, validator, input_length, deadline, callbacks)
    validation_data = None
    if callbacks or (validator and not spec.is_trial):
        # The refit has no validation names, but a callback may still monitor "val_loss".
        monitored_examples = validator.encoded if validator else training
        validation_data = _create_validation_dataset(model, monitored_examples)
    has_rate_schedule = not isinstance(model.optimizer.learning_rate, keras.Variable)
    if spec.learning_rates and not has_rate_schedule:
        callbacks.append(
            keras.callbacks.LearningRateScheduler(lambda epoch: spec.learning_rates[epoch])
        )

    with wrap_user_errors("Model.fit"), redirect_stdout(sys.stderr):
        _set_steps_per_execution(model, callbacks)
        trim_padding = _should_trim_padding(model, dimensions)
        training_data = _create_training_dataset(model, spec, training, trim_padding)
        try:
            model.fit(
                training_data,
                validation_data=validation_data,
                initial_epoch=len(spec.initial_checkpoint.history),
                epochs=spec.last_epoch,
                callbacks=[*callbacks, recorder],
                shuffle=False,
                verbose=0,
            )
        except Exception as error:
            if backend.is_out_of_memory(error):
                raise MemoryError from error
            raise

    checkpoint = recorder.get_final_checkpoint()
    if spec.is_trial or not checkpoint.weights:
        return checkpoint
    if backend.NAME == "tensorflow" and not backend.find_gpu():  # this model can be frozen as it is
        _assign_values(model.weights, checkpoint.weights)
        return replace(checkpoint, graph=freeze_model(model, text.max_length, log_prior))
    create_graph = partial(
        _build_and_freeze, builder, values, dimensions, checkpoint.weights, log_prior
    )
    return replace(checkpoint, graph=run_on_cpu_tensorflow(create_graph, keep_process=True))


def _build_and_freeze(
    builder: Builder,
    values: dict[str, Any],
    dimensions: ModelDimensions,
    weights: Weights,
    log_prior: np.ndarray,
) -> bytes:
    model, _ = build_model(builder, values, dimensions)
    _assign_values(model.weights, weights)
    return freeze_model(model, dimensions.max_length, log_prior)


def _copy_values(variables: list[Any]) -> Weights:
    """Return the values of `variables`, with each one's index as its key."""
    return {str(index): np.array(variable.numpy()) for index, variable in enumerate(variables)}


def _assign_values(variables: list[Any], values: Weights) -> None:
    for index, variable in enumerate(variables):
        variable.assign(values[str(index)])


def _hash_weights(weights: Weights) -> bytes:
    return hashlib.sha256(b"".join(array.tobytes() for array in weights.values())).digest()


def _set_steps_per_execution(model: keras.Model, callbacks: list[Any]) -> None:
    """Run many steps per call, unless the user set that option or needs to observe every step."""
    requested_steps, model.steps_per_execution = model.steps_per_execution, 1
    model.make_predict_function()  # on JAX, `predict_on_batch` fails if it is made for more steps
    observes_steps = any(map(_has_batch_hook, callbacks)) or model.run_eagerly
    can_override = requested_steps == 1 and not observes_steps
    model.steps_per_execution = _STEPS_PER_EXECUTION if can_override else requested_steps


def _has_batch_hook(callback: Any) -> bool:
    """Check the instance and not its class, because `LambdaCallback` sets its hooks there."""
    return any(
        getattr(getattr(callback, hook), "__func__", None)
        is not getattr(keras.callbacks.Callback, hook)
        for hook in _BATCH_HOOKS
    )


def _should_trim_padding(model: keras.Model, dimensions: ModelDimensions) -> bool:
    """Return whether training on batches with less padding is both faster and equivalent."""
    # XLA would recompile for each sequence length, which costs more than the padding does.
    uses_xla = backend.NAME != "tensorflow" or model.jit_compile
    return not uses_xla and _is_padding_invariant(model, dimensions)


def _is_padding_invariant(model: keras.Model, dimensions: ModelDimensions) -> bool:
    """Return whether appending padding to random ids leaves the logits of `model` unchanged."""
    rng = np.random.default_rng(0)
    ids = rng.integers(UNK_ID + 1, dimensions.vocabulary_size, (4, _LENGTH_BUCKET), np.int32)
    padded_ids = np.pad(ids, [(0, 0), (0, 3)])
    try:
        logits = np.asarray(model(ids, training=False))
        padded_logits = np.asarray(model(padded_ids, training=False))
    except Exception:  # the model requires a fixed sequence length
        return False
    tolerance = _PADDING_TOLERANCE * np.ptp(logits, 0).max()
    return bool(np.abs(logits - padded_logits).max() < tolerance)


def _create_training_dataset(
    model: keras.Model, spec: NetworkSpec, training: EncodedExamples, trim_padding: bool
) -> tf.data.Dataset:
    """Return one epoch of (ids, targets, sample weights), reshuffled on every iteration.

    With `trim_padding`, a batch holds names of similar length and is only as long as they require.
    """
    examples, name_count = training.examples, len(training.examples)
    input_length = get_input_length(model, training.text.max_length)
    batch_size = min(spec.settings.batch_size, name_count)
    step_count = math.ceil(name_count / batch_size)
    ids = training.tokens.to_padded(input_length)
    targets = encode_targets(model, examples.targets, len(training.log_prior))
    lengths = np.full(name_count, input_length)
    if trim_padding:
        bucket_counts = (training.tokens.lengths + _LENGTH_BUCKET - 1) // _LENGTH_BUCKET
        lengths = np.minimum(bucket_counts * _LENGTH_BUCKET, input_length)
    rng = np.random.default_rng([spec.seed, len(spec.initial_checkpoint.history)])

    def generate_epoch() -> Iterator[tuple[np.ndarray, ...]]:
        """Yield all batches as one element, because each call from `tf.data` to Python is slow."""
        # Repeated names fill the last batch.
        order = np.resize(rng.permutation(name_count), step_count * batch_size)
        order = order[np.argsort(lengths[order], kind="stable")]
        name_indices = rng.permutation(order.reshape(step_count, batch_size))
        batch_ids = ids[name_indices]
        is_dropped = rng.random(batch_ids.shape, np.float32) < spec.settings.token_dropout
        yield (
            np.where(is_dropped & (batch_ids > 0), UNK_ID, batch_ids),
            targets[name_indices],
            examples.weights[name_indices].astype(np.float32),
            lengths[name_indices].max(1),
        )

    def trim_batch(ids: Any, targets: Any, sample_weights: Any, length: Any) -> tuple[Any, ...]:
        return ids[:, :length] if trim_padding else ids, targets, sample_weights

    signature = (
        tf.TensorSpec((step_count, batch_size, input_length), tf.int32),
        tf.TensorSpec((step_count, batch_size, *targets.shape[1:]), targets.dtype),
        tf.TensorSpec((step_count, batch_size), tf.float32),
        tf.TensorSpec((step_count,), tf.int64),
    )
    dataset = tf.data.Dataset.from_generator(generate_epoch, output_signature=signature)
    dataset = dataset.unbatch().map(trim_batch)
    return dataset.apply(tf.data.experimental.assert_cardinality(step_count))


def _create_validation_dataset(model: keras.Model, encoded: EncodedExamples) -> tf.data.Dataset:
    """Return batches of evenly spaced names of `encoded`, for the "val_" metrics of `Model.fit`."""
    name_count = len(encoded.examples)
    stride = 1 + name_count // _MAX_KERAS_VALIDATION_NAMES
    name_indices = _split_into_equal_batches(np.arange(0, name_count, stride))
    input_length = get_input_length(model, encoded.text.max_length)
    ids = encoded.tokens.take(name_indices.ravel()).to_padded(input_length)
    targets = encode_targets(model, encoded.examples.targets[name_indices], len(encoded.log_prior))
    weights = encoded.examples.clip_weights().weights[name_indices]
    sample_weights = (weights / weights.mean()).astype(np.float32)
    return tf.data.Dataset.from_tensor_slices(
        (ids.reshape(*name_indices.shape, -1), targets, sample_weights)
    )


def _split_into_equal_batches(rows: np.ndarray) -> np.ndarray:
    """Return `rows` as [batches, batch size, ...], repeating the first rows to fill the last batch.

    Batches of one shape are compiled only once.
    """
    batch_count = math.ceil(len(rows) / _VALIDATION_BATCH_SIZE)
    batch_size = math.ceil(len(rows) / batch_count)
    return np.resize(rows, (batch_count, batch_size, *rows.shape[1:]))


class _CheckpointRecorder(keras.callbacks.Callback):
    """Records the history and the best weights, and enforces the deadline and `patience`."""

    def __init__(
        self,
        spec: NetworkSpec,
        validator: EpochValidator | None,
        input_length: int,
        deadline: Deadline,
        user_callbacks: list[Any],
    ) -> None:
        super().__init__()
        self._spec, self._validator, self._deadline = spec, validator, deadline
        self._user_callbacks = list(user_callbacks)
        self._validation_ids = (
            validator.encoded.tokens.to_padded(input_length) if validator else None
        )
        self._checkpoint = spec.initial_checkpoint
        self._seconds_per_epoch = np.inf  # the minimum over the epochs, which excludes tracing
        self._is_expired = False
        self._training_weights: Weights = {}  # after the last epoch, without averaging
        self._epoch_by_digest: dict[bytes, int] = {}  # the first epoch that ended in those weights

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch_start_time = time.monotonic()
        self._learning_rate = float(self.model.optimizer.learning_rate)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        step_fraction = (batch + 1) / self.params["steps"]
        report_progress((len(self._checkpoint.history) + step_fraction) / self._spec.last_epoch)
        if self._deadline.check_expired():
            self._is_expired = self.model.stop_training = True

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        epoch_number = epoch + 1  # Keras counts from 0, and a `Checkpoint` from 1
        entry: Any = {
            name: float(value)
            for name, value in logs.items()
            if np.ndim(value) == 0 and np.isfinite(value)
        }
        entry |= {
            "epoch": epoch_number,
            "loss": float(logs["loss"]),  # even if it is NaN, which marks divergence
            "learning_rate": self._learning_rate,
        }
        weights, logits = self._evaluate_final_weights()
        for epoch_weights in (self._training_weights, weights):
            self._epoch_by_digest.setdefault(_hash_weights(epoch_weights), epoch_number)
        if logits is not None and self._validator:
            loss, score = self._validator.score(logits[None])
            entry |= {"validation_loss": float(loss[0]), "validation_score": float(score[0])}
        checkpoint = self._checkpoint.add_epoch(entry, self._spec.settings.patience)
        if checkpoint.best_epoch == epoch_number:
            checkpoint = replace(checkpoint, weights=weights, validation_logits=logits)
        self._checkpoint = checkpoint
        epoch_seconds = time.monotonic() - self._epoch_start_time
        self._seconds_per_epoch = min(self._seconds_per_epoch, epoch_seconds)
        self.model.stop_training |= checkpoint.is_stopped

    def get_final_checkpoint(self) -> Checkpoint:
        """Return the result of the fit. Call this after `Model.fit` has returned."""
        checkpoint, settings, model = self._checkpoint, self._spec.settings, self.model
        if not checkpoint.weights:
            return checkpoint
        if self._user_callbacks and not settings.patience:
            # A callback may have restored an earlier epoch's weights, or set others.
            weights = _copy_values(model.weights)
            checkpoint = replace(
                checkpoint,
                best_epoch=self._epoch_by_digest.get(_hash_weights(weights), checkpoint.best_epoch),
                weights=weights,
                validation_logits=self._compute_validation_logits(weights),
            )
        is_stopped = model.stop_training and not self._is_expired
        if len(checkpoint.history) < settings.epochs and not is_stopped:
            resume_state = (self._training_weights, _copy_values(model.optimizer.variables))
            checkpoint = replace(checkpoint, resume_state=resume_state)
        return replace(
            checkpoint,
            is_stopped=is_stopped,
            is_schedule_compressed=self._is_expired,
            seconds_per_epoch=self._seconds_per_epoch,
        )

    def _evaluate_final_weights(self) -> tuple[Weights, np.ndarray | None]:
        """Return the weights that `Model.fit` would end with after this epoch, and their logits.

        With `use_ema=True` those are the moving averages, which Keras assigns only after the last
        `on_epoch_end`. Training continues from the weights without averaging.
        """
        model = self.model
        self._training_weights = _copy_values(model.weights)
        # `SwapEMAWeights(swap_on_epoch=True)` has already exchanged the weights and the averages.
        if not any(
            getattr(callback, "_ema_weights_in_model", False) for callback in self._user_callbacks
        ):
            model.optimizer.finalize_variable_values(model.trainable_weights)
        weights = _copy_values(model.weights)
        logits = self._compute_validation_logits(weights)
        _assign_values(model.weights, self._training_weights)
        return weights, logits

    def _compute_validation_logits(self, weights: Weights) -> np.ndarray | None:
        """Return the logits with `weights`, minus the log prior, which built-in networks omit."""
        if self._validation_ids is None or not self._validator:
            return None
        # JAX's `predict_on_batch` donates the weights' buffers, which the averages may share.
        _assign_values(self.model.weights, weights)
        batches = _split_into_equal_batches(self._validation_ids)
        logits = np.concatenate([self.model.predict_on_batch(batch) for batch in batches])
        return logits[: len(self._validation_ids)].astype(np.float32) - self._validator.log_prior
