import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kerasnames.cli.shares import _round_shares
from kerasnames.evaluation.prevalence import estimate


@settings(max_examples=60, deadline=None)
@example(seed=0, name_count=3000, margin=30, weight_exponent=0, merged_count=0, population=False)
@given(
    seed=st.integers(0, 1000),
    name_count=st.sampled_from([1, 2, 7, 300, 3000]),
    margin=st.floats(0, 60),
    weight_exponent=st.sampled_from([-200, -3, 0, 1, 9]),
    merged_count=st.integers(0, 3),
    population=st.booleans(),
)
def test_estimate_prevalences_keeps_estimate_within_interval_within_unit_range(
    predictor, seed, name_count, margin, weight_exponent, merged_count, population
):
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(name_count, 3)) + np.array([margin, 0, 0])
    probabilities = (np.exp(logits) / np.exp(logits).sum(1, keepdims=True)).astype(np.float32)
    weights = 10.0 ** (weight_exponent * rng.random(name_count))

    def predict_names(names):
        return probabilities[list(map(int, names))], np.full(len(names), "ok")

    batch = estimate.Batch(list(map(str, range(name_count))), weights=weights.tolist())
    relabel = dict.fromkeys(predictor.model.classes[:merged_count], "merged") or None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(estimate, "_MAX_NAMES_PER_PARTITION", 1000 if seed % 2 else 100_000)
        [result] = estimate.estimate_prevalences(
            predictor.model, predict_names, [batch], relabel=relabel, population=population
        )

    bounds = [result.low, result.prevalences, result.high]
    for low, prevalences, high in (bounds, map(_round_shares, bounds)):
        assert ((low >= 0) & (low <= prevalences) & (prevalences <= high) & (high <= 1)).all()
        assert prevalences.sum() == pytest.approx(1, abs=1e-5)
