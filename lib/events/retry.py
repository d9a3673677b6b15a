"""Trying again."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from lib.errors import WorkshopError
from lib.events.errors import is_passing

T = TypeVar("T")

FIRST_SECONDS = 0.1
LONGEST_SECONDS = 2.0

logger = logging.getLogger(__name__)


def back_off(longest: float = LONGEST_SECONDS) -> Iterator[float]:
    """Waits that double, up to `longest`."""
    seconds = FIRST_SECONDS
    while True:
        yield seconds
        seconds = min(2 * seconds, longest)


async def patiently(request: Callable[[], Awaitable[T]]) -> T:
    """Outlast a restart, a full disk or a pause. `request` must be safe to repeat."""
    waits = back_off()
    while True:
        try:
            return await request()
        except WorkshopError as error:
            if not is_passing(error):
                raise
            if (seconds := next(waits)) == FIRST_SECONDS:
                logger.warning("%s Waiting for that.", error)
            await asyncio.sleep(seconds)
