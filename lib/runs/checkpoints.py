"""Where conversations and waiting approvals are kept: only where each thread stands now.

LangGraph's own savers keep every step for ever, for time travel. To remember a conversation and to go on
after an approval, the last step is enough, and it does not grow with the square of the conversation.
"""

import time
from collections.abc import Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from lib.state import Database

KEPT_SECONDS = 7 * 24 * 3600
KEPT_ITEMS = 100_000
SWEEP_SECONDS = 60


class Retention:
    """For a table whose indexed column `updated` holds nanoseconds since 1970.

    An item is all the rows with one `key`, and goes as a whole. `head` picks the row that dates it.
    """

    def __init__(
        self, database: Database, table: str, kept: int = KEPT_ITEMS, key: str = "id", head: str = "TRUE"
    ) -> None:
        self._database = database
        self._table = table
        self._kept = kept
        self._key = key
        self._heads = f"FROM {table} WHERE {head}"
        self._next_sweep = 0.0

    def sweep_if_due(self) -> None:
        if (now := time.time()) < self._next_sweep:
            return
        self._next_sweep = now + SWEEP_SECONDS
        sql = f"SELECT updated {self._heads} ORDER BY updated DESC LIMIT 1 OFFSET ?"
        (surplus,) = self._database.one(sql, [self._kept]) or [0]
        cutoff = max(surplus, int((now - KEPT_SECONDS) * 1e9))
        old = f"SELECT {self._key} {self._heads} AND updated <= ?"
        self._database.execute(f"DELETE FROM {self._table} WHERE {self._key} IN ({old})", [cutoff])


# A row with no task is the checkpoint. The others are what tasks have written since.
HEAD = "task = '' AND namespace = ''"
SCHEMA = f"""
CREATE TABLE IF NOT EXISTS checkpoints (
    thread TEXT NOT NULL, namespace TEXT NOT NULL, id TEXT NOT NULL, task TEXT NOT NULL,
    position INTEGER NOT NULL, format TEXT NOT NULL, body BLOB NOT NULL, updated INTEGER NOT NULL,
    PRIMARY KEY (thread, namespace, id, task, position)
);
CREATE INDEX IF NOT EXISTS threads_by_age ON checkpoints (updated) WHERE {HEAD};
"""


class LatestCheckpoints(BaseCheckpointSaver[int]):
    """`types` are the classes in the graph's state, beyond those of LangChain and Python."""

    def __init__(
        self, database: Database, types: Sequence[type] = (), kept_threads: int = KEPT_ITEMS
    ) -> None:
        super().__init__(serde=JsonPlusSerializer(allowed_msgpack_modules=types))
        self._database = database
        database.create(SCHEMA)
        self._retention = Retention(database, "checkpoints", kept_threads, key="thread", head=HEAD)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        place = _place(config)
        rows = self._database.all(
            """SELECT task, format, body FROM checkpoints WHERE thread = ? AND namespace = ? AND id =
               (SELECT max(id) FROM checkpoints WHERE thread = ? AND namespace = ? AND task = '')
               ORDER BY task, position""",
            [*place, *place],
        )
        if not rows:
            return None
        (_, (checkpoint, metadata)), *writes = [(row[0], self.serde.loads_typed(row[1:])) for row in rows]
        pending = [(task, channel, value) for task, (channel, value) in writes]
        return CheckpointTuple(_config(*place, checkpoint["id"]), checkpoint, metadata, None, pending)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        key = [*_place(config), checkpoint["id"]]
        with self._database.transaction():
            self._database.execute(
                "DELETE FROM checkpoints WHERE thread = ? AND namespace = ? AND id < ?", key
            )
            self._write([*key, "", 0], [checkpoint, metadata])
        self._retention.sweep_if_due()
        return _config(*key)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        key = [*_place(config), config["configurable"]["checkpoint_id"], task_id]
        with self._database.transaction():
            for position, (channel, value) in enumerate(writes):
                self._write([*key, WRITES_IDX_MAP.get(channel, position)], [channel, value])

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        with self._database.transaction():
            self._database.execute("DELETE FROM checkpoints WHERE thread = ?", [target_thread_id])
            self._database.execute(
                """INSERT INTO checkpoints SELECT ?, namespace, id, task, position, format, body, ?
                   FROM checkpoints WHERE thread = ?""",
                [target_thread_id, time.time_ns(), source_thread_id],
            )

    async def adelete_thread(self, thread_id: str) -> None:
        self._database.execute("DELETE FROM checkpoints WHERE thread = ?", [thread_id])

    def _write(self, key: list[Any], value: object) -> None:
        row = [*key, *self.serde.dumps_typed(value), time.time_ns()]
        self._database.execute("INSERT OR REPLACE INTO checkpoints VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)


def _place(config: RunnableConfig) -> tuple[str, str]:
    return config["configurable"]["thread_id"], config["configurable"].get("checkpoint_ns", "")


def _config(thread: str, namespace: str, checkpoint_id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}}


def scratch_checkpoints() -> InMemorySaver:
    """A checkpointer to lend to an agent that has none, so that it can go on after an approval."""
    return InMemorySaver(serde=_Unserialized())


class _Unserialized:
    """Keeps values as they are: the state of a graph without a checkpointer need not be serializable."""

    def dumps_typed(self, obj: Any) -> tuple[str, Any]:
        return "object", obj

    def loads_typed(self, data: tuple[str, Any]) -> Any:
        return data[1]
