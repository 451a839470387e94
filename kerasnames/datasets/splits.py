"""Split examples into training, validation and test sets, stratified by label.

The splits are grouped by name, as in scikit-learn's `StratifiedGroupKFold`: all spellings and
labels of one name are in the same set.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kerasnames.datasets.examples import Examples
from kerasnames.errors import InputError
from kerasnames.text.deduplication import compute_group_ids

# With this many distinct names, training benefits from threads, and a search from subsampling.
LARGE_DATASET_NAME_COUNT = 100_000
MIN_HELD_OUT_NAME_COUNT = 10  # distinct names that must be available to hold out
_MAX_HELD_OUT_COUNT = 20_000  # examples in the test set, and in a single validation set
_TEST_FRACTION, _VALIDATION_FRACTION = 0.1, 0.15
_SAMPLE_TO_VALIDATION_RATIO = 5  # minimum ratio of `sample_size` to the validation set's size


class Split(NamedTuple):
    """Identifies one training/validation split; `Splits.get_indices` resolves it to examples."""

    fold_index: int = 0
    fold_count: int = 1  # 1 selects the single validation set; more select cross-validation
    sample_size: int | None = None  # maximum number of training examples; None for all
    has_validation: bool = True


ALL_NAMES = Split(
    has_validation=False
)  # for the refit: trains on all names, including the test set


class SplitIndices(NamedTuple):
    training: np.ndarray
    validation: np.ndarray


@dataclass(frozen=True, eq=False)
class Splits:
    """Indices into `examples`. Only the `ALL_NAMES` split trains on `test_indices`.

    `train_validation_indices` holds all other examples, ordered so that any contiguous slice is
    stratified by label. It starts with `validation_indices`. It ends with `train_only_count`
    examples that are never held out, at least one per label.
    """

    examples: Examples
    test_indices: np.ndarray
    train_validation_indices: np.ndarray
    validation_indices: np.ndarray
    train_only_count: int
    has_external_validation: bool = False  # the validation set is a separate dataset from the user

    def __getstate__(self) -> dict[str, object]:
        # Return a copy: one thread may cache a property while another pickles this for a worker.
        return dict(vars(self))

    @cached_property
    def source_examples(self) -> Examples:
        """`examples` without the external validation set."""
        if not self.has_external_validation:
            return self.examples
        source_indices, _ = self.get_indices(ALL_NAMES)
        return self.examples.take(np.sort(source_indices))

    @cached_property
    def distinct_name_count(self) -> int:
        """The number of distinct names in `source_examples`."""
        return len(np.unique(self.source_examples.group_ids))

    @property
    def is_large(self) -> bool:
        return self.distinct_name_count >= LARGE_DATASET_NAME_COUNT

    @cached_property
    def has_full_names(self) -> bool:
        """Whether most names have several words."""
        names = self.source_examples.names
        return 2 * sum(" " in name for name in names) > len(names)

    def compute_fingerprint(self) -> str:
        """Return the SHA-256 of the examples and their assignment to sets. Jobs store it."""
        separator = -1
        assignment = np.r_[
            self.test_indices,
            separator,
            self.train_validation_indices,
            separator,
            len(self.validation_indices),
        ]
        content = self.examples.compute_fingerprint().encode() + assignment.astype("<i8").tobytes()
        return hashlib.sha256(content).hexdigest()

    def get_indices(self, split: Split) -> SplitIndices:
        """Return the training indices and the validation indices of `split`.

        Cross-validation does not use an external validation set. Raises InputError if the fold
        would be empty.
        """
        external_count = len(self.validation_indices) if self.has_external_validation else 0
        source_indices = self.train_validation_indices[external_count:]
        if not split.has_validation:
            return SplitIndices(np.r_[self.test_indices, source_indices], source_indices[:0])

        # The validation set is `indices[start:stop]`, and the training set is the remainder.
        indices, start, stop = self.train_validation_indices, 0, len(self.validation_indices)
        if split.fold_count > 1:
            indices = source_indices
            group_ids = self.examples.group_ids[indices]
            eligible_count = len(indices) - self.train_only_count
            start = _find_group_boundary(
                group_ids, eligible_count * split.fold_index // split.fold_count
            )
            stop = _find_group_boundary(
                group_ids, eligible_count * (split.fold_index + 1) // split.fold_count
            )
        if start == stop:
            raise InputError(
                f"There are too few names for {split.fold_count} folds. Lower --folds."
            )
        training_indices = np.r_[indices[:start], indices[stop:]]
        validation_indices = indices[start:stop]
        if split.sample_size is None:
            return SplitIndices(training_indices, validation_indices)

        # Subsample from the end, where the train-only examples are, so that every label trains.
        training_count = max(split.sample_size, self.train_only_count)
        stride = 1 + _SAMPLE_TO_VALIDATION_RATIO * len(validation_indices) // split.sample_size
        return SplitIndices(training_indices[-training_count:], validation_indices[::stride])

    def get_training_examples(self, split: Split) -> Examples:
        training_indices, _ = self.get_indices(split)
        return self.examples.take(training_indices)

    def get_validation_examples(self, split: Split) -> Examples:
        _, validation_indices = self.get_indices(split)
        return self.examples.take(validation_indices)


def make_splits(
    examples: Examples,
    seed: int,
    validation: Examples | None = None,
    train_only_mask: np.ndarray | None = None,
    group_names: Callable[[list[str]], np.ndarray] = compute_group_ids,
) -> Splits:
    """Split `examples`, deterministically for `seed`.

    `validation` is an external validation set. Its names that also occur in `examples`, according
    to the group ids from `group_names`, are excluded. Examples in the boolean `train_only_mask`
    are never held out. Raises InputError if there are too few labels or names.
    """
    if len(examples.labels) < 2:
        raise InputError(
            f"Every name has the label {examples.labels[0]!r}; training requires at least two "
            "labels. Add names with another label, or check label_column (--label-column)."
        )
    generator = np.random.default_rng(seed)
    order, train_only_count = _shuffle_stratified(examples, generator, train_only_mask)
    group_ids = examples.group_ids[order]
    eligible_count = len(order) - train_only_count  # examples that may be held out
    if len(set(group_ids[:eligible_count].tolist())) < MIN_HELD_OUT_NAME_COUNT:
        raise InputError(
            f"There are only {group_ids.max() + 1} distinct names for {len(examples.labels)} "
            f"labels. Training requires one name per label, plus {MIN_HELD_OUT_NAME_COUNT} to hold "
            "out. Add names, or check label_column (--label-column)."
        )
    # With `train_only_mask`, the fractions apply to all examples, but at most half of the eligible
    # ones are held out.
    base_count = eligible_count if train_only_mask is None else min(len(order), 2 * eligible_count)
    test_count = int(np.clip(_TEST_FRACTION * base_count, 1, _MAX_HELD_OUT_COUNT))
    test_stop = _find_group_boundary(group_ids, test_count)
    test_indices, remaining_indices = order[:test_stop], order[test_stop:]
    if validation is None:
        validation_count = int(np.clip(_VALIDATION_FRACTION * base_count, 1, _MAX_HELD_OUT_COUNT))
        validation_stop = _find_group_boundary(group_ids[test_stop:], validation_count)
        validation_indices = remaining_indices[:validation_stop]
        return Splits(
            examples, test_indices, remaining_indices, validation_indices, train_only_count
        )

    combined, validation_indices = _append_validation_examples(examples, validation, group_names)
    return Splits(
        combined,
        test_indices,
        np.concatenate([validation_indices, remaining_indices]),
        validation_indices,
        train_only_count,
        has_external_validation=True,
    )


def _append_validation_examples(
    examples: Examples, validation: Examples, group_names: Callable[[list[str]], np.ndarray]
) -> tuple[Examples, np.ndarray]:
    """Return `examples` + `validation`, and the indices in it of the names only in `validation`."""
    names = examples.names + validation.names
    group_ids = group_names(names)
    combined = Examples(
        names,
        np.r_[examples.targets, validation.targets],
        np.r_[examples.weights, validation.weights],
        group_ids,
        examples.labels,
        examples.weights_are_counts and validation.weights_are_counts,
    )
    appended_indices = np.arange(len(examples), len(combined))
    overlap_mask = np.isin(group_ids[appended_indices], group_ids[: len(examples)])
    if overlap_mask.all():
        raise InputError(
            "Every name in validation (--validation) is also in the training data. "
            "Pass other names, or omit it."
        )
    return combined, appended_indices[~overlap_mask]


def _shuffle_stratified(
    examples: Examples, generator: np.random.Generator, train_only_mask: np.ndarray | None
) -> tuple[np.ndarray, int]:
    """Return shuffled indices into `examples`, and how many at the end are train-only.

    The examples of a group (one name) are adjacent, and each label is spread evenly over the order.
    """
    group_ids, targets = examples.group_ids, examples.targets
    group_count = group_ids.max() + 1
    random_keys = generator.permutation(group_count)  # [groups]

    # A group's stratum is its label with the largest weight.
    weight_order = np.lexsort((-examples.weights, group_ids))
    _, first_of_each_group = np.unique(group_ids[weight_order], return_index=True)
    strata = targets[weight_order[first_of_each_group]]  # [groups]

    # One random group per label is train-only. Those groups form an extra stratum.
    random_order = np.argsort(random_keys[group_ids], kind="stable")
    _, first_of_each_label = np.unique(targets[random_order], return_index=True)
    is_train_only = np.zeros(group_count, bool)
    is_train_only[group_ids[random_order[first_of_each_label]]] = True
    if train_only_mask is not None:
        is_train_only[group_ids[train_only_mask]] = True
    strata = np.where(is_train_only, len(examples.labels), strata)

    # Rank the groups randomly within each stratum.
    stratum_sizes = np.bincount(strata)
    stratum_starts = np.cumsum(stratum_sizes) - stratum_sizes
    stratum_order = np.lexsort((random_keys, strata))
    ranks = np.empty(group_count)
    ranks[stratum_order] = np.arange(group_count) - stratum_starts[strata[stratum_order]]

    # Systematic sampling: space each stratum evenly over [0, 1), from a random offset. Adding 1
    # sorts the train-only groups last.
    offsets = generator.random(len(stratum_sizes))
    positions = (ranks + offsets[strata]) / stratum_sizes[strata] + is_train_only
    return np.lexsort((group_ids, positions[group_ids])), int(is_train_only[group_ids].sum())


def _find_group_boundary(group_ids: np.ndarray, index: int) -> int:
    """Return the first index from `index` onwards at which slicing does not divide a group."""
    while 0 < index < len(group_ids) and group_ids[index] == group_ids[index - 1]:
        index += 1
    return index
