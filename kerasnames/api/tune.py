"""`kerasnames.tune`: search for settings that beat the defaults, and publish the better model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kerasnames.api.options import (
    BuildOptions,
    PathLike,
    ReadOptions,
    load_training_data,
    parse_overrides,
)
from kerasnames.api.publishing import Result, create_output_directory, publish_model
from kerasnames.bundle.model import SelectionResult
from kerasnames.bundle.store import read_model
from kerasnames.deadline import get_budget_start, parse_duration
from kerasnames.errors import InputError
from kerasnames.jobs.pool import WorkerOptions
from kerasnames.reports.tuning import render_job_page, write_hparams
from kerasnames.training.custom.builder import Build
from kerasnames.training.listener import Listener
from kerasnames.tuning.job import TuningJob, open_tuning_job
from kerasnames.tuning.model_selection import ModelSelector
from kerasnames.tuning.options import TuningOptions
from kerasnames.tuning.trial import Trial, rank_trials

_DEFAULT_BUDGET_SECONDS = 300
_DEMO_BUDGET_SECONDS = 90  # without `data`


@dataclass(frozen=True)
class TuningResult(Result):
    trials: list[Trial] = field(repr=False)  # in the order of their ids
    searched: list[str]  # the names of the searched settings and hyperparameters
    ended_because: str
    folder: Path  # the directory with trials.csv and report.html

    @property
    def leaderboard(self) -> list[Trial]:
        return rank_trials(self.trials)

    @property
    def against_defaults(self) -> SelectionResult | None:
        """The comparison with the default settings; None for a job that release 0.1.0 finished."""
        search = self.model.metadata.search
        return search.against_defaults if search else None


def tune(
    data: Any = None,
    *,
    out: PathLike | None = None,
    new_labels: bool = False,
    space: PathLike | Mapping[str, Any] | None = None,
    strategy: str | None = None,
    trials: int | None = None,
    budget: str | float | None = None,
    folds: int = 1,
    validation: Any = None,
    reject_label: str | Sequence[str] = (),
    build: Build | None = None,
    callbacks: Sequence[Any] = (),
    hp: Mapping[str, Any] | None = None,
    seed: int = 0,
    workers: int | None = None,
    cohort: int | None = None,
    ray: str | None = None,
    tensorboard: bool = False,
    repository: PathLike | None = None,
    listener: Listener | None = None,
    name_column: str | Sequence[str] | None = None,
    label_column: str | None = None,
    weight_column: str | None = None,
    relabel: Any = None,
    sheet: str | None = None,
    encoding: str | None = None,
    **settings: Any,
) -> TuningResult:
    """Search `space`, and publish the selected model as the next version in `out`.

    That is the model of the default settings, unless the best trial is significantly better.
    `data` and `build` are as for `train`, and `settings` are fixed in every trial. With `build`,
    the search covers the hyperparameters that it declares, and `space` if that is passed.

    `budget` limits the entire call. Calling again with the same arguments resumes an unfinished
    job; more `trials` or a larger `budget` extend a finished one.
    """
    start_time, listener = get_budget_start(), listener or Listener()
    strategy = (strategy or ("random" if trials else "hyperband")).lower()
    budget_seconds = math.inf if budget is None else parse_duration(budget)
    if budget is None and trials is None and strategy != "grid":
        budget_seconds = _DEMO_BUDGET_SECONDS if data is None else _DEFAULT_BUDGET_SECONDS
    options = TuningOptions(
        space={} if space is None and build is not None else space,
        overrides=parse_overrides(settings),
        strategy=strategy,
        max_trial_count=trials,
        budget_seconds=budget_seconds,
        fold_count=folds,
        # `keras.Model.fit` trains one network at a time.
        workers=WorkerOptions(workers, cohort if build is None else 1, ray),
    )
    if folds > 1 and validation is not None:
        raise InputError("--validation defines one split and --folds several. Omit one of them.")
    build_options = BuildOptions(build, callbacks, hp)
    training_data = load_training_data(
        data,
        ReadOptions(name_column, label_column, weight_column, relabel, sheet, encoding),
        listener,
        seed=seed,
        pretrained=options.parsed_space.fixed_values.get("pretrained"),
        reject_label=reject_label,
        validation=validation,
    )
    build_options.apply(training_data, options.overrides, listener, check_all_hyperparameters=True)
    search_space = options.resolve_space(training_data)
    output_directory = create_output_directory(
        training_data.rows.source, training_data.classes, out, new_labels
    )

    root_directory = output_directory / "tuning"
    # `job_data` differs from `training_data` only for a job that an earlier release began.
    with open_tuning_job(training_data, search_space, options, root_directory) as (job, job_data):
        if version := job.find_published_version(output_directory, options.limits):
            listener.note(
                "This job has already finished. A larger --budget or --trials extends it."
            )
            result = Result(version, read_model(version))
        else:
            model, stop_reason = ModelSelector(job_data, job, options, start_time, listener).run()
            result = publish_model(model, output_directory, repository, listener)
            job.record_published_version(result.version, stop_reason, options.limits)
        return _write_reports(result, job, strategy, tensorboard)


def _write_reports(
    result: Result, job: TuningJob, strategy: str, tensorboard: bool
) -> TuningResult:
    assert job.published
    stop_reason, searched, store = job.published.stop_reason, job.space.searched_names, job.store
    trials = sorted(job.finished_trials, key=lambda trial: int(trial.trial_id))
    job.write_trial_table()
    page = render_job_page(result.model, trials, searched, strategy, stop_reason)
    store.write_report_file("report.html", page)
    if tensorboard:
        write_hparams(store.root_directory / "tensorboard" / store.directory.name, trials, searched)
    return TuningResult(
        result.version, result.model, trials, searched, stop_reason, store.root_directory
    )
