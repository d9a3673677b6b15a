"""What may name a user, a target, a project or a scope."""

import re
from collections.abc import Iterable

from lib.errors import WorkshopError

_NAME = re.compile(r"[a-z0-9_-]{1,64}")
_SCOPE = re.compile(r"[\w:./-]{1,64}", re.ASCII)


class BadName(WorkshopError, ValueError):
    """Names end up in URLs and API keys, so they are kept plain."""


def checked_name(name: str, kind: str) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise BadName(f"{name!r:.80} cannot name {kind}. Use up to 64 of a-z, 0-9, _ and -.")
    return name


def checked_scopes(scopes: str | Iterable[str]) -> frozenset[str]:
    """Take one scope, several separated by spaces, or a collection."""
    found = frozenset(scopes.split() if isinstance(scopes, str) else scopes)
    for scope in found:
        if not isinstance(scope, str) or not _SCOPE.fullmatch(scope):
            raise BadName(f"{scope!r:.80} cannot name a scope. Write it like 'revenue:read'.")
    return found
