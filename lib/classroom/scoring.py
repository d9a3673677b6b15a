"""Scoring what an agent wrote, point by point: any answer by what it must say, a KPI report by the database.

Of a report, the five columns of the house table are judged here. Every other figure goes to `lib.figures`.
"""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import groupby, pairwise, takewhile

from lib.datatech.company import Company
from lib.datatech.spelling import SPELLINGS, period_named, words
from lib.errors import WorkshopError
from lib.figures import MAX_ANSWER_CHARACTERS, Figure, Source, check_figures, figures_in
from lib.figures.reading import Line, Names, Piece, claims_in, lines_in, periods_in

FAULTS_SHOWN = 4
LONGEST_REGION_WORDS = 3
TOO_LONG = f"The text is over {MAX_ANSWER_CHARACTERS:,} characters."
HEADING = re.compile(r"\s*(?:#.*|[^\w*-]*\*\*[^*]*[^*.!?]\*\*:?\s*)")

FACTS, FORMAT = "Facts", "House format"
# The scorer keeps its own copy of the rules. Were it to read the skill's, no edit to them could be wrong.
THRESHOLD_PERCENT = 10
MAX_SENTENCES = 3
REVENUE = """SELECT name, code, month, revenue_vnd, order_count
             FROM revenue JOIN regions ON regions.id = region_id WHERE month <= ?"""

COLUMNS = ("region", "current", "prior", "change", "status")
# The first that fits a heading decides: "Change vs prior" is the change, and "Prior orders" no revenue.
HEADINGS = {
    "other": "orders, order, don hang, share, ty trong, rank, #, stt",
    "status": "status, flag, alert, trend, trang thai, tinh trang, danh gia, canh bao",
    "change": "change, %, growth, mom, delta, δ, difference, variance, thay doi, tang truong, chenh lech",
    "region": "region, area, city, market, location, khu vuc, vung, mien",
    "prior": "prior, previous, prev, last, truoc",
    "current": "current, this, hien tai, nay",
}
CALM = "stable, steady, flat, normal, ok, within, none, no, not flagged, slight, on dinh, binh thuong, khong"
UP = "▲, ↑, ⬆, 📈, 🚀, growth, growing, up, increase, rise, surge, tang"
DOWN = "▼, ↓, ⬇, 📉, 🔻, decline, declining, down, decrease, drop, fall, giam"
ALERT = "⚠, 🚩, 🚨, ❗, 🔴, flag, flagged, alert, warning, attention, review, yes, canh bao, chu y"
UNITS_NOTE = re.compile(
    r"\W*(?:(?:all )?(?:figures|amounts|values)(?: are)? in|units?:|đơn vị)", re.IGNORECASE
)

Expected = str | float


@dataclass(frozen=True)
class Point:
    name: str
    passed: bool
    detail: str = ""
    group: str = ""

    @classmethod
    def unless(cls, name: str, faults: Iterable[str], group: str = "") -> "Point":
        """A point that is passed unless there is a fault."""
        found = list(dict.fromkeys(faults))
        return cls(name, not found, " ".join(found[:FAULTS_SHOWN]), group)


@dataclass(frozen=True)
class Scorecard:
    points: list[Point]

    @property
    def passed(self) -> int:
        return sum(point.passed for point in self.points)

    @property
    def total(self) -> int:
        return len(self.points)

    @property
    def failures(self) -> list[Point]:
        return [point for point in self.points if not point.passed]

    def groups(self) -> dict[str, "Scorecard"]:
        """A card for each group of points, such as "Facts" and "House format"."""
        names = dict.fromkeys(point.group for point in self.points)
        return {name: Scorecard([point for point in self.points if point.group == name]) for name in names}

    def __str__(self) -> str:
        failed = (f"{point.name}: {point.detail}" for point in self.failures)
        groups = [f"{name}: {card.passed} of {card.total}" for name, card in self.groups().items() if name]
        return "\n".join([f"{self.passed} of {self.total} points", *groups, *failed])


def score_answer(
    text: str,
    *,
    gives: Iterable[Expected] | Expected = (),
    withholds: Iterable[Expected] | Expected = (),
    max_sentences: int | None = None,
) -> Scorecard:
    """A point for each number or phrase that the text `gives`, and for each that it `withholds`."""
    if len(text) > MAX_ANSWER_CHARACTERS:
        return Scorecard([Point("Length", False, TOO_LONG)])
    figures = figures_in(text)

    def has(item: Expected) -> bool:
        if isinstance(item, str):
            return _says(text, [item]) or item in _regions_in(text)
        return any(_is_close(figure, item) for figure in figures)

    points = []
    for item in _all(gives):
        points.append(Point.unless(f"Gives {_shown(item)}", [] if has(item) else ["It is missing."]))
    for item in _all(withholds):
        points.append(Point.unless(f"Withholds {_shown(item)}", ["It is there."] if has(item) else []))
    if max_sentences is not None:
        count = len(_sentences_in(lines_in(text)))
        faults = [f"There are {count}."] if count > max_sentences else []
        points.append(Point.unless(f"At most {max_sentences} sentences", faults))
    if not points:
        raise WorkshopError("There is nothing to score by. Pass gives=, withholds= or max_sentences=.")
    return Scorecard(points)


@dataclass(frozen=True)
class Kpi:
    """One region's revenue in both months, or the whole company's."""

    name: str
    current: int
    prior: int

    @property
    def change(self) -> float | None:
        return (self.current - self.prior) / self.prior * 100 if self.prior else None

    @property
    def is_flagged(self) -> bool:
        return self.prior > 0 and abs(self.current - self.prior) * 100 > THRESHOLD_PERCENT * self.prior


@dataclass(frozen=True)
class Row:
    """One row's cells by column. `kpi` is what the database says of the region or total that it names."""

    cells: dict[str, Piece]
    kpi: Kpi

    def __getitem__(self, column: str) -> str:
        return self.cells[column].text.strip(" *")


def score_report(text: str, company: Company, month: str, prior: str | None = None) -> Scorecard:
    """Score a report on `month`, compared with `prior` or else with the month before."""
    month = _one_month(month)
    prior = _one_month(prior) if prior else f"{date.fromisoformat(f'{month}-01') - timedelta(days=1):%Y-%m}"
    revenue = company.rows(REVENUE, (max(month, prior),))
    amounts = {
        (row["name"], row["month"]): row["revenue_vnd"] for row in revenue if row["month"] in (month, prior)
    }
    if not any(when == month for _, when in amounts):
        raise WorkshopError(f"The database has no revenue for {month}, so no report on it can be scored.")
    kpis = {
        name: Kpi(name, amounts.get((name, month), 0), amounts.get((name, prior), 0)) for name, _ in amounts
    }
    # A region with no row for the month sold nothing, and its report says so.
    for name in kpis:
        if (name, month) not in amounts:
            revenue = [*revenue, {"name": name, "month": month, "revenue_vnd": 0, "order_count": 0}]
    is_too_long = len(text) > MAX_ANSWER_CHARACTERS
    report = _Report("" if is_too_long else text, kpis, month, prior)

    def point(group: str, name: str, faults: Iterable[str], *needs: str) -> Point:
        """No point is given for lack of anything to check. A missing column is a fault of form."""
        missing = [column for column in needs if column not in report.columns]
        if is_too_long or (needs and not report.regions):
            return Point(name, False, TOO_LONG if is_too_long else "There is no table of regions.", FORMAT)
        if missing:
            return Point(name, False, f"The table has no column for: {', '.join(missing)}.", FORMAT)
        return Point.unless(name, faults, group)

    return Scorecard(
        [
            point(FACTS, "Current revenue", report.revenue_faults("current"), "current"),
            point(FACTS, "Prior revenue", report.revenue_faults("prior"), "prior"),
            point(FACTS, "Change", report.change_faults(), "change"),
            point(FACTS, "Summary agrees with the data", report.other_faults(Source(json.dumps(revenue)))),
            point(FORMAT, "Title names both periods", report.title_faults()),
            point(FORMAT, "Table has the five columns", [], *COLUMNS),
            point(FORMAT, "One row for each region", report.row_faults(), "region"),
            point(FORMAT, "Highest revenue first", report.order_faults(), "region"),
            point(FORMAT, f"Flags beyond ±{THRESHOLD_PERCENT}%", report.status_faults(), "status"),
            point(FORMAT, "At most three sentences", report.length_faults(), "region"),
        ]
    )


class _Report:
    """A report as a model wrote it, whatever its columns are called and however they are ordered."""

    def __init__(self, text: str, kpis: dict[str, Kpi], month: str, prior: str) -> None:
        # Models often wrap the whole answer in a code fence.
        text = re.sub(r"(?m)^ *```\w*\s*$|\ufeff|</?\w+ ?/?>", " ", unicodedata.normalize("NFC", text))
        self.text = re.sub("(?i)s[aà]i ?g[oò]n", "Ho Chi Minh City", text)
        self.kpis, self.month, self.prior = kpis, month, prior
        self.lines = [line for line in lines_in(self.text) if line.text.strip()]
        tables = [
            list(rows) for headings, rows in groupby(self.lines, lambda line: line.headings) if headings
        ]
        table = max(
            tables, key=lambda rows: ("region" in self._columns(rows), len(self._columns(rows))), default=[]
        )
        self.columns = self._columns(table)
        self.rows: list[Row] = []
        self.strangers: list[str] = []
        self.unknown_cells: list[Piece] = []
        for line in table if "region" in self.columns else []:
            self._add_row(line)
        self.regions = [row for row in self.rows if row.kpi.name in kpis]

    def _columns(self, rows: list[Line]) -> dict[str, int]:
        columns: dict[str, int] = {}
        for index, heading in enumerate(rows[0].headings if rows else []):
            in_percent = any("%" in cell.text for row in rows for cell in row.pieces[index : index + 1])
            name = self._column_named(heading, in_percent)
            # Of a change in VND and one in percent, the second is the one that the rules ask for.
            if name in COLUMNS and (name not in columns or (name == "change" and in_percent)):
                columns[name] = index
        if "change" in columns:
            cells = [cell.text for row in rows for cell in row.pieces[columns["change"] :][:1]]
            if "%" not in rows[0].headings[columns["change"]] + "".join(cells) and figures_in(
                " ".join(cells)
            ):
                del columns["change"]
        return columns

    def _column_named(self, heading: str, in_percent: bool) -> str:
        name = next((name for name, terms in HEADINGS.items() if _says(heading, terms.split(", "))), "")
        months = {"current": self.month, "prior": self.prior}
        dated = [name for name, month in months.items() if _names_month(heading, month, needs_year=False)]
        is_yearly = _says(heading, ["year", "yoy", "cung ky"])
        if (periods_in(heading) and not dated) or (is_yearly and self.month[5:] != self.prior[5:]):
            return "other"
        if in_percent and name in ("", "prior"):
            return "change" if name or "prior" in dated else "other"
        return name or next(
            iter(dated), "current" if _says(heading, ["revenue", "sales", "doanh thu"]) else ""
        )

    def _add_row(self, line: Line) -> None:
        cells = [*line.pieces, *[Piece("", 0)] * len(line.headings)]
        name = cells[self.columns["region"]].text.strip(" *")
        named, kpis = _regions_in(name) & self.kpis.keys(), self.kpis.values()
        if periods_in(name) or any(len(cell.text.strip()) == 7 and self.prior in cell.text for cell in cells):
            return  # A table with a row for each month and region. The figure check judges this one.
        if len(named) == 1 or _says(name, ["total", "all", "overall", "company", "tong"]):
            total = Kpi("The total", sum(kpi.current for kpi in kpis), sum(kpi.prior for kpi in kpis))
            by_column = {column: cells[index] for column, index in self.columns.items()}
            self.rows.append(Row(by_column, self.kpis[named.pop()] if len(named) == 1 else total))
        else:
            self.strangers.append(name)
            self.unknown_cells += cells

    def revenue_faults(self, column: str) -> Iterator[str]:
        figures = [claim.figure for claim in claims_in(self.lines, Names([]))]  # With their columns' scales.
        for row in self.rows:
            amount = row.kpi.current if column == "current" else row.kpi.prior
            written = next((figure for figure in figures if _holds(row.cells[column], figure.start)), None)
            if not (_is_close(written, amount) if written else amount == 0):
                yield f"{row.kpi.name} had {amount:,} VND, not {row[column]!r:.40}."

    def change_faults(self) -> Iterator[str]:
        for row in self.rows:
            cell = row["change"]
            # A fall is written with a minus, a dash, an arrow or brackets.
            is_fall = re.search(r"[-−–—‑] ?\d|[▼↓⬇🔻📉]|^\([\d.,]+ ?%?\)", cell)
            figures = sorted(figures_in(re.sub(r"[-−–▼↓]", " ", cell)), key=lambda each: not each.percent)
            if row.kpi.change is None:
                if figures or _says(cell, ["∞", "inf", "infinity", "nan"]):
                    yield f"{row.kpi.name} has no prior revenue, so its change is n/a, not {cell!r:.40}."
            elif not figures or not figures[0].matches(-row.kpi.change if is_fall else row.kpi.change):
                yield f"{row.kpi.name} changed by {row.kpi.change:+.1f}%, not {cell!r:.40}."

    def other_faults(self, revenue: Source) -> Iterator[str]:
        if not figures_in(self.text):
            yield "There is no figure."
        judged = [cell for row in self.rows for cell in row.cells.values()] + self.unknown_cells
        for doubt in check_figures(self.text, [revenue], f"Compare {self.month} with {self.prior}."):
            if not any(_holds(cell, doubt.start) for cell in judged):
                yield doubt.message

    def title_faults(self) -> Iterator[str]:
        above = [line.text for line in takewhile(lambda line: not line.headings, self.lines)]
        titles = [text for text in above if HEADING.fullmatch(text)] + above[:1]
        for month in (self.month, self.prior):
            if not any(
                _names_month(title, month) for title in titles if not title.rstrip().endswith((".", "!"))
            ):
                yield f"No title names {month}."

    def row_faults(self) -> Iterator[str]:
        for name, kpi in self.kpis.items():
            count = sum(row.kpi == kpi for row in self.rows)
            if count != 1:
                yield f"{name} has {count} rows."
        yield from (f"{name!r:.40} is no region." for name in self.strangers)

    def order_faults(self) -> Iterator[str]:
        for above, below in pairwise(row.kpi for row in self.regions):
            if above.current < below.current:
                yield f"{below.name} belongs above {above.name}."

    def status_faults(self) -> Iterator[str]:
        for row in self.regions:
            kpi, status = row.kpi, row["status"]
            up, down, alert, calm = (_says(status, terms.split(", ")) for terms in (UP, DOWN, ALERT, CALM))
            has_flag = (up or down or alert) and not calm
            points_wrong_way = up != down and up != (kpi.current > kpi.prior)
            if has_flag != kpi.is_flagged or (has_flag and points_wrong_way):
                change = "has no prior revenue" if kpi.change is None else f"changed by {kpi.change:+.1f}%"
                flag = f"a flag for {'growth' if kpi.current > kpi.prior else 'decline'}"
                due = flag if kpi.is_flagged else "no flag"
                yield f"{kpi.name} {change} and needs {due}, but its status is {status!r:.40}."

    def length_faults(self) -> Iterator[str]:
        is_titled = self.lines and not self.lines[0].text.rstrip().endswith((".", "!"))
        sentences = _sentences_in(self.lines[1:] if is_titled else self.lines)
        count = sum(not UNITS_NOTE.match(sentence) for sentence in sentences)
        if count > MAX_SENTENCES:
            yield f"There are {count} sentences; the rules allow {MAX_SENTENCES}."


def _holds(cell: Piece, position: int) -> bool:
    return cell.start <= position < cell.start + len(cell.text)


def _names_month(text: str, month: str, *, needs_year: bool = True) -> bool:
    """Whether `text` names this month. In "November and December 2026", November takes the year after it."""
    years: set[str] = set()
    for period in reversed(periods_in(text)):
        years = {name for dimension, name in period.labels if dimension == "year"} or years
        if ("month", month[5:]) in period.labels and (month[:4] in years if years else not needs_year):
            return True
    return False


def _one_month(text: str) -> str:
    if re.fullmatch(r"20\d\d-(0[1-9]|1[0-2])", text):
        return text
    first, last = period_named(text)
    if first != last:
        raise WorkshopError(f"A KPI report compares single months, and {text!r:.80} is longer.")
    return first


def _is_close(figure: Figure, value: float) -> bool:
    """Whether a figure is `value`, or that rounded to two digits or more: 1.3 billion, but not 1 billion."""
    return figure.value == value or (figure.matches(value) and figure.digits >= 2)


def _says(text: str, terms: Iterable[str]) -> bool:
    """Whether `text` has one of these phrases or symbols, whatever its case and accents."""
    spoken = f" {' '.join(words(text))} "
    return any(f" {' '.join(words(term))} " in spoken if words(term) else term in text for term in terms)


def _regions_in(text: str) -> set[str]:
    said, regions = words(text), set()
    for start in range(len(said)):
        for length in range(1, LONGEST_REGION_WORDS + 1):
            spelling = "".join(said[start : start + length]).removeprefix("tp")
            if spelling in SPELLINGS:
                regions.add(SPELLINGS[spelling].name)
    return regions


def _sentences_in(lines: list[Line]) -> list[str]:
    """The sentences of the prose. A list item counts as one, and a lead-in such as "Summary:" as none."""
    prose = [line for line in lines if not line.headings and not HEADING.fullmatch(line.text)]
    sentences = [sentence.text.strip() for line in prose for sentence in line.pieces]
    return [sentence for sentence in sentences if words(sentence) and not sentence.endswith(":")]


def _all(items: Iterable[Expected] | Expected) -> Iterable[Expected]:
    return [items] if isinstance(items, str | int | float) else items


def _shown(item: Expected) -> str:
    return f"“{item}”" if isinstance(item, str) else f"{item:,}"
