import pytest
from hypothesis import given
from hypothesis import strategies as st

from lib.models.stand_in.wire import ChatRequest, Reply, chunks
from lib.stack import STAND_IN_PATH
from tests.models.stand_in.library import TOOLS

ROUTE = f"{STAND_IN_PATH}/chat/completions"
HELLO = {"model": "stand-in", "messages": [{"role": "user", "content": "Greet Ada"}]}


def offering(parameters):
    return HELLO | {"tools": [{"type": "function", "function": {"name": "greet", "parameters": parameters}}]}


def test_a_streamed_reply_has_the_same_calls_and_usage_as_a_plain_one(stack):
    model = stack.chat_model().bind_tools(TOOLS)
    plain = model.invoke("Greet Ada and add 1 and 2")
    first, *rest = model.stream("Greet Ada and add 1 and 2")
    streamed = first + rest
    assert [call["args"] for call in streamed.tool_calls] == [{"name": "Ada"}, {"a": 1, "b": 2}]
    assert [call["args"] for call in plain.tool_calls] == [{"name": "Ada"}, {"a": 1, "b": 2}]
    assert streamed.usage_metadata == plain.usage_metadata


def test_usage_grows_with_what_is_sent(stack):
    model = stack.chat_model()
    assert (
        model.bind_tools(TOOLS).invoke("Hi").usage_metadata["input_tokens"]
        > 10 * model.invoke("Hi").usage_metadata["input_tokens"]
    )


@given(st.text())
def test_chunks_add_up_to_the_text(text):
    sent = chunks(ChatRequest.model_validate(HELLO), Reply(text))
    assert "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in sent) == text


@pytest.mark.parametrize(
    ("body", "status", "reason"),
    [
        (HELLO | {"model": "gpt"}, 404, "gullible, stand-in"),
        (HELLO | {"messages": []}, 400, "messages"),
        (HELLO | {"response_format": {"type": "json_object"}}, 400, "structured output"),
        (offering({"properties": ["name"]}), 400, "properties"),
        (offering({"properties": {"name": {"enum": 3}}}), 400, "enum"),
    ],
)
def test_a_request_that_it_cannot_serve_is_refused_with_the_reason(http, body, status, reason):
    response = http.post(ROUTE, json=body)
    assert response.status_code == status
    assert reason in response.json()["error_description"]


@pytest.mark.parametrize(
    "schema",
    [True, {}, {"type": ["string", "null"]}, {"$ref": "#/$defs/Name"}, {"anyOf": [{"type": "string"}]}],
)
def test_an_unusual_but_valid_schema_is_served(http, schema):
    defs = {"Name": {"type": "string"}, "Loop": {"type": "array", "items": {"$ref": "#/$defs/Loop"}}}
    properties = {"name": schema, "loop": {"$ref": "#/$defs/Loop"}}
    response = http.post(ROUTE, json=offering({"properties": properties, "$defs": defs}))
    assert response.json()["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == "greet"
