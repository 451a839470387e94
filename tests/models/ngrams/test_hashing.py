import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kerasnames.models.ngrams.hashing import NgramVocabulary, compute_buckets, to_buckets

WORDS = st.lists(st.text(st.characters(categories=["L"]), min_size=1, max_size=9), max_size=5)


def compute_fnv1a(text):
    result = 0x811C9DC5
    for character in text:
        result = (result ^ ord(character)) * 0x01000193 % 2**32
    return result


def list_ngrams(word, max_length):
    text = f" {word} "
    return [
        text[start : start + length]
        for length in range(1, max_length + 1)
        for start in range(len(text) - length + 1)
    ]


def test_buckets_match_the_stored_format():
    assert compute_fnv1a("a") == 0xE40C292C  # the published test vector
    assert compute_buckets(np.array([[ord("a")]]), 20, 5).tolist() == [
        [0xE40C292C * 0x61C88647 % 2**32 >> 12]
    ]


@given(WORDS, st.integers(2, 8))
def test_sum_rows_counts_each_ngram_once(words, max_length):
    ngrams = NgramVocabulary(8, np.arange(0, 256, 3, dtype=np.int32), max_length)
    table = np.eye(len(ngrams.bucket_ids) + 1, dtype=np.float32)

    for word, sums in zip(words, ngrams.sum_rows(words, table), strict=True):
        bucket_ids = [
            to_buckets(compute_fnv1a(ngram), 8) for ngram in list_ngrams(word, max_length)
        ]
        rows = [0 if bucket % 3 else bucket // 3 + 1 for bucket in bucket_ids]
        assert sums.tolist() == np.bincount(rows, minlength=len(table)).tolist()
