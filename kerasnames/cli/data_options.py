"""Typer annotations for the arguments and options that select a command's data and model."""

from pathlib import Path
from typing import Annotated

import typer

DATA_PANEL = "Data"

DataArgument = Annotated[
    str | None,
    typer.Argument(
        metavar="[DATA]",
        help="A table of names and labels, a directory with one text file per label, or a "
        "dataset from `kerasnames data list`. Default: the built-in surnames.",
        show_default=False,
    ),
]
ModelArgument = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="A pretrained model (such as origin, gender or kind), a model directory or a "
        "version directory.",
    ),
]
NameColumnOption = Annotated[
    list[str] | None,
    typer.Option(
        "--name-column",
        metavar="COLUMN",
        help="The name column, by header or number. Repeat it to join columns, such as given and "
        "family names. Default: detected.",
        rich_help_panel=DATA_PANEL,
    ),
]
LabelColumnOption = Annotated[
    str | None,
    typer.Option(
        "--label-column",
        metavar="COLUMN",
        help="The label column, by header or number. Default: detected.",
        rich_help_panel=DATA_PANEL,
    ),
]
WeightColumnOption = Annotated[
    str | None,
    typer.Option(
        "--weight-column",
        metavar="COLUMN",
        help="The column of row weights, such as counts. The value none disables weights.",
        rich_help_panel=DATA_PANEL,
    ),
]
RelabelOption = Annotated[
    Path | None,
    typer.Option(
        "--relabel",
        metavar="FILE",
        help="A table that maps old labels to new ones. An empty new label drops the rows.",
        rich_help_panel=DATA_PANEL,
    ),
]
EncodingOption = Annotated[
    str | None,
    typer.Option(
        "--encoding",
        metavar="NAME",
        help="The text encoding, if not UTF-8. Excel saves cp1252 (Western), cp1250 (Central "
        "European) or cp1251 (Cyrillic).",
        rich_help_panel=DATA_PANEL,
    ),
]
SheetOption = Annotated[
    str | None,
    typer.Option(
        "--sheet",
        metavar="NAME",
        help="The sheet of a workbook, by name or number.",
        rich_help_panel=DATA_PANEL,
    ),
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
