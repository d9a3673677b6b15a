"""`workshop eval`"""

from typing import TYPE_CHECKING, Annotated

import typer

from lib.console import note, say
from lib.errors import WorkshopError

if TYPE_CHECKING:
    from lib.classroom.evaluation import Attempt, Examiner, Question

ERRORS_IN_A_ROW = 3


def evaluate(
    only: Annotated[
        list[str] | None,
        typer.Option(help="A kind of question, such as report or derived, or an id, such as fact-1."),
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="Ask only this many, from each kind in turn.")
    ] = None,
    at_once: Annotated[int, typer.Option(min=1, max=32, help="Questions asked at the same time.")] = 4,
    timeout: Annotated[float, typer.Option(min=1, max=3000, help="Seconds allowed for one answer.")] = 300,
    answers: Annotated[bool, typer.Option("--answers", help="Also print each answer that failed.")] = False,
) -> None:
    """Score the configured model on the labs' questions, with and without skills."""
    import asyncio

    from lib.classroom.evaluation import Examiner, all_questions, select
    from lib.models.chat import is_stand_in, model_label
    from lib.stack import Stack

    attempts: list[Attempt] = []
    with Stack() as stack:
        questions, model = select(all_questions(stack.company), only or (), limit), stack.chat_model()
        for problem in stack.skills.problems:
            note(str(problem))
        say(f"Questions: {len(questions)}. Model: {model_label(model)}.")
        try:
            asyncio.run(_ask_all(Examiner(stack, timeout), questions, attempts, at_once))
        finally:
            # Ctrl-C, or an endpoint that gives up, must not lose answers that were waited and paid for.
            if attempts:
                attempts.sort(key=lambda attempt: questions.index(attempt.question))
                _show(attempts, answers, is_stand_in(model))


async def _ask_all(
    examiner: "Examiner", questions: list["Question"], attempts: list["Attempt"], at_once: int
) -> None:
    """Add each attempt to `attempts` as it ends, with at most `at_once` under way."""
    import asyncio

    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from lib.classroom.evaluation import arms_of

    plan = [(question, arm) for question in questions for arm in arms_of(question)]
    enough = min(ERRORS_IN_A_ROW, len(plan))
    waiting = iter(plan)
    bar = Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True))
    asking = bar.add_task("Asking", total=len(plan))

    async def work() -> None:
        for question, arm in waiting:
            attempts.append(await examiner.attempt(question, arm))
            bar.advance(asking)
            if sum(attempt.error is not None for attempt in attempts[-enough:]) == enough:
                raise WorkshopError(f"Stopped after {enough} in a row got no answer. {attempts[-1].error}")

    with bar:
        # If one worker raises, asyncio.run cancels the others.
        await asyncio.gather(*(work() for _ in range(at_once)))


def _show(attempts: list["Attempt"], with_answers: bool, by_stand_in: bool) -> None:
    from rich.console import Console

    from lib.classroom.evaluation import STAND_IN_NOTE, failures, totals

    say("\n".join(["", *failures(attempts, with_answers), ""]))
    Console().print(totals(attempts))
    if any(attempt.error for attempt in attempts):
        say("The calls and tokens of attempts that got no answer are not counted.")
    if by_stand_in:
        say(STAND_IN_NOTE)
