"""Run the main benchmarks that have a baseline, sequentially, and print a table of the ratios.

    python benchmarks/run.py [--only tuning prediction ...] [--seed 0] [--ethnicolr PYTHON]

It takes about an hour on two cores, and needs `fasttext-wheel`. The public datasets are downloaded
on first use. `--seed` selects their split into training and test files.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from ratios import RESULTS_PATH_VARIABLE
from tasks import TASK_READERS, write_tasks

BENCHMARKS_DIRECTORY = Path(__file__).parent


def list_commands(tasks_directory, ethnicolr_python):
    """Return the (script, *arguments) of each group of benchmarks."""
    task_directories = [tasks_directory / task_name for task_name in TASK_READERS]
    return {
        "tuning": [
            ("tuning_speed.py", tasks_directory / "name-or-word"),
            ("epoch_speed.py", tasks_directory / "surnames18" / "train.csv"),
        ],
        "accuracy": [("accuracy.py", *task_directories, "--budget", "2m")],
        "prediction": [("prediction.py", "nationality")],
        "serving": [
            ("serving.py", "surnames18"),
            ("serving.py", "surnames18", "--members", "4"),
            ("serving.py", "nana-test"),
        ],
        "commands": [("commands.py",)],
        "ethnicolr": [("ethnicolr_peer.py", ethnicolr_python)] if ethnicolr_python else [],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(list_commands(Path(), None)))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ethnicolr", metavar="PYTHON", help="an interpreter that has ethnicolr")
    options = parser.parse_args()
    failed_scripts = []
    with tempfile.TemporaryDirectory() as directory:
        write_tasks(Path(directory), options.seed)
        results_path = Path(directory, "ratios.jsonl")
        results_path.touch()
        environment = os.environ | {RESULTS_PATH_VARIABLE: str(results_path)}
        commands_by_group = list_commands(Path(directory), options.ethnicolr)
        for group in options.only or commands_by_group:
            for script, *arguments in commands_by_group[group]:
                print(f"\n{script}", flush=True)
                command = [sys.executable, BENCHMARKS_DIRECTORY / script, *arguments]
                if subprocess.run(command, env=environment).returncode:
                    failed_scripts.append(script)
        rows = list(map(json.loads, results_path.read_text("utf-8").splitlines()))
    print("\n| Benchmark | kerasnames | Baseline | Ratio, or points |\n| --- | --- | --- | --- |")
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))
    sys.exit(f"Failed: {', '.join(failed_scripts)}" if failed_scripts else 0)


if __name__ == "__main__":
    main()
