from dataclasses import fields

import pytest

from kerasnames.models.settings import Settings


def test_settings_field_names_are_the_public_keys():
    """Flags, search spaces, stored models and job identities all use these names."""
    expected = {
        *("tokenizer", "vocab_size", "resegment", "ascii"),
        *("embedding_size", "cell", "units", "layers", "bidirectional", "pooling", "members"),
        *("ngrams", "ngram_length", "ngram_mix", "ngram_last_word", "max_ngrams"),
        *("dropout", "token_dropout", "optimizer", "learning_rate", "weight_decay", "schedule"),
        *("batch_size", "epochs", "patience", "balance", "pretrained", "hyperparameters"),
    }

    assert {field.name for field in fields(Settings)} == expected
    assert Settings().to_json().keys() == expected - {"hyperparameters"}


@pytest.mark.parametrize(
    ("tokenizer", "resegment", "expected"),
    [("bpe", True, True), ("bpe", False, False), ("unigram", True, False), ("char", True, False)],
)
def test_is_resegmented_requires_bpe(tokenizer, resegment, expected):
    assert Settings(tokenizer=tokenizer, resegment=resegment).is_resegmented is expected
