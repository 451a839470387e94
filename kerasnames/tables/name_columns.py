"""Detect the name columns from their headers and cells. An ambiguous table raises `InputError`."""

import re
from collections.abc import Collection, Sequence
from itertools import compress

from kerasnames.errors import InputError
from kerasnames.formatting import format_list
from kerasnames.tables import keywords
from kerasnames.tables.chunks import SAMPLE_ROWS, Column, as_text, has_letters, is_majority
from kerasnames.tables.keywords import BARE_PARTS, ROLES, NameHeader, normalize_header

# Matches a code, an email address, a URL, a boolean or a sentence.
_NOT_A_NAME = re.compile(r"[\d@]|://|^(?i:yes|no|true|false)$|^[A-Z][a-z]+( [a-z]+)+$")
_FULL_OR_GIVEN_NAME = ("nombre", "nombres", "nome")
_DEFINITE_PARTS = (keywords.GIVEN_NAME | keywords.FAMILY_NAME) - BARE_PARTS


class _Candidate:
    """A column's parsed header, and statistics of its first `SAMPLE_ROWS` cells."""

    def __init__(self, index: int, header: str, column: Column) -> None:
        self.index, self.header, self.keyword = index, header, normalize_header(header)
        self.part, self.owner = keywords.parse_name_header(header) or ("", "")
        self.cells = [cell.strip() for cell in as_text(column[:SAMPLE_ROWS])]
        texts = list(filter(None, self.cells))
        self.distinct_count = len(set(texts))
        names = [text for text in texts if has_letters(text) and not _NOT_A_NAME.search(text)]
        self.has_names = 2 * len(names) > len(texts)
        has_several_words = is_majority(texts, lambda text: 2 <= len(text.split()) <= 5)
        self.has_full_names = self.has_names and has_several_words
        # An empty column may have values after the sample.
        self.is_plausible = self.has_names or not texts or self.keyword in _DEFINITE_PARTS

    def contains(self, other: "_Candidate") -> bool:
        """Return True if most non-empty cells of `other` are substrings of this column's cells."""
        pairs = zip(self.cells, other.cells, strict=True)
        matches = [normalize_header(part) in normalize_header(cell) for cell, part in pairs if part]
        return not matches or is_majority(matches, bool)


def _make_ambiguous_column_error(candidates: list[_Candidate], source_name: str) -> InputError:
    headers = [column.header for column in sorted(candidates, key=lambda column: column.index)]
    return InputError(
        f"{source_name} has several columns that may hold the names: {format_list(headers)}. "
        "Set --name-column to a header or a column number; repeat it to join columns."
    )


def _sort_name_parts(candidates: list[_Candidate], source_name: str) -> list[_Candidate]:
    """Return the `candidates` that form one name, in the order given, middle, family."""
    full, given, middle, family = (
        [column for column in candidates if column.part == part]
        for part in ("full", "given", "middle", "family")
    )
    # `apellido_paterno` and `apellido_materno` are joined; `surname` and `last_name` conflict.
    unqualified_family = [column for column in family if column.keyword in keywords.FAMILY_NAME]
    for duplicates in (full, given, middle, unqualified_family):
        if len(duplicates) > 1:
            raise _make_ambiguous_column_error(duplicates, source_name)
    parts = given + family
    if not (given and family):
        parts = [column for column in parts if column.keyword not in BARE_PARTS]
    if full and all(map(full[0].contains, parts)):
        return full
    # In `name, surname` and `Vorname, Name`, the column "name" is the missing part.
    return given + (middle if given and family else full) + family


def _is_alternative(other: _Candidate, selected: _Candidate) -> bool:
    """Return True if `other` is as likely as `selected` to contain the names or a part of them."""
    if not other.has_names or selected.contains(other) or other.part == "middle":
        return False
    if not other.part and keywords.is_non_person_header(other.header):
        return False
    is_as_varied = other.distinct_count >= selected.distinct_count
    is_more_varied = other.distinct_count > 1.5 * selected.distinct_count
    is_comparable = other.has_full_names and is_as_varied
    if not selected.has_names:
        return other.has_full_names
    if selected.owner:  # `Branch Name` is weaker evidence than `Customer Name`
        return is_more_varied or (is_comparable and selected.owner not in ROLES)
    if other.owner in ROLES:
        return is_more_varied or is_comparable
    if selected.has_full_names:
        return False
    if other.part:
        return other.part != "full" or selected.part != "full"
    # An unknown header directly after a given name may mean "surname".
    is_given_name = selected.part == "given" or selected.keyword in _FULL_OR_GIVEN_NAME
    return is_given_name and other.index == selected.index + 1 and is_as_varied


def select_name_parts(
    indices: list[int], headers: list[str], model_parts: Sequence[str] | None, source_name: str
) -> list[int]:
    """Restrict the name's column `indices` to `model_parts`: "given", "family" or "full"."""
    parsed = [keywords.parse_name_header(header) or NameHeader("full", "") for header in headers]
    parts = [parsed[index].part for index in indices]
    if model_parts and "full" not in model_parts and parts == ["full"]:
        # Prefer a separate column for the part, if the table has one.
        expected = [NameHeader(part, parsed[indices[0]].owner) for part in model_parts]
        return [index for index, header in enumerate(parsed) if header in expected][:1] or indices
    if not model_parts or (len(indices) > 1 and "full" in model_parts) or parts in ([], ["full"]):
        return indices
    if "full" in parts and not {"given", "family"} <= set(parts):  # `name` beside `surname`
        parts[parts.index("full")] = "family" if "given" in parts else "given"
    if matches := list(compress(indices, (part in model_parts for part in parts))):
        return matches
    raise InputError(
        f"The model takes {' or '.join(model_parts)} names, and {source_name} has only "
        f"{format_list([headers[index] for index in indices])}. Use another model, or set "
        "--name-column."
    )


def detect_name_columns(
    headers: list[str], sample: Sequence[Column], source_name: str, excluded: Collection[int] = ()
) -> list[int]:
    """Return the indices of the name columns in joining order, or [] if no header suggests any."""
    indices = [index for index in range(len(headers)) if index not in excluded]
    columns = [_Candidate(index, headers[index], sample[index]) for index in indices]
    matches = [column for column in columns if column.part]
    if owners := {column.owner for column in matches if column.has_names}:
        # Exclude a `Name` column of order numbers, or a `last` column of years.
        matches = [column for column in matches if column.owner in owners and column.is_plausible]
    ownerless = [column for column in matches if not column.owner]
    if {column.keyword for column in ownerless} - BARE_PARTS or len(ownerless) > 1:
        matches = ownerless
    elif len(ownerless) < len(matches):  # a single `last` is weaker evidence than `customer_name`
        matches = [column for column in matches if column.owner]
    if len({column.owner for column in matches}) > 1:
        raise _make_ambiguous_column_error(matches, source_name)
    selected = _sort_name_parts(matches, source_name)
    if len(selected) == 1:
        alternatives = [column for column in columns if _is_alternative(column, selected[0])]
        if alternatives:
            raise _make_ambiguous_column_error(selected + alternatives, source_name)
    selected = selected or [column for column in columns if column.keyword in ("text", "word")][:1]
    return [column.index for column in selected]
