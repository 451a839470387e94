from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from kerasnames.datasets.splits import Split
from kerasnames.deadline import Deadline
from kerasnames.models.rnn.branch import RnnBranch
from kerasnames.models.settings import Settings
from kerasnames.training.encoding import EncodedExamples
from kerasnames.training.engine.model_batch import train_model_batch
from kerasnames.training.networks import RnnTrainer
from kerasnames.training.specs import NetworkSpec
from kerasnames.training.tasks import NetworkTask, encode_training_names


@pytest.fixture(scope="module")
def fold(training_data, tiny_settings):
    return training_data.get_fold(Split(), Settings.from_dict(tiny_settings))


@pytest.fixture(scope="module")
def training(training_data, fold):
    return encode_training_names(training_data.splits, fold)


@pytest.fixture(scope="module")
def validation(training_data, fold):
    return EncodedExamples.from_examples(
        fold.text, training_data.splits.get_validation_examples(fold.split)
    )


@pytest.fixture(scope="module")
def train(training_data, fold):
    """Return a function that trains specs as one model batch, and returns their checkpoints."""

    def train(*specs):
        tasks = [NetworkTask(RnnTrainer(), fold, spec) for spec in specs]
        return NetworkTask.run_batch(tasks, training_data.splits, Deadline())

    return train


@pytest.fixture
def make_spec(tiny_settings):
    def make_spec(seed=0, **overrides):
        settings = Settings.from_dict(tiny_settings | overrides)
        return NetworkSpec(settings, seed, settings.epochs, padded_embedding_size=8)

    return make_spec


def assert_weights_close(checkpoint, expected, tolerance):
    assert checkpoint.weights.keys() == expected.weights.keys() != set()
    for name, value in checkpoint.weights.items():
        np.testing.assert_allclose(value, expected.weights[name], atol=tolerance, err_msg=name)


def test_model_batch_matches_separate_training_although_one_model_diverges(train, make_spec):
    specs = [
        make_spec(1, optimizer="sgd", dropout=0.5, embedding_size=3),
        make_spec(2, optimizer="adamw", learning_rate=0.02, token_dropout=0.2, epochs=2),
        make_spec(3, optimizer="adadelta", dropout=0.0),
    ]

    *checkpoints, diverged = train(*specs, make_spec(4, optimizer="adamw", learning_rate=1e30))

    assert diverged.is_stopped and not diverged.weights
    for spec, checkpoint in zip(specs, checkpoints, strict=True):
        assert len(checkpoint.history) == spec.last_epoch
        assert_weights_close(checkpoint, train(spec)[0], 2e-4)


def test_padded_embedding_trains_like_unpadded(training, train, make_spec):
    spec = make_spec(embedding_size=3)

    [unpadded] = train_model_batch([replace(spec, padded_embedding_size=0)], training)

    assert_weights_close(train(spec)[0], unpadded, 2e-4)


def test_seed_determines_weights(train, make_spec):
    first, repeated, other = (train(make_spec(seed))[0] for seed in (5, 5, 6))

    assert_weights_close(first, repeated, 0)
    assert np.abs(first.weights["embedding"] - other.weights["embedding"]).max() > 0.1


def test_resumed_training_matches_uninterrupted(train, make_spec):
    [paused] = train(replace(make_spec(), last_epoch=1))
    [resumed] = train(replace(make_spec(), initial_checkpoint=paused))
    [uninterrupted] = train(make_spec())

    assert_weights_close(resumed, uninterrupted, 0)
    assert resumed.history == uninterrupted.history
    assert uninterrupted.history[-1]["loss"] < uninterrupted.history[0]["loss"]


def test_rnn_branch_reproduces_validation_logits(fold, validation, train, make_spec):
    [checkpoint] = train(spec := make_spec())
    text = fold.text
    branch = RnnBranch(text.tokenizer, text.max_length, spec.settings, checkpoint.weights)

    logits = branch.compute_token_logits(validation.tokens)

    np.testing.assert_allclose(logits, checkpoint.validation_logits, atol=1e-5)


def test_early_stopping_keeps_weights_of_best_epoch(training, validation, train, make_spec):
    scores = iter([0.5, 0.7, 0.6, 0.7, 0.9])
    fake_validator = SimpleNamespace(
        encoded=validation, score=lambda logits: (np.ones(1), np.array([next(scores)]))
    )

    [stopped] = train_model_batch([make_spec(epochs=9, patience=2)], training, fake_validator)

    assert (len(stopped.history), stopped.best_epoch, stopped.is_stopped) == (4, 2, True)
    assert_weights_close(stopped, train(replace(make_spec(epochs=9), last_epoch=2))[0], 0)


def test_expired_deadline_raises_unless_it_compresses_the_schedule(training, make_spec):
    with pytest.raises(TimeoutError):
        train_model_batch([make_spec()], training, deadline=Deadline(0))

    deadline = Deadline(0, compress_schedule=True)
    [checkpoint] = train_model_batch([make_spec()], training, deadline=deadline)

    assert checkpoint.is_schedule_compressed and checkpoint.weights and len(checkpoint.history) == 1
