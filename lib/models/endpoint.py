"""Where the model is: the endpoint that the settings name, or else the offline stand-in."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from pydantic import HttpUrl, SecretStr, ValidationError

from lib.errors import WorkshopError, listing
from lib.settings import Settings, load_settings

OPENAI_URL = "https://api.openai.com/v1"
OPENAI_DOMAIN = "api.openai.com"
AZURE_DOMAINS = (
    "openai.azure.com",
    "services.ai.azure.com",
    "cognitiveservices.azure.com",
    "api.cognitive.microsoft.com",
    "openai.azure.us",
    "cognitiveservices.azure.us",
)
OLLAMA_PORT = 11434
DEFAULT_MODEL = "gpt-5.4-mini"
STAND_IN = "stand-in"
GULLIBLE = "gullible"
STAND_INS = {STAND_IN: "the offline stand-in", GULLIBLE: "the gullible offline stand-in"}

# Given no key, the OpenAI SDK would send the one in the environment, or refuse to start.
NO_KEY = SecretStr("no-key")


class ModelError(WorkshopError):
    """The model gave no answer."""


class UnfinishedReply(ModelError):
    """The model began a reply that cannot be used. None of its tool calls is made.

    `reason` is length, content_filter, refusal, broke_off or call_as_text. `text` is what came of the answer.
    """

    def __init__(self, message: str, reason: str = "broke_off", text: str = "") -> None:
        super().__init__(message)
        self.reason = reason
        self.text = text


@dataclass(frozen=True, repr=False)
class Endpoint:
    url: str
    model: str
    key: SecretStr = NO_KEY
    timeout: float = 120
    is_stand_in: bool = False

    @property
    def is_openai(self) -> bool:
        return self._is_at(OPENAI_DOMAIN)

    @property
    def is_ollama(self) -> bool:
        return urlsplit(self.url).port == OLLAMA_PORT

    @property
    def needs_responses_api(self) -> bool:
        """Whether to use the Responses API. OpenAI's newer models refuse tools without it, on Azure too."""
        return self._is_at(OPENAI_DOMAIN, *AZURE_DOMAINS)

    @property
    def host(self) -> str:
        """The part of the URL that is safe to show: the rest may hold a password."""
        return urlsplit(self.url).netloc.rpartition("@")[2]

    @property
    def label(self) -> str:
        return STAND_INS[self.model] if self.is_stand_in else f"{self.model} at {self.host}"

    def __repr__(self) -> str:
        return f"<Endpoint: {self.label}>"

    def _is_at(self, *domains: str) -> bool:
        name = f".{urlsplit(self.url).hostname}".rstrip(".")
        return any(name.endswith(f".{domain}") for domain in domains)


def configured_endpoint(settings: Settings | None = None) -> Endpoint | None:
    """The endpoint that the settings name right now, or None with neither a key nor a URL."""
    settings = settings or load_settings()
    url = settings.openai_base_url or settings.openai_api_base
    if not (settings.openai_api_key or url):
        return None
    return Endpoint(
        _base_url(url or OPENAI_URL),
        settings.openai_model or DEFAULT_MODEL,
        _checked(settings.openai_api_key or NO_KEY),
        settings.model_timeout,
    )


def find_endpoint(stand_in_url: str, stand_in: str | None = None) -> Endpoint:
    """The stand-in of that name; without a name the configured endpoint, if there is one."""
    if stand_in is None:
        return configured_endpoint() or find_endpoint(stand_in_url, STAND_IN)
    if stand_in not in STAND_INS:
        raise ModelError(f"There is no stand-in named {stand_in!r:.80}. There is: {listing(STAND_INS)}.")
    return Endpoint(stand_in_url, stand_in, is_stand_in=True)


def _base_url(url: str) -> str:
    try:
        HttpUrl(url)
    except ValidationError:
        raise ModelError("OPENAI_BASE_URL is not a URL. Write it like http://localhost:11434/v1.") from None
    # Providers' pages often show the whole route, to which the SDK would add this part a second time.
    return url.rstrip("/").removesuffix("/chat/completions").removesuffix("/responses")


def _checked(key: SecretStr) -> SecretStr:
    if not all("!" <= character <= "~" for character in key.get_secret_value()):
        raise ModelError("OPENAI_API_KEY holds a space or a character that no key has. Copy the key again.")
    return key
