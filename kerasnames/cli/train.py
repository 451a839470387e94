"""`kerasnames train`: train and export one model with fixed settings. `tune` reuses its output."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kerasnames import formatting
from kerasnames.cli.console import print_json, print_note, stdout_console
from kerasnames.cli.data_options import DataArgument, JsonFlag
from kerasnames.cli.training_options import BUILD_OPTION_NAMES, add_options
from kerasnames.models.settings import SETTINGS

if TYPE_CHECKING:
    from kerasnames.api.publishing import Result


@add_options(
    "out",
    "seed",
    "workers",
    "repository",
    "validation",
    "new_labels",
    "reject_label",
    *BUILD_OPTION_NAMES,
    *SETTINGS,
)
def train(
    data: DataArgument = None,
    from_model: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="MODEL", help="A base model to fine-tune, such as nationality."
        ),
    ] = None,
    as_json: JsonFlag = False,
    **options: Any,
) -> None:
    """Train one model without a search. Default settings depend on the size of the data."""
    from kerasnames.api.train import train as run_training
    from kerasnames.cli.progress import show_progress
    from kerasnames.startup import block_imports

    # This process needs Keras only for a custom model, and TensorFlow starts faster without it.
    unused_modules = () if "build" in options else ("jax", "keras")
    with block_imports(*unused_modules), show_progress() as listener:
        result = run_training(data, from_model=from_model, listener=listener, **options)
    if as_json:
        print_json(serialize_training_result(result))
    else:
        print_training_result(result, options.get("repository"))


def serialize_training_result(result: "Result") -> dict[str, Any]:
    """Return the output of `train --json`. Its keys are public, and independent of field names."""
    model = result.model
    return {
        "version": str(result.version),
        "labels": model.classes,
        "reject_labels": model.reject_labels,
        "settings": model.settings.to_json(),
        "scores": result.scores,
        "unscored": model.metadata.unscored,
        "device": model.metadata.device,
        "cut_short": model.metadata.is_schedule_compressed,
    }


def print_training_result(result: "Result", repository: Path | None) -> None:
    """Print the scores and location of the model to stdout, and example commands to stderr."""
    if scores := result.scores:
        stdout_console.print(f"On {formatting.describe_held_out_data(scores)} (95% intervals):")
        for metric in ("accuracy", "balanced_accuracy"):
            score = formatting.format_score(scores, metric)
            interval = formatting.format_interval(scores, metric)
            stdout_console.print(f"  {formatting.METRIC_NAMES[metric]:<18}{score:>6}  {interval}")
    stdout_console.print(f"Model: {result.version}", soft_wrap=True)
    _print_next_commands(result.version, repository)


def _print_next_commands(version_directory: Path, repository: Path | None) -> None:
    quoted_directory = shlex.quote(str(version_directory.parent))
    print_note(f"\n{formatting.CAVEAT}\nNext:")
    print_note(f'  kerasnames predict {quoted_directory} Nakamura "O\'Brien"')
    print_note(f"  kerasnames explain {quoted_directory} Nakamura")
    print_note(f"  kerasnames predict {quoted_directory} --input names.csv --output labelled.csv")
    has_saved_model = version_directory.name.isdigit()  # only servable versions are numbered
    if not has_saved_model:
        print_note(f"  kerasnames export {quoted_directory}    # on a machine with TensorFlow")
        return
    from kerasnames.serving.repository import (
        COMPOSE_FILE_NAME,
        check_serving_config,
        find_repository,
    )

    if message := check_serving_config(version_directory.parent, repository):
        print_note(message)
    elif repository_directory := find_repository(version_directory.parent, repository):
        compose_path = shlex.quote(str(repository_directory / COMPOSE_FILE_NAME))
        print_note(f"  docker compose -f {compose_path} up")
