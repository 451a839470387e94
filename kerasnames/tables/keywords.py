"""Classify a single cell or column header, and find the column that a flag refers to.

Keywords are only hints. header.py also detects a header row from the format of its cells, and
name_columns.py raises an error if several columns may contain the names.
"""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from kerasnames.errors import InputError
from kerasnames.formatting import format_list
from kerasnames.tables.chunks import has_letters


def normalize_header(header: str) -> str:
    """Remove case, accents, spaces and punctuation: " Prénom_1" gives "prenom1"."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", header).casefold()))


def _make_set(words: str) -> set[str]:
    return set(map(normalize_header, words.split()))


FULL_NAME = _make_set("""name names fullname personname nom nombre nombres nome naam фио 姓名 氏名
    名前 이름""")
GIVEN_NAME = _make_set("""firstname firstnames givenname givennames forename fname first given
    namefirst vorname prénom voornaam förnamn fornavn imię имя""")
MIDDLE_NAME = _make_set("middlename middlenames middle tussenvoegsel отчество")
FAMILY_NAME = _make_set("""lastname lastnames surname surnames familyname lname last family namelast
    nachname familienname nomfamille apellido apellidos apelido sobrenome cognome achternaam
    efternamn etternavn efternavn nazwisko фамилия""")
ROLES = _make_set("""person customer client contact author employee student pupil patient member
    guest participant attendee applicant candidate donor owner player speaker voter recipient""")
NON_PERSON = _make_set("""file user host domain sheet report company organization organisation
    employer account school team department office branch store product item course project event
    campaign title job role occupation status street address city town county state place location
    email phone date note notes comment comments description nick share prior prediction""")
LABELS = _make_set("label labels class target category y")
LABEL_TOPICS = _make_set("""language lang nationality origin country region ethnicity race gender
    sex type kind group""")
COUNTS, FREQUENCIES = _make_set("count counts occurrences"), _make_set("frequency freq")
WEIGHTS = COUNTS | FREQUENCIES | _make_set("sampleweight weight weights")
ROW_NUMBERS = _make_set("id index row unnamed0") | {""}
NAME_ATTRIBUTES = LABELS | LABEL_TOPICS | WEIGHTS | ROW_NUMBERS
# The next three sets are also personal names or common words, so they may be data.
BARE_PARTS = _make_set("first given middle last family")
AMBIGUOUS = BARE_PARTS | _make_set("person guest player text word")
_ALSO_NAMES = _make_set("nick job street branch place state town host store date lang kind y")
MISSING_VALUES = _make_set("na nan nat null none nil unknown missing tbd") | {""}

_PARTS = {"full": FULL_NAME, "given": GIVEN_NAME, "middle": MIDDLE_NAME, "family": FAMILY_NAME}
_PART_BY_KEYWORD = {word: part for part, words in _PARTS.items() for word in words}
_STOP_WORDS = _make_set("""s of the and de del du et y e i und full complet completo second primer
    segundo paternal maternal paterno materno""")
_PLACEHOLDERS = _make_set("no not without test fake some my your sin sans sem kein ohne")
_PLACEHOLDERS |= MISSING_VALUES
_MAX_HEADER_LENGTH, _MAX_HEADER_WORDS = 100, 4
_FREE_TEXT = re.compile(  # patterns that are common in titles and rare in names
    r"""^\#|©|:(\ |$)|\ [-–]\ |\ \d|\d\   # a comment, a colon, a dash or a number among words
    | ^[A-Z]\w+(\ \S+)+\ [a-z]+$|(\ \S+){3}\w{3}\.$  # a phrase or a sentence
    | \ List$|\w\ list\b|(?i:\w\ report\b|\bconfidential\b)
    | (?i:\b(copyright|generated|exported|printed|created|prepared|run)\ (by|on|at|from)\b)""",
    re.VERBOSE,
)


class NameHeader(NamedTuple):
    part: str  # "full", "given", "middle" or "family"
    owner: str  # whose name it is: "customer" in `customer_first_name`, "" in `first_name`


def parse_name_header(header: str) -> NameHeader | None:
    """Parse `Surname`, `Author` or `BillingLastName`. Return None for `City Name` or `No Name`."""
    normalized = normalize_header(header[:_MAX_HEADER_LENGTH])
    if normalized in _PART_BY_KEYWORD:
        return NameHeader(_PART_BY_KEYWORD[normalized], "")
    if (role := normalized.removesuffix("s")) in ROLES:
        return NameHeader("full", role)
    if len(words := _split_header(header)) > _MAX_HEADER_WORDS:
        return None
    spans = [(start, start + size) for size in (2, 1) for start in range(len(words) - size + 1)]
    for start, stop in spans:  # two-word keywords, such as "first name", take precedence
        keyword, other_words = "".join(words[start:stop]), words[:start] + words[stop:]
        if keyword not in _PART_BY_KEYWORD or keyword in BARE_PARTS:
            continue
        if set(other_words) & (NON_PERSON | NAME_ATTRIBUTES | _PLACEHOLDERS):
            return None
        if (owner := "".join(other_words)) in _PART_BY_KEYWORD:  # `First and last name`
            return NameHeader("full", "")
        return NameHeader(_PART_BY_KEYWORD[keyword], owner)
    return None


def _split_header(header: str) -> list[str]:
    """Return normalised words without stop words: "nameOfPupil_2" gives ["name", "pupil"]."""
    composed = unicodedata.normalize("NFC", header[:_MAX_HEADER_LENGTH])
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", composed))
    return [word for word in map(normalize_header, words) if word not in _STOP_WORDS]


def is_non_person_header(header: str) -> bool:
    """Return True for a header such as `city`, `School Name` or `label`."""
    words = [normalize_header(header), *_split_header(header)]
    return not (NON_PERSON | NAME_ATTRIBUTES).isdisjoint(words)


def is_definite_name_header(cell: str) -> bool:
    """Return True if `cell` is a name column's header and cannot be a person's name."""
    if not (parsed := parse_name_header(cell)):
        return False
    if (normalized := normalize_header(cell)).removesuffix("s") in ROLES:
        return False
    if not parsed.owner:
        return normalized not in AMBIGUOUS
    return parsed.owner in ROLES or "name" in normalized


def is_known_header(cell: str) -> bool:
    normalized, known = normalize_header(cell), NAME_ATTRIBUTES | NON_PERSON | AMBIGUOUS
    return bool(normalized) and (normalized in known or parse_name_header(cell) is not None)


def contains_header_keyword(cell: str) -> bool:
    """Return True for `Lead Author` and `Account Holder`, False for `Nick Lang` and `No Name`."""
    words = {word.removesuffix("s") for word in _split_header(cell)} - _ALSO_NAMES - AMBIGUOUS
    return any(map(is_known_header, words)) and words.isdisjoint(_PLACEHOLDERS)


def is_numeric_like(cell: str) -> bool:
    """Return True for a number, date, code or email address."""
    digit_count = sum(map(str.isdigit, cell[:100]))
    return "@" in cell or digit_count >= 4 or 0 < digit_count >= sum(map(str.isalpha, cell[:100]))


def is_free_text(cell: str) -> bool:
    """Return True for "Members, March 2024" or "Run by: Pat", False for a name or a number."""
    return has_letters(cell) and bool(_FREE_TEXT.search(cell[:200]))


def find_column_index(
    headers: Sequence[str], requested: str, source_name: str, flag: str, noun: str = "column"
) -> int:
    """Match `requested` to `headers` exactly, else after normalisation, else as a number from 1."""
    matches = [index for index, header in enumerate(headers) if header == requested]
    if not matches and (normalized := normalize_header(requested)):
        normalized_headers = map(normalize_header, headers)
        matches = [index for index, header in enumerate(normalized_headers) if header == normalized]
    if len(matches) > 1:
        raise InputError(
            f"{source_name} has {len(matches)} {noun}s called {requested!r}. Set {flag} to the "
            f"{noun} number: {' or '.join(str(index + 1) for index in matches)}."
        )
    if matches:
        return matches[0]
    if requested.isdecimal() and 1 <= int(requested) <= len(headers):
        return int(requested) - 1
    raise InputError(
        f"{source_name} has no {noun} {requested!r}; its {noun}s are {format_list(headers)}. "
        f"Set {flag} to one of them."
    )
