"""The client's side of identity: getting credentials over HTTP, and renewing them unasked."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import httpx2
import jwt

from lib.errors import WorkshopError
from lib.identity.caller import BorrowedRights, require_same_user
from lib.identity.credentials import A2ACredentials
from lib.identity.directory import Scheme
from lib.identity.tokens import Credential, SessionToken, token_of
from lib.web.problems import AccessDenied, NotAuthenticated, Problem, Refused

TOKEN_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
JWT_TYPE = "urn:ietf:params:oauth:token-type:jwt"
ACCESS_TOKEN_TYPE = "urn:ietf:params:oauth:token-type:access_token"

C = TypeVar("C")
T = TypeVar("T")


class Unreachable(WorkshopError):
    def __init__(self, url: str) -> None:
        super().__init__(f"No answer from {url}: the stack has stopped or cannot be reached. Start it again.")


def problem_from(status: int, body: bytes) -> Problem:
    """Turn a refusal that came over the wire back into the exception it was."""
    try:
        answer = httpx2.Response(status, content=body).json()
        code, reason = answer["error"], answer["error_description"]
    except (ValueError, KeyError, TypeError):
        code, reason = None, f"The server answered with HTTP status {status}."
    if status == 401 or code == "invalid_grant":
        return NotAuthenticated(reason, code=code)
    if status == 403 or code in ("invalid_scope", "invalid_target"):
        return AccessDenied(reason, code=code)
    return Problem(reason, status=status, code=code)


def claims_of(token: str) -> dict[str, Any]:
    """Read a token without checking it. Anyone can: a JWT is signed, not encrypted."""
    return jwt.decode(token, options={"verify_signature": False})


def user_of(session: SessionToken | str) -> str:
    """The user whom a session's token names. Its readable fields could have been edited."""
    try:
        return str(claims_of(token_of(session)).get("sub"))
    except jwt.PyJWTError:
        raise NotAuthenticated("This session is not a JWT. Pass the one that login returned.") from None


class RenewingToken:
    """Await it for a token with at least half of its life left. Work for another user is refused one."""

    def __init__(self, fetch: Callable[[], Awaitable[str]]) -> None:
        self._fetch = fetch
        self._renewing = asyncio.Lock()
        self._token = Credential()
        self._claims: dict[str, Any] = {}
        self._renew_at = 0.0

    async def __call__(self) -> Credential:
        async with self._renewing:
            # The wall clock, because a monotonic one stands still while a laptop sleeps.
            if time.time() >= self._renew_at:
                self._token = Credential(await self._fetch())
                self._claims = claims_of(self._token)
                self._renew_at = time.time() + (self._claims["exp"] - self._claims["iat"]) / 2
            require_same_user(self._claims.get("sub", ""), self._claims.get("aud", ""))
            return self._token

    def discard(self) -> None:
        """The server refused the token: fetch another next time."""
        self._renew_at = 0.0


async def with_renewal(
    send: Callable[[C], Awaitable[T]],
    get: Callable[[], Awaitable[C]],
    discard: Callable[[], None],
    *,
    on: type[Refused] = NotAuthenticated,
) -> T:
    """Send a request with the credential that `get` gives. If that is refused, try once with a new one.

    A refused request did nothing, so it is safe to send again.
    """
    credential = await get()
    try:
        return await send(credential)
    except BorrowedRights:
        raise
    except on:
        discard()
    return await send(await get())


class IdentityClient:
    """Talks to the identity routes of the stack at `base_url`, through a client that the caller closes."""

    def __init__(self, base_url: str, http: httpx2.AsyncClient) -> None:
        self.base_url = base_url.rstrip("/")
        self._http = http

    async def login(self, user_id: str, password: str) -> SessionToken:
        token = (await self._post("/login", json={"user_id": user_id, "password": password}))["session_token"]
        return SessionToken.of(token, claims_of(token))

    async def logout(self, session: SessionToken) -> None:
        await self._post("/logout", headers=bearer(token_of(session)))

    async def token_for(self, session: SessionToken, resource: str) -> Credential:
        """A bearer for the target whose URL is `resource`."""
        require_same_user(user_of(session), resource)
        return await self._exchange(resource, subject_token=token_of(session), subject_token_type=JWT_TYPE)

    async def token_as_agent(self, received: str, actor_secret: str, resource: str) -> Credential:
        """What an agent does with the credential it received, in place of forwarding it."""
        return await self._exchange(
            resource,
            subject_token=received,
            subject_token_type=ACCESS_TOKEN_TYPE,
            actor_token=actor_secret,
            actor_token_type=ACCESS_TOKEN_TYPE,
        )

    async def agent_credentials(self, session: SessionToken, agent_id: str) -> A2ACredentials:
        require_same_user(user_of(session), agent_id)
        made = await self._post(
            "/agent-credentials", json={"agent_id": agent_id}, headers=bearer(token_of(session))
        )
        if "api_key" in made:
            return A2ACredentials(agent_id, Scheme.API_KEY, api_key=Credential(made["api_key"]))
        secret = Credential(made["client_secret"])
        return A2ACredentials(agent_id, Scheme.OAUTH2, client_id=made["client_id"], client_secret=secret)

    async def token_for_client(self, client_id: str, client_secret: str) -> Credential:
        grant = {"grant_type": "client_credentials"}
        answer = await self._post("/oauth/token", data=grant, auth=(client_id, client_secret))
        return Credential(answer["access_token"])

    async def _exchange(self, resource: str, **proof: str) -> Credential:
        answer = await self._post(
            "/oauth/token", data={"grant_type": TOKEN_EXCHANGE, "resource": resource, **proof}
        )
        return Credential(answer["access_token"])

    async def _post(self, path: str, **request: Any) -> Any:
        return await self.request("POST", path, **request)

    async def request(self, method: str, path: str, **request: Any) -> Any:
        """The JSON that one of the stack's routes answers. A refusal raises."""
        try:
            response = await self._http.request(method, self.base_url + path, **request)
        except httpx2.TransportError:
            raise Unreachable(self.base_url) from None
        if not response.is_success:
            raise problem_from(response.status_code, response.content)
        return response.json()


def bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}
