import asyncio

import pytest

from lib.errors import WorkshopError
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
