"""Whole processes, against one that only imports the SDKs."""

import shutil

from benchmarks.folders import cells_of, workshop_folder
from benchmarks.processes import WORKSHOP, python
from benchmarks.tables import Figure, comparison, within
from benchmarks.timing import medians, timed

# It leaves at once: tearing all those modules down is no part of importing them.
IMPORT = """
import langchain_openai, langchain.agents, mcp, langfuse.langchain
import a2a.server.request_handlers, a2a.server.routes
import os; print("imported", flush=True); os._exit(0)
"""


async def measure(quick: bool) -> str:
    with workshop_folder() as folder:
        home = folder.root
        start, log_in = cells_of(min(folder.notebooks.glob("*.ipynb")))[:2]

        def generate() -> str:
            shutil.rmtree(folder.notebooks)
            return python("generate_notebooks.py", home=home)

        rows = [
            (
                "Lab 1, from its first cell to logged in",
                timed(lambda: python("-c", f"{start}\n{log_in}\nprint(session)", home=home), "analyst_duc"),
                None,
            ),
            ("`generate_notebooks.py`, writing all six", timed(generate, "Lab3"), None),
            (
                "`workshop --help`",
                timed(lambda: python(*WORKSHOP, "--help", home=home), "doctor"),
                within(0.1),
            ),
            (
                "`workshop check`, all three labs",
                timed(lambda: python(*WORKSHOP, "check", home=home), "ok      Lab3"),
                None,
            ),
        ]
        imports = timed(lambda: python("-c", IMPORT, home=home), "imported")
        baseline, *times = await medians(1 if quick else 5, imports, *(trial for _, trial, _ in rows))
    return comparison(
        Figure(work, "importing the SDKs", [ours, baseline], target)
        for (work, _, target), ours in zip(rows, times, strict=True)
    )
