import asyncio
import gc
import weakref

import pytest
from a2a.helpers import new_task_from_user_message, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.tasks import TaskUpdater
from a2a.types import AgentCard, AgentSkill, APIKeySecurityScheme, SecurityScheme
from langchain.agents import create_agent

from lib.agent_builder import build_analytics_agent
from lib.errors import WorkshopError
from lib.identity import AccessDenied, current_caller
from lib.identity.client import bearer
from lib.stack import ANALYTICS
from tests.support.agents import Gate, serve, until


class Shouter(AgentExecutor):
    async def execute(self, context, event_queue):
        await event_queue.enqueue_event(new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await updater.add_artifact(
            [new_text_part(f"{current_caller().user_id}: {context.get_user_input()}!")]
        )
        await updater.complete()

    async def cancel(self, context, event_queue):
        raise NotImplementedError


class Greeter(Shouter):
    async def execute(self, context, event_queue):
        await event_queue.enqueue_event(new_text_message("Xin chào"))


def test_the_list_holds_the_cards_that_the_user_may_call(http, login):
    def names(user_id, **params):
        cards = http.get("/a2a", params=params, headers=bearer(login(user_id).token)).json()
        return [card["name"] for card in cards]

    assert names("analyst_duc") == ["analytics_agent", "writer_agent"]
    assert names("analyst_duc", granted="false") == ["inventory_agent"]
    assert names("viewer_nam") == []
    assert http.get("/a2a").status_code == 401


async def test_an_sdk_card_and_executor_are_served_once_granted(stack, client, duc):
    key = APIKeySecurityScheme(location="header", name="X-API-Key")
    card = AgentCard(
        name="shouter",
        description="Shouts.",
        skills=[AgentSkill(id="shout", name="Shout", description="Shouts a text.", tags=["text"])],
        security_schemes={"key": SecurityScheme(api_key_security_scheme=key)},
    )
    assert stack.agents.register(card, Shouter()) == f"{stack.url}/a2a/shouter"
    with pytest.raises(AccessDenied, match="analyst_duc may not call shouter"):
        await client.send(duc, "shouter", "hi")
    stack.grants.grant_agent("analyst_duc", "shouter")
    assert (await client.send(duc, "shouter", "hi")).text == "analyst_duc: hi!"


async def test_an_executor_may_answer_with_a_bare_message(stack, client, duc):
    serve(stack, "greeter", Greeter())
    replies = [
        await client.send(duc, "greeter", "hi"),
        *[r async for r in client.stream(duc, "greeter", "hi")],
    ]
    assert [(reply.state, reply.text) for reply in replies] == [("completed", "Xin chào")] * 2


async def test_a_fetched_card_can_be_renamed_and_served(stack, client, duc):
    card = await client.card("writer_agent")
    card.name = "second_writer"
    stack.agents.register(card, str.upper)
    stack.grants.grant_agent("analyst_duc", "second_writer")
    assert (await client.send(duc, "second_writer", "hi")).text == "HI"


async def test_a_langgraph_agent_is_wrapped_as_it_is(stack, client, duc):
    def weather(city: str) -> dict:
        """The weather in a city."""
        return {"city": city, "degrees": 31}

    serve(stack, "forecaster", create_agent(stack.chat_model(), [weather]))
    reply = await client.send(duc, "forecaster", "What is the weather in Hue?")
    assert "31" in reply.text
    assert reply.report.steps[0].result == {"city": "Hue", "degrees": 31}


async def test_registering_again_replaces_code_card_and_scheme_and_keeps_tasks(stack, client, duc):
    serve(stack, "mine", lambda text: "first")
    first = await client.send(duc, "mine", "hi")
    serve(stack, "mine", lambda text: {"version": 2}, "Newer.", scheme="oauth2")
    second = await client.send(duc, "mine", "hi")
    assert (first.text, second.text, second.data) == ("first", '{"version": 2}', {"version": 2})
    assert (await client.card("mine")).description == "Newer."
    assert (await client.get(duc, "mine", first.task_id)).text == "first"


async def test_an_agent_reaches_only_the_servers_it_was_registered_for(stack, client, duc):
    async def count(text):
        return await stack.agents.connect(ANALYTICS).call("execute_sql", query="SELECT count(*) FROM regions")

    serve(stack, "counter", count)
    assert "was not registered to use" in (await client.send(duc, "counter", "go")).text
    serve(stack, "counter", count, servers=ANALYTICS)
    assert (await client.send(duc, "counter", "go")).data["rows"] == [[3]]


@pytest.mark.parametrize("agent", [Shouter, "an answer", None])
def test_what_is_no_agent_is_refused_at_registration(stack, agent):
    with pytest.raises(WorkshopError, match="An agent is an AgentExecutor object"):
        serve(stack, "mine", agent)


async def test_a_misspelt_agent_is_named_in_the_error(client, duc):
    with pytest.raises(WorkshopError, match="No agent named analytic_agent"):
        await client.send(duc, "analytic_agent", "hi")


async def test_an_unregistered_agent_is_neither_listed_nor_served(stack, http, client, duc, echo):
    await client.send(duc, "echo", "hi")
    stack.agents.unregister("echo")
    assert "echo" not in [card.name for card in await client.cards(duc)]
    assert http.get("/a2a/echo/.well-known/agent-card.json").status_code == 404
    with pytest.raises(WorkshopError, match="No agent named echo"):
        await client.send(duc, "echo", "hi")


@pytest.mark.parametrize("how", ["graph", "graph from a function", "function", "thread", "another agent"])
async def test_an_agent_cannot_lend_its_builders_rights(stack, client, login, how):
    admin, nam = login("admin_thiem"), login("viewer_nam")
    connection = stack.connect(admin)
    graph = await build_analytics_agent(connection, stack.chat_model())
    query = "SELECT email FROM customers"

    async def function(text):
        return await connection.call("execute_sql", query=query)

    async def through_another(text):
        return (await client.send(admin, "analytics_agent", text)).text

    agents = {
        "graph": graph,
        "graph from a function": lambda text: graph,
        "function": function,
        "thread": lambda text: asyncio.run(function(text)),
        "another agent": through_another,
    }
    serve(stack, "mine", agents[how], users=["viewer_nam", "admin_thiem"])
    assert "@" in (await client.send(admin, "mine", f"Run `{query}`")).text
    bookmark = stack.audit.latest_id
    refused = await client.send(nam, "mine", f"Run `{query}`")
    assert (refused.state, "@" in str(refused.task)) == ("failed", False)
    entries = stack.audit.entries(after=bookmark)
    assert {entry.user_id for entry in entries} == {"viewer_nam"}
    assert not all(entry.allowed for entry in entries)


def test_a_mistyped_server_is_refused_with_the_valid_names(stack):
    with pytest.raises(WorkshopError, match=f"'analytics' is no .*{ANALYTICS}"):
        serve(stack, "mine", str.upper, servers=["analytics"])
    assert "mine" not in stack.identity.directory.names("agent")


async def test_an_agent_calls_only_the_agents_it_was_registered_for_and_as_its_caller(stack, client, duc):
    async def relay(text):
        return (await client.send(current_caller(), "whoami", text)).text

    serve(stack, "whoami", lambda text: f"{current_caller().user_id} through {current_caller().actor}")
    serve(stack, "relay", relay)
    assert "was not registered to use" in (await client.send(duc, "relay", "go")).text
    serve(stack, "relay", relay, servers="whoami")
    assert (await client.send(duc, "relay", "go")).text == "analyst_duc through relay"
    stack.grants.withdraw_agent("analyst_duc", "whoami")
    assert "may not call whoami" in (await client.send(duc, "relay", "go")).text


def test_a_card_can_be_cached_until_it_changes(stack, http, echo):
    path = "/a2a/echo/.well-known/agent-card.json"
    first = http.get(path)
    unchanged = {"If-None-Match": first.headers["etag"]}
    assert "max-age" in first.headers["cache-control"]
    assert http.get(path, headers=unchanged).status_code == 304
    assert http.get(path, headers={**unchanged, "A2A-Version": "1.0"}).status_code == 200
    serve(stack, "echo", str.upper, "Newer.")
    assert http.get(path, headers=unchanged).json()["description"] == "Newer."


async def test_a_task_of_a_replaced_agent_can_be_finished_or_cancelled(stack, client, duc):
    kept, dropped = Gate(), Gate()
    tasks = []
    for gate in kept, dropped:
        serve(stack, "mine", gate.work)
        tasks.append(await client.send(duc, "mine", "go", wait=False))
        await until(gate.entered.is_set)
    serve(stack, "mine", str.upper)
    assert (await client.cancel(duc, "mine", tasks[1].task_id)).state == "canceled"
    await until(dropped.left.is_set)
    assert (await client.get(duc, "mine", tasks[0].task_id)).is_running
    kept.opened.set()
    await until(kept.left.is_set)


async def test_registering_again_and_again_leaves_nothing_behind(stack, client, duc):
    alive = weakref.WeakSet()
    actors = []
    for _ in range(4):
        alive.add(agent := Shouter())
        serve(stack, "mine", agent)
        await client.send(duc, "mine", "hi")
        actors.append(len(stack.identity.delegation._actors))
    gc.collect()
    assert (list(alive), len(set(actors))) == ([agent], 1)
