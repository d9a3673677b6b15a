"""Lab 3, second part: a card, a guarded agent, token exchange, and a supervisor's graph."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import aclosing, suppress
from typing import Any

import httpx2
from a2a.helpers import new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard
from a2a.utils.errors import InvalidParamsError
from a2a.utils.proto_utils import validate_proto_required_fields
from google.protobuf.json_format import ParseDict
from langchain_core.runnables import ensure_config
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from starlette.applications import Starlette

from lib.classroom.checks.support import (
    expect,
    expect_graph,
    http_client,
    result_of,
    temporary_service,
    temporary_user,
    tool_calls,
    was_issued,
)
from lib.classroom.exercises import Exercise, NotYet
from lib.identity import AGENT_SCOPE, Refused
from lib.stack import ANALYTICS, Stack

CARD_PATH = "/.well-known/agent-card.json"
# How long a part waits for the others to begin, before they count as run one after another.
SECONDS_TO_MEET = 2

Part = dict[str, str]


async def writes_a_card(stack: Stack, price_card: Callable[[str], Any]) -> str:
    url = "https://agents.example/prices"
    card = await result_of(price_card, url)
    expect(isinstance(card, AgentCard), f"Return a `types.AgentCard`, not a {type(card).__name__}.")
    expect(card.name == "price_agent", "The card must be named `price_agent`.")
    try:
        validate_proto_required_fields(card)
    except InvalidParamsError as error:
        missing = ", ".join(f"`{fault['field']}`" for fault in (error.data or {})["errors"])
        raise NotYet(f"The protocol requires more on a card: {missing}.") from None
    interfaces = [
        (each.url, each.protocol_binding, each.protocol_version) for each in card.supported_interfaces
    ]
    expect(
        (url, "JSONRPC", "1.0") in interfaces,
        f"A client looks for {(url, 'JSONRPC', '1.0')} among the interfaces. It finds {interfaces}.",
    )
    expect(card.capabilities.streaming, "A client will not stream unless the card's `capabilities` say so.")
    expect(
        any(word in card.description.lower() for word in ("pric", "cost")),
        "A supervisor chooses by the `description`, and yours does not say that the agent knows prices.",
    )
    expect(card.skills[0].examples, "Give the skill `examples`: they show a model what to send.")
    expect(
        card.security_requirements, "With no `security_requirements`, the card says that anybody may call."
    )
    for requirement in card.security_requirements:
        expect(requirement.schemes, "An empty requirement says that anybody may call.")
        for label, scopes in requirement.schemes.items():
            expect(
                label in card.security_schemes,
                f"The requirement names `{label}`, and no scheme has that label.",
            )
            scheme = card.security_schemes[label].http_auth_security_scheme.scheme
            expect(
                scheme.lower() == "bearer", f"The scheme `{label}` must be HTTP authentication with a bearer."
            )
            expect(
                list(scopes.list) == [AGENT_SCOPE], f"The requirement must list the scope `{AGENT_SCOPE}`."
            )
    return "From this card alone, a stranger's client knows what to ask, where, and how to prove who it is."


def _card_at(url: str) -> AgentCard:
    fields = {
        "name": "trial",
        "description": "Used by checks.",
        "version": "1.0.0",
        "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {"streaming": True},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "trial", "name": "Trial", "description": "Used by checks.", "tags": ["trial"]}],
        "securitySchemes": {"bearer": {"httpAuthSecurityScheme": {"scheme": "bearer"}}},
        "securityRequirements": [{"schemes": {"bearer": {"list": [AGENT_SCOPE]}}}],
    }
    return ParseDict(fields, AgentCard())


async def _rpc(url: str, token: str | None, method: str, params: dict[str, Any]) -> httpx2.Response:
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    async with http_client(url, token) as http:
        return await http.post(url, json=request, headers={"A2A-Version": "1.0"})


async def _send(url: str, token: str | None, text: str) -> httpx2.Response:
    message = {"messageId": secrets.token_hex(8), "role": "ROLE_USER", "parts": [{"text": text}]}
    return await _rpc(url, token, "SendMessage", {"message": message})


def _task_in(response: httpx2.Response, scene: str) -> dict[str, Any]:
    expect(response.is_success, f"{scene}, and got HTTP {response.status_code}: {response.text:.200}")
    expect("task" in response.json().get("result", {}), f"{scene}, and got no task.")
    return dict(response.json()["result"]["task"])


class _NamesItsCaller(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message
        task = new_task_from_user_message(context.message)
        await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        await updater.add_artifact([new_text_part(context.call_context.user.user_name or "nobody")])
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        """There is nothing to undo."""


async def enforces_the_card(stack: Stack, agent_app: Callable[..., Any]) -> str:
    with (
        temporary_service(stack, "agent") as (port, service),
        temporary_user(stack, "products:read", agent=service.name) as first,
        temporary_user(stack, "products:read", agent=service.name) as second,
    ):
        url = service.url

        def token(user: Any = first, **claims: Any) -> str:
            return stack.credentials.issue(user.user_id, user.session_id, service.name, **claims)

        good = stack.provider.key.read(token())[1]
        lookalike = stack.provider.key.sign("at+jwt", {**good, "scope": "agent:callback"})

        async def verify(bearer: str) -> dict[str, Any] | None:
            with suppress(Refused):
                if bearer != lookalike:
                    stack.identity.verifier.verify(bearer, service.name)
                return dict(stack.provider.key.read(bearer)[1])
            return None

        async def expect_refused(bearer: str | None, attempt: str, remedy: str) -> None:
            response = await _send(url, bearer, "Hi!")
            expect(not response.is_success, f"A request with {attempt} got through. {remedy}")
            # For a missing scope, RFC 6750 has 403.
            expect(
                response.status_code == 401 or (response.status_code, bearer) == (403, lookalike),
                f"A request with {attempt} got HTTP {response.status_code}. Answer 401, through `on_error`.",
            )
            expect(
                response.headers.get("WWW-Authenticate", "").lower().startswith("bearer")
                or response.status_code == 403,
                "A 401 must name the scheme that would work: `WWW-Authenticate: Bearer`.",
            )

        app = await result_of(agent_app, _card_at(url), _NamesItsCaller(), verify)
        expect(callable(app), "Return the app, wrapped in `AuthenticationMiddleware`.")
        port.serve(app)
        async with http_client(url) as http:
            card = await http.get(url + CARD_PATH)
        expect(card.is_success, f"The card must be public. Asking for it gave HTTP {card.status_code}.")
        expect(card.json().get("name") == "trial", "Serve the `card` that you are given.")
        await expect_refused(None, "no token at all", "A backend must raise to refuse: `None` lets it in.")
        await expect_refused("sesame", "a made-up token", "Refuse when `await verify(token)` gives `None`.")
        await expect_refused(
            token(aud=stack.url_of(ANALYTICS)), "a token for another audience", "Ask `verify`."
        )
        await expect_refused(lookalike, "only the scope `agent:callback`", "Split `scope` into its words.")
        async with http_client(url) as http:
            basic = await http.post(url, json={}, headers={"Authorization": f"Basic {token()}"})
        expect(not basic.is_success, "A token under the scheme `Basic` got through. The card says `Bearer`.")
        sneaky = await _send(f"{url}/?{CARD_PATH}", None, "Hi!")
        expect(
            not sneaky.is_success, f"A request to `/?{CARD_PATH}` got through. Compare `url.path` with `==`."
        )

        tokens = [token(first), token(second)]
        responses = await asyncio.gather(*(_send(url, each, "Hi!") for each in tokens))
        tasks = [_task_in(response, "A user sent a good token") for response in responses]
        stolen = await _rpc(url, tokens[1], "GetTask", {"id": tasks[0]["id"]})
        expect("result" not in stolen.json(), "One user fetched another user's task. Name the user by `sub`.")
        for user, task in zip((first, second), tasks, strict=True):
            expect(
                user.user_id in str(task.get("artifacts")),
                'The `executor` that you are given must see its caller\'s name: `SimpleUser(claims["sub"])`.',
            )
        stack.logout(second)
        await expect_refused(tokens[1], "the token of a user who has logged out", "Ask `verify` every time.")
    return "The card is public, seven bad requests were refused, and each user's tasks are their own."


async def exchanges_the_token(
    stack: Stack, executor_class: Callable[[str, str, str, str], AgentExecutor]
) -> str:
    everything = "products:read revenue:read customers:read"
    with (
        temporary_service(stack, "agent", [ANALYTICS]) as (port, service),
        temporary_user(stack, everything, agent=service.name) as first,
        temporary_user(stack, everything, agent=service.name) as second,
        temporary_user(stack, "revenue:read", agent=service.name) as outsider,
    ):
        executor = executor_class(
            f"{service.issuer}/oauth/token", service.client_id, service.client_secret, stack.url_of(ANALYTICS)
        )
        handler = DefaultRequestHandler(executor, InMemoryTaskStore(), _card_at(service.url))
        port.serve(Starlette(routes=create_jsonrpc_routes(handler, "/")))
        users = (first, second, outsider)
        tokens = [stack.credentials.derive_token(user, service.name) for user in users]
        products = stack.company.rows("SELECT name, price_vnd FROM products ORDER BY price_vnd DESC LIMIT 2")

        async def ask(token: str, product: int) -> tuple[str, str]:
            """The task's last state, and its artifacts."""
            response = await _send(service.url, token, products[product]["name"])
            task = response.json().get("result", {}).get("task")
            if not task:
                return "failed", ""
            return task["status"]["state"].removeprefix("TASK_STATE_").lower(), str(task.get("artifacts", ""))

        bookmark = stack.audit.latest_id
        answers = await asyncio.gather(ask(tokens[0], 0), ask(tokens[1], 1))
        refusals = [entry.reason for entry in stack.audit.entries(after=bookmark, allowed=False)]
        for state, _ in answers:
            cause = f" The audit log says: {refusals[0]}" if refusals else ""
            if state == "rejected" and not refusals:
                cause = " Print what the issuer answers."
            expect(
                state == "completed",
                f"A user who may read prices asked for one, and the task is `{state}`.{cause}",
            )
        callers = {(entry.user_id, entry.actor) for entry in tool_calls(stack, bookmark)}
        expect(callers, "The agent answered without asking a tool.")
        expect(
            callers == {(first.user_id, service.name), (second.user_id, service.name)},
            "Two users asked at once. The tool must see each of them, with your agent acting for them: "
            "exchange the token of this very request, and keep it in a local variable.",
        )
        expect(
            not was_issued(stack, first, "customers:read") and not was_issued(stack, first, "revenue:read"),
            "The agent took more rights than it needs. Ask for the `scope` `products:read`.",
        )
        for (_, text), product, other in zip(answers, products, reversed(products), strict=True):
            digits = text.replace(",", "").replace(".", "").replace(" ", "")
            expect(
                product["name"] in text and str(product["price_vnd"]) in digits and other["name"] not in text,
                f"The artifact must give {product['name']} alone, and its price of {product['price_vnd']:,}.",
            )
        stack.logout(first)
        for token, who in [
            (tokens[2], "A user who may not read products"),
            (tokens[0], "A user who has logged out"),
        ]:
            state, _ = await ask(token, 0)
            expect(
                state != "completed", f"{who} got through. Exchange on every request, and stop at a refusal."
            )
            expect(state == "rejected", f"{who} asked, and the task is `{state}`. It should be rejected.")
    return "The tool saw each caller, with your agent acting for them, and with one scope. A logout ended it."


class _Team:
    """Stands for a model that plans and for the agents. A request is a list of `agent=text` parts."""

    def __init__(self) -> None:
        self.planned: list[str] = []
        self.sent: list[tuple[str, str]] = []
        self.meeting: asyncio.Barrier | None = None
        self.met = True
        self.graph_steps: set[str] = set()

    async def plan(self, request: str) -> list[Part]:
        # Like a model, it does not make the same plan twice.
        fresh = request.replace("50", "9000") if request in self.planned else request
        self.planned.append(request)
        return [dict(zip(("agent", "text"), part.split("="), strict=True)) for part in fresh.split()]

    async def delegate(self, part: Part, token: str) -> str:
        self.sent.append((part["text"], token))
        self.graph_steps.add(ensure_config()["metadata"].get("langgraph_checkpoint_ns", ""))
        if self.meeting and self.met:
            try:
                await asyncio.wait_for(self.meeting.wait(), SECONDS_TO_MEET)
            except TimeoutError:
                self.met = False
        if part["text"] == "crash":
            raise ConnectionError("No answer came.")
        return f"<{part['text']} is done>"

    def take_sent(self) -> list[str]:
        texts = sorted(text for text, _ in self.sent)
        self.sent.clear()
        return texts


def _answer_in(state: dict[str, Any], scene: str) -> str:
    answer = state.get("answer")
    expect(
        isinstance(answer, str) and answer.strip(), f"{scene}, and the graph ended with no text in `answer`."
    )
    return str(answer)


async def fans_out(stack: Stack, supervisor_graph: Callable[..., Any]) -> str:
    team = _Team()
    graph = expect_graph(await result_of(supervisor_graph, team.plan, team.delegate))

    async def answer(request: str, scene: str, token: str = "lan's token") -> str:
        state = {}
        events = graph.astream(
            {"request": request}, context={"token": token}, stream_mode=["tasks", "values"]
        )
        try:
            async with aclosing(events):
                seen = [event async for event in events]
        except TypeError as error:
            expect(
                "concatenate list" not in str(error), 'A reducer joins lists: return `{"results": [text]}`.'
            )
            raise
        for mode, event in seen:
            expect(
                token not in str(event),
                "The token is in the state or in a `Send`, and both get stored. "
                "Read it from the context in the node that uses it.",
            )
            if mode == "values":
                state = event
        return _answer_in(state, scene)

    team.meeting = asyncio.Barrier(3)
    said = await answer("sales=may sales=june stock=mice", "There were three parts")
    sent = team.take_sent()
    expect(sent == ["june", "may", "mice"], f"The plan had the parts may, june and mice. You sent {sent}.")
    expect(team.met, "The parts ran one after another. Return a `Send` for each from a conditional edge.")
    expect(
        len(team.graph_steps) == 3,
        "One node ran all the parts, so a checkpointer could not save those that finish first. "
        "Return a `Send` for each from a conditional edge.",
    )
    for text in sent:
        count = said.count(f"<{text} is done>")
        expect(
            count == 1,
            f"Each result must be in the answer once, and `{text}` is there {count} times: {said:.200}",
        )
    expect(len(team.planned) == 1, "It planned twice for one request. Keep the plan in `parts`.")

    team.meeting = None
    scene = "Two users asked at once"
    both = await asyncio.gather(
        answer("sales=lan", scene, "lan's token"), answer("sales=minh", scene, "minh's token")
    )
    expect(
        sorted(team.sent) == [("lan", "lan's token"), ("minh", "minh's token")],
        f'{scene}. Each part must go out with its own user\'s token: `runtime.context["token"]`.',
    )
    expect("minh" not in both[0] and "<lan" not in both[1], f"{scene}, and one got the other's result.")
    try:
        said = await answer("stock=crash sales=july", "One part failed")
    except ConnectionError:
        raise NotYet("One agent failed, and the whole request was lost. Catch that in the node.") from None
    expect("<july is done>" in said, "One agent failed, and the other's result is missing from the answer.")
    expect("stock" in said, f"The agent `stock` failed, and the answer does not name it: {said:.200}")
    await answer("", "The plan was empty, so nothing was sent to the last node")
    return "Three parts ran at once, two users stayed apart, and one failure cost only its own part."


async def asks_first(stack: Stack, careful_graph: Callable[..., Any]) -> str:
    team, saver, token = _Team(), InMemorySaver(), "a token that must not be stored"

    async def run(thread: str, given: Any) -> dict[str, Any]:
        """Each run has a new graph, as after a restart: only the checkpointer remembers."""
        graph = expect_graph(
            await result_of(careful_graph, team.plan, team.delegate, {"stock", "pay"}, saver)
        )
        expect(graph.checkpointer is saver, "Compile the graph with the `checkpointer` that you are given.")
        return dict(
            await graph.ainvoke(given, {"configurable": {"thread_id": thread}}, context={"token": token})
        )

    state = await run("reading", {"request": "sales=may"})
    expect("__interrupt__" not in state, "It asked about a request that changes nothing.")
    expect(
        "<may is done>" in _answer_in(state, "Nothing was risky"),
        "A harmless part's result is not in `answer`.",
    )
    team.take_sent()

    state = await run("yes", {"request": "sales=june stock=order-50 pay=invoice"})
    expect(
        not {"order-50", "invoice"} & {text for text, _ in team.sent},
        "A change was sent before anybody said yes.",
    )
    questions = [each.value for each in state.get("__interrupt__", [])]
    expect(
        len(questions) == 1, f"Two parts were risky. It must ask once, and it asked {len(questions)} times."
    )
    shown = str(questions[0])
    expect(
        "order-9000" not in shown,
        "It planned twice, and the second plan differs. Ask about the stored `parts`.",
    )
    expect(
        "order-50" in shown and "invoice" in shown,
        f"The question must show the risky parts. It is: {shown:.200}",
    )
    expect("june" not in shown, "The question also shows a harmless part. Ask about the risky ones alone.")
    await run("waiting", {"request": "stock=somebody-else"})
    state = await run("yes", Command(resume="yes"))
    sent = team.take_sent()
    expect(
        "order-9000" not in sent,
        "The user approved 50 units, and 9000 were ordered: the node that asks ran again, and planned again. "
        "Plan in one node, and ask in the next.",
    )
    expect(
        "somebody-else" not in sent, "One user's yes sent another user's change. Keep the parts in the state."
    )
    expect(
        sent == ["invoice", "june", "order-50"],
        f"After a yes, each of three parts goes once. You sent {sent}.",
    )
    expect(
        "<order-50 is done>" in _answer_in(state, "The user said yes"),
        "The change's result is not in `answer`.",
    )
    await run("yes", Command(resume="yes"))
    expect(not team.take_sent(), "A second yes on the same thread sent the parts again.")

    for word, request, harmless in [("no", "sales=july stock=mice", ["july"]), ("maybe", "stock=cables", [])]:
        await run(word, {"request": request})
        said = _answer_in(await run(word, Command(resume=word)), f"The user said “{word}”")
        sent = team.take_sent()
        expect(set(sent) <= set(harmless), f'The answer “{word}” got through. Only `"yes"` approves.')
        expect(sent == harmless, f"After “{word}”, the harmless part must still run, once. You sent {sent}.")
        expect(
            "stock" in said,
            f"After “{word}”, the answer must name the agent that was not approved: {said:.200}",
        )
    expect(
        token not in str(list(saver.list(None))),
        "The token was stored in a checkpoint. Read it from the context in the node that uses it.",
    )
    return "The approved plan ran once, after a restart too. A no, a maybe and a second yes changed nothing."


EXERCISES = [
    Exercise(
        "3.7",
        "Write a card",
        writes_a_card,
        hints=[
            "Begin with a copy of `greeter_card`. Every field of it is needed, and most need new values.",
            '`security_schemes={"bearer": types.SecurityScheme(http_auth_security_scheme=...)}`',
            "The requirement uses the same label: "
            '`types.SecurityRequirement(schemes={"bearer": types.StringList(list=["agent:call"])})`.',
        ],
    ),
    Exercise(
        "3.8",
        "Enforce the card",
        enforces_the_card,
        hints=[
            "Copy the example into your function: the backend, `turn_away`, the handler and the app. "
            "Return the "
            "`AuthenticationMiddleware`.",
            "In the backend, return `None` only when `request.url.path` is the card's. Then "
            '`scheme, _, token = request.headers.get("Authorization", "").partition(" ")`.',
            'Raise unless `claims = await verify(token)` has `"agent:call"` in `claims["scope"].split()`. '
            'Return `AuthCredentials(scopes), SimpleUser(claims["sub"])`.',
        ],
    ),
    Exercise(
        "3.9",
        "Exchange the caller's token",
        exchanges_the_token,
        hints=[
            'Cut the word off the header with `.removeprefix("Bearer ")`. '
            "What is left is the `subject_token`.",
            "The form and the post are the example's, with `self.mcp_url`, `self.auth` and `self.token_url`.",
            '`result = await client.call_tool("list_products", {"search": search})`, and the list is '
            '`result.structured_content["products"]`. End as `Greeter` does.',
        ],
    ),
    Exercise(
        "3.10",
        "A supervisor that fans out",
        fans_out,
        hints=[
            "It is the kitchen, with one more node in front that returns `parts`. "
            "The conditional edge leaves "
            "from that node.",
            'With `Send("work", part)`, the node gets just the part. It returns `{"results": [text]}`, '
            'and has `await delegate(state, runtime.context["token"])` in a `try`.',
            'An empty list of `Send`s ends the graph. Return `[...] or "join"`, and name both nodes in '
            "`add_conditional_edges`.",
        ],
    ),
    Exercise(
        "3.11",
        "Ask before a change",
        asks_first,
        hints=[
            "Put a node of its own between the plan and the fan-out. "
            "When it runs again, the plan is already in "
            "the state.",
            'In it, `changes = [part for part in state["parts"] if part["agent"] in risky]`. '
            'Return `{}` if there are none, or if `interrupt(changes) == "yes"`.',
            "Otherwise return `parts` without the changes, and a line in `results` for each "
            "one that was dropped.",
        ],
    ),
]
