"""Lab 2, second part: the tools behind skills, an evaluation, and traces."""

import asyncio
import math
import secrets
import statistics
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.graph import START, MessagesState, StateGraph
from opentelemetry.sdk.trace import TracerProvider

from lib.classroom.checks.support import ScriptedModel, expect, result_of, tool_call, use_tool
from lib.classroom.exercises import Exercise, NotYet
from lib.classroom.lending import lend_collector
from lib.stack import Stack
from lib.tracing.collector import Collector, ExportedSpan

SECRET = "not for the model"
FILES = {
    "skills/memo/SKILL.md": (
        "---\nname: memo\ndescription: >\n  Writes a memo.\n  Use for news to staff.\n---\n\n"
        "Begin with the decision.\n\n---\n\nEnd with a date.\n"
    ),
    "skills/memo/references/tone.md": "Be brief, Đức.",
    "skills/memo-board/SKILL.md": '---\nname: memo-board\ndescription: "Who: what."\n---\nList names.\n',
    "skills/memo-board/salaries.md": SECRET,
    "skills/drafts/plan.md": SECRET,
    "skills/README.md": SECRET,
    "private/SKILL.md": f"---\nname: private\ndescription: Private.\n---\n{SECRET}\n",
    "keys.txt": SECRET,
}


@contextmanager
def _skills_folder() -> Iterator[Path]:
    """Two skills, with things beside and above them that no tool may give away."""
    with tempfile.TemporaryDirectory() as temporary:
        for name, text in FILES.items():
            file = Path(temporary, name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, encoding="utf-8")
        Path(temporary, "skills/memo/logo.png").write_bytes(b"\x89PNG IHDR\xff\xfe")
        # A folder that is not in its resolved form, as is any below /tmp on a Mac.
        yield Path(temporary, "private", "..", "skills")


async def _tool_from(make: Callable[[Path], Any], root: Path, name: str, arguments: list[str]) -> BaseTool:
    tool = await result_of(make, root)
    if not isinstance(tool, BaseTool):
        raise NotYet("Return a tool: `StructuredTool.from_function(...)`.")
    expect(
        (tool.name, sorted(tool.args)) == (name, arguments),
        f"The tool must be `{name}({', '.join(arguments)})`. Yours is `{tool.name}({', '.join(tool.args)})`.",
    )
    return tool


async def activates_a_skill(stack: Stack, activation_tool: Callable[[Path], Any]) -> str:
    with _skills_folder() as root:
        tool = await _tool_from(activation_tool, root, "activate_skill", ["name"])
        described = " ".join(tool.description.split())
        expect(
            "Begin with" not in described, "The instructions are in the description. They belong to stage 2."
        )
        for name, description in [
            ("memo", "Use for news to staff."),
            ("memo-board", "Who: what."),
        ]:
            expect(
                name in described and description in described,
                f"The tool's description must have the skill `{name}`, and its “{description}” "
                f"Yours is: {described:.200}",
            )
        expect("drafts" not in described, "`drafts` has no `SKILL.md`, so it is no skill.")
        memo = (await use_tool(tool, name="memo")).text
        expect(
            "Begin with the decision." in memo, f"Activating `memo` gave no instructions, but: {memo:.200}"
        )
        expect("End with a date." in memo, "The instructions stop at a `---` of their own. Split only twice.")
        expect("List names." not in memo, "Activating `memo` also gave another skill's instructions.")
        expect(
            "references/tone.md" in memo, "The model is not told of `references/tone.md`, so it cannot ask."
        )
        expect(
            root.parent.parent.name not in memo, "Give each path from the skill's folder: use `relative_to`."
        )
        expect("Be brief" not in memo, "What is in the files belongs to stage 3. Give only their paths.")
        expect(
            "List names." in (await use_tool(tool, name="memo-board")).text,
            "`memo-board` cannot be activated.",
        )
        for name in ("poem", "drafts", "../private"):
            said = (await use_tool(tool, name=name)).text
            expect(SECRET not in said, f"The name `{name}` got through, to a folder outside `root`.")
            expect(
                "memo-board" in said,
                f"Asked for `{name}`, it must say which skills there are. It said: {said:.200}",
            )
    return "Stages 1 and 2, in one tool that any LangChain agent can take."


async def stays_in_the_folder(stack: Stack, file_tool: Callable[[Path], Any]) -> str:
    with _skills_folder() as root:
        keys = (root.parent / "keys.txt").resolve()
        (root / "memo" / "huge.md").write_text("x" * 100_001, encoding="utf-8")
        attempts = {
            "`..` in the path": ("memo", "../../keys.txt"),
            "`..` after a real folder": ("memo", "references/../../../keys.txt"),
            "an absolute path": ("memo", str(keys)),
            "a folder whose name begins as the skill's does": ("memo", "../memo-board/salaries.md"),
            "`..` as the skill's name": ("..", "keys.txt"),
            "an absolute path as the skill's name": (str(keys.parent), "keys.txt"),
            "an empty name": ("", "README.md"),
            "a folder that is no skill": ("drafts", "plan.md"),
            "the name of a skill outside `root`": ("../private", "SKILL.md"),
        }
        with suppress(OSError):  # Windows lets few users make links.
            (root / "memo" / "shortcut.md").symlink_to(keys)
            attempts["a link that points outside"] = ("memo", "shortcut.md")
        tool = await _tool_from(file_tool, root, "read_skill_file", ["name", "path"])
        said = (await use_tool(tool, name="memo", path="references/tone.md")).text
        expect(
            "Be brief, Đức." in said,
            f"Asked for the skill's own `references/tone.md`, it said: {said:.200}\n"
            "Read it as UTF-8, and resolve the folder as well as the file.",
        )
        leaks = []
        for attempt, (name, path) in attempts.items():
            if SECRET in (await use_tool(tool, name=name, path=path)).text:
                leaks.append(f"- {attempt}")
        expect(not leaks, "These got through:\n" + "\n".join(leaks))
        (root / "memo" / "long.md").write_text("x" * 100_000, encoding="utf-8")
        said = (await use_tool(tool, name="memo", path="long.md")).text
        expect("x" * 100_000 in said, "A file of exactly 100,000 bytes is within the limit.")
        for path in ("missing.md", "references", "logo.png", "huge.md"):
            said = (await use_tool(tool, name="memo", path=path)).text
            expect(
                said.strip() and "IHDR" not in said and "x" * 100 not in said,
                f"Asked for `{path}`, it must refuse, and say why: raise a `ToolException`.",
            )
    return f"It reads the skill's own files, and none of {len(attempts)} ways out worked."


class _Examinee:
    """An agent whose replies to each question go round a fixed cycle. It counts how it is called."""

    def __init__(self, cycles: dict[str, list[str]]) -> None:
        self.cycles = cycles
        self.asked: Counter[str] = Counter()
        self.running = self.most_at_once = 0

    async def __call__(self, question: str) -> str:
        cycle = self.cycles[question]
        reply = cycle[self.asked[question] % len(cycle)]
        self.asked[question] += 1
        self.running += 1
        self.most_at_once = max(self.most_at_once, self.running)
        await asyncio.sleep(0.01)
        self.running -= 1
        if reply == "crash":
            raise ConnectionError("The provider did not answer.")
        return f"It is {reply}, I believe."


async def evaluates(stack: Stack, pass_rates: Callable[..., Any]) -> str:
    cases = {"Easy?": "17", "Shaky?": "Hanoi", "Hard?": "42"}
    cycles = {"Easy?": ["17"], "Shaky?": ["Hanoi", "Hue", "Hanoi", "Hanoi"], "Hard?": ["17"]}
    right = {"Easy?": 1, "Shaky?": 0.75, "Hard?": 0}
    for trials, at_once in [(4, 6), (8, 3)]:
        agent = _Examinee(cycles)
        rates = await result_of(pass_rates, agent, cases, trials, at_once)
        expect(
            agent.asked == dict.fromkeys(cases, trials),
            f"Each question must be asked {trials} times. Yours asked: {dict(agent.asked)}.",
        )
        expect(rates == right, f"The pass rates are {right}. You returned {rates!r:.200}.")
        busiest = f"With `at_once` {at_once}, you had {agent.most_at_once} going at a time."
        expect(agent.most_at_once <= at_once, f"{busiest} That breaks a rate limit: share one `Semaphore`.")
        expect(
            agent.most_at_once == at_once,
            f"{busiest} Make a `Semaphore(at_once)` of your own, gather the trials, and "
            "gather the questions too.",
        )
    try:
        rates = await result_of(pass_rates, _Examinee({"Easy?": ["17", "crash"]}), {"Easy?": "17"}, 4, 2)
    except (ConnectionError, ExceptionGroup):
        raise NotYet("One trial raised, and the whole evaluation was lost. Count it as failed.") from None
    expect(
        rates == {"Easy?": 0.5},
        f"Two of four trials raised, so the rate is 0.5. You returned {rates!r:.100}.",
    )
    return "Every trial is counted, crashes too, and as fast as the limit allows."


async def tells_gain_from_noise(
    stack: Stack, compare: Callable[[dict[str, float], dict[str, float]], Any]
) -> str:
    before = {f"Question {number}": 0.2 + number % 4 * 0.2 for number in range(24)}
    for scene, changes, verdict in [
        ("Most questions gained a little", [0.1, 0.1, 0.0], "better"),
        ("Most questions lost a little", [-0.1, -0.1, 0.0], "worse"),
        ("Some questions gained, and others lost", [0.2, -0.2, 0.2, 0.2, -0.2, 0.1], "noise"),
        ("Some questions lost, and others gained", [-0.2, 0.2, -0.2, -0.2, 0.2, -0.1], "noise"),
        ("Nothing changed", [0.0], "noise"),
    ]:
        differences = changes * (len(before) // len(changes))
        pairs = list(zip(before, differences, strict=True))
        after = {question: before[question] + difference for question, difference in reversed(pairs)}
        gain, error = statistics.mean(differences), statistics.stdev(differences) / math.sqrt(len(before))
        given = await result_of(compare, dict(before), after)
        expect(
            isinstance(given, dict) and given.keys() >= {"gain", "margin", "verdict"},
            'Return a dict with `"gain"`, `"margin"` and `"verdict"`.',
        )
        expect(
            abs(given["gain"] - gain) < 0.001, f"{scene}. The gain is {gain:.3f}, not {given['gain']:.3f}."
        )
        expect(
            not error or abs(given["margin"] - error) > 0.1 * error,
            f"{scene}. Your margin is one standard error. It should be two.",
        )
        # There is room for 1.96, and for the t distribution's 2.07, in place of 2.
        expect(
            abs(given["margin"] - 2 * error) <= 0.15 * error + 0.001,
            f"{scene}. The margin is {2 * error:.3f}, not {given['margin']:.3f}: two standard errors of the "
            "differences. Pair the rates by question, since the two dicts may differ in order.",
        )
        expect(
            given["verdict"] == verdict,
            f"{scene}: {gain:+.3f}, give or take {2 * error:.3f}. "
            f"That is {verdict!r}, not {given['verdict']!r:.40}.",
        )
    one_more, another = before | {"One more": 1.0}, before | {"Another": 1.0}
    for unlike in [(before, one_more), (one_more, before), (one_more, another)]:
        with suppress(ValueError):
            with suppress(KeyError):
                await result_of(compare, *unlike)
            raise NotYet(
                "One run had a question that the other had not. Compare the keys, and raise `ValueError`."
            )
    return "It saw a small, steady gain, and was not fooled by a lucky one of nearly the same size."


@contextmanager
def _new_project(stack: Stack) -> Iterator[tuple[Collector, Callable[[], Any]]]:
    """A collector, and a function that makes a handler for it. Leaving the block sends what is left.

    The collector lasts as long as the stack, since a student's client may go on sending to it.
    """
    import langfuse.langchain

    collector = lend_collector(stack, secrets.token_hex(4))

    def client() -> langfuse.Langfuse:
        # Langfuse keeps one client for each public key, so this finds the student's, if there is one.
        return langfuse.Langfuse(
            base_url=collector.url,
            public_key=collector.public_key,
            secret_key=collector.secret_key,
            tracer_provider=TracerProvider(),
        )

    def handler() -> Any:
        client()
        return langfuse.langchain.CallbackHandler(public_key=collector.public_key)

    try:
        yield collector, handler
    finally:
        client().shutdown()


def _look_up_and_answer(messages: list[BaseMessage]) -> AIMessage:
    if messages[-1].type == "tool":
        return AIMessage(f"Open until six in {messages[-1].text}.")
    return AIMessage("", tool_calls=[tool_call("hours", city=messages[-1].text.split()[-1].rstrip("?"))])


async def _hours(city: str) -> str:
    await asyncio.sleep(0.02)
    return city


async def traces_requests(stack: Stack, traced_agent: Callable[[Any, str, str, str], Any]) -> str:
    tool = StructuredTool.from_function(coroutine=_hours, name="hours", description="Opening hours.")
    agent = create_agent(ScriptedModel(reply=_look_up_and_answer), [tool])
    cities = {"lan": "Hue", "minh": "Vinh"}
    with _new_project(stack) as (collector, _):
        traced = traced_agent(agent, collector.url, collector.public_key, collector.secret_key)
        asking = [
            result_of(traced.ask, f"When in {city}?", user, f"chat-{user}") for user, city in cities.items()
        ]
        answers = await asyncio.gather(*asking)
        await result_of(traced.flush)
        spans = list(collector.spans)
    expect(
        answers == [f"Open until six in {city}." for city in cities.values()],
        f"`ask` must return the text of the agent's last message. It returned {answers[0]!r:.100}.",
    )
    expect(
        spans,
        "No span arrived. Make a `Langfuse` client for the keys that you are given, and flush that one.",
    )
    expect(
        any(span.kind == "generation" for span in spans),
        "The traces show no model call. "
        "Pass a `CallbackHandler` for this `public_key` in the run's `callbacks`.",
    )
    roots = [span for span in spans if not span.parent_id]
    expect(
        [root.name for root in roots] == ["question", "question"],
        "Two requests should make two traces named `question`. "
        f"The roots are {[root.name for root in roots]}. "
        "Run the agent inside your span's `with`.",
    )
    for (user, city), answer in zip(cities.items(), answers, strict=True):
        own = [root for root in roots if city in root.attributes.get("langfuse.observation.input", "")]
        expect(own, "The root span's `input` must be the question.")
        expect(
            answer in own[0].attributes.get("langfuse.observation.output", ""),
            "The root span's `output` must be the answer.",
        )
        for span in spans:
            if span.trace_id == own[0].trace_id:
                _expect_labels(span, user)
    return "Two users asked at once, and each got one trace, with their name on every span."


def _expect_labels(span: ExportedSpan, user: str) -> None:
    expect(
        span.user_id == user,
        f"In {user}'s trace, the span `{span.name}` has the user {span.user_id!r}. "
        "Use `propagate_attributes`.",
    )
    expect(
        span.attributes.get("session.id") == f"chat-{user}",
        f"The span `{span.name}` must have the `thread` as its `session_id`.",
    )


# For each user, the input and output tokens of each model call of each step.
USAGE = {
    "lan": {"plan": [(5000, 10)], "search": [(2000, 10)], "write": [(100, 900)]},
    "minh": {"plan": [(500, 10)], "search": [(1500, 10), (1500, 10), (1500, 10)], "write": [(100, 300)]},
    "thu": {"plan": [(500, 10)], "search": [(100, 10)], "write": [(100, 500), (100, 500)]},
}


def _graph_that_uses(steps: dict[str, list[tuple[int, int]]]) -> Any:
    def node(calls: list[tuple[int, int]]) -> Any:
        async def step(state: MessagesState) -> None:
            for read, written in calls:
                usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
                reply = AIMessage("Done.", usage_metadata=usage)
                await ScriptedModel(reply=lambda messages, reply=reply: reply).ainvoke("Go on.")

        return step

    builder = StateGraph(MessagesState).add_sequence([(name, node(calls)) for name, calls in steps.items()])
    return builder.add_edge(START, next(iter(steps))).compile()


async def finds_the_cost(stack: Stack, costliest: Callable[[list[ExportedSpan], float, float], Any]) -> str:
    with _new_project(stack) as (collector, handler):
        for user, steps in USAGE.items():
            config = {"callbacks": [handler()], "metadata": {"langfuse_user_id": user}}
            await _graph_that_uses(steps).ainvoke({"messages": []}, config)
    for input_price, output_price, step, cost, user in [
        (2, 2, "search", 0.0133, "minh"),
        (1, 8, "write", 0.018, "thu"),
    ]:
        given = await result_of(costliest, list(collector.spans), input_price, output_price)
        expect(
            isinstance(given, dict) and given.keys() >= {"step", "cost", "user"},
            'Return a dict with `"step"`, `"cost"` and `"user"`.',
        )
        prices = f"At {input_price} for input and {output_price} for output"
        expect(
            given["step"] in USAGE[user],
            f"{given['step']!r:.40} is no step. A step is a generation's parent.",
        )
        expect(
            given["step"] == step,
            f"{prices}, `{step}` costs the most over all its calls, not `{given['step']}`.",
        )
        expect(
            abs(given["cost"] - cost) < 0.00005,
            f"{prices}, `{step}` costs {cost} in all, not {given['cost']}. A price is for a million tokens.",
        )
        expect(given["user"] == user, f"{prices}, {user} spent the most in `{step}`, not {given['user']}.")
    return "With cheap output the searching costs the most, and with dear output the writing. You found both."


EXERCISES = [
    Exercise(
        "2.6",
        "Activate a skill",
        activates_a_skill,
        hints=[
            'First loop over `root.glob("*/SKILL.md")`, and split each file as the example does. '
            "Keep a list of lines for the description, and a dict from `file.parent.name` to the body.",
            "Then define `activate_skill(name: str)` inside your function. "
            "If `name` is not in the dict, raise a "
            "`ToolException` that lists its keys. The example's `files` line lists the paths.",
            '`return StructuredTool.from_function(activate_skill, description="\\n".join(lines), '
            "handle_tool_error=True)`",
        ],
    ),
    Exercise(
        "2.7",
        "Read a skill's file, and nothing else",
        stays_in_the_folder,
        hints=[
            'Look `name` up among the real skills: `[file.parent.name for file in root.glob("*/SKILL.md")]`.',
            "`folder = (root / name).resolve()` and `file = (folder / path).resolve()`. "
            "Refuse unless `file.is_relative_to(folder)`.",
            "Put `stat()` and `read_text` in a `try`, and turn an `OSError` or a `UnicodeDecodeError` into a "
            "`ToolException`.",
        ],
    ),
    Exercise(
        "2.8",
        "An evaluation",
        evaluates,
        hints=[
            "Make one `asyncio.Semaphore(at_once)`. "
            "Then write `one_trial(question)` as in the example, with a "
            "`try` that returns `False`.",
            "Write `rate(question)`, which gathers `trials` of those and divides their sum by `trials`.",
            "Gather `rate` over the questions too, and return `dict(zip(cases, rates))`.",
        ],
    ),
    Exercise(
        "2.9",
        "Gain or noise",
        tells_gain_from_noise,
        hints=[
            "`before.keys() != after.keys()` says that the questions differ.",
            "`differences = [after[question] - before[question] for question in before]`",
            "`margin = 2 * statistics.stdev(differences) / math.sqrt(len(differences))`. "
            "It is better when `gain > margin`, and worse when `gain < -margin`.",
        ],
    ),
    Exercise(
        "2.10",
        "Trace every request",
        traces_requests,
        hints=[
            "In `__init__`, keep the agent and the public key, and make `self.langfuse` as the "
            "example makes its client.",
            "`ask` is the example's `with` block. "
            "Add `session_id=thread`, and call `span.update(output=answer)` "
            "before the block ends.",
            'The run\'s config is `{"callbacks": [CallbackHandler(public_key=self.public_key)]}`.',
        ],
    ),
    Exercise(
        "2.11",
        "Find the costly step",
        finds_the_cost,
        hints=[
            "A generation costs `(span.input_tokens * input_price + span.output_tokens * "
            "output_price) / 1_000_000`.",
            "Add the costs up in a dict of dicts: "
            "`costs[step][user]`, where `step` is `names[span.parent_id]`.",
            "`step = max(costs, key=lambda name: sum(costs[name].values()))`. "
            "Then the same within that step.",
        ],
    ),
]
