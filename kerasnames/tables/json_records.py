"""Read JSON Lines or a JSON array. Each row is an object, or a scalar that is read as a name."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import batched, chain
from typing import Any

from kerasnames.errors import InputError
from kerasnames.tables.chunks import CHUNK_CELLS, Chunk, ParsedTable
from kerasnames.tables.limits import MAX_ROW_LENGTH, check_column_count
from kerasnames.tables.streams import Stream, count_lines

_DECODER = json.JSONDecoder()
_ROW_SEPARATOR = re.compile(r"[\s,\ufeff]*")
_INDENT = re.compile(r"[\r\n]\s*")  # safe to replace: JSON strings contain no raw line breaks


def _parse_record(text: str, start: int) -> tuple[dict[str, Any], str, int]:
    """Return the record at `text[start]`, its source text on one line, and its end offset."""
    record, end = _DECODER.raw_decode(text, start)
    source = text[start:end]
    if isinstance(record, int | float) and text[end : end + 1] not in set(",] \t\r\n"):
        raise ValueError(source)  # the next block may contain more digits
    if record is None or record != record:
        record, source = {}, '{"name": null}'
    elif not isinstance(record, dict | list):
        record, source = {"name": record}, f'{{"name": {source}}}'
    if not isinstance(record, dict) or end - start > MAX_ROW_LENGTH:
        raise ValueError(source)
    if "\\ud" in source or "\\uD" in source:  # raise for an unpaired surrogate
        json.dumps(record, ensure_ascii=False).encode()
    return record, _INDENT.sub(" ", source) if "\n" in source else source, end


def _read_batches(stream: Stream) -> Iterator[list[tuple[dict[str, Any], str]]]:
    """Yield the (record, source text) pairs of each block. A record may span lines and blocks."""
    stream.open_seekable()
    blocks = stream.iter_text()
    text, line_number = next(blocks, ""), 1
    while text.isspace() and (block := next(blocks, "")):
        text += block
    closing_bracket = "]" if text.lstrip().startswith("[") else ""
    text = text.replace("[", " ", len(closing_bracket))
    for block in chain([""], blocks, " "):  # the final space terminates a trailing number
        text, offset, batch = text + block, 0, []
        with suppress(ValueError, RecursionError):  # the next block may complete the last record
            while True:
                offset = _ROW_SEPARATOR.match(text, offset).end()  # type: ignore[union-attr]
                record, source, offset = _parse_record(text, offset)
                batch.append((record, source))
        text, line_number = text[offset:], line_number + count_lines(text[:offset])
        yield batch
        if len(text) > MAX_ROW_LENGTH:
            break
    if text.strip() != closing_bracket:
        alternative = " or the end of the array" if closing_bracket else ""
        raise InputError(
            f"Line {line_number:,} of {stream.source_name} is not a JSON object of at most "
            f"{MAX_ROW_LENGTH:,} characters{alternative}: {text[:60].strip()!r}. "
            'Write each row as {"name": "Ada"}, on a separate line or in one array.'
        )


def read_json(stream: Stream) -> ParsedTable:
    """Read `stream` in two passes, since a field may first appear in the last record."""
    fields: dict[str, None] = {}
    for batch in _read_batches(stream):
        fields |= {field: None for record, _ in batch for field in record}
        check_column_count(len(fields), stream.source_name)
    columns = list(fields) or ["name"]

    def generate_chunks() -> Iterator[Chunk]:
        for batch in _read_batches(stream):
            for rows in batched(batch, CHUNK_CELLS // len(columns)):
                cells = [[record.get(column) for record, _ in rows] for column in columns]
                yield Chunk(cells, stream.get_progress(), [source for _, source in rows])

    return ParsedTable(columns, generate_chunks())
