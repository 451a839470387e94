"""The input and the result of training one network. Both are pickled between processes."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from kerasnames.bundle.model import EpochLogs
from kerasnames.models.logits import Weights
from kerasnames.models.settings import Settings


@dataclass(frozen=True)
class Checkpoint:
    """A network after some epochs, with the state to resume training exactly."""

    weights: Weights = field(default_factory=dict)  # at `best_epoch`; empty if training diverged
    resume_state: tuple[Weights, ...] | None = None  # the last weights, then the optimizer's state
    history: list[EpochLogs] = field(default_factory=list)
    best_epoch: int = 0  # counted from 1; the last epoch, unless training stops early
    is_stopped: bool = False  # by early stopping or divergence, so it cannot be resumed
    is_schedule_compressed: bool = False  # to meet a deadline
    validation_logits: np.ndarray | None = None  # [validation names, outputs] at `best_epoch`
    seconds_per_epoch: float = 0.0  # of its model batch, without compilation
    graph: bytes = b""  # the frozen graph of a custom network

    def add_epoch(self, epoch: EpochLogs, patience: int) -> Self:
        """Return a copy with `epoch` in its history, and `best_epoch` and `is_stopped` updated."""
        if not np.isfinite([epoch["loss"], epoch.get("validation_loss", 0)]).all():
            return type(self)(history=self.history, is_stopped=True)
        history = [*self.history, epoch]
        best_epoch = len(history)
        if patience and "validation_score" in epoch:
            best_epoch = 1 + int(np.argmax([entry["validation_score"] for entry in history]))
        is_stopped = 0 < patience <= len(history) - best_epoch
        return replace(
            self, history=history, best_epoch=best_epoch, is_stopped=is_stopped, resume_state=None
        )


@dataclass(frozen=True)
class NetworkSpec:
    """One network to train."""

    settings: Settings
    seed: int
    last_epoch: int  # training stops here, but the schedule always spans `settings.epochs`
    initial_checkpoint: Checkpoint = field(default_factory=Checkpoint)
    # The rate of each epoch, if callbacks changed it in the validation models; else empty.
    learning_rates: tuple[float, ...] = ()
    # A trial is scored with a calibrated loss, and never exported.
    is_trial: bool = False
    # The embedding is zero-padded to this size, so that one compiled function serves all sizes.
    padded_embedding_size: int = 0

    @property
    def is_finished(self) -> bool:
        """Whether `initial_checkpoint` is already the result."""
        checkpoint = self.initial_checkpoint
        return checkpoint.is_stopped or len(checkpoint.history) >= self.last_epoch
