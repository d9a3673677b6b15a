"""Settings, from the environment or from `.env`. Each name there begins with HELPDESK_."""

from pathlib import Path

from langchain.chat_models import BaseChatModel, init_chat_model
from pydantic import SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="HELPDESK_",
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
    )

    issuer: str = "http://127.0.0.1:8765"
    mcp_audience: str = "http://127.0.0.1:8801/mcp"
    agent_audience: str = "http://127.0.0.1:8802/a2a"

    # How this one process proves itself to the issuer. Each service has a pair of its own.
    client_id: str = ""
    client_secret: SecretStr = SecretStr("")
    # Without introspection, a token outlives a logout until it expires.
    introspect: bool = True

    model: str = "stand-in"
    model_url: str = ""
    model_key: SecretStr = SecretStr("unused")

    database: Path = Path("helpdesk.db")

    def chat_model(self) -> BaseChatModel:
        url = self.model_url or f"{self.issuer}/stand-in/v1"
        return init_chat_model(f"openai:{self.model}", base_url=url, api_key=self.model_key, timeout=120)
