"""Read plain lists (one name per line) and delimited text such as CSV. Every cell is a string.

The dialect is detected from the first lines. Valid CSV records are parsed by the `csv` module.
"""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from statistics import multimode
from typing import Any, NamedTuple

from kerasnames.errors import InputError
from kerasnames.tables.chunks import SAMPLE_ROWS, ParsedTable, Row, get_nonempty_cells, is_majority
from kerasnames.tables.csv_escaping import ESCAPED_FORMULA, unescape_formula
from kerasnames.tables.header import LINE_COLUMN, Header, HeaderHints, build_table, find_header
from kerasnames.tables.keywords import is_definite_name_header, is_numeric_like
from kerasnames.tables.limits import MAX_ROW_LENGTH
from kerasnames.tables.streams import Stream, split_lines

SEPARATORS = "\t;|,"
_NO_SEPARATOR = "\ud800"  # an unpaired surrogate, which decoded text never contains
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_QUOTED_CELL = re.compile(rf"(?<![^{SEPARATORS}\r\n ]){_QUOTED.pattern}(?![^{SEPARATORS}\r\n])")
_BARE_COMMA = re.compile(r"(?<!\d),(?! )|,(?![ \d])")  # excludes "Doe, Jane" and "1,5"
_CODE_FENCE = re.compile(r"^```\w* *\r?(\n|\Z)", re.MULTILINE)
_UNDERLINE = re.compile(r":?--+:?([+ ]:?--+:?)+")  # follows the header in Markdown and SQL shells
_SEP_DIRECTIVE = re.compile(r'"?sep=([^"\r\n])"?[,;\t ]*(?=[\r\n]|\Z)', re.IGNORECASE)


class CsvDialect(NamedTuple):
    """The default values describe a plain list."""

    separator: str = _NO_SEPARATOR
    is_spaced: bool = False  # a space follows each separator
    column_count: int = 1


def split_names(text: str) -> list[str]:
    """Return one name per line of `text`. A line is unquoted only if it is entirely in quotes."""
    lines = split_lines(text)
    if '"' not in text:
        return lines
    return [line[1:-1].replace('""', '"') if _QUOTED.fullmatch(line) else line for line in lines]


def _is_spaced(row: Row) -> bool:
    return len(row) > 1 and all(cell.startswith(" ") for cell in row[1:])


def _parse_records(
    lines: list[str], dialect: CsvDialect, is_final: bool, on_error: Callable[..., Row]
) -> tuple[list[Row], list[str]]:
    """Return the records and, unless `is_final`, the lines of a last record with an open quote.

    `on_error(line_index, error)` raises for an invalid record, or returns its first line's cells.
    """
    options: Any = {"delimiter": dialect.separator, "skipinitialspace": dialect.is_spaced}
    rows, start = list[Row](), 0
    while (reader_start := start) < len(lines):
        remaining_lines = map(lines.__getitem__, range(start, len(lines)))
        reader = csv.reader(remaining_lines, strict=True, **options)
        try:
            for row in reader:
                rows.append(tuple(row) or ("",))  # the garbage collector untracks tuples of strings
                start = reader_start + reader.line_num
        except csv.Error as error:
            if "end of data" in str(error) and not is_final:
                break
            cells = _split_ignoring_quotes(lines[start : reader_start + reader.line_num], dialect)
            rows.append(cells or on_error(start, error))
            start += 1
    return rows, lines[start:]


def _split_ignoring_quotes(lines: list[str], dialect: CsvDialect) -> Row | None:
    """Split the first line of an invalid record if its quotes are literal, as in `"Bud" Smith`."""
    separator, _, column_count = dialect
    cells = lines[0].rstrip("\r\n").split(separator)
    if separator == _NO_SEPARATOR:
        return cells
    if any(len(cell) > csv.field_size_limit() or _QUOTED.fullmatch(cell) for cell in cells):
        return None
    widths = {line.count(separator) + 1 for line in get_nonempty_cells(lines)}
    is_database_dump = separator in "\t|" and widths == {column_count}  # dumps use no quoting
    return cells if is_database_dump or not any(cell.count('"') % 2 for cell in cells) else None


def _read_batches(blocks: Iterator[str], dialect: CsvDialect, source_name: str) -> Iterator[Any]:
    """Yield a list of records per block: tuples of cells, or strings for a plain list."""

    def raise_quote_error(line_index: int, error: csv.Error) -> Row:
        limit_text = f", or exceeds {csv.field_size_limit():,} characters, the limit for a cell"
        raise InputError(
            f"Line {line_number + line_index:,} of {source_name} has an unclosed or misplaced quote"
            f"{limit_text if 'limit' in str(error) else ''}. In a quoted cell, double each quote."
        ) from error

    line_number, pending_lines, is_list = 1, list[str](), dialect.separator == _NO_SEPARATOR
    for block in chain(blocks, [""]):
        if is_list and block and not pending_lines and '"' not in block:
            yield split_lines(block)
            continue
        lines = pending_lines + io.StringIO(block, newline="").readlines()
        is_final = not block or sum(map(len, pending_lines)) > MAX_ROW_LENGTH
        rows, pending_lines = _parse_records(lines, dialect, is_final, raise_quote_error)
        line_number += len(lines) - len(pending_lines)
        if not is_list and ESCAPED_FORMULA.search("".join(lines)):
            rows = [tuple(map(unescape_formula, row)) for row in rows]
        yield [row[0] for row in rows] if is_list else rows


def _parse_sample(lines: list[str], separator: str) -> list[Row]:
    """Parse the first records. Invalid ones are split naively; `_read_batches` reports them."""
    dialect = CsvDialect(separator)
    rows, _ = _parse_records(lines, dialect, True, lambda index, _: lines[index].split(separator))
    return rows[:SAMPLE_ROWS]


def _detect_separator(text: str, hints: HeaderHints, source_name: str) -> str:
    """Score each separator by the lines that contain it, with a bonus if it yields a header."""
    text = _QUOTED_CELL.sub(lambda cell: re.sub(f"[{SEPARATORS}\r\n]", " ", cell[0]), text)
    lines = [line for line in split_lines(text)[:SAMPLE_ROWS] if line]
    line_count, scores = len(get_nonempty_cells(lines)), {}
    for separator in SEPARATORS:
        matches = [line for line in lines if separator in line]
        # A line scores 2, or 1 if its commas may be part of a name or a number.
        definite = list(filter(_BARE_COMMA.search, matches)) if separator == "," else matches
        has_header = [
            any(is_definite_name_header(cell) or hints.is_requested(cell) for cell in cells[:50])
            for cells in (line.split(separator) for line in matches[:5])
        ]
        scores[separator] = len(matches) + len(definite) + any(has_header) * line_count
        # The sample may end within a record, so its last line is not compared.
        if has_header[:1] == [True] and len({line.count(separator) for line in lines[:-1]}) < 2:
            scores[separator] += 4 * len(lines) * lines[0].count(separator)
    best, second = sorted(SEPARATORS, key=lambda separator: -scores[separator])[:2]
    if best != "\t" and scores[best] == scores[second] == 2 * line_count > 0:
        raise InputError(
            f"Cannot tell whether {best!r} or {second!r} separates the columns of {source_name}. "
            f"Set --name-column to a header, or add the first line sep={best} or sep={second}."
        )
    return best


def _is_comma_separated(rows: Sequence[Row], width: int, source_name: str) -> bool:
    """Return True if headerless `rows` are a table, False if they are names like `DOE, JANE`."""
    if is_majority(rows, lambda row: len(row) == width and any(map(is_numeric_like, row))):
        return True
    if sum(len(row) > 1 for row in rows) < 0.9 * len(rows):
        return False
    if all(map(_is_spaced, rows)):
        if len(rows) < 100 or len({row[-1] for row in rows}) * 20 > len({row[0] for row in rows}):
            return False  # the last cell has too many distinct values to be a label
    elif is_majority(rows, lambda row: len(row) > 2 and not _is_spaced(row)):
        return True
    elif any(map(_is_spaced, rows)):
        return False
    raise InputError(
        f"{source_name} has no header, so its commas are ambiguous: {','.join(rows[0])[:60]!r} may "
        f"be one name or two columns. Set --name-column {LINE_COLUMN} to read each line as a name, "
        "or --name-column 1 to read the first column."
    )


def _detect_dialect(
    text: str, separator: str, hints: HeaderHints, source_name: str
) -> tuple[Header, CsvDialect]:
    """Parse `text` as a list and as a table, and choose. An empty `separator` is detected."""
    lines = list(islice(io.StringIO(text, newline=""), 10 * SAMPLE_ROWS))
    list_header = find_header(_parse_sample(lines, _NO_SEPARATOR), hints, source_name)
    if hints.requested_columns == (LINE_COLUMN,):
        is_definite = list_header.is_present and list_header.has_keywords
        return list_header if is_definite else Header(), CsvDialect()
    separator = separator or _detect_separator(text, hints, source_name)
    rows = _parse_sample(lines, separator)
    header = find_header(rows, hints, source_name)
    body = list(filter(get_nonempty_cells, rows[header.row_index :]))
    if not (wide_rows := [row for row in body if len(row) > 1]):
        return list_header, CsvDialect()
    first_row = wide_rows[0]
    is_spaced = _is_spaced(first_row) if header.is_present else is_majority(wide_rows, _is_spaced)
    width = len(first_row) if header.is_present else min(multimode(map(len, wide_rows)))
    resembles_header = header.has_keywords or "".join(first_row).islower()
    if is_spaced and hints.is_labelled and not resembles_header:
        header = Header(header.row_index, bool(header.is_present))  # `Abreu, Portuguese` is data
    next_row = [*rows, ()][header.row_index + 1]
    if separator == "|" and _UNDERLINE.fullmatch(" ".join(get_nonempty_cells(next_row))):
        header = header._replace(row_count=2)

    list_start = list_header.row_index
    is_single_cell = list_start < len(rows) and len(rows[list_start]) == 1
    has_list_header = list_header.is_present and is_single_cell and not hints.is_labelled
    expects_columns = hints.is_labelled or bool(hints.requested_columns)
    may_be_names = separator == "," and not expects_columns
    if header.has_keywords:  # below a list's header, a name with a comma may resemble a header
        is_in_list = has_list_header and list_header.has_keywords and header.row_index > list_start
        has_names_above = any(map(get_nonempty_cells, rows[list_start + 1 : header.row_index]))
        has_rows = len(wide_rows) > max(1, len(body) / 2) and len(get_nonempty_cells(first_row)) > 1
        is_table = not is_in_list or (has_rows and not (has_names_above and is_spaced))
    elif has_list_header and (list_header.has_keywords or not header.is_present):
        is_table = False
    elif header.is_present and not (may_be_names and _is_spaced(first_row)):
        is_table = True
    else:
        is_table = 2 * len(wide_rows) + expects_columns > len(body)  # the hints break a tie
        is_table = is_table and (not may_be_names or _is_comma_separated(body, width, source_name))
    if is_table:
        return header, CsvDialect(separator, is_spaced, width)
    return list_header, CsvDialect()


def _join_name_cells(row: Row, dialect: CsvDialect) -> Row:
    """Convert the three cells of `Doe, Jane, English` to a name and a label."""
    if len(row) > 2 and row[-1].strip() and (dialect.is_spaced or _is_spaced(row[:-1])):
        return (", " if dialect.is_spaced else ",").join(row[:-1]).rstrip(), row[-1]
    return row


def read_delimited(stream: Stream, hints: HeaderHints) -> ParsedTable:
    blocks, separator, source_name = stream.iter_line_blocks(), "", stream.source_name
    # Sample two blocks, because an unterminated last line arrives as a separate block.
    sample = "".join(islice(blocks, 2))
    while sample.count('"') % 2 and len(sample) < MAX_ROW_LENGTH and (block := next(blocks, "")):
        sample += block  # the sample must not end within a quoted cell
    if _CODE_FENCE.match(sample):  # the table was copied from Markdown
        remove_fences = partial(_CODE_FENCE.sub, "")
        sample, blocks = remove_fences(sample), filter(None, map(remove_fences, blocks))
    if directive := _SEP_DIRECTIVE.match(sample):  # its line break stays, for line numbers
        sample, separator = sample[directive.end() :], directive[1]
    if not sample:
        return ParsedTable([], iter([]))
    header, dialect = _detect_dialect(sample, separator, hints, source_name)
    blocks = chain([sample], blocks)
    batches = _read_batches(blocks, dialect, source_name)
    is_csv = header.is_present or ".csv" in source_name.lower()
    allows_multiline_names = is_csv and LINE_COLUMN not in hints.requested_columns
    is_comma_pair = dialect.separator == "," and dialect.column_count == 2
    if dialect.separator == _NO_SEPARATOR and not allows_multiline_names:
        batches = map(split_names, blocks)
    elif hints.is_labelled and not header.is_present and is_comma_pair:
        batches = ([_join_name_cells(row, dialect) for row in batch] for batch in batches)
    return build_table(batches, header, source_name, hints, stream.get_progress)
