"""Compare `origin` with ethnicolr's Wikipedia models, in ethnicolr's categories.

    python benchmarks/ethnicolr_peer.py PYTHON

PYTHON is the interpreter of another environment, with `ethnicolr==0.21.1` (whose wheel includes its
models) and `tensorflow==2.19.*`. The test people are those of origin.py. Times are CSV to CSV.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from origin import list_held_out_people
from processes import run_python
from ratios import record_comparison
from tasks import read_distinct_names

import kerasnames

# The last component of each ethnicolr category, with the labels of `origin` that belong to it.
# A label that could belong to two categories is excluded, from the test people and from the sums.
LABELS_BY_CATEGORY = {
    "EastAsian": "Chinese, Korean, Vietnamese",
    "Japanese": "Japanese",
    "IndianSubContinent": "Hindi/other Indian, Tamil, Nepali, Sinhala",
    "Africans": "Akan, Amharic/Tigrinya, Bemba/Chewa, Fula/Manding/Wolof, Igbo, Yoruba, Zulu, "
    "Kinyarwanda/Kirundi, Sotho/Tswana, Swahili/other East African",
    "Muslim": "Arabic, Persian",
    "British": "English, Irish",
    "EastEuropean": "Russian, Ukrainian, Belarusian, Polish, Czech, Slovak, Hungarian, Romanian, "
    "Bulgarian, Macedonian, Bosnian/Croatian/Serbian, Slovenian",
    "Jewish": "Hebrew",
    "French": "French",
    "Germanic": "German",
    "Hispanic": "Spanish, Portuguese, Catalan",
    "Italian": "Italian",
    "Nordic": "Danish/Norwegian, Swedish, Finnish, Icelandic",
}
CATEGORY_BY_LABEL = {
    label: category
    for category, labels in LABELS_BY_CATEGORY.items()
    for label in labels.split(", ")
}
ETHNICOLR_SCRIPT = """
import sys, ethnicolr, pandas
rows = pandas.read_csv(sys.argv[1], dtype=str, keep_default_na=False)
if sys.argv[3] == "Surname":
    ethnicolr.pred_wiki_ln(rows, "last").to_csv(sys.argv[2])
else:
    ethnicolr.pred_wiki_name(rows, "last", "first").to_csv(sys.argv[2])
"""
TIMED_ROW_COUNT = 100_000


def compute_balanced_accuracy(predictions, true_categories):
    return (predictions == true_categories).groupby(true_categories).mean().mean()


def predict_categories(predictor, names):
    """Return, for each name, the category whose labels have the largest total probability."""
    categories = np.array(list(LABELS_BY_CATEGORY))
    membership = np.array(  # [labels, categories]
        [categories == CATEGORY_BY_LABEL.get(label, "") for label in predictor.classes_]
    )
    return categories[(predictor.predict_proba(names) @ membership).argmax(1)]


def run_ethnicolr(python, input_path, output_path, name_format):
    return run_python("-c", ETHNICOLR_SCRIPT, input_path, output_path, name_format, python=python)


def compare_accuracy(python, input_path, output_path):
    entries = list_held_out_people("test", CATEGORY_BY_LABEL)
    people = pd.DataFrame(entries, columns=["first", "last", "label"])
    people.to_csv(input_path, index_label="id")
    predictor, true_categories = kerasnames.load("origin"), people["label"].map(CATEGORY_BY_LABEL)
    print(f"{len(people):,} people in {true_categories.nunique()} equally weighted categories")
    full_names = people["first"] + " " + people["last"]
    for name_format, names in (("Surname", people["last"]), ("Full name", full_names)):
        run_ethnicolr(python, input_path, output_path, name_format)
        category_paths = pd.read_csv(output_path).set_index("id")["race"]
        ethnicolr_categories = category_paths.str.split(",").str[-1][people.index]
        record_comparison(
            f"{name_format} in ethnicolr's categories",
            compute_balanced_accuracy(predict_categories(predictor, names), true_categories),
            "ethnicolr",
            compute_balanced_accuracy(ethnicolr_categories, true_categories),
            "%",
        )


def compare_speed(python, input_path, output_path):
    parts = [name.rsplit(" ", 1) for name in read_distinct_names("nana-test") if " " in name]
    pd.DataFrame(parts[:TIMED_ROW_COUNT], columns=["first", "last"]).to_csv(input_path, index=False)
    flags = ["--input", input_path, "--output", output_path]
    flags += ["--name-column=first", "--name-column=last"]
    seconds = run_python("-m", "kerasnames", "predict", "origin", *flags).seconds
    ethnicolr_seconds = run_ethnicolr(python, input_path, output_path, "Full name").seconds
    description = f"`predict origin`, {TIMED_ROW_COUNT:,} rows"
    record_comparison(description, seconds, "ethnicolr", ethnicolr_seconds, "s")


def main():
    python = sys.argv[1]
    with tempfile.TemporaryDirectory() as directory:
        input_path, output_path = Path(directory, "in.csv"), Path(directory, "out.csv")
        compare_accuracy(python, input_path, output_path)
        compare_speed(python, input_path, output_path)


if __name__ == "__main__":
    main()
