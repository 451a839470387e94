import pickle
import subprocess
import sys

import pytest

from kerasnames.training.custom.builder import Builder

SOURCE = """
import numpy as np
from helper import scaled
WIDTH, TABLE = 8, np.arange(4)
class Block:
    def call(self, x):
        return x + 1
def build(hp, vocab_size, outputs, rate=0.1):
    return Block().call(scaled(WIDTH)), TABLE, outputs in {"a", "b", "c"}
"""
HELPER = "def scaled(x):\n    return 2 * x\n"


@pytest.fixture
def make_builder(write_file):
    def make_builder(source=SOURCE, helper=HELPER, directory="first"):
        write_file(helper, f"{directory}/helper.py")
        return Builder.from_build(write_file(source, f"{directory}/model.py"), (), {})

    return make_builder


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("= 8", "= 9"),
        ("arange(4)", "arange(5)"),
        ("x + 1", "x - 1"),
        ("0.1", "0.2"),
        ("2 * x", "3 * x"),
    ],
)
def test_digest_changes_with_reachable_code_and_values(make_builder, old, new):
    changed = make_builder(SOURCE.replace(old, new), HELPER.replace(old, new), "second")

    assert changed.digest != make_builder().digest


def test_digest_ignores_comments_directory_and_process(make_builder, tmp_path):
    moved = make_builder(f"# A note\n\nUNUSED = 1{SOURCE}", directory="second")
    code = f"from {Builder.__module__} import Builder\n"
    code += "print(Builder.from_build('second/model.py', (), {}).digest)"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)

    assert make_builder().digest == moved.digest == output.strip()


def test_builder_pickles_user_modules_by_value(make_builder):
    pickled = make_builder().pickled
    del sys.modules["helper"]
    build, _ = pickle.loads(pickled)

    assert build(None, 0, 0)[0] == 17
    assert "helper" not in sys.modules
