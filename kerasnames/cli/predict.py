"""`kerasnames predict`: classify names from the command line, or stream them from a file."""

import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kerasnames.cli import row_io
from kerasnames.cli.console import print_json, print_note
from kerasnames.cli.data_options import (
    EncodingOption,
    JsonFlag,
    ModelArgument,
    NameColumnOption,
    SheetOption,
)
from kerasnames.errors import InputError

if TYPE_CHECKING:
    from kerasnames.tables.reader import Table

_HEADER_PREFIX = "kerasnames_"  # for output columns whose header the input already has
_MAX_OUTPUT_CELLS = 200_000  # per chunk; bounds the memory that --top-k and --coverage use
_CLASSES_PER_LABEL_SET_CELL = 8  # a label set counts as one cell for this many classes
_MAX_QUOTED_LENGTH = 60  # characters of a name in an error message
_FIRST_SURROGATE, _LAST_SURROGATE = "\ud800", "\udfff"  # stand for undecodable bytes in sys.argv
_TABLE_SUFFIXES = (
    ".csv",
    ".tsv",
    ".txt",
    ".json",
    ".jsonl",
    ".xlsx",
    ".xls",
    ".ods",
    ".parquet",
    ".gz",
)
_HELP_PANEL = "Uncertainty"


def predict(
    model: ModelArgument,
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME ...]", help="Names to classify. Quote a name with spaces."),
    ] = None,
    input_path: Annotated[str | None, row_io.INPUT_OPTION] = None,
    output_path: row_io.OutputOption = None,
    requested_format: row_io.FormatOption = None,
    top_k: Annotated[
        int,
        typer.Option(
            metavar="K", help="Output the K most probable labels.", rich_help_panel=_HELP_PANEL
        ),
    ] = 1,
    threshold: Annotated[
        float | None,
        typer.Option(
            metavar="P",
            help="Below this probability, output the status `unsure` and no prediction.",
            rich_help_panel=_HELP_PANEL,
        ),
    ] = None,
    coverage: Annotated[
        float | None,
        typer.Option(
            metavar="FRACTION",
            help="Add a label set that contains the true label for this fraction of names, "
            "such as 0.9.",
            rich_help_panel=_HELP_PANEL,
        ),
    ] = None,
    prior_path: Annotated[
        Path | None,
        typer.Option(
            "--prior",
            metavar="FILE",
            help="A table of each label's share of your population.",
            rich_help_panel=_HELP_PANEL,
        ),
    ] = None,
    name_column: NameColumnOption = None,
    encoding: EncodingOption = None,
    sheet: SheetOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Classify names. Outputs every input row, with a prediction, probability and status."""
    from kerasnames.cli.prefetch import choose_process_count, prefetch_predictions
    from kerasnames.inference.input_columns import get_header_hints, select_name_columns
    from kerasnames.inference.output_columns import OutputColumns

    writes_to_terminal = not row_io.is_file_output(output_path) and sys.stdout.isatty()
    is_interactive = bool(names) or writes_to_terminal
    default_format = row_io.TABLE_FORMAT if is_interactive else "csv"
    format_name = row_io.resolve_format(requested_format, output_path, as_json, default_format)
    _validate_input_arguments(names, input_path)

    predictor = row_io.load_predictor(model)
    header_hints = get_header_hints(predictor.model.metadata, name_column)
    table_context = _open_input(names, input_path, name_column, header_hints, encoding, sheet)
    output_columns = OutputColumns(predictor.model, top_k, threshold, coverage, prior_path)
    status_index = output_columns.headers.index("status")
    label_set_cell_count = len(predictor.classes_) // _CLASSES_PER_LABEL_SET_CELL if coverage else 0
    max_chunk_rows = _MAX_OUTPUT_CELLS // (len(output_columns.headers) + label_set_cell_count)

    # A custom network runs in TensorFlow, which is not fork-safe.
    is_fork_safe = all(branch.is_fork_safe for branch in predictor.model.branches)
    process_count = choose_process_count(input_path) if is_fork_safe else 0
    if process_count:
        predictor.prepare()
    predict_names = partial(predictor.predict_columns, compute_columns=output_columns)

    status_counts = Counter[str]()
    with prefetch_predictions(predict_names, process_count) as map_chunks, table_context as table:
        if names:
            row_io.print_required_columns(predictor.model)
        else:
            select_name_columns(table, predictor.model.metadata)
            row_io.print_name_columns(table)
        headers = [*table.columns, *_make_unique_headers(output_columns.headers, table.columns)]
        chunks = (subchunk for chunk in table for subchunk in chunk.split_rows(max_chunk_rows))
        with (
            row_io.open_output(output_path, format_name, headers, table, prior_path) as write_chunk,
            row_io.show_row_progress(is_enabled=not is_interactive) as update_progress,
        ):
            for chunk, columns in map_chunks(chunks, table.get_names):
                write_chunk(chunk, *map(row_io.round_floats, columns))
                status_counts.update(columns[status_index].tolist())
                update_progress(len(chunk), chunk.progress)

    if row_io.is_file_output(output_path):
        _print_file_summary(output_path, status_counts, as_json)
    row_io.print_status_descriptions(predictor.model, status_counts)
    row_io.print_closing_notes(table)


def _print_file_summary(
    output_path: str | None, status_counts: Counter[str], as_json: bool
) -> None:
    if as_json:
        row_count = status_counts.total()
        print_json({"output": output_path, "rows": row_count, "statuses": status_counts})
    summary = ", ".join(f"{count:,} {status}" for status, count in status_counts.most_common())
    print_note(f"Wrote {output_path}: {summary or 'no rows'}.")


def _open_input(
    names: list[str] | None,
    input_path: str | None,
    name_column: list[str] | None,
    header_hints: list[str],
    encoding: str | None,
    sheet: str | None,
) -> AbstractContextManager["Table"]:
    """Return the table at `input_path` or, if that is None, a one-column table of `names`."""
    from kerasnames.tables.chunks import Chunk, ParsedTable
    from kerasnames.tables.reader import Table, open_table

    if input_path is None:
        return nullcontext(Table(ParsedTable(["name"], iter([Chunk([names])])), "the command line"))
    return open_table(
        input_path,
        name_column=name_column or None,
        other_columns=header_hints,
        encoding=encoding,
        sheet=sheet,
    )


def _validate_input_arguments(names: list[str] | None, input_path: str | None) -> None:
    if bool(names) == (input_path is not None):
        raise InputError(
            f"Pass names or --input FILE{', not both' if names else ''}. "
            "--input - reads standard input."
        )
    for name in names or ():
        if any(_FIRST_SURROGATE <= character <= _LAST_SURROGATE for character in name):
            raise InputError(
                f"The name {name[:_MAX_QUOTED_LENGTH]!a} is not valid in the terminal's encoding. "
                "Put it in a file, and use --input."
            )
        if name.lower().endswith(_TABLE_SUFFIXES):
            raise InputError(f"{name} looks like a file, not a name. Use --input {name}.")


def _make_unique_headers(output_headers: list[str], input_headers: Sequence[str]) -> list[str]:
    """Prefix all `output_headers` until none equals one of `input_headers`, ignoring case."""
    existing_headers = {header.strip().casefold() for header in input_headers}
    while not existing_headers.isdisjoint(output_headers):
        output_headers = [_HEADER_PREFIX + header for header in output_headers]
    return output_headers
