"""The state folder: all that a stack remembers, in SQLite files that only their owner can read."""

import os
import sqlite3
import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

from filelock import FileLock, Timeout

from lib.errors import WorkshopError
from lib.web.background import StackStopped

FORMAT_VERSION = 1
# The file that lists a folder's databases, so that one that has gone is not taken for a new one.
INDEX = "databases"
BEFORE_THE_INDEX = ("audit.db", "conversations.db", "events.db", "identity.db", "restocks.db", "tasks.db")
RESTORE = "Restore it from a backup, or start afresh in a new folder."

DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
DISK_FAULTS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN)

Parameters = Sequence[Any] | Mapping[str, Any]


class StateError(WorkshopError):
    """The state folder cannot be used."""


class StorageError(StateError, sqlite3.OperationalError):
    """A database could not be read or written: the disk is full, or the file is damaged."""


def state_path(given: Path | str) -> Path:
    """Turn a folder as a user typed it into an absolute path."""
    try:
        return Path(given).expanduser().resolve()
    except (RuntimeError, OSError, ValueError) as error:
        raise StateError(f"Cannot keep state in {given}: {str(error).rstrip('.')}.") from None


def sqlite_uri(path: PurePath) -> str:
    """Make the `file:` URI of an absolute path, to which SQLite's options can be added.

    `as_uri()` puts the server of a Windows network folder where the host goes, and SQLite takes no host.
    """
    quoted = quote(os.fsencode(path.as_posix()), safe="/:")
    return f"file://{quoted}" if quoted.startswith("/") else f"file:///{quoted}"


class Database:
    """One SQLite connection that threads take turns on. Without a path it lives in memory.

    Every commit survives a killed process. A `durable` one also survives a power cut.
    """

    def __init__(self, path: Path | None = None, *, durable: bool = True) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._closed = False
        try:
            self._connection = sqlite3.connect(
                path or ":memory:", check_same_thread=False, isolation_level=None
            )
        except sqlite3.Error as error:
            raise StateError(f"Cannot open {path}: {error}.") from None
        try:
            self.create(f"PRAGMA journal_mode=WAL; PRAGMA synchronous={'FULL' if durable else 'NORMAL'};")
        except sqlite3.DatabaseError:
            self._connection.close()
            raise

    def create(self, schema: str) -> None:
        with self._lock:
            try:
                self._open().executescript(schema)
            except sqlite3.DatabaseError as error:
                raise self._explained(error) from None

    def execute(self, sql: str, parameters: Parameters = ()) -> int:
        """Run a change and return how many rows it touched."""
        with self._lock:
            try:
                return self._open().execute(sql, parameters).rowcount
            except sqlite3.DatabaseError as error:
                raise self._explained(error) from None

    def all(self, sql: str, parameters: Parameters = ()) -> list[Any]:
        with self._lock:
            try:
                return self._open().execute(sql, parameters).fetchall()
            except sqlite3.DatabaseError as error:
                raise self._explained(error) from None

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
            self.execute("BEGIN IMMEDIATE")
            try:
                yield
                if self._connection.in_transaction:
                    self.execute("COMMIT")
            finally:
                self._connection.rollback()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._connection.close()

    def _open(self) -> sqlite3.Connection:
        if self._closed:
            raise StackStopped
        return self._connection

    def _explained(self, error: sqlite3.DatabaseError) -> sqlite3.DatabaseError:
        """Name the file in an error of the disk or of the file. An error in the SQL stays as it is."""
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # The higher bits only add detail.
        name = self.path.name if self.path else "the database"
        if code in DAMAGE:
            return StorageError(f"{name} in the state folder is damaged ({error}). {RESTORE}")
        if code in DISK_FAULTS:
            return StorageError(f"The stack cannot write its state to {name}: {error}. Check the disk.")
        return error

    def __del__(self) -> None:
        if hasattr(self, "_connection"):
            self._connection.close()


class Markers:
    """A small set of names that can be added to on a full disk: each is an empty file beside a database."""

    def __init__(self, database: Database, label: str) -> None:
        self._folder = database.path.parent if database.path else None
        self._suffix = f".{label}"
        self._names = {file.stem for file in self._folder.glob(f"*{self._suffix}")} if self._folder else set()

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names.copy())

    def add(self, name: str) -> None:
        """Add a name. If not even an empty file can be made, it is kept until the process ends."""
        self._names.add(name)
        if self._folder:
            with suppress(OSError):
                (self._folder / f"{name}{self._suffix}").touch(mode=0o600)

    def discard(self, name: str) -> None:
        self._names.discard(name)
        if self._folder:
            (self._folder / f"{name}{self._suffix}").unlink(missing_ok=True)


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
        try:
            self._known = self._checked_databases()
        except BaseException:
            self._lock.release()
            raise

    def _check_format(self) -> None:
        marker = self.path / "format-version"
        version = marker.read_text(encoding="utf-8-sig", errors="replace").strip() if marker.exists() else ""
        if not version:
            if any(entry != marker and not entry.name.startswith(".") for entry in self.path.iterdir()):
                raise StateError(f"{self.path} holds other files. Choose an empty or a new folder for state.")
            marker.write_text(f"{FORMAT_VERSION}\n", encoding="utf-8")
        elif not version.isdecimal():
            raise StateError(f"{marker} is damaged: it should hold a number. {RESTORE}")
        elif version != str(FORMAT_VERSION):
            raise StateError(
                f"{self.path} has format version {version}, and this release reads version {FORMAT_VERSION}. "
                "Upgrade the workshop, or choose another folder."
            )

    def _checked_databases(self) -> set[str]:
        """Check every database that the folder has held, and return their names.

        SQLite takes an emptied or missing file for a new one. Withdrawn grants would then come back.
        A folder of release 0.1.0 has no index, and its databases have no stamps. It gets both here.
        """
        index = self.path / INDEX
        try:
            listed = index.read_text(encoding="utf-8", errors="replace").split() if index.exists() else []
            names = set(listed or [name for name in BEFORE_THE_INDEX if (self.path / name).exists()])
            for name in sorted(names):
                _require_whole(self.path / name, is_stamped=bool(listed))
            if not listed:
                for name in names:
                    _stamp(self.path / name)
                self.file(INDEX).write_text("".join(f"{name}\n" for name in names), encoding="utf-8")
        except OSError as error:
            raise StateError(f"Cannot keep state in {self.path}: {error.strerror}.") from None
        return names

    def file(self, name: str) -> Path:
        """The path of a file in the folder, made private before anything is written to it."""
        path = self.path / name
        if not path.exists():
            path.touch(mode=0o600)
        return path

    def database(self, name: str, *, durable: bool = True) -> Database:
        """Open `<name>.db`. It is closed with the folder."""
        file_name = f"{name}.db"
        try:
            if file_name not in self._known:
                _stamp(self.file(file_name))
                with self.file(INDEX).open("a", encoding="utf-8") as index:
                    index.write(f"{file_name}\n")
                self._known.add(file_name)
            database = Database(self.file(file_name), durable=durable)
            self._databases.append(database)
        except OSError as error:
            raise StateError(f"Cannot keep state in {self.path}: {error.strerror}.") from None
        return database

    def close(self) -> None:
        while self._databases:
            self._databases.pop().close()
        self._lock.release()


def _stamp_of(path: Path) -> int:
    """The number in a database's header that tells it from a new one, and from any other."""
    return zlib.crc32(path.name.encode()) >> 1


def _stamp(path: Path) -> None:
    with closing(Database(path)) as database:
        database.create(f"PRAGMA application_id={_stamp_of(path)}")


def _require_whole(path: Path, is_stamped: bool) -> None:
    lost = f"and the stack's state would be lost with it. {RESTORE}"
    if not path.exists():
        raise StateError(f"{path} is missing, {lost}")
    try:
        with closing(sqlite3.connect(path)) as connection:
            (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
            (stamp,) = connection.execute("PRAGMA application_id").fetchone()
            (tables,) = connection.execute("SELECT count(*) FROM sqlite_master").fetchone()
    except sqlite3.DatabaseError as error:
        verdict = str(error)
        if error.sqlite_errorcode & 0xFF not in DAMAGE:
            raise StateError(f"Cannot open {path}: {error}. Check the disk.") from None
    if verdict != "ok":
        raise StateError(f"{path} is damaged ({verdict.splitlines()[-1]}). {RESTORE}")
    if stamp != _stamp_of(path) and (is_stamped or not tables):
        raise StateError(f"{path} {'holds another database' if tables else 'is empty'}, {lost}")
