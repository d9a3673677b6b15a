import asyncio
import os
import shutil
import signal

import pytest

from lib.classroom.exercises import Exercise, NotYet
from lib.classroom.lab import start_lab
from lib.classroom.notebooks import INDEX, LabEntry, serialize_index, write_atomically
from lib.errors import WorkshopError
from lib.workspace import Workspace


async def doubles(stack, double):
    if (result := await double(3)) != 6:
        raise NotYet(f"`double(3)` gave {result}.")
    return "It doubles."


DOUBLE = Exercise("9.1", "Double", doubles, ["First hint.", "Second hint."])


async def right(number):
    return number * 2


async def square(number):
    return number**2


def raising(error):
    async def answer(number):
        raise error

    return answer


async def unfinished(number):
    return ... * number


CHECKS = """
from dataclasses import replace
from tests.classroom.test_lab import DOUBLE

EXERCISES = [DOUBLE, *(replace(DOUBLE, id=name) for name in ("9.2", "9.3", "9.4"))]
"""


def lay_out(folder):
    """A workshop folder with a lab of its own: 9.3 is in its second part, and 9.4 has been cut."""
    shutil.copytree(Workspace.shipped().root / "config", folder / "config")
    write_atomically(folder / "config" / "checks" / "mine.py", CHECKS.encode())
    write_atomically(folder / INDEX, serialize_index([LabEntry("Lab9", 9, {"9.1": 1, "9.2": 1, "9.3": 2})]))
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return lay_out(tmp_path_factory.mktemp("lab"))


@pytest.fixture
def lab(monkeypatch, folder):
    monkeypatch.setattr("os.environ", dict(os.environ, WORKSHOP_HOME=str(folder)))
    started = start_lab(9)
    yield started
    started.stop()


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (square, "gave 9"),
        (..., "`...` to replace"),
        (unfinished, "part to replace"),
        (raising(NotImplementedError()), "part to replace"),
        (raising(KeyError("month")), "KeyError: 'month'"),
        (raising(SystemExit(1)), "SystemExit"),
        (raising(asyncio.CancelledError()), "cancelled"),
        (raising(ExceptionGroup("outer", [ValueError("inner")])), "ValueError: inner"),
        (None, "not callable"),
    ],
)
async def test_whatever_the_answer_does_the_result_is_a_verdict(answer, words):
    verdict = await DOUBLE.judge(None, answer)
    assert not verdict.passed
    assert words in verdict.message


async def test_answer_that_hangs_is_stopped():
    stopped = asyncio.Event()

    async def hang(number):
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    verdict = await Exercise("9.1", "Double", doubles, [], seconds=0.05).judge(None, hang)
    assert "within 0.05 s" in verdict.message
    assert stopped.is_set()


async def test_progress_follows_the_latest_attempt(lab, capsys):
    await lab.check("9.1", right)
    assert "✓ Solved" in capsys.readouterr().out
    assert "1 of 2 exercises" in repr(lab.progress())
    await lab.check("9.1", square)
    assert "Not yet" in capsys.readouterr().out
    assert "0 of 2 exercises" in repr(lab.progress())


async def test_progress_counts_what_the_source_holds_and_the_second_part_once_it_is_begun(lab):
    await lab.check("9.4", right)
    assert "0 of 2 exercises" in repr(lab.progress())
    await lab.check("9.3", right)
    assert "1 of 3 exercises" in repr(lab.progress())


async def test_starting_again_keeps_the_stack_and_the_progress(lab):
    await lab.check("9.1", right)
    again = start_lab(9)
    assert again.stack is lab.stack and again.verdicts["9.1"].passed


def test_starting_after_a_stop_begins_afresh(lab):
    lab.stop()
    again = start_lab(9)
    again.stop()
    assert again.stack is not lab.stack


async def test_starting_after_the_stack_was_stopped_gives_a_new_one_and_keeps_the_progress(lab):
    await lab.check("9.1", right)
    lab.stack.stop()
    again = start_lab(9)
    assert again.stack.login("analyst_duc", "duc123").user_id == "analyst_duc"
    assert again.verdicts["9.1"].passed


def test_start_names_a_skill_that_is_skipped(lab, tmp_path, capsys):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "SKILL.md").write_text("---\nname: mine\n---\nGo.", encoding="utf-8")
    lab.stack.skills.add_folder(tmp_path)
    start_lab(9)
    assert "Skipped: " in capsys.readouterr().out


def test_an_interrupt_ends_an_answer_that_never_awaits():
    async def spin(number):
        signal.raise_signal(signal.SIGINT)
        return number * 2

    # Like a kernel, `asyncio.run` answers an interrupt by cancelling its main task.
    verdict = asyncio.run(DOUBLE.judge(None, spin))
    assert not verdict.passed and "interrupted" in verdict.message


async def test_failed_check_raises_in_the_solutions(lab):
    with pytest.raises(NotYet, match=r"9\.1: .*gave 9"):
        await start_lab(9, strict=True).check("9.1", square)


def test_hints_come_one_at_a_time(lab, capsys):
    shown = []
    for _ in range(3):
        lab.hint("9.1")
        shown.append(capsys.readouterr().out)
    assert "First hint." in shown[0] and "Second hint." not in shown[0]
    assert "Second hint." in shown[1] and "no more hints" in shown[2]


def test_start_names_the_model_but_not_its_key(lab, capsys):
    start_lab(9)
    assert "offline stand-in" in capsys.readouterr().out
    os.environ.update(OPENAI_BASE_URL="http://127.0.0.1:1/v1", OPENAI_MODEL="mine", OPENAI_API_KEY="hush")
    start_lab(9)
    said = capsys.readouterr().out
    assert "mine at 127.0.0.1:1" in said and "hush" not in said


def test_unknown_exercise_or_lab_is_explained(lab):
    with pytest.raises(WorkshopError, match=r"There is: 9\.1, 9\.2"):
        lab.hint("1.1")
    with pytest.raises(WorkshopError, match="no lab 8"):
        start_lab(8)
