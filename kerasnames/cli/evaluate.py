"""`kerasnames evaluate`: score a model on labelled names."""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.table import Column, Table

from kerasnames import formatting
from kerasnames.cli.console import print_json, print_note, stdout_console
from kerasnames.cli.data_options import JsonFlag, ModelArgument
from kerasnames.cli.training_options import add_options
from kerasnames.formatting import escape_control_characters, format_count

_MAX_PRINTED_LABELS = 25


@add_options()
def evaluate(
    model: ModelArgument,
    data: Annotated[
        str,
        typer.Argument(
            metavar="DATA", help="Labelled names to score, in any format that `train` reads."
        ),
    ],
    train: Annotated[
        str | None,
        typer.Option(
            metavar="DATA",
            help="The training data. Counts the names that also occur in it, and scores the "
            "other names separately.",
        ),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="OTHER",
            help="A model or version to compare with. Reports the score differences and the "
            "largest disagreements.",
        ),
    ] = None,
    report_path: Annotated[
        Path | None,
        typer.Option("--report", metavar="FILE.html", help="Also write an HTML report with plots."),
    ] = None,
    as_json: JsonFlag = False,
    **read_options: Any,
) -> None:
    """Score a model on labelled names, with 95% intervals."""
    from kerasnames.api.evaluate import evaluate as run_evaluation

    result = run_evaluation(
        model, data, train=train, against=against, report=report_path, **read_options
    )
    if as_json:
        print_json(result)
    else:
        rows_text = format_count(result["rows"], "row")
        names_text = format_count(result["distinct_names"], "distinct name")
        stdout_console.print(f"{model} on {data}: {rows_text}, {names_text}", soft_wrap=True)
        stdout_console.print(_build_score_table(result), _build_label_table(result))
        if result["against"]:
            _print_paired_comparison(result["against"])
        print_note(f"Ranges are 95% intervals. {formatting.CAVEAT}")
    for message in result["notes"]:
        print_note(message)
    if report_path is not None:
        print_note(f"Report: {report_path}")


def _create_table(first_header: str, *value_headers: str) -> Table:
    columns = [Column(f"{header:>6}", no_wrap=True) for header in value_headers]
    return Table(
        Column(first_header, overflow="fold"), *columns, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0)
    )


def _format_score_cell(scores: dict[str, Any], metric: str) -> str:
    score = formatting.format_score(scores, metric)
    return f"{score:>6}  {formatting.format_interval(scores, metric)}"


def _build_score_table(result: dict[str, Any]) -> Table:
    scores_by_header = formatting.get_score_columns(result)
    table = _create_table("Score", *scores_by_header)
    for metric in formatting.get_reported_metrics(len(result["labels"])):
        cells = [_format_score_cell(scores, metric) for scores in scores_by_header.values()]
        table.add_row(formatting.METRIC_NAMES[metric], *cells)
    if "roc_auc" in result:
        table.add_row("Area under ROC", f"{result['roc_auc']:6.3f}")
    return table


def _build_label_table(result: dict[str, Any]) -> Table:
    """Return the precision, recall and F1 of the labels with the most rows."""
    entries = [entry for entry in result["per_class"] if entry["f1"] is not None]
    entries.sort(key=lambda entry: -entry["rows"])
    table = _create_table("Label", "Rows", "Precision", "Recall", "F1")
    for entry in entries[:_MAX_PRINTED_LABELS]:
        cells = [_format_score_cell(entry, "precision"), _format_score_cell(entry, "recall")]
        f1 = formatting.format_score(entry, "f1")
        table.add_row(
            escape_control_characters(entry["label"]), f"{entry['rows']:6,}", *cells, f"{f1:>6}"
        )
    if (omitted_count := len(entries) - _MAX_PRINTED_LABELS) > 0:
        table.caption = f"{omitted_count:,} more are in --json and --report."
    return table


def _print_paired_comparison(comparison: dict[str, Any]) -> None:
    """Print `comparison`, which is the value of "against" in `evaluate --json`."""
    rows_text = format_count(comparison["rows"], "row")
    stdout_console.print(
        f"Against {escape_control_characters(comparison['model'])}, on {rows_text}:", soft_wrap=True
    )
    difference_table = _create_table("Score", "Difference (this - other)", "Result")
    for cells in formatting.format_difference_rows(comparison):
        difference_table.add_row(*cells)
    stdout_console.print(difference_table)
    stdout_console.print(f"They disagree on {format_count(comparison['disagreeing_rows'], 'row')}.")
    if comparison["disagreements"]:
        name_table = Table("Name", "Label", "This model", "Other model", box=box.SIMPLE_HEAD)
        for name_cells in formatting.format_disagreement_rows(comparison):
            name_table.add_row(*map(escape_control_characters, name_cells))
        stdout_console.print(name_table)
