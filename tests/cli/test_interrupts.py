"""Worker crashes and Ctrl-C. Each test injects its fault at a fixed point of a real command.

The command's stderr closes only when every worker has exited. So an orphaned worker, like a hang,
fails the test after TIMEOUT_SECONDS.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from kerasnames.bundle.store import write_assets

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

TIMEOUT_SECONDS = 120
INTERRUPTED_EXIT_CODES = (130, -signal.SIGINT)  # a shell shows both as 130
PROGRAM = """
import os, signal, sys
from multiprocessing.connection import Connection
signal.signal(signal.SIGINT, signal.default_int_handler)
from kerasnames.cli import prefetch
from kerasnames.inference.predictor import Predictor
from kerasnames.tables import streams
streams.CHUNK_BYTES = 2000
prefetch.choose_process_count = lambda input_path: 2
parent_id = os.getpid()
def press_ctrl_c(*_):
    os.killpg(parent_id, signal.SIGINT)
def kill_self(*_):
    os.kill(os.getpid(), signal.SIGKILL)
{fault}
from kerasnames.cli.main import main
main()
"""
KILL_DURING_SEND = """
send = Connection._send
def send_half(self, data):
    if os.getpid() == parent_id:
        return send(self, data)
    send(self, data[: len(data) // 2])
    kill_self()
Connection._send = send_half
"""
CTRL_C_DURING_LONG_PREDICTION = """
def predict_forever(*_, **__):
    press_ctrl_c()
    signal.pause()
Predictor.predict_columns = predict_forever
"""
CTRL_C_DURING_IMPORT = """
class Finder:
    def find_spec(self, name, *_):
        if name == "typer":
            press_ctrl_c()
sys.meta_path.insert(0, Finder())
"""
CTRL_C_IN_FINALIZER = """
import time
class Garbage:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
def prepare_forever(*_):
    Garbage()
    while True:
        time.sleep(0.01)
Predictor.prepare = prepare_forever
"""
CTRL_C_IN_SQLITE = """
import sqlite3
class Database(sqlite3.Connection):
    def set_progress_handler(self, handler, count):
        super().set_progress_handler(lambda: signal.raise_signal(signal.SIGINT), 100)
connect = sqlite3.connect
sqlite3.connect = lambda path: connect(path, factory=Database)
"""
CTRL_C_WITH_FULL_STDOUT = """
import contextlib
from kerasnames.cli import row_io
read_end, write_end = os.pipe()
os.dup2(write_end, 1)
def fill_stdout_and_press_ctrl_c(column):
    os.set_blocking(1, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(1, b"x")
    os.set_blocking(1, True)
    sys.stdout.buffer.write(b"unflushed")
    press_ctrl_c()
row_io.round_floats = fill_stdout_and_press_ctrl_c
"""


@pytest.fixture
def run_with_fault(predictor, names, tmp_path):
    write_assets(predictor.model, tmp_path / "model")
    (tmp_path / "names.csv").write_text("\n".join(["name", *names]), encoding="utf-8")
    (tmp_path / "output.csv").write_text("old")

    def run_command(fault, command="predict", output_flags=("--output", "output.csv")):
        arguments = [command, "model", "--input", "names.csv", *output_flags]
        with subprocess.Popen(
            [sys.executable, "-c", PROGRAM.format(fault=fault), *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONUNBUFFERED": ""},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                _, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise
        assert "Traceback" not in stderr
        assert (tmp_path / "output.csv").read_text() == "old"
        assert {path.name for path in tmp_path.iterdir()} == {"model", "names.csv", "output.csv"}
        return process.returncode, stderr

    return run_command


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param("os.register_at_fork(after_in_child=kill_self)", id="start"),
        pytest.param("Predictor.predict_columns = lambda *_, **__: kill_self()", id="prediction"),
        pytest.param(KILL_DURING_SEND, id="send"),
    ],
)
def test_predict_exits_2_and_keeps_old_output_if_worker_crashes(run_with_fault, fault):
    exit_code, stderr = run_with_fault(fault)
    assert exit_code == 2 and "A worker process crashed" in stderr


def test_worker_exception_is_raised_in_parent(run_with_fault):
    fault = "Predictor.predict_columns = lambda *_, **__: bytes(1 << 62)"  # raises MemoryError
    exit_code, stderr = run_with_fault(fault)
    assert exit_code == 2 and "not enough memory" in stderr


def test_workers_exit_when_parent_is_killed(run_with_fault):
    fault = "from kerasnames.cli import row_io; row_io.round_floats = kill_self"
    assert run_with_fault(fault)[0] == -signal.SIGKILL


@pytest.mark.parametrize(
    ("command", "fault"),
    [
        pytest.param("predict", "os.register_at_fork(before=press_ctrl_c)", id="before fork"),
        pytest.param("predict", "os.register_at_fork(after_in_parent=press_ctrl_c)", id="parent"),
        pytest.param("predict", "os.register_at_fork(after_in_child=press_ctrl_c)", id="child"),
        pytest.param("predict", CTRL_C_DURING_LONG_PREDICTION, id="prediction"),
        pytest.param("predict", CTRL_C_DURING_IMPORT, id="import"),
        pytest.param("predict", CTRL_C_IN_FINALIZER, id="finalizer"),
        pytest.param(
            "shares", "Predictor.predict_with_status = press_ctrl_c", id="shares prediction"
        ),
        pytest.param("shares", CTRL_C_IN_SQLITE, id="shares sort"),
    ],
)
def test_ctrl_c_ends_command_and_keeps_old_output(run_with_fault, command, fault):
    assert run_with_fault(fault, command)[0] in INTERRUPTED_EXIT_CODES


@pytest.mark.parametrize(("command", "output_format"), [("predict", "parquet"), ("shares", "csv")])
def test_ctrl_c_ends_command_whose_stdout_is_not_read(run_with_fault, command, output_format):
    exit_code, _ = run_with_fault(CTRL_C_WITH_FULL_STDOUT, command, ["--format", output_format])
    assert exit_code in INTERRUPTED_EXIT_CODES


def test_importing_cli_installs_no_interrupt_hooks():
    program = (
        "import sys, kerasnames.cli.main, kerasnames.cli.app\n"
        "assert sys.excepthook is sys.__excepthook__\n"
        "assert sys.unraisablehook is sys.__unraisablehook__"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
