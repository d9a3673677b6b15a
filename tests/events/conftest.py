import asyncio
import os
import runpy
from contextlib import AsyncExitStack
from unittest import mock

import pytest

from lib.events import EventInput, create_events_client
from lib.identity.client import bearer
from lib.stack import Stack
from tests.support.scripts import ROOT


@pytest.fixture
async def client_of(stack, login):
    async with AsyncExitStack() as closing:

        def connect(user_id, project=None):
            client = create_events_client(stack.url, login(user_id), project=project)
            closing.push_async_callback(client.aclose)
            return client

        yield connect


@pytest.fixture
async def client(client_of):
    return client_of("analyst_duc")


@pytest.fixture
def headers_of(stack, login):
    def headers(user_id, project=None, scopes=None):
        token = stack.credentials.derive_streams_token(login(user_id), scopes)
        return bearer(token) | ({"X-Project": project} if project else {})

    return headers


@pytest.fixture
def api(stack, http, headers_of):
    """Bare HTTP on the streams, as analyst_duc."""
    http.base_url = f"{stack.url}/api/streams"
    http.headers.update(headers_of("analyst_duc"))
    return http


@pytest.fixture
def fill(stack):
    """Put many events in one of analyst_duc's streams, without a request for each."""

    async def append_all(path, count, event):
        store = stack.events
        await asyncio.gather(*(store.append("analyst_duc", path, event, "analyst_duc") for _ in range(count)))

    return lambda path, count, **payload: stack.host.loop.run(
        append_all(path, count, EventInput(type="ping", payload=payload))
    )


@pytest.fixture
def restartable(tmp_path):
    """A stack, and a function that replaces it with a new one on the same port and state."""
    stacks = [Stack(state=tmp_path / "state")]

    def start_again():
        stacks[-1].stop()
        stacks.append(Stack(state=tmp_path / "state", port=int(stacks[0].url.rpartition(":")[2])))

    yield stacks[0], start_again
    stacks[-1].stop()


@pytest.fixture
def run_here(capsys, monkeypatch, tmp_path):
    """Run a script in this process, which has the SDKs imported already, and give what it printed."""

    def run(script, **environment):
        monkeypatch.chdir(tmp_path)
        with mock.patch.dict(os.environ, environment):
            runpy.run_path(str(ROOT / script), run_name="__main__")
        return capsys.readouterr().out

    return run
