"""Compare the hand-written passes with built-in Keras layers and automatic differentiation."""

import keras
import numpy as np
import pytest
from keras import ops

from kerasnames.models import backend
from kerasnames.models.rnn import keras_layers
from kerasnames.models.rnn.weights import initialize_weights, stack_weights
from kerasnames.models.settings import Settings
from kerasnames.text.ragged import Ragged
from kerasnames.training.engine import batches, gradients

RECURRENT_WEIGHT_NAMES = ("kernel", "recurrent", "bias")  # of a recurrent layer, in Keras's order


def map_to_weight_names(settings, values):
    """Name `values`, which are in the order of a Keras network's `trainable_weights`.

    The result has the names and shapes of `get_weight_shapes`.
    """
    embedding, *recurrent, kernel, bias = map(keras.ops.convert_to_numpy, values)
    named = {"embedding": embedding, "output_kernel": kernel, "output_bias": bias}
    layer_size = len(RECURRENT_WEIGHT_NAMES) * settings.direction_count
    for layer in range(settings.layers):
        layer_values = recurrent[layer * layer_size : (layer + 1) * layer_size]
        for index, name in enumerate(RECURRENT_WEIGHT_NAMES):
            named[f"{name}_{layer}"] = np.stack(layer_values[index :: len(RECURRENT_WEIGHT_NAMES)])
    return named


def test_keras_network_holds_the_selected_members_weights(make_random_model):
    model = make_random_model(layers=2, members=2)
    network = keras_layers.build_keras_network(
        model.settings, model.network.weights, member_index=1
    )

    named = map_to_weight_names(model.settings, network.trainable_weights)

    assert len(named) == 9
    for name, value in named.items():
        np.testing.assert_array_equal(value, model.network.weights[name][1])


def compute_keras_results(settings, weights, member, ids, targets, sample_weights):
    model = keras_layers.build_keras_network(settings, weights, member)
    non_trainable = [variable.value for variable in model.non_trainable_variables]

    def compute_reference_loss(values):
        logits = model.stateless_call(values, non_trainable, ids)[0]
        if logits.shape[1] == 1:
            losses = keras.losses.binary_crossentropy(targets[:, None], logits, from_logits=True)
        else:
            losses = keras.losses.sparse_categorical_crossentropy(targets, logits, from_logits=True)
        return ops.sum(losses * sample_weights), logits

    values = [ops.convert_to_tensor(variable.numpy()) for variable in model.trainable_variables]
    if backend.NAME == "jax":
        import jax

        (total, logits), d_weights = jax.value_and_grad(compute_reference_loss, has_aux=True)(
            values
        )
    else:
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(values)
            total, logits = compute_reference_loss(values)
        d_weights = [tf.convert_to_tensor(gradient) for gradient in tape.gradient(total, values)]
    return logits, total, map_to_weight_names(settings, d_weights)


@pytest.mark.parametrize(
    ("values", "vocabulary_size", "label_count"),
    [
        ({"bidirectional": False}, 10, 2),
        ({"layers": 2}, 10, 4),
        ({"cell": "rnn", "pooling": "last", "layers": 2}, 200, 3),  # looks up before projecting
    ],
)
def test_logits_and_gradients_match_keras(values, vocabulary_size, label_count):
    settings = Settings.from_dict({"units": 5, "embedding_size": 4, **values})
    rng = np.random.default_rng(0)
    lengths = np.array([1, 2, 2, 3, 4, 6, 5])
    tokens = Ragged(rng.integers(1, vocabulary_size, lengths.sum()), lengths)
    packed = batches.pack_batches(
        tokens, batches.plan_layout(lengths, 7, 8), settings.direction_count, rng
    )
    targets = rng.integers(label_count, size=7, dtype="int32")
    sample_weights = rng.random(7, "float32")
    weights = stack_weights(
        [initialize_weights(settings, vocabulary_size, label_count, seed) for seed in (1, 2)]
    )

    def run_both_passes(weights, ids, state_masks, end_positions, targets, sample_weights):
        logits, backward = gradients.compute_logits(
            settings, weights, ids, state_masks, end_positions, 1.0
        )
        loss, d_logits = gradients.compute_loss(logits, targets, sample_weights)
        return logits, loss, backward(d_logits)

    ids = np.stack([packed.ids[0]] * 2)
    logits, loss, d_weights = backend.compile_with_xla(run_both_passes)(
        weights, ids, packed.state_masks[0], packed.end_positions[0], targets, sample_weights
    )

    padded = tokens.take(packed.name_indices[0]).to_padded()
    expected_logits, expected_loss, expected_gradients = compute_keras_results(
        settings, weights, 1, padded, targets, sample_weights
    )
    np.testing.assert_allclose(logits[1], expected_logits, atol=1e-5)
    np.testing.assert_allclose(loss[1], expected_loss, atol=1e-5)
    for name in weights:
        assert np.abs(expected_gradients[name]).max() > 1e-3
        np.testing.assert_allclose(
            d_weights[name][1], expected_gradients[name], atol=1e-5, err_msg=name
        )
