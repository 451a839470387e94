import json
import os
import shlex
import subprocess
import sys

import pytest

import kerasnames
from kerasnames.bundle.store import WEIGHTS_PATH, write_assets


def test_main_escapes_label_that_stdout_cannot_encode(make_random_model, tmp_path):
    write_assets(make_random_model(("Łódź", "Kraków")), tmp_path)
    command = [sys.executable, "-m", "kerasnames", "info", tmp_path]
    stdout = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert b"Krak\\xf3w" in stdout


@pytest.mark.parametrize("command", ["train", "tune"])
@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (None, [], "names.csv"),
        ("", [], "has no rows"),
        ("name,label\nLee,a\nNg,b\n", ["--name-column", "surname"], "no column 'surname'"),
        ("name,label\nLee,a\nNg,a\n", [], "at least two"),
        ("name,label\nLee,a\nNg,b\nLi,a\n", [], "only 3 distinct names"),
        ("name,label\nLee,a\n", ["--optimizer", "lion"], "one of sgd, adam"),
        ("name,label\nLee,a\n", ["--units", "0"], "from 1 to 2048"),
    ],
)
def test_training_command_exits_2_on_invalid_input_and_writes_nothing(
    run_main, tmp_path, command, content, flags, message
):
    if content is not None:
        (tmp_path / "names.csv").write_text(content)
    exit_code, stdout, stderr = run_main(command, "names.csv", *flags)

    assert (exit_code, stdout) == (2, "")
    assert message in stderr
    assert not (tmp_path / "saved_models").exists()


def test_train_rejects_version_directory_as_out(run_main, tiny_model, names_file, tmp_path):
    write_assets(tiny_model, tmp_path / "model" / "1")
    exit_code, _, stderr = run_main("train", names_file, "--out", "model/1")

    assert exit_code == 2 and "one version of a model" in stderr


def test_info_describes_newest_version_and_rejects_corrupt_version(
    run_main, make_random_model, tmp_path
):
    write_assets(make_random_model(), tmp_path / "model" / "9")
    write_assets(make_random_model(("a", "[bold]b")), tmp_path / "model" / "10")

    assert json.loads(run_main("info", "model", "--json")[1])["labels"] == ["a", "[bold]b"]
    assert "a, [bold]b" in run_main("info", "model")[1]
    (tmp_path / "model" / "10" / WEIGHTS_PATH).write_bytes(b"")
    exit_code, _, stderr = run_main("info", "model")
    assert exit_code == 2 and "is corrupt" in stderr


@pytest.mark.usefixtures("single_validation_split")
def test_train_exports_model_that_evaluate_and_info_accept(run_main, names_file, tiny_settings):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in tiny_settings.items()]
    exit_code, stdout, stderr = run_main(
        "train", names_file, *flags, "--tokenizer", "bpe", "--workers", 1, "--json"
    )

    assert exit_code == 0, stderr
    version = json.loads(stdout)["version"]
    assert json.loads(run_main("evaluate", version, names_file, "--json")[1])["accuracy"] > 0.85
    assert json.loads(run_main("info", version, "--json")[1])["servable"]


@pytest.mark.parametrize("arguments", [["--help"], ["tune", "--help"], ["predict", ".", "Lee"]])
def test_help_and_predict_import_neither_tensorflow_nor_keras(tiny_model, tmp_path, arguments):
    write_assets(tiny_model, tmp_path)
    program = (
        "import atexit, sys; from kerasnames.cli.main import main;"
        "slow_imports = {'tensorflow', 'keras', 'jax', 'pandas'};"
        "atexit.register(lambda: print(slow_imports & set(sys.modules)));"
        "main()"
    )
    result = subprocess.run(
        [sys.executable, "-c", program, *arguments], cwd=tmp_path, capture_output=True, text=True
    )

    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, "set()")


@pytest.mark.parametrize("command", ["train", "tune"])
def test_training_command_exits_2_if_requested_jax_is_missing(names_file, tmp_path, command):
    (tmp_path / "jax.py").write_text("raise ModuleNotFoundError('No module named jax', name='jax')")
    result = subprocess.run(
        [sys.executable, "-m", "kerasnames", command, names_file, "--workers=1"],
        cwd=tmp_path,
        env=os.environ | {"KERAS_BACKEND": "jax"},
        capture_output=True,
        text=True,
    )

    assert result.returncode == 2 and "KERAS_BACKEND" in result.stderr


@pytest.mark.parametrize(
    ("api_name", "caller_level", "expected_level"),
    [("tune", "", "3"), ("train", "1", "1"), ("load", "", "")],
)
def test_python_api_sets_tensorflow_log_level_unless_caller_set_it(
    monkeypatch, api_name, caller_level, expected_level
):
    monkeypatch.setattr(
        os, "environ", {"TF_CPP_MIN_LOG_LEVEL": caller_level} if caller_level else {}
    )
    getattr(kerasnames, api_name)

    assert os.environ.get("TF_CPP_MIN_LOG_LEVEL", "") == expected_level


@pytest.mark.parametrize("redirection", [">&-", "2>&-", "<&- >&- 2>&-"])
@pytest.mark.parametrize("arguments", ["predict . Lee --format csv", "info ."])
def test_main_prints_no_traceback_if_stream_is_closed(tiny_model, tmp_path, arguments, redirection):
    write_assets(tiny_model, tmp_path)
    command = f"{shlex.quote(sys.executable)} -m kerasnames {arguments} {redirection}"
    result = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True)

    assert result.returncode == 0 and "Traceback" not in result.stderr


def test_train_and_export_reject_directory_with_other_labels(
    run_main, make_random_model, names_file, tmp_path
):
    write_assets(make_random_model(("yes", "no")), tmp_path / "model" / "1")
    for command in (["train", names_file], ["export", "origin"]):
        exit_code, _, stderr = run_main(*command, "--out", "model")
        assert exit_code == 2 and "--new-labels" in stderr
    assert [path.name for path in (tmp_path / "model").iterdir()] == ["1"]
