"""A custom layer and a focal loss: kerasnames tune DATA --build tuning/networks/focal.py"""

import keras
from keras import layers, losses, ops


class AttentionPooling(layers.Layer):
    """Average a name's token vectors with learned attention weights, ignoring padding."""

    def build(self, input_shape):
        self.query = self.add_weight((input_shape[-1], 1), "glorot_uniform")

    def call(self, x, is_token):
        scores = ops.where(ops.expand_dims(is_token, -1), ops.matmul(x, self.query), -1e9)
        return ops.sum(x * ops.softmax(scores, 1), 1)


def build(hp, vocab_size, outputs):
    ids = keras.Input((None,), dtype="int32")
    x = layers.Embedding(vocab_size, 32)(ids)
    x = layers.Conv1D(hp.Choice("filters", [128, 256]), 4, padding="causal", activation="relu")(x)
    x = layers.Dropout(0.2)(AttentionPooling()(x, ids > 0))
    model = keras.Model(ids, layers.Dense(outputs)(x))
    loss_class = (
        losses.BinaryFocalCrossentropy if outputs == 1 else losses.CategoricalFocalCrossentropy
    )
    loss = loss_class(gamma=hp.Choice("gamma", [2.0, 1.0, 0.5]), from_logits=True)
    model.compile(keras.optimizers.Adam(0.005), loss)
    return model
