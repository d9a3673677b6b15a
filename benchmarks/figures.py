"""How often the figure check doubts a right answer, and how often it names a planted mistake.

    python -m benchmarks.figures FILE

FILE holds `{"conversations": [{"question", "turns", "answer", "mistake"}]}`. `turns` are the model's rounds
of `[tool, arguments]` calls, which the analytics agent really makes. Replacing the mistake's `old` by its
`new` plants one fault. A conversation may have no mistake, or a list named `mistakes`.
"""

import asyncio
import json
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, ToolCall

from benchmarks.folders import ADMIN, PASSWORD
from benchmarks.tables import table, verdict
from lib.agent_builder import build_analytics_agent
from lib.runs import Run, ask
from lib.stack import Stack

HELD_OUT = Path(__file__).with_name("figures_held_out.json")


class Replay(FakeMessagesListChatModel):
    """A model that gives its `responses` in turn."""

    def bind_tools(self, *tools: Any, **options: Any) -> Self:
        return self


@dataclass
class Rates:
    answers: int = 0
    mistakes: int = 0
    doubted: list[str] = field(default_factory=list)
    missed: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        doubted, named = len(self.doubted), self.mistakes - len(self.missed)
        few, most = doubted * 5 <= self.answers, named * 5 >= self.mistakes * 4
        rows = [
            ["Right answers with a caveat", f"{doubted} of {self.answers}", verdict("at most 1 in 5", few)],
            ["Planted mistakes named", f"{named} of {self.mistakes}", verdict("at least 4 in 5", most)],
        ]
        return table(["", "Count", "Target"], rows)


async def measure(quick: bool) -> str:
    with Stack() as stack:
        return str(await replay(stack, HELD_OUT, limit=2 if quick else None))


async def replay(stack: Stack, file: Path, limit: int | None = None) -> Rates:
    session, model = stack.login(ADMIN, PASSWORD), Replay(responses=[])
    agent = await build_analytics_agent(stack.connect(session), model)

    async def run(conversation: dict[str, Any], answer: str) -> Run:
        model.i, model.responses = 0, []
        for turn, calls in enumerate(conversation["turns"]):
            made = [ToolCall(name=name, args=args, id=f"{turn}-{n}") for n, (name, args) in enumerate(calls)]
            model.responses.append(AIMessage("", tool_calls=made))
        model.responses.append(AIMessage(answer))
        return await ask(agent, conversation["question"], session)

    rates = Rates()
    for conversation in json.loads(file.read_text(encoding="utf-8"))["conversations"][:limit]:
        answer = conversation["answer"]
        right = await run(conversation, answer)
        rates.answers += 1
        if right.caveats:
            rates.doubted.append(f"{conversation['question']} {' '.join(right.caveats)}")
        for mistake in filter(None, conversation.get("mistakes") or [conversation.get("mistake")]):
            start = answer.index(mistake["old"])
            wrong = await run(conversation, answer.replace(mistake["old"], mistake["new"], 1))
            rates.mistakes += 1
            if not _names(wrong, right, start, start + len(mistake["new"])):
                rates.missed.append(f"{mistake['kind']}: {mistake['old']!r} -> {mistake['new']!r}")
    return rates


def _names(wrong: Run, right: Run, start: int, end: int) -> bool:
    """Whether a new caveat is about the line that was changed or, for a table's heading, about its rows."""
    text = wrong.answer
    last_line = re.compile(r".*(?:\n[-|: ]+(?:\n\|.*)+)?").match(text, max(end - 1, start))
    lines = range(text.rfind("\n", 0, start) + 1, last_line.end() if last_line else end)
    new = set(wrong.caveats) - set(right.caveats)
    return any(doubt.start in lines and doubt.message in new for doubt in wrong.doubts)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with Stack() as stack:
        rates = asyncio.run(replay(stack, Path(sys.argv[1])))
    print(
        *(f"Doubted: {each}" for each in rates.doubted),
        *(f"Missed {each}" for each in rates.missed),
        rates,
        sep="\n",
    )


if __name__ == "__main__":
    main()
