import csv
import gzip
import io
import json
import os
import re
import sys
import zipfile
from unittest import mock
from zipfile import ZipFile

import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from kerasnames.errors import InputError
from kerasnames.tables import streams
from kerasnames.tables.csv_escaping import unescape_formula
from kerasnames.tables.reader import open_table

REFERENCE_CSV = "id,name\n007,Peña\n008,Null\n009,\n"
REFERENCE_ROWS = [["id", "name"], ["007", "Peña"], ["008", "Null"], ["009", ""]]
DETERMINISTIC = settings(derandomize=True, deadline=None, max_examples=150, database=None)


@pytest.mark.parametrize(
    "content",
    [
        REFERENCE_CSV,
        REFERENCE_CSV.rstrip("\n"),
        *(REFERENCE_CSV.replace(",", separator) for separator in ";\t|"),
        *(
            REFERENCE_CSV.replace("\n", line_end)
            for line_end in ("\r\n", "\r", "\r\r\n", "\n\n", "\n,\n", ",,\n")
        ),
        *(REFERENCE_CSV.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-32")),
        b"\xfe\xff" + REFERENCE_CSV.encode("utf-16-be"),
        "sep=:\n" + REFERENCE_CSV.replace(",", ":"),
        "Members, March 2024\n\n" + REFERENCE_CSV,
        "Names,\n,\n" + REFERENCE_CSV,
        f"```csv\n{REFERENCE_CSV}```",
        "# made by hand\n" + REFERENCE_CSV,
        '"id","name"\n"007","Peña"\n"008","Null"\n"009"\n',
        gzip.compress(REFERENCE_CSV.encode(), mtime=0),
    ],
)
def test_open_table_reads_dialect_and_encoding_variants(write_file, read_rows, content):
    assert read_rows(write_file(content)) == REFERENCE_ROWS


@pytest.mark.parametrize(
    "lines",
    [
        ["Na", "Nan", "Null", "None", "True"],
        ["DOE, JANE"],
        ["DOE, JANE", "ROE, RICHARD", "Smith, John, Jr."],
        ["Cher", "DOE,JANE", "ROE, RICHARD"],
        ["Person, Mary", "Last, James"],
        ["Last", "First", "Person"],
        ["", "Ng", "", "", "Li", ""],
        ['"Bud" Smith', '"Unclosed', "Lee"],
        ["Kaname", "Name", "12345", " Leslie ", "a\u2028b\x85c"],
        ["A; B", "Lee", "Ng"],
    ],
)
@pytest.mark.parametrize(
    "header", ["", "name\n", "Full Name\n", "Guests 2024\nNAME\n", 'Guests\n""\n"name"\n']
)
def test_open_table_keeps_every_line_of_plain_list(write_file, read_names, header, lines):
    path = write_file(header + "\n".join(lines) + "\n", "list.txt")
    assert read_names(path) == lines


def test_open_table_unquotes_quoted_list_line(write_file, read_names):
    path = write_file('name\n"DOE, JANE"\n""\n"Al ""Bud""\nNg"\n')
    assert read_names(path) == ["DOE, JANE", "", 'Al "Bud"\nNg']


def test_open_table_rejects_ambiguous_commas(write_file, read_names):
    path = write_file("DOE,JANE\nROE,RICHARD\n")
    with pytest.raises(InputError, match=r"--name-column line .* --name-column 1"):
        read_names(path)
    assert read_names(path, name_column="line") == ["DOE,JANE", "ROE,RICHARD"]
    assert read_names(path, name_column=["2", "1"]) == ["JANE DOE", "RICHARD ROE"]


def test_open_table_rejects_labelled_pairs_as_list(write_file, read_names):
    path = write_file("".join(f"Name{index}, French\n" for index in range(200)))
    with pytest.raises(InputError, match="one name or two columns"):
        read_names(path)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("Last Name,Middle,First Name\nDoe,Q,Jane", "Jane Q Doe"),
        ("Name;Vorname\nDoe;Jane", "Jane Doe"),
        ("name,surname\nJane,Doe", "Jane Doe"),
        ("first_name,last_name,name\nJane,Doe,Dr. Jane Doe", "Dr. Jane Doe"),
        ("first,last\n,Doe", "Doe"),
        ("company_name,CustomerName\nAcme,Jane", "Jane"),
        ('id, name\n1, "Doe, Jane"', "Doe, Jane"),
        ('id,name\n1,"Bud" Doe', '"Bud" Doe'),
        ("name,middle_name,age\nJane,Q,30", "Jane"),
    ],
)
def test_detect_name_columns_selects_expected_columns(write_file, read_names, content, name):
    assert read_names(write_file(content)) == [name]


def test_name_column_locates_unknown_header(write_file, read_names):
    assert read_names(write_file("Liste\nwer;wo\nJane;Bonn\n"), name_column="WER") == ["Jane"]
    assert read_names(write_file("wer\nDoe, Jane\n"), name_column="wer") == ["Doe, Jane"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,wer\n1,Jane\n", "which column .* 'id', 'wer'.*--name-column"),
        ("name,name\nA,B\n", "several columns"),
        ("mother_name,father_name\nA,B\n", "several columns"),
        ("id,name\n1,Doe, Jane\n", "2 columns, but this row has 3"),
        ('id,name\n1,Al\n2,"Bud\n3,Cy\n', "Line 3 .* quote"),
        ('id,name\n1,"Bud\n2,"Cy"\n', "Line 2 .* quote"),
        ('{"name": "A"}\n{"name": \n', "Line 2 .* not a JSON object"),
        ('{"name": "\\ud800"}\n', "Line 1 .* not a JSON object"),
        ('[\n{"name": "A"},\n{"name": "B"}\n', "Line 4 .* the end of the array"),
        ('[{"name": "A"}, ["B"]]', "Line 1 .* not a JSON object"),
        pytest.param('{"name": "' + "a" * 1_000_001 + '"}', "at most 1,000,000", id="long object"),
        (b"name\nLee\0\0\0\0", "zero bytes"),
        ("name\nPeña\n".encode("utf-16-le"), "--encoding utf-16-le"),
        (b"name\n\x81\x8d\n", "--encoding"),
        (gzip.compress(REFERENCE_CSV.encode(), mtime=0)[:-6], "not a readable gzip"),
        (b"PAR1 and no more", "not a readable Parquet"),
        (b"PK\x03\x04 and no more", "not a readable xlsx"),
        (b"\xd0\xcf\x11\xe0", "Excel"),
        pytest.param("a" * 1_000_001, "limit for a row", id="long row"),
        pytest.param("id,name\n1," + "a" * 200_000, "limit for a cell", id="long cell"),
        pytest.param("name" + ",x" * 20_000, "limit is 16,384", id="wide"),
    ],
)
def test_open_table_reports_cause_of_invalid_input(write_file, read_names, content, message):
    with pytest.raises(InputError, match=message):
        read_names(write_file(content))


def test_open_table_applies_encoding_and_reports_errors(write_file, read_names):
    assert read_names(write_file("Dvořák".encode("cp1250")), encoding="cp1250") == ["Dvořák"]
    path = write_file(b"Smith\n" * 400_000 + b"Pe\xf1a\n")
    assert read_names(path, encoding="cp1252")[-1] == "Peña"
    with pytest.raises(InputError, match="line 400,001"):
        read_names(path)
    with pytest.raises(InputError, match="Unknown encoding 'zip'"):
        read_names(write_file("Lee"), encoding="zip")


def test_open_table_rejects_compressed_file_over_limit(write_file, read_names, monkeypatch):
    monkeypatch.setattr(streams, "MAX_DECOMPRESSED_BYTES", 2**20)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("sheet.xml", b"a\n" * 2**20)
    for compressed in (gzip.compress(b"a\n" * 2**20), archive.getvalue()):
        with pytest.raises(InputError, match="decompresses to more than 1 MiB"):
            read_names(write_file(compressed))


@pytest.mark.parametrize(
    "content", [b"name\nLee\n", gzip.compress(b"Lee", mtime=0), b'{"name": "Lee"}\n']
)
def test_open_table_reads_pipe(read_names, monkeypatch, content):
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, content)
    os.close(write_descriptor)
    with os.fdopen(read_descriptor) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        assert read_names("-") == ["Lee"]


def test_open_table_yields_chunks_with_increasing_progress(write_file):
    with open_table(write_file("id,name\n" + "1234567,Nakamura\n" * 250_000)) as table:
        sizes, progress = zip(*((len(chunk), chunk.progress) for chunk in table), strict=True)
    assert sum(sizes) == 250_000 > 2 * max(sizes)
    assert list(progress) == sorted(progress) and progress[0] < progress[-1] == 1


def test_read_parquet_limits_chunk_size_for_long_dictionary_value(tmp_path):
    names = pa.DictionaryArray.from_arrays([0] * 1000, ["a" * 100_000])
    parquet.write_table(pa.table({"name": names}), tmp_path / "in.parquet", store_schema=False)
    with open_table(tmp_path / "in.parquet") as table:
        sizes = list(map(len, table))
    assert sum(sizes) == 1000 and max(sizes) < 200


def test_read_workbook_rejects_repeated_row_numbers(tmp_path, read_rows):
    book = openpyxl.Workbook()
    for name in ("name", "Lee", "Ng"):
        book.active.append([name])
    book.save(tmp_path / "good.xlsx")
    with ZipFile(tmp_path / "good.xlsx") as valid, ZipFile(tmp_path / "bad.xlsx", "w") as corrupt:
        for name in valid.namelist():
            corrupt.writestr(name, valid.read(name).replace(b'<row r="3"', b'<row r="2"'))

    with pytest.raises(InputError, match="row 2 comes after row 2"):
        read_rows(tmp_path / "bad.xlsx")


def test_read_workbook_selects_first_visible_sheet_with_data(tmp_path, read_rows):
    book = openpyxl.Workbook()
    book.active.append([" "])
    book.create_sheet("Hidden").append(["name"])
    book["Hidden"].sheet_state = "hidden"
    sheet = book.create_sheet("People")
    for row in (["Members"], [], ["id", "Name"], [7, "Peña"], [], [8.5, True]):
        sheet.append(row)
    sheet["A4"].number_format = "000"
    for row in (["code", "name", "city"], [1, "Sales", "Bonn"]):
        (book["Lookup"] if "Lookup" in book else book.create_sheet("Lookup")).append(row)
    book.save(tmp_path / "book.xlsx")
    assert read_rows(tmp_path / "book.xlsx") == [["id", "Name"], ["007", "Peña"], [8.5, True]]


def test_read_workbook_requires_cached_formula_value(tmp_path, read_names):
    book = openpyxl.Workbook()
    for row in (["id", "name"], [1, "Lee"], [2, "=B2"], [3, "Ng"]):
        book.active.append(row)
    book.save(tmp_path / "new.xlsx")
    with pytest.raises(InputError, match=r"Cell B3 .* never calculated"):
        read_names(tmp_path / "new.xlsx")

    for result in ("Lee", ""):
        saved = f'<c r="B3" t="str"><f>B2</f><v>{result}</v></c>'.encode()
        with (
            zipfile.ZipFile(tmp_path / "new.xlsx") as old,
            zipfile.ZipFile(tmp_path / "saved.xlsx", "w") as new,
        ):
            for part in old.namelist():
                new.writestr(part, re.sub(b'<c r="B3".*?</c>', saved, old.read(part)))
        assert read_names(tmp_path / "saved.xlsx") == ["Lee", result, "Ng"]


def test_read_workbook_selects_sheet_by_name_or_number(tmp_path, write_file, read_names):
    book = openpyxl.Workbook()
    for sheet, name in ((book.active, "Lee"), (book.create_sheet("All names"), "Ng")):
        sheet.append(["id", "name"])
        sheet.append([1, name])
    book.save(path := tmp_path / "book.xlsx")

    with open_table(path) as table:
        assert "set --sheet to read 'All names'" in table.notes[0]
    names_by_sheet = [read_names(path, sheet=sheet) for sheet in (None, "all names", "2")]
    assert names_by_sheet == [["Lee"], ["Ng"], ["Ng"]]
    assert read_names(write_file("Roy"), sheet="All names") == ["Roy"]
    with pytest.raises(InputError, match="no sheet 'Rest'; its sheets are 'Sheet', 'All names'"):
        read_names(path, sheet="Rest")


def test_read_workbook_skips_title_and_keeps_column_numbers(tmp_path, read_names):
    book = openpyxl.Workbook()
    for row in ([], ["Dues"], ["Wer", "Euro"], ["Lee", 2], ["Ng", 3], ["Total", 5], [], ["Page 1"]):
        book.active.append([None, *row])
    book.save(tmp_path / "book.xlsx")
    assert read_names(tmp_path / "book.xlsx", name_column="2") == ["Lee", "Ng", "Total", "Page 1"]


def test_read_workbook_reads_ods(tmp_path, read_names):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    cells = map(cell.format, ("name", "Peña"))
    rows = "".join(map("<table:table-row>{}</table:table-row>".format, cells))
    with ZipFile(tmp_path / "book.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="People">{rows}</table:table>')
    assert read_names(tmp_path / "book.ods") == ["Peña"]


@given(
    names=st.lists(st.text(max_size=8), max_size=20),
    as_objects=st.booleans(),
    indent=st.sampled_from([None, 2]),
    chunk_bytes=st.sampled_from([16, 2**20]),
)
def test_read_json_round_trips_any_array(
    tmp_path_factory, read_names, names, as_objects, indent, chunk_bytes
):
    path = tmp_path_factory.getbasetemp() / "property.json"
    rows = [{"name": name} for name in names] if as_objects else names
    path.write_text(json.dumps(rows, indent=indent, ensure_ascii=False), "utf-8")
    with mock.patch.object(streams, "CHUNK_BYTES", chunk_bytes):
        if names and not "".join(names).strip():
            with pytest.raises(InputError, match="has no text"):
                read_names(path)
        else:
            assert read_names(path) == names


CELLS = st.text(st.sampled_from("ab é王😀,;\t|\"'\n\r="), max_size=6)


@DETERMINISTIC
@given(
    rows=st.lists(st.tuples(CELLS, CELLS), max_size=25),
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    chunk_bytes=st.sampled_from([64, 70, 2**20]),
)
def test_read_delimited_round_trips_csv_writer_output(
    tmp_path_factory, read_rows, rows, separator, encoding, chunk_bytes
):
    rows = [["id", "name", "note"], *([str(index), *row] for index, row in enumerate(rows))]
    path = tmp_path_factory.getbasetemp() / "property.csv"
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=separator).writerows(rows)
    with mock.patch.object(streams, "CHUNK_BYTES", chunk_bytes):
        assert read_rows(path) == [list(map(unescape_formula, row)) for row in rows]


@DETERMINISTIC
@given(
    lines=st.lists(st.text(st.sampled_from("ab é王,;\t|'-."), max_size=8), max_size=25).filter(
        lambda lines: not lines or "".join(lines).strip()
    ),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    chunk_bytes=st.sampled_from([16, 2**20]),
)
def test_read_delimited_round_trips_list_with_header(
    tmp_path_factory, read_names, lines, line_end, chunk_bytes
):
    path = tmp_path_factory.getbasetemp() / "property.txt"
    path.write_bytes("".join(line + line_end for line in ["name", *lines]).encode())
    with mock.patch.object(streams, "CHUNK_BYTES", chunk_bytes):
        assert read_names(path) == lines


@DETERMINISTIC
@given(
    st.lists(st.sampled_from([b"name", b"sep=", b"\xff\xfe", *map(str.encode, ',;"\n\r\0{ añ')]))
)
def test_open_table_returns_rows_or_input_error_for_any_bytes(
    tmp_path_factory, read_names, fragments
):
    path = tmp_path_factory.getbasetemp() / "property.bin"
    path.write_bytes(b"".join(fragments))
    try:
        names = read_names(path)
    except InputError as error:
        assert "property.bin" in str(error)
    else:
        assert all(isinstance(name, str) for name in names)
