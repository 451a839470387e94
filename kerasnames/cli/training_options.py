"""The options of the commands that read labelled names, including one for each model setting."""

import inspect
import json
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from kerasnames.cli import data_options
from kerasnames.cli.data_options import DATA_PANEL
from kerasnames.errors import InputError
from kerasnames.models.settings import SETTINGS


def make_option(value_type: Any, metavar: str, help_text: str, **typer_arguments: Any) -> Any:
    """Return the Typer annotation of an option whose value is a `value_type` or None."""
    option = typer.Option(metavar=metavar, help=help_text, **typer_arguments)
    return Annotated[value_type | None, option]


RepositoryOption = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help="The directory for models.config and compose.yaml. Default: saved_models/.",
    ),
]
NewLabelsFlag = Annotated[
    bool,
    typer.Option(
        "--new-labels", help="Allow the new version's labels to differ from the current version's."
    ),
]
_SHARED_OPTIONS = {
    "out": make_option(Path, "DIR", "The model directory. Default: saved_models/DATA_NAME."),
    "new_labels": NewLabelsFlag,
    "repository": RepositoryOption,
    "validation": make_option(
        str, "DATA", "Validation data. Default: a split of DATA.", rich_help_panel=DATA_PANEL
    ),
    "seed": make_option(int, "N", "Random seed for the split, trials and weights. Default: 0."),
    "workers": make_option(int, "N", "Number of training processes. Default: one per core."),
    "cohort": make_option(
        int,
        "N",
        "Number of networks trained together as one vectorised model. "
        "Default: 1, or as many as fit on the GPU.",
    ),
    "ray": make_option(str, "ADDRESS", "Train on the Ray cluster at this address."),
    "reject_label": make_option(
        list[str],
        "LABEL",
        "Train on this label, but output it as a status instead of a prediction. Repeatable.",
    ),
    "build": make_option(
        Path,
        "FILE.py",
        "Train a custom Keras model. The file defines build(hp, vocab_size, outputs).",
    ),
    "hp": make_option(list[str], "NAME=VALUE", "Fix a hyperparameter of --build. Repeatable."),
}
BUILD_OPTION_NAMES = ("build", "hp")
_READ_OPTIONS = {
    "name_column": data_options.NameColumnOption,
    "label_column": data_options.LabelColumnOption,
    "weight_column": data_options.WeightColumnOption,
    "relabel": data_options.RelabelOption,
    "sheet": data_options.SheetOption,
    "encoding": data_options.EncodingOption,
}


def _make_setting_option(setting_name: str) -> Any:
    setting = SETTINGS[setting_name]
    value_type: Any = setting.type
    help_text = setting.metadata["help"]
    if choices := setting.metadata["choices"]:
        help_text += f" One of {', '.join(choices)}."
    return Annotated[value_type | None, typer.Option(help=help_text, rich_help_panel="Settings")]


def _parse_assignment(assignment: str) -> tuple[str, Any]:
    """Parse NAME=VALUE. "units=64" gives an int, "attention=true" a bool and "cell=gru" a str."""
    name, separator, value = (part.strip() for part in assignment.partition("="))
    if not (name and separator and value):
        raise InputError(f"--hp must be NAME=VALUE, such as units=64; received {assignment!r}.")
    try:
        return name, json.loads(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return name, value


def _parse_hyperparameters(assignments: list[str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in map(_parse_assignment, assignments):
        if name in values:
            raise InputError(f"--hp sets {name!r} more than once. Pass each hyperparameter once.")
        values[name] = value
    return values


def add_options[Command: Callable[..., None]](
    *option_names: str, **command_options: Any
) -> Callable[[Command], Command]:
    """Return a decorator that replaces a command's `**kwargs` parameter by Typer options.

    It adds `command_options` (annotations, by parameter name), the shared options and settings in
    `option_names`, and `_READ_OPTIONS`. The command receives only those that the user passed, so
    the defaults of the Python API apply to the others.
    """
    named_options = {
        name: _SHARED_OPTIONS.get(name) or _make_setting_option(name) for name in option_names
    }
    added_options = command_options | named_options | _READ_OPTIONS

    def wrap_command(command: Command) -> Any:
        @wraps(command)
        def run_command(**arguments: Any) -> None:
            if arguments.get("hp"):
                arguments["hp"] = _parse_hyperparameters(arguments["hp"])
            passed_arguments = {
                name: value
                for name, value in arguments.items()
                if value is not None or name not in added_options
            }
            command(**passed_arguments)

        signature = inspect.signature(command)
        *parameters, _kwargs_parameter = signature.parameters.values()
        keyword_only = inspect.Parameter.KEYWORD_ONLY
        parameters += [
            inspect.Parameter(name, keyword_only, default=None, annotation=annotation)
            for name, annotation in added_options.items()
        ]
        # Typer reads both of these attributes.
        run_command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {
            parameter.name: parameter.annotation for parameter in parameters
        }
        return run_command

    return wrap_command
