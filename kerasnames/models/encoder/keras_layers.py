"""The encoder branch in built-in Keras layers, for `to_keras` and `from_keras`."""

from dataclasses import replace

import keras
import numpy as np
from keras import layers, ops

from kerasnames.models.encoder.branch import EncoderBranch
from kerasnames.models.encoder.encoder import DENSE_LAYERS, Encoder
from kerasnames.models.keras_weights import call_with_weights
from kerasnames.models.logits import Tensor


def build_encoder_layers(branch: EncoderBranch) -> tuple[dict[str, Tensor], Tensor]:
    """Return the named inputs and the logits. Only the last layer is trainable."""
    encoder = branch.encoder

    def apply_dense(layer: str, inputs: Tensor, activation: str | None = None) -> Tensor:
        kernel, bias = (encoder.dense_weights[f"{layer}_{part}"] for part in ("kernel", "bias"))
        dense = layers.Dense(len(bias), activation, trainable=False, name=f"encoder_{layer}")
        return call_with_weights(dense, inputs, kernel, bias)

    row_ids = keras.Input((None, None), dtype="int32", name="encoder_ngrams")  # [words, n-grams]
    pooling = keras.Input((3, None), name="encoder_pooling")  # the first, last and mean word
    embedding = layers.Embedding(*encoder.embeddings.shape, trainable=False, name="encoder_rows")
    word_sums = ops.sum(call_with_weights(embedding, row_ids, encoder.embeddings), 2)
    pooled = layers.Flatten()(ops.matmul(pooling, apply_dense("word", word_sums, "relu")))
    vectors = apply_dense("name", pooled, "relu")
    head_logits = apply_dense("head", vectors)
    # Unlike the square root of a softmax, this has a finite gradient at a probability of 0.
    roots = [
        ops.exp(0.5 * ops.log_softmax(head_logits[:, start:stop]))
        for start, stop in encoder.head_bounds
    ]
    output = layers.Dense(len(branch.bias), name="encoder_output")
    logits = call_with_weights(
        output, layers.concatenate([*roots, vectors]), branch.kernel, branch.bias
    )
    has_words = ops.sum(pooling[:, 0], 1, keepdims=True)  # a pooling of zeros disables the branch
    return {"encoder_ngrams": row_ids, "encoder_pooling": pooling}, logits * has_words


def read_encoder_layers(
    weights_by_layer: dict[str, list[np.ndarray]], source: EncoderBranch
) -> EncoderBranch:
    """Return `source` with the weights of its Keras layers. A missing layer raises KeyError."""
    tensors = dict(source.encoder.tensors)
    (embeddings,) = weights_by_layer["encoder_rows"]
    if not np.array_equal(embeddings, source.encoder.embeddings):  # the user unfroze the layer
        tensors |= {"rows": embeddings, "row_scales": np.ones(len(embeddings), np.float32)}
    for layer in DENSE_LAYERS:
        for part, value in zip(
            ("kernel", "bias"), weights_by_layer[f"encoder_{layer}"], strict=True
        ):
            if not np.array_equal(value, tensors[f"{layer}_{part}"]):
                tensors[f"{layer}_{part}"] = value
    kernel, bias = weights_by_layer["encoder_output"]
    return replace(source, encoder=Encoder(tensors), kernel=kernel, bias=bias)
