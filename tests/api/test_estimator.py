import inspect
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

import kerasnames
from kerasnames import InputError, NameClassifier
from kerasnames.bundle.store import write_assets
from kerasnames.models.settings import SETTINGS

pytestmark = pytest.mark.usefixtures("fixed_batch_shape")


@pytest.fixture(scope="module")
def fitted_classifier(labelled_rows, tiny_settings):
    return NameClassifier(**tiny_settings).fit(labelled_rows.names, labelled_rows.labels)


def test_constructor_accepts_every_setting():
    assert set(inspect.signature(NameClassifier).parameters) == {
        *SETTINGS,
        "from_model",
        "random_state",
    }


@pytest.mark.parametrize(
    "check",
    [
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_get_params_invariance",
        "check_set_params",
        "check_estimators_unfitted",
        "check_valid_tag_types",
        "check_mixin_order",
    ],
)
def test_estimator_passes_scikit_learn_checks_without_numeric_input(check):
    assert getattr(estimator_checks, check)("NameClassifier", NameClassifier()) is None


def test_fit_is_independent_of_row_order(fitted_classifier, labelled_rows):
    reversed_classifier = clone(fitted_classifier).fit(
        labelled_rows.names[::-1], labelled_rows.labels[::-1]
    )

    for name, value in fitted_classifier.predictor_.model.network.weights.items():
        np.testing.assert_array_equal(
            value, reversed_classifier.predictor_.model.network.weights[name]
        )


def test_fit_is_accurate_and_stores_no_training_name(fitted_classifier, labelled_rows, tmp_path):
    write_assets(fitted_classifier.predictor_.model, tmp_path)
    text = "".join(
        path.read_text("utf-8", "ignore") for path in tmp_path.rglob("*.*") if path.is_file()
    )

    assert fitted_classifier.predictor_.model.metadata.scores["accuracy"] > 0.7
    assert not [
        name for name in labelled_rows.names if len(name) > 7 and name.lower() in text.lower()
    ]


def test_fit_preserves_label_type_and_order(labelled_rows, tiny_settings):
    codes = {"German": 10, "Japanese": 9, "Polish": 100, "Vietnamese": 2}
    model = NameClassifier(**tiny_settings).fit(
        pd.DataFrame({"n": labelled_rows.names}), [codes[label] for label in labelled_rows.labels]
    )

    assert model.classes_.tolist() == [2, 9, 10, 100]
    assert model.predict(np.array(["Kowalski", "Yamamoto"])).tolist() == [100, 9]
    np.testing.assert_allclose(model.predict_proba([None])[0], model.class_prior_)


def test_sample_weight_and_balance_change_prior(labelled_rows, tiny_settings, fitted_classifier):
    weights = np.where(np.array(labelled_rows.labels) == "Polish", 20, 1)
    weighted = NameClassifier(**tiny_settings).fit(
        labelled_rows.names, labelled_rows.labels, weights
    )
    balanced = NameClassifier(**tiny_settings, balance=True).fit(
        labelled_rows.names, labelled_rows.labels, weights
    )
    polish_priors = [
        classifier.predictor_.model.metadata.calibration.prior[2]
        for classifier in (fitted_classifier, weighted, balanced)
    ]

    assert polish_priors == pytest.approx([0.35, 0.91, 0.25], abs=0.06)


def test_estimator_works_in_pipeline_and_grid_search(labelled_rows, tiny_settings):
    pipeline = make_pipeline(
        FunctionTransformer(pd.Series.explode), NameClassifier(**tiny_settings)
    )
    names, is_odd_row = (
        pd.Series(labelled_rows.names),
        np.arange(len(labelled_rows.names)).reshape(-1, 1) % 2,
    )
    split = [(np.flatnonzero(is_odd_row), np.flatnonzero(1 - is_odd_row))]
    search = GridSearchCV(
        pipeline, {"nameclassifier__ngrams": [False, True]}, cv=split, refit=False
    )
    scores = search.fit(names, labelled_rows.labels).cv_results_["mean_test_score"]

    assert (
        scores[1] == cross_val_score(pipeline, names, labelled_rows.labels, cv=split)[0] > scores[0]
    )


def test_pickle_preserves_probabilities(fitted_classifier):
    restored = pickle.loads(pickle.dumps(fitted_classifier))

    np.testing.assert_array_equal(
        restored.predict_proba(["Peña"]), fitted_classifier.predict_proba(["Peña"])
    )


def test_fit_accepts_single_name_class_with_early_stopping(labelled_rows, tiny_settings):
    model = NameClassifier(**tiny_settings, patience=1).fit(
        [*labelled_rows.names, "Solo"], [*labelled_rows.labels, "rare"]
    )

    assert "rare" in model.classes_
    assert np.isfinite(model.predict_proba(["Solo"])).all()


def test_from_model_keeps_base_weights_and_architecture(fitted_classifier, labelled_rows, tmp_path):
    write_assets(fitted_classifier.predictor_.model, tmp_path)
    fine_tuned = NameClassifier(
        from_model=tmp_path, learning_rate=1e-9, epochs=1, members=1, batch_size=32
    )
    weights = fine_tuned.fit(
        labelled_rows.names, labelled_rows.labels
    ).predictor_.model.network.weights

    np.testing.assert_allclose(
        weights["recurrent_0"],
        kerasnames.load(tmp_path).model.network.weights["recurrent_0"],
        atol=1e-6,
    )
    with pytest.raises(InputError, match="units must be 8"):
        fine_tuned.set_params(units=9).fit(labelled_rows.names, labelled_rows.labels)


def test_fit_suggests_lower_learning_rate_on_divergence(labelled_rows, tiny_settings):
    with pytest.raises(InputError, match="Lower the learning rate"):
        NameClassifier(**tiny_settings, learning_rate=1e30).fit(
            labelled_rows.names, labelled_rows.labels
        )


@pytest.mark.parametrize(
    "make_random_state", [np.random.RandomState, np.random.default_rng, np.int64]
)
@pytest.mark.usefixtures("single_validation_split")
def test_random_state_accepts_numpy_types(labelled_rows, tiny_settings, make_random_state):
    first, second = (
        NameClassifier(**tiny_settings, random_state=make_random_state(3)).fit(
            labelled_rows.names, labelled_rows.labels
        )
        for _ in range(2)
    )

    assert type(first.predictor_.model.metadata.seed) is int
    np.testing.assert_array_equal(first.predict_proba(["Peña"]), second.predict_proba(["Peña"]))


def test_save_rejects_directory_with_other_labels(fitted_classifier, make_random_model, tmp_path):
    write_assets(make_random_model(("a", "b")), tmp_path / "1")
    with pytest.raises(InputError, match="new-labels"):
        fitted_classifier.save(tmp_path)


def test_predict_proba_accepts_single_column_table(fitted_classifier):
    table = pa.table({"name": ["Kowalski", None]})
    np.testing.assert_array_equal(
        fitted_classifier.predict_proba(table), fitted_classifier.predict_proba(["Kowalski", ""])
    )
