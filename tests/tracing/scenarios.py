"""What the tracing tests run, each in a process of its own."""

import asyncio
import os
import sys
from contextlib import suppress
from pathlib import Path

import httpx2

from lib import tracing
from lib.agent_builder import build_analytics_agent
from lib.identity import lab_users
from lib.mcp_framework.tools import langchain_tools
from lib.runs import ask
from lib.stack import ANALYTICS, Stack
from lib.web.loopback import client_options

SQL = "Run `SELECT count(*) FROM regions`"


def login(stack, user_id):
    return stack.login(user_id, lab_users()[user_id].password)


async def agent_for(stack, session):
    return await build_analytics_agent(stack.connect(session), stack.chat_model())


async def ask_as(stack, user_id, question):
    session = login(stack, user_id)
    run = await ask(await agent_for(stack, session), question, session)
    assert run.steps and not run.steps[0].failed, run


async def use_both_helpers(stack):
    reply = tracing.get_openai_client().chat.completions.create(
        model="stand-in", messages=[{"role": "user", "content": "Plain client"}]
    )
    assert reply.choices[0].message.content
    agent = await agent_for(stack, login(stack, "analyst_mai"))
    config = {"callbacks": [tracing.get_langchain_handler()], "metadata": {"langfuse_user_id": "analyst_mai"}}
    await agent.ainvoke({"messages": "List the products we sell"}, config)
    await stack.chat_model().ainvoke("The model alone", config)
    tool, *_ = await langchain_tools(stack.connect(login(stack, "viewer_nam")))
    await tool.ainvoke({"search": "The tool alone"}, config)


async def untraced(stack):
    await ask_as(stack, "analyst_duc", SQL)
    await use_both_helpers(stack)
    tracing.flush()
    assert "langfuse" not in sys.modules


async def a_lab(stack):
    await asyncio.gather(ask_as(stack, "analyst_duc", SQL), ask_as(stack, "viewer_nam", "List all products"))
    await use_both_helpers(stack)
    await claim_to_be_the_admin(stack)
    await spill_secrets(stack)


async def claim_to_be_the_admin(stack):
    token = stack.credentials.derive_mcp_token(login(stack, "analyst_mai"), ANALYTICS)
    claim = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01", "baggage": "langfuse_user_id=admin_thiem"}
    call = {"name": "query_revenue", "arguments": {}, "_meta": claim}
    async with httpx2.AsyncClient(**client_options(stack.url)) as http:
        response = await http.post(
            stack.url_of(ANALYTICS),
            json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call},
            headers={"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"},
        )
    assert "result" in response.json(), response.text


async def spill_secrets(stack):
    session = login(stack, "analyst_duc")
    bearer = stack.credentials.derive_mcp_token(session, ANALYTICS)
    secrets = [session.token, bearer, "duc123", os.environ["LANGFUSE_SECRET_KEY"]]
    print(*secrets)
    text = "\n".join(["Spilled", *secrets])
    await ask(await agent_for(stack, session), text, session)
    with suppress(ValueError), tracing.span(f"named {bearer}", user_id="analyst_duc"):
        raise ValueError(f"Raised {text}")


async def settings_that_change(stack, first_url, second_url):
    await ask_as(stack, "analyst_duc", "Run `SELECT 'Before' FROM regions`")
    os.environ.update(LANGFUSE_ENABLED="True", LANGFUSE_HOST=first_url)
    await ask_as(stack, "analyst_duc", "Run `SELECT 'First' FROM regions`")
    os.environ.update(LANGFUSE_BASE_URL=second_url, LANGFUSE_PUBLIC_KEY="pk-lf-other")
    await ask_as(stack, "analyst_duc", "Run `SELECT 'Second' FROM regions`")
    os.environ.update(LANGFUSE_ENABLED="false")
    await ask_as(stack, "analyst_duc", "Run `SELECT 'After' FROM regions`")


async def two_runs(stack):
    await ask_as(stack, "analyst_duc", SQL)
    tracing.flush()
    await ask_as(stack, "analyst_duc", SQL)


async def a_supervised_request(stack):
    await stack.supervisor().ask(login(stack, "analyst_duc"), SQL)


if __name__ == "__main__":
    scenario, database, *arguments = sys.argv[1:]
    with Stack(database=Path(database)) as running:
        asyncio.run(globals()[scenario](running, *arguments))
