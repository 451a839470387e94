"""Learn a low-rank n-gram model by gradient descent: an embedding table and an output kernel.

This is the model of fastText (Joulin et al., 2017) on IDF-weighted n-grams. The optimizer is
Adagrad (Duchi et al., 2011) with one accumulator per table row, and a step reads and updates only
the rows that occur in its batch. For large batches, the table is split into shards of rows, which
run in parallel threads. The shard count depends only on the data, so the result does not depend
on the number of cores.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from kerasnames.datasets.examples import Examples
from kerasnames.deadline import Deadline
from kerasnames.models import numpy_ops
from kerasnames.models.logits import compute_log_prior
from kerasnames.models.ngrams.index import NgramIndex
from kerasnames.threads import open_parallel_map

_INITIAL_LEARNING_RATE = 1.2  # decays linearly to 0
_INITIAL_ROW_ACCUMULATOR, _INITIAL_KERNEL_ACCUMULATOR = 1e-4, 1e-3
_IDF_DIVISOR = 60  # scales the feature vector of a typical name to about unit length
_TARGET_STEPS_PER_EPOCH, _MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 500, 32, 1024
_TARGET_STEP_COUNT, _MIN_EPOCHS, _MAX_EPOCHS = 4000, 2, 10
_NAMES_PER_CHUNK = 8192  # the features of a chunk of batches are gathered in one call
_NAMES_PER_SHARD = 256  # of the batch size; with fewer, a shard's step is mostly overhead


class _SparseBatch(NamedTuple):
    """The features [names, n-grams] of one batch, as the arrays of a CSR matrix."""

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray


def fit_by_gradient_descent(
    index: NgramIndex,
    examples: Examples,
    ngram_ids: np.ndarray,
    frequencies: np.ndarray,
    width: int,
    seed: int,
    deadline: Deadline,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the table [`ngram_ids`, width] and the kernel [width, labels].

    `frequencies` is the number of occurrences of each of `ngram_ids` in `examples`.
    """
    name_count, label_count = len(examples), len(examples.labels)
    log_prior, rng = compute_log_prior(examples.sum_weights_by_label()), np.random.default_rng(seed)
    idf = (1 - np.log(np.minimum(frequencies / name_count, 1))).astype(np.float32) / _IDF_DIVISOR
    kernel = rng.normal(0, width**-0.5, (width, label_count)).astype(np.float32)
    kernel_accumulators = np.full(label_count, _INITIAL_KERNEL_ACCUMULATOR, np.float32)

    batch_size = min(max(name_count // _TARGET_STEPS_PER_EPOCH, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
    epoch_count = min(max(_TARGET_STEP_COUNT * batch_size // name_count, _MIN_EPOCHS), _MAX_EPOCHS)
    name_order = np.concatenate([rng.permutation(name_count) for _ in range(epoch_count)])
    chunk_size = batch_size * (_NAMES_PER_CHUNK // batch_size)
    word_count_chunks = [
        index.word_counts[name_order[start : start + chunk_size]]
        for start in range(0, len(name_order), chunk_size)
    ]
    shard_count = max(batch_size // _NAMES_PER_SHARD, 1)
    shard_slices = [slice(offset, None, shard_count) for offset in range(shard_count)]

    def create_shard(rows: slice) -> _Shard:
        ngram_counts = index.ngram_counts[:, ngram_ids[rows]]
        word_features = (ngram_counts @ sparse.diags_array(idf[rows])).tocsr()
        batches = _iter_batches(word_count_chunks, word_features, batch_size)
        return _Shard(word_features.shape[1], width, batches)

    with open_parallel_map(shard_count) as map_in_threads:
        shards = map_in_threads(create_shard, shard_slices)
        shard_sums = map_in_threads(_Shard.sum_next_batch, shards)
        for start in range(0, len(name_order), batch_size):
            name_indices = name_order[start : start + batch_size]
            sums = sum(shard_sums[1:], shard_sums[0])  # [names, width]
            # The gradient of the weighted cross-entropy is weight × (softmax - one-hot target).
            d_logits = numpy_ops.softmax(sums @ kernel + log_prior)
            d_logits[np.arange(len(name_indices)), examples.targets[name_indices]] -= 1
            d_logits *= examples.weights[name_indices, None]
            progress = max(start / len(name_order), deadline.get_min_progress())
            learning_rate = _INITIAL_LEARNING_RATE * (1 - progress)
            run_step = partial(
                _Shard.run_step, d_sums=d_logits @ kernel.T, learning_rate=learning_rate
            )
            shard_sums = map_in_threads(run_step, shards)
            d_kernel = sums.T @ d_logits
            kernel_accumulators += np.square(d_kernel).sum(0)
            kernel -= d_kernel * (learning_rate / np.sqrt(kernel_accumulators))
            if deadline.check_expired():
                break

    # Inference sums unweighted rows, so the IDF weights are multiplied into the table.
    table = np.empty((len(ngram_ids), width), np.float32)
    for rows, shard in zip(shard_slices, shards, strict=True):
        table[rows] = shard.table * idf[rows, None]
    return table, kernel


class _Shard:
    """A subset of the table's rows, with their Adagrad accumulators and each batch's features."""

    def __init__(self, row_count: int, width: int, batches: Iterator[_SparseBatch]) -> None:
        self.table = np.zeros((row_count, width), np.float32)
        self._batches = batches
        self._accumulators = np.full(row_count, _INITIAL_ROW_ACCUMULATOR, np.float32)
        self._column_by_row = np.zeros(row_count, np.int32)  # valid for the current batch's rows

    def sum_next_batch(self) -> np.ndarray:
        """Load the next batch, and return each name's weighted sum of rows, [names, width]."""
        if (batch := next(self._batches, None)) is None:
            return self.table[:0]
        sorted_ids = np.sort(batch.indices)
        self._row_ids = sorted_ids[np.diff(sorted_ids, prepend=-1) > 0].astype(np.intp)  # distinct
        # `_features` has a column only for each table row that occurs in the batch.
        self._column_by_row[self._row_ids] = np.arange(len(self._row_ids))
        columns = self._column_by_row.take(batch.indices)
        shape = len(batch.indptr) - 1, len(self._row_ids)
        self._features = sparse.csr_array((batch.data, columns, batch.indptr), shape)
        self._rows = self.table.take(self._row_ids, 0)
        return self._features @ self._rows

    def run_step(self, d_sums: np.ndarray, learning_rate: float) -> np.ndarray:
        """Update the rows from the gradient of the current batch's sums; return the next sums."""
        d_rows = self._features.T @ d_sums
        accumulators = self._accumulators[self._row_ids] + np.einsum("ij,ij->i", d_rows, d_rows)
        self._accumulators[self._row_ids] = accumulators
        d_rows *= (learning_rate / np.sqrt(accumulators))[:, None]
        self._rows -= d_rows
        _as_row_records(self.table)[self._row_ids] = _as_row_records(self._rows)
        return self.sum_next_batch()


def _iter_batches(
    word_count_chunks: Sequence[sparse.csr_array], word_features: sparse.csr_array, batch_size: int
) -> Iterator[_SparseBatch]:
    """Yield the rows of `chunk @ word_features` in batches, without merging repeated columns."""
    for word_counts in word_count_chunks:  # [names, words]
        features = word_features[word_counts.indices]  # a row for each word of each name
        values = features.data * np.repeat(word_counts.data, np.diff(features.indptr))
        name_offsets = features.indptr[word_counts.indptr]
        for start in range(0, word_counts.shape[0], batch_size):
            offsets = name_offsets[start : start + batch_size + 1]
            entries = slice(offsets[0], offsets[-1])
            yield _SparseBatch(values[entries], features.indices[entries], offsets - offsets[0])


def _as_row_records(matrix: np.ndarray) -> np.ndarray:
    """View each row of `matrix` as one opaque element, which NumPy scatters much faster."""
    return matrix.view(f"V{matrix.shape[1] * matrix.itemsize}")[:, 0]
