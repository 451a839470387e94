"""Stored models that every release must load. Never regenerate one: add another.

A model does not store its forward pass, its n-gram hash function or the rules for a status, so
these tests detect changes to them. Together the models use every tokenizer, cell, pooling and
output type.
"""

import numpy as np
import pytest

import kerasnames
from kerasnames.bundle.store import read_manifest, write_assets
from kerasnames.cli.info import info
from kerasnames.models.settings import check_setting
from kerasnames.serving.reference import ReferencePredictions
from kerasnames.serving.verify import verify
from kerasnames.text.folding import MAX_NAME_LENGTH

# The values and bounds that format 1 allows. A release may accept more, but never fewer.
STORED_VALUES = {
    "optimizer": ("sgd", "adam", "adamw", "rmsprop", "adagrad", "adadelta", "adamax"),
    "schedule": ("one_cycle", "constant"),
    "vocab_size": (8, 100_000),
    "embedding_size": (1, 2048),
    "units": (1, 2048),
    "layers": (1, 8),
    "max_ngrams": (100, 12_000_000),
    "members": (1, 32),
    "dropout": (0, 0.95),
    "token_dropout": (0, 0.95),
    "learning_rate": (1e-9, 1e38),
    "weight_decay": (0, 10),
    "batch_size": (1, 65_536),
    "epochs": (1, 10_000),
    "patience": (0, 10_000),
}


def test_predictor_reproduces_reference_predictions(frozen_directory):
    expected = ReferencePredictions.read(frozen_directory).predictions
    probabilities, statuses = kerasnames.load(frozen_directory).predict_with_status(list(expected))

    assert statuses.tolist() == [status for status, _ in expected.values()]
    np.testing.assert_allclose(probabilities, [row for _, row in expected.values()], atol=1e-5)


def test_verify_accepts_frozen_saved_model(frozen_directory):
    assert verify(frozen_directory)["largest_difference"] < 1e-4


def test_calibration_and_scores_remain_usable(frozen_directory, capsys):
    predictor, names = kerasnames.load(frozen_directory), ["Kowalski", "Nguyễn", "Tanaka"]
    prior = dict.fromkeys(predictor.classes_, 1 / len(predictor.classes_))
    info(str(frozen_directory))

    assert "held-out names" in capsys.readouterr().out
    assert predictor.classify(names, coverage=0.9)["label_set"].map(len).all()
    assert (predictor.classify(names, prior=prior)["status"] == "ok").all()
    assert predictor.shares(names)["share"].sum() == pytest.approx(1, abs=1e-3)


def test_write_assets_preserves_manifest_and_predictions(frozen_directory, tmp_path):
    write_assets(kerasnames.load(frozen_directory).model, tmp_path)
    original, rewritten = read_manifest(frozen_directory), read_manifest(tmp_path)

    for key in original.keys() - {"files", "checksum", "settings", "format"}:
        assert rewritten[key] == original[key]
    assert rewritten["settings"].items() >= original["settings"].items()
    assert ReferencePredictions.from_model(
        kerasnames.load(tmp_path).model
    ) == ReferencePredictions.from_model(kerasnames.load(frozen_directory).model)


def test_check_setting_accepts_all_format_1_values():
    for name, values in STORED_VALUES.items():
        assert tuple(check_setting(name, value) for value in values) == values
    assert MAX_NAME_LENGTH == 200
