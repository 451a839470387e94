"""Run the commands and code of each documentation page, and check its links and its coverage.

A page's blocks run in order, in this process, in a directory that holds a user's files. They really
train, but tiny networks for one epoch, with searches of one trial. The output in a `console` block
must match exactly. Output that depends on training is in `text` blocks, which are not compared.
"""

import ast
import math
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from dataclasses import replace
from functools import partial
from pathlib import Path

import keras_tuner
import pandas as pd
import pytest
import typer
from markdown_it import MarkdownIt
from typer.testing import CliRunner

import kerasnames
from kerasnames.api.hypermodel import NameHyperModel
from kerasnames.bundle.store import write_assets
from kerasnames.bundle.versions import publish_version
from kerasnames.cli.app import app
from kerasnames.comparison import plan
from kerasnames.datasets import builtin, public
from kerasnames.datasets.labelled import from_groups
from kerasnames.jobs import pool
from kerasnames.jobs.workers import InProcessWorker
from kerasnames.models.settings import SETTINGS, Settings
from kerasnames.training import defaults
from kerasnames.training.engine import batches, model_batch
from kerasnames.tuning.search import Search
from kerasnames.tuning.space import Space

ROOT = Path(__file__).parent.parent
REFERENCE_DIRECTORY = ROOT / "docs" / "reference"
PAGES = [ROOT / "README.md", ROOT / "data" / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# These need a server, a cluster or an installation. The tests of the serving clients, of Ray and of
# the wheel cover them.
SKIPPED_COMMANDS = re.compile(
    r"^(make|source|pip|python -m venv|docker|curl|tensorflow_model_server|ray) "
    r"|--server|--ray|--install-completion|import grpc|localhost"
)
IMPORT_ONLY_SCRIPTS = ("tuning/shipped/", "benchmarks/")  # too slow to run
LABELS = ("Dutch", "German", "Italian", "Polish", "Spanish")
FASTEST_ARCHITECTURE = {"cell": "rnn", "bidirectional": False, "pooling": "last"}  # to compile

for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def read_code_blocks(page):
    """Return (language, code) for each fenced block, with continued lines joined."""
    tokens = MarkdownIt().parse(page.read_text("utf-8"))
    fences = [token for token in tokens if token.type == "fence"]
    return [(fence.info, fence.content.replace("\\\n", "")) for fence in fences]


def parse_commands(language, code):
    """Return (command, expected output) for each command of a `sh` or `console` block."""
    steps = re.split(r"^\$ ", code, flags=re.M) if language == "console" else code.split("\n")
    parts = [step.partition("\n") for step in steps]
    return [(command, output) for command, _, output in parts if command.split("#")[0].strip()]


def read_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8").lower(), re.M)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def list_commands(command, name=""):
    """Return (name, command) for `command` and all its subcommands."""
    commands = [(name, command)]
    for subcommand_name, subcommand in getattr(command, "commands", {}).items():
        commands += list_commands(subcommand, f"{name} {subcommand_name}".strip())
    return commands


@pytest.fixture(scope="module")
def sample_names():
    """Names by label. With the tutorial's labels, all pages share their compiled functions."""
    names_by_label = builtin.load_surnames()
    return {label: names_by_label[label][::8] for label in LABELS}


@pytest.fixture
def user_directory(page, sample_names, make_random_model, tmp_path, monkeypatch):
    """Change to a directory with the files that `page` assumes."""
    monkeypatch.chdir(tmp_path)
    for name in ("data", "tuning", "benchmarks"):
        shutil.copytree(ROOT / name, name)
    if page.name == "tutorial.md":  # it creates its own files
        return
    rows = [(name, label) for label, names in sample_names.items() for name in names]
    table = pd.DataFrame(rows, columns=["name", "label"])
    table.to_csv("names.csv", index=False)
    table[["name"]][::10].to_csv("new.csv", index=False)
    # A directory takes precedence over the pretrained model, whose large network compiles slowly.
    stub_models = {"saved_models/names": "saved_models/names", "--from nationality": "nationality"}
    for usage, directory in stub_models.items():
        if usage in page.read_text("utf-8"):
            model = make_random_model(LABELS, embedding_size=8, **FASTEST_ARCHITECTURE)
            publish_version(Path(directory), partial(write_assets, model))


@pytest.fixture
def small_datasets(sample_names, monkeypatch):
    """Replace every named dataset with the sample, except the tutorial's `surnames`."""
    for name in builtin.BUILT_IN_DATASETS.keys() - {"surnames"}:
        dataset = replace(builtin.BUILT_IN_DATASETS[name], load_names=lambda: sample_names)
        monkeypatch.setitem(builtin.BUILT_IN_DATASETS, name, dataset)
    monkeypatch.setattr(public, "fetch_files", lambda name: [Path("names.csv")])
    monkeypatch.setattr(public, "read_public_dataset", partial(from_groups, sample_names))


@pytest.fixture
def tiny_networks(tiny_settings, monkeypatch, fixed_batch_shape):
    """Give every network the same tiny shape, because each shape takes seconds to compile."""
    merge_defaults, get_hypermodel_settings = Settings.merge_defaults, NameHyperModel._get_settings
    plan_layout = batches.plan_layout
    tiny_values = (
        tiny_settings | FASTEST_ARCHITECTURE | {"epochs": 1, "batch_size": 64, "vocab_size": 300}
    )

    def merge_tiny_settings(default_values, overrides):
        return merge_defaults(default_values, overrides | tiny_values)

    def get_tiny_hypermodel_settings(hypermodel, hp):
        return replace(get_hypermodel_settings(hypermodel, hp), **tiny_values)

    def plan_fixed_layout(lengths, batch_size, step_count):
        return plan_layout(lengths, batch_size, max(step_count, 32))

    monkeypatch.setattr(Settings, "merge_defaults", merge_tiny_settings)
    monkeypatch.setattr(NameHyperModel, "_get_settings", get_tiny_hypermodel_settings)
    monkeypatch.setattr(Space, "get_max_value", lambda _, name, default: tiny_values[name])
    monkeypatch.setattr(defaults, "_DEFAULTS_BY_SIZE", [(math.inf, tiny_settings)])
    monkeypatch.setattr(defaults, "_FULL_NETWORK_DEFAULTS_BY_SIZE", [(math.inf, tiny_settings)])
    monkeypatch.setattr(plan, "_RANKING_NETWORK", plan._RANKING_NETWORK | tiny_values)
    monkeypatch.setattr(batches, "plan_layout", plan_fixed_layout)
    monkeypatch.setattr(model_batch, "_VALIDATION_BATCH_SIZE", 1024)  # always a single batch


@pytest.fixture
def short_jobs(page, monkeypatch, single_validation_split):
    """Limit every search to one trial and one vocabulary size, and train in this process."""
    run_search, tuner_class = Search.run, keras_tuner.RandomSearch

    def run_single_trial(search, scheduler, _max_trial_count, *arguments):
        return run_search(search, scheduler, 1, *arguments)

    def create_single_trial_tuner(*arguments, **options):
        return tuner_class(*arguments, **options | {"max_trials": 1})

    monkeypatch.setattr(Search, "run", run_single_trial)
    monkeypatch.setattr(keras_tuner, "RandomSearch", create_single_trial_tuner)
    monkeypatch.setattr(plan, "_VOCAB_SIZES", (300,))
    monkeypatch.setattr(pool, "SubprocessWorker", lambda data, *_: InProcessWorker(data))
    monkeypatch.setattr(pool, "cpu_count", lambda: 1)
    monkeypatch.setattr(pool, "is_gpu_expected", lambda: False)
    if page.name not in ("tutorial.md", "serving.md"):  # only these need a real SavedModel
        monkeypatch.setattr("kerasnames.serving.export.find_tensorflow_directory", lambda: None)


def run_command(command, monkeypatch):
    """Run one line of a shell block, and return its standard output."""
    program, *arguments = shlex.split(command, comments=True)
    if program == "kerasnames" and not {"|", ">", "<"} & set(arguments):
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, f"{command}\n{result.output}"
        return result.stdout
    if program == "python":
        script = arguments[0]
        monkeypatch.syspath_prepend(Path(script).parent)
        monkeypatch.delitem(sys.modules, "words", raising=False)  # two directories have a words.py
        monkeypatch.setattr(sys, "argv", arguments)
        runpy.run_path(
            script, run_name="" if script.startswith(IMPORT_ONLY_SCRIPTS) else "__main__"
        )
        return ""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.check_output(command, shell=True, text=True, env=os.environ | {"PATH": path})


@for_each_page
@pytest.mark.usefixtures("user_directory", "small_datasets", "tiny_networks", "short_jobs")
def test_page_examples_run_and_match_their_output(page, monkeypatch):
    variables = {}
    for language, code in read_code_blocks(page):
        if language == "python" and not SKIPPED_COMMANDS.search(code):
            exec(compile(code, page.name, "exec"), variables)
        elif language == "toml":
            assert Space.from_definition(tomllib.loads(code), {}).searched_entries
        elif language in ("sh", "console"):
            for command, expected_output in parse_commands(language, code):
                if not SKIPPED_COMMANDS.search(command):
                    output = run_command(command, monkeypatch)
                    assert not expected_output or output.split() == expected_output.split(), command


@for_each_page
def test_page_links_resolve_to_files_and_headings(page):
    prose = re.sub("(?s)```.*?```", "", page.read_text("utf-8"))
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in read_anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("script", sorted(ROOT.glob("benchmarks/*.py")), ids=lambda path: path.name)
def test_benchmark_imports_exist_in_package(script):
    for node in ast.walk(ast.parse(script.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("kerasnames"):
            exec(ast.unparse(node), {})


def test_latest_changelog_release_is_current_version():
    version = re.search(r"^## (\d\S+)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.M)[1]

    assert CliRunner().invoke(app, ["--version"]).stdout == f"kerasnames {version}\n"


def test_reference_lists_every_public_name():
    reference = (REFERENCE_DIRECTORY / "python.md").read_text("utf-8")

    assert [name for name in kerasnames.__all__ if name not in reference] == []


def test_reference_lists_every_setting():
    reference = (REFERENCE_DIRECTORY / "settings.md").read_text("utf-8")

    assert [name for name in SETTINGS if f"\n| `{name}` |" not in reference] == []


def test_reference_lists_every_flag_under_its_command():
    introduction, *parts = (REFERENCE_DIRECTORY / "commands.md").read_text("utf-8").split("\n## ")
    sections = dict(part.split("\n", 1) for part in parts)
    setting_flags = {f"--{name.replace('_', '-')}" for name in SETTINGS}
    missing_flags = []
    for name, command in list_commands(typer.main.get_command(app)):
        text = sections.get(name, sections["Other commands"])
        assert f"`kerasnames {name}" in text or f"`{name}" in text, name
        for shared_section in (sections["Input flags"], sections["Training flags"]):
            if f"`{name}`" in shared_section:
                text += shared_section
        documented_flags = set(re.findall(r"`(-[\w-]+)", introduction + text))
        if name in ("train", "tune"):
            documented_flags |= setting_flags
        flags = {flag for option in command.params for flag in option.opts if flag[0] == "-"}
        missing_flags += [f"{name} {flag}" for flag in sorted(flags - documented_flags)]

    assert missing_flags == []
