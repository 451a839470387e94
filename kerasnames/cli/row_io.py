"""The options, output writer, progress bar and notes that `predict` and `shares` have in common."""

import sys
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kerasnames.cli.console import print_note, stderr_console
from kerasnames.cli.interrupts import discard_stdout_on_interrupt
from kerasnames.errors import InputError
from kerasnames.formatting import CAVEAT, escape_control_characters, format_list
from kerasnames.startup import block_imports

if TYPE_CHECKING:
    from kerasnames.bundle.model import Model
    from kerasnames.inference.predictor import Predictor
    from kerasnames.tables.chunks import WriteChunk
    from kerasnames.tables.reader import Table

TABLE_FORMAT = "table"  # aligned columns, for a terminal
_BINARY_FORMATS = ("parquet", "xlsx")
_OUTPUT_DECIMALS = 6

INPUT_OPTION = typer.Option(
    "--input", "-i", metavar="FILE", help="A table or a list of names; - reads standard input."
)
OutputOption = Annotated[
    str | None,
    typer.Option(
        "--output",
        "-o",
        metavar="FILE",
        help="The output file: .csv, .tsv, .jsonl, .json, .parquet or .xlsx. Add .gz to compress.",
    ),
]
FormatOption = Annotated[
    str | None,
    typer.Option(
        "--format",
        metavar="FORMAT",
        help="The output format: table, csv, tsv, jsonl, json, parquet or xlsx.",
    ),
]


def load_predictor(model: str) -> "Predictor":
    """Load `model`. A custom network imports TensorFlow, whose optional imports are blocked.

    That shortens the start-up time.
    """
    from kerasnames.inference.predictor import load

    with block_imports("jax", "keras", "pandas", "scipy"):
        return load(model)


def resolve_format(
    requested_format: str | None, output_path: str | None, as_json: bool, default_format: str
) -> str:
    """Return the format of the output rows. Raises InputError if the flags conflict.

    If `output_path` is a file, `as_json` applies to the summary on stdout, not to the rows.
    """
    from kerasnames.tables.writers import FORMATS, infer_output_format

    format_name = requested_format and requested_format.lower()
    if format_name not in (None, TABLE_FORMAT, *FORMATS):
        raise InputError(
            f"--format must be one of {TABLE_FORMAT}, {', '.join(FORMATS)}; "
            f"received {format_name!r}."
        )
    if is_file_output(output_path):
        if format_name == TABLE_FORMAT:
            raise InputError("--format table prints to stdout. Omit it, or omit --output.")
        return format_name or infer_output_format(output_path)
    if as_json and format_name not in (None, "json"):
        raise InputError(f"--json conflicts with --format {format_name}. Pass only one of them.")
    if format_name in _BINARY_FORMATS and sys.stdout.isatty():
        raise InputError(f"--format {format_name} is binary. Write it to a file with --output.")
    return "json" if as_json else format_name or default_format


def round_floats(column: Any) -> Any:
    """Return a float array rounded to `_OUTPUT_DECIMALS`. Any other `column` is returned as is."""
    is_float = hasattr(column, "dtype") and column.dtype.kind == "f"
    return column.astype(float).round(_OUTPUT_DECIMALS) if is_float else column


def is_file_output(output_path: str | None) -> bool:
    return output_path not in (None, "-")


@contextmanager
def open_output(
    output_path: str | None,
    format_name: str,
    headers: Sequence[str],
    input_table: "Table",
    other_input_path: Path | None = None,
) -> Iterator["WriteChunk"]:
    """Yield a function that writes a chunk to `output_path`, or to stdout if that is None or "-".

    Raises InputError if the destination is the file of `input_table` or `other_input_path`.
    """
    from kerasnames.cli.aligned_table import open_aligned_writer
    from kerasnames.tables.destinations import check_standard_output
    from kerasnames.tables.writers import open_writer

    input_stats = [input_table.file_stat, other_input_path.stat() if other_input_path else None]
    if format_name == TABLE_FORMAT:
        check_standard_output(input_stats)
        writer = open_aligned_writer(headers)
    else:
        writer = open_writer(output_path, headers, format=format_name, protected_inputs=input_stats)
    # A writer may write as it closes, so an interrupt is handled both before and after that.
    with discard_stdout_on_interrupt(), writer as write_chunk, discard_stdout_on_interrupt():
        yield write_chunk


@contextmanager
def show_row_progress(*, is_enabled: bool = True) -> Iterator[Callable[[int, float | None], None]]:
    """Yield `update_progress(new_row_count, fraction)`, which updates a progress bar on stderr.

    `fraction` is the completed part of the input, or None if the input's size is unknown. The bar
    is shown only if `is_enabled` and stderr is a terminal.
    """
    if not (is_enabled and stderr_console.is_terminal):
        yield lambda new_row_count, fraction: None
        return
    from rich import progress

    with progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[row_count]:,} rows"),
        progress.TimeRemainingColumn(),
        console=stderr_console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    ) as progress_bar:
        task_id = progress_bar.add_task("", total=None, row_count=0)

        def update_progress(new_row_count: int, fraction: float | None) -> None:
            row_count = progress_bar.tasks[0].fields["row_count"] + new_row_count
            total = 1 if fraction else None
            progress_bar.update(task_id, total=total, completed=fraction, row_count=row_count)

        yield update_progress


def print_name_columns(table: "Table") -> None:
    """Print which columns of `table` hold the names. Raises InputError if that is ambiguous."""
    description = table.describe_columns(table.name_columns)
    print_note(
        f"Read names from {description}{'' if table.has_header else '; there is no header'}."
    )


def print_required_columns(model: "Model") -> None:
    """Print the columns that `model` was trained on, if any of them is not a part of a name."""
    from kerasnames.inference.input_columns import get_recorded_headers, get_required_headers

    if get_required_headers(headers := get_recorded_headers(model.metadata)):
        print_note(
            f"The model was trained on the columns {format_list(headers)}, joined by spaces."
        )


def print_status_descriptions(model: "Model", statuses: Container[str]) -> None:
    """Print the model card's description of each reject label that occurs in `statuses`."""
    descriptions = model.metadata.card and model.metadata.card.status_advice
    for status, description in (descriptions or {}).items():
        if status in statuses:
            print_note(escape_control_characters(f"{status}: {description}"))


def print_closing_notes(table: "Table") -> None:
    """Print the reader's notes about `table`, and the caveat that ends every command's output."""
    for message in (*table.notes, CAVEAT):
        print_note(message)
