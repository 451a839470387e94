from pathlib import Path

import pytest

from kerasnames.deadline import parse_duration
from kerasnames.errors import InputError
from kerasnames.models.settings import Settings
from kerasnames.tuning.space import Space

SPACES_DIRECTORY = Path(__file__).parents[2] / "tuning"


def read_space(tmp_path, text, **overrides):
    (tmp_path / "space.toml").write_bytes(text.encode())
    return Space.from_definition(tmp_path / "space.toml", overrides)


def test_space_normalises_values_lists_and_ranges(tmp_path):
    text = '\ufeffOptimizer = ["Adam", "SGD"]\r\nbatch-size = [32]\r\n'
    text += "units = {min = 8, max = 128, log = true}\r\ndropout = [0, 0.5]"
    space = read_space(tmp_path, text, dropout=0.1)

    assert space.fixed_values == {"batch_size": 32, "dropout": 0.1}
    assert space.get_grid() == {"optimizer": ["adam", "sgd"], "units": [8, 16, 32, 64, 128]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("drop_out = 0.1", "Did you mean dropout"),
        ("dropout = [0.1, 2]", "dropout must be a number from 0 to 0.95; received 2"),
        ("dropout = nan", "dropout must be .*; received nan"),
        ("units = 1.5", "units must be an integer"),
        ("units = []", "empty list"),
        ("units = {min = 9, max = 3}", "min no higher than max"),
        ("dropout = {min = 0, max = 0.3, log = true}", "min above 0"),
        ('cell = {min = "a", max = "b"}', "A range requires a numeric setting"),
        ("balance = [true, false]", "cannot be searched"),
        ("", "has no settings"),
        ("optimizer = adam", "is not TOML"),
        pytest.param("units = " + "9" * 5000, "is not TOML", id="huge integer"),
        pytest.param("units = " + "[" * 5000, "is not TOML", id="deeply nested lists"),
    ],
)
def test_space_rejects_invalid_entry(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_space(tmp_path, text)


@pytest.mark.parametrize(
    ("name", "size"), [("classic", 96), ("classic-grid", 576), ("wide", float("inf"))]
)
def test_example_space_has_expected_size(name, size):
    assert Space.from_definition(SPACES_DIRECTORY / f"{name}.toml", {}).size == size


def test_default_learning_rate_depends_on_optimizer():
    assert (
        Settings.from_dict({"optimizer": "adadelta"}).learning_rate
        > 50 * Settings.from_dict({}).learning_rate
    )
    assert Space.from_definition(None, {"optimizer": "sgd"}).entries["learning_rate"]["min"] > 0.01


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("90s", 90), ("1.5 Min", 90), ("1h30m", 5400), (2, 2)]
)
def test_parse_duration_accepts_valid_budget(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "0", "-5m", "soon", "1h30", "5 months", "1,5m", "500ms", "9" * 400]
)
def test_parse_duration_rejects_invalid_budget(text):
    with pytest.raises(InputError, match="90s, 10m"):
        parse_duration(text)


def test_widen_extends_default_space_with_budget_and_keeps_fixed_values():
    defaults = Settings(tokenizer="bpe", vocab_size=16_000, embedding_size=32, units=64, epochs=2)
    narrow, wide = (
        Space.from_definition(None, {"units": 64}).widen(defaults, fit_count)
        for fit_count in (5, 500)
    )

    assert (
        {"optimizer", "dropout", "embedding_size"}
        <= set(narrow.searched_entries)
        < set(wide.searched_entries)
    )
    assert "tokenizer" in set(wide.searched_entries) - set(narrow.searched_entries)
    assert wide.fixed_values == {"units": 64}
    assert all(
        getattr(defaults, name) in wide.searched_entries[name] for name in ("epochs", "vocab_size")
    )
