"""Running notebooks side by side with nbclient, and writing what they showed as handouts."""

import asyncio
import json
import logging
import os
import re
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError
from nbconvert import HTMLExporter
from nbformat import NotebookNode

from lib.classroom.notebooks import NotANotebook, parse
from lib.errors import WorkshopError
from lib.workspace import Workspace

CELL_SECONDS = 600
START_SECONDS = 120
STOP_SECONDS = 60
LONGEST_SOCKET_FOLDER = 90
COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
# nbconvert's own page, less the three scripts that it would fetch. Long lines of code wrap, in print too.
OFFLINE_PAGE = """{% extends "index.html.j2" %}
{% block html_head_js %}{% endblock %}
{% block html_head_js_mathjax %}{% endblock %}
{% block html_head_js_mermaidjs %}{% endblock %}
{% block html_head_css %}<style>
main { max-width: 1100px; margin: auto }
.highlight pre, .jp-OutputArea-output pre { white-space: pre-wrap !important; overflow-wrap: anywhere }
.jp-InputArea-editor, .jp-CodeMirrorEditor, .highlight { overflow: visible !important }
</style>{% endblock %}"""

# nbclient logs each failure that it also raises.
log = logging.getLogger(__name__)
log.addHandler(logging.NullHandler())


class KernelDidNotStart(WorkshopError):
    """The message holds the end of what the kernel printed."""


@dataclass(frozen=True)
class Execution:
    """One run of a notebook. `notebook` holds the outputs, as far as it got. The file is never changed."""

    path: Path
    notebook: NotebookNode
    seconds: float
    failure: str | None

    def write_html(self, folder: Path) -> Path:
        """Write a handout that needs no network and no other file."""
        exporter = HTMLExporter(  # type: ignore[no-untyped-call]
            raw_template=OFFLINE_PAGE, exclude_input_prompt=True, exclude_output_prompt=True
        )
        page, _ = exporter.from_notebook_node(self.notebook, {"metadata": {"name": self.path.stem}})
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


def _read(path: Path) -> NotebookNode:
    try:
        notebook = parse(path.read_bytes())
    except (OSError, NotANotebook) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise WorkshopError(f"Cannot run {path}: {cause}. See: python generate_notebooks.py") from None
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.update(outputs=[], execution_count=None)
    return notebook


async def _run(notebook: NotebookNode, folder: Path, seconds: float, env: Mapping[str, str]) -> str | None:
    """Run the cells in order, and describe the first failure."""
    place = "Before the first cell"
    try:
        async with _client(notebook, folder, seconds, env) as client:
            for index, cell in enumerate(notebook.cells):
                first_line = cell.source.strip().partition("\n")[0]
                place = f"Cell {index + 1} (`{first_line:.80}`)"
                await client.async_execute_cell(cell, index)
                _drop_empty_displays(cell)
    except CellExecutionError as error:
        said = error.evalue or COLOUR_CODE.sub("", error.traceback).strip().rpartition("\n")[2]
        return f"{place}: {error.ename}: {said}"
    except CellTimeoutError:
        return f"{place}: no result within {seconds:g} s. With a slow model, raise MODEL_TIMEOUT."
    except DeadKernelError:
        task = asyncio.current_task()
        if task and task.cancelling():  # nbclient takes Ctrl-C for a dead kernel.
            raise asyncio.CancelledError from None
        return f"{place}: the kernel died."
    except KernelDidNotStart as error:
        return f"{place}: {error}"
    return None


def _drop_empty_displays(cell: NotebookNode) -> None:
    """Drop what is left of live displays, which Jupyter can only empty."""
    if cell.cell_type == "code":
        cell.outputs = [each for each in cell.outputs if "data" not in each or any(each.data.values())]


class _StudentsKernel(KernelSpecManager):
    """Gives every notebook the kernel that students get, whether or not it is registered."""

    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        spec = Workspace.shipped().root / "config" / "jupyter" / "kernel.json"
        return KernelSpec(**json.loads(spec.read_text(encoding="utf-8")))


@asynccontextmanager
async def _client(
    notebook: NotebookNode, folder: Path, seconds: float, env: Mapping[str, str]
) -> AsyncIterator[NotebookClient]:
    """Start a kernel, and stop it afterwards. nbclient's own way takes over Ctrl-C for just one kernel."""
    manager = AsyncKernelManager(
        kernel_spec_manager=_StudentsKernel(), transport_encryption="auto", shutdown_wait_time=STOP_SECONDS
    )
    client = NotebookClient(
        notebook,
        manager,
        timeout_func=lambda cell: seconds,
        startup_timeout=START_SECONDS,
        iopub_timeout=STOP_SECONDS,
        record_timing=False,
        log=log,
    )
    with tempfile.TemporaryFile() as printed, tempfile.TemporaryDirectory() as sockets:
        # A port is chosen before the kernel binds it, and a notebook beside this one may take it meanwhile.
        if sys.platform != "win32" and len(os.fsencode(sockets)) < LONGEST_SOCKET_FOLDER:
            manager.transport, manager.ip = "ipc", f"{sockets}/kernel"
        await client.async_start_new_kernel(cwd=str(folder), env=dict(env), stdout=printed, stderr=printed)
        try:
            try:
                kernel = await client.async_start_new_kernel_client()
            except RuntimeError as error:
                printed.seek(0)
                ending = printed.read()[-500:].decode(errors="replace")
                raise KernelDidNotStart(f"{error}. {ending}".strip()) from None
            yield client
            # On a shutdown request, two of ipykernel's threads race, and now and then it hangs for 10 s.
            kernel.execute("get_ipython().ask_exit()")
            await manager.finish_shutdown(pollinterval=0.01)
        finally:
            if client.kc:
                client.kc.stop_channels()
            await (manager.shutdown_kernel() if await manager.is_alive() else manager.cleanup_resources())
