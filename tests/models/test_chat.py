import asyncio
import gc
import json
import re
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_openai import ChatOpenAI
from starlette.responses import HTMLResponse, JSONResponse, Response

from lib.models.chat import WorkshopChat, chat_model, is_stand_in, model_label
from lib.models.clients import async_openai_client, default_openai_client, openai_client
from lib.models.endpoint import DEFAULT_MODEL, ModelError, configured_endpoint
from lib.models.failures import explained
from tests.support.model_server import ModelServer, Slow, failure

KEY = "sk-proj-0123456789abcdefSECRET"


@pytest.fixture
def server(monkeypatch):
    with ModelServer() as running:
        yield running.configure(monkeypatch, key=KEY)


@pytest.fixture
def proxy(monkeypatch):
    with ModelServer(Response("Bad gateway", 502, {"retry-after-ms": "1"})) as running:
        for name in ("http_proxy", "https_proxy", "all_proxy"):
            monkeypatch.setenv(name, running.origin)
            monkeypatch.setenv(name.upper(), running.origin)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        yield running


async def _astream(model):
    return "".join([chunk.text async for chunk in model.astream("Hi")])


@pytest.fixture(params=["invoke", "ainvoke", "stream", "astream"])
def say(request):
    """Each of the four ways to call a model."""
    ways = {
        "invoke": lambda model: model.invoke("Hi").text,
        "ainvoke": lambda model: in_new_loop(model.ainvoke("Hi")).text,
        "stream": lambda model: "".join(chunk.text for chunk in model.stream("Hi")),
        "astream": lambda model: in_new_loop(_astream(model)),
    }
    return ways[request.param]


def in_new_loop(work):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result(timeout=60)


def test_with_no_settings_the_model_is_the_stand_in(stack, say):
    model = stack.chat_model()
    assert is_stand_in(model)
    assert model_label(model) == "the offline stand-in"
    assert say(model).startswith("I cannot")


def test_a_key_set_after_the_stack_started_reaches_the_next_model(stack, monkeypatch, say):
    before = stack.chat_model()
    with ModelServer("From the endpoint.") as server:
        server.configure(monkeypatch, key=KEY)
        after = stack.chat_model()
        assert say(after) == "From the endpoint."
    assert (is_stand_in(before), is_stand_in(after)) == (True, False)
    assert server.headers[0]["authorization"] == f"Bearer {KEY}"


def test_a_key_saved_in_the_env_file_counts_without_being_in_the_environment(stack, monkeypatch, tmp_path):
    with ModelServer() as server:
        env_file = tmp_path / ".env"
        env_file.write_text(
            f"OPENAI_API_KEY={KEY}\r\nOPENAI_BASE_URL={server.url}/\r\n", encoding="utf-8-sig"
        )
        monkeypatch.setenv("WORKSHOP_ENV_FILE", str(env_file))
        stack.chat_model().invoke("Hi")
    assert (server.paths, server.headers[0]["authorization"]) == (["/v1/chat/completions"], f"Bearer {KEY}")


def test_a_key_alone_means_the_default_model_at_openai(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    endpoint = configured_endpoint()
    assert (endpoint.url, endpoint.model, endpoint.is_openai) == (
        "https://api.openai.com/v1",
        DEFAULT_MODEL,
        True,
    )


def test_langchain_s_name_for_the_base_url_keeps_the_key_from_going_to_openai(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_API_BASE", "http://old.invalid/v1")
    assert configured_endpoint().host == "old.invalid"
    monkeypatch.setenv("OPENAI_BASE_URL", "http://new.invalid/v1")
    assert configured_endpoint().host == "new.invalid"


def test_only_langchain_s_interface_for_a_model_is_overridden():
    private = {name for name in vars(WorkshopChat) if re.match("_[a-z]", name) and name != "_abc_impl"}
    assert private & set(dir(ChatOpenAI)) == {"_generate", "_agenerate", "_stream", "_astream"}


def test_the_whole_route_pasted_as_the_base_url_works(stack, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/chat/completions")
    stack.chat_model().invoke("Hi")
    assert server.paths == ["/v1/chat/completions"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OPENAI_BASE_URL", "localhost:11434"),
        ("OPENAI_API_KEY", "SECRET two"),
        ("OPENAI_API_KEY", "“SECRET”"),
    ],
)
def test_an_unusable_setting_is_named_but_not_shown(stack, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(ModelError, match=name) as caught:
        stack.chat_model()
    assert "SECRET" not in str(caught.value)


def test_an_unknown_stand_in_is_refused_with_the_known_ones(stack):
    with pytest.raises(ModelError, match="gullible, stand-in"):
        stack.chat_model("clever")


def test_the_real_key_never_reaches_a_stand_in(server, say):
    with ModelServer() as stand_in:
        say(chat_model(stand_in.url, "gullible"))
    assert KEY not in json.dumps(stand_in.headers)
    assert server.requests == []


def test_a_model_shows_neither_its_key_nor_a_password_in_its_url(stack, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url.replace("//", "//me:SECRET@"))
    model = stack.chat_model()
    assert "SECRET" not in f"{model} {model!r} {model.endpoint!r} {model_label(model)}"


async def test_one_model_serves_every_loop_and_leaves_no_open_socket(stack, server):
    model = stack.chat_model()
    replies = [in_new_loop(model.ainvoke("Hi")) for _ in range(3)]
    replies += [await model.ainvoke("Hi"), await stack.host.loop.call(model.ainvoke("Hi"))]
    del model
    gc.collect()
    assert [reply.text for reply in replies] == ["Hello."] * 5


async def test_new_models_reuse_the_open_connection(stack, server):
    for _ in range(3):
        await stack.chat_model().ainvoke("Hi")
        stack.chat_model().invoke("Hi")
    assert len(set(server.client_ports)) == 2


async def test_closing_one_client_leaves_the_others_working(server):
    for _ in range(2):
        request = {"model": "mock", "messages": [{"role": "user", "content": "Hi"}]}
        with openai_client(configured_endpoint()) as client:
            client.chat.completions.create(**request)
        async with async_openai_client(configured_endpoint()) as client:
            await client.chat.completions.create(**request)
    assert len(server.requests) == 4


def test_a_cookie_from_one_call_is_not_sent_with_the_next(stack, server, say):
    server.script = [Response("{}", 500, {"set-cookie": "who=first", "retry-after-ms": "1"}), "Hello."]
    say(stack.chat_model())
    assert ["cookie" in headers for headers in server.headers] == [False, False]


def test_loopback_never_goes_through_a_proxy(stack, server, proxy, say, caplog):
    assert say(stack.chat_model()) == "Hello."
    assert say(stack.chat_model("stand-in")).startswith("I cannot")
    assert (proxy.requests, caplog.messages) == ([], [])


def test_a_remote_endpoint_does_go_through_the_proxy(stack, proxy, monkeypatch, say):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://model.invalid/v1")
    proxy.script = ["Through the proxy."]
    assert say(stack.chat_model()) == "Through the proxy."
    assert proxy.headers[0]["host"] == "model.invalid"


def test_a_proxy_setting_that_cannot_be_used_is_explained(stack, proxy, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://model.invalid/v1")
    monkeypatch.setenv("all_proxy", proxy.origin.replace("http", "socks"))
    with pytest.raises(ModelError, match="proxy setting"):
        stack.chat_model()


FAILURES = {
    "401": (failure(401, f"Incorrect API key provided:\n{KEY}."), 1, "refused the key.*OPENAI_API_KEY"),
    "402": (failure(402), 1, "no credit.*Add credit"),
    "403": (failure(403), 1, "not open to this key"),
    "404": (failure(404, "No such model.", "model_not_found"), 1, "OPENAI_MODEL.*It said: No such model"),
    "quota": (failure(429, "Check your plan.", "insufficient_quota"), 1, "no credit.*waiting will not help"),
    "rate": (failure(429, "Slow down.", "rate_limit_exceeded"), 3, "too many requests.*Wait"),
    "400": (failure(400, "This model does not support tools."), 1, "does not support tools"),
    "daily": (failure(429, "Rate limit exceeded: free-models-per-day."), 1, "daily limit"),
    "too long": (failure(400, "Too long.", "context_length_exceeded"), 1, "context window.*new conversation"),
    "Ollama's too long": (failure(500, "no user query found in messages"), 1, "context window"),
    "503": (failure(503), 3, "failing.*Try again"),
    "error page": (HTMLResponse("<h1>Bad gateway</h1>", 502, {"retry-after-ms": "1"}), 3, r"while\.$"),
    "web page": (HTMLResponse("<h1>Sign in</h1>"), 1, "not as an OpenAI-compatible.*OPENAI_BASE_URL"),
    "plain text": (Response("It is running", media_type="text/plain"), 1, "not as an OpenAI-compatible"),
    "broken JSON": (Response('{"choi', media_type="application/json"), 1, "not as an OpenAI-compatible"),
    "other JSON": (JSONResponse({"status": "ok"}), 1, "not as an OpenAI-compatible"),
    "no choices": (JSONResponse({"choices": []}), 1, "not as an OpenAI-compatible"),
}


@pytest.mark.parametrize(("answer", "attempts", "message"), FAILURES.values(), ids=FAILURES)
def test_a_failure_is_one_line_with_a_remedy_and_no_secret(server, say, answer, attempts, message):
    server.script = [answer]
    with ModelServer() as stand_in, pytest.raises(ModelError, match=message) as caught:
        say(chat_model(stand_in.url))
    assert "\n" not in str(caught.value)
    assert KEY not in "".join(traceback.format_exception(caught.value))
    assert (len(server.requests), stand_in.requests) == (attempts, [])


def test_a_passing_failure_is_retried(stack, server, say):
    server.script = [failure(429), failure(500), "Third time."]
    assert say(stack.chat_model()) == "Third time."


def test_a_silent_endpoint_is_waited_for_once(stack, server, monkeypatch, say):
    monkeypatch.setenv("MODEL_TIMEOUT", "0.2")
    server.script = [Slow("Late.", delay=60)]
    with pytest.raises(ModelError, match=r"no answer in 0.2 s.*MODEL_TIMEOUT"):
        say(stack.chat_model())
    assert len(server.requests) <= 1


def test_an_endpoint_that_is_down_is_named(stack, monkeypatch):
    with ModelServer() as server:
        server.configure(monkeypatch)
    with pytest.raises(ModelError, match=r"mock at 127.0.0.1:\d+\) cannot be reached"):
        stack.chat_model().invoke("Hi")


async def test_an_error_in_the_middle_of_a_stream_is_no_answer(stack, server):
    events = [{"choices": [{"index": 0, "delta": {"content": "Half"}}]}, {"error": {"message": "Overloaded"}}]
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    server.script = [Response(body, media_type="text/event-stream")]
    with pytest.raises(ModelError, match=r"middle of its answer.*Overloaded"):
        await _astream(stack.chat_model())


def test_the_stand_in_of_a_stopped_stack_says_so(stack, say):
    model = stack.chat_model()
    say(model)
    stack.stop()
    with pytest.raises(ModelError, match="stack has stopped"):
        say(model)


async def test_the_bare_sdk_gets_the_same_explanations(server):
    server.script = [failure(402)]
    endpoint = configured_endpoint()
    with pytest.raises(ModelError, match="no credit"), explained(endpoint):
        await async_openai_client(endpoint).responses.create(model=endpoint.model, input="Hi", stream=True)


def test_the_default_client_reaches_the_stand_in_with_no_stack_and_else_the_endpoint(monkeypatch):
    request = {"model": "stand-in", "messages": [{"role": "user", "content": "Hi"}]}
    create = default_openai_client().chat.completions.create
    answer = create(**request).choices[0].message.content
    assert answer.startswith("I cannot")
    assert "".join(chunk.choices[0].delta.content or "" for chunk in create(**request, stream=True)) == answer
    with ModelServer("From the endpoint.") as server:
        server.configure(monkeypatch)
        reply = default_openai_client().chat.completions.create(**request)
    assert reply.choices[0].message.content == "From the endpoint."
