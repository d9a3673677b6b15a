"""Agent cards: making, reading and checking them, signing them, and verifying a signature.

A card is the SDK's `AgentCard`. Its author leaves out what only the server knows: its URLs and its signature.
Its `name` is the agent's id, which stands in its URL, in grants and in API keys.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import jwt
from a2a.client.card_resolver import parse_agent_card
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.types import AgentCard, SecurityScheme
from a2a.utils.errors import InvalidParamsError
from a2a.utils.proto_utils import validate_proto_required_fields
from a2a.utils.signing import SignatureVerificationError, create_agent_card_signer, create_signature_verifier
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError
from jwt.algorithms import ECAlgorithm

from lib.errors import WorkshopError
from lib.identity import AGENT_SCOPE, Scheme
from lib.identity.directory import BadName, checked_name
from lib.identity.tokens import ALGORITHM, SigningKey

AGENTS_PATH = "/a2a"
TOKEN_PATH = "/oauth/token"
JWKS_PATH = "/oauth/jwks"
API_KEY_HEADER = "X-API-Key"
# A card that lists this input mode says: I write from what other agents found, so hand me their results.
MATERIAL = "text/markdown"
# The tag of a skill that the stack passes on to an agent that somebody else runs.
OUTSIDE = "outside agent"
MAX_CARD_BYTES = 64 * 1024
INTERFACES = [("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3"), ("HTTP+JSON", "0.3")]


class CardError(WorkshopError):
    """A card cannot be served."""


class TamperedCard(WorkshopError):
    def __init__(self) -> None:
        super().__init__(
            "This card's signature is missing or does not match: it was edited, or another stack made it. "
            "Send no credential to the address in it."
        )


def agent_card(
    name: str,
    description: str,
    *,
    scheme: Scheme | str = Scheme.API_KEY,
    examples: Iterable[str] = (),
    takes_material: bool = False,
) -> AgentCard:
    """Make a card with one skill. A supervisor chooses the agent by `description` and `examples`."""
    schemes = {
        Scheme.API_KEY: {"apiKeySecurityScheme": {"location": "header", "name": API_KEY_HEADER}},
        Scheme.OAUTH2: {"oauth2SecurityScheme": {"flows": {"clientCredentials": {"tokenUrl": TOKEN_PATH}}}},
    }
    examples = [examples] if isinstance(examples, str) else list(examples)
    return checked_card(
        {
            "name": name,
            "description": description,
            "defaultInputModes": ["text/plain", MATERIAL] if takes_material else ["text/plain"],
            "securitySchemes": {Scheme(scheme).value: schemes[Scheme(scheme)]},
            "skills": [
                {"id": name, "name": name, "description": description, "tags": [name], "examples": examples}
            ],
        }
    )


def path_of(card: AgentCard) -> str:
    return f"{AGENTS_PATH}/{card.name}"


def scheme_of(card: AgentCard) -> Scheme:
    (declared,) = card.security_schemes.values()
    return Scheme.API_KEY if declared.HasField("api_key_security_scheme") else Scheme.OAUTH2


def is_outside(card: AgentCard) -> bool:
    """Whether somebody else wrote this card's words, and will write its answers."""
    return any(OUTSIDE in skill.tags for skill in card.skills)


def read_cards(folder: Path) -> dict[str, AgentCard]:
    """Read the cards of a folder, by name. Hidden files are an editor's or a file manager's own."""
    if not folder.is_dir():
        raise CardError(f"The folder {folder} is missing. Restore it, or make it empty to serve no agents.")
    cards = {}
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() == ".json" and not path.name.startswith("."):
            card = read_card(path)
            cards[card.name] = card
    return cards


def read_card(path: Path) -> AgentCard:
    try:
        if path.stat().st_size > MAX_CARD_BYTES:
            raise CardError(f"{path} is larger than the limit of {MAX_CARD_BYTES >> 10} KB for a card.")
        written = json.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise CardError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise CardError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise CardError(f"{path} is not right. Invalid JSON: {error}.") from None
    card = checked_card(written, str(path))
    if card.name != path.stem.lower():
        raise CardError(f"{path} is not right. name: {card.name} belongs in a file named {card.name}.json.")
    return card


def checked_card(given: AgentCard | Mapping[str, Any], what: str = "This agent card") -> AgentCard:
    """Return a copy of the card with our defaults filled in, or raise `CardError` with each of its faults."""
    written = MessageToDict(given) if isinstance(given, AgentCard) else given
    if not isinstance(written, Mapping):
        raise CardError(f"{what} is not right. A card is an AgentCard or a JSON object, not {given!r:.60}.")
    try:
        card = ParseDict(dict(written), AgentCard())
    except ParseError as error:
        raise CardError(f"{what} is not right. {' '.join(str(error).split())}") from None
    _fill_in_defaults(card)
    faults = [*_missing_fields(card), *_policy_faults(card)]
    if faults:
        raise CardError(f"{what} is not right. {'; '.join(fault.rstrip('.') for fault in faults)}.")
    return card


def _fill_in_defaults(card: AgentCard) -> None:
    card.description = card.description.strip()
    card.version = card.version or "1.0.0"
    if not card.capabilities.HasField("streaming"):
        card.capabilities.streaming = True
    if not card.default_input_modes:
        card.default_input_modes.append("text/plain")
    if not card.default_output_modes:
        card.default_output_modes.extend(["text/plain", "application/json"])
    for declared in card.security_schemes.values():
        flows = declared.oauth2_security_scheme.flows
        if flows.HasField("client_credentials") and not flows.client_credentials.scopes:
            flows.client_credentials.scopes[AGENT_SCOPE] = "Call it."
    # A card that was fetched, to be changed and served anew, still has these. `signed` writes them.
    card.ClearField("supported_interfaces")
    card.ClearField("signatures")


def _missing_fields(card: AgentCard) -> Iterator[str]:
    """Yield what the protocol requires and the card lacks."""
    try:
        validate_proto_required_fields(card)
    except InvalidParamsError as error:
        for fault in (error.data or {})["errors"]:
            if fault["field"] != "supported_interfaces":
                yield f"{fault['field']}: {fault['message']}"


def _policy_faults(card: AgentCard) -> Iterator[str]:
    """Yield what the protocol allows and this stack could not enforce or serve."""
    try:
        checked_name(card.name, "an agent")
    except BadName as error:
        yield f"name: {error}"
    if len(card.security_schemes) != 1:
        yield "securitySchemes: Field required, with exactly one scheme"
    for label, declared in card.security_schemes.items():
        for fault in _scheme_faults(declared):
            yield f"securitySchemes.{label}{fault}"
    for requirement in card.security_requirements:
        scopes = {scope for needed in requirement.schemes.values() for scope in needed.list}
        if set(requirement.schemes) != set(card.security_schemes) or scopes - {AGENT_SCOPE}:
            yield f"securityRequirements: each must name the card's scheme, and no scope but {AGENT_SCOPE}"
    unsupported = {
        "capabilities.pushNotifications": card.capabilities.push_notifications,
        "capabilities.extendedAgentCard": card.capabilities.extended_agent_card,
        "capabilities.extensions": card.capabilities.extensions,
        "skills.securityRequirements": any(skill.security_requirements for skill in card.skills),
    }
    for field, is_asked_for in unsupported.items():
        if is_asked_for:
            yield f"{field}: this stack does not support it"


def _scheme_faults(declared: SecurityScheme) -> Iterator[str]:
    if declared.HasField("api_key_security_scheme"):
        key = declared.api_key_security_scheme
        if key.location != "header":
            yield ".apiKeySecurityScheme.location: this stack reads API keys from a header"
        if key.name.lower() != API_KEY_HEADER.lower():
            yield f".apiKeySecurityScheme.name: this stack reads API keys from {API_KEY_HEADER}"
    elif declared.HasField("oauth2_security_scheme"):
        flow = declared.oauth2_security_scheme.flows.client_credentials
        if not flow.token_url.endswith(TOKEN_PATH) or set(flow.scopes) != {AGENT_SCOPE}:
            yield f": write a clientCredentials flow with tokenUrl {TOKEN_PATH} and the scope {AGENT_SCOPE}"
    else:
        yield ": unknown scheme; write either apiKeySecurityScheme or oauth2SecurityScheme"


def signed(card: AgentCard, base_url: str, key: SigningKey) -> AgentCard:
    """Return a checked card as it is served: with its URLs, and a JWS over its canonical JSON."""
    served = deepcopy(card)
    ((label, declared),) = served.security_schemes.items()
    if scheme_of(card) is Scheme.OAUTH2:
        declared.oauth2_security_scheme.flows.client_credentials.token_url = base_url + TOKEN_PATH
    served.ClearField("security_requirements")
    served.security_requirements.add().schemes[label].list.append(AGENT_SCOPE)
    url = base_url + path_of(card)
    for binding, version in INTERFACES:
        served.supported_interfaces.add(url=url, protocol_binding=binding, protocol_version=version)
    sign = create_agent_card_signer(
        jwt.PyJWK(ECAlgorithm.to_jwk(key.private, as_dict=True)),
        {"alg": ALGORITHM, "kid": key.id, "jku": base_url + JWKS_PATH, "typ": "JOSE"},
    )
    return sign(served)


def verified(card: AgentCard | dict[str, Any], keys: jwt.PyJWKSet) -> AgentCard:
    """Return the card if one of `keys` signed it just so, or raise `TamperedCard`.

    `keys` come from the stack we trust, never from the card's `jku`, where a forger names their own.
    """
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
