"""Running it all against `workshop serve`. At work, your deployment takes this file's place."""

import argparse
import getpass
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import httpx2

from helpdesk.settings import Settings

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


def is_listening(url: str) -> bool:
    address = httpx2.URL(url)
    with suppress(OSError), socket.create_connection((address.host, address.port), timeout=1):
        return True
    return False


@contextmanager
def running(settings: DevSettings, name: str = "helpdesk") -> Iterator[None]:
    """Register the MCP server and the agent with the issuer, and run each in a process of its own."""
    services: dict[str, dict[str, Any]] = {
        "server": {"url": settings.mcp_audience, "grants": GRANTS},
        "agent": {
            "url": settings.agent_audience,
            "kind": "agent",
            "servers": [f"{name}-server"],
            "grants": {user_id: ["agent:call"] for user_id in GRANTS},
        },
    }
    # Requests to this machine must not go through a company's proxy.
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    os.environ["no_proxy"] = f"127.0.0.1,localhost,{exempt}"
    admin = log_in(settings, settings.admin, settings.admin_password)
    with ExitStack() as cleanup:
        cleanup.callback(workshop, settings, "POST", "/logout", admin)
        processes = {}
        for module, service in services.items():
            url = service["url"]
            if is_listening(url):
                sys.exit(f"Something is at {url} already. Stop it, or choose another audience in .env.")
            client = workshop(settings, "PUT", f"/resources/{name}-{module}", admin, service)
            own = {
                "HELPDESK_CLIENT_ID": client["client_id"],
                "HELPDESK_CLIENT_SECRET": client["client_secret"],
            }
            command = [sys.executable, "-m", "uvicorn", "--factory", f"helpdesk.{module}:create_app"]
            command += ["--port", str(httpx2.URL(url).port), "--log-level", "warning"]
            processes[url] = cleanup.enter_context(subprocess.Popen(command, env=os.environ | own))
            cleanup.callback(processes[url].terminate)

        deadline = time.monotonic() + START_SECONDS
        for url, process in processes.items():
            while not is_listening(url):
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{url} did not start: see above.")
                time.sleep(0.1)
        yield


def main() -> None:
    settings = DevSettings()
    parser = argparse.ArgumentParser("python -m helpdesk", description="Run the help desk, and talk to it.")
    parser.add_argument("--user", help=f"whom to log in as (default: {settings.admin})")
    parser.add_argument("--password", help="asked for if left out")
    options = parser.parse_args()
    user_id = options.user or settings.admin
    password = options.password or (getpass.getpass() if options.user else settings.admin_password)
    token = log_in(settings, user_id, password)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the services end with this process.
    with suppress(KeyboardInterrupt), running(settings):
        print(f"MCP server: {settings.mcp_audience}\nA2A agent:  {settings.agent_audience}")
        print(f'You are {user_id}. Try "List the open tickets." or "Close ticket 2." An empty line ends it.')
        sys.stdout.flush()
        command = [sys.executable, "-m", "helpdesk.supervisor"]
        sys.exit(subprocess.call(command, env=os.environ | {"HELPDESK_USER_TOKEN": token}))
