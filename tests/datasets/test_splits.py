from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerasnames.datasets.examples import Examples
from kerasnames.datasets.labelled import LabelledNames
from kerasnames.datasets.splits import ALL_NAMES, Split, make_splits
from kerasnames.errors import InputError


def make_examples(names, labels):
    return Examples.from_rows(LabelledNames(list(names), list(labels), np.ones(len(names)), "rows"))


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.integers(1, 5))
def test_make_splits_keeps_names_disjoint_and_every_label_in_training(
    labelled_rows, seed, fold_count
):
    names = [*labelled_rows.names, "Müller", "Muller", "Solo"]
    labels = [*labelled_rows.labels, "Polish", "German", "rare"]
    examples = make_examples(names, labels)
    splits = make_splits(examples, seed)
    all_validation_indices = []
    for fold_index in range(fold_count):
        training_indices, validation_indices = splits.get_indices(Split(fold_index, fold_count))
        index_sets = (training_indices, validation_indices, splits.test_indices)
        group_id_sets = [set(examples.group_ids[indices]) for indices in index_sets]
        assert (
            sum(map(len, group_id_sets))
            == len(set.union(*group_id_sets))
            == examples.group_ids.max() + 1
        )
        assert set(examples.targets[training_indices]) == set(range(len(examples.labels)))
        all_validation_indices += validation_indices.tolist()
    assert len(all_validation_indices) == len(set(all_validation_indices))


def test_make_splits_stratifies_test_and_validation_sets(labelled_rows):
    examples = Examples.from_rows(labelled_rows)
    splits = make_splits(examples, 0)

    for indices in (splits.test_indices, splits.validation_indices):
        expected = np.bincount(examples.targets) * len(indices) / len(examples)
        assert np.abs(np.bincount(examples.targets[indices]) - expected).max() < 2


def test_external_validation_excludes_training_names_and_is_never_trained_on(labelled_rows):
    examples = Examples.from_rows(labelled_rows)
    validation_rows = replace(
        labelled_rows,
        names=[labelled_rows.names[0], "Zzyzx"],
        labels=["German"] * 2,
        weights=np.ones(2),
    )
    splits = make_splits(examples, 0, Examples.from_rows(validation_rows, examples.labels))

    assert splits.examples.take(splits.get_indices(Split())[1]).names == ["zzyzx"]
    assert sorted(splits.get_indices(ALL_NAMES).training) == list(range(len(examples)))
    assert (splits.distinct_name_count, splits.source_examples.compute_fingerprint()) == (
        examples.group_ids.max() + 1,
        examples.compute_fingerprint(),
    )


@pytest.mark.parametrize(
    ("names", "labels", "message"),
    [("abc", "xyx", "only 3 distinct names"), ("abcdefghijklmnop", "x" * 16, "at least two")],
)
def test_make_splits_rejects_too_few_names_or_labels(names, labels, message):
    with pytest.raises(InputError, match=message):
        make_splits(make_examples(names, labels), 0)


def test_getstate_returns_copy_unaffected_by_cached_properties(labelled_rows):
    splits = make_splits(Examples.from_rows(labelled_rows), 0)
    state = splits.__getstate__()

    assert splits.distinct_name_count and "distinct_name_count" not in state
