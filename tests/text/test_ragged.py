import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kerasnames.text.ragged import Ragged, deduplicate_texts, split_words

TEXTS = st.lists(st.text(max_size=6), min_size=1, max_size=6)
NAMES = st.lists(st.lists(st.text("ab田", min_size=1, max_size=2), max_size=3).map(" ".join))


def to_code_points(texts):
    return [list(map(ord, text)) for text in texts]


@given(TEXTS, st.integers(0, 7), st.data())
def test_ragged_operations_match_lists(texts, max_length, data):
    rows = data.draw(st.lists(st.integers(0, len(texts) - 1)))
    ragged = Ragged.from_texts(texts)

    assert ragged.tolist() == to_code_points(texts)
    assert ragged.truncate(max_length).tolist() == to_code_points(
        text[:max_length] for text in texts
    )
    assert ragged.take(np.array(rows, int)).tolist() == to_code_points(texts[row] for row in rows)


def test_merge_rows_concatenates_consecutive_rows():
    merged = Ragged.from_texts(["ab", "c", "d"]).merge_rows(np.array([0, 2, 0, 1]))

    assert merged.tolist() == to_code_points(["", "abc", "", "d"])


def test_deduplicate_texts_preserves_order():
    texts, indices = deduplicate_texts(["b", "a", "b"])

    assert (texts, indices.tolist()) == (["b", "a"], [0, 1, 0])


@given(NAMES)
def test_split_words_is_invertible(names):
    words, word_indices = split_words(names)

    assert [" ".join(words[index] for index in row) for row in word_indices.tolist()] == names
    assert len(set(words)) == len(words)
