import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import pytest

from lib.code_sandbox import MAX_CODE_CHARACTERS, CodeSandbox, Limits, SandboxUnavailable
from lib.errors import WorkshopError


@pytest.fixture(scope="module")
def sandbox():
    running = CodeSandbox()
    yield running
    running.close()


async def double(number):
    return number * 2


async def test_code_gets_inputs_and_host_functions_and_answers_by_printing(sandbox):
    result = await sandbox.run(
        "print(city, await double(21))", inputs={"city": "Đà Nẵng"}, functions={"double": double}
    )
    assert (result.success, result.output, result.error) == (True, "Đà Nẵng 42\n", None)
    assert result.duration > 0


async def test_a_failure_keeps_the_output_so_far_and_names_file_and_line(sandbox):
    result = await sandbox.run("print('before')\n1 / 0", name="sums.py")
    assert (result.success, result.output) == (False, "before\n")
    assert '"sums.py", line 2' in result.error
    assert "ZeroDivisionError" in result.error


async def test_code_has_no_files_network_or_environment(sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("PRIVATE", "hunter2")
    private = tmp_path / "private.txt"
    private.write_text("hunter2", encoding="utf-8")
    attempts = {
        "print(open(path).read())": "PermissionError",
        "open(path, 'w').write('changed')": "PermissionError",
        "import os\nprint(os.getenv('PRIVATE'))": "not supported",
        "import socket": "ModuleNotFoundError",
        "import subprocess": "ModuleNotFoundError",
    }
    for code, refusal in attempts.items():
        result = await sandbox.run(code, inputs={"path": private.as_posix()})
        assert refusal in result.error
        assert result.output == ""
    assert private.read_text(encoding="utf-8") == "hunter2"


@pytest.mark.parametrize(
    ("code", "limits", "cause"),
    [
        ("while True: pass", Limits(run_seconds=0.1), "TimeoutError"),
        ("while True: pass", Limits(deadline_seconds=0.1), "within 0.1 seconds"),
        ("import time\ntime.sleep(9)", Limits(deadline_seconds=0.1), "within 0.1 seconds"),
        ("text = 'x' * 10**9", Limits(), "MemoryError"),
        ("while True: print('x' * 999)", Limits(), "printed more than 100,000 bytes"),
        ("def f(): f()\nf()", Limits(), "RecursionError"),
        ("raise ValueError('x' * 10**6)", Limits(), "ValueError"),
        ("x = [1]\nfor _ in range(40): x = [x, x]\nawait double(x)", Limits(), "at most"),
        pytest.param("#" * (MAX_CODE_CHARACTERS + 1), Limits(), "characters long", id="long code"),
        ("def broken(:", Limits(), "SyntaxError"),
    ],
)
async def test_code_past_a_limit_fails_with_the_cause_and_the_next_run_works(sandbox, code, limits, cause):
    result = await sandbox.run(code, functions={"double": double}, limits=limits)
    assert not result.success
    assert cause in result.error
    assert len(result.error) < 5000
    assert (await sandbox.run("print(1)")).output == "1\n"


async def test_a_host_call_does_not_outlive_a_cancelled_run(sandbox):
    started, ended = asyncio.Event(), asyncio.Event()

    async def forever():
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    run = asyncio.create_task(sandbox.run("await forever()", functions={"forever": forever}))
    await asyncio.wait_for(started.wait(), 30)
    run.cancel()
    await asyncio.wait_for(ended.wait(), 30)
    with pytest.raises(asyncio.CancelledError):
        await run


async def test_an_object_offers_only_the_functions_it_was_given(sandbox):
    functions = {"ctx": {"double": double, "maths": {"double": double}}}
    allowed = await sandbox.run("print(await ctx.double(1), await ctx.maths.double(2))", functions=functions)
    assert allowed.output == "2 4\n"
    for code in ("ctx.other()", "ctx.__dict__", "ctx.__init__()", "ctx.double.__globals__"):
        assert "AttributeError" in (await sandbox.run(code, functions=functions)).error


async def test_code_that_fails_its_type_check_does_not_run(sandbox):
    stubs = "async def double(number: int) -> int: ..."
    wrong = await sandbox.run("print('ran')\nawait double('a')", functions={"double": double}, stubs=stubs)
    right = await sandbox.run("print(await double(2))", functions={"double": double}, stubs=stubs)
    assert (wrong.success, wrong.output, right.output) == (False, "", "4\n")
    assert "invalid-argument-type" in wrong.error


async def test_runs_share_no_variables(sandbox):
    await sandbox.run("secret = 1")
    assert "NameError" in (await sandbox.run("print(secret)")).error


def test_each_thread_and_event_loop_sees_its_own_context_in_host_functions(sandbox):
    user = ContextVar("user")

    async def who():
        return user.get()

    async def as_user(number):
        user.set(number)
        return (await sandbox.run("print(await who())", functions={"who": who})).output

    with ThreadPoolExecutor(4) as threads:
        outputs = list(threads.map(lambda number: asyncio.run(as_user(number)), range(12), timeout=60))
    assert outputs == [f"{number}\n" for number in range(12)]


async def test_closing_leaves_no_thread_and_refuses_more_code():
    before = set(threading.enumerate())
    sandbox = CodeSandbox()
    await sandbox.run("pass")
    sandbox.close()
    sandbox.close()
    assert not [thread for thread in set(threading.enumerate()) - before if "workshop" in thread.name]
    with pytest.raises(WorkshopError, match="stopped"):
        await sandbox.run("pass")


async def test_without_monty_the_error_says_what_to_do(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_monty", None)
    with pytest.raises(SandboxUnavailable, match="x64 Python"):
        await CodeSandbox().run("pass")


def test_loading_skills_does_not_import_monty():
    code = "import sys, lib.skill_loader; sys.exit('pydantic_monty' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0
