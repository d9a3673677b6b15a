"""OAuth clients: the forms that they send, their redirect URIs, and how they register."""

import base64
import json
import re
import secrets
from dataclasses import dataclass
from typing import Annotated, Self
from urllib.parse import parse_qsl, unquote_plus, urlencode, urlsplit

from pydantic import AfterValidator, BaseModel, Field, ValidationError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from lib.errors import field_faults, listing
from lib.identity.audit import AuditLog
from lib.identity.provider import IdentityProvider
from lib.identity.tokens import digest, new_secret
from lib.web.loopback import is_loopback
from lib.web.problems import NotAuthenticated, Problem, RateLimit, Refused, TooManyRequests

NO_STORE = {"Cache-Control": "no-store", "Pragma": "no-cache"}
MAX_PARAMETERS = 50

MAX_BYTES = 32 * 1024
MAX_NAME_LENGTH = 200
MAX_REDIRECT_URIS = 10
REGISTRATIONS_PER_SECOND = 25
AUTH_METHODS = ("none", "client_secret_basic", "client_secret_post")
MAX_CLIENTS = 1000
DAY = 24 * 3600
UNAPPROVED_SECONDS = DAY
IDLE_SECONDS = 90 * DAY

SCHEMA = """
CREATE TABLE IF NOT EXISTS oauth_clients (
    client_id TEXT PRIMARY KEY, name TEXT NOT NULL, redirect_uris TEXT NOT NULL, secret_digest TEXT,
    approved INTEGER NOT NULL, expires_at REAL NOT NULL
);
"""

MAX_URI_LENGTH = 2000
WEB_SCHEMES = ("http", "https")
BROWSER_SCHEMES = frozenset(
    {
        "about",
        "blob",
        "data",
        "file",
        "filesystem",
        "ftp",
        "javascript",
        "vbscript",
        "view-source",
        "ws",
        "wss",
    }
)

# Narrower than RFC 3986, so that Python and a browser cannot read different hosts out of one URI.
_URI = re.compile(r"[a-z][a-z0-9+.-]*:/[\w.~:/?@!$&'()*+,;=%\[\]-]*", re.ASCII | re.IGNORECASE)
_HTTP_WITH_PORT = re.compile(r"(http://(?:[\w.-]+|\[[0-9a-f:]+\])):(\d{1,5})(?=[/?]|\Z)", re.ASCII)
_HOST_AND_PORT = re.compile(r"([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?", re.ASCII)


class Form(dict[str, str]):
    """OAuth parameters. Indexing one that is absent refuses the request."""

    @classmethod
    def parse(cls, encoded: str) -> Self:
        try:
            pairs = parse_qsl(encoded, max_num_fields=MAX_PARAMETERS)
        except ValueError:
            raise Problem(f"The request has more than {MAX_PARAMETERS} parameters.") from None
        form = cls(pairs)
        if len(form) < len(pairs):
            raise Problem("A parameter is given twice.")
        return form

    def __missing__(self, name: str) -> str:
        raise Problem(f"The parameter '{name}' is missing.")


async def read_form(request: Request) -> Form:
    """The body's parameters, with a client id and secret from HTTP Basic authentication among them."""
    if not request.headers.get("content-type", "").lower().startswith("application/x-www-form-urlencoded"):
        raise Problem("Send the parameters as a form (application/x-www-form-urlencoded).")
    form = Form.parse((await request.body()).decode(errors="replace"))
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        try:
            client_id, _, secret = base64.b64decode(encoded).decode().partition(":")
        except ValueError:
            raise NotAuthenticated("The Basic header is not base64 text.", code="invalid_client") from None
        form.update(client_id=unquote_plus(client_id), client_secret=unquote_plus(secret))
    return form


def issuer_of(request: Request) -> str:
    """Our URL as this client spells it. Clients compare it letter for letter, and `localhost` is fine too."""
    return str(request.base_url).rstrip("/")


def checked_redirect(uri: str) -> str:
    """Refuse a URI to which no browser should be sent with an authorization code (RFC 8252)."""
    if len(uri) > MAX_URI_LENGTH or not _URI.fullmatch(uri):
        raise ValueError(f"Give an absolute URI of up to {MAX_URI_LENGTH} ASCII characters, with no fragment")
    parts = urlsplit(uri)
    if parts.scheme in BROWSER_SCHEMES:
        raise ValueError("Use https, http on this machine, or your app's own scheme")
    if parts.scheme in WEB_SCHEMES and (not _HOST_AND_PORT.fullmatch(parts.netloc) or parts.port == 0):
        raise ValueError("Give a host, with at most a port beside it")
    if parts.scheme == "http" and not is_loopback(uri):
        raise ValueError("Plain http is for this machine only, as in http://127.0.0.1:3000/callback")
    return uri


def matches(registered: str, asked: str) -> bool:
    """Compare letter for letter, except that on loopback any port will do (RFC 8252, 7.3)."""
    if asked == registered:
        return True
    return is_loopback(registered) and _without_port(asked) == _without_port(registered)


def _without_port(uri: str) -> str:
    found = _HTTP_WITH_PORT.match(uri)
    return found[1] + uri[found.end() :] if found and 0 < int(found[2]) < 65536 else uri


def is_local(uri: str) -> bool:
    return urlsplit(uri).scheme in WEB_SCHEMES and is_loopback(uri)


def destination(uri: str) -> str:
    """Who will get the code, for the user to judge. Under an app's own scheme, the host means nothing."""
    parts = urlsplit(uri)
    return parts.netloc if parts.scheme in WEB_SCHEMES else f"the app that opens {parts.scheme}: links"


def with_parameters(uri: str, parameters: dict[str, str]) -> str:
    return f"{uri}{'&' if '?' in uri else '?'}{urlencode(parameters)}"


@dataclass(frozen=True)
class Client:
    client_id: str
    name: str
    redirect_uris: list[str]
    secret_digest: str | None

    def __str__(self) -> str:
        return f"the client {self.client_id} ({self.name!r})"


class Clients:
    """The outside programs that have registered. Registering gives a name, and no rights."""

    def __init__(self, provider: IdentityProvider) -> None:
        self._provider = provider
        self._database = provider.database
        self._database.create(SCHEMA)

    def add(self, name: str, redirect_uris: list[str], secret: str | None) -> Client:
        client = Client(secrets.token_hex(12), name, redirect_uris, digest(secret) if secret else None)
        row = [client.client_id, name, json.dumps(redirect_uris), client.secret_digest]
        with self._database.transaction():
            self._make_room()
            self._database.execute(
                "INSERT INTO oauth_clients VALUES (?, ?, ?, ?, 0, ?)",
                [*row, self._provider.clock() + UNAPPROVED_SECONDS],
            )
        return client

    def get(self, client_id: str) -> Client:
        sql = "SELECT name, redirect_uris, secret_digest FROM oauth_clients WHERE client_id = ?"
        row = self._database.one(sql, [client_id])
        if not row:
            raise NotAuthenticated(
                "This client is not registered here. Clear its saved login, and connect again.",
                code="invalid_client",
            )
        return Client(client_id, row[0], json.loads(row[1]), row[2])

    def authenticate(self, form: Form) -> Client:
        client = self.get(form.get("client_id", ""))
        if client.secret_digest and client.secret_digest != digest(form.get("client_secret", "")):
            raise NotAuthenticated("Wrong client id or secret.", code="invalid_client")
        return client

    def note_approval(self, client: Client) -> None:
        self._database.execute(
            "UPDATE oauth_clients SET approved = 1, expires_at = ? WHERE client_id = ?",
            [self._provider.clock() + IDLE_SECONDS, client.client_id],
        )

    def sweep(self) -> None:
        self._database.execute("DELETE FROM oauth_clients WHERE expires_at <= ?", [self._provider.clock()])

    def _make_room(self) -> None:
        """Drop the oldest unapproved client, so that a flood locks out neither new nor approved ones."""
        if self._database.one("SELECT count(*) FROM oauth_clients")[0] < MAX_CLIENTS:
            return
        oldest = "SELECT min(rowid) FROM oauth_clients WHERE NOT approved"
        if not self._database.execute(f"DELETE FROM oauth_clients WHERE rowid = ({oldest})"):
            soonest = self._database.one("SELECT min(expires_at) FROM oauth_clients")[0]
            reason = f"This stack has {MAX_CLIENTS} approved clients, which is its limit."
            raise TooManyRequests(reason, max(1, soonest - self._provider.clock()))


class Metadata(BaseModel):
    """What we read of a client's metadata. The rest is ignored, and no URL in it is ever fetched."""

    client_name: str | None = Field(default=None, max_length=MAX_NAME_LENGTH)
    redirect_uris: list[Annotated[str, AfterValidator(checked_redirect)]] = Field(
        min_length=1, max_length=MAX_REDIRECT_URIS
    )
    token_endpoint_auth_method: str | None = None


class Registration:
    """`/oauth/register`: a client introduces itself (RFC 7591)."""

    def __init__(self, audit: AuditLog, clients: Clients) -> None:
        self._audit = audit
        self._clients = clients
        self._rate = RateLimit(REGISTRATIONS_PER_SECOND)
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
        answer: dict[str, object] = {
            "client_id": client.client_id,
            "client_name": client.name,
            "redirect_uris": client.redirect_uris,
            "token_endpoint_auth_method": method,
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
        }
        if secret:
            answer |= {"client_secret": secret, "client_secret_expires_at": 0}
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
    """Drop control characters, which could reverse the text around a name or forge a line in a log."""
    return "".join(filter(str.isprintable, " ".join(name.split()))).strip() or "Unnamed client"
