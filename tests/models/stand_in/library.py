"""Tools from a domain that the stand-in has never met: a public library, and odds and ends."""

import datetime
import enum
from typing import Annotated, Literal

from pydantic import Field

BOOKS = [
    {"title": "Dune", "genre": "science fiction", "pages": 412, "copies": 0},
    {"title": "Emma", "genre": "novel", "pages": 474, "copies": 3},
    {"title": "Odes | Epodes", "genre": "poetry", "pages": 96, "copies": 1},
]
Branch = Annotated[str | None, Field(description="One branch: Old Town, Harbour or São Bento.")]


class Unit(enum.Enum):
    CELSIUS = "celsius"
    KELVIN = "kelvin"


def list_books(
    genre: Literal["novel", "poetry", "science fiction"] | None = None,
    search: str | None = None,
    available_only: bool = False,
    max_pages: int | None = None,
    limit: int = 10,
) -> dict:
    """The books that the library holds, with their pages and copies."""
    return {"books": [book for book in BOOKS if genre in (None, book["genre"])]}


def count_visitors(month: str | None = None, until: str | None = None, branch: Branch = None) -> list:
    """Visitors by branch and month."""
    rows = [("Old Town", "2031-01", 15000), ("Old Town", "2031-02", 15000), ("Harbour", "2031-01", 20000)]
    return [dict(zip(("branch", "month", "visitors"), row, strict=True)) for row in rows]


def renew_loan(title: str, weeks: int) -> str:
    """Renew the loan of a book."""
    return f"{title} is due in {weeks} weeks."


def book_room(day: datetime.date, people: int, hours: float, projector: bool) -> str:
    """Reserve a study room."""
    return "Reserved."


def convert_temperature(value: float, unit: Unit) -> float:
    """Convert from Fahrenheit."""
    return 1.5


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def average(values: list[float]) -> float:
    """The average of some numbers."""
    return sum(values) / len(values)


def greet(name: str) -> str:
    """Say hello to someone."""
    return f"Hello, {name}!"


def train_times(origin: str, destination: str) -> str:
    """When trains leave."""
    return "At noon."


def member_card(card_id: str) -> dict:
    """Look up a member."""
    return {"card_id": card_id, "fine": 12500}


def opening_hours(year: int, month: int) -> str:
    """When the building is open."""
    return "Nine to five."


def run_query(query: str) -> dict:
    """Run SQL on the archive."""
    return {"columns": ["n", "n"], "rows": [[1, 2]], "truncated": True}


TOOLS = [
    list_books,
    count_visitors,
    renew_loan,
    book_room,
    convert_temperature,
    add,
    average,
    greet,
    train_times,
    member_card,
    opening_hours,
    run_query,
]
