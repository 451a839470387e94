"""The behaviour of Keras Tuner's oracles that the search relies on, with synthetic scores."""

import json
import math
from collections import Counter

import pytest

from kerasnames.tuning.oracle import Oracle
from kerasnames.tuning.space import Space
from kerasnames.tuning.trial import Trial


def create_oracle(strategy, entries, epochs=9):
    return Oracle(strategy, Space.from_definition(entries, {}), seed=7, max_epochs=epochs)


def run_trial(oracle):
    """Run trial trial, whose score increases with each of its values."""
    if proposal := oracle.create_trial():
        trial = Trial(*proposal, {}, 0)
        trial.score = sum(value for name, value in trial.values.items() if "/" not in name) / 100
        trial.loss = -math.log(trial.score)
        oracle.record_result(trial)
        return trial
    return None


@pytest.mark.parametrize("log", [False, True])
def test_bayesian_oracle_proposes_each_integer_once(log):
    oracle = create_oracle("bayesian", {"units": {"min": 1, "max": 7, "log": log}})

    assert sorted(trial.values["units"] for trial in iter(lambda: run_trial(oracle), None)) == [
        *range(1, 8)
    ]


def test_bayesian_oracle_stays_within_float_range():
    # In floating point, 0.45 * (0.95 / 0.45) is above 0.95, the maximum of dropout.
    oracle = create_oracle("bayesian", {"dropout": {"min": 0.45, "max": 0.95, "log": True}})

    assert 0.949 < max(run_trial(oracle).values["dropout"] for _ in range(6)) <= 0.95


def test_hyperband_promotes_best_third_of_each_round():
    oracle = create_oracle("hyperband", {"dropout": {"min": 0.0, "max": 0.9}})
    trials = [run_trial(oracle) for _ in range(13)]

    epochs = [
        (trial.values["tuner/initial_epoch"], trial.values["tuner/epochs"]) for trial in trials
    ]
    assert Counter(epochs) == {(0, 1): 9, (1, 3): 3, (3, 9): 1}
    best = sorted(trials[:9], key=lambda trial: -trial.score)[:3]
    assert [trial.parent_id for trial in trials[9:]] == [
        trial.trial_id for trial in (*best, trials[9])
    ]


@pytest.mark.parametrize("strategy", ["hyperband", "random", "grid"])
def test_restored_oracle_proposes_the_same_trials(strategy):
    entries = {"dropout": {"min": 0.0, "max": 0.9}, "units": [8, 16, 32, 64]}
    original, restored = (create_oracle(strategy, entries) for _ in range(2))
    finished = [run_trial(original) for _ in range(10)]

    restored.restore(json.loads(json.dumps(original.get_state())), finished, [])

    assert [run_trial(restored) for _ in range(8)] == [run_trial(original) for _ in range(8)]
