import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

from kerasnames.bundle.model import CalibrationSummary, Metadata
from kerasnames.bundle.store import write_assets
from kerasnames.cli.shares import shares
from kerasnames.errors import InputError
from kerasnames.evaluation.prevalence.groups import extract_years
from kerasnames.inference.predictor import load
from kerasnames.inference.prior import read_prior
from kerasnames.tables.writers import FORMATS


@pytest.fixture
def people_table(surnames, tiny_model, tmp_path, monkeypatch):
    """Write `model` and `people.csv` to the working directory, and return the table."""
    monkeypatch.chdir(tmp_path)
    calibration = CalibrationSummary(1000, [0.3, 0.2, 0.5], [], prevalence_error=0.001)
    write_assets(
        replace(tiny_model, metadata=Metadata(calibration=calibration)), tmp_path / "model"
    )
    names = [*surnames["German"][:99], "", "123"]
    table = pd.DataFrame({"surname": names, "Team": ["01"] * 60 + ["02"] * 40 + [""]})
    table.to_csv("people.csv", sep=";", index=False)
    return table


def run_shares(*arguments, model="model"):
    app = typer.Typer()
    app.command()(shares)
    arguments = [model, "--input", "people.csv", *arguments]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_shares_prints_table_and_row_counts(people_table):
    result = run_shares()
    header, *rows = map(str.split, result.stdout.splitlines())

    assert header == ["label", "share", "low", "high", "answered", "rows"]
    assert sum(float(row[1]) for row in rows) == pytest.approx(1, abs=0.002)
    assert "Read names from 'surname'." in result.stderr
    assert "99 of 101" in result.stderr and result.stderr.count("names, not people") == 1


def test_shares_by_group_matches_python_api(people_table):
    result = pd.DataFrame(json.loads(run_shares("--by", "team", "--json").stdout))
    expected = load("model").shares(people_table["surname"], by=people_table["Team"])

    assert result["Team"].unique().tolist() == ["01", "02", ""]
    pd.testing.assert_frame_equal(result, expected, check_dtype=False, atol=1e-6)


def test_shares_yearly_groups_dates_by_year_in_order(people_table):
    dates = ["2024-03-01 19:55:00", "31/12/1999", "May 3, 2024", "20010301", ""]
    people_table["joined"] = (dates * 21)[:101]
    people_table.to_csv("people.csv", index=False)
    result = pd.DataFrame(json.loads(run_shares("--by", "joined", "--yearly", "--json").stdout))
    parsed = pd.to_datetime(people_table["joined"], format="mixed")

    group_sizes = list(result.drop_duplicates("joined")[["joined", "rows"]].itertuples(index=False))
    assert group_sizes == [("1999", 20), ("2001", 20), ("2024", 41), ("", 20)]
    expected = load("model").shares(people_table["surname"], by=parsed, yearly=True)
    pd.testing.assert_frame_equal(result, expected, check_dtype=False, atol=1e-6)


@pytest.mark.parametrize(
    "missing_date",
    ["NULL", "N/A", "-", "\\N", "0000-00-00", "00/00/0000 00:00", "9999-12-31", "offen"],
)
def test_yearly_grouping_maps_missing_date_to_blank_group(missing_date):
    assert extract_years(["2024-03-01", missing_date, None]) == ["2024", "", ""]


@pytest.mark.parametrize("dates", [["Bonn", "Lyon"], ["2024-03-01", "3/4/24"]])
def test_yearly_grouping_rejects_value_without_year(dates):
    with pytest.raises(InputError, match="finds no year"):
        extract_years(dates)


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize(
    "labels", [("+ve", "-ve", "=?"), ("-1", "1.0", "01"), ("NA", "Total", "a, b")]
)
def test_shares_output_in_every_format_is_readable_as_prior(
    people_table, make_random_model, tmp_path, format_name, labels
):
    metadata = Metadata(
        calibration=CalibrationSummary(1000, [0.5, 0.5, 1e-9], [], prevalence_error=0.001)
    )
    write_assets(replace(make_random_model(labels), metadata=metadata), tmp_path / "unusual_labels")
    run_shares("--output", f"prior.{format_name}", model="unusual_labels")
    expected = (
        load("unusual_labels")
        .shares(people_table["surname"])
        .set_index("label")["share"][list(labels)]
    )

    prior = read_prior(f"prior.{format_name}", labels, np.ones(3))
    np.testing.assert_allclose(prior, expected, atol=2e-6)
    assert ((prior > 0) == (expected > 0)).all()


def test_shares_table_aligns_columns_across_groups(people_table):
    people_table.assign(Team=["b"] * 50 + ["c, a long name"] * 51).to_csv("people.csv", index=False)
    lines = run_shares("--by", "team").stdout.splitlines()
    assert {line.index("0.") for line in lines[1:]} == {lines[0].index("share")}


def test_shares_suggests_yearly_for_date_column(people_table):
    people_table.assign(joined="2024-03-01").to_csv("people.csv", index=False)
    assert "--yearly" in run_shares("--by", "joined").stderr


def test_shares_output_file_equals_series_as_prior(people_table):
    run_shares("--output", "prior.csv")
    prior_series = pd.read_csv("prior.csv").set_index("label")["share"]
    by_file = load("model").classify(["Sato"], prior="prior.csv")
    by_series = load("model").classify(["Sato"], prior=prior_series)

    pd.testing.assert_frame_equal(by_file, by_series)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--by", "year"], "no column 'year'"),
        (["--output", "people.csv"], "also the input"),
        (["--yearly"], "needs a column of dates"),
        (["--by", "team", "--yearly"], "no year in '01'"),
    ],
)
def test_shares_rejects_invalid_arguments(people_table, arguments, message):
    with pytest.raises(InputError, match=message):
        run_shares(*arguments)


def read_shares_json(*arguments):
    return pd.DataFrame(json.loads(run_shares(*arguments, "--json").stdout))


def test_shares_relabel_estimates_merged_labels_together(people_table, write_file):
    write_file("old;new\nGERMAN;European\nPolish;European\n", "map.csv")
    unmerged = read_shares_json().set_index("label")
    merged = read_shares_json("--relabel", "map.csv").set_index("label")

    assert set(merged.index) == {"European", "Japanese"}
    assert merged["share"]["Japanese"] == pytest.approx(unmerged["share"]["Japanese"], abs=0.15)
    assert merged["high"]["European"] <= 1


@pytest.mark.parametrize(
    ("relabel", "message"),
    [
        ("regions", "no file regions .* The model has no maps"),
        ({"German": ""}, "can merge labels but not drop"),
        ({"Dutch": "European"}, "none of the model's labels"),
    ],
)
def test_shares_rejects_invalid_relabel(people_table, relabel, message):
    with pytest.raises(InputError, match=message):
        load("model").shares(people_table["surname"], relabel=relabel)


def test_shares_report_plots_labels_by_year_and_escapes_groups(people_table):
    people_table.assign(year=[2020, 2021] * 50 + [2021], Team="<b>").to_csv(
        "people.csv", index=False
    )
    run_shares("--by", "year", "--population", "--report", "years.html")
    run_shares("--by", "Team", "--report", "teams.html")
    years_html, teams_html = (
        Path(f"{name}.html").read_text("utf-8") for name in ("years", "teams")
    )

    assert years_html.count("<svg") == 4 and ">2021</text>" in years_html
    assert "Rows without a prediction" in years_html
    assert "the sampled population" in years_html
    assert "&lt;b&gt;" in teams_html and "<b>" not in teams_html
    with pytest.raises(InputError, match=r"ends in \.html"):
        run_shares("--report", "people.csv")


def test_shares_warns_if_prediction_rate_differs_between_groups(people_table):
    names, groups = [*people_table["surname"][:60], *["123"] * 20], ["new"] * 40 + ["old"] * 40

    with pytest.warns(UserWarning, match="50% in 'old', and 100% in 'new'"):
        load("model").shares(names, by=groups)
