import importlib
import subprocess
import sys

import pytest

from kerasnames.startup import block_imports


def test_block_imports_temporarily_blocks_only_unimported_modules(monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)

    with block_imports("colorsys", "pytest"):
        assert importlib.import_module("pytest") is pytest
        with pytest.raises(ImportError):
            importlib.import_module("colorsys")

    assert importlib.import_module("colorsys").rgb_to_hsv(0, 0, 0) == (0, 0, 0)


def test_exit_when_parent_exits_does_not_rely_on_getppid():
    """Simulate Windows, where `os.getppid()` is unchanged after the parent exits."""
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as parent:
        script = (
            "import os, time; from kerasnames.startup import exit_when_parent_exits\n"
            f"os.getppid = lambda: {parent.pid}\n"
            f"exit_when_parent_exits({parent.pid})\n"
            "time.sleep(1); print('alive', flush=True); time.sleep(600)"
        )
        with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as child:
            try:
                assert child.stdout.readline().strip() == b"alive"
                parent.kill()
                assert child.wait(30) == 0
            finally:
                child.kill()
