import os
import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from kerasnames.api.evaluate import evaluate, predict_labelled_names
from kerasnames.bundle.model import Metadata
from kerasnames.datasets.labelled import LabelledNames
from kerasnames.evaluation import breakdowns
from kerasnames.reports.evaluation import ConfusionMatrix

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LABELS = ['"><i id=x>$a$', "日本 & {{7*7}}"]
NAME = "<script>document.title='ran'</script>"


class PageParser(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture
def report_path(make_stub_predictor, tmp_path):
    model = make_stub_predictor(LABELS, {NAME: [0.1, 0.9], "田中": [0.3, 0.7], "Ann": [0.6, 0.4]})
    history = [{"epoch": epoch, "loss": 1 / epoch, "validation_loss": None} for epoch in (1, 2)]
    model.model = replace(model.model, metadata=Metadata(history=history))
    data = pd.DataFrame({"name": [NAME, "田中", "Ann"], "label": [*LABELS, LABELS[0]]})
    evaluate(model, data, report=tmp_path / "report.html")
    return tmp_path / "report.html"


def assert_user_text_is_escaped(html):
    page = PageParser(html)
    assert {NAME, "田中", *LABELS} <= set(page.texts)
    assert not page.tags & {"script", "link", "img"}
    assert not page.attributes & {"id", "src", "href"}


def test_evaluation_report_has_every_chart_and_is_self_contained(report_path):
    html = report_path.read_text(encoding="utf-8")

    assert_user_text_is_escaped(html)
    assert re.findall("<h3>(.*)</h3>", html) == [
        "Reliability",
        "Accuracy against coverage",
        "ROC curve",
        "Precision against recall",
        "Accuracy by name length",
        "Accuracy by vowel fraction",
        "Loss by epoch",
        "Most confident errors",
        "Least confident",
    ]
    assert "names, not people" in html


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_evaluation_report_renders_names_and_labels_as_text_in_browser(report_path, tmp_path):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync "
    flags += "--disable-background-networking --disable-component-update --dump-dom"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " --no-sandbox"
    command = [
        "chromium",
        *flags.split(),
        f"--user-data-dir={tmp_path}/profile",
        report_path.as_uri(),
    ]

    browser = subprocess.run(
        command, capture_output=True, check=True, encoding="utf-8", timeout=120
    )

    assert_user_text_is_escaped(browser.stdout)


def test_evaluation_report_handles_model_without_predictions(make_stub_predictor, tmp_path):
    data = pd.DataFrame({"name": ["123", "--", "Lee"], "label": ["a", "b", "b"]})
    evaluate(make_stub_predictor(["a", "b"], {}), data, report=tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "(no prediction)" in html
    assert not re.search(r"\bnan\b", html)


@pytest.fixture
def predictions(make_stub_predictor):
    probabilities = {
        "A": [0.9, 0.1, 0],
        "B": [0.2, 0.8, 0],
        "C": [0.1, 0.1, 0.8],
        "D": [0.3, 0.4, 0.3],
    }
    data = LabelledNames([*"AABBC?D"], [*"aaaaaab"], np.ones(7), "test")
    return predict_labelled_names(make_stub_predictor([*"abc"], probabilities), data)


def test_truncated_confusion_matrix_accounts_for_every_row(predictions):
    matrix = ConfusionMatrix(predictions).to_table(2)
    assert matrix["columns"] == ["a", "b", "(other labels)", "(no prediction)"]
    assert [cell["text"] for cell in matrix["rows"][0][1]] == ["33", "33", "17", "17"]


def test_coverage_curve_merges_ties_and_excludes_rows_without_prediction(predictions):
    coverage, accuracy = breakdowns.compute_coverage_curve(predictions)
    assert coverage * 7 == pytest.approx([2, 5, 6])
    assert accuracy == pytest.approx([1, 2 / 5, 3 / 6])


def test_reliability_curve_pairs_confidence_with_accuracy(predictions):
    np.testing.assert_allclose(
        breakdowns.compute_reliability_curve(predictions)[:, :2],
        [[0.4, 1], [0.8, 0], [0.9, 1]],
        atol=1e-6,
    )


def test_example_lists_are_sorted_and_deduplicated(predictions):
    assert [row["name"] for row in breakdowns.list_most_confident_errors(predictions)] == ["B", "C"]
    assert [row["name"] for row in breakdowns.list_least_confident(predictions)] == [*"DBCA"]
