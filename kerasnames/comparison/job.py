"""Train the candidates of a comparison, fold by fold, and store each result for resuming.

    comparison/jobs/ID/outcomes/SAMPLE-FOLD-CANDIDATE.safetensors    written once

A candidate is trained either completely or not at all on a fold: the deadline never shortens a
schedule, so it does not bias the comparison.
"""

import time
from dataclasses import replace

from kerasnames.comparison.plan import (
    BASELINE,
    DEFAULT,
    TOKENIZER,
    ComparisonCandidate,
    ComparisonPlan,
)
from kerasnames.comparison.recommendation import get_top_tokenizers
from kerasnames.comparison.tasks import (
    FoldResult,
    Measurements,
    ResultKey,
    create_tasks,
    evaluate_networks,
)
from kerasnames.jobs.scheduler import Scheduler, TaskGroup
from kerasnames.jobs.store import JobStore
from kerasnames.records import deserialize_record, serialize_record
from kerasnames.training.listener import Listener
from kerasnames.training.tasks import describe_failure

# A fold starts only if this fraction of the previous fold's duration remains before the deadline.
_MIN_FOLD_TIME_FRACTION = 0.8


class ComparisonJob:
    """The progress of `plan`, as stored in `store`."""

    def __init__(self, store: JobStore, plan: ComparisonPlan) -> None:
        self.store = store
        self._planned_keys = [
            (fold_index, candidate)
            for fold_index in range(plan.fold_count)
            for candidate in _sort_by_priority(plan)
        ]
        # A candidate that fails on any fold is excluded from the comparison.
        self.errors: dict[ComparisonCandidate, str] = {}
        with store.read_state() as state:
            self.device_name: str = state.get("device", "")
            self.budget_seconds: float = state.get("budget", 0)  # the largest of any run so far
            self._set_plan(replace(plan, sample_size=state.get("sample")))

    @property
    def pending_keys(self) -> list[ResultKey]:
        """The folds of the plan's candidates that remain to be trained."""
        return self._filter_pending(self._planned_keys)

    @property
    def pending_full_model_keys(self) -> list[ResultKey]:
        """The folds of the top tokenizers' full models that remain to be trained.

        There are none with a sample, because a small sample favours small vocabularies.
        """
        if self.plan.sample_size:
            return []
        fold_indices, _ = self.get_comparable_results()
        keys = [
            (fold_index, self.plan.create_full_model_candidate(tokenizer))
            for tokenizer in get_top_tokenizers(self.plan, self.results, fold_indices)
            for fold_index in fold_indices
        ]
        return self._filter_pending(keys)

    def increase_budget(self, budget_seconds: float, scheduler: Scheduler) -> None:
        """Record a larger budget, and choose the sample size for it unless all rows are in use.

        Only a larger budget changes the sample, so a job also resumes on a slower machine.
        """
        is_first_run = not self.budget_seconds
        if is_first_run or self.plan.sample_size:
            unsampled_plan = replace(self.plan, sample_size=None)
            sample_size = unsampled_plan.choose_sample_size(budget_seconds, scheduler)
            self._set_plan(replace(self.plan, sample_size=sample_size))
        self.budget_seconds = budget_seconds

    def get_comparable_results(self) -> tuple[list[int], list[ComparisonCandidate]]:
        """Return the complete folds (or else fold 0), and the candidates with results on all."""
        incomplete_indices = {fold_index for fold_index, _ in self.pending_keys}
        fold_indices = sorted(set(range(self.plan.fold_count)) - incomplete_indices) or [0]
        candidates = [
            candidate
            for candidate in self.plan.candidates
            if all((fold_index, candidate) in self.results for fold_index in fold_indices)
        ]
        return fold_indices, candidates

    def run(self, scheduler: Scheduler, deadline: float, listener: Listener) -> None:
        """Train until nothing is pending, or until `deadline` (a `time.monotonic()` value)."""
        self.device_name = scheduler.device.name
        self.store.save_state(
            {
                "device": self.device_name,
                "budget": self.budget_seconds,
                "sample": self.plan.sample_size,
            }
        )
        min_fold_seconds = 0.0
        for fold_index in range(self.plan.fold_count):
            start_time = time.monotonic()
            if start_time + min_fold_seconds >= deadline:
                return
            if fold_keys := [key for key in self.pending_keys if key[0] == fold_index]:
                self._train(fold_keys, scheduler, deadline, listener)
                min_fold_seconds = _MIN_FOLD_TIME_FRACTION * (time.monotonic() - start_time)
            self._train(self.pending_full_model_keys, scheduler, deadline, listener)

    def _set_plan(self, plan: ComparisonPlan) -> None:
        """Adopt `plan`, and load the results that are stored for its sample size."""
        self.plan = plan
        full_model_keys = [
            (fold_index, plan.create_full_model_candidate(candidate))
            for fold_index, candidate in self._planned_keys
            if candidate.kind == TOKENIZER
        ]
        keys = self._planned_keys + full_model_keys
        self.results = {key: result for key in keys if (result := self._load_result(key))}

    def _filter_pending(self, keys: list[ResultKey]) -> list[ResultKey]:
        return [
            (fold_index, candidate)
            for fold_index, candidate in keys
            if (fold_index, candidate) not in self.results and candidate not in self.errors
        ]

    def _train(
        self, queue: list[ResultKey], scheduler: Scheduler, deadline: float, listener: Listener
    ) -> None:
        def get_next_groups() -> list[TaskGroup[ResultKey]]:
            if not queue:
                return []
            fold_index, candidate = key = queue.pop(0)
            activity = f"Fold {fold_index + 1} of {self.plan.fold_count}: {candidate.name}"
            listener.progress(activity, 1 - len(self.pending_keys) / len(self._planned_keys))
            tasks = create_tasks(self.plan, candidate, fold_index)
            return [TaskGroup(key, tasks, use_single_worker=candidate.kind == TOKENIZER)]

        for finished_groups in scheduler.run(get_next_groups, lambda: deadline):
            for group in finished_groups:
                self._record_result(group, scheduler.get_batch_capacity(group.tasks[0]))

    def _record_result(self, group: TaskGroup[ResultKey], models_per_batch: int) -> None:
        fold_index, candidate = group.key
        if failure := describe_failure(group):
            self.errors[candidate] = failure
            return
        task_results = group.get_results()
        if candidate.kind == BASELINE:
            (result,) = task_results
        else:
            result = evaluate_networks(
                self.plan, candidate, fold_index, task_results, models_per_batch
            )
        self.results[group.key] = result
        self.store.save_tensors(
            self._get_result_path(group.key),
            {"probabilities": result.probabilities},
            serialize_record(result.measurements),
        )

    def _get_result_path(self, key: ResultKey) -> str:
        fold_index, candidate = key
        slug = "-".join(candidate.name.replace(",", "").split())
        return f"outcomes/{self.plan.sample_size or 'all'}-{fold_index}-{slug}.safetensors"

    def _load_result(self, key: ResultKey) -> FoldResult | None:
        """Return None if the file is missing or corrupt; that fold is then trained again."""
        if not (stored := self.store.load_tensors(self._get_result_path(key))):
            return None
        tensors, measurements = stored
        return FoldResult(tensors["probabilities"], deserialize_record(Measurements, measurements))


def _sort_by_priority(plan: ComparisonPlan) -> list[ComparisonCandidate]:
    """Return the candidates in training order. A short budget omits the last ones."""
    seen_tokenizers = set[str]()

    def get_priority(candidate: ComparisonCandidate) -> int:
        if candidate.kind == DEFAULT:
            return 0
        if candidate.name == plan.default_tokenizer_name:
            return 1
        if candidate.kind == BASELINE:
            return 3
        is_smallest_vocabulary = candidate.settings.tokenizer not in seen_tokenizers
        seen_tokenizers.add(candidate.settings.tokenizer)
        return 2 if is_smallest_vocabulary else 4

    return sorted(plan.candidates, key=get_priority)
