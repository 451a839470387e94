"""Report the memory use of a tuning job with many small trials, to reveal leaks.

python benchmarks/long_job.py [--trials 500]
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import psutil

import kerasnames
from kerasnames.training.listener import Listener

TINY_SETTINGS: dict[str, Any] = {
    "units": 8,
    "epochs": 3,
    "batch_size": 256,
    "bidirectional": False,
    "members": 1,
}
REPORT_COUNT = 5


class MemoryReporter(Listener):
    """Prints the resident memory of each process after every `trial_interval` trials."""

    def __init__(self, output_directory, trial_interval):
        self.output_directory = output_directory
        self.trial_interval = trial_interval
        self.next_report_count = trial_interval

    def progress(self, activity, share=None):
        trial_count = self._count_job_files("trials/*.json")
        if trial_count < self.next_report_count:
            return
        self.next_report_count += self.trial_interval
        processes = [psutil.Process(), *psutil.Process().children()]
        driver, *workers = (f"{process.memory_info().rss / 1e6:.0f} MB" for process in processes)
        print(
            f"{trial_count} trials: driver {driver}, workers {', '.join(workers)}, "
            f"{self._count_job_files('checkpoints/*')} checkpoints"
        )

    def _count_job_files(self, pattern):
        return len(list(self.output_directory.glob(f"tuning/jobs/*/{pattern}")))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    trial_count = parser.parse_args().trials
    with tempfile.TemporaryDirectory() as directory:
        reporter = MemoryReporter(Path(directory), max(1, trial_count // REPORT_COUNT))
        kerasnames.tune(
            out=directory,
            strategy="hyperband",
            trials=trial_count,
            listener=reporter,
            **TINY_SETTINGS,
        )


if __name__ == "__main__":
    main()
