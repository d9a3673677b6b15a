"""What each lab asks of the configured model. With a real one, this is the wait and the bill."""

import asyncio

from benchmarks.folders import workshop_folder
from benchmarks.servers import configured_model
from benchmarks.tables import table
from benchmarks.timing import WrongAnswer
from lib.classroom.execution import execute


async def measure(quick: bool) -> str:
    rows: list[list[str | float]] = []
    with workshop_folder() as folder:
        notebooks = sorted(folder.notebooks.glob("solutions/*.ipynb"))
        for notebook in notebooks[1:2] if quick else notebooks:
            with configured_model() as used:
                (execution,) = await asyncio.to_thread(execute, [notebook])
            if execution.failure or not used["prompt_tokens"]:
                raise WrongAnswer(f"{notebook.name}: {execution.failure or 'it asked the model nothing.'}")
            lab = notebook.name.partition("_")[0]
            rows.append([lab, used["calls"], used["prompt_tokens"], used["completion_tokens"]])
    return table(["Solved lab", "Model calls", "Tokens in", "Tokens out"], rows)
