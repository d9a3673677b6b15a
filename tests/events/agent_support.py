"""Fixtures and helpers for the agent, codemode and Slack."""

from contextlib import ExitStack

import pytest

from lib.events import PatternProcessorRuntime, Workshop
from lib.events.codemode import codemode_processor
from lib.events.testing import wait_for_event
from tests.events.support import PATIENCE
from tests.support.model_server import ModelServer

PATH = "/agents/alice"


@pytest.fixture
async def workshop_of(client_of):
    with ExitStack() as parts:
        yield lambda user_id="analyst_duc", project=None: Workshop(client_of(user_id, project), parts)


@pytest.fixture
def workshop(workshop_of):
    return workshop_of()


@pytest.fixture
def model(monkeypatch):
    with ModelServer() as server:
        yield server.configure(monkeypatch)


@pytest.fixture
def codemode(workshop, tmp_path):
    """A runtime to enter."""

    def runtime(extras=None, workshop=workshop, **options):
        processor = codemode_processor(workshop, extras, folder=tmp_path / ".codemode", **options)
        return PatternProcessorRuntime(workshop.client, processor, "/**/*")

    return runtime


async def add(client, kind, path=PATH, **payload):
    return await client.append(path, {"type": kind, "payload": payload})


async def next_after(client, event, kind):
    return await wait_for_event(client, event.stream_path, kind, after=event.offset, timeout=PATIENCE)


async def run(client, code, path=PATH):
    """Add a block, and give its result's payload."""
    block = await add(client, "codemode-block-added", path, code=code)
    return (await next_after(client, block, "codemode-result-added")).payload


async def types_in(client, path=PATH):
    return [each.type for each in await client.read(path, 1) if each.type != "llm-output-chunk-added"]


async def settle(runtime, client, path=PATH):
    """Wait until the runtime has dealt with all that the stream holds now, and give its state."""
    return await runtime.handled(await add(client, "marker", path))


def fenced(code):
    return f"```python\n{code}\n```"
