"""Other people's servers and agents behind the stack. `scripts/outside_clients.py` runs these checks."""

import asyncio
import os
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lib.errors import WorkshopError
from lib.identity import SessionToken, lab_users
from lib.stack import Stack
from lib.web.server import listen

EVERYTHING = "node_modules/@modelcontextprotocol/server-everything/dist/index.js"
START_SECONDS = 60


class CheckFailed(WorkshopError):
    """What came back is not what the check expects."""


def expect(holds: object, what: str) -> None:
    if not holds:
        raise CheckFailed(f"Expected {what}.")


def log_in(stack: Stack, user_id: str) -> SessionToken:
    return stack.login(user_id, lab_users()[user_id].password)


@contextmanager
def node_server(tools: Path, *arguments: str, **variables: str) -> Iterator[str]:
    """Run a Node program that listens on `PORT`, with none of our other variables, and give its URL."""
    with listen() as free:
        port = free.getsockname()[1]
    needed = {name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ}
    with subprocess.Popen(
        [shutil.which("node") or "node", *arguments],
        cwd=tools,
        env={**needed, **variables, "PORT": str(port)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as server:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not is_listening(port):
                expect(server.poll() is None and time.monotonic() < deadline, f"node {arguments} to start")
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


async def use_everything(stack: Stack, name: str, entry: dict[str, Any]) -> str:
    stack.gateway.add(name, {**entry, "toolScopes": {"get-env": f"{name}:admin"}})
    try:
        stack.grants.grant_mcp("analyst_duc", name, f"{name}:use")
        stack.grants.grant_mcp("admin_thiem", name, f"{name}:admin")
        duc, admin = (
            stack.connect(log_in(stack, user_id), name) for user_id in ("analyst_duc", "admin_thiem")
        )
        tools = [tool.name for tool in await duc.list_tools()]
        expect("get-sum" in tools and "get-env" not in tools, "each user to see the tools of their scopes")
        expect("42" in str(await duc.call("get-sum", a=40, b=2)), "a tool's result")
        picture = await duc.call_tool("get-tiny-image", {})
        expect(any(block.type == "image" for block in picture.content), "an image")
        resources, prompts = await duc.list_resources(), await duc.list_prompts()
        expect(await duc.read_resource(str(resources[0].uri)), "a resource's text")
        expect("Hue" in await duc.get_prompt("args-prompt", {"city": "Hue"}), "a prompt with its argument")
        expect(
            "WORKSHOP_FACTS" not in str(await admin.call("get-env")), "none of our variables in its process"
        )
        audited = [(each.user_id, each.action) for each in stack.audit.entries(target=name)]
        expect(("analyst_duc", "call get-sum") in audited, "the call in the audit log")
    finally:
        stack.gateway.remove(name)
    return f"{len(tools)} tools, {len(resources)} resources, {len(prompts)} prompts and an image"


async def everything_over_stdio(stack: Stack, tools: Path) -> str:
    entry = {"command": "node", "args": [str(tools / EVERYTHING), "stdio"]}
    return await use_everything(stack, "everything-stdio", entry)


async def everything_over_http(stack: Stack, tools: Path) -> str:
    with node_server(tools, "--import", "./loopback.js", EVERYTHING, "streamableHttp") as url:
        return await use_everything(stack, "everything-http", {"url": f"{url}/mcp"})


async def javascript_agent(stack: Stack, tools: Path) -> str:
    key, duc, supervisor = secrets.token_urlsafe(), log_in(stack, "analyst_duc"), stack.supervisor()
    with node_server(tools, "agent.js", KEY=key) as url:
        stack.agents.add("freight", url, key="not its key")
        stack.grants.grant_agent("analyst_duc", "freight")
        refused = await stack.agents.client.send(duc, "freight", "Hello")
        expect("401" in refused.text, f"a wrong key to be refused, not {refused.text!r}")
        stack.agents.add("freight", url, key=key)
        asking = await supervisor.ask(duc, "What is the shipping cost of a parcel?")
        expect("To which city?" in asking.answer, f"its question, not {asking.answer!r}")
        done = await supervisor.ask(duc, "Huế")
        expect("Shipping to Huế costs 90,000 VND." in done.answer, f"its answer, not {done.answer!r}")
        stack.agents.unregister("freight")
    return "the supervisor found it, passed its question to the user, and gave its streamed answer"


def check_services(stack: Stack, tools: Path) -> int:
    """Run each check with the Node packages in `tools`, print a line for it, and return how many failed."""
    failed = 0
    for name, check in {
        "server-everything over stdio": everything_over_stdio,
        "server-everything over Streamable HTTP": everything_over_http,
        "An agent on @a2a-js/sdk": javascript_agent,
    }.items():
        try:
            print(f"ok    {name}: {asyncio.run(check(stack, tools))}", flush=True)
        except WorkshopError as error:
            failed += 1
            print(f"FAIL  {name}: {error}", flush=True)
    return failed
