"""Many writers, one wait for the disk."""

import asyncio
import sqlite3
import time
from collections.abc import Callable
from typing import Any, TypeVar

from lib.events.errors import NotStored
from lib.state import Database
from lib.web.problems import Problem

T = TypeVar("T")
Change = Callable[[], Any]
Batch = list[tuple[Change, asyncio.Future[Any]]]

QUICK_SECONDS = 0.002


class GroupCommit:
    """Changes that arrive while the disk is busy share the next transaction. Nobody waits for company."""

    def __init__(self, database: Database, after_commit: Callable[[], None]) -> None:
        self._database = database
        self._after_commit = after_commit
        self._waiting: Batch = []
        self._busy = False
        self._usual_seconds = 0.0

    def apply(self, change: Callable[[], T]) -> asyncio.Future[T]:
        """Done once `change` is on disk. It may refuse with a `Problem`, and what it wrote still stands."""
        loop = asyncio.get_running_loop()
        done: asyncio.Future[T] = loop.create_future()
        self._waiting.append((change, done))
        if not self._busy:
            self._busy = True
            loop.call_soon(self._begin)
        return done

    def _begin(self) -> None:
        batch, self._waiting = self._waiting, []
        changes = [change for change, _ in batch]
        # A trip to a thread costs as much as a quick disk does. A slow one must not stall the loop.
        if self._usual_seconds < QUICK_SECONDS:
            self._finish(batch, self._commit(changes))
        else:
            committing = asyncio.get_running_loop().run_in_executor(None, self._commit, changes)
            committing.add_done_callback(lambda _: self._finish(batch, committing.result()))

    def _finish(self, batch: Batch, outcomes: list[Any]) -> None:
        self._after_commit()
        for (_, done), outcome in zip(batch, outcomes, strict=True):
            _settle(done, outcome)
        self._busy = bool(self._waiting)
        if self._busy:
            asyncio.get_running_loop().call_soon(self._begin)

    def _commit(self, changes: list[Change]) -> list[Any]:
        started = time.perf_counter()
        try:
            with self._database.transaction():
                return [_outcome_of(change) for change in changes]
        except sqlite3.OperationalError as error:
            return [
                NotStored(f"Nothing was stored: {error}. Check the disk, and send it again.") for _ in changes
            ]
        except Exception as error:
            return [error] * len(changes)
        finally:
            self._usual_seconds += (time.perf_counter() - started - self._usual_seconds) / 8


def _outcome_of(change: Change) -> Any:
    try:
        return change()
    except Problem as refusal:
        return refusal


def _settle(done: asyncio.Future[Any], outcome: Any) -> None:
    if done.cancelled():
        return
    if isinstance(outcome, Exception):
        done.set_exception(outcome)
    else:
        done.set_result(outcome)
