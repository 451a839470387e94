import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kerasnames.text.ragged import Ragged
from kerasnames.training.engine.batches import pack_batches, plan_layout


@given(st.lists(st.integers(1, 12), min_size=1, max_size=60), st.integers(1, 20))
def test_pack_batches_holds_each_name_once_in_both_directions(lengths, batch_size):
    tokens = Ragged(np.arange(2, sum(lengths) + 2), np.array(lengths))
    layout = plan_layout(tokens.lengths, batch_size, 12)

    packed = pack_batches(tokens, layout, 2, np.random.default_rng(0))

    assert sorted(packed.name_indices[packed.name_indices >= 0]) == list(range(len(lengths)))
    for batch, slot in np.argwhere(packed.name_indices >= 0):
        name_ids = tokens.tolist()[packed.name_indices[batch, slot]]
        expected_mask = [0] + [1] * (len(name_ids) - 1)
        for direction, expected_ids in enumerate((name_ids, name_ids[::-1])):
            last_step, row = divmod(packed.end_positions[batch, direction, slot], layout.row_count)
            steps = slice(last_step + 1 - len(name_ids), last_step + 1)
            assert packed.ids[batch, direction, steps, row].tolist() == expected_ids
            assert packed.state_masks[batch, direction, steps, row].tolist() == expected_mask
