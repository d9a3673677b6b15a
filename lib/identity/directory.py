"""The targets that credentials are made for, the URL of each, and the rules for names."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal
from urllib.parse import urlsplit

from lib.errors import WorkshopError, listing
from lib.web.loopback import is_loopback
from lib.web.problems import Problem

STREAMS = "streams"
AGENT_SCOPE = "agent:call"
KIND_WORDS = {"mcp": "MCP server", "agent": "agent", "streams": "streams service"}

_NAME = re.compile(r"[a-z0-9_-]{1,64}")
_USER_ID = re.compile(r"[a-z0-9_-]{1,64}|[a-z0-9_.+-]{1,64}@[a-z0-9.-]{1,189}")
_SCOPE = re.compile(r"[\w:./-]{1,64}", re.ASCII)


class BadName(WorkshopError, ValueError):
    """A name with characters that do not belong in a URL or an API key."""


def checked_name(name: str, kind: str) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise BadName(f"{name!r:.80} cannot name {kind}. Use up to 64 of a-z, 0-9, _ and -.")
    return name


def checked_user_id(user_id: str) -> str:
    if not isinstance(user_id, str) or not _USER_ID.fullmatch(user_id):
        raise BadName(
            f"{user_id!r:.80} cannot name a user. Use a-z, 0-9, _ and -, or an email address in lower case."
        )
    return user_id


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
    """One audience: an MCP server, an agent, or the streams service.

    What the stack serves has a `path`. An outside service has a `url` in its place.
    """

    name: str
    kind: Literal["mcp", "agent", "streams"]
    path: str = ""
    scheme: Scheme = Scheme.OAUTH2
    url: str = ""
    # The scopes that it is known to ask for, by which a mistyped grant is noticed.
    scopes: Callable[[], Iterable[str]] = field(default=tuple, repr=False, compare=False)

    @property
    def location(self) -> str:
        return self.path or self.url.rstrip("/")


class Directory:
    """Finds a target by its name or by its URL."""

    def __init__(self, base_url: str = "") -> None:
        self.base_url = base_url
        self._by_name: dict[str, Target] = {}
        self._by_location: dict[str, Target] = {}

    def add(self, target: Target) -> None:
        """Add a target, in place of an earlier version of it or of an outside service of its name."""
        self.check(target)
        self.remove(target.name, outside=True)
        self._by_name[target.name] = self._by_location[target.location] = target

    def check(self, target: Target) -> None:
        """Raise if `target` cannot be added."""
        checked_name(target.name, "a server or an agent")
        same_name, same_place = self.get(target.name), self._by_location.get(target.location)
        if same_name and same_name.path and same_name.path != target.path:
            raise WorkshopError(f"{target.name} is already served at {same_name.path}. Choose another name.")
        if same_place and same_place.name != target.name:
            remedy = "Choose another name" if target.path else "Remove it, or choose another URL"
            raise WorkshopError(f"{same_place.name} is already served at {target.location}. {remedy}.")

    def remove(self, name: str, *, outside: bool = False) -> Target | None:
        """Remove a target that the stack serves; or, with `outside`, an outside service."""
        target = self.get(name)
        if not target or bool(target.url) != outside:
            return None
        del self._by_name[name], self._by_location[target.location]
        return target

    def get(self, name: str) -> Target | None:
        return self._by_name.get(name)

    def require(self, name: str, *kinds: str) -> Target:
        """Like `get`, but a name that is no target of these kinds is an error that lists the valid ones."""
        target = self.get(name)
        if not target or target.kind not in kinds:
            what = " or ".join(KIND_WORDS[kind] for kind in kinds)
            raise WorkshopError(f"{name!r:.80} is no {what}. There is: {listing(self.all_names(*kinds))}.")
        return target

    def names(self, kind: str) -> list[str]:
        """The targets of one kind that the stack itself serves."""
        return [each.name for each in list(self._by_name.values()) if each.kind == kind and each.path]

    def all_names(self, *kinds: str) -> list[str]:
        """The targets of these kinds, outside services included."""
        return [each.name for each in list(self._by_name.values()) if each.kind in kinds]

    def audience(self, name: str) -> str:
        """What a token's `aud` says: the target's URL, or its name if no stack knows it."""
        target = self.get(name)
        if not target:
            return name
        return target.url or self.base_url + target.path

    def is_own(self, url: str) -> bool:
        """Whether `url` is on the stack's own port. `localhost` is `127.0.0.1`."""
        if not is_loopback(url):
            return False
        asked, own = urlsplit(url), urlsplit(self.base_url)
        return asked.scheme == own.scheme and asked.netloc.endswith(f":{own.port}")

    def at(self, resource: str) -> Target:
        """The target that an RFC 8707 resource indicator means."""
        target = None
        if self.is_own(resource) and "#" not in resource:
            target = self._by_location.get(urlsplit(resource).path.rstrip("/"))
        elif resource.startswith(("http://", "https://")):
            target = self._by_location.get(resource.rstrip("/"))
        if not target:
            raise Problem(
                "The resource must be the URL of an MCP server, an agent or the streams under "
                f"{self.base_url}, or of a registered outside service.",
                code="invalid_target",
            )
        return target
