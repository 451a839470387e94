"""Scoring simulated results, and the recommendation that follows from the scores."""

import numpy as np
import pytest

from kerasnames.comparison.plan import ComparisonCandidate
from kerasnames.comparison.recommendation import format_train_command, recommend_tokenizer
from kerasnames.comparison.scoring import Scorer, mark_unseen_word_names
from kerasnames.comparison.tasks import FoldResult, Measurements
from kerasnames.datasets.examples import Examples
from kerasnames.datasets.labelled import from_groups
from kerasnames.models.settings import Settings

NAME_COUNT, SEED_COUNT = 1000, 2
BPE_LEADS = {"char": (0.7, 0.7), "bpe": (0.85, 0.85)}


def simulate_recommendation(accuracies_by_tokenizer, full_model_rows=()):
    """Each tokenizer has an expected accuracy for each seed."""
    rng, results = np.random.default_rng(0), {}
    targets = np.arange(NAME_COUNT) % 2
    measurements = Measurements(1, 1.0, 1.0, vocabulary_size=9, selected_trial_indices=[0])
    for tokenizer, accuracies in accuracies_by_tokenizer.items():
        is_correct = rng.random((SEED_COUNT, NAME_COUNT)) < np.array(accuracies)[:, None]
        probabilities = 0.1 + 0.8 * np.eye(2)[np.where(is_correct, targets, 1 - targets)]
        trials = (Settings(tokenizer=tokenizer),)
        candidate = ComparisonCandidate(tokenizer, "tokenizer", trials, SEED_COUNT)
        results[candidate] = [FoldResult(probabilities, measurements)]
    weights, groups = np.ones(NAME_COUNT), np.arange(NAME_COUNT)
    examples = Examples(["x"] * NAME_COUNT, targets, weights, groups, ("a", "b"))
    scorer = Scorer([examples], np.ones(NAME_COUNT, bool), SEED_COUNT, balance=False)
    rows = scorer.score_candidates(results)
    rows.append(rows[0] | {"name": "default model", "kind": "default"})
    return recommend_tokenizer(rows, list(full_model_rows), Settings())


def make_full_model_row(fold_count, is_better, loss_difference=0.0, score_difference=0.0):
    row = {"name": "bpe", "folds": fold_count, "is_better": is_better}
    for key, value in (("log_loss_difference", loss_difference), ("difference", score_difference)):
        row |= {key: value, f"{key}_interval": [value - 0.01, value + 0.01]}
    return row


def test_recommendation_is_significant_when_default_tokenizer_leads():
    recommendation = simulate_recommendation({"char": (0.85, 0.85), "bpe": (0.7, 0.7)})
    assert (recommendation.tokenizer_name, recommendation.is_significant) == ("char", True)


@pytest.mark.parametrize(
    ("full_model_row", "expected_name", "expected_reason"),
    [
        (make_full_model_row(3, True, -0.1), "bpe", "its log loss is significantly lower"),
        (make_full_model_row(3, False), "char", "its log loss is not significantly lower"),
        (make_full_model_row(3, False, -0.1, -0.1), "char", "its accuracy is significantly lower"),
        (make_full_model_row(0, False), "char", "requires a larger --budget"),
    ],
)
def test_recommendation_changes_only_if_full_model_is_better(
    full_model_row, expected_name, expected_reason
):
    recommendation = simulate_recommendation(BPE_LEADS, [full_model_row])

    assert recommendation.tokenizer_name == expected_name
    assert expected_reason in recommendation.text
    assert "bpe has a significantly higher accuracy" in recommendation.text


def test_recommendation_keeps_default_without_significant_difference():
    recommendation = simulate_recommendation({"char": (0.8, 0.8), "bpe": (0.815, 0.815)})
    assert (recommendation.tokenizer_name, recommendation.is_significant) == ("char", False)
    assert "no significant difference" in recommendation.text


def test_scorer_includes_seed_variance_in_differences():
    recommendation = simulate_recommendation({"char": (0.7, 0.7), "bpe": (0.7, 0.95)})
    assert "no significant difference" in recommendation.text


def test_mark_unseen_word_names_ignores_accents():
    training = Examples.from_rows(from_groups({"a": ["Anna Müller"]}, ""))
    held_out = Examples.from_rows(from_groups({"a": ["Eva Muller", "Eva Novak"]}, ""))
    assert mark_unseen_word_names(training, held_out).tolist() == [False, True]


def test_format_train_command_repeats_read_options():
    options = {"name_column": ["first", "last name"], "balance": True, "ascii": False}
    command = format_train_command("a b.csv", {"tokenizer": "bpe", "vocab_size": 500} | options)
    assert command == (
        "kerasnames train 'a b.csv' --tokenizer bpe --vocab-size 500 "
        "--name-column first --name-column 'last name' --balance"
    )
