"""The endpoints at which a client gets a token, asks about one, and gives one up."""

from collections.abc import Callable
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from lib.errors import listing
from lib.identity import Identity
from lib.identity.client import ACCESS_TOKEN_TYPE, JWT_TYPE, TOKEN_EXCHANGE
from lib.identity.directory import BadName, Scheme
from lib.identity.guard import STRANGERS
from lib.identity.oauth.authorize import Approval, Kind, Ticket, Tickets, proves, scopes_in
from lib.identity.oauth.clients import NO_STORE, Clients, Form, issuer_of, read_form
from lib.identity.tokens import SESSION_KIND, AgentSecrets
from lib.identity.verifier import ACCESS_KIND
from lib.web.problems import AccessDenied, NotAuthenticated, Problem, Refused

REVOKE = "revoke token"

Grant = Callable[[Form], dict[str, Any]]


class TokenEndpoint:
    """`/oauth/token`, where each grant type is one way to earn a token, and `/oauth/introspect`."""

    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self.grant_types: dict[str, Grant] = {
            TOKEN_EXCHANGE: self._exchange,
            "client_credentials": self._client_credentials,
        }
        self.routes = [
            Route("/oauth/token", self._token, methods=["POST"]),
            Route("/oauth/introspect", self._introspect, methods=["POST"]),
        ]

    def describe(self, token: str) -> dict[str, Any]:
        _, claims = self._identity.provider.key.read(token)
        expires_in = claims["exp"] - claims["iat"]
        return {
            "access_token": token,
            "token_type": "Bearer",
            "expires_in": expires_in,
            "scope": claims["scope"],
        }

    async def _token(self, request: Request) -> Response:
        self._identity.rate.spend("clients of the token endpoint")
        form = await read_form(request)
        grant = self.grant_types.get(form["grant_type"])
        if not grant:
            raise Problem(f"The grant types are: {listing(self.grant_types)}.", code="unsupported_grant_type")
        try:
            answer = grant(form)
        except BadName as error:
            raise Problem(str(error), code="invalid_scope") from None
        except Refused as refusal:
            raise in_oauth_terms(refusal) from None
        answer["access_token"] = self._as_issued_by(issuer_of(request), answer["access_token"])
        return JSONResponse(answer, headers=NO_STORE)

    def _as_issued_by(self, issuer: str, token: str) -> str:
        """Make `iss` agree with the metadata that this client read, which may say `localhost`."""
        key = self._identity.provider.key
        kind, claims = key.read(token)
        if claims["iss"] == issuer or not self._identity.directory.is_own(issuer):
            return token
        return key.sign(kind, {**claims, "iss": issuer})

    async def _introspect(self, request: Request) -> Response:
        form = await read_form(request)
        try:
            service = self._service(form, "introspect")
        except Refused as refusal:
            raise in_oauth_terms(refusal) from None
        self._identity.rate.spend(f"the service {service}")
        return JSONResponse(self._identity.resources.introspect(service, form["token"]), headers=NO_STORE)

    def _service(self, form: Form, action: str) -> str:
        """The name of the outside service that sent `form`, proved by its secret."""
        name = form.get("client_id", "")
        with self._identity.audit.refusals("identity", action):
            try:
                self._identity.resources.authenticate(name, form.get("client_secret", ""))
            except Refused:
                self._identity.rate.spend(STRANGERS)
                raise
        return name

    def _exchange(self, form: Form) -> dict[str, Any]:
        """RFC 8693: a user trades their session, and an agent the credential that it received."""
        identity = self._identity
        if form["subject_token_type"] not in (JWT_TYPE, ACCESS_TOKEN_TYPE):
            raise Problem(f"The subject_token_type must be {JWT_TYPE} or {ACCESS_TOKEN_TYPE}.")
        target = identity.directory.at(form["resource"])
        subject, scopes = form["subject_token"], form.get("scope")
        if "actor_token" in form:
            service = identity.resources.name_of(form["actor_token"])
        else:
            service = self._service(form, "derive token") if "client_secret" in form else None

        if service:
            token = identity.resources.exchange(service, subject, target.name, scopes)
        elif "actor_token" in form:
            token = identity.delegation.exchange(subject, form["actor_token"], target.name, scopes)
        elif target.scheme is Scheme.API_KEY:
            raise Problem(f"{target.name} takes an API key: POST /agent-credentials.", code="invalid_target")
        else:
            token = identity.credentials.derive_token(subject, target.name, scopes)
        return {**self.describe(token), "issued_token_type": ACCESS_TOKEN_TYPE}

    def _client_credentials(self, form: Form) -> dict[str, Any]:
        client = form.get("client_id", ""), form.get("client_secret", "")
        return self.describe(self._identity.credentials.token_for_client(*client, form.get("scope")))


def in_oauth_terms(refusal: Refused) -> Problem:
    """Restate a refusal with OAuth's error codes, where only a bad client gets 401 (RFC 6749, 5.2)."""
    if refusal.code == "invalid_client":
        return NotAuthenticated(
            str(refusal), code=refusal.code, headers={"WWW-Authenticate": 'Basic realm="oauth"'}
        )
    if isinstance(refusal, AccessDenied):
        return Problem(
            str(refusal), code="invalid_target" if refusal.code == AccessDenied.code else refusal.code
        )
    return Problem(str(refusal), code="invalid_grant")


class CodeGrants:
    """The two grants of an outside client: a code buys its first tokens, a refresh token the next."""

    def __init__(
        self,
        identity: Identity,
        clients: Clients,
        tickets: Tickets,
        describe: Callable[[str], dict[str, Any]],
    ) -> None:
        self._identity = identity
        self._clients = clients
        self._tickets = tickets
        self._describe = describe
        self.grant_types: dict[str, Grant] = {
            "authorization_code": lambda form: self._redeem("code", form["code"], form),
            "refresh_token": lambda form: self._redeem("refresh token", form["refresh_token"], form),
        }

    def _redeem(self, kind: Kind, secret: str, form: Form) -> dict[str, Any]:
        """Trade a ticket for tokens. Nothing here awaits, so two requests cannot both find it unspent."""
        audit, action = self._identity.audit, f"redeem {kind}"
        with audit.refusals("identity", action):
            client = self._clients.authenticate(form)
            ticket = self._tickets.find(kind, secret)
            if not ticket or ticket.approval.client_id != client.client_id:
                raise NotAuthenticated(f"This client has no such {kind}. Log in again.")
        approval = ticket.approval
        with audit.refusals(approval.target, action):
            scopes = self._check(ticket, form)
        token = self._identity.credentials.issue(
            approval.user_id, approval.session_id, approval.target, scopes, client_id=client.client_id
        )
        audit.record(True, approval.user_id, approval.target, action, f"Redeemed by {client}.")
        return {**self._describe(token), "refresh_token": self._tickets.rotate(ticket)}

    def _check(self, ticket: Ticket, form: Form) -> frozenset[str]:
        """The scopes that the ticket buys now."""
        approval = ticket.approval
        try:
            if ticket.kind == "code":
                _require_same_asker(approval, form)
            self._require_fresh(ticket)
            if "resource" in form and self._identity.directory.at(form["resource"]).name != approval.target:
                raise AccessDenied(f"The user allowed {approval.target} only.", code="invalid_target")
            return self._scopes(approval, scopes_in(form) if ticket.kind == "refresh token" else frozenset())
        except Refused as refusal:
            raise refusal.about(approval.user_id) from None

    def _require_fresh(self, ticket: Ticket) -> None:
        provider, approval = self._identity.provider, ticket.approval
        if ticket.spent:
            # Two parties hold this ticket, and we cannot tell which of them is the thief.
            provider.end_session(approval.session_id, approval.user_id)
            raise NotAuthenticated(
                f"This {ticket.kind} was used before, so its session is over. Log in again."
            )
        if ticket.expires_at <= provider.clock():
            raise NotAuthenticated(f"This {ticket.kind} has expired. Log in again.")
        provider.require_open(approval.session_id, approval.user_id)

    def _scopes(self, approval: Approval, asked: frozenset[str]) -> frozenset[str]:
        """Never more than the user allowed then, nor more than they hold now."""
        allowed = frozenset(approval.scope.split())
        if not asked <= allowed:
            raise AccessDenied(f"The user allowed only: {listing(allowed)}.", code="invalid_scope")
        if scopes := (asked or allowed) & self._identity.grants.scopes(approval.user_id, approval.target):
            return scopes
        raise NotAuthenticated(f"{approval.user_id} does not hold {listing(asked or allowed)} any more.")


def _require_same_asker(approval: Approval, form: Form) -> None:
    """Check the PKCE verifier, and the redirect_uri unless it is left out, as OAuth 2.1 allows."""
    if form.get("redirect_uri", approval.redirect_uri) != approval.redirect_uri:
        raise NotAuthenticated("The redirect_uri is not the one that the code was sent to.")
    if not proves(form["code_verifier"], approval.code_challenge):
        raise NotAuthenticated(
            "The code_verifier must be 43 to 128 characters that hash to the code_challenge."
        )


class Revocation:
    """`/oauth/revoke` (RFC 7009). Anyone may end a credential they hold, except a refresh token."""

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
            with self._identity.audit.refusals("identity", REVOKE):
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
        self._identity.audit.record(True, user_id, target, REVOKE, f"Revoked {what}.")
