"""One request to the supervisor from each of four users, and then a restock that needs approval."""

import asyncio

from rich.console import Console

from lib.identity import lab_users
from lib.stack import Stack
from lib.supervisor import Outcome

REQUEST = (
    "Show revenue by region for December 2026, and check which products are low on stock. "
    "Then write a summary for the board."
)

console = Console(markup=False, highlight=False, soft_wrap=True)


def show(outcome: Outcome) -> None:
    console.print(f"\n{outcome.user_id}: {outcome.question}", style="bold")
    for part in outcome.delegations:
        when = f"{part.start:.2f} s to {part.start + part.seconds:.2f} s"
        console.print(f"  -> {part.agent_id} {part.tools}: {part.state}, {when}", style="cyan")
    console.print(outcome.answer)
    for note in filter(None, [*outcome.caveats, outcome.notice]):
        console.print(f"Note: {note}", style="yellow")


async def main(stack: Stack) -> None:
    supervisor = stack.supervisor()
    sessions = {user_id: stack.login(user_id, user.password) for user_id, user in lab_users().items()}
    for session in sessions.values():
        show(await supervisor.ask(session, REQUEST))

    admin = sessions["admin_thiem"]
    outcome = await supervisor.ask(admin, "Restock 50 units of Mekong Max Phone")
    show(outcome)
    if outcome.approval:
        show(await supervisor.approve(admin, True))


if __name__ == "__main__":
    with Stack() as running:
        asyncio.run(main(running))
