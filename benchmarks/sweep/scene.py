"""A running stack of one size, with its admin logged in."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import httpx2

from benchmarks.folders import ADMIN, PASSWORD, Size, workshop_folder
from lib.a2a_framework.cards import agent_card
from lib.identity import SessionToken, lab_users
from lib.stack import ANALYTICS, Stack
from lib.web.loopback import client_options


@dataclass(frozen=True)
class Scene:
    stack: Stack
    session: SessionToken
    http: httpx2.Client


@asynccontextmanager
async def scene_of(size: Size) -> AsyncIterator[Scene]:
    """It has as many agents as skills, and every user has logged in and taken a token."""
    with (
        workshop_folder(size) as folder,
        Stack(workspace=folder) as stack,
        httpx2.Client(base_url=stack.url, timeout=60, **client_options(stack.url)) as http,
    ):
        for number in range(size.skills - len(stack.agents.cards)):
            stack.agents.register(agent_card(f"team_{number}", f"Books desks for team {number}."), str.upper)
            stack.grants.grant_agent(ADMIN, f"team_{number}")
        for user_id, user in lab_users(folder.users).items():
            stack.credentials.derive_mcp_token(stack.login(user_id, user.password), ANALYTICS)
        yield Scene(stack, stack.login(ADMIN, PASSWORD), http)
