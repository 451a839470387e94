"""The command line's output streams: results go to stdout, progress and notes to stderr.

Rich's markup and emoji codes are disabled, so a name such as `[bold]` or `:cat:` prints literally.
"""

import json
from typing import Any

from rich.console import Console

stdout_console = Console(markup=False, emoji=False, highlight=False)
stderr_console = Console(markup=False, emoji=False, highlight=False, stderr=True)


def print_note(message: str) -> None:
    """Print `message` to stderr, without wrapping it."""
    stderr_console.print(message, soft_wrap=True)


def print_json(result: Any) -> None:
    """Print `result` to stdout as indented JSON. NaN raises ValueError."""
    print(json.dumps(result, indent=2, allow_nan=False))
