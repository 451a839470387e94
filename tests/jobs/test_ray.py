import importlib.util
import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import kerasnames
from kerasnames.jobs.workers import build_worker_environment

# A network namespace with only loopback, brought up through SIOCSIFFLAGS; then the script.
ISOLATED = ["unshare", "--map-root-user", "--net", sys.executable, "-c"]
LOOPBACK = (
    "import fcntl, os, socket, struct, sys;"
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 0x41));"
    "sys.argv[1:] and os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
)


def can_isolate():
    try:
        return subprocess.run([*ISOLATED, LOOPBACK], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


@pytest.mark.service
@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the extra ray")
def test_tune_survives_loss_of_ray_node(large_names_file, tmp_path):
    if not can_isolate():
        pytest.skip("needs a network namespace (unshare)")
    script = Path(__file__).with_name("ray_cluster.py")
    ray_variables = {
        "RAY_health_check_period_ms": "200",
        "RAY_health_check_initial_delay_ms": "0",
        "RAY_worker_niceness": "0",  # the default of 15 starves the actors while other tests run
        "RAY_USAGE_STATS_ENABLED": "0",
        "HOME": str(tmp_path),  # Ray writes its token in the home directory
    }
    result = subprocess.run(
        [*ISOLATED, LOOPBACK, script, large_names_file, tmp_path],
        env=os.environ | ray_variables,
        capture_output=True,
        text=True,
        timeout=300,
    )

    assert result.returncode == 0, result.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    assert "Install the same version of kerasnames on every node" in report["unknown_task"]
    assert any("2 workers" in note for note in report["notes"])
    assert report["killed_after"] < 10
    assert report["statuses"] == ["completed"] * 10
    assert kerasnames.load(tmp_path).predict(["Kowalski"]).tolist() == ["Polish"]


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the extra ray")
def test_tune_refuses_ray_address_without_listener(names_file, tmp_path):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        with pytest.raises(kerasnames.InputError, match="Cannot join a Ray cluster"):
            kerasnames.tune(
                names_file, out=tmp_path, ray=f"127.0.0.1:{unused_socket.getsockname()[1]}"
            )


def test_tune_refuses_ray_without_authentication(names_file, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(__version__="2.60.1"))
    with pytest.raises(kerasnames.InputError, match=r"without authentication.*2\.61"):
        kerasnames.tune(names_file, out=tmp_path, ray="auto")


@pytest.mark.parametrize(("srun", "exit_status"), [("true", 1), ('shift 11; "$@"', 0)])
def test_slurm_script_fails_unless_tuning_ran(tmp_path, srun, exit_status):
    """Ray's symmetric-run exits 0 even when it never starts the command."""
    (tmp_path / ".ray").mkdir()
    for name, script in {"srun": srun, "ray": "", "scontrol": "echo a", "kerasnames": ""}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    slurm = dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_JOB_ID", "SLURM_CPUS_PER_TASK"), "1")
    environment = slurm | {"HOME": str(tmp_path), "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    script = Path(__file__).parents[2] / "tuning" / "slurm.sh"

    assert subprocess.run(["bash", script, "names.csv"], env=environment).returncode == exit_status


def test_workers_grow_gpu_memory_unless_user_overrides(monkeypatch):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    monkeypatch.setenv("TF_FORCE_GPU_ALLOW_GROWTH", "false")

    assert build_worker_environment(1)["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
    assert build_worker_environment(1)["TF_FORCE_GPU_ALLOW_GROWTH"] == "false"
