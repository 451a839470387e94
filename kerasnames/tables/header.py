"""Detect a table's header row, and convert the rows below it to chunks.

A header row differs from the rows below it and has only title rows above it. An ambiguous row
raises `InputError`. Below the header, only blank rows of multi-column tables are skipped.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import batched, chain
from typing import Any, NamedTuple

from kerasnames.errors import InputError
from kerasnames.formatting import format_list
from kerasnames.tables import chunks, keywords
from kerasnames.tables.chunks import Row, as_text, get_nonempty_cells, is_majority
from kerasnames.tables.keywords import (
    is_definite_name_header,
    is_free_text,
    is_known_header,
    is_numeric_like,
    normalize_header,
)
from kerasnames.tables.limits import check_column_count

MAX_TITLE_ROWS = 30
MAX_COMPARED_COLUMNS = 50
LINE_COLUMN = "line"  # `--name-column line` reads each line of a text file as one name
FIRST_COLUMN = "column_1"  # requesting `column_N` declares that the file has no header row
_NON_NAME_HEADERS = keywords.NAME_ATTRIBUTES | keywords.NON_PERSON
_IMPORT_ID = re.compile(r'\{"ImportId":')
_DEFINITE_ROLES = keywords.ROLES - keywords.AMBIGUOUS


class HeaderHints(NamedTuple):
    requested_columns: tuple[str, ...] = ()  # the values of flags such as --name-column
    is_labelled: bool = False  # the table must have at least two columns

    def is_requested(self, cell: str) -> bool:
        return any(
            normalize_header(cell) == normalize_header(column) != ""
            for column in self.requested_columns
            if not column.isdecimal() and column != LINE_COLUMN
        )


class Header(NamedTuple):
    row_index: int = 0  # of the header row, or of the first data row if there is no header
    is_present: bool | None = False  # None if that row may be a header or data
    has_keywords: bool = False  # detected from its words, not only from the format of its cells
    row_count: int = 1  # a Qualtrics export has up to three header rows
    allows_extra_columns: bool = False  # in a sheet, cells beyond the last header form columns


def make_ambiguous_header_error(source_name: str, row: Row) -> InputError:
    value = LINE_COLUMN if len(row) == 1 else f"{FIRST_COLUMN}, or column_2 and so on"
    return InputError(
        f"Cannot tell whether {format_list(get_nonempty_cells(row), 5)} in {source_name} is a "
        "header or a row. If it is a header, set --name-column to the header of the name column. "
        f"If the file has no header, set --name-column {value}."
    )


def _score_keywords(row: Row) -> int:
    """Score 1 for each known header in `row`, and 2 for each definite name header."""
    cells = row[:MAX_COMPARED_COLUMNS]
    return sum(is_known_header(cell) + is_definite_name_header(cell) for cell in cells)


def _is_missing(cell: str) -> bool:
    return normalize_header(cell) in keywords.MISSING_VALUES


class _RowComparison:
    """Pairs each cell of `row` with its column in `rows_below`, excluding missing values."""

    def __init__(self, row: Row, rows_below: Sequence[Row]) -> None:
        self.pairs: list[tuple[str, list[str]]] = []
        for index, cell in enumerate(row[:MAX_COMPARED_COLUMNS]):
            texts = get_nonempty_cells([other[index] for other in rows_below if index < len(other)])
            column = [text for text in texts if len(text) > 8 or not _is_missing(text)]
            if column and not _is_missing(cell):
                self.pairs.append((cell.strip(), column))

    def count_outliers(self, predicate: Callable[[str], bool], min_fraction: float = 0.98) -> int:
        """Count the cells that satisfy `predicate` while `min_fraction` of their column do not."""
        return sum(
            predicate(cell) and sum(map(predicate, column)) <= (1 - min_fraction) * len(column)
            for cell, column in self.pairs
        )

    def get_repeat_fraction(self) -> float:
        """Return the largest fraction of a column that equals the row's cell, ignoring case."""
        fractions = [
            list(map(str.casefold, column)).count(cell.casefold()) / len(column)
            for cell, column in self.pairs
            if not is_definite_name_header(cell)
        ]
        return max(fractions, default=0)


def _is_categorical(column: list[str]) -> bool:
    """Return True if at most 5% of the cells in `column` have a value that occurs only once."""
    return len(column) >= 4 and list(Counter(column).values()).count(1) <= len(column) / 20


def _is_header(row: Row, rows_below: Sequence[Row], min_row_count: int) -> bool | None:
    """Return None if ambiguous. Case and word count alone need `min_row_count` rows below."""
    rows_below = [other for other in rows_below if other != row and len(other) >= min(2, len(row))]
    comparison, is_table = _RowComparison(row, rows_below), len(row) > 1
    count_outliers, normalized = comparison.count_outliers, list(map(normalize_header, row))
    is_above_numbers = is_table and count_outliers(lambda cell: not is_numeric_like(cell), 0.8)
    if any(map(is_definite_name_header, row)):  # `name,word` may be a name and its label
        may_be_data = len(row) == 2 and normalized[1] not in _NON_NAME_HEADERS
        return not may_be_data or bool(is_above_numbers) or comparison.get_repeat_fraction() <= 0.02
    if comparison.get_repeat_fraction():
        return False

    known_headers = [normalize_header(cell) for cell in row if is_known_header(cell)]
    has_role = any(header.removesuffix("s") in _DEFINITE_ROLES for header in known_headers)
    is_word_list = any(is_majority(column, str.islower) for _, column in comparison.pairs[:1])
    lower_case_count = count_outliers(str.islower) if "".join(row).islower() else 0
    single_word_count = count_outliers(lambda cell: len(cell.split()) == 1)
    has_new_category = is_table and any(_is_categorical(column) for _, column in comparison.pairs)
    has_strong_evidence = (
        is_above_numbers  # `Alter` above 31
        or (is_table and count_outliers(lambda cell: "_" in cell))  # `ape_pat` above `Gil`
        or (has_role and not is_word_list)  # `Author`
        or not (keywords.NAME_ATTRIBUTES - {"", "y"}).isdisjoint(normalized[1:])  # `Wer,Label`
        or len(known_headers) + lower_case_count >= 2  # `wer,woher` above `Rossi,Italian`
        or (lower_case_count and (single_word_count or has_new_category))  # `wer` above `Ana Rossi`
        or (single_word_count and any(map(keywords.parse_name_header, row)))  # `Person` above it
    )
    for cell, column in comparison.pairs:
        if is_numeric_like(cell) and is_majority(column, is_numeric_like):  # evidence for data
            return None if has_strong_evidence else False
    if has_strong_evidence:
        return True
    upper_case_count = count_outliers(lambda cell: cell.isupper() and cell.isalpha())
    has_other_format = lower_case_count or single_word_count or upper_case_count
    has_title_words = any(map(count_outliers, (keywords.contains_header_keyword, is_free_text)))
    has_weak_evidence = (
        (has_other_format and len(rows_below) >= min_row_count)
        or (has_title_words and not is_word_list)
        or (known_headers and is_table)
        or has_new_category
    )
    return None if has_weak_evidence else False


def _has_only_titles_above(rows: Sequence[Row], index: int) -> bool:
    """Return True if no row above `rows[index]` can be a data row of the same table."""
    above = list(filter(None, map(get_nonempty_cells, rows[:index])))
    below = list(filter(None, map(get_nonempty_cells, rows[index + 1 : index + 51])))
    if not is_majority(below, lambda cells: is_free_text(cells[0])):
        above = [cells for cells in above if not is_free_text(cells[0])]
    if len(rows[index]) > 1:
        return all(len(cells) < max(2, len(get_nonempty_cells(rows[index]))) for cells in above)
    if len(above) != 1 or get_nonempty_cells(rows[index - 1]):
        return not above
    # In a single column, only a keyword such as `Guests` distinguishes a title from a name.
    words = above[0][0].split()
    return any(is_known_header(word) or is_known_header(word.removesuffix("s")) for word in words)


def _starts_table(row: Row, next_row: Row) -> bool:
    """Return True if `row` has a name header directly above a cell that may be a name."""
    return any(
        is_definite_name_header(header) and not header.endswith(":") and chunks.has_letters(cell)
        for header, cell in zip(row, next_row, strict=False)
        if not is_known_header(cell) and not is_free_text(cell)
    )


def _classify_rows(
    rows: Sequence[Row], indices: list[int], min_width: int, min_row_count: int
) -> tuple[list[int], list[int]]:
    """Return the `indices` of the rows that are headers, and of those that are ambiguous."""
    header_indices, ambiguous_indices, last_index = list[int](), list[int](), len(rows)
    for index in indices:
        if index > last_index:
            break
        row, above, below = rows[index], rows[:index], rows[index + 1 :]
        score = _score_keywords(row)
        if any(map(get_nonempty_cells, above)):
            next_row = next(filter(get_nonempty_cells, below), row)
            if len(next_row) < min_width or (min_width == 1 and not score):
                continue  # a name in a list, possibly with a comma
        if _has_only_titles_above(rows, index):
            header_indices += [index] if _is_header(row, below, min_row_count) else []
        elif not get_nonempty_cells(above[-1]) and _is_header(row, below, min_row_count):
            # Rows above a blank row are export metadata, unless their values recur in the data.
            repeats = (_RowComparison(other, below).get_repeat_fraction() for other in above)
            is_definite = score >= 2 and min_width > 1 and not any(repeats)
            (header_indices if is_definite else ambiguous_indices).append(index)
        elif score > 2 and _is_header(row, below, min_row_count):
            ambiguous_indices.append(index)
        # Known headers directly above data end the search, unless they are metadata like `Name:`.
        is_full = all(len(get_nonempty_cells(other)) >= min_width for other in [row, *below[:1]])
        if index in header_indices and score >= 2 and is_full and not row[0].endswith(":"):
            last_index = min(last_index, index + 1)
    return header_indices, ambiguous_indices


def find_header(rows: Sequence[Row], hints: HeaderHints, source_name: str) -> Header:
    """Locate the header in `rows`, the first rows of a file. In a plain list each has one cell."""
    min_width = min(2, max(map(len, rows), default=1))
    widths = [len(get_nonempty_cells(row)) for row in rows[:MAX_TITLE_ROWS]]
    nonempty_indices = [index for index, width in enumerate(widths) if width]
    indices = [index for index in nonempty_indices if len(rows[index]) >= min_width]
    if not indices:
        return Header()
    # A Qualtrics export adds a row of questions and, except in xlsx, a row of import IDs.
    first_rows = rows[indices[0] : indices[0] + 3]
    id_rows = [index for index, row in enumerate(first_rows) if is_majority(row, _IMPORT_ID.match)]
    if id_rows or [row[0] for row in first_rows[:2]] == ["StartDate", "Start Date"]:
        return Header(indices[0], True, has_keywords=True, row_count=max(id_rows, default=1) + 1)
    if matches := [index for index in indices if any(map(hints.is_requested, rows[index][:1000]))]:
        return Header(max(matches, key=lambda index: widths[index] > 1), True, has_keywords=True)
    if any(re.fullmatch(r"column_\d+", column) for column in hints.requested_columns):
        return Header()

    # A plain text file rarely has a header, so more rows must differ from its first line.
    min_row_count = 4 if source_name.lower().endswith((".txt", "standard input")) else 2
    header_indices, ambiguous_indices = _classify_rows(rows, indices, min_width, min_row_count)
    if scores := {index: min(2, _score_keywords(rows[index])) for index in header_indices}:
        best_index = max(scores, key=lambda index: (scores[index], widths[index]))
        if any(map(_starts_table, rows, rows[1:best_index])):  # the rows above may be data
            return Header(best_index, None, has_keywords=True)
        return Header(best_index, True, has_keywords=scores[best_index] == 2)
    if ambiguous_indices:
        return Header(ambiguous_indices[0], None, has_keywords=True)
    start = next((index for index in indices if widths[index] >= min_width), 0)
    if _is_header(rows[start], rows[start + 1 :], min_row_count) is None:
        return Header(start, None)
    has_title = min_width > 1 and start > 0 and not widths[start - 1]
    return Header(start if has_title and all(len(row) < 2 for row in rows[:start]) else 0)


def make_default_headers(width: int) -> list[str]:
    return ["name"] if width == 1 else [f"column_{number}" for number in range(1, width + 1)]


def get_used_width(row: Sequence[Any]) -> int:
    """Return the length of `row` without its trailing blank cells."""
    widths = range(len(row), 0, -1)
    return next((width for width in widths if chunks.format_cell_text(row[width - 1]).strip()), 0)


def _transpose_rows(rows: list[Any], width: int, source_name: str) -> list[list[Any]]:
    """Convert `rows` to `width` columns. Pad short rows, and drop blank ones if `width` > 1."""
    if isinstance(rows[0], str):  # for speed, a row of a plain list is a string
        return [rows]
    if set(map(len, rows)) != {width}:
        for row in rows:
            if len(row) > width and get_used_width(row) > width:
                raise InputError(
                    f"{source_name} has {width} columns, but this row has {get_used_width(row)} "
                    f"cells: {format_list(as_text(row))}. Quote each cell that contains the "
                    "separator, or give every column a header."
                )
        rows = [[*row[:width], *[""] * (width - len(row))] for row in rows]
    if width > 1 and not all(map(str.strip, as_text([row[0] for row in rows]))):
        rows = list(filter(get_used_width, rows))
    cells = list(chain.from_iterable(rows))
    return [cells[index::width] for index in range(width)]


def build_table(
    batches: Iterator[Any], header: Header, source_name: str, hints: HeaderHints, get_progress: Any
) -> chunks.ParsedTable:
    """Build a table from the rows of `batches`. `get_progress()` gives each `Chunk.progress`."""
    rows: list[Any] = []
    data_start = header.row_index + (header.row_count if header.is_present else 0)
    for batch in batches:
        if len(rows := rows + batch) > data_start:
            break
    sample = [[row] if type(row) is str else as_text(row) for row in rows[: chunks.SAMPLE_ROWS]]
    check_column_count(max(map(len, sample)), source_name)
    title_rows, table_rows = sample[: header.row_index], sample[header.row_index :]
    # For labelled data the caller resolves the ambiguity: a header's label does not recur.
    if header.is_present is None and (header.has_keywords or not hints.is_labelled):
        raise make_ambiguous_header_error(source_name, table_rows[0])
    width = max(1, *map(get_used_width, table_rows))
    if header.is_present and not header.allows_extra_columns:
        width = min(width, len(table_rows[0]))
    headers = [*table_rows[0], *[""] * width] if header.is_present else make_default_headers(width)

    def generate_chunks() -> Iterator[chunks.Chunk]:
        for batch in chain([rows[data_start:]], batches):
            for chunk_rows in batched(batch, chunks.CHUNK_CELLS // width):
                if (cells := _transpose_rows(list(chunk_rows), width, source_name))[0]:
                    yield chunks.Chunk(cells, get_progress())

    titles = [" ".join(cells) for cells in map(get_nonempty_cells, title_rows) if cells]
    notes = [f"Skipped the rows above the header: {format_list(titles, 3)}."] if titles else []
    return chunks.ParsedTable(headers[:width], generate_chunks(), header.is_present, notes)
