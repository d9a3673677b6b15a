"""Calling agents as a user: finding their cards, deriving credentials, and sending tasks.

It works from any cell, thread or event loop.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from copy import deepcopy
from functools import partial
from typing import Any, TypeVar

import httpx2
import jwt
from a2a.client import Client, ClientCallContext, ClientConfig, ClientFactory
from a2a.helpers import new_text_message
from a2a.types import (
    AgentCard,
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    Role,
    SendMessageRequest,
    StreamResponse,
    Task,
)
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from a2a.utils.errors import A2AError
from opentelemetry.propagate import inject

from lib.a2a_framework.cards import AGENTS_PATH, API_KEY_HEADER, JWKS_PATH, TamperedCard, verified
from lib.a2a_framework.executor import CHECK_FIRST, decision_in
from lib.a2a_framework.registry import AgentRegistry
from lib.a2a_framework.replies import QUESTION, Reply, new_task_id, text_in
from lib.a2a_framework.store import Recent
from lib.errors import WorkshopError, require_unicode
from lib.identity import Caller, Credential, Refused, SessionToken, require_same_user
from lib.identity.client import (
    IdentityClient,
    RenewingToken,
    Unreachable,
    bearer,
    problem_from,
    user_of,
    with_renewal,
)
from lib.identity.directory import checked_name
from lib.identity.tokens import token_of
from lib.web.background import BackgroundLoop, StackStopped
from lib.web.loopback import client_options
from lib.web.problems import Problem

# Only a connection has a time limit. A model may think for minutes, and the server ends a task that hangs.
TIMEOUT = httpx2.Timeout(None, connect=30)
LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
# How long a cancelled caller waits to hear that its task is cancelled too, and how often it asks.
WITHDRAW_SECONDS = 1.5
WITHDRAW_TRIES = 5

T = TypeVar("T")
Headers = dict[str, str]
# On whose behalf: a user's session or, inside a task, `current_caller()`.
User = SessionToken | Caller


class NoSuchAgent(WorkshopError):
    def __init__(self, agent_id: str) -> None:
        super().__init__(f"No agent named {agent_id} is registered here. Check the name, or register it.")


class A2ARequestFailed(WorkshopError):
    """The agent took the credential, and could not do what was asked."""


class AgentClient:
    """One pool of connections to the stack at `base_url`, shared by all users.

    That is safe because each request carries its own credential. With that stack's `registry`, an agent can
    call other agents for its caller.
    """

    def __init__(self, base_url: str, loop: BackgroundLoop, registry: AgentRegistry | None = None) -> None:
        self.loop = loop
        self._registry = registry
        self._base_url = base_url
        http = httpx2.AsyncClient(timeout=TIMEOUT, limits=LIMITS, **client_options(base_url))
        loop.submit(loop.hold(aclosing(http)))
        identity = IdentityClient(base_url, http)
        self._discovery = Discovery(identity)
        self._keyring = Keyring(identity)
        # By task: the last question that this client has returned.
        self._questions: Recent[str, str] = Recent()
        self._streaming = ClientFactory(ClientConfig(streaming=True, httpx_client=http))
        self._blocking = ClientFactory(ClientConfig(streaming=False, httpx_client=http))

    async def cards(self, session: User, *, granted: bool = True) -> list[AgentCard]:
        """List the cards of the agents that this user may call; or of those that they may not."""
        _check_user(session, "identity")
        if isinstance(session, Caller):
            return deepcopy(self._own_registry().cards_for(session, granted))
        return deepcopy(await self.loop.call(self._discovery.cards(session, granted)))

    async def card(self, agent_id: str) -> AgentCard:
        return deepcopy(await self.loop.call(self._discovery.fetch(agent_id)))

    async def verified(self, card: AgentCard | dict[str, Any]) -> AgentCard:
        """Return the card, if this stack signed it just so. Otherwise `TamperedCard` is raised."""
        return await self.loop.call(self._discovery.verified(card))

    async def headers(self, session: User, agent_id: str) -> Headers:
        """Return the header that proves the user to this agent, for a request of your own."""
        _check_user(session, agent_id)
        if isinstance(session, Caller):
            token = await self.loop.call(self._own_registry().exchange(session, agent_id))
            return {name: Credential(value) for name, value in bearer(token).items()}
        return await self.loop.call(self._keyring.headers(session, agent_id))

    async def send(
        self,
        session: User,
        agent_id: str,
        text: str,
        *,
        context_id: str | None = None,
        task_id: str | None = None,
        question_id: str | None = None,
        wait: bool = True,
    ) -> Reply:
        """Begin a task, or answer the one named. With `wait`, return when it has ended or asks something.

        The text answers `question_id` or none; without one, the task's last question that this client has
        returned. Cancelling the call cancels the task.
        """
        request = self._request(text, context_id, task_id, question_id)
        request.configuration.return_immediately = not wait

        async def send(client: Client, context: ClientCallContext) -> Reply:
            (event,) = [event async for event in client.send_message(request, context=context)]
            return Reply(agent_id, Task()).after(event)

        try:
            with _warning_after_yes(request, Unreachable, StackStopped):
                reply = await self._call(session, agent_id, send)
                if wait and reply.is_running:
                    raise Unreachable(self._base_url)  # The SDK answers so when it is shut down.
        except asyncio.CancelledError as error:
            await self._abandon(session, agent_id, request, error)
            raise
        return self._seen(reply)

    async def answer(self, session: User, asking: Reply, text: str) -> Reply:
        """Answer the question in `asking`. If its task has gone on to another question, nothing is done."""
        if not asking.question_id:
            raise WorkshopError(f"This task asks nothing: it is {asking.state}.")
        return await self.send(
            session, asking.agent_id, text, task_id=asking.task_id, question_id=asking.question_id
        )

    async def stream(
        self,
        session: User,
        agent_id: str,
        text: str,
        *,
        context_id: str | None = None,
        task_id: str | None = None,
        question_id: str | None = None,
    ) -> AsyncGenerator[Reply]:
        """Like `send`, but yield the task as it stands after each event. Just closing it cancels nothing."""
        request = self._request(text, context_id, task_id, question_id)
        try:
            before = await self._fetch(session, agent_id, task_id) if task_id else Reply(agent_id, Task())
            with _warning_after_yes(request, Unreachable, StackStopped, Refused):
                async with aclosing(self._follow(session, before, request)) as replies:
                    async for reply in replies:
                        yield self._seen(reply)
        except (asyncio.CancelledError, GeneratorExit) as error:
            # A caller that is cancelled between two replies closes the stream on its way out.
            caller = asyncio.current_task()
            if caller and caller.cancelling():
                await self._abandon(session, agent_id, request, error)
            raise

    async def withdraw(self, session: User, agent_id: str, task_id: str) -> Reply | None:
        """Cancel a task unless it has ended, and return it as it ended. None if it cannot be reached."""
        for request in (self.cancel, self.get):
            with suppress(WorkshopError):
                return await request(session, agent_id, task_id)
        return None

    async def get(self, session: User, agent_id: str, task_id: str) -> Reply:
        return self._seen(await self._fetch(session, agent_id, task_id))

    async def cancel(self, session: User, agent_id: str, task_id: str) -> Reply:
        request = _built(CancelTaskRequest, id=task_id)
        task = await self._call(
            session, agent_id, lambda to, context: to.cancel_task(request, context=context)
        )
        return Reply(agent_id, task)

    async def tasks(self, session: User, agent_id: str, context_id: str | None = None) -> list[Reply]:
        """List the user's 50 latest tasks with this agent, newest first."""
        request = _built(ListTasksRequest, context_id=context_id, include_artifacts=True)
        page = await self._call(
            session, agent_id, lambda to, context: to.list_tasks(request, context=context)
        )
        return [self._seen(Reply(agent_id, task)) for task in page.tasks]

    def _request(
        self, text: str, context_id: str | None, task_id: str | None, question_id: str | None
    ) -> SendMessageRequest:
        message = _built(
            new_text_message, text=text, context_id=context_id, task_id=task_id, role=Role.ROLE_USER
        )
        question_id = question_id or self._questions.get(message.task_id)
        if question_id:
            message.metadata[QUESTION] = question_id
        return SendMessageRequest(message=message)

    def _seen(self, reply: Reply) -> Reply:
        """Note the question in a reply that goes to the caller. No yes may answer one that they never got."""
        if reply.question_id:
            self._questions[reply.task_id] = reply.question_id
        return reply

    async def _fetch(self, session: User, agent_id: str, task_id: str) -> Reply:
        request = _built(GetTaskRequest, id=task_id)
        task = await self._call(session, agent_id, lambda to, context: to.get_task(request, context=context))
        return Reply(agent_id, task)

    async def _follow(
        self, session: User, reply: Reply, request: SendMessageRequest
    ) -> AsyncGenerator[Reply]:
        """Send `request`, and apply each event that comes to `reply`."""
        agent_id = reply.agent_id

        async def open_stream(
            client: Client, context: ClientCallContext
        ) -> tuple[Any, StreamResponse | None]:
            events = client.send_message(request, context=context)
            return events, await anext(events, None)

        events, event = await self._call(session, agent_id, open_stream, streaming=True)
        was_silent = event is None
        # A read that was cancelled from another event loop may still be unwinding when the stream is closed.
        reading = asyncio.Lock()

        async def read() -> StreamResponse | None:
            async with reading:
                with self._explained(agent_id):
                    return await anext(events, None)

        async def close() -> None:
            async with reading:
                await events.aclose()

        try:
            while event is not None:
                reply = reply.after(event)
                yield reply
                event = await self.loop.call(read())
        finally:
            with suppress(StackStopped):
                await self.loop.call(close())
        # The server cuts a stream whose rights end, even before its first event. Asking again says why.
        if reply.is_running or was_silent:
            yield await self.get(session, agent_id, reply.task_id)

    async def _abandon(
        self, session: User, agent_id: str, request: SendMessageRequest, error: BaseException
    ) -> None:
        """Cancel the task of a cancelled call, and note on `error` what became of its changes."""
        task_id = request.message.task_id or new_task_id(session.user_id, agent_id, request.message)

        async def withdraw() -> Reply | None:
            for _ in range(WITHDRAW_TRIES):
                reply = await self.withdraw(session, agent_id, task_id)
                if reply:
                    return reply
                await asyncio.sleep(0.05)  # The request may still be on its way in.
            return None

        with suppress(TimeoutError, StackStopped):
            # On the stack's loop, so that it goes on when the caller stops waiting.
            withdrawing = asyncio.wrap_future(self.loop.submit(withdraw()))
            reply = await asyncio.wait_for(asyncio.shield(withdrawing), WITHDRAW_SECONDS)
            for change in reply.changes if reply else []:
                error.add_note(str(change))

    def _own_registry(self) -> AgentRegistry:
        if not self._registry:
            raise WorkshopError("Only `stack.agents.client` can act for an agent's caller. Pass a session.")
        return self._registry

    async def _call(
        self,
        session: User,
        agent_id: str,
        request: Callable[[Client, ClientCallContext], Awaitable[T]],
        *,
        streaming: bool = False,
    ) -> T:
        async def get_headers() -> Headers:
            await self._discovery.known(agent_id)  # First: an unknown name is not a missing grant.
            return await self.headers(session, agent_id)

        async def send(headers: Headers) -> T:
            inject(headers)
            factory = self._streaming if streaming else self._blocking
            client = factory.create(await self._discovery.known(agent_id))
            with self._explained(agent_id):
                return await request(client, ClientCallContext(service_parameters=headers))

        def discard() -> None:
            if not isinstance(session, Caller):
                self._keyring.discard(session, agent_id)

        return await self.loop.call(with_renewal(send, get_headers, discard))

    @contextmanager
    def _explained(self, agent_id: str) -> Iterator[None]:
        """Give the SDK's errors their reasons: it reports an HTTP refusal without one."""
        try:
            yield
        except A2AError as error:
            cause = error.__cause__
            if isinstance(cause, httpx2.HTTPStatusError):
                if cause.response.status_code == 404:
                    raise NoSuchAgent(agent_id) from None
                raise problem_from(cause.response.status_code, cause.response.content) from None
            if isinstance(cause, httpx2.TransportError):
                raise Unreachable(self._base_url) from None
            raise A2ARequestFailed(f"{agent_id} answered: {error}") from None


class Keyring:
    """Asks for the credentials of each session and agent once, and renews OAuth tokens unasked."""

    def __init__(self, identity: IdentityClient) -> None:
        self._identity = identity
        self._kept: Recent[tuple[str, str], Callable[[], Awaitable[Headers]]] = Recent()

    async def headers(self, session: SessionToken, agent_id: str) -> Headers:
        key = token_of(session), agent_id
        if key not in self._kept:
            self._kept[key] = await self._derive(session, agent_id)
        return await self._kept[key]()

    def discard(self, session: SessionToken, agent_id: str) -> None:
        self._kept.pop((token_of(session), agent_id), None)

    async def _derive(self, session: SessionToken, agent_id: str) -> Callable[[], Awaitable[Headers]]:
        made = await self._identity.agent_credentials(session, agent_id)
        client_id, secret = str(made.client_id), str(made.client_secret)
        token = RenewingToken(lambda: self._identity.token_for_client(client_id, secret))

        async def headers() -> Headers:
            if made.api_key:
                return {API_KEY_HEADER: made.api_key}
            return {name: Credential(value) for name, value in bearer(await token()).items()}

        return headers


class Discovery:
    """Fetches cards, and trusts none whose signature is wrong."""

    def __init__(self, identity: IdentityClient) -> None:
        self._get = partial(identity.request, "GET")
        self._keys: jwt.PyJWKSet | None = None
        self._checked: dict[str, tuple[Any, AgentCard]] = {}

    async def cards(self, session: SessionToken, granted: bool) -> list[AgentCard]:
        listed = await self._get(AGENTS_PATH, params={"granted": granted}, headers=bearer(token_of(session)))
        return [await self._remembered(card) for card in listed]

    async def fetch(self, agent_id: str) -> AgentCard:
        path = f"{AGENTS_PATH}/{checked_name(agent_id, 'an agent')}{AGENT_CARD_WELL_KNOWN_PATH}"
        try:
            card = await self._remembered(await self._get(path))
        except Problem as problem:
            if problem.status != 404:
                raise
            raise NoSuchAgent(agent_id) from None
        if card.name != agent_id:
            raise TamperedCard
        return card

    async def known(self, agent_id: str) -> AgentCard:
        """Return the card as it was last seen."""
        return self._checked[agent_id][1] if agent_id in self._checked else await self.fetch(agent_id)

    async def verified(self, card: AgentCard | dict[str, Any]) -> AgentCard:
        self._keys = self._keys or jwt.PyJWKSet.from_dict(await self._get(JWKS_PATH))
        return verified(card, self._keys)

    async def _remembered(self, served: dict[str, Any]) -> AgentCard:
        """Verify a card, unless it is the same as last time: a signature that was good stays good."""
        last = self._checked.get(str(served.get("name")))
        if last and last[0] == served:
            return last[1]
        card = await self.verified(served)
        self._checked[card.name] = served, card
        return card


@contextmanager
def _warning_after_yes(request: SendMessageRequest, *kinds: type[WorkshopError]) -> Iterator[None]:
    """Have an error of these kinds say that a yes may have been acted on, since the task's end is unknown."""
    try:
        yield
    except kinds as error:
        if request.message.task_id and decision_in(text_in(request.message)):
            error.args = (f"{error} {CHECK_FIRST}",)
        raise


def _check_user(session: User, target: str) -> None:
    """Refuse what is no session, and one user's session while a task or a tool runs for another."""
    require_same_user(session.user_id if isinstance(session, Caller) else user_of(session), target)


def _built(kind: Callable[..., T], **fields: Any) -> T:
    require_unicode(fields)
    return kind(**fields)
