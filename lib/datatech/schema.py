"""The company's tables, and the scopes that open each one to SQL."""

from collections.abc import Set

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


def readable_tables(scopes: Set[str]) -> set[str]:
    return {"regions"}.union(*(OPENED_BY.get(scope, ()) for scope in scopes)) if scopes else set()


def describe(tables: Set[str]) -> str:
    """The tables in few words, for a model's system prompt."""
    return "\n".join(_describe(name) for name in TABLES if name in tables)


def _describe(table: str) -> str:
    columns = ", ".join(column.split()[0] for column in TABLES[table].split(","))
    return f"{table}({columns})" + (f" -- {NOTES[table]}" if table in NOTES else "")
