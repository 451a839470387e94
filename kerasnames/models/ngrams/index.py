"""Assign an id to each distinct n-gram of the training words, without hash collisions."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from kerasnames.models.ngrams import hashing
from kerasnames.text.ragged import Ragged, split_words

_CODE_POINT_BITS = 21


class NgramOrder(NamedTuple):
    """The distinct n-grams of one order (length). Each array has an element per n-gram."""

    prefix_indices: np.ndarray  # of the n-gram without its last character, in the next lower order
    suffix_indices: np.ndarray  # of the n-gram without its first character, likewise
    starts_word: np.ndarray  # whether its first character is a space
    ends_word: np.ndarray  # whether its last character is a space

    @property
    def ngram_count(self) -> int:
        return len(self.prefix_indices)

    def to_right_to_left(self) -> "NgramOrder":
        """Return the same n-grams, read from their last character to their first."""
        return NgramOrder(
            self.suffix_indices, self.prefix_indices, self.ends_word, self.starts_word
        )


class NgramIndex:
    """Sparse counts of the words in each name and of the n-grams in each word.

    An n-gram's id is its position in the concatenation of `orders`, which starts with the 1-grams.
    """

    word_counts: sparse.csr_array  # [names, distinct words]
    ngram_counts: sparse.csr_array  # [distinct words, distinct n-grams]
    hashes: np.ndarray  # [distinct n-grams]
    orders: list[NgramOrder]

    def __init__(self, names: Sequence[str], max_length: int) -> None:
        words, word_ids = split_words(names)
        name_indices = np.repeat(np.arange(len(names)), word_ids.lengths)
        self.word_counts = count_pairs(name_indices, word_ids.values, (len(names), len(words)))
        self._last_word_ids = word_ids.values[word_ids.lengths.cumsum() - 1]

        # These arrays have an element per character of the concatenated, space-padded words.
        code_points, word_lengths = Ragged.from_texts([f" {word} " for word in words])
        positions = np.arange(len(code_points))
        word_indices = np.repeat(np.arange(len(words)), word_lengths)
        remaining_lengths = np.repeat(np.cumsum(word_lengths), word_lengths) - positions
        # The index, within the previous order, of the n-gram that starts at each position.
        previous_indices = np.zeros(len(code_points) + 1, np.int64)

        hashes, counts = [np.array([hashing.FNV_OFFSET_BASIS])], []
        self.orders = []
        for length in range(1, max_length + 1):
            positions = positions[remaining_lengths[positions] >= length]
            # An n-gram is identified by its prefix and its last character.
            last_code_points = code_points[positions + length - 1]
            keys = previous_indices[positions] << _CODE_POINT_BITS | last_code_points
            _, first_occurrences, indices = np.unique(keys, return_index=True, return_inverse=True)
            starts, last_code_points = (
                positions[first_occurrences],
                last_code_points[first_occurrences],
            )
            order = NgramOrder(
                prefix_indices=previous_indices[starts],
                suffix_indices=previous_indices[starts + 1],
                starts_word=code_points[starts] == ord(" "),
                ends_word=last_code_points == ord(" "),
            )
            self.orders.append(order)
            hashes.append(hashing.extend_hashes(hashes[-1][order.prefix_indices], last_code_points))
            counts.append(count_pairs(word_indices[positions], indices, (len(words), len(starts))))
            previous_indices[positions] = indices
        self.hashes = np.concatenate(hashes[1:])
        self.ngram_counts = sparse.hstack(counts, format="csr")

    def count_ngrams(self) -> np.ndarray:
        """Return the number of occurrences of each n-gram in all names."""
        return self.word_counts.sum(0, dtype=np.float64) @ self.ngram_counts

    @cached_property
    def last_word_counts(self) -> sparse.csr_array:
        """Like `word_counts`, but counting only the last word of each name."""
        name_indices = np.arange(len(self._last_word_ids))
        return count_pairs(name_indices, self._last_word_ids, self.word_counts.shape)

    def select_orders(self, is_selected: np.ndarray) -> list[NgramOrder]:
        """Return `orders` reduced to the n-grams in the mask `is_selected`, with new indices.

        The prefix and the suffix of each selected n-gram must be selected too.
        """
        selected_orders, start = [], 0
        new_indices = np.zeros(1, np.int64)  # by old index, for the next lower order
        for order in self.orders:
            selected = np.flatnonzero(is_selected[start : start + order.ngram_count])
            prefixes, suffixes, starts_word, ends_word = (array[selected] for array in order)
            selected_orders.append(
                NgramOrder(new_indices[prefixes], new_indices[suffixes], starts_word, ends_word)
            )
            new_indices = np.zeros(order.ngram_count, np.int64)
            new_indices[selected] = np.arange(len(selected))
            start += order.ngram_count
        return selected_orders


def count_pairs(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """Return a matrix of `shape` that counts each pair (`rows[i]`, `columns[i]`)."""
    coordinates = (rows.astype(np.int32), columns.astype(np.int32))
    return sparse.csr_array((np.ones(len(rows), np.float32), coordinates), shape)
