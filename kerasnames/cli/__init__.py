"""The command line: one thin module per command. `main.main` is the entry point."""
