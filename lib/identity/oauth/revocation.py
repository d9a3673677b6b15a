"""`/oauth/revoke`: giving up a refresh token, an access token, an API key or a session (RFC 7009)."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from lib.identity.agent_secrets import AgentSecrets
from lib.identity.directory import Scheme
from lib.identity.errors import NotAuthenticated, Refused
from lib.identity.layer import Identity
from lib.identity.oauth.clients import Clients
from lib.identity.oauth.forms import Form, read_form
from lib.identity.oauth.tickets import Tickets
from lib.identity.oauth.token_endpoint import in_oauth_terms
from lib.identity.routes import NO_STORE
from lib.identity.session import SESSION_KIND
from lib.identity.verifier import ACCESS_KIND

ACTION = "revoke token"


class Revocation:
    """Whoever holds a credential could use it, so they may end it. A refresh token needs its client too."""

    def __init__(self, identity: Identity, clients: Clients, tickets: Tickets) -> None:
        self._identity = identity
        self._clients = clients
        self._tickets = tickets
        self._secrets = AgentSecrets(identity.provider.database)
        self.routes = [Route("/oauth/revoke", self._revoke, methods=["POST"])]

    async def _revoke(self, request: Request) -> Response:
        """An unknown token is no error: it does not work, which is what the caller wants."""
        self._identity.rate.spend("clients of the revocation endpoint")
        form = await read_form(request)
        token = form["token"]
        try:
            with self._identity.audit.refusals("identity", ACTION):
                self._revoke_refresh_token(token, form)
        except Refused as refusal:
            raise in_oauth_terms(refusal) from None
        self._revoke_api_key(token)
        self._revoke_signed_token(token)
        return JSONResponse({}, headers=NO_STORE)

    def _revoke_refresh_token(self, token: str, form: Form) -> None:
        if ticket := self._tickets.find("refresh token", token):
            client, approval = self._clients.authenticate(form), ticket.approval
            if client.client_id != approval.client_id:
                raise NotAuthenticated("This refresh token is another client's.").about(approval.user_id)
            self._record(approval.user_id, approval.target, f"the refresh token of {client}")
            self._identity.provider.end_session(approval.session_id, approval.user_id)

    def _revoke_api_key(self, token: str) -> None:
        if holder := self._secrets.holder(Scheme.API_KEY, token):
            self._secrets.forget(token)
            self._record(holder.user_id, holder.agent_id, "an API key")

    def _revoke_signed_token(self, token: str) -> None:
        try:
            kind, claims = self._identity.provider.key.read(token)
        except NotAuthenticated:
            return
        if kind == SESSION_KIND:
            self._identity.provider.revoke(token)
        elif kind == ACCESS_KIND:
            self._identity.verifier.revoke(claims["jti"], until=claims["exp"])
            self._record(claims["sub"], "identity", f"an access token for {claims['aud']}")

    def _record(self, user_id: str, target: str, what: str) -> None:
        self._identity.audit.record(True, user_id, target, ACTION, f"Revoked {what}.")
