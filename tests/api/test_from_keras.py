from dataclasses import replace

import keras
import keras_tuner as kt
import numpy as np
import pandas as pd
import pytest
from keras import layers

import kerasnames
from kerasnames.api import publishing
from kerasnames.bundle.bloom_filter import build_bloom_filter
from kerasnames.datasets.examples import Examples
from kerasnames.errors import InputError
from kerasnames.inference.predictor import Predictor
from kerasnames.models.ngrams.branch import NgramBranch
from kerasnames.models.rnn.branch import RnnBranch
from kerasnames.training.keras_import import import_keras_model, recalibrate

NAMES = ["nowak", "van der berg", "ng", "muller lang"]


@pytest.fixture(autouse=True)
def skip_export(monkeypatch):
    """Other tests cover the export of both kinds of network."""
    monkeypatch.setattr(publishing, "export", lambda model, directory, repository: directory)


@pytest.fixture(scope="module")
def data_halves(labelled_rows):
    rows = pd.DataFrame({"name": labelled_rows.names, "label": labelled_rows.labels})
    return rows[::2], rows[1::2]


def add_weight_noise(network):
    random = np.random.default_rng(0)
    for weight in network.trainable_weights:
        weight.assign(weight + random.normal(0, 0.05, weight.shape))
    return network


@pytest.mark.parametrize(
    "settings",
    [
        {"members": 2, "ngram_last_word": True, "pretrained": True},
        {"labels": ("a", "b"), "ngrams": False, "bidirectional": False},
    ],
)
def test_import_keras_model_converts_fine_tuned_weights_to_rnn_branch(make_random_model, settings):
    predictor = Predictor(make_random_model(**settings))
    network = add_weight_noise(predictor.to_keras())
    model = import_keras_model(network, predictor.model, NAMES)
    expected = network(predictor.keras_inputs(NAMES))
    assert isinstance(model.network, RnnBranch)
    assert np.abs(expected - predictor.predict_proba(NAMES)).max() > 0.02
    np.testing.assert_allclose(Predictor(model).predict_proba(NAMES), expected, atol=0.01)


def test_import_keras_model_freezes_modified_network_and_keeps_ngram_branch(make_random_model):
    predictor = Predictor(make_random_model(bidirectional=False))
    network = predictor.to_keras()
    network.get_layer("member_0").get_layer("output").activation = keras.activations.tanh
    model = import_keras_model(network, predictor.model, NAMES)

    assert model.network.graphs and model.find_branch(NgramBranch)
    expected = network(predictor.keras_inputs(NAMES))
    np.testing.assert_allclose(Predictor(model).predict_proba(NAMES), expected, atol=0.01)


@pytest.fixture(scope="module")
def trained_network(data_halves):
    training_rows, _ = data_halves
    settings = {
        "units": 8,
        "bidirectional": False,
        "epochs": 6,
        "batch_size": 32,
        "learning_rate": 0.05,
    }
    hypermodel = kerasnames.NameHyperModel(
        training_rows["name"], training_rows["label"], {}, **settings
    )
    hp = kt.HyperParameters()
    keras.utils.set_random_seed(0)
    hypermodel.fit(
        hp,
        network := hypermodel.build(hp),
        training_rows["name"],
        training_rows["label"],
        verbose=0,
    )
    return network


def test_from_keras_scores_hypermodel_on_unseen_names_only(trained_network, data_halves, tmp_path):
    result = kerasnames.from_keras(trained_network, pd.concat(data_halves), out=tmp_path)

    assert isinstance(result.model.network, RnnBranch) and result.model.metadata.calibration
    assert 0.8 * len(data_halves[1]) < result.scores["rows"] <= len(data_halves[1])
    assert result.scores["accuracy"] > 0.5
    with pytest.raises(InputError, match="`data` has 0"):
        kerasnames.from_keras(trained_network, data_halves[0], out=tmp_path)


def test_from_keras_requires_source_for_wrapped_model(trained_network, data_halves, tmp_path):
    ids = keras.Input((None,), dtype="int32")
    wrapped = keras.Model(ids, layers.Rescaling(30.0)(trained_network(ids)))

    with pytest.raises(InputError, match="Pass source="):
        kerasnames.from_keras(wrapped, data_halves[1], out=tmp_path)
    result = kerasnames.from_keras(wrapped, data_halves[1], out=tmp_path, source=trained_network)
    assert result.model.network.graphs and result.scores["log_loss"] < np.log(4)


def test_from_keras_excludes_fine_tuning_names(make_random_model, data_halves, surnames, tmp_path):
    model = replace(
        make_random_model(tuple(surnames), bidirectional=False),
        bloom_filter=build_bloom_filter(["nobody"]),
    )
    network = Predictor(model).to_keras()
    result = kerasnames.from_keras(
        network, pd.concat(data_halves), train=data_halves[0], out=tmp_path
    )

    assert result.scores["rows"] <= len(data_halves[1])
    with pytest.raises(InputError, match="has the label 'Other', which the model lacks"):
        kerasnames.from_keras(network, data_halves[0].assign(label="Other"), out=tmp_path)


def test_hypermodel_fit_applies_balance_and_patience(data_halves):
    training_rows, validation_rows = data_halves
    hypermodel = kerasnames.NameHyperModel(
        training_rows["name"], training_rows["label"], {}, balance=True, patience=2
    )
    hp = kt.HyperParameters()

    class FitRecorder:
        def fit(self, ids, targets, **options):
            return targets, options

    with pytest.raises(InputError, match="patience needs validation_data"):
        hypermodel.fit(hp, FitRecorder(), training_rows["name"], training_rows["label"])
    targets, options = hypermodel.fit(
        hp,
        FitRecorder(),
        training_rows["name"],
        training_rows["label"],
        validation_data=(validation_rows["name"], validation_rows["label"]),
    )
    assert np.ptp(np.bincount(targets, options["sample_weight"])) < 1e-6
    assert np.ptp(np.bincount(*options["validation_data"][1:])) < 1e-6
    assert options["callbacks"][0].patience == 2


def test_recalibrate_keeps_reject_offset_without_reject_examples(make_random_model, labelled_rows):
    model = make_random_model(tuple(sorted(set(labelled_rows.labels))), reject_labels=("junk",))
    model.scaling.offset[-1] = 0  # the fit may scale the offsets
    result, _, _ = recalibrate(model, Examples.from_rows(labelled_rows, model.labels), seed=0)

    assert result.scaling.offset[-1] == 0
    assert (result.scaling.offset[:-1] != model.scaling.offset[:-1]).all()
    expected_predictions = Predictor(model).predict(labelled_rows.names)
    assert (Predictor(result).predict(labelled_rows.names) == expected_predictions).all()
