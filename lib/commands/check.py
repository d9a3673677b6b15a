"""`workshop check`: run the solutions, to prove that the labs work on this machine."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lib.console import note, one_line, say
from lib.errors import WorkshopError
from lib.workspace import MARKER, Workspace

if TYPE_CHECKING:
    from lib.classroom.execution import Execution

MODEL_CALLS_IN_A_CELL = 20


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
