"""How an agent acts for the user who called it (RFC 8693). It has no rights of its own."""

from collections.abc import Iterable

from lib.errors import listing
from lib.identity.audit import AuditLog
from lib.identity.credentials import CredentialFactory
from lib.identity.grants import Scopes
from lib.identity.tokens import Credential, digest, new_secret
from lib.identity.verifier import TokenVerifier
from lib.web.problems import AccessDenied, NotAuthenticated


class Delegation:
    def __init__(self, credentials: CredentialFactory, verifier: TokenVerifier, audit: AuditLog) -> None:
        self._credentials = credentials
        self._verifier = verifier
        self._audit = audit
        self._actors: dict[str, tuple[str, frozenset[str]]] = {}

    def register_actor(self, agent_id: str, servers: Iterable[str]) -> Credential:
        """The secret with which an agent proves its name, good for exchanges towards `servers` alone.

        It keeps a user from turning their own key into a token that says an agent acted.
        """
        secret = new_secret()
        self._actors[digest(secret)] = (agent_id, frozenset(servers))
        return secret

    def exchange(
        self, received: str, actor_secret: str, server: str, scopes: Scopes | None = None
    ) -> Credential:
        """Trade what an agent received for a token of the same user, with the agent named in `act`."""
        with self._audit.refusals(server, "derive token"):
            if not (actor := self._actors.get(digest(actor_secret))):
                raise NotAuthenticated("The actor token belongs to no registered agent.")
            agent_id, servers = actor
            caller = self._verifier.verify(received, agent_id)
            if server not in servers:
                reason = f"{agent_id} was not registered to use {server}. It may use: {listing(servers)}."
                raise AccessDenied(reason, code="invalid_target").about(caller.user_id, agent_id)
        return self._credentials.issue(caller.user_id, caller.session_id, server, scopes, actor=agent_id)
