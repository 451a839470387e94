"""The names, shapes and initial values of the recurrent network's weights.

Every weight has a leading axis of models: the networks of a model batch in training, or the members
of an ensemble. The weights of a recurrent layer have a second axis of directions.
"""

from collections.abc import Sequence

import numpy as np

from kerasnames.models.logits import Weights, count_outputs
from kerasnames.models.rnn.cells import CELLS
from kerasnames.models.settings import Settings

Shapes = dict[str, tuple[int, ...]]

_EMBEDDING_STDDEV = 0.5  # larger than Keras's initial values, which speeds up early training


def get_weight_shapes(settings: Settings, vocabulary_size: int, label_count: int) -> Shapes:
    """Return the shape of each weight of one network, without the axis of models."""
    direction_count, units = settings.direction_count, settings.units
    weight_shapes: Shapes = {"embedding": (vocabulary_size, settings.embedding_size)}
    for layer_index in range(settings.layers):
        input_size = direction_count * units if layer_index else settings.embedding_size
        for name, shape in CELLS[settings.cell].get_weight_shapes(input_size, units).items():
            weight_shapes[f"{name}_{layer_index}"] = (direction_count, *shape)
    weight_shapes["output_kernel"] = (direction_count * units, count_outputs(label_count))
    weight_shapes["output_bias"] = (count_outputs(label_count),)
    return weight_shapes


def initialize_weights(
    settings: Settings, vocabulary_size: int, label_count: int, seed: int
) -> Weights:
    """Return one network's random weights. All but the embedding use Keras's initializers."""
    rng = np.random.default_rng(seed)
    weights = {}
    for name, shape in get_weight_shapes(settings, vocabulary_size, label_count).items():
        if name == "embedding":
            value = rng.normal(0, _EMBEDDING_STDDEV, shape)
        elif name.startswith("recurrent"):  # orthogonal
            value = np.linalg.qr(rng.normal(size=shape).swapaxes(1, 2)).Q.swapaxes(1, 2)
        elif "kernel" in name:  # Glorot uniform
            value = rng.uniform(-1, 1, shape) * np.sqrt(6 / sum(shape[-2:]))
        elif name.startswith("bias"):
            value = np.full(shape, np.repeat(CELLS[settings.cell].initial_biases, settings.units))
        else:
            value = np.zeros(shape)
        weights[name] = value.astype(np.float32)[None]
    return weights


def stack_weights(networks: Sequence[Weights]) -> Weights:
    """Concatenate the weights of `networks` along the axis of models."""
    return {name: np.concatenate([weights[name] for weights in networks]) for name in networks[0]}


def resize_weights(weights: Weights, target_shapes: Shapes, fill_value: float = 0) -> Weights:
    """Pad or truncate one network's `weights` to `target_shapes`; a missing weight is all padding.

    Zero columns of the embedding and zero rows of the kernel give each other no gradient, so a
    zero-padded network trains exactly like the unpadded one.
    """
    resized = {
        name: np.full((1, *shape), fill_value, np.float32) for name, shape in target_shapes.items()
    }
    for name, value in weights.items():
        overlap = tuple(map(slice, np.minimum(value.shape, resized[name].shape)))
        resized[name][overlap] = value[overlap]
    return resized
