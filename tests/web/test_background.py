import asyncio
import sys
import threading

import pytest

from lib.errors import WorkshopError
from lib.web import background
from lib.web.background import BackgroundLoop, StackStopped


@pytest.fixture
def loop():
    loop = BackgroundLoop()
    yield loop
    loop.close()


async def test_a_call_that_is_cut_off_by_closing_says_so(loop):
    waiting = asyncio.ensure_future(loop.call(asyncio.sleep(60)))
    await asyncio.sleep(0)
    loop.close()
    with pytest.raises(StackStopped):
        await asyncio.wait_for(waiting, 10)
    with pytest.raises(StackStopped):
        loop.run(asyncio.sleep(0))


def test_blocking_on_the_loop_itself_is_an_error_and_not_a_deadlock(loop):
    async def block():
        loop.run(asyncio.sleep(0))

    with pytest.raises(WorkshopError, match="await"):
        loop.run(block())


def test_an_exit_in_any_task_fails_that_call_alone(loop):
    async def leave():
        sys.exit()

    async def leave_in_a_task():
        await asyncio.create_task(leave())

    for work in (leave, leave_in_a_task):
        with pytest.raises(WorkshopError, match=r"sys\.exit"):
            loop.submit(work()).result(10)
    assert loop.run(asyncio.sleep(0, "alive")) == "alive"


@pytest.mark.parametrize("in_a_thread", [False, True])
def test_closing_gives_up_on_work_that_never_ends(loop, monkeypatch, in_a_thread):
    monkeypatch.setattr(background, "GIVE_UP_SECONDS", 0.1)
    entered, released, left = threading.Event(), threading.Event(), threading.Event()

    def stuck():
        entered.set()
        released.wait(30)
        left.set()

    async def work():
        await asyncio.to_thread(stuck) if in_a_thread else stuck()

    loop.submit(work())
    assert entered.wait(30)
    loop.close()
    assert not left.is_set()
    released.set()
