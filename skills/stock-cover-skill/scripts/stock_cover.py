"""How many days each product's stock will last at its recent pace of sales."""

import re
from typing import Annotated, Any

STOCK_AND_SALES = """
SELECT name, stock, sold, stock * {window} / sold AS days
FROM products LEFT JOIN (
    SELECT product_id, SUM(quantity) AS sold FROM orders
    WHERE status = 'completed' AND ordered_on > (SELECT date(MAX(ordered_on), '-{window} days') FROM orders)
    GROUP BY product_id
) ON product_id = products.id
{condition}
ORDER BY days IS NULL, days, name
"""


async def main(
    tools: Any,
    product: Annotated[str | None, "A product's name or SKU. Leave out for all."] = None,
) -> str:
    rules = await tools.read_file("references/cover_rules.md")
    window, lead_time = days_in(rules, "Sales window"), days_in(rules, "Lead time")
    condition = await condition_for(tools, product) if product else ""
    result = await tools.execute_sql(query=STOCK_AND_SALES.format(window=window, condition=condition))

    lines = [
        f"| Product | In stock | Sold in {window} days | Days of cover | Status |",
        "|---|--:|--:|--:|---|",
    ]
    for name, stock, sold, days in result["rows"]:
        status = "No recent sales" if days is None else "Reorder now" if days < lead_time else "Enough"
        lines.append(f"| {name} | {stock} | {sold or 0} | {'n/a' if days is None else days} | {status} |")
    note = f"A delivery takes {lead_time} days."
    if result["truncated"]:
        note += " Only the products with the least cover are listed."
    return "\n\n".join(["# Stock cover forecast", "\n".join(lines), note])


async def condition_for(tools: Any, product: str) -> str:
    """Let the catalogue find the product, so that none of the model's words go into the SQL."""
    found = (await tools.list_products(search=product))["products"]
    skus = ", ".join("'" + each["sku"].replace("'", "''") + "'" for each in found)
    return f"WHERE sku IN ({skus})"


def days_in(rules: str, setting: str) -> int:
    line = re.search(rf"(?im)^{setting}: *([1-9]\d*) days?\b", rules)
    if not line:
        raise ValueError(f"cover_rules.md needs a line like `{setting}: 30 days`.")
    return int(line.group(1))
