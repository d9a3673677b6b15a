"""The ways in which the sandbox says no."""

from lib.errors import WorkshopError


class QueryRefused(WorkshopError):
    """The query gave no result: it is wrong, too costly or not allowed."""


class QueryDenied(QueryRefused):
    """The query is something other than a read of the caller's tables."""
