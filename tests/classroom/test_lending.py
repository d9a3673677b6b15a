"""The port that a student's own app is served on."""

import socket
from urllib.parse import urlsplit

import httpx2
import pytest
from mcp.server import MCPServer
from starlette.responses import PlainTextResponse

from lib.classroom.lending import lend_langfuse, lend_port
from lib.errors import WorkshopError
from lib.web.loopback import client_options


def get(url):
    return httpx2.get(url, timeout=60, **client_options(url))


def test_a_cell_that_is_run_again_serves_its_new_app_at_the_same_url(stack):
    url = lend_port(stack, "mine").url
    for text in ("first", "second"):
        lend_port(stack, "mine").serve(PlainTextResponse(text))
        assert get(url).text == text
    assert lend_port(stack, "another").url != url


def test_an_app_may_block_on_a_request_to_the_stack(stack):
    async def app(scope, receive, send):
        if scope["type"] == "http":
            await PlainTextResponse(get(f"{stack.url}/health").text)(scope, receive, send)

    port = lend_port(stack, "mine")
    port.serve(app)
    assert get(port.url).json() == {"status": "ok"}


def test_a_server_in_place_of_its_app_is_told_how_to_get_one(stack):
    with pytest.raises(WorkshopError, match="streamable_http_app"):
        lend_port(stack, "mine").serve(MCPServer("mine", log_level=None))


def test_an_app_that_cannot_start_twice_says_so(stack):
    port, app = lend_port(stack, "mine"), MCPServer("mine", log_level=None).streamable_http_app()
    port.serve(app)
    with pytest.raises(WorkshopError, match="built anew"):
        port.serve(app)


def test_what_is_lent_ends_with_the_stack(stack):
    port, collector = lend_port(stack, "mine"), lend_langfuse(stack)
    port.serve(PlainTextResponse("up"))
    assert lend_langfuse(stack) is collector
    stack.stop()
    for url in (port.url, collector.url):
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=5)
