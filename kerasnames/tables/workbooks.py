"""Read one sheet of an xlsx, xls or ods workbook. Write xlsx, never storing text as a formula."""

import datetime
import math
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import batched, count, islice
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile

import xlsxwriter
from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum
from xlsxwriter.utility import xl_cell_to_rowcol

from kerasnames.errors import InputError
from kerasnames.formatting import format_list
from kerasnames.tables import chunks
from kerasnames.tables.chunks import SAMPLE_ROWS, Chunk, Column, ParsedTable, as_text, as_values
from kerasnames.tables.header import HeaderHints, build_table, find_header, get_used_width
from kerasnames.tables.keywords import find_column_index, is_free_text, parse_name_header
from kerasnames.tables.limits import MAX_COLUMNS, MAX_SHEET_CELL_LENGTH, MAX_SHEET_ROWS
from kerasnames.tables.streams import Stream

ZeroPadding = dict[tuple[int, int], int]  # the displayed digit count by 0-based (row, column)
CellRange = tuple[tuple[int, int], tuple[int, int]]  # the first and last (row, column)

TIME_FORMATS: dict[type, str] = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[hh]:mm:ss",
}
_INTEGER_LIMIT = 10**15  # spreadsheets keep 15 significant digits
_MAX_COVER_ROWS = 9
_LIMIT_MESSAGE = "xlsx allows only {:,} {}. Write CSV or Parquet instead."
_ROW_NUMBER = re.compile(rb'<(?:\w+:)?row\s(?:[^<>]*\s)?r="(\d+)"')
_UNCALCULATED_FORMULA = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
_STYLED_CELL = re.compile(rb'<c r="([A-Z]+\d+)"[^>]* s="(\d+)"')


def _read_padding_styles(archive: ZipFile) -> dict[int, int]:
    """Return the digit count, by style index, of each style that displays 7 as 007."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    formats = styles.iterfind(".//{*}numFmt")
    code_by_id = {element.get("numFmtId"): element.get("formatCode", "") for element in formats}
    codes = [code_by_id.get(style.get("numFmtId"), "") for style in styles.iterfind("{*}cellXfs/*")]
    return {index: len(code) for index, code in enumerate(codes) if re.fullmatch("00+", code)}


def _inspect_xlsx(archive: ZipFile, sheet_name: str, source_name: str) -> ZeroPadding:
    """Return the zero padding. Raise for uncalculated formulas and rows that calamine drops."""
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    attributes = next(sheet.attrib for sheet in sheets if sheet.get("name") == sheet_name)
    link_id = next(value for field, value in attributes.items() if field.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(link.attrib["Target"] for link in links if link.get("Id") == link_id)
    digit_counts, padding, last_row, remainder = _read_padding_styles(archive), {}, 0, b""
    with archive.open(target[1:] if target.startswith("/") else f"xl/{target}") as sheet_file:
        while block := sheet_file.read(chunks.CHUNK_BYTES):
            xml, _, remainder = (remainder[-16 * chunks.CHUNK_BYTES :] + block).rpartition(b"row>")
            for row in map(int, _ROW_NUMBER.findall(xml)):
                if not last_row < row <= MAX_SHEET_ROWS:
                    raise ValueError(f"row {row} comes after row {last_row}, of {MAX_SHEET_ROWS:,}")
                last_row = row
            if b"<f" in xml and (cell := _UNCALCULATED_FORMULA.search(xml)):
                raise InputError(
                    f"Cell {cell[1].decode()} of {source_name} has a formula that was never "
                    "calculated. Open the file in a spreadsheet program and save it."
                )
            for reference, style in _STYLED_CELL.findall(xml) if digit_counts else []:
                if int(style) in digit_counts:
                    padding[xl_cell_to_rowcol(reference.decode())] = digit_counts[int(style)]
    return padding


def _inspect_ods(archive: ZipFile, sheet_index: int) -> tuple[ZeroPadding, list[CellRange]]:
    """Return the zero padding and the merged ranges, which calamine does not report for ods."""
    if not re.search(rb'-spanned="|>-?0\d+<', archive.read("content.xml")):
        return {}, []
    padding, merged_ranges, sheets_to_skip, row, column = ZeroPadding(), [], sheet_index, 0, 0
    for _, element in ElementTree.iterparse(archive.open("content.xml")):
        tag = element.tag.rpartition("}")[2]
        counts = {name.partition("}number-")[2]: value for name, value in element.items()}
        if tag == "table":
            sheets_to_skip, row = sheets_to_skip - 1, 0
        elif tag == "table-row":
            row, column = row + int(counts.get("rows-repeated", 1)), 0
            element.clear()
        elif tag.endswith("table-cell") and sheets_to_skip == 0:
            height, width = (int(counts.get(f"{axis}-spanned", 1)) for axis in ("rows", "columns"))
            if height * width > 1:
                merged_ranges.append(((row, column), (row + height - 1, column + width - 1)))
            start, column = column, column + int(counts.get("columns-repeated", 1))
            if re.fullmatch(r"-?0\d+", text := element.findtext("{*}p", "")):
                padding |= {(row, index): len(text.lstrip("-")) for index in range(start, column)}
    return padding, merged_ranges


def _convert_cell(value: Any, digit_count: int | None) -> Any:
    """Return `value` as the spreadsheet displays it; calamine returns every number as a float."""
    if type(value) is float and value.is_integer() and abs(value) < _INTEGER_LIMIT:
        return str(int(value)).zfill(digit_count + (value < 0)) if digit_count else int(value)
    return value.value if isinstance(value, CellError) else value


def _read_rows(sheet: Any, padding: ZeroPadding, merged: list[CellRange]) -> Iterator[list[Any]]:
    """Yield rows without trailing blank cells. Each `merged` range repeats its first cell."""
    top, left = sheet.start
    margin = [None] * left if sheet.width > 1 else []  # preserves the sheet's column numbers
    rows = sheet.iter_rows(preserve_errors=True, empty_as_none=True)
    pending_ranges, active_ranges = sorted(merged, reverse=True), []
    for row, values in enumerate(islice(rows, top, None), top):
        cells = [
            _convert_cell(value, padding.get((row, column)))
            for column, value in enumerate(values, left)
        ]
        while pending_ranges and pending_ranges[-1][0][0] <= row:
            (first_row, first_column), (last_row, last_column) = pending_ranges.pop()
            if first_row == row and 0 <= (start := first_column - left) < len(cells):
                active_ranges.append((last_row, slice(start, last_column - left + 1), cells[start]))
        active_ranges = [active for active in active_ranges if active[0] >= row]
        for _, columns, value in active_ranges:
            cells[columns] = [value] * len(cells[columns])
        width = get_used_width(cells)
        yield margin + cells[:width] if width else []


def _choose_sheet(sheets: Iterator[Any]) -> Any:
    """Return the first sheet with data, else the first cover sheet (a few lines of free text)."""
    cover_sheet = None
    for sheet in (sheet for sheet in sheets if sheet.start):
        rows = list(islice(filter(None, _read_rows(sheet, {}, [])), _MAX_COVER_ROWS + 1))
        has_only_free_text = all(len(row) == 1 and is_free_text(str(row[0])) for row in rows)
        if len(rows) > _MAX_COVER_ROWS or not has_only_free_text:
            return sheet
        cover_sheet = cover_sheet or (sheet if rows else None)
    return cover_sheet


def read_workbook(stream: Stream, hints: HeaderHints, sheet_name: str | None) -> ParsedTable:
    """Read the sheet `sheet_name`, or by default the first visible sheet that has data."""
    source_name = stream.source_name
    with stream.wrap_read_errors("xlsx, older Excel or ods"):
        archive = ZipFile(stream.open_seekable()) if stream.first_block.startswith(b"PK") else None
        if archive:
            stream.check_decompressed_size(sum(member.file_size for member in archive.infolist()))
        is_ods = archive is not None and "content.xml" in archive.namelist()
        book = CalamineWorkbook.from_filelike(stream.open_seekable())
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        if sheet_name is not None:
            names = [sheet.name for sheet in sheets]
            names = [names[find_column_index(names, sheet_name, source_name, "--sheet", "sheet")]]
        load_sheet = partial(book.get_sheet_by_name, load_merged_cells=not is_ods)
        if (sheet := _choose_sheet(map(load_sheet, names))) is None:
            return ParsedTable([], iter([]))
        padding, merged = ZeroPadding(), [] if is_ods else sheet.merged_cell_ranges
        if archive and is_ods:
            padding, merged = _inspect_ods(archive, book.sheet_names.index(sheet.name))
        elif archive and "xl/workbook.xml" in archive.namelist():
            padding = _inspect_xlsx(archive, sheet.name, source_name)
    sample = [as_text(row) or [""] for row in islice(_read_rows(sheet, padding, []), SAMPLE_ROWS)]
    header = find_header(sample, hints, source_name)
    if not header.is_present:  # the first column may be a list, with comments beside it
        list_header = find_header([row[:1] for row in sample], hints, source_name)
        header = list_header if list_header.is_present and list_header.has_keywords else header
    header = header._replace(allows_extra_columns=True)
    # Only data rows are unmerged: a title that spans several columns remains one cell.
    data_start = sheet.start[0] + header.row_index + bool(header.is_present)
    # Name columns are joined, so a name that spans two of them must not be repeated.
    is_name = [bool(parse_name_header(cell)) for cell in sample[header.row_index]]
    merged = [
        (first, (last[0], first[1]) if is_name[first[1] : first[1] + 2] == [True, True] else last)
        for first, last in merged
        if first[0] >= data_start
    ]
    batch_size = max(SAMPLE_ROWS, chunks.CHUNK_CELLS // sheet.width)
    batches = map(list, batched(_read_rows(sheet, padding, merged), batch_size))
    progress = (min(1, index * batch_size / sheet.height) for index in count(1))
    table = build_table(batches, header, source_name, hints, progress.__next__)
    other_names = [name for name in names if name != sheet.name]
    note = f"Read only the sheet {sheet.name!r}; set --sheet to read {format_list(other_names, 5)}."
    return table._replace(notes=[note, *table.notes]) if other_names else table


def _write_cell(sheet: Any, row: int, column: int, value: Any, styles: dict[type, Any]) -> None:
    is_naive_time = isinstance(value, tuple(TIME_FORMATS)) and not getattr(value, "tzinfo", None)
    number_limit = _INTEGER_LIMIT if isinstance(value, int) else math.inf
    if isinstance(value, int | float) and abs(value) < number_limit:
        sheet.write(row, column, value)  # as a number or a boolean
    elif is_naive_time and getattr(value, "year", 1900) >= 1900:  # xlsx has no earlier dates
        style = next(styles[cls] for cls in TIME_FORMATS if isinstance(value, cls))
        sheet.write_datetime(row, column, value, style)
    elif len(text := chunks.format_cell_text(value)) > MAX_SHEET_CELL_LENGTH:
        raise InputError(_LIMIT_MESSAGE.format(MAX_SHEET_CELL_LENGTH, "characters in a cell"))
    elif text:
        sheet.write_string(row, column, text, styles[str] if text[0] == "=" else None)


@contextmanager
def open_xlsx_writer(file: Any, headers: Sequence[str]) -> Iterator[chunks.WriteChunk]:
    """Build the workbook row by row in a temporary directory, and then copy it to `file`."""
    if len(headers) > MAX_COLUMNS:
        raise InputError(_LIMIT_MESSAGE.format(MAX_COLUMNS, "columns"))
    row_indices = count()

    def write(chunk: Chunk, *added: Column) -> None:
        for row in zip(*map(as_values, (*chunk.cells, *added)), strict=True):
            if (row_index := next(row_indices)) >= MAX_SHEET_ROWS:
                raise InputError(_LIMIT_MESSAGE.format(MAX_SHEET_ROWS, "rows"))
            for column_index, value in enumerate(row):
                _write_cell(sheet, row_index, column_index, value, styles)

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "book.xlsx")
        options = {"constant_memory": True, "tmpdir": directory, "use_zip64": True}
        book = xlsxwriter.Workbook(path, options)
        sheet = book.add_worksheet("names")
        styles = {cls: book.add_format({"num_format": code}) for cls, code in TIME_FORMATS.items()}
        styles[str] = book.add_format({"quote_prefix": True})  # remains text after an edit
        try:
            write(Chunk([[header] for header in headers]))
            yield write
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None  # the underlying OSError, such as a full disk
        finally:
            with suppress(OSError):  # after an error, this open file would raise again at exit
                sheet.row_data_fh.close()
        with path.open("rb") as workbook_file:
            shutil.copyfileobj(workbook_file, file)
