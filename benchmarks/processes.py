"""Run a subprocess for a benchmark, and measure its wall time and peak memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from typing import Any, NamedTuple

import psutil

_POLL_INTERVAL_SECONDS = 0.1


class Measurement(NamedTuple):
    output: Any  # the text of stdout, or its parsed JSON
    seconds: float
    peak_bytes: int  # the largest resident set of the process or of any single descendant


def run_python(*arguments, python=sys.executable, environment=None):
    """Run `python` with `arguments` and extra `environment` variables. Exit if it fails."""
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        start, peak_bytes = time.monotonic(), 0
        process = subprocess.Popen(
            [python, *map(str, arguments)],
            stdout=stdout,
            stderr=stderr,
            env=os.environ | (environment or {}),
        )
        while process.poll() is None:
            with suppress(psutil.Error):
                root = psutil.Process(process.pid)
                process_tree = [root, *root.children(recursive=True)]
                peak_bytes = max(peak_bytes, *(member.memory_info().rss for member in process_tree))
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_INTERVAL_SECONDS)
        seconds = time.monotonic() - start
        if process.returncode:
            stderr.seek(0)
            sys.exit(stderr.read().decode() or f"The process exited with {process.returncode}.")
        stdout.seek(0)
        return Measurement(stdout.read().decode(), seconds, peak_bytes)


def run_python_json(*arguments):
    """Like `run_python`, but parse the output as JSON."""
    measurement = run_python(*arguments)
    return measurement._replace(output=json.loads(measurement.output))


def run_kerasnames(*arguments):
    """Run `kerasnames ARGUMENTS --json`."""
    return run_python_json("-m", "kerasnames", *arguments, "--json")
