"""Logging in and out over HTTP."""

import anyio
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from lib.identity.guard import STRANGERS, session_of
from lib.identity.layer import Identity
from lib.identity.tokens import SessionToken
from lib.web.problems import Problem, read_json
from lib.web.site import TooManyRequests

NO_STORE = {"Cache-Control": "no-store", "Pragma": "no-cache"}
HASHING_THREADS = 2
MAX_WAITING_LOGINS = 1000


class Login(BaseModel):
    user_id: str
    password: str


class AgentChoice(BaseModel):
    agent_id: str


class SessionRoutes:
    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self._hashing = anyio.CapacityLimiter(HASHING_THREADS)
        self.routes = [
            Route("/login", self._login, methods=["POST"]),
            Route("/logout", self._logout, methods=["POST"]),
            Route("/agent-credentials", self._agent_credentials, methods=["POST"]),
        ]

    async def open_session(self, user_id: str, password: str) -> SessionToken:
        """Argon2 is slow on purpose, so it runs beside the event loop, a few at a time."""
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
