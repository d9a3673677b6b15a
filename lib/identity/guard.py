"""The verifier as ASGI middleware: nothing reaches a guarded app without passing here."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import anyio
from starlette.authentication import AuthCredentials, SimpleUser
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lib.errors import listing
from lib.identity import Identity
from lib.identity.caller import Caller, on_behalf_of, running_for
from lib.identity.directory import Scheme, Target
from lib.identity.tokens import SessionToken
from lib.web.problems import NotAuthenticated, Refused

RESOURCE_METADATA = "/.well-known/oauth-protected-resource"
STRANGERS = "callers with no valid credential"
RECHECK_SECONDS = 0.25


class Guard:
    """Admits a request to `app` as `current_caller()`, and cuts a live stream when its rights end."""

    def __init__(self, app: ASGIApp, identity: Identity, target: Target) -> None:
        self._app = app
        self._identity = identity
        self._target = target

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        runs_code = self._target.kind != "streams"
        if runs_code and scope["path"] == f"{self._target.path}/":
            # The SDKs would redirect, and not every client follows a redirect after a POST.
            scope = {**scope, "path": self._target.path, "raw_path": self._target.path.encode()}
        action = f"{scope['method']} {scope['path']}"
        caller = self._admit(Headers(scope=scope), action)
        scope["user"], scope["auth"] = SimpleUser(caller.user_id), AuthCredentials(sorted(caller.scopes))
        response = _Response(self._identity, caller, action, send)
        if self._target.kind == "agent":
            response.audit_once()  # Now, so that the log shows the call before what the agent does for it.
        with on_behalf_of(caller), running_for(caller if runs_code else None, self._identity.audit):
            await response.run(self._app, scope, receive)

    def _admit(self, headers: Headers, action: str) -> Caller:
        target = self._target
        challenge = "ApiKey"
        if target.scheme is Scheme.OAUTH2:
            challenge = f'Bearer resource_metadata="http://{headers["host"]}{RESOURCE_METADATA}{target.path}"'
        with _authenticating(self._identity, target.name, action, challenge):
            project = headers.get("x-project", "").strip() or None
            caller = self._identity.verifier.verify(self._credential(headers), target.name, project)
        self._identity.rate.spend(caller.user_id)
        return caller

    def _credential(self, headers: Headers) -> str:
        if self._target.scheme is Scheme.OAUTH2:
            return _bearer(headers, f"{self._target.name} needs a token made for it")
        api_key = headers.get("x-api-key", "").strip()
        if api_key:
            return api_key
        token = _bearer_in(headers)
        if token and self._identity.verifier.is_exchanged(token):
            return token
        raise NotAuthenticated(
            f"{self._target.name} needs an API key, sent as 'X-API-Key: …'.", code="unauthorized"
        )


def session_of(request: Request, identity: Identity) -> SessionToken:
    """The verified session, for the few routes that take the session token itself."""
    with _authenticating(identity, "identity", f"{request.method} {request.url.path}", "Bearer"):
        session = identity.provider.verify(_bearer(request.headers, "This route needs your session token"))
    identity.rate.spend(session.user_id)
    return session


def _bearer(headers: Headers, need: str) -> str:
    token = _bearer_in(headers)
    if not token:
        raise NotAuthenticated(f"{need}, sent as 'Authorization: Bearer …'.", code="unauthorized")
    return token


def _bearer_in(headers: Headers) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


@contextmanager
def _authenticating(identity: Identity, target: str, action: str, challenge: str) -> Iterator[None]:
    """Rate-limit and audit a refusal raised inside, and tell the client how to authenticate (RFC 6750)."""
    with identity.audit.refusals(target, action):
        try:
            yield
        except Refused as refusal:
            identity.rate.spend(STRANGERS)
            if refusal.code != "unauthorized":
                challenge += f'{"," if " " in challenge else ""} error="{refusal.code}"'
            refusal.headers["WWW-Authenticate"] = challenge
            raise


class _Response:
    """One admitted request on its way out."""

    def __init__(self, identity: Identity, caller: Caller, action: str, send: Send) -> None:
        self._identity = identity
        self._caller = caller
        self._action = action
        self._send = send
        self._cancel = anyio.CancelScope()
        self._watch: asyncio.TimerHandle | None = None
        self._refusal: Refused | None = None
        self._finished = False

    async def run(self, app: ASGIApp, scope: Scope, receive: Receive) -> None:
        try:
            with self._cancel:
                await app(scope, receive, self._forward)
        finally:
            self.audit_once()
            if self._watch:
                self._watch.cancel()
        if self._refusal and not self._finished:
            await self._send({"type": "http.response.body", "body": f": {self._refusal}\n\n".encode()})

    async def _forward(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.audit_once()
            if Headers(raw=message["headers"]).get("content-type", "").startswith("text/event-stream"):
                self._keep_watch()
        elif self._watch and not self._still_allowed():
            await anyio.lowlevel.checkpoint()
            return
        else:
            self._finished = not message.get("more_body")
        await self._send(message)

    def audit_once(self) -> None:
        """Record the request, unless the app has recorded something more exact, such as a tool call."""
        if not self._caller.audited:
            self._identity.audit.allow(self._caller, self._action, f"Holds {listing(self._caller.scopes)}.")

    def _keep_watch(self) -> None:
        self._watch = asyncio.get_running_loop().call_later(RECHECK_SECONDS, self._on_timer)

    def _on_timer(self) -> None:
        if self._still_allowed():
            self._keep_watch()

    def _still_allowed(self) -> bool:
        if not self._refusal:
            try:
                self._identity.verifier.recheck(self._caller)
            except Refused as refusal:
                self._refusal = refusal
                self._identity.audit.deny(self._caller, self._action, f"Stream closed. {refusal}")
                self._cancel.cancel()
        return not self._refusal
