"""The state folder: all that a stack remembers, in SQLite files that only their owner can read."""

import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lib.errors import WorkshopError
from lib.web.background import StackStopped

FORMAT_VERSION = 1

Parameters = Sequence[Any] | Mapping[str, Any]


class StateError(WorkshopError):
    """The state folder cannot be used."""


class Database:
    """One SQLite connection that threads take turns on. Without a path it lives in memory.

    Every commit survives a killed process. A `durable` one also survives a power cut.
    """

    def __init__(self, path: Path | None = None, *, durable: bool = True) -> None:
        self._lock = threading.RLock()
        self._closed = False
        self._connection = sqlite3.connect(path or ":memory:", check_same_thread=False, isolation_level=None)
        try:
            self.create(f"PRAGMA journal_mode=WAL; PRAGMA synchronous={'FULL' if durable else 'NORMAL'};")
        except sqlite3.DatabaseError as error:
            self._connection.close()
            raise StateError(f"Cannot open {path}: {error}. Restore it, or use a new folder.") from None

    def create(self, schema: str) -> None:
        with self._lock:
            self._open().executescript(schema)

    def execute(self, sql: str, parameters: Parameters = ()) -> int:
        """Run a change and return how many rows it touched."""
        with self._lock:
            return self._open().execute(sql, parameters).rowcount

    def all(self, sql: str, parameters: Parameters = ()) -> list[Any]:
        with self._lock:
            return self._open().execute(sql, parameters).fetchall()

    def one(self, sql: str, parameters: Parameters = ()) -> Any:
        """The first row, or None."""
        return next(iter(self.all(sql, parameters)), None)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make the changes inside happen together or not at all. An inner transaction joins the outer."""
        with self._lock:
            if self._open().in_transaction:
                yield
                return
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                yield

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._connection.close()

    def _open(self) -> sqlite3.Connection:
        if self._closed:
            raise StackStopped
        return self._connection

    def __del__(self) -> None:
        if hasattr(self, "_connection"):
            self._connection.close()


class StateFolder:
    """A private, versioned folder that one stack at a time may use."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._databases: list[Database] = []
        self._lock = FileLock(path / "lock", thread_local=False, blocking=False)
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._check_format()
            path.chmod(0o700)
            self._lock.acquire()
        except Timeout:
            raise StateError(f"Another stack is using {path}. Stop it, or choose another folder.") from None
        except OSError as error:
            raise StateError(f"Cannot keep state in {path}: {error.strerror}.") from None

    def _check_format(self) -> None:
        marker = self.path / "format-version"
        version = marker.read_text(encoding="utf-8").strip() if marker.exists() else ""
        if not version:
            if any(entry != marker and not entry.name.startswith(".") for entry in self.path.iterdir()):
                raise StateError(f"{self.path} holds other files. Choose an empty or a new folder for state.")
            marker.write_text(f"{FORMAT_VERSION}\n", encoding="utf-8")
        elif version != str(FORMAT_VERSION):
            raise StateError(
                f"{self.path} has format version {version}, and this release reads version {FORMAT_VERSION}. "
                "Upgrade the workshop, or choose another folder."
            )

    def file(self, name: str) -> Path:
        """The path of a file in the folder, made private before anything is written to it."""
        path = self.path / name
        if not path.exists():
            path.touch(mode=0o600)
        return path

    def database(self, name: str, *, durable: bool = True) -> Database:
        """Open `<name>.db`. It is closed with the folder."""
        database = Database(self.file(f"{name}.db"), durable=durable)
        self._databases.append(database)
        return database

    def close(self) -> None:
        while self._databases:
            self._databases.pop().close()
        self._lock.release()
