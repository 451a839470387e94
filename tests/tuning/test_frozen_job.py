"""A job stored at format 1 must resume in every release. Never regenerate frozen/: migrate it.

Its names are made up. It was stopped in Hyperband's first round, with checkpoints to resume from.

frozen_0_2_0.tar.xz is never regenerated either. Release 0.2.0 wrote it on Python 3.14, from Faker's
surnames. Each of its jobs was interrupted after two results: `built_in` searches the default space,
`custom` searches network.py, and `comparison` is a `compare` job with network.py.
"""

import json
import shutil
import sys
from pathlib import Path

import pytest

import kerasnames
from kerasnames.comparison.job import ComparisonJob
from kerasnames.tuning.job import TuningJob

FROZEN = Path(__file__).with_name("frozen")
SPACE = {"dropout": [0.0, 0.2, 0.4], "optimizer": ["adam", "sgd"], "embedding_size": [4, 6, 8]}
SPACE |= {"units": 8, "batch_size": 32, "epochs": 3, "members": 1}
BUILD_OPTIONS = {"build": "network.py", "epochs": 1, "batch_size": 32}
requires_python_3_14 = pytest.mark.skipif(
    sys.version_info[:2] != (3, 14), reason="release 0.2.0 hashed the bytecode of Python 3.14"
)


def test_tune_resumes_format_1_job_from_trials_and_checkpoints(
    in_process_training, fixed_batch_shape, single_validation_split, tmp_path, monkeypatch
):
    directory = shutil.copytree(FROZEN, tmp_path / "model")
    stored_trials, load_checkpoint, checkpoints = (
        read_trials(directory),
        TuningJob.load_checkpoint,
        [],
    )

    def load_and_record(*arguments):
        checkpoints.append(load_checkpoint(*arguments))
        return checkpoints[-1]

    monkeypatch.setattr(TuningJob, "load_checkpoint", load_and_record)
    result = kerasnames.tune(
        directory / "names.csv", out=directory, space=SPACE, strategy="hyperband", trials=8
    )

    assert len(stored_trials) == 3 and len(result.trials) == 8
    for trial, stored in zip(result.trials, stored_trials, strict=False):
        assert trial.settings.items() >= stored.pop("settings").items()
        assert trial.to_json().items() >= stored.items()
    assert len(list(directory.glob("tuning/jobs/*"))) == 1
    assert checkpoints and all(checkpoint.resume_state for checkpoint in checkpoints)
    parent_ids = {trial.parent_id for trial in result.trials}
    assert parent_ids & {stored["trial"] for stored in stored_trials}


@pytest.fixture
def jobs_directory(in_process_training, single_validation_split, tmp_path, monkeypatch):
    """Unpack the jobs of release 0.2.0 into the working directory."""
    shutil.unpack_archive(FROZEN.with_name("frozen_0_2_0.tar.xz"), tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def read_trials(output_directory):
    paths = sorted(output_directory.glob("tuning/jobs/*/trials/*"))
    return [json.loads(path.read_bytes()) for path in paths]


def test_tune_resumes_0_2_0_job_with_its_widened_space(jobs_directory, fixed_batch_shape):
    output_directory = jobs_directory / "built_in"
    stored_trials = read_trials(output_directory)
    settings = {"units": 8, "batch_size": 32, "epochs": 3, "members": 1}

    result = kerasnames.tune("names.csv", out=output_directory, trials=3, **settings)

    assert len(stored_trials) == 2 and len(result.trials) == 3
    assert read_trials(output_directory)[:2] == stored_trials
    assert [trial.loss for trial in result.trials[:2]] == [trial["loss"] for trial in stored_trials]
    assert "token_dropout" in result.searched
    (job_path,) = output_directory.glob("tuning/jobs/*/job.json")
    assert json.loads(job_path.read_bytes())["space"]["embedding_size"] == [16, 32, 64]


@requires_python_3_14
def test_tune_resumes_0_2_0_job_with_build_file(jobs_directory):
    output_directory = jobs_directory / "custom"
    stored_trials = read_trials(output_directory)

    result = kerasnames.tune("names.csv", out=output_directory, strategy="grid", **BUILD_OPTIONS)

    assert len(stored_trials) == 2
    assert read_trials(output_directory)[:2] == stored_trials
    assert [trial.loss for trial in result.trials[:2]] == [trial["loss"] for trial in stored_trials]
    assert [trial.settings["width"] for trial in result.trials] == [4, 6, 8]
    assert len(list(output_directory.glob("tuning/jobs/*"))) == 1


@requires_python_3_14
def test_compare_resumes_0_2_0_job_with_build_file(jobs_directory, monkeypatch):
    def interrupt_run(job, *arguments):
        raise InterruptedError(sorted((fold, entry.name) for fold, entry in job.results))

    monkeypatch.setattr(ComparisonJob, "run", interrupt_run)
    options = {"tokenizers": "char", "folds": 2, "seeds": 1, **BUILD_OPTIONS}

    with pytest.raises(InterruptedError) as raised:
        kerasnames.compare("names.csv", out="comparison", **options)

    assert raised.value.args[0] == [(0, "char"), (0, "default model")]
    assert len(list(jobs_directory.glob("comparison/comparison/jobs/*"))) == 1
