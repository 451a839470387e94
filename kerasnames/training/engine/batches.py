"""Sequence packing: arrange an epoch's names in batches of one static shape, with little padding.

A *packed row* of a batch holds several names end to end. The network reads the rows in parallel,
and resets its state wherever a name starts.

Names are sorted by length and divided into `batch_size` strata, and a batch draws one random name
from each stratum. Each stratum has a fixed *slot* in a packed row, as long as its longest name, so
all batches share one layout and one compiled function.
"""

import math
from typing import NamedTuple

import numpy as np

from kerasnames.text.ragged import Ragged, concatenate_ranges

_NO_NAME = -1  # the name index of an empty slot
_ROW_GROWTH_DIVISOR = 32  # if the slots do not fit, the number of rows grows by 1/32


class PackingLayout(NamedTuple):
    step_count: int  # the length of a packed row
    row_count: int
    slot_starts: np.ndarray  # [batch_size]: row × `step_count` + the slot's first step


class PackedBatches(NamedTuple):
    """All batches of an epoch. The second direction is the first, reversed in time."""

    ids: np.ndarray  # [batches, directions, steps, rows]
    state_masks: np.ndarray  # the same shape; multiplies the state: 0 where a name starts, else 1
    end_positions: np.ndarray  # [batches, directions, batch_size]: last step × row count + row
    name_indices: (
        np.ndarray
    )  # [batches, batch_size]: the index of each slot's name; -1 if it is empty

    @property
    def network_inputs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.ids, self.state_masks, self.end_positions


def _split_into_strata(values: np.ndarray, batch_size: int) -> np.ndarray:
    """Reshape the sorted `values` to [batch_size, batches], padded at the start with `_NO_NAME`."""
    padding = np.full(-len(values) % batch_size, _NO_NAME)
    return np.concatenate([padding, values]).reshape(batch_size, -1)


def plan_layout(lengths: np.ndarray, batch_size: int, max_length: int) -> PackingLayout:
    """Fit the slots for names of `lengths` into few rows of `max_length` steps.

    This is worst-fit decreasing bin packing: the longest slot goes first, into the emptiest row.
    """
    slot_lengths = np.maximum(_split_into_strata(np.sort(lengths), batch_size).max(1), 1)
    row_count = math.ceil(slot_lengths.sum() / max_length)
    while True:
        row_lengths, slot_starts = np.zeros(row_count, np.int64), np.zeros(batch_size, np.int64)
        for stratum in reversed(range(batch_size)):
            row = row_lengths.argmin()
            slot_starts[stratum] = row * max_length + row_lengths[row]
            row_lengths[row] += slot_lengths[stratum]
        if row_lengths.max() <= max_length:
            return PackingLayout(max_length, row_count, slot_starts)
        row_count += 1 + row_count // _ROW_GROWTH_DIVISOR


def pack_batches(
    tokens: Ragged, layout: PackingLayout, direction_count: int, rng: np.random.Generator
) -> PackedBatches:
    """Put each name of `tokens` into exactly one random batch of `layout`."""
    step_count, row_count, slot_starts = layout
    slot_rows, slot_steps = divmod(slot_starts, step_count)
    shuffled = rng.permutation(len(tokens.lengths))  # breaks ties in length at random
    by_length = shuffled[np.argsort(tokens.lengths[shuffled].astype(np.uint16), kind="stable")]
    name_indices = rng.permuted(_split_into_strata(by_length, len(slot_starts)), axis=1).T
    has_name, batch_count = name_indices != _NO_NAME, len(name_indices)

    # `name_starts` and `token_positions` index a flattened array [batches, rows, steps].
    ordered_tokens = tokens.take(name_indices[has_name])
    name_starts = (np.arange(batch_count)[:, None] * row_count * step_count + slot_starts)[has_name]
    token_positions = concatenate_ranges(name_starts, ordered_tokens.lengths)
    ids = np.zeros((direction_count, batch_count, row_count, step_count), np.int32)
    state_masks = np.ones(ids.shape, np.float32)
    ids[0].reshape(-1)[token_positions] = ordered_tokens.values
    state_masks[0].reshape(-1)[name_starts] = 0
    lengths = np.where(has_name, tokens.lengths[name_indices], 1)
    end_positions = [(slot_steps + lengths - 1) * row_count + slot_rows]
    if direction_count == 2:
        state_masks[1].reshape(-1)[name_starts + ordered_tokens.lengths - 1] = 0
        ids[1], state_masks[1] = ids[0, ..., ::-1], state_masks[1, ..., ::-1]
        reversed_ends = (step_count - 1 - slot_steps) * row_count + slot_rows
        end_positions.append(np.broadcast_to(reversed_ends, name_indices.shape))

    axes = (1, 0, 3, 2)  # to [batches, directions, steps, rows]
    return PackedBatches(
        ids.transpose(axes),
        state_masks.transpose(axes),
        np.stack(end_positions, 1).astype(np.int32),
        name_indices,
    )
