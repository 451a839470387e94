"""`kerasnames.compare`: cross-validate tokenizers and classical baselines on the data."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from kerasnames.api.options import (
    BuildOptions,
    PathLike,
    ReadOptions,
    load_training_data,
    parse_overrides,
)
from kerasnames.api.publishing import create_output_directory
from kerasnames.comparison.plan import ComparisonOptions
from kerasnames.comparison.recommendation import format_train_command, recommend_tokenizer
from kerasnames.comparison.runner import create_plan, open_comparison_job, run_comparison
from kerasnames.deadline import get_budget_start, parse_duration
from kerasnames.errors import InputError
from kerasnames.jobs.pool import WorkerOptions
from kerasnames.reports.comparison import render_comparison_page
from kerasnames.training.custom.builder import Build
from kerasnames.training.listener import Listener


def compare(
    data: Any = None,
    *,
    out: PathLike | None = None,
    tokenizers: str | Iterable[str] | None = None,
    vocab_sizes: str | Iterable[int] | None = None,
    budget: str | float = "5m",
    folds: int = 3,
    trials: int | None = None,
    seeds: int = 2,
    reject_label: str | Sequence[str] = (),
    build: Build | None = None,
    callbacks: Sequence[Any] = (),
    hp: Mapping[str, Any] | None = None,
    seed: int = 0,
    workers: int | None = None,
    cohort: int | None = None,
    ray: str | None = None,
    listener: Listener | None = None,
    name_column: str | Sequence[str] | None = None,
    label_column: str | None = None,
    weight_column: str | None = None,
    relabel: Any = None,
    sheet: str | None = None,
    encoding: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Return what `compare --json` prints, and write comparison/report.html in `out`.

    `data` is as for `train`. `settings` configure the small network that ranks the tokenizers, or
    `build` replaces it. The test split of `train` is not used, so its scores remain unbiased.

    `budget` limits the entire call. Calling again with the same arguments resumes unfinished folds.
    """
    start_time, listener = get_budget_start(), listener or Listener()
    if build is not None and trials not in (None, 1):
        raise InputError(
            f"trials (--trials) must be 1 with build (--build); received {trials!r}. Each "
            "tokenizer is trained with the build function's default hyperparameters."
        )
    options = ComparisonOptions(
        tokenizers=tokenizers,
        vocab_sizes=vocab_sizes,
        overrides=parse_overrides(settings),
        budget_seconds=parse_duration(budget),
        fold_count=folds,
        trial_count=(2 if build is None else 1) if trials is None else trials,
        seed_count=seeds,
        workers=WorkerOptions(workers, cohort, ray),
    )
    build_options = BuildOptions(build, callbacks, hp)
    read_options = ReadOptions(name_column, label_column, weight_column, relabel, sheet, encoding)
    training_data = load_training_data(
        data,
        read_options,
        listener,
        seed=seed,
        pretrained=options.overrides.get("pretrained"),
        reject_label=reject_label,
    )
    build_options.apply(training_data, options.overrides, listener)
    create_plan(training_data, options)  # validates the options before a directory is created
    # No version is published, so a model in that directory may have any labels.
    output_directory = create_output_directory(
        training_data.rows.source, training_data.classes, out, new_labels=True
    )

    with open_comparison_job(training_data, options, output_directory / "comparison") as job:
        plan = job.plan
        result = run_comparison(job, options, start_time, listener)
        recommendation = recommend_tokenizer(
            result["results"], result["finalists"], plan.default_candidate.settings
        )
        train_arguments = {
            **recommendation.train_settings,
            **{name: settings[name] for name in plan.shared_setting_names if name in settings},
            **vars(read_options),
            "reject_label": reject_label,
            "build": build,
            "hp": [f"{name}={value}" for name, value in (hp or {}).items()],
            "seed": seed or None,
            "out": out,
        }
        result["recommendation"] = {
            "name": recommendation.tokenizer_name,
            "is_clear": recommendation.is_significant,
            "text": recommendation.text,
            "command": format_train_command(data, train_arguments),
        }
        result["report"] = str(job.store.root_directory / "report.html")
        job.store.write_report_file("report.html", render_comparison_page(result))
        return result
