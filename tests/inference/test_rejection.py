"""Every command and API follows the definition of a reject label in `models.rejection`."""

import json
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import kerasnames
from kerasnames.api import publishing
from kerasnames.bundle.bloom_filter import build_bloom_filter
from kerasnames.bundle.card import render_model_card
from kerasnames.bundle.model import Metadata
from kerasnames.bundle.store import read_manifest, write_assets
from kerasnames.cli.explain import explain
from kerasnames.cli.info import info
from kerasnames.comparison import scoring
from kerasnames.comparison.plan import ComparisonCandidate
from kerasnames.datasets.examples import Examples
from kerasnames.datasets.labelled import LabelledNames
from kerasnames.errors import InputError
from kerasnames.evaluation.metrics import paired_difference, summarise
from kerasnames.inference.predictor import Predictor, disable_rejection
from kerasnames.jobs.scheduler import Scheduler
from kerasnames.jobs.workers import InProcessWorker
from kerasnames.models.rejection import apply_reject_labels
from kerasnames.training.data import TrainingData
from kerasnames.training.summaries import compute_scores, summarise_calibration
from kerasnames.training.trainer import Trainer


@pytest.fixture(scope="module")
def rejecting_model(make_random_model, names):
    """Build a model with the classes `a` and `b` that rejects a tenth of `names` as `junk`."""
    model = make_random_model(("a", "b"), reject_labels=("junk",), bidirectional=False)
    logits = np.log(disable_rejection(Predictor(model)).predict_proba(names))
    biases = -logits.mean(0)
    logits += biases
    biases[2] -= np.quantile(logits[:, 2] - logits[:, :2].max(1), 0.9)
    scaling = model.scaling._replace(offset=model.scaling.offset + biases)
    return replace(model, scaling=scaling, bloom_filter=build_bloom_filter(["nobody"]))


@pytest.fixture(scope="module")
def class_rows(rejecting_model, names):
    """Label `names` by sampling from the model's class probabilities; no row is `junk`."""
    probabilities = disable_rejection(Predictor(rejecting_model)).predict_proba(names)
    samples = np.random.default_rng(0).random(len(names)) * probabilities[:, :2].sum(1)
    return pd.DataFrame({"name": names, "label": np.where(samples < probabilities[:, 0], "a", "b")})


@pytest.fixture(scope="module")
def calibrated_predictor(rejecting_model, class_rows):
    names, labels = class_rows["name"].tolist(), class_rows["label"].tolist()
    rows = LabelledNames(names, labels, np.ones(len(names)), "names")
    examples = Examples.from_rows(rows, rejecting_model.labels)
    probabilities = disable_rejection(Predictor(rejecting_model)).predict_proba(examples.names)
    calibration = summarise_calibration(probabilities, examples, reject_count=1)
    return Predictor(replace(rejecting_model, metadata=Metadata(calibration=calibration)))


def test_apply_reject_labels_rejects_by_top_label_and_normalises_other_rows():
    probabilities = np.array([[0.3, 0.3, 0.4], [0.6, 0.2, 0.2], [0.4, 0.2, 0.4], [0, 0, 0]])
    rejection = apply_reject_labels(probabilities, reject_count=1)

    assert rejection.is_rejected.tolist() == [True, False, False, False]
    expected = [[0, 0], [0.75, 0.25], [2 / 3, 1 / 3], [0, 0]]
    np.testing.assert_allclose(rejection.class_probabilities, expected)


def test_summarise_scores_reject_labels_row_by_row():
    probabilities = np.array(
        [[0.6, 0.2, 0.2], [0.3, 0.1, 0.6], [0.1, 0.8, 0.1], [0.1, 0.1, 0.8], [0.5, 0.3, 0.2]]
    )
    scores = summarise(probabilities, [0, 0, 1, 2, 2], None, ["a", "b", "junk"], reject_count=1)

    assert scores["accuracy"] == scores["top_2"] == pytest.approx(3 / 5)
    assert scores["unanswered_rows"] == 1
    assert scores["balanced_accuracy"] == pytest.approx((0.5 + 1) / 2)
    assert scores["macro_f1"] == pytest.approx((0.5 + 1) / 2)
    assert scores["log_loss"] == pytest.approx(-np.log([0.6, 0.3, 0.8, 0.8, 0.2]).mean())
    assert scores["ece"] == pytest.approx((0.25 + 1 / 9 + 0.625) / 5)
    assert [entry["recall"] for entry in scores["per_class"]] == pytest.approx([0.5, 1, 0.5])


def test_held_out_score_excludes_untested_reject_label_from_class_means():
    labels = ("a", "b", "junk")
    examples = Examples(["ann", "bo"], np.arange(2), np.ones(2), np.arange(2), labels)
    scores = compute_scores(np.eye(3)[:2], examples, reject_count=1)

    assert (scores["balanced_accuracy"], scores["macro_f1"]) == (1, 1)
    assert scores["untested_labels"] == []


def test_paired_scores_exclude_reject_labels_from_balanced_accuracy():
    targets, labels = np.arange(3), ("a", "b", "junk")
    perfect, never_rejecting = np.eye(3), np.eye(3)[[0, 1, 1]]
    difference = paired_difference(
        perfect, never_rejecting, targets, metric="balanced_accuracy", reject_count=1
    )
    examples = Examples(["ann", "bo", "x"], targets, np.ones(3), targets, labels)
    scorer = scoring.Scorer(
        [examples], np.ones(3, bool), seed_count=1, balance=True, reject_count=1
    )
    measurements = SimpleNamespace(**dict.fromkeys(scoring._AVERAGED_MEASUREMENTS))
    outcome = SimpleNamespace(probabilities=never_rejecting[None], measurements=measurements)
    row = scorer._score_candidate(ComparisonCandidate("baseline", "baseline"), [outcome])

    assert difference["difference"] == 0
    assert (row["accuracy"], row["balanced_accuracy"]) == pytest.approx((2 / 3, 1))


@pytest.mark.parametrize("is_rejected", [True, False])
def test_evaluate_scores_barely_change_with_one_reject_row(
    rejecting_model, class_rows, is_rejected
):
    predictor = Predictor(rejecting_model)
    statuses = predictor.predict_with_status(class_rows["name"])[1]
    reject_row = class_rows[(statuses == "junk") == is_rejected][:1].assign(label="junk")
    before = kerasnames.evaluate(predictor, class_rows)
    after = kerasnames.evaluate(predictor, pd.concat([class_rows, reject_row]))

    for key in ("accuracy", "top_2", "balanced_accuracy", "macro_f1", "log_loss", "ece", "roc_auc"):
        assert after[key] == pytest.approx(before[key], abs=0.002), key
    for result in (before, after):
        assert (result["labels"], result["reject_labels"]) == (["a", "b"], ["junk"])
        assert result["unanswered_rows"] == (statuses == "junk").sum() == 200
        assert "200 rows with no prediction (junk: 200)" in " ".join(result["notes"])
    predictions = predictor.predict(class_rows["name"])
    assert before["accuracy"] == pytest.approx((predictions == class_rows["label"]).mean())


def test_evaluate_accepts_data_with_only_reject_rows(rejecting_model, class_rows, tmp_path):
    predictor, rows = Predictor(rejecting_model), class_rows.assign(label="junk")
    result = kerasnames.evaluate(predictor, rows, against=predictor, report=tmp_path / "r.html")

    assert result["accuracy"] == pytest.approx(0.1)
    assert result["balanced_accuracy"] is None
    json.dumps(result, allow_nan=False)


@pytest.mark.parametrize("coverage", [0.9, 0.99])
@pytest.mark.parametrize("prior", [None, {"a": 1, "b": 1}])
def test_label_sets_reach_coverage_over_rejected_names_too(
    calibrated_predictor, class_rows, coverage, prior
):
    result = calibrated_predictor.classify(class_rows["name"], coverage=coverage, prior=prior)
    label_sets = result["label_set"]

    assert np.mean(list(map(tuple.__contains__, label_sets, class_rows["label"]))) >= coverage


def test_prediction_options_do_not_change_which_names_are_rejected(calibrated_predictor, names):
    options = {"top_k": 3, "threshold": 0.9, "coverage": 0.9, "prior": {"a": 1, "b": 0}}
    result = calibrated_predictor.classify(names, **options)
    is_rejected = calibrated_predictor.predict_with_status(names)[1] == "junk"

    assert ((result["status"] == "junk") == is_rejected).all()
    assert "prediction_3" not in result and "junk" not in set(result["prediction_2"])
    assert set(result["label_set"][is_rejected]) == {("a",)}
    with pytest.raises(InputError, match="lists the reject label 'junk'"):
        calibrated_predictor.classify(names, prior={"a": 1, "b": 1, "junk": 1})


def test_explain_matches_classify(rejecting_model, names):
    predictor, names = Predictor(rejecting_model), names[::20]
    rows = predictor.classify(names, top_k=2).itertuples()

    for explanation, row in zip(predictor.explain(names), rows, strict=True):
        probabilities = explanation["probability"], explanation["runner_up_probability"]
        assert explanation["status"] == row.status
        assert sum(probabilities) <= 1 + 1e-5
        if row.status == "ok":
            assert explanation["runner_up"] == row.prediction_2
            assert probabilities == pytest.approx((row.probability, row.probability_2), abs=1e-4)


def test_explain_command_prints_probabilities_of_predict(capsys):
    name = "O'Brien-Smith Jr., PhD"
    row = kerasnames.load("gender").classify([name], top_k=2).iloc[0]
    explain("gender", [name, "J. K."])
    output = capsys.readouterr().out

    assert f"{row.probability:.0%}, then {row.prediction_2} {row.probability_2:.0%}" in output
    assert "J. K.: rejected as initials_only" in output


def test_keras_round_trips_preserve_rejection_and_accuracy(
    rejecting_model, class_rows, monkeypatch, tmp_path
):
    monkeypatch.setattr(publishing, "export", lambda model, directory, repository: directory)
    predictor = Predictor(rejecting_model)
    expected = kerasnames.evaluate(predictor, class_rows)
    for _ in range(3):
        result = kerasnames.from_keras(
            predictor.to_keras(), class_rows, train=class_rows[:1], out=tmp_path
        )
        predictor = result.predictor
    actual = kerasnames.evaluate(predictor, class_rows)

    assert result.model.reject_labels == ("junk",)
    assert actual["unanswered_rows"] == pytest.approx(expected["unanswered_rows"], abs=2)
    assert actual["accuracy"] == pytest.approx(expected["accuracy"], abs=0.002)
    assert result.scores["balanced_accuracy"] == pytest.approx(expected["accuracy"], abs=0.03)


def test_from_keras_records_the_models_prior_when_data_has_another(
    rejecting_model, class_rows, monkeypatch, tmp_path
):
    monkeypatch.setattr(publishing, "export", lambda model, directory, repository: directory)
    skewed_rows = class_rows[(class_rows["label"] == "a") | (class_rows.index % 4 == 0)]
    result = kerasnames.from_keras(Predictor(rejecting_model).to_keras(), skewed_rows, out=tmp_path)

    assert result.model.metadata.calibration.prior == pytest.approx([0.5, 0.5], abs=0.08)


@pytest.fixture
def base_model_path(make_random_model, tmp_path):
    model = make_random_model(("Japanese", "Polish"), reject_labels=("GERMAN", "junk"))
    write_assets(replace(model, bloom_filter=build_bloom_filter(["nobody"])), tmp_path / "base")
    return tmp_path / "base"


def test_train_from_inherits_reject_labels_that_the_data_has(labelled_rows, base_model_path):
    data = TrainingData.from_rows(labelled_rows, from_model=base_model_path)
    extended = TrainingData.from_rows(
        labelled_rows, from_model=base_model_path, reject_labels=["Polish"]
    )

    assert (data.classes, data.reject_labels) == (("Japanese", "Polish", "Vietnamese"), ("German",))
    assert "will not reject names as 'junk'" in " ".join(data.notes)
    assert extended.reject_labels == ("German", "Polish")


def test_name_classifier_predicts_inherited_reject_label_and_saves_it_as_status(
    labelled_rows, base_model_path, make_random_model, monkeypatch, tmp_path
):
    def build_model(trainer, scheduler, settings):
        model = make_random_model(trainer.data.classes, reject_labels=trainer.data.reject_labels)
        model.scaling.offset[-1] = 50  # the model rejects every name
        return model

    monkeypatch.setattr(Trainer, "fit", build_model)
    classifier = kerasnames.NameClassifier(from_model=base_model_path)
    classifier.fit(labelled_rows.names, labelled_rows.labels)

    assert classifier.predict(["Schmidt"]).tolist() == ["German"]
    assert classifier.predict_proba(["Schmidt"])[0] == pytest.approx([1, 0, 0, 0])
    assert classifier.predictor_.predict_with_status(["Schmidt"])[1].tolist() == ["German"]
    write_assets(make_random_model(("German", "Dutch")), tmp_path / "served" / "1")
    with pytest.raises(InputError, match="would keep only 0 of those 2"):
        classifier.save(tmp_path / "served")


def test_info_excludes_untested_reject_labels_from_stored_class_means(capsys):
    info("gender", as_json=True)
    result = json.loads(capsys.readouterr().out)
    scores = result["scores"]
    low, high = scores["balanced_accuracy_interval"]

    assert result["reject_labels"] == ["initials_only", "not_a_name"]
    for key, per_class_key in (("balanced_accuracy", "recall"), ("macro_f1", "f1")):
        expected = np.mean([entry[per_class_key] for entry in scores["per_class"][:2]])
        assert scores[key] == pytest.approx(expected)
    assert low < scores["balanced_accuracy"] < high < low + 0.03
    assert scores == kerasnames.load("gender").model.metadata.scores


@pytest.fixture(scope="module")
def trained_predictor(labelled_rows, tiny_settings, fixed_batch_shape):
    """Train a model whose reject label is German."""
    data = TrainingData.from_rows(labelled_rows, reject_labels=["german"])
    with closing(Scheduler([InProcessWorker(data.splits)], data.splits)) as scheduler:
        return Predictor(Trainer(data).fit(scheduler, data.resolve_settings(tiny_settings)))


def test_reject_label_is_status_exactly_where_it_is_most_probable(trained_predictor, labelled_rows):
    names = [*labelled_rows.names, "123"]
    top_labels = Predictor(replace(trained_predictor.model, reject_labels=())).predict(names)
    result, row_sums = (
        trained_predictor.classify(names),
        trained_predictor.predict_proba(names).sum(1),
    )

    assert trained_predictor.classes_.tolist() == ["Japanese", "Polish", "Vietnamese"]
    assert ((result["status"] == "German") == (top_labels == "German")).all()
    assert (result["prediction"] == np.where(top_labels == "German", "", top_labels)).all()
    np.testing.assert_allclose(row_sums, result["status"] == "ok", atol=1e-5)


def test_reject_label_is_stored_separately_from_classes(trained_predictor, tmp_path):
    write_assets(trained_predictor.model, tmp_path)

    assert read_manifest(tmp_path)["labels"] == trained_predictor.classes_.tolist()
    assert kerasnames.load(tmp_path).predict_with_status(["Schmidt"])[1].tolist() == ["German"]
    assert "gets German has no prediction" in render_model_card(trained_predictor.model)


def test_shares_prior_and_explain_respect_reject_label(trained_predictor, surnames):
    names = surnames["German"] + surnames["Polish"]
    shares = trained_predictor.shares(names)
    options = {"coverage": 0.9, "prior": {"Polish": 1, "*": 1}, "top_k": 4}

    assert set(shares["label"]) == set(trained_predictor.classes_) and shares["share"][0] > 0.9
    assert shares["answered"][0] < 0.6 * len(names)
    assert trained_predictor.classify(["Schmidt"], **options)["label_set"][0] == tuple(
        trained_predictor.classes_
    )
    assert trained_predictor.explain(["Schmidt"])[0]["status"] == "German"


def test_evaluate_counts_rejected_row_as_correct_only_if_labelled_as_rejected(trained_predictor):
    rows = pd.DataFrame({"name": ["Schmidt", "Kowalski"], "label": ["German", "Polish"]})
    with_reject_row = kerasnames.evaluate(trained_predictor, rows)
    without_reject_row = kerasnames.evaluate(trained_predictor, rows.assign(label="Polish"))

    assert (with_reject_row["accuracy"], with_reject_row["unanswered_rows"]) == (1, 0)
    assert (without_reject_row["accuracy"], without_reject_row["unanswered_rows"]) == (0.5, 1)
    assert with_reject_row["statuses"] == without_reject_row["statuses"] == {"German": 1, "ok": 1}


def test_classify_supports_single_class_with_reject_label(make_random_model):
    predictor = Predictor(replace(make_random_model(("name", "junk")), reject_labels=("junk",)))
    result = predictor.classify(["Nowak", "Ng", "Müller", "xq zzz"], top_k=2)

    assert result["probability"].tolist() == (result["status"] == "ok").tolist()


@pytest.mark.parametrize(
    ("reject_labels", "message"),
    [
        (["Dutch"], "is 'Dutch', which no name has"),
        (["German", "Japanese", "ok", "Vietnamese"], "Every label is a reject label"),
        (["ok"], "The status 'ok' is reserved"),
    ],
)
def test_training_data_raises_on_invalid_reject_label(labelled_rows, reject_labels, message):
    rows = replace(
        labelled_rows, labels=[label.replace("Polish", "ok") for label in labelled_rows.labels]
    )

    with pytest.raises(InputError, match=message):
        TrainingData.from_rows(rows, reject_labels=reject_labels)


def test_train_treats_rejecting_most_existing_labels_as_label_change(
    make_random_model, labelled_rows, tmp_path
):
    labels = sorted(set(labelled_rows.labels))
    write_assets(make_random_model(labels), tmp_path / "1")

    with pytest.raises(InputError, match="would keep only 1 of those 4"):
        kerasnames.train(labelled_rows, out=tmp_path, reject_label=labels[1:])
