"""Rebuild a calibrated model from built-in Keras layers, for further training in Keras."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import layers

from kerasnames.bundle.model import Model
from kerasnames.models.rejection import MIN_PROBABILITY_SUM


@dataclass(frozen=True)
class KerasModelSource:
    """The kerasnames model that a Keras model was built from. `from_keras` needs it to export."""

    model: Model
    names: list[str] | None = None  # its normalised training names, if they are known


def attach_source(keras_model: keras.Model, source: KerasModelSource) -> keras.Model:
    """Store `source` on `keras_model` and return that. Keras does not save the attribute."""
    keras_model.kerasnames_source = source
    return keras_model


def get_source(keras_model: Any) -> KerasModelSource | None:
    """Return the source that was attached to `keras_model`, or None."""
    return getattr(keras_model, "kerasnames_source", None)


def to_keras(model: Model) -> keras.Model:
    """Return a Keras model from `encode_keras_inputs` to probabilities [names, classes].

    It includes the calibration. Its output is all zeros where the input "answered" is 0.
    """
    scales, offset = model.scaling
    inputs, scaled_logits = {"answered": keras.Input((1,), name="answered")}, []
    for branch, scale in zip(model.branches, scales.tolist(), strict=True):
        branch_inputs, branch_logits = branch.build_keras_layers()
        inputs |= branch_inputs
        # The offset is added once, by the scaling layer of the network branch.
        branch_offset = offset.tolist() if branch is model.network else 0.0
        scaling_layer = layers.Rescaling(scale, branch_offset, name=branch.scaling_layer_name)
        scaled_logits.append(scaling_layer(branch_logits))
    logits = layers.add(scaled_logits) if len(scaled_logits) > 1 else scaled_logits[0]
    if len(offset) == 1:  # a binary model has one logit
        signed_logits = layers.concatenate([layers.Rescaling(-1.0)(logits), logits])
        probabilities = layers.Activation("sigmoid")(signed_logits)
    else:
        probabilities = layers.Softmax()(logits)
    if model.reject_labels:
        class_probabilities = probabilities[:, : len(model.classes)] + MIN_PROBABILITY_SUM
        probabilities = class_probabilities / keras.ops.sum(class_probabilities, 1, keepdims=True)
    outputs = layers.multiply([probabilities, inputs["answered"]], name="probabilities")
    return attach_source(keras.Model(inputs, outputs, name="kerasnames"), KerasModelSource(model))


def encode_keras_inputs(model: Model, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Encode raw `names` as the inputs of `to_keras`. "answered" is 0 for an invalid name."""
    normalised_names = model.normaliser.check_batch(names)[0]
    is_valid = np.array(list(map(bool, normalised_names)), np.float32)
    inputs = {"answered": is_valid.reshape(-1, 1)}
    nonempty_names = [name or "?" for name in normalised_names]  # an RNN needs at least one token
    for branch in model.branches:
        inputs |= branch.encode_keras_inputs(nonempty_names)
    return inputs
