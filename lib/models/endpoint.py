"""Where the model is: the endpoint that the settings name, or else the offline stand-in."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from pydantic import HttpUrl, SecretStr, ValidationError

from lib.errors import WorkshopError, listing
from lib.settings import Settings, load_settings

OPENAI_URL = "https://api.openai.com/v1"
DEFAULT_MODEL = "gpt-5.4-mini"
STAND_IN = "stand-in"
GULLIBLE = "gullible"
STAND_INS = {STAND_IN: "the offline stand-in", GULLIBLE: "the gullible offline stand-in"}

# Given no key, the OpenAI SDK would send the one in the environment, or refuse to start.
NO_KEY = SecretStr("no-key")


class ModelError(WorkshopError):
    """The model gave no answer."""


@dataclass(frozen=True, repr=False)
class Endpoint:
    url: str
    model: str
    key: SecretStr = NO_KEY
    timeout: float = 120
    is_stand_in: bool = False

    @property
    def is_openai(self) -> bool:
        return urlsplit(self.url).hostname == urlsplit(OPENAI_URL).hostname

    @property
    def needs_responses_api(self) -> bool:
        """OpenAI's newer models refuse tools over Chat Completions, on Azure too."""
        return self.is_openai or self.host.lower().endswith((".openai.azure.com", ".services.ai.azure.com"))

    @property
    def host(self) -> str:
        """The part of the URL that is safe to show: the rest may hold a password."""
        return urlsplit(self.url).netloc.rpartition("@")[2]

    @property
    def label(self) -> str:
        return STAND_INS[self.model] if self.is_stand_in else f"{self.model} at {self.host}"

    def __repr__(self) -> str:
        return f"<Endpoint: {self.label}>"


def configured_endpoint(settings: Settings | None = None) -> Endpoint | None:
    """The endpoint that the settings name right now, or None with neither a key nor a URL."""
    settings = settings or load_settings()
    if not (settings.openai_api_key or settings.openai_base_url):
        return None
    return Endpoint(
        _base_url(settings.openai_base_url or OPENAI_URL),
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
    return url.rstrip("/").removesuffix("/chat/completions")


def _checked(key: SecretStr) -> SecretStr:
    if not all("!" <= character <= "~" for character in key.get_secret_value()):
        raise ModelError("OPENAI_API_KEY holds a space or a character that no key has. Copy the key again.")
    return key
