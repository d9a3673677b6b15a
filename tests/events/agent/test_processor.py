import asyncio
import json
from contextlib import aclosing

import pytest
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter
from starlette.responses import Response, StreamingResponse

from lib.events import PatternProcessorRuntime
from lib.events.agent import agent_processor
from lib.events.codemode import codemode_prompt
from lib.events.service.loop_guard import MAX_CHAIN, MAX_REPEATS
from tests.events.agent_support import PATH, add, fenced, next_after, settle, types_in
from tests.events.support import PATIENCE, of_type
from tests.support.model_server import calls, failure, raw

ONE_TURN = ["llm-input-added", "llm-request-started", "llm-request-completed"]


@pytest.fixture
def agent(workshop, model):
    def runtime(workshop=workshop, **changes):
        chat = workshop.chat_model().model_copy(update=changes)
        return PatternProcessorRuntime(
            workshop.client, agent_processor(workshop, chat, codemode_prompt()), "/**/*"
        )

    return runtime


def sse(*events):
    return Response(
        "".join(f"data: {json.dumps(each)}\n\n" for each in events), media_type="text/event-stream"
    )


def stalled(text):
    """One chunk, and then silence."""

    async def body():
        yield f"data: {json.dumps(delta(text))}\n\n"
        await asyncio.Event().wait()

    return StreamingResponse(body(), media_type="text/event-stream")


def delta(text):
    choice = {"index": 0, "delta": {"role": "assistant", "content": text}, "finish_reason": None}
    return {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "mock", "choices": [choice]}


async def say(client, content):
    return await add(client, "llm-input-added", content=content)


async def ask(client, content, ending="llm-request-completed"):
    return await next_after(client, await say(client, content), ending)


def turns(request):
    return [(message["role"], message["content"]) for message in request["messages"][1:]]


async def test_input_starts_a_request_whose_chunks_are_appended_and_which_completes(agent, client, model):
    model.script = ["word " * 20]
    async with agent():
        done = await ask(client, "Hi")
    chunks = await of_type(client, PATH, "llm-output-chunk-added")
    assert await types_in(client) == ONE_TURN
    assert len(chunks) == 3
    assert "".join(chunk.payload["text"] for chunk in chunks) == done.payload["text"] == "word " * 20
    assert model.paths == ["/v1/chat/completions"]


async def test_the_responses_api_streams_into_the_same_events(agent, client, model):
    part = {"type": "output_text", "text": "Xin chào", "annotations": []}
    item = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [part]}
    response = {"id": "r", "object": "response", "created_at": 1, "model": "mock", "tools": []}
    response |= {"parallel_tool_calls": True, "tool_choice": "auto"}
    place = {"type": "response.output_text.delta", "item_id": "m", "output_index": 0, "content_index": 0}
    events = [
        {"type": "response.created", "response": response | {"status": "in_progress", "output": []}},
        place | {"delta": "Xin ", "logprobs": []},
        place | {"delta": "chào", "logprobs": []},
        {"type": "response.completed", "response": response | {"status": "completed", "output": [item]}},
    ]
    events = [event | {"sequence_number": number} for number, event in enumerate(events)]
    TypeAdapter(list[ResponseStreamEvent]).validate_python(events)
    model.script = [sse(*events), sse(*events), sse(*events[:2])]
    async with agent(use_responses_api=True):
        assert (await ask(client, "Hi")).payload["text"] == "Xin chào"
        chunks = await of_type(client, PATH, "llm-output-chunk-added")
        await ask(client, "Again")
        assert "middle of its answer" in (await ask(client, "More", "llm-request-failed")).payload["error"]
    assert [chunk.payload["text"] for chunk in chunks] == ["Xin ", "chào"]
    assert set(model.paths) == {"/v1/responses"}
    assert [item["role"] for item in model.requests[1]["input"]] == ["system", "user", "assistant", "user"]


async def test_newer_input_cancels_and_restarts_without_the_canceled_text(agent, client, model):
    model.script = [stalled("abandoned"), "Both.", "Yes."]
    async with agent():
        await ask(client, "First", "llm-output-chunk-added")
        await ask(client, "Second")
        await ask(client, "Third")
    assert (await types_in(client))[:6] == [
        *ONE_TURN[:2],
        "llm-input-added",
        "llm-request-canceled",
        *ONE_TURN[1:],
    ]
    assert turns(model.requests[2]) == [
        ("user", "First\n\nSecond"),
        ("assistant", "Both."),
        ("user", "Third"),
    ]


async def test_input_that_piled_up_costs_one_call(agent, client, model):
    for number in range(5):
        last = await say(client, f"Note {number}")
    async with agent():
        await next_after(client, last, "llm-request-completed")
    assert [turns(request) for request in model.requests] == [
        [("user", "\n\n".join(f"Note {n}" for n in range(5)))]
    ]


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (failure(401, "Bad key test-key"), "refused the key"),
        ("", "empty"),
        (sse(delta("Half")), "middle of its answer"),
        (raw({"content": "```python\nprint(1)\n```"}, "length"), "cut off"),
        (raw({"content": "Half"}, "content_filter"), "filter"),
        (raw({"refusal": "I cannot help."}), "I cannot help"),
        (calls("query_revenue", month="2026-12"), "only through Python blocks"),
        ('{"name": "query_revenue", "arguments": {"month": "2026-12"}}', "only through Python blocks"),
        ("Let me look. <tool_call>query_revenue</tool_call>", "only through Python blocks"),
    ],
)
async def test_a_failure_ends_the_request_and_the_next_input_is_answered(agent, client, model, reply, reason):
    model.script = [reply, "Fine."]
    async with agent():
        error = (await ask(client, "One", "llm-request-failed")).payload["error"]
        await ask(client, "Two")
    assert reason in error and "test-key" not in error
    assert [turns(request) for request in model.requests[1:]] == [[("user", "One\n\nTwo")]]


@pytest.mark.parametrize("answer", ['{"name": "Mai"}', fenced('call = {"name": "a", "arguments": {}}')])
async def test_json_or_code_that_only_resembles_a_tool_call_is_an_answer(agent, client, model, answer):
    model.script = [answer]
    async with agent():
        assert (await ask(client, "Go")).payload["text"] == answer


async def test_an_endless_answer_is_ended(agent, client, model):
    model.script = [sse(*[delta("x" * 60_000)] * 3)]
    async with agent():
        assert "100,000 characters" in (await ask(client, "Go", "llm-request-failed")).payload["error"]


async def test_a_request_that_was_cut_off_runs_again_and_a_long_answer_trips_no_guard(agent, client, model):
    model.script = [stalled("cut"), stalled("cut"), "word " * 8 * (MAX_REPEATS + 10)]
    last = await say(client, "Hi")
    for _ in range(2):
        async with agent():
            last = await next_after(client, last, "llm-output-chunk-added")
    async with agent():
        await next_after(client, last, "llm-request-completed")
    assert [turns(request) for request in model.requests] == [[("user", "Hi")]] * 3
    assert "stream-paused" not in await types_in(client)


async def test_a_restart_that_lost_its_progress_repeats_no_finished_request(
    agent, client, workshop, model, monkeypatch
):
    async def forget(*arguments):
        pass

    monkeypatch.setattr(workshop.client, "save_progress", forget)
    async with agent():
        await ask(client, "One")
    async with agent():
        await ask(client, "Two")
    assert await types_in(client) == ONE_TURN * 2
    assert len(model.requests) == 2


async def test_two_runners_ask_the_model_once(agent, client, workshop_of, model):
    await add(client, "marker")
    async with agent() as one, agent(workshop_of()) as other:
        await settle(one, client), await settle(other, client)
        for number in range(5):
            await ask(client, f"Question {number}")
        await settle(one, client), await settle(other, client)
    assert [kind for kind in await types_in(client) if kind != "marker"] == ONE_TURN * 5
    assert len(model.requests) == 5


async def test_a_runner_takes_over_from_one_that_fell_silent(agent, client, workshop_of, model, monkeypatch):
    monkeypatch.setattr("lib.events.agent.TAKEOVER_SECONDS", 2)
    model.script = [stalled("cut"), "Whole."]
    async with agent() as one, agent(workshop_of()) as other:
        await settle(one, client), await settle(other, client)
        assert (await ask(client, "Hi")).payload["text"] == "Whole."
    assert "took over" in (await of_type(client, PATH, "llm-request-canceled"))[0].payload["reason"]


async def test_the_prompt_names_the_path_the_ways_to_act_and_added_tools(agent, client, model):
    async with agent():
        await add(
            client, "codemode-tool-added", name="shout", code="async def shout(text: str) -> str:\n 'Loud.'"
        )
        await ask(client, "Hi")
    prompt = model.requests[0]["messages"][0]["content"]
    for wanted in (
        PATH,
        "ctx.streams.read",
        "ctx.streams.append",
        "another agent",
        "shout(self, text: str)",
        "Loud.",
    ):
        assert wanted in prompt


async def test_a_credential_in_the_input_does_not_reach_the_model(agent, client, model, headers_of):
    token = headers_of("analyst_duc")["Authorization"].split()[1]
    async with agent():
        await ask(client, f"My token is {token}")
    assert token not in json.dumps(model.requests)


async def test_input_without_content_is_reported_and_not_sent(agent, client, model):
    async with agent():
        error = await next_after(client, await add(client, "llm-input-added", text="Hi"), "error-occurred")
    assert '"content"' in error.payload["error"]
    assert model.requests == []


async def test_another_users_events_never_reach_the_model(agent, workshop_of, client_of, model):
    duc, mai = workshop_of("analyst_duc", "public"), client_of("analyst_mai", "public")
    async with agent(duc):
        await say(mai, "from mai")
        await add(mai, "codemode-result-added", success=True, output="from mai")
        await add(mai, "codemode-tool-added", name="tool", code="async def tool():\n 'from mai'")
        await ask(duc.client, "Hi")
    assert len(model.requests) == 1
    assert "from mai" not in json.dumps(model.requests)


async def test_the_results_of_all_blocks_are_the_next_input(agent, codemode, client, model):
    model.script = [f"{fenced('print(6 * 7)')}\nand\n{fenced('1 / 0')}", "Done."]
    async with agent(), codemode():
        await next_after(client, await ask(client, "Go"), "llm-request-completed")
    role, results = turns(model.requests[1])[-1]
    assert (role, len(model.requests)) == ("user", 2)
    assert "42" in results and "ZeroDivisionError" in results


async def test_an_agent_and_codemode_that_answer_each_other_are_paused(agent, codemode, client, model):
    model.script = [fenced("print(1)")]
    async with agent(), codemode():
        await ask(client, "Go", "stream-paused")
        assert len(model.requests) == MAX_CHAIN // 4
        model.script = ["Stopped."]
        await add(client, "stream-resumed", end_loop=True)
        assert (await ask(client, "Stop")).payload["text"] == "Stopped."


async def test_two_agents_that_message_each_other_are_paused(agent, codemode, client, model):
    def reply(body):
        other = "../bob" if f"path is {PATH}" in body["messages"][0]["content"] else "../alice"
        news = {"type": "llm-input-added", "payload": {"content": "Your turn"}}
        is_turn = "Your turn" in body["messages"][-1]["content"]
        return fenced(f"await ctx.streams.append({news}, {other!r})") if is_turn else "Sent."

    model.script = [reply]
    async with agent(), codemode():
        position = await client.position()
        await say(client, "Your turn")
        async with asyncio.timeout(PATIENCE), aclosing(client.feed("/agents/*", position)) as events:
            while (paused := await anext(events)).type != "stream-paused":
                pass
    assert "chain" in paused.payload["reason"]


async def test_the_model_is_told_when_old_messages_are_left_out(agent, client, model):
    async with agent():
        for letter in "abc":
            await ask(client, letter * 90_000)
    assert [text[0] for role, text in turns(model.requests[2]) if role == "user"] == ["b", "c"]
    assert ["left out" in request["messages"][0]["content"] for request in model.requests] == [
        False,
        False,
        True,
    ]


async def test_the_prompt_names_the_users_own_mcp_tools(agent, workshop_of, model):
    for user_id in ("analyst_duc", "viewer_nam"):
        workshop = workshop_of(user_id)
        async with agent(workshop):
            await ask(workshop.client, "Hi")
    duc, nam = (request["messages"][0]["content"] for request in model.requests)
    assert "- query_revenue: " in duc and '"month"' in duc
    assert "- list_products: " in nam and "query_revenue" not in nam
