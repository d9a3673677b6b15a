"""A quote for quantities of products, at catalogue prices less the volume discounts."""

import re
from typing import Any

Product = dict[str, Any]

HOW_TO_ASK = "Give each whole quantity, then the product, such as: 12 Pebble Mouse, 3 LAP-AIR."


async def main(tools: Any, request: str) -> str:
    tiers = tiers_in(await tools.read_file("references/discounts.md"))
    products = (await tools.list_products())["products"]
    if products_in(re.split(r"\d", request)[0], products):
        raise ValueError(HOW_TO_ASK)
    quantities: dict[str, int] = {}
    for quantity, text in items_in(request):
        sku = product_named(text, products)["sku"]
        quantities[sku] = quantities.get(sku, 0) + quantity

    lines = ["| Product | Quantity | Unit price (VND) | Discount | Amount (VND) |", "|---|--:|--:|--:|--:|"]
    total = 0
    for product in products:
        if quantity := quantities.get(product["sku"], 0):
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


def items_in(request: str) -> list[tuple[int, str]]:
    """Each number, with the words up to the next one."""
    items = re.findall(r"(-?\d+(?:[.,]\d+)*)(\D*)", request)
    if not items or not all(re.fullmatch(r"[1-9]\d*(?:[.,]\d{3})*", number) for number, _ in items):
        raise ValueError(HOW_TO_ASK)
    return [(int(re.sub(r"\D", "", number)), text) for number, text in items]


def stems(text: str) -> set[str]:
    return {word.removesuffix("s") for word in re.findall(r"[a-z]+", text.lower().replace("mice", "mouse"))}


def products_in(text: str, products: list[Product]) -> list[Product]:
    """Those that `text` names by SKU or by two words of the name, less any that a fuller name explains."""
    shared = [(product, stems(text) & stems(product["name"])) for product in products]
    return [
        product
        for product, words in shared
        if product["sku"] in text.upper() or (len(words) > 1 and not any(words < more for _, more in shared))
    ]


def product_named(text: str, products: list[Product]) -> Product:
    found = products_in(text, products)
    if len(found) != 1:
        alike = found or [product for product in products if stems(text) & stems(product["name"])]
        candidates = ", ".join(product["name"] for product in alike) or "none"
        raise ValueError(f"{text.strip()!r} names no single product. Candidates: {candidates}. {HOW_TO_ASK}")
    return found[0]
