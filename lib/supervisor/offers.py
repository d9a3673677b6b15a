"""Agent cards as the tools of the supervisor's model."""

import re
from dataclasses import dataclass
from typing import Any

from a2a.types import AgentCard

from lib.a2a_framework.cards import MATERIAL

# OpenAI takes 128 tools, and every one costs tokens on each call.
MOST_OFFERS = 32
LONGEST_DESCRIPTION = 1024
LONGEST_TOOL_NAME = 64
UNGRANTED = "ungranted_"


@dataclass(frozen=True)
class Offer:
    """An agent that the user lacks is offered too, under another name, and is never called.

    With nowhere to put such a part, a model gives it to the wrong agent or drops it.
    """

    agent_id: str
    description: str
    granted: bool
    takes_material: bool

    @property
    def tool_name(self) -> str:
        return self.agent_id if self.granted else f"{UNGRANTED}{self.agent_id}"[:LONGEST_TOOL_NAME]

    def as_tool(self) -> dict[str, Any]:
        request = {"type": "string", "description": "This agent's part, complete in itself."}
        parameters = {"type": "object", "properties": {"request": request}, "required": ["request"]}
        return {"name": self.tool_name, "description": self.description, "parameters": parameters}


def offers_for(question: str, granted: list[AgentCard], others: list[AgentCard]) -> list[Offer]:
    """Of more agents than a model can weigh, those whose cards share the most words with the question."""
    offers = [_offer(card, True) for card in granted] + [_offer(card, False) for card in others]
    if len(offers) > MOST_OFFERS:
        asked = _words(question)
        offers.sort(key=lambda offer: -len(asked & _words(f"{offer.agent_id} {offer.description}")))
    return offers[:MOST_OFFERS]


def _offer(card: AgentCard, granted: bool) -> Offer:
    skills = [text for skill in card.skills for text in (skill.description, *skill.examples)]
    description = " ".join(dict.fromkeys([card.description, *skills]))[:LONGEST_DESCRIPTION]
    return Offer(card.name, description, granted, MATERIAL in card.default_input_modes)


def _words(text: str) -> set[str]:
    """The beginnings of all but the shortest words, so that "invoices" meets "invoicing"."""
    return {word[:5] for word in re.findall(r"[^\W_]{4,}", text.lower())}
