"""Built-in datasets, made from the name lists in Faker and mimesis, so they need no download.

The lists are read directly instead of sampled, so the result depends only on the versions of those
packages. All names are romanised; otherwise a model could classify them by script alone.
"""

import hashlib
import importlib
import json
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import resources
from typing import Any

CREDIT = "Name and word lists from Faker and mimesis (both MIT)."
_MAX_NAMES_PER_LANGUAGE = 600
_EXCLUDED_CHARACTERS = frozenset(".,()/0123456789")
_COMBINING_ACUTE_ACCENT = "\u0301"
# Unidecode uses the classical transliteration (Papadakes) instead of the modern one (Papadakis).
_MODERN_GREEK = {"ου": "ou", "αυ": "av", "ευ": "ev", "η": "i", "υ": "y", "β": "v", "φ": "f"}
_MODERN_GREEK |= {"χ": "ch", "ξ": "x"}

NamesByLabel = dict[str, list[str]]


def _read_faker(locale: str, attribute: str = "last_names") -> list[str]:
    """Return the list `attribute` of Faker's person provider for `locale`."""
    provider = importlib.import_module(f"faker.providers.person.{locale}").Provider
    # Unlike `getattr`, `vars` raises if the list is only inherited from the English provider.
    return list(vars(provider)[attribute])


def _read_mimesis_json(locale: str, file_name: str) -> Any:
    return json.loads((resources.files("mimesis") / "datasets" / locale / file_name).read_bytes())


def _read_mimesis(locale: str) -> list[str]:
    """Return mimesis's surnames for `locale`, in the male form if they are gendered."""
    surnames = _read_mimesis_json(locale, "person.json")["surnames"]
    return surnames["male"] if isinstance(surnames, dict) else surnames


def _transliterate_names(names: Iterable[str]) -> list[str]:
    """Return Greek or Cyrillic `names` in ASCII letters and title case."""
    from unidecode import unidecode

    def transliterate_name(name: str) -> str:
        name = unicodedata.normalize("NFD", name.lower()).replace(_COMBINING_ACUTE_ACCENT, "")
        for greek, latin in _MODERN_GREEK.items():
            name = name.replace(greek, latin)
        return unidecode(unicodedata.normalize("NFC", name)).replace("'", "").title()

    return list(map(transliterate_name, names))


def _select_names(max_count: int, *name_lists: Iterable[str]) -> list[str]:
    """Return at most `max_count` distinct names, sorted.

    Prefers names that occur in more of `name_lists`, and breaks ties by SHA-256.
    """
    list_counts: Counter[str] = Counter()
    for names in name_lists:
        list_counts.update({" ".join(name.split()) for name in names})
    candidates = [
        name for name in list_counts if len(name) > 1 and _EXCLUDED_CHARACTERS.isdisjoint(name)
    ]
    candidates.sort(key=lambda name: (-list_counts[name], hashlib.sha256(name.encode()).digest()))
    deduplicated = list({name.casefold(): name for name in candidates}.values())
    return sorted(deduplicated[:max_count])


def load_surnames() -> NamesByLabel:
    """Return the dataset `surnames`, labelled by language."""
    british, american, new_zealand = (
        set(_read_faker(locale)) for locale in ("en_GB", "en_US", "en_NZ")
    )
    name_lists_by_label: dict[str, list[Iterable[str]]] = {
        "Arabic": [_read_faker("fr_DZ")],  # as spelled in Algeria
        "Chinese": [
            map(str.title, _read_faker(locale, "last_romanized_names"))
            for locale in ("zh_CN", "zh_TW")
        ],
        "Croatian": [_read_faker("hr_HR"), _read_mimesis("hr")],
        "Czech": [_read_faker("cs_CZ"), _read_mimesis("cs")],
        "Danish": [_read_faker("da_DK"), _read_mimesis("da")],
        "Dutch": [_read_faker("nl_NL"), _read_faker("nl_BE"), _read_mimesis("nl-be")],
        # Each list includes immigrant surnames. Requiring two lists removes most of them.
        "English": [british & american, british & new_zealand, american & new_zealand],
        "Finnish": [_read_faker("fi_FI"), _read_mimesis("fi")],
        "French": [_read_faker("fr_FR"), _read_faker("fr_CA")],
        "German": [
            _read_faker("de_DE"),
            _read_faker("de_AT"),
            _read_faker("de_CH"),
            _read_mimesis("de"),
        ],
        "Greek": [
            _transliterate_names(_read_faker("el_GR", "last_names_male")),
            _transliterate_names(_read_mimesis("el")),
        ],
        "Hungarian": [_read_faker("hu_HU"), _read_mimesis("hu")],
        "Irish": [[name for name in _read_faker("en_IE") if name.startswith(("O'", "Mc"))]],
        "Italian": [_read_faker("it_IT"), _read_mimesis("it")],
        "Japanese": [_read_faker("ja_JP", "last_romanized_names")],
        "Polish": [_read_faker("pl_PL", "male_last_names"), _read_mimesis("pl")],
        "Portuguese": [_read_faker("pt_PT"), _read_faker("pt_BR"), _read_mimesis("pt")],
        "Russian": [
            _transliterate_names(_read_faker("ru_RU")),
            _transliterate_names(_read_mimesis("ru")),
        ],
        "Spanish": [
            _read_faker("es_ES"),
            _read_faker("es_MX"),
            _read_faker("es_CO"),
            _read_mimesis("es"),
        ],
        "Swedish": [_read_mimesis("sv")],
        "Turkish": [_read_faker("tr_TR"), _read_mimesis("tr")],
    }
    names_by_label = {
        label: _select_names(_MAX_NAMES_PER_LANGUAGE, *name_lists)
        for label, name_lists in name_lists_by_label.items()
    }
    non_english = {
        name for label in ("Arabic", "Chinese", "Irish") for name in names_by_label[label]
    }
    names_by_label["English"] = [
        name for name in names_by_label["English"] if name not in non_english
    ]
    return names_by_label


def _load_given_names_and_words() -> tuple[set[str], set[str], set[str]]:
    """Return male given names, female given names, and words that are not names, in lower case."""
    from faker.providers.lorem.en_US import Provider

    def filter_ascii_words(texts: Iterable[str]) -> set[str]:
        return {
            text.lower() for text in texts if len(text) > 2 and text.isascii() and text.isalpha()
        }

    def read_given_names(sex: str) -> set[str]:
        locales = ("en", "en_US", "en_GB", "en_IE", "en_NZ")
        return filter_ascii_words(
            name for locale in locales for name in _read_faker(locale, f"first_names_{sex}")
        )

    male_names, female_names = read_given_names("male"), read_given_names("female")
    surnames = filter_ascii_words(_read_faker("en_US"))
    words = filter_ascii_words(_read_mimesis_json("en", "text.json")["words"])
    words |= filter_ascii_words(Provider.word_list)
    return male_names, female_names, words - male_names - female_names - surnames


def _balance_classes(names_by_label: dict[str, set[str]]) -> NamesByLabel:
    """Downsample every label to the size of the smallest."""
    name_count = min(map(len, names_by_label.values()))
    return {label: _select_names(name_count, names) for label, names in names_by_label.items()}


def load_name_or_word() -> NamesByLabel:
    """Return the dataset `name-or-word`."""
    male_names, female_names, words = _load_given_names_and_words()
    return _balance_classes({"name": male_names | female_names, "word": words})


def load_male_female_word() -> NamesByLabel:
    """Return the dataset `male-female-word`, which excludes names listed for both sexes."""
    male_names, female_names, words = _load_given_names_and_words()
    return _balance_classes(
        {"female": female_names - male_names, "male": male_names - female_names, "word": words}
    )


@dataclass(frozen=True)
class BuiltInDataset:
    description: str
    load_names: Callable[[], NamesByLabel]


BUILT_IN_DATASETS = {
    "surnames": BuiltInDataset("Surnames in 21 languages, in Latin letters", load_surnames),
    "name-or-word": BuiltInDataset("English given names against English words", load_name_or_word),
    "male-female-word": BuiltInDataset(
        "Given names listed as male or as female, and English words", load_male_female_word
    ),
}
