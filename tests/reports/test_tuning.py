import re
import subprocess
import sys
from html import escape

import numpy as np
import pytest

from kerasnames.reports.tuning import render_trials_page
from kerasnames.tuning.trial import Trial

SEARCHED_NAMES = ["optimizer", "learning_rate", "dropout", "bidirectional"]


def make_trial(trial_index, score, **overrides):
    history = [
        {"epoch": epoch, "loss": 1 / epoch, "validation_loss": 2 / epoch, "validation_score": score}
        for epoch in (1, 2, 3)
    ]
    settings = {
        "optimizer": ["adam", "sgd"][trial_index % 2],
        "learning_rate": 1e-4 * (trial_index + 1),
        "dropout": trial_index % 3 / 10,
        "bidirectional": trial_index % 5 == 0,
    }
    stored = {
        "trial": f"t{trial_index}",
        "values": {},
        "origin": trial_index,
        "status": "failed" if score is None else "completed",
        "score": score,
        "loss": None if score is None else 1 - score,
        "epochs_run": 3,
        "is_whole": True,
        "finished_at": "2026-01-01T00:00:00",
        "elapsed": 2.0 * trial_index,
        "settings": settings,
        "history": history,
        "error": "out of memory" if score is None else None,
    }
    return Trial.from_json(stored | overrides)


def render_page(trials, title="job", properties=None, selection_summary=""):
    html = render_trials_page(
        trials,
        title,
        "Accuracy",
        SEARCHED_NAMES,
        properties or {},
        selection_summary=selection_summary,
    )
    assert not re.search(r"\b(nan|inf|None)\b", html)
    return html


def parse_leaderboard(text):
    return re.findall(r'<td>\d+</td><td class="text">(t\d+)</td><td>[^<]*</td><td>([^<]*)', text)


def test_leaderboard_ranks_by_loss_and_excludes_failed_trials():
    failed = [
        make_trial(3, None),
        make_trial(4, float("nan")),
        make_trial(5, 0.99, status="failed"),
    ]
    text = render_page([make_trial(0, 0.5), make_trial(1, 0.875), make_trial(2, 0.7), *failed])

    assert parse_leaderboard(text) == [("t1", "87.50%"), ("t2", "70.00%"), ("t0", "50.00%")]
    assert "3 failed" in text and "out of memory" in text
    assert re.findall("<h3>(.*)</h3>", text) == [
        "Log loss over time",
        "Log loss against learning rate",
        "Learning curves: validation score",
        "Learning curves: validation loss",
        "optimizer",
        "dropout",
        "bidirectional",
    ]


@pytest.mark.parametrize("trials", [[], [make_trial(0, None), make_trial(1, None, history=[])]])
def test_trials_page_notes_absence_of_scores(trials):
    assert "No trial finished with a score" in render_page(trials)


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"score": 0.0},
        {"history": []},
        {"history": [{"epoch": 1, "validation_loss": float("nan"), "validation_score": None}]},
        {"settings": {"learning_rate": None}},
    ],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_trials_page_renders_single_trial(overrides):
    assert len(parse_leaderboard(render_page([make_trial(0, **{"score": 1.0} | overrides)]))) == 1


def test_trials_page_lists_full_grid_but_limits_curves():
    scores = np.random.default_rng(0).random(1728)
    text = render_page([make_trial(trial_index, score) for trial_index, score in enumerate(scores)])

    assert len(parse_leaderboard(text)) == 1728
    assert text.count("<path") < 120


def test_trials_page_escapes_user_text():
    text = "<b>$x$ 田中 {{7}}"
    trials = [
        make_trial(0, 0.5, settings={"optimizer": text, "learning_rate": 0.1}, trial=text)
    ] * 2
    html = render_page(
        [*trials, make_trial(1, None, error=text)], title=text, properties={text: text}
    )

    assert escape(text) in html
    assert "<b>$" not in html


def test_tuning_report_imports_no_heavy_library():
    code = "import sys, kerasnames.reports.tuning; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"matplotlib", "pandas", "scipy", "sklearn", "tensorflow"} & set(modules)


def test_trials_page_ranks_fully_trained_trial_first():
    html = render_page([make_trial(0, 0.9, is_whole=False), make_trial(1, 0.8)])

    assert "trial t1, after" in html


def test_trials_page_explains_selection_rule_with_its_result():
    html = render_page([make_trial(0, 0.9)], selection_summary="Kept the default settings.")

    assert "Kept the default settings." in html
    assert "log loss is significantly lower" in html
