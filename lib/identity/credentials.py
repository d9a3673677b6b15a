"""The credential factory: from one session, a credential for each target."""

import re
import secrets
from dataclasses import dataclass
from typing import Any

from lib.errors import WorkshopError, listing
from lib.identity.caller import require_same_user
from lib.identity.directory import STREAMS, Directory, Scheme, checked_scopes
from lib.identity.grants import GrantRegistry, Scopes
from lib.identity.provider import IdentityProvider
from lib.identity.tokens import AgentSecrets, Credential, SessionToken, new_secret
from lib.identity.verifier import ACCESS_KIND
from lib.web.problems import AccessDenied, NotAuthenticated

TOKEN_SECONDS = 600


@dataclass(frozen=True)
class A2ACredentials:
    """An `api_key`, or a `client_id` and `client_secret` to trade for a token. Both die with the session."""

    agent_id: str
    scheme: Scheme
    api_key: Credential | None = None
    client_id: str | None = None
    client_secret: Credential | None = None


class CredentialFactory:
    def __init__(
        self, provider: IdentityProvider, grants: GrantRegistry, directory: Directory | None = None
    ) -> None:
        self._provider = provider
        self._grants = grants
        self._directory = directory or Directory()
        self._secrets = AgentSecrets(provider.database)

    def derive_mcp_token(
        self, session: SessionToken | str, server_name: str, scopes: Scopes | None = None
    ) -> Credential:
        """A bearer for one MCP server, with all the user's scopes there or only the ones named."""
        return self.derive_token(session, server_name, scopes)

    def derive_streams_token(self, session: SessionToken | str, scopes: Scopes | None = None) -> Credential:
        return self.derive_token(session, STREAMS, scopes)

    def derive_token(
        self, session: SessionToken | str, target: str, scopes: Scopes | None = None
    ) -> Credential:
        with self._provider.audit.refusals(target, "derive token"):
            session = self._provider.verify(session)
        require_same_user(session.user_id, target)
        return self.issue(session.user_id, session.session_id, target, scopes)

    def derive_a2a_credentials(
        self, session: SessionToken | str, agent_id: str, scheme: Scheme | str | None = None
    ) -> A2ACredentials:
        """Credentials for one agent. Without `scheme`, in the one that its card asks for."""
        with self._provider.audit.refusals(agent_id, "derive credentials"):
            session = self._provider.verify(session)
            self._grants.require(session.user_id, agent_id)
        require_same_user(session.user_id, agent_id)
        scheme = self._scheme_of(agent_id, scheme)
        self._provider.audit.record(
            True, session.user_id, agent_id, "derive credentials", f"Granted; {scheme}."
        )
        # Only for a person to read. An email address's dots would hide the key's shape from `redact`.
        readable_user = re.sub(r"[.@+]", "_", session.user_id)
        holder, secret = f"{readable_user}.{agent_id}", new_secret()
        if scheme is Scheme.API_KEY:
            api_key = Credential(f"sk.{holder}.{secret}")
            self._secrets.keep(scheme, api_key, session, agent_id)
            return A2ACredentials(agent_id, scheme, api_key=api_key)
        self._secrets.keep(scheme, f"{holder}:{secret}", session, agent_id)
        return A2ACredentials(agent_id, scheme, client_id=holder, client_secret=secret)

    def token_for_client(
        self, client_id: str, client_secret: str, scopes: Scopes | None = None
    ) -> Credential:
        """OAuth's client credentials grant: trade what `derive_a2a_credentials` gave for a bearer."""
        with self._provider.audit.refusals("identity", "client credentials"):
            if not (holder := self._secrets.holder(Scheme.OAUTH2, f"{client_id}:{client_secret}")):
                raise NotAuthenticated("Wrong client id or secret.", code="invalid_client")
        return self.issue(*holder, scopes, client_id=client_id)

    def issue(
        self,
        user_id: str,
        session_id: str,
        target: str,
        scopes: Scopes | None = None,
        *,
        actor: str | None = None,
        **more_claims: Any,
    ) -> Credential:
        """Sign a token for a user who has proved who they are. It has one audience and a short life."""
        with self._provider.audit.refusals(target, "derive token"):
            session_ends = self._provider.require_open(session_id, user_id)
            try:
                scope = " ".join(sorted(self._within_grants(user_id, target, scopes)))
            except AccessDenied as denial:
                raise denial.about(user_id, actor) from None
        self._provider.audit.record(True, user_id, target, "derive token", f"Granted {scope}.", actor)
        now = int(self._provider.clock())
        claims = {
            "iss": self._directory.base_url or "extensible-agents",
            "sub": user_id,
            "aud": self._directory.audience(target),
            "scope": scope,
            "sid": session_id,
            "jti": secrets.token_hex(8),
            "iat": now,
            "exp": min(now + TOKEN_SECONDS, session_ends),
        }
        if actor:
            claims["act"] = {"sub": actor}
        return self._provider.key.sign(ACCESS_KIND, claims | more_claims)

    def _within_grants(self, user_id: str, target: str, scopes: Scopes | None) -> frozenset[str]:
        granted = self._grants.require(user_id, target)
        wanted = granted if scopes is None else checked_scopes(scopes)
        if not wanted or not wanted <= granted:
            asked = f"{user_id} asked for {listing(wanted - granted)} on {target}."
            raise AccessDenied(f"{asked} The grants cover: {listing(granted)}.", code="invalid_scope")
        return wanted

    def _scheme_of(self, agent_id: str, asked: Scheme | str | None) -> Scheme:
        target = self._directory.get(agent_id)
        if target and target.kind != "agent":
            raise WorkshopError(f"{agent_id} is not an agent. Derive a token for it.")
        if target and asked and Scheme(asked) is not target.scheme:
            raise WorkshopError(
                f"The card of {agent_id} asks for the scheme '{target.scheme}', not '{asked}'."
            )
        scheme = asked or (target and target.scheme)
        if scheme:
            return Scheme(scheme)
        raise WorkshopError(f"No agent named {agent_id} is registered here.")
