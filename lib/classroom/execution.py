"""Running notebooks side by side in real kernels, and writing what they showed as handouts.

The kernels are driven with jupyter_client alone: importing nbclient would delay every run by a second.
"""

import asyncio
import json
import os
import queue
import re
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jupyter_client.asynchronous.client import AsyncKernelClient
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyter_client.manager import AsyncKernelManager

from lib.errors import WorkshopError

CELL_SECONDS = 600
START_SECONDS = 120
STOP_SECONDS = 60
# The SDKs make a million objects that never die. By default a quarter of a short run goes on scanning them.
# Nobody attaches a debugger here, and the kernel does without one that it cannot import.
LAUNCH = """
import atexit, gc, runpy, sys
sys.modules["debugpy"] = None
gc.disable()
atexit.register(gc.freeze)
runpy.run_module("ipykernel_launcher", run_name="__main__")
"""
OUTPUT_FIELDS = {
    "stream": ("name", "text"),
    "display_data": ("data", "metadata"),
    "execute_result": ("data", "metadata", "execution_count"),
    "error": ("ename", "evalue", "traceback"),
}
# nbconvert's own page, less the three scripts that it would fetch.
OFFLINE_PAGE = """{% extends "index.html.j2" %}
{% block html_head_js %}{% endblock %}
{% block html_head_js_mathjax %}{% endblock %}
{% block html_head_js_mermaidjs %}{% endblock %}
{% block html_head_css %}<style>main { max-width: 1100px; margin: auto }</style>{% endblock %}"""

Json = dict[str, Any]


class CellFailed(WorkshopError):
    """A cell raised, ran out of time or took its kernel down."""


@dataclass(frozen=True)
class Execution:
    """`notebook` holds the outputs, as far as the run got. The file itself is never changed."""

    path: Path
    notebook: Json
    seconds: float
    failure: str | None

    def write_html(self, folder: Path) -> Path:
        """Write a handout that needs no network and no other file."""
        import nbformat
        from nbconvert import HTMLExporter

        exporter = HTMLExporter(  # type: ignore[no-untyped-call]
            raw_template=OFFLINE_PAGE, exclude_input_prompt=True, exclude_output_prompt=True
        )
        notebook = nbformat.reads(json.dumps(self.notebook), as_version=4)  # type: ignore[no-untyped-call]
        page, _ = exporter.from_notebook_node(notebook, {"metadata": {"name": self.path.stem}})
        handout = folder / f"{self.path.stem}.html"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            handout.write_text(page, encoding="utf-8")
        except OSError as error:
            raise WorkshopError(f"Cannot write {handout}: {error.strerror}. Choose another folder.") from None
        return handout


def execute(
    paths: Iterable[Path],
    *,
    on_done: Callable[[Execution], object] = lambda execution: None,
    cell_seconds: float = CELL_SECONDS,
    env: Mapping[str, str] | None = None,
) -> list[Execution]:
    """Run each notebook in its own folder and its own kernel, up to its first failure."""
    notebooks = {path: _read(path) for path in paths}

    async def run(path: Path) -> Execution:
        began = time.perf_counter()
        failure = await _run(notebooks[path], path.parent, cell_seconds, {**os.environ, **(env or {})})
        execution = Execution(path, notebooks[path], time.perf_counter() - began, failure)
        on_done(execution)
        return execution

    async def run_all() -> list[Execution]:
        return await asyncio.gather(*map(run, notebooks))

    # ZeroMQ needs a selector loop, which is not the default on Windows.
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        return runner.run(run_all())


def _read(path: Path) -> Json:
    try:
        notebook: Json = json.loads(path.read_text(encoding="utf-8-sig"))
        for cell in notebook["cells"]:
            cell["source"] = "".join(cell["source"])
            if cell["cell_type"] == "code":
                cell.update(outputs=[], execution_count=None)
    except (OSError, ValueError, LookupError, TypeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not a notebook"
        raise WorkshopError(f"Cannot run {path}: {cause}. See: python generate_notebooks.py") from None
    return notebook


async def _run(notebook: Json, folder: Path, cell_seconds: float, env: Mapping[str, str]) -> str | None:
    place = "Before the first cell"
    try:
        async with _kernel(folder, env) as kernel:
            for number, cell in enumerate(notebook["cells"], 1):
                if cell["cell_type"] == "code" and cell["source"].strip():
                    place = f"Cell {number} (`{cell['source'].strip().splitlines()[0]:.80}`)"
                    await asyncio.wait_for(kernel.run(cell), cell_seconds)
    except CellFailed as failure:
        return f"{place}: {failure}"
    except TimeoutError:
        return f"{place}: no result within {cell_seconds:g} s. With a slow model, raise MODEL_TIMEOUT."
    return None


class _Kernel:
    def __init__(self, manager: AsyncKernelManager, client: AsyncKernelClient) -> None:
        self._manager = manager
        self._client = client
        self._displays: dict[str, list[Json]] = {}

    async def run(self, cell: Json) -> None:
        request = self._client.execute(cell["source"], allow_stdin=False)
        while (message := await self._next(request))["content"].get("execution_state") != "idle":
            self._record(cell, message["msg_type"], message["content"])
        for output in cell["outputs"]:
            if output["output_type"] == "error":
                said = output["evalue"] or re.sub(r"\x1b\[[\d;]*m", "", "".join(output["traceback"][-1:]))
                raise CellFailed(f"{output['ename']}: {said}")

    async def _next(self, request: str) -> Json:
        while True:
            try:
                message: Json = await self._client.get_iopub_msg(timeout=0.5)
            except queue.Empty:
                if not await self._manager.is_alive():
                    raise CellFailed("the kernel died.") from None
            else:
                if message["parent_header"].get("msg_id") == request:
                    return message

    def _record(self, cell: Json, kind: str, content: Json) -> None:
        display_id = (content.get("transient") or {}).get("display_id")
        if kind == "execute_input":
            cell["execution_count"] = content["execution_count"]
        elif kind == "clear_output":
            cell["outputs"].clear()
        elif kind == "update_display_data":
            for output in self._displays.get(str(display_id), []):
                output["data"] = content["data"]
        elif kind in OUTPUT_FIELDS:
            cell["outputs"].append(
                {"output_type": kind} | {name: content[name] for name in OUTPUT_FIELDS[kind]}
            )
            if display_id:
                self._displays.setdefault(display_id, []).append(cell["outputs"][-1])


class _ThisPython(KernelSpecManager):
    """Whichever kernel a notebook names, it gets this interpreter: nothing has to be registered."""

    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        argv = [sys.executable, "-c", LAUNCH, "-f", "{connection_file}", "--HistoryManager.enabled=False"]
        return KernelSpec(argv=argv, language="python", metadata={"supported_encryption": ["curve"]})


@asynccontextmanager
async def _kernel(folder: Path, env: Mapping[str, str]) -> AsyncIterator[_Kernel]:
    manager = AsyncKernelManager(
        kernel_spec_manager=_ThisPython(), transport_encryption="auto", shutdown_wait_time=STOP_SECONDS
    )
    with tempfile.TemporaryFile() as log:
        await manager.start_kernel(cwd=str(folder), env=dict(env), stdout=log, stderr=log)
        client = manager.client()
        try:
            client.start_channels(hb=False)
            try:
                await client.wait_for_ready(timeout=START_SECONDS)
            except RuntimeError as error:
                log.seek(0)
                raise CellFailed(f"{error}. {log.read()[-500:].decode(errors='replace')}".strip()) from None
            yield _Kernel(manager, client)
            # On a shutdown request, two of ipykernel's threads race, and now and then it hangs for 10 s.
            client.execute("get_ipython().ask_exit()")
            await manager.finish_shutdown(pollinterval=0.01)
        finally:
            client.stop_channels()
            await (manager.shutdown_kernel() if await manager.is_alive() else manager.cleanup_resources())
