"""Read a table of any supported format in chunks, and detect its name columns.

with open_table("people.csv") as table:
    for chunk in table:
        names = table.get_names(chunk)
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

from kerasnames.errors import InputError
from kerasnames.formatting import format_list
from kerasnames.tables.chunks import Chunk, Column, ParsedTable, as_text, as_values, has_letters
from kerasnames.tables.delimited import read_delimited
from kerasnames.tables.header import FIRST_COLUMN, LINE_COLUMN, HeaderHints
from kerasnames.tables.json_records import read_json
from kerasnames.tables.keywords import find_column_index
from kerasnames.tables.name_columns import detect_name_columns, select_name_parts
from kerasnames.tables.streams import Stream

_PARQUET_MAGIC, _ZIP_MAGIC, _XLS_MAGIC = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
# Signatures of files that are not tables, and would otherwise be read as lists of names.
UNSUPPORTED_FORMATS = {
    rb"FN [^\r\n]+\s+VR \d|PT [A-Z]\s+[A-Z][A-Z\d] \S": "a Web of Science tagged file",
    rb"(?s)[A-Z][A-Z\d] \S.*[\r\n]ER *([\r\n]|$)": "a Web of Science tagged file",
    rb"PMID ?- ?\d|(?!TY  -)([A-Z][A-Z ]{3}- [^\r\n]+\s+){2}": "a MEDLINE (PubMed) tagged file",
    rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01": "a Stata file",
    rb"\$FL[23]@|(?s:.{0,200})SPSS PORT FILE": "an SPSS file",
    rb"\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB|\*\*COMPRESSED\*\* ": "a SAS file",
    rb"BEGIN:VCARD": "a vCard file",
    rb"BEGIN:VCALENDAR": "an iCalendar file",
    rb"(?is)(<[?!][^>]*>\s*)*<(!doctype html|html|head|body|meta|table|div|ul)\b": "an HTML page",
    rb"(?s)<\?xml|<[\w:]+[^<>]*>\s*<.*(</|/>)": "an XML file",
    rb"\{\\rtf": "an RTF document",
    rb"(version: 1\s+)?dn: \w+=": "an LDIF file",
    rb"0 HEAD\s": "a GEDCOM file",
    rb"@\w+\{[^\s,]+,\s|TY  - \w": "a BibTeX or RIS bibliography",
    rb"(?i)(From \S+@.*\s+)?(mime-version|received|return-path|delivered-to): ": "an email",
    rb"(?i)((--|/\*).*\s+)*(create table|insert into|drop table|pragma \w+ ?=)": "an SQL script",
    rb"(---\s+)?([\w-]+:\s+)?- [\w ]+: \S": "a YAML file",
    rb"SQLite format 3": "an SQLite database",
    rb"%PDF-": "a PDF file",
    rb"\x89PNG|\xd8\xe0|\xd8\xe1.{2,4}Exif|GIF8[79]a": "an image",
    rb"(?s)PK\x03\x04.*word/(_rels/)?document\.xml": "a Word document",
    rb"\xfd7zXZ|BZh\d1AY|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!": "a compressed file other than gzip",
}
# Matches the start of a JSON object or array, but not the names `[1] Smith` and `[unknown]`.
_JSON_START = re.compile(
    rb"""(null\s+)*\{\s*["}] | (\[\s*)+ ( " | \{\s*["}]
    | (null|true|false|NaN|-?Infinity|-?\d[\d.eE+-]*)? [\s\]]* (,|\]\s*$) )""",
    re.VERBOSE,
)


class Table:
    """An open table. It can be iterated once, and yields its rows as non-empty chunks."""

    def __init__(
        self,
        parsed: ParsedTable,
        source_name: str,
        name_column: str | Sequence[str] | None = None,
        file_stat: os.stat_result | None = None,
    ) -> None:
        self.source_name = source_name  # for messages: the path, or "standard input"
        self.columns = parsed.columns
        self.has_header = parsed.has_header  # if not, `columns` has default headers
        self.file_stat = file_stat  # for the `protected_inputs` of `open_writer`
        self.requested_name_columns = as_tuple(name_column)
        self.input_name_parts: Sequence[str] | None = None  # the name parts that the model takes
        self.notes = list(parsed.notes)  # messages for the user
        self.requires_text = False  # raise if the name columns are blank in every row
        self._name_indices: list[int] = []
        if not self.columns:
            raise InputError(f"{source_name} is empty: it has no rows. Put one name in each row.")
        first_chunks = list(islice(parsed.chunks, 2))
        self.sample = first_chunks[0].cells if first_chunks else [[] for _ in self.columns]
        self._chunks = chain(first_chunks, parsed.chunks)
        self._is_single_chunk = len(first_chunks) == 1

    def __iter__(self) -> Iterator[Chunk]:
        for chunk in self._chunks:
            yield chunk
            names = self.join_names(chunk.cells, self._name_indices) if self.requires_text else []
            self.requires_text &= not any(map(str.strip, names))
        if self.requires_text and self._name_indices and len(self.sample[0]):
            raise self._make_invalid_names_error("has no text")

    def get_column_index(self, requested: str, flag: str) -> int:
        """Return the index of `requested`, a header or column number that was passed as `flag`."""
        return find_column_index(self.columns, str(requested), self.source_name, flag)

    def describe_columns(self, indices: Sequence[int]) -> str:
        """Format columns for a message: "'first_name' + 'last_name'", or "column 2"."""
        headers = self.columns if self.has_header else [""] * len(self.columns)
        parts = (format_list([headers[i]]) if headers[i] else f"column {i + 1}" for i in indices)
        return " + ".join(parts)

    @cached_property
    def name_columns(self) -> list[int]:
        """The indices of the columns that are joined to form a name."""
        requested = self.requested_name_columns
        if len(self.columns) == 1 and requested in ((), (LINE_COLUMN,), (FIRST_COLUMN,)):
            return self.select_name_columns([0])
        indices = [self.get_column_index(column, "--name-column") for column in requested]
        indices = indices or detect_name_columns(self.columns, self.sample, self.source_name)
        if not indices:
            raise self.make_no_name_column_error()
        return self.select_name_columns(indices)

    def select_name_columns(self, indices: list[int]) -> list[int]:
        """Restrict `indices` to `input_name_parts`, and check that their sample contains names."""
        if not self.requested_name_columns:
            model_parts = self.input_name_parts
            indices = select_name_parts(indices, self.columns, model_parts, self.source_name)
        self._name_indices = indices
        text = "".join(self.join_names(self.sample, indices))
        if len(self.columns) > 1 and text.strip() and not has_letters(text):
            raise self._make_invalid_names_error("has no letters")
        if self.requires_text and self._is_single_chunk and not text.strip():
            raise self._make_invalid_names_error("has no text")  # before any row is written
        return indices

    def _make_invalid_names_error(self, problem: str) -> InputError:
        return InputError(
            f"In {self.source_name}, the name column, {self.describe_columns(self._name_indices)}, "
            f"{problem}. Fill it, or set --name-column to another column: "
            f"{format_list(self.columns)}."
        )

    def get_texts(self, cells: Sequence[Column], index: int) -> Sequence[str]:
        """Return column `index` of `cells` as text. Raise `InputError` for nested values."""
        values = as_values(cells[index])
        if (texts := as_text(values)) is not values and {dict, list} & set(map(type, values)):
            raise InputError(
                f"In {self.source_name}, {self.describe_columns([index])} holds lists or objects. "
                "Put each name in a separate row, and each field in a separate column."
            )
        return texts

    def join_names(self, cells: Sequence[Column], indices: Sequence[int]) -> list[str]:
        """Join the columns `indices` of `cells` with spaces, skipping empty cells."""
        parts = [self.get_texts(cells, index) for index in indices]
        if len(parts) == 1:
            return list(parts[0])
        return [" ".join(filter(None, row)) for row in zip(*parts, strict=True)]

    def get_first_row(self) -> list[str]:
        return [text for column in self.sample for text in as_text(column[:1])]

    def make_no_name_column_error(self) -> InputError:
        subject = "columns are" if self.has_header else "first row is"
        return InputError(
            f"Cannot tell which column of {self.source_name} holds the names; its {subject} "
            f"{format_list(self.columns if self.has_header else self.get_first_row())}. "
            "Set --name-column to a header or a column number."
        )

    def get_names(self, chunk: Chunk) -> list[str]:
        """Return the names in `chunk`, without normalisation."""
        return self.join_names(chunk.cells, self.name_columns)


def as_tuple(columns: str | Sequence[str] | None) -> tuple[str, ...]:
    values = [columns] if isinstance(columns, str | int) else columns
    return () if values is None else tuple(map(str, values))


def _parse_stream(stream: Stream, hints: HeaderHints, sheet: str | None) -> ParsedTable:
    """Choose the reader from the first bytes: a suffix may be wrong, and a pipe has none."""
    if not stream.first_block:
        raise InputError(f"{stream.source_name} has no rows: it is an empty file of 0 bytes.")
    # Without NUL bytes and byte-order marks, ASCII text is the same in UTF-8, UTF-16 and UTF-32.
    prefix = stream.first_block[:4096].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    for signature, description in UNSUPPORTED_FORMATS.items():
        if re.match(signature, prefix):
            formats = "a tab-delimited file, CSV" if "tagged" in description else "CSV"
            raise InputError(
                f"{stream.source_name} is {description}, which is not supported. "
                f"Export it as {formats} or xlsx."
            )
    if stream.first_block.startswith(_PARQUET_MAGIC):
        from kerasnames.tables.parquet import read_parquet

        return read_parquet(stream)
    if stream.first_block.startswith((_ZIP_MAGIC, _XLS_MAGIC)):
        from kerasnames.tables.workbooks import read_workbook

        return read_workbook(stream, hints, sheet)
    suffixes = Path(stream.source_name.lower()).suffixes[-2:]
    if {".jsonl", ".ndjson", ".json"}.intersection(suffixes) or _JSON_START.match(prefix):
        return read_json(stream)
    return read_delimited(stream, hints)


@contextmanager
def open_table(
    source: str | os.PathLike[str],
    *,
    name_column: str | Sequence[str] | None = None,
    other_columns: Sequence[str | None] = (),
    labelled: bool = False,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Iterator[Table]:
    """Open the file `source`, or standard input for "-".

    `other_columns` are further headers that the user requested; they help to find the header row.
    With `labelled`, a line such as `Abreu, Portuguese` is two columns rather than one name.
    `sheet` selects a workbook's sheet by name or number, and is ignored for other formats.
    """
    requested_columns = as_tuple(name_column) + tuple(map(str, filter(None, other_columns)))
    hints = HeaderHints(requested_columns, labelled)
    with ExitStack() as stack:
        stream = Stream(source, stack, encoding)
        parsed = _parse_stream(stream, hints, sheet and str(sheet))
        table = Table(parsed, stream.source_name, name_column, stream.file_stat)
        table.requires_text = True
        yield table
