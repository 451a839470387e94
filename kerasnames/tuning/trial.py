"""The record of one trial of a search, and the order in which trials rank."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from kerasnames.bundle.model import EpochLogs
from kerasnames.formatting import format_setting
from kerasnames.models.settings import Settings
from kerasnames.records import deserialize_record, map_to_key, serialize_record


@dataclass
class Trial:
    trial_id: str = map_to_key("trial")
    # As the oracle returned them, with Hyperband's "tuner/..." entries.
    values: dict[str, Any] = map_to_key("values")
    model_settings: Settings = map_to_key("settings")
    # The first trial in its chain of Hyperband promotions, which determines its seed.
    root_trial_index: int = map_to_key("origin")
    status: str = map_to_key("status", "waiting")  # then "completed" or "failed"
    score: float | None = map_to_key("score", None)  # validation accuracy, averaged over folds
    loss: float | None = map_to_key("loss", None)  # calibrated log loss, averaged over folds
    epochs_run: int = map_to_key("epochs_run", 0)  # including those of its parent
    # It ran its full schedule or stopped early; Hyperband did not cut it off.
    is_fully_trained: bool = map_to_key("is_whole", False)
    finished_at: str = map_to_key("finished_at", "")  # ISO 8601
    elapsed_seconds: float = map_to_key("elapsed", 0.0)  # of the job, when the trial finished
    seconds_per_row: float = map_to_key("seconds_per_row", 0.0)  # in one epoch
    history: list[EpochLogs] = map_to_key("history", default_factory=list)
    error: str = map_to_key("error", "")

    @property
    def settings(self) -> dict[str, Any]:
        """The settings as `train` takes them, and the hyperparameters of a `build` function."""
        return self.model_settings.to_flat_dict()

    @property
    def parent_id(self) -> str | None:
        """The trial from whose checkpoint Hyperband resumed this one."""
        return self.values.get("tuner/trial_id")

    @property
    def has_score(self) -> bool:
        return self.status == "completed" and self.score is not None and math.isfinite(self.score)

    @property
    def objective(self) -> float:
        """What the oracle maximises: exp(-loss), or 0 for a failed trial."""
        return 0.0 if self.loss is None else math.exp(-self.loss)

    def describe(self, searched_names: Iterable[str]) -> str:
        """Return "name=value" pairs. An inactive conditional hyperparameter is omitted."""
        settings = self.settings
        active_names = [name for name in searched_names if name in settings]
        return " ".join(f"{name}={format_setting(settings[name])}" for name in active_names)

    def to_json(self) -> dict[str, Any]:
        return serialize_record(self) | {"settings": self.model_settings.to_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return deserialize_record(
            cls, stored | {"settings": Settings.from_json(stored["settings"])}
        )


def rank_trials(trials: Iterable[Trial]) -> list[Trial]:
    """Return the scored trials by ascending log loss, which is less noisy than accuracy.

    Fully trained trials rank first, because the exported model is fully trained too.
    """
    completed_trials = [trial for trial in trials if trial.has_score]
    return sorted(
        completed_trials, key=lambda trial: (not trial.is_fully_trained, -trial.objective)
    )
