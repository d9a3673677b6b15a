"""The monthly KPI report. The figures go from the tool to the table without passing through a model."""

import re
from datetime import date, timedelta
from typing import Annotated, Any

Revenue = dict[str, int]


async def main(
    tools: Any,
    month: Annotated[str, "The month to report on, such as 2026-03. Leave out for the latest."] = "latest",
    prior: Annotated[str | None, "The month to compare with. Leave out for the month before."] = None,
) -> str:
    threshold = threshold_in(await tools.read_file("references/kpi_format_rules.md"))
    month, current = await revenue_in(tools, month)
    if prior:
        prior, before = await revenue_in(tools, prior)
    else:
        prior = month_before(month)
        before = await revenue_if_any(tools, prior)
    if prior >= month:
        raise ValueError(f"The prior month must be before the month of the report, and {prior} is not.")
    title = f"# KPI report: {first_day(month):%B %Y} vs {first_day(prior):%B %Y}"
    now = {region: current.get(region, 0) for region in [*current, *before]}
    if not now:
        raise ValueError(f"There is no revenue for {month} or {prior}.")
    return "\n\n".join([title, table(now, before, threshold), summary(now, before, threshold)])


def threshold_in(rules: str) -> float:
    line = re.search(r"(?im)^flag threshold:[ ±]*(\d+(?:[.,]\d+)?) *%", rules)
    if not line:
        raise ValueError("kpi_format_rules.md needs a line like `Flag threshold: 10%`.")
    return float(line.group(1).replace(",", "."))


def first_day(month: str) -> date:
    return date.fromisoformat(f"{month}-01")


def month_before(month: str) -> str:
    return (first_day(month) - timedelta(days=1)).isoformat()[:7]


async def revenue_in(tools: Any, period: str) -> tuple[str, Revenue]:
    """The month as the tool understood it, and each region's revenue in it."""
    result = await tools.query_revenue(month=period)
    if result["first_month"] != result["last_month"]:
        raise ValueError(f"The report compares single months, such as 2026-03, and {period} is longer.")
    return result["last_month"], {row["region"]: row["revenue_vnd"] for row in result["rows"]}


async def revenue_if_any(tools: Any, month: str) -> Revenue:
    try:
        return (await revenue_in(tools, month))[1]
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
