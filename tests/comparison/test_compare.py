import json
import shlex
import shutil
import time
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import kerasnames
from kerasnames.cli.app import app
from kerasnames.comparison import job
from kerasnames.comparison.baselines import LinearSvm
from kerasnames.deadline import set_budget_start
from kerasnames.errors import InputError
from kerasnames.jobs.workers import InProcessWorker
from kerasnames.training.data import TrainingData

pytestmark = pytest.mark.usefixtures("fixed_batch_shape")

OPTIONS = {
    "tokenizers": "char,bpe",
    "vocab_sizes": [150],
    "folds": 2,
    "units": 8,
    "bidirectional": False,
    "budget": "1h",
}
FLAGS = ["--vocab-sizes", "150", "--folds", "2", "--units", "8", "--no-bidirectional"]
# The default model has the ranking network's shape, so that both use one compiled function.
DEFAULT_SETTINGS = {"units": 8, "embedding_size": 32, "bidirectional": False, "pooling": "max"}
DEFAULT_SETTINGS |= {"batch_size": 16, "epochs": 8, "members": 2}


@pytest.fixture(scope="module", autouse=True)
def tiny_in_process_models():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kerasnames.jobs.pool.cpu_count", lambda: 1)
        patch.setattr("kerasnames.jobs.pool.is_gpu_expected", lambda: False)
        patch.setattr(
            "kerasnames.jobs.pool.SubprocessWorker",
            lambda shared_data, *_: InProcessWorker(shared_data),
        )
        patch.setattr(TrainingData, "get_default_settings", lambda *_: DEFAULT_SETTINGS)
        yield


def write_names(path, surnames, labels):
    rows = [(name, label) for label in labels for name in surnames[label]]
    pd.DataFrame(rows, columns=["name", "label"]).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def data_path(surnames, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "<b> names.csv"
    return write_names(path, surnames, ("German", "Polish"))


@pytest.fixture(scope="module")
def result(data_path):
    """A finished comparison. A test that runs it again uses `output_directory`."""
    return kerasnames.compare(data_path, out=data_path.parent / "out", **OPTIONS)


@pytest.fixture
def output_directory(result, data_path, tmp_path):
    """A private copy of the job behind `result`."""
    return shutil.copytree(data_path.parent / "out", tmp_path / "out")


@pytest.fixture
def trained_keys(monkeypatch):
    """The fold index and the name of each candidate that the test trains, in order."""
    keys, create_tasks = [], job.create_tasks

    def record_call(plan, candidate, fold_index):
        keys.append((fold_index, candidate.name))
        return create_tasks(plan, candidate, fold_index)

    monkeypatch.setattr(job, "create_tasks", record_call)
    return keys


def get_scores(result):
    return {row["name"]: (row["accuracy"], row["log_loss"]) for row in result["results"]}


def find_result_file(output_directory, pattern):
    (path,) = output_directory.glob(f"comparison/jobs/*/outcomes/{pattern}")
    return path


def resume_with_exhausted_budget(data_path, output_directory):
    with set_budget_start(time.monotonic() - 3600):
        return kerasnames.compare(data_path, out=output_directory, **OPTIONS)


def test_compare_scores_every_candidate_with_default_model_last(result):
    rows = {row["name"]: row for row in json.loads(json.dumps(result, allow_nan=False))["results"]}

    assert list(rows)[:3] == ["char", "bpe 150", "majority class"]
    assert list(rows)[-1] == "default model"
    assert (result["folds"], result["notes"]) == (2, [])
    for row in rows.values():
        assert row["accuracy_interval"][0] <= row["accuracy"] <= row["accuracy_interval"][1]
        assert row["difference"] <= 0 < row["size_bytes"]
    assert rows["majority class"]["log_loss"] == pytest.approx(np.log(2), abs=0.02)
    assert rows["majority class"]["difference_is_clear"]
    assert min(rows[name]["accuracy"] for name in ("char", "bpe 150", "default model")) > 0.7
    assert rows["bpe 150"]["tokens_per_name"] < rows["char"]["tokens_per_name"]
    assert ["".join(tokens) for tokens in rows["char"]["cuts"]] == result["shown_names"]


def test_compare_escapes_data_path_in_command_and_report(result, data_path):
    command = result["recommendation"]["command"]
    html = Path(result["report"]).read_text("utf-8")

    assert shlex.split(command)[:4] == ["kerasnames", "train", str(data_path), "--tokenizer"]
    assert escape(data_path.name) in html
    assert "<b> names" not in html


def test_compare_retrains_only_missing_and_corrupt_results(
    result, data_path, output_directory, trained_keys
):
    find_result_file(output_directory, "all-1-bpe-150.*").unlink()
    find_result_file(output_directory, "all-0-char.*").write_bytes(b"truncated")

    resumed = kerasnames.compare(data_path, out=output_directory, **OPTIONS)

    assert trained_keys == [(0, "char"), (1, "bpe 150")]
    assert get_scores(resumed) == get_scores(result)


def test_compare_excludes_incomplete_fold(result, data_path, output_directory, trained_keys):
    find_result_file(output_directory, "all-1-char.*").unlink()

    resumed = resume_with_exhausted_budget(data_path, output_directory)

    assert not trained_keys
    assert resumed["folds"] == 1
    assert resumed["scored_names"] < 0.6 * result["scored_names"]
    assert list(get_scores(resumed)) == list(get_scores(result))
    assert "1 of 2 folds" in resumed["notes"][0]


def test_compare_fails_if_budget_excludes_default_model(data_path, output_directory):
    find_result_file(output_directory, "all-0-default*").unlink()
    find_result_file(output_directory, "all-1-char.*").unlink()

    with pytest.raises(InputError, match="default model"):
        resume_with_exhausted_budget(data_path, output_directory)


def test_compare_tests_tokenizer_in_full_model_before_recommending_it(
    data_path, tmp_path, trained_keys
):
    options = OPTIONS | {"tokenizers": "bpe", "trials": 1}
    result = kerasnames.compare(data_path, out=tmp_path, **options)
    (row,) = result["finalists"]

    assert trained_keys[0] == (0, "default model")
    assert (1, "full model with bpe 150") in trained_keys
    assert (row["name"], row["folds"], row["is_better"]) == ("bpe 150", 2, False)
    assert result["recommendation"]["name"] == "char"
    assert "In the full model, bpe 150" in result["recommendation"]["text"]


def test_compare_excludes_failed_baseline_with_note(
    result, data_path, output_directory, monkeypatch
):
    find_result_file(output_directory, "all-1-linear*").unlink()
    monkeypatch.setattr(LinearSvm, "_fit", lambda *_: 1 / 0)

    resumed = kerasnames.compare(data_path, out=output_directory, **OPTIONS)

    assert (resumed["folds"], len(resumed["results"])) == (2, len(result["results"]) - 1)
    assert "division by zero" in resumed["notes"][0]


def test_compare_command_prints_tables_or_json(result, data_path, output_directory, trained_keys):
    command = ["compare", str(data_path), "--out", str(output_directory), *FLAGS]
    command += ["--tokenizers", "Char, BPE"]

    table_run = CliRunner().invoke(app, command)
    json_run = CliRunner().invoke(app, [*command, "--json"])

    assert not trained_keys
    assert get_scores(json.loads(json_run.stdout)) == get_scores(result)
    assert table_run.stdout.count("default model  ") == 2
    *expected_words, _ = shlex.split(result["recommendation"]["command"])  # it ends with --out DIR
    assert shlex.join([*expected_words, str(output_directory)]) in table_run.stdout


def test_compare_command_treats_reject_label_as_no_class(surnames, tmp_path):
    path = write_names(tmp_path / "names.csv", surnames, ("German", "Japanese", "Polish"))
    command = ["compare", str(path), "--out", str(tmp_path / "out"), *FLAGS, "--json", "--balance"]
    command += ["--tokenizers", "bpe", "--trials", "1", "--reject-label", "Japanese"]

    run = CliRunner().invoke(app, [*command, "--budget", "1h"], catch_exceptions=False)
    result = json.loads(run.stdout)

    assert (result["labels"], result["reject_labels"]) == (["German", "Polish"], ["Japanese"])
    assert (result["metric"], result["notes"]) == ("balanced_accuracy", [])
    assert result["results"][-1]["balanced_accuracy"] > 0.6
    assert [row["folds"] for row in result["finalists"]] == [2]
    assert "--reject-label Japanese" in result["recommendation"]["command"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokenizers": "char,word"}, "tokenizer.* 'word'"),
        ({"tokenizers": ""}, "tokenizer.* ''"),
        ({"vocab_sizes": "500,big"}, "vocab_size.* 'big'"),
        ({"folds": 1}, "folds must be an integer from 2 to 100; received 1"),
        ({"patience": 2}, "does not accept the setting patience"),
        ({"budget": "soon"}, "budget.* 'soon'"),
        ({"budget": 1}, "larger --budget"),
    ],
)
def test_compare_rejects_invalid_options(data_path, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        kerasnames.compare(data_path, out=tmp_path, **options)
