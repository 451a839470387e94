import keras
import pytest
from keras import layers, losses


@pytest.fixture(scope="session")
def compile_model():
    """Return a function that compiles a model with Adam and a cross-entropy loss on logits."""

    def compile_model(model, outputs, **options):
        loss = losses.BinaryCrossentropy if outputs == 1 else losses.SparseCategoricalCrossentropy
        model.compile(
            **{"optimizer": keras.optimizers.Adam(0.05), "loss": loss(from_logits=True)} | options
        )
        return model

    return compile_model


@pytest.fixture(scope="session")
def build_pooling_model(compile_model):
    """A `build` function that is quick to trace. It ignores the mask, and has no `Input`."""

    def build(hp, vocab_size, outputs):
        embedding = layers.Embedding(vocab_size, hp.Choice("width", [8, 12]))
        network = keras.Sequential(
            [embedding, layers.GlobalAveragePooling1D(), layers.Dense(outputs)]
        )
        return compile_model(network, outputs, metrics=["accuracy"])

    return build
