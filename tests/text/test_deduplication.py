import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerasnames.text.deduplication import (
    compute_group_ids,
    compute_legacy_group_ids,
    compute_letter_hashes,
)
from kerasnames.text.folding import fold_case


def get_group_ids(*names):
    return compute_group_ids(list(map(fold_case, names))).tolist()


@pytest.mark.parametrize(
    "spellings",
    [
        ("Anna Berg", "Berg, Anna", "BERG ANNA", "AnnaBerg", "berg_anna", "Берг Анна"),
        ("Ed De Luca", "DeLuca, Ed", "De-Luca Ed"),
        ("O'Neil", "ONeil", "O’Neil", "O Neil"),
        ("Kim Min Su", "Min-su Kim", "Minsu Kim", "Su Kim Min"),
        ("J. K. Peña", "Pena, JK", "Peña K. J."),
    ],
)
def test_group_ids_ignore_order_spacing_punctuation_and_accents(spellings):
    assert get_group_ids("Lee", *spellings) == [0] + [1] * len(spellings)


def test_group_ids_separate_anagrams_and_different_letters():
    assert get_group_ids("Amy", "May", "Amy Lee", "May Lee", "Amy Li", "", "Amy 2") == list(
        range(7)
    )


@given(st.lists(st.text("abcé", min_size=1, max_size=3), min_size=1, max_size=4), st.data())
def test_group_ids_and_letter_hashes_ignore_word_order(words, data):
    names = [" ".join(words), "-".join(data.draw(st.permutations(words))), "".join(words)]

    assert get_group_ids(*names) == [0, 0, 0]
    assert len(set(compute_letter_hashes(list(map(fold_case, names))))) == 1


@given(st.lists(st.text("abcé", min_size=1, max_size=5), min_size=1))
def test_group_ids_match_legacy_ids_for_single_words(names):
    folded = list(map(fold_case, names))
    np.testing.assert_array_equal(compute_group_ids(folded), compute_legacy_group_ids(folded))


def test_letter_hashes_match_stored_bloom_filters():
    assert compute_letter_hashes(["anna berg"]).tolist() == [2823566013730181617]
