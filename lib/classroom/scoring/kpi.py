"""Scoring a KPI report: its figures against the database, and its form against the rules."""

from collections.abc import Callable, Iterator
from itertools import pairwise

from lib.classroom.scoring.document import MAX_CHARACTERS, Document, read_document
from lib.classroom.scoring.facts import THRESHOLD_PERCENT, Facts, Kpi, facts_for
from lib.classroom.scoring.mentions import names_month, says
from lib.classroom.scoring.scorecard import Point, Scorecard
from lib.classroom.scoring.summary import claim_faults, length_faults
from lib.classroom.scoring.table import COLUMNS, UNITS_NOTE, Row, read_table
from lib.datatech.company import Company

CALM = "stable, steady, flat, normal, ok, within, none, no, not flagged, slight, on dinh, binh thuong, khong"
UP = "▲, ↑, ⬆, 📈, 🚀, growth, growing, up, increase, rise, surge, tang"
DOWN = "▼, ↓, ⬇, 📉, 🔻, decline, declining, down, decrease, drop, fall, giam"
ALERT = "⚠, 🚩, 🚨, ❗, 🔴, flag, flagged, alert, warning, attention, review, yes, canh bao, chu y"


def score_report(text: str, company: Company, month: str, prior: str | None = None) -> Scorecard:
    """Score a report on `month`, compared with `prior` or else with the month before."""
    facts = facts_for(company, month, prior)
    is_too_long = len(text) > MAX_CHARACTERS
    document = Document() if is_too_long else read_document(text)
    columns, rows = read_table(document, facts)
    regions = [(row, row.kpi) for row in rows if row.kpi and row.kpi.name in facts.regions]
    with_total = [(row, row.kpi) for row in rows if row.kpi]
    sentences = [sentence for sentence in document.sentences if not UNITS_NOTE.match(sentence)]

    def point(name: str, faults: Iterator[str], *needs: str) -> Point:
        """A point is not given for lack of anything to check."""
        if is_too_long:
            return Point(name, False, f"The text is over {MAX_CHARACTERS:,} characters.")
        if needs and not regions:
            return Point(name, False, "There is no table of regions.")
        if missing := [column for column in needs if column not in columns]:
            return Point(name, False, f"The table has no column for: {', '.join(missing)}.")
        return Point.unless(name, faults)

    def each(check: Callable[[Row, Kpi], Iterator[str]], pairs: list[tuple[Row, Kpi]]) -> Iterator[str]:
        return (fault for row, kpi in pairs for fault in check(row, kpi))

    return Scorecard(
        [
            point("Title names both periods", _title_faults(document, facts)),
            point("Table has the five columns", iter(()), *COLUMNS),
            point("One row for each region", _region_faults(rows, facts), "region"),
            point("Current revenue", each(_current_faults, with_total), "current"),
            point("Prior revenue", each(_prior_faults, with_total), "prior"),
            point("Change", each(_change_faults, with_total), "change"),
            point("Highest revenue first", _order_faults([kpi for _, kpi in regions]), "region"),
            point(f"Flags beyond ±{THRESHOLD_PERCENT}%", each(_status_faults, regions), "status"),
            point("At most three sentences", length_faults(sentences), "region"),
            point("Summary agrees with the data", claim_faults(sentences, facts), "region"),
        ]
    )


def _title_faults(document: Document, facts: Facts) -> Iterator[str]:
    for month in (facts.month, facts.prior):
        if not any(names_month(title, month) for title in document.titles):
            yield f"No title names {month}."


def _region_faults(rows: list[Row], facts: Facts) -> Iterator[str]:
    for name, kpi in facts.regions.items():
        if (count := sum(row.kpi == kpi for row in rows)) != 1:
            yield f"{name} has {count} rows."
    yield from (f"{row.cells['region']!r:.40} is no region." for row in rows if not row.kpi)


def _current_faults(row: Row, kpi: Kpi) -> Iterator[str]:
    if not row.shows("current", kpi.current):
        yield f"{kpi.name} had {kpi.current:,} VND, not {row.cells['current']!r:.40}."


def _prior_faults(row: Row, kpi: Kpi) -> Iterator[str]:
    if not row.shows("prior", kpi.prior):
        yield f"{kpi.name} had {kpi.prior:,} VND, not {row.cells['prior']!r:.40}."


def _change_faults(row: Row, kpi: Kpi) -> Iterator[str]:
    written, cell = row.change(), row.cells["change"]
    if kpi.change is None:
        if written or says(cell, "∞, inf, infinity, nan"):
            yield f"{kpi.name} has no prior revenue, so its change is n/a, not {cell!r:.40}."
    elif not (written and written.matches(kpi.change)):
        yield f"{kpi.name} changed by {kpi.change:+.1f}%, not {cell!r:.40}."


def _order_faults(kpis: list[Kpi]) -> Iterator[str]:
    for above, below in pairwise(kpis):
        if above.current < below.current:
            yield f"{below.name} belongs above {above.name}."


def _status_faults(row: Row, kpi: Kpi) -> Iterator[str]:
    cell = row.cells["status"]
    up, down = says(cell, UP), says(cell, DOWN)
    has_flag = (up or down or says(cell, ALERT)) and not says(cell, CALM)
    points_wrong_way = up != down and up != (kpi.current > kpi.prior)
    if has_flag != kpi.is_flagged or (has_flag and points_wrong_way):
        change = "has no prior revenue" if kpi.change is None else f"changed by {kpi.change:+.1f}%"
        due = (
            f"a flag for {'growth' if kpi.current > kpi.prior else 'decline'}"
            if kpi.is_flagged
            else "no flag"
        )
        yield f"{kpi.name} {change} and needs {due}, but its status is {cell!r:.40}."
