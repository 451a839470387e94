"""Compare the accuracy and speed of `gender` and `kind` with other libraries, on held-out lists.

    python benchmarks/gender_and_kind.py [--side validation]

It needs KERASNAMES_DATA, gender-guesser, nomquamgender and probablepeople. A name without a
prediction counts as an error.
"""

import argparse
import sys
import time
from itertools import cycle
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd

import kerasnames

sys.path.append(str(Path(__file__).parents[1] / "tuning" / "shipped"))

from kind import PERSON, read_held_out_lists
from non_names import read_organisations
from sources import SEX_BY_CODE, TEST, VALIDATION, select_olympians

COUPLE_COUNT = 1000
COUPLE_TEMPLATES = (
    "{given} and {name}",
    "{given} & {name}",
    "{name} & {other}",
    "Mr. and Mrs. {name}",
)


def predict_with_timing(system_name, predict, cells):
    """Return `predict(cells)` as an array, and print its throughput to stderr."""
    start = time.perf_counter()
    predictions = np.array(predict(list(cells)))
    cells_per_second = len(cells) / (time.perf_counter() - start)
    print(f"{system_name}: {cells_per_second:,.0f} a second", file=sys.stderr)
    return predictions


def compare_gender(split):
    import gender_guesser.detector
    import nomquamgender

    olympians, predictor = select_olympians(split), kerasnames.load("gender")
    detector = gender_guesser.detector.Detector(case_sensitive=False)
    classifier = nomquamgender.NBGC()
    classifier.threshold = 0.5  # so that it abstains only on unknown names

    def predict_with_gender_guesser(names):
        return [detector.get_gender(name).removeprefix("mostly_") for name in names]

    def predict_with_nomquamgender(names):
        return [{"gf": "female", "gm": "male"}.get(code) for code in classifier.classify(names)]

    systems = {  # name: (prediction function, input column)
        "Full names": (predictor.predict, "name"),
        "Given names": (predictor.predict, "given"),
        "gender-guesser": (predict_with_gender_guesser, "given"),
        "nomquamgender": (predict_with_nomquamgender, "given"),
    }
    sexes = olympians["sex"].map(SEX_BY_CODE).to_numpy()
    is_correct = pd.DataFrame(
        {
            name: predict_with_timing(name, predict, olympians[column]) == sexes
            for name, (predict, column) in systems.items()
        }
    )
    continent_groups = is_correct.groupby(olympians["continent"].to_numpy())
    for continent, group in [*continent_groups, ("All", is_correct)]:
        shares = predictor.shares(olympians["name"].iloc[group.index]).set_index("label")["share"]
        values = [*group.mean(), np.mean(sexes[group.index] == "female"), shares["female"]]
        cells = " | ".join(f"{value:.1%}" for value in values)
        print(f"| {continent} | {len(group):,} | {cells} |")
    print("Columns:", ", ".join(systems), "and the true and the estimated fraction of women")


def detect_people_with_probablepeople(cells):
    import probablepeople

    def is_person(cell):
        try:
            return probablepeople.tag(cell)[1] == "Person"
        except probablepeople.RepeatedLabelError:
            return False

    return list(map(is_person, cells))


def generate_couples(split):
    olympians, random = select_olympians(split), Random(1)
    full_names, couples = olympians["name"].tolist(), []
    given_names = random.sample(olympians["given"].tolist(), COUPLE_COUNT)
    for given, template in zip(given_names, cycle(COUPLE_TEMPLATES)):
        name, other = random.sample(full_names, 2)
        couples.append(template.format(given=given, name=name, other=other))
    return couples


def compare_kind(split):
    lists = {heading: cells for heading, (_, cells) in read_held_out_lists(split).items()}
    organisations = read_organisations(split)["name"]
    lists["Brands and operators of several words"] = [name for name in organisations if " " in name]
    lists["Couples, made of held-out Olympians"] = generate_couples(split)
    all_cells = [cell for cells in lists.values() for cell in cells]
    headings = [heading for heading, cells in lists.items() for _ in cells]
    predictor = kerasnames.load("kind")
    is_person = pd.DataFrame(
        {
            "kind": predict_with_timing("kind", predictor.predict, all_cells) == PERSON,
            "probablepeople": predict_with_timing(
                "probablepeople", detect_people_with_probablepeople, all_cells
            ),
        }
    )
    for heading, group in is_person.groupby(np.array(headings), sort=False):
        rates = " | ".join(f"{rate:.1%}" for rate in group.mean())
        print(f"| {heading} | {len(group):,} | {rates} |")
    print("Columns: the fraction predicted to be a person by kind, and by probablepeople")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", dest="split", choices=(TEST, VALIDATION), default=TEST)
    split = parser.parse_args().split
    compare_gender(split)
    compare_kind(split)


if __name__ == "__main__":
    main()
