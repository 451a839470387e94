"""The exception for errors that the user can correct."""


class InputError(ValueError):
    """Invalid data, settings or model files. The message names the cause and the fix.

    The command line prints it without a traceback and exits with status 2.
    """


def check_positive_integer(parameter: str, value: int | None) -> None:
    """Raise InputError unless `value` is None or at least 1."""
    if value is not None and value < 1:
        raise InputError(f"{parameter} must be an integer of at least 1; received {value}.")
