"""Generate cells of a name column that are not one person's name, from non_names.toml's patterns.

A *kind* is a label of the model `kind`, such as "organisation" or "place".
"""

import re
import string
import tomllib
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from random import Random

import pandas as pd
import yaml
from english_words import SAMPLING_EXPONENT, compute_word_weights
from name_formats import has_latin_initial
from recipe_steps import Row
from sources import TRAINING, assign_split, fold_to_ascii, read_mimesis, read_table, read_text
from synthetic_people import sample_people

SOURCES = ("brands", "GeoNames", "rigour", "SCOWL", "symspellpy")
_CONFIG = tomllib.loads(Path(__file__).with_name("non_names.toml").read_text("utf-8"))
_REJECT_FRACTIONS_BY_KIND = {
    "organisation": 0.5,
    "text": 0.22,
    "place": 0.08,
    "contact": 0.08,
    "gibberish": 0.07,
    "placeholder": 0.05,
}
_PLACEHOLDER_THAT_IS_A_SURNAME = re.compile(
    r"(?<![a-z])(n.?a|nan|nil|none|null|true|blank|cash|guest|foo)(?![a-z])"
)
_KEYBOARD_ROWS = _TOP_ROW, _MIDDLE_ROW, _BOTTOM_ROW = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_US_STATE_CODES = """al ak az ar ca ca co ct de fl ga hi id il in ia ks ky la me md ma mi mn ms mo
    mt ne nv nh nj nm ny ny nc nd oh ok or pa ri sc sd tn tx tx ut vt va wa wv wi wy dc"""
_LOGIN_TEMPLATES = (
    *("{given} {surname}", "{given} {surname}", "{given}{surname}", "{initial}{surname}"),
    *("{initial} {surname}", "{given}", "{given}{number}", "{given} {surname}{number}"),
    "{word}{number}",
)
_FIRM_STEM_SLOTS = (
    *("surname", "surname", "word", "word", "word"),
    *("town", "firm_adjective", "acronym", "brand"),
)
_CITY_LOCALES = ("ru", "zh", "ja", "ko", "uk", "ar-eg", "fa", "el")  # for non-Latin scripts
_ENGLISH_LOCALES = ("en", "en-gb", "en-ca", "en-au")

# A place has a role if its population exceeds the threshold.
_TOWN_POPULATION = 2000  # fills the slot {town}
_MEMORISED_TOWN_POPULATION = 40_000  # is also a training row by itself
_CITY_POPULATION = 200_000  # fills the slot {city}, and is never held out
_POPULATION_EXPONENT = 0.6
_MEMORISED_REGION_WEIGHTS = {"country": 15, "state": 8}
_MEMORISED_BRAND_WEIGHT = 0.7

_PERSON_SAMPLE_SIZE = 60_000
_WORD_SAMPLE_SIZE = 200_000
_VARIED_NAME_FORMAT_PROBABILITY = 0.3  # otherwise {person} is "given surname"
_MAX_CELL_LENGTH = 120
_MAX_PHRASE_LENGTH = 40
_MAX_MASH_LENGTH = 11
# One uniform draw selects the first style of keyboard mash whose limit exceeds it.
_KEY_RUNS_LIMIT, _REPEATED_KEYS_LIMIT, _SINGLE_ROW_LIMIT, _MIDDLE_ROW_LIMIT = 0.35, 0.45, 0.6, 0.85


@cache
def read_organisations(split: str) -> pd.DataFrame:
    """Return the real organisations of `split`."""
    rows = read_table("brands/orgs").query("kind != 'transit'")
    # Split by first word, which the spellings and branches of a chain have in common.
    splits = [assign_split(fold_to_ascii(name).partition(" ")[0]) for name in rows["name"]]
    return rows[[row_split == split for row_split in splits]]


@cache
def read_towns(split: str) -> pd.DataFrame:
    """Return the real towns of `split`."""
    rows = read_table("geonames/cities")
    splits = [
        TRAINING if population > _CITY_POPULATION else assign_split(fold_to_ascii(name))
        for name, population in zip(rows["name"], rows["population"], strict=True)
    ]
    return rows[[row_split == split for row_split in splits]]


def iter_well_known_rows() -> Iterator[Row]:
    """Yield the towns, countries, states and brands that the model `kind` should memorise."""
    towns = read_towns(TRAINING).query(f"population > {_MEMORISED_TOWN_POPULATION}")
    for name, population in zip(towns["name"], towns["population"], strict=True):
        yield name, "place", (population / _MEMORISED_TOWN_POPULATION) ** _POPULATION_EXPONENT
    for region_type, weight in _MEMORISED_REGION_WEIGHTS.items():
        names = _read_mimesis_list("address", region_type, "name", locales=_ENGLISH_LOCALES)
        yield from ((name, "place", weight) for name in dict.fromkeys(names))
    for name in _load_slot_values()["brand"]:
        yield name, "organisation", _MEMORISED_BRAND_WEIGHT


def generate_reject_cells(count: int, random: Random) -> list[str]:
    """Return at most about `count` cells for a reject label. None of them is a plausible name."""
    generator, cells = CellGenerator(random), []
    for kind, fraction in _REJECT_FRACTIONS_BY_KIND.items():
        cells += generator.generate_cells(kind, round(fraction * count), allow_single_words=False)
    return [cell for cell in cells if not _PLACEHOLDER_THAT_IS_A_SURNAME.search(cell.lower())]


class CellGenerator:
    """Fills each {slot} of a pattern from a generator method, or else from a list of values."""

    def __init__(self, random: Random) -> None:
        self._random = random
        people = [
            person
            for person in sample_people(_PERSON_SAMPLE_SIZE, random)
            if has_latin_initial(person.full_name)
        ]
        # ASCII names are listed twice, so that they are sampled more often.
        self._people = people + [person for person in people if person.full_name.isascii()]
        word_weights = compute_word_weights()
        sampling_weights = [weight**SAMPLING_EXPONENT for weight in word_weights.values()]
        words = random.choices(list(word_weights), sampling_weights, k=_WORD_SAMPLE_SIZE)
        self._slot_values = _load_slot_values() | {"word": words}
        self._slot_generators: dict[str, Callable[[], str]] = {
            "given": lambda: random.choice(self._people).given,
            "surname": lambda: random.choice(self._people).surname,
            "person": self._generate_full_name,
            "firm_stem": lambda: self._fill_slot(random.choice(_FIRM_STEM_SLOTS)),
            "acronym": lambda: self._generate_string("aabccdefghiilmmnprsstuw", 2, 4),
            "code": lambda: self._generate_string("abcdefxz0123456789", 5, 16),
            "number": lambda: str(random.randrange(1, 10 ** random.randint(1, 4))),
            "zip": lambda: self._generate_digits(5),
            "phone": self._generate_phone_number,
            "login": self._generate_login,
            "domain": self._generate_domain,
            "phrase": lambda: self._generate_phrase("sentence"),
            "foreign_phrase": lambda: self._generate_phrase("foreign_sentence"),
            "keyboard_mash": self._generate_keyboard_mash,
        }

    def generate_cells(self, kind: str, count: int, allow_single_words: bool = True) -> list[str]:
        """Return `count` cells of `kind`, or fewer if not `allow_single_words`.

        A one-word brand, town or word can also be a person's name. One-word placeholders and
        gibberish are always allowed.
        """
        patterns = self._random.choices(_CONFIG["patterns"][kind], k=count)
        cells = [
            re.sub(r"\{(\w+)\}", lambda match: self._fill_slot(match[1]), pattern)
            for pattern in patterns
        ]
        if not allow_single_words and kind not in ("placeholder", "gibberish"):
            cells = [cell for cell in cells if " " in fold_to_ascii(cell)]
        return [cell[:_MAX_CELL_LENGTH] for cell in cells]

    def _fill_slot(self, slot: str) -> str:
        if slot in self._slot_generators:
            return self._slot_generators[slot]()
        return self._random.choice(self._slot_values[slot])

    def _generate_full_name(self) -> str:
        person = self._random.choice(self._people)
        if self._random.random() < _VARIED_NAME_FORMAT_PROBABILITY:
            return person.full_name
        return f"{person.given} {person.surname}"

    def _generate_string(self, alphabet: str, min_length: int, max_length: int) -> str:
        length = self._random.randint(min_length, max_length)
        return "".join(self._random.choices(alphabet, k=length))

    def _generate_digits(self, length: int) -> str:
        return f"{self._random.randrange(10**length):0{length}}"

    def _generate_phone_number(self) -> str:
        country_code, separator = self._random.choice(("", "1 ", "44 ")), self._random.choice(" -")
        return country_code + separator.join(map(self._generate_digits, (3, 3, 4)))

    def _generate_login(self) -> str:
        given, surname = (
            re.sub("[^a-z]", "", fold_to_ascii(self._fill_slot(slot)))
            for slot in ("given", "surname")
        )
        template = self._random.choice(_LOGIN_TEMPLATES)
        number, word = self._fill_slot("number"), self._fill_slot("word")
        return template.format(
            given=given, surname=surname, initial=given[:1], number=number, word=word
        )

    def _generate_domain(self) -> str:
        stem = self._fill_slot("firm_stem")
        suffix = self._random.choice(("", self._fill_slot("word")))
        return re.sub("[^a-z0-9]", "", fold_to_ascii(stem + suffix))

    def _generate_phrase(self, sentence_slot: str) -> str:
        """Return up to seven consecutive words of a sentence."""
        words = self._fill_slot(sentence_slot).split()
        start = self._random.randrange(len(words))
        word_count = self._random.randint(2, 7)
        return " ".join(words[start : start + word_count])[:_MAX_PHRASE_LENGTH]

    def _generate_keyboard_mash(self) -> str:
        random = self._random
        length = random.randint(4, _MAX_MASH_LENGTH)
        row = random.choice((*_KEYBOARD_ROWS, _MIDDLE_ROW, _MIDDLE_ROW))
        style_draw = random.random()
        if style_draw < _KEY_RUNS_LIMIT:  # runs of adjacent keys, such as "asdfsdf"
            direction = random.choice((1, 1, 1, -1))
            starts = random.choices((0, 0, 0, 1, 1, 2, 3, 5), k=4)
            runs = [row[::direction][start : start + random.randint(3, 7)] for start in starts]
            return "".join(runs)[:length]
        if style_draw < _REPEATED_KEYS_LIMIT:  # such as "jkjkjkjk"
            repeated_keys = "".join(random.choices(row, k=random.choice((1, 1, 2, 3))))
            return (repeated_keys * _MAX_MASH_LENGTH)[: length + 1]
        keys = "".join(_KEYBOARD_ROWS)
        if style_draw < _SINGLE_ROW_LIMIT:
            keys = row
        elif style_draw < _MIDDLE_ROW_LIMIT:
            keys = 3 * _MIDDLE_ROW + keys
        return "".join(random.choices(keys, k=length + 1))


def _read_mimesis_list(
    dataset_name: str, *key_path: str, locales: Sequence[str] | None = None
) -> list[str]:
    """Concatenate the lists at `key_path` in a mimesis dataset, for `locales` or for all."""
    entries = []
    for locale, content in read_mimesis(dataset_name).items():
        for key in key_path:
            content = content.get(key, {}) if isinstance(content, dict) else {}
        if isinstance(content, list) and (locales is None or locale in locales):
            entries += [entry for entry in content if isinstance(entry, str) and entry.strip()]
    return entries


def _read_english_list(dataset_name: str, *key_path: str) -> list[str]:
    return _read_mimesis_list(dataset_name, *key_path, locales=["en"])


@cache
def _load_slot_values() -> dict[str, list[str]]:
    """Return the values of each slot. Repeating or subsampling a list adjusts its probability."""
    towns = read_towns(TRAINING)
    foreign_cities = _read_mimesis_list("address", "city", locales=_CITY_LOCALES)[::5]
    legal_forms = [
        str(spelling)
        for legal_form in yaml.safe_load(read_text("rigour/org_types.yml"))["types"]
        for spelling in [legal_form.get("display"), *legal_form["aliases"][:3]]
        if spelling
    ]
    symbols = yaml.safe_load(read_text("rigour/symbols.yml"))
    sector_lists = [*symbols["org_symbols"].values(), *symbols["org_domains"].values()]
    statements = [
        sentence for text in _read_english_list("text", "text") for sentence in text.split(". ")
    ]
    configured = {slot: re.split(r",\s+", entries) for slot, entries in _CONFIG["lists"].items()}
    return configured | {
        "brand": read_organisations(TRAINING)["name"].tolist(),
        "legal_form": legal_forms,
        "sector": [str(word) for words in sector_lists for word in words],
        "firm_name": _read_mimesis_list("finance", "company", "name")
        + _read_mimesis_list("finance", "banks"),
        "university": _read_mimesis_list("person", "university"),
        "town": towns.query(f"population > {_TOWN_POPULATION}")["name"].tolist(),
        "city": towns.query(f"population > {_CITY_POPULATION}")["name"].tolist() + foreign_cities,
        "us_town": towns.query("country == 'US'")["name"].tolist(),
        "region": _read_mimesis_list("address", "state", "name")
        + 12 * _read_english_list("address", "state", "name"),
        "country": _read_mimesis_list("address", "country", "name")[::7]
        + 6 * _read_english_list("address", "country", "name"),
        "state": _US_STATE_CODES.split(),
        "sentence": _read_english_list("text", "questions") + statements,
        "foreign_word": _read_mimesis_list("text", "words"),
        "foreign_sentence": _read_mimesis_list("text", "text")
        + _read_mimesis_list("text", "quotes"),
        "occupation": _read_mimesis_list("person", "occupation")
        + 8 * _read_english_list("person", "occupation"),
        "dish": _read_english_list("food", "dishes"),
        "month": _read_english_list("datetime", "month", "name"),
        "letter": list(string.ascii_lowercase),
    }
