"""Three independent delegations through the supervisor, each to an agent whose model takes 500 ms a call."""

from functools import partial
from uuid import uuid4

from benchmarks.folders import ADMIN, PASSWORD, QUESTION, workshop_folder
from benchmarks.servers import configured_model
from benchmarks.tables import Figure, comparison, within
from benchmarks.timing import medians, timed
from lib.stack import Stack
from lib.supervisor import Supervisor

PARTS = [
    ("analytics_agent", QUESTION),
    ("analytics_agent", "List the products in the category Laptops."),
    ("inventory_agent", "Which products are low on stock?"),
]


async def measure(quick: bool) -> str:
    with workshop_folder() as folder, Stack(workspace=folder) as stack, configured_model(0 if quick else 0.5):
        session, client = stack.login(ADMIN, PASSWORD), stack.agents.client
        # Its own model answers at once: planning is not what runs side by side.
        supervisor = Supervisor(client, lambda: stack.chat_model("stand-in"))

        async def all_three() -> list[str]:
            outcome = await supervisor.ask(session, " ".join(text for _, text in PARTS), thread=uuid4().hex)
            return [part.state for part in outcome.delegations]

        alone = [timed(partial(client.send, session, *part), "completed") for part in PARTS]
        together, *each = await medians(1 if quick else 5, timed(all_three, ["completed"] * 3), *alone)
    return comparison(
        [
            Figure(
                "A request in three parts", "its slowest part, sent alone", [together, max(each)], within(1.3)
            )
        ]
    )
