"""Where the settings say that traces go."""

import logging
import os
from dataclasses import dataclass, field
from functools import cache, lru_cache

from lib.settings import Settings, load_settings
from lib.workspace import Workspace

_VARIABLES = [name.upper() for name in Settings.model_fields if name.startswith("langfuse_")]


@dataclass(frozen=True)
class Destination:
    url: str
    public_key: str
    secret_key: str = field(repr=False)

    @property
    def host(self) -> str:
        """The part of the URL that is safe to show."""
        return self.url.split("/")[2].rpartition("@")[2]


def configured_destination() -> Destination | None:
    """Every run asks, so the settings are parsed again only when they have changed."""
    try:
        env_file = Workspace.find().env_file.read_bytes()
    except OSError:
        env_file = b""
    return _destination((env_file, *map(os.environ.get, _VARIABLES)))


@lru_cache(maxsize=1)
def _destination(fingerprint: object) -> Destination | None:
    settings = load_settings()
    if not settings.langfuse_enabled:
        return None
    url = settings.langfuse_base_url or settings.langfuse_host or ""
    if not (settings.langfuse_public_key and settings.langfuse_secret_key):
        warn_once("Tracing stays off until LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY are both set.")
        return None
    # Left to itself, the SDK would send prompts and company data to its public cloud.
    if not url.lower().startswith(("http://", "https://")):
        warn_once(
            "Tracing stays off until LANGFUSE_HOST names your Langfuse, "
            "such as http://localhost:3000 or https://cloud.langfuse.com."
        )
        return None
    secret_key = settings.langfuse_secret_key.get_secret_value()
    return Destination(url.rstrip("/"), settings.langfuse_public_key, secret_key)


@cache
def warn_once(message: str) -> None:
    logging.getLogger("lib.tracing").warning(message)
