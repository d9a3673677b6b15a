import asyncio
import json
import socket

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.responses import PlainTextResponse, StreamingResponse

from lib.web.server import MAX_BODY_BYTES, MAX_NESTING, nests_too_deep


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1234"}, 200),
        ({"Host": "[::1]:1234", "Origin": "http://localhost:6274"}, 200),
        ({"Host": "example.com"}, 421),
        ({"Host": "127.0.0.1.example.com"}, 421),
        ({"Host": "example.com@127.0.0.1"}, 421),
        ({"Host": '127.0.0.1:"x'}, 421),
        ({"Origin": "https://example.com"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_only_requests_from_this_machine_are_served(http, headers, status):
    assert http.get("/health", headers=headers).status_code == status


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_past_the_limit_is_refused(http, chunked):
    body = b" " * (MAX_BODY_BYTES + 1)
    answer = http.post("/login", content=iter([body]) if chunked else body)
    assert answer.status_code == 413
    assert "4 MB" in answer.text


def test_a_body_nested_past_the_limit_is_refused(http):
    answer = http.post("/mcp/analytics", content=b"[" * 1_000_000)
    assert answer.status_code == 400
    assert "64 levels" in answer.text


@given(depth=st.integers(1, 2 * MAX_NESTING), text=st.text('[]{}"\\x', max_size=200))
def test_nesting_counts_brackets_outside_strings_only(depth, text):
    value = text
    for level in range(depth):
        value = {text: value} if level % 2 else [text, value]
    assert nests_too_deep(json.dumps(value).encode()) == (depth > MAX_NESTING)


def test_the_longest_prefix_wins_and_a_second_mount_replaces_the_first(stack, http):
    for prefix, text in (("/x", "outer"), ("/x/y", "old"), ("/x/y", "new")):
        stack.host.mount(prefix, PlainTextResponse(text))
    assert [http.get(path).text for path in ("/x/yy", "/x/y", "/x/y/z")] == ["outer", "new", "new"]
    assert http.get("/xx").json()["error"] == "not_found"


def test_stopping_cuts_a_live_stream_frees_the_port_and_logs_nothing(stack, http, caplog):
    """This fails if uvicorn renames the two attributes that `serving` uses to stop at once."""
    ended = []

    async def forever():
        try:
            yield b"first"
            await asyncio.Event().wait()
        finally:
            ended.append(True)

    stack.host.mount("/live", StreamingResponse(forever()))
    with http.stream("GET", "/live") as response:
        chunks = response.iter_bytes()
        assert next(chunks) == b"first"
        stack.stop()
        with pytest.raises(httpx2.TransportError):
            next(chunks)
    assert (ended, caplog.text) == ([True], "")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((http.base_url.host, http.base_url.port))
