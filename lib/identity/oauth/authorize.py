"""`/oauth/authorize`: the user logs in, and allows or denies what a client asks."""

import base64
import hashlib
import hmac
import json
import math
import re
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from jinja2 import Environment, FileSystemLoader
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from lib.errors import listing
from lib.identity import Identity
from lib.identity.directory import BadName, Directory, Scheme, Target, checked_scopes
from lib.identity.guard import STRANGERS
from lib.identity.oauth.clients import (
    NO_STORE,
    Client,
    Clients,
    Form,
    destination,
    is_local,
    issuer_of,
    matches,
    read_form,
    with_parameters,
)
from lib.identity.provider import IdentityProvider
from lib.identity.tokens import SESSION_SECONDS, Credential, SessionToken, digest, new_secret
from lib.web.problems import AccessDenied, Problem

ACTION = "authorize client"
COOKIE = "workshop_browser"
PKCE_METHOD = "S256"
# Some clients add these out of habit. They name no right here.
OPENID_SCOPES = frozenset({"openid", "profile", "email", "offline_access"})
CODE_SECONDS = 60
DOUBLE_CLICK_SECONDS = 3

SCHEMA = """
CREATE TABLE IF NOT EXISTS oauth_tickets (
    digest TEXT PRIMARY KEY, kind TEXT NOT NULL, session_id TEXT NOT NULL, approval TEXT NOT NULL,
    expires_at REAL NOT NULL, spent INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS oauth_answers (request TEXT NOT NULL, session_id TEXT, expires_at REAL NOT NULL);
CREATE INDEX IF NOT EXISTS oauth_answers_by_request ON oauth_answers (request);
"""

Kind = Literal["code", "refresh token"]

# No form-action: browsers apply it to the redirects after the form too, and those are the client's.
POLICY = "default-src 'none'; style-src 'nonce-{nonce}'; base-uri 'none'; frame-ancestors 'none'"
HEADERS = {
    **NO_STORE,
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    # Under no-referrer, a browser would post our own form with `Origin: null`.
    "Referrer-Policy": "same-origin",
}

_PAGES = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True)
_PAGES.globals.update(destination=destination, is_local=is_local)


def challenge_in(form: Form) -> str:
    """Read the PKCE challenge (RFC 7636), by which only the program that asked for a code can redeem it."""
    challenge = form.get("code_challenge", "")
    if form.get("code_challenge_method") != PKCE_METHOD or not re.fullmatch(
        r"[\w-]{43}", challenge, re.ASCII
    ):
        raise Problem(f"PKCE is required: send a code_challenge, with code_challenge_method={PKCE_METHOD}.")
    return challenge


def proves(verifier: str, challenge: str) -> bool:
    if not re.fullmatch(r"[\w.~-]{43,128}", verifier, re.ASCII):
        return False
    hashed = hashlib.sha256(verifier.encode()).digest()
    return base64.urlsafe_b64encode(hashed).decode().rstrip("=") == challenge


@dataclass(frozen=True)
class Callback:
    """A redirect URI that the client has registered, and what every answer sent there carries."""

    uri: str
    state: str | None
    issuer: str

    @classmethod
    def read(cls, form: Form, client: Client, issuer: str) -> Self:
        uri = form["redirect_uri"]
        if not any(matches(registered, uri) for registered in client.redirect_uris):
            raise Problem("The redirect_uri is not one that this client registered.")
        return cls(uri, form.get("state"), issuer)

    def url(self, **answer: str) -> str:
        """Put an answer into the URI. `iss` tells a client which server is answering (RFC 9207)."""
        state = {"state": self.state} if self.state else {}
        return with_parameters(self.uri, {**answer, **state, "iss": self.issuer})


@dataclass(frozen=True)
class AuthorizationRequest:
    """What a client asks for in the URL that it opens in the user's browser."""

    client: Client
    back: Callback
    target: Target
    scopes: frozenset[str]
    code_challenge: str

    @property
    def id(self) -> str:
        """The same for every visit to one login link."""
        parts = [self.client.client_id, self.back, self.target.name, sorted(self.scopes), self.code_challenge]
        return digest(ascii(parts))

    @classmethod
    def read(cls, form: Form, client: Client, back: Callback, directory: Directory) -> Self:
        if form["response_type"] != "code":
            raise Problem("The response_type must be 'code'.", code="unsupported_response_type")
        challenge = challenge_in(form)
        target = directory.at(form.get("resource", ""))
        if target.scheme is Scheme.API_KEY:
            raise Problem(f"{target.name} takes an API key: POST /agent-credentials.", code="invalid_target")
        return cls(client, back, target, scopes_in(form), challenge)


def scopes_in(form: Form) -> frozenset[str]:
    """Read the scopes that a client asks for. Naming none asks for all that there is."""
    try:
        return checked_scopes(form.get("scope", "")) - OPENID_SCOPES
    except BadName:
        raise Problem(
            "Write scopes like 'revenue:read', with spaces between.", code="invalid_scope"
        ) from None


@dataclass(frozen=True)
class Approval:
    """What a user allowed one client. It has a session to itself: ending that withdraws all it led to."""

    client_id: str
    user_id: str
    session_id: str
    target: str
    scope: str
    redirect_uri: str
    code_challenge: str


class Ticket(NamedTuple):
    digest: str
    kind: Kind
    approval: Approval
    expires_at: float
    spent: bool


class Tickets:
    """Authorization codes and refresh tokens. Both are tickets: random, stored hashed, good for one use."""

    def __init__(self, provider: IdentityProvider) -> None:
        self._provider = provider
        self._database = provider.database
        self._database.create(SCHEMA)

    def new_code(self, approval: Approval) -> Credential:
        return self._new("code", approval, self._provider.clock() + CODE_SECONDS)

    def rotate(self, ticket: Ticket) -> Credential:
        """Spend a ticket, and return the refresh token that follows it. That lasts as long as its session."""
        with self._database.transaction():
            self._database.execute("UPDATE oauth_tickets SET spent = 1 WHERE digest = ?", [ticket.digest])
            return self._new("refresh token", ticket.approval, math.inf)

    def find(self, kind: Kind, secret: str) -> Ticket | None:
        sql = "SELECT approval, expires_at, spent FROM oauth_tickets WHERE digest = ? AND kind = ?"
        row = self._database.one(sql, [digest(secret), kind])
        if row:
            return Ticket(digest(secret), kind, Approval(*json.loads(row[0])), row[1], bool(row[2]))
        return None

    def sweep(self) -> None:
        """Delete the tickets of expired sessions. Until then a spent one stays, to notice its reuse."""
        self._database.execute(
            "DELETE FROM oauth_tickets WHERE session_id NOT IN (SELECT session_id FROM sessions)"
        )

    def _new(self, kind: Kind, approval: Approval, expires_at: float) -> Credential:
        secret = new_secret()
        row = [digest(secret), kind, approval.session_id, json.dumps(astuple(approval)), expires_at]
        self._database.execute("INSERT INTO oauth_tickets VALUES (?, ?, ?, ?, ?, 0)", row)
        return secret


class Answers:
    """How each login link has been answered, so that going back to one shows what was decided."""

    def __init__(self, provider: IdentityProvider) -> None:
        self._provider = provider
        self._database = provider.database
        self._database.create(SCHEMA)

    def add(self, asked: AuthorizationRequest, session_id: str | None) -> None:
        """Record an approval with its session, or a denial with none."""
        row = [asked.id, session_id, self._provider.clock() + SESSION_SECONDS]
        self._database.execute("INSERT INTO oauth_answers VALUES (?, ?, ?)", row)

    def count(self, asked: AuthorizationRequest) -> int:
        return int(self._database.one("SELECT count(*) FROM oauth_answers WHERE request = ?", [asked.id])[0])

    def outcome(self, asked: AuthorizationRequest) -> Literal["allowed", "ended", "denied"] | None:
        if self.open_sessions(asked):
            return "allowed"
        sql = "SELECT session_id FROM oauth_answers WHERE request = ? ORDER BY rowid DESC"
        latest = self._database.one(sql, [asked.id])
        if not latest:
            return None
        return "ended" if latest[0] else "denied"

    def open_sessions(self, asked: AuthorizationRequest) -> list[tuple[str, str]]:
        """The session and the user of each approval that still holds."""
        return self._database.all(
            """SELECT session_id, user_id FROM oauth_answers JOIN sessions USING (session_id)
               WHERE request = ? AND NOT ended AND sessions.expires_at > ?""",
            [asked.id, self._provider.clock()],
        )

    def sweep(self) -> None:
        self._database.execute("DELETE FROM oauth_answers WHERE expires_at <= ?", [self._provider.clock()])


class Csrf:
    """Proof that a posted form is one that we served, to this browser, for this very request.

    The token also says how many answers the request had by then, which tells an old form from a new one.
    """

    def __init__(self, key: bytes) -> None:
        self._key = key

    def browser_of(self, request: Request) -> str:
        """A random mark that gives no rights. It is kept, so that two open tabs both work."""
        mark = request.cookies.get(COOKIE, "")
        return mark if re.fullmatch(r"[0-9a-f]{32}", mark) else secrets.token_hex(16)

    def token(self, browser: str, request: Request, answers: str) -> str:
        signed = ascii([browser, Form.parse(request.url.query), answers]).encode()
        return f"{answers}_{hmac.digest(self._key, signed, 'sha256').hex()}"

    def mark(self, browser: str, request: Request, response: Response) -> None:
        response.set_cookie(COOKIE, browser, path=request.url.path, httponly=True, samesite="lax")

    def check(self, request: Request, token: str) -> int:
        """Refuse a forged form, and return the number of answers that a genuine one was served after."""
        # Cookies ignore ports, so only `Origin` tells us from another page on this machine.
        from_here = request.headers.get("origin") in (None, issuer_of(request))
        answers = token.partition("_")[0]
        expected = self.token(self.browser_of(request), request, answers)
        if not from_here or not hmac.compare_digest(token.encode(), expected.encode()):
            raise AccessDenied(
                "This form is out of date, or came from another page. Allow cookies, and try again."
            )
        return int(answers)


def render_page(template: str, problem: Problem | None = None, **values: Any) -> HTMLResponse:
    """Render one of this folder's pages. It runs no script, and all that it is given stays text."""
    nonce = secrets.token_hex(16)
    html = _PAGES.get_template(template).render(problem=problem, nonce=nonce, **values)
    headers = {**HEADERS, "Content-Security-Policy": POLICY.format(nonce=nonce)}
    if not problem:
        return HTMLResponse(html, headers=headers)
    # A 401 promises HTTP authentication, and this is a form.
    return HTMLResponse(html, 400 if problem.status == 401 else problem.status, headers | problem.headers)


class Consent:
    """The login page: the user logs in, and allows or denies what a client asks."""

    def __init__(
        self,
        identity: Identity,
        log_in: Callable[[str, str], Awaitable[SessionToken]],
        clients: Clients,
        tickets: Tickets,
        answers: Answers,
    ) -> None:
        self._identity = identity
        self._audit = identity.audit
        self._log_in = log_in
        self._clients = clients
        self._tickets = tickets
        self._answers = answers
        self._csrf = Csrf(identity.provider.key.derive("login form"))
        # The last answer given: its form's token and button, its time, and what the client was sent.
        self._last: tuple[tuple[str, str], float, dict[str, str]] = (("", ""), 0, {})
        self.routes = [Route("/oauth/authorize", self._authorize, methods=["GET", "POST"])]

    async def _authorize(self, request: Request) -> Response:
        self._identity.rate.spend(STRANGERS)
        back = None
        try:
            query = Form.parse(request.url.query)
            client = self._clients.get(query["client_id"])
            back = Callback.read(query, client, issuer_of(request))
            asked = AuthorizationRequest.read(query, client, back, self._identity.directory)
        except Problem as problem:
            return self._turn_away(problem, back)
        if request.method != "POST":
            return self._ask(request, asked)
        form = await read_form(request)
        try:
            return await self._decide(request, asked, form)
        except Problem as problem:
            return self._ask(request, asked, problem, form.get("user_id", ""))

    def _turn_away(self, problem: Problem, back: Callback | None) -> Response:
        """Refuse a faulty link. Only a click sends the user off this machine (RFC 9700, 4.11)."""
        self._audit.record(False, None, "identity", ACTION, str(problem))
        link = back.url(error=problem.code, error_description=str(problem)) if back else None
        return _redirect(link) if link and is_local(link) else render_page("login.html", problem, link=link)

    def _ask(
        self, request: Request, asked: AuthorizationRequest, problem: Problem | None = None, user_id: str = ""
    ) -> Response:
        browser = self._csrf.browser_of(request)
        response = render_page(
            "login.html",
            problem,
            asked=asked,
            minutes=SESSION_SECONDS // 60,
            user_id=user_id,
            action=f"{request.url.path}?{request.url.query}",
            csrf_token=self._csrf.token(browser, request, str(self._answers.count(asked))),
            outcome=self._answers.outcome(asked),
        )
        self._csrf.mark(browser, request, response)
        return response

    async def _decide(self, request: Request, asked: AuthorizationRequest, form: Form) -> Response:
        """Take the user's answer to the client. To a request that has one already, show that one."""
        with self._audit.refusals(asked.target.name, ACTION):
            answers_then = self._csrf.check(request, form.get("csrf_token", ""))
        answers, decision = self._answers.count(asked), form["decision"]
        if decision == "withdraw":
            for session_id, user_id in self._answers.open_sessions(asked):
                self._identity.provider.end_session(session_id, user_id)
            return self._ask(request, asked)
        click = form["csrf_token"], decision
        undelivered = self._undelivered(click)
        if undelivered:
            return _redirect(asked.back.url(**undelivered))
        if answers and (decision != "allow" or answers_then != answers):
            return self._ask(request, asked)
        if decision != "allow":
            self._answers.add(asked, None)
            self._audit.record(False, None, asked.target.name, ACTION, f"The user denied {asked.client}.")
            answer = {"error": "access_denied", "error_description": "The user denied the request."}
        else:
            answer = {"code": await self._allow(asked, form)}
        self._last = click, self._identity.provider.clock(), answer
        return _redirect(asked.back.url(**answer))

    def _undelivered(self, click: tuple[str, str]) -> dict[str, str] | None:
        """The answer to the first click of a double click. The browser drops it when the second comes."""
        last_click, time, answer = self._last
        if click != last_click or self._identity.provider.clock() - time > DOUBLE_CLICK_SECONDS:
            return None
        ticket = self._tickets.find("code", answer.get("code", ""))
        return None if ticket and ticket.spent else answer

    async def _allow(self, asked: AuthorizationRequest, form: Form) -> str:
        """Log the user in, and return a code for the client."""
        session = await self._log_in(form.get("user_id", ""), form.get("password", ""))
        try:
            with self._audit.refusals(asked.target.name, ACTION):
                return self._approve(asked, session)
        except AccessDenied:
            self._identity.provider.revoke(session)
            raise

    def _approve(self, asked: AuthorizationRequest, session: SessionToken) -> str:
        client, target, user_id = asked.client, asked.target.name, session.user_id
        held = self._identity.grants.require(user_id, target)
        scopes = held & asked.scopes if asked.scopes else held
        if not scopes:
            reason = f"{user_id} holds none of these scopes on {target}. The grants cover: {listing(held)}."
            raise AccessDenied(reason).about(user_id)
        scope, uri = " ".join(sorted(scopes)), asked.back.uri
        self._clients.note_approval(client)
        self._answers.add(asked, session.session_id)
        self._audit.record(
            True, user_id, target, ACTION, f"Allowed {scope} to {client} at {destination(uri)}."
        )
        return self._tickets.new_code(
            Approval(client.client_id, user_id, session.session_id, target, scope, uri, asked.code_challenge)
        )


def _redirect(url: str) -> Response:
    """Redirect with a 303. After a 307, the browser would post the password to the client."""
    return RedirectResponse(url, 303, NO_STORE)
