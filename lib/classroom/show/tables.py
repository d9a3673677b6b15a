"""Displays of data: tables, the audit log, a score, and a token or an exchange as it crosses the wire."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl

import httpx
import httpx2
import jwt

from lib.classroom.scoring import Scorecard
from lib.classroom.show.display import MOST_ITEMS, Display, entry, hidden, is_number, pretty, record, render
from lib.errors import WorkshopError
from lib.identity import SessionToken
from lib.identity.audit import AuditEntry
from lib.identity.tokens import shorten

MOST_COLUMNS = 30
LONG_WORD = re.compile(r"\S{24}")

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


@dataclass(frozen=True)
class Column:
    name: str
    entries: list[str]
    numeric: bool

    @cached_property
    def style(self) -> str:
        """Its CSS class. A long word may break: it would push later columns out of sight."""
        if self.numeric:
            return "number"
        return "long" if any(LONG_WORD.search(each) for each in self.entries) else ""


def table(rows: Any, title: str = "") -> Display:
    """A list of records, the result of a SQL query, or one record with its fields as rows."""
    result = record(rows)
    truncated = False
    if isinstance(result, Mapping) and {"columns", "rows"} <= result.keys():
        names, body, truncated = result["columns"], result["rows"], result.get("truncated", False)
    elif isinstance(result, Mapping):
        names, body = ["", ""], [[name, entry(value, name)] for name, value in result.items()]
    else:
        records = list(result) if isinstance(result, Iterable) and not isinstance(result, str) else [result]
        shown = [_fields(item) for item in records[:MOST_ITEMS]]
        names = list(dict.fromkeys(name for fields in shown for name in fields))
        body = [[fields.get(name) for name in names] for fields in shown] + records[MOST_ITEMS:]
    columns = [
        _column(name, [row[index] for row in body[:MOST_ITEMS]])
        for index, name in enumerate(names[:MOST_COLUMNS])
    ]
    return render(
        "table",
        title=title,
        columns=columns,
        shown=min(len(body), MOST_ITEMS),
        rows=len(body),
        more_columns=len(names) - len(columns),
        truncated=truncated,
    )


def _fields(item: Any) -> Mapping[Any, Any]:
    item = record(item)
    if isinstance(item, list | tuple):
        return dict(enumerate(item, 1))
    return item if isinstance(item, Mapping) else {"": item}


def _column(name: object, values: list[Any]) -> Column:
    numeric = all(is_number(value) for value in values if value is not None)
    return Column(str(name), [entry(value, name) for value in values], numeric)


def grid(seen: Mapping[str, Iterable[str]], title: str = "Who sees what") -> Display:
    """A column for each user, a row for each name that any of them has."""
    lists = {user: list(names) for user, names in list(seen.items())[:MOST_COLUMNS]}
    names = list(dict.fromkeys(name for names in lists.values() for name in names))
    left_out = {"users": len(seen) - len(lists), "rows": len(names) - MOST_ITEMS}
    sets = {user: set(names) for user, names in lists.items()}
    return render("grid", title=title, seen=sets, names=names[:MOST_ITEMS], left_out=left_out)


def audit(entries: Iterable[AuditEntry], title: str = "Audit log") -> Display:
    """The latest entries of `stack.audit.entries(...)`."""
    entries = list(entries)
    return render("audit", title=title, entries=entries[-MOST_ITEMS:], total=len(entries))


def scorecard(card: Scorecard, title: str = "Score") -> Display:
    """A score, with a count of its own for each group of points, such as facts and house format."""
    return render("scorecard", groups=card.groups() or {"": card}, title=title)


def token(credential: SessionToken | str) -> Display:
    """A JWT's header and claims, explained. It is read, not verified."""
    text = credential.token if isinstance(credential, SessionToken) else credential
    try:
        decoded = jwt.decode_complete(text, options={"verify_signature": False})
    except jwt.InvalidTokenError:
        raise WorkshopError("Only a session or a JWT can be read. An API key carries no claims.") from None
    parts = {"Header": _explained(decoded["header"]), "Claims": _explained(decoded["payload"])}
    return render("token", short=shorten(text), parts=parts, signed=bool(decoded["signature"]))


def _explained(claims: Mapping[str, Any]) -> list[tuple[str, str, str]]:
    return [(name, _claim(name, value), MEANINGS.get(name, "")) for name, value in claims.items()]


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
