"""Write a tuning job's finished trials as an HTML report, and as TensorBoard HParams logs."""

import math
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kerasnames.bundle.model import Model
from kerasnames.formatting import METRIC_NAMES, format_interval, format_score, format_setting
from kerasnames.reports import charts
from kerasnames.reports.charts import BLUE, GREY, ORANGE, PALETTE, Axis, Chart
from kerasnames.reports.pages import render_page
from kerasnames.tuning.trial import Trial, rank_trials

_MAX_DURATION_IN_SECONDS, _MAX_TIME_AXIS_IN_SECONDS = 120, 300  # longer ones are shown in minutes

# The learning curves.
_HIGHLIGHTED_CURVE_COUNT, _MAX_BACKGROUND_CURVE_COUNT = 5, 40
_MAX_LOSS_TO_MEDIAN_RATIO = 3  # limits the y axis, so that a diverged trial does not stretch it

# The chart of each searched setting.
_MAX_CATEGORY_COUNT = 8  # a numeric setting with more distinct values gets a numeric axis
_MAX_LINEAR_AXIS_RATIO = 20  # of the largest to the smallest value; above it, a log axis
_MAX_CATEGORY_LENGTH = 12
_SETTING_CHART_HEIGHT, _ROW_HEIGHT = 230, 28  # in pixels
_MAX_JITTER, _MEDIAN_BAR_HALF_HEIGHT = 0.25, 0.38  # in rows


class Tile(NamedTuple):
    """A key figure at the top of the page."""

    title: str
    value: str
    detail: str


def render_job_page(
    model: Model, trials: list[Trial], searched_names: list[str], strategy: str, stop_reason: str
) -> str:
    """Return the HTML report of the job whose `trials` resulted in the published `model`."""
    metadata, metric = model.metadata, model.settings.metric
    assert metadata.data
    metric_name = METRIC_NAMES[metric].lower()
    properties = {
        "Data": f"{metadata.data.name_count:,} distinct names, {len(model.labels):,} labels",
        "Strategy": strategy,
        "Stop reason": stop_reason,
        "Device": metadata.device,
    }
    score_tile = Tile(f"Held-out {metric_name}", "none", "too few names")
    if scores := metadata.scores:
        score_tile = Tile(
            score_tile.title, format_score(scores, metric), format_interval(scores, metric)
        )
    selection = metadata.search and metadata.search.against_defaults
    return render_trials_page(
        trials,
        title=f"Tuning report: {metadata.data.source}",
        score_title=f"Validation {metric_name}",
        searched_names=searched_names,
        properties=properties,
        model_tiles=[score_tile],
        selection_summary=selection.describe(metric) if selection else "",
    )


def render_trials_page(
    trials: list[Trial],
    title: str,
    score_title: str,
    searched_names: list[str],
    properties: dict[str, Any],
    model_tiles: Sequence[Tile] = (),
    selection_summary: str = "",
) -> str:
    """Return HTML with the leaderboard, the search's progress and each searched setting's effect.

    `selection_summary` states whether the best trial replaced the default settings.
    """
    ranked_trials = rank_trials(trials)
    trial_ids_by_error = defaultdict(list)
    for trial in trials:
        if not trial.has_score:
            trial_ids_by_error[trial.error or "The trial has no score."].append(trial.trial_id)
    progress_charts, setting_charts, best_settings = [], [], {}
    if ranked_trials:
        best_settings = ranked_trials[0].settings
        loss_axis = charts.create_linear_axis("Validation log loss", _get_losses(ranked_trials))
        progress_charts = [
            _plot_loss_over_time(ranked_trials, loss_axis),
            *_plot_loss_by_learning_rate(ranked_trials, loss_axis),
            *_plot_learning_curves(ranked_trials, score_title),
        ]
        if len(ranked_trials) > 1:
            setting_charts = [
                _plot_loss_by_setting(ranked_trials, name, loss_axis)
                for name in searched_names
                if name != "learning_rate"  # it is among the progress charts
            ]
    return render_page(
        "tuning.html",
        title=title,
        properties=properties,
        score_title=score_title,
        searched_names=searched_names,
        selection_summary=selection_summary,
        tiles=[*model_tiles, *_create_search_tiles(trials, ranked_trials)],
        leaderboard=[_format_leaderboard_row(trial, searched_names) for trial in ranked_trials],
        best_settings={name: format_setting(value) for name, value in best_settings.items()},
        progress_charts=progress_charts,
        setting_charts=setting_charts,
        trial_ids_by_error=trial_ids_by_error,
    )


def write_hparams(log_directory: Path, trials: list[Trial], searched_names: list[str]) -> None:
    """Replace `log_directory` with a TensorBoard run per completed trial, without TensorFlow."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.plugins.hparams.summary_v2 import hparams_pb
    from tensorboard.plugins.scalar.summary_v2 import scalar_pb
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    shutil.rmtree(log_directory, ignore_errors=True)
    for trial in rank_trials(trials):
        writer = EventFileWriter(str(log_directory / trial.trial_id))
        hparams = {name: trial.settings[name] for name in searched_names if name in trial.settings}
        writer.add_event(
            Event(summary=hparams_pb(hparams, f"{log_directory.name}/{trial.trial_id}"))
        )
        for entry in trial.history:
            for name, value in entry.items():
                if name != "epoch":
                    writer.add_event(Event(step=entry["epoch"], summary=scalar_pb(name, value)))
        writer.close()


def _create_search_tiles(trials: list[Trial], ranked_trials: list[Trial]) -> list[Tile]:
    tiles = []
    if ranked_trials:
        best = ranked_trials[0]
        detail = f"trial {best.trial_id}, after {_format_duration(best.elapsed_seconds)}"
        tiles.append(Tile("Best trial's log loss", f"{best.loss:.4f}", detail))
    elapsed_seconds = max((trial.elapsed_seconds for trial in trials), default=0)
    epoch_count = sum(trial.epochs_run for trial in trials)
    return [
        *tiles,
        Tile("Trials", f"{len(trials):,}", f"{len(trials) - len(ranked_trials):,} failed"),
        Tile(
            "Time to the last trial",
            _format_duration(elapsed_seconds),
            f"epochs run: {epoch_count:,}",
        ),
    ]


def _format_leaderboard_row(trial: Trial, searched_names: list[str]) -> tuple[str, list[str]]:
    """Return the trial's id and its other cells."""
    result_cells = [f"{trial.loss:.4f}", f"{trial.score:.2%}", str(trial.epochs_run)]
    setting_cells = [format_setting(trial.settings.get(name)) for name in searched_names]
    return trial.trial_id, result_cells + setting_cells


def _format_duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds < _MAX_DURATION_IN_SECONDS else f"{seconds / 60:,.1f} min"


def _get_losses(trials: list[Trial]) -> np.ndarray:
    return np.array([trial.loss for trial in trials], float)


def _add_trial_points(
    chart: Chart,
    trials: list[Trial],
    x: ArrayLike,
    y: ArrayLike,
    colour: str = BLUE,
    legend_label: str = "",
) -> None:
    tooltips = [f"trial {trial.trial_id}" for trial in trials]
    chart.add_points(x, y, colour, legend_label, tooltips, style="translucent")


def _group_by_setting(trials: list[Trial], setting_name: str) -> dict[str, list[Trial]]:
    """Return `trials` by their formatted value of a setting: numbers in order, then text."""

    def get_sort_key(trial: Trial) -> tuple[float, str]:
        value = trial.settings.get(setting_name)
        return (value, "") if isinstance(value, int | float) else (math.inf, str(value))

    groups = defaultdict(list)
    for trial in sorted(trials, key=get_sort_key):
        groups[format_setting(trial.settings.get(setting_name))].append(trial)
    return groups


def _plot_loss_over_time(trials: list[Trial], loss_axis: Axis) -> Chart:
    trials = sorted(trials, key=lambda trial: trial.elapsed_seconds)
    is_short = trials[-1].elapsed_seconds < _MAX_TIME_AXIS_IN_SECONDS
    unit, seconds_per_unit = ("Seconds", 1) if is_short else ("Minutes", 60)
    times = np.array([trial.elapsed_seconds for trial in trials]) / seconds_per_unit
    losses = _get_losses(trials)
    time_axis = charts.create_linear_axis(f"{unit} since the start", [0, *times])
    chart = Chart("Log loss over time", time_axis, loss_axis)
    _add_trial_points(chart, trials, times, losses, GREY, "trial")
    # A step function: each running minimum holds until the next trial's time.
    best_losses = np.minimum.accumulate(losses)
    chart.add_line(times.repeat(2)[1:], best_losses.repeat(2)[:-1], legend_label="best so far")
    return chart


def _plot_loss_by_learning_rate(trials: list[Trial], loss_axis: Axis) -> list[Chart]:
    """Return one chart with a colour per optimizer, or none if no trial has a learning rate."""

    def get_learning_rates(selected_trials: list[Trial]) -> list[float]:
        return [trial.settings["learning_rate"] for trial in selected_trials]

    trials = [trial for trial in trials if isinstance(trial.settings.get("learning_rate"), float)]
    if not trials:
        return []
    rate_axis = charts.create_log_axis("Learning rate", get_learning_rates(trials))
    chart = Chart("Log loss against learning rate", rate_axis, loss_axis)
    for index, (optimizer, group) in enumerate(_group_by_setting(trials, "optimizer").items()):
        colour = PALETTE[index % len(PALETTE)]
        _add_trial_points(
            chart, group, get_learning_rates(group), _get_losses(group), colour, optimizer
        )
    return [chart]


def _plot_learning_curves(ranked_trials: list[Trial], score_title: str) -> list[Chart]:
    """Plot the best trials in colour, over an evenly spaced sample of the others in grey."""
    trials = [trial for trial in ranked_trials if trial.history]
    highlighted, others = trials[:_HIGHLIGHTED_CURVE_COUNT], trials[_HIGHLIGHTED_CURVE_COUNT:]
    stride = math.ceil(len(others) / _MAX_BACKGROUND_CURVE_COUNT) or 1
    background = others[::stride]
    plotted_trials = highlighted + background
    entries = [entry for trial in plotted_trials for entry in trial.history]
    curve_charts = []
    for key in ("validation_score", "validation_loss"):
        values = np.array([entry.get(key) for entry in entries], dtype=float)
        if not (values := values[np.isfinite(values)]).size:
            continue
        if key == "validation_score":
            y_axis = charts.create_linear_axis(score_title, values, charts.format_percent)
        else:
            max_loss = _MAX_LOSS_TO_MEDIAN_RATIO * np.median(values)
            y_axis = charts.create_linear_axis("Loss", np.minimum(values, max_loss))
        x_axis = charts.create_linear_axis(
            "Epoch", [entry["epoch"] for entry in entries], min_step=1
        )
        chart = Chart(f"Learning curves: {key.replace('_', ' ')}", x_axis, y_axis)
        # Draw the best trial last, so that it is on top, but list it first in the legend.
        for rank, trial in reversed(list(enumerate(plotted_trials))):
            epochs = [entry["epoch"] for entry in trial.history]
            curve = np.array([entry.get(key) for entry in trial.history], dtype=float)
            if rank < len(highlighted):
                chart.add_line(epochs, curve, PALETTE[rank], f"trial {trial.trial_id}")
            else:
                chart.add_line(epochs, curve, GREY, f"{len(background)} of the others", "faint")
        chart.legend = dict(reversed(chart.legend.items()))
        curve_charts.append(chart)
    return curve_charts


def _plot_loss_by_setting(trials: list[Trial], setting_name: str, loss_axis: Axis) -> Chart:
    """Return a scatter plot for a numeric setting with many values, and otherwise a strip plot."""
    groups = _group_by_setting(trials, setting_name)
    values: list[Any] = [trial.settings.get(setting_name) for trial in trials]
    is_numeric = all(isinstance(value, int | float) for value in values)
    if is_numeric and len(groups) > _MAX_CATEGORY_COUNT:
        has_wide_range = max(values) > _MAX_LINEAR_AXIS_RATIO * min(values) > 0
        create_axis = charts.create_log_axis if has_wide_range else charts.create_linear_axis
        x_axis = create_axis(setting_name, values)
        chart = Chart(setting_name, x_axis, loss_axis, height=_SETTING_CHART_HEIGHT)
        _add_trial_points(chart, trials, values, _get_losses(trials))
        return chart

    categories = [
        f"{value[:_MAX_CATEGORY_LENGTH]} ({len(group)})" for value, group in groups.items()
    ]
    height = max(_SETTING_CHART_HEIGHT, charts.VERTICAL_MARGINS + _ROW_HEIGHT * len(groups))
    y_axis = charts.create_category_axis(categories)
    chart = Chart(setting_name, loss_axis, y_axis, height=height, left=104)
    rng = np.random.default_rng(0)
    for row_index, group in enumerate(groups.values()):
        losses = _get_losses(group)
        jitter = rng.uniform(-_MAX_JITTER, _MAX_JITTER, len(group))
        _add_trial_points(chart, group, losses, row_index + jitter)
        low, high = row_index - _MEDIAN_BAR_HALF_HEIGHT, row_index + _MEDIAN_BAR_HALF_HEIGHT
        chart.add_vertical_bars([np.median(losses)], [low], [high], ORANGE, style="line")
    return chart
