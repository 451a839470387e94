"""`shares` with weights, several `--by` columns and unknown labels in `--relabel`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from kerasnames.bundle.store import write_assets
from kerasnames.cli.app import app
from kerasnames.errors import InputError
from kerasnames.tables import streams

NAMES = ["Müller", "Sato", "Kowalski", "Nowak", "123"]
COUNTS = [700, 200, 40, 30, 30]


@pytest.fixture
def run_shares(predictor, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_assets(predictor.model, tmp_path / "model")

    def run_command(columns, *flags):
        pd.DataFrame(columns).to_csv("people.csv", index=False)
        arguments = ["shares", "model", "--input", "people.csv", "--json", *flags]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        return pd.DataFrame(json.loads(result.stdout))

    return run_command


def assert_same_shares(actual, expected):
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, atol=1e-4)


@pytest.mark.parametrize("population", [False, True])
@pytest.mark.parametrize(
    ("header", "flags"), [("count", []), ("Frequency", []), ("n", ["--weight-column", "n"])]
)
def test_shares_with_counts_equals_repeated_rows(run_shares, predictor, header, flags, population):
    expected = predictor.shares(np.repeat(NAMES, COUNTS), population=population)
    actual = run_shares({"name": NAMES, header: COUNTS}, *flags, *["--population"] * population)

    assert_same_shares(actual, expected)
    assert_same_shares(predictor.shares(NAMES, weights=COUNTS, population=population), expected)
    assert actual.loc[0, ["answered", "rows"]].tolist() == [970, 1000]


def test_shares_of_pretrained_gender_model_uses_count_column(tmp_path):
    (path := tmp_path / "counts.csv").write_text('name,count\nHelen,"9,000"\nJohn,600\nPaul,400\n')
    result = CliRunner().invoke(app, ["shares", "gender", "--input", str(path), "--json"])
    largest = json.loads(result.stdout)[0]

    assert (largest["label"], largest["share"]) == ("female", pytest.approx(0.9, abs=0.02))
    assert "Read weights from 'count'" in result.stderr


@pytest.mark.parametrize(
    ("header", "values", "flags"),
    [
        ("count", COUNTS, ["--weight-column", "none"]),
        ("count", [0] * 5, []),
        ("weight", COUNTS, []),
        ("frequency", ["daily"] * 5, []),
        ("frequency", [9, 8, 7, 6, "never"], []),
    ],
)
def test_shares_ignores_column_that_is_not_weights(run_shares, predictor, header, values, flags):
    assert_same_shares(run_shares({"name": NAMES, header: values}, *flags), predictor.shares(NAMES))


def test_shares_discards_all_weights_after_invalid_frequency_in_late_chunk(
    run_shares, predictor, monkeypatch
):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 200)
    names, frequencies = NAMES * 400, [*(COUNTS * 400)[:-1], "never"]
    assert_same_shares(
        run_shares({"name": names, "frequency": frequencies}), predictor.shares(names)
    )


@pytest.mark.parametrize("scale", [1e-4, 0.5, 1000.001])
def test_shares_is_invariant_to_scale_of_fractional_weights(predictor, names, scale):
    expected = predictor.shares(names[:200], population=True)
    assert_same_shares(
        predictor.shares(names[:200], weights=np.full(200, scale), population=True), expected
    )


def test_shares_excludes_row_with_weight_zero(run_shares, predictor):
    columns = {"name": NAMES, "team": list("aaabb"), "count": [1, 1, 0, 0, 0]}
    expected = predictor.shares(NAMES[:2], by={"team": ["a", "a"]})
    assert_same_shares(run_shares(columns, "--by", "team", "--report", "report.html"), expected)


@pytest.mark.parametrize(
    ("counts", "flags", "message"),
    [
        ([1, 2, 3, 4, -5], [], "weight '-5'.*--weight-column none"),
        ([1, 2, 3, 4, ""], [], "weight ''"),
        ([0] * 5, ["--weight-column", "count"], "Every row has the weight 0"),
        (COUNTS, ["--weight-column", "size"], "no column 'size'"),
        (COUNTS, ["--weight-column", "name"], "different columns"),
        (COUNTS, ["--by", "count", "--by", "2"], "same column more than once"),
        (COUNTS, ["--by", "count", "--by", "name", "--yearly"], "needs a column of dates"),
    ],
)
def test_shares_rejects_invalid_weights_or_groups(run_shares, counts, flags, message):
    with pytest.raises(InputError, match=message):
        run_shares({"name": NAMES, "count": counts}, *flags)


@pytest.mark.parametrize("weights", [[1], "count", [1, None], [1, -1], [1, np.inf], [[1], [2]], 3])
def test_shares_rejects_invalid_weights_argument(predictor, weights):
    with pytest.raises(InputError, match="weight"):
        predictor.shares(NAMES[:2], weights=weights)


def test_shares_with_repeated_by_estimates_each_combination(run_shares, predictor, names):
    table = pd.DataFrame(
        {"name": names[:40], "label": ["last", "first"] * 20, "year": ["10"] * 20 + ["9"] * 20}
    )
    actual = run_shares(table, "--by", "label", "--by", "year", "--report", "report.html")

    groups = actual[["by_label", "year"]].drop_duplicates().to_numpy().tolist()
    assert groups == [["first", "9"], ["first", "10"], ["last", "9"], ["last", "10"]]
    assert_same_shares(actual.iloc[:3, 2:], predictor.shares(names[21:40:2]))
    for by in (table[["label", "year"]], [table["label"], table["year"]]):
        assert_same_shares(predictor.shares(table["name"], by=by), actual)
    assert "first, 10" in Path("report.html").read_text("utf-8")


def test_shares_yearly_converts_only_date_columns(run_shares):
    dates = ["2020-01-05", "2020-07-01", "3 May 2021", "NULL", "2021-02-02"]
    columns = {"name": NAMES, "team": ["01", "01", "b", "b", "b"], "joined": dates}
    actual = run_shares(columns, "--by", "team", "--by", "joined", "--yearly")

    groups = actual[["team", "joined", "rows"]].drop_duplicates().to_numpy().tolist()
    assert groups == [["01", "2020", 2], ["b", "2021", 2], ["b", "", 1]]


@pytest.mark.parametrize(
    "text",
    [
        "old,new\nGermn,European\nPolish,European\n",
        "Germn,Germanic\nPolish,Slavic\n",
        "label,region\nPolish,European\nGermn,European\n",
    ],
)
def test_shares_rejects_unknown_label_in_relabel_file(run_shares, text):
    Path("map.csv").write_text(text)
    with pytest.raises(InputError, match=r"does not predict: 'Germn'\."):
        run_shares({"name": NAMES}, "--relabel", "map.csv")


def test_shares_rejects_unknown_label_in_relabel_mapping(predictor):
    with pytest.raises(InputError, match="does not predict: 'Dutch'"):
        predictor.shares(NAMES, relabel={"Dutch": "European", "German": "European"})


@pytest.mark.parametrize("header", ["", "old,new\n", "Old label,New label\n", "origin,region\n"])
def test_shares_accepts_header_in_relabel_file(run_shares, header):
    Path("map.csv").write_text(f"{header}german,European\nPolish,European\n")
    labels = run_shares({"name": NAMES}, "--relabel", "map.csv")["label"]
    assert set(labels) == {"European", "Japanese"}
