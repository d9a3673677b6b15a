"""Reporting that a processor's code has failed."""

import logging
import traceback

from lib.events.contract import Event
from lib.events.errors import RunawayLoop
from lib.identity import redact

LONGEST_ERROR = 2000

logger = logging.getLogger(__name__)


def log_failure(slug: str, event: Event, error: BaseException) -> str:
    """Give the reason, fit for an event. Files and lines go to the runner's log alone."""
    reason = redact(f"{type(error).__name__}: {error}")[:LONGEST_ERROR].encode(errors="replace").decode()
    # A loop is no fault of the line that met the guard.
    frames = [] if isinstance(error, RunawayLoop) else traceback.format_tb(error.__traceback__)
    where = redact("".join(["\n", *frames]).rstrip())
    logger.warning("%s failed on %s@%d. %r%s", slug, event.stream_path, event.offset, reason, where)
    return reason
