"""Rebuild the pretrained model `name-or-word`, from the names of `origin` and from word lists.

python tuning/shipped/name_or_word.py
"""

from collections.abc import Sequence
from random import Random
from typing import Any

import english_words
import name_counts
import non_names
from name_formats import format_with_initials
from ngram_fine_tuning import fine_tune_ngrams
from recipe_steps import (
    Row,
    add_scores,
    build_dataset,
    calibrate_model,
    save_pretrained,
    train_model,
)
from sources import TEST, TRAINING, VALIDATION, format_credits, read_mimesis
from synthetic_people import sample_people

SETTINGS = {
    "tokenizer": "bpe",
    "vocab_size": 9000,
    "ascii": True,  # otherwise an accent would imply a name
    "units": 64,
    "embedding_size": 16,
    "dropout": 0.1,
    "token_dropout": 0.0,
    "learning_rate": 0.02,
    "batch_size": 512,
    "epochs": 4,
    "max_ngrams": 75_000,
}
NEITHER = "neither"
SOURCES = (*name_counts.SOURCES, "Israel's births", "wikidata-names", *non_names.SOURCES)
CARD: dict[str, Any] = {
    "summary": "Tells people's names, in many languages, from ordinary words.",
    "label_meaning": (
        "`name` means that the text resembles a given name or a surname, and `word` that "
        "it resembles a word, most often an English one. "
        "The two were equally common in training. A spelling that is "
        "both, such as Rose or Hill, was learned under both labels. Letter case is ignored."
    ),
    "status_advice": {
        NEITHER: "this reads as an address, a couple or keyboard mash. `kind` tells which."
    },
    "test_set_description": english_words.HELD_OUT_DESCRIPTION,
    "limitations": [
        "Most of the words are English. Other languages have a few hundred each, so their other "
        "words mostly read as names, as do places, brands and abbreviations. To check a column of "
        "names, use `kind`.",
        "It was trained on inputs of one to three words. It does not find names in running text.",
    ],
}
_NAMES_PER_LABEL_WEIGHT = 170  # given names, and as many surnames
_ENGLISH_NAME_FACTOR = 4  # most errors confuse English names with English words
_COUNT_EXPONENT = 0.4
_MAX_WORDS_PER_LOCALE, _FOREIGN_WORD_WEIGHT = 1500, 0.7
_TOTAL_WEIGHT_PER_LABEL = 90_000  # of the single names, and of the single words
_MULTI_WORD_ROW_COUNT, _INITIALS_ROW_COUNT = 60_000, 6000  # per label
_REJECT_KINDS, _REJECT_ROWS_PER_KIND = ("contact", "gibberish", "several_people"), 9000
_GENERATED_ROW_WEIGHT = 0.5


def compute_name_weights() -> dict[str, float]:
    """Return each language's most frequent names, with weights sublinear in their counts."""
    random = Random(0)
    weights: dict[str, float] = {}
    all_counts = name_counts.remove_foreign_names(name_counts.read_name_counts())
    for (label, _), counts in all_counts.items():
        ranked_names = sorted(counts, key=lambda name: (-counts[name], random.random()))
        factor = _ENGLISH_NAME_FACTOR if label == "English" else 1
        name_count = round(_NAMES_PER_LABEL_WEIGHT * name_counts.get_label_weight(label) * factor)
        for name in ranked_names[:name_count]:
            is_initial = len(name) <= 1 and name.isascii()
            if not is_initial:
                weights[name] = max(weights.get(name, 0), counts[name] ** _COUNT_EXPONENT / 2)
    return weights


def compute_word_weights() -> dict[str, float]:
    """Return English words, and some of other languages so that a script does not imply a name."""
    foreign_words = []
    for locale, content in read_mimesis("text").items():
        if not locale.startswith("en"):
            words = content.get("words", [])
            stride = 1 + len(words) // _MAX_WORDS_PER_LOCALE
            foreign_words += [word.lower() for word in words[::stride] if word.isalpha()]
    return dict.fromkeys(foreign_words, _FOREIGN_WORD_WEIGHT) | english_words.compute_word_weights()


def generate_phrases(words: Sequence[str], random: Random) -> list[str]:
    """Join consecutive `words` with a space or, rarely, a hyphen. Every fifth phrase has three."""
    phrases = []
    for start in range(_MULTI_WORD_ROW_COUNT):
        word_count = 3 if start % 5 == 0 else 2
        phrases.append(random.choice("     -").join(words[start : start + word_count]))
    return phrases


def generate_full_names(random: Random) -> list[str]:
    """Return full names: up to a third of real English people, and the rest synthetic."""
    english_people = name_counts.read_people(TRAINING)["English"][: _MULTI_WORD_ROW_COUNT // 3]
    real_names = [f"{person.given} {person.surname}" for person in english_people]
    synthetic_people = sample_people(_MULTI_WORD_ROW_COUNT - len(real_names), random)
    return real_names + [person.full_name for person in synthetic_people]


def generate_rows() -> dict[str, list[Row]]:
    """Return the rows of each split. Both labels get initials and multi-word training rows."""
    random = Random(0)
    weights_by_label = {"name": compute_name_weights(), "word": compute_word_weights()}
    splits = english_words.assign_splits_by_stem(weights_by_label)
    rows: dict[str, list[Row]] = {TRAINING: [], VALIDATION: [], TEST: []}
    for label, weights in weights_by_label.items():
        scale = _TOTAL_WEIGHT_PER_LABEL / sum(weights.values())
        for text, weight in weights.items():
            rows[splits[text]].append((text, label, scale * weight))

        texts = [text for text in weights if splits[text] == TRAINING and text.isascii()]
        sampling_weights = [weights[text] ** english_words.SAMPLING_EXPONENT for text in texts]
        sample = random.choices(texts, sampling_weights, k=_MULTI_WORD_ROW_COUNT + 2)
        generated = [format_with_initials(text, random) for text in sample[:_INITIALS_ROW_COUNT]]
        if label == "word":
            generated += generate_phrases(sample, random)
        else:
            generated += generate_full_names(random)
        rows[TRAINING] += [(text, label, _GENERATED_ROW_WEIGHT) for text in generated]

    generator = non_names.CellGenerator(random)
    for kind in _REJECT_KINDS:
        cells = generator.generate_cells(kind, _REJECT_ROWS_PER_KIND)
        rows[TRAINING] += [(cell, NEITHER, _GENERATED_ROW_WEIGHT) for cell in cells]
    return rows


def main() -> None:
    rows = generate_rows()
    dataset = build_dataset(rows[TRAINING], *format_credits(*SOURCES))
    model, training_names = train_model(dataset, SETTINGS, [NEITHER])
    model = calibrate_model(model, rows[VALIDATION])
    model = fine_tune_ngrams(model, training_names)
    model = add_scores(model, rows[VALIDATION], rows[TEST])
    save_pretrained("name-or-word", model, CARD)


if __name__ == "__main__":
    main()
