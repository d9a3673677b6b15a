"""The sentences below a KPI table."""

import re
from collections.abc import Iterator

from lib.classroom.scoring.answers import is_close
from lib.classroom.scoring.facts import MAX_SENTENCES, THRESHOLD_PERCENT, Facts, Kpi
from lib.classroom.scoring.mentions import regions_in, says
from lib.figures import Figure, figures_in

ROSE = "rose, grew, increased, climbed, jumped, surged, gained, was up, is up, tang"
FELL = "fell, dropped, declined, decreased, shrank, slipped, was down, is down, giam"
LED = "led, leads, highest revenue, dan dau"
CLAUSE_END = re.compile(r"[,;:]\s|\s(?:and|but|while|whereas|as|và|còn|nhưng|trong khi)\s")


def length_faults(sentences: list[str]) -> Iterator[str]:
    if len(sentences) > MAX_SENTENCES:
        yield f"There are {len(sentences)} sentences; the rules allow {MAX_SENTENCES}."


def claim_faults(sentences: list[str], facts: Facts) -> Iterator[str]:
    for sentence in sentences:
        for clause in CLAUSE_END.split(sentence):
            named = [facts.regions[name] for name in regions_in(clause) if name in facts.regions]
            # "A and B rose 5% and 7%" is cut across its meaning, so there any region's figure may stand.
            owners = (
                named if named and not says(sentence, "respectively, lan luot") else facts.regions.values()
            )
            for figure in figures_in(clause):
                if not any(_is_about(figure, kpi, facts) for kpi in [*owners, facts.total]):
                    yield f"The database does not give {figure.text} in “{clause:.80}”."
            if len(named) == 1:
                yield from _wording_faults(clause, named[0], facts)


def _is_about(figure: Figure, kpi: Kpi, facts: Facts) -> bool:
    if figure.percent:
        share = kpi.current / (facts.total.current or 1) * 100
        values = [kpi.change or 0, share, THRESHOLD_PERCENT, -THRESHOLD_PERCENT]
    else:
        counts = range(len(facts.regions) + 1)
        values = [kpi.current, kpi.prior, kpi.current - kpi.prior, *facts.orders, *counts]
    is_signed = figure.text[0] in "+-−"
    meant = values if is_signed else map(abs, values)
    return any(figure.matches(value) if figure.percent else is_close(figure, value) for value in meant)


def _wording_faults(clause: str, kpi: Kpi, facts: Facts) -> Iterator[str]:
    rose, fell = says(clause, ROSE), says(clause, FELL)
    if kpi.change and rose != fell and rose != (kpi.change > 0) and not says(clause, "total, orders, tong"):
        yield f"{kpi.name} {'rose' if kpi.change > 0 else 'fell'}, unlike in “{clause:.80}”."
    claims_lead = says(clause, LED) and not says(clause, "%, growth, gain, decline, declines, tang, giam")
    if claims_lead and kpi.current < max(each.current for each in facts.regions.values()):
        yield f"{kpi.name} did not have the highest revenue, as “{clause:.80}” says."
