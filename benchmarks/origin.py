"""Score `origin` on the most frequent surnames, and on each format of a name.

    python benchmarks/origin.py [--split dev] [--model origin]

The formats in Latin script are built from held-out people: NaNa's test split, and Olympians. A
person's country is a noisy proxy for the language, since a French person can have an Arabic name.
Languages are weighted equally, and a rejected name counts as an error. `--split dev` scores the
validation split and development_surnames.toml instead; use it while changing the recipe.
"""

import argparse
import sys
import tomllib
from collections import defaultdict
from pathlib import Path

import numpy as np

import kerasnames
from kerasnames.evaluation.metrics import summarise
from kerasnames.formatting import format_interval, format_score

sys.path.append(str(Path(__file__).parents[1] / "tuning" / "shipped"))

from name_counts import LANGUAGES, read_people
from non_names import read_organisations
from origin_rows import generate_rows
from sources import TEST, VALIDATION, fold_to_ascii, select_olympians_outside_nana

MIN_PEOPLE_PER_LANGUAGE = 30
NAME_TEMPLATES = {
    "Surname": "{surname}",
    "Given name": "{given}",
    "Given name, then surname": "{given} {surname}",
    "Surname, then given name": "{surname}, {given}",
    "With titles": "Dr. {given} {surname} Jr.",
    "Title and surname": "Mrs {surname}",
    "As in PubMed": "{surname} {given[0]}A",
}


def read_toml(file_name):
    return tomllib.loads(Path(__file__).with_name(file_name).read_text("utf-8"))


def print_scores(predictor, heading, rows, balance=False):
    """Print a table row for the (name, label) `rows`. `balance` weights the labels equally."""
    names, labels = zip(*rows, strict=True)
    classes = list(predictor.classes_)
    targets = np.array([classes.index(label) for label in labels])
    weights = 1 / np.bincount(targets)[targets] if balance else None
    probabilities = predictor.predict_proba(names)
    scores = summarise(probabilities, targets, weights, classes)
    english_index = classes.index("English")
    false_english_rate = np.mean(probabilities.argmax(1)[targets != english_index] == english_index)
    accuracies = " | ".join(
        f"{format_score(scores, metric)} ({format_interval(scores, metric)})"
        for metric in ("top_1", "top_3")
    )
    print(
        f"| {heading} | {len(rows):,} | {accuracies} | {scores['ece']:.1%} "
        f"| {false_english_rate:.1%} |"
    )


def list_held_out_people(split, labels):
    """Return (given name, surname, label) for those `labels` that have enough people."""
    return [
        (person.given, person.surname, label)
        for label, people in read_people(split).items()
        if len(people) >= MIN_PEOPLE_PER_LANGUAGE and label in labels
        for person in people
    ]


def group_olympians_by_continent(split, labels):
    """Return each continent's (full name, label) rows, for teams that map to a single label."""
    label_by_noc = {
        noc: label
        for label, config in LANGUAGES.items()
        if "surname_pattern" not in config
        for noc in config.get("countries", "").split()
    } | {"AUS": "English", "NZL": "English"}
    olympians = select_olympians_outside_nana(split)
    olympians = olympians.assign(label=olympians["noc"].map(label_by_noc))
    olympians = olympians[olympians["label"].isin(list(labels))]
    return {
        continent: list(zip(rows["name"], rows["label"], strict=True))
        for continent, rows in olympians.groupby("continent")
    }


def score_held_out_lists(predictor, split):
    people = list_held_out_people(split, predictor.classes_)
    print(f"| *Held-out people, {len({label for _, _, label in people})} languages* |")
    for heading, template in NAME_TEMPLATES.items():
        rows = [
            (template.format(given=given, surname=surname), label)
            for given, surname, label in people
        ]
        print_scores(predictor, heading, rows, balance=True)

    full_name_rows = [(f"{given} {surname}", label) for given, surname, label in people]
    rows_by_region = defaultdict(list)
    for name, label in full_name_rows:
        if "surname_pattern" not in LANGUAGES[label]:  # selection by spelling would inflate scores
            rows_by_region[LANGUAGES[label]["region"]].append((name, label))
    for region, rows in sorted(rows_by_region.items()):
        print_scores(predictor, f"Full names, {region}", rows, balance=True)
    for continent, rows in group_olympians_by_continent(split, predictor.classes_).items():
        print_scores(predictor, f"Olympians, {continent}", rows)

    organisations = read_organisations(split)["name"]
    multi_word_organisations = organisations[organisations.str.contains(" ")]
    for subset, names in (("all", organisations), ("of several words", multi_word_organisations)):
        reject_rate = np.mean(predictor.predict(names) == "")
        heading = f"Brands and operators with no origin, {subset}"
        print(f"| {heading} | {len(names):,} | {reject_rate:.1%} |")

    accented_rows = [(name, label) for name, label in full_name_rows if not name.isascii()]
    print_scores(predictor, "Accented full names", accented_rows)
    print_scores(predictor, "The same without accents", strip_accents(accented_rows))


def strip_accents(rows):
    return [(fold_to_ascii(name), label) for name, label in rows]


def split_words(name):
    return fold_to_ascii(name).replace("-", " ").split()


def score_common_surnames(predictor, file_name):
    """Print the scores of the surnames in `file_name`, and each country's errors to stderr."""
    countries = read_toml(file_name)

    def list_rows(key):
        return [
            (name, entry["label"])
            for entry in countries.values()
            if key in entry
            for name in entry[key].split(", ")
        ]

    rows = list_rows("names")
    training_words = {word for name, _, _ in generate_rows() for word in split_words(name)}
    unseen_rows = [
        (name, label) for name, label in rows if not training_words.issuperset(split_words(name))
    ]
    print(f"| *The most frequent surnames of {len(countries)} countries* |")
    print_scores(predictor, "All", rows)
    print_scores(predictor, "Without accents", strip_accents(rows))
    print_scores(predictor, "Absent from training", unseen_rows)
    if native_rows := list_rows("native"):
        print_scores(predictor, "In their native scripts", native_rows)
    for country, entry in countries.items():
        names = entry["names"].split(", ")
        errors = [
            f"{name} ({prediction})"
            for name, prediction in zip(names, predictor.predict(names), strict=True)
            if prediction != entry["label"]
        ]
        if errors:
            print(f"{country}: {', '.join(errors)}", file=sys.stderr)


def score_native_scripts(predictor):
    rows_by_format = defaultdict(list)
    for label, entry in read_toml("native_names.toml").items():
        is_cjk = "joined" in entry
        given_names, surnames = entry["given"].split(", "), entry["surnames"].split(", ")
        for given, surname in zip(given_names, surnames, strict=True):
            full_name = surname + given if is_cjk else f"{given} {surname}"
            rows_by_format["Surname"].append((surname, label))
            rows_by_format["Given name"].append((given, label))
            rows_by_format["Full name"].append((full_name, label))
            if is_cjk:
                rows_by_format["Full name, CJK only"].append((full_name, label))
    print("| *Other scripts* |")
    for heading, rows in rows_by_format.items():
        print_scores(predictor, heading, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--split", choices=("test", "dev"), default="test")
    parser.add_argument("--model", default="origin")
    options = parser.parse_args()
    predictor = kerasnames.load(options.model)
    print("| Format | Names | Top-1 | Top-3 | Calibration error | Wrongly English |")
    print("| --- " * 6 + "|")
    if options.split == "test":
        score_held_out_lists(predictor, TEST)
        score_common_surnames(predictor, "common_surnames.toml")
        score_native_scripts(predictor)
    else:
        score_held_out_lists(predictor, VALIDATION)
        score_common_surnames(predictor, "development_surnames.toml")


if __name__ == "__main__":
    main()
