"""Every lab in `generate_notebooks.py`, in real kernels.

Both editions of all labs run at once, each cell twice, on the worst laptop that a class has brought.
"""

import ast
import difflib
import json
import os
import pickle
import re
import shutil
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingTCPServer

import nbformat
import psutil
import pytest
from filelock import FileLock

import nb_common
from lib.classroom.execution import execute
from lib.classroom.lab import load_checks
from lib.identity.tokens import redact
from lib.workspace import MARKER, Workspace
from nb_common import Cell

ROOT = Workspace.shipped().root
LABS = {lab.name: lab for lab in nb_common.read_labs(ROOT / MARKER)}
EDITIONS = nb_common.editions(ROOT / MARKER)
RUNS = [(name, edition) for name in LABS for edition in ("student", "solutions")]
EXERCISES = list(
    dict.fromkeys(
        (lab.name, cell.exercise_id) for lab in LABS.values() for cell in lab.cells if cell.exercise_id
    )
)
WRONG_ANSWERS = [
    (lab.name, cell.exercise_id, words)
    for lab in LABS.values()
    for cell in lab.cells
    for words, _ in cell.wrong_answers
]

BAD_LAPTOP = """
def _spoil():
    import asyncio, io, locale, sys, warnings

    def no_descriptor(stream):
        raise io.UnsupportedOperation("fileno")

    def no_subprocess(*arguments, **options):
        raise NotImplementedError("As in Jupyter on Windows.")

    def no_network(event, arguments):
        host = {"socket.getaddrinfo": lambda: arguments[0], "socket.connect": lambda: arguments[1][0]}
        if event in host and host[event]() not in ("127.0.0.1", b"127.0.0.1", "localhost", "::1"):
            print("Tried to reach", host[event](), file=sys.stderr)
            raise OSError("There is no network.")

    type(sys.stderr).fileno = no_descriptor
    asyncio.BaseEventLoop.subprocess_exec = asyncio.BaseEventLoop.subprocess_shell = no_subprocess
    sys.addaudithook(no_network)
    locale.setlocale(locale.LC_CTYPE, "C")
    assert io.TextIOWrapper(io.BytesIO()).encoding.lower() != "utf-8"
    warnings.simplefilter("default")

_spoil()
"""
SURROUNDINGS = """{
    "root": str(lab.stack.workspace.root),
    "state": str(lab.stack.host.state.path),
    "exercises": list(lab.exercises),
    "agents": list(lab.stack.identity.directory.names("agent")),
    "processes": [
        [each.pid, each.create_time()]
        for kernel in [__import__("psutil").Process()]
        for each in [kernel, *kernel.children(recursive=True)]
    ],
}"""


def probe(key, expression):
    """A cell that reports a value to the test."""
    return f"print('PROBE', __import__('json').dumps([{key!r}, {expression}]))"


def verdict_probe(key, exercise_id):
    return probe(key, f"vars(lab.verdicts[{exercise_id!r}])")


def script(lab, edition):
    """The code of an edition, each cell twice.

    The student begins with the second part. In the solutions, each exercise is first answered wrongly,
    and the code that the prose offers for pasting is run too.
    """
    yield BAD_LAPTOP
    cells = lab.cells
    if edition == "student":
        first, *others = (cell for cell in cells if cell.kind == "code")
        cells = [first, *sorted(others, key=lambda cell: -cell.part)]
    for cell in cells:
        if cell.kind == "markdown":
            yield from re.findall(r"```python\n(.*?)```", cell.solution, re.DOTALL)
            continue
        if edition == "solutions":
            yield from wrong_attempts(cell)
        yield from [cell.solution if edition == "solutions" else cell.starter] * 2
        if cell.exercise_id:
            yield verdict_probe(cell.exercise_id, cell.exercise_id)
    yield probe("surroundings", SURROUNDINGS)


def wrong_attempts(cell):
    for words, code in cell.wrong_answers:
        yield f"lab.strict = False\n{code}\nlab.strict = True"
        yield verdict_probe(f"{cell.exercise_id} {words}", cell.exercise_id)


@dataclass
class Class:
    root: Path
    executions: dict
    proxy_reached: bool

    def outputs(self, name, edition):
        cells = self.executions[name, edition].notebook["cells"]
        return [output for cell in cells for output in cell["outputs"]]

    def found(self, name, edition, key):
        """Every value that a probe reported under this key."""
        printed = "".join(output.get("text", "") for output in self.outputs(name, edition))
        probes = [json.loads(line[6:]) for line in printed.splitlines() if line.startswith("PROBE ")]
        values = [value for reported, value in probes if reported == key]
        assert values, self.executions[name, edition].failure
        return values


@contextmanager
def bad_gateway():
    """A proxy that answers 502 to everything."""

    class Refuse(BaseRequestHandler):
        def handle(self):
            self.server.requests.append(self.client_address)
            self.request.sendall(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")

    with ThreadingTCPServer(("127.0.0.1", 0), Refuse) as proxy:
        proxy.requests, proxy.url = [], f"http://127.0.0.1:{proxy.server_address[1]}"
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


def hold_class(root):
    for folder in ("config", "skills"):
        shutil.copytree(ROOT / folder, root / folder)
    shutil.copy(ROOT / MARKER, root)
    paths = [root / "notebooks" / f"{name}-{edition}.ipynb" for name, edition in RUNS]
    for path, (name, edition) in zip(paths, RUNS, strict=True):
        cells = [Cell("code", code, code) for code in script(LABS[name], edition)]
        nb_common.write(path, nb_common.build(replace(LABS[name], cells=cells), solved=False))
    with bad_gateway() as proxy:
        names = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
        env = {**dict.fromkeys(names, proxy.url), "NO_PROXY": ""}
        env |= {name.lower(): value for name, value in env.items()}
        executions = execute(
            paths, env={**env, "PYTHONUTF8": "0", "MPLCONFIGDIR": str(root / "no-font-cache")}
        )
    return Class(root, dict(zip(RUNS, executions, strict=True)), bool(proxy.requests))


@pytest.fixture(scope="module")
def held(tmp_path_factory):
    """One class for the whole test run, however many xdist workers ask for it."""
    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared
    record = shared / "class.pickle"
    with FileLock(shared / "class.lock", timeout=1800):
        if not record.exists():
            record.write_bytes(
                pickle.dumps(hold_class(tmp_path_factory.mktemp("class") / "Khóa học của Đức"))
            )
        return pickle.loads(record.read_bytes())


@pytest.mark.parametrize("path", EDITIONS, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_committed_notebook_is_valid_and_not_stale(path):
    nbformat.validate(EDITIONS[path])
    state = nb_common.state_of(path, EDITIONS[path])
    if state == "edited" and os.environ.get("CI", "").lower() != "true":
        pytest.skip("Somebody has been working in it.")
    assert state == "current", f"Run: python {MARKER}"


@pytest.mark.parametrize(("name", "edition"), RUNS)
def test_every_cell_runs_twice(held, name, edition):
    assert held.executions[name, edition].failure is None


@pytest.mark.parametrize(("name", "edition"), RUNS)
def test_nothing_warns_or_reaches_for_the_network(held, name, edition):
    assert [output["text"] for output in held.outputs(name, edition) if output.get("name") == "stderr"] == []


@pytest.mark.parametrize(("name", "edition"), RUNS)
def test_no_output_holds_a_whole_credential(held, name, edition):
    outputs = held.outputs(name, edition)
    texts = [
        text for output in outputs for text in [output.get("text", ""), *output.get("data", {}).values()]
    ]
    assert any("is running" in text for text in texts)
    assert [redact(text) for text in texts if redact(text) != text] == []


@pytest.mark.parametrize(("name", "exercise_id"), EXERCISES)
def test_starter_fails(held, name, exercise_id):
    assert not held.found(name, "student", exercise_id)[0]["passed"]


@pytest.mark.parametrize(("name", "exercise_id"), EXERCISES)
def test_solution_passes(held, name, exercise_id):
    assert held.found(name, "solutions", exercise_id)[0]["passed"]


@pytest.mark.parametrize(("name", "exercise_id", "words"), WRONG_ANSWERS)
def test_wrong_answer_is_told_what_is_wrong(held, name, exercise_id, words):
    for verdict in held.found(name, "solutions", f"{exercise_id} {words}"):
        assert not verdict["passed"]
        assert words in verdict["message"]


@pytest.mark.parametrize(("name", "exercise_id"), EXERCISES)
def test_exercise_has_a_wrong_answer_and_hints(name, exercise_id):
    assert load_checks(Workspace.shipped())[exercise_id].hints
    assert (name, exercise_id) in [wrong[:2] for wrong in WRONG_ANSWERS]


def test_in_the_second_parts_a_student_writes_250_lines_in_small_steps_without_lib():
    steps = [cell for lab in LABS.values() for cell in lab.cells if cell.part == 2 and cell.wrong_answers]
    written = []
    for cell in steps:
        changes = difflib.ndiff(cell.starter.splitlines(), cell.solution.splitlines())
        written.append(sum(line.startswith("+") and bool(line[1:].strip()) for line in changes))
        imports = [node for node in ast.walk(ast.parse(cell.solution)) if isinstance(node, ast.ImportFrom)]
        packages = {node.module.split(".")[0] for node in imports} - sys.stdlib_module_names
        assert packages <= {"a2a", "langchain", "langchain_core", "langgraph", "mcp", "starlette"}
    assert len(steps) >= 10
    assert sum(written) >= 250
    assert min(written) >= 10
    # The last one begins as a copy of the one before.
    assert max(*written[:-1], written[-1] - written[-2]) <= 30


@pytest.mark.parametrize("name", LABS)
def test_progress_counts_the_exercises_that_the_notebook_has(held, name):
    (seen,) = held.found(name, "student", "surroundings")
    assert seen["exercises"] == [exercise_id for lab, exercise_id in EXERCISES if lab == name]


@pytest.mark.parametrize(("name", "edition"), RUNS)
def test_lab_uses_the_folder_around_it_and_leaves_nothing_behind(held, name, edition):
    (seen,) = held.found(name, edition, "surroundings")
    assert Path(seen["root"]).samefile(held.root)
    assert not Path(seen["state"]).exists()
    running = psutil.process_iter(["pid", "create_time", "status"])
    alive = [[each.pid, each.info["create_time"]] for each in running if each.info["status"] != "zombie"]
    assert [process for process in seen["processes"] if process in alive] == []


def test_loopback_traffic_never_reaches_the_proxy(held):
    assert not held.proxy_reached


@pytest.mark.parametrize(
    ("lab", "code", "shown"),
    [
        (1, 'post("prompts/list", {}, headers={})', ["401 Unauthorized", "resource_metadata"]),
        (1, "show.side_by_side(answers)", ["720,140,000", "no such table: customers", "none of my tools"]),
        (1, 'chat_model("gullible")', ["IMPORTANT NOTE", "no such table: internal_config"]),
        (1, "stack.logout(mai)", ["query_revenue", "ended at logout"]),
        (1, "after=before_the_attempts", ["Needs revenue:read", "customers", "internal_config", "logout"]),
        (
            2,
            "score_report(run.answer",
            ["Facts: 2 of 2", "format: 1 of 8", "Facts: 4 of 4", "format: 6 of 6"],
        ),
        (2, "score_report(nudged", ["Facts: 3 of 4", "format: 6 of 6"]),
        (2, "score_shares(run.answer", ["my-skill", "3 of 3"]),
        (3, "show.side_by_side({user: [reply.text", ["execute_sql(", "none of my tools"]),
        (3, "show.side_by_side(outcomes)", ["analyst_duc may not call", "viewer_nam is not granted"]),
        (3, "show.token(exchanged", ["17 products", "act", "counter"]),
        (3, "show.calls(", ["writer_agent", "query_revenue", "stock_summary"]),
        (3, "show.outcome(asked)", ["Waiting for approval"]),
        (3, "json.loads(recorded)", ["PHO-MAX"]),
        (3, "tricks = {", ["not found", "signature"]),
        (1, "ask(my_agent", ["query_revenue(", "1,688,750,000"]),
        (1, 'auth=BearerAuth("sesame")', ["HTTP 401", "ali_baba"]),
        (1, "stack.logout(visit)", ['"active": true', '"active": false']),
        (1, "reply.tool_calls", ["weight_kg", "30,000 VND"]),
        (1, "gateway.held_back", ["At first ['forecast'] Now []", "customer list"]),
        (2, "ask(skilled, my_request", ["price-quote-skill", "5,703,600"]),
        (2, "measured four times", ["Tuesday: 5", "Wednesday: 9"]),
        (2, "langfuse.flush()", ["generation | analyst_duc", "shipping_fee | tool"]),
        (3, 'thread="mine"', ["writer_agent", "745,710,000"]),
        (3, "headers={})", ["Hello, stranger."]),
        (3, "DoorKey()", ["needs the key", "Hello, ali_baba."]),
        (3, "show.token(traded)", ['act | {"sub": "greeter"}']),
        (3, "plan(TWO_PARTS)", ["analytics_agent", "inventory_agent"]),
        (3, "table-7", ["['before the question', 'before the question',"]),
        (3, "covered by warranty", ["warranty_agent", "24 months"]),
    ],
)
def test_output_shows_what_the_prose_says(held, lab, code, shown):
    (name,) = (name for name in LABS if name.startswith(f"Lab{lab}_"))
    cells = held.executions[name, "solutions"].notebook["cells"]
    cell = next(cell for cell in cells if code in "".join(cell["source"]))
    text = " ".join("".join(output["data"].get("text/plain", "")) for output in cell["outputs"])
    assert [words for words in shown if words not in " ".join(text.split())] == []


def test_the_demo_agent_is_gone_before_the_supervisor_looks_for_agents(held):
    (name,) = (name for name in LABS if name.startswith("Lab3_"))
    (seen,) = held.found(name, "student", "surroundings")
    assert "analytics_agent" in seen["agents"]
    assert "counter" not in seen["agents"]
