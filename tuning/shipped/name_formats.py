"""Format names as people write them: in either order, with initials, titles or degrees.

All output is lower case and has no full stops. Each function draws from the `random` argument.
"""

from random import Random

from kerasnames.text.folding import detect_script

_CJK_SCRIPTS = ("Han", "Hangul", "Kana")  # written surname first, usually without a space
# In these sequences, a repeated entry is proportionally more probable.
_INITIAL_LETTERS = "aaabbccdddeefgghhijjjkkllmmmmnnoppqrrrssssttuvwxyz"
_INITIAL_COUNTS = (1, 1, 1, 2, 2, 2, 2, 2, 2, 3)
_NEUTRAL_TITLES = (
    *["dr"] * 5,
    *("prof", "prof", "professor", "doctor", "prof dr", "rev", "hon", "dr med", "mx"),
)
_DEGREES = (
    *("phd", "phd", "ph d", "md", "md", "m d", "md phd", "mba", "msc", "bsc", "ma", "esq", "cpa"),
    *("rn", "dds", "jd", "mph", "pe", "dvm", "mp", "obe", "frcs", "pmp", "cfa", "pharmd", "lcsw"),
)
_NEUTRAL_TITLE_TEMPLATES = (
    *["{title} {name}"] * 2,
    *("{name} {degree}", "{name}, {degree}", "{title} {name}, {degree}"),
)
_TITLE_TEMPLATES_BY_SEX = {
    "female": (
        *("mrs {}", "mrs {}", "ms {}", "ms {}", "miss {}"),
        *("frau {}", "mme {}", "sra {}", "dame {}"),
    ),
    "male": (
        *("mr {}", "mr {}", "mr {}", "{} jr", "{}, jr", "{} sr"),
        *("{} iii", "{} ii", "sir {}", "herr {}"),
    ),
}

DEFAULT_FAMILY_FIRST_PROBABILITY = 0.25
FAMILY_FIRST_CULTURE_PROBABILITY = 0.5  # where the surname conventionally comes first
_INITIAL_PROBABILITY = 0.15  # of an extra initial beside an ASCII name
_LEADING_INITIAL_PROBABILITY = 0.015  # the part of that in which it precedes the given name
_UNSPACED_INITIALS_PROBABILITY = 0.45
_SEX_SPECIFIC_TITLE_PROBABILITY = 0.3
_DOCTOR_JUNIOR_LIMIT = 0.36  # a draw between the previous value and this gives "dr ... jr"


def is_cjk(name: str) -> bool:
    return not name.isascii() and detect_script(name) in _CJK_SCRIPTS


def has_latin_initial(name: str) -> bool:
    """Return whether the first character of `name` is in Latin Extended-B or an earlier block."""
    return name[:1] < "\u0250"


def draw_initials(random: Random, unspaced: bool = False) -> str:
    """Return one to three initials: "j k", or "jk" if `unspaced`, as in PubMed."""
    letters = random.choices(_INITIAL_LETTERS, k=random.choice(_INITIAL_COUNTS))
    return ("" if unspaced else " ").join(letters)


def format_full_name(
    given: str,
    surname: str,
    random: Random,
    family_first_probability: float = DEFAULT_FAMILY_FIRST_PROBABILITY,
) -> str:
    """Return "given surname", "surname given" or "surname, given", sometimes with an initial."""
    if is_cjk(surname) and is_cjk(given):
        return surname + random.choice(("", "", "", " ")) + given
    if surname.isascii() and (initial_draw := random.random()) < _INITIAL_PROBABILITY:
        letter = random.choice(_INITIAL_LETTERS)
        is_leading = initial_draw < _LEADING_INITIAL_PROBABILITY
        given = f"{letter} {given}" if is_leading else f"{given} {letter}"
    # A value below 1 puts the surname first. It is then uniform, and also decides the comma.
    order_draw = random.random() / family_first_probability
    if order_draw >= 1:
        return f"{given} {surname}"
    is_conventional_order = family_first_probability >= FAMILY_FIRST_CULTURE_PROBABILITY
    comma_probability = 0.2 if is_conventional_order else 0.7
    comma = "," if order_draw < comma_probability else ""
    return f"{surname}{comma} {given}"


def format_with_initials(surname: str, random: Random) -> str:
    """Return `surname` with random initials and no given name: "j k smith" or "smith, jk"."""
    initials = draw_initials(random, unspaced=random.random() < _UNSPACED_INITIALS_PROBABILITY)
    is_pubmed_style = len(initials) > 1 and " " not in initials
    family_first_probability, comma_probability = 0.75 if is_pubmed_style else 0.45, 0.35
    order_draw = random.random() / family_first_probability  # as in `format_full_name`
    if order_draw >= 1:
        return f"{initials} {surname}"
    comma = "," if order_draw < comma_probability else ""
    return f"{surname}{comma} {initials}"


def add_title(name: str, random: Random, sex: str | None = None) -> str:
    """Add a title, a degree or both to `name`. If `sex` is None, the title can be of either sex."""
    draw = random.random()
    if draw < _SEX_SPECIFIC_TITLE_PROBABILITY:
        templates = _TITLE_TEMPLATES_BY_SEX[sex or random.choice(("female", "male"))]
        return random.choice(templates).format(name)
    if draw < _DOCTOR_JUNIOR_LIMIT and sex != "female":
        return f"dr {name} jr"
    return add_neutral_title(name, random)


def add_neutral_title(name: str, random: Random) -> str:
    """Add a title, a degree or both to `name`, of a kind that does not indicate a sex."""
    template = random.choice(_NEUTRAL_TITLE_TEMPLATES)
    title, degree = random.choice(_NEUTRAL_TITLES), random.choice(_DEGREES)
    return template.format(title=title, name=name, degree=degree)
