"""Subscriptions: the service pushes a stream's events to a URL, one at a time, until each is acknowledged."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import NamedTuple

import httpx2
from pydantic import BaseModel, ConfigDict, Field, SecretStr

from lib.errors import WorkshopError
from lib.events.allow_list import allowed_client, require_allowed
from lib.events.contract import READ, SHORTEST_SECRET, Subscription, normalize_path, signed_headers
from lib.events.retry import back_off, with_retry
from lib.events.service.store import EventStore
from lib.identity import STREAMS, AccessDenied, Identity
from lib.web.problems import Problem

MAX_PER_USER = 100
LONGEST_WAIT_SECONDS = 10

SCHEMA = """
CREATE TABLE IF NOT EXISTS subscriptions (
    project TEXT NOT NULL, user_id TEXT NOT NULL, name TEXT NOT NULL,
    path TEXT NOT NULL, url TEXT NOT NULL, secret TEXT NOT NULL, delivered INTEGER NOT NULL,
    PRIMARY KEY (project, user_id, name)
);
"""
UPSERT = """
INSERT INTO subscriptions VALUES (?, ?, ?, ?, ?, ?, 0) ON CONFLICT DO UPDATE
SET delivered = delivered * (path = excluded.path), path = excluded.path, url = excluded.url,
    secret = excluded.secret
"""
WHERE_KEY = "WHERE project = ? AND user_id = ? AND name = ?"

logger = logging.getLogger(__name__)


class Key(NamedTuple):
    project: str
    user_id: str
    name: str


class SubscriptionInput(BaseModel):
    model_config = ConfigDict(extra="forbid")

    path: str
    url: str = Field(max_length=2048)
    secret: SecretStr = Field(min_length=SHORTEST_SECRET, max_length=256)


class Subscriptions:
    """Keeps the subscriptions and pushes for each. One outlives its owner's session, but not their grant."""

    def __init__(self, store: EventStore, identity: Identity) -> None:
        self._store = store
        self._identity = identity
        self._pushing: dict[Key, asyncio.Task[None]] = {}
        self._failures: dict[Key, str] = {}
        store.writer.create(SCHEMA)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        for row in self._store.reader.all("SELECT project, user_id, name FROM subscriptions"):
            self._start(Key(*row))
        try:
            yield
        finally:
            for task in self._pushing.values():
                task.cancel()
            await asyncio.gather(*self._pushing.values(), return_exceptions=True)

    def of(self, project: str, user_id: str) -> list[Subscription]:
        sql = "SELECT name, path, url, delivered FROM subscriptions WHERE project = ? AND user_id = ?"
        failures = {key.name: why for key, why in self._failures.items() if key[:2] == (project, user_id)}
        return [
            Subscription(name=name, path=path, url=url, delivered=delivered, failure=failures.get(name))
            for name, path, url, delivered in self._store.reader.all(sql, (project, user_id))
        ]

    async def put(self, key: Key, wanted: SubscriptionInput) -> None:
        """Add one or change it. While its path stays the same, delivery goes on from where it was."""
        path, url = normalize_path(wanted.path), str(require_allowed(wanted.url))

        def change() -> None:
            sql = "SELECT count(*) FROM subscriptions WHERE user_id = ?2 AND (project, name) != (?1, ?3)"
            if self._store.writer.one(sql, key)[0] >= MAX_PER_USER:
                raise Problem(f"{key.user_id} has {MAX_PER_USER} subscriptions, the limit. Delete one first.")
            self._store.writer.execute(UPSERT, (*key, path, url, wanted.secret.get_secret_value()))

        await self._store.commits.apply(change)
        self._start(key)

    async def delete(self, key: Key) -> None:
        await self._write(f"DELETE FROM subscriptions {WHERE_KEY}", *key)
        self._stop(key)

    def _start(self, key: Key) -> None:
        self._stop(key)
        self._pushing[key] = asyncio.create_task(self._push_all(key))

    def _stop(self, key: Key) -> None:
        self._failures.pop(key, None)
        if task := self._pushing.pop(key, None):
            task.cancel()

    async def _push_all(self, key: Key) -> None:
        sql = f"SELECT path, url, secret, delivered FROM subscriptions {WHERE_KEY}"
        row = self._store.reader.one(sql, key)
        if not row:
            return
        path, url, secret, delivered = row
        advance = f"UPDATE subscriptions SET delivered = ? {WHERE_KEY} AND path = ?"
        try:
            async with (
                allowed_client(url) as http,
                aclosing(self._store.follow(key.project, path, delivered)) as pages,
            ):
                async for page in pages:
                    for offset, event in page:
                        body = b'{"project":"%b","event":%b}' % (key.project.encode(), event)
                        await self._push(key, http, url, secret, body)
                        await self._write(advance, offset, *key, path)
        except AccessDenied as denial:
            self._identity.audit.record(False, key.user_id, STREAMS, f"push {path}", str(denial))
            await self.delete(key)

    async def _push(self, key: Key, http: httpx2.AsyncClient, url: str, secret: str, body: bytes) -> None:
        for seconds in back_off(LONGEST_WAIT_SECONDS):
            self._require_rights(key)
            failure = await _failure_of_post(http, url, secret, body)
            if not failure:
                self._failures.pop(key, None)
                return
            if self._failures.get(key) != failure:
                logger.warning("Subscription %s of %s is waiting. %s", key.name, key.user_id, failure)
            self._failures[key] = failure
            await asyncio.sleep(seconds)

    def _require_rights(self, key: Key) -> None:
        granted = self._identity.grants.scopes(key.user_id, STREAMS, key.project)
        if READ not in granted or not self._identity.provider.has_user(key.user_id):
            raise AccessDenied(f"Subscription {key.name} ended: {key.user_id} may not read {key.project}.")

    async def _write(self, sql: str, *values: object) -> None:
        await with_retry(lambda: self._store.commits.apply(lambda: self._store.writer.execute(sql, values)))


async def _failure_of_post(http: httpx2.AsyncClient, url: str, secret: str, body: bytes) -> str | None:
    """Push once, and say why it failed. A long answer is not read, and a redirect is not followed."""
    headers = {"Content-Type": "application/json", **signed_headers(secret, body)}
    try:
        async with http.stream("POST", url, content=body, headers=headers) as response:
            if response.status_code == 204:
                await response.aread()
            return None if response.is_success else f"The receiver answered {response.status_code}."
    except httpx2.HTTPError as error:
        return f"The receiver did not answer ({type(error).__name__})."
    except WorkshopError as error:
        return str(error)
