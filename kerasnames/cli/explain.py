"""`kerasnames explain`: show which letters and n-grams contribute to a prediction."""

from typing import Annotated, Any, NamedTuple

import typer
from rich.table import Table
from rich.text import Text

from kerasnames.cli.console import print_json, print_note, stdout_console
from kerasnames.cli.data_options import JsonFlag, ModelArgument
from kerasnames.cli.row_io import load_predictor
from kerasnames.formatting import CAVEAT, escape_control_characters


class _Palette(NamedTuple):
    foreground: str
    background: str


_PREDICTION_PALETTE = _Palette("dodger_blue1", "dodger_blue2")
_RUNNER_UP_PALETTE = _Palette("dark_orange", "dark_orange3")
# Thresholds on a letter's absolute strength, in [0, 1]: it is dimmed, coloured or highlighted.
_MIN_COLOURED_STRENGTH = 0.15
_MIN_HIGHLIGHTED_STRENGTH = 0.5
_BRANCH_TITLES = {"network": "Network alone", "encoder": "Encoder alone", "ngrams": "N-grams alone"}


def explain(
    model: ModelArgument,
    names: Annotated[
        list[str],
        typer.Argument(metavar="NAME ...", help="Names to explain. Quote a name with spaces."),
    ],
    as_json: JsonFlag = False,
) -> None:
    """Show which letters and n-grams support the prediction, and which the runner-up."""
    explanations = load_predictor(model).explain(names)
    if as_json:
        print_json(explanations)
    else:
        for explanation in explanations:
            _print_explanation(explanation)
        print_note("Numbers are log odds between the two labels; _ marks a word boundary.")
    print_note(CAVEAT)


def _print_explanation(explanation: dict[str, Any]) -> None:
    from kerasnames.text.folding import OK

    name, status = (
        Text(escape_control_characters(explanation["name"]), "bold"),
        explanation["status"],
    )
    if "letters" not in explanation:
        stdout_console.print(name + Text(f": no prediction ({status})\n", "none"))
        return
    top_label, runner_up = (
        escape_control_characters(explanation["prediction"]),
        escape_control_characters(explanation["runner_up"]),
    )
    summary = Text.assemble(
        name,
        ": " if status == OK else ": rejected as ",
        (top_label, _PREDICTION_PALETTE.foreground),
        f" {explanation['probability']:.0%}, then ",
        (runner_up, _RUNNER_UP_PALETTE.foreground),
        f" {explanation['runner_up_probability']:.0%}",
    )
    stdout_console.print(summary)

    letters, signs = _format_letters(explanation)
    table = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
    table.add_row("Letters", letters)
    table.add_row("", signs)  # readable without colour
    for label, json_key in ((top_label, "for_prediction"), (runner_up, "for_runner_up")):
        if entries := explanation[json_key]:
            ngrams = (f"{entry['ngram']} {abs(entry['evidence']):.1f}" for entry in entries)
            table.add_row(Text(f"For {label}"), Text(", ".join(ngrams)))
    for branch_name, branch_result in explanation["paths"].items():
        predicted_label = escape_control_characters(branch_result["prediction"])
        prediction = f"{predicted_label} {branch_result['probability']:.0%}"
        evidence = f"{branch_result['evidence']:+.1f} for {top_label}"
        table.add_row(_BRANCH_TITLES[branch_name], Text(f"{prediction} ({evidence})"))
    table.add_row("Prior", Text(f"{explanation['prior_evidence']:+.1f} for {top_label}"))
    stdout_console.print(table, "")


def _format_letters(explanation: dict[str, Any]) -> tuple[Text, Text]:
    """Return the name's letters, styled by their evidence, and an aligned line of + and - signs."""
    from kerasnames.inference.explanation import get_letter_strengths

    letters, signs = Text(), Text()
    for letter, strength in get_letter_strengths(explanation):
        palette, sign = (_PREDICTION_PALETTE, "+") if strength > 0 else (_RUNNER_UP_PALETTE, "-")
        if abs(strength) < _MIN_COLOURED_STRENGTH:
            style, sign = "dim", " "
        elif abs(strength) < _MIN_HIGHLIGHTED_STRENGTH:
            style = palette.foreground
        else:
            style = f"bold white on {palette.background}"
        styled_letter = Text(letter, style)
        letters.append(styled_letter)
        signs.append(sign * styled_letter.cell_len, palette.foreground)
    return letters, signs
