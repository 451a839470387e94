"""A bidirectional GRU: kerasnames tune DATA --build tuning/networks/gru.py"""

import keras
from keras import layers, losses


def build(hp, vocab_size, outputs):
    model = keras.Sequential(
        [
            layers.Embedding(vocab_size, 32, mask_zero=True),
            layers.Bidirectional(layers.GRU(hp.Choice("units", [32, 64, 128], default=64))),
            layers.Dropout(hp.Float("dropout", 0.1, 0.5, step=0.1, default=0.3)),
            layers.Dense(outputs),
        ]
    )
    learning_rate = hp.Float("learning_rate", 0.001, 0.02, sampling="log", default=0.004)
    loss = losses.BinaryCrossentropy if outputs == 1 else losses.SparseCategoricalCrossentropy
    model.compile(keras.optimizers.Adam(learning_rate), loss(from_logits=True))
    return model
