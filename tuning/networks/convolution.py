"""1-D convolutions: kerasnames tune DATA --build tuning/networks/convolution.py"""

import keras
from keras import layers, losses, ops


def build(hp, vocab_size, outputs):
    ids = keras.Input((None,), dtype="int32")
    is_token = ops.cast(ops.expand_dims(ids, -1) > 0, "float32")  # Conv1D takes no mask
    x = layers.Embedding(vocab_size, 32)(ids) * is_token
    filters = hp.Choice("filters", [64, 128, 256], default=128)
    for _ in range(hp.Int("layers", 1, 3, default=2)):
        x = layers.Conv1D(filters, 3, padding="same", activation="relu")(x) * is_token
    x = layers.Dropout(hp.Float("dropout", 0.1, 0.5, step=0.1, default=0.3))(ops.max(x, 1))
    model = keras.Model(ids, layers.Dense(outputs)(x))
    learning_rate = hp.Float("learning_rate", 0.001, 0.02, sampling="log", default=0.003)
    loss = losses.BinaryCrossentropy if outputs == 1 else losses.SparseCategoricalCrossentropy
    model.compile(keras.optimizers.Adam(learning_rate), loss(from_logits=True))
    return model
