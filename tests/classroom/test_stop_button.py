"""The stop button, and progress across a restart, in a real kernel."""

import os
import time
from types import SimpleNamespace

import pytest
from jupyter_client.manager import KernelManager

from lib.commands.start import KERNEL
from tests.classroom.test_lab import lay_out
from tests.support.commands import PATIENCE

START = "from lib.classroom.lab import start_lab\nlab = start_lab(9)"
SLOW_MODULE = "import time\nprint('ready', flush=True)\ntime.sleep(1)\nWHOLE = True\n"
READY = "print('ready', flush=True)"
# Far longer than the test waits: only the button can end these.
FOR_EVER = 10 * PATIENCE


class Kernel:
    def __init__(self, folder):
        self.manager = KernelManager(kernel_name=KERNEL, transport_encryption="auto")
        self.manager.start_kernel(cwd=str(folder), env=dict(os.environ, WORKSHOP_HOME=str(folder)))
        self.client = self.manager.blocking_client()
        self.client.start_channels()
        self.client.wait_for_ready(PATIENCE)

    def run(self, code):
        """Run a cell, and press the button when it prints that it is ready."""
        shown = []

        def read(message):
            content = message["content"]
            text = content.get("text") or content.get("data", {}).get("text/plain") or content.get("ename")
            if text and text.strip() == "ready":
                time.sleep(0.1)
                self.manager.interrupt_kernel()
            elif text:
                shown.append(text)

        reply = self.client.execute_interactive(code, output_hook=read, timeout=PATIENCE, stop_on_error=False)
        return SimpleNamespace(status=reply["content"]["status"], shown="".join(shown).strip())

    def stop(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = lay_out(tmp_path_factory.mktemp("kernel"))
    (folder / "slow_module.py").write_text(SLOW_MODULE, encoding="utf-8")
    started = Kernel(folder)
    started.first_cell = started.run(f"import lib.classroom, slow_module, time\ntime.sleep({FOR_EVER})")
    assert started.run(f"import asyncio, sys\n{START}").status == "ok"
    yield started
    started.run("lab.stop()")
    started.stop()


def test_an_import_in_the_first_cell_is_finished_before_the_cell_stops(kernel):
    assert kernel.first_cell.shown == "Stopped."
    assert kernel.run("sys.modules['slow_module'].WHOLE").shown == "True"


@pytest.mark.parametrize(
    "code",
    [
        f"await asyncio.sleep({FOR_EVER})",
        f"time.sleep({FOR_EVER})",
        f"await asyncio.sleep(0)\ntime.sleep({FOR_EVER})",
        "await asyncio.sleep(0)\nwhile True: pass",
        f"await lab.check('9.1', lambda number: asyncio.sleep({FOR_EVER}))",
    ],
)
def test_a_cell_ends_with_one_plain_line(kernel, code):
    stopped = kernel.run(f"{READY}\n{code}")
    assert (stopped.status, stopped.shown) == ("error", "Stopped.")
    assert kernel.run("await asyncio.sleep(0.7)").status == "ok"


def test_what_the_cell_waited_for_is_cancelled_and_may_tidy_up(kernel):
    code = f"""
async def request():
    try:
        {READY}
        await asyncio.sleep({FOR_EVER})
    except asyncio.CancelledError as stop:
        await asyncio.sleep(1)
        stop.add_note("The order was placed.")
        raise

await request()
"""
    assert kernel.run(code).shown == "Stopped. The order was placed."


def test_the_kernel_lives_on_when_ipython_is_slow_to_record_how_a_stopped_cell_ended(kernel):
    code = f"""
class Deep(Exception):
    seconds = [0, 1.5]  # To show it, and then to put it in the history.

    def _render_traceback_(self):
        time.sleep(self.seconds.pop(0))
        return []

try:
    {READY}
    while True: await asyncio.sleep(0)
finally:
    raise Deep
"""
    assert kernel.run(code).shown == "Deep"
    assert kernel.run("lab.number").shown == "9"


def test_no_time_goes_into_a_traceback_that_is_not_shown(kernel):
    kernel.run(f"{READY}\nawait asyncio.sleep({FOR_EVER})")
    recorded = kernel.run("list(get_ipython().history_manager.exceptions.values())[-1]['traceback']")
    assert recorded.shown == "['Stopped.']"


WAITS_FOR_A_MODEL = f"""
import os, socket, threading
from lib.agent_builder import build_analytics_agent
from lib.runs import ask

endpoint, hung_up = socket.create_server(("127.0.0.1", 0)), threading.Event()

def never_answer():
    with endpoint, endpoint.accept()[0] as request:
        request.recv(1)
        loop.call_soon_threadsafe(lambda: {READY})
        while request.recv(65536): pass
    hung_up.set()

loop = asyncio.get_running_loop()
threading.Thread(target=never_answer, daemon=True).start()
os.environ.update(OPENAI_BASE_URL=f"http://127.0.0.1:{{endpoint.getsockname()[1]}}/v1", OPENAI_MODEL="slow")
os.environ["MODEL_TIMEOUT"] = "{FOR_EVER}"
session = lab.stack.login("analyst_duc", "duc123")
try:
    await REQUEST
finally:
    del os.environ["OPENAI_BASE_URL"]
"""


@pytest.mark.parametrize(
    "request_",
    [
        "ask(await build_analytics_agent(lab.stack.connect(session), lab.stack.chat_model()), 'Hi', session)",
        "lab.stack.supervisor().ask(session, 'Hi')",
        "lab.stack.agents.client.send(session, 'analytics_agent', 'Hi')",
    ],
)
def test_the_request_to_the_model_ends_with_the_cell(kernel, request_):
    assert kernel.run(WAITS_FOR_A_MODEL.replace("REQUEST", request_)).shown.endswith("Stopped.")
    assert kernel.run("await asyncio.to_thread(hung_up.wait, 30)").shown == "True"


def test_a_cancellation_that_nobody_asked_for_keeps_its_traceback(kernel):
    assert kernel.run("raise asyncio.CancelledError").shown == "CancelledError"


def test_progress_is_there_for_the_next_kernel_and_the_solutions_leave_none(kernel):
    kernel.run("from tests.classroom.test_lab import right\nawait lab.check('9.1', right)")
    solutions = "lab.stop()\nlab = start_lab(9, strict=True)\nawait lab.check('9.2', right)\nlab.progress()"
    assert "1 of 2 exercises" in kernel.run(solutions).shown
    kernel.run("lab.stop()")
    kernel.manager.restart_kernel(now=True)
    kernel.client.wait_for_ready(PATIENCE)
    restored = kernel.run(f"import asyncio, sys, time\n{START}\nlab.progress()").shown
    assert "1 of 2 exercises" in restored and "9.2 | Double | not tried" in restored
