"""`/oauth/register`: a client introduces itself (RFC 7591)."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field, ValidationError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from lib.errors import field_faults, listing
from lib.identity.audit import AuditLog
from lib.identity.credential import new_secret
from lib.identity.errors import Refused
from lib.identity.oauth.clients import AUTH_METHODS, Clients
from lib.identity.oauth.redirects import checked_redirect
from lib.identity.routes import NO_STORE
from lib.web.limits import RateLimit

MAX_BYTES = 32 * 1024
MAX_NAME_LENGTH = 200
MAX_REDIRECT_URIS = 10
PER_SECOND = 25


class Metadata(BaseModel):
    """What we read of a client's metadata. The rest is ignored, and no URL in it is ever fetched."""

    client_name: str | None = Field(default=None, max_length=MAX_NAME_LENGTH)
    redirect_uris: list[Annotated[str, AfterValidator(checked_redirect)]] = Field(
        min_length=1, max_length=MAX_REDIRECT_URIS
    )
    token_endpoint_auth_method: str | None = None


class Registration:
    def __init__(self, audit: AuditLog, clients: Clients) -> None:
        self._audit = audit
        self._clients = clients
        self._rate = RateLimit(PER_SECOND)
        self.routes = [Route("/oauth/register", self._register, methods=["POST"])]

    async def _register(self, request: Request) -> Response:
        self._rate.spend("clients that register")
        body = await request.body()
        with self._audit.refusals("identity", "register client"):
            asked = _read(body)
        method = asked.token_endpoint_auth_method or "none"
        secret = None if method == "none" else new_secret()
        client = self._clients.add(_visible(asked.client_name or ""), asked.redirect_uris, secret)
        self._audit.record(True, None, "identity", "register client", f"Registered {client}.")
        answer = {
            "client_id": client.client_id,
            "client_name": client.name,
            "redirect_uris": client.redirect_uris,
            "token_endpoint_auth_method": method,
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            **({"client_secret": secret, "client_secret_expires_at": 0} if secret else {}),
        }
        return JSONResponse(answer, 201, NO_STORE)


def _read(body: bytes) -> Metadata:
    if len(body) > MAX_BYTES:
        reason = f"The client's metadata is larger than the limit of {MAX_BYTES >> 10} KB."
        raise Refused(reason, status=413, code="invalid_client_metadata")
    try:
        asked = Metadata.model_validate_json(body)
    except ValidationError as error:
        about_redirects = any("redirect_uris" in fault["loc"] for fault in error.errors())
        code = "invalid_redirect_uri" if about_redirects else "invalid_client_metadata"
        raise Refused(f"The client's metadata is not right. {field_faults(error)}.", code=code) from None
    if asked.token_endpoint_auth_method not in (None, *AUTH_METHODS):
        reason = f"The token_endpoint_auth_method must be one of: {listing(AUTH_METHODS)}."
        raise Refused(reason, code="invalid_client_metadata")
    return asked


def _visible(name: str) -> str:
    """Control characters could turn the text around the name backwards, or forge a line in a log."""
    return "".join(filter(str.isprintable, " ".join(name.split()))).strip() or "Unnamed client"
