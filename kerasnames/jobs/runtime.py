"""Estimate how long fits take, for the time budgets of `tune` and `compare`.

Estimates only plan the work. `Deadline` enforces the budget.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from statistics import fmean, median

from kerasnames.datasets.examples import Examples
from kerasnames.jobs.scheduler import Scheduler
from kerasnames.models.settings import Settings

# The cost model of one CPU core, which applies until a fit has been measured.
_OPERATIONS_PER_SECOND = 7.4e9
_SUBWORD_TOKENS_PER_CHARACTER = 0.45
_LINEAR_MODEL_SECONDS_PER_CELL = 3e-5  # a cell is one row and one label
_CORES_PER_GPU = 8  # a conservative guess
_MIXED_NGRAM_COST_FACTOR = 3  # relative to n-grams that are only counted


class RuntimeEstimator:
    """Estimates the seconds that fits on rows like `examples` take with `scheduler`'s workers.

    Each network has a fixed cost of `startup_seconds`, for building and compiling it.
    """

    def __init__(self, examples: Examples, scheduler: Scheduler, startup_seconds: float) -> None:
        self.startup_seconds = startup_seconds
        self.device_count = scheduler.device_count
        self._max_models_per_batch = scheduler.max_models_per_batch
        self._device_speed = _CORES_PER_GPU if scheduler.device.gpu_bytes else 1
        self._mean_name_length = fmean(map(len, examples.names[:: 1 + len(examples) // 2000]))
        self._label_count = len(examples.labels)
        # Measured seconds per row and epoch, divided by the cost model's, for each kind of network.
        self._corrections: dict[Hashable, list[float]] = defaultdict(list)
        self._branch_seconds_per_row = 0.0

    def record_network(self, settings: Settings, seconds_per_row: float) -> None:
        """Record the measured `seconds_per_row` of one epoch. Zero means that it is unknown."""
        if seconds_per_row:
            correction = seconds_per_row / self._compute_modelled_seconds_per_row(settings)
            self._corrections[_get_cost_key(settings)].append(correction)

    def record_linear_branches(self, settings: Settings, seconds_per_row: float) -> None:
        self._branch_seconds_per_row = seconds_per_row / _get_ngram_cost_factor(settings)

    def estimate_epoch_seconds(self, settings: Settings, row_count: int) -> float:
        """Return the seconds that one network needs for an epoch over `row_count` rows."""
        corrections = self._corrections.get(_get_cost_key(settings))
        corrections = corrections or list(map(median, self._corrections.values())) or [1]
        return row_count * median(corrections) * self._compute_modelled_seconds_per_row(settings)

    def estimate_linear_model_seconds(self, row_count: int) -> float:
        """Return the seconds that the linear baselines of `compare` need for `row_count` rows."""
        return row_count * self._label_count * _LINEAR_MODEL_SECONDS_PER_CELL / self._device_speed

    def estimate_fit_seconds(
        self,
        settings: Settings,
        network_fits: Iterable[tuple[int, int]],
        branch_row_counts: Iterable[int] = (),
    ) -> float:
        """Return the wall-clock seconds of several fits, scheduled longest first.

        Each of `network_fits` is a row count and the number of networks that train on those rows.
        Each of `branch_row_counts` is one fit of the encoder and n-gram branches.
        """
        branch_seconds_per_row = self._branch_seconds_per_row * _get_ngram_cost_factor(settings)
        task_seconds = [row_count * branch_seconds_per_row for row_count in branch_row_counts]
        for row_count, network_count in network_fits:
            training_seconds = settings.epochs * self.estimate_epoch_seconds(settings, row_count)
            batch_count = math.ceil(network_count / self._max_models_per_batch)
            task_seconds += [self.startup_seconds + training_seconds] * batch_count
        busy_seconds = [0.0] * self.device_count
        for seconds in sorted(task_seconds, reverse=True):
            busy_seconds[busy_seconds.index(min(busy_seconds))] += seconds
        return max(busy_seconds)

    def _compute_modelled_seconds_per_row(self, settings: Settings) -> float:
        tokens_per_character = 1 if settings.tokenizer == "char" else _SUBWORD_TOKENS_PER_CHARACTER
        token_count = self._mean_name_length * tokens_per_character
        cell_count = settings.layers * settings.direction_count
        operations_per_token = cell_count * settings.units * (settings.units + 350)
        return token_count * operations_per_token / (_OPERATIONS_PER_SECOND * self._device_speed)


def _get_cost_key(settings: Settings) -> Hashable:
    """Return a key that is equal for settings whose epochs take equally long."""
    return (
        settings.architecture_key,
        settings.batch_size,
        settings.resegment,
        settings.hyperparameters,
    )


def _get_ngram_cost_factor(settings: Settings) -> float:
    return _MIXED_NGRAM_COST_FACTOR if settings.ngram_mix else 1
