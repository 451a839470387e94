import importlib
import json

import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

from kerasnames.api.evaluate import evaluate
from kerasnames.bundle.store import write_assets
from kerasnames.cli.evaluate import evaluate as command
from kerasnames.datasets.labels import match_labels
from kerasnames.errors import InputError
from kerasnames.inference.predictor import Predictor


def make_table(*rows, columns=("name", "label")):
    return pd.DataFrame(rows, columns=list(columns))


@pytest.fixture
def model(make_stub_predictor):
    probabilities = {
        "Müller": [0.9, 0.1],
        "Weber": [0.4, 0.6],
        "Nowak": [0.2, 0.8],
        "Łoś": [0.3, 0.7],
    }
    return make_stub_predictor(["German", "Polish"], probabilities)


@pytest.fixture
def data():
    return make_table(
        ("Müller", "German"), ("Weber", "German"), ("Nowak", "Polish"), ("Łoś", "Polish")
    )


def test_evaluate_is_independent_of_batch_size(model, data, monkeypatch):
    expected = evaluate(model, data)
    monkeypatch.setattr(
        importlib.import_module("kerasnames.api.evaluate"), "_MAX_PROBABILITIES_PER_BATCH", 6
    )
    assert evaluate(model, data) == expected


def test_evaluate_counts_every_row_and_reports_each_error_type(model):
    rows = [("Müller", "German"), ("123", "German"), ("", "Polish"), ("Nowak", "Czech")]

    result = evaluate(model, make_table(*rows, ("Łoś", "Slovak")))

    assert (result["rows"], result["accuracy"]) == (5, pytest.approx(0.2))
    assert result["balanced_accuracy"] == pytest.approx(0.5 / 4)
    assert result["statuses"] == {"ok": 3, "no_letters": 2}
    assert result["unknown_labels"] == {"Czech": 1, "Slovak": 1}
    assert "2 rows with no prediction" in " ".join(result["notes"])
    assert "'Czech', 'Slovak'" in " ".join(result["notes"])


def test_match_labels_ignores_case_and_spacing():
    labels, targets = match_labels(
        ["South Asian", "Česká"], ["SOUTH  asian", "c\u030ceská", "X", "x"]
    )
    assert (labels, targets.tolist()) == (["South Asian", "Česká", "X"], [0, 1, 2, 2])


def test_match_labels_keeps_labels_that_model_distinguishes():
    labels, targets = match_labels(["us", "US"], ["US", "us", "Us"])
    assert (labels, targets.tolist()) == (["us", "US", "Us"], [1, 0, 2])


def test_evaluate_excludes_training_names_in_any_spelling(model, data):
    result = evaluate(model, data, train=make_table(("MULLER", "Polish"), ("los", "German")))

    assert result["accuracy"] == 0.75
    assert result["training_overlap"] == {"rows": 2, "names": 2}
    assert result["without_training_names"]["accuracy"] == 0.5


@pytest.mark.parametrize(
    ("pretrained", "expected"), [(True, {"rows": 2, "names": 2}), (False, None)]
)
def test_evaluate_counts_encoder_corpus_as_training_data(make_random_model, pretrained, expected):
    names = ["Einstein, Albert", "ANGELA MERKEL", "Kowalski"]
    data = pd.DataFrame({"name": names, "label": ["German", "German", "Polish"]})

    result = evaluate(Predictor(make_random_model(pretrained=pretrained)), data)

    assert result["training_overlap"] == expected
    assert (result["without_training_names"] or {"rows": None})["rows"] == (expected and 1)


def test_evaluate_on_training_data_has_no_unseen_names(model, data):
    result = evaluate(model, data, train=data)
    assert result["without_training_names"] is None
    assert "No unseen name" in result["notes"][-1]


def test_evaluate_treats_weights_as_repeated_rows(model, data):
    counts = [1, 5, 2, 1]
    weighted = evaluate(model, data.assign(n=counts), weight_column="n")
    repeated = evaluate(model, data.loc[data.index.repeat(counts)])

    assert weighted["accuracy"] == pytest.approx(4 / 9)
    for key in ["accuracy_interval", "macro_f1", "log_loss", "ece", "roc_auc"]:
        assert weighted[key] == pytest.approx(repeated[key])


def test_evaluate_ranks_row_without_prediction_worst_in_roc_curve(model, data):
    assert evaluate(model, data)["roc_auc"] == 1
    data.loc[4] = ["123", "German"]
    assert evaluate(model, data)["roc_auc"] == pytest.approx(4 / 6)


def test_evaluate_scores_data_with_single_label(model, data):
    result = evaluate(model, data[:2])
    assert result["accuracy"] == 0.5
    assert "roc_auc" not in result


def test_evaluate_refuses_report_path_that_would_overwrite_data(model, data, tmp_path):
    path = tmp_path / "test.csv"
    data.to_csv(path, index=False)
    with pytest.raises(InputError, match=r"ends in \.html"):
        evaluate(model, path, report=path)
    assert pd.read_csv(path).equals(data)


def test_evaluate_command_scores_stored_model(tiny_model, surnames, tmp_path):
    data = make_table(*((name, label) for label in tiny_model.labels for name in surnames[label]))
    data.to_csv(tmp_path / "test.csv", index=False)
    data[::2].to_csv(tmp_path / "train.csv", index=False)
    write_assets(tiny_model, tmp_path / "model")
    expected = (Predictor(tiny_model).predict(data.name) == data.label).mean()
    app = typer.Typer()
    app.command()(command)
    arguments = [str(tmp_path / "model"), str(tmp_path / "test.csv")]
    report_flags = [
        "--train",
        str(tmp_path / "train.csv"),
        "--report",
        str(tmp_path / "new/r.html"),
    ]

    json_run = CliRunner().invoke(app, [*arguments, "--json"])
    table_run = CliRunner().invoke(app, arguments + report_flags)

    assert json.loads(json_run.stdout)["accuracy"] == pytest.approx(expected)
    assert f"{expected:.1%}" in table_run.stdout
    assert "Names not in training" in table_run.stdout
    assert "names, not people" in table_run.stderr
    assert f"{expected:.1%}" in (tmp_path / "new/r.html").read_text(encoding="utf-8")


def test_evaluate_detects_overlap_despite_word_order_and_spacing(tiny_model):
    test = pd.DataFrame({"name": ["DeLuca, Ed", "May", "Ed De Luca"], "label": "German"})
    train = pd.DataFrame({"name": ["Ed De-Luca", "Amy"], "label": "German"})
    result = evaluate(Predictor(tiny_model), test, train=train)

    assert (result["distinct_names"], result["training_overlap"]) == (2, {"rows": 2, "names": 1})
    assert result["untested_labels"] == ["Japanese", "Polish"]
    assert any("no row for 2 of the model's 3 labels" in note for note in result["notes"])


@pytest.fixture
def other_model(make_stub_predictor):
    """A model whose labels have another case and order, with one additional label."""
    probabilities = {
        "Müller": [0.7, 0.2, 0.1],
        "Weber": [0.0, 1.0, 0.0],
        "Nowak": [0.1, 0.0, 0.9],
        "Łoś": [0.8, 0.1, 0.1],
    }
    return make_stub_predictor(["POLISH", "german", "Czech"], probabilities)


def test_against_matches_labels_by_name_not_column(model, other_model, data):
    against = evaluate(model, pd.concat([data, data]), against=other_model)["against"]

    assert against["differences"]["accuracy"]["difference"] == pytest.approx(0.75 - 0.5)
    assert against["differences"]["log_loss"]["difference"] == pytest.approx(
        evaluate(model, data)["log_loss"] - evaluate(other_model, data)["log_loss"]
    )
    assert list(against["differences"]) == ["accuracy", "balanced_accuracy", "log_loss"]
    assert (against["rows"], against["disagreeing_rows"]) == (8, 6)
    assert [(row["name"], row["other_prediction"]) for row in against["disagreements"]] == [
        ("Nowak", "Czech"),
        ("Müller", "POLISH"),
        ("Weber", "german"),
    ]


def test_against_same_model_has_zero_differences(model, data):
    against = evaluate(model, data, against=model)["against"]

    assert against["disagreements"] == []
    for difference in against["differences"].values():
        assert difference == {"difference": 0, "difference_interval": [0, 0], "clear": False}


def test_against_excludes_training_names(model, other_model, data):
    against = evaluate(model, data, against=other_model, train=make_table(("Weber", "German")))[
        "against"
    ]

    assert against["rows"] == 3
    assert against["differences"]["accuracy"]["difference"] == pytest.approx(1 - 1 / 3)


def test_against_notes_label_that_only_other_model_lacks(model, other_model):
    result = evaluate(
        other_model, make_table(("Nowak", "Czech"), ("Weber", "German")), against=model
    )

    assert "that it lacks ('Czech')" in result["notes"][-1]


def test_against_report_escapes_names(make_stub_predictor, tmp_path):
    first, second = (
        make_stub_predictor(["a", "b"], {"<b>Jo": row}) for row in ([0.9, 0.1], [0.2, 0.8])
    )
    evaluate(first, make_table(("<b>Jo", "a")), against=second, report=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")

    assert "b 80%" in page and "+100.0 points" in page and "<b>Jo" not in page
