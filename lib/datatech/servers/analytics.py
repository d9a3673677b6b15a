"""The analytics server: revenue, products and customers.

The tools are `async` because each read takes microseconds: a thread would cost more than it saves.
"""

from typing import Annotated

from pydantic import BaseModel

from lib.datatech.company import Company, customers_matching, one_product, products_matching
from lib.datatech.sample import CATEGORIES
from lib.datatech.servers.common import READ_ONLY, add_resources, add_sql_tool, text_argument
from lib.datatech.spelling import REGIONS, months_between, regions_named
from lib.mcp_framework import ScopedServer

MAX_CUSTOMERS = 25

Month = Annotated[
    str | None,
    text_argument(
        "A month, quarter or year. Leave out for the latest month.",
        "2026-03",
        "March 2026",
        "Q1 2026",
        "2026",
    ),
]
Until = Annotated[str | None, text_argument("The last month of a range that starts at `month`.", "2026-06")]
RegionName = Annotated[
    str | None, text_argument("One region. Leave out for all.", *(region.name for region in REGIONS))
]
Category = Annotated[str | None, text_argument("One category. Leave out for all.", *CATEGORIES)]
Search = Annotated[str | None, text_argument("Words from a product's name, or its SKU.")]
CustomerName = Annotated[str | None, text_argument("All or part of a customer's name.")]


class RevenueRow(BaseModel):
    region: str
    month: str
    revenue_vnd: int
    orders: int


class Revenue(BaseModel):
    first_month: str
    last_month: str
    rows: list[RevenueRow]
    total_vnd: int


class Product(BaseModel):
    sku: str
    name: str
    category: str
    price_vnd: int
    description: str


class Products(BaseModel):
    products: list[Product]


class Customer(BaseModel):
    name: str
    email: str
    phone: str
    region: str


class Customers(BaseModel):
    customers: list[Customer]
    truncated: bool


def analytics_server(name: str, company: Company) -> ScopedServer:
    server = ScopedServer(name, "DataTech Vietnam's revenue, products and customers.")

    @server.tool(scope="revenue:read", annotations=READ_ONLY)
    async def query_revenue(month: Month = None, until: Until = None, region: RegionName = None) -> Revenue:
        """Revenue (sales, how much we sell and sold) in VND and the number of orders, by region and month."""
        first, last = months_between(month, until)
        regions = {place.name for place in regions_named(region)}
        found = company.rows(
            """SELECT name AS region, month, revenue_vnd, order_count AS orders
               FROM revenue JOIN regions ON regions.id = region_id
               WHERE month BETWEEN ? AND ? ORDER BY month, region_id""",
            (first, last),
        )
        rows = [RevenueRow(**row) for row in found if row["region"] in regions]
        total = sum(row.revenue_vnd for row in rows)
        return Revenue(first_month=first, last_month=last, rows=rows, total_vnd=total)

    @server.tool(scope="products:read", annotations=READ_ONLY)
    async def list_products(category: Category = None, search: Search = None) -> Products:
        """The catalogue of products that we sell, with each one's price and description."""
        found = products_matching(company, search, category, in_descriptions=True)
        return Products(products=[Product(**row) for row in found])

    @server.tool(scope="customers:read", annotations=READ_ONLY)
    async def find_customers(name: CustomerName = None, region: RegionName = None) -> Customers:
        """Find customers, with their email and phone. `truncated` says that the list was cut short."""
        found = [Customer(**row) for row in customers_matching(company, name, region, MAX_CUSTOMERS + 1)]
        return Customers(customers=found[:MAX_CUSTOMERS], truncated=len(found) > MAX_CUSTOMERS)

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
