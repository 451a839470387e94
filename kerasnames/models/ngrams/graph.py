"""Build the n-gram branch into the SavedModel, with the hash function that Python uses."""

import numpy as np
import tensorflow as tf

from kerasnames.models import tf_ops as ops
from kerasnames.models.logits import Tensor
from kerasnames.models.ngrams import hashing
from kerasnames.models.ngrams.branch import NgramBranch
from kerasnames.models.tf_normaliser import SPACE, SymbolStream, shift_left
from kerasnames.models.tf_ops import GraphTables

_BLOCK_BITS = 32  # the bitmap of the vocabulary is an array of int32 blocks


def build_ngram_graph(tables: GraphTables, branch: NgramBranch, stream: SymbolStream) -> Tensor:
    """Return the logits [names, outputs] of the normalised names in `stream`."""
    row_ids, positions = find_ngram_rows(tables, branch.vocabulary, stream)
    is_space = tf.equal(stream.symbols, SPACE)
    segment_ids = stream.name_indices  # the index of the sum to which each stream position belongs
    if branch.separates_last_word:
        word_indices = ops.count_cumulatively(is_space)
        name_stops = tf.concat([stream.starts[1:], [tf.size(word_indices)]], 0)
        last_word_indices = ops.take(ops.take(word_indices, name_stops - 1), stream.name_indices)
        segment_ids = 2 * stream.name_indices + tf.cast(
            tf.equal(word_indices, last_word_indices), tf.int32
        )
    sums = tf.sparse.segment_sum(tables(branch.table), row_ids, ops.take(segment_ids, positions))
    sums = tf.reshape(sums, (-1, len(branch.kernel)))
    if branch.damping:
        word_counts = tf.math.unsorted_segment_sum(
            tf.cast(is_space, tf.float32), stream.name_indices, tf.size(stream.starts)
        )
        sums *= branch.compute_damping_factors(word_counts[:, None])
    return tf.matmul(sums, tables(branch.kernel))


def find_ngram_rows(
    tables: GraphTables, vocabulary: hashing.NgramVocabulary, stream: SymbolStream
) -> tuple[Tensor, Tensor]:
    """Return the table row of every n-gram, and the stream position at which it starts."""
    buckets, positions = _hash_ngrams(tables, vocabulary, stream)
    return _look_up_rows(tables, vocabulary, buckets), positions


def _hash_ngrams(
    tables: GraphTables, vocabulary: hashing.NgramVocabulary, stream: SymbolStream
) -> tuple[Tensor, Tensor]:
    """Return the hash bucket of every n-gram, and the stream position at which it starts."""
    code_points = tables(list(map(ord, stream.characters)), np.int64)
    shifted = [shift_left(stream.symbols, distance) for distance in range(vocabulary.max_length)]
    hashes = [hashing.extend_hashes(hashing.FNV_OFFSET_BASIS, ops.take(code_points, shifted[0]))]
    for symbols in shifted[1:]:
        hashes.append(hashing.extend_hashes(hashes[-1], ops.take(code_points, symbols)))
    # An n-gram may begin or end with a space, but has none inside it.
    is_valid = [shifted[0] >= SPACE] * 2  # true for every 1-gram and 2-gram
    for symbols in shifted[1:-1]:
        is_valid.append(is_valid[-1] & (symbols > SPACE))
    # A word has a space on each side but only one in the stream, so that 1-gram counts twice.
    hashes, is_valid = [hashes[0], *hashes], [tf.equal(shifted[0], SPACE), *is_valid]
    valid_indices = ops.nonzero(tf.reshape(tf.stack(is_valid, 1), (-1,)))
    valid_hashes = ops.take(tf.reshape(tf.stack(hashes, 1), (-1,)), valid_indices)
    positions = tf.truncatediv(valid_indices, len(hashes))
    return hashing.to_buckets(valid_hashes, vocabulary.hash_bits), positions


def _look_up_rows(
    tables: GraphTables, vocabulary: hashing.NgramVocabulary, buckets: Tensor
) -> Tensor:
    """Return the table row of each bucket, from a bitmap that is far smaller than a look-up table.

    The row of a bucket in the vocabulary is its rank: the number of set bits up to and including
    its bit. Any other bucket has row 0.
    """
    has_row = vocabulary.row_by_bucket > 0
    has_row = np.pad(has_row, (0, -len(has_row) % _BLOCK_BITS))
    bitmap = tables(np.packbits(has_row, bitorder="little").view("<i4"))
    block_starts = np.arange(0, len(has_row), _BLOCK_BITS)
    block_ranks = tables(np.searchsorted(vocabulary.bucket_ids, block_starts), np.int32)
    buckets = tf.cast(buckets, tf.int32)
    block_indices = tf.truncatediv(buckets, _BLOCK_BITS)
    # Shift out the bits of later buckets, which leaves this bucket's bit as the sign.
    shifts = (_BLOCK_BITS - 1) - (buckets & (_BLOCK_BITS - 1))
    bits = tf.bitwise.left_shift(ops.take(bitmap, block_indices), shifts)
    rank_in_block = tf.cast(tf.raw_ops.PopulationCount(x=bits), tf.int32)
    return tf.where(bits < 0, ops.take(block_ranks, block_indices) + rank_in_block, 0)
