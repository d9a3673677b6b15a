"""The stack as outside clients meet it: a `workshop serve` process that can be stopped and killed."""

import os
import signal
import socket
import stat
import time
from contextlib import contextmanager

import httpx2
import pytest

from lib.identity import lab_users
from lib.identity.client import JWT_TYPE, TOKEN_EXCHANGE, bearer
from lib.stack import ANALYTICS, Stack
from lib.state import FORMAT_VERSION
from lib.web.loopback import client_options
from tests.support.commands import PATIENCE, WORKSHOP, running, served, workshop

posix_only = pytest.mark.skipif(os.name != "posix", reason="POSIX signals and file modes")

REVISION = "2025-11-25"
HELLO = {"protocolVersion": REVISION, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


class Outsider(httpx2.Client):
    def login(self, user_id):
        credentials = {"user_id": user_id, "password": lab_users()[user_id].password}
        return self.post("/login", json=credentials).json()["session_token"]

    def exchange(self, session):
        resource = str(self.base_url.join("/mcp/analytics"))
        proof = {"subject_token": session, "subject_token_type": JWT_TYPE}
        return self.post("/oauth/token", data={"grant_type": TOKEN_EXCHANGE, "resource": resource, **proof})

    def mcp_status(self, token):
        request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO}
        headers = {**bearer(token), "Accept": "application/json, text/event-stream"}
        return self.post("/mcp/analytics", json=request, headers=headers).status_code

    def api_key(self, session):
        choice = {"agent_id": "analytics_agent"}
        return self.post("/agent-credentials", json=choice, headers=bearer(session)).json()["api_key"]

    def a2a(self, api_key, method, **params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        headers = {"X-API-Key": api_key, "A2A-Version": "1.0"}
        return self.post("/a2a/analytics_agent", json=request, headers=headers)


@contextmanager
def outsider(url):
    with Outsider(base_url=url, timeout=PATIENCE, **client_options(url)) as client:
        yield client


def terminate(server):
    server.process.terminate()
    server.process.wait(PATIENCE)


def kill(server):
    server.kill()


@pytest.mark.parametrize("stop", [terminate, kill])
def test_a_restart_keeps_grants_sessions_keys_tasks_revocations_and_the_audit_log(tmp_path, stop):
    with Stack(state=tmp_path) as stack:
        stack.grants.withdraw_mcp("viewer_nam", ANALYTICS)
        stack.grants.grant_mcp("analyst_mai", ANALYTICS, "orders:read")

    with served(tmp_path) as first, outsider(first.url) as client:
        keys = client.get("/oauth/jwks").json()
        session, ended = client.login("analyst_mai"), client.login("analyst_duc")
        token, ended_token = (client.exchange(each).json()["access_token"] for each in (session, ended))
        api_key, ended_key = client.api_key(session), client.api_key(ended)
        message = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "List the products"}]}
        task = client.a2a(api_key, "SendMessage", message=message).json()["result"]["task"]
        client.post("/logout", headers=bearer(ended)).raise_for_status()
        stop(first)

    with served(tmp_path, port=httpx2.URL(first.url).port) as second, outsider(second.url) as client:
        assert client.get("/oauth/jwks").json() == keys
        assert client.mcp_status(token) == 200
        assert "orders:read" in client.exchange(session).json()["scope"]
        assert "may not" in client.exchange(client.login("viewer_nam")).json()["error_description"]
        assert (
            client.a2a(api_key, "GetTask", id=task["id"]).json()["result"]["artifacts"] == task["artifacts"]
        )
        assert client.mcp_status(ended_token) == 401
        assert client.a2a(ended_key, "GetTask", id=task["id"]).status_code == 401
        assert "ended at logout" in client.exchange(ended).json()["error_description"]

    with Stack(state=tmp_path) as stack:
        allowed = [entry.action for entry in stack.audit.entries(user_id="analyst_duc", allowed=True)]
    assert (allowed[0], allowed[-1]) == ("login", "logout")


@posix_only
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_cleanly_and_its_state_is_private_and_versioned(tmp_path, stop):
    state = tmp_path / "trạng thái"
    with served(state, umask=0) as server, outsider(server.url) as client:
        client.login("analyst_duc")
        assert f"{server.url}/mcp/analytics" in server.output
        for path in [state, *state.glob("*.db*")]:
            assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
        server.process.send_signal(stop)
        assert server.process.wait(PATIENCE) == 0
        assert server.output.endswith("(Ctrl-C stops it)\nStopped.\n")
    assert (state / "format-version").read_text(encoding="utf-8") == f"{FORMAT_VERSION}\n"


def test_health_does_not_answer_before_every_service_is_built(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = {"PYTHONPROFILEIMPORTTIME": "1"}
    with (
        running(*WORKSHOP, "serve", "--port", port, "--state", tmp_path, env=environment) as server,
        outsider(f"http://127.0.0.1:{port}") as client,
    ):
        deadline = time.monotonic() + PATIENCE
        while not answers(client):
            assert server.process.poll() is None and time.monotonic() < deadline, server.output[-2000:]
            time.sleep(0.05)
        imported = server.output
    assert "lib.datatech.servers" in imported and "a2a.server" in imported and "lib.events" in imported


def answers(client):
    try:
        return client.get("/health").is_success
    except httpx2.ConnectError:
        return False


def refusal(*options):
    finished = workshop("serve", *options)
    assert (finished.returncode, finished.stdout, finished.stderr.count("\n")) == (1, "", 1), finished.stderr
    return finished.stderr


def test_a_second_stack_on_the_same_folder_is_refused_and_the_first_goes_on(stack, login):
    session = login("analyst_duc")
    assert "Another stack is using" in refusal("--port", 0, "--state", stack.host.state.path)
    assert stack.provider.verify(session) == session


def test_a_port_in_use_is_refused_with_the_remedy(stack, tmp_path):
    assert "Choose another port" in refusal("--port", httpx2.URL(stack.url).port, "--state", tmp_path)


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [("format-version", "99\n", "format version 99"), ("thesis.txt", "Chapter 1", "holds other files")],
)
def test_a_folder_that_is_not_ours_to_use_is_refused_and_left_alone(tmp_path, name, text, reason):
    (tmp_path / name).write_text(text, encoding="utf-8")
    assert reason in refusal("--port", 0, "--state", tmp_path)
    assert {file.name: file.read_text(encoding="utf-8") for file in tmp_path.iterdir()} == {name: text}
