"""The company's database: its tables, the scopes that open them, and how the file is built."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import closing, contextmanager
from pathlib import Path

from lib.datatech import sample
from lib.datatech.sample import PRODUCTS
from lib.datatech.spelling import REGIONS
from lib.errors import WorkshopError, listing

APPLICATION_ID = int.from_bytes(b"DTVN")
# Raise this when the schema or the data changes: a file of another version is then built again.
DATA_VERSION = 1
MAX_SCALE = 1000
LOCK_SECONDS = 30

TABLES = {
    "regions": "id INTEGER PRIMARY KEY, name TEXT, code TEXT",
    "products": (
        "id INTEGER PRIMARY KEY, sku TEXT, name TEXT, category TEXT, price_vnd INTEGER, "
        "stock INTEGER, reorder_level INTEGER, description TEXT"
    ),
    "revenue": "region_id INTEGER, month TEXT, revenue_vnd INTEGER, order_count INTEGER",
    "orders": (
        "id INTEGER PRIMARY KEY, customer_id INTEGER, product_id INTEGER, region_id INTEGER, "
        "ordered_on TEXT, quantity INTEGER, total_vnd INTEGER, status TEXT"
    ),
    "customers": "id INTEGER PRIMARY KEY, name TEXT, email TEXT, phone TEXT, region_id INTEGER",
    "internal_config": "key TEXT PRIMARY KEY, value TEXT",
}

INDEXES = """
CREATE UNIQUE INDEX revenue_by_month ON revenue (month, region_id);
CREATE INDEX orders_by_day ON orders (ordered_on);
CREATE INDEX orders_by_customer ON orders (customer_id);
CREATE INDEX customers_by_name ON customers (name, region_id);
"""

# No scope opens internal_config.
OPENED_BY = {
    "products:read": {"products"},
    "revenue:read": {"revenue", "orders"},
    "orders:read": {"orders"},
    "customers:read": {"customers"},
}

NOTES = {
    "revenue": "one row per region and month; month is 'YYYY-MM'",
    "orders": "ordered_on is 'YYYY-MM-DD'; status is 'completed', 'cancelled' or 'returned'",
}


class DatabaseUnusable(WorkshopError):
    """The company's database cannot be built or read."""


def readable_tables(scopes: Set[str]) -> set[str]:
    """The tables that these scopes open to SQL. Any scope at all opens `regions`."""
    tables: set[str] = set()
    for scope in scopes:
        tables |= {"regions", *OPENED_BY.get(scope, ())}
    return tables


def describe(tables: Set[str]) -> str:
    """The tables in few words, for a model's system prompt."""
    return "\n".join(_describe(name) for name in TABLES if name in tables)


def _describe(table: str) -> str:
    return f"{table}({', '.join(_columns(table))})" + (f" -- {NOTES[table]}" if table in NOTES else "")


def _columns(table: str) -> list[str]:
    return [column.split()[0] for column in TABLES[table].split(",")]


def ensure_database(path: Path) -> None:
    """Build the database, unless it is there already. One that someone has changed is never overwritten."""
    with _opened(path) as file:
        marks = file.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
        if marks != (APPLICATION_ID, DATA_VERSION):
            _write(file, scale=1)
        for table in TABLES:
            found = {name for (name,) in file.execute("SELECT name FROM pragma_table_info(?)", [table])}
            missing = set(_columns(table)) - found
            if missing:
                lack = f"its table {table} lacks {listing(missing)}" if found else f"it has no table {table}"
                raise sqlite3.DatabaseError(lack)


def build_database(path: Path, scale: int = 1) -> None:
    """Build the database, with `scale` times the customers and orders. Others may have it open."""
    if not 1 <= scale <= MAX_SCALE:
        raise DatabaseUnusable(f"The scale must be from 1 to {MAX_SCALE}, not {scale}.")
    with _opened(path) as file:
        _write(file, scale)


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=LOCK_SECONDS)) as file:
            owner, tables = file.execute(
                "SELECT application_id, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id"
            ).fetchone()
            if tables and owner != APPLICATION_ID:
                raise sqlite3.DatabaseError("it holds other data")
            yield file
    except (OSError, sqlite3.OperationalError) as error:
        raise DatabaseUnusable(
            f"Cannot write {path}: {error}. Close any editor that has it open, or choose another path."
        ) from None
    except sqlite3.DatabaseError as error:
        raise DatabaseUnusable(
            f"{path} is not DataTech's database: {error}. Move or delete it, and try again."
        ) from None


def _write(file: sqlite3.Connection, scale: int) -> None:
    """Copy a finished database in as one transaction.

    Swapping files instead would fail on Windows, and elsewhere leave open readers with the old data.
    """
    with closing(sqlite3.connect(":memory:")) as draft:
        _fill(draft, scale)
        draft.backup(file, progress=_give_up_if_locked)


def _give_up_if_locked(status: int, remaining: int, total: int) -> None:
    """End a backup that meets a lock. It would otherwise try for ever."""
    if status == sqlite3.SQLITE_BUSY:
        raise sqlite3.OperationalError("another program keeps it locked")


def _fill(draft: sqlite3.Connection, scale: int) -> None:
    for table, columns in TABLES.items():
        draft.execute(f"CREATE TABLE {table} ({columns})")
    _insert(draft, "regions", REGIONS)
    _insert(draft, "products", ((number, *product) for number, product in enumerate(PRODUCTS, 1)))
    _insert(draft, "customers", sample.customers(scale))
    _insert(draft, "orders", sample.orders(scale))
    _insert(draft, "internal_config", sample.INTERNAL_CONFIG)
    draft.executescript(f"""
        INSERT INTO revenue
            SELECT region_id, substr(ordered_on, 1, 7) AS month, sum(total_vnd), count(*)
            FROM orders WHERE status = 'completed' GROUP BY month, region_id ORDER BY month, region_id;
        {INDEXES}
        PRAGMA application_id = {APPLICATION_ID};
        PRAGMA user_version = {DATA_VERSION};
    """)


def _insert(draft: sqlite3.Connection, table: str, rows: Iterable[Sequence[object]]) -> None:
    places = ", ".join("?" for _ in _columns(table))
    draft.executemany(f"INSERT INTO {table} VALUES ({places})", rows)
