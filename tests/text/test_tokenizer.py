import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerasnames.models.settings import TOKENIZERS
from kerasnames.text.folding import fold_case
from kerasnames.text.pipeline import TextPipeline
from kerasnames.text.tokenizer import CONTINUATION_PREFIX, PAD_ID, UNK_ID, WORD_START
from kerasnames.text.vocabulary import _find_frequent_tokens

NAMES = st.lists(st.text("abeiknorsuwüễ田中ᏣЖ-'<># ", max_size=20) | st.text(), max_size=6)


@pytest.fixture(scope="module")
def folded(surnames):
    return [fold_case(name) for names in surnames.values() for name in names]


@pytest.fixture(scope="module", params=TOKENIZERS)
def pipeline(request, folded):
    return TextPipeline.fit(folded, request.param, 400)


@settings(max_examples=50)
@given(NAMES)
def test_encode_matches_tokenizers_library(pipeline, names):
    normalised = list(map(pipeline.normaliser, names))

    expected = [pipeline.tokenizer.backend.encode(name).ids for name in normalised]
    assert pipeline.tokenizer.encode(normalised).tolist() == expected


def test_tokenize_preserves_characters(pipeline):
    name = pipeline.normaliser("Von der Müller-Kowalski 田中")

    [tokens] = pipeline.tokenizer.tokenize([name])

    concatenated = "".join(tokens).replace(CONTINUATION_PREFIX, "").replace(WORD_START, "")
    assert concatenated.replace(" ", "") == name.replace(" ", "")


def test_encode_never_returns_reserved_id_for_literal_text(pipeline):
    ids = pipeline.encode(list(map(pipeline.normaliser, ["<pad>", "<unk>", "##a", "▁a"]))).values

    assert not {PAD_ID, UNK_ID} & set(ids.tolist())


def test_encode_truncates_to_max_length(pipeline):
    assert pipeline.encode(["x " * 99 + "x", "x"]).lengths[0] == pipeline.max_length


def test_fit_is_deterministic(pipeline, folded):
    assert TextPipeline.fit(folded, pipeline.tokenizer.kind, 400).tokenizer == pipeline.tokenizer


@pytest.mark.parametrize("kind", TOKENIZERS)
def test_vocabulary_excludes_tokens_of_rare_name(kind, folded):
    tokens = TextPipeline.fit([*folded, *["zyxqvob"] * 50], kind, 5000).tokenizer.vocabulary

    assert not [token for token in tokens if "yxq" in token]


@pytest.mark.parametrize("kind", TOKENIZERS)
def test_fit_accepts_three_short_names(kind):
    pipeline = TextPipeline.fit(["a", "b", "ab"], kind, 8)

    assert UNK_ID not in pipeline.encode(["zebra"]).values


@given(
    st.lists(st.from_regex("[ab]{1,4}( [ab]{1,3})?", fullmatch=True), min_size=1, max_size=8),
    st.lists(st.from_regex("▁?[ab]{1,4}", fullmatch=True), max_size=8),
)
def test_find_frequent_tokens_requires_three_names(names, tokens):
    marked = [f" {name}".replace(" ", "▁") for name in names]

    assert _find_frequent_tokens(tokens, names) == {
        token for token in tokens if sum(token in name for name in marked) >= 3
    }
