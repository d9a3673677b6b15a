"""Other people's agents, served under our identity.

The stack stands in front of such an agent: users call the stack's URL, with grants and the audit log as for
our own agents, and `OutsideAgent` passes each task on. The user's credential goes no further than the stack.
All that comes back is data: the card's words are cut short and marked, and no report or record is believed.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any, cast
from uuid import uuid4

import httpx2
from a2a.client import Client, ClientCallContext, ClientConfig, ClientFactory
from a2a.client.card_resolver import parse_agent_card
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.tasks import TaskStore
from a2a.types import (
    AgentCard,
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    Message,
    Part,
    Role,
    SendMessageRequest,
    StreamResponse,
    Task,
    TaskState,
)
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH, VERSION_HEADER
from a2a.utils.errors import A2AError
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError

from lib.a2a_framework.cards import MATERIAL, OUTSIDE, CardError, agent_card
from lib.a2a_framework.executor import CHECK_FIRST, Reporter
from lib.a2a_framework.replies import Reply, status_message
from lib.a2a_framework.store import ChangeLog
from lib.a2a_framework.watch import Rejected, task_for, updater_for
from lib.errors import WorkshopError
from lib.identity import Scheme
from lib.identity.client import bearer
from lib.web.loopback import client_options, is_loopback

CARD_SECONDS = 10
SILENCE_SECONDS = 600
CANCEL_SECONDS = 1
POLL_SECONDS = 0.25
MAX_RESPONSE_BYTES = 16 * 1024 * 1024
MAX_STREAMED_PARTS = 1000
MAX_DESCRIPTION = 500
MAX_EXAMPLES = 5
MAX_EXAMPLE = 120
MAX_MODES = 20
MAX_NOTE = 500
MAX_NOTES = 100
BINDINGS = ["JSONRPC", "HTTP+JSON"]
# What the SDK's parsers raise on JSON of the wrong shape.
MALFORMED = (ParseError, ValueError, TypeError, KeyError, AttributeError, RecursionError)
# The key in our task's metadata for the ids that the other side gave its own task and context.
REMOTE = "remote"

Headers = dict[str, str]


class OutsideAgentError(WorkshopError):
    """Somebody else's agent cannot be reached, or its answer cannot be used."""


class OutsideAgent(AgentExecutor):
    """Passes each task on to the agent of `card`, with the headers that `credential` gives for the caller."""

    def __init__(
        self,
        name: str,
        card: AgentCard,
        http: httpx2.AsyncClient,
        credential: Callable[[], Headers],
        tasks: TaskStore,
        changes: ChangeLog,
    ) -> None:
        self._name = name
        self._url = card.supported_interfaces[0].url
        self._client = _client_for(card, http)
        self._credential = credential
        self._tasks = tasks
        self._changes = changes

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        if not context.current_task:
            await event_queue.enqueue_event(task_for(context))
        reporter = Reporter(context, event_queue, self._changes)
        await reporter.updater.start_work()
        task = _RemoteTask(self._name, self._client, self._credential)
        try:
            reply = await task.run(await self._message_for(context), reporter)
            ids = {"url": self._url, "task": reply.task_id, "context": reply.context_id}
            await reporter.updater.update_status(TaskState.TASK_STATE_WORKING, metadata={REMOTE: ids})
            await self._deliver(reply, reporter)
        except OutsideAgentError as error:
            # It keeps no record that we could read, so after an answer nobody here knows what it did.
            raise OutsideAgentError(
                f"{error} {CHECK_FIRST if context.current_task else ''}".strip()
            ) from None

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        """Cancel a task that waits for an answer. A running one is cancelled as `execute` ends."""
        task = context.current_task or Task()
        task_id = self._ids_in(task).get("task")
        if task_id:
            await _RemoteTask(self._name, self._client, self._credential).cancel(task_id)
        if task_id and task.status.state == TaskState.TASK_STATE_WORKING:
            note = status_message(task.id, task.context_id, f"The task was cancelled. {CHECK_FIRST}")
            await updater_for(context, event_queue).cancel(note)

    async def _message_for(self, context: RequestContext) -> Message:
        """Make the message to pass on. Ids that a user chose stay here: all users may share one key there."""
        parts = (context.message or Message()).parts
        message = Message(message_id=str(uuid4()), role=Role.ROLE_USER, parts=parts)
        if context.current_task:
            ids = self._ids_in(context.current_task)
            if not ids:
                raise WorkshopError("The agent was replaced while this task waited. Send the request again.")
            message.task_id, message.context_id = ids["task"], ids["context"]
            return message
        earlier = await self._tasks.list(
            ListTasksRequest(context_id=context.context_id), context.call_context
        )
        for task in earlier.tasks:
            message.context_id = message.context_id or self._ids_in(task).get("context", "")
        return message

    def _ids_in(self, task: Task) -> dict[str, str]:
        ids = MessageToDict(task.metadata).get(REMOTE, {})
        return ids if ids.get("url") == self._url else {}

    async def _deliver(self, reply: Reply, reporter: Reporter) -> None:
        updater = reporter.updater
        said = "\n\n".join(filter(None, [reply.answer, reply.note]))
        if reply.state == "input-required":
            question = said or f"{self._name} needs more from you, and did not say what."
            await reporter.ask_user(question)
        elif reply.state == "rejected":
            raise Rejected(said or f"{self._name} turned the request down, and gave no reason.")
        elif reply.state != "completed":
            raise OutsideAgentError(f"{self._name} ended its task as {reply.state}. {said}".strip())
        else:
            data = "" if reply.data is None else json.dumps(reply.data, ensure_ascii=False)
            others = [
                part for each in reply.task.artifacts for part in each.parts if not part.HasField("text")
            ]
            await reporter.send_answer([Part(text=reply.text or data), *others])
            note = status_message(updater.task_id, updater.context_id, reply.note)
            await updater.complete(note if reply.note and reply.answer else None)


class _RemoteTask:
    """One message to an outside agent, followed until its task ends or asks."""

    def __init__(self, name: str, client: Client, credential: Callable[[], Headers]) -> None:
        self._name = name
        self._client = client
        self._credential = credential
        self._headers = credential()
        self._reply = Reply(name, Task())
        self._has_id = asyncio.Event()
        self._notes = 0

    async def run(self, message: Message, reporter: Reporter) -> Reply:
        following = asyncio.create_task(self._follow(message, reporter))
        following.add_done_callback(lambda _: self._has_id.set())
        try:
            return await asyncio.shield(following)
        except BaseException:
            # Leave nothing running there. A task that was only just sent can be cancelled once it has an id.
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_id.wait(), CANCEL_SECONDS)
            following.cancel()
            await asyncio.gather(following, return_exceptions=True)
            await self.cancel(self._reply.task_id or message.task_id)
            raise

    async def cancel(self, task_id: str) -> None:
        with suppress(OutsideAgentError, TimeoutError), _explained(self._name):
            async with asyncio.timeout(CANCEL_SECONDS):
                if task_id:
                    await self._client.cancel_task(CancelTaskRequest(id=task_id), context=self._context())

    async def _follow(self, message: Message, reporter: Reporter) -> Reply:
        request = SendMessageRequest(message=message)
        # An agent that cannot stream then gives a new task's id at once, which a cancel needs.
        request.configuration.return_immediately = not message.task_id
        with _explained(self._name):
            events: Any = self._client.send_message(request, context=self._context())
            async with aclosing(events):
                async for event in events:
                    await self._take(event, reporter)
                    # After an answer, a stream may begin with the task as it was, still asking.
                    is_old = message.task_id and event.HasField("task")
                    if self._reply.task.status.state and not self._reply.is_running and not is_old:
                        break
            while self._reply.is_running:
                await asyncio.sleep(POLL_SECONDS)
                self._headers = self._credential()
                task = await self._client.get_task(
                    GetTaskRequest(id=self._reply.task_id), context=self._context()
                )
                await self._take(StreamResponse(task=task), reporter)
        if not self._reply.task.status.state:
            raise OutsideAgentError(f"{self._name} sent neither a task nor a message.")
        return self._reply

    async def _take(self, event: StreamResponse, reporter: Reporter) -> None:
        note, self._reply = self._reply.note, self._reply.after(self._without_credential(event))
        self._has_id.set()
        if event.HasField("artifact_update"):
            if sum(len(each.parts) or 1 for each in self._reply.task.artifacts) > MAX_STREAMED_PARTS:
                raise OutsideAgentError(f"{self._name} sent more than {MAX_STREAMED_PARTS:,} parts.")
            if self._reply.progress:
                await reporter.tell(self._reply.progress)
        elif self._reply.is_running and self._reply.note not in ("", note) and self._notes < MAX_NOTES:
            self._notes += 1  # Each stays in our task's history.
            updater = reporter.updater
            await updater.start_work(
                status_message(updater.task_id, updater.context_id, self._reply.note[:MAX_NOTE])
            )

    def _without_credential(self, event: StreamResponse) -> StreamResponse:
        """Blank the key or token, should the agent repeat it. Its users are not meant to hold it."""
        for value in self._headers.values():
            secret = value.removeprefix("Bearer ")
            if secret.encode() in event.SerializeToString():
                event = _blanked(event, secret)
        return event

    def _context(self) -> ClientCallContext:
        return ClientCallContext(service_parameters=self._headers)


def http_client(url: str) -> httpx2.AsyncClient:
    """Make a client that all users can share: it keeps no cookies, and follows no redirect."""
    return httpx2.AsyncClient(
        timeout=httpx2.Timeout(SILENCE_SECONDS, connect=CARD_SECONDS),
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        headers={"Accept-Encoding": "identity"},
        event_hooks={"response": [_limit_size]},
        **client_options(url),
    )


def checked_url(url: str, sends_credential: bool) -> str:
    """Return an agent's URL, which may have been given as that of its card."""
    try:
        parsed = httpx2.URL(url.strip().removesuffix(AGENT_CARD_WELL_KNOWN_PATH))
    except (httpx2.InvalidURL, AttributeError):
        parsed = httpx2.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host or (parsed.port or 0) > 65535:
        raise OutsideAgentError("An agent's URL is written like https://agents.example/pricing.")
    if parsed.userinfo or parsed.query or parsed.fragment:
        raise OutsideAgentError("Leave passwords and queries out of an agent's URL. A key goes in `key=`.")
    if sends_credential and parsed.scheme == "http" and not is_loopback(str(parsed)):
        raise OutsideAgentError(f"{parsed} would get a credential in the clear. Use https.")
    return str(parsed)


async def fetch_card(name: str, url: str, http: httpx2.AsyncClient, endpoint: str | None) -> AgentCard:
    """Fetch the card at `url`, and keep of its interfaces those that a credential may be sent to."""
    try:
        with _explained(f"{name} at {url}"):
            async with asyncio.timeout(CARD_SECONDS):
                address = url.rstrip("/") + AGENT_CARD_WELL_KNOWN_PATH
                response = await http.get(address, headers={VERSION_HEADER: "1.0"})
            card = parse_agent_card(response.raise_for_status().json(object_hook=_without_js_wrapper))
    except TimeoutError:
        raise OutsideAgentError(f"{name} at {url} gave no card within {CARD_SECONDS} s.") from None
    spoken = [each for each in card.supported_interfaces if each.protocol_binding in BINDINGS]
    if not spoken:
        raise CardError(f"The card at {url} names no interface for {' or '.join(BINDINGS)}.")
    if endpoint:
        spoken = [each for each in spoken if each.protocol_binding == spoken[0].protocol_binding]
        for interface in spoken:
            interface.url = endpoint
    usable = [each for each in spoken if _origin(each.url) == _origin(endpoint or url)]
    if not usable:
        raise CardError(
            f"The card at {url} sends its callers elsewhere, to {spoken[0].url!r:.200}. "
            "If you trust that address, or know the right one, pass it as `endpoint=`."
        )
    card.ClearField("supported_interfaces")
    card.supported_interfaces.extend(usable)
    return card


def key_header(card: AgentCard, key: str) -> Headers:
    """Put `key` where the agent's card asks for it: in a header of its choice, or else as a bearer."""
    key = key.strip()
    if not (key and key.isascii() and key.isprintable()):
        raise OutsideAgentError("An agent's key is one line of plain characters. Copy it again.")
    for declared in card.security_schemes.values():
        wanted = declared.api_key_security_scheme
        if wanted.location == "header":
            return {wanted.name: key}
    if card.security_schemes and all(
        each.api_key_security_scheme.name for each in card.security_schemes.values()
    ):
        raise CardError(
            "This agent wants its key in a URL or a cookie, where logs keep it. We send headers only."
        )
    return bearer(key)


def our_card(
    name: str, theirs: AgentCard, scheme: Scheme, description: str | None, takes_material: bool
) -> AgentCard:
    """Make the card that the stack serves. Theirs gives words, and has no say in what the agent is handed."""
    words = dict.fromkeys([theirs.description, *(skill.description for skill in theirs.skills)])
    examples = [_one_line(each, MAX_EXAMPLE) for skill in theirs.skills for each in skill.examples]
    card = agent_card(
        name,
        description or _one_line(" ".join(words), MAX_DESCRIPTION),
        scheme=scheme,
        examples=[] if description else examples[:MAX_EXAMPLES],
        takes_material=takes_material,
    )
    card.skills[0].tags.append(OUTSIDE)
    for mode in theirs.default_input_modes[:MAX_MODES]:
        if mode not in (MATERIAL, *card.default_input_modes):
            card.default_input_modes.append(_one_line(mode, MAX_EXAMPLE))
    return card


def _without_js_wrapper(fields: dict[str, Any]) -> dict[str, Any]:
    """Mend a security scheme as @a2a-js/sdk 1.3 serves it: `{"scheme": {"$case": kind, "value": ...}}`."""
    wrapped = fields.get("scheme")
    return (
        {wrapped["$case"]: wrapped["value"]} if isinstance(wrapped, dict) and "$case" in wrapped else fields
    )


def _client_for(card: AgentCard, http: httpx2.AsyncClient) -> Client:
    config = ClientConfig(streaming=True, httpx_client=http, supported_protocol_bindings=list(BINDINGS))
    try:
        return ClientFactory(config).create(card)
    except ValueError:
        raise CardError("This agent's card names no version of A2A that we speak: 1.0 or 0.3.") from None


def _one_line(text: str, limit: int) -> str:
    """Cut a text short, without line breaks or characters that a reader would not see."""
    return "".join(filter(str.isprintable, " ".join(text.split())))[:limit]


def _origin(url: str) -> tuple[str, str, int | None] | None:
    try:
        parsed = httpx2.URL(url)
    except httpx2.InvalidURL:
        return None
    return parsed.scheme, "127.0.0.1" if parsed.host == "localhost" else parsed.host, parsed.port


def _blanked(event: StreamResponse, secret: str) -> StreamResponse:
    """Replace `secret` in the texts and the data of an event."""

    def blank(value: Any, inside: bool) -> Any:
        if isinstance(value, dict):
            return {key: blank(each, inside or key in ("text", "data")) for key, each in value.items()}
        if isinstance(value, list):
            return [blank(each, inside) for each in value]
        return value.replace(secret, "[key]") if inside and isinstance(value, str) else value

    return ParseDict(blank(MessageToDict(event), False), StreamResponse())


@contextmanager
def _explained(who: str) -> Iterator[None]:
    """Turn the many ways in which a stranger's server can fail into one plain error. Its words stay out."""
    try:
        yield
    except (A2AError, httpx2.HTTPError, *MALFORMED) as error:
        cause = error if isinstance(error, httpx2.HTTPError) else error.__cause__ or error
        if isinstance(cause, httpx2.HTTPStatusError):
            status = cause.response.status_code
            advice = (
                " It did not accept the stack's credential. An admin can add it again with the right one."
            )
            reason = f"answered with HTTP status {status}.{advice if status in (401, 403) else ''}"
        elif isinstance(cause, httpx2.TimeoutException):
            reason = "did not answer in time."
        elif isinstance(cause, httpx2.HTTPError):
            reason = "cannot be reached, or broke the connection."
        elif isinstance(error, A2AError) and cause is error:
            reason = f"answered with an error ({type(error).__name__})."
        else:
            reason = "answered with something that is not A2A."
        raise OutsideAgentError(f"{who} {reason}") from None


async def _limit_size(response: httpx2.Response) -> None:
    if response.headers.get("content-encoding", "identity") != "identity":
        raise OutsideAgentError("The agent compressed its answer unasked, so its size cannot be limited.")
    response.stream = _LimitedStream(cast(httpx2.AsyncByteStream, response.stream))


class _LimitedStream(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            size += len(chunk)
            if size > MAX_RESPONSE_BYTES:
                raise OutsideAgentError(
                    f"The agent sent more than the limit of {MAX_RESPONSE_BYTES >> 20} MB."
                )
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
