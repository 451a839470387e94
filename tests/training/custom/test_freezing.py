"""Layers that draw random numbers in training freeze to a graph that draws none."""

from dataclasses import replace

import keras
import numpy as np
import pytest
from keras import layers

import kerasnames
from kerasnames.bundle.bloom_filter import build_bloom_filter
from kerasnames.errors import InputError
from kerasnames.inference.predictor import Predictor
from kerasnames.models.custom.frozen import FrozenNetworks
from kerasnames.serving.verify import verify
from kerasnames.text.ragged import Ragged
from kerasnames.training.custom.builder import Builder
from kerasnames.training.custom.freezing import freeze_model
from kerasnames.training.custom.inspection import ModelDimensions, inspect_builder

DROPOUT = {"dropout": 0.3, "recurrent_dropout": 0.3}
SEQUENCE = {"return_sequences": True, **DROPOUT}
BLOCKS = {
    "lstm": lambda x: layers.Bidirectional(layers.LSTM(3, **SEQUENCE))(x),
    "gru": lambda x: layers.GRU(3, dropout=0.3, return_sequences=True)(x),
    "simple_rnn": lambda x: layers.SimpleRNN(3, seed=1, **SEQUENCE)(x),
    "stacked_cells": lambda x: layers.RNN(
        [layers.LSTMCell(3, **DROPOUT), layers.GRUCell(3, **DROPOUT)], return_sequences=True
    )(x),
    "conv_lstm": lambda x: layers.ConvLSTM1D(2, 4, **SEQUENCE)(x[..., None])[:, :, 0],
    "time_distributed": lambda x: layers.TimeDistributed(layers.GRU(3, **DROPOUT))(x[..., None]),
    "attention": lambda x: (
        layers.Attention(dropout=0.3)([x, x])
        + layers.MultiHeadAttention(2, 2, dropout=0.3)(x, x)
        + layers.GroupQueryAttention(2, 2, 1, dropout=0.3)(x, x)
    ),
    "noise": lambda x: (
        layers.GaussianNoise(0.3)(layers.GaussianDropout(0.3)(x))
        + layers.AlphaDropout(0.3)(layers.SpatialDropout1D(0.3)(x))
    ),
}


@pytest.mark.parametrize("block", BLOCKS)
def test_freeze_matches_keras_for_seeded_layers(block):
    ids = keras.Input((6,), dtype="int32")
    features = BLOCKS[block](layers.Embedding(9, 4, mask_zero=True)(ids))
    model = keras.Model(ids, layers.Dense(3)(layers.GlobalAveragePooling1D()(features)))
    tokens = Ragged(np.arange(2, 9, dtype=np.int32), np.array([2, 5]))

    graph = freeze_model(model, 6, np.zeros(3, np.float32))

    expected = model(tokens.to_padded(6), training=False)
    np.testing.assert_allclose(FrozenNetworks([graph], 6)(tokens)[0], expected, atol=1e-5)


def test_from_keras_publishes_recurrent_dropout(make_random_model, surnames, names_file, tmp_path):
    source = replace(
        make_random_model(tuple(surnames)), bloom_filter=build_bloom_filter(["smith"], None)
    )
    embedding = layers.Embedding(len(source.text_pipeline.tokenizer.vocabulary), 4, mask_zero=True)
    ids = keras.Input((None,), dtype="int32")
    model = keras.Model(ids, layers.Dense(4)(layers.LSTM(3, **DROPOUT)(embedding(ids))))

    result = kerasnames.from_keras(model, names_file, source=Predictor(source), out=tmp_path)

    assert len(result.model.network.graphs) == 1
    assert verify(result.version)["largest_difference"] < 1e-4


def test_inspect_rejects_channels_first_convolution(compile_model):
    def build(hp, vocab_size, outputs):
        convolution = layers.Conv1D(3, 2, data_format="channels_first")
        stack = [layers.Embedding(vocab_size, 4), layers.Permute((2, 1)), convolution]
        pooling = layers.GlobalMaxPooling1D(data_format="channels_first")
        return compile_model(keras.Sequential([*stack, pooling, layers.Dense(outputs)]), outputs)

    with pytest.raises(InputError, match=r'fails on the CPU.*Replace data_format="channels_first"'):
        inspect_builder(
            Builder.from_build(build, (), {}), ModelDimensions(30, 4, 12), explore=False
        )
