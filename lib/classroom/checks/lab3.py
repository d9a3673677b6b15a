"""Lab 3: credentials, tasks, and an agent of one's own."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from a2a.helpers import new_text_part
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.types import AgentCard
from langchain_openai import ChatOpenAI

from lib.a2a_framework.cards import TOKEN_PATH, agent_card
from lib.a2a_framework.replies import Reply
from lib.a2a_framework.watch import task_for, updater_for
from lib.classroom.checks.support import expect, result_of, temporary_user, tool_calls
from lib.classroom.exercises import Exercise, NotYet
from lib.identity import A2ACredentials, Refused, SessionToken
from lib.models.endpoint import STAND_IN
from lib.runs import Agent
from lib.stack import ANALYTICS, Stack
from lib.supervisor import Supervisor

TRIAL = "trial_agent"
WARRANTY = "warranty_agent"


@contextmanager
def serving_trial_agent(stack: Stack, agent: object) -> Iterator[SessionToken]:
    """Serve `agent` as `TRIAL`, to a temporary user who may read products."""
    stack.agents.register(agent_card(TRIAL, "Used by checks."), agent, [ANALYTICS])
    try:
        with temporary_user(stack, "products:read", agent=TRIAL) as session:
            yield session
    finally:
        stack.agents.unregister(TRIAL)


async def fetches_a_token(stack: Stack, fetch_token: Callable[[str, A2ACredentials], str]) -> str:
    with temporary_user(stack, "products:read", agent="writer_agent") as session:
        credentials = stack.credentials.derive_a2a_credentials(session, "writer_agent", "oauth2")
        token = await result_of(fetch_token, stack.url + TOKEN_PATH, credentials)
        expect(token, "No token came back. Print the answer, and post the form with `data=`, not `json=`.")
        expect(isinstance(token, str), f"Return the `access_token` alone, not a {type(token).__name__}.")
        expect(token != credentials.client_secret, "That is the secret itself. Trade it for a token first.")
        try:
            caller = stack.identity.verifier.verify(token, "writer_agent")
        except Refused as refusal:
            raise NotYet(f"The writer refuses that token. {refusal}") from None
    expect(caller.user_id == session.user_id, "Use the `credentials` that your function is given.")
    return "The writer takes your token, and knows whose it is."


async def wraps_the_agent(stack: Stack, build: Callable[[ChatOpenAI], Awaitable[Agent]]) -> str:
    async def handle(text: str) -> object:
        return await result_of(build, stack.chat_model(STAND_IN))

    with serving_trial_agent(stack, handle) as session:
        bookmark = stack.audit.latest_id
        reply = await stack.agents.client.send(session, TRIAL, "List the products in the category Tablets.")
    expect(
        not stack.audit.entries(target=TRIAL, after=bookmark, allowed=False),
        "It uses your session, so any caller could borrow your rights, and the stack refused. "
        "This is called a confused deputy. Connect as `count_products` does.",
    )
    expect(tool_calls(stack, bookmark), f"It called no tool, and said: {reply.text}")
    return "The tool saw the caller, with your agent named as acting for them."


async def streams_states(
    stack: Stack, states_of: Callable[[AgentCard, dict[str, str], str], Awaitable[list[str]]]
) -> str:
    client = stack.agents.client
    with serving_trial_agent(stack, lambda text: "Done.") as session:
        card, headers = await client.card(TRIAL), dict(await client.headers(session, TRIAL))
        done, refused = [await result_of(states_of, card, headers, text) for text in ("Do something.", " ")]
    life = [f"TASK_STATE_{state}" for state in ("SUBMITTED", "WORKING", "COMPLETED")]
    expect(done, "The list is empty. Append a state for each event that has one.")
    expect(done != life[1:], "One is missing. The first event is the `task` itself, and it has a state too.")
    expect(done == life, f"The states were {life}. You returned {done!r:.200}.")
    expect(
        refused[-1:] == ["TASK_STATE_REJECTED"], f"A second task was rejected. You returned {refused!r:.200}."
    )
    return "You have followed a task with nothing but the official SDK."


class Tailor(AgentExecutor):
    """An agent without a model that stops to ask for a colour, unless the request names one."""

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        updater = updater_for(context, event_queue)
        if not context.current_task:
            await event_queue.enqueue_event(task_for(context))
        named = [colour for colour in ("red", "blue") if colour in context.get_user_input()]
        if named:
            await updater.add_artifact([new_text_part(f"One {named[0]} shirt.")])
            await updater.complete()
        else:
            await updater.requires_input(updater.new_agent_message([new_text_part("Which colour?")]))

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        """There is nothing to undo."""


async def answers_the_question(
    stack: Stack, see_through: Callable[[SessionToken, str, str, str], Awaitable[Reply]]
) -> str:
    with serving_trial_agent(stack, Tailor()) as session:
        asked = await result_of(see_through, session, TRIAL, "A shirt, please.", "blue")
        tasks = await stack.agents.client.tasks(session, TRIAL)
        expect(len(tasks) == 1, "Your answer began a new task, and the first one still waits. Name its id.")
        expect(
            tasks[0].state == "completed", f"The agent asked “{tasks[0].note}” Send `answer` to that task."
        )
        expect(
            getattr(asked, "text", "") == "One blue shirt.", "Send `answer`, and return the reply to that."
        )
        try:
            direct = await result_of(see_through, session, TRIAL, "A red shirt, please.", "blue")
        except Exception as error:
            raise NotYet(f"This task asked nothing, so it needs no answer. {error}") from None
        expect(direct.text == "One red shirt.", "This task asked nothing, so it needs no answer.")
    return "One task, two messages. An approval works in just this way."


async def executes(stack: Stack, executor: AgentExecutor) -> str:
    with serving_trial_agent(stack, executor) as session:
        one, two, laptop, none = [
            await stack.agents.client.send(session, TRIAL, text)
            for text in (
                "Is my Phone covered?",
                "And a laptop, or a monitor?",
                "My laptop?",
                "Is my sofa covered?",
            )
        ]
    expect(one.state == "completed", f"Asked about a phone, the task ended as `{one.state}`. {one.note}")
    expect(one.task.artifacts, "The task completed with no artifact, so the caller has no answer.")
    expect("12" in one.text and "24" not in one.text, f"Asked about a phone alone, it said: {one.text}")
    expect("24" in two.text and "36" in two.text, f"Asked about a laptop and a monitor, it said: {two.text}")
    expect("24" in laptop.text and "36" not in laptop.text, f"Asked about a laptop, it said: {laptop.text}")
    expect(
        none.state == "rejected", f"A request about a sofa should be rejected. It ended as `{none.state}`."
    )
    return "Any A2A client, in any language, could call this agent."


async def is_discovered(stack: Stack) -> str:
    question = "How long is a laptop covered by warranty?"
    expect(stack.identity.directory.get(WARRANTY), f"No agent named `{WARRANTY}` is registered.")
    expect(WARRANTY in stack.grants.agents("viewer_nam"), f"`{WARRANTY}` is live, but not granted to Nam.")
    card = await stack.agents.client.card(WARRANTY)
    described = f"{card.description} {[(skill.description, skill.examples) for skill in card.skills]}"
    expect(
        "warrant" in described.lower(),
        "A supervisor chooses by the card's description, and yours does not say what the agent knows.",
    )
    with temporary_user(stack, "products:read", agent=WARRANTY) as session:
        outcome = await Supervisor(stack.agents.client, lambda: stack.chat_model(STAND_IN)).ask(
            session, question
        )
    chosen = [each for each in outcome.delegations if each.agent_id == WARRANTY]
    expect(
        chosen, f"Asked “{question}”, the supervisor did not choose it. Use such words in its description."
    )
    expect(chosen[0].state == "completed", "It was chosen, but its task did not complete. Is 3.5 solved?")
    expect("24" in chosen[0].answer, f"A laptop has 24 months. Your agent said: {chosen[0].answer}")
    return "Built, registered, granted and discovered."


EXERCISES = [
    Exercise(
        "3.1",
        "Trade client credentials for a token",
        fetches_a_token,
        hints=[
            "`httpx2.post(token_url, data=form)` sends a dict as a form. With `json=` it would be refused.",
            'The form has three keys. The token is `response.json()["access_token"]`.',
        ],
    ),
    Exercise(
        "3.2",
        "Wrap Lab 1's agent",
        wraps_the_agent,
        hints=[
            "`stack.connect(session)` has Đức's rights, whoever calls. See what `count_products` uses.",
            "`await build_analytics_agent(stack.agents.connect(ANALYTICS), model)`",
        ],
    ),
    Exercise(
        "3.3",
        "Stream with the SDK's own client",
        streams_states,
        hints=[
            'Two kinds have a state: `event.HasField("task")` and `event.HasField("status_update")`.',
            "`states.append(TaskState.Name(event.task.status.state))`, and the same for `status_update`.",
        ],
    ),
    Exercise(
        "3.4",
        "Answer an agent's question",
        answers_the_question,
        hints=[
            "A message with no task id begins a new task. The first reply has the id: `reply.task_id`.",
            "`reply = await agents.send(session, agent_id, answer, task_id=reply.task_id)`",
        ],
    ),
    Exercise(
        "3.5",
        "The executor",
        executes,
        hints=[
            "When `named` is empty, all it takes is `await updater.reject()`.",
            "`await updater.add_artifact([new_text_part(answer)])`, and then `await updater.complete()`.",
        ],
    ),
    Exercise(
        "3.6",
        "Register it, and grant it",
        is_discovered,
        hints=[
            '`card = agent_card("warranty_agent", "Tells how long the warranty of a laptop is.")`',
            "`stack.agents.register(card, WarrantyExecutor())`",
            '`stack.grants.grant_agent("viewer_nam", "warranty_agent")`',
        ],
    ),
]
