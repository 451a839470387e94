import sys

import pytest

from kerasnames.cli.main import main


@pytest.fixture
def run_main(monkeypatch, capsys, tmp_path):
    """Return a function that runs `kerasnames` in `tmp_path`: (exit code, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("kerasnames.cli.main.suppress_library_logs", lambda: None)
    for hook_name in ("excepthook", "unraisablehook"):  # restore them after the test
        monkeypatch.setattr(sys, hook_name, getattr(sys, hook_name))

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["kerasnames", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return run_command
