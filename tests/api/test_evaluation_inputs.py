"""`evaluate` and `from_keras` read the columns that each model was trained on."""

import io
import os
import sys
from dataclasses import replace

import pandas as pd
import pytest

import kerasnames
from kerasnames.api import publishing
from kerasnames.bundle.bloom_filter import build_bloom_filter
from kerasnames.bundle.model import DataSummary, Metadata
from kerasnames.errors import InputError
from kerasnames.inference.predictor import Predictor

PEOPLE = pd.DataFrame(
    [
        ("Ann", "Lee", "US", "f", "x"),
        ("Ann", "Roy", "FR", "f", "x"),
        ("Bo", "Lee", "US", "m", "x"),
        ("Cy", "Kim", "KR", "m", "x"),
    ],
    columns=["first_name", "surname", "country", "sex", "label"],
)
CSV = PEOPLE.to_csv(index=False).encode()
FEMALE, MALE = [0.9, 0.1], [0.2, 0.8]


def make_metadata(name_columns, label_column):
    columns = {"name": name_columns, "label": label_column}
    return Metadata(DataSummary("people", "", "", 4, 4, [2, 2], columns))


@pytest.fixture
def build_predictor(make_stub_predictor):
    def build(probabilities_by_name, name_columns, label_column="sex"):
        predictor = make_stub_predictor(["f", "m"], probabilities_by_name)
        metadata = make_metadata(name_columns, label_column)
        predictor.model = replace(predictor.model, metadata=metadata)
        return predictor

    return build


@pytest.fixture
def three_column_model(build_predictor):
    table = {"Ann Lee US": FEMALE, "Ann Roy FR": FEMALE, "Bo Lee US": MALE, "Cy Kim KR": MALE}
    return build_predictor(table, "first_name + surname + country")


@pytest.fixture
def given_name_model(build_predictor):
    return build_predictor({"Ann": FEMALE, "Bo": MALE, "Cy": FEMALE}, "first_name")


@pytest.fixture(params=["dataframe", "file", "stdin", "pipe"])
def open_data(request, tmp_path, monkeypatch):
    def open_source():
        if request.param == "dataframe":
            return PEOPLE
        if request.param == "stdin":
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CSV)))
            return "-"
        if request.param == "pipe":
            read_descriptor, write_descriptor = os.pipe()
            os.write(write_descriptor, CSV)
            os.close(write_descriptor)
            request.addfinalizer(lambda: os.close(read_descriptor))
            return f"/dev/fd/{read_descriptor}"
        (tmp_path / "people.csv").write_bytes(CSV)
        return tmp_path / "people.csv"

    return open_source


@pytest.mark.parametrize(
    ("train", "row_count", "expected_difference"),
    [(None, 4, 1 / 4), (PEOPLE[:1], 2, 1 / 2)],
    ids=["all rows", "unseen rows"],
)
def test_against_reads_each_models_columns_and_swapping_flips_sign(
    three_column_model, given_name_model, open_data, train, row_count, expected_difference
):
    models = (three_column_model, given_name_model)
    forward, backward = (
        kerasnames.evaluate(first, open_data(), against=second, train=train)["against"]
        for first, second in (models, models[::-1])
    )

    assert forward["rows"] == backward["rows"] == row_count
    assert forward["differences"]["accuracy"]["difference"] == pytest.approx(expected_difference)
    for metric, entry in forward["differences"].items():
        swapped = backward["differences"][metric]
        low, high = swapped["difference_interval"]
        assert entry["difference"] == pytest.approx(-swapped["difference"])
        assert entry["difference_interval"] == pytest.approx([-high, -low])


def test_against_passes_each_pretrained_model_its_input_name_parts():
    data = pd.DataFrame({"first_name": ["Mary", "John"], "surname": "Smith"})
    data["label"] = ["female", "male"]
    result = kerasnames.evaluate("gender", data, against="male-female-word")
    other_accuracy = kerasnames.evaluate("male-female-word", data)["accuracy"]

    assert result["accuracy"] == other_accuracy == 1
    assert result["against"]["differences"]["accuracy"]["difference"] == 0
    assert "For male-female-word: Read names from 'first_name'," in " ".join(result["notes"])


def test_against_refuses_label_columns_that_label_different_rows(build_predictor, given_name_model):
    other = build_predictor(given_name_model.probabilities_by_name, "first_name", "gender")
    paired = kerasnames.evaluate(given_name_model, PEOPLE.assign(gender="f"), against=other)
    unpaired = PEOPLE.assign(sex=["f", "f", "m", None], gender=[None, "f", "m", "m"])

    assert paired["against"]["rows"] == 4
    with pytest.raises(InputError, match="label different rows"):
        kerasnames.evaluate(given_name_model, unpaired, against=other)


def test_evaluate_reads_recorded_columns_of_data_and_train(three_column_model):
    result = kerasnames.evaluate(three_column_model, PEOPLE, train=PEOPLE[:1])

    assert (result["accuracy"], result["training_overlap"]["rows"]) == (1, 1)
    for data, train in (
        (PEOPLE.drop(columns="country"), None),
        (PEOPLE, PEOPLE.iloc[:, [0, 1, 3]]),
    ):
        with pytest.raises(InputError, match="has no 'country'"):
            kerasnames.evaluate(three_column_model, data, train=train)


def test_against_names_standard_input_in_errors(three_column_model, given_name_model, monkeypatch):
    content = PEOPLE.drop(columns="country").to_csv(index=False).encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))

    with pytest.raises(InputError, match="standard input has no 'country'"):
        kerasnames.evaluate(given_name_model, "-", against=three_column_model)


def test_from_keras_reads_and_keeps_recorded_columns(
    make_random_model, labelled_rows, monkeypatch, tmp_path
):
    monkeypatch.setattr(publishing, "export", lambda model, directory, repository: directory)
    metadata = make_metadata("surname + country", "origin")
    model = make_random_model(tuple(sorted(set(labelled_rows.labels))), bidirectional=False)
    network = Predictor(
        replace(model, metadata=metadata, bloom_filter=build_bloom_filter(["nobody"]))
    ).to_keras()
    data = pd.DataFrame(
        {"surname": labelled_rows.names, "origin": labelled_rows.labels, "label": "x"}
    )
    result = kerasnames.from_keras(network, data.assign(country="US"), out=tmp_path)

    assert result.model.metadata.data.columns == metadata.data.columns
    with pytest.raises(InputError, match="has no 'country'"):
        kerasnames.from_keras(network, data, out=tmp_path)
