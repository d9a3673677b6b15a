"""One part of a request, sent to one agent over A2A. Whatever goes wrong costs that part alone."""

import asyncio
import time
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace

from langgraph.runtime import Runtime

from lib import tracing
from lib.a2a_framework.replies import Reply, Report
from lib.errors import WorkshopError
from lib.identity import AccessDenied, NotAuthenticated
from lib.supervisor.outcome import DelegatedPart, as_material, sources_in
from lib.supervisor.plan import Context, State, in_state, sources_of

CANCEL_SECONDS = 5
USAGE = ("model_calls", "input_tokens", "output_tokens")


@dataclass(frozen=True)
class Order:
    """A delegation with all that is needed to send it."""

    part: DelegatedPart
    text: str
    is_writer: bool
    context_id: str | None
    began: float


def orders_ready(state: State) -> list[Order]:
    """An agent that writes from material waits for the others, even if the model called them together."""
    writers = {offer.agent_id for offer in state["offers"] if offer.takes_material}
    parts = in_state(state, "planned", "answered")
    ready = [each for each in parts if each.agent_id not in writers or each.state == "answered"]
    if not ready and not in_state(state, "input-required"):
        ready = parts
    return [_order(part, state, writers) for part in ready]


def _order(part: DelegatedPart, state: State, writers: set[str]) -> Order:
    is_writer = part.agent_id in writers
    if part.state == "answered":
        return Order(part, part.answer, is_writer, None, state["began"])
    results = in_state(state, "completed")
    if is_writer and not results:
        if any(each.agent_id not in writers for each in state["delegations"]):
            part = replace(part, state="skipped", answer="No other part gave anything to write from.")
        elif state["earlier"]:
            results = state["earlier"][-1]
    sources = sources_of(state)
    text = "\n\n".join(
        [part.request, *(as_material(each.agent_id, each.answer, sources) for each in results)]
    )
    part = replace(part, material=list(dict.fromkeys(each.agent_id for each in results)))
    # A writer gets a new context each time: it should know only what it is handed.
    return Order(part, text, is_writer, None if is_writer else state["context_id"], state["began"])


async def delegate(state: Order, runtime: Runtime[Context]) -> State:
    """Each parallel run of this node has one order for its state."""
    part, sent = state.part, time.time()
    if part.state == "skipped":
        return {"delegations": [part]}
    with tracing.span(part.agent_id, kind="agent", input=state.text) as span:
        result = await _Attempt(state, runtime.context).result()
        span.update(output=result.answer)
    start = part.start if part.task_id else sent - state.began
    return {"delegations": [replace(result, start=start, seconds=part.seconds + time.time() - sent)]}


class _Attempt:
    def __init__(self, order: Order, context: Context) -> None:
        self._order = order
        self._context = context
        self._part = order.part
        self._reply: Reply | None = None
        self._heard = asyncio.Event()

    async def result(self) -> DelegatedPart:
        agent_id = self._part.agent_id
        seconds = min(self._context.delegation_seconds, self._context.seconds_left)
        following = asyncio.create_task(self._follow())
        following.add_done_callback(lambda _: self._heard.set())
        try:
            async with asyncio.timeout(seconds):
                return await asyncio.shield(following)
        except TimeoutError:
            reason = f"{agent_id} did not finish within {seconds:.3g} s, so its task was cancelled."
            return replace(self._part, state="timed-out", answer=reason)
        except NotAuthenticated:
            raise  # The session has ended, and with it the right to the other parts' results.
        except WorkshopError as error:
            state = "refused" if isinstance(error, AccessDenied) else "failed"
            return replace(self._part, state=state, answer=str(error))
        finally:
            await self._let_go(following)

    async def _let_go(self, following: asyncio.Task[DelegatedPart]) -> None:
        """Leave no task running. One that was only just sent can be cancelled once its id has arrived."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._heard.wait(), CANCEL_SECONDS)
        following.cancel()
        await asyncio.gather(following, return_exceptions=True)
        if self._reply and self._reply.is_running:
            await withdraw(self._part, self._context)

    async def _follow(self) -> DelegatedPart:
        """Streamed, because only so do we learn the task's id in time to cancel it."""
        order, context = self._order, self._context
        replies = context.client.stream(
            context.session,
            order.part.agent_id,
            order.text,
            context_id=order.context_id,
            task_id=order.part.task_id,
        )
        async with aclosing(replies):
            async for self._reply in replies:
                self._part = replace(self._part, task_id=self._reply.task_id)
                self._heard.set()
        if not (reply := self._reply) or reply.is_running:
            raise WorkshopError(f"{order.part.agent_id} stopped answering before its task had ended.")
        sent = f"{order.part.request}\n{order.text}"
        sources = sources_in(reply, sent, order.is_writer) if reply.state == "completed" else []
        report = _with_earlier_use(reply, order.part)
        return replace(self._part, state=reply.state, answer=reply.text, report=report, sources=sources)


def _with_earlier_use(reply: Reply, part: DelegatedPart) -> Report | None:
    """A report counts the model's work since the last question to the user."""
    now, before = reply.report, part.report
    if not (now and before and reply.state in ("completed", "input-required")):
        return now
    return now.model_copy(update={name: getattr(now, name) + getattr(before, name) for name in USAGE})


async def withdraw(part: DelegatedPart, context: Context) -> None:
    """Cancel a task that nobody will wait for. It may have ended by now, or our right to it may have."""
    with suppress(WorkshopError, TimeoutError):
        async with asyncio.timeout(CANCEL_SECONDS):
            await context.client.cancel(context.session, part.agent_id, str(part.task_id))
