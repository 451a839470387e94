"""Check kerasnames on this machine's GPU: run the GPU tests, time three commands, write a report.

    python benchmarks/gpu_check.py [--report gpu-report.md] [--only tests grid train search]

KERAS_BACKEND selects the backend. The data is downloaded, or read from KERASNAMES_DATA. To
rehearse on a CPU, pass --rehearse, which runs each command on a few built-in names.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

ROOT_DIRECTORY = Path(__file__).resolve().parents[1]
GRID_OPTIONS = ("--space", ROOT_DIRECTORY / "tuning" / "classic-grid.toml", "--strategy", "grid")
# The arguments of each command, and its target.
COMMANDS = {
    "grid": (("tune", "name-or-word", *GRID_OPTIONS, "--folds", 3), "50 s"),
    "train": (("train", "nana-train"), "40 s"),
    "search": (("tune", "surnames18", "--budget", "75s"), "60% busy"),
}
REHEARSAL_DATA = ROOT_DIRECTORY / "data" / "surnames.csv"
REHEARSAL_OPTIONS = ("--epochs", 1, "--units", 8, "--members", 1)
TEST_COMMAND = ("-m", "pytest", "-m", "gpu", "-q", "-p", "no:cacheprovider", "tests/training")


@contextmanager
def sample_gpu_utilisation():
    """Yield a list that holds nvidia-smi's percentages for the block, once the block has ended."""
    percentages = []
    if not shutil.which("nvidia-smi"):
        yield percentages
        return
    query = "nvidia-smi --query-gpu=utilization.gpu --format=csv,noheader,nounits -i 0 -lms 250"
    with subprocess.Popen(query.split(), stdout=subprocess.PIPE, text=True) as sampler:
        try:
            yield percentages
        finally:
            sampler.terminate()
            percentages += [int(line) for line in sampler.stdout if line.strip().isdigit()]


def run_gpu_tests():
    """Return whether any GPU test ran and none failed, and pytest's summary line."""
    command = [sys.executable, *TEST_COMMAND]
    result = subprocess.run(command, cwd=ROOT_DIRECTORY, stdout=subprocess.PIPE, text=True)
    print(result.stdout, file=sys.stderr)
    summary = result.stdout.strip().rpartition("\n")[2]
    return result.returncode == 0 and "passed" in summary, summary


def time_command(arguments):
    """Return whether `kerasnames ARGUMENTS` succeeded on a GPU, and its cells in the report."""
    with tempfile.TemporaryDirectory() as directory, sample_gpu_utilisation() as percentages:
        command = [sys.executable, "-m", "kerasnames", *arguments, "--out", directory, "--json"]
        start_time = time.monotonic()
        process = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True)
        seconds = time.monotonic() - start_time
    cells = [f"{seconds:.0f} s", f"{statistics.mean(percentages):.0f}%" if percentages else "–"]
    if process.returncode:
        return False, [*cells, f"Failed with exit status {process.returncode}"]
    result = json.loads(process.stdout)
    details = [result["device"]]
    if "trials" in result:
        details.append(f"{result['trials']:,} trials")
    if result["scores"]:
        details.append(f"held-out accuracy {result['scores']['accuracy']:.1%}")
    return "GPU" in result["device"], [*cells, "; ".join(details)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"))
    steps = ["tests", *COMMANDS]
    parser.add_argument("--only", nargs="+", choices=steps, default=steps)
    parser.add_argument("--grid-data", help="a table to use for the grid, in place of name-or-word")
    parser.add_argument("--rehearse", action="store_true")
    options = parser.parse_args()

    lines = [f"# GPU check on {os.environ.get('KERAS_BACKEND', 'tensorflow')}", ""]
    outcomes = []
    if "tests" in options.only:
        has_passed, summary = run_gpu_tests()
        outcomes.append(has_passed)
        lines += [f"GPU tests: {summary}", ""]
    lines += ["| Command | Target | Time | GPU busy | Result |", "| --- " * 5 + "|"]
    for name, ((command, data, *flags), target) in COMMANDS.items():
        if name not in options.only:
            continue
        if name == "grid":
            data = options.grid_data or data
        if options.rehearse:
            trial_limit = ("--trials", 2) if command == "tune" else ()
            data, flags = REHEARSAL_DATA, (*flags, *REHEARSAL_OPTIONS, *trial_limit)
        else:  # download the data now, so that the download is not timed
            script = (
                f"from kerasnames.datasets.sources import read_labelled; read_labelled({data!r})"
            )
            subprocess.run([sys.executable, "-c", script], check=True)
        has_passed, cells = time_command((command, data, *flags))
        outcomes.append(has_passed)
        lines.append(f"| {' | '.join([name, target, *cells])} |")
    report = "\n".join(lines) + "\n"
    options.report.write_text(report, "utf-8")
    print(report)
    if not all(outcomes) and not options.rehearse:
        sys.exit("At least one step failed, or did not run on a GPU.")


if __name__ == "__main__":
    main()
