import numpy as np
import pytest

from kerasnames.datasets.examples import Examples
from kerasnames.datasets.labelled import LabelledNames
from kerasnames.errors import InputError


def make_examples(*rows):
    """Return `Examples` for (name, label, weight) tuples."""
    names, labels, weights = zip(*rows, strict=True)
    return Examples.from_rows(
        LabelledNames(list(names), list(labels), np.array(weights, float), "rows")
    )


def test_from_rows_sums_duplicate_weights_and_keeps_every_label():
    examples = make_examples(
        ("Lee", "b", 1), (" LEE", "b", 2), ("lee", "a", 1), ("12", "a", 1), ("Ng", "a", 0)
    )

    assert examples.names == ["lee", "lee"]
    assert examples.labels == ("a", "b")
    assert examples.weights.tolist() == [1, 3]


def test_from_rows_gives_spellings_of_a_name_one_group_id():
    examples = make_examples(("Peña", "a", 1), ("Pena", "b", 1), ("Иван", "a", 1), ("Ivan", "b", 1))
    group_ids = dict(zip(examples.names, examples.group_ids, strict=True))

    assert len(group_ids) == 4
    assert group_ids["ivan"] == group_ids["иван"] != group_ids["pena"] == group_ids["pen\u0303a"]


def test_fingerprint_depends_on_content_but_not_row_order():
    rows = [("Lee", "a", 1), ("Ng", "b", 1)]

    assert (
        make_examples(*rows).compute_fingerprint()
        == make_examples(*rows[::-1]).compute_fingerprint()
    )
    assert (
        make_examples(*rows).compute_fingerprint()
        != make_examples(rows[0], ("Ng", "b", 2)).compute_fingerprint()
    )


def test_clip_weights_preserves_label_totals():
    examples = make_examples(
        ("mary", "f", 1e6), *((letter, "fm"[index % 2], 1) for index, letter in enumerate("abcdef"))
    )
    clipped = examples.clip_weights()

    np.testing.assert_allclose(clipped.sum_weights_by_label(), examples.sum_weights_by_label())
    assert clipped.weights.max() / clipped.weights[0] == pytest.approx(30)


def test_from_rows_rejects_data_without_letters():
    with pytest.raises(InputError, match="no labelled name with a letter"):
        make_examples(("123", "a", 1), ("", "b", 1))
