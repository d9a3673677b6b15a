"""Agent cards, checked without the SDK, so that a stack finds a bad one before it imports anything slow.

A card here is an A2A 1.0 card less what only the server knows: its URLs and its signature.
"""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import jwt
from a2a.client.card_resolver import parse_agent_card
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.types import AgentCard
from a2a.utils.signing import SignatureVerificationError, create_agent_card_signer, create_signature_verifier
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError
from jwt.algorithms import ECAlgorithm
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from lib.errors import WorkshopError, field_faults
from lib.identity import AGENT_SCOPE, Scheme
from lib.identity.directory import checked_name
from lib.identity.tokens import ALGORITHM, SigningKey

AGENTS_PATH = "/a2a"
TOKEN_PATH = "/oauth/token"
API_KEY_HEADER = "X-API-Key"
# A card that lists this input mode says: I write from what other agents found, so hand me their results.
MATERIAL = "text/markdown"
MAX_CARD_BYTES = 64 * 1024
INTERFACES = [("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3"), ("HTTP+JSON", "0.3")]

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class CardError(WorkshopError):
    """A card cannot be served."""


class _Section(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, extra="forbid", frozen=True)


class ApiKey(_Section):
    description: str | None = None
    location: Literal["header"]
    name: str

    @field_validator("name")
    @classmethod
    def _is_our_header(cls, name: str) -> str:
        if name.lower() != API_KEY_HEADER.lower():
            raise ValueError(f"this stack reads API keys from {API_KEY_HEADER}")
        return name


class ClientCredentials(_Section):
    token_url: Annotated[str, Field(pattern=f"{TOKEN_PATH}$")]
    scopes: dict[Literal["agent:call"], Text] = {}


class Flows(_Section):
    client_credentials: ClientCredentials


class OAuth2(_Section):
    description: str | None = None
    flows: Flows


class SecurityScheme(_Section):
    api_key_security_scheme: ApiKey | None = None
    oauth2_security_scheme: OAuth2 | None = Field(default=None, alias="oauth2SecurityScheme")

    @model_validator(mode="before")
    @classmethod
    def _is_one_we_enforce(cls, given: object) -> object:
        known = {spelling for name, field in cls.model_fields.items() for spelling in (name, field.alias)}
        if not (
            isinstance(given, dict) and len(given) == 1 and given.keys() <= known and all(given.values())
        ):
            raise ValueError("unknown scheme; write either apiKeySecurityScheme or oauth2SecurityScheme")
        return given


class Requirement(_Section):
    schemes: dict[str, dict[Literal["list"], list[Literal["agent:call"]]]]


class Skill(_Section):
    id: Text
    name: Text
    description: Text
    tags: list[Text] = Field(min_length=1)
    examples: list[Text] | None = None
    input_modes: list[Text] | None = None
    output_modes: list[Text] | None = None


class Capabilities(_Section):
    streaming: bool = True
    push_notifications: Literal[False] | None = None
    extended_agent_card: Literal[False] | None = None


class Provider(_Section):
    organization: Text
    url: Text


class Card(_Section):
    """`name` is the agent's id: it stands in its URL, in grants and in API keys."""

    name: str
    description: Text
    version: Text = "1.0.0"
    provider: Provider | None = None
    documentation_url: Text | None = None
    icon_url: Text | None = None
    capabilities: Capabilities = Capabilities()
    default_input_modes: list[Text] = Field(default=["text/plain"], min_length=1)
    default_output_modes: list[Text] = Field(default=["text/plain", "application/json"], min_length=1)
    security_schemes: dict[str, SecurityScheme] = Field(min_length=1, max_length=1)
    security_requirements: list[Requirement] = Field(default=[], exclude=True)
    skills: list[Skill] = Field(min_length=1)
    # A card that was fetched, to be changed and served anew, still has these. `served_at` replaces them.
    supported_interfaces: list[Any] = Field(default=[], exclude=True)
    signatures: list[Any] = Field(default=[], exclude=True)

    @field_validator("name")
    @classmethod
    def _is_an_id(cls, name: str) -> str:
        return checked_name(name, "an agent")

    @model_validator(mode="after")
    def _requires_its_scheme(self) -> Self:
        if any(each.schemes.keys() != self.security_schemes.keys() for each in self.security_requirements):
            raise ValueError("securityRequirements: each must name the one scheme of securitySchemes")
        return self

    @property
    def scheme(self) -> Scheme:
        (declared,) = self.security_schemes.values()
        return Scheme.API_KEY if declared.api_key_security_scheme else Scheme.OAUTH2

    @property
    def path(self) -> str:
        return f"{AGENTS_PATH}/{self.name}"

    def served_at(self, base_url: str) -> dict[str, Any]:
        """The whole card as JSON, ready to sign."""
        card = self.model_dump(by_alias=True, exclude_none=True)
        ((label, declared),) = card["securitySchemes"].items()
        if oauth := declared.get("oauth2SecurityScheme"):
            flow = oauth["flows"]["clientCredentials"]
            flow |= {"tokenUrl": base_url + TOKEN_PATH, "scopes": flow["scopes"] or {AGENT_SCOPE: "Call it."}}
        card["securityRequirements"] = [{"schemes": {label: {"list": [AGENT_SCOPE]}}}]
        card["supportedInterfaces"] = [
            {"url": base_url + self.path, "protocolBinding": binding, "protocolVersion": version}
            for binding, version in INTERFACES
        ]
        return card


def agent_card(
    name: str,
    description: str,
    *,
    scheme: Scheme | str = Scheme.API_KEY,
    examples: Iterable[str] = (),
    takes_material: bool = False,
) -> Card:
    """A card with one skill. A supervisor chooses the agent by `description` and `examples`."""
    schemes = {
        Scheme.API_KEY: {"apiKeySecurityScheme": {"location": "header", "name": API_KEY_HEADER}},
        Scheme.OAUTH2: {"oauth2SecurityScheme": {"flows": {"clientCredentials": {"tokenUrl": TOKEN_PATH}}}},
    }
    return checked_card(
        {
            "name": name,
            "description": description,
            "defaultInputModes": ["text/plain", *([MATERIAL] if takes_material else [])],
            "securitySchemes": {Scheme(scheme).value: schemes[Scheme(scheme)]},
            "skills": [
                {"id": name, "name": name, "description": description, "tags": [name], "examples": examples}
            ],
        }
    )


def checked_card(card: "Card | AgentCard | Mapping[str, Any]") -> Card:
    if not isinstance(card, Card | Mapping):
        card = MessageToDict(card) if isinstance(card, AgentCard) else card
    try:
        return Card.model_validate(card)
    except ValidationError as error:
        raise CardError(f"This agent card is not right. {field_faults(error)}.") from None


def read_cards(folder: Path) -> dict[str, Card]:
    """The cards of a folder, by name. Hidden files are an editor's or a file manager's own."""
    if not folder.is_dir():
        raise CardError(f"The folder {folder} is missing. Restore it, or make it empty to serve no agents.")
    paths = (path for path in folder.glob("*") if path.suffix.lower() == ".json" and path.name[0] != ".")
    return {card.name: card for card in map(read_card, sorted(paths))}


def read_card(path: Path) -> Card:
    try:
        if path.stat().st_size > MAX_CARD_BYTES:
            raise CardError(f"{path} is larger than the limit of {MAX_CARD_BYTES >> 10} KB for a card.")
        card = Card.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise CardError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise CardError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except ValidationError as error:
        raise CardError(f"{path} is not right. {field_faults(error)}.") from None
    if card.name != path.stem.lower():
        raise CardError(f"{path} is not right. name: {card.name} belongs in a file named {card.name}.json.")
    return card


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
