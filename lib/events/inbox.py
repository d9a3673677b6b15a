"""One stream's events for one consumer: in order, none twice, and few in memory."""

import asyncio
from collections import deque

from lib.events.client import EventsClient
from lib.events.contract import Event
from lib.events.retry import patiently

KEPT_EVENTS = 100


class Inbox:
    """Live events are offered to it. History, and whatever did not fit, it fetches when its turn comes."""

    def __init__(self, client: EventsClient, path: str, replayed: int = 0) -> None:
        self._client = client
        self._path = path
        self._replayed = replayed
        self._ready: deque[Event] = deque()
        self._received = 0
        self._head = 0
        self._arrival = asyncio.Event()

    def offer(self, event: Event) -> None:
        if len(self._ready) < KEPT_EVENTS:
            self._accept(event)
        self._head = max(self._head, event.offset)
        self._arrival.set()

    @property
    def is_drained(self) -> bool:
        return not self._ready and self._received == self._head

    async def take(self) -> Event:
        while not self._ready:
            if self.is_drained:
                self._arrival.clear()
                await self._arrival.wait()
            else:
                await self.fetch()
        return self._ready.popleft()

    async def fetch(self) -> None:
        """Call it once to begin, and so learn how long the stream is."""
        # What is only replayed goes by in an instant. The rest may wait here for a slow hook.
        limit = max(KEPT_EVENTS, self._replayed - self._received)
        page = await patiently(lambda: self._client.page(self._path, self._received, limit))
        for event in page.events:
            self._accept(event)
        self._head = max(self._head, page.head)

    def _accept(self, event: Event) -> None:
        if event.offset == self._received + 1:
            self._ready.append(event)
            self._received += 1
