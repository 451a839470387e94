"""Write the HTML report of `shares`: each label's prevalence, overall or by group."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kerasnames.evaluation.prevalence.estimate import PrevalenceEstimate, describe_uneven_coverage
from kerasnames.evaluation.prevalence.groups import format_group, is_number
from kerasnames.files import write_text
from kerasnames.reports.charts import (
    BLUE,
    ORANGE,
    VERTICAL_MARGINS,
    Axis,
    Chart,
    create_category_axis,
    create_linear_axis,
    format_percent,
)
from kerasnames.reports.pages import render_page
from kerasnames.tables.chunks import format_cell_text

_MAX_LABEL_CHART_COUNT = 12
_MAX_CATEGORY_COUNT = 30  # per chart
_MAX_CATEGORY_LENGTH = 32
_MAX_TABLE_ROW_COUNT = 500
# In pixels, for a chart with a category axis.
_MIN_CHART_HEIGHT, _ROW_HEIGHT = 130, 20
_TICK_LABEL_PADDING, _TICK_CHARACTER_WIDTH = 16, 7


def write_prevalence_report(
    path: Path,
    estimates: Sequence[PrevalenceEstimate],
    model_name: str,
    source_name: str,
    by_header: str,
    population: bool,
    weight_header: str | None = None,
) -> None:
    """Write `estimates`. `by_header` joins the headers of the group columns; "" without any."""
    all_labels = _rank_labels(estimates)
    labels = all_labels[: _MAX_LABEL_CHART_COUNT if by_header else _MAX_CATEGORY_COUNT]
    # [labels, groups, 3]: the prevalence and its interval bounds.
    values = np.array(
        [[_get_label_values(estimate, label) for estimate in estimates] for label in labels]
    )
    row_counts = np.array([estimate.row_count for estimate in estimates])
    predicted_counts = np.array([estimate.predicted_row_count for estimate in estimates])
    group_names = [format_group(estimate.group) if by_header else "All" for estimate in estimates]

    notes = [describe_uneven_coverage(estimates)]
    if len(labels) < len(all_labels):
        notes.append(f"These are the {len(labels)} most prevalent of {len(all_labels):,} labels.")
    if len(estimates) > _MAX_TABLE_ROW_COUNT:
        notes.append(
            f"The table has the first {_MAX_TABLE_ROW_COUNT} groups; --output writes all groups."
        )
    if by_header:
        plotted_indices = _select_plotted_groups(estimates)
        if len(plotted_indices) < len(estimates):
            notes.append(f"The charts show {len(plotted_indices):,} of {len(estimates):,} groups.")
        plotted_names = [group_names[index] for index in plotted_indices]
        # An exact fraction, so both of its interval bounds are equal to it.
        unpredicted_values = np.tile(1 - predicted_counts / row_counts, (3, 1)).T
        series = [(label, values[index], BLUE) for index, label in enumerate(labels)]
        series.append(("Rows without a prediction", unpredicted_values, ORANGE))
        charts = [
            _plot_by_group(title, by_header, plotted_names, points[plotted_indices], colour)
            for title, points, colour in series
        ]
    else:
        charts = [_plot_by_category("Share of each label", labels, values[:, 0], BLUE)]

    table_rows = [
        (group_name, row_counts[index], predicted_counts[index], values[:, index].tolist())
        for index, group_name in enumerate(group_names[:_MAX_TABLE_ROW_COUNT])
    ]
    row_count = row_counts.sum()
    unpredicted_count = row_count - predicted_counts.sum()
    properties = {
        "Model": model_name,
        "Rows": f"{row_count:,}",
        "Without a prediction": f"{unpredicted_count:,} ({unpredicted_count / row_count:.1%})",
        "Intervals are for": "the sampled population" if population else "these rows",
    }
    if weight_header is not None:
        properties["Weight column"] = weight_header
    page = render_page(
        "shares.html",
        title=f"Shares in {Path(source_name).name}" + (f", by {by_header}" if by_header else ""),
        properties=properties,
        notes=list(filter(None, notes)),
        charts=charts,
        by_header=by_header,
        labels=labels,
        table_rows=table_rows,
    )
    write_text(path, page)


def _rank_labels(estimates: Sequence[PrevalenceEstimate]) -> list[str]:
    """Return the labels by descending estimated row count, over all groups."""
    row_counts = Counter[str]()
    for estimate in estimates:
        label_row_counts = np.nan_to_num(estimate.prevalences) * estimate.predicted_row_count
        row_counts.update(dict(zip(estimate.labels, label_row_counts, strict=True)))
    return [label for label, _ in row_counts.most_common()]


def _get_label_values(estimate: PrevalenceEstimate, label: str) -> tuple[float, float, float]:
    index = estimate.labels.index(label)
    return estimate.prevalences[index], estimate.low[index], estimate.high[index]


def _select_plotted_groups(estimates: Sequence[PrevalenceEstimate]) -> list[int]:
    """Return the indices of all non-blank groups if those are numbers, or else of the largest."""
    groups = [estimate.group for estimate in estimates]
    nonblank_indices = [
        index for index, group in enumerate(groups) if any(map(format_cell_text, group))
    ]
    is_numeric = all(is_number(format_group(groups[index])) for index in nonblank_indices)
    if is_numeric and len(nonblank_indices) > 1:
        return nonblank_indices
    indices_by_size = sorted(range(len(estimates)), key=lambda index: -estimates[index].row_count)
    return sorted(indices_by_size[:_MAX_CATEGORY_COUNT])


def _plot_by_group(
    title: str, by_header: str, group_names: list[str], points: np.ndarray, colour: str
) -> Chart:
    """Plot `points` [groups, 3] along the x axis if the groups are numbers, such as years."""
    if len(group_names) < 2 or not all(map(is_number, group_names)):
        return _plot_by_category(title, group_names, points, colour)
    x = np.array(group_names, float)
    is_integer = (x % 1 == 0).all()
    x_axis = create_linear_axis(by_header, x, "{:g}".format, min_step=1 if is_integer else 0)
    chart = Chart(title, x_axis, _create_prevalence_axis(points))
    prevalences, low, high = points.T
    chart.add_vertical_bars(x, low, high, colour)
    chart.add_line(x, prevalences, colour, style="faint")
    chart.add_points(x, prevalences, colour, tooltips=_format_tooltips(group_names, prevalences))
    return chart


def _plot_by_category(title: str, categories: list[str], points: np.ndarray, colour: str) -> Chart:
    """Plot `points` [categories, 3] in one row for each category."""
    tick_labels = [
        text if len(text) <= _MAX_CATEGORY_LENGTH else f"{text[: _MAX_CATEGORY_LENGTH - 1]}…"
        for text in categories
    ]
    chart = Chart(
        title,
        _create_prevalence_axis(points),
        create_category_axis(tick_labels),
        height=max(_MIN_CHART_HEIGHT, VERTICAL_MARGINS + _ROW_HEIGHT * len(categories)),
        left=_TICK_LABEL_PADDING + _TICK_CHARACTER_WIDTH * max(map(len, tick_labels)),
    )
    for index, (_, low, high) in enumerate(points):
        if high > low:
            chart.add_line([low, high], [index, index], colour, style="error-bar")
    prevalences = points[:, 0]
    tooltips = _format_tooltips(categories, prevalences)
    chart.add_points(prevalences, np.arange(len(categories)), colour, tooltips=tooltips)
    return chart


def _create_prevalence_axis(points: np.ndarray) -> Axis:
    return create_linear_axis("Share", [0, *points.ravel()], format_percent)


def _format_tooltips(names: list[str], prevalences: np.ndarray) -> list[str]:
    return [f"{name}: {value:.1%}" for name, value in zip(names, prevalences, strict=True)]
