"""The skill text that one request sends, against pasting every skill into the prompt."""

from benchmarks.folders import ADMIN, PASSWORD, Size, workshop_folder
from benchmarks.tables import Figure, comparison, within
from benchmarks.timing import expect
from lib.skill_loader import stage_costs
from lib.stack import Stack


async def measure(quick: bool) -> str:
    return comparison([skill_text(3), skill_text(20)._replace(target=within(0.2)), skill_text(200)])


def skill_text(skills: int) -> Figure:
    with workshop_folder(Size(skills=skills)) as folder, Stack(workspace=folder) as stack:
        catalogue = stack.skills_for(stack.login(ADMIN, PASSWORD))
        expect(f"<{skills} skills>", f"<{len(catalogue.names())} skills>")
        costs = stage_costs(catalogue, "kpi-report-skill")
    work = f"A KPI report, with {skills} skills installed"
    return Figure(work, "all of them pasted", [costs.used, costs.everything], unit="tokens")
