"""Replies in the shapes that real servers send, each tried streamed and not."""

import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from pydantic import BaseModel
from starlette.responses import JSONResponse, Response

from lib.models.chat import chat_model
from lib.models.endpoint import Endpoint, ModelError, UnfinishedReply
from lib.models.replies import ReplyReader
from tests.support.model_server import ModelServer, events, failure, raw

OSLO = '{"city": "Oslo"}'
IMAGE = {"type": "image", "base64": "aGk=", "mime_type": "image/png"}


def forecast(city: str = "", days: list[int] = []) -> str:  # noqa: B006
    """The weather in a city."""
    return f"Rain in {city}."


def call(arguments=OSLO, name="forecast", **fields):
    return {"type": "function", "function": {"name": name, "arguments": arguments}, **fields}


def calling(*calls, **fields):
    return raw({"tool_calls": list(calls), **fields}, "tool_calls")


@pytest.fixture(scope="module")
def running_server():
    with ModelServer() as running:
        yield running


@pytest.fixture
def server(running_server, monkeypatch):
    monkeypatch.setattr("lib.models.chat.FIRST_RETRY_SECONDS", 0)
    running_server.requests.clear()
    return running_server.configure(monkeypatch)


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streamed(request):
    return request.param


@pytest.fixture
def reply_to(server, streamed):
    async def reply_to(*script, messages="Weather?", **settings):
        server.script = list(script)
        model = chat_model("").model_copy(update=settings).bind_tools([forecast])
        return await model.ainvoke(messages, stream=streamed)

    return reply_to


@pytest.fixture
def converse(server, streamed):
    async def converse(*script):
        server.script = list(script)
        agent = create_agent(chat_model(""), [forecast])
        modes = ["values", "messages"] if streamed else ["values"]
        seen = [event async for event in agent.astream({"messages": ["Weather?"]}, stream_mode=modes)]
        assert {body["stream"] for body in server.requests} == {streamed}
        return [state for mode, state in seen if mode == "values"][-1]["messages"]

    return converse


@pytest.mark.parametrize("fields", [{}, {"id": None}, {"id": ""}, {"id": "call_0"}, {"id": 7}])
async def test_every_call_gets_an_id_of_its_own_within_a_round_and_across_rounds(converse, fields):
    both = calling(call(**fields), call('{"city": "Lima"}', **fields))
    results = [each for each in await converse(both, both, "Rain.") if each.type == "tool"]
    assert [each.text for each in results] == ["Rain in Oslo.", "Rain in Lima."] * 2
    assert len({each.tool_call_id for each in results}) == 4


ENCODINGS = [
    {"city": "Oslo"},
    json.dumps(OSLO),
    json.dumps(json.dumps(OSLO)),
    "{'city': 'Oslo'}",
    '{"city": "Oslo",}',
    f"```json\n{OSLO}\n```",
    f"{OSLO}</tool_call>",
    f"[{OSLO}]",
    "{}" + OSLO,
    OSLO + OSLO,
    f'{{"name": "forecast", "arguments": {OSLO}}}',
    json.dumps({"parameters": OSLO}),
]


@pytest.mark.parametrize("arguments", ENCODINGS, ids=str)
async def test_arguments_in_an_unambiguous_encoding_make_the_call(reply_to, arguments):
    reply = await reply_to(calling(call(arguments)))
    assert [(each["name"], each["args"]) for each in reply.tool_calls] == [("forecast", {"city": "Oslo"})]


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        *[(call(nothing), {}) for nothing in ("", " ", None, "null", "[]", '""', '"{}"')],
        (call('{"days": "[1, 2]"}'), {"days": [1, 2]}),
        (call('{"city": "[1, 2]"}'), {"city": "[1, 2]"}),
        (call('{"city": "Os\nlo"}'), {"city": "Os\nlo"}),
        (call("{'city': null}"), {"city": None}),
        (call(name="functions.forecast"), {"city": "Oslo"}),
        (call(name="forecast<|channel|>commentary"), {"city": "Oslo"}),
        ({"name": "forecast", "arguments": {"city": "Oslo"}}, {"city": "Oslo"}),
    ],
    ids=str,
)
async def test_other_odd_calls_are_made(reply_to, sent, expected):
    reply = await reply_to(calling(sent))
    assert [(each["name"], each["args"]) for each in reply.tool_calls] == [("forecast", expected)]


async def test_the_older_function_call_field_is_a_call(reply_to):
    reply = await reply_to(raw({"function_call": call()["function"]}, "function_call"))
    assert [each["args"] for each in reply.tool_calls] == [{"city": "Oslo"}]


@pytest.mark.parametrize(
    "arguments",
    ['{"days": [5', '{"city": "Os', OSLO + '{"city": "Lima"}', "Oslo", '"Oslo"', "[1]", "5", '{"city": NaN}'],
)
async def test_doubtful_arguments_are_never_completed_or_guessed(reply_to, arguments):
    reply = await reply_to(calling(call(arguments)))
    assert (reply.tool_calls, len(reply.invalid_tool_calls)) == ([], 1)


HEAD, TAIL, LIMA = '{"city": ', '"Oslo"}', '{"city": "Lima"}'
STREAMS = {
    "interleaved": [call(HEAD, index=0, id="a"), call(LIMA, index=1, id="b"), call(TAIL, None, index=0)],
    "no index": [call(HEAD, id="a"), call(TAIL, None), call(LIMA, id="b")],
    "always index 0": [call(index=0, id="a"), call(LIMA, index=0, id="b")],
    "index 0, no id": [
        call("", index=0),
        call(OSLO, "", index=0),
        call("", index=0),
        call(LIMA, "", index=0),
    ],
    "index counts pieces": [call(HEAD, index=0, id="a"), call(TAIL, None, index=1), call(LIMA, index=2)],
    "name repeated": [call(HEAD, id="a"), call(TAIL, id="a"), call("", id="a"), call(LIMA, id="b"), call("")],
    "name in pieces": [call("", "fore", index=0, id="a"), call(OSLO, "cast", index=0), call(LIMA, index=1)],
    "new id each piece": [call(HEAD, index=0, id="a"), call(TAIL, "", index=0, id="x"), call(LIMA, index=1)],
    "sent again whole": [call(HEAD, id="a"), call(TAIL, None), call(id="a"), call(LIMA, id="b")],
    "empty object first": [call("{}", index=0, id="a"), call(OSLO, None, index=0), call(LIMA, index=1)],
}


@pytest.mark.parametrize("pieces", STREAMS.values(), ids=STREAMS)
def test_streamed_pieces_add_up_to_the_calls_that_were_meant(server, pieces):
    server.script = [events(*({"choices": [{"delta": {"tool_calls": [each]}}]} for each in pieces), "[DONE]")]
    reply = chat_model("").bind_tools([forecast]).invoke("Weather?", stream=True)
    assert [(each["name"], each["args"]["city"]) for each in reply.tool_calls] == [
        ("forecast", "Oslo"),
        ("forecast", "Lima"),
    ]


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_content": "The user wants Oslo."},
        {"reasoning_content": ""},
        {"reasoning_details": [{"type": "reasoning.encrypted", "data": "c2ln", "index": 0}]},
    ],
)
async def test_reasoning_that_must_be_sent_back_is_sent_back(server, converse, fields):
    messages = await converse(calling(call(id="a"), **fields), "Rain.")
    assert server.requests[1]["messages"][1].items() >= fields.items()
    assert [each.text for each in messages[1:]] == ["", "Rain in Oslo.", "Rain."]


def test_pieces_of_a_reasoning_block_go_back_as_one_and_only_to_their_own_server(server, monkeypatch):
    block = {"type": "reasoning.text", "index": 0}
    pieces = [block | {"text": "It "}, block | {"text": "rains."}, block | {"signature": "c2ln"}]
    server.script = [
        events(*({"choices": [{"delta": {"reasoning_details": [p]}}]} for p in pieces), "[DONE]")
    ]
    history = ["Weather?", chat_model("").invoke("Weather?", stream=True), "Sure?"]
    chat_model("").invoke(history)
    monkeypatch.setenv("OPENAI_MODEL", "another")
    chat_model("").invoke(history)
    own, other = (body["messages"][1].get("reasoning_details") for body in server.requests[1:])
    assert (own, other) == ([block | {"text": "It rains.", "signature": "c2ln"}], None)


@pytest.mark.parametrize(
    "content",
    [
        "<think>Is it 42?</think>\n\nRain.",
        "\n<think>\n\n</think><think>42</think>Rain.",
        "<thought>42</thought>Rain.",
        "[THINK]42[/THINK]Rain.",
        "Is it 42?\n</think>\n\nRain.",
        [
            {"type": "thinking", "thinking": [{"type": "text", "text": "42"}]},
            {"type": "text", "text": "Rain."},
        ],
    ],
    ids=str,
)
async def test_the_answer_comes_without_the_reasoning_before_it(converse, content):
    assert (await converse(raw({"content": content})))[-1].text == "Rain."


@pytest.mark.parametrize(
    "text",
    [
        "<b>Rain</b>",
        "<",
        "Some models write <think>so</think>, or only `</think>`.",
        '{"name": "Oslo", "rain": true}',
        "`forecast(city='Oslo')` returned rain. A server takes `<tool_call>` out.",
        "    indented\n",
    ],
)
async def test_an_answer_that_only_looks_odd_is_left_alone(reply_to, text):
    assert (await reply_to(raw({"content": text}))).text == text


@given(st.text("<>/think \n😀", max_size=30), st.lists(st.integers(0, 60)))
def test_however_a_stream_is_cut_no_reasoning_shows_and_no_answer_is_lost(reasoning, cuts):
    units = f"<think>{reasoning.replace('</think>', '')}.</think>\nRain 😀".encode("utf-16-le")
    edges = sorted({0, len(units), *(min(2 * cut, len(units)) for cut in cuts)})
    reader, shown = ReplyReader(Endpoint("http://model/v1", "mock"), {"messages": []}), ""
    for start, end in pairwise(edges):
        piece = units[start:end].decode("utf-16-le", "surrogatepass")
        shown += reader.read(json.dumps({"choices": [{"delta": {"content": piece}}]}))
    reader.read("[DONE]")
    assert shown + reader.finish().text == "Rain 😀"


@pytest.mark.parametrize(
    "text",
    [
        f'{{"name": "forecast", "arguments": {OSLO}}}',
        f'{{"arguments": {OSLO}, "name": "made_up"}}',
        f'I will look.\n```json\n{{\n  "tool": "forecast",\n  "parameters": {OSLO}\n}}\n```',
        f'[{{"type": "function", "function": {{"name": "forecast", "arguments": {OSLO}}}}}]',
        f'<tool_call>\n{{"name": "weather", "arguments": {OSLO}}}\n</tool_call>',
        "<function=forecast>\n<parameter=city>Oslo</parameter></function>",
        f"[TOOL_CALLS]forecast[ARGS]{OSLO}",
        '[forecast(city="Oslo")]',
    ],
)
async def test_a_call_written_as_text_is_no_answer(reply_to, text):
    with pytest.raises(UnfinishedReply, match=r"wrote a tool call as text.*--jinja") as caught:
        await reply_to(raw({"content": text}))
    assert caught.value.text == ""


@pytest.mark.parametrize("lead", ["Here is an example:", "To get the weather, you would send:"])
async def test_an_answer_may_end_with_an_example_of_a_call(reply_to, lead):
    text = f'{lead}\n```json\n{{"name": "forecast", "arguments": {OSLO}}}\n```'
    assert (await reply_to(raw({"content": text}))).text == text


@pytest.mark.parametrize("mistake", [{"temprature": 0}, {"extra_body": {"seed": object()}}])
async def test_a_wrong_argument_is_not_blamed_on_the_endpoint(server, mistake):
    with pytest.raises(TypeError, match=r"temprature|serializable"):
        await chat_model("").ainvoke("Hello", **mistake)
    assert not server.requests


AZURE_FILTER = failure(400, "The response was filtered due to the prompt.", "content_filter")
UNFINISHED = {
    "length": (raw({"content": "Half"}, "length"), "length", "Half", "cut off.*incomplete"),
    "length in a call": (raw({"tool_calls": [call()]}, "length"), "length", "", "cut off"),
    "length while thinking": (raw({"content": "<think>Hm"}, "max_tokens"), "length", "", "cut off"),
    "never stops thinking": (raw({"content": "<think>Hm"}), "broke_off", "", "middle of its answer"),
    "filter": (raw({"content": "Half"}, "content_filter"), "content_filter", "Half", "content filter"),
    "Gemini's filter": (raw(None, "content_filter: RECITATION"), "content_filter", "", "content filter"),
    "Azure's filter": (AZURE_FILTER, "content_filter", "", "content filter.*other words.*was filtered"),
    "refusal": (raw({"refusal": "I will not."}), "refusal", "", "refused to answer.*It said: I will not"),
    "no ending": (events({"choices": [{"delta": {"content": "Half"}}]}), "broke_off", "Half", "middle"),
    "ends in error": (raw({"content": "Half"}, "error"), "broke_off", "Half", "middle"),
}


@pytest.mark.parametrize(("entry", "reason", "text", "message"), UNFINISHED.values(), ids=UNFINISHED)
async def test_a_reply_that_did_not_finish_says_why(server, reply_to, entry, reason, text, message):
    with pytest.raises(UnfinishedReply, match=message) as caught:
        await reply_to(entry)
    assert (caught.value.reason, caught.value.text, len(server.requests)) == (reason, text, 1)


LIMITED = {"code": 429, "message": "Rate limited upstream."}
OPENING = {"choices": [{"delta": {"role": "assistant", "content": ""}}]}
INSIDE_A_200 = {
    "body": JSONResponse({"error": LIMITED}),
    "list": JSONResponse([{"error": LIMITED}]),
    "choice": JSONResponse({"choices": [{"finish_reason": "error", "error": LIMITED}]}),
    "event": events(OPENING, {"error": LIMITED}),
    "named code": events({"error": LIMITED | {"code": "rate_limit_exceeded"}}),
    "vLLM": JSONResponse({"object": "error", **LIMITED}),
}


@pytest.mark.parametrize("entry", INSIDE_A_200.values(), ids=INSIDE_A_200)
async def test_an_error_inside_a_200_is_retried_and_gets_its_own_cause(server, reply_to, entry):
    assert (await reply_to(entry, "Rain.")).text == "Rain."
    with pytest.raises(ModelError, match=r"too many requests \(429\).*It said: Rate limited upstream"):
        await reply_to(entry)
    assert len(server.requests) == 2 + 3


async def test_a_lasting_error_inside_a_200_is_not_retried(server, reply_to):
    with pytest.raises(ModelError, match="no credit"):
        await reply_to(JSONResponse({"error": {"code": 402, "message": "Insufficient credits."}}))
    assert len(server.requests) == 1


def gemini_429(quota, delay):
    details = [
        {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": quota}]},
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay},
    ]
    return JSONResponse(
        [{"error": {"code": 429, "message": "You exceeded your quota.", "details": details}}], 429
    )


async def test_gemini_s_wait_is_honoured_and_its_daily_limit_is_named(server, reply_to, monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr("anyio.sleep", sleep)
    per_minute = "GenerateRequestsPerMinutePerProjectPerModel-FreeTier"
    assert (await reply_to(gemini_429(per_minute, "34s"), "Rain.")).text == "Rain."
    with pytest.raises(ModelError, match="Wait 900 s"):
        await reply_to(gemini_429(per_minute, "900s"))
    with pytest.raises(ModelError, match=r"daily limit.*tomorrow"):
        await reply_to(gemini_429(per_minute.replace("Minute", "Day"), "34s"))
    assert (waits, len(server.requests)) == ([pytest.approx(34, rel=0.3)], 4)


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | st.sampled_from(["", "x", "stop", OSLO, "\ud83d"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["id", "index", "name", "arguments", "function", "text"]), inner)
    ),
    max_leaves=5,
)
FIELDS = st.sampled_from(["content", "tool_calls", "refusal", "reasoning_details", "function_call", "role"])


def test_any_reply_is_a_message_that_can_be_sent_back_or_a_model_error(server):
    model = chat_model("").bind_tools([forecast])

    @given(st.dictionaries(FIELDS, JSON_VALUES, max_size=2) | JSON_VALUES, JSON_VALUES)
    def check(message, usage):
        body = json.dumps({"choices": [{"message": message}], "usage": usage})
        server.script = [Response(body, media_type="application/json"), "Fine."]
        try:
            reply = model.invoke("Hi")
        except ModelError:
            return
        assert model.invoke(["Hi", reply]).text == "Fine."

    check()


async def test_a_malformed_message_is_not_blamed_on_the_url(reply_to):
    with pytest.raises(ModelError, match=r"malformed reply\. Try again"):
        await reply_to(raw({"content": 5}))


async def test_a_server_may_ignore_whether_a_stream_was_asked_for(reply_to):
    event = {"choices": [{"delta": {"content": "Rain\u2028."}, "finish_reason": "stop"}]}
    mislabelled = Response(f"data: {json.dumps(event, ensure_ascii=False)}\r\n\r\n", media_type="text/plain")
    whole = JSONResponse({"choices": [{"message": {"content": "Rain\u2028."}}]})
    assert [(await reply_to(each)).text for each in (events(event), mislabelled, whole)] == [
        "Rain\u2028."
    ] * 3


def test_a_server_that_refuses_to_stream_is_asked_for_the_whole_reply(server):
    server.script = [failure(400, "Unrecognized request argument supplied: stream_options"), "Rain."]
    assert "".join(chunk.text for chunk in chat_model("").stream("Weather?")) == "Rain."
    assert [body["stream"] for body in server.requests] == [True, False]


def test_running_totals_of_tokens_are_not_added_up(server):
    counts = [{"prompt_tokens": 10, "completion_tokens": n, "total_tokens": None} for n in (1, 2)]
    server.script = [events(*(OPENING | {"usage": each} for each in counts), "[DONE]")]
    assert chat_model("").invoke("Hi", stream=True).usage_metadata["total_tokens"] == 12


def with_results(*contents, input_tokens=0):
    calls = [{"name": "forecast", "args": {}, "id": f"c{number}"} for number in range(len(contents))]
    usage = {"input_tokens": input_tokens, "output_tokens": 0, "total_tokens": input_tokens}
    results = [ToolMessage(each, tool_call_id=f"c{number}") for number, each in enumerate(contents)]
    return [HumanMessage("Weather?"), AIMessage("", tool_calls=calls, usage_metadata=usage), *results]


async def test_a_tool_s_image_follows_the_results_in_a_user_message(server, reply_to):
    await reply_to("Clouds.", messages=with_results([{"type": "text", "text": "A map."}, IMAGE], "Rain."))
    *_, first, second, shown = server.requests[0]["messages"]
    assert first["content"].startswith("A map.\n[The tool's image")
    assert (second["content"], shown["role"]) == ("Rain.", "user")
    assert shown["content"][-1] == {"type": "image_url", "image_url": {"url": "data:image/png;base64,aGk="}}


async def test_a_model_that_reads_only_text_is_told_that_there_was_an_image(server, reply_to):
    refusal = failure(400, "unknown variant `image_url`, expected `text`")
    assert (await reply_to(refusal, "I cannot see it.", messages=with_results([IMAGE]))).text
    assert "cannot see" in server.requests[1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("fingerprint", "tokens_read", "is_refused"),
    [
        ("fp_ollama", 2050, True),
        ("fp_ollama", 4096, True),
        ("fp_ollama", 4400, False),
        ("other", 2050, False),
    ],
)
async def test_a_reply_for_which_ollama_dropped_the_question_is_refused(
    reply_to, fingerprint, tokens_read, is_refused
):
    entry = raw({"content": "Rain."}, usage={"prompt_tokens": tokens_read}, system_fingerprint=fingerprint)
    asking = reply_to(entry, messages=with_results("rain " * 2000, input_tokens=1500))
    if is_refused:
        with pytest.raises(ModelError, match=r"window is too small.*OLLAMA_CONTEXT_LENGTH"):
            await asking
    else:
        assert (await asking).text == "Rain."


def responses(content, status="completed", **fields):
    """A reply of the Responses API, streamed if the request asks for that."""
    message = {"type": "message", "id": "m", "role": "assistant", "content": [content]}
    whole = {
        "id": "r",
        "object": "response",
        "created_at": 0,
        "status": status,
        "output": [message],
        **fields,
    }
    place = {"item_id": "m", "output_index": 0, "content_index": 0}
    if content["type"] == "refusal":
        piece = {"type": "response.refusal.done", "refusal": content["refusal"], **place}
    else:
        piece = {"type": "response.output_text.delta", "delta": content["text"], **place}
    stream = [{"type": "response.created", "response": whole | {"output": []}}]
    stream += [piece] * (status != "failed") + [{"type": f"response.{status}", "response": whole}]
    return lambda body: events(*stream) if body.get("stream") else JSONResponse(whole)


HALF = {"type": "output_text", "text": "Half", "annotations": []}


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        (responses(HALF, "incomplete", incomplete_details={"reason": "max_output_tokens"}), "length"),
        (responses(HALF, "incomplete", incomplete_details={"reason": "content_filter"}), "content_filter"),
        (responses({"type": "refusal", "refusal": "I will not."}), "refusal"),
        (AZURE_FILTER, "content_filter"),
    ],
)
async def test_the_responses_api_has_the_same_endings(reply_to, entry, reason):
    with pytest.raises(UnfinishedReply) as caught:
        await reply_to(entry, use_responses_api=True)
    assert caught.value.reason == reason


async def test_the_responses_api_has_the_same_retries_and_takes_a_tool_s_image(server, reply_to):
    limited = responses(HALF, "failed", error={"code": "rate_limit_exceeded", "message": "Slow down."})
    reply = await reply_to(limited, responses(HALF), messages=with_results([IMAGE]), use_responses_api=True)
    assert reply.text == "Half"
    assert server.requests[1]["input"][-1]["output"][0]["image_url"] == "data:image/png;base64,aGk="
    with pytest.raises(ModelError, match=r"too many requests.*Slow down"):
        await reply_to(limited, use_responses_api=True)
    with pytest.raises(ModelError, match="not as an OpenAI-compatible"):
        await reply_to(JSONResponse({"status": "ok"}), use_responses_api=True)


async def test_structured_output_and_a_model_s_own_settings_still_work(server, streamed):
    class Forecast(BaseModel):
        city: str

    server.script = [OSLO]
    model = chat_model("").model_copy(update={"temperature": 0.5, "streaming": streamed})
    assert await model.with_structured_output(Forecast).ainvoke("Weather?") == Forecast(city="Oslo")
    await model.ainvoke("Weather?", stop=["."])
    assert server.requests[1].items() >= {"temperature": 0.5, "stop": ["."]}.items()
    server.script = ['{"town": "Oslo"}']
    with pytest.raises(ModelError, match="does not fit its schema"):
        await model.with_structured_output(Forecast).ainvoke("Weather?")
