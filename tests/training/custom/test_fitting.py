"""`fit_network` ends with the weights that `Model.fit` ends with, and calls every callback hook."""

from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from kerasnames.datasets.splits import Split
from kerasnames.deadline import Deadline
from kerasnames.jobs.workers import OutOfMemoryError, call_with_portable_errors
from kerasnames.training.custom import fitting
from kerasnames.training.custom.builder import Builder
from kerasnames.training.custom.trainer import CustomTrainer
from kerasnames.training.tasks import NetworkTask

pytestmark = pytest.mark.usefixtures("single_validation_split")


@pytest.fixture
def run_trial(training_data, compile_model, monkeypatch):
    """Return a function that fits a trial, and returns its checkpoint and its Keras model."""
    models, build_model = [], fitting.build_model

    def record_model(*arguments):
        model, hp = build_model(*arguments)
        models.append(model)
        return model, hp

    monkeypatch.setattr(fitting, "build_model", record_model)

    def run_trial(callbacks=(), use_ema=False, last_epoch=3, **overrides):
        def build(hp, vocab_size, outputs):
            stack = [layers.Embedding(vocab_size, outputs), layers.GlobalAveragePooling1D()]
            optimizer = keras.optimizers.SGD(1.0, use_ema=use_ema, ema_momentum=0.9)
            return compile_model(keras.Sequential(stack), outputs, optimizer=optimizer)

        trainer = CustomTrainer(Builder.from_build(build, callbacks, {}), {"values": {}})
        data = replace(training_data, network_trainer=trainer)
        settings = data.resolve_settings({"epochs": 4, "batch_size": 64, **overrides})
        spec = data.create_member_spec(settings, Split(), 0)
        spec = replace(spec, last_epoch=last_epoch, is_trial=True)
        task = NetworkTask(trainer, data.get_fold(Split(), settings), spec)
        return task.run_batch([task], data.splits, Deadline())[0], models[-1]

    return run_trial


@pytest.mark.parametrize("patience", [0, 9])
def test_fit_keeps_averaged_weights_and_resumes_without_averaging(run_trial, patience):
    checkpoint, model = run_trial(use_ema=True, patience=patience)
    plain_checkpoint = run_trial(patience=patience)[0]
    best_model = model
    if checkpoint.best_epoch < 3:
        best_model = run_trial(use_ema=True, last_epoch=checkpoint.best_epoch)[1]

    np.testing.assert_array_equal(checkpoint.weights["0"], best_model.get_weights()[0])
    np.testing.assert_allclose(
        checkpoint.resume_state[0]["0"], plain_checkpoint.resume_state[0]["0"]
    )
    assert not np.allclose(checkpoint.resume_state[0]["0"], model.get_weights()[0], atol=1e-3)
    assert (
        checkpoint.history[0]["validation_loss"] != plain_checkpoint.history[0]["validation_loss"]
    )


def test_fit_scores_averaged_weights_with_swap_callback(run_trial):
    checkpoint = run_trial([keras.callbacks.SwapEMAWeights(swap_on_epoch=True)], use_ema=True)[0]
    expected = run_trial(use_ema=True)[0]

    np.testing.assert_allclose(checkpoint.weights["0"], expected.weights["0"], atol=1e-5)
    losses = [
        [entry["validation_loss"] for entry in result.history] for result in (checkpoint, expected)
    ]
    np.testing.assert_allclose(*losses, atol=1e-5)


@pytest.mark.parametrize(
    ("attributes", "restores", "expected_epoch"),
    [({}, True, 2), ({"best_epoch": None}, True, 2), ({"best_epoch": 0}, False, 3)],
)
def test_best_epoch_is_the_one_whose_weights_a_callback_restored(
    run_trial, attributes, restores, expected_epoch
):
    class KeepSecondEpoch(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            if epoch == 1:
                vars(self).update(attributes, best_weights=self.model.get_weights())

        def on_train_end(self, logs=None):
            if restores:
                self.model.set_weights(self.best_weights)

    checkpoint, model = run_trial([KeepSecondEpoch()])

    assert checkpoint.best_epoch == expected_epoch
    np.testing.assert_array_equal(checkpoint.weights["0"], model.get_weights()[0])


@pytest.mark.parametrize("hook", ["on_train_batch_begin", "on_train_batch_end", "on_batch_end"])
def test_lambda_callback_sees_every_batch(run_trial, capsys, hook):
    callback = keras.callbacks.LambdaCallback(**{hook: lambda batch, logs: print("batch", batch)})

    model = run_trial([callback], last_epoch=1)[1]

    batch_count = int(model.optimizer.iterations)
    lines = [line for line in capsys.readouterr().err.splitlines() if line.startswith("batch")]
    assert batch_count > 1 and lines == [f"batch {index}" for index in range(batch_count)]


@pytest.mark.parametrize(
    "error",
    [
        tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor"),
        tf.errors.InternalError(None, None, "Dst tensor is not initialized."),
    ],
    ids=lambda error: type(error).__name__,
)
def test_out_of_memory_in_model_fit_raises_out_of_memory_error(run_trial, monkeypatch, error):
    def fit(*arguments, **options):
        raise error

    monkeypatch.setattr(keras.Sequential, "fit", fit)

    with pytest.raises(OutOfMemoryError, match="out of memory"):
        call_with_portable_errors(lambda *_: run_trial(), None, 1)
