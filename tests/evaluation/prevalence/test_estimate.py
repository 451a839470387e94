import sqlite3

import numpy as np
import pandas as pd
import pytest

from kerasnames.errors import InputError
from kerasnames.evaluation.prevalence import estimate
from kerasnames.evaluation.prevalence.mixture import compute_intervals, fit_mixture
from kerasnames.evaluation.prevalence.simulation import estimate_model_error

UNIFORM, SHIFTED = np.full(5, 0.2), [0.6, 0.25, 0.1, 0.05, 0]


def test_fit_mixture_beats_counting_and_covers_shifted_prevalences(sample_calibrated_predictions):
    errors, is_covered, widths = [], [], []
    for seed in range(60):
        probabilities, targets = sample_calibrated_predictions(SHIFTED, 1000, seed)
        true_prevalences = np.bincount(targets, minlength=5) / 1000
        predicted_fractions = np.bincount(probabilities.argmax(1), minlength=5) / 1000
        fit = fit_mixture(probabilities, np.ones(1000), UNIFORM)
        low, high = compute_intervals(fit, 0)
        errors.append(
            [
                np.abs(values - true_prevalences).sum()
                for values in (fit.prevalences, predicted_fractions)
            ]
        )
        is_covered.append((low <= true_prevalences) & (true_prevalences <= high))
        widths.append(high - low)

    mixture_error, counting_error = np.mean(errors, 0)
    assert mixture_error < counting_error / 4
    assert np.mean(is_covered, 0).min() > 0.85 and np.mean(is_covered) > 0.93
    assert np.max(widths) < 0.1


def test_fit_mixture_returns_probabilities_of_single_repeated_name():
    probabilities = np.float32([[0.4, 0.3, 0.1, 0.1, 0.1]])
    for row_count in (1.0, 1e6):
        fit = fit_mixture(probabilities, np.array([row_count]), UNIFORM)
        low, high = compute_intervals(fit, 0)

        np.testing.assert_allclose(fit.prevalences, probabilities[0], atol=1e-3)
        assert low[0] < 0.05 and high[0] > 0.95


def test_model_error_is_larger_for_miscalibrated_model(sample_calibrated_predictions):
    probabilities, targets = sample_calibrated_predictions(UNIFORM, 8000)
    underconfident = np.sqrt(probabilities) / np.sqrt(probabilities).sum(1, keepdims=True)

    assert estimate_model_error(probabilities, targets, np.ones(8000)) < 0.001
    assert estimate_model_error(underconfident, targets, np.ones(8000)) > 0.003


def test_shares_estimates_groups_independently(predictor, names):
    by = pd.Series([2020] * 300 + [None] * 200 + [1999] * 2, name="year", dtype=object)
    result = predictor.shares([*names[:499], "", "", "123"], by=by)
    single_group = predictor.shares(names[:300])

    assert list(result.columns) == ["year", "label", "share", "low", "high", "answered", "rows"]
    pd.testing.assert_frame_equal(
        result[3:6].drop(columns="year").reset_index(drop=True), single_group
    )
    assert result[["answered", "rows"]][::3].values.tolist() == [[0, 2], [300, 300], [199, 200]]
    assert single_group["share"].sum() == pytest.approx(1)
    assert single_group.eval("low <= share <= high").all()
    assert result["share"][:3].isna().all()


def test_shares_is_stable_across_partitions(predictor, names, monkeypatch):
    expected = predictor.shares(names).set_index("label")
    monkeypatch.setattr(estimate, "_MAX_NAMES_PER_PARTITION", 600)
    partitioned = predictor.shares(names[::-1]).set_index("label").loc[expected.index]

    np.testing.assert_allclose(partitioned["share"], expected["share"], atol=0.02)
    np.testing.assert_allclose(partitioned, expected, atol=0.1)


@pytest.mark.parametrize(
    ("row_count", "by", "message"),
    [(0, None, "no names"), (2, [1], "one value for each"), (10_001, range(10_001), "the limit")],
)
def test_shares_rejects_invalid_arguments(predictor, row_count, by, message):
    with pytest.raises(InputError, match=message):
        predictor.shares(["Sato"] * row_count, by=by)


def test_shares_reports_full_temporary_directory(predictor, names, monkeypatch):
    database = sqlite3.connect("")
    database.execute("PRAGMA max_page_count = 2")
    monkeypatch.setattr(sqlite3, "connect", lambda _: database)
    with pytest.raises(InputError, match=r"disk is full.*TMPDIR"):
        predictor.shares(names)


def test_intervals_cover_sampled_population_only_with_population_flag():
    rng, is_covered = np.random.default_rng(0), []
    for _ in range(200):
        is_first = rng.random(100) < 0.3
        probabilities = np.where(is_first[:, None], [0.999, 0.001], [0.001, 0.999]).astype("f4")
        fit = fit_mixture(probabilities, np.ones(100), np.array([0.5, 0.5]))
        intervals = [compute_intervals(fit, 0, population) for population in (False, True)]
        is_covered.append([low[0] <= 0.3 <= high[0] for low, high in intervals])

    sample_coverage, population_coverage = np.mean(is_covered, 0)
    assert sample_coverage < 0.7 and 0.93 <= population_coverage < 1
