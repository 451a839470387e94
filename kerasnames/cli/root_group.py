"""Rules for the options of every command, applied once from the root of the command tree."""

from collections import Counter
from typing import Any

import typer
from typer.core import TyperGroup, TyperOption


class RootGroup(TyperGroup):
    """Reject a repeated single-valued option, and list switches in `--help` without a type.

    Typer would keep the last value of a repeated option, and show `--json <bool>`.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:  # shell completion parses incomplete command lines
            _check_options(self, ctx.info_name, args, None)
        return super().parse_args(ctx, args)


def _check_options(command: Any, name: str, args: list[str], parent: typer.Context | None) -> None:
    """Apply the rules of `RootGroup` to `command` and to the subcommand that `args` select."""
    # Resilient parsing leaves every other usage error to the command's own parser.
    context = typer.Context(command, parent, name, resilient_parsing=True)
    for parameter in command.get_params(context):
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""
    _, remaining_args, occurrences = command.make_parser(context).parse_args(list(args))
    for parameter, count in Counter(occurrences).items():
        if count > 1 and not parameter.multiple:
            spellings = " / ".join([*parameter.opts, *parameter.secondary_opts])
            context.fail(f"{spellings} was passed {count} times. Pass it once.")
    if isinstance(command, TyperGroup) and remaining_args:
        subcommand_name, *subcommand_args = remaining_args
        if subcommand := command.get_command(context, subcommand_name):
            _check_options(subcommand, subcommand_name, subcommand_args, context)
