"""Displays made of rows and columns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from lib.classroom.scoring import Scorecard
from lib.classroom.show.display import Display, render
from lib.classroom.show.values import MOST_ITEMS, entry, is_number, record
from lib.identity.audit import AuditEntry

MOST_COLUMNS = 30


@dataclass(frozen=True)
class Column:
    name: str
    entries: list[str]
    numeric: bool


def table(rows: Any, title: str = "") -> Display:
    """A list of records, the result of a SQL query, or one record with its fields as rows."""
    result = record(rows)
    truncated = False
    if isinstance(result, Mapping) and {"columns", "rows"} <= result.keys():
        names, body, truncated = result["columns"], result["rows"], result.get("truncated", False)
    elif isinstance(result, Mapping):
        names, body = ["", ""], [[name, entry(value, name)] for name, value in result.items()]
    else:
        records = list(result) if isinstance(result, Iterable) and not isinstance(result, str) else [result]
        shown = [_fields(item) for item in records[:MOST_ITEMS]]
        names = list(dict.fromkeys(name for fields in shown for name in fields))
        body = [[fields.get(name) for name in names] for fields in shown] + records[MOST_ITEMS:]
    columns = [
        _column(name, [row[index] for row in body[:MOST_ITEMS]])
        for index, name in enumerate(names[:MOST_COLUMNS])
    ]
    return render(
        "table",
        title=title,
        columns=columns,
        shown=min(len(body), MOST_ITEMS),
        rows=len(body),
        more_columns=len(names) - len(columns),
        truncated=truncated,
    )


def _fields(item: Any) -> Mapping[Any, Any]:
    item = record(item)
    if isinstance(item, list | tuple):
        return dict(enumerate(item, 1))
    return item if isinstance(item, Mapping) else {"": item}


def _column(name: object, values: list[Any]) -> Column:
    numeric = all(is_number(value) for value in values if value is not None)
    return Column(str(name), [entry(value, name) for value in values], numeric)


def grid(seen: Mapping[str, Iterable[str]], title: str = "Who sees what") -> Display:
    """A column for each user, a row for each name that any of them has."""
    lists = {user: list(names) for user, names in list(seen.items())[:MOST_COLUMNS]}
    names = list(dict.fromkeys(name for names in lists.values() for name in names))
    left_out = {"users": len(seen) - len(lists), "rows": len(names) - MOST_ITEMS}
    sets = {user: set(names) for user, names in lists.items()}
    return render("grid", title=title, seen=sets, names=names[:MOST_ITEMS], left_out=left_out)


def audit(entries: Iterable[AuditEntry], title: str = "Audit log") -> Display:
    """The latest entries of `stack.audit.entries(...)`."""
    entries = list(entries)
    return render("audit", title=title, entries=entries[-MOST_ITEMS:], total=len(entries))


def scorecard(card: Scorecard, title: str = "Score") -> Display:
    return render("scorecard", card=card, title=title)
