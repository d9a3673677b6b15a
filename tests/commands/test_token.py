import json

import pytest

from lib.identity.client import bearer, claims_of
from lib.web.server import listen

DUC = ("--user", "analyst_duc", "--password", "duc123")


@pytest.mark.parametrize(
    ("target", "path"),
    [((), "/mcp/analytics"), (("streams",), "/api/streams"), (("writer_agent",), "/a2a/writer_agent")],
)
def test_it_prints_a_bearer_for_the_target_alone_and_says_how_long_it_lasts(cli, stack, target, path):
    printed = cli("token", *DUC, "--url", stack.url, *target)
    claims = claims_of(printed.stdout.strip())
    assert (claims["sub"], claims["aud"]) == ("analyst_duc", stack.url + path)
    assert "Bearer" in printed.stderr and "10 minutes" in printed.stderr


def test_an_agent_that_takes_a_key_gets_one_for_the_length_of_the_session(cli, stack):
    printed = cli("token", *DUC, "--url", stack.url, "analytics_agent")
    assert printed.stdout.startswith("sk.analyst_duc.analytics_agent.")
    assert "X-API-Key" in printed.stderr and "60 minutes" in printed.stderr


def test_the_stack_is_found_through_base_url(cli, stack, http, monkeypatch):
    monkeypatch.setenv("BASE_URL", stack.url.replace("127.0.0.1", "localhost") + "/")
    session = cli("token", *DUC, "session").stdout.strip()
    assert http.post("/logout", headers=bearer(session)).json() == {"logged_out": True}


def test_the_configuration_lists_the_users_own_tools(cli, stack, http):
    printed = cli("token", "--user", "viewer_nam", "--password", "nam789", "--url", stack.url, "--config")
    server = json.loads(printed.stdout)["mcpServers"]["analytics"]
    revision = "2026-07-28"
    meta = {
        "io.modelcontextprotocol/protocolVersion": revision,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    listed = http.post(
        server["url"],
        json={"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {"_meta": meta}},
        headers={
            **server["headers"],
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": revision,
            "Mcp-Method": "tools/list",
        },
    )
    assert [tool["name"] for tool in listed.json()["result"]["tools"]] == ["list_products"]


def test_a_password_left_out_is_read_from_the_input_and_adds_nothing_to_the_output(cli, stack):
    printed = cli("token", "--user", "analyst_duc", "--url", stack.url, typed="duc123\r\n")
    assert claims_of(printed.stdout.removesuffix("\n"))["sub"] == "analyst_duc"


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        (["inventory"], "may not call datatech-inventory-mcp"),
        (["banana"], "analytics, inventory"),
        (["streams", "--config"], "--config is for the MCP servers"),
        (["--url", "127.0.0.1:8765"], "at a URL like"),
        (["--url", "http://127.0.0.1:99999"], "at a URL like"),
    ],
)
def test_a_refusal_prints_its_reason_and_no_credential(cli, stack, more, reason):
    printed = cli("token", *DUC, "--url", stack.url, *more)
    assert (printed.returncode, printed.stdout) == (1, "")
    assert reason in printed.stderr


def test_without_a_stack_it_says_to_start_one(cli):
    with listen() as silent:
        printed = cli("token", *DUC, "--url", f"http://127.0.0.1:{silent.getsockname()[1]}")
    assert printed.returncode == 1 and "Run `workshop serve`" in printed.stderr


def test_the_url_of_a_server_is_answered_with_that_of_its_stack(cli, stack):
    printed = cli("token", *DUC, "--url", f"{stack.url}/mcp/analytics")
    assert printed.returncode == 1 and f"--url {stack.url}," in printed.stderr
