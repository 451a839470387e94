"""A character language model of each label's words, expressed as one weight per n-gram.

This is interpolated Kneser-Ney smoothing with three discounts (Chen and Goodman, 1998), rearranged
so that a word's log probability is the sum of its n-grams' weights. The weight of an n-gram is

    log(its probability / its probability by back-off alone) + log(its back-off weight as a context)

On small data, this is more accurate than a linear classifier on the same n-grams.
"""

import numpy as np
from scipy import sparse

from kerasnames.datasets.examples import Examples
from kerasnames.models.ngrams.index import NgramIndex, NgramOrder

_DISCOUNTS = (0.8, 0.3, 0.2)  # subtracted from an n-gram's first, second and third occurrence


def fit_language_models(
    index: NgramIndex,
    examples: Examples,
    ngram_ids: np.ndarray,
    word_counts: sparse.csr_array | None = None,
) -> np.ndarray:
    """Return the weights [`ngram_ids`, labels], averaged over both reading directions.

    `word_counts` [names, words] are the words to fit on, by default `index.word_counts`.
    """
    label_count, name_count = len(examples.labels), len(examples)
    if word_counts is None:
        word_counts = index.word_counts
    # Discounts are measured in occurrences, so the median name must count as one occurrence.
    sample_weights = examples.weights / np.median(examples.sum_weights_by_name())
    coordinates = (examples.targets, np.arange(name_count))
    weights_by_label = sparse.csr_array((sample_weights, coordinates), (label_count, name_count))
    counts_by_label = weights_by_label @ word_counts @ index.ngram_counts  # [labels, n-grams]

    # N-grams outside `ngram_ids` are written to an extra last row, which is discarded.
    row_by_ngram = np.full(counts_by_label.shape[1], len(ngram_ids))
    row_by_ngram[ngram_ids] = np.arange(len(ngram_ids))
    table = np.zeros((len(ngram_ids) + 1, label_count), np.float32)
    for label_index in range(label_count):
        counts = counts_by_label[[label_index]].toarray()[0]
        # Except for 1-grams, an n-gram that the label lacks has weight 0. Skipping those is faster.
        is_selected = counts > 0
        is_selected[: index.orders[0].ngram_count] = True
        forward_orders = index.select_orders(is_selected)
        backward_orders = [order.to_right_to_left() for order in forward_orders]
        order_stops = np.cumsum([order.ngram_count for order in forward_orders])
        counts_by_order = np.split(counts[is_selected], order_stops[:-1])
        forward_weights = _compute_ngram_weights(forward_orders, counts_by_order)
        backward_weights = _compute_ngram_weights(backward_orders, counts_by_order)
        table[row_by_ngram[is_selected], label_index] = (forward_weights + backward_weights) / 2
    return table[:-1]


def _compute_ngram_weights(
    orders: list[NgramOrder], counts_by_order: list[np.ndarray]
) -> np.ndarray:
    """Return the weight of each n-gram in `orders`, for one label and one reading direction."""
    weights: list[np.ndarray] = []  # by order
    lower_probabilities = np.array([1 / len(counts_by_order[0])])  # order 0 is uniform
    for length, (order, counts) in enumerate(zip(orders, counts_by_order, strict=True), 1):
        if length < len(orders):
            # Lower orders use continuation counts: the number of distinct characters that precede
            # the n-gram. Nothing precedes the start of a word, so n-grams there keep raw counts.
            higher_order, is_seen = orders[length], np.minimum(counts_by_order[length], 1)
            continuation_counts = np.bincount(higher_order.suffix_indices, is_seen, len(counts))
            counts = np.where(order.starts_word & (length > 1), counts, continuation_counts)
        discounts = sum(
            discount * np.clip(counts - occurrence_index, 0, 1)
            for occurrence_index, discount in enumerate(_DISCOUNTS)
        )
        # An n-gram's context is its prefix. Adding 1 makes an unseen context back off fully.
        contexts, context_count = order.prefix_indices, len(lower_probabilities)
        context_totals = np.bincount(contexts, counts, context_count) + 1
        backoff_weights = (np.bincount(contexts, discounts, context_count) + 1) / context_totals
        backoff_terms = backoff_weights[contexts] * lower_probabilities[order.suffix_indices]
        probabilities = (counts - discounts) / context_totals[contexts] + backoff_terms
        if length == 1:
            weights.append(np.log(probabilities))
        else:
            weights[-1] += np.log(backoff_weights)
            weights.append(np.log(probabilities / backoff_terms))
        lower_probabilities = probabilities
    # A padded word contains the space twice, but the weight of that 1-gram must count only once.
    weights[0][orders[0].starts_word] /= 2
    return np.concatenate(weights)
