"""A Chat Completions endpoint on loopback that says what a test tells it to.

    with ModelServer(calls("forecast", city="Oslo"), "It is 3 degrees.") as server:
        server.configure(monkeypatch)
        ...
        assert server.requests[1]["messages"][-1]["role"] == "tool"

Each request takes the next entry of the script, and the last entry repeats. An entry is a text, a `Reply`
(`calls(...)` makes one), `Slow(entry, ...)`, any Starlette response (`failure(...)` makes one), or a function
from the request's body to an entry (`raw(...)` makes one, for a reply in any shape).
"""

import asyncio
import json
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from lib.models.stand_in.wire import Call, ChatRequest, Reply, chunks, completion, server_sent_events
from lib.web.background import BackgroundLoop
from lib.web.server import listen, serving

__all__ = ["Call", "ModelServer", "Reply", "Slow", "calls", "events", "failure", "raw"]


@dataclass
class Slow:
    """`entry`, after `delay` seconds, and with `between_chunks` seconds after each streamed chunk."""

    entry: object
    delay: float = 0
    between_chunks: float = 0


def calls(tool, /, **arguments):
    """One tool call. For several, or for broken arguments: `Reply(calls=[Call("tool", "{oops")])`."""
    return Reply(calls=[Call(tool, arguments)])


def failure(status, message="It failed.", code=None):
    """An error in OpenAI's shape. It asks the client to retry at once, which keeps tests quick."""
    error = {"message": message, "type": code, "param": None, "code": code}
    return JSONResponse({"error": error}, status, {"retry-after-ms": "1"})


def events(*sent):
    """A stream of exactly these events."""
    lines = (f"data: {each if isinstance(each, str) else json.dumps(each)}\n\n" for each in sent)
    return Response("".join(lines), media_type="text/event-stream")


def raw(message, finish_reason="stop", **envelope):
    """This message as it stands. In a stream, its texts come three characters at a time."""
    whole = {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}], **envelope}
    deltas = []
    for name, value in (message or {}).items():
        if name == "tool_calls":
            deltas += [{name: [each]} for each in value]
        elif value and isinstance(value, str):
            deltas += [{name: value[start : start + 3]} for start in range(0, len(value), 3)]
        else:
            deltas.append({name: value})
    stream = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    stream.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}], **envelope})
    return lambda body: events(*stream, "[DONE]") if body.get("stream") else JSONResponse(whole)


class ModelServer:
    def __init__(self, *script):
        self.script = list(script) or ["Hello."]
        self.requests = []
        self.headers = []
        self.paths = []
        self.client_ports = []

    def __enter__(self):
        self._listener = listen()
        self.origin = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = f"{self.origin}/v1"
        self._loop = BackgroundLoop()
        self._loop.run(self._loop.hold(serving(self._serve, self._listener)))
        return self

    def __exit__(self, *exception):
        self._loop.close()
        self._listener.close()

    def configure(self, monkeypatch, key="test-key", model="mock"):
        """Make this the model that the settings name."""
        monkeypatch.setenv("OPENAI_BASE_URL", self.url)
        monkeypatch.setenv("OPENAI_API_KEY", key)
        monkeypatch.setenv("OPENAI_MODEL", model)
        return self

    async def _serve(self, scope, receive, send):
        request = Request(scope, receive)
        body = json.loads(await request.body() or "{}")
        self.requests.append(body)
        self.headers.append(dict(request.headers))
        self.paths.append(scope["path"])
        self.client_ports.append(scope["client"][1])
        entry = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        await (await _response(entry, body))(scope, receive, send)


async def _response(entry, body, between_chunks=0):
    if isinstance(entry, Response):
        return entry
    if isinstance(entry, Slow):
        await asyncio.sleep(entry.delay)
        return await _response(entry.entry, body, entry.between_chunks)
    if callable(entry):
        return await _response(entry(body), body, between_chunks)
    request = ChatRequest.model_validate(body)
    reply = Reply(entry) if isinstance(entry, str) else entry
    if not request.stream:
        return JSONResponse(completion(request, reply))

    async def paced():
        for event in server_sent_events(chunks(request, reply)):
            yield event
            await asyncio.sleep(between_chunks)

    return StreamingResponse(paced(), media_type="text/event-stream")
