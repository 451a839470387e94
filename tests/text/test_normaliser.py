import pickle
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerasnames.text.folding import MAX_NAME_LENGTH, UNKNOWN, fold_case
from kerasnames.text.normaliser import Normaliser

TRAINING_NAMES = ["Anaïs O'Neil", "Müller-Lang", "Nguyễn Thị", "田中"]
ANY_TEXT = st.text() | st.text(st.characters(max_codepoint=0x52F))


@pytest.fixture(scope="module")
def normaliser():
    return Normaliser.fit(map(fold_case, TRAINING_NAMES))


@pytest.mark.parametrize(
    ("name", "status"),
    [
        *((name, "empty") for name in ["", " ", "\t\n\u3000"]),
        *((name, "no_letters") for name in ["12345", "---", "🙂", "™", "\u0308", "\x00", "\ud800"]),
        *((name, "unknown_script") for name in ["محمد", "山本", "김민수", "Al ᏣᎳᎩ"]),
        ("a" * (MAX_NAME_LENGTH + 1), "too_long"),
        ("ß" * (MAX_NAME_LENGTH // 2 + 1), "too_long"),
    ],
    ids=lambda value: ascii(value[:14]),
)
def test_check_returns_status_of_unusable_name(normaliser, name, status):
    assert normaliser.check(name) == ("", status)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *((name, name.lower()) for name in ["Na", "Nan", "Null", "None", "True", "田中"]),
        ("Łukasz", "lukasz"),
        ("Søren", "soren"),
        ("Straße", "strasse"),
        ("Иван Петров", "ivan petrov"),
        ("Anaïs", "anai\u0308s"),
        ("Šimon", "simon"),
        ("Lee 李", f"lee {UNKNOWN}"),
        ("<pad>", "pad"),
        ("A" * MAX_NAME_LENGTH, "a" * MAX_NAME_LENGTH),
    ],
    ids=lambda value: ascii(value[:14]),
)
def test_check_preserves_or_transliterates_letters(normaliser, name, text):
    assert normaliser.check(name) == (text, "ok")


def test_fit_with_ascii_removes_training_accents():
    assert Normaliser.fit(map(fold_case, TRAINING_NAMES), ascii=True)("Anaïs 田中") == "anais 田中"


def test_normaliser_equals_fold_case_on_training_names(normaliser):
    assert list(map(normaliser, TRAINING_NAMES)) == list(map(fold_case, TRAINING_NAMES))


def test_normaliser_is_picklable_after_use(normaliser):
    normaliser("Søren")

    assert pickle.loads(pickle.dumps(normaliser))("Søren") == "soren"


@given(ANY_TEXT)
def test_check_outputs_only_alphabet_characters(normaliser, name):
    text, status = normaliser.check(name)

    assert set(text) <= {*normaliser.alphabet, " ", UNKNOWN}
    assert bool(text) == (status == "ok")


@given(ANY_TEXT)
def test_normaliser_is_equal_for_raw_folded_and_composed_names(normaliser, name):
    assert normaliser(name) == normaliser(fold_case(name))
    assert normaliser(name) == normaliser(unicodedata.normalize("NFC", name))


MOSTLY_ASCII = st.text("aZq ,.-'?7\n\0é田", max_size=8) | st.text(max_size=3)


@given(st.lists(MOSTLY_ASCII, max_size=30))
def test_batch_methods_match_single_name_methods(normaliser, generated_names):
    names = [
        *TRAINING_NAMES * 4,
        "a" * 200,
        "a" * 201,
        "a" + " " * 200,
        "Doe,  Jo. ",
        "\ud800x",
        *generated_names,
    ]
    normalised, statuses = normaliser.check_batch(names)

    assert list(zip(normalised, statuses, strict=True)) == list(map(normaliser.check, names))
    assert normaliser.normalise_batch(names) == list(map(normaliser, names))


def test_normaliser_maps_unseen_ideographs_to_unknown():
    normaliser = Normaliser.fit(["\u4e00\u4e01\u4e03\u4dbf"])

    assert normaliser("\u4dbf\u4dc0\u4e00\u4e01\u4e02\u4e03\u4e04") == (
        f"\u4dbf \u4e00\u4e01{UNKNOWN}\u4e03{UNKNOWN}"
    )
