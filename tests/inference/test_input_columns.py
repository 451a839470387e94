import json
from dataclasses import replace

import pandas as pd
import pytest
from typer.testing import CliRunner

from kerasnames.api.options import ReadOptions, load_training_data
from kerasnames.bundle.bloom_filter import build_bloom_filter
from kerasnames.bundle.model import CalibrationSummary, DataSummary, Metadata
from kerasnames.bundle.store import write_assets
from kerasnames.cli.app import app
from kerasnames.errors import InputError
from kerasnames.inference.input_columns import read_labelled_for_model, select_name_columns
from kerasnames.tables.reader import open_table
from kerasnames.training.listener import Listener

THREE_COLUMNS = "first_name + surname + country"


def make_metadata(name, label="label"):
    data = DataSummary("people", "", "", 3, 3, [1, 1, 1], {"name": name, "label": label})
    return Metadata(
        data=data, calibration=CalibrationSummary(1001, [0.3, 0.3, 0.4], [0.2] * 1001, 0.001)
    )


@pytest.fixture
def read_first_name(tmp_path):
    def read_name(recorded, text, **options):
        (path := tmp_path / "people.csv").write_text(text, encoding="utf-8")
        with open_table(path, **options) as table:
            select_name_columns(table, make_metadata(recorded))
            return table.get_names(next(iter(table)))[0]

    return read_name


@pytest.mark.parametrize(
    ("recorded", "text", "expected"),
    [
        (THREE_COLUMNS, "country,surname,first_name\nPeru,Gil,Ana\n", "Ana Gil Peru"),
        (THREE_COLUMNS, "First Name, SURNAME ,Country\nAna,Gil,Peru\n", "Ana Gil Peru"),
        (THREE_COLUMNS, "country,given_name,last_name\nPeru,Ana,Gil\n", "Ana Gil Peru"),
        (THREE_COLUMNS, "country,name\nPeru,Ana Gil\n", "Ana Gil Peru"),
        (THREE_COLUMNS, "surname,country\nGil,Peru\n", "Gil Peru"),
        ("country + first_name + surname", "name,country\nAna Gil,Peru\n", "Peru Ana Gil"),
        ("surname + first_name", "first_name,surname\nAna,Gil\n", "Gil Ana"),
        ("surname + first_name", "given_name,last_name\nAna,Gil\n", "Gil Ana"),
        ("first_name + surname", "name\nAna Gil\n", "Ana Gil"),
        ("first_name + surname", "Ana Gil\nEva Paz\n", "Ana Gil"),
        ("first_name + middle_name + surname", "first_name,surname\nAna,Gil\n", "Ana Gil"),
        ("employer", "name,employer\nAna Gil,Acme\n", "Acme"),
        ("employer", "id,name\n1,Acme\n", "Acme"),
        ("given + family", "id,Given+Family\n1,Ana Gil\n", "Ana Gil"),
        ("name + title + city", "city,name + title,id\nLima,Ana Dr,1\n", "Ana Dr Lima"),
        ("column_1", "id,name\n1,Ana Gil\n", "Ana Gil"),
        ("column_2 + column_3", "1,Ana,Gil\n2,Eva,Paz\n", "Ana Gil"),
    ],
)
def test_select_name_columns_uses_recorded_columns(read_first_name, recorded, text, expected):
    assert read_first_name(recorded, text) == expected


@pytest.mark.parametrize(
    ("recorded", "text", "message"),
    [
        (THREE_COLUMNS, "first_name,surname\nAna,Gil\n", "has no 'country'"),
        (THREE_COLUMNS, "Ana Gil\nEva Paz\n", "has no 'country'"),
        (THREE_COLUMNS, "id,country\n1,Peru\n", "Cannot tell which column"),
        ("party_name + first_name + surname", "first_name,surname\nAna,Gil\n", "no 'party_name'"),
        ("column_1 + column_2", "first_name,surname\nAna,Gil\n", "has no 'column_1'"),
        ("name + city", "name,city,name + city\nAna,Lima,Ana Lima\n", "either one column"),
        ("name + city", "name,City,CITY\nAna,Lima,Quito\n", "several that match"),
    ],
)
def test_select_name_columns_rejects_missing_or_ambiguous_column(
    read_first_name, recorded, text, message
):
    with pytest.raises(InputError, match=f"{message}.*--name-column"):
        read_first_name(recorded, text)


def test_explicit_name_column_overrides_recorded_columns(read_first_name):
    text = "first_name,surname\nAna,Gil\n"
    assert read_first_name(THREE_COLUMNS, text, name_column="surname") == "Gil"


@pytest.mark.parametrize("is_dataframe", [False, True])
def test_read_labelled_for_model_uses_recorded_label_column(tmp_path, is_dataframe):
    text = "first_name,surname,country,label,Cohort\nAna,Gil,Peru,x,old\n"
    (path := tmp_path / "people.csv").write_text(text, encoding="utf-8")
    data = pd.read_csv(path) if is_dataframe else path
    metadata = make_metadata(THREE_COLUMNS, "cohort")

    rows = read_labelled_for_model(data, metadata)
    assert (rows.names, rows.labels) == (["Ana Gil Peru"], ["old"])
    assert read_labelled_for_model(data, metadata, label_column="label").labels == ["x"]
    assert read_labelled_for_model(data, make_metadata(THREE_COLUMNS, "absent")).labels == ["x"]


def test_read_labelled_for_model_ignores_positions_of_headerless_pair():
    frame = pd.DataFrame([["Spanish", f"Gil{letter}"] for letter in "abcde"])
    rows = read_labelled_for_model(frame, make_metadata("column_1", "column_2"))
    assert rows.labels == ["Spanish"] * 5


def test_train_from_reads_recorded_columns_of_base_model(tiny_model, labelled_rows, tmp_path):
    metadata = make_metadata("surname + country", "origin")
    base_model = replace(tiny_model, metadata=metadata, bloom_filter=build_bloom_filter(["nobody"]))
    write_assets(base_model, tmp_path / "base")
    columns = {"country": "Peru", "label": "unused", "origin": labelled_rows.labels}
    frame = pd.DataFrame(columns | {"surname": labelled_rows.names})

    def load_rows(read_options):
        options = {"seed": 0, "from_model": tmp_path / "base"}
        return load_training_data(frame, read_options, Listener(), **options).rows

    rows = load_rows(ReadOptions())
    assert rows.names == [f"{name} Peru" for name in labelled_rows.names]
    assert rows.labels == labelled_rows.labels
    assert load_rows(ReadOptions(name_column="surname")).names == labelled_rows.names


@pytest.mark.parametrize("command", ["predict", "shares"])
def test_command_reads_recorded_columns_from_stdin(tiny_model, tmp_path, command):
    write_assets(replace(tiny_model, metadata=make_metadata(THREE_COLUMNS)), tmp_path / "model")
    text = "first_name,surname,country\nAna,Gil,Peru\nJan,Kos,Polska\n"

    def run_command(*flags):
        arguments = [command, str(tmp_path / "model"), "-i", "-", "--json", *flags]
        result = CliRunner().invoke(app, arguments, text, catch_exceptions=False)
        return json.loads(result.stdout)

    name_flags = ["--name-column=first_name", "--name-column=surname"]
    assert run_command() == run_command(*name_flags, "--name-column=country")
    assert run_command() != run_command(*name_flags)


def test_recorded_headers_identify_header_row_of_unknown_words(tiny_model, tmp_path):
    metadata = make_metadata("Ime + Prezime + Grad", "Oznaka")
    write_assets(replace(tiny_model, metadata=metadata), tmp_path / "model")
    path = tmp_path / "people.csv"
    path.write_text("Grad,Ime,Prezime,Oznaka\nSplit,Ana,Kos,Jug\nPula,Ivo,Ban,Zapad\n")

    assert read_labelled_for_model(path, metadata).names == ["Ana Kos Split", "Ivo Ban Pula"]
    for command in ("predict", "shares"):
        result = CliRunner().invoke(app, [command, str(tmp_path / "model"), "-i", str(path)])
        assert "Read names from 'Ime' + 'Prezime' + 'Grad'." in result.stderr


def test_name_that_equals_recorded_header_is_not_skipped(tiny_model, tmp_path):
    write_assets(replace(tiny_model, metadata=make_metadata("Land")), tmp_path / "model")
    arguments = ["predict", str(tmp_path / "model"), "-i", "-", "--json"]
    result = CliRunner().invoke(app, arguments, "Kos\nLand\nBan\n")
    assert [row["name"] for row in json.loads(result.stdout)] == ["Kos", "Land", "Ban"]
