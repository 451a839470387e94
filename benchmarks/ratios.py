"""Report a result beside a baseline's: on stdout, and in the file that run.py collects."""

import json
import os
from pathlib import Path

RESULTS_PATH_VARIABLE = "KERASNAMES_RATIOS"  # the environment variable that names that file


def record_comparison(description, value, baseline_name, baseline_value, unit):
    """Report both values and their ratio; above 1× means that kerasnames is better.

    `unit` is "s" for a duration, "%" for a fraction, or the unit of a rate. Fractions are compared
    by their difference in percentage points.
    """
    if unit == "%":
        advantage = f"{100 * (value - baseline_value):+.1f}"
    else:
        speedup = baseline_value / value if unit == "s" else value / baseline_value
        advantage = f"{speedup:.2f}×"
    baseline_text = f"{_format_value(baseline_value, unit)}, {baseline_name}"
    row = [description, _format_value(value, unit), baseline_text, advantage]
    print("{}: {} against {}: {}".format(*row), flush=True)
    if results_path := os.environ.get(RESULTS_PATH_VARIABLE):
        with Path(results_path).open("a", encoding="utf-8") as file:
            print(json.dumps(row), file=file)


def _format_value(value, unit):
    if unit == "%":
        return f"{value:.1%}"
    decimal_count = 0 if value >= 100 else 2
    return f"{value:,.{decimal_count}f} {unit}"
