import math
from dataclasses import replace

from kerasnames.tuning.budget import Budget

BUDGET = Budget(seconds=100, start_time=0, held_out_count=100)


def test_search_deadline_leaves_time_for_candidate_but_keeps_minimum():
    fast, slow, slowest = (BUDGET.get_search_deadline(20, seconds) for seconds in (5, 30, 56))

    assert BUDGET.fit_deadline - 5 > fast > slow > slowest > 35


def test_search_gets_all_time_if_candidate_cannot_fit():
    assert BUDGET.get_search_deadline(20, candidate_seconds=1000) == BUDGET.fit_deadline


def test_search_deadline_counts_earlier_runs():
    resumed = replace(BUDGET, previous_seconds=15)

    assert resumed.get_search_deadline(20, 5) == BUDGET.get_search_deadline(20, 5) - 15


def test_search_has_no_deadline_without_budget():
    assert replace(BUDGET, seconds=math.inf).get_search_deadline(0, 5) == math.inf
