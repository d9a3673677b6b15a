"""An endpoint's failure as one line: the cause, the remedy, and no secret."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import openai

from lib.identity.tokens import redact
from lib.models.endpoint import NO_KEY, Endpoint, ModelError
from lib.web.background import StackStopped

LONGEST_QUOTE = 240
BROKE_OFF = "failed in the middle of its answer. Try again."
CHECK_URL = "Check OPENAI_BASE_URL: it usually ends in /v1."


@contextmanager
def explained(endpoint: Endpoint) -> Iterator[None]:
    """Turn the OpenAI SDK's errors into `ModelError`. The original is dropped: it may quote the key."""
    try:
        yield
    except json.JSONDecodeError:
        raise not_a_model(endpoint) from None
    except openai.APIError as error:
        raise explain(error, endpoint) from None


def explain(error: openai.APIError, endpoint: Endpoint) -> ModelError:
    if isinstance(error, openai.APIResponseValidationError):
        return not_a_model(endpoint)
    if endpoint.is_stand_in and isinstance(error, openai.APIConnectionError):
        return ModelError(str(StackStopped()))
    if endpoint.is_stand_in and isinstance(error, openai.APIStatusError):
        return ModelError(f"The stand-in refused the request: {error.response.text[:LONGEST_QUOTE]}")
    return ModelError(
        f"The model ({endpoint.label}) {_diagnosis(error, endpoint)}{_quote(error.body, endpoint)}"
    )


def broke_off(endpoint: Endpoint, said: str) -> ModelError:
    return ModelError(f"The model ({endpoint.label}) {BROKE_OFF}{_quote(said, endpoint)}")


def not_a_model(endpoint: Endpoint) -> ModelError:
    return ModelError(
        f"{endpoint.host} answered, but not as an OpenAI-compatible API does. {CHECK_URL} "
        "On a guest network, sign in with a browser first."
    )


def is_out_of_credit(status: int, body: str) -> bool:
    """OpenAI answers 429 both when calls come too fast and when the money has run out."""
    return status == 402 or (status == 429 and "insufficient_quota" in body)


def _diagnosis(error: openai.APIError, endpoint: Endpoint) -> str:
    if isinstance(error, openai.APITimeoutError):
        return f"gave no answer in {endpoint.timeout:g} s. Try again, or raise MODEL_TIMEOUT."
    if isinstance(error, openai.APIConnectionError):
        return "cannot be reached. Check that it is running, then OPENAI_BASE_URL, the network and any proxy."
    if isinstance(error, openai.APIStatusError):
        cause, remedy = _refusal(error.status_code, error.response.text, endpoint)
        return f"{cause} ({error.status_code}). {remedy}"
    return BROKE_OFF


def _refusal(status: int, body: str, endpoint: Endpoint) -> tuple[str, str]:
    if is_out_of_credit(status, body):
        return "has no credit left", "Add credit or use another key: waiting will not help."
    # Gemini answers a wrong key with 400.
    if status == 401 or (status == 400 and "api key" in body.lower()):
        if endpoint.key == NO_KEY:
            return "needs a key", "Set OPENAI_API_KEY."
        return "refused the key", "Check OPENAI_API_KEY, and that OPENAI_BASE_URL names the key's provider."
    if status == 403:
        return "is not open to this key", "Check the key's permissions, or set OPENAI_MODEL to another."
    if status in (404, 405):
        return "was not found", f"Set OPENAI_MODEL to a model served there (Azure: a deployment). {CHECK_URL}"
    if status == 407:
        return "is behind a proxy that wants a login", "Put it in the URL in HTTPS_PROXY or HTTP_PROXY."
    if status == 429:
        return "is getting too many requests", "Wait a minute and try again."
    if status >= 500:
        return "or a proxy before it is failing", "Try again in a while."
    return "refused the request", "Start a new conversation, or set OPENAI_MODEL to a model that calls tools."


def _quote(said: object, endpoint: Endpoint) -> str:
    """The endpoint's own words, if it gave any. Gemini wraps its errors in a list."""
    while isinstance(said, list | dict) and said:
        said = said[0] if isinstance(said, list) else said.get("message") or said.get("error")
    if not isinstance(said, str) or not said.strip() or said.lstrip().startswith("<"):
        return ""
    for secret in filter(None, [endpoint.key.get_secret_value(), urlsplit(endpoint.url).password]):
        said = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "…", said)
    return f" It said: {' '.join(redact(said).split())[:LONGEST_QUOTE]}"
