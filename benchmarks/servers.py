"""Small servers on loopback, each in a thread of its own, as the stack is."""

import asyncio
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, closing, contextmanager

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from benchmarks.processes import settings
from lib.models.stand_in import stand_in_app
from lib.web.background import BackgroundLoop
from lib.web.server import listen, serving


@contextmanager
def on_loopback(app: ASGIApp, *resources: AbstractAsyncContextManager[object]) -> Iterator[str]:
    """Serve `app`, with `resources` held open on its loop, and give its URL."""
    with listen() as listener, closing(BackgroundLoop()) as loop:
        for resource in (*resources, serving(app, listener)):
            loop.run(loop.hold(resource))
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def configured_model(delay: float = 0) -> Iterator[Counter[str]]:
    """The stand-in in the place of a real model. It takes `delay` seconds, and counts calls and tokens."""
    stand_in, used = stand_in_app("/v1"), Counter[str]()

    async def model(scope: Scope, receive: Receive, send: Send) -> None:
        async def count(message: Message) -> None:
            for name, tokens in re.findall(r'"(\w+_tokens)": ?(\d+)', message.get("body", b"").decode()):
                used[name] += int(tokens)
            await send(message)

        used["calls"] += 1
        await asyncio.sleep(delay)
        await stand_in(scope, receive, count)

    with on_loopback(model) as url, settings(OPENAI_BASE_URL=f"{url}/v1", OPENAI_MODEL="stand-in"):
        yield used
