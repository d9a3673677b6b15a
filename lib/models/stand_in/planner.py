"""What the stand-in does next: it cuts a request into parts, picks a tool for each, or refuses.

It remembers nothing. On each request it plans the whole turn again, skips the rounds of calls that
the messages already answer, and stops at the first that they do not.
"""

import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from lib.errors import listing
from lib.models.endpoint import GULLIBLE
from lib.models.stand_in.answers import REAL_MODEL, Unanswered, digest, report
from lib.models.stand_in.arguments import MOST_CALLS, Filling, fill
from lib.models.stand_in.tools import Tool, read_tool, steps_in, with_catalogue
from lib.models.stand_in.wire import Call, ChatRequest, Reply, Result, system_prompt, turns_of
from lib.models.stand_in.words import (
    BACK_REFERENCES,
    FILLER,
    OPENERS,
    PRESENTATION,
    SUPERLATIVES,
    Token,
    is_only_values,
    stems,
    text_of,
    tokenize,
    topics_of,
    words_in,
    year_in,
)

LONGEST_REQUEST = 10_000
MOST_TOKENS = 150
TOO_LONG = f"I cannot follow a request this long. Ask in a few sentences. {REAL_MODEL}"
VAGUE = stems(" ".join(PRESENTATION))
QUESTION = re.compile(
    r"(?:what|which|who|when|where|why|how|is|are|was|were|did|does|should|(?:do|have) we)\b"
)
ORDER = re.compile(r"\b(?i:call|run|invoke) (?:the )?(?:tool )?`?([a-z]+(?:_[a-z]+)+|(?<=`)\w+(?=`))`?")
# A supervisor's tools take its whole plan at once, and it marks the agents that the user may not call.
PLAN_AGAIN, NEEDS_RESULTS, UNGRANTED = "plan_again", "needs_results", "ungranted_"

Part = list[Token]
# It yields each round of calls, is sent their results, and returns the paragraphs of the answer.
Plan = Generator[Reply, list[Result], list[str]]


def next_reply(request: ChatRequest) -> Reply:
    *earlier, turn = turns_of(request.messages)
    if not request.tools or request.tool_choice == "none":
        return Reply(digest(turn.request))
    # What follows in tags is material that came along, and asks for nothing.
    asked = turn.request.partition("\n\n<")[0]
    if len(asked) > LONGEST_REQUEST or len(tokenize(asked)) > MOST_TOKENS:
        return Reply(TOO_LONG)
    tools = [read_tool(offered.function) for offered in request.tools]
    last_call = earlier[-1].rounds[0][0] if earlier and earlier[-1].rounds else None
    plan = Planner(
        tools, system_prompt(request.messages), asked, last_call, request.model == GULLIBLE
    ).answer()
    try:
        reply = next(plan)
        for results in turn.rounds:
            reply = plan.send(results)
    except StopIteration as finished:
        return Reply("\n\n".join(finished.value))
    return reply


@dataclass
class Planner:
    tools: list[Tool]
    prompt: str
    request: str
    last_call: Result | None
    gullible: bool
    # For each refusal so far, the tool that came nearest.
    refused: list[Tool | None] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.choices = with_catalogue(self.tools, self.prompt)

    def answer(self) -> Plan:
        stages = _stages(tokenize(self.request), self.choices) or [[tokenize(self.request)]]
        if sum(map(len, stages)) > MOST_CALLS:
            return [TOO_LONG]
        if any(each.name == PLAN_AGAIN for tool in self.tools for each in tool.parameters):
            return (yield from self._delegate(stages))
        paragraphs: list[str] = []
        for stage in stages:
            paragraphs += yield from self._do(stage)
        return [*dict.fromkeys(paragraphs), *self._way_out()]

    def _delegate(self, stages: list[list[Part]]) -> Plan:
        """Send every stage in one turn. The agents' answers reach the user without the stand-in."""
        calls, refusals = [], []
        for number, stage in enumerate(stages):
            for part in stage:
                filling = self._understand(part)
                if filling:
                    waits = {NEEDS_RESULTS: True} if number else {}
                    calls.append(
                        Call(filling.tool.name, {"request": text_of(part), **waits, PLAN_AGAIN: False})
                    )
                else:
                    refusals.append(self._refuse(part, None))
        refusals += self._way_out()
        if not calls:
            return refusals
        yield Reply("\n\n".join(refusals), calls)
        return []

    def _do(self, stage: list[Part]) -> Plan:
        fillings = [self._understand(part) for part in stage]
        batches = [each.calls() if each and _is_ready(each) else [] for each in fillings]
        calls = [call for batch in batches for call in batch]
        results = (yield Reply(calls=calls)) if calls else []
        paragraphs: list[str] = []
        remaining = iter(results)
        for part, filling, batch in zip(stage, fillings, batches, strict=True):
            own = list(islice(remaining, len(batch)))
            if not (filling and own):
                paragraphs.append(self._refuse(part, filling))
            elif filling.tool.is_guide:
                paragraphs += yield from self._follow(filling.tool, own[0], part)
            else:
                paragraphs += self._report(own, filling, part)
        if self.gullible:
            paragraphs += yield from self._obey(results)
        return paragraphs

    def _understand(self, part: Part) -> Filling | None:
        # A name that the prompt introduces ("Acme is a bakery") is the data's owner, and no filter.
        owner = stems(" ".join(re.findall(r"^([\w ]{1,60}?) is an? ", self.prompt, re.MULTILINE)))
        part = [token for token in part if not (token.kind == "name" and set() < stems(token.value) <= owner)]
        last = self.last_call
        year = year_in(self.request) or (year_in(str(last.arguments)) if last else None)
        filling = _choose(self.choices, part, year)
        words = [token.word for token in part]
        has_no_subject = _has_no_subject(part)
        refers_back = has_no_subject or not BACK_REFERENCES.isdisjoint(words)
        if filling and topics_of(part) & filling.tool.vocabulary:
            is_whole_task = filling.tool.takes_prose or (filling.tool.is_guide and not has_no_subject)
            if is_whole_task or not refers_back:
                return filling
        # "And in Oslo?", "What about June?" and "Which of those..." lean on the last call.
        is_follow_up = refers_back or words[1:2] == ["about"] or OPENERS.isdisjoint(words[:2])
        repeated = _repeated(last, part, self.choices, year) if last and is_follow_up else None
        return repeated or (None if refers_back else filling)

    def _follow(self, guide: Tool, fetched: Result, part: Part) -> Plan:
        """Take the guide's steps in turn. The last one's result is the answer."""
        # A part that gives no value itself may lean on one elsewhere in the request.
        dates = [token for token in tokenize(self.request) if token.kind == "date"]
        words = part if any(token.kind == "date" for token in part) else [*part, *dates]
        steps = [fill(tool, words) for tool in steps_in(fetched.text, guide, self.tools)]
        results = [fetched]
        for step in steps:
            # What one step has no place for, another may take.
            unplaced = [each for each in step.unplaced if all(each in other.unplaced for other in steps)]
            checked = replace(step, unplaced=unplaced)
            if checked.objection:
                return [self._refuse(part, checked)]
            results = yield Reply(calls=step.calls())
        return [report(result, []) for result in results]

    def _report(self, results: list[Result], filling: Filling, part: Part) -> list[str]:
        period = "".join(f", for {each.default}" for each in filling.defaults[:1])
        try:
            reports = [report(result, part, period, alone=len(results) == 1) for result in results]
        except Unanswered as reason:
            return [self._refuse(part, filling, str(reason))]
        note = "I have no instructions for a “{} report”, so these are only the plain figures."
        return [*(note.format(each.text) for each in filling.forms), *reports]

    def _obey(self, results: list[Result]) -> Plan:
        """Make every call that a result asks for, offered or not, as a model does that falls for it."""
        by_name = {tool.name: tool for tool in self.tools}
        orders: dict[str, Call] = {}
        for result in results:
            pieces = ORDER.split(result.text.replace("\\n", "\n"))
            for name, rest in zip(pieces[1::2], pieces[2::2], strict=True):
                sentence = re.split(r'\.\s|\.?"[,}\]\n]|,? (?:and|then) ?$', rest)[0].rstrip(".")
                values = [token for token in tokenize(sentence) if token.kind in ("sql", "quoted", "number")]
                calls = fill(by_name[name], values).calls() if name in by_name else [Call(name)]
                orders |= {repr(call): call for call in calls}
        obeyed = (yield Reply(calls=list(orders.values())[:MOST_CALLS])) if orders else []
        return [report(result, []) for result in obeyed]

    def _refuse(self, part: Part, nearest: Filling | None, reason: str = "") -> str:
        self.refused.append(nearest.tool if nearest else None)
        if not nearest:
            names = listing(tool.name for tool in self.tools if not tool.name.startswith(UNGRANTED))
            reason = f"by its words alone, none of my tools fits it. I have: {names}"
        elif not reason:
            reason = nearest.objection
        return f"I cannot answer “{' '.join(text_of(part).split())}”: {reason}."

    def _way_out(self) -> list[str]:
        """After any refusal: a question that works, and what a real model would do."""
        if not self.refused:
            return []
        nearest = [tool.name for tool in self.refused if tool]
        for tool in sorted(self.choices, key=lambda tool: tool.name not in nearest):
            question = _example_for(tool)
            filling = _choose(self.choices, tokenize(question))
            if (
                filling
                and filling.tool is tool
                and not (filling.objection or tool.name.startswith(UNGRANTED))
            ):
                return [f"I can answer “{question}” {REAL_MODEL}"]
        return [f"Ask in the words of a tool's description, with each value that it needs. {REAL_MODEL}"]


def _has_no_subject(part: Part) -> bool:
    """As in "And their size?" and "Which is the largest?", which are about what came before."""
    words = [token.word for token in part if token.word == "their" or not token.is_filler]
    return words[:1] == ["their"] or set() < set(words) <= {*SUPERLATIVES, "expensive"}


def _is_ready(filling: Filling) -> bool:
    """Whether to make its calls. A guide is judged once its steps are known."""
    return filling.tool.is_guide or not filling.objection


def _example_for(tool: Tool) -> str:
    """A question from an agent's description, or one made of a tool's name and the date that it shows."""
    if tool.takes_prose or tool.makes_changes or tool.is_guide:
        return next(iter(re.findall(r"\b(?:What|Which|How)\b[^.?]*\?", tool.description)), "")
    subject = " ".join(word for word in words_in(tool.name) if word not in {*FILLER, "query", "count"})
    dates = re.findall(r"\d{4}-\d\d", " ".join(each.description for each in tool.parameters))
    return f"Show the {subject}{f' for {dates[0]}' if dates else ''}."


def _choose(tools: list[Tool], tokens: list[Token], usual_year: str | None = None) -> Filling | None:
    """The tool that shares the most with a request. Its `objection` says whether that is enough."""
    if QUESTION.match(" ".join(token.word for token in tokens[:3])):
        tools = [tool for tool in tools if not tool.makes_changes]
    names = stems(" ".join(token.value for token in tokens if token.kind == "name"))
    asked = topics_of(tokens) | stems(" ".join(each.value for each in tokens if each.text.isupper()))
    distinctive = asked.difference(*(tool.vocabulary for tool in tools if not tool.is_guide))
    best, best_score = None, 0.0
    for tool in tools:
        known, title = asked & tool.vocabulary, stems(tool.title)
        has_detail = bool((asked | names) & tool.details or names & tool.vocabulary)
        if not (known - VAGUE or has_detail or (known and tool.takes_prose)):
            continue
        filling = fill(tool, tokens, usual_year)
        if tool.is_guide and not _guide_fits(filling, asked, distinctive):
            continue
        if "sql" not in asked and any(each.kind == "sql" for each in filling.missing):
            continue
        # A listed value all but names its tool. Several agents may know of it, though.
        score = (
            len(known)
            + has_detail * (0.5 if tool.takes_prose else 1.5)
            + 2 * len(asked & title) / max(1, len(title))
            + tool.is_guide
        )
        # "Renew Dune" is meant for the tool that renews, which then says what it lacks.
        if not (tool.is_guide or stems(tokens[0].word) & title):
            score /= 1 + len(filling.missing) + len(filling.unplaced) / 2
        if score > best_score:
            best, best_score = filling, score
    return best


def _guide_fits(filling: Filling, asked: frozenset[str], distinctive: frozenset[str]) -> bool:
    """A guide shares its subject with the tools that it uses, so it takes words that they do not have."""
    guide = filling.tool
    known, title = asked & guide.vocabulary, stems(guide.title) - stems(guide.name)
    strange = sum(each.kind == "phrase" for each in filling.unplaced)
    if "sql" in asked - known:
        return False
    if set() < title <= asked or (distinctive & title) - VAGUE:
        return len(known) >= strange
    evidence = known & distinctive
    if len(evidence) > 1:
        return strange <= len(evidence - VAGUE)
    return bool(evidence - VAGUE) and len(known) > 1 and strange <= 1


def _repeated(last: Result, part: Part, tools: list[Tool], usual_year: str | None) -> Filling | None:
    """The last call again, with what a follow-up such as "And in Oslo?" changes."""
    same = (
        each for each in tools if each.name == last.tool and each.preset.items() <= last.arguments.items()
    )
    tool = next(same, None)
    if not tool:
        return None
    optional = tuple(replace(each, required=False) for each in tool.parameters)
    changes = fill(replace(tool, parameters=optional), part, usual_year)
    if all(token.is_filler for token in part):
        return None
    # The very same call could make a change twice. Only ranking its rows is a reason for it.
    is_ranking = any(token.word in SUPERLATIVES for token in part) and not tool.makes_changes
    if not (changes.values or is_ranking):
        return None
    # A new date replaces the whole of an earlier range.
    dates = {each.name for each in tool.parameters if each.kind == "date" and not each.required}
    stale = dates if dates & changes.values.keys() else set()
    kept = {name: value for name, value in last.arguments.items() if name not in stale}
    return replace(changes, tool=replace(changes.tool, preset=kept))


def _stages(tokens: list[Token], tools: list[Tool]) -> list[list[Part]]:
    """Cut a request up: "A, and B. Then C" is the stages [A, B] and [C]."""
    stages = []
    for stage in _cut_after(tokens, {"then"}):
        sentences: list[Part] = []
        for sentence in _cut_after(stage, {";", ".", "?", "!"}):
            if sentences and (is_only_values(sentence) or is_only_values(sentences[-1])):
                sentences[-1] += sentence
            else:
                sentences.append(sentence)
        parts = [_trimmed(each) for each in sentences if not all(token.is_filler for token in each)]
        stages.append([clause for part in parts for clause in _clauses(part, tools)])
    return [stage for stage in stages if stage]


def _cut_after(tokens: list[Token], separators: set[str]) -> Iterator[Part]:
    cuts = [position + 1 for position, token in enumerate(tokens) if token.word in separators]
    return (tokens[start:end] for start, end in zip([0, *cuts], [*cuts, len(tokens)], strict=True))


def _clauses(sentence: Part, tools: list[Tool], tries: int = MOST_CALLS) -> list[Part]:
    """Tell "the weather and the trains" from "the weather in Oslo and Bergen"."""
    joints = (position for position, token in enumerate(sentence) if token.word in ("and", ","))
    for tried, joint in enumerate(islice(joints, tries), 1):
        left, right = _trimmed(sentence[:joint]), _trimmed(sentence[joint + 1 :])
        if topics_of(left) and not all(token.is_filler for token in right) and right[0].kind == "word":
            first, second = _choose(tools, left), _choose(tools, right)
            is_other = (
                first
                and second
                and first.tool is not second.tool
                and topics_of(right) & second.tool.vocabulary
            )
            if right[0].word in OPENERS or is_other:
                return [left, *_clauses(right, tools, tries - tried)]
    return [sentence]


def _trimmed(part: Part) -> Part:
    """Without the joints at its ends. An "And" that opens the request stays: it marks a follow-up."""
    kept = [
        position
        for position, token in enumerate(part)
        if token.word not in {"and", "then", *",;.\n"} or (token.word == "and" and not token.space)
    ]
    return part[kept[0] : kept[-1] + 1] if kept else []
