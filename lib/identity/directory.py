"""The targets that credentials are made for, the URL of each, and the rules for names."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal
from urllib.parse import urlsplit

from lib.errors import WorkshopError
from lib.web.loopback import is_loopback
from lib.web.problems import Problem

STREAMS = "streams"
AGENT_SCOPE = "agent:call"

_NAME = re.compile(r"[a-z0-9_-]{1,64}")
_SCOPE = re.compile(r"[\w:./-]{1,64}", re.ASCII)


class BadName(WorkshopError, ValueError):
    """A name with characters that do not belong in a URL or an API key."""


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


class Scheme(StrEnum):
    """How a credential travels: in `X-API-Key`, or as an OAuth bearer in `Authorization`."""

    API_KEY = "api_key"
    OAUTH2 = "oauth2"

    @classmethod
    def _missing_(cls, value: object) -> "Scheme":
        """Also take the spellings of OpenAPI and A2A cards, such as `apiKey`."""
        for scheme in cls:
            if str(value).lower().replace("_", "").replace("-", "") == scheme.replace("_", ""):
                return scheme
        raise WorkshopError(f"{value!r:.60} is not a scheme we support. Use 'api_key' or 'oauth2'.")


@dataclass(frozen=True)
class Target:
    """One audience: an MCP server, an agent, or the streams service."""

    name: str
    kind: Literal["mcp", "agent", "streams"]
    path: str
    scheme: Scheme = Scheme.OAUTH2


class Directory:
    """Finds a target by its name or by its URL."""

    def __init__(self, base_url: str = "") -> None:
        self.base_url = base_url
        self._by_name: dict[str, Target] = {}
        self._by_path: dict[str, Target] = {}

    def add(self, target: Target) -> None:
        """Add a target, or replace an earlier version of the same one."""
        checked_name(target.name, "a server or an agent")
        for taken in filter(None, [self._by_name.get(target.name), self._by_path.get(target.path)]):
            if (taken.name, taken.path) != (target.name, target.path):
                raise WorkshopError(f"{taken.name} is already served at {taken.path}. Choose another name.")
        self._by_name[target.name] = self._by_path[target.path] = target

    def remove(self, name: str) -> Target | None:
        target = self._by_name.pop(name, None)
        if target:
            del self._by_path[target.path]
        return target

    def get(self, name: str) -> Target | None:
        return self._by_name.get(name)

    def names(self, kind: str) -> list[str]:
        return [target.name for target in list(self._by_name.values()) if target.kind == kind]

    def audience(self, name: str) -> str:
        """What a token's `aud` says: the target's URL, or its name if no stack serves it."""
        target = self.get(name)
        return self.base_url + target.path if target else name

    def at(self, resource: str) -> Target:
        """The target that an RFC 8707 resource indicator means. `localhost` is `127.0.0.1`."""
        if is_loopback(resource):
            asked, own = urlsplit(resource), urlsplit(self.base_url)
            here = asked.scheme == own.scheme and asked.netloc.endswith(f":{own.port}") and not asked.fragment
            if here and (target := self._by_path.get(asked.path.rstrip("/"))):
                return target
        reason = (
            f"The resource must be the URL of an MCP server, an agent or the streams under {self.base_url}."
        )
        raise Problem(reason, code="invalid_target")
