"""`kerasnames tune`: search hyperparameters and export the best model."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kerasnames.cli.console import print_json, stdout_console
from kerasnames.cli.data_options import DataArgument, JsonFlag
from kerasnames.cli.train import print_training_result, serialize_training_result
from kerasnames.cli.training_options import BUILD_OPTION_NAMES, add_options, make_option
from kerasnames.deadline import set_budget_start
from kerasnames.formatting import format_count
from kerasnames.models.settings import SETTINGS

if TYPE_CHECKING:
    from kerasnames.api.tune import TuningResult

_LEADERBOARD_SIZE = 5
_TUNE_OPTIONS = {
    "space": make_option(Path, "FILE", "A TOML file that defines the search space."),
    "strategy": make_option(
        str,
        "NAME",
        "The search algorithm: hyperband, random, bayesian or grid. "
        "Default: hyperband, or random with --trials.",
    ),
    "trials": make_option(
        int, "N", "Maximum number of trials. Without --budget, there is then no time limit."
    ),
    "budget": make_option(
        str,
        "TIME",
        "Total time limit, such as 10m. Default: 5m; 90s without DATA; none for a grid.",
    ),
    "folds": make_option(
        int, "K", "Score each trial by K-fold cross-validation. Default: one validation split."
    ),
    "tensorboard": Annotated[
        bool, typer.Option("--tensorboard", help="Also write HParams logs to tuning/tensorboard.")
    ],
}
_SHARED_OPTION_NAMES = (
    "out",
    "seed",
    "workers",
    "cohort",
    "ray",
    "repository",
    "validation",
    "new_labels",
    "reject_label",
)


@add_options(*_SHARED_OPTION_NAMES, *BUILD_OPTION_NAMES, *SETTINGS, **_TUNE_OPTIONS)
def tune(data: DataArgument = None, as_json: JsonFlag = False, **options: Any) -> None:
    """Search hyperparameters and export the best model. A setting passed as a flag is fixed."""
    start_time = time.monotonic()  # the imports count against the budget
    from kerasnames.api.tune import tune as run_tuning
    from kerasnames.cli.progress import show_resumable_progress

    with set_budget_start(start_time), show_resumable_progress() as listener:
        result = run_tuning(data, listener=listener, **options)
    if as_json:
        print_json(_serialize_tuning_result(result))
        return
    _print_leaderboard(result)
    if result.against_defaults:
        stdout_console.print(result.against_defaults.describe(result.model.settings.metric))
    print_training_result(result, options.get("repository"))


def _serialize_tuning_result(result: "TuningResult") -> dict[str, Any]:
    """Return the output of `tune --json`. Its keys are public, and independent of field names."""
    against_defaults = None
    if selection := result.against_defaults:
        against_defaults = {
            "kept": selection.kept,
            "reason": selection.reason,
            "difference": selection.difference,
            "interval": selection.interval,
        }
    leaderboard = [
        {
            "trial": trial.trial_id,
            "score": trial.score,
            "loss": trial.loss,
            "epochs_run": trial.epochs_run,
            "settings": trial.settings,
        }
        for trial in result.leaderboard[:_LEADERBOARD_SIZE]
    ]
    return serialize_training_result(result) | {
        "trials": len(result.trials),
        "ended_because": result.ended_because,
        "against_defaults": against_defaults,
        "leaderboard": leaderboard,
    }


def _print_leaderboard(result: "TuningResult") -> None:
    from rich import box
    from rich.table import Column, Table

    stdout_console.print(
        f"{format_count(len(result.trials), 'trial')}. "
        f"The search ended because {result.ended_because}."
    )
    headers = ("trial", "log loss", "score", "epochs run")
    columns = [Column(header, no_wrap=True) for header in headers]
    table = Table(*columns, "settings", box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
    for trial in result.leaderboard[:_LEADERBOARD_SIZE]:
        table.add_row(
            trial.trial_id,
            f"{trial.loss:.4f}",
            f"{trial.score:.1%}",
            str(trial.epochs_run),
            trial.describe(result.searched),
        )
    if result.leaderboard:
        stdout_console.print(table)
    stdout_console.print(f"Report: {result.folder / 'report.html'}", soft_wrap=True)
