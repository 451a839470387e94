"""A small Transformer: kerasnames tune DATA --build tuning/networks/transformer.py"""

import keras
from keras import layers, losses, ops

MAX_POSITION, HEAD_COUNT = 63, 4


def build(hp, vocab_size, outputs):
    width = hp.Choice("width", [32, 64], default=64)
    dropout = hp.Choice("dropout", [0.1, 0.2])
    ids = keras.Input((None,), dtype="int32")
    is_token = ops.cast(ids > 0, "float32")
    x = layers.Embedding(vocab_size, width)(ids)
    positions_from_end = ops.flip(ops.cumsum(ops.flip(is_token, 1), 1), 1)
    for positions in (ops.cumsum(is_token, 1), positions_from_end):
        x += layers.Embedding(MAX_POSITION + 1, width)(ops.minimum(positions, MAX_POSITION))
    for _ in range(hp.Int("blocks", 1, 2, default=2)):
        attention = layers.MultiHeadAttention(HEAD_COUNT, width // HEAD_COUNT)
        y = layers.LayerNormalization()(x)
        x += layers.Dropout(dropout)(attention(y, y, attention_mask=ops.expand_dims(ids, 1) > 0))
        y = layers.Dense(2 * width, "relu")(layers.LayerNormalization()(x))
        x += layers.Dropout(dropout)(layers.Dense(width)(y))
    x = layers.GlobalAveragePooling1D()(layers.LayerNormalization()(x), mask=ids > 0)
    model = keras.Model(ids, layers.Dense(outputs)(x))
    learning_rate = hp.Float("learning_rate", 0.001, 0.02, sampling="log", default=0.002)
    loss = losses.BinaryCrossentropy if outputs == 1 else losses.SparseCategoricalCrossentropy
    model.compile(keras.optimizers.Adam(learning_rate), loss(from_logits=True))
    return model
