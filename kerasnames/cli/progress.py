"""Show a job's progress on stderr: as a progress bar on a terminal, and otherwise as log lines."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column

from kerasnames.cli.console import print_note, stderr_console
from kerasnames.cli.interrupts import INTERRUPTED_EXIT_CODE
from kerasnames.training.listener import Listener

_LOG_STEP_PERCENT = 10
_MIN_LOG_INTERVAL_SECONDS = 2
_MAX_LOG_INTERVAL_SECONDS = 120
_BAR_WIDTH = 16
_MAX_BAR_FRACTION = 0.999  # at 1, Rich stops the spinner and the elapsed time for good


class _NoteListener(Listener):
    def note(self, message: str) -> None:
        print_note(message)


class LogListener(_NoteListener):
    """Logs progress as lines such as "[ 40%] Training", at a limited rate.

    The *stage* is the text of `activity` before any colon. A line is logged when the stage changes;
    when the percentage enters another step of `_LOG_STEP_PERCENT`, but no sooner than
    `_MIN_LOG_INTERVAL_SECONDS` after the last line; and after `_MAX_LOG_INTERVAL_SECONDS` anyway.
    """

    def __init__(self, get_time: Callable[[], float] = time.monotonic) -> None:
        self._get_time = get_time
        self._logged_stage: str | None = None
        self._logged_step = 0
        self._logged_time = 0.0

    def progress(self, activity: str, share: float | None = None) -> None:
        if share is None:
            return
        stage, percent, now = activity.partition(":")[0], round(share * 100), self._get_time()
        step, elapsed_seconds = percent // _LOG_STEP_PERCENT, now - self._logged_time
        if (
            stage != self._logged_stage
            or (step != self._logged_step and elapsed_seconds >= _MIN_LOG_INTERVAL_SECONDS)
            or elapsed_seconds >= _MAX_LOG_INTERVAL_SECONDS
        ):
            self._logged_stage, self._logged_step, self._logged_time = stage, step, now
            print_note(f"[{percent:3}%] {activity}")


class _ProgressBarListener(_NoteListener):
    def __init__(self, progress_bar: Progress) -> None:
        self._progress_bar = progress_bar
        self._task_id = progress_bar.add_task("", total=None)

    def progress(self, activity: str, share: float | None = None) -> None:
        self._progress_bar.update(self._task_id, description=activity)
        if share is not None:
            fraction = min(share, _MAX_BAR_FRACTION)
            self._progress_bar.update(self._task_id, completed=fraction, total=1)


@contextmanager
def show_progress() -> Iterator[Listener]:
    """Yield a listener that prints notes and progress to stderr."""
    if not stderr_console.is_terminal:
        yield LogListener()
        return
    with Progress(
        SpinnerColumn(),
        TimeElapsedColumn(),
        BarColumn(_BAR_WIDTH),
        TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True)),
        console=stderr_console,
        refresh_per_second=4,
        transient=True,
        redirect_stdout=False,
    ) as progress_bar:
        yield _ProgressBarListener(progress_bar)


@contextmanager
def show_resumable_progress() -> Iterator[Listener]:
    """Like `show_progress`, for a resumable job: on Ctrl-C, say how to resume it, and exit."""
    try:
        with show_progress() as listener:
            yield listener
    except KeyboardInterrupt:
        print_note("Interrupted. Finished work is saved: run the command again to resume.")
        raise typer.Exit(INTERRUPTED_EXIT_CODE) from None
