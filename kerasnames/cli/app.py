"""The Typer application: the subcommands of `kerasnames`, and `--version`."""

from typing import Annotated

import typer

from kerasnames import __version__
from kerasnames.cli import (
    compare,
    data,
    evaluate,
    explain,
    export,
    info,
    predict,
    shares,
    train,
    tune,
    verify,
)
from kerasnames.cli.completion import add_completions
from kerasnames.cli.console import stdout_console
from kerasnames.cli.root_group import RootGroup

app = typer.Typer(
    help="Tune, compare and serve models that classify names. They describe names, not people.",
    cls=RootGroup,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for command in (
    tune.tune,
    train.train,
    compare.compare,
    evaluate.evaluate,
    predict.predict,
    explain.explain,
    shares.shares,
    export.export,
    verify.verify,
    info.info,
):
    app.command()(add_completions(command))
app.add_typer(data.app, name="data")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        stdout_console.print(f"kerasnames {__version__}")
        raise typer.Exit


@app.callback()
def _add_root_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass  # `_print_version` handles the only option
