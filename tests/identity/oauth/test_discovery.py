import subprocess
import sys

import anyio
import httpx2
import pytest
from mcp import Client
from mcp.client.oauth import BrowserAuth

from lib.identity.credentials import TOKEN_SECONDS
from lib.stack import ANALYTICS
from lib.web.loopback import client_options
from tests.identity.oauth.outsider import submit


def browser_auth(user_id, logins):
    """The SDK's own OAuth client, and a user who logs in whenever it opens a page."""

    def log_in(url):
        logins.append(url)
        with httpx2.Client(follow_redirects=True, timeout=60, **client_options(url)) as browser:
            page = browser.get(url)
            browser.base_url = page.url.join("/")
            submit(browser, page, user_id).raise_for_status()

    return BrowserAuth("Desk", open_url=lambda url: anyio.to_thread.run_sync(log_in, url))


async def tool_names(client):
    return {tool.name for tool in (await client.list_tools()).tools}


def test_a_401_leads_to_complete_metadata(stack, http, targets):
    challenge = http.post("/shop").headers["www-authenticate"]
    resource = http.get(challenge.split('"')[1]).json()
    server = http.get(f"{resource['authorization_servers'][0]}/.well-known/oauth-authorization-server").json()

    assert (resource["resource"], server["issuer"]) == (f"{stack.url}/shop", stack.url)
    assert server["code_challenge_methods_supported"] == ["S256"]
    assert server["response_types_supported"] == ["code"]
    assert server["authorization_response_iss_parameter_supported"] is True
    assert {"authorization_code", "refresh_token"} <= set(server["grant_types_supported"])
    for endpoint in ("authorization", "registration", "revocation", "token"):
        assert http.post(server[f"{endpoint}_endpoint"]).status_code == 400


@pytest.mark.parametrize(("user_id", "host"), [("viewer_nam", "127.0.0.1"), ("analyst_duc", "localhost")])
async def test_the_sdks_client_needs_only_the_url_and_sees_its_users_tools(stack, user_id, host):
    expected = {
        "viewer_nam": {"list_products"},
        "analyst_duc": {"list_products", "query_revenue", "execute_sql"},
    }
    url = stack.url_of(ANALYTICS).replace("127.0.0.1", host)
    with anyio.fail_after(120):
        async with Client(url, auth=browser_auth(user_id, [])) as client:
            assert await tool_names(client) == expected[user_id]


async def test_the_sdks_client_refreshes_without_the_user_and_revokes(stack, clock):
    url, logins = stack.url_of(ANALYTICS), []
    auth = browser_auth("viewer_nam", logins)
    with anyio.fail_after(120):
        async with Client(url, auth=auth) as client:
            clock.ahead = TOKEN_SECONDS
            assert (await client.call_tool("list_products", {})).structured_content["products"]
        assert await auth.for_server(url).delete_tokens()

    assert len(logins) == 1
    assert {"redeem refresh token", "logout"} <= {entry.action for entry in stack.audit.entries(allowed=True)}


def test_the_identity_client_imports_no_sdk_so_that_the_token_command_is_quick():
    heavy = {"jinja2", "mcp", "a2a", "langchain_core", "uvicorn"}
    program = f"import sys, lib.identity.client; print({heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", program], timeout=120).strip() == b"set()"
