"""Entire jobs in this process, without a SavedModel. test_crash_recovery uses real processes."""

import csv
import itertools
import json
import time
from dataclasses import replace

import numpy as np
import pytest

import kerasnames
from kerasnames.errors import InputError
from kerasnames.jobs.store import open_job_store
from kerasnames.jobs.workers import InProcessWorker
from kerasnames.models.settings import DEFAULTS, Settings
from kerasnames.text.deduplication import compute_legacy_group_ids
from kerasnames.training.job_migrations import omit_pretrained
from kerasnames.training.trainer import Trainer
from kerasnames.tuning.job import TuningJob
from kerasnames.tuning.space import Space

pytestmark = pytest.mark.usefixtures(
    "fixed_batch_shape", "single_validation_split", "in_process_training"
)
SPACE = {"dropout": [0.0, 0.2, 0.4], "optimizer": ["adam", "sgd"], "embedding_size": [4, 6, 8]}
# The baseline gets the first learning rate, which is nearer to SGD's default, and learns nothing.
POOR_BASELINE_SPACE = {
    "token_dropout": 0.0,
    "pretrained": False,
    "ngrams": False,
    "optimizer": "sgd",
    "learning_rate": [1e-6, 2.0],
}


@pytest.fixture
def run_tuning(labelled_rows, tiny_settings, tmp_path):
    def tune(space=SPACE | {"pretrained": False}, data=labelled_rows, out="model", **options):
        return kerasnames.tune(data, out=tmp_path / out, space=tiny_settings | space, **options)

    return tune


@pytest.fixture
def fake_clock(monkeypatch):
    """Freeze `time.monotonic`, and advance it by 100 seconds whenever a trial finishes."""
    now, finish_trial = [time.monotonic()], TuningJob.finish_trial

    def finish_trial_slowly(job, trial):
        finish_trial(job, trial)
        now[0] += 100

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(TuningJob, "finish_trial", finish_trial_slowly)


def summarise_trials(result):
    return [(trial.trial_id, trial.values, trial.score) for trial in result.trials]


def assert_same_model(model, expected):
    assert model.settings == expected.settings
    np.testing.assert_equal(*([b.serialize() for b in m.branches] for m in (model, expected)))
    np.testing.assert_equal(model.scaling, expected.scaling)


@pytest.mark.parametrize(
    ("strategy", "trial_count"), [("random", 6), ("grid", 6), ("hyperband", 12), ("bayesian", 10)]
)
def test_tune_resumes_without_repeating_trials(run_tuning, monkeypatch, strategy, trial_count):
    finish_trial, finished_ids = TuningJob.finish_trial, []

    def finish_trial_and_interrupt(job, trial):
        finish_trial(job, trial)
        finished_ids.append(trial.trial_id)
        if len(finished_ids) in (2, trial_count - 2):
            raise KeyboardInterrupt

    monkeypatch.setattr(TuningJob, "finish_trial", finish_trial_and_interrupt)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run_tuning(strategy=strategy, trials=trial_count)
    resumed = run_tuning(strategy=strategy, trials=trial_count)

    assert sorted(finished_ids) == [f"{index:04}" for index in range(trial_count)]
    assert resumed.ended_because == f"it reached {trial_count} trials"
    if strategy != "bayesian":
        uninterrupted = run_tuning(strategy=strategy, trials=trial_count, out="other")
        assert summarise_trials(resumed) == summarise_trials(uninterrupted)


def test_hyperband_resumes_from_checkpoints_and_prunes_them(run_tuning):
    result = run_tuning(strategy="hyperband", trials=6)
    trials_by_id = {trial.trial_id: trial for trial in result.trials}
    promoted = [trial for trial in result.trials if trial.parent_id]

    assert promoted and result.leaderboard[0].is_fully_trained
    for trial in promoted:
        assert trial.epochs_run == 3
        assert trial.history[:1] == trials_by_id[trial.parent_id].history
    checkpoint_ids = {path.name[:4] for path in result.folder.glob("jobs/*/checkpoints/*")}
    assert checkpoint_ids.isdisjoint(trial.parent_id for trial in promoted)


def test_more_trials_extend_job_without_overwriting_version(run_tuning):
    first, repeated, extended = (run_tuning(trials=count) for count in (2, 2, 3))

    assert repeated.version == first.version != extended.version
    assert first.version.exists()
    assert summarise_trials(extended)[:2] == summarise_trials(first)
    with (extended.folder / "trials.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["score"]) for row in rows] == [trial.score for trial in extended.trials]
    assert " ".join(rows[0]).startswith(
        "trial status score loss epochs_run finished_at parent error"
    )
    assert "dropout" in rows[0]
    assert "Held-out accuracy" in (extended.folder / "report.html").read_text("utf-8")


def test_changed_data_or_space_starts_new_job_and_deletes_nothing(run_tuning, labelled_rows):
    relabelled = replace(labelled_rows, labels=["Polish", *labelled_rows.labels[1:]])
    results = [
        run_tuning(trials=2),
        run_tuning({"dropout": [0.1, 0.3]}, trials=1),
        run_tuning(data=relabelled, trials=1),
    ]

    assert [len(result.trials) for result in results] == [2, 1, 1]
    assert len(list(results[0].folder.glob("jobs/*/trials/*.json"))) == 4
    assert summarise_trials(run_tuning(trials=2)) == summarise_trials(results[0])


def test_grid_on_folds_has_same_losses_in_model_batches(run_tuning):
    space = {"dropout": [0.0, 0.4], "optimizer": ["adam", "sgd"]}
    sequential = run_tuning(space, strategy="grid", folds=2)
    batched = run_tuning(space, strategy="grid", folds=2, cohort=4, out="other")

    tried = {
        (trial.settings["dropout"], trial.settings["optimizer"]) for trial in sequential.trials
    }
    assert tried == set(itertools.product(*space.values()))
    assert sequential.ended_because == "every combination in the space was tried"
    losses = ([trial.loss for trial in result.trials] for result in (sequential, batched))
    np.testing.assert_allclose(*losses, rtol=1e-3)


def test_diverged_trial_is_recorded_and_never_selected(run_tuning):
    result = run_tuning({"learning_rate": [1e30, 1e31, 1e32, 0.01]}, strategy="grid")

    assert [trial.status for trial in result.trials] == ["failed"] * 3 + ["completed"]
    assert result.model.settings.learning_rate == 0.01
    with pytest.raises(InputError, match=r"Every trial failed.*NaN"):
        run_tuning({"learning_rate": [1e30, 1e31]}, strategy="grid")


def test_search_of_poor_settings_publishes_model_of_train(
    run_tuning, labelled_rows, tiny_settings, tmp_path
):
    result = run_tuning({"learning_rate": [1e-8, 1e-7, 0.02]}, strategy="grid", trials=2)
    trained = kerasnames.train(labelled_rows, out=tmp_path / "trained", **tiny_settings)

    assert result.leaderboard[0].settings["learning_rate"] < 1e-6
    assert result.against_defaults.kept == "defaults"
    assert_same_model(result.model, trained.model)
    assert "Kept the default settings" in (result.folder / "report.html").read_text("utf-8")


def test_default_search_that_keeps_baseline_adds_no_members(
    labelled_rows, tiny_settings, tmp_path, monkeypatch
):
    monkeypatch.setattr("kerasnames.tuning.model_selection._MIN_COMPARISON_NAMES", 10**6)
    monkeypatch.setattr("kerasnames.training.defaults._DEFAULTS_BY_SIZE", [(10**6, tiny_settings)])
    result = kerasnames.tune(labelled_rows, out=tmp_path, trials=1, embedding_size=8)

    assert_same_model(result.model, kerasnames.train(labelled_rows, out=tmp_path / "trained").model)


def test_tune_keeps_baseline_when_refit_exceeds_deadline(run_tuning, monkeypatch):
    fit, fitted_models = Trainer.fit, []

    def expire_after_baseline(trainer, scheduler, settings, options):
        options = replace(options, deadline=0) if fitted_models else options
        fitted_models.append(fit(trainer, scheduler, settings, options))
        return fitted_models[-1]

    monkeypatch.setattr(Trainer, "fit", expire_after_baseline)
    result = run_tuning(POOR_BASELINE_SPACE, strategy="grid", budget="1h")

    assert result.against_defaults.kept == "defaults"
    assert "exceeded the budget" in result.against_defaults.reason
    assert not result.model.metadata.is_schedule_compressed
    assert_same_model(result.model, *fitted_models)


def test_significantly_better_trial_is_published_and_result_is_stored(run_tuning):
    result, repeated = (run_tuning(POOR_BASELINE_SPACE, strategy="grid") for _ in range(2))

    assert result.model.settings == result.leaderboard[0].model_settings
    assert result.model.settings.learning_rate == 2.0
    assert result.against_defaults.kept == "tuned" and result.against_defaults.difference > 0
    assert repeated.against_defaults == result.against_defaults


def test_budget_that_ends_mid_search_leaves_time_for_candidate_and_resumes(run_tuning, fake_clock):
    space = POOR_BASELINE_SPACE | {"dropout": [0.25, 0.1, 0.0, 0.4, 0.5]}
    budget_seconds = 330  # the third trial ends at 300 s, and the fourth would at 400 s
    stopped = run_tuning(space, strategy="grid", budget=budget_seconds, trials=10)
    resumed = run_tuning(space, strategy="grid", budget=2000, trials=10)

    assert stopped.ended_because == "the time budget was exhausted"
    assert 3 <= len(stopped.trials) < 10 and not stopped.model.metadata.is_schedule_compressed
    assert summarise_trials(resumed)[: len(stopped.trials)] == summarise_trials(stopped)
    assert len(resumed.trials) == 10 and resumed.against_defaults.kept == "tuned"


def test_budget_too_small_for_any_trial_still_publishes_model(run_tuning):
    result = run_tuning(budget=0.001)

    assert (result.trials, result.ended_because) == ([], "the time budget was exhausted")
    assert result.model.metadata.is_schedule_compressed
    assert result.predictor.predict(["Kowalski"]).tolist() == ["Polish"]


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        ({"dropout": [0.5, 0.2, 0.0]}, {"dropout": 0.2}),
        ({"units": {"min": 8, "max": 64}}, {"units": 64}),
        ({"tokenizer": ["bpe", "char"], "ngrams": [False, True]}, {}),
        (
            {"optimizer": ["sgd", "adagrad"], "learning_rate": {"min": 0.001, "max": 1.0}},
            {"optimizer": "sgd", "learning_rate": 0.5},
        ),
    ],
)
def test_baseline_settings_are_nearest_to_defaults_within_space(tmp_path, space, expected):
    with open_job_store(tmp_path, {}) as store:
        job = TuningJob(store, Space.from_definition(space, {}), DEFAULTS)

        assert job.get_baseline_settings() == Settings.from_dict(expected)


def test_tokenizer_is_searched_and_logged_for_tensorboard(run_tuning):
    from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

    space = {"tokenizer": ["char", "bpe"], "vocab_size": 150}
    result = run_tuning(space, strategy="grid", tensorboard=True)
    log_paths = sorted(result.folder.glob("tensorboard/*/*/events*"))
    events = EventFileLoader(str(log_paths[1])).Load()
    tags = {value.tag for event in events for value in event.summary.value}

    assert [trial.status for trial in result.trials] == ["completed"] * 2
    assert {"_hparams_/session_start_info", "validation_score"} <= tags


def test_large_data_is_fitted_on_several_threads_and_searched_on_one(run_tuning, monkeypatch):
    thread_counts = []

    def start_worker(shared_data, thread_count, environment):
        thread_counts.append(thread_count)
        return InProcessWorker(shared_data)

    monkeypatch.setattr("kerasnames.datasets.splits.Splits.is_large", True)
    monkeypatch.setattr("kerasnames.jobs.pool.cpu_count", lambda: 6)
    monkeypatch.setattr("kerasnames.jobs.pool._HOST_BYTES_PER_WORKER", 1)
    monkeypatch.setattr("kerasnames.jobs.pool.SubprocessWorker", start_worker)
    result = run_tuning(trials=1)

    assert thread_counts == [3] * 4 + [1] * 6
    assert result.predictor.predict(["Kowalski"]).tolist() == ["Polish"]


def test_tune_refuses_locked_newer_and_corrupt_job(run_tuning, tmp_path):
    state_path = next(run_tuning(trials=1).folder.glob("jobs/*/job.json"))
    with (
        open_job_store(tmp_path / "model" / "tuning", {}),
        pytest.raises(InputError, match="Another process"),
    ):
        run_tuning(trials=1)
    state_path.write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="Upgrade kerasnames"):
        run_tuning(trials=1)
    state_path.write_text("")
    with pytest.raises(InputError, match="is corrupt"):
        run_tuning(trials=1)


def test_hypermodel_runs_in_keras_tuner(labelled_rows, tmp_path):
    import keras_tuner

    names, labels = labelled_rows.names, labelled_rows.labels
    settings = {"units": 8, "epochs": 4, "batch_size": 32, "bidirectional": False}
    space = {"optimizer": ["adamw", "rmsprop"]}
    hypermodel = kerasnames.NameHyperModel(names, labels, space, **settings)
    tuner = keras_tuner.RandomSearch(hypermodel, "val_accuracy", 1, seed=1, directory=tmp_path)
    tuner.search(names[::2], labels[::2], validation_data=(names[1::2], labels[1::2]), verbose=0)
    ids = hypermodel.encode(names[1::2], tuner.get_best_hyperparameters()[0])
    predictions = hypermodel.classes_[np.argmax(tuner.get_best_models()[0](ids), 1)]

    best_score = tuner.oracle.get_best_trials()[0].score
    assert np.mean(predictions == labels[1::2]) == pytest.approx(best_score)


def test_job_of_release_0_1_keeps_its_split(run_tuning, labelled_rows, monkeypatch):
    # These are short enough to share compiled functions.
    surnames = [name[:10] for name in labelled_rows.names]
    names = [f"Jo {name}" for name in surnames] + [f"{name}, Jo" for name in surnames]
    data = replace(
        labelled_rows, names=names, labels=labelled_rows.labels * 2, weights=np.ones(len(names))
    )
    with monkeypatch.context() as release_0_1:
        release_0_1.setattr(
            "kerasnames.datasets.examples.compute_group_ids", compute_legacy_group_ids
        )
        release_0_1.setattr(
            "kerasnames.training.job_migrations.open_job_store",
            lambda root, identity: open_job_store(root, omit_pretrained(identity)),
        )
        started = run_tuning(data=data, trials=1)
    resumed = run_tuning(SPACE, data=data, trials=2)
    new = run_tuning(data=data, trials=1, out="new")

    assert summarise_trials(resumed)[:1] == summarise_trials(started) != summarise_trials(new)
    assert len(list(resumed.folder.glob("jobs/*"))) == 1
    assert not resumed.model.settings.pretrained
    assert run_tuning(data=data, trials=1, pretrained=True).model.settings.pretrained
    assert len(list(resumed.folder.glob("jobs/*"))) == 2


def test_unrelated_labels_become_next_version_only_with_new_labels(run_tuning):
    run_tuning(trials=1)
    related = {"German": "german", "Polish": "Polish", "Japanese": "x", "Vietnamese": "y"}
    assert run_tuning(trials=1, relabel=related).version.name == "unexported-2"
    unrelated = {"German": "a", "Polish": "b", "Japanese": "c"}
    with pytest.raises(InputError, match=r"only 0 of .*4.*--new-labels"):
        run_tuning(trials=1, relabel=unrelated)

    assert run_tuning(trials=1, relabel=unrelated, new_labels=True).version.name == "unexported-3"


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_partial_relabel_map_need_not_match_validation_data(run_tuning, labelled_rows):
    validation = replace(labelled_rows, names=["Zzyski"], labels=["Polish"], weights=np.ones(1))
    result = run_tuning(trials=1, relabel={"German": "Germanic"}, validation=validation)

    assert "Germanic" in result.model.classes
