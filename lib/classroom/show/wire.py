"""Displays of what crosses the wire."""

import re
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qsl

import httpx
import httpx2
import jwt

from lib.classroom.show.display import Display, render
from lib.classroom.show.values import entry, hidden, pretty
from lib.errors import WorkshopError
from lib.identity import SessionToken
from lib.identity.tokens import shorten

MEANINGS = {
    "alg": "how it is signed",
    "kid": "which of the issuer's keys signed it",
    "typ": "what kind of token it is",
    "iss": "issuer: who made it",
    "sub": "subject: whose it is",
    "aud": "audience: the only place that accepts it",
    "name": "the user's name",
    "roles": "the user's roles; rights come from the grants",
    "scope": "the most that it allows",
    "sid": "the session that it belongs to, and ends with",
    "act": "actor: the agent that acts for the user",
    "client_id": "the program that asked for it",
    "jti": "this token's own id",
    "iat": "issued at",
    "nbf": "not valid before",
    "exp": "expires at",
}
ROUTINE_HEADERS = {"accept-encoding", "connection", "content-length", "date", "server", "user-agent"}


def token(credential: SessionToken | str) -> Display:
    """A JWT's header and claims, explained. It is read, not verified."""
    text = credential.token if isinstance(credential, SessionToken) else credential
    try:
        decoded = jwt.decode_complete(text, options={"verify_signature": False})
    except jwt.InvalidTokenError:
        raise WorkshopError("Only a session or a JWT can be read. An API key carries no claims.") from None
    parts = {
        heading: [
            (name, _claim(name, value), MEANINGS.get(name, "")) for name, value in decoded[part].items()
        ]
        for heading, part in (("Header", "header"), ("Claims", "payload"))
    }
    return render("token", short=shorten(text), parts=parts, signed=bool(decoded["signature"]))


def _claim(name: str, value: Any) -> str:
    if name in ("iat", "nbf", "exp") and isinstance(value, int) and 0 <= value < 2**34:
        return f"{value} ({datetime.fromtimestamp(value, UTC):%Y-%m-%d %H:%M:%S} UTC)"
    return entry(value, name)


def exchange(response: httpx2.Response | httpx.Response) -> Display:
    """A request and its response as HTTP carried them, less the secrets and the routine headers."""
    request = response.request
    query = _form(request.url.query.decode())
    first_line = f"{request.method} {request.url.path}{'?' if query else ''}{query} {response.http_version}"
    status = f"{response.status_code} {response.reason_phrase}"
    return render(
        "exchange",
        request=_message(first_line, request),
        response=_message(f"{response.http_version} {status}", response),
        status=status,
        failed=response.is_error,
    )


def _message(first_line: str, message: Any) -> str:
    headers = [(name.decode(), value.decode(errors="replace")) for name, value in message.headers.raw]
    lines = [
        f"{name}: {hidden(name, value)}" for name, value in headers if name.lower() not in ROUTINE_HEADERS
    ]
    return "\n".join([first_line, *lines, "", _body(message)]).rstrip()


def _body(message: Any) -> str:
    try:
        body: str = message.content.decode(errors="replace")
    except RuntimeError:
        return "(a stream that has not been read)"
    kind = message.headers.get("content-type", "")
    if "x-www-form-urlencoded" in kind:
        return _form(body)
    if "text/event-stream" in kind:
        return re.sub(r"(?m)^data: ?(.*)", lambda line: f"data: {pretty(line[1])}", body)
    return pretty(body)


def _form(encoded: str) -> str:
    return "&".join(
        f"{name}={hidden(name, value)}" for name, value in parse_qsl(encoded, keep_blank_values=True)
    )
