"""Every tool, route and display, on a normal workshop and on three that are large in one way each."""

from contextlib import AsyncExitStack

from benchmarks.folders import NORMAL, SIZES
from benchmarks.sweep import displays, routes, services
from benchmarks.sweep.scene import scene_of
from benchmarks.tables import table
from benchmarks.timing import medians


async def measure(quick: bool) -> str:
    sizes = {"Normal": NORMAL} if quick else SIZES
    async with AsyncExitStack() as closing:
        scenes = [await closing.enter_async_context(scene_of(size)) for size in sizes.values()]
        tables = []
        for title, part in (("Tool or agent", services), ("Route", routes), ("Display", displays)):
            columns = [await part.trials(scene) for scene in scenes]
            rows: list[list[str | float]] = [
                [name, *await medians(1 if quick else 15, *(column[name] for column in columns))]
                for name in columns[0]
            ]
            tables.append(table([f"{title}, ms", *sizes], rows))
    return "\n\n".join(tables)
