"""`workshop check` and `workshop eval`: do the labs run here, and how well does the model answer?"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lib.console import note, one_line, say
from lib.errors import WorkshopError
from lib.workspace import MARKER, Workspace

if TYPE_CHECKING:
    from lib.classroom.evaluation import Attempt, Examiner, Question
    from lib.classroom.execution import Execution

MODEL_CALLS_IN_A_CELL = 20
ERRORS_IN_A_ROW = 3


def check(
    html: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write each as a handout into this folder.")
    ] = None,
) -> None:
    """Execute the solution notebooks side by side."""
    from lib.classroom.execution import execute
    from lib.classroom.notebooks import PACK, labs_in
    from lib.settings import load_settings

    workspace = Workspace.find()
    if (workspace.root / PACK).exists():
        raise WorkshopError(
            "A students' edition has no solutions to run. `workshop doctor` checks the set-up."
        )
    solutions = workspace.notebooks / "solutions"
    _refuse_outdated(workspace)
    labs = labs_in(workspace.root)
    notebooks = sorted(solutions.glob("[!.]*.ipynb"))
    if labs is not None:
        listed = [solutions / lab.path.name for lab in labs]
        notebooks = [path for path in listed if path in notebooks]
        for missing in sorted(set(listed) - set(notebooks)):
            note(f"{missing} is missing, so it is not run. To write it: python {MARKER}")
    if not notebooks:
        raise WorkshopError(f"There is no notebook in {solutions}. Run: python {MARKER}")
    folder = html and _made(html.expanduser())
    note(f"Running the notebooks in {solutions}")
    cell_seconds = MODEL_CALLS_IN_A_CELL * load_settings().model_timeout
    executions = execute(notebooks, on_done=_report, cell_seconds=cell_seconds)
    for execution in executions:
        if folder and not execution.failure:
            say(f"Wrote {execution.write_html(folder)}")
    failed = sum(bool(each.failure) for each in executions)
    if failed:
        raise WorkshopError(f"{failed} of {len(executions)} failed. `workshop doctor` checks the set-up.")


def _refuse_outdated(workspace: Workspace) -> None:
    """Refuse solutions that are older than their source: they would pass for code that was never run."""
    from lib.classroom.notebooks import run_generator

    if (workspace.root / MARKER).is_file():
        for line in run_generator(workspace.root, "--check"):
            if line.startswith(("notebooks/solutions/", "notebooks/labs.json")) and " is outdated." in line:
                raise WorkshopError(line)


def _made(folder: Path) -> Path:
    """Make the folder now, so that a fault shows before a run that can take minutes."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WorkshopError(f"Cannot write handouts to {folder}: {error.strerror}.") from None
    return folder


def _report(execution: "Execution") -> None:
    if execution.failure:
        say(f"FAILED  {execution.path.name}: {one_line(execution.failure)}")
    else:
        say(f"ok      {execution.path.name} in {execution.seconds:.1f} s")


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
