"""The algorithm of `tune`.

1. Fit the *baseline*: the model that `train` would fit.
2. Search, until the budget leaves just enough time for steps 3 and 4.
3. Fit validation models with the best trial's settings, the *candidate*, and compare them with the
   baseline's, name by name. New seeds remove the bias from selecting the best seed, but not that
   from reusing the validation names.
4. If the candidate is better, refit it on all names. Otherwise keep the baseline.
"""

import math
import time
from dataclasses import replace
from functools import partial

import numpy as np

from kerasnames.bundle.model import Model, SearchSummary, SelectionResult
from kerasnames.datasets.splits import ALL_NAMES
from kerasnames.errors import InputError
from kerasnames.evaluation.baseline_comparison import compare_with_baseline
from kerasnames.formatting import (
    METRIC_NAMES,
    describe_held_out_data,
    format_count,
    format_difference,
    format_score,
)
from kerasnames.jobs.pool import WorkerPool
from kerasnames.jobs.runtime import RuntimeEstimator
from kerasnames.jobs.scheduler import Scheduler
from kerasnames.models.settings import Settings
from kerasnames.training.data import TrainingData
from kerasnames.training.listener import Listener
from kerasnames.training.trainer import DivergedError, FitOptions, Trainer
from kerasnames.training.validation_models import ValidationModels
from kerasnames.tuning.budget import Budget
from kerasnames.tuning.job import TuningJob
from kerasnames.tuning.options import TuningOptions
from kerasnames.tuning.search import Search, import_keras_tuner

_MIN_COMPARISON_NAMES = 30  # a bootstrap interval from fewer names is too narrow
_SEARCH_FRACTION = 0.5  # of the remaining time; an estimate, used only to size the default space


class ModelSelector:
    """Runs `job` on `data`, within a budget that began at `start_time`."""

    def __init__(
        self,
        data: TrainingData,
        job: TuningJob,
        options: TuningOptions,
        start_time: float,
        listener: Listener,
    ) -> None:
        self._data, self._job, self._options, self._listener = data, job, options, listener
        self._search_splits = options.get_search_splits(data.splits)
        self._baseline_settings = job.get_baseline_settings()
        self._trainer = Trainer(data, self._search_splits)
        held_out_count = len(data.splits.test_indices) + len(data.splits.validation_indices)
        self._budget = Budget(options.budget_seconds, start_time, held_out_count)

    def run(self) -> tuple[Model, str]:
        """Return the model to publish, and the reason why the search ended."""
        job, listener = self._job, self._listener
        if job.finished_trials:
            listener.note(
                f"Resuming from {format_count(len(job.finished_trials), 'finished trial')}."
            )
        elif job.store.has_other_jobs:
            listener.note(
                "The data, the options or the build function have changed, so this is a new job. "
                f"Earlier jobs remain in {job.store.directory.parent}."
            )
        with WorkerPool(self._data.splits, self._options.workers) as pool:
            baseline = self._fit_baseline(pool)
            baseline_thread_count = pool.threads_per_worker
            if baseline_thread_count > 1:  # trials run fastest on one thread each
                pool.start()
            scheduler = pool.get_scheduler()
            startup_seconds = self._data.network_trainer.startup_seconds
            estimator = RuntimeEstimator(self._data.splits.examples, scheduler, startup_seconds)
            self._trainer.record_runtimes(estimator, baseline_thread_count)
            stop_reason = self._search(scheduler, estimator)
            model, result = self._select_model(scheduler, estimator, baseline)
        if model.metadata.is_schedule_compressed:
            listener.note("The budget shortened the final fit. A larger --budget may score higher.")
        best_score = job.best_trial.score if job.best_trial else None
        metric = self._baseline_settings.metric
        summary = SearchSummary(len(job.finished_trials), metric, best_score, result)
        return replace(model, metadata=replace(model.metadata, search=summary)), stop_reason

    def _fit_baseline(self, pool: WorkerPool) -> Model | None:
        """Fit the baseline, or return None if training diverges."""
        settings, listener = self._baseline_settings, self._listener
        scheduler = self._trainer.start_workers(pool, settings, listener, limit_worker_count=False)
        start_time, baseline = time.monotonic(), None
        options = FitOptions(
            self._budget.fit_deadline,
            on_progress=partial(listener.progress, "Training the default settings"),
            on_tasks_started=import_keras_tuner,
        )
        try:
            baseline = self._trainer.fit(scheduler, settings, options)
        except DivergedError:
            listener.note("Training with the default settings diverged.")
        if baseline and (scores := baseline.metadata.scores):
            score = (
                f"{METRIC_NAMES[settings.metric].lower()} {format_score(scores, settings.metric)}"
            )
            listener.note(f"The default settings, on {describe_held_out_data(scores)}: {score}.")
        # An earlier run of this job fitted the baseline too, and the budget counts it only once.
        earlier_seconds = max((t.elapsed_seconds for t in self._job.finished_trials), default=0)
        self._budget.previous_seconds = max(earlier_seconds - (time.monotonic() - start_time), 0)
        return baseline

    def _search(self, scheduler: Scheduler, estimator: RuntimeEstimator) -> str:
        job, strategy, listener = self._job, self._options.strategy, self._listener
        max_trial_count = self._options.max_trial_count or math.inf
        if job.is_default_space and not job.oracle_state and strategy != "grid":
            estimated_trial_count = min(self._estimate_trial_capacity(estimator), max_trial_count)
            job.space = job.space.widen(
                self._baseline_settings, estimated_trial_count * _SEARCH_FRACTION
            )
        search = Search(self._data, job, self._search_splits, strategy, estimator)
        if search.oracle.strategy != strategy:
            listener.note(f"The space is too small for {strategy}: trying every combination.")
        if sample_size := self._search_splits[0].sample_size:
            listener.note(f"Searching on a sample of {sample_size:,} names.")
        start_time = time.monotonic()

        def get_deadline() -> float:
            if math.isinf(self._budget.seconds):
                return math.inf
            # Until there is a best trial, estimate the candidate's fit with the baseline settings.
            settings = job.best_trial.model_settings if job.best_trial else self._baseline_settings
            candidate_seconds = self._estimate_candidate_seconds(estimator, settings)
            return self._budget.get_search_deadline(start_time, candidate_seconds)

        stop_reason = search.run(scheduler, max_trial_count, self._budget, get_deadline, listener)
        if scheduler.has_timed_out and not (job.best_trial and job.best_trial.is_fully_trained):
            listener.note(
                f"No trial was fully trained within the budget. {self._format_resume_hint()}"
            )
        return stop_reason

    def _select_model(
        self, scheduler: Scheduler, estimator: RuntimeEstimator, baseline: Model | None
    ) -> tuple[Model, SelectionResult]:
        """Run steps 3 and 4. A candidate that diverges or misses the deadline is discarded."""
        trainer, trial, deadline = self._trainer, self._job.best_trial, self._budget.fit_deadline
        if baseline is None:
            return self._fit_without_baseline(scheduler)
        if trial is None:
            return baseline, _keep_baseline("No trial completed.")
        settings = trial.model_settings
        if settings == self._baseline_settings:
            return baseline, _keep_baseline("The best trial has the default settings.")
        required_seconds = self._estimate_candidate_seconds(estimator, settings)
        if (
            baseline.metadata.is_schedule_compressed
            or time.monotonic() + required_seconds > deadline
        ):
            reason = f"The budget left no time to fit the best trial. {self._format_resume_hint()}"
            return baseline, _keep_baseline(reason)

        def get_options(activity: str) -> FitOptions:
            on_progress = partial(self._listener.progress, activity)
            return FitOptions(
                deadline,
                compress_schedule=False,
                on_progress=on_progress,
                padded_embedding_size=self._job.get_max_value("embedding_size"),
            )

        result = _keep_baseline("")
        try:
            options = get_options(f"Comparing trial {trial.trial_id} with the default settings")
            result = compare_candidate(
                self._data,
                trainer.fit_validation_models(scheduler, settings, options),
                trainer.get_validation_models(self._baseline_settings),
                settings.balance,
                f"trial {trial.trial_id}",
            )
            if result.kept == "defaults":
                return baseline, result
            return trainer.fit(scheduler, settings, get_options("Training the final model")), result
        except TimeoutError:
            failure = f"The best trial's fit exceeded the budget. {self._format_resume_hint()}"
        except DivergedError:
            failure = "The best trial's fit diverged."
        reason = f"{result.reason} {failure}".strip()
        return baseline, replace(result, kept="defaults", reason=reason)

    def _fit_without_baseline(self, scheduler: Scheduler) -> tuple[Model, SelectionResult]:
        job = self._job
        if not job.finished_trials:
            raise DivergedError
        if not job.best_trial:
            raise InputError(
                f"Every trial failed; the first error was: {job.finished_trials[0].error} "
                "Change the space (--space). A lower learning rate usually prevents NaN."
            )
        on_progress = partial(self._listener.progress, "Training the final model")
        options = FitOptions(self._budget.fit_deadline, on_progress=on_progress)
        model = self._trainer.fit(scheduler, job.best_trial.model_settings, options)
        return model, SelectionResult("tuned", "The default settings diverged.", None, None)

    def _estimate_candidate_seconds(self, estimator: RuntimeEstimator, settings: Settings) -> float:
        stages = (self._trainer.validation_splits, [ALL_NAMES])
        return sum(self._trainer.estimate_seconds(estimator, settings, splits) for splits in stages)

    def _estimate_trial_capacity(self, estimator: RuntimeEstimator) -> float:
        """Return how many trials with the baseline's settings fit in the remaining time."""
        fits = [
            (len(self._data.splits.get_indices(split).training), 1) for split in self._search_splits
        ]
        trial_seconds = estimator.estimate_fit_seconds(self._baseline_settings, fits)
        remaining_seconds = self._budget.fit_deadline - time.monotonic()
        return estimator.device_count * remaining_seconds / trial_seconds

    def _format_resume_hint(self) -> str:
        minutes = math.ceil(2 * self._budget.seconds / 60)
        return f"To resume this job, pass --budget {minutes}m or more."


def compare_candidate(
    data: TrainingData,
    candidate: ValidationModels,
    baseline: ValidationModels,
    balance: bool,
    candidate_name: str,
) -> SelectionResult:
    """Choose between two models on validation names, and report their difference on test names."""
    examples, reject_count = data.splits.examples, len(data.reject_labels)
    candidate_test, baseline_test = candidate.test_predictions, baseline.test_predictions
    difference = interval = None
    if candidate_test and baseline_test:
        # Early stopping excludes more names from the scores, so the two sets can differ.
        shared_indices, in_candidate, in_baseline = np.intersect1d(
            candidate_test.indices, baseline_test.indices, return_indices=True
        )
        test_score = compare_with_baseline(
            candidate_test.probabilities[in_candidate],
            baseline_test.probabilities[in_baseline],
            examples.take(shared_indices),
            balance,
            reject_count,
        ).score
        difference, interval = test_score["difference"], test_score["difference_interval"]

    # On small data some validation names are test names too, and must not select the model.
    indices = baseline.validation_indices
    is_outside_test_set = np.ones(len(indices), bool)
    for test in filter(None, (candidate_test, baseline_test)):
        is_outside_test_set &= ~np.isin(indices, test.indices)
    if is_outside_test_set.sum() < _MIN_COMPARISON_NAMES:
        reason = f"There are too few validation names to evaluate {candidate_name}."
        return SelectionResult("defaults", reason, difference, interval)

    comparison = compare_with_baseline(
        candidate.predict_validation_names()[is_outside_test_set],
        baseline.predict_validation_names()[is_outside_test_set],
        examples.take(indices[is_outside_test_set]),
        balance,
        reject_count,
    )
    log_loss = comparison.log_loss
    change = format_difference(log_loss["difference"], log_loss["difference_interval"], "log_loss")
    conclusion = (
        "a significant improvement" if comparison.is_better else "no significant improvement"
    )
    if log_loss["difference_interval"][1] < 0 and not comparison.is_better:
        conclusion = "significant, but so is its loss of accuracy"
    names = format_count(int(is_outside_test_set.sum()), "validation name")
    reason = (
        f"On {names}, {candidate_name} changed the log loss by {change}, which is {conclusion}."
    )
    return SelectionResult(
        "tuned" if comparison.is_better else "defaults", reason, difference, interval
    )


def _keep_baseline(reason: str) -> SelectionResult:
    return SelectionResult("defaults", reason, None, None)
