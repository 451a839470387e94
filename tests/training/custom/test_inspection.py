"""Inspection finds the errors and the full search space of a `build` function before training."""

import keras
import pytest
import tensorflow as tf
from keras import layers, ops

from kerasnames.errors import InputError
from kerasnames.training.custom.builder import Builder
from kerasnames.training.custom.inspection import ModelDimensions, inspect_builder
from kerasnames.tuning.oracle import Oracle
from kerasnames.tuning.space import Space


def inspect_build(build, outputs=4, explore=False, **fixed_values):
    return inspect_builder(
        Builder.from_build(build, (), fixed_values), ModelDimensions(30, outputs, 12), explore
    )


def create_network(vocab_size, *last_layers):
    return keras.Sequential(
        [layers.Embedding(vocab_size, 4), layers.GlobalMaxPooling1D(), *last_layers]
    )


def create_lambda_layer(function):
    return layers.Lambda(function, output_shape=lambda shape: shape)


class RawVariable(layers.Layer):
    def build(self, shape):
        self.scale = tf.Variable(2.0)

    def call(self, x):
        return x * self.scale


@pytest.mark.parametrize(
    ("last_layers", "outputs", "message"),
    [
        (lambda n: [layers.Dense(n + 1)], 4, r"outputs 5 values .* Dense\(outputs\)"),
        (lambda n: [layers.Dense(2)], 1, "Two labels have one logit"),
        (lambda n: [layers.Dense(n, "softmax")], 4, "ends in a softmax, but must output logits"),
        (lambda n: [layers.Dense(n), layers.Softmax()], 4, "ends in a softmax"),
        (lambda n: [layers.Dense(n, "sigmoid")], 1, "ends in a sigmoid"),
        (lambda n: [layers.RepeatVector(2), layers.Dense(n)], 4, "Pool over the tokens"),
        (
            lambda n: [create_lambda_layer(lambda x: x - ops.mean(x, 0))],
            4,
            "depend on the other names",
        ),
        (
            lambda n: [create_lambda_layer(lambda x: x + tf.random.normal(tf.shape(x)))],
            4,
            "RandomStandardNormal",
        ),
        (
            lambda n: [
                create_lambda_layer(lambda x: x + tf.strings.to_number(tf.io.read_file("n")))
            ],
            4,
            "ReadFile",
        ),
        (
            lambda n: [
                create_lambda_layer(
                    lambda x: x + tf.numpy_function(float, [1.0], tf.float32)[None, None]
                ),
                create_lambda_layer(lambda x: tf.reshape(x, (-1, 4))),
            ],
            4,
            "PyFunc",
        ),
        (lambda n: [RawVariable()], 4, "self.add_weight"),
    ],
)
def test_inspect_rejects_unservable_network(compile_model, last_layers, outputs, message):
    with pytest.raises(InputError, match=message):
        inspect_build(
            lambda hp, size, n: compile_model(create_network(size, *last_layers(n)), n), outputs
        )


@pytest.mark.parametrize(
    ("loss", "outputs", "message"),
    [
        ("sparse_categorical_crossentropy", 4, r"expects probabilities.*from_logits=True"),
        (keras.losses.BinaryCrossentropy(), 1, r"Use keras.losses.BinaryCrossentropy\(from_logits"),
        (keras.losses.SparseCategoricalCrossentropy(from_logits=True), 1, "Two labels have one"),
        (lambda truth, logits: ops.sum(truth * logits, -1), 4, "integers, not one-hot"),
    ],
)
def test_inspect_rejects_loss_unsuited_to_logits(compile_model, loss, outputs, message):
    with pytest.raises(InputError, match=message):
        inspect_build(
            lambda hp, size, n: compile_model(create_network(size, layers.Dense(n)), n, loss=loss),
            outputs,
        )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda hp, size, n: create_network(size, layers.Dense(n)),
            "not compiled. Call model.compile",
        ),
        (lambda hp, size, n: None, "returned None"),
        (lambda hp: None, "function of three arguments"),
        (lambda hp, size, n: 1 / 0, r"failed at line \d+ in <lambda>: ZeroDivisionError"),
        ("absent.py", "There is no file absent.py"),
    ],
)
def test_inspect_rejects_build_without_compiled_model(build, message):
    with pytest.raises(InputError, match=message):
        inspect_build(build)


@pytest.fixture
def build_conditional_model(compile_model):
    def build(hp, vocab_size, outputs):
        hidden = [
            layers.Dense(hp.Choice(f"units_{index}", [2, 3]))
            for index in range(hp.Int("depth", 0, 1))
        ]
        kind = hp.Choice("kind", ["plain", "dropped"])
        with hp.conditional_scope("kind", ["dropped"]):
            if kind == "dropped":
                hidden.append(layers.Dropout(hp.Float("dropout", 0.1, 0.2, step=0.1)))
        return compile_model(create_network(vocab_size, *hidden, layers.Dense(outputs)), outputs)

    return build


def test_explore_finds_conditional_hyperparameters_and_grid_skips_inactive(build_conditional_model):
    space = Space({}, inspect_build(build_conditional_model, explore=True))
    oracle = Oracle("grid", space, 1, 1)
    trials = [values for _, values in iter(oracle.create_trial, None)]

    assert set(space.searched_names) == {"depth", "kind", "units_0", "dropout"}
    assert len(trials) == oracle.grid_size == 2 * 2 * (1 + 2)
    assert all(("dropout" in values) == (values["kind"] == "dropped") for values in trials)


def test_fixed_hyperparameter_is_not_searched_and_unknown_one_is_rejected(build_conditional_model):
    space = Space({}, inspect_build(build_conditional_model, explore=True, kind="plain"))
    oracle = Oracle("random", space, 1, 1)

    assert {values["kind"] for _, values in iter(oracle.create_trial, None)} == {"plain"}
    assert set(space.searched_names) == {"depth", "units_0"}
    with pytest.raises(InputError, match=r"sets 'knd', which build.. does not declare"):
        inspect_build(build_conditional_model, knd="plain")


def test_explore_rejects_op_of_a_non_default_variant(compile_model):
    def build(hp, size, outputs):
        noise = [create_lambda_layer(tf.random.shuffle)] * hp.Boolean("noisy")
        return compile_model(create_network(size, *noise), outputs)

    assert inspect_build(build)["values"] == {"noisy": False}
    with pytest.raises(InputError, match="RandomShuffle"):
        inspect_build(build, explore=True)


def test_inspect_rejects_hyperparameter_named_like_a_setting(compile_model):
    def build(hp, size, outputs):
        hp.Choice("batch_size", [16, 32])
        return compile_model(create_network(size), outputs)

    with pytest.raises(InputError, match="declares 'batch_size', which is a setting"):
        inspect_build(build)
