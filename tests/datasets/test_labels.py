from dataclasses import replace

import pandas as pd
import pytest

from kerasnames.api.options import ReadOptions, load_training_data
from kerasnames.datasets.labels import match_labels
from kerasnames.training.listener import Listener


def load_data(rows, validation=None, relabel=None):
    read_options = ReadOptions(relabel=relabel)
    return load_training_data(rows, read_options, Listener(), seed=0, validation=validation)


def test_load_training_data_merges_labels_that_differ_in_case(labelled_rows):
    mixed_case_labels = [
        label.upper() if index % 7 == 0 else label
        for index, label in enumerate(labelled_rows.labels)
    ]
    validation = pd.DataFrame({"name": ["Zzyzx", "Qwrt"], "label": ["polish", "GERMAN"]})
    data = load_data(replace(labelled_rows, labels=mixed_case_labels), validation)

    expected_fingerprint = load_data(labelled_rows).splits.source_examples.compute_fingerprint()
    assert data.splits.source_examples.compute_fingerprint() == expected_fingerprint
    assert len(data.splits.validation_indices) == 2
    assert "'GERMAN'" in data.notes[0] and "--relabel" in data.notes[0]


@pytest.mark.parametrize(
    ("first_label", "relabel", "expected_labels"),
    [
        ("a", None, ("A", "a")),
        ("a", {"A": "big"}, ("a", "big")),
        ("b", {"A": "big"}, ("b", "big")),
        ("b", {"A": "big", "a": "a"}, ("a", "b", "big")),
    ],
)
def test_load_training_data_keeps_case_variants_if_only_labels_or_relabelled(
    labelled_rows, first_label, relabel, expected_labels
):
    other_labels = ["aA"[index % 2] for index in range(1, len(labelled_rows.names))]
    rows = replace(labelled_rows, labels=[first_label, *other_labels])

    assert load_data(rows, relabel=relabel).splits.examples.labels == expected_labels


def test_match_labels_matches_integers_to_floats_but_not_to_codes():
    labels, indices = match_labels(["0.0", "1.0", "1.1"], ["1", "0", "01", "1.10"])
    assert (labels[3:], indices.tolist()) == (["01", "1.10"], [1, 0, 3, 4])
