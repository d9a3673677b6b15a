"""Tasks in SQLite, each visible only to the user who began it, and the record of the changes they made."""

import logging
import sqlite3
import time
from collections import OrderedDict
from copy import deepcopy
from dataclasses import replace
from typing import TypeVar

from a2a.server.context import ServerCallContext
from a2a.server.tasks import TaskStore
from a2a.types import ListTasksRequest, ListTasksResponse, Task, TaskState
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE, TERMINAL_TASK_STATES
from a2a.utils.errors import InvalidParamsError
from a2a.utils.task import ListTasksCursor, decode_list_tasks_cursor, encode_list_tasks_cursor
from pydantic import TypeAdapter

from lib.a2a_framework.replies import changes_in, ending_message
from lib.identity import AuditLog
from lib.runs import Change
from lib.runs.checkpoints import Retention
from lib.state import Database

CUT_OFF = "The server stopped while this task was running. Check what it had done, then send it again."
NOT_RECORDED = "The server could not store the approval, so it did not begin."
RUNNING = (TaskState.TASK_STATE_SUBMITTED, TaskState.TASK_STATE_WORKING)
LATEST = 2**63 - 1
KEPT_IN_MEMORY = 10_000

SCHEMA = """
CREATE TABLE IF NOT EXISTS tasks (
    id TEXT PRIMARY KEY, agent_id TEXT NOT NULL, user_id TEXT NOT NULL, context_id TEXT NOT NULL,
    state INTEGER NOT NULL, updated INTEGER NOT NULL, body BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS tasks_by_owner ON tasks (agent_id, user_id, updated);
CREATE INDEX IF NOT EXISTS tasks_by_age ON tasks (updated);
"""
SAVE = f"""
INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?)
ON CONFLICT (id) DO UPDATE SET state = excluded.state, updated = excluded.updated, body = excluded.body
WHERE agent_id = excluded.agent_id AND user_id = excluded.user_id
AND state NOT IN {tuple(TERMINAL_TASK_STATES)}
"""
MATCHING = """
FROM tasks WHERE agent_id = :agent AND user_id = :user AND updated >= :since
AND :context IN ('', context_id) AND :state IN (0, state)
"""
CHANGES_SCHEMA = """
CREATE TABLE IF NOT EXISTS changes (
    task_id TEXT NOT NULL, id TEXT NOT NULL, body TEXT NOT NULL, updated INTEGER NOT NULL,
    PRIMARY KEY (task_id, id)
);
CREATE INDEX IF NOT EXISTS changes_by_age ON changes (updated);
"""
RECORD = """
INSERT INTO changes VALUES (?, ?, ?, ?)
ON CONFLICT (task_id, id) DO UPDATE SET body = excluded.body, updated = excluded.updated
"""

_CHANGE = TypeAdapter(Change)
Key = TypeVar("Key")
Value = TypeVar("Value")

logger = logging.getLogger(__name__)


class Recent(OrderedDict[Key, Value]):
    """A dict in memory that keeps only its newest `KEPT_IN_MEMORY` entries."""

    def __setitem__(self, key: Key, value: Value) -> None:
        super().__setitem__(key, value)
        if len(self) > KEPT_IN_MEMORY:
            self.popitem(last=False)


class ChangeLog:
    """What users decided on each task's changes, and what came of them.

    An approval is on disk before its change begins, so no crash can hide that the change may have been made.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        database.create(CHANGES_SCHEMA)
        self._retention = Retention(database, "changes", key="rowid")
        self._unsaved: dict[str, dict[str, Change]] = {}

    def record(self, task_id: str, change: Change) -> None:
        """Store a change. On a full disk, an approval raises, and a result is kept in memory."""
        try:
            self._retention.sweep_if_due()
            self._database.execute(RECORD, [task_id, change.id, _CHANGE.dump_json(change), time.time_ns()])
            self._unsaved.get(task_id, {}).pop(change.id, None)
        except sqlite3.OperationalError:
            unsaved = self._unsaved.setdefault(task_id, {})
            if change.state == "approved":
                unsaved[change.id] = replace(change, state="failed", reason=NOT_RECORDED)
                raise
            unsaved[change.id] = change

    def of(self, task_id: str) -> list[Change]:
        rows = self._database.all("SELECT id, body FROM changes WHERE task_id = ? ORDER BY rowid", [task_id])
        changes = {change_id: _CHANGE.validate_json(body) for change_id, body in rows}
        return list((changes | self._unsaved.get(task_id, {})).values())


class TaskTable:
    """The tasks of all agents. Open it before any agent runs: whatever is running then was cut off.

    A running task is written when its state changes, and not for each step or piece of text in between.
    """

    def __init__(self, database: Database, changes: ChangeLog) -> None:
        self.database = database
        database.create(SCHEMA)
        self._retention = Retention(database, "tasks")
        # By agent, user and id: the tasks that are running, and any that a full disk kept from being written.
        self.in_memory: dict[tuple[str, str, str], Task] = {}
        self._fail_those_cut_off(changes)

    def save(self, task: Task, agent_id: str, user_id: str) -> None:
        """Store a task. One that has ended stays as it ended."""
        key = agent_id, user_id, task.id
        before = self.in_memory.get(key)
        if before and before.status.state in TERMINAL_TASK_STATES:
            return
        if before and before.status.state == task.status.state and task.status.state in RUNNING:
            self.in_memory[key] = task
            return
        try:
            is_written = self._write(task, agent_id, user_id)
        except sqlite3.OperationalError as error:
            if not before:
                raise
            # Work has been done by now, and its caller must hear how it ended.
            logger.error("Task %s is kept in memory only. %s", task.id, error)
            self.in_memory[key] = task
            return
        if is_written and task.status.state in RUNNING:
            self.in_memory[key] = task
        else:
            self.in_memory.pop(key, None)

    def _write(self, task: Task, agent_id: str, user_id: str) -> bool:
        updated = task.status.timestamp.ToNanoseconds() or time.time_ns()
        row = [task.id, agent_id, user_id, task.context_id, task.status.state, updated]
        written = self.database.execute(SAVE, [*row, task.SerializeToString()])
        self._retention.sweep_if_due()
        return written > 0

    def _fail_those_cut_off(self, log: ChangeLog) -> None:
        waiting = TaskState.TASK_STATE_INPUT_REQUIRED
        sql = "SELECT agent_id, user_id, body FROM tasks WHERE state IN (?, ?, ?)"
        for agent_id, user_id, body in self.database.all(sql, [*RUNNING, waiting]):
            task = Task.FromString(body)
            changes = log.of(task.id)
            # A question names the decisions before it. With a later one on record, it has had its answer.
            if task.status.state == waiting and len(changes) <= len(changes_in(task.status.message)):
                continue
            task.status.state = TaskState.TASK_STATE_FAILED
            task.status.message.CopyFrom(ending_message(task.id, task.context_id, CUT_OFF, changes))
            task.status.timestamp.GetCurrentTime()
            self._write(task, agent_id, user_id)


class SqliteTaskStore(TaskStore):
    """One agent's part of the table. Each query takes microseconds, less than a hop to a thread would."""

    def __init__(self, table: TaskTable, agent_id: str, audit: AuditLog) -> None:
        self._table = table
        self._database = table.database
        self._agent_id = agent_id
        self._audit = audit

    async def save(self, task: Task, context: ServerCallContext) -> None:
        self._table.save(task, self._agent_id, context.user.user_name)

    async def get(self, task_id: str, context: ServerCallContext) -> Task | None:
        """Find a task. To the caller, another user's task does not exist. The audit log knows better."""
        sql = "SELECT user_id, body FROM tasks WHERE id = ? AND agent_id = ?"
        if not (row := self._database.one(sql, [task_id, self._agent_id])):
            return None
        (owner, body), user_id = row, context.user.user_name
        if owner != user_id:
            self._audit.record(False, user_id, self._agent_id, f"open task {task_id}", f"It is {owner}'s.")
            return None
        return self._latest(user_id, task_id, body)

    async def list(self, params: ListTasksRequest, context: ServerCallContext) -> ListTasksResponse:
        """One page, newest first."""
        size = params.page_size or DEFAULT_LIST_TASKS_PAGE_SIZE
        cursor = _cursor(params.page_token)
        values = {
            "agent": self._agent_id,
            "user": context.user.user_name,
            "since": _in_range(params.status_timestamp_after.ToNanoseconds()),
            "context": params.context_id,
            "state": params.status,
        }
        rows = self._database.all(
            f"""SELECT updated, id, body {MATCHING} AND (updated, id) < (:updated, :id)
                ORDER BY updated DESC, id DESC LIMIT :size + 1""",
            {**values, "updated": _in_range(cursor.timestamp_ns or 0), "id": cursor.task_id, "size": size},
        )
        has_more = len(rows) > size
        return ListTasksResponse(
            tasks=[self._latest(context.user.user_name, task_id, body) for _, task_id, body in rows[:size]],
            next_page_token=encode_list_tasks_cursor(ListTasksCursor(*rows[size - 1][:2]))
            if has_more
            else "",
            page_size=size,
            total_size=self._database.one(f"SELECT count(*) {MATCHING}", values)[0],
        )

    async def delete(self, task_id: str, context: ServerCallContext) -> None:
        sql = "DELETE FROM tasks WHERE id = ? AND agent_id = ? AND user_id = ?"
        self._database.execute(sql, [task_id, self._agent_id, context.user.user_name])
        self._table.in_memory.pop((self._agent_id, context.user.user_name, task_id), None)

    def _latest(self, user_id: str, task_id: str, stored: bytes) -> Task:
        newer = self._table.in_memory.get((self._agent_id, user_id, task_id))
        return deepcopy(newer) if newer else Task.FromString(stored)


def _cursor(page_token: str) -> ListTasksCursor:
    cursor = decode_list_tasks_cursor(page_token) if page_token else ListTasksCursor(LATEST, "")
    if cursor is None or not cursor.task_id.isprintable():
        raise InvalidParamsError("This page token is not one we gave out. Begin again without it.")
    return cursor


def _in_range(nanoseconds: int) -> int:
    """SQLite's integers end in the year 2262, and the protocol's times do not."""
    return max(0, min(nanoseconds, LATEST))
