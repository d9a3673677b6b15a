import asyncio

import pytest

from lib.code_sandbox import Limits
from lib.errors import WorkshopError
from lib.events.codemode import BLOCKS_AT_ONCE, write_artifact
from tests.events.agent_support import PATH, add, fenced, next_after, run, settle, types_in
from tests.events.support import of_type, pause, until

DOUBLE = "async def double(n: int) -> int:\n    return 2 * n"


async def add_tool(client, name, code):
    return await add(client, "codemode-tool-added", name=name, code=code)


@pytest.fixture
def effects():
    """A function for `ctx` that leaves a trace outside the log, and the list of those traces."""
    done = []

    async def effect(block, wait: float = 0) -> None:
        done.append(block.event.offset)
        await asyncio.sleep(wait)

    return {"effect": effect}, done


async def test_each_block_of_an_answer_is_added_saved_and_run(codemode, client, tmp_path):
    async with codemode():
        done = await add(client, "llm-request-completed", text=f"{fenced('print(1)')}\n{fenced('print(2)')}")
        first = await next_after(client, done, "codemode-result-added")
        second = await next_after(client, first, "codemode-result-added")
    assert second.payload.pop("duration") > 0
    assert second.payload == {"block": done.offset + 2, "success": True, "output": "2\n", "error": None}
    for count in (1, 2):
        saved = tmp_path / f".codemode/analyst_duc{PATH}/{count}/code.py"
        assert saved.read_text(encoding="utf-8") == f"print({count})\n"


async def test_a_block_that_fails_the_type_check_or_was_cut_off_does_not_run(codemode, client, effects):
    async with codemode(effects[0]):
        assert "code.py:2" in (await run(client, "await ctx.effect()\nawait ctx.fetch(5)"))["error"]
        done = await add(client, "llm-request-completed", text="```python\nawait ctx.effect()\n")
        assert "closing fence" in (await next_after(client, done, "codemode-result-added")).payload["error"]
    assert effects[1] == []


@pytest.mark.parametrize(
    ("code", "limits", "reason"),
    [
        ("while True: pass", Limits(run_seconds=0.2), "TimeoutError"),
        ("import asyncio\nawait asyncio.sleep(600)", Limits(deadline_seconds=3), "within 3 seconds"),
        ("x = []\nwhile True: x.append('x' * 10**6 + str(len(x)))", Limits(), "MemoryError"),
        ("while True: print('x' * 1000)", Limits(), "Print less"),
        ("from pathlib import Path\nprint(Path(FILE).read_text())", Limits(), "PermissionError"),
        ("print(open(FILE).read())", Limits(), "PermissionError"),
        ("def (", Limits(), "code.py"),
        (" ", Limits(), '"code"'),
    ],
)
async def test_a_bad_block_gets_a_clear_result_and_the_next_runs(
    codemode, client, tmp_path, code, limits, reason
):
    (file := tmp_path / "private.txt").write_text("private words", encoding="utf-8")
    async with codemode(limits=limits):
        result = await run(client, code.replace("FILE", repr(str(file))))
        assert (await run(client, "print('next')"))["output"] == "next\n"
    assert not result["success"] and reason in result["error"]
    assert "private words" not in str(result)


async def test_two_runners_and_a_restart_run_a_block_once(
    codemode, client, workshop_of, effects, monkeypatch
):
    async def forget(*arguments):
        pass

    one, other = workshop_of(), workshop_of()
    for each in (one, other):
        monkeypatch.setattr(each.client, "save_progress", forget)
    async with codemode(effects[0], one), codemode(effects[0], other):
        for _ in range(4):
            assert (await run(client, "await ctx.effect(0.05)"))["success"]
    async with codemode(effects[0]) as restarted:
        await settle(restarted, client)
    results = await of_type(client, PATH, "codemode-result-added")
    assert [result.payload["block"] for result in results] == effects[1]
    assert len(results) == 4


async def test_a_block_that_a_crash_cut_off_is_reported_and_not_repeated(
    codemode, client, effects, monkeypatch
):
    async with codemode(effects[0]):
        block = await add(client, "codemode-block-added", code="await ctx.effect(600)")
        await until(lambda: effects[1])
    monkeypatch.setattr("lib.events.codemode.GRACE_SECONDS", -30)
    async with codemode(effects[0]):
        assert "may have run" in (await next_after(client, block, "codemode-result-added")).payload["error"]
        assert (await run(client, "print(1)"))["success"]
    assert effects[1] == [block.offset]


async def test_blocks_on_paused_streams_hold_up_no_other_and_run_once_resumed(codemode, client, caplog):
    paths = [f"/paused/{number}" for number in range(BLOCKS_AT_ONCE)]
    blocks = [await add(client, "codemode-block-added", path, code="print(1)") for path in paths]
    for path in paths:
        await pause(client, path)
    async with codemode():
        await until(lambda: caplog.text.count("is paused") == len(paths))
        assert (await run(client, "print(2)"))["output"] == "2\n"
        await add(client, "stream-resumed", paths[0])
        assert (await next_after(client, blocks[0], "codemode-result-added")).payload["output"] == "1\n"


async def takes_nothing():
    pass


@pytest.mark.parametrize("extra", [takes_nothing, lambda block: None, "text"])
async def test_a_faulty_extra_is_refused_when_the_processor_is_defined(codemode, extra):
    with pytest.raises(WorkshopError, match=r"ctx\.shop\.stock .* `async def stock\(block"):
        codemode({"shop": {"stock": extra}})


async def test_a_fault_in_the_runner_is_logged_and_becomes_the_result(
    codemode, client, workshop, monkeypatch, caplog
):
    async def broken(*arguments, **options):
        raise OSError("no more processes")

    monkeypatch.setattr(workshop.code_sandbox, "run", broken)
    async with codemode():
        assert "OSError: no more processes" in (await run(client, "print(1)"))["error"]
    assert "in broken" in caplog.text


async def test_the_newest_definition_of_a_tool_wins_and_adding_one_reruns_nothing(codemode, client):
    async with codemode():
        assert not (await run(client, "print(await ctx.double(4))"))["success"]
        await add_tool(client, "double", DOUBLE)
        assert (await run(client, "print(await ctx.double(4))"))["output"] == "8\n"
        assert "invalid-argument-type" in (await run(client, "await ctx.double('4')"))["error"]
        await add_tool(client, "double", "async def double(n: str) -> str:\n    return n + n")
    async with codemode():
        assert (await run(client, "print(await ctx.double(n='4'))"))["output"] == "44\n"
    assert len(await of_type(client, PATH, "codemode-result-added")) == 4


async def test_a_tool_may_use_ctx_other_tools_and_names_of_its_own(codemode, client):
    code = "import decimal\nSTEP = 1\nasync def more(n: decimal.Decimal | int, by=STEP):\n"
    async with codemode():
        await add_tool(client, "double", DOUBLE)
        await add_tool(client, "more", code + "    return await ctx.double(n) + by")
        result = await run(
            client, "import asyncio\nprint(sum(await asyncio.gather(*[ctx.more(1) for _ in range(20)])))"
        )
    assert (result["output"], result["error"]) == ("60\n", None)


@pytest.mark.parametrize(
    ("body", "reason"),
    [("1 / 0", "ZeroDivisionError"), ("await ctx.bad()", "2 deep"), ("open('x')", "Permission")],
)
async def test_a_tool_that_fails_harms_only_its_caller(codemode, client, body, reason):
    async with codemode():
        await add_tool(client, "bad", f"async def bad():\n    {body}")
        assert reason in (await run(client, "await ctx.bad()"))["error"]
        assert (await run(client, "print(1)"))["success"]


@pytest.mark.parametrize(
    "code", ["async def (", "def double(n): pass", "async def other(): pass", "(" * 9999, None]
)
async def test_a_faulty_definition_is_reported_and_the_earlier_one_stays(codemode, client, code):
    async with codemode():
        await add_tool(client, "double", DOUBLE)
        error = await next_after(client, await add_tool(client, "double", code), "error-occurred")
        assert (await run(client, "print(await ctx.double(4))"))["output"] == "8\n"
    assert "BadPayload" in error.payload["error"]


@pytest.mark.parametrize("parameters", ["self", "a, a", "a: Missing = nowhere", "*, a", "a, /", "a: 'x y'"])
async def test_an_odd_signature_does_not_fail_other_blocks(codemode, client, parameters):
    async with codemode():
        await add_tool(client, "odd", f"async def odd({parameters}): pass")
        assert (await run(client, "await ctx.streams.read()"))["error"] is None


async def test_another_users_answers_blocks_and_tools_do_not_run(codemode, workshop_of, client_of, effects):
    duc, mai = workshop_of("analyst_duc", "public"), client_of("analyst_mai", "public")
    async with codemode(effects[0], duc):
        await add_tool(duc.client, "double", DOUBLE)
        await add_tool(mai, "double", "async def double(n: int):\n    await ctx.effect()")
        await add(mai, "codemode-block-added", code="await ctx.effect()")
        await add(mai, "llm-request-completed", text=fenced("await ctx.effect()"))
        assert (await run(duc.client, "print(await ctx.double(4))"))["output"] == "8\n"
    assert effects[1] == []
    assert (await types_in(mai)).count("codemode-result-added") == 1


async def test_projects_users_and_numbered_streams_keep_their_own_artifacts(codemode, workshop_of, tmp_path):
    places = [("analyst_duc", None, "/a"), ("analyst_duc", None, "/a/1"), ("analyst_mai", None, "/a")]
    places += [("analyst_duc", "public", "/a"), ("analyst_mai", "public", "/a")]
    for number, (user, project, path) in enumerate(places):
        async with codemode(workshop=(workshop := workshop_of(user, project))):
            await run(workshop.client, str(number), path)
    assert sorted(file.read_text(encoding="utf-8") for file in tmp_path.rglob("code.py")) == list("01234")


def test_an_artifact_cannot_leave_its_folder(tmp_path, caplog):
    write_artifact(tmp_path / ".codemode", "project", "/../../outside", 1, "x")
    assert list(tmp_path.rglob("code.py")) == []
    assert "leads out" in caplog.text


async def test_a_block_runs_even_if_its_artifact_cannot_be_written(codemode, client, tmp_path, caplog):
    (tmp_path / ".codemode").touch()
    async with codemode():
        assert (await run(client, "print(1)"))["success"]
    assert "was not written" in caplog.text
