"""Telling a runaway loop from honest work.

Speed is no sign of one: a model streams hundreds of events a second, and a loop may turn once a minute.
What gives a loop away is that its events are caused by their own kind.
Each `judge` method gives the reason for taking an event for part of a loop, or None.
"""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

from lib.events.contract import Cause, EventInput

MAX_CHAIN = 100
MAX_REPEATS = 500
MAX_NEW_STREAMS = 1000
MAX_ALTERNATIONS = 1000
ALTERNATION_SECONDS = 60
REMEMBERED = 10_000


@dataclass
class _Chain:
    repeats: int = 0


@dataclass
class _Alternation:
    last_types: deque[str] = field(default_factory=lambda: deque(maxlen=2))
    turns: int = 0
    since: float = 0


class LoopGuard:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._chain = lru_cache(REMEMBERED)(lambda stream, origin: _Chain())
        self._spread = lru_cache(REMEMBERED)(lambda project, origin: _Chain())
        self._alternation = lru_cache(REMEMBERED)(lambda stream: _Alternation())

    def judge(self, stream: int, event: EventInput) -> str | None:
        if event.cause:
            return self._judge_chain(self._chain(stream, event.cause.origin), event.type, event.cause)
        return self._judge_alternation(self._alternation(stream), event.type)

    def judge_new_stream(self, project: str, cause: Cause) -> str | None:
        """Catch a loop that branches into new streams, which leaves too little in any one to be seen."""
        if max(cause.types.values(), default=0) < 2:
            return None
        spread = self._spread(project, cause.origin)
        spread.repeats += 1
        if spread.repeats <= MAX_NEW_STREAMS:
            return None
        return f"{cause.origin} led to over {MAX_NEW_STREAMS} new streams by repeating itself."

    def _judge_chain(self, chain: _Chain, event_type: str, cause: Cause) -> str | None:
        # A loop that branches grows wide long before it grows long.
        is_repeat = cause.types.get(event_type, 0) >= 2
        chain.repeats += is_repeat
        if sum(cause.types.values()) >= MAX_CHAIN:
            return f"{cause.origin} led to a chain of {MAX_CHAIN} events, each caused by the one before."
        if is_repeat and chain.repeats > MAX_REPEATS:
            return f"{cause.origin} led to over {MAX_REPEATS} events that were caused by their own type."
        return None

    def _judge_alternation(self, alternation: _Alternation, event_type: str) -> str | None:
        """Catch two programs that answer each other on bare HTTP. They name no causes, but take turns."""
        now = self._clock()
        takes_turn = (
            len(alternation.last_types) == 2
            and alternation.last_types[0] == event_type != alternation.last_types[1]
        )
        alternation.last_types.append(event_type)
        if not takes_turn or now - alternation.since > ALTERNATION_SECONDS:
            alternation.turns, alternation.since = 0, now
        alternation.turns += 1
        if alternation.turns <= MAX_ALTERNATIONS:
            return None
        alternation.turns = 0
        return f"{' and '.join(alternation.last_types)} took {MAX_ALTERNATIONS} turns within a minute."
