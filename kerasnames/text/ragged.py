"""A ragged array: rows of different lengths in one flat NumPy array, for vectorised operations."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count, repeat
from typing import NamedTuple

import numpy as np


class Ragged(NamedTuple):
    """`Ragged([7, 8, 9], [2, 1])` holds the rows [7, 8] and [9]."""

    values: np.ndarray
    lengths: np.ndarray

    @classmethod
    def from_texts(cls, texts: Sequence[str]) -> "Ragged":
        """Return one row of Unicode code points per text."""
        codes = np.frombuffer("".join(texts).encode("utf-32-le"), np.int32)
        return cls(codes, np.fromiter(map(len, texts), np.int64, len(texts)))

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    def take(self, row_indices: np.ndarray) -> "Ragged":
        lengths = self.lengths[row_indices]
        return Ragged(self.values[concatenate_ranges(self.starts[row_indices], lengths)], lengths)

    def truncate(self, max_length: int) -> "Ragged":
        """Keep the first `max_length` values of each row."""
        if self.lengths.max(initial=0) <= max_length:
            return self
        lengths = np.minimum(self.lengths, max_length)
        return Ragged(self.values[concatenate_ranges(self.starts, lengths)], lengths)

    def merge_rows(self, row_counts: np.ndarray) -> "Ragged":
        """Concatenate consecutive rows, so that output row `i` consists of `row_counts[i]` rows."""
        ends = np.concatenate([[0], np.cumsum(self.lengths)])[np.cumsum(row_counts)]
        return Ragged(self.values, np.diff(ends, prepend=0))

    def to_padded(self, width: int | None = None) -> np.ndarray:
        """Return a (rows, `width`) array, truncated or right-padded with 0.

        `width` defaults to the length of the longest row.
        """
        values, lengths = self.truncate(width) if width else self
        result = np.zeros((len(lengths), width or lengths.max(initial=1)), values.dtype)
        result[np.arange(result.shape[1]) < lengths[:, None]] = values
        return result

    def tolist(self) -> list[list[int]]:
        values = self.values.tolist()
        bounds = zip(self.starts, self.lengths, strict=True)
        return [values[start : start + length] for start, length in bounds]


def concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Concatenate ranges: starts [5, 0] and lengths [2, 1] give [5, 6, 0]."""
    shifts = starts - (np.cumsum(lengths) - lengths)
    return np.repeat(shifts, lengths) + np.arange(lengths.sum())


def deduplicate_texts(texts: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """Return the unique `texts` in order of appearance, and the index of each text in that list."""
    index_by_text: dict[str, int] = defaultdict(count().__next__)
    inverse = np.fromiter(map(index_by_text.__getitem__, texts), np.int64, len(texts))
    return list(index_by_text), inverse


def split_words(names: Sequence[str]) -> tuple[list[str], Ragged]:
    """Return the unique words of normalised names, and each name as a row of their indices."""
    words, word_indices = deduplicate_texts(" ".join(names).split())
    space_counts = np.fromiter(map(str.count, names, repeat(" ")), np.int64, len(names))
    is_nonempty = np.fromiter(map(bool, names), bool, len(names))
    return words, Ragged(word_indices, space_counts + is_nonempty)
