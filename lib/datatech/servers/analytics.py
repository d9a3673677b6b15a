"""The analytics server: revenue, products and customers.

The tools are `async` because each read takes microseconds: a thread would cost more than it saves.
"""

from collections.abc import Sequence
from typing import Annotated

from mcp.types import CallToolResult
from pydantic import BaseModel

from lib.datatech.company import Company, customers_matching, one_product, products_matching
from lib.datatech.sample import CATEGORIES
from lib.datatech.servers import (
    READ_ONLY,
    OptionalText,
    add_resources,
    add_sql_tool,
    compact,
    text_argument,
)
from lib.datatech.spelling import MONTHS, REGIONS, months_between, regions_named
from lib.mcp_framework import ScopedServer

MAX_CUSTOMERS = 25

Month = Annotated[
    OptionalText,
    text_argument("A month (2026-03), a quarter (Q1 2026) or a year (2026). Leave out for the latest month."),
]
Until = Annotated[
    OptionalText,
    text_argument(f"The end of a range that starts at `month`. The data covers {MONTHS[0]} to {MONTHS[-1]}."),
]
RegionName = Annotated[
    OptionalText, text_argument(f"One of {', '.join(each.name for each in REGIONS)}. Leave out for all.")
]
Category = Annotated[OptionalText, text_argument(f"One of {', '.join(CATEGORIES)}. Leave out for all.")]
Search = Annotated[OptionalText, text_argument("Words from a product's name, or its SKU.")]
CustomerName = Annotated[OptionalText, text_argument("All or part of a customer's name.")]


class RevenueRow(BaseModel):
    region: str
    month: str
    revenue_vnd: int
    orders: int


class RegionTotal(BaseModel):
    region: str
    revenue_vnd: int
    orders: int
    share_percent: float | None
    previous_vnd: int | None
    change_vnd: int | None
    change_percent: float | None


class MonthTotal(BaseModel):
    month: str
    revenue_vnd: int
    orders: int
    change_percent: float | None


class Comparison(BaseModel):
    """An earlier period of the same length, and the change since then."""

    first_month: str
    last_month: str
    total_vnd: int
    change_vnd: int
    change_percent: float | None


class Revenue(BaseModel):
    first_month: str
    last_month: str
    rows: list[RevenueRow]
    total_vnd: int
    total_orders: int
    by_region: list[RegionTotal] | None
    by_month: list[MonthTotal] | None
    previous: Comparison | None
    year_before: Comparison | None


class Product(BaseModel):
    sku: str
    name: str
    category: str
    price_vnd: int
    description: str


class Products(BaseModel):
    products: list[Product]
    count: int


class Customer(BaseModel):
    name: str
    email: str
    phone: str
    region: str


class Customers(BaseModel):
    customers: list[Customer]
    count: int
    truncated: bool


def analytics_server(name: str, company: Company) -> ScopedServer:
    server = ScopedServer(name, "DataTech Vietnam's revenue, products and customers.")

    @server.tool(scope="revenue:read", annotations=READ_ONLY)
    async def query_revenue(
        month: Month = None, until: Until = None, region: RegionName = None
    ) -> Annotated[CallToolResult, Revenue]:
        """Sales revenue in VND and the number of orders, by region and month.

        It also gives totals, each region's share, and the change on the previous period and the year before.
        """
        first, last = months_between(month, until)
        regions = {place.name for place in regions_named(region)}
        history = [row for row in company.remember(_all_revenue) if row.region in regions]
        return compact(_revenue(history, first, last))

    @server.tool(scope="products:read", annotations=READ_ONLY)
    async def list_products(
        category: Category = None, search: Search = None
    ) -> Annotated[CallToolResult, Products]:
        """The catalogue of products that we sell, with each one's price and description."""
        found = products_matching(company, search, category, in_descriptions=True)
        return compact(Products(products=[Product(**row) for row in found], count=len(found)))

    @server.tool(scope="customers:read", annotations=READ_ONLY)
    async def find_customers(
        name: CustomerName = None, region: RegionName = None
    ) -> Annotated[CallToolResult, Customers]:
        """Find customers, with their email and phone.

        `count` is how many match, and `truncated` says that only the first of them are listed.
        """
        found = customers_matching(company, name, region, MAX_CUSTOMERS)
        customers, count = [Customer(**row) for row in found], found[0]["count"]
        return compact(Customers(customers=customers, count=count, truncated=count > len(found)))

    @server.prompt(scope="revenue:read")
    async def revenue_review(month: Month = None) -> str:
        """Review a period's revenue, region by region."""
        first, last = months_between(month, None)
        period = first if first == last else f"{first} to {last}"
        return f"What was the revenue by region in {period}? Name the strongest region and the weakest."

    @server.prompt(scope="products:read")
    async def product_pitch(product: str) -> str:
        """Pitch one product to a customer."""
        name = one_product(company, product)["name"]
        return f'Look up the product "{name}" and pitch it in two sentences, with its price.'

    add_sql_tool(server, "execute_sql", company)
    add_resources(server)
    return server


def _all_revenue(company: Company) -> list[RevenueRow]:
    found = company.rows(
        """SELECT name AS region, month, revenue_vnd, order_count AS orders
           FROM revenue JOIN regions ON regions.id = region_id ORDER BY month, region_id"""
    )
    return [RevenueRow(**row) for row in found]


def _revenue(history: list[RevenueRow], first: str, last: str) -> Revenue:
    """A period's rows, with the arithmetic that people ask for, so that a model need do none."""
    months = MONTHS[MONTHS.index(first) : MONTHS.index(last) + 1]
    rows, previous = _rows_in(history, months), _rows_in(history, months, back=len(months))
    by_region = []
    for region in dict.fromkeys(row.region for row in rows):
        own = [row for row in rows if row.region == region]
        before = [row for row in previous if row.region == region]
        by_region.append(
            RegionTotal(
                region=region,
                revenue_vnd=_total(own),
                orders=sum(row.orders for row in own),
                share_percent=_percent(_total(own), _total(rows)),
                previous_vnd=_total(before) if before else None,
                change_vnd=_total(own) - _total(before) if before else None,
                change_percent=_change_percent(own, before),
            )
        )
    by_month = []
    for month in months:
        own = _rows_in(rows, [month])
        change = _change_percent(own, _rows_in(history, [month], back=1))
        orders = sum(row.orders for row in own)
        by_month.append(
            MonthTotal(month=month, revenue_vnd=_total(own), orders=orders, change_percent=change)
        )
    return Revenue(
        first_month=first,
        last_month=last,
        rows=rows,
        total_vnd=_total(rows),
        total_orders=sum(row.orders for row in rows),
        by_region=by_region if len(by_region) > 1 else None,
        by_month=by_month if len(by_month) > 1 else None,
        previous=_comparison(rows, previous),
        year_before=_comparison(rows, _rows_in(history, months, back=12)) if len(months) < 12 else None,
    )


def _rows_in(history: list[RevenueRow], months: Sequence[str], back: int = 0) -> list[RevenueRow]:
    """The rows of these months, or of as many `back` months earlier. Empty if the data lacks one."""
    start = MONTHS.index(months[0]) - back
    wanted = MONTHS[start : start + len(months)] if start >= 0 else ()
    return [row for row in history if row.month in wanted]


def _comparison(rows: list[RevenueRow], earlier: list[RevenueRow]) -> Comparison | None:
    if not earlier:
        return None
    return Comparison(
        first_month=earlier[0].month,
        last_month=earlier[-1].month,
        total_vnd=_total(earlier),
        change_vnd=_total(rows) - _total(earlier),
        change_percent=_change_percent(rows, earlier),
    )


def _change_percent(rows: list[RevenueRow], earlier: list[RevenueRow]) -> float | None:
    return _percent(_total(rows) - _total(earlier), _total(earlier))


def _percent(part: int, whole: int) -> float | None:
    # Adding zero turns -0.0 into 0.0.
    return round(100 * part / whole, 1) + 0 if whole else None


def _total(rows: list[RevenueRow]) -> int:
    return sum(row.revenue_vnd for row in rows)
