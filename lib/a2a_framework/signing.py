"""Signing a card, and checking that a card is the one that was signed (a JWS over its canonical JSON)."""

from copy import deepcopy
from typing import Any

import jwt
from a2a.client.card_resolver import parse_agent_card
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.types import AgentCard
from a2a.utils.signing import SignatureVerificationError, create_agent_card_signer, create_signature_verifier
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError
from jwt.algorithms import ECAlgorithm

from lib.a2a_framework.cards import Card
from lib.errors import WorkshopError
from lib.identity.keys import ALGORITHM, SigningKey

JWKS_PATH = "/oauth/jwks"


class TamperedCard(WorkshopError):
    def __init__(self) -> None:
        super().__init__(
            "This card's signature is missing or does not match: it was edited, or another stack made it. "
            "Send no credential to the address in it."
        )


def signed(card: Card, base_url: str, key: SigningKey) -> AgentCard:
    sign = create_agent_card_signer(
        jwt.PyJWK(ECAlgorithm.to_jwk(key.private, as_dict=True)),
        {"alg": ALGORITHM, "kid": key.id, "jku": base_url + JWKS_PATH, "typ": "JOSE"},
    )
    return sign(ParseDict(card.served_at(base_url), AgentCard()))


def verified(card: AgentCard | dict[str, Any], keys: jwt.PyJWKSet) -> AgentCard:
    """`keys` come from the stack we trust, never from the card's `jku`, where a forger names their own."""
    verify = create_signature_verifier(lambda key_id, _jku: keys[str(key_id)], [ALGORITHM])
    try:
        parsed = card if isinstance(card, AgentCard) else parse_agent_card(deepcopy(card))
        verify(parsed)
    except (SignatureVerificationError, ParseError, KeyError):
        raise TamperedCard from None
    # The JSON says some things twice, for 1.0 and for 0.3, and parsing reads one. Both must be as signed.
    if isinstance(card, dict) and card not in (agent_card_to_dict(parsed), MessageToDict(parsed)):
        raise TamperedCard
    return parsed
