"""Merge, rename or drop labels according to a mapping from old label to new label."""

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from kerasnames.datasets.labelled import LabelledNames, add_note, select_rows
from kerasnames.datasets.labels import normalize_label, parse_label
from kerasnames.errors import InputError
from kerasnames.formatting import format_count, format_list
from kerasnames.tables.chunks import as_text, format_cell_text
from kerasnames.tables.header import FIRST_COLUMN, MAX_TITLE_ROWS
from kerasnames.tables.keywords import contains_header_keyword, is_known_header, normalize_header
from kerasnames.tables.reader import open_table
from kerasnames.tables.streams import UTF_8

LabelPairs = list[tuple[str, str]]  # (old label, new label); a new label of "" drops the rows
Relabel = str | os.PathLike[str] | Mapping[str, str]  # a mapping, or the path of a table of pairs


def read_label_pairs(path: str | os.PathLike[str]) -> LabelPairs:
    """Read (old label, new label) pairs from the table at `path`.

    A header with `old` and `new`, or `from` and `to`, selects the two columns. Any other header is
    returned as the first pair, because it cannot be told from data without knowing the labels.
    """
    with open_table(path, other_columns=[FIRST_COLUMN], labelled=True, encoding=UTF_8) as table:
        rows = [tuple(table.columns)] if table.has_header else []
        for chunk in table:
            rows += zip(*map(as_text, chunk.cells), strict=True)
    for header_index, header_row in enumerate(rows[:MAX_TITLE_ROWS]):
        headers = list(map(normalize_header, header_row))
        for old_header, new_header in (("old", "new"), ("from", "to")):
            if old_header in headers and new_header in headers:
                old_index, new_index = headers.index(old_header), headers.index(new_header)
                return [(row[old_index], row[new_index]) for row in rows[header_index + 1 :]]
    if len(table.columns) > 2:
        raise InputError(
            f"{table.source_name} has {len(table.columns)} columns, but --relabel requires two: "
            "the old label and the new label. An empty new label drops the rows."
        )
    return [(row[0], row[1] if len(row) > 1 else "") for row in rows]


def build_label_map(labels: list[str], pairs: LabelPairs) -> dict[str, str]:
    """Return the new label for each of `labels` that is an old label in `pairs`.

    An exact match takes precedence over a match by `normalize_label`. Raises InputError if `pairs`
    maps a label to two new labels.
    """
    exact_matches, normalized_matches = defaultdict(set), defaultdict(set)
    for old_label, new_label in pairs:
        exact_matches[parse_label(old_label)].add(parse_label(new_label))
        normalized_matches[normalize_label(old_label)].add(parse_label(new_label))
    if len(labels) > 1 and len(set(map(normalize_label, labels))) == 1:
        normalized_matches.clear()  # the classes differ only in spelling, so match them exactly
    label_map = {}
    for label in labels:
        new_labels = sorted(exact_matches[label] or normalized_matches[normalize_label(label)])
        if len(new_labels) > 1:
            raise InputError(
                f"--relabel maps {label!r} to both {new_labels[0]!r} and {new_labels[1]!r}. "
                "Remove one of these pairs."
            )
        if new_labels:
            label_map[label] = new_labels[0]
    return label_map


def _is_header(pair: tuple[str, str], labels: list[str]) -> bool:
    """Return whether `pair` is a header (`language,group`, `alt,neu`), not a misspelt label."""
    differs_in_case = all(map(str.islower, pair)) and not any(map(str.islower, labels))
    return differs_in_case or is_known_header(pair[0]) or contains_header_keyword(pair[0])


def relabel_rows(rows: LabelledNames, relabel: Relabel, *, is_strict: bool = True) -> LabelledNames:
    """Apply `relabel` to the labels of `rows`, once and not transitively.

    Unmapped labels are unchanged, and an empty new label drops the rows. An old label that is not
    in `rows` raises InputError, because it may be a misspelling of an unmapped label. It only adds
    a note if `is_strict` is false, or if every label is mapped, as in a map for several files.
    """
    labels = list(dict.fromkeys(rows.labels))
    if isinstance(relabel, Mapping):
        pairs = [(format_cell_text(old), format_cell_text(new)) for old, new in relabel.items()]
    else:
        pairs = [pair for pair in read_label_pairs(relabel) if "".join(pair).strip()]
    label_map = build_label_map(labels, pairs)
    if not label_map and is_strict:
        raise InputError(
            f"--relabel lists none of the data's labels, which are {format_list(labels)}. "
            "Put the old label first in each row and the new label second."
        )
    if pairs and not isinstance(relabel, Mapping) and _is_header(pairs[0], labels):
        pairs = pairs[1:]
    normalized_labels = set(map(normalize_label, labels))
    unknown_labels = [old for old, _ in pairs if normalize_label(old) not in normalized_labels]
    unmapped_labels = [label for label in labels if label not in label_map]
    if unknown_labels and unmapped_labels and is_strict:
        raise InputError(
            "relabel (--relabel) lists labels that the data does not have: "
            f"{format_list(unknown_labels)}. Correct or remove them, and write a header as "
            "old,new. A map for several files must list every label, and this one omits "
            f"{format_list(unmapped_labels)}."
        )
    if unknown_labels:
        note = f"--relabel lists {format_list(unknown_labels, 5)}, which the data does not have."
        rows = add_note(rows, note)
    row_labels = [label_map.get(label, label) for label in rows.labels]
    rows = select_rows(replace(rows, labels=row_labels), list(map(bool, row_labels)))
    if dropped_count := row_labels.count(""):
        rows = add_note(rows, f"--relabel dropped {format_count(dropped_count, 'row')}.")
    if unmapped_labels:
        note = f"--relabel does not list {format_list(unmapped_labels, 5)}; these are unchanged."
        rows = add_note(rows, note)
    return rows
