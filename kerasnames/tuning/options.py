"""The validated options of `tune`."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from kerasnames.datasets.splits import Split, Splits
from kerasnames.errors import InputError, check_positive_integer
from kerasnames.jobs.pool import WorkerOptions
from kerasnames.training.data import TrainingData
from kerasnames.tuning import STRATEGIES
from kerasnames.tuning.space import Space

_SEARCH_SAMPLE_SIZE = 40_000  # training rows per trial, for large data with a time budget


@dataclass(frozen=True)
class TuningOptions:
    space: Any  # a mapping or the path of a TOML file; None selects the default space
    overrides: dict[str, Any]  # settings that are fixed in every trial
    strategy: str
    max_trial_count: int | None
    budget_seconds: float  # infinite if there is no limit
    fold_count: int
    workers: WorkerOptions

    def __post_init__(self) -> None:
        if self.strategy not in STRATEGIES:
            raise InputError(
                f"strategy must be one of {', '.join(STRATEGIES)}; received {self.strategy!r}."
            )
        check_positive_integer("trials", self.max_trial_count)
        check_positive_integer("folds", self.fold_count)

    @property
    def limits(self) -> list[float | None]:
        """The limits on trials and on seconds, in the stored form. None is no limit."""
        has_budget = math.isfinite(self.budget_seconds)
        return [self.max_trial_count, self.budget_seconds if has_budget else None]

    @cached_property
    def parsed_space(self) -> Space:
        return Space.from_definition(self.space, self.overrides)

    def resolve_space(self, data: TrainingData) -> Space:
        """Return the search space, with any hyperparameters that the network of `data` declares."""
        space = self.parsed_space
        data.check_supported_settings(space.entries)
        return replace(space, declared_config=data.network_trainer.hyperparameter_config)

    def get_search_splits(self, splits: Splits) -> list[Split]:
        """Return the splits on which each trial is scored. Raise if there are too few names."""
        is_sampled = splits.is_large and math.isfinite(self.budget_seconds)
        sample_size = _SEARCH_SAMPLE_SIZE if is_sampled else None
        search_splits = [
            Split(fold, self.fold_count, sample_size) for fold in range(self.fold_count)
        ]
        for split in search_splits:
            splits.get_indices(split)
        return search_splits
