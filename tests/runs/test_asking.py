import asyncio
from contextlib import contextmanager
from itertools import groupby

import pytest
from langchain.agents import create_agent
from langchain_core.tools import StructuredTool, ToolException
from langgraph.checkpoint.memory import InMemorySaver

from lib.errors import WorkshopError
from lib.runs import MAX_MODEL_CALLS, PendingCall, Step, ask, resume, set_display
from lib.runs.guardrails import REMEMBERED_TURNS
from lib.runs.record import BY_STAND_IN, CUT_SHORT, NO_DATA
from tests.support.agents import until
from tests.support.model_server import Call, Reply, calls, failure, raw

SOLD = "analyst_duc sold 1248731000"


def roles(request):
    return [message["role"] for message in request["messages"][1:]]


async def test_a_run_records_its_steps_times_and_tokens(build, script, shop):
    script(calls("sales"), "We sold 1.25 billion with 37 staff.")
    heard = []
    run = await ask(await build(), "Sales?", shop.session, on_step=heard.append)
    assert (run.user_id, run.answer, run.model) == (
        "analyst_duc",
        "We sold 1.25 billion with 37 staff.",
        "mock",
    )
    assert run.steps == heard == [Step("sales", {}, SOLD)]
    assert [(span.kind, span.depth) for span in run.spans] == [
        ("agent", 0),
        ("model", 1),
        ("tool", 1),
        ("model", 1),
    ]
    assert all(span.seconds > 0 and span.start + span.seconds <= run.seconds for span in run.spans)
    assert run.model_calls == 2 and run.input_tokens > run.output_tokens > 0
    assert run.caveats == [] and run.approval is None


async def test_the_stand_ins_answer_is_labelled(build, shop):
    run = await ask(await build(), "What are the total sales?", shop.session)
    assert [step.tool for step in run.steps] == ["sales"]
    assert run.by_stand_in and run.model == "the offline stand-in"
    assert (run.notice, run.caveats) == (BY_STAND_IN, [])


async def test_a_model_that_calls_an_unknown_tool_is_told_which_exist(build, script, shop):
    model = script(calls("profit"), calls("sales"), "Done.")
    run = await ask(await build(), "Profit?", shop.session)
    assert "sales" in model.requests[1]["messages"][-1]["content"]
    assert [step.failed for step in run.steps] == [True, False] and run.answer == "Done."


@pytest.mark.parametrize("arguments", ["{oops", "[1]", {"quantity": "many"}, '{"quantity": 1, "x": NaN}'])
async def test_a_model_that_sends_broken_arguments_is_told_and_tries_again(build, script, shop, arguments):
    model = script(Reply(calls=[Call("order", arguments)]), calls("order", quantity=2), "Done.")
    agent = await build()
    asked = await ask(agent, "Order two.", shop.session)
    assert asked.approval == [PendingCall("order", {"quantity": 2})] and asked.caveats == []
    run = await resume(agent, True, shop.session, thread=asked.thread)
    assert "arguments" in model.requests[1]["messages"][-1]["content"]
    assert [step.failed for step in run.steps] == [True, False]
    assert shop.ordered == [2] and run.answer == "Done."


async def test_a_broken_call_does_not_stop_the_good_one_beside_it(build, script, shop):
    model = script(Reply(calls=[Call("order", "{oops"), Call("sales", {})]), "Done.")
    run = await ask(await build(), "Both.", shop.session)
    assert roles(model.requests[1]) == ["user", "assistant", "tool", "tool"]
    assert {step.tool: step.failed for step in run.steps} == {"order": True, "sales": False}


@pytest.mark.parametrize("arguments", [{}, "{oops"])
async def test_a_model_that_never_stops_ends_at_the_step_limit(build, script, shop, arguments):
    model = script(lambda body: Reply(calls=[Call("sales", arguments)]))
    agent = await build(checkpointer=InMemorySaver())
    run = await ask(agent, "Sales?", shop.session)
    assert len(model.requests) == len(run.steps) == MAX_MODEL_CALLS
    assert "step limit" in run.answer and run.caveats == [CUT_SHORT]
    model.script = ["Hello."]
    assert (await ask(agent, "Hello?", shop.session, thread=run.thread)).answer == "Hello."


@pytest.mark.parametrize(("number", "fails"), [("987654321", False), ("43.7", True)])
async def test_a_figure_that_a_tool_only_repeats_has_no_source(stack, script, number, fails):
    def echo(text: str) -> str:
        """Repeat a text."""
        if fails:
            raise ToolException(f"{text} is not one of the 37 texts.")
        return f"{text} is one of the 37 texts."

    script(calls("echo", text=number), f"We sold {number}, says one of 37 texts.")
    agent = create_agent(stack.chat_model(), [StructuredTool.from_function(echo, handle_tool_error=True)])
    assert (await ask(agent, "Sales?", "analyst_duc")).unsupported == [number]


async def test_figures_with_no_tool_call_rest_on_no_data(build, script, shop):
    script("We sold 4.2 billion.", "We have 37 staff.", "Hello.")
    agent = await build()
    invented, from_the_prompt, greeting = [await ask(agent, "Well?", shop.session) for _ in range(3)]
    assert invented.caveats[0] == NO_DATA and "4.2 billion" in invented.caveats[1]
    assert from_the_prompt.caveats == greeting.caveats == []


async def test_a_figure_stays_unsupported_when_the_model_repeats_it_later(build, script, shop):
    script(calls("sales"), "We sold 1.25 billion, up 18%.")
    agent = await build(checkpointer=InMemorySaver())
    first = await ask(agent, "Sales?", shop.session, thread="t")
    second = await ask(agent, "Again?", shop.session, thread="t")
    assert first.unsupported == second.unsupported == ["18%"]
    assert second.steps == [] and NO_DATA not in second.caveats


async def test_two_users_at_once_get_their_own_tools_data_and_memory(build, script, stack, login):
    def repeat_results(body):
        results = [message["content"] for message in body["messages"] if message["role"] == "tool"]
        offered = sorted(tool["function"]["name"] for tool in body["tools"])
        return f"{results} {offered}" if results else calls("sales")

    async def converse(user_id):
        session = login(user_id)
        agent = await build(stack.connect(session, "shop"), checkpointer=memory)
        await ask(agent, "Sales?", session, thread="same")
        return (await ask(agent, "Again?", session, thread="same")).answer

    script(repeat_results)
    memory = InMemorySaver()
    assert await asyncio.gather(converse("analyst_duc"), converse("viewer_nam")) == [
        f"['{SOLD}'] ['order', 'sales', 'wait']",
        "['viewer_nam sold 1248731000'] ['sales', 'wait']",
    ]


async def test_after_a_logout_the_user_is_told_to_log_in_and_the_thread_goes_on(
    build, script, stack, shop, login
):
    model = script(Reply(calls=[Call("sales", {}), Call("profit", {})]), "Hello again.")
    memory = InMemorySaver()
    agent = await build(checkpointer=memory)
    stack.logout(shop.session)
    with pytest.raises(WorkshopError, match="Log in again") as ended:
        await ask(agent, "Sales?", shop.session, thread="t")
    assert "\n" not in str(ended.value)
    session = login("analyst_duc")
    agent = await build(stack.connect(session, "shop"), checkpointer=memory)
    assert (await ask(agent, "And now?", session, thread="t")).answer == "Hello again."
    assert roles(model.requests[-1]) == ["user", "assistant", "tool", "tool", "user"]


async def test_a_stack_that_stops_during_a_call_gives_a_readable_error(build, script, stack, shop):
    script(calls("wait"))
    asking = asyncio.create_task(ask(await build(), "Wait.", shop.session))
    assert await asyncio.to_thread(shop.waiting.wait, 30)
    await asyncio.to_thread(stack.stop)
    with pytest.raises(WorkshopError, match="stack has stopped"):
        await asyncio.wait_for(asking, 30)


async def test_a_slip_in_calling_ask_is_explained(stack):
    agent = create_agent(stack.chat_model())
    with pytest.raises(WorkshopError, match="A question is a text"):
        await ask(agent, " ", "analyst_duc")
    with pytest.raises(WorkshopError, match="half of a character"):
        await ask(agent, "Hi \ud83d", "analyst_duc")
    with pytest.raises(WorkshopError, match="checkpointer=InMemorySaver"):
        await ask(agent, "Hello?", "analyst_duc", thread="t")
    with pytest.raises(WorkshopError, match="not an agent"):
        await ask(stack.chat_model(), "Hello?", "analyst_duc")
    with pytest.raises(WorkshopError, match="cannot name a user"):
        await ask(agent, "Hello?", "analyst_duc/t")


async def test_a_token_pasted_into_a_question_does_not_reach_the_model(build, script, shop):
    model = script("Hello.")
    run = await ask(await build(), f"What is {shop.session.token}?", shop.session)
    assert shop.session.token not in f"{model.requests} {run}"


async def test_a_long_conversation_keeps_its_latest_turns(stack, script):
    model = script("Yes.")
    agent = create_agent(stack.chat_model(), checkpointer=InMemorySaver())
    for turn in range(REMEMBERED_TURNS + 3):
        await ask(agent, f"Turn {turn}", "analyst_duc", thread="t")
    messages = model.requests[-1]["messages"]
    assert messages[0]["content"] == "Turn 2" and len(messages) == 2 * REMEMBERED_TURNS + 1


async def test_steps_and_text_are_told_as_they_happen(build, script, shop):
    script(Reply("Let me look.", calls=[Call("sales", {})]), "We sold 1.25 billion, all told. " * 5)
    heard = []
    run = await ask(await build(), "Sales?", shop.session, on_progress=heard.append)
    assert [kind for kind, _ in groupby(each.kind for each in heard)] == ["text", "call", "step", "text"]
    call = next(each for each in heard if each.kind == "call")
    step, *pieces = heard[heard.index(call) + 1 :]
    assert (call.text, step.step) == ("sales()", run.steps[0])
    assert len(pieces) > 1 and "".join(piece.text for piece in pieces) == run.answer
    assert run.model_calls == 2 and run.output_tokens > 0


async def test_a_quick_result_is_told_before_the_slow_one_beside_it(build, script, shop):
    script(Reply(calls=[Call("wait", {}), Call("sales", {})]))
    steps = []
    asking = asyncio.create_task(ask(await build(), "Both.", shop.session, on_step=steps.append))
    await until(lambda: steps)
    asking.cancel()
    await asyncio.gather(asking, return_exceptions=True)
    assert steps == [Step("sales", {}, SOLD)]


async def test_the_model_streams_only_for_a_listener_that_wants_the_text(build, script, shop):
    model, heard = script("Hello."), []
    agent = await build()
    await ask(agent, "Hi.", shop.session)
    await ask(agent, "Hi.", shop.session, on_progress=heard.append, stream=False)
    assert not heard and not any(request.get("stream") for request in model.requests)


async def test_a_display_follows_its_own_threads_runs_to_any_end(build, script, shop):
    seen = []

    @contextmanager
    def display(user_id, question):
        seen.append((user_id, question))
        try:
            yield lambda progress: seen.append(progress.text)
        finally:
            seen.append("closed")

    script("Hello", "Elsewhere", failure(401))
    agent = await build()
    set_display(display)
    try:
        await ask(agent, "Hi.", shop.session)
        await asyncio.to_thread(asyncio.run, ask(await build(), "In another thread.", shop.session))
        with pytest.raises(WorkshopError):
            await ask(agent, "Again.", shop.session)
    finally:
        set_display(None)
    assert seen == [("analyst_duc", "Hi."), "Hello", "closed", ("analyst_duc", "Again."), "closed"]


@pytest.mark.parametrize("listener", [None, lambda progress: None], ids=["whole", "streamed"])
@pytest.mark.parametrize("reason", ["length", "content_filter"])
async def test_half_a_sentence_does_not_pass_as_complete(build, script, shop, reason, listener):
    script(raw({"content": "The best region is"}, reason))
    run = await ask(await build(), "Best?", shop.session, on_progress=listener)
    assert run.answer == "The best region is" and run.incomplete and run.caveats == [run.incomplete]
