import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerasnames.reports.charts import Chart, create_linear_axis, create_log_axis, format_percent


@given(st.lists(st.integers(-(10**9), 10**9).map(lambda n: n / 1e4), min_size=1, max_size=5))
def test_linear_axis_spans_values_with_few_distinct_ticks(values):
    axis = create_linear_axis("x", values)
    texts = [text for _, text in axis.ticks]

    assert 2 <= len(set(texts)) == len(texts) <= 8
    assert all(0 <= pixel <= 100 for pixel in axis.to_pixels(values, 0, 100))


@pytest.mark.parametrize("values", [[1, 1], [0.93, 1], [0, 0], [0, 1]])
def test_linear_axis_keeps_fractions_within_unit_range(values):
    axis = create_linear_axis("x", values, format_percent)
    assert 0 <= axis.low < axis.high <= 1


def test_log_axis_spaces_powers_evenly():
    low, middle, high = create_log_axis("rate", [1e-4, 1]).to_pixels([1e-4, 1e-2, 1], 0, 100)
    assert middle == 50 == (low + high) / 2


def test_add_line_skips_nan_and_limits_vertex_count():
    chart = Chart("line", create_linear_axis("x", [0, 1]), create_linear_axis("y", [0, 1]))
    x = np.linspace(0, 1, 20_000)
    chart.add_line(x, np.where(x < 0.5, x, np.nan))

    points = chart.marks[0]["path"].split()
    assert 100 < len(points) < 500
    assert "nan" not in "".join(points)


def test_add_point_labels_avoids_overlap_for_crowded_points():
    chart = Chart("points", create_linear_axis("x", [0, 1]), create_linear_axis("y", [0, 1]))
    x, y = np.random.default_rng(0).uniform(0.5, 0.52, (2, 12))
    chart.add_point_labels(x, y, [f"wordpiece {index}" for index in range(12)])

    labels = chart.marks[-1]["labels"]
    assert len({text for _, _, text, _ in labels}) == 12
    for side in ("start", "end"):
        assert np.diff(sorted(y for _, y, _, anchor in labels if anchor == side)).min() >= 11
