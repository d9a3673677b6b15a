"""What the checks share: calling an answer, temporary users and services, and a scripted model."""

import inspect
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import httpx2
from argon2 import PasswordHasher
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool, ToolException
from langgraph.graph import StateGraph
from pydantic import Field, ValidationError

from lib.classroom.exercises import NotYet
from lib.classroom.lending import Port
from lib.errors import field_faults
from lib.identity import AGENT_SCOPE, AuditEntry, SessionToken
from lib.identity.resources import Resource
from lib.stack import ANALYTICS, Stack
from lib.web.loopback import client_options

# A temporary user's password is 256 random bits, so a slow hash would add nothing but waiting.
_QUICK_HASHER = PasswordHasher(time_cost=1, memory_cost=8, parallelism=1)


def expect(holds: object, otherwise: str) -> None:
    """Refuse the answer with this message, unless `holds` is true."""
    if not holds:
        raise NotYet(otherwise)


def expect_graph(graph: Any) -> Any:
    """Refuse anything but a compiled graph."""
    expect(not isinstance(graph, StateGraph), "That is the builder. Return `builder.compile()`.")
    expect(hasattr(graph, "get_state"), f"Return a compiled graph, not a {type(graph).__name__}.")
    return graph


async def result_of(answer: Callable[..., Any], *arguments: object) -> Any:
    """Call a student's function, whether they wrote `def` or `async def`."""
    result = answer(*arguments)
    if inspect.isawaitable(result):
        result = await result
    if inspect.iscoroutine(result):
        result.close()
        raise NotYet("Your function returns a coroutine. Put `await` before the call that it returns.")
    return result


def tool_calls(stack: Stack, after: int) -> list[AuditEntry]:
    """The calls that a server let through since the audit log's bookmark."""
    return [
        entry for entry in stack.audit.entries(after=after, allowed=True) if entry.action.startswith("call ")
    ]


def was_issued(stack: Stack, user: SessionToken, scope: str) -> bool:
    """Whether any token with this scope has been made for the user."""
    entries = stack.audit.entries(user_id=user.user_id, allowed=True)
    return any(entry.action == "derive token" and scope in entry.reason for entry in entries)


@contextmanager
def temporary_user(
    stack: Stack, scopes: str, on: str = ANALYTICS, agent: str | None = None
) -> Iterator[SessionToken]:
    """A user who has just these grants, and exists only inside the block."""
    user_id, password = f"checker-{secrets.token_hex(4)}", secrets.token_hex()
    grants = {on: scopes, **({agent: AGENT_SCOPE} if agent else {})}
    stack.provider.store_user(user_id, _QUICK_HASHER.hash(password), user_id, [])
    try:
        for target, granted in grants.items():
            stack.grants.grant(user_id, target, granted)
        yield stack.login(user_id, password)
    finally:
        for target in grants:
            stack.grants.withdraw(user_id, target)
        stack.provider.remove_user(user_id)


@contextmanager
def temporary_service(
    stack: Stack, kind: Literal["mcp", "agent"] = "mcp", servers: Sequence[str] = ()
) -> Iterator[tuple[Port, Resource]]:
    """A port with no app yet, and its registration with the issuer. Both exist only inside the block."""
    name = f"trial-{secrets.token_hex(4)}"
    with Port() as port:
        url = f"{port.url}/mcp" if kind == "mcp" else port.url
        service = stack.resources.register(name, url, kind=kind, servers=servers)
        try:
            yield port, service
        finally:
            stack.resources.remove(name)


def http_client(url: str, token: str | None = None) -> httpx2.AsyncClient:
    """A client for a student's server, with this bearer."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx2.AsyncClient(headers=headers, timeout=None, **client_options(url))


def tool_call(tool: str, /, **arguments: object) -> ToolCall:
    return ToolCall(type="tool_call", id=secrets.token_hex(4), name=tool, args=arguments)


async def use_tool(tool: BaseTool, /, **arguments: object) -> ToolMessage:
    """Call a student's tool as an agent would, and return what the model would read."""
    call = tool_call(tool.name, **arguments)
    try:
        message: ToolMessage = await tool.ainvoke(call)
    except ValidationError as error:
        return ToolMessage(field_faults(error), tool_call_id=call["id"], status="error")
    except ToolException:
        raise NotYet("A `ToolException` would end the agent's run. Set `handle_tool_error=True`.") from None
    except (OSError, UnicodeError, KeyError) as error:
        raise NotYet(
            f"Called with `{arguments}`, the tool raised {type(error).__name__}, which would end the "
            "agent's run. Raise a `ToolException` that tells the model what is wrong."
        ) from None
    return message


class ScriptedModel(BaseChatModel):
    """A chat model whose replies come from a function. `offers` has the tools' names, for each call."""

    reply: Callable[..., AIMessage]
    offers: list[list[str]] = Field(default_factory=list)

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Runnable[Any, AIMessage]:
        return self.bind(offered=[tool.name for tool in tools])

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **options: Any
    ) -> ChatResult:
        self.offers.append(options.get("offered", []))
        return ChatResult(generations=[ChatGeneration(message=self.reply(messages))])


class PromptReader(BaseCallbackHandler):
    """Keeps the system prompt of each call to one model, which also shows that the model was used."""

    def __init__(self, model: BaseChatModel) -> None:
        self.prompts: list[str] = []
        model.callbacks = [self]

    def on_chat_model_start(self, serialized: Any, messages: Any, **details: Any) -> None:
        self.prompts.append(" ".join(message.text for message in messages[0] if message.type == "system"))
