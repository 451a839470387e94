"""Run the real command, and kill first its worker and then the command itself."""

import csv
import os
import subprocess
import sys
import time

import psutil

import kerasnames


def read_trials(table_path):
    if not table_path.exists():
        return []
    return list(csv.DictReader(table_path.read_text("utf-8").splitlines()))


def wait_for_trials(process, table_path, trial_count):
    deadline = time.monotonic() + 240
    while len(read_trials(table_path)) < trial_count:
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.02)


def test_tune_survives_killed_worker_and_resumes_after_kill(large_names_file, tmp_path):
    output_directory = tmp_path / "saved_models" / "tiny-names"
    table_path = output_directory / "tuning" / "trials.csv"
    flags = "--trials 12 --workers 1 --units 8 --embedding-size 8 --batch-size 32 --epochs 4"
    flags += " --members 1 --no-bidirectional --no-pretrained"
    command = [sys.executable, "-m", "kerasnames", "tune", large_names_file, *flags.split()]
    command += ["--out", output_directory]
    options = {"cwd": tmp_path, "env": os.environ | {"TMPDIR": str(tmp_path)}}
    with psutil.Popen(command, stderr=subprocess.DEVNULL, **options) as killed:
        try:
            wait_for_trials(killed, table_path, 1)
            next(child for child in killed.children() if "--pipe" in child.cmdline()).kill()
            wait_for_trials(killed, table_path, len(read_trials(table_path)) + 2)
            children = killed.children()
        finally:
            killed.kill()
    trials_before = read_trials(table_path)
    psutil.wait_procs(children, timeout=10)
    assert not [child for child in children if child.is_running() and child.status() != "zombie"]

    resumed = subprocess.run(command, capture_output=True, text=True, **options)

    trials_after = read_trials(table_path)
    assert resumed.returncode == 0, resumed.stderr
    assert len(trials_before) < 12 and all(row in trials_after for row in trials_before)
    assert sorted(int(row["trial"]) for row in trials_after) == list(range(12))
    assert {row["status"] for row in trials_after} == {"completed"}
    assert "held-out" in resumed.stdout and "Resuming from" in resumed.stderr
    assert "Kept the " in resumed.stdout
    assert "kerasnames predict" in resumed.stderr
    assert not any(noise in resumed.stderr for noise in ("WARNING", "Warning", "oneDNN", "I0000"))
    assert (output_directory / "1" / "saved_model.pb").exists()
    assert (output_directory.parent / "models.config").exists()
    assert kerasnames.load(output_directory).predict(["Kowalski"]).tolist() == ["Polish"]
