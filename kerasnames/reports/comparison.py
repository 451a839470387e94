"""Render the HTML report of `compare`. The CLI's tables use the same formatting functions."""

import math
from collections.abc import Callable
from typing import Any

from kerasnames.comparison.plan import BASELINE, DEFAULT, TOKENIZER
from kerasnames.formatting import METRIC_NAMES, format_count, format_score
from kerasnames.reports import charts
from kerasnames.reports.charts import BLUE, GREY, ORANGE, Chart
from kerasnames.reports.pages import render_page

Row = dict[str, Any]  # an element of "results" in the result of `compare`

_LEGEND_ENTRIES = {  # the label and colour of each kind of candidate
    TOKENIZER: ("tokenizers", BLUE),
    BASELINE: ("baselines", "#7b8696"),
    DEFAULT: ("default model", ORANGE),
}
_ROW_HEIGHT = 18  # pixels per tokenizer


def format_costs(row: Row) -> list[str]:
    """Return the tokens per name, unknown token rate, size, training time and throughput."""
    formatters: dict[str, Callable[[float], str]] = {
        "tokens_per_name": "{:.1f}".format,
        "unknown_token_rate": "{:.2%}".format,
        "size_bytes": _format_size,
        "training_seconds": "{:,.1f} s".format,
        "names_per_second": _format_throughput,
    }
    return [
        "–" if row[key] is None else formatter(row[key]) for key, formatter in formatters.items()
    ]


def format_gap_to_best(row: Row, key: str = "difference") -> str:
    """Return `row[key]` in percentage points, such as "-1.2 ±0.8 *". A star marks significance."""
    if key not in row:
        return ""
    difference, (_, high) = row[key], row[f"{key}_interval"]
    if difference == high == 0:
        return "best"
    star = " *" if row[f"{key}_is_clear"] else ""
    return f"{100 * difference:+.1f} ±{100 * (high - difference):.1f}{star}"


def describe_method(result: dict[str, Any]) -> str:
    network = "custom Keras model" if result["is_own_network"] else "small network"
    return (
        f"{format_count(result['scored_names'], 'name')} scored in "
        f"{format_count(result['folds'], 'fold')}, each by models trained on "
        f"{result['training_names']:,} other names. Each tokenizer had "
        f"{format_count(result['trials'], 'trial')} and {format_count(result['seeds'], 'seed')} in "
        f"the same {network}, without the encoder and n-gram branches."
    )


def render_comparison_page(result: dict[str, Any]) -> str:
    """Return the HTML for `result`, as `compare` returns it."""
    rows, metric = result["results"], result["metric"]
    tokenizer_rows = [row for row in rows if row["kind"] == TOKENIZER]
    return render_page(
        "comparison.html",
        title=f"Tokenizers on {result['data']}",
        properties={
            "Names scored": f"{result['scored_names']:,}",
            "Labels": f"{len(result['labels']):,}",
            "Folds": result["folds"],
            "Seeds": result["seeds"],
            "Trials per tokenizer": result["trials"],
            "Device": result["device"],
        },
        result=result,
        tokenizer_rows=tokenizer_rows,
        charts=[_plot_differences(tokenizer_rows, metric), _plot_throughput(rows, metric)],
        method=describe_method(result),
        format_costs=format_costs,
        format_gap_to_best=format_gap_to_best,
    )


def _format_size(size_bytes: float) -> str:
    """Return "12 kB", "1.2 MB" or "12 MB"."""
    if size_bytes < 1e6:
        return f"{math.ceil(size_bytes / 1e3)} kB"
    decimal_count = 1 if size_bytes < 9.9e6 else 0
    return f"{size_bytes / 1e6:.{decimal_count}f} MB"


def _format_throughput(names_per_second: float) -> str:
    if names_per_second < 1e6:
        return f"{names_per_second / 1e3:.0f}k"
    return f"{names_per_second / 1e6:.1f}M"


def _plot_differences(tokenizer_rows: list[Row], metric: str) -> Chart:
    intervals = [
        [100 * bound for bound in row["tokenizer_difference_interval"]] for row in tokenizer_rows
    ]
    chart = Chart(
        "Difference from the best tokenizer",
        charts.create_linear_axis(f"{METRIC_NAMES[metric]}, in percentage points", intervals),
        charts.create_category_axis([row["name"] for row in tokenizer_rows]),
        "Paired differences on the same names. An interval that includes 0 is not significant.",
        left=112,
    )
    chart.height = max(chart.height, charts.VERTICAL_MARGINS + _ROW_HEIGHT * len(tokenizer_rows))
    chart.add_line([0, 0], [-0.5, len(tokenizer_rows) - 0.5], GREY, style="dashed")
    for index, row in enumerate(tokenizer_rows):
        if row["tokenizer_difference_is_clear"]:
            colour, legend_label = GREY, "significantly worse"
        else:
            colour, legend_label = BLUE, "best, or not significantly worse"
        chart.add_line(intervals[index], [index, index], colour)
        tooltips = [format_gap_to_best(row, "tokenizer_difference")]
        chart.add_points(
            [100 * row["tokenizer_difference"]], [index], colour, legend_label, tooltips
        )
    return chart


def _plot_throughput(rows: list[Row], metric: str) -> Chart:
    def get_coordinates(selected_rows: list[Row]) -> tuple[list[float], list[float]]:
        throughputs = [row["names_per_second"] for row in selected_rows]
        return throughputs, [row[metric] for row in selected_rows]

    # Scores near chance level would compress the others into a small part of the axis.
    all_scores = [row[metric] for row in rows]
    min_plotted_score = (min(all_scores) + max(all_scores)) / 2
    rows = [row for row in rows if row[metric] >= min_plotted_score]
    throughputs, scores = get_coordinates(rows)
    chart = Chart(
        f"{METRIC_NAMES[metric]} against throughput",
        charts.create_log_axis("Names per second on one core", throughputs),
        charts.create_linear_axis(METRIC_NAMES[metric], scores, charts.format_percent),
        "Models that score in the lower half of the range are omitted.",
        height=380,
    )
    chart.add_point_labels(throughputs, scores, [row["name"] for row in rows])
    for kind, (legend_label, colour) in _LEGEND_ENTRIES.items():
        kind_rows = [row for row in rows if row["kind"] == kind]
        tooltips = [f"{row['name']}: {format_score(row, metric)}" for row in kind_rows]
        chart.add_points(*get_coordinates(kind_rows), colour, legend_label, tooltips)
    return chart
