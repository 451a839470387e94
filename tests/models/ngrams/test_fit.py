import itertools

import numpy as np
import pytest

from kerasnames.datasets.examples import Examples
from kerasnames.datasets.labelled import LabelledNames
from kerasnames.datasets.splits import Split
from kerasnames.deadline import Deadline
from kerasnames.models.branch import NameBatch
from kerasnames.models.ngrams import descent, fit, hashing
from kerasnames.models.ngrams.fit import NgramOptions, fit_ngrams
from kerasnames.models.ngrams.index import NgramIndex
from kerasnames.models.ngrams.kneser_ney import _compute_ngram_weights
from kerasnames.models.settings import Settings
from kerasnames.training.encoding import EncodedExamples
from kerasnames.training.tasks import encode_training_names


@pytest.fixture(scope="module")
def training(training_data):
    return encode_training_names(training_data.splits, training_data.get_fold(Split(), Settings()))


@pytest.fixture(scope="module")
def validation(training_data, training):
    return EncodedExamples.from_examples(
        training.text, training_data.splits.get_validation_examples(Split())
    )


def iter_ngram_hashes(word):
    text = f" {word} "
    for start in range(len(text)):
        value = hashing.FNV_OFFSET_BASIS
        for character in text[start : start + 5]:
            yield (value := hashing.extend_hashes(value, ord(character)))


def test_kneser_ney_weights_define_a_distribution_over_words():
    index = NgramIndex(["ab", "abba", "ba b", "aab", "ab", "bab"], 5)
    order_stops = np.cumsum([order.ngram_count for order in index.orders])
    weights = _compute_ngram_weights(index.orders, np.split(index.count_ngrams(), order_stops[:-1]))
    weight_by_hash = dict(zip(index.hashes.tolist(), weights, strict=True))
    words = [
        "".join(letters)
        for length in range(13)
        for letters in itertools.product("ab", repeat=length)
    ]

    log_probabilities = [
        sum(weight_by_hash.get(ngram_hash, 0) for ngram_hash in iter_ngram_hashes(word))
        for word in words
    ]

    total_probability = np.exp(log_probabilities).sum()
    assert total_probability == pytest.approx(1, abs=0.02)
    assert total_probability < 1


@pytest.mark.parametrize("is_count_based", [True, False])
def test_fit_ngrams_classifies_unseen_names(training, validation, monkeypatch, is_count_based):
    if not is_count_based:
        monkeypatch.setattr(fit, "MAX_TABLE_VALUES", 10_000)
        monkeypatch.setattr(fit, "LEARNED_TABLE_WIDTH", 8)

    result = fit_ngrams(training.examples, 0, NgramOptions.from_settings(Settings()))

    predictions = (result.compute_logits(validation.batch)[0] + training.log_prior).argmax(1)
    assert result.tables[0].rows.shape[1] == (4 if is_count_based else 8)
    assert not result.tables[0].rows[0].any()
    assert np.mean(predictions == validation.examples.targets) > 0.7


def test_merge_preserves_logits_of_mixed_tables(training, validation):
    options = NgramOptions.from_settings(Settings(ngram_mix=True, ngram_length=6))
    result = fit_ngrams(training.examples, 0, options)
    _, learned_logits = logits = result.compute_logits(validation.batch)
    scales = np.array([0.4, 0.2])

    branch, scale = result.merge(scales)

    predictions = (learned_logits + training.log_prior).argmax(1)
    assert np.mean(predictions == validation.examples.targets) > 0.7
    merged_logits = scale * branch.compute_logits(validation.batch)
    np.testing.assert_allclose(merged_logits, np.tensordot(scales, logits, 1), atol=0.05)


def test_last_word_table_distinguishes_word_order(surnames):
    pairs = list(zip(surnames["German"], surnames["Polish"], strict=False))
    names = [" ".join(pair[::direction]).lower() for direction in (1, -1) for pair in pairs]
    labels = ["german first"] * len(pairs) + ["polish first"] * len(pairs)
    examples = Examples.from_rows(LabelledNames(names, labels, np.ones(len(names)), ""))
    options = NgramOptions.from_settings(Settings(ngram_mix=True, ngram_last_word=True))
    result, batch = fit_ngrams(examples, 0, options), NameBatch(examples.names)
    main_logits, _, last_word_logits = logits = result.compute_logits(batch)
    scales = np.array([0.4, 0.2, 0.3])

    branch, scale = result.merge(scales)

    assert np.abs(main_logits).max() < 1e-3
    assert np.mean((last_word_logits[:, 0] > 0) == examples.targets) > 0.95
    merged_logits = scale * branch.compute_logits(batch)
    np.testing.assert_allclose(merged_logits, np.tensordot(scales, logits, 1), atol=0.1)


def test_gradient_descent_is_independent_of_shards_and_threads(training, monkeypatch):
    index = NgramIndex(training.examples.names, 3)
    frequencies = index.count_ngrams()
    ngram_ids = np.arange(len(frequencies))

    def fit_table(thread_count):
        monkeypatch.setattr("kerasnames.threads.get_thread_count", lambda: thread_count)
        table, _ = descent.fit_by_gradient_descent(
            index, training.examples, ngram_ids, frequencies, 8, 0, Deadline()
        )
        return table

    unsharded_table = fit_table(1)
    monkeypatch.setattr(descent, "_NAMES_PER_SHARD", 10)
    sharded_table = fit_table(1)

    assert np.abs(unsharded_table).max() > 0.01
    np.testing.assert_allclose(sharded_table, unsharded_table, atol=1e-4)
    np.testing.assert_array_equal(fit_table(3), sharded_table)
