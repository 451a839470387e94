"""Lay out line and scatter charts, which the macro `figure` in macros.html renders as SVG.

Reports are written within a job's time budget, and importing a plotting library would take longer
than rendering the page. The browser renders the text, so names in every script display correctly.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

BLUE, ORANGE, BLACK, GREY = "#2563b0", "#d9641e", "#22272e", "#b4bcc8"
PALETTE = (BLUE, ORANGE, "#1b8f6b", "#b0479b", "#b38600", BLACK, "#3fb4e0")

# All lengths are in pixels.
_WIDTH, _DEFAULT_HEIGHT = 500, 290
_TOP_MARGIN, _RIGHT_MARGIN, _BOTTOM_MARGIN = 10, 20, 42
VERTICAL_MARGINS = _TOP_MARGIN + _BOTTOM_MARGIN
_CHARACTER_WIDTH, _LINE_HEIGHT = 5.6, 11  # of a point's label
_POINT_RADIUS, _LABEL_OFFSET = 4, 7
_LABEL_Y_SHIFTS = sorted(range(-120, 121, 4), key=abs)  # nearest first

_MAX_TICK_INTERVALS = 6  # of a linear axis, before its bounds are rounded outward
_MIN_RELATIVE_RANGE = 1e-3  # a narrower range would give ticks with equal labels
_TICK_TOLERANCE = 1e-6  # of a step; rounding error must not add a tick
_LOG_PADDING_DECADES = 0.2
_MAX_DECADES_WITH_MINOR_TICKS, _MAX_LABELLED_DECADES = 2.5, 8

TickFormatter = Callable[[float], str]


def format_percent(value: float) -> str:
    return f"{100 * value:.4g}%"


def format_tick(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: list[tuple[float, str]]  # value and label
    is_logarithmic: bool = False

    def to_pixels(self, values: ArrayLike, start: float, end: float) -> np.ndarray:
        """Map `values` to pixels, so that `low` is at `start` and `high` is at `end`."""
        transform = np.log10 if self.is_logarithmic else np.asarray
        with np.errstate(divide="ignore", invalid="ignore"):
            offsets = transform(np.asarray(values, dtype=float)) - transform(self.low)
        axis_range = transform(self.high) - transform(self.low)
        return (start + (end - start) * offsets / axis_range).round(1)


def create_linear_axis(
    title: str, values: ArrayLike, formatter: TickFormatter = format_tick, min_step: float = 0
) -> Axis:
    """Return an axis that spans the finite `values`. Its step is 1, 2 or 5 times a power of ten."""
    low, high = _get_finite_range(np.asarray(values, dtype=float))
    if high - low <= _MIN_RELATIVE_RANGE * abs(high) and not min_step:
        low, high = low - 0.01 * abs(low), high or 1
    required_step = max((high - low) / _MAX_TICK_INTERVALS, min_step)
    magnitude = 10.0 ** math.floor(math.log10(required_step))
    step = next(
        factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= required_step
    )
    first_index = math.floor(low / step + _TICK_TOLERANCE)
    last_index = math.ceil(high / step - _TICK_TOLERANCE)
    if first_index == last_index:
        first_index -= 1
    tick_values = [index * step for index in range(first_index, last_index + 1)]
    ticks = [(value, formatter(value)) for value in tick_values]
    return Axis(title, tick_values[0], tick_values[-1], ticks)


def create_log_axis(title: str, values: ArrayLike) -> Axis:
    """Return a logarithmic axis that spans the positive `values`."""
    log_low, log_high = _get_finite_range(np.log10(np.asarray(values, dtype=float)))
    log_low, log_high = log_low - _LOG_PADDING_DECADES, log_high + _LOG_PADDING_DECADES
    decade_count = log_high - log_low
    factors = (1, 2, 5) if decade_count < _MAX_DECADES_WITH_MINOR_TICKS else (1,)
    exponent_step = 1 + int(decade_count) // _MAX_LABELLED_DECADES
    exponents = range(math.floor(log_low), math.ceil(log_high) + 1, exponent_step)
    tick_values = [factor * 10.0**exponent for exponent in exponents for factor in factors]
    ticks = [
        (value, format_tick(value))
        for value in tick_values
        if log_low <= math.log10(value) <= log_high
    ]
    return Axis(title, 10**log_low, 10**log_high, ticks, is_logarithmic=True)


def create_category_axis(categories: Sequence[str]) -> Axis:
    """Return a y axis on which each category is at its index, with index 0 at the top."""
    return Axis("", len(categories) - 0.5, -0.5, list(enumerate(categories)))


def _get_finite_range(values: np.ndarray) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)


class _Box(NamedTuple):
    """The area of a label or a point: one line of text high, and centred on `y`."""

    left: float
    right: float
    y: float

    def is_overlapping(self, other: "_Box") -> bool:
        is_on_same_line = abs(self.y - other.y) < _LINE_HEIGHT
        return is_on_same_line and self.left < other.right and other.left < self.right


@dataclass
class Chart:
    """Two axes and the marks on them.

    The `add_` methods take data coordinates, skip points that are not finite, and store marks in
    pixels. Their `style` is a class in page.css.
    """

    title: str
    x_axis: Axis
    y_axis: Axis
    caption: str = ""
    height: int = _DEFAULT_HEIGHT
    left: int = 62  # the margin for the tick labels of `y_axis`
    marks: list[dict] = field(default_factory=list)
    legend: dict[str, str] = field(default_factory=dict)  # colours by label
    width = _WIDTH
    right = _WIDTH - _RIGHT_MARGIN
    top = _TOP_MARGIN

    @property
    def bottom(self) -> int:
        return self.height - _BOTTOM_MARGIN

    def add_line(
        self,
        x: ArrayLike,
        y: ArrayLike,
        colour: str = BLUE,
        legend_label: str = "",
        style: str = "line",
    ) -> None:
        """Connect the points. `style` is `line`, `faint`, `dashed` or `error-bar`."""
        # Keep one vertex per pixel, so that the size of a page does not grow with its data.
        vertices = {
            (round(pixel_x), round(pixel_y)): f"{pixel_x},{pixel_y}"
            for pixel_x, pixel_y, _ in self._to_pixel_points(x, y)
        }
        if len(vertices) == 1:
            self.add_points(x, y, colour, legend_label)
        elif vertices:
            self._add_mark(style, colour, legend_label, path="M" + " ".join(vertices.values()))

    def add_points(
        self,
        x: ArrayLike,
        y: ArrayLike,
        colour: str = BLUE,
        legend_label: str = "",
        tooltips: Iterable[str] | None = None,
        style: str = "opaque",
    ) -> None:
        """Draw a circle at each point. `style` is `opaque` or `translucent`."""
        if points := self._to_pixel_points(x, y, tooltips):
            self._add_mark(style, colour, legend_label, points=points)

    def add_vertical_bars(
        self, x: ArrayLike, low: ArrayLike, high: ArrayLike, colour: str, style: str = "error-bar"
    ) -> None:
        """Draw a line from `low` to `high` at each `x`. `style` is as in `add_line`."""
        endpoints = zip(self._to_pixel_points(x, low), self._to_pixel_points(x, high), strict=True)
        path = "".join(
            f"M{pixel_x},{low_y}V{high_y}" for (pixel_x, low_y, _), (_, high_y, _) in endpoints
        )
        self._add_mark(style, colour, path=path)

    def add_point_labels(self, x: ArrayLike, y: ArrayLike, texts: Iterable[str]) -> None:
        """Write `texts` beside their points without overlap. A shifted text gets a leader line."""
        points = self._to_pixel_points(x, y, texts)
        occupied = [
            _Box(point_x - _POINT_RADIUS, point_x + _POINT_RADIUS, point_y)
            for point_x, point_y, _ in points
        ]
        labels, leader_lines = [], ""
        for point_x, point_y, text in points:
            box = self._find_free_box(point_x, point_y, _CHARACTER_WIDTH * len(text), occupied)
            occupied.append(box)
            anchor_x, anchor = (box.left, "start") if box.left > point_x else (box.right, "end")
            labels.append((anchor_x, box.y, text, anchor))
            if box.y != point_y:
                leader_lines += f"M{point_x},{point_y}L{anchor_x},{box.y}"
        self._add_mark("faint", BLACK, path=leader_lines)
        self._add_mark("labels", GREY, labels=labels)

    def _find_free_box(self, x: float, y: float, width: float, occupied: list[_Box]) -> _Box:
        """Return the free box nearest to the pixel (`x`, `y`), or else the box to its right."""
        for y_shift in _LABEL_Y_SHIFTS:
            for left in (x + _LABEL_OFFSET, x - _LABEL_OFFSET - width):
                box = _Box(left, left + width, y + y_shift)
                is_inside = (
                    self.left <= left <= self.width - width
                    and self.top < box.y < self.bottom - _LINE_HEIGHT / 2
                )
                if is_inside and not any(map(box.is_overlapping, occupied)):
                    return box
        return _Box(x + _LABEL_OFFSET, x + _LABEL_OFFSET + width, y)

    def _add_mark(
        self, style: str, colour: str, legend_label: str = "", **geometry: object
    ) -> None:
        self.marks.append({"style": style, "colour": colour, **geometry})
        if legend_label:
            self.legend[legend_label] = colour

    def _to_pixel_points(
        self, x: ArrayLike, y: ArrayLike, texts: Iterable[str] | None = None
    ) -> list[tuple[float, float, str]]:
        """Return the pixel coordinates and the text of each finite point."""
        pixel_xs = self.x_axis.to_pixels(x, self.left, self.right).tolist()
        pixel_ys = self.y_axis.to_pixels(y, self.bottom, self.top).tolist()
        points = zip(pixel_xs, pixel_ys, texts or [""] * len(pixel_ys), strict=True)
        return [point for point in points if math.isfinite(point[0] + point[1])]
