import pytest

from kerasnames.models.encoder.corpus_filter import build_corpus_filter, match_corpus_filter
from kerasnames.models.encoder.shipped import mark_corpus_names


@pytest.mark.parametrize("name", ["zoë ash", "ash zoe", "zoe j ash", "zoe-ash b"])
def test_filter_ignores_accents_word_order_and_initials(name):
    assert match_corpus_filter(build_corpus_filter(["zoë ash"]), [name]).all()


def test_filter_matches_name_without_middle_words():
    corpus_filter = build_corpus_filter(["zoe may ash"])

    assert match_corpus_filter(corpus_filter, ["ash zoe", "zoe may"]).tolist() == [True, False]


def test_filter_never_matches_single_word():
    assert not match_corpus_filter(build_corpus_filter(["ash", "j ash"]), ["ash", "j ash"]).any()


def test_filter_has_no_false_negatives_and_few_false_positives(names):
    is_match = match_corpus_filter(build_corpus_filter(names[::2]), names)

    assert is_match[::2].all()
    assert is_match[1::2].mean() < 0.01


def test_shipped_filter_matches_full_name_but_not_common_surname():
    assert mark_corpus_names(["albert einstein", "smith"]).tolist() == [True, False]
