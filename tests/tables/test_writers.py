import csv
import datetime
import decimal
import io
import json
import signal
import subprocess
import sys

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from kerasnames.errors import InputError
from kerasnames.tables.chunks import Chunk
from kerasnames.tables.reader import open_table
from kerasnames.tables.writers import FORMATS, open_writer

FORMULAS = ["=1+1", "+SUM(A1)", "-2+3", "@A1", "\t=1", " =1", "-e1", "+1|cmd"]
NON_FORMULAS = ["007", "-1.5", "-1e-5", "+1 (202) 555-0143 x12", "-5%", "---", "a=b", "Saint-Clair"]


def copy_table(source, destination):
    with (
        open_table(source) as table,
        open_writer(
            destination, [*table.columns, "p"], protected_inputs=[table.file_stat]
        ) as write,
    ):
        for chunk in table:
            write(chunk, np.full(len(chunk), 0.5))
    return destination


def save_cells(path, cells, header="name"):
    with open_writer(path, [header, "row"]) as write:
        write(Chunk([cells]), list(map(str, range(len(cells)))))
    return path


def test_csv_writer_escapes_only_formulas(tmp_path):
    path = save_cells(tmp_path / "out.csv", FORMULAS + NON_FORMULAS, header="=name")
    cells = [row[0] for row in csv.reader(io.StringIO(path.read_text("utf-8")))]
    assert cells == ["'=name", *(f"'{cell}" for cell in FORMULAS), *NON_FORMULAS]


def test_xlsx_writer_stores_formulas_as_text_and_numbers_as_numbers(tmp_path):
    path = save_cells(tmp_path / "out.xlsx", [*FORMULAS, "#N/A", "a\x01", 10**18, 7])
    cells = [(cell.value, cell.data_type) for cell in openpyxl.load_workbook(path).active["A"]]
    texts = ["name", *FORMULAS, "#N/A", "a_x0001_", str(10**18)]
    assert cells == [*((text, "s") for text in texts), (7, "n")]


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    cells=st.lists(st.text(max_size=8), min_size=1, max_size=8),
    suffix=st.sampled_from(["json", "jsonl", "jsonl.gz", "parquet", "csv", "tsv.gz"]),
)
def test_open_writer_round_trips_any_text(tmp_path_factory, read_rows, cells, suffix):
    if "sv" in suffix:
        cells = ["a" + cell.replace("\0", "") for cell in cells]
    path = save_cells(tmp_path_factory.getbasetemp() / f"written.{suffix}", cells)
    expected_rows = [[cell, str(index)] for index, cell in enumerate(cells)]
    assert read_rows(path) == [["name", "row"], *expected_rows]


@pytest.mark.parametrize("suffix", [*FORMATS, "xlsx.gz"])
def test_open_writer_round_trips_formula_like_text(tmp_path, read_rows, suffix):
    cells = [*FORMULAS, *NON_FORMULAS, "+ve", "'+ve", "''=1", "'-1", "'t Hart", "<r>a</r>"]
    path = save_cells(tmp_path / f"out.{suffix}", cells)
    assert [row[0] for row in read_rows(path)[1:]] == cells


def test_jsonl_writer_puts_indented_record_on_one_line(write_file, tmp_path):
    source = write_file('[\n  {\n    "name": "Lee",\n    "n": 1.10\n  }\n]', "in.json")
    assert (
        copy_table(source, tmp_path / "o.jsonl").read_text()
        == '{"name": "Lee", "n": 1.10, "p": 0.5}\n'
    )


def test_jsonl_writer_preserves_source_text(write_file, tmp_path):
    source = write_file('{"name":"=A","n":1.10}\n{}\n{"late":{"a":[1e400]}}\n', "in.jsonl")
    assert copy_table(source, tmp_path / "out.jsonl").read_text().splitlines() == [
        '{"name":"=A","n":1.10, "p": 0.5}',
        '{"p": 0.5}',
        '{"late":{"a":[1e400]}, "p": 0.5}',
    ]
    assert copy_table(source, tmp_path / "out.csv").read_text().startswith("name,n,late,p\n")


def test_parquet_writer_preserves_types(tmp_path):
    columns = {
        "name": pa.array(["Lee", None]).dictionary_encode(),
        "id": pa.array([2**63 + 1, None], pa.uint64()),
        "price": [decimal.Decimal("1.10"), None],
        "day": [datetime.date(2024, 3, 1), None],
        "tags": [["a"], []],
    }
    parquet.write_table(pa.table(columns), tmp_path / "in.parquet")
    written = parquet.read_table(copy_table(tmp_path / "in.parquet", tmp_path / "out.parquet"))
    assert written.drop_columns("p").equals(parquet.read_table(tmp_path / "in.parquet"))
    lines = copy_table(tmp_path / "in.parquet", tmp_path / "out.csv").read_text().splitlines()
    assert lines[1:] == [f'Lee,{2**63 + 1},1.10,2024-03-01,"[""a""]",0.5', ",,,,[],0.5"]


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        ([1, None, 2.5], [1.0, None, 2.5]),
        ([None, 7], [None, 7]),
        ([7, "n/a", True], ["7", "n/a", "True"]),
        ([2**60 + 1, 0.5], [str(2**60 + 1), "0.5"]),
    ],
)
def test_parquet_writer_chooses_lossless_type_across_chunks(tmp_path, chunks, expected):
    with open_writer(tmp_path / "out.parquet", ["n"]) as write:
        for value in chunks:
            write(Chunk([[value]]))
    assert repr(parquet.read_table(tmp_path / "out.parquet")["n"].to_pylist()) == repr(expected)


def test_xlsx_writer_round_trips_dates_and_special_characters(tmp_path, read_rows):
    cells = [datetime.datetime(2024, 3, 1, 9, 30), datetime.time(9, 30), datetime.timedelta(2)]
    cells += [True, -1.5e-20, " <a> & b ", "a\r\nb\x01", "_x000D_", None]
    assert [row[0] for row in read_rows(save_cells(tmp_path / "o.xlsx", cells))[1:]] == cells


def test_jsonl_writer_renames_duplicate_headers_and_writes_nan_as_null(capsys):
    with open_writer(None, ["a", "a", "a_2"], format="jsonl") as write:
        write(Chunk([["x"], ["y"]]), np.array([np.nan]))
    assert json.loads(capsys.readouterr().out) == {"a": "x", "a_3": "y", "a_2": None}


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "jsonl", "xlsx", "parquet"])
def test_open_writer_keeps_existing_output_on_error(write_file, tmp_path, suffix):
    path = write_file("old", f"out.{suffix}")
    with pytest.raises(KeyboardInterrupt), open_writer(path, ["name"]) as write:
        write(Chunk([["Lee"]]))
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_open_writer_writes_header_of_empty_table(write_file, tmp_path, read_rows, suffix):
    assert read_rows(copy_table(write_file("id,name\n"), tmp_path / f"o.{suffix}")) == [
        ["id", "name", "p"]
    ]


def test_open_writer_rejects_input_as_destination(write_file, tmp_path):
    source = write_file("name\nLee\n")
    (tmp_path / "link.csv").symlink_to(source)
    for destination in (source, tmp_path / "link.csv"):
        with pytest.raises(InputError, match="also the input"):
            copy_table(source, destination)
    assert source.read_text() == "name\nLee\n"


def test_open_writer_preserves_file_permissions(write_file):
    path = write_file("old")
    path.chmod(0o600)
    assert save_cells(path, ["Lee"]).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("name", "message"), [("out.doc", "which format"), ("no/out.csv", "does not exist")]
)
def test_open_writer_reports_invalid_destination(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        save_cells(tmp_path / name, ["Lee"])


WRITER_SCRIPT = """
import os, resource, sys
from kerasnames.tables.chunks import Chunk
from kerasnames.tables.writers import open_writer

for path in sys.argv[2:]:
    try:
        with open_writer(path, ["name"]) as write:
            if sys.argv[1] == "full":
                resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
            write(Chunk([[os.urandom(50).hex() for _ in range(1000)]]))
            if sys.argv[1] == "kill":
                os.kill(os.getpid(), 9)
    except OSError as error:
        print(error.filename)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="O_TMPFILE requires Linux")
def test_open_writer_leaves_only_existing_output_after_sigkill(write_file, tmp_path):
    path = write_file("old", "out.csv")
    result = subprocess.run([sys.executable, "-B", "-c", WRITER_SCRIPT, "kill", path])

    assert result.returncode == -signal.SIGKILL
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_open_writer_reports_full_disk_once_and_keeps_existing_output(write_file, tmp_path):
    paths = [write_file("old", f"out.{suffix}") for suffix in ("csv", "json.gz", "parquet", "xlsx")]
    command = [sys.executable, "-B", "-c", WRITER_SCRIPT, "full", *paths]
    result = subprocess.run(command, capture_output=True, text=True)

    assert (result.stdout.splitlines(), result.stderr) == (list(map(str, paths)), "")
    assert {path: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(paths, "old")


def test_open_writer_keeps_output_of_last_concurrent_writer(tmp_path):
    with open_writer(tmp_path / "out.csv", ["name"]) as write:
        write(Chunk([["Lee"]]))
        save_cells(tmp_path / "out.csv", ["a longer name"])
        write(Chunk([["Ng"]]))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["name\nLee\nNg\n"]


def test_open_writer_rejects_stdout_appended_to_input(write_file, monkeypatch):
    source = write_file("name\nLee\n")
    with source.open("a") as appended, pytest.raises(InputError, match="also the input"):
        monkeypatch.setattr(sys, "stdout", appended)
        copy_table(source, None)
    assert source.read_text() == "name\nLee\n"
