"""The recurrent network in built-in Keras layers.

It shares no arithmetic with `cells` and `forward`, so the tests use it as their reference.
"""

import keras
import numpy as np
from keras import layers

from kerasnames.models.keras_weights import call_with_weights
from kerasnames.models.logits import Tensor, Weights
from kerasnames.models.rnn.cells import CELLS
from kerasnames.models.settings import Settings

_PADDING_PENALTY = -3  # outputs lie in [-1, 1], so a step with this added is never the maximum


def build_keras_network(settings: Settings, weights: Weights, member_index: int = 0) -> keras.Model:
    """Return one member of `weights` as a model from right-padded token ids to logits."""
    member_weights = {
        name: value[member_index] for name, value in weights.items() if value.ndim > 1
    }
    vocabulary_size, embedding_size = member_weights["embedding"].shape
    ids = keras.Input((None,), dtype="int32", name="ids")
    embedding = layers.Embedding(vocabulary_size, embedding_size, mask_zero=True, name="embedding")
    features = call_with_weights(embedding, ids, member_weights["embedding"])
    mask = embedding.compute_mask(ids)
    for layer_index in range(settings.layers):
        layer_weights = [
            member_weights[f"{name}_{layer_index}"][direction]
            for direction in range(settings.direction_count)
            for name in ("kernel", "recurrent", "bias")
        ]
        recurrent_layer = _create_recurrent_layer(settings, layer_index)
        features = call_with_weights(recurrent_layer, features, *layer_weights, mask=mask)
    if settings.pooling == "max":
        features = _pool_unpadded_steps(features, ids, vocabulary_size)
    features = layers.Dropout(settings.dropout)(features)
    kernel, bias = member_weights["output_kernel"], member_weights["output_bias"]
    logits = call_with_weights(layers.Dense(len(bias), name="output"), features, kernel, bias)
    return keras.Model(ids, logits, name=f"member_{member_index}")


def _create_recurrent_layer(settings: Settings, layer_index: int) -> keras.Layer:
    return_sequences = layer_index < settings.layers - 1 or settings.pooling == "max"
    layer_class = getattr(layers, CELLS[settings.cell].keras_layer_name)
    name = f"recurrent_{layer_index}"
    layer = layer_class(settings.units, return_sequences=return_sequences, name=name)
    # Keras 3.16 drops the mask after a recurrent layer, with a warning. The caller passes the mask
    # to each layer explicitly, so `supports_masking` only silences that warning.
    if settings.bidirectional:
        layer = layers.Bidirectional(layer, name=name)
        layer.forward_layer.supports_masking = layer.backward_layer.supports_masking = True
    layer.supports_masking = True
    return layer


def _pool_unpadded_steps(features: Tensor, ids: Tensor, vocabulary_size: int) -> Tensor:
    """Return the maximum of `features` over the steps where `ids` is not 0.

    GlobalMaxPooling1D ignores masks, so a frozen embedding adds a penalty at the padding.
    """
    penalty_table = np.zeros((vocabulary_size, 1))
    penalty_table[0] = _PADDING_PENALTY
    embedding = layers.Embedding(*penalty_table.shape, trainable=False, name="padding")
    penalties = call_with_weights(embedding, ids, penalty_table)
    return layers.GlobalMaxPooling1D()(layers.add([features, penalties]))
