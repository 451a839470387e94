import re

import numpy as np
import pytest

from kerasnames.cli.progress import LogListener, show_progress

REPORT_INTERVAL_SECONDS = 0.5  # as the trainer reports


class FakeClock:
    def __init__(self):
        self.seconds = 1000.0

    def __call__(self):
        return self.seconds


@pytest.fixture
def log_fit(capsys):
    """Return a function that reports `fractions` on a fake clock, and returns the logged values."""

    def report_fractions(fractions):
        clock = FakeClock()
        listener = LogListener(clock)
        for fraction in fractions:
            listener.progress("Training", fraction)
            clock.seconds += REPORT_INTERVAL_SECONDS
        lines = capsys.readouterr().err.splitlines()
        return [int(re.fullmatch(r"\[ *(\d+)%\] Training", line)[1]) for line in lines]

    return report_fractions


def count_reports(duration_seconds):
    return int(duration_seconds / REPORT_INTERVAL_SECONDS) + 1


@pytest.mark.parametrize(
    ("duration_seconds", "expected_percentages"),
    [(1, [0]), (10, [0, 20, 40, 60, 80, 100]), (100, list(range(0, 101, 10)))],
)
def test_log_listener_logs_steps_of_short_fit(log_fit, duration_seconds, expected_percentages):
    assert log_fit(np.linspace(0, 1, count_reports(duration_seconds))) == expected_percentages


def test_log_listener_logs_under_one_line_per_minute_of_long_fit(log_fit):
    percentages = log_fit(np.linspace(0, 1, count_reports(3600)))

    assert len(percentages) <= 41
    assert percentages == sorted(percentages) and percentages[-1] == 100


def test_log_listener_repeats_unchanged_percentage_every_two_minutes(log_fit):
    assert log_fit([0.42] * count_reports(300)) == [42] * 3


def test_log_listener_logs_new_stage_immediately(capsys):
    listener = LogListener(FakeClock())
    listener.progress("Reading names")
    listener.progress("Searching: 0 trials", 0)
    listener.progress("Searching: 9 trials", 0.9)
    listener.progress("Training the final model", 0)

    expected = "[  0%] Searching: 0 trials\n[  0%] Training the final model\n"
    assert capsys.readouterr().err == expected


@pytest.mark.parametrize("is_terminal", [False, True])
def test_show_progress_logs_lines_only_without_terminal(capsys, monkeypatch, is_terminal):
    monkeypatch.setattr("rich.console.Console.is_terminal", is_terminal)
    with show_progress() as listener:
        listener.note("Device: CPU")
        listener.progress("Training", 0.5)
    stderr = capsys.readouterr().err

    assert "Device: CPU" in stderr
    assert ("[ 50%] Training" in stderr) == (not is_terminal)
