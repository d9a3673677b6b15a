"""A quote for quantities of products, at catalogue prices less the volume discounts."""

import re
from typing import Annotated, Any

Product = dict[str, Any]


async def main(
    tools: Any,
    products: Annotated[list[str], "Each product's name or SKU, without its quantity."],
    quantities: Annotated[list[int], "How many of each product, in the same order."],
) -> str:
    if not products or len(products) != len(quantities) or min(quantities) < 1:
        raise ValueError("Give one whole quantity, of 1 or more, for each product.")
    tiers = tiers_in(await tools.read_file("references/discounts.md"))
    catalogue = (await tools.list_products())["products"]
    ordered: dict[str, int] = {}
    for index, name in enumerate(products):
        sku = product_named(name, catalogue)["sku"]
        ordered[sku] = ordered.get(sku, 0) + quantities[index]

    lines = ["| Product | Quantity | Unit price (VND) | Discount | Amount (VND) |", "|---|--:|--:|--:|--:|"]
    total = 0
    for product in catalogue:
        quantity = ordered.get(product["sku"])
        if quantity:
            percent = max([0, *(percent for start, percent in tiers if quantity >= start)])
            full = quantity * product["price_vnd"]
            amount = full - int(full * percent) // 100
            total += amount
            cells = f"{product['name']} | {quantity:,} | {product['price_vnd']:,} | {percent:g}% | {amount:,}"
            lines.append(f"| {cells} |")
    return "\n\n".join(["# Price quote", "\n".join(lines), f"The total is {total:,} VND."])


def tiers_in(discounts: str) -> list[tuple[int, float]]:
    rows = [row for row in discounts.splitlines() if re.match(r"\s*\|\s*\d", row)]
    tiers = re.findall(r"\|\s*(\d+)\s*\|\s*(\d+(?:\.\d+)?) ?%", "\n".join(rows))
    if not tiers or len(tiers) != len(rows):
        raise ValueError("discounts.md needs a table whose rows all look like `| 10 | 3% |`.")
    return [(int(start), float(percent)) for start, percent in tiers]


def stems(text: str) -> set[str]:
    return {word.removesuffix("s") for word in re.findall(r"\w+", text.lower().replace("mice", "mouse"))}


def product_named(name: str, catalogue: list[Product]) -> Product:
    """The one product that has every word of `name`. A word left over, such as "dozen", is an error."""
    words = stems(name)
    found = [product for product in catalogue if words <= stems(f"{product['sku']} {product['name']}")]
    if len(found) != 1:
        alike = found or [product for product in catalogue if words & stems(product["name"])]
        candidates = ", ".join(product["name"] for product in alike or catalogue)
        raise ValueError(f"{name!r} names no single product. Choose from: {candidates}.")
    return found[0]
