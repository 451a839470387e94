"""Select a table's columns for a model, from the headers that it recorded in training.

An explicit `name_column` or `label_column` takes precedence. If the model recorded no headers,
like the pretrained models, `tables.name_columns` detects the columns.
"""

import re
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from kerasnames.bundle.model import Metadata
from kerasnames.errors import InputError
from kerasnames.formatting import format_list
from kerasnames.tables.keywords import normalize_header, parse_name_header
from kerasnames.tables.name_columns import detect_name_columns
from kerasnames.tables.reader import Table

if TYPE_CHECKING:
    from kerasnames.datasets.labelled import LabelledNames

HEADER_SEPARATOR = " + "  # between the headers in `metadata.data.columns["name"]`
_GENERATED_HEADER = re.compile(r"(column_)?\d+|")  # if the training data had no header row


def get_recorded_headers(metadata: Metadata) -> list[str]:
    """Return the headers of the columns that were joined into a name in training, in order."""
    recorded = _get_recorded_columns(metadata).get("name")
    return [] if recorded is None else recorded.split(HEADER_SEPARATOR)


def get_required_headers(headers: Sequence[str]) -> list[str]:
    """Return those of the recorded `headers` that are not parts of the person's name.

    ["first_name", "surname", "country"] gives ["country"]. A single column is always the
    name, regardless of its header.
    """
    if len(headers) < 2:
        return []
    match_by_header = {header: match for header in headers if (match := parse_name_header(header))}
    # In `first_name, surname, party_name`, the last column is the name of another entity.
    # The person is the owner of the first match: name parts sort before full names.
    matches = sorted(
        match_by_header.values(), key=lambda match: (match.part == "full", bool(match.owner))
    )
    name_parts = [
        header for header in match_by_header if match_by_header[header].owner == matches[0].owner
    ]
    return [header for header in headers if header not in name_parts]


def get_header_hints(metadata: Metadata, name_column: str | Sequence[str] | None) -> list[str]:
    """Return `other_columns` for `open_table`, so that it detects a header row of unknown words.

    Only required headers qualify. If a name equals one of them, its row is detected as the header
    and the missing columns raise an error, so no row is silently dropped.
    """
    headers = [] if name_column else get_required_headers(get_recorded_headers(metadata))
    return [header for header in headers if not _GENERATED_HEADER.fullmatch(header)]


def select_name_columns(table: Table, metadata: Metadata) -> None:
    """Set `table.name_columns` to the model's columns. Call this before reading that property.

    Raises InputError if `table` lacks a recorded column that is not a name part.
    """
    table.input_name_parts = metadata.input_name_parts
    if not table.requested_name_columns:
        table.requested_name_columns = tuple(
            _match_name_columns(table, get_recorded_headers(metadata))
        )


def find_label_column(table: Table, metadata: Metadata) -> str | None:
    """Return the header of the recorded label column, if it is not a name column of `table`."""
    recorded = _get_recorded_columns(metadata).get("label")
    if recorded is None:
        return None
    if _GENERATED_HEADER.fullmatch(recorded) and len(get_recorded_headers(metadata)) < 2:
        return None  # column positions in a two-column file say nothing about another file
    header = _find_header(table, recorded)
    name_indices = table.name_columns if table.requested_name_columns else []
    return None if header in [table.columns[index] for index in name_indices] else header


def read_labelled_for_model(data: Any, metadata: Metadata, **options: Any) -> "LabelledNames":
    """Call `read_labelled(data, **options)` with the model's name and label columns as defaults."""
    from kerasnames.datasets.sources import read_labelled

    select_columns = partial(_select_labelled_columns, metadata=metadata)
    header_hints = get_header_hints(metadata, options.get("name_column"))
    return read_labelled(
        data,
        input_name_parts=metadata.input_name_parts,
        select_columns=select_columns,
        header_hints=header_hints,
        **options,
    )


def _select_labelled_columns(table: Table, metadata: Metadata) -> str | None:
    select_name_columns(table, metadata)
    return find_label_column(table, metadata)


def _get_recorded_columns(metadata: Metadata) -> dict[str, str]:
    return (metadata.data and metadata.data.columns) or {}


def _find_header(table: Table, recorded: str) -> str | None:
    """Return `recorded` as `table` spells it, ignoring letter case and spacing."""
    if recorded in table.columns:
        return recorded
    expected = list(map(normalize_header, recorded.split("+")))
    matches = [
        header
        for header in table.columns
        if list(map(normalize_header, header.split("+"))) == expected
    ]
    if len(matches) > 1 and any(expected):
        raise InputError(
            f"The model was trained on the column {recorded!r}, and {table.source_name} has "
            f"several that match: {format_list(matches)}. Choose with --name-column and "
            "--label-column."
        )
    return matches[0] if matches and any(expected) else None


def _merge_header_fragments(table: Table, fragments: list[str]) -> list[str]:
    """Join `fragments` that form one header of `table` which contains HEADER_SEPARATOR."""
    headers, start = [], 0
    while start < len(fragments):
        end = len(fragments)  # shrink to the longest run of fragments that is a header
        while end > start + 1 and not _find_header(
            table, HEADER_SEPARATOR.join(fragments[start:end])
        ):
            end -= 1
        header, parts = HEADER_SEPARATOR.join(fragments[start:end]), fragments[start:end]
        if len(parts) > 1 and all(_find_header(table, part) for part in parts):
            raise InputError(
                f"The model was trained on {header!r}, which in {table.source_name} is either one "
                f"column or the columns {format_list(parts)}. Choose with --name-column."
            )
        headers.append(header)
        start = end
    return headers


def _match_name_columns(table: Table, fragments: list[str]) -> list[str]:
    """Return the headers in `table` to join, or [] to leave the selection to detection."""
    recorded = _merge_header_fragments(table, fragments)
    if len(recorded) == 1 and _GENERATED_HEADER.fullmatch(recorded[0]):
        return []  # the position of one column says nothing about another file
    matches = {
        header: match for header in recorded if (match := _find_header(table, header)) is not None
    }
    if all(header in matches for header in recorded):
        return [matches[header] for header in recorded]
    required = get_required_headers(recorded)
    if missing_headers := [header for header in required if header not in matches]:
        raise InputError(
            f"The model was trained on the columns {format_list(recorded)}, joined, and "
            f"{table.source_name} has no {format_list(missing_headers)}; "
            f"its columns are {format_list(table.columns)}. "
            "Add the missing columns, or pass --name-column once for each column to join, in order."
        )
    if len(recorded) == 1:
        return []
    return _replace_missing_name_parts(table, recorded, required, matches)


def _replace_missing_name_parts(
    table: Table, recorded: list[str], required: list[str], matches: dict[str, str]
) -> list[str]:
    """Replace missing name parts by the name columns of `table`, keeping the recorded order.

    `recorded` are the model's headers, `required` those that are not name parts, and `matches`
    maps each recorded header that `table` has to its spelling there.
    """
    parts = {header: _get_name_part(header) for header in recorded if header not in required}

    def has_given_and_family_name() -> bool:
        return {"given", "family"} <= {parts[header] for header in parts if header in matches}

    if not has_given_and_family_name():
        excluded_indices = [table.columns.index(matches[header]) for header in required]
        indices = detect_name_columns(
            table.columns, table.sample, table.source_name, excluded_indices
        )
        detected_headers = [table.columns[index] for index in indices]
        unused_headers = [header for header in detected_headers if header not in matches.values()]
        for header, part in parts.items():
            candidates = [other for other in unused_headers if _get_name_part(other) == part]
            if header not in matches and candidates:
                matches = matches | {header: candidates[0]}
                unused_headers.remove(candidates[0])
        if not has_given_and_family_name():
            if not required:
                return []
            if not detected_headers:
                raise table.make_no_name_column_error()
            # Insert the detected columns at the position of the first recorded name part.
            headers = [matches[header] for header in required]
            name_index = recorded.index(next(iter(parts)))
            return [*headers[:name_index], *detected_headers, *headers[name_index:]]
    return [matches[header] for header in recorded if header in matches]


def _get_name_part(header: str) -> str | None:
    match = parse_name_header(header)
    return match.part if match else None
