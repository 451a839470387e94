"""Hash the character n-grams of words, with integer arithmetic that the SavedModel shares.

A word is padded with a space on each side, so "li" has the 2-grams " l", "li" and "i ". An n-gram's
32-bit FNV-1a hash is reduced to a *bucket*. A model has a table row for each bucket that occurred
in training, and maps every other bucket to row 0.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kerasnames.models.logits import Tensor
from kerasnames.text.ragged import Ragged

FNV_OFFSET_BASIS = 2166136261  # the hash of the empty string
_FNV_PRIME = 16777619
_FIBONACCI_MULTIPLIER = 0x61C88647  # 2**32 divided by the square of the golden ratio
_UINT32_MASK = 0xFFFFFFFF
_WORDS_PER_BLOCK = 256


def extend_hashes(hashes: Tensor, code_points: Tensor) -> Tensor:
    """Return the hashes of the n-grams with `code_points` appended. Takes any int64 tensors."""
    return ((hashes ^ code_points) * _FNV_PRIME) & _UINT32_MASK


def to_buckets(hashes: Tensor, hash_bits: int) -> Tensor:
    """Reduce `hashes` to `hash_bits` bits by Fibonacci hashing, since FNV's top bits mix poorly."""
    return ((hashes * _FIBONACCI_MULTIPLIER) & _UINT32_MASK) // (1 << (32 - hash_bits))


def group_by_length(
    words: Sequence[str], max_block_size: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield blocks of at most `max_block_size` words of equal length.

    A block is its indices into `words`, and its space-padded code points [length + 2, words].
    """
    code_points = Ragged.from_texts(words)
    word_starts = code_points.starts
    for length in sorted(set(code_points.lengths.tolist())):
        group_indices = np.flatnonzero(code_points.lengths == length)
        for start in range(0, len(group_indices), max_block_size):
            word_indices = group_indices[start : start + max_block_size]
            padded = np.full((length + 2, len(word_indices)), ord(" "), np.int64)
            positions = word_starts[word_indices] + np.arange(length)[:, None]
            padded[1:-1] = code_points.values[positions]
            yield word_indices, padded


def compute_buckets(code_points: np.ndarray, hash_bits: int, max_length: int) -> np.ndarray:
    """Return the buckets [n-grams, words] of `code_points` [characters, words].

    The n-grams have 1 to `max_length` characters, and are ordered by length and then by position.
    """
    hashes = [extend_hashes(FNV_OFFSET_BASIS, code_points)]
    for prefix_length in range(1, min(max_length, len(code_points))):
        hashes.append(extend_hashes(hashes[-1][:-1], code_points[prefix_length:]))
    return to_buckets(np.concatenate(hashes), hash_bits)


@dataclass(frozen=True)
class NgramVocabulary:
    """Maps the n-grams of a word to rows of a table."""

    hash_bits: int  # there are 2 to this power buckets
    bucket_ids: np.ndarray  # int32, ascending: bucket `bucket_ids[i]` has row i + 1
    max_length: int  # of an n-gram, in characters

    @cached_property
    def row_by_bucket(self) -> np.ndarray:
        rows = np.zeros(1 << self.hash_bits, np.int32)
        rows[self.bucket_ids] = np.arange(1, len(self.bucket_ids) + 1)
        return rows

    def get_rows(self, code_points: np.ndarray) -> np.ndarray:
        """Return the rows [n-grams, words] of space-padded `code_points` [characters, words]."""
        return self.row_by_bucket.take(
            compute_buckets(code_points, self.hash_bits, self.max_length)
        )

    def get_word_rows(self, word: str) -> np.ndarray:
        """Return the row of each n-gram of `word`."""
        return self.get_rows(np.array(list(map(ord, f" {word} ")), np.int64))

    def sum_rows(self, words: Sequence[str], table: np.ndarray) -> np.ndarray:
        """Return [words, width]: for each word, the sum of its n-grams' rows of `table`."""
        word_sums = np.empty((len(words), table.shape[1]), np.float32)
        for word_indices, code_points in group_by_length(words, _WORDS_PER_BLOCK):
            word_sums[word_indices] = table.take(self.get_rows(code_points), 0).sum(0)
        return word_sums

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the fields without the large cached `row_by_bucket`."""
        return NgramVocabulary, (self.hash_bits, self.bucket_ids, self.max_length)
