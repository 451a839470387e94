"""`kerasnames shares`: estimate the prevalence of each class among the names in a file."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kerasnames.cli import row_io
from kerasnames.cli.console import print_json, print_note
from kerasnames.cli.data_options import (
    EncodingOption,
    JsonFlag,
    ModelArgument,
    NameColumnOption,
    SheetOption,
    WeightColumnOption,
)
from kerasnames.errors import InputError

if TYPE_CHECKING:
    import numpy as np

# `--format table` omits the rows with a lower share.
_MIN_PRINTED_SHARE = 0.0005  # a lower one would be printed as 0.000
_MIN_PRINTED_GROUP_SHARE = 0.01  # with --by, which multiplies the number of rows
_GROUPS_PER_CHUNK = 200


def shares(
    model: ModelArgument,
    input_path: Annotated[str, row_io.INPUT_OPTION],
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN",
            help="Estimate separately for each value of this column. Repeat it for combinations.",
        ),
    ] = None,
    yearly: Annotated[
        bool, typer.Option("--yearly", help="Group the dates in --by by their year.")
    ] = False,
    relabel: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Merge labels before estimating, with a table that maps old labels to new ones. "
            "The model origin also accepts `regions`.",
        ),
    ] = None,
    population: Annotated[
        bool,
        typer.Option(
            "--population",
            help="Compute intervals for the population from which the file is sampled.",
        ),
    ] = False,
    report_path: Annotated[
        Path | None,
        typer.Option("--report", metavar="FILE.html", help="Also write an HTML report with plots."),
    ] = None,
    output_path: row_io.OutputOption = None,
    requested_format: row_io.FormatOption = None,
    name_column: NameColumnOption = None,
    weight_column: WeightColumnOption = None,
    encoding: EncodingOption = None,
    sheet: SheetOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Estimate each label's share (prevalence) of the names in a file, with 95% intervals."""
    from kerasnames.datasets.labelled_columns import NO_WEIGHTS
    from kerasnames.evaluation.prevalence.estimate import (
        RESULT_HEADERS,
        Batch,
        describe_uneven_coverage,
        estimate_prevalences,
        make_group_headers,
        to_result_columns,
    )
    from kerasnames.evaluation.prevalence.groups import is_date
    from kerasnames.evaluation.prevalence.weights import WeightReader
    from kerasnames.inference.input_columns import get_header_hints, select_name_columns
    from kerasnames.tables.chunks import Chunk, as_text
    from kerasnames.tables.reader import open_table

    format_name = row_io.resolve_format(requested_format, output_path, as_json, row_io.TABLE_FORMAT)
    min_share = 0.0
    if format_name == row_io.TABLE_FORMAT:
        min_share = _MIN_PRINTED_GROUP_SHARE if by else _MIN_PRINTED_SHARE
    predictor = row_io.load_predictor(model)
    relabel_path = Path(relabel) if relabel and Path(relabel).is_file() else None
    if report_path:
        from kerasnames.reports.pages import validate_report_path

        validate_report_path(report_path)
    seen_statuses = set[str]()

    def predict_and_record_statuses(names: Any) -> tuple["np.ndarray", "np.ndarray"]:
        probabilities, name_statuses = predictor.predict_with_status(names)
        seen_statuses.update(name_statuses.tolist())
        return probabilities, name_statuses

    other_columns = [*(by or []), *get_header_hints(predictor.model.metadata, name_column)]
    if weight_column is not None and weight_column.lower() != NO_WEIGHTS:
        other_columns.append(weight_column)
    with open_table(
        input_path,
        name_column=name_column,
        other_columns=other_columns,
        encoding=encoding,
        sheet=sheet,
    ) as table:
        select_name_columns(table, predictor.model.metadata)
        row_io.print_name_columns(table)
        group_indices = [table.get_column_index(header, "--by") for header in by or []]
        if len(set(group_indices)) < len(group_indices):
            raise InputError("--by names the same column more than once. Pass each column once.")
        group_headers = make_group_headers(table.columns[index] for index in group_indices)
        weight_reader = WeightReader(table, weight_column, group_indices)
        batches = (
            Batch(
                table.get_names(chunk),
                [list(map(str.strip, as_text(chunk.cells[index]))) for index in group_indices],
                weight_reader.read_chunk(chunk),
            )
            for chunk in table
        )
        headers = [*group_headers, *RESULT_HEADERS]
        with row_io.open_output(
            output_path, format_name, headers, table, relabel_path
        ) as write_chunk:
            with row_io.show_row_progress() as update_progress:
                estimates = list(
                    estimate_prevalences(
                        predictor.model,
                        predict_and_record_statuses,
                        batches,
                        update_progress,
                        yearly=yearly,
                        relabel=relabel,
                        population=population,
                        check_weights=weight_reader.finish_reading,
                    )
                )
            for start in range(0, len(estimates), _GROUPS_PER_CHUNK):
                columns = to_result_columns(estimates[start : start + _GROUPS_PER_CHUNK], min_share)
                write_chunk(Chunk(columns[:1]), *map(_round_shares, columns[1:]))

    predicted_count = sum(group_estimate.predicted_row_count for group_estimate in estimates)
    row_count = sum(group_estimate.row_count for group_estimate in estimates)
    if row_io.is_file_output(output_path):
        if as_json:
            print_json({"output": output_path, "rows": row_count, "answered": predicted_count})
        print_note(f"Wrote {output_path}.")
    for weight_note in weight_reader.notes:
        print_note(weight_note)
    scope = "the sampled population" if population else "those rows"
    print_note(
        f"Shares are computed over the {predicted_count:,} of {row_count:,} rows that have a "
        f"prediction, with 95% intervals for {scope}."
    )
    if warning := describe_uneven_coverage(estimates):
        print_note(warning)
    if report_path:
        from kerasnames.reports.shares import write_prevalence_report

        weight_header = None if weight_reader.index is None else table.columns[weight_reader.index]
        by_header = ", ".join(group_headers)
        write_prevalence_report(
            report_path, estimates, model, table.source_name, by_header, population, weight_header
        )
        print_note(f"Report: {report_path}")
    row_io.print_status_descriptions(predictor.model, seen_statuses)
    if any(map(is_date, estimates[0].group)):
        print_note("Each date is a separate group; --yearly groups dates by year.")
    if any((group_estimate.prevalences < min_share).any() for group_estimate in estimates):
        print_note(f"Shares under {min_share} are omitted; --output and --format csv list them.")
    row_io.print_closing_notes(table)


def _round_shares(column: Any) -> Any:
    """Round a float `column`, but keep two significant digits of a value that would become 0.

    The output can be passed to `--prior`, where a share of 0 would exclude its label.
    """
    rounded_column = row_io.round_floats(column)
    if rounded_column is not column:
        underflow_mask = (rounded_column == 0) & (column > 0)
        rounded_column[underflow_mask] = [float(f"{value:.1e}") for value in column[underflow_mask]]
    return rounded_column
