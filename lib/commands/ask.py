"""`workshop ask`"""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from lib.commands.login import Password, User
from lib.console import note, say
from lib.errors import WorkshopError

if TYPE_CHECKING:
    from lib.identity import SessionToken
    from lib.stack import Stack


def ask(
    words: Annotated[list[str], typer.Argument(metavar="QUESTION")],
    user: User,
    password: Password = "",
    supervisor: Annotated[
        bool, typer.Option("--supervisor", help="Let the supervisor delegate to the remote agents.")
    ] = False,
) -> None:
    """Ask one question, on a stack of its own."""
    import asyncio

    from lib.stack import Stack

    # In an ASCII locale, Python hands over accented letters as undecoded bytes.
    question = " ".join(words).encode(errors="surrogateescape").decode(errors="replace")
    answer = _ask_supervisor if supervisor else _ask_analyst
    with Stack() as stack:
        for problem in stack.skills.problems:
            note(str(problem))
        asyncio.run(answer(stack, stack.login(user, password), question))


async def _ask_analyst(stack: "Stack", session: "SessionToken", question: str) -> None:
    from lib import runs
    from lib.agent_builder import build_analytics_agent

    def report(step: runs.Step) -> None:
        note(f"{'Failed' if step.failed else 'Called'}: {step.call}")

    connection, skills = stack.connect(session), stack.skills_for(session)
    agent = await build_analytics_agent(connection, stack.chat_model(), skills=skills)
    run = await runs.ask(agent, question, session, on_step=report)
    _show(run.answer, run.caveats)


async def _ask_supervisor(stack: "Stack", session: "SessionToken", question: str) -> None:
    from lib.a2a_framework.executor import decision_in

    supervisor = stack.supervisor()
    outcome = await supervisor.ask(session, question)
    while outcome.approval:
        note(f"{outcome.approval.agent_id} asks: {outcome.approval.answer} [y/N]")
        if not (reply := sys.stdin.readline()):
            raise WorkshopError("There was no answer to that question, so the change was not made.")
        outcome = await supervisor.approve(session, decision_in(reply) is True)
    for delegation in outcome.delegations:
        note(f"Asked {delegation.agent_id} ({delegation.state}): {delegation.request}")
    _show(outcome.answer, outcome.caveats)


def _show(answer: str, caveats: Iterable[str]) -> None:
    """The caveats go where the answer goes, so that a saved answer keeps them."""
    say(answer)
    for caveat in caveats:
        say(f"\nNote: {caveat}")
