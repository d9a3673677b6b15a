"""The inventory server: what is in stock, and requests for more."""

import json
import secrets
from datetime import UTC, datetime
from typing import Annotated

from mcp.types import CallToolResult, ToolAnnotations
from pydantic import BaseModel, BeforeValidator, Field

from lib.datatech.company import Company, one_product, products_matching
from lib.datatech.sample import CATEGORIES
from lib.datatech.servers import (
    READ_ONLY,
    OptionalText,
    add_resources,
    add_sql_tool,
    compact,
    text_argument,
)
from lib.errors import WorkshopError
from lib.identity import current_caller
from lib.mcp_framework import ScopedServer
from lib.state import Database

MAX_QUANTITY = 10_000
RESTOCKS_SHOWN = 20
ADDS_ONLY = ToolAnnotations(read_only_hint=False, destructive_hint=False, open_world_hint=False)


def _plainly_whole(quantity: object) -> object:
    """Refuse `true`, and "1.000", which is a thousand in Vietnam. Pydantic would read both as 1."""
    if isinstance(quantity, bool) or (isinstance(quantity, str) and "." in quantity):
        raise ValueError("Give a whole number in digits alone, such as 1000.")
    return quantity


ProductName = Annotated[str, text_argument("One product's name or SKU.")]
ProductFilter = Annotated[
    OptionalText,
    text_argument(f"A product's name or SKU, or a category: {', '.join(CATEGORIES)}. Leave out for all."),
]
LowOnly = Annotated[bool, Field(description="Only products at or below their reorder level.")]
Quantity = Annotated[
    int, Field(description="How many units to order.", ge=1, le=MAX_QUANTITY), BeforeValidator(_plainly_whole)
]
RequestId = Annotated[
    str | None,
    Field(description="Optional. A retry with the same id is recorded once.", pattern=r"^[\w.:/@-]{0,200}$"),
]


class StockLevel(BaseModel):
    sku: str
    name: str
    stock: int
    reorder_level: int
    low: bool


class Stock(BaseModel):
    products: list[StockLevel]
    count: int
    total_units: int


class RestockConflict(WorkshopError):
    """A request id was used before, for something else."""


class Restock(BaseModel):
    request_id: str
    user_id: str
    sku: str
    product: str
    quantity: int
    requested_at: str


class Restocks:
    """The requests for more stock. They live in the state folder, as the company's database is read-only."""

    def __init__(self, database: Database) -> None:
        self._database = database
        database.create("""
            CREATE TABLE IF NOT EXISTS restocks (
                request_id TEXT, user_id TEXT, sku TEXT, product TEXT, quantity INTEGER, requested_at TEXT,
                UNIQUE (user_id, request_id)
            )
        """)

    def record(self, user_id: str, sku: str, product: str, quantity: int, request_id: str | None) -> Restock:
        """Record a request. Sent again with the same id, it gives the first record and adds nothing."""
        request_id = request_id or f"restock-{secrets.token_hex(8)}"
        now = datetime.now(UTC).isoformat(timespec="seconds")
        self._database.execute(
            "INSERT OR IGNORE INTO restocks VALUES (?, ?, ?, ?, ?, ?)",
            (request_id, user_id, sku, product, quantity, now),
        )
        (kept,) = self._select("WHERE user_id = ? AND request_id = ?", user_id, request_id)
        if (kept.sku, kept.quantity) != (sku, quantity):
            raise RestockConflict(
                f"{user_id} already used the request id {request_id} for {kept.quantity} of {kept.product}. "
                "Give a new request a new id."
            )
        return kept

    def latest(self, count: int) -> list[Restock]:
        """The last `count` requests, oldest first."""
        return self._select("ORDER BY rowid DESC LIMIT ?", count)[::-1]

    def _select(self, clause: str, *parameters: object) -> list[Restock]:
        rows = self._database.all(f"SELECT * FROM restocks {clause}", parameters)
        return [Restock(**dict(zip(Restock.model_fields, row, strict=True))) for row in rows]


def inventory_server(name: str, company: Company, restocks: Database) -> ScopedServer:
    server = ScopedServer(name, "DataTech Vietnam's stock levels and restock requests.")
    requests = Restocks(restocks)

    @server.tool(scope="products:read", annotations=READ_ONLY)
    async def stock_summary(
        product: ProductFilter = None, low_only: LowOnly = False
    ) -> Annotated[CallToolResult, Stock]:
        """The inventory: each product's units in stock, its reorder level, and whether it is low.

        The most urgent come first.
        """
        levels = [
            StockLevel(**row, low=row["stock"] <= row["reorder_level"])
            for row in products_matching(company, product)
        ]
        levels.sort(key=lambda level: level.stock - level.reorder_level)
        shown = [level for level in levels if level.low or not low_only]
        return compact(Stock(products=shown, count=len(shown), total_units=sum(each.stock for each in shown)))

    def describe_restock(product: str, quantity: int, request_id: str | None = None) -> str:
        """The question for whoever approves. It fails as the call would, so nobody approves in vain."""
        found = one_product(company, product)
        units = f"{quantity:,} unit{'' if quantity == 1 else 's'}"
        return f"Order {units} of {found['name']} ({found['sku']}), which has {found['stock']:,} in stock"

    # Not async: the SDK then runs it in a thread, and the wait for the disk holds up nobody else.
    @server.tool(
        scope="stock:write", annotations=ADDS_ONLY, preview=describe_restock, idempotency_key="request_id"
    )
    def request_restock(product: ProductName, quantity: Quantity, request_id: RequestId = None) -> Restock:
        """Request a restock: order more units of one product from its supplier.

        The user is asked to approve each call before it runs, so do not ask them yourself.
        A result means that they approved and the request is recorded. Stock rises only on delivery.
        """
        found = one_product(company, product)
        return requests.record(current_caller().user_id, found["sku"], found["name"], quantity, request_id)

    @server.resource(
        "datatech://restocks",
        name="restocks",
        description=f"The last {RESTOCKS_SHOWN} restock requests, oldest first.",
        mime_type="application/json",
        scope="stock:write",
    )
    def recorded_restocks() -> str:
        return json.dumps([request.model_dump() for request in requests.latest(RESTOCKS_SHOWN)])

    @server.prompt(scope="products:read")
    async def stock_check() -> str:
        """Find what is about to run out."""
        return "Which products are low on stock? Put the most urgent first."

    add_sql_tool(server, "inventory_sql", company)
    add_resources(server)
    return server
