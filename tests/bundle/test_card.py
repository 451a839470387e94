from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from kerasnames.bundle.card import escape_markdown, render_model_card
from kerasnames.bundle.model import CalibrationSummary, CardText, DataSummary, Metadata
from kerasnames.evaluation.metrics import summarise

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def build_metadata_fields(labels):
    """Return Metadata fields. Label 0 has recall 1, label 1 recall 0, label 2 no test names."""
    scores = summarise(np.tile([0.7, 0.2, 0.1], (8, 1)), [0] * 6 + [1] * 2, None, labels)
    base_data = DataSummary("nana-train", "NaNa (Apache-2.0).", "def456", 9, 8, [4, 4])
    return {
        "data": DataSummary(
            "customers",
            "Our own list.",
            "abc123",
            1500,
            1210,
            [1000, 200, 10],
            {"name": "Kunde", "label": "Land"},
            base_data,
        ),
        "scores": scores | {"per_script": [{"script": "Latin", "rows": 8, "accuracy": 0.75}]},
        "calibration": CalibrationSummary(180, [], [], 0.001),
        "libraries": {"keras": "3.12.0"},
        "seed": 7,
        "is_refit": True,
        "is_schedule_compressed": True,
    }


def test_model_card_reports_data_scores_calibration_and_limitations(tiny_model):
    card = render_model_card(
        replace(tiny_model, metadata=Metadata(**build_metadata_fields(tiny_model.labels)))
    )
    for expected_text in (
        "Trained on customers; 1,500 rows; 1,210 distinct names. Our own list.",
        "Trained on nana-train; 9 rows; 8 distinct names. NaNa (Apache-2.0).",
        "The columns read were 'Kunde' as the name, 'Land' as the label.",
        "| Accuracy | 75.0% |",
        "| Latin | 8 | 75.0% |",
        "| German | 1,000 | 6 | 75.0% | 100.0% | 85.7% |",
        "| Polish | 10 | 0 | – | – | – |",
        "calibrated on 180 held-out names",
        "differ by 5.0%",
        "`--coverage` is approximate",
        "Fewer than 50 names each: Polish.",
        "recall is under 50%: Japanese.",
        "shortened",
        "`seed=7`",
        "keras 3.12.0",
    ):
        assert expected_text in card
    assert "Top-3" not in card  # it is always 100% with three labels


@pytest.mark.parametrize("field_name", [None, *build_metadata_fields(("a", "b", "c"))])
def test_model_card_renders_with_any_metadata_missing(tiny_model, field_name):
    metadata_fields = {
        key: value
        for key, value in build_metadata_fields(tiny_model.labels).items()
        if key == field_name
    }
    card = render_model_card(replace(tiny_model, metadata=Metadata(**metadata_fields)))
    assert "| Japanese |" in card
    assert "Never use it to decide anything about a person" in card
    assert "Frequent words can still be read from its vocabulary" in card


def test_model_card_includes_card_text(tiny_model):
    card_fields = {
        "title": "origin",
        "label_meaning": "A label is a `language`.",
        "label_descriptions": {"German": "Also Austria"},
        "limitations": ["No Welsh."],
        "tables": {"By form": [["Form", "Accuracy"], ["Surname", "80%"]]},
    }
    card = render_model_card(
        replace(
            tiny_model,
            metadata=Metadata(
                **build_metadata_fields(tiny_model.labels), card=CardText(**card_fields)
            ),
        )
    )
    assert card.startswith("# Model card: origin\n")
    for text in ("a `language`.", "| German | Also Austria |", "- No Welsh.", "| Surname | 80% |"):
        assert text in card


def test_model_card_escapes_labels_and_source(tiny_model):
    labels = ("<script>alert(1)</script>", "a | b\n# c", "![x](http://example.com) `y` *z*")
    metadata_fields = build_metadata_fields(labels)
    metadata_fields["data"] = replace(metadata_fields["data"], source="<img src=x>")
    html = MARKDOWN.render(
        render_model_card(replace(tiny_model, labels=labels, metadata=Metadata(**metadata_fields)))
    )
    assert "<td>a | b # c</td>" in html
    assert "<td>![x](http://example.com) `y` *z*</td>" in html
    assert "<script" not in html and "<img" not in html


@given(st.text("ab1 \n\\`*_[]()<>|&;~#!:/.-=", min_size=1))
def test_escape_markdown_renders_literal_text_in_table_cell(text):
    cell = MARKDOWN.parse(f"| {escape_markdown(text)} |\n| --- |")[4]
    assert {token.type for token in cell.children} <= {"text"}
    assert "".join(token.content for token in cell.children) == " ".join(text.split())


def test_model_card_escapes_control_characters(tiny_model):
    card = render_model_card(replace(tiny_model, labels=("a\x1b[31m", "b\x00", "c\u202e")))

    assert card.replace("\n", "").isprintable()
    assert r"<td>a\x1b[31m</td>" in MARKDOWN.render(card)
