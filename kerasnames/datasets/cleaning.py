"""Make a repaired copy of labelled names. Problems that need human judgement are not changed."""

import os
from dataclasses import replace

import numpy as np

from kerasnames.datasets.counts import NameCounts, trim_name
from kerasnames.datasets.labelled import LabelledNames, select_rows
from kerasnames.formatting import format_count
from kerasnames.tables.chunks import Chunk
from kerasnames.tables.destinations import InputStats
from kerasnames.tables.writers import open_writer

_MAX_EXACT_INTEGER = 2**53  # in float64


def clean_rows(rows: LabelledNames) -> LabelledNames:
    """Return one row per case-folded name and label, with the weights of duplicates summed.

    Names are trimmed, each label gets its most frequent spelling, and invalid rows are dropped.
    The result's `notes` list the changes.
    """
    spelling_groups = NameCounts(rows).group_label_spellings()
    canonical_labels = {label: group[0] for group in spelling_groups for label in group[1:]}
    repaired = replace(
        rows,
        names=list(map(trim_name, rows.names)),
        labels=[canonical_labels.get(label, label) for label in rows.labels],
    )
    counts = NameCounts(repaired)
    valid_mask = counts.usable_mask & ~counts.unusual_character_mask & ~counts.boilerplate_mask

    # Keep the first valid row of each (spelling, label) pair, with the total weight of the pair.
    pair_keys = (counts.spelling_ids * len(counts.labels) + counts.label_ids)[valid_mask]
    _, first_indices, pair_ids = np.unique(pair_keys, return_index=True, return_inverse=True)
    first_row_indices = np.flatnonzero(valid_mask)[first_indices]
    weights = np.zeros(len(rows.names))
    weights[first_row_indices] = np.bincount(pair_ids, rows.weights[valid_mask])
    keep_mask = np.zeros(len(rows.names), dtype=bool)
    keep_mask[first_row_indices] = True

    invalid_count = len(rows.names) - len(pair_keys)
    row_counts_by_template = {
        "Trimmed the name in {}.": sum(map(str.__ne__, rows.names, repaired.names)),
        "Respelled the label in {}.": sum(map(str.__ne__, rows.labels, repaired.labels)),
        "Dropped {} with an unusable name, unusual characters or boilerplate.": invalid_count,
        "Merged {} into the weight of a duplicate row.": len(pair_keys) - len(first_indices),
    }
    notes = tuple(
        template.format(format_count(row_count, "row"))
        for template, row_count in row_counts_by_template.items()
        if row_count
    )
    return select_rows(replace(repaired, weights=weights, notes=notes), keep_mask.tolist())


def write_labelled(
    rows: LabelledNames, path: str | os.PathLike[str], protected_inputs: InputStats = ()
) -> None:
    """Write the columns `name`, `label` and `weight`, which `read_labelled` detects by default.

    Raises InputError if `path` is one of `protected_inputs`.
    """
    are_integers = (rows.weights % 1 == 0).all() and (rows.weights < _MAX_EXACT_INTEGER).all()
    weights = rows.weights.astype(np.int64) if are_integers else rows.weights
    columns = ["name", "label", "weight"]
    with open_writer(path, columns, protected_inputs=protected_inputs) as write_chunk:
        write_chunk(Chunk([rows.names, rows.labels, weights]))
