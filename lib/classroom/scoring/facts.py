"""What a KPI report has to say, worked out from the database and not by the skill's script."""

import re
from dataclasses import dataclass
from datetime import date, timedelta

from lib.datatech.company import Company
from lib.datatech.spelling import period_named
from lib.errors import WorkshopError

# The scorer keeps its own copy of the rules. Were it to read the skill's, no edit to them could be wrong.
THRESHOLD_PERCENT = 10
MAX_SENTENCES = 3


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
class Facts:
    month: str
    prior: str
    regions: dict[str, Kpi]
    orders: list[int]

    @property
    def total(self) -> Kpi:
        kpis = self.regions.values()
        return Kpi("The total", sum(kpi.current for kpi in kpis), sum(kpi.prior for kpi in kpis))


def facts_for(company: Company, month: str, prior: str | None) -> Facts:
    month = _one_month(month)
    prior = _one_month(prior) if prior else f"{date.fromisoformat(f'{month}-01') - timedelta(days=1):%Y-%m}"
    rows = company.rows(
        """SELECT name, month, revenue_vnd, order_count FROM revenue JOIN regions ON regions.id = region_id
           WHERE month IN (?, ?)""",
        (month, prior),
    )
    revenue = {(row["name"], row["month"]): row["revenue_vnd"] for row in rows}
    if not any(when == month for _, when in revenue):
        raise WorkshopError(f"The database has no revenue for {month}, so no report on it can be scored.")
    regions = {
        name: Kpi(name, revenue.get((name, month), 0), revenue.get((name, prior), 0)) for name, _ in revenue
    }
    totals = [sum(row["order_count"] for row in rows if row["month"] == when) for when in (month, prior)]
    return Facts(month, prior, regions, [*(row["order_count"] for row in rows), *totals])


def _one_month(text: str) -> str:
    if re.fullmatch(r"20\d\d-(0[1-9]|1[0-2])", text):
        return text
    first, last = period_named(text)
    if first != last:
        raise WorkshopError(f"A KPI report compares single months, and {text!r:.80} is longer.")
    return first
