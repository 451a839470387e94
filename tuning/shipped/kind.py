"""Rebuild the pretrained model `kind`, which tells a person's name from other cell contents.

python tuning/shipped/kind.py
"""

from collections import defaultdict
from collections.abc import Iterator
from random import Random
from typing import Any

import non_names
import numpy as np
from name_counts import extract_personal_names, group_names_by_label
from name_formats import add_title, format_with_initials, has_latin_initial
from ngram_fine_tuning import fine_tune_ngrams
from recipe_steps import (
    Row,
    add_punctuation_map,
    add_scores,
    build_dataset,
    calibrate_model,
    save_pretrained,
    train_model,
)
from sources import (
    TEST,
    TRAINING,
    VALIDATION,
    fold_to_ascii,
    format_credits,
    list_held_out_olympian_names,
    read_table,
    select_olympians,
    select_olympians_outside_nana,
)
from synthetic_people import Person, compute_name_frequencies, sample_people

from kerasnames.bundle.model import Model
from kerasnames.datasets.public import read_public_dataset
from kerasnames.inference.predictor import Predictor
from kerasnames.text.folding import detect_script

type EvaluationLists = dict[str, tuple[str, list[str]]]  # heading: (true label, cells)

SETTINGS = {
    "tokenizer": "bpe",
    "vocab_size": 17_000,
    "embedding_size": 20,
    "units": 64,
    "dropout": 0.1,
    "token_dropout": 0.02,
    "learning_rate": 0.025,
    "weight_decay": 0.02,
    "batch_size": 1024,
    "epochs": 6,
    "ngram_length": 6,
    "max_ngrams": 110_000,
}
PERSON = "person"
PUNCTUATION_MAP = {"@": "&&", "/": "--", ";": " & "}
SOURCES = (
    *("NaNa", "damegender", "the US census", "Olympians", "India's lists", "Israel's births"),
    *("wikidata-names", "Faker and mimesis", *non_names.SOURCES),
)
CARD: dict[str, Any] = {
    "summary": "Whether a cell holds one person's name, and if not, what it holds.",
    "label_meaning": (
        "A label says what the text resembles. Rejecting a real person is the worse error, so "
        "`person` is the most frequent training label and is favoured in ambiguous cases. Couples, "
        "contacts, placeholders and gibberish come from patterns that a language model wrote."
    ),
    "label_descriptions": {
        "contact": "E-mail addresses, URLs and labelled phone numbers",
        "gibberish": "Keyboard mash and codes",
        "organisation": "Companies, brands, schools, public bodies and campaigns",
        PERSON: "One person: a full name, a given name or a surname, with any titles or initials",
        "place": "Towns, regions, countries and street addresses",
        "placeholder": "Such as N/A, unknown and test user",
        "several_people": "Couples, families and lists of authors",
        "text": "Words, sentences, job titles and headings",
    },
    "test_set_description": (
        "Scored on real lists alone, none of them in training: Olympians of 2018 and later who are "
        "not in NaNa, people of NaNa's test split, brands and operators, and towns. Most of those "
        "brands and towns are bare names, with no word such as Inc or County to go by. The other "
        "five labels have no real list, and no score."
    ),
    "limitations": [
        "A firm or a town that bears a person's name (Ralph Lauren, Austin) reads as a person.",
        "Letter case, commas and full stops are not read, so two names with only a comma between "
        "them can pass for one long name.",
        "Outside Latin letters it has seen fewer organisations and little text.",
        "A cell with no letters, such as a bare phone number, has the status `no_letters`.",
    ],
}
_ROW_COUNTS_BY_KIND = {
    "organisation": 150_000,
    "place": 55_000,
    "text": 70_000,
    "several_people": 35_000,
    "contact": 25_000,
    "gibberish": 18_000,
    "placeholder": 9_000,
}
_SYNTHETIC_PERSON_COUNT = 170_000
_NON_LATIN_SAMPLE_SIZE = 700_000  # only the people in non-Latin scripts are kept
_PEOPLE_PER_NATIONALITY = 1200
_INDIAN_CANDIDATE_STRIDE = 10
_FREQUENT_NAME_COUNT = 25_000  # given names, and as many surnames
# One word is weak evidence, so it needs a stronger prior for PERSON than a longer cell does.
_MULTI_WORD_PERSON_WEIGHT, _SINGLE_WORD_PERSON_WEIGHT = 0.45, 1.0

# A real name gets its surname first if a uniform draw is low, and a title if the draw is high.
_SURNAME_FIRST_LIMIT, _UNTITLED_LIMIT = 0.15, 0.93
# For a synthetic person, one uniform draw selects the first format whose limit exceeds it.
_SURNAME_ONLY_LIMIT = 0.11
_GIVEN_ONLY_LIMIT = 0.16
_ALIAS_OR_PATRONYMIC_LIMIT = 0.17
_INITIALS_LIMIT = 0.26
_TITLED_SURNAME_LIMIT = 0.28
_TITLED_FULL_NAME_LIMIT = 0.4

# The evaluation lists.
_HELD_OUT_PEOPLE_PER_NATIONALITY = 60
_HELD_OUT_TOWN_POPULATION = 10_000
_SCRIPT_SAMPLE_SIZE, _MIN_PEOPLE_PER_SCRIPT = 100_000, 100


def generate_rows() -> Iterator[Row]:
    random = Random(0)
    generator = non_names.CellGenerator(random)
    for kind, count in _ROW_COUNTS_BY_KIND.items():
        yield from ((cell, kind, 1) for cell in generator.generate_cells(kind, count))
    yield from non_names.iter_well_known_rows()
    # The sources have few people in non-Latin scripts, so brands and words would dominate those.
    for person in sample_people(_NON_LATIN_SAMPLE_SIZE, random):
        if not has_latin_initial(person.full_name):
            yield person.full_name, PERSON, _SINGLE_WORD_PERSON_WEIGHT
    for name in _generate_person_names(random):
        yield name, PERSON, _MULTI_WORD_PERSON_WEIGHT if " " in name else _SINGLE_WORD_PERSON_WEIGHT


def _generate_person_names(random: Random) -> Iterator[str]:
    """Yield real and synthetic people in varied formats, then frequent given names and surnames."""
    for name in _sample_real_names(random):
        draw = random.random()
        if draw < _SURNAME_FIRST_LIMIT:
            words = name.split()
            yield " ".join(words[-1:] + words[:-1])
        else:
            yield add_title(name, random) if draw > _UNTITLED_LIMIT else name
    for person in sample_people(_SYNTHETIC_PERSON_COUNT, random):
        yield _format_person(person, random)
    for part in ("given", "surname"):
        yield from compute_name_frequencies(part).sum(axis=1).nlargest(_FREQUENT_NAME_COUNT).index


def _sample_real_names(random: Random) -> list[str]:
    olympians = select_olympians(TRAINING)
    names = olympians.query("has_intact_accents or continent in ('Asia', 'Africa')")[
        "name"
    ].tolist()
    names += read_table("india/candidates")["politician_name"][::_INDIAN_CANDIDATE_STRIDE].tolist()
    held_out_keys = set(map(fold_to_ascii, list_held_out_olympian_names()))
    for titles in group_names_by_label(read_public_dataset("nana-train")).values():
        sample = random.sample(titles, min(len(titles), _PEOPLE_PER_NATIONALITY))
        names += [
            name
            for name in extract_personal_names(sample)
            if fold_to_ascii(name) not in held_out_keys
        ]
    return names


def _format_person(person: Person, random: Random) -> str:
    draw = random.random()
    if draw < _SURNAME_ONLY_LIMIT:
        return person.surname
    if draw < _GIVEN_ONLY_LIMIT:
        return person.given
    if not has_latin_initial(person.full_name) or draw > _TITLED_FULL_NAME_LIMIT:
        return person.full_name
    if draw < _ALIAS_OR_PATRONYMIC_LIMIT:  # as written in Malaysia and Singapore
        connector = random.choice(("@", "@", "a/l", "a/p", "s/o", "d/o"))
        second_name = person.full_name if connector == "@" else person.surname
        return f"{person.given} {connector} {second_name}"
    if draw < _INITIALS_LIMIT:
        return format_with_initials(person.surname, random)
    name = person.surname if draw < _TITLED_SURNAME_LIMIT else person.full_name
    return add_title(name, random, person.sex)


def read_held_out_lists(split: str) -> EvaluationLists:
    """Return the real people, organisations and towns of `split`, which is VALIDATION or TEST."""
    lists: EvaluationLists = {}
    olympians = select_olympians_outside_nana(split)
    for continent, rows in olympians.groupby("continent"):
        lists[f"Olympians, {continent}"] = PERSON, rows["name"].tolist()
    lists["Olympians' surnames alone"] = PERSON, olympians["surname"].tolist()

    nana = read_public_dataset("nana-test" if split == TEST else "nana-dev")
    nana_names = [
        name
        for titles in group_names_by_label(nana).values()
        for name in extract_personal_names(titles[:_HELD_OUT_PEOPLE_PER_NATIONALITY])
    ]
    heading = f"NaNa, up to {_HELD_OUT_PEOPLE_PER_NATIONALITY} people of each nationality"
    lists[heading] = PERSON, nana_names

    for category, rows in non_names.read_organisations(split).groupby("kind"):
        lists[category.capitalize()] = "organisation", rows["name"].tolist()
    towns = non_names.read_towns(split).query(f"population > {_HELD_OUT_TOWN_POPULATION}")
    lists[f"Towns of over {_HELD_OUT_TOWN_POPULATION:,}"] = "place", towns["name"].tolist()
    return lists


def build_held_out_rows(split: str) -> list[Row]:
    lists = read_held_out_lists(split)
    return [(cell, label, 1) for label, cells in lists.values() for cell in cells]


def sample_lists_by_script() -> EvaluationLists:
    """Return new pairs of seen names, because no held-out list has people in non-Latin scripts."""
    names_by_script = defaultdict(list)
    for person in sample_people(_SCRIPT_SAMPLE_SIZE, Random(1)):
        names_by_script[detect_script(person.full_name)].append(person.full_name)
    return {
        script_name: (PERSON, names)
        for script_name, names in sorted(names_by_script.items())
        if len(names) >= _MIN_PEOPLE_PER_SCRIPT
    }


def build_person_rate_table(model: Model, lists: EvaluationLists) -> list[list[str]]:
    """Return the card's table of the fraction of each list that is predicted to be a PERSON."""
    predictor = Predictor(model)
    rows = [
        [heading, f"{len(cells):,}", f"{np.mean(predictor.predict(cells) == PERSON):.1%}"]
        for heading, (_, cells) in lists.items()
    ]
    return [["List", "Cells", "Called a person"], *rows]


def main() -> None:
    dataset = build_dataset(generate_rows(), *format_credits(*SOURCES), PUNCTUATION_MAP)
    validation_rows = build_held_out_rows(VALIDATION)
    model, training_names = train_model(dataset, SETTINGS)
    model = calibrate_model(model, validation_rows, fit_damping=True)
    model = fine_tune_ngrams(model, training_names)
    model = calibrate_model(model, validation_rows, fit_damping=True)
    model = add_punctuation_map(model, PUNCTUATION_MAP)
    model = add_scores(model, validation_rows, build_held_out_rows(TEST))
    lists_by_script = sample_lists_by_script()
    tables = {
        "Real lists": build_person_rate_table(model, read_held_out_lists(TEST)),
        "New pairs of seen names, by script": build_person_rate_table(model, lists_by_script),
    }
    save_pretrained("kind", model, CARD | {"tables": tables})


if __name__ == "__main__":
    main()
