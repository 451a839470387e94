"""Model-independent Unicode normalisation, and the status that says whether a name is usable.

`fold_case` unifies case and punctuation, and keeps accents because they are predictive.
`transliterate_to_ascii` also removes accents. A model calls neither function: it stores their
effect as a lookup table (see normaliser.py), which the SavedModel can apply too.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, cached_property

import numpy as np
from unidecode import unidecode

MAX_NAME_LENGTH = 200  # code points, before and after normalisation
NON_LETTERS = "'-&0123456789"  # the only characters kept besides letters, marks and spaces
UNKNOWN = "\ufffd"  # replaces a letter that the model has not seen and cannot transliterate
OK, EMPTY, TOO_LONG, NO_LETTERS = "ok", "empty", "too_long", "no_letters"
UNKNOWN_SCRIPT, UNSURE = "unknown_script", "unsure"

LETTER = re.compile(r"[^\W\d_]")
_MIN_BATCH_SIZE = 16  # for fewer names, NumPy's overhead exceeds the gain from vectorisation

_REPLACEMENTS = {  # these take precedence over the rules for Unicode categories
    **dict.fromkeys("'’‘‛`´ʼʻʽʹʾʿ′＇׳", "'"),
    **dict.fromkeys("&＆", "&"),
    "−": "-",
    "\u0345": "\u0345",  # case folding would make this mark a letter, which NFD does not reorder
}
_INVISIBLE_NAME_PARTS = ("VARIATION SELECTOR", "FILLER", "GRAPHEME JOINER", "TATWEEL")
# Excludes Han, which Unidecode reads as Mandarin, and Arabic and Hebrew, whose vowels it omits.
_TRANSLITERATED_SCRIPTS = ("LATIN", "CYRILLIC", "GREEK", "ARMENIAN", "GEORGIAN")
_SCRIPT_NAMES = {"CJK": "Han", "IDEOGRAPHIC": "Han", "HIRAGANA": "Kana", "KATAKANA": "Kana"}


class CharacterMap(dict[int, str]):
    """A lazy table for `str.translate` that calls `convert` once per code point."""

    def __init__(self, convert: Callable[[str], str]) -> None:
        self._convert = convert

    def __missing__(self, code: int) -> str:
        self[code] = result = self._convert(chr(code))
        return result

    @cached_property
    def byte_table(self) -> bytes:
        """The table for `bytes.translate`, with 0 where the result is not one ASCII character.

        A line feed maps to itself, because it separates names. "?" maps to 0, because
        `str.encode("ascii", "replace")` substitutes it for every non-ASCII character.
        """
        results = [self[code] for code in range(128)]
        codes = [ord(text) if len(text) == 1 and " " <= text <= "~" else 0 for text in results]
        codes[ord("\n")], codes[ord("?")] = ord("\n"), 0
        return bytes(codes).ljust(256, b"\0")


def is_mark(character: str) -> bool:
    return unicodedata.category(character)[0] == "M"


def fold_character(character: str) -> str:
    """Fold one code point: "É" gives "e" and a combining accent, and "™" gives a space."""
    if not (character.isalpha() or is_mark(character)):
        return "".join(map(_normalize_character, unicodedata.normalize("NFD", character)))
    parts = unicodedata.normalize("NFKD", character)
    lowered = "".join(_REPLACEMENTS.get(part) or part.casefold() for part in parts)
    return "".join(map(_normalize_character, unicodedata.normalize("NFKD", lowered)))


@cache
def _normalize_character(character: str) -> str:
    """Keep letters and marks, drop invisibles, unify digits and dashes; map others to a space."""
    category = unicodedata.category(character)
    if character in _REPLACEMENTS:
        return _REPLACEMENTS[character]
    if category in ("Cf", "Me"):  # format characters and enclosing marks
        return ""
    if category[0] in "LM":
        name = unicodedata.name(character, "")
        return "" if any(word in name for word in _INVISIBLE_NAME_PARTS) else character
    if category == "Nd":  # a decimal digit of any script
        return str(unicodedata.decimal(character))
    return "-" if category == "Pd" else " "  # Pd is dash punctuation


@cache
def transliterate_character(character: str) -> str:
    """Convert a folded `character` to ASCII if it is an accent or in `_TRANSLITERATED_SCRIPTS`."""
    name = unicodedata.name(character, "")
    if name.startswith("COMBINING") and "KANA" not in name:
        return ""
    if name.startswith(_TRANSLITERATED_SCRIPTS):
        return unidecode(character).translate(_FOLDING_MAP).replace(" ", "") or character
    return character


def normalize_whitespace(text: str) -> str:
    """Collapse whitespace to single spaces, and put combining marks in canonical order (NFD)."""
    return " ".join(unicodedata.normalize("NFD", text).split())


_FOLDING_MAP = CharacterMap(fold_character)
_TRANSLITERATION_MAP = CharacterMap(transliterate_character)


def fold_case(name: str) -> str:
    """Decompose, fold case and simplify punctuation: " O’NEIL, Jo." gives "o'neil jo"."""
    return normalize_whitespace(name.translate(_FOLDING_MAP))


def transliterate_to_ascii(folded: str) -> str:
    """Transliterate a folded name: "łukasz" gives "lukasz". Scripts such as Han are unchanged."""
    return (
        folded if folded.isascii() else normalize_whitespace(folded.translate(_TRANSLITERATION_MAP))
    )


def check_name(name: str, table: CharacterMap = _FOLDING_MAP) -> tuple[str, str]:
    """Return the normalised `name` and its status. The name is "" unless the status is `OK`.

    `table` is a model's character map. With the default, the result is `fold_case(name)`.
    """
    if len(name) > MAX_NAME_LENGTH:
        return "", TOO_LONG
    text = normalize_whitespace(name.translate(table))
    if len(text) > MAX_NAME_LENGTH:
        return "", TOO_LONG
    if UNKNOWN in text:
        is_mostly_known = text.count(UNKNOWN) <= len(LETTER.findall(text))
        return (text, OK) if is_mostly_known else ("", UNKNOWN_SCRIPT)
    if text[:1].isalpha() or LETTER.search(text):
        return text, OK
    return "", NO_LETTERS if name.strip() else EMPTY


def check_names(
    names: Sequence[str], table: CharacterMap = _FOLDING_MAP
) -> tuple[list[str], np.ndarray]:
    """Return the normalised names and their statuses: a vectorised `check_name`."""
    normalised, remaining_indices = normalise_ascii_names(names, table)
    statuses = np.empty(len(names), object)
    statuses.fill(OK)
    for index in remaining_indices:
        normalised[index], statuses[index] = check_name(names[index], table)
    return normalised, statuses


def normalise_ascii_names(
    names: Sequence[str], table: CharacterMap
) -> tuple[list[str], Sequence[int]]:
    """Normalise, in one vectorised pass, the `names` that are ASCII and start with a letter.

    Returns a string for every name, and the indices of the remaining names. The strings at those
    indices are invalid, and the caller must replace them.
    """
    if len(names) < _MIN_BATCH_SIZE:
        return list(names), range(len(names))
    text = "\n".join(names)
    if text.count("\n") >= len(names):
        text = "\n".join(name.replace("\n", "?") for name in names)
    ascii_bytes = f"{text}\n".encode("ascii", "replace")
    codes = np.frombuffer(ascii_bytes.translate(table.byte_table), np.uint8)
    ends = np.flatnonzero(codes == ord("\n"))
    starts = np.concatenate([[0], ends[:-1] + 1])
    is_remaining = (codes[starts] < ord("a")) | (codes[starts] > ord("z"))
    is_remaining |= ends - starts > MAX_NAME_LENGTH
    is_remaining[np.searchsorted(ends, np.flatnonzero(codes == 0))] = True
    keep_mask = (codes[:-1] != ord(" ")) | (codes[1:] > ord(" "))  # keep a space only before a word
    normalised = codes[:-1][keep_mask].tobytes().decode().split("\n")
    return normalised, np.flatnonzero(is_remaining).tolist()


def detect_script(name: str) -> str:
    """Return the most frequent script in `name`, such as "Latin", or "" if it has no letters."""
    if name.isascii():
        return "Latin" if name.lower() != name.upper() else ""
    letters = [letter for letter in fold_case(name) if letter.isalpha()]
    scripts = Counter(map(_get_letter_script, letters))
    return scripts.most_common(1)[0][0] if scripts else ""


@cache
def _get_letter_script(letter: str) -> str:
    word = unicodedata.name(letter, "OTHER").replace("-", " ").split()[0]
    return _SCRIPT_NAMES.get(word, word.title())
