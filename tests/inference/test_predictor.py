import gc
import pickle
import tracemalloc
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from joblib import Parallel, delayed
from threadpoolctl import threadpool_info, threadpool_limits

from kerasnames.errors import InputError
from kerasnames.inference.predictor import Predictor


@pytest.mark.parametrize(
    ("name", "status"),
    [
        *[(missing, "empty") for missing in ("", "  ", None, np.nan, pd.NA, pd.NaT)],
        *[(name, "ok") for name in ("Na", "Nan", "Null", "None", "True", "NA")],
        *[(value, "no_letters") for value in ("12345", 12345, "---", "😀", "™")],
        ("สมชาย", "unknown_script"),
        ("محمد", "unknown_script"),
        ("a" * 201, "too_long"),
    ],
)
def test_classify_keeps_every_row_with_status(predictor, name, status):
    row = predictor.classify(["Müller", name]).iloc[1]

    assert row["status"] == status
    assert (row["prediction"] != "") == (row["probability"] > 0) == (status == "ok")


def test_classify_preserves_duplicate_names_and_index(predictor):
    result = predictor.classify(pd.Series(["Sato", "Nowak", "Sato"], index=[10, 20, 20]))

    assert list(result.columns) == ["prediction", "probability", "status"]
    assert result.index.tolist() == [10, 20, 20]
    assert result.iloc[0].tolist() == result.iloc[2].tolist() != result.iloc[1].tolist()


@pytest.mark.parametrize(
    "sequence_type", [list, tuple, iter, np.array, pd.Series, pd.Categorical, pd.Index]
)
def test_predict_proba_accepts_any_sequence_type(predictor, sequence_type):
    expected = predictor.predict_proba(["Sato", "Nowak"])
    np.testing.assert_array_equal(
        predictor.predict_proba(sequence_type(["Sato", "Nowak"])), expected
    )


def test_predictor_returns_no_rows_for_empty_input(predictor):
    assert predictor.predict_proba([]).shape == (0, 3)
    assert predictor.classify([], top_k=2, coverage=0.9, threshold=0.5).shape == (0, 6)


@pytest.mark.parametrize(
    "settings",
    [
        {"tokenizer": "char", "members": 2, "layers": 2},
        {"tokenizer": "bpe", "members": 1, "pooling": "last", "pretrained": True},
        {"tokenizer": "bpe", "members": 3, "cell": "rnn", "bidirectional": False},
    ],
)
def test_predict_proba_is_independent_of_batch(make_random_model, names, settings, monkeypatch):
    monkeypatch.setattr("kerasnames.inference.predictor._NAMES_PER_BATCH", 1200)
    predictor = Predictor(make_random_model(**settings))
    batch = ["Max Muster", "a" * 90, "", *names]
    individual_results = np.concatenate([predictor.predict_proba([name]) for name in batch[::97]])

    np.testing.assert_allclose(predictor.predict_proba(batch)[::97], individual_results, atol=1e-6)


@pytest.mark.parametrize(
    "spellings",
    [
        ["LESLIE", "leslie", " Leslie "],
        [unicodedata.normalize(form, "Anaïs") for form in ("NFC", "NFD")],
        ["O'Neil", "O’Neil"],
    ],
)
def test_predict_proba_is_equal_for_equivalent_spellings(predictor, spellings):
    probabilities = predictor.predict_proba(spellings)
    np.testing.assert_allclose(probabilities, probabilities[[0] * len(spellings)], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "shortened_name"),
    [("Łukasz", "ukasz"), ("Søren", "Sren"), ("Straße", "Strae"), ("Иван Петров", "ван Петров")],
)
def test_predict_proba_depends_on_non_ascii_letters(predictor, name, shortened_name):
    probabilities, shortened_probabilities = predictor.predict_proba([name, shortened_name])

    assert probabilities.sum() == pytest.approx(1)
    assert np.abs(probabilities - shortened_probabilities).max() > 1e-3


@pytest.mark.parametrize(
    ("argument", "message"),
    [("Sato", "not one string"), (pd.DataFrame({"name": ["Sato"]}), "not a DataFrame")],
)
def test_predictor_rejects_string_and_dataframe(predictor, argument, message):
    for method in (predictor.predict, predictor.classify, predictor.shares):
        with pytest.raises(InputError, match=message):
            method(argument)


@given(st.lists(st.text(st.characters(), max_size=12), max_size=4))
def test_predict_with_status_returns_distribution_exactly_for_status_ok(predictor, texts):
    probabilities, statuses = predictor.predict_with_status(texts)
    np.testing.assert_allclose(probabilities.sum(1), statuses == "ok", atol=1e-5)


def test_predict_does_not_leak_memory_across_calls(predictor, names):
    def measure_memory_after(suffixes):
        for suffix in suffixes:
            predictor.predict([name + suffix for name in names[:600]])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    measure_memory_after("a")
    tracemalloc.start()
    try:
        initial_bytes, final_bytes = measure_memory_after("b"), measure_memory_after("cdefghij")
    finally:
        tracemalloc.stop()
    assert final_bytes - initial_bytes < 20_000


@threadpool_limits.wrap(2)
def test_predict_proba_is_thread_safe_and_restores_blas_limit(predictor, names):
    expected, original_pool_info = predictor.predict_proba(names), threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(predictor.predict_proba, [names] * 8))

    np.testing.assert_allclose(results, [expected] * 8, atol=1e-6)
    assert threadpool_info() == original_pool_info


def test_predictor_is_picklable_and_works_in_worker_processes(predictor, names):
    chunk_predictions = Parallel(2)(
        delayed(predictor.predict)(names[start : start + 600]) for start in (0, 600)
    )

    assert np.concatenate(chunk_predictions).tolist() == predictor.predict(names[:1200]).tolist()
    assert pickle.loads(pickle.dumps(predictor)).model.metadata == predictor.model.metadata
