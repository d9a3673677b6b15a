"""Small agents and raw requests, for the tests of A2A and the supervisor."""

import asyncio
import json
import threading
from uuid import uuid4

from lib.a2a_framework.cards import agent_card
from lib.stack import INVENTORY

PATIENCE = 60
RESTOCK = "Restock 20 units of Lotus Air Laptop"


def serve(stack, name, agent, description="Does a thing.", users=("analyst_duc",), servers=(), **card):
    url = stack.agents.register(agent_card(name, description, **card), agent, servers)
    for user_id in users:
        stack.grants.grant_agent(user_id, name)
    return url


class Gate:
    """An agent that works until the test lets it finish."""

    def __init__(self, answer="The secret result."):
        self.answer = answer
        self.entered, self.opened, self.left = threading.Event(), threading.Event(), threading.Event()

    async def work(self, text):
        self.entered.set()
        try:
            await until(self.opened.is_set)
            return self.answer
        finally:
            self.left.set()


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.01)


async def restocks(stack, session):
    return json.loads(await stack.connect(session, INVENTORY).read_resource("datatech://restocks"))


def message(text, **fields):
    return {"message": {"messageId": uuid4().hex, "role": "ROLE_USER", "parts": [{"text": text}], **fields}}


def rpc(http, agent_id, headers, method, params):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return http.post(f"/a2a/{agent_id}", json=body, headers={"A2A-Version": "1.0", **headers})
