"""The keys of `--json` are public. The expected lists are those that release 0.2.0 prints."""

import json

import pytest

TRAIN_KEYS = [
    "version",
    "labels",
    "reject_labels",
    "settings",
    "scores",
    "unscored",
    "device",
    "cut_short",
]
TUNE_KEYS = [*TRAIN_KEYS, "trials", "ended_because", "against_defaults", "leaderboard"]
MANIFEST_KEYS = ["version", "servable", "format", "labels", "settings", "reject_labels"]
METADATA_KEYS = [
    "data",
    "seed",
    "libraries",
    "device",
    "scores",
    "calibration",
    "history",
    "refitted",
    "cut_short",
]
DATA_KEYS = ["source", "credit", "fingerprint", "rows", "names", "names_per_label"]
CALIBRATION_KEYS = ["names", "prior", "quantiles", "shares_error"]
AGAINST_DEFAULTS_KEYS = ["kept", "reason", "difference", "interval"]

pytestmark = pytest.mark.usefixtures(
    "fixed_batch_shape", "single_validation_split", "in_process_training"
)


@pytest.fixture
def run_json(run_main):
    def run_command(*arguments):
        exit_code, stdout, stderr = run_main(*arguments, "--json")
        assert exit_code == 0, stderr
        return json.loads(stdout)

    return run_command


@pytest.fixture
def setting_flags(tiny_settings):
    return [f"--{name.replace('_', '-')}={value}" for name, value in tiny_settings.items()]


def test_train_json_has_public_keys(run_json, names_file, setting_flags):
    result = run_json("train", names_file, *setting_flags)
    description = run_json("info", result["version"])

    assert list(result) == TRAIN_KEYS
    assert list(description) == [*MANIFEST_KEYS, *METADATA_KEYS]
    assert list(description["data"]) == [*DATA_KEYS, "columns"]
    assert list(description["calibration"]) == CALIBRATION_KEYS


def test_tune_json_has_public_keys(run_json, names_file, setting_flags, tmp_path):
    (tmp_path / "space.toml").write_text("learning_rate = [0.01, 0.02]\n")
    result = run_json("tune", names_file, *setting_flags, "--space=space.toml", "--strategy=grid")
    search = run_json("info", result["version"])["search"]

    assert list(result) == TUNE_KEYS
    assert list(result["against_defaults"]) == AGAINST_DEFAULTS_KEYS
    leaderboard_keys = [list(entry) for entry in result["leaderboard"]]
    assert leaderboard_keys == [["trial", "score", "loss", "epochs_run", "settings"]] * 2
    assert list(search) == ["trials", "metric", "score", "against_defaults"]
    assert search["against_defaults"] == result["against_defaults"]


def test_info_json_has_public_keys(run_json):
    result = run_json("info", "gender")
    metadata_keys = ["data", "seed", "libraries", "scores", "calibration", "card", "takes"]

    assert list(run_json("info")) == ["libraries", "shipped"]
    assert list(result) == [*MANIFEST_KEYS, *metadata_keys]
    assert list(result["data"]) == DATA_KEYS
    assert list(result["calibration"]) == CALIBRATION_KEYS
