"""An endpoint's failure as one line: the cause, the remedy, and no secret."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx2
import openai
from pydantic import ValidationError

from lib.errors import field_faults
from lib.identity import redact
from lib.models.endpoint import NO_KEY, Endpoint, ModelError, UnfinishedReply
from lib.web.background import StackStopped

LONGEST_QUOTE = 240
CHECK_URL = "Check OPENAI_BASE_URL: it usually ends in /v1."
RAISE_WINDOW = "On Ollama, start the server with OLLAMA_CONTEXT_LENGTH=16384."

UNFINISHED = {
    "length": "was cut off at its length limit, so its answer is incomplete. Ask for less at a time.",
    "content_filter": "was stopped by its provider's content filter. Put the request in other words.",
    "refusal": "refused to answer. Put the request in other words.",
    "broke_off": "failed in the middle of its answer. Try again.",
    "call_as_text": (
        "wrote a tool call as text, so no tool was called. Turn on the server's tool calling (llama.cpp: "
        "--jinja; vLLM: --tool-call-parser), or set OPENAI_MODEL to a model that calls tools."
    ),
}
# What an error's body says, where its status does not tell. Each provider has its own words.
FILTERED = re.compile(r"content_filter|content_policy_violation|ResponsibleAIPolicyViolation|was flagged")
DAILY_LIMIT = re.compile(r"per[ _-]?day|daily", re.IGNORECASE)
TOO_LONG = re.compile(
    r"context[ _](length|window|size)|prompt is too long|too many tokens|no user query found", re.IGNORECASE
)
STATUS_BY_WORDS = {
    429: r"rate.?limit|too.many.requests|resource.exhausted|quota",
    401: r"invalid_api_key|authentication|unauthorized",
    404: r"model_not_found",
    400: rf"invalid_request|invalid_argument|invalid_prompt|{FILTERED.pattern}|{TOO_LONG.pattern}",
}


class ErrorInReply(Exception):
    """An error that came inside a 200, with the status that it would have had by itself."""

    def __init__(self, body: object) -> None:
        self.body = body
        self.text = json.dumps(body, default=str)
        self.status = _status_in(self.text)


@contextmanager
def explained(endpoint: Endpoint) -> Iterator[None]:
    """Turn the OpenAI SDK's errors into `ModelError`. The original is dropped: it may quote the key."""
    try:
        yield
    except (json.JSONDecodeError, openai.APIError) as error:
        raise explain(error, endpoint) from None


def explain(error: Exception, endpoint: Endpoint, text: str = "") -> ModelError:
    """The `ModelError` for whatever a call raised. `text` is the answer as far as it had come."""
    if isinstance(error, ModelError):
        return error
    if isinstance(error, openai.LengthFinishReasonError):
        return unfinished(endpoint, "length", text)
    if isinstance(error, openai.ContentFilterFinishReasonError):
        return unfinished(endpoint, "content_filter", text)
    is_disconnected = isinstance(error, openai.APIConnectionError | httpx2.TransportError)
    if endpoint.is_stand_in and is_disconnected:
        return ModelError(str(StackStopped()))
    status, said = status_and_text(error)
    body = getattr(error, "body", None)
    if status in (400, 403) and FILTERED.search(said):
        return unfinished(endpoint, "content_filter", text, body)
    if text:
        return unfinished(endpoint, "broke_off", text, body)
    if endpoint.is_stand_in and status:
        return ModelError(f"The stand-in refused the request: {said[:LONGEST_QUOTE]}")
    if status:
        cause, remedy = _diagnosis(status, said, endpoint)
        finding = f"{cause} ({status}). {remedy}{_quote(body, endpoint)}"
    elif isinstance(error, openai.APITimeoutError | httpx2.TimeoutException):
        finding = f"gave no answer in {endpoint.timeout:g} s. Try again, or raise MODEL_TIMEOUT."
    elif isinstance(error, httpx2.TransportError):
        return unfinished(endpoint, "broke_off")
    elif isinstance(error, ValidationError):
        finding = f"gave an answer that does not fit its schema. {field_faults(error)}. Try again."
    elif is_disconnected:
        finding = (
            "cannot be reached. Check that it is running, then OPENAI_BASE_URL, the network and any proxy."
        )
    else:
        return not_a_model(endpoint)
    return ModelError(f"The model ({endpoint.label}) {finding}")


def unfinished(endpoint: Endpoint, reason: str, text: str = "", said: object = None) -> UnfinishedReply:
    message = f"The model ({endpoint.label}) {UNFINISHED[reason]}{_quote(said, endpoint)}"
    if reason == "length" and endpoint.is_ollama:
        message += f" {RAISE_WINDOW}"
    return UnfinishedReply(message, reason, text)


def not_a_model(endpoint: Endpoint) -> ModelError:
    return ModelError(
        f"{endpoint.host} answered, but not as an OpenAI-compatible API does. {CHECK_URL} "
        "On a guest network, sign in with a browser first."
    )


def status_and_text(error: Exception) -> tuple[int, str]:
    """The status and the body of an error that the endpoint reported; for any other, 0 and no text."""
    if isinstance(error, openai.APIStatusError):
        return error.status_code, error.response.text
    if isinstance(error, ErrorInReply):
        return error.status, error.text
    return 0, ""


def is_transient(status: int, body: str) -> bool:
    """Whether the same request may succeed in a moment."""
    if status == 429:
        return not (_is_out_of_credit(status, body) or DAILY_LIMIT.search(body))
    return (status in (408, 409) or status >= 500) and not TOO_LONG.search(body)


def wait_asked_in(body: str) -> float | None:
    """The seconds in Gemini's `RetryInfo`, which stands in place of a Retry-After header."""
    found = re.search(r"retryDelay\W+(\d+(?:\.\d+)?)s", body)
    return float(found[1]) if found else None


def _is_out_of_credit(status: int, body: str) -> bool:
    """OpenAI answers 429 both when calls come too fast and when the money has run out."""
    return status == 402 or (status == 429 and "insufficient_quota" in body)


def _status_in(body: str) -> int:
    given = re.search(r'"(?:code|status|status_code)": "?([45]\d\d)\b', body)
    if given:
        return int(given[1])
    for status, words in STATUS_BY_WORDS.items():
        if re.search(words, body, re.IGNORECASE):
            return status
    return 500


def _diagnosis(status: int, body: str, endpoint: Endpoint) -> tuple[str, str]:
    """The cause and the remedy."""
    if _is_out_of_credit(status, body):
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
    if status == 429 and DAILY_LIMIT.search(body):
        return "has reached its daily limit", "Use another model or key, or go on tomorrow."
    if status == 429:
        seconds = wait_asked_in(body)
        return (
            "is getting too many requests",
            f"Wait {f'{seconds:g} s' if seconds else 'a minute'} and try again.",
        )
    if status == 413 or TOO_LONG.search(body):
        remedy = f"Start a new conversation, or ask for less. {RAISE_WINDOW if endpoint.is_ollama else ''}"
        return "cannot fit the conversation in its context window", remedy.strip()
    if status >= 500 or status == 408:
        return "or a proxy before it is failing", "Try again in a while."
    return "refused the request", "Start a new conversation, or set OPENAI_MODEL to a model that calls tools."


def _quote(said: object, endpoint: Endpoint) -> str:
    """The endpoint's own words, if it gave any. Gemini wraps its errors in a list."""
    while isinstance(said, list | dict) and said:
        said = said[0] if isinstance(said, list) else said.get("error") or said.get("message")
    if not isinstance(said, str) or not said.strip() or said.lstrip().startswith("<"):
        return ""
    for secret in filter(None, [endpoint.key.get_secret_value(), urlsplit(endpoint.url).password]):
        said = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "…", said)
    return f" It said: {' '.join(redact(said).split())[:LONGEST_QUOTE]}".encode(errors="replace").decode()
