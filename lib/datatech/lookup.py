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
    """Customers whose name holds every word of `name`, by name."""
    regions = [place.id for place in regions_named(region)]
    names = _names_with(company, name) if name and name.strip() else None
    # The + keeps SQLite on the index of names, where it can stop at the limit.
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
    """SQLite cannot ignore accents, and to do so row by row would grow with the table."""
    index = defaultdict(set)
    for row in company.rows("SELECT DISTINCT name FROM customers"):
        for word in words(row["name"]):
            index[word].add(row["name"])
    return index
