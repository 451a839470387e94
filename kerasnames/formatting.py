"""Format scores, counts and user-supplied text consistently for messages, reports and cards.

A `metric` argument is a key of `METRIC_NAMES`, such as "log_loss".
"""

from collections.abc import Collection, Sequence
from typing import Any

CAVEAT = "A model describes names, not people: a label is no fact about anyone who bears the name."
METRIC_NAMES = {
    "accuracy": "Accuracy",
    **{f"top_{k}": f"Top-{k} accuracy" for k in range(2, 6)},
    "balanced_accuracy": "Balanced accuracy",
    "macro_f1": "Macro F1",
    "log_loss": "Log loss",
    "ece": "Calibration error",
}
_MAX_ITEM_LENGTH = 60  # characters per item in `format_list`


def get_reported_metrics(label_count: int) -> list[str]:
    """Return all metrics except top-k accuracy with k >= `label_count`, which is always 100%."""
    return [
        metric
        for metric in METRIC_NAMES
        if not metric.startswith("top_") or int(metric.removeprefix("top_")) < label_count
    ]


def format_score(scores: dict[str, Any], metric: str) -> str:
    """Format `scores[metric]` with `format_metric_value`."""
    return format_metric_value(scores[metric], metric)


def format_interval(scores: dict[str, Any], metric: str) -> str:
    """Format the confidence interval of `metric` as "83.1–85.4%", or return "" if it has none."""
    if (interval := scores[f"{metric}_interval"]) is None:
        return ""
    lower_bound, upper_bound = (format_metric_value(bound, metric) for bound in interval)
    return f"{lower_bound.rstrip('%')}–{upper_bound}"


def format_metric_value(value: float | None, metric: str = "") -> str:
    """Format a log loss as "0.412", any other metric as "84.2%", and None as a dash."""
    if value is None:
        return "–"
    return f"{value:.3f}" if metric == "log_loss" else f"{value:.1%}"


def format_difference(difference: float, interval: Sequence[float], metric: str) -> str:
    """Format `difference` and its confidence `interval` as "+0.4 points (-0.3 to +1.1)"."""
    if metric == "log_loss":
        scale, format_spec, unit = 1, "+z.3f", ""
    else:
        scale, format_spec, unit = 100, "+z.1f", " points"
    estimate, lower_bound, upper_bound = (
        format(scale * value, format_spec) for value in (difference, *interval)
    )
    return f"{estimate}{unit} ({lower_bound} to {upper_bound})"


def format_difference_rows(comparison: dict[str, Any]) -> list[tuple[str, str, str]]:
    """Return a (metric name, difference, conclusion) row for each metric in `comparison`.

    `comparison` is the "against" entry of an evaluation. Its differences are the evaluated
    model's scores minus the other model's.
    """
    rows = []
    for metric, result in comparison["differences"].items():
        is_lower_better = metric == "log_loss"
        if not result["clear"]:
            conclusion = "no significant difference"
        elif (result["difference"] < 0) == is_lower_better:
            conclusion = "better"
        else:
            conclusion = "worse"
        difference = format_difference(result["difference"], result["difference_interval"], metric)
        rows.append((METRIC_NAMES[metric], difference, conclusion))
    return rows


def format_disagreement_rows(comparison: dict[str, Any]) -> list[tuple[str, str, str, str]]:
    """Return a (name, label, prediction, other model's prediction) row for each disagreement.

    `comparison` is the "against" entry of an evaluation.
    """
    return [
        (
            disagreement["name"],
            disagreement["label"],
            f"{disagreement['prediction']} {disagreement['probability']:.0%}",
            f"{disagreement['other_prediction']} {disagreement['other_probability']:.0%}",
        )
        for disagreement in comparison["disagreements"]
    ]


def format_setting(value: object) -> str:
    """Format a setting's `value` as in a search space file: True is "true", None is "default"."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.3g}"
    return "default" if value is None else str(value)


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or plural of `noun`: "1 row", "2,000 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(items: Collection[str], max_count: int = 12) -> str:
    """Quote the first `max_count` of `items`, and count the rest: "'a', 'b' and 3 more"."""
    text = ", ".join(repr(item[:_MAX_ITEM_LENGTH]) for item in list(items)[:max_count])
    return f"{text} and {len(items) - max_count:,} more" if len(items) > max_count else text


def escape_control_characters(text: str) -> str:
    """Escape newlines, terminal control codes and other non-printable characters in `text`."""
    return text if text.isprintable() else repr(text)[1:-1]


def get_score_columns(evaluation: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the scores in `evaluation` by column header.

    There is a second column, for unseen names, if the test data overlaps the training data.
    """
    columns = {"All rows": evaluation}
    overlap = evaluation["training_overlap"]
    if overlap and overlap["rows"] and evaluation["without_training_names"]:
        columns["Names not in training"] = evaluation["without_training_names"]
    return columns


def describe_held_out_data(scores: dict[str, Any]) -> str:
    """Describe the data on which a model's stored `scores` were measured: "55 held-out names"."""
    method = ", by cross-validation" if scores.get("cross_validated") else ""
    return f"{scores['rows']:,} held-out names{method}"


def describe_untested_labels(scores: dict[str, Any]) -> str:
    """Return a note on the labels that have no held-out name in `scores`, or "" if none."""
    if not (untested_labels := scores.get("untested_labels")):
        return ""
    return (
        f"Balanced accuracy and macro F1 count {format_count(len(untested_labels), 'label')} with "
        f"no held-out name as having recall 0: {format_list(untested_labels, 5)}."
    )
