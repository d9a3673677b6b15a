"""What can go wrong with the company's data."""

from lib.errors import WorkshopError


class DatabaseUnusable(WorkshopError):
    """The company's database cannot be built or read."""


class NotUnderstood(WorkshopError):
    """A value names nothing in the data, or more than one thing. The message says what is valid."""
