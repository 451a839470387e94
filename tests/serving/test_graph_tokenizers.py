import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kerasnames.models.settings import TOKENIZERS
from kerasnames.models.tf_normaliser import normalise
from kerasnames.models.tf_tokenizers import encode
from kerasnames.serving.signatures import DEFAULT_SIGNATURE
from kerasnames.text.folding import fold_case
from kerasnames.text.pipeline import TextPipeline

MARKS = "\u0300\u0301\u0302\u0308\u031b\u0323\u0327\u200b"
NAME_STRATEGY = st.one_of(
    st.text(),
    st.text(st.characters(max_codepoint=0x52F)),
    st.text("aeiknrsw田ᏣßЖ-'<>#▁ \t" + MARKS, max_size=40),
    st.text("ab ", max_size=40),
).map(str.encode)
BATCH_STRATEGY = st.lists(NAME_STRATEGY | st.binary(), max_size=8)
# Truncated, overlong, surrogate and out-of-range UTF-8, then special-cased code points.
INVALID_UTF8 = [
    b"\xe2\x82",
    b"\xf0\x9f\x99",
    b"\xc0\xaf",
    b"\xe0\x80",
    b"\xed\xa0\x80",
    b"\xf4\x90\x80",
]
SPECIAL_CODE_POINTS = [
    character.encode() for character in "\ufeff\ufffe\ufffd\U0010ffff\x00\x1c\x85🙂ß\ufdfa"
]
BOUNDARY_LENGTH_NAMES = [
    b"a" * letter_count + suffix * suffix_count
    for suffix in INVALID_UTF8 + SPECIAL_CODE_POINTS
    for letter_count, suffix_count in [
        (0, 1),
        (197, 1),
        (198, 1),
        (199, 1),
        (200, 1),
        (1, 199),
        (1, 200),
    ]
]


def build_text_outputs(text, tables, names):
    stream = normalise(tables, text.normaliser, names)
    ids, starts = encode(tables, text.tokenizer, stream)
    characters = tf.gather(stream.characters, stream.symbols)
    texts = tf.strings.unsorted_segment_join(characters, stream.name_indices, tf.size(starts))
    return {"ids": ids, "starts": starts, "status": stream.statuses, "texts": texts}


@pytest.fixture(scope="module", params=TOKENIZERS)
def pipeline(request, surnames, build_saved_model):
    # Runs of "a" and "b" make many overlapping tokens, and therefore ties.
    runs = ["".join(letters) for size in (3, 6) for letters in itertools.product("ab", repeat=size)]
    names = [fold_case(name) for names in surnames.values() for name in names]
    text = TextPipeline.fit(names + runs, request.param, 700)
    return text, build_saved_model(build_text_outputs, text)[1]


def assert_matches_python(text, run, names):
    outputs = run(DEFAULT_SIGNATURE, names)
    rows = np.split(outputs["ids"], outputs["starts"][1:])
    for index, name in enumerate(names):
        normalised, status = text.normaliser.check(name.decode(errors="replace"))
        assert (outputs["texts"][index][1:], outputs["status"][index]) == (normalised, status), name
        if normalised:
            assert rows[index].tolist() == text.tokenizer.backend.encode(normalised).ids, name


@settings(max_examples=150)
@given(BATCH_STRATEGY)
@example([])
@example(BOUNDARY_LENGTH_NAMES)
@example([name.encode() for name in ["<pad>", "<unk>", "aaaaaaa", "annaᏣᏣ ᏣᏣanna Ꮳ", "a" * 200]])
def test_graph_text_status_and_ids_match_python(pipeline, names):
    assert_matches_python(*pipeline, names)


def test_graph_tokenizes_real_names_like_library(pipeline, surnames):
    names = [name for names in surnames.values() for name in names]

    assert_matches_python(
        *pipeline,
        [f"{first} {second[::-1]}".encode() for first, second in itertools.pairwise(names)],
    )


@pytest.mark.parametrize("pipeline", ["char"], indirect=True)
def test_graph_normalises_every_code_point_like_python(pipeline):
    code_points = [*range(0xD800), *range(0xE000, 0x20000), *range(0xE0000, 0xE0200)]
    groups = [code_points[start : start + 4] for start in range(0, len(code_points), 4)]

    assert_matches_python(
        *pipeline,
        ["".join(f"a{code_point:c}" for code_point in group).encode() for group in groups],
    )
