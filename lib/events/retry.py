"""Retrying a request, with exponential back-off."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from lib.errors import WorkshopError
from lib.events.errors import is_transient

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


async def with_retry(
    request: Callable[[], Awaitable[T]], when: Callable[[Exception], bool] = is_transient
) -> T:
    """Repeat `request` while it fails for a transient reason: a restart, a full disk or a pause."""
    waits = back_off()
    while True:
        try:
            return await request()
        except WorkshopError as error:
            if not when(error):
                raise
            seconds = next(waits)
            if seconds == FIRST_SECONDS:
                logger.warning("%s Waiting for that.", error)
            await asyncio.sleep(seconds)


# The name by which scripts of release 0.1 import it.
patiently = with_retry
