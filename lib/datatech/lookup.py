"""Finding products and customers from the words that someone typed."""

import json
from collections import defaultdict
from typing import Any

from lib.datatech.company import Company
from lib.datatech.errors import NotUnderstood
from lib.datatech.regions import regions_named
from lib.datatech.spelling import stems, words
from lib.errors import listing

Row = dict[str, Any]


def products_matching(company: Company, search: str | None = None, category: str | None = None) -> list[Row]:
    """Products whose SKU, name or category holds every word of `search`; failing that, their description."""
    products = company.rows("SELECT * FROM products ORDER BY id")
    if category and category.strip().lower() not in ("", "all"):
        products = _in_category(products, category)
    if not search or search.isspace():
        return products
    wanted, index = stems(search), company.remember(_product_words)
    for place in ("sku", "title", "everything"):
        if wanted and (found := [row for row in products if _holds(index[row["id"]], place, wanted)]):
            return found
    names = listing(row["name"] for row in products)
    raise NotUnderstood(f"No product matches {search!r:.80}. There is: {names}.")


def one_product(company: Company, search: str) -> Row:
    found = products_matching(company, search)
    if len(found) > 1:
        names = listing(f"{row['name']} ({row['sku']})" for row in found)
        raise NotUnderstood(f"{search!r:.80} could be several products. Name one of: {names}.")
    return found[0]


def customers_matching(company: Company, name: str | None, region: str | None, limit: int) -> list[Row]:
    """Customers whose name holds every word of `name`, by name."""
    regions = [place.id for place in regions_named(region)]
    names = _names_with(company, name) if name and name.strip() else None
    found = company.rows(
        f"""SELECT customers.name, email, phone, regions.name AS region
            FROM customers JOIN regions ON regions.id = region_id
            WHERE +region_id IN (SELECT value FROM json_each(:regions))
            {"" if names is None else "AND customers.name IN (SELECT value FROM json_each(:names))"}
            ORDER BY customers.name LIMIT :limit""",
        {"regions": json.dumps(regions), "names": json.dumps(names), "limit": limit},
    )
    if not found:
        raise NotUnderstood(f"No customer matches {name!r:.80}. Try one word of the name, or all regions.")
    return found


def _in_category(products: list[Row], category: str) -> list[Row]:
    categories = {row["category"] for row in products}
    wanted = " ".join(words(category)).removesuffix("y")
    named = [name for name in categories if name.lower() in (wanted, f"{wanted}s", f"{wanted}ies")]
    if not named:
        raise NotUnderstood(f"{category!r:.80} is not a category. Give one of: {listing(categories)}.")
    return [row for row in products if row["category"] in named]


def _holds(places: dict[str, frozenset[str]], place: str, wanted: frozenset[str]) -> bool:
    return wanted == places[place] if place == "sku" else wanted <= places[place]


def _product_words(company: Company) -> dict[int, dict[str, frozenset[str]]]:
    return {
        row["id"]: {
            "sku": stems(row["sku"]),
            "title": stems("{sku} {name} {category}".format_map(row)),
            "everything": stems("{sku} {name} {category} {description}".format_map(row)),
        }
        for row in company.rows("SELECT * FROM products")
    }


def _names_with(company: Company, name: str) -> list[str]:
    index = company.remember(_names_by_word)
    holders = [index.get(word, set()) for word in words(name)]
    return list(set.intersection(*holders)) if holders else []


def _names_by_word(company: Company) -> dict[str, set[str]]:
    """SQLite cannot ignore accents, and to do so row by row would grow with the table."""
    index = defaultdict(set)
    for row in company.rows("SELECT DISTINCT name FROM customers"):
        for word in words(row["name"]):
            index[word].add(row["name"])
    return index
