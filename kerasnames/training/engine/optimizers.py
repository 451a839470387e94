"""Seven Keras optimizers, with their default constants, expressed as one update rule.

The rule's constants are tensors with one value per model. All optimizers therefore share one
compiled function, and models with different optimizers can train in one model batch.
"""

from typing import NamedTuple

import numpy as np
from keras import ops

from kerasnames.models.logits import Tensor
from kerasnames.models.settings import Settings

# A weight, its first moment and its second moment, each [models, ...].
WeightState = tuple[Tensor, Tensor, Tensor]

_EPSILON = 1e-7
# The one-cycle schedule (Smith, 2018) rises linearly to the peak learning rate, then falls to 0.
_WARM_UP_FRACTION = 0.15  # of the steps
_INITIAL_RATE_FRACTION = 0.04  # of the peak


class OptimizerConstants(NamedTuple):
    """The constants that specialise `update_weight` to one optimizer.

    The first moment is a moving average of the gradients (in Adadelta, of the squared updates).
    The second moment accumulates the squared gradients (in Adamax, their largest magnitude).
    """

    first_moment_decay: Tensor = 0.0
    initial_second_moment: Tensor = 0.0
    second_moment_decay: Tensor = 1.0
    second_moment_gain: Tensor = 0.0  # the coefficient of the newest squared gradient
    inner_epsilon: Tensor = 0.0  # added to the second moment, under the square root
    outer_epsilon: Tensor = 0.0  # added to the square root
    is_adamax: Tensor = 0.0
    is_adadelta: Tensor = 0.0


_ADAM = OptimizerConstants(
    first_moment_decay=0.9,
    second_moment_decay=0.999,
    second_moment_gain=0.001,
    outer_epsilon=_EPSILON,
)
OPTIMIZER_CONSTANTS = {
    "sgd": OptimizerConstants(initial_second_moment=1.0),
    "adam": _ADAM,
    "adamw": _ADAM,
    "rmsprop": OptimizerConstants(
        second_moment_decay=0.9, second_moment_gain=0.1, inner_epsilon=_EPSILON
    ),
    "adagrad": OptimizerConstants(
        initial_second_moment=0.1, second_moment_gain=1.0, inner_epsilon=_EPSILON
    ),
    "adadelta": OptimizerConstants(
        first_moment_decay=0.95,
        second_moment_decay=0.95,
        second_moment_gain=0.05,
        inner_epsilon=_EPSILON,
        is_adadelta=1.0,
    ),
    "adamax": _ADAM._replace(second_moment_gain=0.0, is_adamax=1.0),
}


def stack_constants(optimizer_names: list[str]) -> OptimizerConstants:
    """Return the constants of a model batch, each as an array [models]."""
    rows = np.array([OPTIMIZER_CONSTANTS[name] for name in optimizer_names], np.float32)
    return OptimizerConstants(*rows.T)


def update_weight(
    constants: OptimizerConstants,
    learning_rate: Tensor,
    weight_decay: Tensor,
    state: WeightState,
    gradient: Tensor,
) -> WeightState:
    """Return `state` after one step. The first three arguments have one value per model."""
    broadcast_shape = (-1, *[1] * (len(gradient.shape) - 1))
    constants = OptimizerConstants(*(ops.reshape(value, broadcast_shape) for value in constants))
    weight, first_moment, second_moment = state

    second_moment = (
        constants.second_moment_decay * second_moment
        + constants.second_moment_gain * gradient * gradient
    )
    second_moment = ops.maximum(second_moment, constants.is_adamax * ops.abs(gradient))
    denominator = ops.where(
        constants.is_adamax > 0, second_moment, ops.sqrt(second_moment + constants.inner_epsilon)
    )

    decay = constants.first_moment_decay
    momentum = decay * first_moment + (1 - decay) * gradient
    adadelta_numerator = gradient * ops.sqrt(ops.abs(first_moment) + _EPSILON)
    update = ops.where(constants.is_adadelta > 0, adadelta_numerator, momentum)
    update /= denominator + constants.outer_epsilon
    mean_squared_update = decay * first_moment + (1 - decay) * update * update
    first_moment = ops.where(constants.is_adadelta > 0, mean_squared_update, momentum)

    decayed_weight = weight * (1 - ops.reshape(weight_decay, broadcast_shape))
    weight = decayed_weight - ops.reshape(learning_rate, broadcast_shape) * update
    return weight, first_moment, second_moment


def compute_rates(settings: Settings, step_indices: np.ndarray, progress: np.ndarray) -> np.ndarray:
    """Return the `learning_rate` and `weight_decay` of `update_weight`, as [2, steps].

    `step_indices` count from 0, and `progress` is each step's position in the schedule, from 0 to
    1. The learning rate includes Adam's bias correction.
    """
    learning_rates = np.full(len(step_indices), settings.learning_rate)
    if settings.schedule == "one_cycle":
        learning_rates *= np.interp(
            progress, [0, _WARM_UP_FRACTION, 1], [_INITIAL_RATE_FRACTION, 1, 0]
        )
    weight_decays = learning_rates * settings.weight_decay * (settings.optimizer == "adamw")
    constants = OPTIMIZER_CONSTANTS[settings.optimizer]
    if settings.optimizer in ("adam", "adamw", "adamax"):
        learning_rates /= 1 - constants.first_moment_decay ** (step_indices + 1)
    if settings.optimizer in ("adam", "adamw"):
        learning_rates *= np.sqrt(1 - constants.second_moment_decay ** (step_indices + 1))
    return np.stack([learning_rates, weight_decays])
