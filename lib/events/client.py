"""The client of the streams service: one user, one project."""

import asyncio
import json as jsonlib
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple, Self

import httpx2
from pydantic import BaseModel

from lib.errors import WorkshopError
from lib.events.contract import (
    HEAD_HEADER,
    HEARTBEAT_SECONDS,
    MAX_EVENT_BYTES,
    MAX_PAGE_EVENTS,
    Cause,
    Event,
    EventLike,
    Subscription,
    checked_event,
    normalize_path,
)
from lib.events.errors import RunawayLoop, refusal_from
from lib.events.retry import FIRST_SECONDS, with_retry
from lib.identity import Credential, SessionToken, lab_users
from lib.identity.client import IdentityClient, RenewingToken, Unreachable, bearer, with_renewal
from lib.identity.directory import checked_name
from lib.settings import Settings, load_settings
from lib.web.loopback import client_options

DEFAULT_USER = "analyst_duc"
REQUESTS_AT_ONCE = 8
ATTEMPTS = 10

WAIT_SECONDS = 30


def configured_user(settings: Settings) -> str:
    return (settings.workshop_user or DEFAULT_USER).lower()


@dataclass(frozen=True)
class Login:
    """A user and a password, with which a client can log in again by itself."""

    user_id: str
    password: str = field(repr=False)

    @classmethod
    def of(cls, settings: Settings) -> "Login":
        """The login that the settings name. A lab user's password is public, so it need not be set."""
        user_id = configured_user(settings)
        if settings.workshop_password:
            return cls(user_id, settings.workshop_password.get_secret_value())
        if user := lab_users().get(user_id):
            return cls(user_id, user.password)
        raise WorkshopError(f"{user_id} is not a lab user. Set WORKSHOP_PASSWORD, or another WORKSHOP_USER.")


class Connection:
    """Requests to the service as one user, with a bearer that renews itself."""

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
            timeout=3 * HEARTBEAT_SECONDS,
            limits=httpx2.Limits(max_connections=None),
            **client_options(base_url),
        )
        self._identity = IdentityClient(base_url, self._http)
        self._token = RenewingToken(lambda: self.token_for("/api/streams"))
        self._turns = asyncio.Semaphore(REQUESTS_AT_ONCE)

    async def session(self) -> SessionToken:
        """The current session. Given a password, it logs in again when the hour is up. A logout is final."""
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
        """Send a request, and raise its refusal. One that meets the rate limit waits and is sent again."""
        if "json" in options:
            options["content"] = jsonlib.dumps(options.pop("json"))
        send = partial(self._send, method, path, stream, options)
        async with self._turns:
            for attempt in range(1, ATTEMPTS + 1):
                response = await with_renewal(send, self._token, self._token.discard)
                if response.status_code != 429 or attempt == ATTEMPTS:
                    break
                await asyncio.sleep(float(response.headers.get("retry-after", 1)))
        if not response.is_success:
            raise refusal_from(response.status_code, response.content)
        return response

    async def aclose(self) -> None:
        await self._http.aclose()

    async def _send(
        self, method: str, path: str, stream: bool, options: dict[str, Any], token: Credential
    ) -> httpx2.Response:
        headers = {"X-Project": self.project, "Content-Type": "application/json", **bearer(token)}
        request = self._http.build_request(
            method, f"{self.base_url}/api/streams{path}", headers=headers, **options
        )
        try:
            response = await self._http.send(request, stream=stream)
            if not response.is_success:
                await response.aread()
        except httpx2.TransportError:
            raise Unreachable(self.base_url) from None
        if response.status_code == 401:
            raise refusal_from(response.status_code, response.content)
        return response


# A runtime sets this around each hook, so that even an append made straight on a client names its cause.
current_cause: ContextVar[Cause | None] = ContextVar("cause", default=None)


class Page(NamedTuple):
    """Some events of a stream. `head` is the offset of the stream's last, which may lie beyond them."""

    events: list[Event]
    head: int


class _One(BaseModel):
    event: Event


class _Many(BaseModel):
    events: list[Event]


class EventsClient:
    """Appends to streams, reads and follows them. Use it from one event loop, inside `async with`."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self.connection.aclose()

    async def append(self, path: str, event: EventLike, *, keep_first: bool = False) -> Event:
        """Store an event. With `keep_first`, a repeated key gives the stored event whatever its content."""
        checked = checked_event(event)
        inherited = None if checked.cause else current_cause.get()
        body = checked.model_copy(update={"cause": checked.cause or inherited}).model_dump(exclude_none=True)
        send = partial(self._append, path, body, "?keep_first=true" if keep_first else "")
        if inherited:
            # Inside a hook, a chain that has been paused must still be there when it is resumed.
            return await with_retry(send, when=lambda error: isinstance(error, RunawayLoop))
        return await send()

    async def append_raw(self, path: str, body: Any) -> Event:
        """Post any JSON, as a webhook would."""
        return await self._append(path, body)

    async def page(self, path: str, after: int = 0, limit: int = MAX_PAGE_EVENTS) -> Page:
        response = await self.connection.request(
            "GET", f"{normalize_path(path)}?after={after:d}&limit={limit:d}"
        )
        return Page(_Many.model_validate_json(response.content).events, int(response.headers[HEAD_HEADER]))

    async def read(self, path: str, after: int = 0) -> list[Event]:
        """All that a stream holds after an offset."""
        events, head = await self.page(path, after)
        while events and events[-1].offset < head:
            events += (await self.page(path, events[-1].offset)).events
        return events

    def follow(self, path: str, after: int = 0) -> AsyncGenerator[Event, None]:
        """A stream's history, then each new event, across lost connections. Close it with `aclosing`."""
        return self._live(normalize_path(path), after, proven=False)

    async def position(self) -> int:
        """A bookmark for `feed`: now."""
        return int((await self.connection.request("GET", "/.feed")).json()["position"])

    def feed(self, pattern: str, after: int) -> AsyncGenerator[Event, None]:
        """The events of all matching streams, and of `/` if the pattern has wildcards, on one connection."""
        return self._live("/.feed", after, proven=True, pattern=pattern)

    async def progress(self, slug: str) -> dict[str, int]:
        """The last offset that this user's processor has handled, by stream."""
        return dict((await self.connection.request("GET", _named(".progress", slug))).json()["offsets"])

    async def save_progress(self, slug: str, offsets: dict[str, int]) -> None:
        await self.connection.request("POST", _named(".progress", slug), json={"offsets": offsets})

    async def subscribe(self, name: str, *, path: str, url: str, secret: str) -> None:
        """Have a stream's events pushed to `url`. Doing it again under one name changes that subscription."""
        wanted = {"path": path, "url": url, "secret": secret}
        await self.connection.request("PUT", _named(".subscriptions", name), json=wanted)

    async def unsubscribe(self, name: str) -> None:
        await self.connection.request("DELETE", _named(".subscriptions", name))

    async def subscriptions(self) -> list[Subscription]:
        listed = (await self.connection.request("GET", "/.subscriptions")).json()["subscriptions"]
        return [Subscription.model_validate(each) for each in listed]

    async def _append(self, path: str, body: Any, query: str = "") -> Event:
        response = await self.connection.request("POST", normalize_path(path) + query, json=body)
        return _One.model_validate_json(response.content).event

    async def _live(self, path: str, after: int, proven: bool, **query: str) -> AsyncGenerator[Event, None]:
        async def connect() -> httpx2.Response:
            params = {"live": "true", "after": after, **query}
            return await self.connection.request("GET", path, stream=True, params=params)

        # Only a service that has answered before is worth waiting for: a wrong URL should fail at once.
        response = await (with_retry(connect) if proven else connect())
        while True:
            with suppress(httpx2.TransportError):
                async with aclosing(response):
                    async for message in httpx2.EventSource(response, max_event_size=2 * MAX_EVENT_BYTES):
                        after = int(message.id)
                        yield Event.model_validate_json(message.data)
            await asyncio.sleep(FIRST_SECONDS)
            response = await with_retry(connect)


def _named(collection: str, name: str) -> str:
    return f"/{collection}/{checked_name(name, 'a processor or a subscription')}"


def create_events_client(
    base_url: str | None = None, login: SessionToken | Login | None = None, *, project: str | None = None
) -> EventsClient:
    """Make a client. What is left out comes from `BASE_URL`, `WORKSHOP_USER`, `PROJECT_SLUG`."""
    settings = load_settings()
    base_url = base_url or settings.base_url
    if not base_url:
        raise WorkshopError("Set BASE_URL to a running stack, or let run_workshop_main start one.")
    return EventsClient(Connection(base_url, login or Login.of(settings), project or settings.project_slug))


class NoSuchEvent(WorkshopError, TimeoutError):
    """The event did not come in time."""


async def wait_for_event(
    client: EventsClient,
    path: str,
    wanted: str | Callable[[Event], bool],
    *,
    after: int = 0,
    timeout: float = WAIT_SECONDS,
) -> Event:
    """The first event, past or future, that has the type `wanted` or passes it as a test."""
    seen: dict[str, None] = {}
    try:
        async with asyncio.timeout(timeout), aclosing(client.follow(path, after)) as events:
            while True:
                event = await anext(events)
                is_wanted = event.type == wanted if isinstance(wanted, str) else wanted(event)
                if is_wanted:
                    return event
                seen[event.type] = None
    except TimeoutError:
        what = wanted if isinstance(wanted, str) else "matching event"
        raise NoSuchEvent(
            f"No {what} came to {path} in {timeout:g} s. It has: {', '.join(seen) or 'nothing'}."
        ) from None
