"""The server and the agent on ports of their own, with `workshop serve` as issuer and model."""

import socket
import sqlite3
import threading
from contextlib import closing, contextmanager

import httpx2
import pytest
import uvicorn
from a2a.helpers import new_data_part, new_text_part
from langgraph.types import Command
from mcp import Client
from mcp.client.oauth import BearerAuth

from helpdesk import agent, server
from helpdesk.auth import JWT, Issuer
from helpdesk.dev import DevSettings, log_in, register, workshop
from helpdesk.supervisor import Agents, build_graph

PASSWORDS = {
    "admin_thiem": "admin456",
    "analyst_duc": "duc123",
    "analyst_mai": "mai123",
    "viewer_nam": "nam789",
}
THREAD = {"configurable": {"thread_id": "test"}}


@contextmanager
def serving(module, listener, values, client):
    settings = DevSettings(**values, client_id=client["client_id"], client_secret=client["client_secret"])
    service = uvicorn.Server(uvicorn.Config(module.create_app(settings), log_level="warning"))
    thread = threading.Thread(target=service.run, args=[[listener]], daemon=True)
    thread.start()
    yield
    service.should_exit = True
    thread.join(timeout=10)


@pytest.fixture(scope="session")
def settings(tmp_path_factory):
    """Run the services on free ports with a new database, and the stand-in whatever `.env` says."""
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
        values = {
            "mcp_audience": f"http://127.0.0.1:{one.getsockname()[1]}/mcp",
            "agent_audience": f"http://127.0.0.1:{two.getsockname()[1]}/a2a",
            "database": tmp_path_factory.mktemp("helpdesk") / "tickets.db",
            "model": "stand-in",
            "model_url": "",
            "model_key": "unused",
        }
        settings = DevSettings(**values)
        server_client, agent_client = register(settings, "helpdesk-test")
        with serving(server, one, values, server_client), serving(agent, two, values, agent_client):
            yield settings


@pytest.fixture
async def agents_of(settings):
    async def connect(user_id):
        agents = Agents(http, Issuer(settings), log_in(settings, user_id, PASSWORDS[user_id]))
        await agents.add(settings.agent_audience)
        return agents

    async with httpx2.AsyncClient(timeout=60) as http:
        yield connect


def count(settings, title):
    with closing(sqlite3.connect(settings.database)) as connection:
        return connection.execute("SELECT count(*) FROM tickets WHERE title = ?", [title]).fetchone()[0]


def status_with(token, url):
    headers = {"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"}
    return httpx2.post(
        url, json={"jsonrpc": "2.0", "id": 1, "method": "tools/list"}, headers=headers
    ).status_code


@pytest.mark.parametrize(
    ("user_id", "names"),
    [("analyst_mai", {"list_tickets"}), ("analyst_duc", {"list_tickets", "create_ticket"})],
)
async def test_each_user_has_their_own_tools(settings, user_id, names):
    session = log_in(settings, user_id, PASSWORDS[user_id])
    token = await Issuer(settings).exchange(session, settings.mcp_audience, JWT)
    async with Client(settings.mcp_audience, auth=BearerAuth(token)) as client:
        assert {tool.name for tool in (await client.list_tools()).tools} == names
        assert (await client.call_tool("close_ticket", {"ticket_id": 1})).is_error


async def test_a_token_opens_only_its_own_service_and_only_until_the_logout(settings):
    session, urls = (
        log_in(settings, "analyst_mai", "mai123"),
        [settings.mcp_audience, settings.agent_audience],
    )
    tokens = [await Issuer(settings).exchange(session, url, JWT) for url in urls]
    assert list(map(status_with, tokens, urls)) == [200, 200]
    assert list(map(status_with, reversed(tokens), urls)) == [401, 401]
    assert list(map(status_with, [session, session], urls)) == [401, 401]

    workshop(settings, "POST", "/logout", session)
    assert list(map(status_with, tokens, urls)) == [401, 401]


@pytest.mark.parametrize(
    ("user_id", "told"),
    [("analyst_mai", "The VPN drops every hour"), ("viewer_nam", "viewer_nam may not call")],
)
async def test_the_supervisor_answers_with_its_users_rights(settings, agents_of, user_id, told):
    graph = build_graph(settings, await agents_of(user_id))
    result = await graph.ainvoke({"messages": [("user", "List the open tickets.")]}, THREAD)
    assert told in result["messages"][-1].text


@pytest.mark.parametrize(("approved", "told"), [(True, "Done"), (False, "Declined")])
async def test_a_change_waits_for_a_yes(settings, agents_of, approved, told):
    graph, title = build_graph(settings, await agents_of("analyst_duc")), f"No sound in room {approved:d}"
    result = await graph.ainvoke({"messages": [("user", f'Create a ticket "{title}".')]}, THREAD)
    assert title in result["__interrupt__"][0].value
    assert count(settings, title) == 0

    result = await graph.ainvoke(Command(resume=approved), THREAD)
    assert result["messages"][-1].text.startswith(told)
    assert count(settings, title) == int(approved)


async def test_each_change_has_its_own_question_and_resuming_repeats_none(settings, agents_of):
    graph, titles = build_graph(settings, await agents_of("analyst_duc")), ["No desk", "No lamp", "No chair"]
    step = {"messages": [("user", 'Create the tickets "No desk", "No lamp" and "No chair".')]}
    made = {}
    for approved in (True, False, True):
        question = (await graph.ainvoke(step, THREAD))["__interrupt__"][0].value.splitlines()[-1]
        [title] = [title for title in titles if title in question]
        made[title], step = int(approved), Command(resume=approved)
    assert "__interrupt__" not in await graph.ainvoke(step, THREAD)
    assert {title: count(settings, title) for title in titles} == made


async def test_a_yes_counts_once_for_its_own_question_and_only_from_its_own_user(settings, agents_of):
    duc, admin = await agents_of("analyst_duc"), await agents_of("admin_thiem")
    asked = await duc.send("helpdesk", new_text_part('Create the tickets "No mouse" and "No screen".'))
    yes = new_data_part({"question": asked["question"], "approved": True})
    assert "not found" in (await admin.send("helpdesk", yes, asked["task_id"]))["text"]
    assert count(settings, "No mouse") + count(settings, "No screen") == 0

    for _ in range(2):
        assert "May I run" in (await duc.send("helpdesk", yes, asked["task_id"]))["text"]
        assert count(settings, "No mouse") + count(settings, "No screen") == 1
