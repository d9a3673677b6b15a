"""Every command as a whole process, on a normal workshop and on three that are large in one way each."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from benchmarks.folders import ADMIN, NORMAL, PASSWORD, QUESTION, SIZES, Size, workshop_folder
from benchmarks.processes import WORKSHOP, python, workshop_serve
from benchmarks.tables import table
from benchmarks.timing import Trial, medians, timed

LOGIN = ["--user", ADMIN, "--password", PASSWORD]


async def measure(quick: bool) -> str:
    sizes = {"Normal": NORMAL} if quick else SIZES
    with ExitStack() as closing:
        columns = [closing.enter_context(trials(size, quick)) for size in sizes.values()]
        rows: list[list[str | float]] = [
            [f"`workshop {name}`", *await medians(1 if quick else 2, *(column[name] for column in columns))]
            for name in columns[0]
        ]
    return table(["Command, ms", *sizes], rows)


@contextmanager
def trials(size: Size, quick: bool) -> Iterator[dict[str, Trial]]:
    with workshop_folder(size) as folder, workshop_serve(folder.root) as server:
        workshop = partial(python, *WORKSHOP, home=folder.root)

        def serve() -> str:
            with workshop_serve(folder.root) as another:
                return another.url

        def laid_out(command: str) -> list[Path]:
            with tempfile.TemporaryDirectory() as new:
                workshop(command, new)
                return list(Path(new).iterdir())

        yield {
            "serve, started and stopped": timed(serve, "127.0.0.1"),
            "token": timed(lambda: workshop("token", *LOGIN, "--url", server.url), "eyJ"),
            "ask": timed(lambda: workshop("ask", *LOGIN, QUESTION), "Hanoi"),
            "ask --supervisor": timed(lambda: workshop("ask", *LOGIN, "--supervisor", QUESTION), "Hanoi"),
            "eval": timed(lambda: workshop("eval", *["--limit", 1] * quick), "Pass rate"),
            "check": timed(lambda: workshop("check"), "ok      Lab3"),
            "run --script 01": timed(lambda: workshop("run", "--script", "01"), "ello"),
            "doctor": timed(lambda: workshop("doctor"), "stand-in"),
            "init": timed(lambda: laid_out("init"), "skills"),
            "pack": timed(lambda: laid_out("pack"), "skills"),
            "new": timed(lambda: laid_out("new"), "helpdesk"),
        }
