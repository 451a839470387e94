"""Fit the n-gram branch. It is independent of the network, so the trials of a search share it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kerasnames.datasets.examples import Examples
from kerasnames.deadline import Deadline
from kerasnames.models.branch import NameBatch
from kerasnames.models.logits import to_logits
from kerasnames.models.ngrams import hashing
from kerasnames.models.ngrams.branch import NgramBranch
from kerasnames.models.ngrams.descent import fit_by_gradient_descent
from kerasnames.models.ngrams.index import NgramIndex, count_pairs
from kerasnames.models.ngrams.kneser_ney import fit_language_models
from kerasnames.models.settings import Settings

MAX_TABLE_VALUES = (
    12_000_000  # the limit on a table's rows × columns; each value is stored in one byte
)
_MIN_COUNT_BASED_ROWS = 150_000
_MAX_HASH_BITS = 23
# Most buckets stay empty, so an n-gram that was not in training rarely collides with one that was.
_BUCKETS_PER_NGRAM = 64
LEARNED_TABLE_WIDTH = 48  # of a table that is learned by gradient descent
_MIXED_TABLE_WIDTH = 24  # the same, if it is added to a count-based table


class NgramOptions(NamedTuple):
    """The settings on which the n-gram branch depends."""

    max_ngrams: int
    max_length: int  # `ngram_length`
    adds_learned_table: bool  # `ngram_mix`
    separates_last_word: bool = False  # `ngram_last_word`

    @classmethod
    def from_settings(cls, settings: Settings) -> "NgramOptions":
        return cls(
            settings.max_ngrams, settings.ngram_length, settings.ngram_mix, settings.ngram_last_word
        )


class NgramTables(NamedTuple):
    """Branches with one vocabulary, which calibration scales separately and then merges.

    The first is the main table. The others correct it, and start with a scale of 0. One that
    separates the last word comes last.
    """

    tables: list[NgramBranch]

    def compute_logits(self, batch: NameBatch) -> np.ndarray:
        """Return the logits [tables, names, outputs] of `batch`."""
        # Copies, so that the dequantised tables are not cached for as long as a job runs.
        return np.stack([replace(table).compute_logits(batch) for table in self.tables])

    def merge(self, scales: Sequence[float]) -> tuple[NgramBranch, float]:
        """Return one branch, and the scale at which it equals the sum of the scaled tables."""
        if len(self.tables) == 1:
            return self.tables[0], scales[0]
        widest = self.tables[-1]
        total = np.zeros(widest.rows.shape, np.float32)
        for table, scale in zip(self.tables, scales, strict=True):
            rows = float(scale) * replace(table).table
            total += np.tile(rows, total.size // rows.size)
        return NgramBranch.from_table(widest.vocabulary, total, widest.kernel).quantise(), 1.0


def fit_ngrams(
    examples: Examples, seed: int, options: NgramOptions, deadline: Deadline | None = None
) -> NgramTables:
    """Fit a table row for each of the most frequent n-grams of `examples`, up to the size limit.

    The main table is count-based, with a column per label, if `MAX_TABLE_VALUES` allows enough such
    rows. Otherwise it is a narrower table learned by gradient descent, and the only one.
    """
    label_count, index = len(examples.labels), NgramIndex(examples.names, options.max_length)
    frequencies = index.count_ngrams()
    most_frequent = np.argsort(-frequencies, kind="stable")[: options.max_ngrams]
    is_count_based = MAX_TABLE_VALUES // label_count >= min(
        len(most_frequent), _MIN_COUNT_BASED_ROWS
    )
    ngram_ids = most_frequent[
        : MAX_TABLE_VALUES // (label_count if is_count_based else LEARNED_TABLE_WIDTH)
    ]

    hash_bits = min(_MAX_HASH_BITS, (_BUCKETS_PER_NGRAM * len(ngram_ids)).bit_length())
    ngram_buckets = hashing.to_buckets(index.hashes[ngram_ids], hash_bits)
    bucket_ids, bucket_indices = np.unique(ngram_buckets, return_inverse=True)
    vocabulary = hashing.NgramVocabulary(hash_bits, bucket_ids.astype(np.int32), options.max_length)
    # [rows, n-grams]. Multiplying by it sums the n-grams that share a bucket; row 0 stays zero.
    row_assignment = count_pairs(
        bucket_indices + 1, np.arange(len(ngram_ids)), (len(bucket_ids) + 1, len(ngram_ids))
    )

    def fit_learned_table(width: int) -> tuple[np.ndarray, np.ndarray]:
        return fit_by_gradient_descent(
            index, examples, ngram_ids, frequencies[ngram_ids], width, seed, deadline or Deadline()
        )

    def to_table_rows(label_scores: np.ndarray) -> np.ndarray:
        """Convert `label_scores` [n-grams, labels] to logits [rows, outputs]."""
        logits = to_logits(label_scores)
        if label_count > 2:  # the softmax ignores a row's mean, which would waste int8's range
            logits -= logits.mean(1, keepdims=True)
        return row_assignment @ logits

    def create_table(table: np.ndarray, kernel: np.ndarray) -> NgramBranch:
        return NgramBranch.from_table(vocabulary, table, kernel).quantise()

    if not is_count_based:
        table, kernel = fit_learned_table(LEARNED_TABLE_WIDTH)
        return NgramTables([create_table(row_assignment @ table, kernel)])
    main_rows = to_table_rows(fit_language_models(index, examples, ngram_ids))
    identity = np.eye(main_rows.shape[1])
    tables = [create_table(main_rows, identity)]
    if options.adds_learned_table:
        table, kernel = fit_learned_table(_MIXED_TABLE_WIDTH)
        tables.append(create_table(to_table_rows(table @ kernel), identity))
    if options.separates_last_word:
        other_word_counts = index.word_counts - index.last_word_counts
        corrections = [
            to_table_rows(fit_language_models(index, examples, ngram_ids, word_counts)) - main_rows
            for word_counts in (other_word_counts, index.last_word_counts)
        ]
        # The kernel selects the first half of the other words' sum and the second of the last's.
        kernel = np.kron([[1], [0], [0], [1]], identity)
        tables.append(create_table(np.hstack(corrections), kernel))
    return NgramTables(tables)
