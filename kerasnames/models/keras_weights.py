"""Load stored weights into Keras layers, for the branches' `build_keras_layers`."""

from typing import Any

import numpy as np

from kerasnames.models.logits import Tensor


def call_with_weights(layer: Any, inputs: Tensor, *weights: np.ndarray, **arguments: Any) -> Tensor:
    """Call the unbuilt `layer` on symbolic `inputs`, set its `weights`, and return its outputs."""
    outputs = layer(inputs, **arguments)  # the first call creates the layer's variables
    layer.set_weights([weight.astype(np.float32) for weight in weights])
    return outputs
