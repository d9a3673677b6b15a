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

QUICK_SECONDS = 0.002


class GroupCommit:
    """Changes that arrive while the disk is busy share the next transaction. Nobody waits for company."""

    def __init__(self, database: Database, after_commit: Callable[[], None]) -> None:
        self._database = database
        self._after_commit = after_commit
        self._waiting: list[tuple[Change, asyncio.Future[Any]]] = []
        self._committing: asyncio.Task[None] | None = None
        self._usual_seconds = 0.0

    async def apply(self, change: Callable[[], T]) -> T:
        """Return once `change` is on disk. It may refuse with a `Problem`, and what it wrote still stands."""
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append((change, done))
        self._committing = self._committing or asyncio.create_task(self._commit_all())
        return await done

    async def _commit_all(self) -> None:
        try:
            while batch := self._waiting:
                self._waiting = []
                changes = [change for change, _ in batch]
                # A trip to a thread costs as much as a quick disk does. A slow one must not stall the loop.
                if self._usual_seconds < QUICK_SECONDS:
                    outcomes = self._commit(changes)
                else:
                    outcomes = await asyncio.to_thread(self._commit, changes)
                self._after_commit()
                for (_, done), outcome in zip(batch, outcomes, strict=True):
                    _settle(done, outcome)
        finally:
            self._committing = None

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
