"""The callback through which `train`, `tune` and `compare` report progress."""


class Listener:
    """Ignores every event. Subclass it to display them, as the command line does."""

    def note(self, message: str) -> None:
        """Receive a `message` that should stay visible, such as a warning or a score."""

    def progress(self, activity: str, share: float | None = None) -> None:
        """Receive the current `activity` and its completed fraction `share`, if that is known."""
