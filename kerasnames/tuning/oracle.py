"""Wrap the Keras Tuner oracles, which propose trials from earlier scores. Imports Keras.

Keras Tuner overwrites an oracle's files non-atomically, so a killed process can leave them empty.
These oracles write no files. The job stores `Oracle.get_state()`, and `Oracle.restore` rebuilds
the trials from the job's records.
"""

import math
import warnings
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import keras_tuner as kt
import numpy as np
from keras_tuner.src.engine.trial import Trial as OracleTrial

from kerasnames.errors import InputError
from kerasnames.models.settings import SETTINGS
from kerasnames.tuning.space import Space
from kerasnames.tuning.trial import Trial

_MAX_COMBINATIONS = 100_000  # of a `build` function's hyperparameters; more count as infinite
# An oracle stops after this many duplicate proposals in a row. Keras Tuner's default of 20 would
# end a search with part of its space untried.
_COLLISIONS_PER_COMBINATION, _MAX_COLLISIONS = 20, 5000
_UNLIMITED_FAILURES = 10**9  # the search enforces its own limit
_MAX_UNIT_COORDINATE = 1 - 1e-12
# Trials that differ only in these settings share a compiled function, and so a model batch.
_BATCHABLE_SETTINGS = ("epochs", "embedding_size", "optimizer", "learning_rate", "dropout")


def register_hyperparameters(space: Space, hp: kt.HyperParameters) -> dict[str, Any]:
    """Register the searched settings of `space` in `hp`, and return their current values."""
    values = {}
    for name, entry in space.searched_entries.items():
        value_type = SETTINGS[name].type
        if isinstance(entry, dict):
            register = hp.Int if value_type is int else hp.Float
            sampling = "log" if entry["log"] else "linear"
            values[name] = register(name, entry["min"], entry["max"], step=None, sampling=sampling)
        else:
            values[name] = hp.Boolean(name) if value_type is bool else hp.Choice(name, entry)
    return values


class _InMemoryMixin:
    """Disables the methods with which a Keras Tuner oracle writes files."""

    def save(self) -> None:
        pass

    def _save_trial(self, trial: OracleTrial) -> None:
        pass


class _RandomOracle(_InMemoryMixin, kt.oracles.RandomSearchOracle):
    pass


class _BayesianOracle(_InMemoryMixin, kt.oracles.BayesianOptimizationOracle):
    trials: dict[str, OracleTrial]

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        # Keras Tuner proposes the optimum of its acquisition function even if that was tried.
        response = super().populate_space(trial_id)
        is_duplicate = response["values"] and self._duplicate(response["values"])
        return self._random_populate_space() if is_duplicate else response

    def _vector_to_values(self, vector: np.ndarray) -> dict[str, Any]:
        # The optimum often has a coordinate of exactly 1, which maps beyond the end of a range.
        return super()._vector_to_values(np.minimum(vector, _MAX_UNIT_COORDINATE))

    def _vectorize_trials(self) -> tuple[np.ndarray, np.ndarray]:
        # Keras Tuner imputes the scores of running trials with its last fitted Gaussian process.
        # After resuming, that is unfitted and predicts extreme scores, so those trials are hidden.
        all_trials = self.trials
        if not hasattr(self.gpr, "X_train_"):
            running_ids = {trial.trial_id for trial in self.ongoing_trials.values()}
            self.trials = {id: trial for id, trial in all_trials.items() if id not in running_ids}
        try:
            return super()._vectorize_trials()
        finally:
            self.trials = all_trials


class _HyperbandOracle(_InMemoryMixin, kt.oracles.HyperbandOracle):
    pass


class _GridOracle(_InMemoryMixin, kt.Oracle):
    """Replaces Keras Tuner's grid oracle, which runs two trials at most and cannot resume."""

    def __init__(
        self, grid: dict[str, list[Any]], build_combinations: list[dict[str, Any]], **arguments: Any
    ) -> None:
        """Search the product of the settings' `grid` and a `build` function's combinations."""
        super().__init__(**arguments)
        self._build_combinations = build_combinations
        # The last axes vary fastest, so that consecutive trials can share a model batch.
        axis_names = sorted(grid, key=lambda name: name in _BATCHABLE_SETTINGS)
        self._grid = {name: grid[name] for name in axis_names}

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        grid_shape = [*map(len, self._grid.values()), len(self._build_combinations)]
        if len(self.trials) >= math.prod(grid_shape):
            return {"status": "STOPPED"}
        *choice_indices, combination_index = np.unravel_index(len(self.trials), grid_shape)
        values = {
            name: choices[index]
            for (name, choices), index in zip(self._grid.items(), choice_indices, strict=True)
        }
        return {"status": "RUNNING", "values": values | self._build_combinations[combination_index]}


def _iter_combinations(
    hyperparameters: list[Any], values: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """Yield `values` extended by each combination of the active `hyperparameters`."""
    if not hyperparameters:
        yield values
        return
    first, *remaining = hyperparameters
    if all(condition.is_active(values) for condition in first.conditions):
        for value in first.values:
            yield from _iter_combinations(remaining, values | {first.name: value})
    else:
        yield from _iter_combinations(remaining, values)


class Oracle:
    """Proposes trials from `space` with `strategy`: "hyperband", "bayesian", "random" or "grid".

    The attribute `strategy` becomes "grid" if the space is too small for the requested strategy.
    """

    def __init__(self, strategy: str, space: Space, seed: int, max_epochs: int) -> None:
        hp = kt.HyperParameters.from_config(space.declared_config or {"space": [], "values": {}})
        build_combinations = list(islice(_iter_combinations(hp.space, {}), _MAX_COMBINATIONS + 1))
        exceeds_limit = len(build_combinations) > _MAX_COMBINATIONS
        if exceeds_limit and strategy == "grid":
            raise InputError(
                f"build() declares over {_MAX_COMBINATIONS:,} combinations, too many for a grid "
                "search. Set a step on its ranges, or choose another --strategy."
            )
        has_continuous_range = any(getattr(entry, "step", 1) is None for entry in hp.space)
        is_infinite = exceeds_limit or has_continuous_range
        self._combination_count = math.inf if is_infinite else space.size * len(build_combinations)
        self.grid_size = space.grid_size * len(build_combinations)
        register_hyperparameters(space, hp)
        arguments = {
            "objective": kt.Objective("score", "max"),
            "hyperparameters": hp,
            "seed": seed,
            "max_consecutive_failed_trials": _UNLIMITED_FAILURES,
        }
        self.strategy = strategy
        if strategy == "hyperband":
            self._oracle = _HyperbandOracle(
                max_epochs=max_epochs, hyperband_iterations=0, **arguments
            )
            first_round_size = self._oracle._get_size(self._oracle._current_bracket, 0)
            if self._combination_count <= first_round_size:
                self.strategy = "grid"  # the round would never fill, so no trial would be promoted
        if self.strategy == "grid" or not space.searched_names:
            self.strategy = "grid"
            self._oracle = _GridOracle(space.get_grid(), build_combinations, **arguments)
        elif strategy != "hyperband":
            oracle_class = _RandomOracle if strategy == "random" else _BayesianOracle
            self._oracle = oracle_class(max_trials=None, **arguments)
        self._oracle.verbose = 0
        self._oracle._max_collisions = int(
            min(_COLLISIONS_PER_COMBINATION * self._combination_count, _MAX_COLLISIONS)
        )

    def create_trial(self) -> tuple[str, dict[str, Any]] | None:
        """Return the id and values of a new trial.

        Return None if the space is exhausted, or if Hyperband is waiting for running trials.
        """
        if self.strategy == "bayesian" and len(self._oracle.trials) >= self._combination_count:
            return None
        with warnings.catch_warnings(action="ignore"):  # of the Gaussian process, on convergence
            trial = self._oracle.create_trial(str(len(self._oracle.trials)))
        if trial.status != "RUNNING":
            return None
        values = trial.hyperparameters.values.items()
        return trial.trial_id, {name: np.asarray(value).item() for name, value in values}

    def record_result(self, trial: Trial) -> None:
        """Record the objective of the finished `trial`.

        A failed trial counts as completed with objective 0, or Hyperband would wait for it forever.
        """
        oracle_trial = self._oracle.update_trial(trial.trial_id, {"score": trial.objective})
        oracle_trial.status = "COMPLETED"
        self._oracle.end_trial(oracle_trial)

    def get_state(self) -> dict[str, Any]:
        """Return the JSON-serialisable state that `restore` takes."""
        return self._oracle.get_state()

    def restore(
        self,
        state: dict[str, Any],
        finished_trials: Iterable[Trial],
        pending_trials: Iterable[Trial],
    ) -> None:
        """Resume from `state`, and record the trials that finished after it was saved."""
        finished_trials = list(finished_trials)
        running_ids = set(state["ongoing_trials"].values())
        all_trials = [*finished_trials, *pending_trials]
        for trial in sorted(all_trials, key=lambda trial: int(trial.trial_id)):
            hp = self._oracle.get_space()
            hp.values = dict(trial.values)
            oracle_trial = self._oracle.trials[trial.trial_id] = OracleTrial(hp, trial.trial_id)
            if trial.trial_id not in running_ids:
                oracle_trial.status, oracle_trial.score = "COMPLETED", trial.objective
        self._oracle.set_state(state)
        for trial in finished_trials:
            if trial.trial_id in running_ids:
                self.record_result(trial)

    def get_promotable_ids(self) -> set[str]:
        """Return the ids of the trials that Hyperband may still promote to another round."""
        entries = [
            entry
            for bracket in getattr(self._oracle, "_brackets", ())
            for round_entries in bracket["rounds"]
            for entry in round_entries
        ]
        promoted_ids = {entry["past_id"] for entry in entries}
        return {entry["id"] for entry in entries} - promoted_ids
