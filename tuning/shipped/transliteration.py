"""Transliterate names, for the languages whose source lists use only one script."""

import re
import unicodedata
from collections.abc import Mapping

from unidecode import unidecode

from kerasnames.text.folding import detect_script, is_mark

# The letters whose spelling in passports differs from Unidecode's.
_PASSPORT_SPELLINGS = {
    **{"я": "ya", "ю": "yu", "й": "y", "ё": "yo", "є": "ye", "ә": "a", "ғ": "g", "ј": "j"},
    **{"ხ": "kh", "ც": "ts", "წ": "ts", "ღ": "gh", "ყ": "k", "ու": "u", "և": "ev", "ռ": "r"},
    **{"च": "ch", "छ": "chh", "ष": "sh", "ච": "ch", "ත": "th", "ව": "w", "ං": "n", "ඇ": "e"},
}
_SERBIAN_LATIN_LETTERS = "dž lj nj a b c č ć d đ e f g h i j k l m n o p r s š t u v z ž"
_SERBIAN_LATIN_TO_CYRILLIC = dict(
    zip(_SERBIAN_LATIN_LETTERS.split(), "џљњабцчћдђефгхијклмнопрсштувзж", strict=True)
)
_DEVANAGARI_VIRAMA = "्"  # suppresses the inherent vowel of the preceding consonant


def transliterate_to_latin(name: str) -> str | None:
    """Return `name` in Latin letters ("ბერიძე" gives "beridze"); None for an unsupported script."""
    script_name = detect_script(name)
    if script_name in ("Devanagari", "Sinhala"):
        latin_name = "".join(map(_transliterate_syllable, name, [*name[1:], " "]))
        has_silent_final_vowel = not is_mark(name[-1]) and name[-2:-1] != _DEVANAGARI_VIRAMA
        if script_name == "Devanagari" and has_silent_final_vowel:
            latin_name = latin_name.removesuffix("a")  # schwa deletion after a single consonant
    elif script_name in ("Cyrillic", "Georgian", "Armenian"):
        latin_name = unidecode(_replace_letters(name.lower(), _PASSPORT_SPELLINGS))
    else:
        return None
    return re.sub(r"[^a-z -]", "", latin_name.lower())


def transliterate_to_serbian_cyrillic(name: str) -> str | None:
    """Return `name` in Cyrillic, or None if it has an ASCII letter that Serbian does not use."""
    cyrillic_name = _replace_letters(name.lower(), _SERBIAN_LATIN_TO_CYRILLIC)
    return None if re.search("[a-z]", cyrillic_name) else cyrillic_name


def _replace_letters(text: str, replacements: Mapping[str, str]) -> str:
    return re.sub("|".join(replacements), lambda match: replacements[match[0]], text)


def _transliterate_syllable(letter: str, next_letter: str) -> str:
    """A consonant gets the inherent vowel "a", unless `next_letter` is a vowel sign or a virama."""
    without_doubles = re.sub(r"(.)\1", r"\1", unidecode(letter))
    spelling = _PASSPORT_SPELLINGS.get(letter, without_doubles)
    is_consonant = letter.isalpha() and spelling[-1:] not in "aeiou"
    replaces_vowel = re.search("VOWEL SIGN|VIRAMA|AL-LAKUNA", unicodedata.name(next_letter, ""))
    return spelling + "a" if is_consonant and not replaces_vowel else spelling
