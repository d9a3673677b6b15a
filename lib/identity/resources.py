"""Outside services that trust our tokens: an MCP server or an agent on another port or in another process.

Such a service gets tokens for its own URL, and checks them against the published key. Registering gives it
a secret too, with which it asks whether a token still holds, and exchanges its caller's token.
"""

import json
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import HttpUrl, ValidationError

from lib.errors import WorkshopError, listing
from lib.identity.caller import Caller
from lib.identity.credentials import CredentialFactory
from lib.identity.delegation import Delegation
from lib.identity.directory import Directory, Target
from lib.identity.grants import GrantRegistry, Scopes
from lib.identity.provider import IdentityProvider
from lib.identity.tokens import Credential, digest, new_secret
from lib.identity.verifier import TokenVerifier
from lib.web.loopback import is_loopback
from lib.web.problems import NotAuthenticated, Refused

MAX_RESOURCES = 1000
SHORTEST_SECRET = 16

SCHEMA = """
CREATE TABLE IF NOT EXISTS resources (
    name TEXT PRIMARY KEY, kind TEXT NOT NULL, url TEXT NOT NULL, servers TEXT NOT NULL,
    secret_digest TEXT NOT NULL
) WITHOUT ROWID;
"""

Kind = Literal["mcp", "agent"]


@dataclass(frozen=True)
class Resource:
    """What a registered service needs in its settings."""

    name: str
    url: str
    issuer: str
    client_id: str
    client_secret: Credential


@dataclass(frozen=True)
class _Secrets:
    client_digest: str
    actor: Credential


class Resources:
    """The registered services. The stack's own verifier and delegation serve them, each under its own URL."""

    def __init__(
        self,
        provider: IdentityProvider,
        grants: GrantRegistry,
        credentials: CredentialFactory,
        directory: Directory,
    ) -> None:
        self._provider = provider
        self._credentials = credentials
        self._directory = directory
        self._outside = Directory()
        self._verifier = TokenVerifier(provider, grants, self._outside)
        self._delegation = Delegation(credentials, self._verifier, provider.audit)
        self._secrets: dict[str, _Secrets] = {}
        provider.database.create(SCHEMA)
        for name, kind, url, servers, secret_digest in provider.database.all("SELECT * FROM resources"):
            target = Target(name, kind, url=url)
            directory.add(target)
            self._admit(target, json.loads(servers), secret_digest)

    def register(
        self,
        name: str,
        url: str,
        *,
        kind: Kind = "mcp",
        servers: Iterable[str] = (),
        secret: str | None = None,
        fronted: bool = False,
    ) -> Resource:
        """Register a service, in place of an earlier one of its name. Users still need a grant on it.

        It may exchange its callers' tokens towards `servers` alone. A `fronted` service is reached only
        through what the stack serves under the same name, and is not kept over a restart.
        """
        target = Target(name, kind, url=url)
        servers = [servers] if isinstance(servers, str) else list(servers)
        secret = new_secret() if secret is None else Credential(secret)
        self._check(target, servers, secret)
        if not fronted:
            self._directory.check(target)
            row = [name, kind, url, json.dumps(servers), digest(secret)]
            self._provider.database.execute("INSERT OR REPLACE INTO resources VALUES (?, ?, ?, ?, ?)", row)
            self._directory.add(target)
        self._admit(target, servers, digest(secret))
        return Resource(name, url, self._directory.base_url, name, secret)

    def remove(self, name: str) -> None:
        """Stop making and confirming tokens for a service. Removing it twice is harmless."""
        self._provider.database.execute("DELETE FROM resources WHERE name = ?", [name])
        self._secrets.pop(name, None)
        self._outside.remove(name, outside=True)
        self._directory.remove(name, outside=True)

    def token_for(self, caller: Caller) -> Credential:
        """Make the token that a fronted service gets in place of its caller's own credential."""
        target = self._outside.require(caller.target, "mcp", "agent")
        return self._credentials.issue(
            caller.user_id, caller.session_id, target.name, caller.scopes, actor=caller.actor, aud=target.url
        )

    def authenticate(self, name: str, secret: str) -> None:
        known = self._secrets.get(name)
        if not known or not secrets.compare_digest(known.client_digest, digest(secret)):
            raise NotAuthenticated(
                "Wrong client id or secret. Send those that registering the service gave.",
                code="invalid_client",
            )

    def name_of(self, secret: str) -> str | None:
        """The service whose secret this is."""
        wanted = digest(secret)
        for name, known in list(self._secrets.items()):
            if known.client_digest == wanted:
                return name
        return None

    def introspect(self, name: str, token: str) -> dict[str, Any]:
        """Tell an authenticated service what one of its own tokens is worth now (RFC 7662).

        Why a token is inactive goes to the audit log only: it may be another service's.
        """
        audit = self._provider.audit
        try:
            with audit.refusals(name, "introspect"):
                caller = self._verifier.verify(token, name)
        except Refused:
            return {"active": False}
        audit.allow(caller, "introspect", f"Holds {listing(caller.scopes)}.")
        _, claims = self._provider.key.read(token)
        return {**claims, "active": True, "token_type": "Bearer", "scope": " ".join(sorted(caller.scopes))}

    def exchange(self, name: str, received: str, server: str, scopes: Scopes | None = None) -> Credential:
        """Trade the token that an authenticated service received for one of the same user for `server`."""
        return self._delegation.exchange(received, self._secrets[name].actor, server, scopes)

    def _admit(self, target: Target, servers: list[str], secret_digest: str) -> None:
        self._outside.add(target)
        self._secrets[target.name] = _Secrets(
            secret_digest, self._delegation.register_actor(target.name, servers)
        )

    def _check(self, target: Target, servers: list[str], secret: str) -> None:
        if target.kind not in ("mcp", "agent"):
            raise WorkshopError(f"{target.kind!r:.40} is no kind of service. Use 'mcp' or 'agent'.")
        if not _is_safe_for_tokens(target.url):
            raise WorkshopError(
                f"{target.url!r:.80} cannot be a service's URL. Use https, or http on this machine, as in "
                "http://127.0.0.1:9001/mcp, with no password, query or fragment."
            )
        if self._directory.is_own(target.url):
            raise WorkshopError(f"{target.url} is the stack's own port. Give the outside service's URL.")
        if len(secret) < SHORTEST_SECRET or self.name_of(secret) not in (None, target.name):
            raise WorkshopError(f"A service needs its own secret, of {SHORTEST_SECRET} characters or more.")
        if len(self._secrets) >= MAX_RESOURCES and target.name not in self._secrets:
            raise WorkshopError(f"{MAX_RESOURCES:,} services are registered, which is the limit. Remove one.")
        self._outside.check(target)
        for server in servers:
            self._directory.require(server, "mcp", "agent")


def _is_safe_for_tokens(url: str) -> bool:
    try:
        parts = HttpUrl(url)
    except ValidationError:
        return False
    is_plain = url.startswith(f"{parts.scheme}://") and url.isascii() and url.isprintable()
    if not is_plain or parts.username or parts.password or any(mark in url for mark in " ?#\\"):
        return False
    return parts.scheme == "https" or is_loopback(url)
