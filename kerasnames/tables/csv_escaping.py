"""Quote CSV cells and escape formulas, which a spreadsheet would execute (CSV injection)."""

import re
from collections.abc import Sequence

_FORMULA_SIGNS = "=+-@＝＋－＠"
_SIGN_PATTERN = rf"\s*[{re.escape(_FORMULA_SIGNS)}]"
_FORMULA_START = re.compile(rf"'*{_SIGN_PATTERN}")
_JOINED_FORMULA_START = re.compile(rf"\0'*{_SIGN_PATTERN}")  # for cells that are joined by \0
ESCAPED_FORMULA = re.compile(rf"'{_SIGN_PATTERN}")  # text without a match needs no unescaping
# Signed numbers, amounts and phone numbers cannot call a function or an external program.
_DIGITS = r"[\d ().,/$€£%\u00a0\u202f-]*+"
_SIGNED_NUMBER = re.compile(
    rf"\s*+[+-]({_DIGITS}|inf|(?=\d){_DIGITS}(e[+-]?|x|ext\.? ?)\d+)\s*", re.IGNORECASE
)


def _is_formula(cell: str) -> bool:
    """Ignore leading apostrophes, so that escaping is reversible for a cell such as "'=1"."""
    return bool(_FORMULA_START.match(cell)) and not _SIGNED_NUMBER.fullmatch(cell.lstrip("'"))


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that escapes a formula: "'+ve" gives "+ve"; "'t Hart" is unchanged."""
    return cell[1:] if cell.startswith("'") and _is_formula(cell) else cell


def escape_csv_cells(cells: Sequence[str], separator: str) -> Sequence[str]:
    """Escape and quote the `cells` of one column. A scan of the joined text skips most columns."""
    text = "\0" + "\0".join(cells)
    if any(sign in text for sign in _FORMULA_SIGNS) and _JOINED_FORMULA_START.search(text):
        cells = [f"'{cell}" if _is_formula(cell) else cell for cell in cells]
    # Spreadsheets also split at semicolons and tabs, which could start a cell with a formula.
    special_characters = [character for character in f'{separator}"\r\n;\t' if character in text]
    if to_quote := {cell for special in special_characters for cell in cells if special in cell}:
        quoted = {cell: '"' + cell.replace('"', '""') + '"' for cell in to_quote}
        cells = [quoted.get(cell, cell) for cell in cells]
    return cells
