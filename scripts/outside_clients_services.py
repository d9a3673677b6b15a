"""Other people's servers, agents and issuer. `scripts/outside_clients.py` runs these checks."""

import asyncio
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx2
import jwt
from mcp import Client
from mcp.client.oauth import BearerAuth

from lib.errors import WorkshopError
from lib.identity import SessionToken, lab_users
from lib.identity.client import bearer
from lib.stack import Stack
from lib.web.server import listen
from lib.workspace import Workspace

EVERYTHING = "node_modules/@modelcontextprotocol/server-everything/dist/index.js"
START_SECONDS = 60
# Nothing is sent here: the code is read off the redirect.
CALLBACK = "https://desk.example/callback"
ERIN = "erin@corp.example"


class CheckFailed(WorkshopError):
    """What came back is not what the check expects."""


def expect(holds: object, what: str) -> None:
    if not holds:
        raise CheckFailed(f"Expected {what}.")


def log_in(stack: Stack, user_id: str) -> SessionToken:
    return stack.login(user_id, lab_users()[user_id].password)


def free_port() -> int:
    with listen() as free:
        return int(free.getsockname()[1])


@contextmanager
def server_process(command: list[str], folder: Path, port: int, variables: dict[str, str]) -> Iterator[str]:
    """Run a program that listens on `port`, with none of our other variables, and give its URL."""
    needed = {name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ}
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, cwd=folder, env=needed | variables, stdout=quiet, stderr=quiet) as server:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not is_listening(port):
                expect(server.poll() is None and time.monotonic() < deadline, f"{command} to start")
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def node_server(tools: Path, *arguments: str, **variables: str) -> AbstractContextManager[str]:
    """Run a Node program that listens on `PORT`."""
    port = free_port()
    command = [shutil.which("node") or "node", *arguments]
    return server_process(command, tools, port, {**variables, "PORT": str(port)})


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


def token_from_provider(issuer: str, resource: str) -> str:
    """Log in at oidc-provider's own pages as a browser would, and redeem the code."""
    asked = {"client_id": "desk", "response_type": "code", "redirect_uri": CALLBACK, "resource": resource}
    answers = [{"prompt": "login", "login": ERIN, "password": "any"}, {"prompt": "consent"}]
    with httpx2.Client(base_url=issuer, trust_env=False, timeout=START_SECONDS) as http:
        response = http.get("/auth", params={**asked, "scope": "openid tickets:read tickets:write"})
        while not response.headers.get("location", "").startswith(CALLBACK):
            expect(response.is_redirect or (response.is_success and answers), "the login to go through")
            if response.is_redirect:
                response = http.get(response.headers["location"])
            else:
                response = http.post(response.url, data=answers.pop(0))
        code = httpx2.URL(response.headers["location"]).params.get("code", "")
        grant = {**asked, "grant_type": "authorization_code", "code": code}
        answer = http.post("/token", data=grant, auth=("desk", "desk-secret")).json()
    expect("access_token" in answer, f"a token, not {answer}")
    return str(answer["access_token"])


async def take_home_with_oidc_provider(stack: Stack, tools: Path) -> str:
    port, project = free_port(), Workspace.shipped().root / "scripts" / "take_home"
    url = f"http://127.0.0.1:{port}/mcp"
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        "--factory",
        "helpdesk.server:create_app",
        "--port",
        str(port),
    ]
    with node_server(tools, "provider.js", CALLBACK=CALLBACK) as issuer, TemporaryDirectory() as scratch:
        own, other = (token_from_provider(issuer, each) for each in (url, "https://other.example/mcp"))
        expect(jwt.get_unverified_header(own)["alg"] == "RS256", "an RS256 token")
        # oidc-provider introspects only opaque tokens.
        settings = {"HELPDESK_ISSUER": issuer, "HELPDESK_MCP_AUDIENCE": url, "HELPDESK_INTROSPECT": "false"}
        with server_process([*command, "--app-dir", str(project)], Path(scratch), port, settings):
            refused = httpx2.post(url, json={}, headers=bearer(other), trust_env=False)
            expect(refused.status_code == 401, f"401 for another audience, not {refused.status_code}")
            async with Client(url, auth=BearerAuth(own)) as client:
                names = sorted(tool.name for tool in (await client.list_tools()).tools)
                made = await client.call_tool("create_ticket", {"title": "No sound"})
    expect(names == ["create_ticket", "list_tickets"], f"the tools of the token's scopes, not {names}")
    expect((made.structured_content or {}).get("reporter") == ERIN, f"a ticket in the name of {ERIN}")
    return f"{ERIN} got {' and '.join(names)} with an RS256 token; one for another audience got 401"


def check_services(stack: Stack, tools: Path) -> int:
    """Run each check with the Node packages in `tools`, print a line for it, and return how many failed."""
    failed = 0
    for name, check in {
        "server-everything over stdio": everything_over_stdio,
        "server-everything over Streamable HTTP": everything_over_http,
        "An agent on @a2a-js/sdk": javascript_agent,
        "The take-home server with oidc-provider": take_home_with_oidc_provider,
    }.items():
        try:
            print(f"ok    {name}: {asyncio.run(check(stack, tools))}", flush=True)
        except WorkshopError as error:
            failed += 1
            print(f"FAIL  {name}: {error}", flush=True)
    return failed
