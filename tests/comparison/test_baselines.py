import pickle

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from kerasnames.comparison.baselines import LinearSvm, MajorityClass, create_baselines
from kerasnames.errors import InputError

STEMS = [a + b + c for a in "bdkmprst" for b in "aeiou" for c in "lnr"]
SUFFIXES = ["ov Ivan", "sson Erik", "elli Luca"]
NAMES = [stem + suffix for suffix in SUFFIXES for stem in STEMS]
TARGETS = np.repeat([0, 1, 3], len(STEMS))
UNSEEN_NAMES = ["Zuz" + suffix for suffix in SUFFIXES]
EDGE_CASE_NAMES = ["", "王芳", "a\nb", "__label__1", "</s>", "\ud800"]


def split_into_bigrams(names):
    return [[name[start : start + 2] for start in range(len(name))] for name in names]


@pytest.fixture(params=create_baselines(split_into_bigrams)[1:], ids=lambda baseline: baseline.name)
def baseline(request):
    return pickle.loads(pickle.dumps(request.param))


def test_baseline_fits_and_predicts_column_for_every_label(baseline):
    probabilities = baseline.fit(NAMES, TARGETS, label_count=5).predict_proba(
        UNSEEN_NAMES + EDGE_CASE_NAMES
    )

    assert probabilities.shape == (len(UNSEEN_NAMES + EDGE_CASE_NAMES), 5)
    assert probabilities[:3].argmax(axis=1).tolist() == [0, 1, 3]
    assert probabilities[:3].max(axis=1).min() > 0.5
    assert not probabilities[:, [2, 4]].any()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)


def test_baseline_predictions_survive_pickling_and_refitting(baseline):
    expected = baseline.fit(NAMES, TARGETS).predict_proba(UNSEEN_NAMES)
    pickled = pickle.dumps(baseline)

    assert baseline.measure_size_bytes() == len(pickled)
    np.testing.assert_array_equal(pickle.loads(pickled).predict_proba(UNSEEN_NAMES), expected)
    np.testing.assert_array_equal(
        baseline.fit(NAMES, TARGETS).predict_proba(UNSEEN_NAMES), expected
    )


@pytest.mark.parametrize("scale", [0.001, 1e6])
@pytest.mark.parametrize("dominant_label", [0, 1])
def test_baseline_follows_weights_of_any_scale(baseline, dominant_label, scale):
    targets = np.repeat([0, 1], len(STEMS))
    baseline.fit(STEMS * 2, targets, scale * np.where(targets == dominant_label, 9, 1))
    assert baseline.predict_proba(STEMS[:1]).argmax() == dominant_label


def test_baseline_requires_valid_names_of_two_labels(baseline):
    with pytest.raises(InputError, match="at least two labels"):
        baseline.fit(["Ann", "Bo", " "], [0, 0, 1])


@pytest.mark.parametrize("balance, expected", [(False, [0.75, 0.25]), (True, [0.5, 0.5])])
def test_majority_class_predicts_weighted_label_distribution(balance, expected):
    majority = MajorityClass("majority", balance=balance).fit(["a", "b", "c"], [0, 0, 1], [1, 2, 1])
    assert majority.predict_proba(["x"]).tolist() == [expected]


def test_linear_svm_matches_scikit_learn_pipeline():
    names = [name.lower() for name in NAMES]
    targets = np.random.default_rng(0).integers(3, size=len(names))
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 5), sublinear_tf=True)
    pipeline = make_pipeline(vectorizer, LinearSVC(C=0.5, random_state=0)).fit(names, targets)

    probabilities = LinearSvm("svm").fit(names, targets).predict_proba(names)

    np.testing.assert_array_equal(probabilities.argmax(axis=1), pipeline.predict(names))
