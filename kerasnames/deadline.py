"""Time budgets: parse a duration, record when a budget starts, and enforce a task's deadline.

Every point in time in kerasnames is a `time.monotonic()` value.
"""

import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from kerasnames.errors import InputError

_SECONDS_PER_UNIT = {
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
}
_DURATION_TERM = re.compile(r"(\d+(?:\.\d+)?)\s*([a-z]*)\s*")
# A task compiles during this fraction of its time, so its schedule is not compressed until later.
_WARM_UP_FRACTION = 0.2
_budget_start: ContextVar[float] = ContextVar("budget_start")


def parse_duration(budget: str | float) -> float:
    """Return the seconds in a `budget` such as 90, "90s", "5m" or "1h30m"."""
    text = str(budget).strip().lower()
    terms = [(float(number), unit) for number, unit in _DURATION_TERM.findall(text)]
    units = [unit for _, unit in terms]
    is_valid = (
        set(units) <= _SECONDS_PER_UNIT.keys()
        and not _DURATION_TERM.sub("", text)
        and "" not in units[1:]  # "1h30" could mean minutes or seconds
    )
    seconds = sum(number * _SECONDS_PER_UNIT[unit] for number, unit in terms) if is_valid else 0
    if not 0 < seconds < math.inf:
        raise InputError(
            f"budget must be a positive duration such as 90s, 10m or 1h30m; received {budget!r}."
        )
    return seconds


@contextmanager
def set_budget_start(start_time: float) -> Iterator[None]:
    """Start budgets at `start_time` within the block, so that a command's imports count."""
    token = _budget_start.set(start_time)
    try:
        yield
    finally:
        _budget_start.reset(token)


def get_budget_start() -> float:
    """Return the time that `set_budget_start` set, or the current time."""
    return _budget_start.get(time.monotonic())


class Deadline:
    """The time limit of a running task, `seconds` from now.

    By default an expired deadline aborts the task with TimeoutError. With `compress_schedule`,
    the task instead advances its learning-rate schedule fast enough to finish in time.
    """

    def __init__(self, seconds: float = math.inf, compress_schedule: bool = False) -> None:
        self._start_time = time.monotonic()
        self._seconds = max(seconds, 1e-9)
        self._compress_schedule = compress_schedule

    def check_expired(self) -> bool:
        """Return whether the deadline has passed. Without `compress_schedule`, raise if it has."""
        is_expired = self._get_elapsed_fraction() >= 1
        if is_expired and not self._compress_schedule:
            raise TimeoutError
        return is_expired

    def get_min_progress(self) -> float:
        """Return the fraction of its learning-rate schedule that the task must have reached.

        A task that has enough time is always ahead of this value, so its result is reproducible.
        """
        if not self._compress_schedule:
            return 0
        progress = (self._get_elapsed_fraction() - _WARM_UP_FRACTION) / (1 - _WARM_UP_FRACTION)
        return min(progress, 0.99)

    def _get_elapsed_fraction(self) -> float:
        return (time.monotonic() - self._start_time) / self._seconds
