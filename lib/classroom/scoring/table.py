"""The KPI table in a report, whatever its columns are called and however they are ordered."""

import re
from dataclasses import dataclass

from lib.classroom.scoring.answers import is_close
from lib.classroom.scoring.document import Document, Table
from lib.classroom.scoring.facts import Facts, Kpi
from lib.classroom.scoring.mentions import names_any_month, names_month, regions_in, says
from lib.figures.reading import SCALES, Figure, figures_in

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
SCALE = re.compile(rf"(?<!\w)({'|'.join(sorted(SCALES, key=len, reverse=True))})s?\b(?![.\d])", re.IGNORECASE)
UNITS_NOTE = re.compile(
    r"\W*(?:(?:all )?(?:figures|amounts|values)(?: are)? in|units?:|đơn vị)", re.IGNORECASE
)


@dataclass(frozen=True)
class Row:
    """One row's cells by column. `kpi` is what the database says, if the row names something in it."""

    cells: dict[str, str]
    scales: dict[str, int]
    kpi: Kpi | None

    def shows(self, column: str, amount: int) -> bool:
        figure = _first_figure(self.cells[column])
        if not figure:
            return amount == 0
        has_own_scale = figure.text[-1].isalpha()
        return is_close(figure, amount / 10 ** (0 if has_own_scale else self.scales[column]))

    def change(self) -> Figure | None:
        """A fall is written with a minus, a dash, an arrow or brackets."""
        cell = re.sub(
            r"(?:[-−–—‑▼↓⬇🔻📉]\ufe0f? ?){1,3}(?=\d)|^\((?=[\d.,]+ ?%?\)%?$)", "-", self.cells["change"]
        )
        if re.search("[▼↓⬇🔻📉]", cell) and not re.search("[-+]", cell):
            cell = re.sub(r"(?=\d)", "-", cell, count=1)
        return next((figure for figure in figures_in(cell) if figure.percent), None) or _first_figure(cell)


def read_table(document: Document, facts: Facts) -> tuple[set[str], list[Row]]:
    """The columns and rows of the table that looks most like the KPI table."""
    tables = [(_columns_of(table, facts), table) for table in document.tables]
    columns, (headings, *lines) = max(tables, key=lambda found: len(found[0]), default=({}, [[]]))
    notes = [text for text in document.paragraphs if UNITS_NOTE.match(text)]
    overall = _scale_in(" ".join([*document.titles, *notes]))
    scales = {name: _scale_in(headings[index]) or overall for name, index in columns.items()}
    cells = [{name: line[index] for name, index in columns.items()} for line in lines]
    return set(columns), [Row(row, scales, _kpi_named(row.get("region", ""), facts)) for row in cells]


def _columns_of(table: Table, facts: Facts) -> dict[str, int]:
    columns: dict[str, int] = {}
    for index, cells in enumerate(zip(*table, strict=True)):
        name = _column_named(cells[0], facts)
        # Of a change in VND and one in percent, the second is the one that the rules ask for.
        if name in COLUMNS and (name not in columns or (name == "change" and "%" in "".join(cells))):
            columns[name] = index
    return columns


def _column_named(heading: str, facts: Facts) -> str | None:
    name = next((name for name, wording in HEADINGS.items() if says(heading, wording)), None)
    months = {"current": facts.month, "prior": facts.prior}
    dated = (name for name, month in months.items() if names_month(heading, month, needs_year=False))
    is_just_revenue = says(heading, "revenue, sales, doanh thu") and not names_any_month(heading)
    return name or next(dated, None) or ("current" if is_just_revenue else None)


def _kpi_named(cell: str, facts: Facts) -> Kpi | None:
    named = regions_in(cell)
    if len(named) == 1:
        return facts.regions.get(named.pop())
    return facts.total if says(cell, "total, all, overall, company, tong") else None


def _scale_in(text: str) -> int:
    # A lone T is short for tháng as often as for trillion.
    found = [word.lower() for word in SCALE.findall(text) if word.lower() != "t"]
    return SCALES.get(found[0], 0) if found else 0


def _first_figure(cell: str) -> Figure | None:
    return next(iter(figures_in(cell)), None)
