"""What keeps a conversation going when a model misbehaves, and ends it when the model will not."""

from collections.abc import Awaitable, Callable, Sequence
from itertools import takewhile
from typing import Any
from uuid import uuid4

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage

MAX_MODEL_CALLS = 15
REMEMBERED_TURNS = 20
STEP_LIMIT = "I reached the step limit with no answer. Ask for one thing at a time, or try another model."
NO_RESULT = "No result: the run ended before this call was made, or before it returned."


class Guardrails(AgentMiddleware[Any, Any]):
    """It wraps the model call, so it adds no node to the graph."""

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any] | AIMessage:
        if out_of_steps(request.messages):
            return AIMessage(STEP_LIMIT)
        return _mend(handler(request.override(messages=with_every_call_answered(request.messages))))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any] | AIMessage:
        if out_of_steps(request.messages):
            return AIMessage(STEP_LIMIT)
        return _mend(await handler(request.override(messages=with_every_call_answered(request.messages))))


def this_turn(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """What came after the user last spoke."""
    return list(takewhile(lambda message: not isinstance(message, HumanMessage), reversed(messages)))[::-1]


def last_turns(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """The end of a conversation, which would otherwise outgrow the model's context."""
    starts = [index for index, message in enumerate(messages) if isinstance(message, HumanMessage)]
    return list(messages[starts[-REMEMBERED_TURNS] :] if len(starts) > REMEMBERED_TURNS else messages)


def out_of_steps(messages: Sequence[AnyMessage]) -> bool:
    """The step limit: the model has had its last call, its tools have answered, and it is due again."""
    model_calls = sum(isinstance(message, AIMessage) for message in this_turn(messages))
    return model_calls >= MAX_MODEL_CALLS and isinstance(messages[-1], ToolMessage)


def with_every_call_answered(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """A logout or an interrupted cell can leave a tool call with no result, and endpoints refuse that."""
    complete: list[AnyMessage] = []
    waiting: dict[str | None, ToolCall] = {}
    for message in messages:
        if isinstance(message, ToolMessage):
            waiting.pop(message.tool_call_id, None)
        else:
            complete += [_failure(call, NO_RESULT) for call in waiting.values()]
            waiting = {call["id"]: call for call in getattr(message, "tool_calls", [])}
        complete.append(message)
    return complete + [_failure(call, NO_RESULT) for call in waiting.values()]


def with_broken_calls_answered(reply: BaseMessage) -> list[BaseMessage]:
    """Make each call with unreadable arguments a failed call. As it is, the graph takes it for an answer."""
    if not isinstance(reply, AIMessage) or not reply.invalid_tool_calls:
        return [reply]
    calls, failures = list(reply.tool_calls), []
    for broken in reply.invalid_tool_calls:
        calls.append(ToolCall(name=broken["name"] or "unnamed", args={}, id=broken["id"] or uuid4().hex))
        reason = (
            f"The arguments were not a JSON object: {broken['args']!s:.200}\nCorrect them and call again."
        )
        failures.append(_failure(calls[-1], reason))
    return [reply.model_copy(update={"tool_calls": calls, "invalid_tool_calls": []}), *failures]


def _mend(response: ModelResponse[Any]) -> ModelResponse[Any]:
    messages = [message for reply in response.result for message in with_broken_calls_answered(reply)]
    return ModelResponse(messages, response.structured_response)


def _failure(call: ToolCall, reason: str) -> ToolMessage:
    return ToolMessage(reason, name=call["name"], tool_call_id=call["id"], status="error")
