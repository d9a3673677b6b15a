"""The OAuth 2 authorization server: identity over HTTP.

A client finds the endpoints here, registers (clients.py), sends its user to the login page (authorize.py),
and then gets, refreshes and revokes tokens (token.py).
"""

from collections.abc import Iterable
from dataclasses import asdict

import anyio
from pydantic import BaseModel, ConfigDict
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from lib.errors import WorkshopError, listing
from lib.identity import Identity
from lib.identity.guard import RESOURCE_METADATA, STRANGERS, session_of
from lib.identity.oauth.authorize import PKCE_METHOD, Answers, Consent, Tickets, render_page
from lib.identity.oauth.clients import AUTH_METHODS, NO_STORE, Clients, Registration, issuer_of
from lib.identity.oauth.token import CodeGrants, Revocation, TokenEndpoint
from lib.identity.resources import Kind
from lib.identity.tokens import SessionToken
from lib.state import StateError
from lib.web.problems import AccessDenied, Problem, TooManyRequests, read_json

ADMIN_ROLE = "admin"
HASHING_THREADS = 2
MAX_WAITING_LOGINS = 1000


class AuthorizationServer:
    """The OAuth routes, put together."""

    def __init__(self, identity: Identity, sessions: "SessionRoutes") -> None:
        self._clients = clients = Clients(identity.provider)
        self._tickets = tickets = Tickets(identity.provider)
        self._answers = Answers(identity.provider)
        tokens = TokenEndpoint(identity)
        tokens.grant_types |= CodeGrants(identity, clients, tickets, tokens.describe).grant_types
        self.routes = [
            *Discovery(identity, tokens.grant_types).routes,
            *Registration(identity.audit, clients).routes,
            *Consent(identity, sessions.open_session, clients, tickets, self._answers).routes,
            *tokens.routes,
            *Revocation(identity, clients, tickets).routes,
            *ResourceRoutes(identity).routes,
        ]

    def sweep(self) -> None:
        self._clients.sweep()
        self._tickets.sweep()
        self._answers.sweep()


class Discovery:
    """How to find one's way: a page for people, RFC 8414 and RFC 9728 metadata, and the public key."""

    def __init__(self, identity: Identity, grant_types: Iterable[str]) -> None:
        self._identity = identity
        self._grant_types = list(grant_types)
        self.routes = [
            Route("/", self._home),
            Route("/.well-known/oauth-authorization-server", self._server),
            Route(RESOURCE_METADATA + "/{path:path}", self._resource),
            Route("/oauth/jwks", self._keys),
        ]

    async def _home(self, request: Request) -> Response:
        """Show what is served here. Names and URLs are public, as the metadata and the agents' cards are."""
        directory, issuer = self._identity.directory, issuer_of(request)
        served: dict[str, dict[str, str]] = {}
        for kind in ("mcp", "agent", "streams"):
            targets = filter(None, map(directory.get, directory.names(kind)))
            served[kind] = {target.name: issuer + target.path for target in targets}
        return render_page("home.html", issuer=issuer, served=served)

    async def _server(self, request: Request) -> Response:
        issuer = issuer_of(request)
        return JSONResponse(
            {
                "issuer": issuer,
                "authorization_endpoint": f"{issuer}/oauth/authorize",
                "registration_endpoint": f"{issuer}/oauth/register",
                "revocation_endpoint": f"{issuer}/oauth/revoke",
                "introspection_endpoint": f"{issuer}/oauth/introspect",
                "token_endpoint": f"{issuer}/oauth/token",
                "jwks_uri": f"{issuer}/oauth/jwks",
                "grant_types_supported": self._grant_types,
                "token_endpoint_auth_methods_supported": AUTH_METHODS,
                "revocation_endpoint_auth_methods_supported": AUTH_METHODS,
                "introspection_endpoint_auth_methods_supported": [
                    "client_secret_basic",
                    "client_secret_post",
                ],
                "response_types_supported": ["code"],
                "response_modes_supported": ["query"],
                "code_challenge_methods_supported": [PKCE_METHOD],
                "authorization_response_iss_parameter_supported": True,
            }
        )

    async def _resource(self, request: Request) -> Response:
        """Describe a resource. No scopes are listed, so that a client gets what its user holds."""
        issuer = issuer_of(request)
        try:
            target = self._identity.directory.at(f"{issuer}/{request.path_params['path']}")
        except Problem as unknown:
            raise Problem(str(unknown), status=404, code="not_found") from None
        return JSONResponse(
            {
                "resource": issuer + target.path,
                "resource_name": target.name,
                "authorization_servers": [issuer],
                "bearer_methods_supported": ["header"],
            }
        )

    async def _keys(self, request: Request) -> Response:
        return JSONResponse(self._identity.provider.key.jwks)


class Login(BaseModel):
    user_id: str
    password: str


class AgentChoice(BaseModel):
    agent_id: str


class SessionRoutes:
    """Logging in and out over HTTP, for a program that holds its user's password."""

    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self._hashing = anyio.CapacityLimiter(HASHING_THREADS)
        self.routes = [
            Route("/login", self._login, methods=["POST"]),
            Route("/logout", self._logout, methods=["POST"]),
            Route("/agent-credentials", self._agent_credentials, methods=["POST"]),
        ]

    async def open_session(self, user_id: str, password: str) -> SessionToken:
        """Log in beside the event loop, a few users at a time: Argon2 is slow on purpose."""
        self._identity.rate.spend(STRANGERS)
        if self._hashing.statistics().tasks_waiting >= MAX_WAITING_LOGINS:
            raise TooManyRequests(f"{MAX_WAITING_LOGINS} logins are waiting already.")
        return await anyio.to_thread.run_sync(
            self._identity.provider.login, user_id, password, limiter=self._hashing
        )

    async def _login(self, request: Request) -> Response:
        login = await read_json(request, Login)
        session = await self.open_session(login.user_id, login.password)
        answer = {"session_token": session.token, "expires_at": session.expires_at.isoformat()}
        return JSONResponse(answer, headers=NO_STORE)

    async def _logout(self, request: Request) -> Response:
        self._identity.provider.revoke(session_of(request, self._identity))
        return JSONResponse({"logged_out": True})

    async def _agent_credentials(self, request: Request) -> Response:
        session = session_of(request, self._identity)
        agent_id = (await read_json(request, AgentChoice)).agent_id
        target = self._identity.directory.get(agent_id)
        if not target or target.kind != "agent":
            raise Problem("No agent has this id. GET /a2a lists yours.", status=404, code="not_found")
        made = self._identity.credentials.derive_a2a_credentials(session, agent_id)
        answer = {"api_key": made.api_key, "client_id": made.client_id, "client_secret": made.client_secret}
        return JSONResponse({name: value for name, value in answer.items() if value}, headers=NO_STORE)


class ResourceRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    url: str
    kind: Kind = "mcp"
    servers: list[str] = []
    grants: dict[str, list[str]] = {}


class ResourceRoutes:
    """How an admin, from another process, registers an outside service and grants it to users."""

    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self.routes = [
            Route("/resources/{name}", self._register, methods=["PUT"]),
            Route("/resources/{name}", self._remove, methods=["DELETE"]),
        ]

    async def _register(self, request: Request) -> Response:
        identity, name, action = self._identity, request.path_params["name"], "register service"
        admin = self._admin(request, name, action)
        asked = await read_json(request, ResourceRequest)
        try:
            for user_id, scopes in asked.grants.items():
                identity.grants.check_grant(user_id, scopes)
            service = identity.resources.register(name, asked.url, kind=asked.kind, servers=asked.servers)
        except StateError:
            raise
        except WorkshopError as error:
            raise Problem(str(error)) from None
        for user_id, scopes in asked.grants.items():
            identity.grants.grant(user_id, name, scopes)
        identity.audit.record(True, admin, name, action, f"At {asked.url}, for {listing(asked.grants)}.")
        return JSONResponse(asdict(service), headers=NO_STORE)

    async def _remove(self, request: Request) -> Response:
        identity, name, action = self._identity, request.path_params["name"], "remove service"
        admin = self._admin(request, name, action)
        target = identity.directory.get(name)
        if not target or not target.url:
            raise Problem("No outside service has this name.", status=404, code="not_found")
        identity.resources.remove(name)
        identity.audit.record(True, admin, name, action, f"It was at {target.url}.")
        return JSONResponse({"removed": True})

    def _admin(self, request: Request, name: str, action: str) -> str:
        user_id = session_of(request, self._identity).user_id
        with self._identity.audit.refusals(name, action):
            if ADMIN_ROLE not in self._identity.provider.roles(user_id):
                reason = (
                    f"{user_id} may not register or remove a service. That takes the role '{ADMIN_ROLE}'."
                )
                raise AccessDenied(reason).about(user_id)
        return user_id
