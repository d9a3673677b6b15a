"""The base of every failure that the workshop expects and can explain."""


class WorkshopError(Exception):
    """A failure whose message says what went wrong and what to do about it."""

    def _render_traceback_(self) -> list[str]:
        """Have IPython show the message alone: a traceback would bury it."""
        return [f"{type(self).__name__}: {self}"]
