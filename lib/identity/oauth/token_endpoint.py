"""`/oauth/token`: each grant type is one way to prove a right to a token."""

from collections.abc import Callable
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from lib.errors import listing
from lib.identity.client import ACCESS_TOKEN_TYPE, JWT_TYPE, TOKEN_EXCHANGE
from lib.identity.directory import Scheme
from lib.identity.errors import AccessDenied, NotAuthenticated, Refused
from lib.identity.layer import Identity
from lib.identity.names import BadName
from lib.identity.oauth.forms import Form, read_form
from lib.identity.routes import NO_STORE
from lib.web.problems import Problem

Grant = Callable[[Form], dict[str, Any]]


class TokenEndpoint:
    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self.grant_types: dict[str, Grant] = {
            TOKEN_EXCHANGE: self._exchange,
            "client_credentials": self._client_credentials,
        }
        self.routes = [Route("/oauth/token", self._token, methods=["POST"])]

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
        if not (grant := self.grant_types.get(form["grant_type"])):
            raise Problem(f"The grant types are: {listing(self.grant_types)}.", code="unsupported_grant_type")
        try:
            return JSONResponse(grant(form), headers=NO_STORE)
        except BadName as error:
            raise Problem(str(error), code="invalid_scope") from None
        except Refused as refusal:
            raise in_oauth_terms(refusal) from None

    def _exchange(self, form: Form) -> dict[str, Any]:
        if form["subject_token_type"] not in (JWT_TYPE, ACCESS_TOKEN_TYPE):
            raise Problem(f"The subject_token_type must be {JWT_TYPE} or {ACCESS_TOKEN_TYPE}.")
        target = self._identity.directory.at(form["resource"])
        if target.scheme is Scheme.API_KEY:
            raise Problem(f"{target.name} takes an API key: POST /agent-credentials.", code="invalid_target")
        subject, scopes = form["subject_token"], form.get("scope")
        if "actor_token" in form:
            token = self._identity.delegation.exchange(subject, form["actor_token"], target.name, scopes)
        else:
            token = self._identity.credentials.derive_token(subject, target.name, scopes)
        return {**self.describe(token), "issued_token_type": ACCESS_TOKEN_TYPE}

    def _client_credentials(self, form: Form) -> dict[str, Any]:
        client = form.get("client_id", ""), form.get("client_secret", "")
        return self.describe(self._identity.credentials.token_for_client(*client, form.get("scope")))


def in_oauth_terms(refusal: Refused) -> Problem:
    """OAuth has error codes of its own, and answers 401 only to a bad client (RFC 6749, 5.2)."""
    if refusal.code == "invalid_client":
        return NotAuthenticated(
            str(refusal), code=refusal.code, headers={"WWW-Authenticate": 'Basic realm="oauth"'}
        )
    if isinstance(refusal, AccessDenied):
        return Problem(
            str(refusal), code="invalid_target" if refusal.code == AccessDenied.code else refusal.code
        )
    return Problem(str(refusal), code="invalid_grant")
