"""`kerasnames data`: list and download datasets, and audit labelled names."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kerasnames.cli.console import print_json, print_note, stdout_console
from kerasnames.cli.data_options import DataArgument, JsonFlag
from kerasnames.cli.training_options import add_options
from kerasnames.formatting import escape_control_characters, format_count

if TYPE_CHECKING:
    from kerasnames.datasets.audit import Audit

_MAX_PRINTED_LABELS = 25
_MAX_PRINTED_EXAMPLES = 8  # per finding
_LABEL_FILE_PATTERN = "*.[tT][xX][tT]*"  # in a directory with one text file per label

app = typer.Typer(help="List and download datasets, and audit your data.", no_args_is_help=True)


@app.command("list")
def list_datasets(as_json: JsonFlag = False) -> None:
    """List the built-in and public datasets."""
    from rich.table import Column, Table

    from kerasnames.datasets.sources import describe_datasets

    descriptions = describe_datasets()
    if as_json:
        print_json({"sets": descriptions})
        return
    table = Table(
        Column("Set", no_wrap=True, overflow="fold"),
        Column("Status", no_wrap=True, overflow="fold"),
        Column("Content and credit", overflow="fold"),
        box=None,
        pad_edge=False,
    )
    for entry in descriptions:
        table.add_row(entry["name"], entry["status"], f"{entry['description']}. {entry['credit']}")
    stdout_console.print(table)


@app.command()
def fetch(
    name: Annotated[str, typer.Argument(help="A dataset from `kerasnames data list`.")],
    as_json: JsonFlag = False,
) -> None:
    """Download a public dataset into the cache, and verify it."""
    from kerasnames.datasets import public
    from kerasnames.datasets.sources import read_dataset

    rows = read_dataset(name)
    file_paths = (
        [str(path) for path in public.get_file_paths(name)]
        if name in public.PUBLIC_DATASETS
        else []
    )
    row_count, label_count = len(rows.names), len(set(rows.labels))
    if as_json:
        print_json(
            {
                "name": name,
                "rows": row_count,
                "labels": label_count,
                "files": file_paths,
                "credit": rows.credit,
            }
        )
        return
    location = f"in {Path(file_paths[0]).parent}" if file_paths else "built in"
    summary = f"{name}: {row_count:,} rows with {label_count} labels, {location}"
    stdout_console.print(summary, soft_wrap=True)
    stdout_console.print(f"Credit: {rows.credit}", soft_wrap=True)


@app.command("audit")
@add_options()
def audit_data(
    data: DataArgument = None,
    output_path: Annotated[
        Path | None,
        typer.Option(
            "--output", metavar="FILE", help="Write a clean_rows copy of DATA to this file."
        ),
    ] = None,
    as_json: JsonFlag = False,
    **read_options: Any,
) -> None:
    """Find duplicates, conflicting labels, invalid names, and rare or dominant labels."""
    from kerasnames.datasets.audit import audit_rows
    from kerasnames.datasets.cleaning import clean_rows, write_labelled
    from kerasnames.datasets.sources import read_labelled

    rows = read_labelled(data, **read_options)
    notes = list(rows.notes)
    if output_path:
        cleaned_rows = clean_rows(rows)
        input_stats = _get_input_stats(data, read_options.get("relabel"))
        write_labelled(cleaned_rows, output_path, protected_inputs=input_stats)
        notes += cleaned_rows.notes
        notes.append(f"Wrote {len(cleaned_rows.names):,} cleaned rows to {output_path}.")
    result = audit_rows(rows)
    if as_json:
        print_json({**result.to_dict(), "notes": notes})
    else:
        _print_audit(result)
    for message in notes:
        print_note(message)


def _get_input_stats(data: str | None, relabel_path: Path | None) -> list[os.stat_result]:
    """Return the `stat` of every file that `audit` reads, which --output must not overwrite."""
    from kerasnames.datasets import public

    paths = [Path(path) for path in (data, relabel_path) if path]
    directories = [path for path in paths if path.is_dir()]
    paths += [path for directory in directories for path in directory.glob(_LABEL_FILE_PATTERN)]
    dataset_name = (data or "").removeprefix("set:")
    if dataset_name in public.PUBLIC_DATASETS:
        paths += public.get_file_paths(dataset_name)
    input_stats = [path.stat() for path in paths if path.exists()]
    if data == "-" and sys.__stdin__:  # stdin may be redirected from a file
        input_stats.append(os.fstat(sys.__stdin__.fileno()))
    return input_stats


def _print_audit(result: "Audit") -> None:
    from rich.table import Column, Table

    stdout_console.print(
        f"{result.source}: {format_count(result.row_count, 'row')}, "
        f"{format_count(result.distinct_name_count, 'distinct name')}, "
        f"{format_count(len(result.label_statistics), 'label')}\n"
    )
    columns = [Column(header, justify="right") for header in ("Rows", "Distinct names", "Share")]
    table = Table("Label", *columns, box=None, pad_edge=False)
    for label, statistics in list(result.label_statistics.items())[:_MAX_PRINTED_LABELS]:
        table.add_row(
            escape_control_characters(label),
            f"{statistics['rows']:,}",
            f"{statistics['distinct_names']:,}",
            f"{statistics['share']:.1%}",
        )
    stdout_console.print(table)
    if (omitted_count := len(result.label_statistics) - _MAX_PRINTED_LABELS) > 0:
        stdout_console.print(f"and {omitted_count} more, which --json lists")
    for finding in result.findings:
        stdout_console.print(f"\n{finding.message}", style="bold", soft_wrap=True)
        for example in finding.examples[:_MAX_PRINTED_EXAMPLES]:
            stdout_console.print(f"  {example}", soft_wrap=True)
        if len(finding.examples) > _MAX_PRINTED_EXAMPLES:
            stdout_console.print("  ...")
    if not result.findings:
        stdout_console.print("\nNo problems found.")
