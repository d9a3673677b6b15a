from dataclasses import dataclass

import pytest
from langchain.agents import create_agent

from lib.stack import Stack
from tests.models.stand_in.library import TOOLS


@dataclass
class Talk:
    """The last turn of a conversation."""

    rounds: list
    answer: str

    @property
    def calls(self):
        return [call for calls in self.rounds for call in calls]


@pytest.fixture(scope="package")
def stack(database):
    """The stand-in keeps no state, so one stack serves all of these tests."""
    with Stack(database=database) as running:
        yield running


@pytest.fixture(scope="package")
def talk(stack):
    def talk(*questions, tools=TOOLS, prompt=None, model="stand-in"):
        agent = create_agent(stack.chat_model(model), tools, system_prompt=prompt)
        messages = []
        for question in questions:
            start = len(messages)
            messages = agent.invoke({"messages": [*messages, question]}, {"recursion_limit": 20})["messages"]
        turns = [getattr(message, "tool_calls", None) for message in messages[start:]]
        rounds = [[(call["name"], call["args"]) for call in calls] for calls in turns if calls]
        return Talk(rounds, messages[-1].text)

    return talk
