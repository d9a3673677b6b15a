"""Tasks in SQLite, each visible only to the user who began it, through the agent that was asked."""

import time

from a2a.helpers import new_text_message
from a2a.server.context import ServerCallContext
from a2a.server.tasks import TaskStore
from a2a.types import ListTasksRequest, ListTasksResponse, Task, TaskState
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE, TERMINAL_TASK_STATES
from a2a.utils.errors import InvalidParamsError
from a2a.utils.task import ListTasksCursor, decode_list_tasks_cursor, encode_list_tasks_cursor

from lib.identity import AuditLog
from lib.runs.checkpoints import Retention
from lib.state import Database

CUT_OFF = "The server stopped while this task was running. Check what it had done, then send it again."
LATEST = 2**63 - 1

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


class TaskTable:
    """The tasks of all agents. Open it before any agent runs: whatever is running then was cut off."""

    def __init__(self, database: Database) -> None:
        self.database = database
        database.create(SCHEMA)
        self._retention = Retention(database, "tasks")
        self._fail_those_cut_off()

    def save(self, task: Task, agent_id: str, user_id: str) -> None:
        """A task that has ended stays as it ended."""
        updated = task.status.timestamp.ToNanoseconds() or time.time_ns()
        row = [task.id, agent_id, user_id, task.context_id, task.status.state, updated]
        self.database.execute(SAVE, [*row, task.SerializeToString()])
        self._retention.sweep_if_due()

    def _fail_those_cut_off(self) -> None:
        running = [TaskState.TASK_STATE_SUBMITTED, TaskState.TASK_STATE_WORKING]
        sql = "SELECT agent_id, user_id, body FROM tasks WHERE state IN (?, ?)"
        for agent_id, user_id, body in self.database.all(sql, running):
            task = Task.FromString(body)
            task.status.state = TaskState.TASK_STATE_FAILED
            task.status.message.CopyFrom(
                new_text_message(CUT_OFF, context_id=task.context_id, task_id=task.id)
            )
            task.status.timestamp.GetCurrentTime()
            self.save(task, agent_id, user_id)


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
        """To the caller, another user's task is one that does not exist. The audit log knows better."""
        sql = "SELECT user_id, body FROM tasks WHERE id = ? AND agent_id = ?"
        if not (row := self._database.one(sql, [task_id, self._agent_id])):
            return None
        (owner, body), user_id = row, context.user.user_name
        if owner != user_id:
            self._audit.record(False, user_id, self._agent_id, f"open task {task_id}", f"It is {owner}'s.")
            return None
        return Task.FromString(body)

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
            tasks=[Task.FromString(body) for _, _, body in rows[:size]],
            next_page_token=encode_list_tasks_cursor(ListTasksCursor(*rows[size - 1][:2]))
            if has_more
            else "",
            page_size=size,
            total_size=self._database.one(f"SELECT count(*) {MATCHING}", values)[0],
        )

    async def delete(self, task_id: str, context: ServerCallContext) -> None:
        sql = "DELETE FROM tasks WHERE id = ? AND agent_id = ? AND user_id = ?"
        self._database.execute(sql, [task_id, self._agent_id, context.user.user_name])


def _cursor(page_token: str) -> ListTasksCursor:
    cursor = decode_list_tasks_cursor(page_token) if page_token else ListTasksCursor(LATEST, "")
    if cursor is None or not cursor.task_id.isprintable():
        raise InvalidParamsError("This page token is not one we gave out. Begin again without it.")
    return cursor


def _in_range(nanoseconds: int) -> int:
    """SQLite's integers end in the year 2262, and the protocol's times do not."""
    return max(0, min(nanoseconds, LATEST))
