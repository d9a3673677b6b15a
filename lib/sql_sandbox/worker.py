"""The process that runs queries. It imports only the standard library, so that it starts quickly.

Each query is compiled first against a *model*: an empty database that has only the caller's tables.
A forbidden table is not there, so neither a result nor an error message can describe it. SQLite's
authorizer alone would not do: it is never asked about columns joined by USING or NATURAL.
"""

import faulthandler
import marshal
import os
import signal
import sqlite3
import sys
from contextlib import suppress

# Python copies each row that SQLite holds. Twice this and the interpreter stay under 256 MB.
HEAP_BYTES = 100_000_000
PROCESS_BYTES = 240_000_000
VALUE_BYTES = 16_000_000
COLUMN_NAME_CHARACTERS = 100_000
MAX_MODELS = 16

READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_RECURSIVE, sqlite3.SQLITE_FUNCTION)
# These reach code, memory addresses or a table that is named in a string.
UNSAFE_FUNCTIONS = ("load_extension", "fts3_tokenizer", "rtreecheck")
TABLE_FUNCTIONS = ("json_each", "json_tree", "jsonb_each", "jsonb_tree", "generate_series")
# They only choose how a refusal is worded. Any error refuses the query.
SIGNS_OF_DENIAL = ("not authorized", "vtable constructor failed", "may not be", "one statement at a time")

Row = tuple[object, ...]
Result = tuple[list[str], list[Row], bool]


class Denied(Exception):
    """The query is something other than a read of the caller's tables."""


class Model:
    """The shape of some of a database's tables, without their rows."""

    def __init__(self, real: sqlite3.Connection, tables: frozenset[str]) -> None:
        self.connection = connect(":memory:")
        # EXPLAIN shows a BLOB literal as if it were text.
        self.connection.text_factory = lambda text: text.decode("utf-8", "replace")
        # A table of the file's own takes the place of the function with its name.
        functions = [name for name in TABLE_FUNCTIONS if not definitions(real, name)]
        self.readable: set[object] = set()
        for table in sorted(tables):
            self._copy(real, table)
        for name in (*tables, *functions):
            with suppress(sqlite3.OperationalError):  # What is absent stays unreadable.
                self.readable |= self._storage_of(name, is_function=name in functions)
        self.connection.set_authorizer(authorize)

    def check(self, sql: str) -> None:
        try:
            program = self._compile(sql)
        except sqlite3.DatabaseError as error:
            if str(error).startswith("no such table"):
                raise Denied(f"You have {error!s:.200}.") from None
            if any(sign in str(error) for sign in SIGNS_OF_DENIAL):
                raise Denied("That is more than one read of your tables.") from None
            raise
        if not any(opcode == "ResultRow" for opcode, _ in program):
            raise Denied("That is not a SELECT.")
        if not opened_by(program) <= self.readable:
            raise Denied("SQLite's own tables are not open to you.")

    def _compile(self, sql: str) -> set[tuple[str, object]]:
        """Each kind of instruction in the statement's program, with what it opens."""
        steps = self.connection.execute(f"EXPLAIN {sql}")
        return {(step[1], step[5] if step[1] == "VOpen" else step[3]) for step in steps}

    def _copy(self, real: sqlite3.Connection, table: str) -> None:
        for kind, _, sql in definitions(real, table):
            if kind != "view":
                with suppress(sqlite3.OperationalError):
                    self.connection.execute(sql)
        # A view, or a table that cannot be made without another, is modelled by its columns alone.
        if definitions(real, table) and not definitions(self.connection, table):
            with suppress(sqlite3.OperationalError):
                names = real.execute("SELECT name FROM pragma_table_xinfo(?)", [table])
                columns = ", ".join(quoted(name) for (name,) in names)
                self.connection.execute(f"CREATE TABLE {quoted(table)} ({columns})")

    def _storage_of(self, name: str, *, is_function: bool) -> set[object]:
        """The root pages of a table and its indexes, or the address of a virtual table."""
        pages: set[object] = {page for _, page, _ in definitions(self.connection, name)}
        if not pages and not is_function:
            return set()
        return pages | opened_by(self._compile(f"SELECT * FROM {quoted(name)}"))


class Reader:
    """The real file, and a model for each set of tables that has been asked for lately."""

    def __init__(self, uri: str, inode: int) -> None:
        self.inode = inode
        self.connection = connect(f"{uri}?mode=ro")
        self.connection.execute("PRAGMA query_only = ON")
        self.models: dict[tuple[int, frozenset[str]], Model] = {}

    def query(self, sql: str, tables: frozenset[str], max_rows: int, max_bytes: int) -> Result:
        # One transaction, so that the schema cannot change between the check and the read.
        with self.connection:
            self.connection.execute("BEGIN")
            self._model(tables).check(sql)
            # Text comes undecoded, so that it is measured before it takes up more memory.
            self.connection.text_factory = bytearray
            cursor = self.connection.cursor()
            try:
                return fetch(cursor.execute(sql), max_rows, max_bytes)
            finally:
                cursor.close()
                self.connection.text_factory = str

    def _model(self, tables: frozenset[str]) -> Model:
        (version,) = self.connection.execute("PRAGMA schema_version").fetchone()
        if (version, tables) not in self.models:
            if len(self.models) == MAX_MODELS:
                self.models.pop(next(iter(self.models))).connection.close()
            self.models[version, tables] = Model(self.connection, tables)
        return self.models[version, tables]


def connect(uri: str) -> sqlite3.Connection:
    # A cached statement would keep memory that the next caller needs.
    connection = sqlite3.connect(uri, uri=True, isolation_level=None, cached_statements=0)
    connection.execute(f"PRAGMA hard_heap_limit = {HEAP_BYTES}")
    connection.execute("PRAGMA temp_store = MEMORY")
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, VALUE_BYTES)
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    return connection


def definitions(connection: sqlite3.Connection, table: str) -> list[tuple[str, int, str]]:
    """Kind, root page and SQL of a table or view, then of its indexes."""
    return connection.execute(
        "SELECT type, rootpage, coalesce(sql, '') FROM sqlite_master "
        "WHERE tbl_name = ? COLLATE NOCASE AND type != 'trigger' ORDER BY type = 'index'",
        [table],
    ).fetchall()


def opened_by(program: set[tuple[str, object]]) -> set[object]:
    return {target for opcode, target in program if opcode in ("OpenRead", "ReopenIdx", "VOpen")}


def authorize(action: int, first: str | None, second: str | None, *context: str | None) -> int:
    unsafe = action == sqlite3.SQLITE_FUNCTION and second in UNSAFE_FUNCTIONS
    return sqlite3.SQLITE_OK if action in READING and not unsafe else sqlite3.SQLITE_DENY


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def fetch(cursor: sqlite3.Cursor, max_rows: int, max_bytes: int) -> Result:
    columns = [column[0] for column in cursor.description]
    if sum(map(len, columns)) > COLUMN_NAME_CHARACTERS:
        raise ValueError("its column names are too long. Give them short ones with AS.")
    rows: list[Row] = []
    for row in cursor:
        max_bytes -= sum(len(value) if isinstance(value, bytes | bytearray) else 8 for value in row)
        if len(rows) == max_rows or max_bytes < 0:
            return columns, rows, True
        rows.append(tuple(map(decoded, row)))
    return columns, rows, False


def decoded(value: object) -> object:
    return value.decode("utf-8", "replace") if isinstance(value, bytearray) else value


def serve(path: str, uri: str) -> None:
    """Answer requests until the parent closes the pipe, as it does when it dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on.
    if sys.platform == "linux":
        import resource

        # A second line of defence, where the system offers one. A lower limit is left alone.
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_DATA, (PROCESS_BYTES, PROCESS_BYTES))
    reader: Reader | None = None
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        seconds, *request = marshal.load(sys.stdin.buffer)
        # This watchdog is a C thread: it ends the process whatever SQLite or Python is doing.
        faulthandler.dump_traceback_later(seconds, exit=True)
        reply: tuple[str, object]
        try:
            inode = os.stat(path).st_ino  # noqa: PTH116 (pathlib is slow to import)
            if not reader or reader.inode != inode:
                reader = Reader(uri, inode)
            reply = "done", reader.query(*request)
        except Denied as denial:
            reply = "denied", str(denial)
        except MemoryError:
            reader = None
            reply = "failed", "The query needs too much memory. Sort, group or build fewer values."
        except OSError as error:
            reply = "failed", f"Cannot open the database: {error}."
        except (sqlite3.Error, ValueError) as error:
            reply = "failed", f"SQLite cannot run the query: {error!s:.500}"
        faulthandler.cancel_dump_traceback_later()
        marshal.dump(marshal.dumps(reply), sys.stdout.buffer)  # Nested, it is read in one piece.
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve(*sys.argv[1:])
