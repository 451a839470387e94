"""Run the `kerasnames` command as `python -m kerasnames`."""

from kerasnames.cli.main import main

main()
