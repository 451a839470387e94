"""`kerasnames compare`: cross-validate several tokenizers on one dataset, and recommend one."""

import time
from collections.abc import Callable
from typing import Any

from rich import box
from rich.table import Column, Table

from kerasnames.cli.console import print_json, print_note, stdout_console
from kerasnames.cli.data_options import DataArgument, JsonFlag
from kerasnames.cli.training_options import BUILD_OPTION_NAMES, add_options, make_option
from kerasnames.comparison import COMPARE_SETTINGS
from kerasnames.deadline import set_budget_start
from kerasnames.formatting import CAVEAT, format_interval, format_score

ResultRow = dict[str, Any]  # an entry of "results" in `compare --json`

_SHARED_OPTION_NAMES = ("out", "seed", "workers", "cohort", "ray", "reject_label")
_COMPARE_OPTIONS = {
    "tokenizers": make_option(
        str, "LIST", "Tokenizers to compare. Default: char,bpe,unigram,wordpiece."
    ),
    "vocab_sizes": make_option(
        str, "LIST", "Subword vocabulary sizes. Default: three sizes, based on the data."
    ),
    "budget": make_option(
        str, "TIME", "Total time limit. A short one reduces the folds or names used. Default: 5m."
    ),
    "folds": make_option(int, "K", "Number of cross-validation folds. Default: 3."),
    "trials": make_option(
        int, "N", "Number of configurations per tokenizer. Default: 2, or 1 with --build."
    ),
    "seeds": make_option(int, "N", "Number of seeds per configuration and fold. Default: 2."),
}
_ACCURACY_HEADERS = ["Accuracy", "Balanced accuracy", "From best  "]
_DETAIL_HEADERS = [
    "Macro\nF1",
    "Log\nloss",
    "New\nwords",
    "Tokens\n/ name",
    "Unk.\ntokens",
    "Size",
    "Train\ntime",
    "Names\n/s",
]


@add_options(*_SHARED_OPTION_NAMES, *BUILD_OPTION_NAMES, *COMPARE_SETTINGS, **_COMPARE_OPTIONS)
def compare(data: DataArgument = None, as_json: JsonFlag = False, **options: Any) -> None:
    """Compare tokenizers, baselines and the default model on the same folds."""
    start_time = time.monotonic()  # the imports count against the budget
    from kerasnames.api.compare import compare as run_comparison
    from kerasnames.cli.progress import show_resumable_progress

    with set_budget_start(start_time), show_resumable_progress() as listener:
        result = run_comparison(data, listener=listener, **options)
    if as_json:
        print_json(result)
    else:
        _print_comparison(result)
    for message in (*result["notes"], CAVEAT, f"Report: {result['report']}"):
        print_note(message)


def _print_comparison(result: dict[str, Any]) -> None:
    from kerasnames.reports.comparison import describe_method

    rows, recommendation = result["results"], result["recommendation"]
    stdout_console.print(f"{result['data']}: {describe_method(result)}")
    stdout_console.print(_build_table(rows, _ACCURACY_HEADERS, _format_accuracy_cells))
    stdout_console.print(
        "Ranges are 95% intervals. Differences are in percentage points; * is significant."
    )
    stdout_console.print(_build_table(rows, _DETAIL_HEADERS, _format_detail_cells))
    stdout_console.print(_build_token_table(rows, len(result["shown_names"])))
    stdout_console.print(f"\n{recommendation['text']}")
    stdout_console.print(f"  {recommendation['command']}", soft_wrap=True)


def _build_table(
    rows: list[ResultRow], headers: list[str], format_cells: Callable[[ResultRow], list[str]]
) -> Table:
    """Return a table of `rows`, with a section for each kind of candidate."""
    columns = [Column(header, justify="right", overflow="fold") for header in headers]
    table = Table(Column("", no_wrap=True), *columns, box=box.SIMPLE_HEAD, padding=0)
    for row, next_row in zip(rows, [*rows[1:], rows[-1]], strict=True):
        table.add_row(row["name"], *format_cells(row), end_section=row["kind"] != next_row["kind"])
    return table


def _format_accuracy_cells(row: ResultRow) -> list[str]:
    from kerasnames.reports.comparison import format_gap_to_best

    metrics = ("accuracy", "balanced_accuracy")
    score_cells = [
        f" {format_score(row, metric)} {format_interval(row, metric)}" for metric in metrics
    ]
    padding = "" if row["difference_is_clear"] else "  "  # the width of the significance marker
    return [*score_cells, format_gap_to_best(row) + padding]


def _format_detail_cells(row: ResultRow) -> list[str]:
    from kerasnames.reports.comparison import format_costs

    metrics = ("macro_f1", "log_loss", "new_word_accuracy")
    return [*(format_score(row, metric) for metric in metrics), *format_costs(row)]


def _build_token_table(rows: list[ResultRow], example_count: int) -> Table:
    """Return a table of how each tokenizer in `rows` tokenizes the example names."""
    example_columns = [Column(overflow="fold") for _ in range(example_count)]
    table = Table.grid("", *example_columns, padding=(0, 2))
    for row in rows:
        if "cuts" in row:
            table.add_row(row["name"], *(" ".join(tokens) for tokens in row["cuts"]))
    return table
