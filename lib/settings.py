"""Settings, from the environment and the workspace's `.env`. The environment wins."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from dotenv.parser import parse_stream
from pydantic import Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from lib.errors import WorkshopError, field_faults
from lib.workspace import Workspace


class SettingsError(WorkshopError):
    """A setting cannot be read."""


class Settings(BaseSettings):
    """`.env.example` explains each field."""

    model_config = SettingsConfigDict(
        env_file_encoding="utf-8-sig", env_ignore_empty=True, extra="ignore", frozen=True
    )

    openai_api_key: SecretStr | None = None
    openai_base_url: str | None = None
    openai_api_base: str | None = None
    openai_model: str | None = None
    model_timeout: float = Field(default=120, gt=0)

    langfuse_enabled: bool = False
    langfuse_public_key: str | None = None
    langfuse_secret_key: SecretStr | None = None
    langfuse_host: str | None = None
    langfuse_base_url: str | None = None

    base_url: str | None = None
    project_slug: str | None = None
    workshop_user: str | None = None
    workshop_password: SecretStr | None = None
    allowed_hosts: Annotated[tuple[str, ...], NoDecode] = ("hooks.slack.com",)
    slack_signing_secret: SecretStr | None = None
    slack_bot_token: SecretStr | None = None

    rate_limit: float = Field(default=1000, gt=0)

    @model_validator(mode="before")
    @classmethod
    def _drop_padding(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Trim each value: a pasted one often brings a space or a line end along."""
        trimmed = {name: value.strip() if isinstance(value, str) else value for name, value in values.items()}
        return {name: value for name, value in trimmed.items() if value != ""}

    @field_validator("allowed_hosts", mode="before")
    @classmethod
    def _split_hosts(cls, hosts: object) -> object:
        return hosts.lower().replace(",", " ").split() if isinstance(hosts, str) else hosts


def load_settings() -> Settings:
    """The settings as they are now, so that a key set a moment ago counts."""
    env_file = Workspace.find().env_file
    content = env_file.read_bytes() if env_file.is_file() else None
    return _parsed(env_file, content, tuple(os.environ.items()))


def forget_settings() -> None:
    """Use the defaults from now on, child processes too, so that no key is spent and nothing is traced."""
    for name in list(os.environ):
        if name.lower() in Settings.model_fields or name == "WORKSHOP_HOME":
            del os.environ[name]
    os.environ["WORKSHOP_ENV_FILE"] = os.devnull


@lru_cache(maxsize=1)
def _parsed(env_file: Path, content: bytes | None, environment: object) -> Settings:
    """Parse the settings, again only when an input differs: it takes milliseconds, and every task asks."""
    try:
        if content:
            _refuse_unreadable_lines(env_file)
        return Settings(_env_file=env_file)
    except UnicodeError:
        raise SettingsError(f"{env_file} is not UTF-8 text. Save it again as UTF-8.") from None
    except ValidationError as error:
        raise SettingsError(f"{field_faults(error)}. Correct it in {env_file} or the environment.") from None


def _refuse_unreadable_lines(env_file: Path) -> None:
    """Name the first line that is not NAME=value. If skipped, it would silently mean the stand-in."""
    with env_file.open(encoding="utf-8-sig") as lines:
        for binding in parse_stream(lines):
            if binding.error or (binding.key and not binding.key.isidentifier()):
                text, first_line = binding.original
                line = first_line + text[: -len(text.lstrip())].count("\n")
                raise SettingsError(f"Line {line} of {env_file} cannot be read. Write it as NAME=value.")
