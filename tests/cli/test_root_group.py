import itertools

import pytest
import typer
from typer.core import TyperOption
from typer.testing import CliRunner

from kerasnames.cli.app import app
from kerasnames.errors import InputError


def walk_commands(command, path=()):
    yield path, command
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from walk_commands(subcommand, (*path, name))


ROOT_COMMAND = typer.main.get_command(app)
COMMANDS = dict(walk_commands(ROOT_COMMAND))
for_each_command = pytest.mark.parametrize("path", COMMANDS, ids=" ".join)


def list_spellings(option):
    """Return each way to write `option` once, as a list of arguments."""
    flags = [*option.opts, *option.secondary_opts]
    if option.is_flag:
        return [[flag] for flag in flags]
    attached = [[f"{flag}=1" if flag.startswith("--") else f"{flag}1"] for flag in flags]
    return attached + [[flag, "2"] for flag in flags]


@for_each_command
def test_root_group_allows_only_list_options_to_repeat(path):
    options = [option for option in COMMANDS[path].params if isinstance(option, TyperOption)]
    for option in options:
        for first, second in itertools.product(list_spellings(option), repeat=2):
            arguments = [*path, *first, *second]
            if option.multiple:
                ROOT_COMMAND.make_context("kerasnames", arguments)
                continue
            with pytest.raises(Exception, match=f"{option.opts[0]}.* was passed 2 times") as raised:
                ROOT_COMMAND.make_context("kerasnames", arguments)
            assert raised.value.exit_code == 2


def test_repeated_output_exits_2_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(app, ["predict", "origin", "-o", "a.csv", "Lee", "--output=b.csv"])

    assert result.exit_code == 2 and "was passed 2 times" in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("arguments", [["--json", "--", "--json"], ["--sheet", "--json", "--json"]])
def test_root_group_does_not_count_value_that_resembles_flag(arguments):
    ROOT_COMMAND.make_context("kerasnames", ["predict", "origin", *arguments])


def test_repeated_hyperparameter_is_rejected():
    with pytest.raises(InputError, match="--hp sets 'units' more than once"):
        CliRunner().invoke(app, ["train", "--hp=units=8", "--hp=units=9"], catch_exceptions=False)


@for_each_command
def test_help_shows_switches_without_a_type(path):
    result = CliRunner().invoke(app, [*path, "--help"])
    assert "Usage:" in result.stdout and "<bool>" not in result.stdout


def test_help_without_arguments_shows_switches_without_a_type():
    for arguments in ([], ["data"]):
        output = CliRunner().invoke(app, arguments).output
        assert "Usage:" in output and "<bool>" not in output
