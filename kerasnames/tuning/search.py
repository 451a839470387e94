"""The search loop: get trials from the oracle, train them on the workers, and record them."""

import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from kerasnames.datasets.splits import Split
from kerasnames.formatting import format_count
from kerasnames.jobs.runtime import RuntimeEstimator
from kerasnames.jobs.scheduler import Scheduler, TaskGroup
from kerasnames.training.data import SeedStream, TrainingData
from kerasnames.training.listener import Listener
from kerasnames.training.specs import Checkpoint, NetworkSpec
from kerasnames.training.tasks import NetworkTask, describe_failure
from kerasnames.tuning.budget import Budget
from kerasnames.tuning.job import TuningJob
from kerasnames.tuning.trial import Trial

_MAX_FAILURE_COUNT = 12  # in one run, while no trial has completed
_MAX_BAYESIAN_BATCH_SIZE = 8  # its suggestions improve only between batches


def import_keras_tuner() -> None:
    """Import the oracle's module. That takes seconds, so `tune` does it while the workers train."""
    import kerasnames.models.backend  # reports an invalid KERAS_BACKEND clearly
    import kerasnames.tuning.oracle  # noqa: F401


class Search:
    """Runs the trials of `job`, each scored on all `splits`, and records runtimes."""

    def __init__(
        self,
        data: TrainingData,
        job: TuningJob,
        splits: Sequence[Split],
        strategy: str,
        estimator: RuntimeEstimator,
    ) -> None:
        from kerasnames.tuning.oracle import Oracle

        self._data, self._job, self._splits, self._estimator = data, job, splits, estimator
        self._max_epochs = job.get_max_value("epochs")
        self._max_embedding_size = job.get_max_value("embedding_size")
        self._row_count = len(data.splits.get_indices(splits[0]).training)
        seed = data.derive_seed(SeedStream.ORACLE)
        self.oracle = Oracle(strategy, job.space, seed, self._max_epochs)
        if job.oracle_state:
            self.oracle.restore(job.oracle_state, job.finished_trials, job.pending_trials)
        for trial in job.finished_trials:
            estimator.record_network(trial.model_settings, trial.seconds_per_row)

    def run(
        self,
        scheduler: Scheduler,
        max_trial_count: float,
        budget: Budget,
        get_deadline: Callable[[], float],
        listener: Listener,
    ) -> str:
        """Run until `max_trial_count` trials have finished or the deadline passes.

        Return the reason for stopping, which is stored and printed as `ended_because`.
        """
        job, strategy = self._job, self.oracle.strategy
        interrupted_trials = list(job.pending_trials)  # of an earlier run; they start first
        initial_count = len(job.finished_trials)
        trials_per_batch = scheduler.max_models_per_batch
        if strategy == "bayesian":
            trials_per_batch = min(trials_per_batch, _MAX_BAYESIAN_BATCH_SIZE)

        def has_reached_failure_limit() -> bool:
            new_count = len(job.finished_trials) - initial_count
            return new_count >= _MAX_FAILURE_COUNT and not job.best_trial

        def get_next_groups() -> list[TaskGroup[Trial]]:
            if has_reached_failure_limit():
                return []
            running_count = len(job.pending_trials) - len(interrupted_trials)
            remaining_count = max_trial_count - len(job.finished_trials) - running_count
            count = int(max(0, min(trials_per_batch, remaining_count)))
            trials = interrupted_trials[:count]
            del interrupted_trials[:count]
            trials += self.create_trials(count - len(trials))
            return list(map(self._create_task_group, trials))

        expected_count = max_trial_count
        if strategy == "grid":
            expected_count = min(max_trial_count, self.oracle.grid_size)
        # Prefetching a trial hides the oracle's latency. Hyperband would start a new bracket (a run
        # of successive halving) for it, instead of waiting to continue the best trials.
        prefetch = strategy != "hyperband"
        for finished_groups in scheduler.run(get_next_groups, get_deadline, prefetch):
            for group in finished_groups:
                self._record_trial(group, budget.get_elapsed_seconds(), listener)
            if finished_groups:
                parent_ids = {trial.parent_id or "" for trial in job.pending_trials}
                job.prune_checkpoints(self.oracle.get_promotable_ids() | parent_ids)
                job.write_trial_table()
            trial_fraction = len(job.finished_trials) / expected_count
            time_fraction = budget.get_elapsed_fraction(get_deadline())
            listener.progress(self._format_status(), min(max(trial_fraction, time_fraction), 1))
        job.write_trial_table()
        if has_reached_failure_limit():
            return "every trial failed"
        if len(job.finished_trials) >= max_trial_count:
            return f"it reached {format_count(len(job.finished_trials), 'trial')}"
        if scheduler.has_timed_out:
            return "the time budget was exhausted"
        return "every combination in the space was tried"

    def create_trials(self, count: int) -> list[Trial]:
        """Return up to `count` new trials from the oracle, after saving them as pending."""
        job, trials = self._job, list[Trial]()
        while len(trials) < count and (suggestion := self.oracle.create_trial()):
            trial_id, values = suggestion
            trial = Trial(trial_id, values, job.resolve_settings(values), int(trial_id))
            if trial.parent_id:
                parent = next(t for t in job.finished_trials if t.trial_id == trial.parent_id)
                trial.root_trial_index = parent.root_trial_index
            trials.append(trial)
        if trials:
            job.pending_trials += trials
            job.oracle_state = self.oracle.get_state()
            job.save()
        return trials

    def _create_task_group(self, trial: Trial) -> TaskGroup[Trial]:
        """Return a task for each of the trial's folds."""
        data, settings = self._data, trial.model_settings
        # Hyperband's round length is relative to the space's maximum epochs, so rescale it.
        last_epoch = math.ceil(settings.epochs * self._get_round_epochs(trial) / self._max_epochs)
        tasks = []
        for split in self._splits:
            fold = data.get_fold(split, settings)
            checkpoint = Checkpoint()
            if trial.parent_id:
                checkpoint = self._job.load_checkpoint(trial.parent_id, fold)
            spec = NetworkSpec(
                settings,
                data.derive_seed(SeedStream.TRIALS, trial.root_trial_index, split.fold_index),
                last_epoch,
                checkpoint,
                is_trial=True,
                padded_embedding_size=self._max_embedding_size,
            )
            tasks.append(
                NetworkTask(data.network_trainer, fold, spec, validate_with_linear_branches=True)
            )
        min_epoch_count = 0 if settings.patience else last_epoch - len(checkpoint.history)
        epoch_seconds = self._estimator.estimate_epoch_seconds(settings, self._row_count)
        return TaskGroup(trial, tasks, min_seconds=min_epoch_count * epoch_seconds)

    def _get_round_epochs(self, trial: Trial) -> int:
        return trial.values.get("tuner/epochs", self._max_epochs)

    def _record_trial(
        self, group: TaskGroup[Trial], elapsed_seconds: float, listener: Listener
    ) -> None:
        trial = group.key
        trial.finished_at = datetime.now(UTC).isoformat(timespec="milliseconds")
        trial.elapsed_seconds = elapsed_seconds
        if failure := describe_failure(group):
            trial.status, trial.error = "failed", failure
            listener.note(f"Trial {trial.trial_id} failed: {failure}")
        else:
            self._set_trial_metrics(trial, group.get_results())
        self._job.finish_trial(trial)
        self.oracle.record_result(trial)

    def _set_trial_metrics(self, trial: Trial, checkpoints: list[Checkpoint]) -> None:
        """Fill in the scores of `trial` from its checkpoint on each fold."""
        best_epoch_metrics = [
            checkpoint.history[checkpoint.best_epoch - 1] for checkpoint in checkpoints
        ]
        trial.status = "completed"
        trial.score = float(np.mean([epoch["validation_score"] for epoch in best_epoch_metrics]))
        # A checkpoint of release 0.1.0 has no calibrated loss.
        losses = [
            epoch.get("calibrated_loss", epoch["validation_loss"]) for epoch in best_epoch_metrics
        ]
        trial.loss = float(np.mean(losses))
        trial.epochs_run = max(len(checkpoint.history) for checkpoint in checkpoints)
        trial.is_fully_trained = all(checkpoint.resume_state is None for checkpoint in checkpoints)
        epoch_seconds = min(checkpoint.seconds_per_epoch for checkpoint in checkpoints)
        trial.seconds_per_row = epoch_seconds / self._row_count
        self._estimator.record_network(trial.model_settings, trial.seconds_per_row)
        histories = [checkpoint.history for checkpoint in checkpoints]
        # With `patience`, folds stop at different epochs.
        trial.history = list(map(_average_epoch, zip(*histories, strict=False)))
        if self._get_round_epochs(trial) < self._max_epochs:  # Hyperband may resume it
            for split, checkpoint in zip(self._splits, checkpoints, strict=True):
                fold = self._data.get_fold(split, trial.model_settings)
                self._job.save_checkpoint(trial.trial_id, fold, checkpoint)

    def _format_status(self) -> str:
        status = f"Searching: {format_count(len(self._job.finished_trials), 'trial')}"
        if best := self._job.best_trial:
            status += (
                f", best log loss {best.loss:.3f} ({best.describe(self._job.space.searched_names)})"
            )
        return status


def _average_epoch(fold_epochs: Sequence[Any]) -> Any:
    """Return the mean of one epoch's metrics over the folds."""
    metrics = [
        metric
        for metric in fold_epochs[0]
        if metric != "calibrated_loss" and all(metric in epoch for epoch in fold_epochs)
    ]
    means = {metric: float(np.mean([epoch[metric] for epoch in fold_epochs])) for metric in metrics}
    return means | {"epoch": fold_epochs[0]["epoch"]}
