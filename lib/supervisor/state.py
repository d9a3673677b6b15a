"""What the graph's nodes share. `State` is remembered; `Context` lasts for one call and holds the session."""

import time
from dataclasses import dataclass
from typing import Annotated, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AnyMessage

from lib.a2a_framework.client import AgentClient
from lib.identity import SessionToken
from lib.supervisor.offers import Offer
from lib.supervisor.outcome import DelegatedPart


def _updated(delegations: list[DelegatedPart], changed: list[DelegatedPart]) -> list[DelegatedPart]:
    return list({each.key: each for each in [*delegations, *changed]}.values())


class State(TypedDict, total=False):
    # The conversation.
    context_id: str
    messages: list[AnyMessage]
    earlier: list[list[DelegatedPart]]
    # The request in hand.
    question: str
    began: float
    offers: list[Offer]
    delegations: Annotated[list[DelegatedPart], _updated]
    stopped: str


@dataclass(frozen=True)
class Context:
    session: SessionToken
    client: AgentClient
    model: BaseChatModel
    delegation_seconds: float
    deadline: float

    @property
    def seconds_left(self) -> float:
        return max(0, self.deadline - time.monotonic())


def in_state(state: State, *wanted: str) -> list[DelegatedPart]:
    return [each for each in state.get("delegations", []) if each.state in wanted]


def sources_of(state: State) -> list[str]:
    """All that a figure may rest on: the user's own words, and what the agents vouched for."""
    said = [str(message.text) for message in state["messages"] if message.type == "human"]
    requests = [*state["earlier"], state["delegations"]]
    return said + [source for request in requests for each in request for source in each.sources]
