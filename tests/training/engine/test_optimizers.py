import keras
import numpy as np
import pytest
from keras import ops

from kerasnames.models.settings import DEFAULT_LEARNING_RATES, Settings
from kerasnames.training.engine.optimizers import compute_rates, stack_constants, update_weight


def test_update_weight_matches_keras_for_all_optimizers_in_one_batch():
    rng = np.random.default_rng(0)
    initial_weight = rng.normal(size=6).astype(np.float32)
    gradients = rng.normal(size=(5, 6)).astype(np.float32)
    names = list(DEFAULT_LEARNING_RATES)
    all_settings = [
        Settings.from_dict({"optimizer": name, "schedule": "constant"}) for name in names
    ]
    constants = stack_constants(names)
    weights = np.tile(initial_weight, (len(names), 1))
    zeros = np.zeros_like(weights)
    state = (weights, zeros, zeros + constants.initial_second_moment[:, None])

    for step, gradient in enumerate(gradients):
        rates = [
            compute_rates(settings, np.array([step]), np.zeros(1)) for settings in all_settings
        ]
        learning_rates, weight_decays = np.hstack(rates).astype(np.float32)
        batch_gradient = ops.convert_to_tensor(np.tile(gradient, (len(names), 1)))
        state = update_weight(constants, learning_rates, weight_decays, state, batch_gradient)

    for settings, final_weight in zip(all_settings, np.asarray(state[0]), strict=True):
        config = {"learning_rate": settings.learning_rate}
        if settings.optimizer == "adamw":
            config["weight_decay"] = settings.weight_decay
        optimizer = keras.optimizers.get({"class_name": settings.optimizer, "config": config})
        variable = keras.Variable(initial_weight)
        for gradient in gradients:
            optimizer.apply([ops.convert_to_tensor(gradient)], [variable])
        change, expected_change = final_weight - initial_weight, variable.numpy() - initial_weight
        np.testing.assert_allclose(change, expected_change, 2e-4, 1e-6, err_msg=settings.optimizer)


def test_one_cycle_schedule_rises_to_learning_rate_and_falls_to_zero():
    settings = Settings.from_dict({"optimizer": "sgd", "learning_rate": 2.0})

    rates, _ = compute_rates(settings, np.arange(101), np.linspace(0, 1, 101))

    assert (rates[0], rates[15], rates[-1]) == pytest.approx((0.08, 2, 0))
    assert rates.argmax() == 15
