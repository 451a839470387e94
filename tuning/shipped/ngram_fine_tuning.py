"""Fine-tune a model's n-gram table on its training names, with the network frozen.

Calibration scales all logits alike, so the prior of a large label can outweigh the evidence for a
frequent name of a small label. Most inputs of a pretrained model are seen names, and a few epochs
of gradient descent correct those. Accuracy on unseen names falls, so `kerasnames train` omits this.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from kerasnames.bundle.model import Model
from kerasnames.models import numpy_ops
from kerasnames.models.branch import NameBatch
from kerasnames.models.logits import LogitScaling
from kerasnames.models.ngrams import hashing
from kerasnames.models.ngrams.branch import NgramBranch
from kerasnames.models.ngrams.index import count_pairs
from kerasnames.training.encoding import EncodedExamples

_BATCH_SIZE = 2048


def fine_tune_ngrams(
    model: Model, training_names: EncodedExamples, learning_rate: float = 0.3, epochs: int = 2
) -> Model:
    """Minimise the log loss with row-wise Adagrad and a linearly decaying `learning_rate`.

    The table must have one column per label. The result's table includes its calibrated scale.
    """
    branch = model.find_branch(NgramBranch)
    if branch is None or not np.array_equal(branch.kernel, np.eye(len(model.labels))):
        raise ValueError("model must have an n-gram table with one column per label.")
    examples = training_names.examples
    network_scale, ngram_scale = model.scaling.scales
    network_logits = model.network.compute_token_logits(training_names.tokens)
    frozen_logits = network_scale * network_logits + model.scaling.offset
    word_counts, row_counts = _count_words_and_rows(branch, training_names.batch)

    table = ngram_scale * branch.table
    gradient_accumulators = np.ones(len(table), np.float32)
    random = np.random.default_rng(0)
    order = np.concatenate([random.permutation(len(examples)) for _ in range(epochs)])
    for start in range(0, len(order), _BATCH_SIZE):
        name_indices = order[start : start + _BATCH_SIZE]
        row_ids, features = _drop_empty_columns(word_counts[name_indices] @ row_counts)
        logit_gradients = numpy_ops.softmax(frozen_logits[name_indices] + features @ table[row_ids])
        logit_gradients[np.arange(len(name_indices)), examples.targets[name_indices]] -= 1
        gradient = features.T @ (logit_gradients * examples.weights[name_indices, None])
        gradient_accumulators[row_ids] += np.square(gradient).sum(1)
        decayed_rate = learning_rate * (1 - start / len(order))
        table[row_ids] -= gradient * (decayed_rate / gradient_accumulators[row_ids, None] ** 0.5)

    tuned_branch = NgramBranch.from_table(branch.vocabulary, table, branch.kernel).quantise()
    return replace(
        model,
        branches=(model.network, replace(tuned_branch, damping=branch.damping)),
        scaling=LogitScaling(np.array([network_scale, 1], np.float32), model.scaling.offset),
    )


def _count_words_and_rows(
    branch: NgramBranch, batch: NameBatch
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return the damped counts [names, words], and the counts [words, table rows].

    Row 0, for unknown n-grams, is not counted, so that it stays zero.
    """
    words, word_indices = batch.words
    lengths = word_indices.lengths
    name_indices = np.repeat(np.arange(len(lengths)), lengths)
    word_counts = count_pairs(name_indices, word_indices.values, (len(lengths), len(words)))
    damping_factors = lengths.astype(np.float32) ** -branch.damping

    pairs_by_length = [
        np.reshape(np.broadcast_arrays(indices, branch.vocabulary.get_rows(code_points)), (2, -1))
        for indices, code_points in hashing.group_by_length(words, len(words))
    ]
    word_ids, row_ids = np.concatenate(pairs_by_length, 1)
    is_known = row_ids > 0
    row_counts = count_pairs(word_ids[is_known], row_ids[is_known], (len(words), len(branch.rows)))
    return sparse.diags_array(damping_factors) @ word_counts, row_counts


def _drop_empty_columns(matrix: sparse.csr_array) -> tuple[np.ndarray, sparse.csr_array]:
    """Return the indices of the columns that have entries, and `matrix` with only those columns."""
    column_indices, new_indices = np.unique(matrix.indices, return_inverse=True)
    shape = (matrix.shape[0], len(column_indices))
    return column_indices, sparse.csr_array((matrix.data, new_indices, matrix.indptr), shape)
