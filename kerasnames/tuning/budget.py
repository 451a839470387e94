"""Divide the time budget of `tune` among the baseline, the search, the candidate and the export."""

import time
from dataclasses import dataclass

_EXPORT_SECONDS = 4.0
_SCORING_SECONDS_PER_NAME = 3e-4  # to calibrate and score one model
_MIN_SEARCH_FRACTION = 0.25  # of the time that remains after the baseline
_SAFETY_FACTOR = 1.25  # on the candidate's estimated time, since a late candidate is discarded


@dataclass
class Budget:
    seconds: float  # infinite if there is no limit
    start_time: float
    held_out_count: int  # validation and test names
    previous_seconds: float = 0.0  # that earlier runs of the job spent on finished trials

    @property
    def fit_deadline(self) -> float:
        """When all training must end, so that scoring and the export fit in the budget."""
        return self.start_time + self.seconds - _EXPORT_SECONDS - self._scoring_seconds

    @property
    def _scoring_seconds(self) -> float:
        return _SCORING_SECONDS_PER_NAME * self.held_out_count

    def get_elapsed_seconds(self) -> float:
        return self.previous_seconds + time.monotonic() - self.start_time

    def get_elapsed_fraction(self, deadline: float) -> float:
        available_seconds = self.previous_seconds + deadline - self.start_time
        return self.get_elapsed_seconds() / max(available_seconds, 1e-9)

    def get_search_deadline(self, search_start_time: float, candidate_seconds: float) -> float:
        """Return when the search must end, to leave `candidate_seconds` for the best trial's fit.

        The search always gets a minimum fraction of the time. If the candidate cannot fit in the
        rest, the search gets all of it: its trials are stored, and a larger budget resumes them.
        """
        available_seconds = self.fit_deadline - search_start_time
        max_reserved_seconds = (1 - _MIN_SEARCH_FRACTION) * available_seconds
        reserved_seconds = 0.0
        if candidate_seconds <= max_reserved_seconds:
            padded_seconds = _SAFETY_FACTOR * candidate_seconds + self._scoring_seconds
            reserved_seconds = min(padded_seconds, max_reserved_seconds)
        return self.fit_deadline - reserved_seconds - self.previous_seconds
