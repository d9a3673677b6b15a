import time

import pytest
from starlette.responses import JSONResponse

from lib.identity import Scheme, Target, current_caller


class Clock:
    def __init__(self):
        self.ahead = 0

    def __call__(self):
        return time.time() + self.ahead


@pytest.fixture
def clock(stack):
    stack.provider.clock = Clock()
    return stack.provider.clock


async def who_am_i(scope, receive, send):
    caller = current_caller()
    answer = {"user": caller.user_id, "actor": caller.actor, "scopes": sorted(caller.scopes)}
    await JSONResponse(answer)(scope, receive, send)


@pytest.fixture
def targets(stack):
    """Two servers and three agents that answer with the verified caller. Đức is granted all of them."""
    for server in ("shop", "bank"):
        stack.host.guard(Target(server, "mcp", f"/{server}"), who_am_i)
        stack.grants.grant_mcp("analyst_duc", server, "items:read items:write")
    for agent, scheme in (("clerk", Scheme.API_KEY), ("porter", Scheme.API_KEY), ("scribe", Scheme.OAUTH2)):
        stack.host.guard(Target(agent, "agent", f"/{agent}", scheme), who_am_i)
        stack.grants.grant_agent("analyst_duc", agent)


@pytest.fixture
def duc(login, targets):
    return login("analyst_duc")
