"""Training with the encoder that ships in the package."""

from contextlib import closing

import numpy as np
import pytest
from faker.providers.person import es_ES, fi_FI, tr_TR

from kerasnames.bundle.card import render_model_card
from kerasnames.datasets.labelled import LabelledNames
from kerasnames.errors import InputError
from kerasnames.inference.predictor import Predictor
from kerasnames.jobs.scheduler import Scheduler
from kerasnames.jobs.workers import InProcessWorker
from kerasnames.models.encoder import shipped
from kerasnames.models.encoder.branch import EncoderBranch
from kerasnames.training.data import TrainingData
from kerasnames.training.trainer import Trainer

pytestmark = pytest.mark.usefixtures("fixed_batch_shape")


def create_rows(names, labels):
    return LabelledNames(list(names), list(labels), np.ones(len(names)), "rows")


@pytest.fixture
def fit_model(tiny_settings):
    def fit(rows, pretrained=None):
        data = TrainingData.from_rows(rows, pretrained=pretrained)
        with closing(Scheduler([InProcessWorker(data.splits)], data.splits)) as scheduler:
            overrides = tiny_settings | {"pretrained": data.uses_encoder}
            return Trainer(data).fit(scheduler, data.resolve_settings(overrides))

    return fit


@pytest.fixture
def mark_as_corpus(monkeypatch):
    def patch_filter(corpus_names):
        monkeypatch.setattr(
            "kerasnames.training.data.mark_corpus_names",
            lambda names: np.isin(names, corpus_names),
        )

    return patch_filter


@pytest.fixture
def full_name_rows(names):
    return create_rows(names[:400], ["a", "b"] * 200)


def test_shipped_encoder_fits_size_limit():
    assert sum(path.stat().st_size for path in shipped.DIRECTORY.iterdir()) <= 20_000_000


def test_encoder_learns_sex_of_given_names_in_unseen_languages(fit_model):
    def sample_rows(provider, count):
        names = [
            *list(provider.first_names_female)[:count],
            *list(provider.first_names_male)[:count],
        ]
        return create_rows(names, ["f"] * count + ["m"] * count)

    training_rows = sample_rows(es_ES.Provider, 30)
    test_rows = [sample_rows(locale.Provider, 100) for locale in (fi_FI, tr_TR)]

    def score(model):
        return np.mean([Predictor(model).predict(rows.names) == rows.labels for rows in test_rows])

    model, scratch_model = fit_model(training_rows), fit_model(training_rows, pretrained=False)

    assert score(model) > score(scratch_model) + 0.1
    assert model.find_branch(EncoderBranch) and not scratch_model.find_branch(EncoderBranch)
    assert "derives from public data" in render_model_card(model)
    assert "derives from public data" not in render_model_card(scratch_model)


def test_random_labels_score_near_chance(fit_model, names):
    labels = np.random.default_rng(0).choice(["heads", "tails"], 600)

    assert 0.42 < fit_model(create_rows(names[:600], labels)).metadata.scores["accuracy"] < 0.58


def test_corpus_names_are_never_held_out(full_name_rows, mark_as_corpus):
    corpus_names = TrainingData.from_rows(full_name_rows).splits.examples.names[:150]
    mark_as_corpus(corpus_names)

    data = TrainingData.from_rows(full_name_rows, pretrained=None)

    splits = data.splits
    held_out = np.r_[splits.test_indices, splits.train_validation_indices][
        : -splits.train_only_count
    ]
    assert data.uses_encoder and len(held_out) > 200
    assert not set(splits.examples.take(held_out).names) & set(corpus_names)
    assert any("38% of these full names" in note for note in data.notes)


def test_data_within_corpus_disables_encoder_or_is_refused(full_name_rows, mark_as_corpus):
    mark_as_corpus(TrainingData.from_rows(full_name_rows).splits.examples.names)

    data = TrainingData.from_rows(full_name_rows, pretrained=None)

    assert not data.resolve_settings({}).pretrained
    assert any("This model does not use it" in note for note in data.notes)
    with pytest.raises(InputError, match="too few in some label"):
        TrainingData.from_rows(full_name_rows, pretrained=True)
