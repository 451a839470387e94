"""Render a model card in Markdown: the training data, scores, limitations and intended use."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from kerasnames.bundle.model import CardText, DataSummary, Metadata, Model
from kerasnames.formatting import (
    METRIC_NAMES,
    describe_held_out_data,
    describe_untested_labels,
    escape_control_characters,
    format_metric_value,
    format_score,
    get_reported_metrics,
)

# The characters that can start Markdown markup or an autolink.
_MARKUP_PATTERN = re.compile(r"[\\`*_\[\]<>|&~$@#!]|:(?=\S)|(?<=www)\.", re.IGNORECASE)
_OMITTED_METRICS = ("top_2", "top_4", "ece")  # "ece" is in the Calibration section
_MAX_LISTED_LABELS = 12

# The card warns about any value below these thresholds.
_MIN_NAMES_PER_LABEL = 50
_MIN_TEST_NAMES = 200
_MIN_RECALL = 0.5

_INTENDED_USE = (
    "The model describes names, not people. Use it for estimates over groups and for cleaning "
    "data. Never use it to decide anything about a person, such as a job, a loan, a price or a "
    "background check, or to record anyone's ethnicity, nationality, religion or gender."
)
_PRIVACY = (
    "The model holds no list of its training names. Frequent words can still be read from its "
    "vocabulary, and its confidence can suggest that a rare name was in the training data. "
    "Protect the model as you would protect that data."
)
_DEFAULT_LABEL_MEANING = (
    "A label means that a name resembles those which had that label in the training data."
)


def render_model_card(model: Model) -> str:
    """Return the Markdown text of MODEL_CARD.md for `model`."""
    card_text = model.metadata.card or CardText()
    limitations = (*(card_text.limitations or ()), *_list_limitations(model))
    sections = {
        "Intended use": [_INTENDED_USE],
        "Data and credits": _describe_data(model.metadata.data),
        "Scores": _describe_scores(model, card_text),
        "Labels": _describe_labels(model, card_text),
        "Calibration": _describe_calibration(model.metadata),
        "Limitations": ["\n".join(f"- {limitation}" for limitation in limitations)],
        "Privacy": [_PRIVACY],
        "Settings": _describe_settings(model),
    }
    blocks = [
        f"# Model card: {card_text.title}" if card_text.title else "# Model card",
        card_text.summary or f"Classifies a name as one of {len(model.classes):,} labels.",
    ]
    for heading, paragraphs in sections.items():
        blocks += [f"## {heading}", *filter(None, paragraphs)]
    return "\n\n".join(blocks) + "\n"


def escape_markdown(text: object) -> str:
    """Return Markdown that renders as the literal `text`, on one line, with no markup or link."""
    single_line = " ".join(str(text).split())
    return _MARKUP_PATTERN.sub(r"\\\g<0>", escape_control_characters(single_line))


def _describe_data(data: DataSummary | None) -> list[str]:
    if data is None:
        return ["The training data was not recorded."]
    source, credit = escape_markdown(data.source), escape_markdown(data.credit)
    sizes = f"{data.row_count:,} rows; {data.name_count:,} distinct names"
    paragraphs = [
        f"Trained on {source}; {sizes}. {credit}".strip(),
        f"The data's fingerprint is `{data.fingerprint}`.",
    ]
    if data.columns:
        column_roles = (
            f"{escape_markdown(repr(column_name))} as the {role}"
            for role, column_name in data.columns.items()
        )
        paragraphs.append(f"The columns read were {', '.join(column_roles)}.")
    if data.base_model_data:
        paragraphs += [
            "It was fine-tuned from a base model:",
            *_describe_data(data.base_model_data),
        ]
    return paragraphs


def _describe_scores(model: Model, card_text: CardText) -> list[str]:
    scores = model.metadata.scores
    if not scores:
        return [
            model.metadata.unscored
            or "No scores were recorded. Measure them with `kerasnames evaluate`."
        ]
    test_set_description = card_text.test_set_description or (
        f"Scored on {describe_held_out_data(scores)}. No name was used to train or select the "
        "model that scored it."
    )
    if model.metadata.is_refit:
        test_set_description += (
            " The published model was then refit with those names; the scores predate the refit."
        )
    score_rows = [
        (METRIC_NAMES[metric], format_score(scores, metric), _format_interval(scores, metric))
        for metric in get_reported_metrics(len(model.classes))
        if metric in scores and metric not in _OMITTED_METRICS
    ]
    paragraphs = [
        test_set_description,
        _format_table([("Score", "Value", "95% interval"), *score_rows]),
        escape_markdown(describe_untested_labels(scores)),
    ]
    script_rows = [
        (
            escape_markdown(script_scores["script"] or "None"),
            f"{script_scores['rows']:,}",
            format_metric_value(script_scores["accuracy"]),
        )
        for script_scores in scores.get("per_script", ())
    ]
    tables = {}
    if script_rows:
        tables["By script"] = [("Script", "Test names", "Accuracy"), *script_rows]
    for heading, rows in (tables | (card_text.tables or {})).items():
        paragraphs += [f"### {heading}", _format_table(rows)]
    return paragraphs


def _describe_labels(model: Model, card_text: CardText) -> list[str]:
    columns = {"Label": list(map(escape_markdown, model.labels))}
    if descriptions := card_text.label_descriptions:
        columns["Covers"] = [descriptions.get(label, "") for label in model.labels]
    if data := model.metadata.data:
        columns["Names"] = [f"{name_count:,}" for name_count in data.names_per_label]
    if per_class := (model.metadata.scores or {}).get("per_class", [])[: len(model.labels)]:
        columns["Test names"] = [f"{class_scores['rows']:,}" for class_scores in per_class]
        for metric in ("precision", "recall", "f1"):
            values = (class_scores[metric] for class_scores in per_class)
            columns[metric.title()] = list(map(format_metric_value, values))
    paragraphs = [card_text.label_meaning or _DEFAULT_LABEL_MEANING]
    if model.reject_labels:
        paragraphs.append(
            f"A name that gets {_format_labels(model.reject_labels)} has no prediction, and that "
            "label as its status. Balanced accuracy and macro F1 average over the other labels."
        )
    rows = zip(*columns.values(), strict=True)
    return [*paragraphs, _format_table([list(columns), *rows])]


def _describe_calibration(metadata: Metadata) -> list[str]:
    calibration, scores = metadata.calibration, metadata.scores or {}
    if not calibration:
        return ["The probabilities were not calibrated."]
    sentences = [f"The probabilities were calibrated on {calibration.name_count:,} held-out names."]
    if "ece" in scores:
        sentences.append(
            "On the test names, confidence and accuracy differ by "
            f"{format_metric_value(scores['ece'])} on average (the expected calibration error)."
        )
    if metadata.is_refit:
        sentences.append("The model was refit after calibration, so `--coverage` is approximate.")
    return [" ".join(sentences)]


def _list_limitations(model: Model) -> Iterator[str]:
    """Yield the limitations that follow from the model's settings, data and scores."""
    exception = ", unless it resembles the names of a reject label" if model.reject_labels else ""
    yield f"A name that belongs to none of the labels still gets one of them{exception}."

    prior = "equally common" if model.settings.balance else "as common as among the training names"
    yield f"Probabilities assume that the labels are {prior}. Pass `--prior` for other prevalences."

    scores, data = model.metadata.scores or {}, model.metadata.data
    name_counts = zip(model.labels, data.names_per_label if data else (), strict=False)
    if rare_labels := [label for label, count in name_counts if count < _MIN_NAMES_PER_LABEL]:
        yield f"Fewer than {_MIN_NAMES_PER_LABEL} names each: {_format_labels(rare_labels)}."

    low_recall_labels = [
        class_scores["label"]
        for class_scores in scores.get("per_class", ())
        if class_scores["recall"] is not None and class_scores["recall"] < _MIN_RECALL
    ]
    if low_recall_labels:
        yield f"Test recall is under {_MIN_RECALL:.0%}: {_format_labels(low_recall_labels)}."

    if scores.get("rows", _MIN_TEST_NAMES) < _MIN_TEST_NAMES:
        yield f"The scores come from few test names ({scores['rows']}), so they are imprecise."
    if model.metadata.is_schedule_compressed:
        yield "Training was shortened to meet its time budget."


def _describe_settings(model: Model) -> list[str]:
    seed = {} if model.metadata.seed is None else {"seed": model.metadata.seed}
    values = model.settings.to_flat_dict() | seed
    # A backtick in a value would end its code span.
    assignments = (
        f"{name}={str(value).lower()}".replace("`", "'") for name, value in values.items()
    )
    versions = (model.metadata.libraries or {}).items()
    libraries = ", ".join(f"{name} {version}" for name, version in versions)
    return [
        *(branch.card_note for branch in model.branches),
        ", ".join(f"`{escape_control_characters(assignment)}`" for assignment in assignments),
        libraries and f"Made with {escape_markdown(libraries)}.",
    ]


def _format_labels(labels: Sequence[str]) -> str:
    text = ", ".join(map(escape_markdown, labels[:_MAX_LISTED_LABELS]))
    omitted_count = len(labels) - _MAX_LISTED_LABELS
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def _format_interval(scores: dict[str, Any], metric: str) -> str:
    bounds = scores.get(f"{metric}_interval") or ()
    return " to ".join(format_metric_value(bound, metric) for bound in bounds)


def _format_table(rows: Sequence[Sequence[str]]) -> str:
    """Return a Markdown table whose header is the first of `rows`."""
    header, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))
