"""Mocks of what each provider's documentation describes. No real provider is called."""

import json

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from starlette.responses import JSONResponse, Response

from lib.models.endpoint import ModelError
from tests.support.model_server import ModelServer, calls, failure

SIGNATURE = {"google": {"thought_signature": "c2lnbmVk"}}


def forecast(city: str) -> str:
    """The weather in a city."""
    return f"Rain in {city}."


async def run(agent, streamed, question="Weather?"):
    modes = ["values", "messages"] if streamed else ["values"]
    config = {"configurable": {"thread_id": "1"}}
    events = [event async for event in agent.astream({"messages": [question]}, config, stream_mode=modes)]
    return [state for mode, state in events if mode == "values"][-1]["messages"]


def gemini(body):
    """It signs the first of parallel calls, streams each whole with no index, and checks the signature."""
    sent = [message["tool_calls"] for message in body["messages"] if message.get("tool_calls")]
    if any([call.get("extra_content") for call in each] != [SIGNATURE, None] for each in sent):
        error = {"code": 400, "message": "Function call is missing a thought_signature."}
        return JSONResponse([{"error": error}], 400)
    if sent:
        return "Rain in both."
    first, second = (
        {
            "id": city,
            "type": "function",
            "function": {"name": "forecast", "arguments": json.dumps({"city": city})},
        }
        for city in ("Oslo", "Lima")
    )
    first["extra_content"] = SIGNATURE
    if not body["stream"]:
        message = {"role": "assistant", "tool_calls": [first, second]}
        return JSONResponse({"choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]})
    events = [
        {"choices": [{"index": 0, "delta": {"role": "assistant", "tool_calls": [each]}}]}
        for each in (first, second)
    ]
    return Response(
        "".join(f"data: {json.dumps(each)}\n\n" for each in events), media_type="text/event-stream"
    )


@pytest.mark.parametrize("streamed", [False, True])
async def test_gemini_gets_its_thought_signature_back_on_every_later_turn(stack, monkeypatch, streamed):
    with ModelServer(gemini) as server:
        server.configure(monkeypatch)
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.origin}/v1beta/openai/")
        agent = create_agent(stack.chat_model(), [forecast], checkpointer=InMemorySaver())
        first = await run(agent, streamed)
        second = await run(agent, streamed, "Sure?")
    assert [message.text for message in first[2:]] == ["Rain in Oslo.", "Rain in Lima.", "Rain in both."]
    assert second[-1].text == "Rain in both."
    assert {body["stream"] for body in server.requests} == {streamed}
    assert set(server.paths) == {"/v1beta/openai/chat/completions"}


def test_gemini_s_400_for_a_wrong_key_is_explained_as_a_wrong_key(stack, monkeypatch):
    error = {
        "code": 400,
        "message": "API key not valid. Please pass a valid API key.",
        "status": "INVALID_ARGUMENT",
    }
    with ModelServer(JSONResponse([{"error": error}], 400)) as server:
        server.configure(monkeypatch)
        with pytest.raises(ModelError, match=r"refused the key.*It said: API key not valid"):
            stack.chat_model().invoke("Hi")


def test_azure_gets_the_deployment_as_the_model_on_its_v1_route(stack, monkeypatch):
    with ModelServer("Hello.", failure(404, "No such deployment.", "DeploymentNotFound")) as server:
        server.configure(monkeypatch, key="azure-key", model="my-deployment")
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.origin}/openai/v1/")
        assert stack.chat_model().invoke("Hi").text == "Hello."
        with pytest.raises(ModelError, match="Azure: a deployment"):
            stack.chat_model().invoke("Hi")
    assert (server.paths[0], server.requests[0]["model"]) == ("/openai/v1/chat/completions", "my-deployment")
    assert server.headers[0]["authorization"] == "Bearer azure-key"


@pytest.mark.parametrize("streamed", [False, True])
async def test_ollama_needs_no_key_and_gets_only_fields_that_it_supports(stack, monkeypatch, streamed):
    with ModelServer(calls("forecast", city="Oslo"), "Rain.") as server:
        server.configure(monkeypatch, key="", model="my-codex:8b")
        messages = await run(create_agent(stack.chat_model(), [forecast]), streamed)
    assert messages[-1].text == "Rain."
    assert messages[-1].usage_metadata["input_tokens"] > 0
    assert set().union(*server.requests) <= {"model", "messages", "stream", "stream_options", "tools"}


def test_an_endpoint_that_wants_a_key_when_none_is_set_says_so(stack, monkeypatch):
    with ModelServer(failure(401)) as server:
        server.configure(monkeypatch, key="")
        with pytest.raises(ModelError, match=r"needs a key.*Set OPENAI_API_KEY"):
            stack.chat_model().invoke("Hi")


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("", True),
        ("https://my-resource.openai.azure.com/openai/v1/", True),
        ("https://my-resource.cognitiveservices.azure.com/openai/v1/", True),
        ("https://My-Resource.services.ai.azure.com:443/openai/v1/", True),
        ("https://eu.api.openai.com/v1", True),
        ("https://api.openai.com:443/v1", True),
        ("https://api.openai.com.example/v1", False),
        ("https://generativelanguage.googleapis.com/v1beta/openai/", False),
        ("http://localhost:11434/v1", False),
    ],
)
def test_only_openai_and_azure_are_spoken_to_through_the_responses_api(stack, monkeypatch, url, expected):
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    assert stack.chat_model().use_responses_api is expected


async def test_a_tool_call_goes_round_over_the_responses_api(stack, monkeypatch):
    call = {
        "type": "function_call",
        "id": "fc_1",
        "call_id": "c1",
        "name": "forecast",
        "arguments": '{"city": "Oslo"}',
    }
    content = [{"type": "output_text", "text": "Rain.", "annotations": []}]
    message = {"type": "message", "id": "msg_1", "role": "assistant", "content": content}
    envelope = {"object": "response", "created_at": 0, "model": "mock", "status": "completed"}
    script = [
        JSONResponse(envelope | {"id": f"resp_{each['id']}", "output": [each]}) for each in (call, message)
    ]
    with ModelServer(*script) as server:
        server.configure(monkeypatch)
        model = stack.chat_model().model_copy(update={"use_responses_api": True})
        messages = await run(create_agent(model, [forecast]), streamed=False)
    assert (messages[-1].text, server.paths) == ("Rain.", ["/v1/responses"] * 2)
    assert server.requests[1]["input"][-1] == {
        "type": "function_call_output",
        "call_id": "c1",
        "output": "Rain in Oslo.",
    }


async def test_a_failed_event_of_the_responses_api_is_a_model_error(stack, monkeypatch):
    events = [
        {
            "type": "response.output_text.delta",
            "delta": "Half",
            "item_id": "m",
            "output_index": 0,
            "content_index": 0,
        },
        {
            "type": "response.failed",
            "response": {"id": "r", "error": {"code": "server_error", "message": "Overloaded"}},
        },
    ]
    body = "".join(f"data: {json.dumps(each)}\n\n" for each in events)
    with ModelServer(Response(body, media_type="text/event-stream")) as server:
        server.configure(monkeypatch)
        model = stack.chat_model().model_copy(update={"use_responses_api": True})
        with pytest.raises(ModelError, match=r"middle of its answer.*Overloaded"):
            await run(create_agent(model), streamed=True)
