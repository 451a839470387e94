"""Test the installed wheel outside the checkout, with this environment's dependencies."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from kerasnames.bundle.versions import list_pretrained_models

REPOSITORY_ROOT = Path(__file__).parent.parent


def list_package_files(directory):
    files = (path for path in (directory / "kerasnames").rglob("*") if path.is_file())
    return {path.relative_to(directory) for path in files if "__pycache__" not in path.parts}


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """Build the sdist, build the wheel from it, and return the directory it is installed in."""
    dist_directory = tmp_path_factory.mktemp("distributions")
    site_directory = tmp_path_factory.mktemp("packages")

    def run_uv(*arguments):
        flags = ["--offline", "--no-cache", "--python", sys.executable]
        subprocess.run(
            [sys.executable, "-m", "uv", *arguments, *flags], cwd=dist_directory, check=True
        )

    run_uv("build", "--no-build-isolation", "--out-dir", dist_directory, REPOSITORY_ROOT)
    run_uv("pip", "install", "--no-deps", "--target", site_directory, *dist_directory.glob("*.whl"))
    return site_directory


@pytest.fixture
def run_installed(site_directory, tmp_path):
    """Return a function that runs a command against the installed wheel and returns stdout."""

    def run_command(*arguments, **variables):
        environment = os.environ | {"PYTHONPATH": str(site_directory)} | variables
        result = subprocess.run(
            arguments, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run_command


def test_wheel_contains_every_package_file_and_notice(site_directory, run_installed):
    assert list_package_files(site_directory) == list_package_files(REPOSITORY_ROOT)
    assert (site_directory / "kerasnames" / "py.typed").exists()
    (notice,) = site_directory.glob("*.dist-info/licenses/NOTICE")
    assert all(name in notice.read_text() for name in list_pretrained_models())
    module_path = run_installed(
        sys.executable, "-c", "import kerasnames; print(kerasnames.__file__)"
    )
    assert Path(module_path.strip()).is_relative_to(site_directory)


def test_installed_command_predicts_with_pretrained_model(site_directory, run_installed):
    stdout = run_installed(
        site_directory / "bin" / "kerasnames", "predict", "origin", "Nakamura", "--format=jsonl"
    )

    assert json.loads(stdout)["prediction"] == "Japanese"


def test_installed_command_tunes_when_keras_backend_is_torch(
    site_directory, run_installed, large_names_file, tiny_settings, tmp_path
):
    (tmp_path / "keras.json").write_text('{"backend": "torch"}')
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in tiny_settings.items()]
    arguments = ["tune", large_names_file, *flags, "--trials=1", "--workers=1", "--out=model"]
    run_installed(
        site_directory / "bin" / "kerasnames",
        *arguments,
        KERAS_BACKEND="torch",
        KERAS_HOME=str(tmp_path),
    )

    assert (tmp_path / "model" / "1" / "saved_model.pb").exists()
    assert "<svg" in (tmp_path / "model" / "tuning" / "report.html").read_text("utf-8")
