"""Requests to the streams service as one user, with a bearer that renews itself."""

import asyncio
import json as jsonlib
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import httpx2

from lib.errors import WorkshopError
from lib.events.errors import refusal_from
from lib.events.store import QUIET_SECONDS
from lib.identity import Credential, SessionToken, lab_users
from lib.identity.client import IdentityClient, RenewingToken, Unreachable, bearer
from lib.identity.directory import checked_name
from lib.settings import Settings
from lib.web.loopback import client_options

DEFAULT_USER = "analyst_duc"
REQUESTS_AT_ONCE = 8
ATTEMPTS = 10


def configured_user(settings: Settings) -> str:
    return (settings.workshop_user or DEFAULT_USER).lower()


@dataclass(frozen=True)
class Login:
    user_id: str
    password: str = field(repr=False)

    @classmethod
    def of(cls, settings: Settings) -> "Login":
        """A lab user's password is public, so it need not be set."""
        user_id = configured_user(settings)
        if settings.workshop_password:
            return cls(user_id, settings.workshop_password.get_secret_value())
        if user := lab_users().get(user_id):
            return cls(user_id, user.password)
        raise WorkshopError(f"{user_id} is not a lab user. Set WORKSHOP_PASSWORD, or another WORKSHOP_USER.")


class Connection:
    def __init__(self, base_url: str, login: SessionToken | Login, project: str | None) -> None:
        if not base_url.startswith(("http://", "https://")):
            raise WorkshopError(
                f"{base_url!r:.80} is not a stack's URL. Write it like http://127.0.0.1:8765."
            )
        self.base_url = base_url.rstrip("/")
        self.user_id = login.user_id
        self.project = checked_name(project or login.user_id, "a project")
        self._login = login
        self._session = login if isinstance(login, SessionToken) else None
        # A live stream that stays silent for three of the service's heartbeats is dead.
        self._http = httpx2.AsyncClient(
            timeout=3 * QUIET_SECONDS, limits=httpx2.Limits(max_connections=None), **client_options(base_url)
        )
        self._identity = IdentityClient(base_url, self._http)
        self._token = RenewingToken(lambda: self.token_for("/api/streams"))
        self._renewing = asyncio.Lock()
        self._turns = asyncio.Semaphore(REQUESTS_AT_ONCE)

    async def session(self) -> SessionToken:
        """Given a password, it logs in again when the hour is up. A logout is final."""
        if isinstance(self._login, SessionToken):
            return self._login
        if not self._session or self._session.expires_at <= datetime.now(UTC):
            self._session = await self._identity.login(self._login.user_id, self._login.password)
        return self._session

    async def token_for(self, path: str) -> Credential:
        """A bearer for the target at `path` on this stack."""
        return await self._identity.token_for(await self.session(), self.base_url + path)

    async def request(
        self, method: str, path: str, *, stream: bool = False, **options: Any
    ) -> httpx2.Response:
        """A refusal at the door is tried again here, since it means that nothing was done."""
        if "json" in options:
            options["content"] = jsonlib.dumps(options.pop("json"))
        async with self._turns:
            for attempt in range(1, ATTEMPTS + 1):
                response = await self._send(method, path, stream, options)
                if response.is_success:
                    return response
                if response.status_code == 401 and attempt == 1:
                    self._token.discard()
                elif response.status_code == 429 and attempt < ATTEMPTS:
                    await asyncio.sleep(float(response.headers.get("retry-after", 1)))
                else:
                    break
        raise refusal_from(response.status_code, response.content)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def _send(self, method: str, path: str, stream: bool, options: dict[str, Any]) -> httpx2.Response:
        async with self._renewing:
            headers = {
                "X-Project": self.project,
                "Content-Type": "application/json",
                **bearer(await self._token()),
            }
        request = self._http.build_request(
            method, f"{self.base_url}/api/streams{path}", headers=headers, **options
        )
        try:
            response = await self._http.send(request, stream=stream)
            if not response.is_success:
                await response.aread()
        except httpx2.TransportError:
            raise Unreachable(self.base_url) from None
        return response
