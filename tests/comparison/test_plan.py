from types import SimpleNamespace

import numpy as np
import pytest

from kerasnames.comparison.plan import ComparisonOptions, create_tokenizer_candidates
from kerasnames.comparison.runner import create_plan
from kerasnames.datasets.labelled import from_groups
from kerasnames.jobs.pool import WorkerOptions
from kerasnames.training.data import TrainingData

OPTIONS = ComparisonOptions(
    tokenizers=None,
    vocab_sizes=None,
    overrides={},
    budget_seconds=300,
    fold_count=3,
    trial_count=2,
    seed_count=2,
    workers=WorkerOptions(None, None, None),
)


@pytest.fixture(scope="module")
def plan():
    letters = np.random.default_rng(0).choice(list("abcdéefgh"), (2, 3000, 5))
    names_by_label = {str(index): list(map("".join, letters[index])) for index in (0, 1)}
    return create_plan(TrainingData.from_rows(from_groups(names_by_label, "")), OPTIONS)


def test_held_out_names_are_disjoint_from_training_other_folds_and_test_split(plan):
    splits = plan.data.splits
    used_groups = set(splits.examples.group_ids[splits.test_indices])
    for fold_index in range(3):
        held_out_groups = set(plan.get_held_out_examples(fold_index).group_ids)
        training_groups = set(plan.get_training_examples(fold_index).group_ids)
        assert held_out_groups.isdisjoint(used_groups | training_groups)
        used_groups |= held_out_groups


@pytest.mark.parametrize("is_large", [True, False])
def test_tokenizer_candidates_differ_only_in_tokenizer(plan, monkeypatch, is_large):
    monkeypatch.setattr(type(plan.data.splits), "is_large", is_large)
    candidates = create_tokenizer_candidates(plan.data, OPTIONS)
    other_settings = {
        str([vars(trial) | {"tokenizer": "", "vocab_size": 0} for trial in candidate.trials])
        for candidate in candidates
    }
    assert (len(candidates), len(other_settings)) == (10, 1)
    assert not plan.candidates[0].settings.ngrams


def test_choose_sample_size_samples_only_for_short_budget(plan):
    cpu = SimpleNamespace(gpu_bytes=0)
    scheduler = SimpleNamespace(device=cpu, device_count=2, max_models_per_batch=1)

    assert plan.choose_sample_size(300, scheduler) is None
    assert 500 <= plan.choose_sample_size(45, scheduler) < len(plan.get_training_examples(0))
