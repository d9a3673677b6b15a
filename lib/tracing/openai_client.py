"""The plain OpenAI client, for code that uses no LangChain."""

import importlib
import os

import openai
from starlette.testclient import TestClient

from lib.models.clients import openai_client
from lib.models.endpoint import NO_KEY, configured_endpoint
from lib.models.stand_in import stand_in_app


def make_client(*, traced: bool) -> openai.OpenAI:
    if traced:
        # This import wraps every OpenAI client. ChatOpenAI's calls, which ask for raw responses, have spans.
        os.environ.setdefault("LANGFUSE_OPENAI_SKIP_RAW_RESPONSES", "true")
        importlib.import_module("langfuse.openai")
    if endpoint := configured_endpoint():
        return openai_client(endpoint)
    # No stack may be running, so the stand-in is called within this process.
    in_process = TestClient(stand_in_app("/v1"))
    return openai.OpenAI(
        base_url="http://stand-in/v1", api_key=NO_KEY.get_secret_value(), http_client=in_process
    )
