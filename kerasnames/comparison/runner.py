"""The algorithm of `compare`: plan the candidates, train them within the budget, and score them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from kerasnames.comparison.job import ComparisonJob
from kerasnames.comparison.plan import (
    ComparisonOptions,
    ComparisonPlan,
    create_default_candidate,
    create_tokenizer_candidates,
)
from kerasnames.comparison.scoring import summarise_job
from kerasnames.comparison.tasks import create_baseline_candidates
from kerasnames.formatting import format_count
from kerasnames.jobs.pool import WorkerPool
from kerasnames.jobs.store import Identity
from kerasnames.training.data import TrainingData
from kerasnames.training.job_migrations import omit_pretrained, open_training_job
from kerasnames.training.listener import Listener
from kerasnames.training.trainer import wait_for_workers

# Reserved for the confidence intervals and the report: a fixed time, and a fraction of the budget.
_SCORING_SECONDS, _SCORING_FRACTION = 3.0, 0.03


def create_plan(data: TrainingData, options: ComparisonOptions) -> ComparisonPlan:
    """Return the candidates and folds. Raise InputError if the folds have too few names."""
    candidates = [
        *create_tokenizer_candidates(data, options),
        *create_baseline_candidates(),
        create_default_candidate(data, options.overrides),
    ]
    plan = ComparisonPlan(data, candidates, options.fold_count)
    for fold_index in range(options.fold_count):
        plan.get_held_out_examples(fold_index)  # validates the fold before any training
    return plan


@contextmanager
def open_comparison_job(
    data: TrainingData, options: ComparisonOptions, root_directory: Path
) -> Iterator[ComparisonJob]:
    """Resume the job under `root_directory` that has the same data and plan, or create it."""

    def get_identity(job_data: TrainingData) -> Identity:
        candidates = create_plan(job_data, options).candidates
        networks = [
            [omit_pretrained(settings.to_json()) for settings in candidate.trials]
            for candidate in candidates
            if candidate.trials
        ]
        counts = {"folds": options.fold_count, "seeds": options.seed_count}
        return {"networks": networks, **counts, "seed": data.seed}

    with open_training_job(data, root_directory, get_identity) as (store, job_data):
        yield ComparisonJob(store, create_plan(job_data, options))


def run_comparison(
    job: ComparisonJob, options: ComparisonOptions, start_time: float, listener: Listener
) -> dict[str, Any]:
    """Train the pending folds of `job` within a budget that began at `start_time`; score it."""
    data, budget_seconds = job.plan.data, options.budget_seconds
    # The workers occupy the cores, and BLAS threads that wait for a busy core are very slow.
    with threadpool_limits(1):
        if budget_seconds > job.budget_seconds or job.pending_keys or job.pending_full_model_keys:
            with WorkerPool(data.splits, options.workers) as pool:
                pool.start()
                scheduler = wait_for_workers(pool, data, listener)
                if budget_seconds > job.budget_seconds:
                    job.increase_budget(budget_seconds, scheduler)
                if job.results:
                    listener.note(f"Reusing {format_count(len(job.results), 'finished result')}.")
                deadline = start_time + budget_seconds * (1 - _SCORING_FRACTION) - _SCORING_SECONDS
                job.run(scheduler, deadline, listener)
        listener.progress("Scoring")
        return summarise_job(job)
