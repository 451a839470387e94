"""Rebuild the pretrained model `origin`. languages.toml lists its labels and their sources.

python tuning/shipped/origin.py
"""

from typing import Any

import name_counts
import non_names
from name_counts import LANGUAGES, get_label_weight, read_people
from ngram_fine_tuning import fine_tune_ngrams
from origin_rows import NOT_A_NAME, generate_rows
from recipe_steps import (
    Row,
    add_scores,
    build_dataset,
    calibrate_model,
    save_pretrained,
    train_model,
)
from sources import TEST, VALIDATION, format_credits

SETTINGS = {
    "tokenizer": "bpe",
    "vocab_size": 5500,  # half of the tokens are single characters, mostly Han
    "embedding_size": 48,
    "dropout": 0.15,
    "learning_rate": 0.015,
    "batch_size": 512,
    "epochs": 6,
    "max_ngrams": 132_000,
}
SOURCES = (*name_counts.SOURCES, "Israel's births", "wikidata-names", *non_names.SOURCES)
CARD: dict[str, Any] = {
    "summary": f"The naming tradition of a surname, a given name or a full name, among "
    f"{len(LANGUAGES)} languages and groups of languages.",
    "label_meaning": (
        "A label is the language whose names this one most resembles. It is no one's "
        "nationality, ethnicity or mother tongue. The labels follow from each source's country or "
        "locale, by rules that a language model wrote; no one checked them name by name. A label's "
        "share of training grows with the cube root of its speakers, not with its Wikipedia pages."
    ),
    "label_descriptions": {label: config.get("covers", "") for label, config in LANGUAGES.items()},
    "status_advice": {
        NOT_A_NAME: "this reads as something else. `kerasnames predict kind` says what."
    },
    "test_set_description": (
        "Scored on the surnames and the full names of real people who were kept out of "
        "training: NaNa's test split, and Olympians of 2018 and later. Their country stands for a "
        "language, which is noisy, and each label counts by its share of training. `not_a_name` is "
        "scored on brands and operators whose names have several words."
    ),
    "limitations": [
        "Many names belong to several languages (Martin, Lee, Ali, Maria). Read the "
        "probabilities, not only the first label. A given name alone says least.",
        "A name that joins two traditions, such as Jennifer Chen, can get either label or a third. "
        "Give the surname alone to ask about the family's name.",
        "Neighbours are often confused: Arabic, Persian, Urdu and Bengali; Russian, Ukrainian, "
        "Belarusian and Bulgarian; Czech and Slovak; Spanish, Catalan and Filipino.",
        "Africa has few names in the sources, and most of its languages have no label. Nor have "
        "the Indigenous languages of the Americas and Australia. "
        "African American names are under English.",
        "Afrikaans, Hausa, Igbo and Yoruba names, and some Sotho and Zulu ones, were picked from "
        "their countries' people by their first and last letters, so their scores are too high.",
        "Urdu in Arabic script reads as Arabic or Persian, and Belarusian, Mongolian and Uzbek in "
        "Cyrillic as other languages. Rare Han characters give `unknown_script`.",
        "Any text in Ethiopic, Khmer, Burmese, Tibetan, Lao, Gurmukhi, Telugu, Kannada or "
        "Malayalam script gets that script's label, whether or not it is a name.",
        "A firm whose name is one word or a person's name, such as Siemens, still gets an origin.",
        "The model is underconfident on a language's most frequent surnames.",
    ],
}
_MIN_HELD_OUT_PEOPLE = 20  # a label with fewer is neither calibrated nor scored
_ORGANISATION_WEIGHT_RATIO = 0.03  # of the held-out organisations' weight to the people's
_HELD_OUT_TEMPLATES = ("{surname}", "{given} {middle} {surname}")


def build_held_out_rows(split: str) -> list[Row]:
    """Return the real surnames, full names and multi-word organisations of `split`."""
    rows = [
        (template.format(**person._asdict()), label, get_label_weight(label) / len(people))
        for template in _HELD_OUT_TEMPLATES
        for label, people in read_people(split).items()
        if len(people) >= _MIN_HELD_OUT_PEOPLE
        for person in people
    ]
    organisations = [name for name in non_names.read_organisations(split)["name"] if " " in name]
    people_weight = sum(weight for _, _, weight in rows)
    organisation_weight = _ORGANISATION_WEIGHT_RATIO * people_weight / len(organisations)
    return rows + [(name, NOT_A_NAME, organisation_weight) for name in organisations]


def main() -> None:
    dataset = build_dataset(generate_rows(), *format_credits(*SOURCES))
    validation_rows = build_held_out_rows(VALIDATION)
    model, training_names = train_model(dataset, SETTINGS, [NOT_A_NAME])
    model = calibrate_model(model, validation_rows, fit_damping=True)
    model = fine_tune_ngrams(model, training_names)
    model = calibrate_model(model, validation_rows, fit_damping=True)
    model = add_scores(model, validation_rows, build_held_out_rows(TEST))
    regions = {label: config["region"] for label, config in LANGUAGES.items()}
    save_pretrained("origin", model, CARD, label_maps={"regions": regions})


if __name__ == "__main__":
    main()
