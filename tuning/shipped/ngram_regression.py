"""Fit an n-gram table by ridge regression, so that its sum over each word approximates a target.

The table acts as a lookup table for the given words, and also generalises to unseen words.
Frequent n-grams fit what words have in common. The remaining rows go to the words with the largest
residuals: each gets its longest prefix and its longest suffix n-gram.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsmr

from kerasnames.models.ngrams import hashing
from kerasnames.models.ngrams.index import count_pairs

_HASH_BITS = 24  # enough that an n-gram without a row rarely collides with one that has a row
_FREQUENT_NGRAM_FRACTION = 0.3  # of the rows
_L2_PENALTY = 1.0
_MAX_ITERATIONS = 60


def fit_ngram_values(
    words: list[str], targets: np.ndarray, weights: np.ndarray, row_count: int, ngram_length: int
) -> tuple[hashing.NgramVocabulary, np.ndarray]:
    """Return a vocabulary of at most `row_count` n-grams, and the value of each row.

    `targets` and `weights` have one entry per word. Row 0, for unknown n-grams, has the value 0.
    """
    counts, affix_buckets = _count_ngrams(words, ngram_length)

    buckets_by_frequency = np.argsort(-(weights @ counts), kind="stable")
    frequent_buckets = np.sort(buckets_by_frequency[: round(_FREQUENT_NGRAM_FRACTION * row_count)])
    frequent_counts = counts[:, frequent_buckets]
    residuals = frequent_counts @ _fit_ridge(frequent_counts, targets, weights) - targets
    words_by_error = np.argsort(-(weights * residuals**2), kind="stable")

    candidate_buckets = np.r_[frequent_buckets, affix_buckets[words_by_error].ravel()]
    first_occurrences = np.sort(np.unique(candidate_buckets, return_index=True)[1])
    bucket_ids = np.sort(candidate_buckets[first_occurrences[:row_count]])
    values = _fit_ridge(counts[:, bucket_ids], targets, weights)
    return hashing.NgramVocabulary(_HASH_BITS, bucket_ids.astype(np.int32), ngram_length), np.r_[
        0, values
    ]


def _count_ngrams(words: list[str], ngram_length: int) -> tuple[sparse.csr_array, np.ndarray]:
    """Return the counts [words, buckets], and each word's prefix and suffix buckets [words, 2]."""
    all_word_indices, all_buckets = [], []
    affix_buckets = np.empty((len(words), 2), np.int64)
    for word_indices, code_points in hashing.group_by_length(words, len(words)):
        buckets = hashing.compute_buckets(code_points, _HASH_BITS, ngram_length)  # [n-grams, words]
        all_word_indices.append(np.broadcast_to(word_indices, buckets.shape).ravel())
        all_buckets.append(buckets.ravel())
        longest_ngram_count = max(len(code_points) - ngram_length + 1, 1)  # they come last
        affix_buckets[word_indices] = buckets[[-longest_ngram_count, -1]].T
    shape = (len(words), 1 << _HASH_BITS)
    counts = count_pairs(np.concatenate(all_word_indices), np.concatenate(all_buckets), shape)
    return counts, affix_buckets


def _fit_ridge(features: sparse.csr_array, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the coefficients of a weighted ridge regression without an intercept."""
    feature_count = features.shape[1]
    root_weights = np.sqrt(weights).astype(np.float32)
    penalty_rows = np.sqrt(_L2_PENALTY) * sparse.eye_array(feature_count, dtype=np.float32)
    matrix = sparse.vstack([sparse.diags_array(root_weights) @ features, penalty_rows], "csr")
    right_hand_side = np.r_[root_weights * targets, np.zeros(feature_count)]
    # LSMR converges much faster if every column has unit norm.
    column_scales = 1 / np.sqrt(matrix.power(2).sum(0))
    scaled_matrix = matrix @ sparse.diags_array(column_scales)
    return column_scales * lsmr(scaled_matrix, right_hand_side, maxiter=_MAX_ITERATIONS)[0]
