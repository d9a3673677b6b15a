from contextlib import AsyncExitStack

import pytest

from lib.events import create_events_client
from lib.identity.client import bearer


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
