"""The monthly KPI report. The figures go from the tool to the table without passing through a model."""

import re
from datetime import date, timedelta
from typing import Any

MONTH_NAME = (
    r"jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may(?! i\b| we\b)|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?|th[aá]ng \d\d?"
)
THEN_YEAR = r"(?: \d\d?)?[ ,./-]+(?:năm |of )?\d{4}"
MONTH = rf"\b(?:\d{{4}}[-/.]\d\d?|\d\d?[-/.]\d{{4}}|(?:{MONTH_NAME})(?:{THEN_YEAR})?)\b"
OTHER_PERIOD = r"\d{4}|\b(?:q[1-4]|quarter|quý|year|năm|yoy|annual|week|ago)"

Revenue = dict[str, int]


async def main(tools: Any, request: str) -> str:
    threshold = threshold_in(await tools.read_file("references/kpi_format_rules.md"))
    found = [await tools.query_revenue(month=month) for month in months_in(request.lower()) or ["latest"]]
    revenue = {result["last_month"]: by_region(result) for result in found}
    if len(revenue) > 2:
        raise ValueError("The report compares two months. Name one or two.")
    month = max(revenue)
    if len(revenue) == 1:
        revenue[month_before(month)] = await revenue_if_any(tools, month_before(month))
    prior = min(revenue)
    title = f"# KPI report: {first_day(month):%B %Y} vs {first_day(prior):%B %Y}"
    now = {region: revenue[month].get(region, 0) for region in [*revenue[month], *revenue[prior]]}
    if not now:
        raise ValueError(f"There is no revenue for {month} or {prior}.")
    before = revenue[prior]
    return "\n\n".join([title, table(now, before, threshold), summary(now, before, threshold)])


def threshold_in(rules: str) -> float:
    line = re.search(r"(?im)^flag threshold:[ ±]*(\d+(?:[.,]\d+)?) *%", rules)
    if not line:
        raise ValueError("kpi_format_rules.md needs a line like `Flag threshold: 10%`.")
    return float(line.group(1).replace(",", "."))


def months_in(request: str) -> list[str]:
    """Each month as it was written, for the tool to read. In "May and June 2026" both get the year."""
    if re.search(OTHER_PERIOD, re.sub(MONTH, "", request)):
        raise ValueError("The report compares single months. Name one or two, such as 2026-03.")
    years = re.findall(r"\d{4}", request)
    months = re.findall(MONTH, request)
    return [month if re.search(r"\d{4}", month) or not years else f"{month} {years[-1]}" for month in months]


def first_day(month: str) -> date:
    return date.fromisoformat(f"{month}-01")


def month_before(month: str) -> str:
    return (first_day(month) - timedelta(days=1)).isoformat()[:7]


def by_region(result: dict[str, Any]) -> Revenue:
    return {row["region"]: row["revenue_vnd"] for row in result["rows"]}


async def revenue_if_any(tools: Any, month: str) -> Revenue:
    try:
        return by_region(await tools.query_revenue(month=month))
    except RuntimeError as error:
        if "no data" in str(error):
            return {}
        raise


def change(current: int, prior: int | None) -> str:
    return f"{(current - prior) / prior * 100:+.1f}%" if prior else "n/a"


def status(current: int, prior: int | None, threshold: float) -> str:
    if not prior:
        return "No prior data"
    # Multiplied out, because in floats 110 / 100 - 1 is a little over 0.1.
    if abs(current - prior) * 100 <= threshold * prior:
        return "Stable"
    return "▲ Growth" if current > prior else "▼ Decline"


def ranked(revenue: Revenue) -> list[str]:
    return sorted(revenue, key=lambda region: -revenue[region])


def table(now: Revenue, before: Revenue, threshold: float) -> str:
    lines = ["| Region | Current (VND) | Prior (VND) | Change | Status |", "|---|--:|--:|--:|---|"]
    for region in ranked(now):
        current, prior = now[region], before.get(region)
        amounts = [f"{current:,}", "n/a" if prior is None else f"{prior:,}"]
        cells = [region, *amounts, change(current, prior), status(current, prior, threshold)]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def summary(now: Revenue, before: Revenue, threshold: float) -> str:
    total, prior_total, leader = sum(now.values()), sum(before.values()), ranked(now)[0]
    lead = f"{leader} led with {now[leader]:,} VND."
    if not prior_total:
        return f"Total revenue was {total:,} VND, with no prior figure to compare. {lead}"
    flagged = [
        f"{region} ({change(now[region], before[region])})"
        for region in ranked(now)
        if status(now[region], before.get(region), threshold) in ("▲ Growth", "▼ Decline")
    ]
    flags = f"Beyond ±{threshold:g}%: {', '.join(flagged) or 'no region'}."
    return f"Total revenue was {total:,} VND ({change(total, prior_total)}). {lead} {flags}"
