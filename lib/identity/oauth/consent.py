"""`/oauth/authorize`: the user logs in, and allows or denies what a client asks."""

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from lib.errors import listing
from lib.identity.errors import AccessDenied
from lib.identity.guard import STRANGERS
from lib.identity.layer import Identity
from lib.identity.oauth.authorization_request import AuthorizationRequest, WayBack
from lib.identity.oauth.clients import Clients
from lib.identity.oauth.csrf import Csrf
from lib.identity.oauth.discovery import issuer_of
from lib.identity.oauth.forms import Form, read_form
from lib.identity.oauth.page import Page
from lib.identity.oauth.redirects import destination, is_local
from lib.identity.oauth.tickets import Approval, Tickets
from lib.identity.routes import NO_STORE, SessionRoutes
from lib.identity.session import SESSION_SECONDS, SessionToken
from lib.web.problems import Problem

ACTION = "authorize client"


class Consent:
    def __init__(
        self, identity: Identity, sessions: SessionRoutes, clients: Clients, tickets: Tickets
    ) -> None:
        self._identity = identity
        self._audit = identity.audit
        self._sessions = sessions
        self._clients = clients
        self._tickets = tickets
        self._csrf = Csrf()
        self._page = Page()
        self.routes = [Route("/oauth/authorize", self._authorize, methods=["GET", "POST"])]

    async def _authorize(self, request: Request) -> Response:
        self._identity.rate.spend(STRANGERS)
        back = None
        try:
            query = Form.parse(request.url.query)
            client = self._clients.get(query["client_id"])
            back = WayBack.read(query, client, issuer_of(request))
            asked = AuthorizationRequest.read(query, client, back, self._identity.directory)
        except Problem as problem:
            return self._turn_away(problem, back)
        if request.method != "POST":
            return self._ask(request, asked)
        form = await read_form(request)
        try:
            return _redirect(await self._decide(request, asked, form))
        except Problem as problem:
            return self._ask(request, asked, problem, form.get("user_id", ""))

    def _turn_away(self, problem: Problem, back: WayBack | None) -> Response:
        """Anyone can register any site, so only a click sends the user off this machine (RFC 9700, 4.11)."""
        self._audit.record(False, None, "identity", ACTION, str(problem))
        link = back.url(error=problem.code, error_description=str(problem)) if back else None
        return _redirect(link) if link and is_local(link) else self._page.render(problem, link=link)

    def _ask(
        self, request: Request, asked: AuthorizationRequest, problem: Problem | None = None, user_id: str = ""
    ) -> Response:
        browser = self._csrf.browser_of(request)
        response = self._page.render(
            problem,
            asked=asked,
            minutes=SESSION_SECONDS // 60,
            user_id=user_id,
            action=f"{request.url.path}?{request.url.query}",
            csrf_token=self._csrf.token(browser, request),
        )
        self._csrf.mark(browser, request, response)
        return response

    async def _decide(self, request: Request, asked: AuthorizationRequest, form: Form) -> str:
        """The URL that takes the user's answer to the client."""
        with self._audit.refusals(asked.target.name, ACTION):
            self._csrf.check(request, form.get("csrf_token", ""))
        if form["decision"] != "allow":
            self._audit.record(False, None, asked.target.name, ACTION, f"The user denied {asked.client}.")
            return asked.back.url(error="access_denied", error_description="The user denied the request.")
        session = await self._sessions.open_session(form.get("user_id", ""), form.get("password", ""))
        try:
            with self._audit.refusals(asked.target.name, ACTION):
                return asked.back.url(code=self._approve(asked, session))
        except AccessDenied:
            self._identity.provider.revoke(session)
            raise

    def _approve(self, asked: AuthorizationRequest, session: SessionToken) -> str:
        client, target, user_id = asked.client, asked.target.name, session.user_id
        held = self._identity.grants.require(user_id, target)
        if not (scopes := held & (asked.scopes or held)):
            reason = f"{user_id} holds none of these scopes on {target}. The grants cover: {listing(held)}."
            raise AccessDenied(reason).about(user_id)
        scope, uri = " ".join(sorted(scopes)), asked.back.uri
        self._clients.note_approval(client)
        self._audit.record(
            True, user_id, target, ACTION, f"Allowed {scope} to {client} at {destination(uri)}."
        )
        return self._tickets.new_code(
            Approval(client.client_id, user_id, session.session_id, target, scope, uri, asked.code_challenge)
        )


def _redirect(url: str) -> Response:
    """After a 307, the browser would post the password to the client."""
    return RedirectResponse(url, 303, NO_STORE)
