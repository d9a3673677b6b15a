"""Running it all against `workshop serve`. At work, your deployment takes this file's place."""

import argparse
import getpass
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from typing import Any

import httpx2

from helpdesk.settings import Settings
from helpdesk.supervisor import chat

# Who may do what. At work this lives in your identity provider.
GRANTS = {
    "admin_thiem": ["tickets:read", "tickets:write", "tickets:close"],
    "analyst_duc": ["tickets:read", "tickets:write"],
    "analyst_mai": ["tickets:read"],
}
START_SECONDS = 120


class DevSettings(Settings):
    admin: str = "admin_thiem"
    admin_password: str = "admin456"


def workshop(settings: Settings, method: str, path: str, token: str = "", body: Any = None) -> Any:
    """Call one of the workshop's own routes, or exit with its reason."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        response = httpx2.request(method, settings.issuer + path, json=body, headers=headers, trust_env=False)
    except httpx2.TransportError:
        sys.exit(f"Nothing answers at {settings.issuer}. Run `workshop serve`, or set HELPDESK_ISSUER.")
    if not response.is_success:
        sys.exit(f"{method} {response.url} was refused: {response.text}")
    return response.json()


def log_in(settings: Settings, user_id: str, password: str) -> str:
    answer = workshop(settings, "POST", "/login", body={"user_id": user_id, "password": password})
    return str(answer["session_token"])


def register(settings: DevSettings, name: str = "helpdesk") -> list[dict[str, str]]:
    """Tell the issuer of the server and the agent, and return the client id and secret of each."""
    server = {"url": settings.mcp_audience, "grants": GRANTS}
    users = {user_id: ["agent:call"] for user_id in GRANTS}
    agent = {"url": settings.agent_audience, "grants": users, "kind": "agent", "servers": [f"{name}-server"]}
    admin = log_in(settings, settings.admin, settings.admin_password)
    clients = [
        workshop(settings, "PUT", f"/resources/{name}-server", admin, server),
        workshop(settings, "PUT", f"/resources/{name}-agent", admin, agent),
    ]
    workshop(settings, "POST", "/logout", admin)
    return clients


def start(module: str, url: str, client: dict[str, str]) -> subprocess.Popen[bytes]:
    own = {"HELPDESK_CLIENT_ID": client["client_id"], "HELPDESK_CLIENT_SECRET": client["client_secret"]}
    command = [sys.executable, "-m", "uvicorn", "--factory", f"helpdesk.{module}:create_app"]
    command += ["--port", str(httpx2.URL(url).port), "--log-level", "warning"]
    return subprocess.Popen(command, env=os.environ | own)


def is_listening(url: str) -> bool:
    address = httpx2.URL(url)
    with suppress(OSError), socket.create_connection((address.host, address.port), timeout=1):
        return True
    return False


def main() -> None:
    """Run the server and the agent in a process each, and the supervisor in this one."""
    settings = DevSettings()
    parser = argparse.ArgumentParser("python -m helpdesk", description="Run the help desk, and talk to it.")
    parser.add_argument("--user", help=f"whom to log in as (default: {settings.admin})")
    parser.add_argument("--password", help="asked for if left out")
    options = parser.parse_args()
    user_id = options.user or settings.admin
    password = options.password or (getpass.getpass() if options.user else settings.admin_password)
    token = log_in(settings, user_id, password)

    urls = {"server": settings.mcp_audience, "agent": settings.agent_audience}
    for url in urls.values():
        if is_listening(url):
            sys.exit(f"Something is at {url} already. Stop it, or choose another audience in .env.")
    # Requests to this machine must not go through a company's proxy.
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    os.environ["no_proxy"] = f"127.0.0.1,localhost,{exempt}"
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the services end with this process.
    with suppress(KeyboardInterrupt), ExitStack() as cleanup:
        processes = []
        for (module, url), client in zip(urls.items(), register(settings), strict=True):
            processes.append(cleanup.enter_context(start(module, url, client)))
            cleanup.callback(processes[-1].terminate)
        deadline = time.monotonic() + START_SECONDS
        while not all(map(is_listening, urls.values())):
            if time.monotonic() > deadline or any(process.poll() is not None for process in processes):
                sys.exit("A service did not start: see above.")
            time.sleep(0.1)
        print(f"MCP server: {settings.mcp_audience}\nA2A agent:  {settings.agent_audience}")
        print(f'You are {user_id}. Try "List the open tickets." or "Close ticket 2." An empty line ends it.')
        chat(settings, token)
