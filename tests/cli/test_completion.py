import os
import subprocess
import sys

import pytest

from kerasnames.tuning import STRATEGIES

PROGRAM = (
    "import atexit, sys; from kerasnames.cli.main import main;"
    "slow_imports = {'tensorflow', 'keras', 'jax', 'pandas', 'scipy', 'sklearn'};"
    "atexit.register(lambda: print(*slow_imports & set(sys.modules)));"
    "main()"
)


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("t", ["tune", "train"]),
        ("tune --stra", ["--strategy"]),
        ("tune --strategy ", list(STRATEGIES)),
        ("train --optimizer adam", ["adam", "adamw", "adamax"]),
        ("train --from nat", ["nationality"]),
        ("predict o", ["origin"]),
        ("predict origin --format t", ["table", "tsv"]),
        ("predict saved", []),
    ],
)
def test_bash_completion_lists_commands_flags_and_values_without_slow_imports(
    command_line, expected
):
    completion_environment = {
        "_KERASNAMES_COMPLETE": "complete_bash",
        "COMP_WORDS": f"kerasnames {command_line}",
        "COMP_CWORD": str(len(command_line.split(" "))),
    }
    stdout = subprocess.check_output(
        [sys.executable, "-c", PROGRAM], env=os.environ | completion_environment, text=True
    )

    assert stdout.split() == expected
