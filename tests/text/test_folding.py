import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerasnames.text.folding import detect_script, fold_case, transliterate_to_ascii

LETTERS_AND_MARKS = st.text(st.characters(categories=["L", "M", "Zs", "Pd"]), max_size=12)


@pytest.mark.parametrize(
    ("spellings", "folded"),
    [
        (["LESLIE", "leslie", " Leslie ", "Ｌｅｓｌｉｅ", "Les\u200blie\n"], "leslie"),
        (["Ana\u00efs", "Anai\u0308s", "ANA\u00cfS"], "anai\u0308s"),
        (["O'Neil", "O’Neil", "OʼNEIL", "O`Neil"], "o'neil"),
        (["Straße", "STRASSE", "STRAẞE"], "strasse"),
        (["DOE, JANE", "Doe\u00a0Jane.", "doe\tjane"], "doe jane"),
        (["Min-su", "Min–su", "Min‑su"], "min-su"),
        (["Vi\u1ec7t", "Vie\u0302\u0323t", "Vie\u0323\u0302t"], "vie\u0323\u0302t"),
        (["ΟΔΟΣ", "οδος"], "οδοσ"),
        (["™", "🙂", "<#▁>"], ""),
    ],
)
def test_fold_case_unifies_spellings(spellings, folded):
    assert {fold_case(name) for name in spellings} == {folded}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Łukasz", "lukasz"),
        ("Søren", "soren"),
        ("Peña", "pena"),
        ("Иван Петров", "ivan petrov"),
        ("田中", "田中"),
        ("محمد", "محمد"),
        ("ごとう", "こ\u3099とう"),
    ],
)
def test_transliterate_to_ascii_converts_only_supported_scripts(name, expected):
    assert transliterate_to_ascii(fold_case(name)) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [("Peña", "Latin"), ("Иван I", "Cyrillic"), ("田中", "Han"), ("サトウ", "Kana"), ("12", "")],
)
def test_detect_script_returns_most_frequent_script(name, expected):
    assert detect_script(name) == expected


@given(st.text() | LETTERS_AND_MARKS)
def test_fold_case_is_idempotent(name):
    assert fold_case(fold_case(name)) == fold_case(name)


@given(st.text() | LETTERS_AND_MARKS)
def test_fold_case_is_equal_for_nfc_and_nfd(name):
    assert fold_case(unicodedata.normalize("NFC", name)) == fold_case(
        unicodedata.normalize("NFD", name)
    )


@given(st.text() | LETTERS_AND_MARKS)
def test_folding_leaves_single_spaces_between_words(name):
    for text in (fold_case(name), transliterate_to_ascii(fold_case(name))):
        assert text == " ".join(text.split())
