"""The labels here are coin flips, so a score well above 50% shows data leakage."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import kerasnames
from kerasnames.bundle.bloom_filter import build_bloom_filter, match_bloom_filter
from kerasnames.bundle.card import render_model_card
from kerasnames.bundle.store import write_assets
from kerasnames.bundle.versions import list_pretrained_models
from kerasnames.datasets.labelled import LabelledNames
from kerasnames.datasets.splits import ALL_NAMES, Split
from kerasnames.jobs.scheduler import Scheduler
from kerasnames.jobs.workers import InProcessWorker
from kerasnames.text.folding import fold_case
from kerasnames.training.data import TrainingData
from kerasnames.training.trainer import Trainer
from kerasnames.training.warm_start import mark_possibly_seen

pytestmark = pytest.mark.usefixtures("fixed_batch_shape")


def generate_words(count, seed):
    letters = np.random.default_rng(seed).choice(list("abdeiklmnorstu"), (count, 8))
    return list(map("".join, letters))


def create_rows(names, labels):
    return LabelledNames(list(names), list(labels), np.ones(len(names)), "coins")


def generate_coin_flips(count, seed=0, labels=("heads", "tails")):
    random = np.random.default_rng(seed + 99)
    return create_rows(generate_words(count, seed), random.choice(labels, count))


def concatenate_rows(first, second):
    return create_rows(first.names + second.names, first.labels + second.labels)


def get_held_out_names(data):
    splits = data.splits
    return set(
        splits.examples.take(
            np.r_[splits.test_indices, splits.train_validation_indices][: -splits.train_only_count]
        ).names
    )


@pytest.fixture(scope="module")
def fit_model(tiny_settings):
    def fit(rows, validation=None, from_model=None, search_splits=(), **overrides):
        data = TrainingData.from_rows(rows, validation, from_model=from_model)
        with closing(Scheduler([InProcessWorker(data.splits)], data.splits)) as scheduler:
            settings = data.resolve_settings(tiny_settings | overrides)
            return Trainer(data, search_splits).fit(scheduler, settings)

    return fit


@pytest.fixture(scope="module")
def base_model(fit_model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("base")
    write_assets(fit_model(generate_coin_flips(600)), directory)
    return directory


@pytest.fixture(scope="module", params=["with a Bloom filter", "as 0.1.0 stored it"])
def any_base_model(request, base_model, tmp_path_factory):
    if request.param == "with a Bloom filter":
        return base_model
    directory = tmp_path_factory.mktemp("old")
    write_assets(replace(kerasnames.load(base_model).model, bloom_filter=None), directory)
    return directory


def test_name_in_two_word_orders_does_not_leak(fit_model):
    people = generate_coin_flips(300)
    pairs = list(zip(generate_words(300, 1), people.names, strict=True))
    names = [f"{given} {family}" for given, family in pairs]
    names += [f"{family}, {given}" for given, family in pairs]
    model = fit_model(create_rows(names, people.labels * 2))

    assert model.metadata.data.name_count == 300
    assert model.metadata.scores["accuracy"] < 0.6


@pytest.mark.parametrize("labels", [("heads", "tails"), ("renamed", "too")])
def test_fine_tuning_on_seen_names_has_no_score_and_no_overconfidence(
    fit_model, base_model, labels
):
    model = fit_model(generate_coin_flips(600, labels=labels), from_model=base_model)

    assert model.metadata.scores is None
    assert "kerasnames evaluate" in model.metadata.unscored
    assert model.metadata.unscored in render_model_card(model)
    assert kerasnames.Predictor(model).predict_proba(generate_words(200, 7)).max(1).mean() < 0.6


def test_validation_models_do_not_start_from_model_that_saw_their_names(any_base_model):
    data = TrainingData.from_rows(generate_coin_flips(600), from_model=any_base_model)
    settings = data.resolve_settings({})
    specs = [data.create_member_spec(settings, split, 0) for split in (Split(), ALL_NAMES)]

    assert data.base_model_overlaps_held_out
    assert [bool(spec.initial_checkpoint.weights) for spec in specs] == [False, True]


def test_grown_data_holds_out_only_new_names(any_base_model):
    old, new = generate_coin_flips(600), generate_coin_flips(400, seed=1)
    rows, validation = concatenate_rows(old, new), generate_coin_flips(50)
    data = TrainingData.from_rows(rows, validation, from_model=any_base_model)

    assert not data.base_model_overlaps_held_out and not data.splits.has_external_validation
    assert len(get_held_out_names(data)) > 100 and get_held_out_names(data) <= set(new.names)


def test_second_fine_tuning_is_not_scored_on_first_models_names(fit_model, base_model, tmp_path):
    fine_tuned = fit_model(generate_coin_flips(400, seed=1), from_model=base_model)
    write_assets(fine_tuned, tmp_path)

    assert fine_tuned.metadata.scores["accuracy"] < 0.62
    assert TrainingData.from_rows(
        generate_coin_flips(600), from_model=tmp_path
    ).base_model_overlaps_held_out


def test_unseen_names_of_single_label_do_not_calibrate(base_model):
    new_rows = create_rows(generate_words(400, 1), ["edge"] * 400)
    rows = concatenate_rows(generate_coin_flips(600), new_rows)

    assert TrainingData.from_rows(rows, from_model=base_model).base_model_overlaps_held_out


def test_model_without_bloom_filter_or_ngrams_may_have_seen_any_name(base_model):
    model = kerasnames.load(base_model).model
    model = replace(model, bloom_filter=None, branches=(model.network,))

    assert mark_possibly_seen(model, generate_words(20, 5)).all()


def test_bloom_filter_matches_its_names_and_about_half_of_others():
    first, second = generate_words(3000, 1), generate_words(200, 2)
    bloom_filter = build_bloom_filter(second, build_bloom_filter(first))

    assert match_bloom_filter(bloom_filter, first + second).all()
    assert 0.35 < match_bloom_filter(bloom_filter, generate_words(3000, 3)).mean() < 0.7


@pytest.mark.parametrize("model_name", list_pretrained_models())
def test_shipped_model_can_be_fine_tuned_with_score(model_name):
    data = TrainingData.from_rows(generate_coin_flips(300), from_model=model_name)

    assert not data.base_model_overlaps_held_out
    if model_name != "nationality":
        assert mark_possibly_seen(data.base_model, [fold_case("Anna")])[0]


@pytest.mark.parametrize("validation", [None, generate_coin_flips(20, seed=3)])
def test_small_data_is_scored_on_nearly_all_names(fit_model, validation):
    scores = fit_model(generate_coin_flips(40), validation).metadata.scores

    assert (scores["rows"], scores["cross_validated"]) == (38, True)


def test_names_that_selected_model_do_not_score_it(fit_model):
    rows = generate_coin_flips(40)
    validation_count = len(TrainingData.from_rows(rows).splits.validation_indices)

    assert fit_model(rows, search_splits=[Split()]).metadata.scores["rows"] == 38 - validation_count
    fully_searched = fit_model(rows, search_splits=[Split(0, 2), Split(1, 2)])
    assert "too few names" in fully_searched.metadata.unscored
    assert fit_model(rows, patience=1).metadata.scores is None


def test_labels_without_test_names_count_as_zero_recall(fit_model, labelled_rows):
    model = fit_model(
        concatenate_rows(labelled_rows, create_rows(generate_words(12, 0), "abcdefghijkl"))
    )
    scores = model.metadata.scores
    total_recall = sum(entry["recall"] or 0 for entry in scores["per_class"])

    assert scores["untested_labels"] == list("abcdefghijkl")
    assert scores["balanced_accuracy"] == pytest.approx(total_recall / 16)
    assert "12 labels with no held-out name" in render_model_card(model)
