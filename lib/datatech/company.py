"""Reading the company's database, and finding its products and customers by the words that someone typed."""

import asyncio
import json
import sqlite3
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Set
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar, cast

from lib import tracing
from lib.datatech.database import LOCK_SECONDS, ensure_database
from lib.datatech.spelling import NotUnderstood, regions_named, stems, words
from lib.errors import listing
from lib.sql_sandbox import QueryResult, SqlSandbox
from lib.sql_sandbox.sandbox import MAX_WORKERS
from lib.state import Parameters, sqlite_uri

MAX_SQL_ROWS = 500
MAX_SQL_BYTES = 100_000

T = TypeVar("T")
Row = dict[str, Any]


class Company:
    """The database, open for reading: directly for our own SQL, in a sandbox for anyone else's."""

    def __init__(self, path: Path) -> None:
        self.path = Path(path).absolute()
        self.sandbox = SqlSandbox(self.path, max_rows=MAX_SQL_ROWS, max_bytes=MAX_SQL_BYTES)
        # Slow queries would fill asyncio's own few threads, which logins need too.
        self._threads = ThreadPoolExecutor(MAX_WORKERS, thread_name_prefix="sql")
        self._lock = threading.RLock()
        self._open()

    def rows(self, sql: str, params: Parameters = ()) -> list[Row]:
        """A trusted read, which sees every table. Never pass it SQL from a user or a model."""
        with tracing.span("sql", input=sql), self._lock:
            return [dict(row) for row in self._current().execute(sql, params)]

    async def query(self, sql: str, tables: Set[str]) -> QueryResult:
        """An untrusted read, which sees only `tables`."""
        loop = asyncio.get_running_loop()
        with tracing.span("sql", input=sql) as span:
            result = await loop.run_in_executor(self._threads, self.sandbox.query, sql, tables)
            span.update(output={"rows": len(result.rows), "truncated": result.truncated})
        return result

    def remember(self, derive: Callable[["Company"], T]) -> T:
        """`derive(self)`, worked out again only when the database has changed."""
        with self._lock:
            version = self._current().execute("PRAGMA data_version").fetchone()[0]
            if derive not in self._remembered or self._remembered[derive][0] != version:
                self._remembered[derive] = version, derive(self)
            return cast(T, self._remembered[derive][1])

    def close(self) -> None:
        self.sandbox.close()
        self._threads.shutdown()
        with self._lock:
            self._disconnect()

    def _open(self) -> None:
        ensure_database(self.path)
        self._inode = self.path.stat().st_ino
        self._remembered: dict[object, tuple[object, object]] = {}
        self._connection = sqlite3.connect(
            f"{sqlite_uri(self.path)}?mode=ro", uri=True, timeout=LOCK_SECONDS, check_same_thread=False
        )
        self._connection.row_factory = sqlite3.Row
        self._disconnect = weakref.finalize(self, self._connection.close)

    def _current(self) -> sqlite3.Connection:
        """The connection, opened anew if its file has been deleted, as by `git clean`."""
        if not self.path.exists() or self.path.stat().st_ino != self._inode:
            self._disconnect()
            self._open()
        return self._connection


def products_matching(
    company: Company, search: str | None, category: str | None = None, *, in_descriptions: bool = False
) -> list[Row]:
    """Products whose SKU, name and category hold every word of `search`. Descriptions are a last resort."""
    products = _in_category(company.remember(_products), category)
    if not search or search.isspace():
        return products
    wanted = stems(search)
    found = [row for row in products if wanted <= row["title_words"]]
    if in_descriptions and not found:
        found = [row for row in products if wanted <= row["all_words"]]
    if not wanted or not found:
        names = listing(row["name"] for row in products)
        raise NotUnderstood(f"No product matches {search!r:.80}. There is: {names}.")
    return found


def one_product(company: Company, search: str) -> Row:
    found = products_matching(company, search)
    if len(found) > 1:
        names = listing(f"{row['name']} ({row['sku']})" for row in found)
        raise NotUnderstood(f"{search!r:.80} could be several products. Name one of: {names}.")
    return found[0]


def customers_matching(company: Company, name: str | None, region: str | None, limit: int) -> list[Row]:
    """Customers whose name holds every word of `name`, by name. Each row has their whole `count`."""
    regions = [place.id for place in regions_named(region)]
    names = _names_with(company, name) if name and name.strip() else None
    found = company.rows(
        f"""SELECT customers.name, email, phone, regions.name AS region, count(*) OVER () AS count
            FROM customers JOIN regions ON regions.id = region_id
            WHERE region_id IN (SELECT value FROM json_each(:regions))
            {"" if names is None else "AND customers.name IN (SELECT value FROM json_each(:names))"}
            ORDER BY customers.name LIMIT :limit""",
        {"regions": json.dumps(regions), "names": json.dumps(names), "limit": limit},
    )
    if not found:
        raise NotUnderstood(f"No customer matches {name!r:.80}. Try one word of the name, or all regions.")
    return found


def _in_category(products: list[Row], category: str | None) -> list[Row]:
    if not category or category.strip().lower() in ("", "all"):
        return products
    wanted = stems(category)
    categories = {row["category"] for row in products}
    named = {name for name in categories if stems(name) == wanted}
    if not named:
        raise NotUnderstood(f"{category!r:.80} is not a category. Give one of: {listing(categories)}.")
    return [row for row in products if row["category"] in named]


def _products(company: Company) -> list[Row]:
    products = company.rows("SELECT * FROM products ORDER BY id")
    for row in products:
        row["title_words"] = stems(f"{row['sku']} {row['name']} {row['category']}")
        row["all_words"] = row["title_words"] | stems(row["description"])
    return products


def _names_with(company: Company, name: str) -> list[str]:
    index = company.remember(_names_by_word)
    holders = [index.get(word, set()) for word in words(name)]
    return list(set.intersection(*holders)) if holders else []


def _names_by_word(company: Company) -> dict[str, set[str]]:
    """Index the customers' names by each of their words. SQLite itself cannot ignore accents."""
    index = defaultdict(set)
    for row in company.rows("SELECT DISTINCT name FROM customers"):
        for word in words(row["name"]):
            index[word].add(row["name"])
    return index
