from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from kerasnames.datasets.labelled import from_groups
from kerasnames.datasets.splits import ALL_NAMES, Split
from kerasnames.inference.predictor import Predictor
from kerasnames.jobs.scheduler import Scheduler
from kerasnames.jobs.workers import InProcessWorker
from kerasnames.models.settings import Settings
from kerasnames.training.data import TrainingData
from kerasnames.training.tasks import NetworkTask, encode_training_names
from kerasnames.training.trainer import FitOptions, Trainer
from kerasnames.training.validation_models import get_validation_splits

pytestmark = pytest.mark.usefixtures("fixed_batch_shape")


def create_random_data(name_count, word_count=1):
    shape = (2, name_count // 2, word_count, 7)
    letters = np.random.default_rng(0).choice(list("abdeiklmnorstu"), shape)
    names = [[" ".join(map("".join, name)) for name in label] for label in letters]
    return TrainingData.from_rows(from_groups(dict(zip("ab", names, strict=True)), ""))


@pytest.fixture
def scheduler(training_data, single_validation_split):
    with closing(
        Scheduler([InProcessWorker(training_data.splits)], training_data.splits)
    ) as scheduler:
        yield scheduler


@pytest.mark.parametrize(("name_count", "split_count"), [(300, 5), (3000, 2), (8000, 1)])
def test_validation_splits_share_no_name_with_each_other_or_test(name_count, split_count):
    splits = create_random_data(name_count).splits
    validation_splits = get_validation_splits(splits)
    held_out = np.concatenate(
        [splits.test_indices, *(splits.get_indices(s).validation for s in validation_splits)]
    )

    assert len(validation_splits) == split_count
    assert len(np.unique(held_out)) == len(held_out)
    assert len(splits.get_training_examples(ALL_NAMES)) == len(splits.examples)


def test_large_data_defaults_depend_on_word_count_and_tokenizer(monkeypatch):
    monkeypatch.setattr("kerasnames.training.defaults.LARGE_DATASET_NAME_COUNT", 100)
    full_names, single_words = create_random_data(200, word_count=2), create_random_data(200)

    assert full_names.resolve_settings({}).tokenizer == "bpe"
    assert single_words.resolve_settings({}).tokenizer == "char"
    assert full_names.resolve_settings({"tokenizer": "char"}) == single_words.resolve_settings({})
    assert single_words.resolve_settings({"tokenizer": "bpe"}) == full_names.resolve_settings({})


def test_small_data_defaults_to_small_network_only_with_ngrams(training_data):
    with_ngrams, without = (
        training_data.resolve_settings({}),
        training_data.resolve_settings({"ngrams": False}),
    )

    assert (with_ngrams.units, with_ngrams.epochs) == (64, 8)
    assert (without.units, without.epochs) == (128, 24)


def test_default_learning_rate_is_not_applied_to_other_optimizer():
    assert (
        Settings.merge_defaults({"learning_rate": 0.02}, {"optimizer": "adamw"}).learning_rate
        == 0.02
    )
    assert (
        Settings.merge_defaults({"learning_rate": 0.02}, {"optimizer": "sgd"}).learning_rate == 0.5
    )


def test_fit_reuses_validation_models_and_shared_ngram_tables(
    training_data, tiny_settings, scheduler, monkeypatch
):
    trainer, baseline = Trainer(training_data), Settings.from_dict(tiny_settings)
    candidate, submit, task_lists = replace(baseline, dropout=0.0), scheduler.submit, []

    def record_tasks(groups, *arguments):
        task_lists.append([task for group in groups for task in group.tasks])
        return submit(groups, *arguments)

    monkeypatch.setattr(scheduler, "submit", record_tasks)
    trainer.fit(scheduler, baseline)
    trainer.fit_validation_models(scheduler, candidate, FitOptions())
    trainer.fit(scheduler, candidate)

    baseline_tasks, (validation_task,), (refit_task,) = task_lists
    assert [isinstance(task, NetworkTask) for task in baseline_tasks] == [False, False, True, True]
    assert (validation_task.fold.split, refit_task.fold.split) == (Split(), ALL_NAMES)


def test_fit_trains_mixed_ngrams_and_resegmented_names(training_data, tiny_settings, scheduler):
    settings = {"ngram_mix": True, "ngram_length": 7, "tokenizer": "bpe", "resegment": True}
    model = Trainer(training_data).fit(scheduler, Settings.from_dict(tiny_settings | settings))

    assert model.metadata.scores["accuracy"] > 0.8
    assert Predictor(model).predict(["Kowalski"]).tolist() == ["Polish"]


def test_fit_at_deadline_compresses_schedule_or_raises(training_data, tiny_settings, scheduler):
    settings = Settings.from_dict(tiny_settings | {"members": 2})
    model = Trainer(training_data).fit(scheduler, settings, FitOptions(deadline=0))

    assert model.metadata.is_schedule_compressed and model.settings.members == 2
    with pytest.raises(TimeoutError):
        Trainer(training_data).fit(scheduler, settings, FitOptions(0, compress_schedule=False))


def test_fit_reports_progress_of_running_task(training_data, tiny_settings, scheduler, monkeypatch):
    monkeypatch.setattr("kerasnames.training.trainer._PROGRESS_INTERVAL_SECONDS", 0.001)
    monkeypatch.setattr(InProcessWorker, "progress", 0.5)
    fractions = []
    Trainer(training_data).fit(
        scheduler, Settings.from_dict(tiny_settings), FitOptions(on_progress=fractions.append)
    )

    assert fractions[0] == 0 and fractions == sorted(fractions)
    assert any(fraction * 4 % 1 == 0.5 for fraction in fractions)  # of four tasks


def test_resegmented_names_keep_their_letters_and_labels(training_data):
    fold = training_data.get_fold(Split(), Settings(tokenizer="bpe", vocab_size=800))
    training = encode_training_names(training_data.splits, fold)
    repeated, name_count = training.add_segmentations(), len(training.examples)
    rows, vocabulary = repeated.tokens.tolist(), training.text.tokenizer.vocabulary

    assert rows[:name_count] == training.tokens.tolist()
    assert repeated.tokens.lengths[-name_count:].sum() > 1.2 * training.tokens.lengths.sum()
    assert repeated.examples.targets.tolist() == 3 * training.examples.targets.tolist()
    for name, row in zip(repeated.examples.names, rows, strict=True):
        decoded = "".join(vocabulary[token_id] for token_id in row).replace("▁", " ")
        assert f" {name}".startswith(decoded)
