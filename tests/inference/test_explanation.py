import json
import subprocess
import sys

import numpy as np
import pytest

from kerasnames.inference.predictor import Predictor

NAMES = ["Müller-Lang", "von der Heide", "X", "田中", "Wolfeschlegel " * 12]


def sum_evidence(entries):
    return sum(entry["evidence"] for entry in entries)


@pytest.mark.parametrize(
    "settings",
    [
        {"ngram_last_word": True, "damping": 0.5},
        {"tokenizer": "bpe", "labels": ("a", "b")},
        {"tokenizer": "wordpiece", "ngrams": False},
        {"tokenizer": "unigram", "pretrained": True},
    ],
    ids=str,
)
def test_explain_evidence_sums_to_log_odds_of_prediction(make_random_model, settings):
    predictor = Predictor(make_random_model(**settings))
    rows = predictor.classify(NAMES, top_k=2).itertuples()

    for explanation, row in zip(predictor.explain(NAMES), rows, strict=True):
        log_odds = explanation["prior_evidence"] + sum_evidence(explanation["paths"].values())
        assert (explanation["prediction"], explanation["runner_up"]) == (
            row.prediction,
            row.prediction_2,
        )
        assert explanation["probability"] == pytest.approx(row.probability, abs=1e-4)
        assert log_odds == pytest.approx(np.log(row.probability / row.probability_2), abs=1e-3)


def test_explain_returns_only_substrings_of_name_with_composed_accents(tiny_model):
    explanation, invalid_explanation = Predictor(tiny_model).explain(["Jörg Müller", "123"])

    assert [entry["letter"] for entry in explanation["letters"]] == list("jörg müller")
    assert all(
        entry["ngram"].rstrip("ou") in "_jörg_müller_"
        for entry in explanation["for_prediction"] + explanation["for_runner_up"]
    )
    assert invalid_explanation == {"name": "123", "status": "no_letters"}


def test_explain_command_attributes_prediction_to_suffix():
    command = [sys.executable, "-m", "kerasnames", "explain", "origin", "Zorbatashvili", "[bold]"]
    explanation, _ = json.loads(subprocess.check_output([*command, "--json"]))
    stdout = subprocess.check_output(command, text=True)

    assert explanation["prediction"] == "Georgian"
    assert sum_evidence(explanation["letters"][-6:]) > sum_evidence(explanation["letters"][:6])
    assert "For Georgian" in stdout and "[bold]: " in stdout
