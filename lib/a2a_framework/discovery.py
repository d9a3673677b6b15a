"""The client's side of the registry: fetching cards, and trusting none whose signature is wrong."""

from functools import partial
from typing import Any

import jwt
from a2a.types import AgentCard
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH

from lib.a2a_framework.cards import AGENTS_PATH
from lib.a2a_framework.signing import JWKS_PATH, TamperedCard, verified
from lib.errors import WorkshopError
from lib.identity import SessionToken
from lib.identity.client import IdentityClient, bearer
from lib.identity.names import checked_name
from lib.identity.session import token_of
from lib.web.problems import Problem


class NoSuchAgent(WorkshopError):
    def __init__(self, agent_id: str) -> None:
        super().__init__(f"No agent named {agent_id} is registered here. Check the name, or register it.")


class Discovery:
    def __init__(self, identity: IdentityClient) -> None:
        self._get = partial(identity.request, "GET")
        self._keys: jwt.PyJWKSet | None = None
        self._checked: dict[str, tuple[Any, AgentCard]] = {}

    async def cards(self, session: SessionToken, granted: bool) -> list[AgentCard]:
        listed = await self._get(AGENTS_PATH, params={"granted": granted}, headers=bearer(token_of(session)))
        return [await self._remembered(card) for card in listed]

    async def fetch(self, agent_id: str) -> AgentCard:
        path = f"{AGENTS_PATH}/{checked_name(agent_id, 'an agent')}{AGENT_CARD_WELL_KNOWN_PATH}"
        try:
            card = await self._remembered(await self._get(path))
        except Problem as problem:
            if problem.status != 404:
                raise
            raise NoSuchAgent(agent_id) from None
        if card.name != agent_id:
            raise TamperedCard
        return card

    async def known(self, agent_id: str) -> AgentCard:
        """The card as it was last seen."""
        return self._checked[agent_id][1] if agent_id in self._checked else await self.fetch(agent_id)

    async def verified(self, card: AgentCard | dict[str, Any]) -> AgentCard:
        self._keys = self._keys or jwt.PyJWKSet.from_dict(await self._get(JWKS_PATH))
        return verified(card, self._keys)

    async def _remembered(self, served: dict[str, Any]) -> AgentCard:
        """A signature that was good stays good, so a card is checked again only when it differs."""
        last = self._checked.get(str(served.get("name")))
        if last and last[0] == served:
            return last[1]
        card = await self.verified(served)
        self._checked[card.name] = served, card
        return card
