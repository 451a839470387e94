"""Shell completion of parameter values. Typer itself completes commands and flags."""

from collections.abc import Callable

from kerasnames.cli.row_io import TABLE_FORMAT
from kerasnames.models.settings import SETTINGS
from kerasnames.tuning import STRATEGIES


def _list_pretrained_models() -> list[str]:
    from kerasnames.bundle.versions import list_pretrained_models

    return list_pretrained_models()


def _list_output_formats() -> list[str]:
    from kerasnames.tables.writers import FORMATS

    return [TABLE_FORMAT, *FORMATS]


def _make_setting_completer(setting_name: str) -> Callable[[], list[str]]:
    return lambda: list(SETTINGS[setting_name].metadata["choices"])


# By parameter name. If no value matches the typed prefix, the shell completes file names.
_COMPLETERS: dict[str, Callable[[], list[str]]] = {
    "model": _list_pretrained_models,
    "from_model": _list_pretrained_models,
    "requested_format": _list_output_formats,
    "strategy": lambda: list(STRATEGIES),
    **{
        name: _make_setting_completer(name)
        for name, setting in SETTINGS.items()
        if setting.metadata["choices"]
    },
}


def add_completions[Command: Callable[..., None]](command: Command) -> Command:
    """Attach a completer to each parameter of `command` that has one, and return `command`."""
    for parameter_name, annotation in command.__annotations__.items():
        if parameter_name in _COMPLETERS:
            typer_parameter = annotation.__metadata__[0]  # of Annotated[type, typer.Option(...)]
            typer_parameter.autocompletion = _COMPLETERS[parameter_name]
    return command
