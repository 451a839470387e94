"""Start training from a *base model* (`--from`), without leaking its training names into scores.

A base model memorises its training names and passes that on, whatever the new labels are. So only
names that it cannot have seen may calibrate or score the new model.
"""

import os
from collections.abc import Sequence

import numpy as np

from kerasnames.bundle.bloom_filter import match_bloom_filter
from kerasnames.bundle.model import Model
from kerasnames.bundle.store import read_model
from kerasnames.bundle.versions import locate_version
from kerasnames.datasets.examples import Examples
from kerasnames.datasets.labels import match_labels
from kerasnames.datasets.splits import MIN_HELD_OUT_NAME_COUNT
from kerasnames.errors import InputError
from kerasnames.models.ngrams.branch import NgramBranch
from kerasnames.models.ngrams.fit import MAX_TABLE_VALUES
from kerasnames.text.folding import transliterate_to_ascii
from kerasnames.text.ragged import split_words

_MAX_UNREADABLE_FRACTION = 0.05  # of the names, for the base model's normaliser
# Unseen names suffice for held-out scores if they reach either this count or this fraction.
_MIN_UNSEEN_COUNT, _MIN_UNSEEN_FRACTION = 100, 0.15
_NEGLIGIBLE_DATA_FRACTION = 0.02  # labels that hold this much of the data may lack unseen names
_MIN_LABEL_SIZE = 20  # a smaller label may lack unseen names by chance


def load_base_model(from_model: str | os.PathLike[str], examples: Examples) -> Model:
    """Load `from_model`. Raise InputError if it cannot initialise a model for `examples`."""
    base_model = read_model(locate_version(from_model))
    base_model.network.get_warm_start_weights(0)  # raises for a network that cannot be trained
    sample = examples.names[:: 1 + len(examples) // 2000]
    is_unreadable = [not base_model.normaliser.check(name)[0] for name in sample]
    if np.mean(is_unreadable) > _MAX_UNREADABLE_FRACTION:
        raise InputError(
            f"{from_model} cannot read the script of {np.mean(is_unreadable):.0%} of these names. "
            "Omit --from."
        )
    return base_model


def match_reject_labels(base_model: Model, labels: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the `labels` that `base_model` rejects, and its reject labels that `labels` lack."""
    base_indices = match_labels(base_model.labels, labels)[1].tolist()
    reject_indices = range(len(base_model.classes), len(base_model.labels))
    pairs = zip(labels, base_indices, strict=True)
    return (
        [label for label, index in pairs if index in reject_indices],
        [base_model.labels[index] for index in reject_indices if index not in base_indices],
    )


def mark_possibly_seen(base_model: Model, folded_names: list[str]) -> np.ndarray:
    """Return a mask that is False only for names that `base_model` certainly did not train on."""
    if base_model.bloom_filter is not None:
        return match_bloom_filter(base_model.bloom_filter, folded_names)
    # A model of release 0.1.0 has no Bloom filter. Its n-gram table, unless it was truncated, has a
    # row for every n-gram of the ASCII spelling of every training name.
    ngram_branch, data = base_model.find_branch(NgramBranch), base_model.metadata.data
    capacity = min(base_model.settings.max_ngrams, MAX_TABLE_VALUES // len(base_model.labels))
    if (
        not ngram_branch
        or len(ngram_branch.rows) > 0.9 * capacity
        or not data
        or data.base_model_data
    ):
        return np.ones(len(folded_names), bool)
    words, word_indices = split_words(
        [base_model.normaliser(transliterate_to_ascii(name)) for name in folded_names]
    )
    is_unknown_row = (np.arange(len(ngram_branch.rows)) == 0)[:, None]
    unknown_counts = ngram_branch.vocabulary.sum_rows(words, is_unknown_row)[:, 0]  # per word
    name_indices = np.repeat(np.arange(len(folded_names)), word_indices.lengths)
    return np.bincount(name_indices, unknown_counts[word_indices.values], len(folded_names)) == 0


def mark_train_only(is_seen: np.ndarray, examples: Examples, seed: int) -> np.ndarray | None:
    """Return a mask of the examples that must not be held out, or None if too few others remain.

    It includes those that `is_seen` marks. The others keep the labels' proportions, or
    calibration would favour the labels that have many unseen names.
    """
    is_unseen = ~is_seen
    label_sizes = np.bincount(examples.targets)
    unseen_fractions = np.bincount(examples.targets, is_unseen) / label_sizes
    if (is_common := label_sizes >= _MIN_LABEL_SIZE).any():
        held_out_fraction = np.quantile(
            unseen_fractions[is_common],
            _NEGLIGIBLE_DATA_FRACTION,
            weights=label_sizes[is_common],
            method="inverted_cdf",
        )
        shuffled_indices = np.random.default_rng(seed).permutation(np.flatnonzero(is_unseen))
        for label_index, label_size in enumerate(label_sizes):
            label_indices = shuffled_indices[examples.targets[shuffled_indices] == label_index]
            is_unseen[label_indices[int(np.ceil(held_out_fraction * label_size)) :]] = False
    unseen_groups = np.setdiff1d(examples.group_ids[is_unseen], examples.group_ids[~is_unseen])
    required_count = min(_MIN_UNSEEN_COUNT, _MIN_UNSEEN_FRACTION * (examples.group_ids.max() + 1))
    required_count = max(required_count, MIN_HELD_OUT_NAME_COUNT + len(label_sizes))
    return ~is_unseen if len(unseen_groups) >= required_count else None
