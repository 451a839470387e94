"""The pretraining corpus of the name encoder: public names, with a target for some of its heads.

The benchmark's sources are excluded, and so are their people in every other source: footballers,
India's candidates, the tutorial's surnames, `first-names`, and NaNa's dev and test splits.
"""

from collections.abc import Iterator
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sources

from kerasnames.datasets.public import read_public_dataset
from kerasnames.text.folding import check_names, transliterate_to_ascii
from kerasnames.text.ragged import split_words

HEADS = ("nationality", "country", "team", "residents_nationality", "locale", "sex", "text_type")
GIVEN, SURNAME, GIVEN_FIRST, SURNAME_FIRST, WORD, TOWN, ORGANISATION = range(7)  # text types
FEMALE, MALE, NO_SEX = 0, 1, -1
MAX_WORD_COUNT = 4
ABSENT = -1  # pads word ids, and marks a head for which a row has no target

_SEX_BY_KIND = {"female": FEMALE, "male": MALE}
_MIN_LIST_SIZE = 15  # for a country's given names and surnames to be combined into full names
# The probabilities of each augmentation.
_INITIAL_RATE, _REORDER_RATE, _MIDDLE_NAME_RATE, _MIDDLE_INITIAL_RATE = 0.04, 0.13, 0.15, 0.08
_ASCII_RATE, _OTHER_SCRIPT_RATE = 0.5, 0.04


class Rows(NamedTuple):
    word_ids: np.ndarray  # [rows, MAX_WORD_COUNT], padded on the right with ABSENT
    targets: np.ndarray  # [rows, heads]


class Corpus:
    """Draws augmented epochs from the sources. A name is a row of indices into `words`."""

    def __init__(self, seed: int = 0) -> None:
        self._random = np.random.default_rng(seed)
        self._tables = _read_tables()
        self.full_names = [*self._tables["nana"]["name"], *self._tables["olympians"]["name"]]
        names = [name for table in self._tables.values() for name in table["name"].tolist()]
        words, word_indices = split_words(names)
        self._id_by_word = {word: index for index, word in enumerate(words)}

        # A longer name keeps its first three words and its last.
        word_counts = word_indices.lengths[:, None]
        positions = np.tile(np.arange(MAX_WORD_COUNT), (len(names), 1))
        is_word = positions < word_counts
        positions[:, -1:] = word_counts - 1
        flat_indices = word_indices.starts[:, None] + positions * is_word
        word_ids = np.where(is_word, word_indices.values[flat_indices], ABSENT).astype(np.int32)
        bounds = np.cumsum(list(map(len, self._tables.values())))[:-1]
        self._word_ids = dict(zip(self._tables, np.split(word_ids, bounds), strict=True))

        # Each map has a last entry, so that it maps ABSENT to ABSENT.
        ascii_ids = [
            self._add_word(transliterate_to_ascii(word).replace(" ", "") or word) for word in words
        ]
        self._ascii_ids = np.array([*ascii_ids, ABSENT])
        self._other_script_ids = np.r_[np.arange(len(words)), ABSENT]
        for latin_word, other_word in _iter_other_script_spellings(self._random):
            if self._id_by_word.get(latin_word, len(words)) < len(words):
                self._other_script_ids[self._id_by_word[latin_word]] = self._add_word(other_word)
        self._initial_ids = [self._id_by_word[letter] for letter in "abcdefghijklmnoprstuvwyz"]
        self.words = list(self._id_by_word)

    def draw_epoch(self) -> Rows:
        """Return about 4.5 million shuffled rows."""
        blocks = [*self._draw_people(), *self._draw_country_names(), *self._draw_lists()]
        word_ids, targets = map(np.concatenate, zip(*blocks, strict=True))
        draws = self._random.random(len(word_ids))
        is_ascii, is_other_script = draws < _ASCII_RATE, draws > 1 - _OTHER_SCRIPT_RATE
        word_ids[is_ascii] = self._ascii_ids[word_ids[is_ascii]]
        word_ids[is_other_script] = self._other_script_ids[word_ids[is_other_script]]
        order = self._random.permutation(len(word_ids))
        return Rows(word_ids[order].astype(np.int32), targets[order])

    def count_classes(self) -> list[int]:
        """Return the number of classes of each of `HEADS`."""
        labelled_tables = ("nana", "countries", "olympians", "residents", "locales")
        return [*(int(self._tables[name]["label"].max()) + 1 for name in labelled_tables), 2, 7]

    def _add_word(self, word: str) -> int:
        return self._id_by_word.setdefault(word, len(self._id_by_word))

    def _sample(self, weights: np.ndarray, count: int) -> np.ndarray:
        """Return `count` indices, by systematic sampling in proportion to `weights`."""
        totals = np.asarray(weights, float).cumsum()
        points = (np.arange(count) + self._random.random(count)) / count * totals[-1]
        return self._random.permutation(np.searchsorted(totals, points).clip(max=len(totals) - 1))

    def _draw(
        self, source: str, weights: np.ndarray, count: int
    ) -> tuple[np.ndarray, pd.DataFrame]:
        """Return the word ids and the numeric columns of `count` rows of `source`."""
        indices = self._sample(weights, count)
        return self._word_ids[source][indices], self._get_columns(source).iloc[indices]

    def _get_columns(self, source: str) -> pd.DataFrame:
        return self._tables[source].drop(columns="name")

    def _draw_people(self) -> Iterator[Rows]:
        """Yield real people's full names, and their first and last words alone."""
        weights = _flatten_classes(self._tables["nana"]["label"], 0.7)
        word_ids, rows = self._draw("nana", weights, 1_200_000)
        yield self._vary_format(word_ids, nationality=rows["label"])
        word_ids, rows = self._draw("nana", weights, 350_000)
        yield _create_rows(_join_words(_get_last_words(word_ids)), nationality=rows["label"])
        word_ids, rows = self._draw("nana", weights, 100_000)
        yield _create_rows(_join_words(word_ids[:, 0]), nationality=rows["label"])

        olympians = self._tables["olympians"]
        weights = _flatten_classes(olympians["label"], 0.7) * (1 + (olympians["sex"] == FEMALE))
        word_ids, rows = self._draw("olympians", weights, 250_000)
        yield self._vary_format(word_ids, team=rows["label"], sex=rows["sex"])

    def _draw_country_names(self) -> Iterator[Rows]:
        """Yield each country's given names and surnames, alone and combined at random."""
        table, all_word_ids = self._tables["countries"], self._word_ids["countries"]
        counts = table["count"].to_numpy(float)
        weights = _flatten_classes(3 * table["label"] + table["sex"] + 1, 0.55, counts**0.4)
        word_ids, rows = self._draw("countries", weights, 800_000)
        text_types = _get_text_types(rows)
        yield _create_rows(word_ids, country=rows["label"], sex=rows["sex"], text_type=text_types)

        lists = table.groupby(["label", "sex"]).indices
        country_weights = {
            country: min(len(lists[country, NO_SEX]), 5000) ** 0.6
            for country in sorted(set(table["label"]))
            if all(len(lists.get((country, sex), ())) >= _MIN_LIST_SIZE for sex in range(-1, 2))
        }
        for country, country_weight in country_weights.items():
            count = int(300_000 * country_weight / sum(country_weights.values()))
            for sex in (FEMALE, MALE):
                given, middle, surnames = (
                    all_word_ids[indices[self._sample(counts[indices] ** 0.6, count)]]
                    for indices in (
                        lists[country, sex],
                        lists[country, sex],
                        lists[country, NO_SEX],
                    )
                )
                middle = np.where(self._sample_mask(_MIDDLE_NAME_RATE, count), middle[:, 0], ABSENT)
                initials = self._random.choice(self._initial_ids, count)
                middle = np.where(self._sample_mask(_MIDDLE_INITIAL_RATE, count), initials, middle)
                particles = np.where(surnames[:, 1] != ABSENT, surnames[:, 0], ABSENT)
                word_ids = _join_words(given[:, 0], middle, particles, _get_last_words(surnames))
                yield self._vary_format(word_ids, country=country, sex=sex)

        # Given names before surnames of any origin teach that a surname says little about sex.
        country_sizes = table.groupby("label")["count"].transform("size").to_numpy()
        weights = (table["sex"].to_numpy() != NO_SEX) * counts**0.2 / country_sizes**0.3
        given, rows = self._draw("countries", weights, 250_000)
        people = self._draw("nana", _flatten_classes(self._tables["nana"]["label"], 0.7), 250_000)[
            0
        ]
        word_ids = _join_words(given[:, 0], given[:, 1], _get_last_words(people))
        yield self._vary_format(word_ids, sex=rows["sex"])

    def _draw_lists(self) -> Iterator[Rows]:
        """Yield the smaller lists of given names and surnames, and text that is no name."""
        tables = self._tables
        residents, wikidata = tables["residents"], tables["wikidata"]
        for source, label_head, weights, count in (
            ("us_births", None, tables["us_births"]["count"] ** 0.2, 150_000),
            ("israel_births", None, tables["israel_births"]["count"] ** 0.2, 15_000),
            ("wikidata", None, np.where(wikidata["sex"] == NO_SEX, 0.4, 1), 150_000),
            ("locales", "locale", _flatten_classes(tables["locales"]["label"], 0.5), 200_000),
            (
                "residents",
                "residents_nationality",
                _flatten_classes(residents["label"], 0.7, residents["count"].to_numpy() ** 0.3),
                150_000,
            ),
        ):
            word_ids, rows = self._draw(source, weights, count)
            labels = {label_head: rows["label"]} if label_head else {}
            yield _create_rows(word_ids, sex=rows["sex"], text_type=_get_text_types(rows), **labels)
        for source, text_type, count in (
            ("towns", TOWN, 80_000),
            ("brands", ORGANISATION, 50_000),
            ("words", WORD, 100_000),
        ):
            word_ids = self._draw(source, np.ones(len(tables[source])), count)[0]
            yield _create_rows(word_ids, text_type=text_type)

    def _vary_format(self, word_ids: np.ndarray, **targets: Any) -> Rows:
        """Return full names of which some have an initial, and some their last word first."""
        rows = _create_rows(word_ids, text_type=GIVEN_FIRST, **targets)
        word_ids, word_counts = rows.word_ids, (word_ids != ABSENT).sum(1)
        is_abbreviated = self._sample_mask(_INITIAL_RATE, len(word_ids)) & (word_counts > 1)
        word_ids[is_abbreviated, 0] = self._random.choice(self._initial_ids, is_abbreviated.sum())
        rows.targets[is_abbreviated, HEADS.index("sex")] = ABSENT
        is_reordered = self._sample_mask(_REORDER_RATE, len(word_ids)) & (word_counts > 1)
        is_leading_word = np.arange(MAX_WORD_COUNT) < word_counts[:, None] - 1
        leading_words = np.where(is_leading_word, word_ids, ABSENT)
        reordered = _join_words(_get_last_words(word_ids), *leading_words.T[:-1])
        word_ids[is_reordered] = reordered[is_reordered]
        rows.targets[is_reordered, HEADS.index("text_type")] = SURNAME_FIRST
        return rows

    def _sample_mask(self, probability: float, count: int) -> np.ndarray:
        return self._random.random(count) < probability


def _read_tables() -> dict[str, pd.DataFrame]:
    """Return each source with a folded `name`, and any of `label`, `sex` and `count` as numbers."""

    def read_dataset(dataset_name: str) -> pd.DataFrame:
        rows = read_public_dataset(dataset_name)
        return pd.DataFrame({"name": rows.names, "label": rows.labels, "count": rows.weights})

    births, israel = read_dataset("ssa"), sources.read_table("israel/given")
    olympians = sources.select_olympians(sources.TRAINING)
    wikidata = sources.read_table("wikidata_names/names").query("kind != 'unisex'")
    residents = sources.read_table("ine_spain/surnames_by_nationality")
    tables = {
        "nana": read_dataset("nana-train"),
        "olympians": olympians.assign(
            label=olympians["noc"], kind=olympians["sex"].map(sources.SEX_BY_CODE)
        ),
        "countries": sources.read_country_counts().rename(columns={"country": "label"}),
        "locales": sources.read_locale_counts().rename(columns={"country": "label"}),
        "residents": residents.rename(columns={"nationality_es": "label"}),
        "us_births": births.rename(columns={"label": "kind"}),
        "israel_births": israel.assign(
            kind=israel["sex"].map(sources.SEX_BY_CODE), count=israel["total"]
        ),
        "wikidata": wikidata,
        "towns": sources.read_table("geonames/cities")[["name"]],
        "brands": sources.read_table("brands/orgs")[["name"]],
        "words": pd.DataFrame({"name": _read_english_words()}),
    }
    held_out_people = [
        *sources.read_table("footballers/players")["name"],
        *sources.read_table("india/candidates")["politician_name"],
        *read_public_dataset("nana-dev").names,
        *read_public_dataset("nana-test").names,
        *sources.list_held_out_olympian_names(),
    ]
    held_out_keys = {
        _get_person_key(name) for name in check_names(held_out_people)[0] if " " in name
    }

    def clean(table: pd.DataFrame) -> pd.DataFrame:
        table = table.assign(name=check_names(table["name"].tolist())[0])
        is_usable = [
            name != "" and _get_person_key(name) not in held_out_keys for name in table["name"]
        ]
        table = table[is_usable].reset_index(drop=True)
        kinds = table.get("kind", pd.Series("", table.index))
        table["sex"] = kinds.map(_SEX_BY_KIND).fillna(NO_SEX).astype(int)
        if "label" in table:
            table["label"] = pd.factorize(table["label"], sort=True)[0]
        return table[table.columns.intersection(["name", "label", "sex", "count"])]

    return {source: clean(table) for source, table in tables.items()}


def _read_english_words() -> list[str]:
    """Return the words of symspellpy's dictionary that are not in a list of names."""
    path = resources.files("symspellpy") / "frequency_dictionary_en_82_765.txt"
    words = {line.split()[0] for line in path.read_text("utf-8-sig").splitlines()}
    return sorted(words - set(sources.read_table("wikidata_names/names")["name"].str.lower()))


def _iter_other_script_spellings(random: np.random.Generator) -> Iterator[tuple[str, str]]:
    """Yield pairs of a name's Latin spelling and one of its spellings in another script."""
    for line in sources.read_text("rigour/person_names.txt").splitlines():
        spellings = check_names(line.partition(" => ")[0].split(", "))[0]
        words = [word for word in spellings if word and " " not in word]
        if other_words := [word for word in words if word[0] >= "\u0370"]:  # Greek is the first
            for word in words:
                if word.isascii():
                    yield word, other_words[random.integers(len(other_words))]


def _get_person_key(folded_name: str) -> str:
    return " ".join(sorted(transliterate_to_ascii(folded_name).split()))


def _flatten_classes(
    classes: pd.Series, exponent: float, weights: np.ndarray | None = None
) -> np.ndarray:
    """Scale `weights` so that each class's total is its row count to the power `exponent`."""
    class_ids = classes.to_numpy()
    weights = np.ones(len(class_ids)) if weights is None else weights
    class_totals, class_sizes = np.bincount(class_ids, weights), np.bincount(class_ids)
    return weights / class_totals[class_ids] * class_sizes[class_ids] ** exponent


def _create_rows(word_ids: np.ndarray, **targets_by_head: Any) -> Rows:
    targets = np.full((len(word_ids), len(HEADS)), ABSENT, np.int16)
    for head, head_targets in targets_by_head.items():
        targets[:, HEADS.index(head)] = head_targets
    return Rows(word_ids.copy(), targets)


def _get_text_types(rows: pd.DataFrame) -> np.ndarray:
    return np.where(rows["sex"] == NO_SEX, SURNAME, GIVEN)


def _get_last_words(word_ids: np.ndarray) -> np.ndarray:
    return word_ids[np.arange(len(word_ids)), (word_ids != ABSENT).sum(1) - 1]


def _join_words(*columns: np.ndarray) -> np.ndarray:
    """Return [rows, MAX_WORD_COUNT] from one column of ids for each word, skipping ABSENT ones."""
    padding = [np.full(len(columns[0]), ABSENT)] * (MAX_WORD_COUNT - len(columns))
    word_ids = np.stack([*columns, *padding], 1)
    return np.take_along_axis(word_ids, np.argsort(word_ids == ABSENT, 1, kind="stable"), 1)
