"""`workshop eval`"""

from typing import TYPE_CHECKING, Annotated

import typer

from lib.console import note, say
from lib.errors import WorkshopError

if TYPE_CHECKING:
    from lib.classroom.evaluation.attempts import Attempt, Examiner
    from lib.classroom.evaluation.questions import Question

ERRORS_IN_A_ROW = 3


def evaluate(
    only: Annotated[
        list[str] | None,
        typer.Option(help="A kind (report, fact, withheld, task, supervisor) or an id, such as fact-1."),
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="Ask only this many, from each kind in turn.")
    ] = None,
    timeout: Annotated[float, typer.Option(min=1, max=3000, help="Seconds allowed for one answer.")] = 300,
    answers: Annotated[bool, typer.Option("--answers", help="Also print each answer that failed.")] = False,
) -> None:
    """Score the configured model on the labs' questions, with and without skills."""
    import asyncio

    from lib.classroom.evaluation.attempts import Examiner
    from lib.classroom.evaluation.questions import all_questions, select
    from lib.models.chat import is_stand_in, model_label
    from lib.stack import Stack

    attempts: list[Attempt] = []
    with Stack() as stack:
        questions, model = select(all_questions(stack.company), only or (), limit), stack.chat_model()
        for problem in stack.skills.problems:
            note(str(problem))
        say(f"Questions: {len(questions)}. Model: {model_label(model)}.")
        try:
            asyncio.run(_ask_all(Examiner(stack, timeout), questions, attempts))
        finally:
            # Ctrl-C, or an endpoint that gives up, must not lose answers that were waited and paid for.
            if attempts:
                _show(attempts, answers, is_stand_in(model))


async def _ask_all(examiner: "Examiner", questions: list["Question"], attempts: list["Attempt"]) -> None:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from lib.classroom.evaluation.attempts import arms_of

    plan = [(question, arm) for question in questions for arm in arms_of(question)]
    enough = min(ERRORS_IN_A_ROW, len(plan))
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True)) as bar:
        for question, arm in bar.track(plan, description="Asking"):
            attempts.append(await examiner.attempt(question, arm))
            if sum(attempt.error is not None for attempt in attempts[-enough:]) == enough:
                raise WorkshopError(f"Stopped after {enough} in a row got no answer. {attempts[-1].error}")


def _show(attempts: list["Attempt"], with_answers: bool, by_stand_in: bool) -> None:
    from rich.console import Console

    from lib.classroom.evaluation.attempts import STAND_IN_NOTE, failures, totals

    say("\n".join(["", *failures(attempts, with_answers), ""]))
    Console().print(totals(attempts))
    if any(attempt.error for attempt in attempts):
        say("The calls and tokens of attempts that got no answer are not counted.")
    if by_stand_in:
        say(STAND_IN_NOTE)
