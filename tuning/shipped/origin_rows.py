"""Generate the training rows of `origin` from each language's given names and surnames.

Every language gets the same mix of formats (surname, given name, full name in either order,
titles), so a row's format carries no information about its label.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from random import Random

import name_formats
from name_counts import (
    GIVEN,
    LANGUAGES,
    SURNAME,
    CountsByLabelAndPart,
    NameCounts,
    add_counts,
    get_label_weight,
    read_name_counts,
    read_people,
    remove_foreign_names,
)
from non_names import generate_reject_cells
from recipe_steps import Row
from sources import TRAINING
from transliteration import transliterate_to_latin

from kerasnames.text.folding import detect_script

NOT_A_NAME = "not_a_name"

# These three are multiplied by a label's weight.
_TOTAL_WEIGHT_BY_PART = {SURNAME: 600, GIVEN: 220}
_MAX_ROWS_BY_PART = {SURNAME: 900, GIVEN: 300}
_FULL_NAME_COUNT = 800

_NON_LATIN_FRACTION = 0.2  # of the weight of a label that has names in another script
_MIN_NON_LATIN_SURNAMES = 10  # fewer are noise, and do not show that the language uses the script
_FULL_WEIGHT_NAME_COUNT = 1200  # a label with fewer names gets less weight, to limit repetition
_FOREIGN_SURNAME_FACTOR = 0.2  # on the count of another language's surname: Campbell in Ireland
_COUNT_EXPONENT = 0.9  # flattens the counts, so that rare names are also learned

# Full names.
_MAX_REAL_FRACTION = 0.5  # of the full names in Latin script; the rest are synthetic
_UNFILTERED_GIVEN_NAME_STRIDE, _ENGLISH_GIVEN_NAME_STRIDE = 3, 7
_FAMILY_FIRST_PROBABILITY = 0.4
_LOCAL_TITLE_PROBABILITY = 0.3
# In each of these two groups, one uniform draw selects the first format whose limit exceeds it.
_MIDDLE_NAME_LIMIT, _DOUBLE_SURNAME_LIMIT = 0.08, 0.14
_INITIALS_LIMIT, _TITLED_SURNAME_LIMIT, _TITLED_FULL_NAME_LIMIT = 0.14, 0.18, 0.3

_REJECT_ROW_COUNT, _REJECT_WEIGHT = 50_000, 0.4
_SCRIPT_ROW_COUNT, _SCRIPT_ROW_WEIGHT = 400, 0.5
_CODE_POINT_LIMIT = 0x1800  # every script under `scripts` in languages.toml is below this
_UNICODE_BLOCK_SIZE = 0x80
# These surnames are also words for a missing value, so the model would otherwise reject them.
_PLACEHOLDER_SURNAMES, _PLACEHOLDER_SURNAME_WEIGHT = ("null", "none", "true", "blank"), 5


def generate_rows() -> Iterator[Row]:
    random = Random(0)
    unfiltered_counts = _add_devanagari_counts(read_name_counts())
    filtered_counts = remove_foreign_names(unfiltered_counts)
    for label, config in LANGUAGES.items():
        yield from _generate_label_rows(label, filtered_counts, unfiltered_counts, random)
        for script_name in config.get("scripts", ()):
            for name in _generate_pseudowords(script_name, random):
                yield name, label, _SCRIPT_ROW_WEIGHT
    for surname in _PLACEHOLDER_SURNAMES:
        yield surname, "English", _PLACEHOLDER_SURNAME_WEIGHT
    for cell in generate_reject_cells(_REJECT_ROW_COUNT, random):
        yield cell, NOT_A_NAME, _REJECT_WEIGHT


def _generate_label_rows(
    label: str,
    filtered_counts: CountsByLabelAndPart,
    unfiltered_counts: CountsByLabelAndPart,
    random: Random,
) -> Iterator[Row]:
    """Yield the surnames, given names and full names of `label`: in Latin, then other scripts."""
    given_counts, native_surnames = filtered_counts[label, GIVEN], filtered_counts[label, SURNAME]
    surname_counts = {
        name: native_surnames.get(name) or _FOREIGN_SURNAME_FACTOR * count
        for name, count in unfiltered_counts[label, SURNAME].items()
    }
    label_weight = get_label_weight(label)
    size_factor = (
        min(1, (len(native_surnames) + len(given_counts)) / _FULL_WEIGHT_NAME_COUNT) ** 0.5
    )
    script_fractions = [(True, 1.0)]  # (is_latin, fraction of the label's weight)
    if len(_compute_sampling_weights(surname_counts, is_latin=False)) >= _MIN_NON_LATIN_SURNAMES:
        script_fractions = [(True, 1 - _NON_LATIN_FRACTION), (False, _NON_LATIN_FRACTION)]

    for is_latin, script_fraction in script_fractions:
        script_weight = label_weight * size_factor * script_fraction
        weights_by_part = {
            SURNAME: _compute_sampling_weights(surname_counts, is_latin),
            GIVEN: _compute_sampling_weights(given_counts, is_latin),
        }
        for part, weights in weights_by_part.items():
            row_count = round(label_weight * _MAX_ROWS_BY_PART[part])
            for name, fraction in _select_most_frequent(weights, row_count, random):
                spelling = _vary_syllable_separator(name, label, random) if part == GIVEN else name
                yield spelling, label, script_weight * _TOTAL_WEIGHT_BY_PART[part] * fraction
        if not weights_by_part[GIVEN]:
            continue

        person_count = round(script_weight * _FULL_NAME_COUNT)
        max_real_count = round(_MAX_REAL_FRACTION * person_count) if is_latin else 0
        people = [
            (f"{person.given} {person.middle}".strip(), person.surname)
            for person in read_people(TRAINING)[label][:max_real_count]
        ]
        english_counts = filtered_counts["English", GIVEN] if is_latin else {}
        people += _sample_people(
            weights_by_part,
            _compute_sampling_weights(unfiltered_counts[label, GIVEN], is_latin),
            _compute_sampling_weights(english_counts, is_latin),
            person_count - len(people),
            random,
        )
        for given, surname in people:
            yield _format_person(given, surname, label, is_latin, random), label, 1.0


def _add_devanagari_counts(all_counts: CountsByLabelAndPart) -> CountsByLabelAndPart:
    """Give each Devanagari name the Indian count of its Latin spelling, in place.

    The Devanagari lists are short and have no counts.
    """
    names = {name for counts in all_counts.values() for name in counts if not name.isascii()}
    latin_spellings = {
        name: transliterate_to_latin(name)
        for name in sorted(names)
        if detect_script(name) == "Devanagari"
    }
    for part in (GIVEN, SURNAME):
        indian_counts = all_counts["Hindi/other Indian", part]
        devanagari_counts = {
            name: indian_counts[spelling]
            for name, spelling in latin_spellings.items()
            if spelling in indian_counts
        }
        add_counts(indian_counts, devanagari_counts)
    return all_counts


def _compute_sampling_weights(counts: NameCounts, is_latin: bool) -> dict[str, float]:
    """Return the flattened `counts` of the names in Latin script, or of all other names."""
    return {
        name: count**_COUNT_EXPONENT
        for name, count in counts.items()
        if (name.isascii() or detect_script(name) == "Latin") == is_latin
    }


def _select_most_frequent(
    weights: Mapping[str, float], count: int, random: Random
) -> list[tuple[str, float]]:
    """Return the top `count` names, each with its fraction of their weight. Ties break randomly."""
    names = sorted(weights, key=lambda name: (-weights[name], random.random()))[:count]
    total_weight = sum(weights[name] for name in names)
    return [(name, weights[name] / total_weight) for name in names]


def _sample_names(weights: Mapping[str, float], count: int, random: Random) -> list[str]:
    return random.choices(list(weights), list(weights.values()), k=count)


def _vary_syllable_separator(given: str, label: str, random: Random) -> str:
    """Return a Chinese or Korean `given` name as "min-su", "min su" or "minsu"."""
    if label not in ("Chinese", "Korean"):
        return given
    return re.sub("[- ]", random.choice(("-", "-", " ", " ", "")), given)


def _sample_people(
    weights_by_part: Mapping[str, Mapping[str, float]],
    unfiltered_given_weights: Mapping[str, float],
    english_given_weights: Mapping[str, float],
    count: int,
    random: Random,
) -> Iterator[tuple[str, str]]:
    """Yield `count` synthetic (given name, surname) pairs.

    Given names cross languages more often than surnames do (Grace Kim), so some are sampled from
    `unfiltered_given_weights` and from `english_given_weights`, unless that is empty.
    """
    given_names = _sample_names(weights_by_part[GIVEN], count, random)
    surnames = _sample_names(weights_by_part[SURNAME], 2 * count, random)  # half are second ones

    def resample_given_names(positions: slice, weights: Mapping[str, float]) -> None:
        given_names[positions] = _sample_names(weights, len(given_names[positions]), random)

    resample_given_names(slice(0, None, _UNFILTERED_GIVEN_NAME_STRIDE), unfiltered_given_weights)
    if english_given_weights:
        resample_given_names(slice(1, None, _ENGLISH_GIVEN_NAME_STRIDE), english_given_weights)
    for index, given in enumerate(given_names):
        surname = surnames[index]
        draw = 1 if name_formats.is_cjk(surname) else random.random()
        if draw < _MIDDLE_NAME_LIMIT:
            yield f"{given} {given_names[index - 1]}", surname
        elif draw < _DOUBLE_SURNAME_LIMIT:
            yield given, f"{surname}{random.choice(' -')}{surnames[-1 - index]}"
        else:
            yield given, surname


def _format_person(given: str, surname: str, label: str, is_latin: bool, random: Random) -> str:
    """Return a full name in a random format. Only Latin script gets initials or English titles."""
    given = _vary_syllable_separator(given, label, random)
    name = name_formats.format_full_name(given, surname, random, _FAMILY_FIRST_PROBABILITY)
    draw = random.random() if is_latin else 1
    if draw < _INITIALS_LIMIT:
        name = name_formats.format_with_initials(surname, random)
    elif draw < _TITLED_SURNAME_LIMIT:
        name = name_formats.add_title(surname, random)
    elif draw < _TITLED_FULL_NAME_LIMIT:
        name = name_formats.add_title(name, random)
    local_titles = LANGUAGES[label].get("titles")
    if local_titles and random.random() < _LOCAL_TITLE_PROBABILITY:
        name = f"{random.choice(local_titles)} {name}"
    return name


def _generate_pseudowords(script_name: str, random: Random) -> list[str]:
    """Return rows of random syllables in `script_name`, so that the script implies the label."""
    letters = [
        character
        for character in map(chr, range(_CODE_POINT_LIMIT))
        if unicodedata.name(character, "").startswith(script_name) and character.isalpha()
    ]
    block = map(chr, range(ord(letters[0]), ord(letters[0]) + _UNICODE_BLOCK_SIZE))
    marks = [character for character in block if unicodedata.category(character)[0] == "M"]
    marks += [""] * 9  # for syllables without a combining mark

    def generate_word() -> str:
        syllable_count = random.randint(1, 5)
        return "".join(random.choice(letters) + random.choice(marks) for _ in range(syllable_count))

    return [
        " ".join(generate_word() for _ in range(random.randint(1, 3)))
        for _ in range(_SCRIPT_ROW_COUNT)
    ]
