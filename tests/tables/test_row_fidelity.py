"""No reader loses, merges or alters a row."""

import csv
import json
import random
import zipfile
from pathlib import Path

import openpyxl
import pytest

from kerasnames.errors import InputError
from kerasnames.tables import json_records, streams

FRAGMENTS = [
    *',;\t|"\n\r ',
    "\r\n",
    ", ",
    "Ana",
    "Peña",
    "王",
    "Total",
    "1,200",
    "name",
    "note",
    "7",
]
QUOTING_MODES = [csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC, csv.QUOTE_STRINGS]
QUOTING_MODES += [csv.QUOTE_NOTNULL, csv.QUOTE_NONE]


def generate_table(generator, quoting):
    header = generator.choice([["name"], ["name", "note"], ["id", "name", "city", "note"]])
    fragments = FRAGMENTS if quoting != csv.QUOTE_NONE else ["Ana", "王", " ", "Total", "7"]
    rows = [
        ["".join(generator.choices(fragments, k=generator.randrange(5))) for _ in header]
        for _ in range(generator.choice([1, 2, 3, 30]))
    ]
    is_blank_skipped = len(header) > 1 or quoting == csv.QUOTE_NONE
    return [header, *(row for row in rows if "".join(row).strip() or not is_blank_skipped)]


@pytest.mark.parametrize("quoting", QUOTING_MODES)
@pytest.mark.parametrize("delimiter", ",;\t|")
def test_read_delimited_preserves_csv_writer_rows(
    tmp_path, monkeypatch, read_rows, delimiter, quoting
):
    generator, path = random.Random(f"{delimiter}{quoting}"), tmp_path / "table.txt"
    for _ in range(60):
        table = generate_table(generator, quoting)
        line_end = generator.choice(["\r\n", "\n", "\r"])
        with path.open("w", encoding="utf-8", newline="") as file:
            options = {"delimiter": delimiter, "quoting": quoting, "lineterminator": line_end}
            csv.writer(file, **options).writerows(table)
        monkeypatch.setattr(streams, "CHUNK_BYTES", generator.choice([32, 50, 2**20]))
        assert read_rows(path) == table, path.read_bytes()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('id|name|job\n1|Lee|"cook\n2|Ng|none\n3|Roy|self"\n4|Li|none\n', ["Lee", "Li"]),
        ('name,note\nLee,"1\n\nname\nx"\n', ["Lee"]),
        ('name\n"A\nB"\n,name\n,7\nLi\n', ["A\nB", ",name", ",7", "Li"]),
        ('name,size\nLee,"6\nNg,5"\nRoy,4\n', ["Lee", "Roy"]),
        ('name\nLee\n"Bud Roy\nNg\nLi"\n', ["Lee", "Bud Roy\nNg\nLi"]),
        ('name\n"Ana Rossi\r\nJan Nowak"\nLi Na\n', ["Ana Rossi\r\nJan Nowak", "Li Na"]),
    ],
)
def test_read_delimited_keeps_quoted_line_break_in_cell(write_file, read_names, content, expected):
    assert read_names(write_file(content)) == expected


@pytest.mark.parametrize("chunk_bytes", [32, 2**20])
@pytest.mark.parametrize("record", ['"3","Al "Bud" Ng"', '3,"Al', '"3",Al,"x"y'])
def test_read_delimited_reports_line_of_invalid_quote(
    write_file, read_names, monkeypatch, record, chunk_bytes
):
    monkeypatch.setattr(streams, "CHUNK_BYTES", chunk_bytes)
    path = write_file("id,name\n" + '1,"Ana\nRossi"\n' * 10 + record + "\n4,Li\n")
    with pytest.raises(InputError, match=r"Line 22 .* quote"):
        read_names(path)


@pytest.mark.parametrize(
    ("first", "expected"), [(None, ""), (-1234.5, "-1234.5"), (True, "True"), ({}, "")]
)
@pytest.mark.parametrize("indent", [None, 1])
def test_open_table_detects_json_array_with_any_first_element(
    write_file, read_names, first, expected, indent
):
    path = write_file(json.dumps([first, "Li Wei"], indent=indent), "input.txt")
    assert read_names(path) == [expected, "Li Wei"]


def test_read_json_does_not_split_number_between_blocks(write_file, read_names, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 16)
    assert read_names(write_file(json.dumps(["Li", *[12345.678] * 20]))) == [
        "Li",
        *["12345.678"] * 20,
    ]


@pytest.mark.parametrize("first", ["[unknown]", "[1] Smith"])
def test_open_table_does_not_parse_bracketed_name_as_json(write_file, read_names, first):
    assert read_names(write_file(f"{first}\nLi Wei\n", "list.txt")) == [first, "Li Wei"]


@pytest.mark.parametrize("value", [{"first": "Ana"}, ["Ana"]])
def test_table_rejects_nested_name_in_any_chunk(write_file, read_names, monkeypatch, value):
    monkeypatch.setattr(json_records, "CHUNK_CELLS", 2)
    with pytest.raises(InputError, match="lists or objects"):
        read_names(write_file(json.dumps([{"name": name} for name in (None, "Li", "Ng", value)])))


def test_table_rejects_name_column_only_if_always_blank(write_file, read_names, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 32)
    content = "id,name\n" + "1, \n" * 50
    assert read_names(write_file(content + "2,Li\n")) == [" "] * 50 + ["Li"]
    with pytest.raises(InputError, match="'name', has no text"):
        read_names(write_file(content))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\ufeffFN Clarivate Analytics Web of Science\r\nVR 1.0\r\n", "Science.*tab-delimited"),
        ("PT J\nAU Rossi, A\nER\n", "Web of Science"),
        ("\nPMID- 123\nFAU - Rossi, Ana\n", "MEDLINE.*CSV"),
        (b"<stata_dta><header><release>118</release>", "Stata"),
        (b"\x72\x02\x01\x00\x02\x00\x03\x00\x00\x00", "Stata"),
        (b"$FL2@(#) IBM SPSS STATISTICS\0\0\0", "SPSS"),
        (b"$FL3@(#) IBM SPSS STATISTICS\0\0\0", "SPSS"),
        (bytes(12) + bytes.fromhex("c2ea8160b31411cfbd920800"), "SAS"),
        (b"HEADER RECORD*******LIBRARY HEADER RECORD!!!!!!!", "SAS"),
    ],
)
def test_open_table_reports_tagged_and_statistics_formats(write_file, read_names, content, message):
    with pytest.raises(InputError, match=message):
        read_names(write_file(content))


@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize("name_header", ["Name", "RecipientFirstName"])
def test_find_header_skips_qualtrics_header_rows(write_file, read_names, name_header, has_ids):
    ids = ",".join(f'"{{""ImportId"":""{field}""}}"' for field in ("startDate", "status", "QID1"))
    header = f"StartDate,Status,{name_header}\nStart Date,Status,Your name?\n{f'{ids}\n' * has_ids}"
    assert read_names(write_file(header + "2024-03-01,0,Ana\n2024-03-02,0,Li\n")) == ["Ana", "Li"]


MERGED_ROWS = [["id", "name", "label"], ["007", "Rossi", "it"], ["008", "Bruno", "it"]]


def test_read_workbook_fills_xlsx_merged_range(tmp_path, read_rows):
    book = openpyxl.Workbook()
    for row in (["Members"], MERGED_ROWS[0], ["007", "Rossi", "it"], ["008", "Bruno"]):
        book.active.append(row)
    book.active.merge_cells("A1:C1")
    book.active.merge_cells("C3:C4")
    book.save(tmp_path / "book.xlsx")
    assert read_rows(tmp_path / "book.xlsx") == MERGED_ROWS


def test_read_workbook_fills_xls_merged_range(read_rows):
    # Written by xlwt 1.3.0, with the cells and merged ranges of the xlsx test above.
    assert read_rows(Path(__file__).with_name("merged_cells.xls")) == MERGED_ROWS


def test_read_workbook_keeps_ods_merged_cells_and_leading_zeros(tmp_path, read_rows):
    def format_cell(text, attributes=""):
        kind = f'"float" office:value="{int(text)}"' if text.isdigit() else '"string"'
        start = f"<table:table-cell office:value-type={kind} {attributes}>"
        return f"{start}<text:p>{text}</text:p></table:table-cell>"

    cells = [list(map(format_cell, row)) for row in MERGED_ROWS]
    cells[1][2] = format_cell("it", 'table:number-rows-spanned="2"')
    cells[2][2] = "<table:covered-table-cell/>"
    rows = '<table:table-row table:number-rows-repeated="2"><table:table-cell/></table:table-row>'
    rows += "".join(f"<table:table-row>{''.join(row)}</table:table-row>" for row in cells)
    tables = f'<table:table table:name="A"></table:table><table:table table:name="B">{rows}'
    namespaces = " ".join(f'xmlns:{name}="urn:{name}"' for name in ("office", "table", "text"))
    with zipfile.ZipFile(tmp_path / "book.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        content = f"<office:body {namespaces}>{tables}</table:table></office:body>"
        book.writestr("content.xml", content)
    assert read_rows(tmp_path / "book.ods") == MERGED_ROWS


@pytest.mark.parametrize(
    ("first_sheet", "expected"),
    [(["Exported from Acme", "Run on 2 May"], ["Sales"]), (["Rossi", "Bruno"], ["Rossi", "Bruno"])],
)
def test_read_workbook_skips_only_cover_sheet(tmp_path, read_names, first_sheet, expected):
    book = openpyxl.Workbook()
    for line in first_sheet:
        book.active.append([line])
    lookup = book.create_sheet("Lookup")
    for row in (["code", "name"], [1, "Sales"]):
        lookup.append(row)
    book.save(tmp_path / "book.xlsx")
    assert read_names(tmp_path / "book.xlsx") == expected


@pytest.mark.parametrize(
    "content",
    [
        "name,age\nBob Ray\n\nName,Age\nAna Peña,30\nLi Wei,31\nJan Nowak,40\n",
        "name,\nBob Ray,\nName,City\nLi Wei,York\n",
        "name\nBob Ray\nSurname,Name\nNowak,Jan\nLi,Wei\n",
    ],
)
def test_find_header_refuses_second_header_below_names(write_file, read_names, content):
    with pytest.raises(InputError, match="is a header or a row"):
        read_names(write_file(content))


def test_find_header_keeps_rows_above_single_import_id_cell(write_file, read_names):
    content = 'note,name\nx,Bob Ray\n"{""ImportId"":""x""}",Li Wei\nz,Ana Peña\n'
    assert read_names(write_file(content)) == ["Bob Ray", "Li Wei", "Ana Peña"]


@pytest.mark.parametrize(
    ("content", "format_name"),
    [
        ("FAU - Ray, Bob\nAU  - Ray B\nFAU - Wei, Li\n", "MEDLINE"),
        ("PMID - 123\nAU - Ray B\n", "MEDLINE"),
        ("AU Ray, B\r\n   Wei, L\r\nTI A title\r\nER\r\n", "Web of Science"),
        ("TY  - JOUR\nAU  - Ray, B\nER  - \n", "RIS"),
    ],
)
def test_open_table_refuses_tagged_file_variants(write_file, read_names, content, format_name):
    with pytest.raises(InputError, match=format_name):
        read_names(write_file(content))


def test_open_table_reads_initials_that_resemble_tags(write_file, read_names):
    names = ["AJ Foyt", "PT Barnum", "ER Braithwaite"]
    assert read_names(write_file("\n".join(names))) == names


@pytest.mark.parametrize(
    ("rows", "merged_range", "expected"),
    [
        ([["first name", "last name"], ["Ana Gil"], ["Li", "Li"]], "A2:B2", ["Ana Gil", "Li Li"]),
        ([[], ["name", "label"], [], ["Ana Gil", "a"]], "A2:A3", ["Ana Gil"]),
    ],
)
def test_read_workbook_does_not_repeat_merged_name_or_header(
    tmp_path, read_names, rows, merged_range, expected
):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.active.merge_cells(merged_range)
    book.save(tmp_path / "merged.xlsx")
    assert read_names(tmp_path / "merged.xlsx") == expected
