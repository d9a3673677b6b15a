"""What the user reads: the record of changes, the agents' own texts, and what is missing.

No model retypes any of it, and what must be said is not left to one.
"""

import re
import time
from dataclasses import dataclass, field, replace

from langchain_core.language_models import BaseChatModel

from lib.figures import Doubt, check_figures, figures_in
from lib.models.chat import is_stand_in, model_label
from lib.runs import BY_STAND_IN, EMPTY, NO_DATA, Change
from lib.runs.record import caveats_about
from lib.supervisor.delegation import DelegatedPart, Missing
from lib.supervisor.plan import State, in_state, replies_in, said_in, sources_in

MOST_FIGURES_COMPARED = 200
ROW_OR_ITEM = re.compile(r"\s*(\||[-*•] |\d+[.)] )")

Paragraph = tuple[str, list[Doubt]]


@dataclass(frozen=True)
class Outcome:
    """What one request leaves behind. Show `caveats` and `notice` with the answer.

    The counts include the remote agents'.
    """

    user_id: str
    question: str
    answer: str
    delegations: list[DelegatedPart] = field(default_factory=list)
    missing: list[Missing] = field(default_factory=list)
    approval: DelegatedPart | None = None
    changes: list[Change] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    model: str = ""
    by_stand_in: bool = False
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0

    @property
    def notice(self) -> str:
        """The label of an answer that no real model gave."""
        return BY_STAND_IN if self.by_stand_in else ""

    @property
    def unsupported(self) -> list[str]:
        """The figures in doubt."""
        return list(dict.fromkeys(doubt.text for doubt in self.doubts))


def without_agents(user_id: str, question: str) -> Outcome:
    reason = (
        f"{user_id} is not granted any agent, so there is nobody to hand this request to. "
        "An admin can grant one."
    )
    return Outcome(user_id, question, reason, missing=[Missing(question, None, reason)])


def outcome_of(state: State, user_id: str, model: BaseChatModel, notes: list[str]) -> Outcome:
    """The outcome of the request in hand. `notes` are caveats about the request before it."""
    if not state["offers"]:
        return replace(without_agents(user_id, state["question"]), caveats=notes)
    own_words = _own_words(state)
    own_doubts = check_figures(own_words, sources_in(state), said_in(state)) if own_words else []
    parts = []
    for part in state["delegations"]:
        if part.state not in ("planned", "skipped"):
            parts.append(replace(part, shown=bool(part.findings) and not _is_retold(part, state, own_words)))
    changes = [change for part in parts for change in part.changes]
    missing = _missing(state)
    waiting = [part for part in parts if part.state == "input-required"]

    texts = [paragraph for part in parts if part.shown for paragraph in _paragraphs_of(part)]
    is_closing = own_words and not replies_in(state)[-1].tool_calls
    texts.insert(len(texts) if is_closing else 0, (own_words, own_doubts))
    # A model may have copied a sentence of the record, and once is enough.
    opening = [str(change) for change in changes if not any(str(change) in text for text, _ in texts)]
    ending = [str(each) for each in missing] + [
        f"{part.agent_id} asks: {part.answer}" for part in waiting[:1]
    ]
    answer, doubts = _joined([("\n\n".join(opening), []), *texts, ("\n\n".join(ending), [])])

    caveats = notes + [str(change) for change in changes if change.state != "made"]
    for part in parts:
        caveats += _caveats_of(part)
    caveats += caveats_about(own_doubts) if answer else [EMPTY]
    outcome = Outcome(
        user_id=user_id,
        question=state["question"],
        answer=answer or EMPTY,
        delegations=parts,
        missing=missing,
        approval=waiting[0] if waiting else None,
        changes=changes,
        doubts=doubts,
        caveats=list(dict.fromkeys(caveats)),
    )
    return _with_usage(outcome, state, model)


def _own_words(state: State) -> str:
    """What the supervisor's model wrote last. An agent that the user lacks goes by its real name in it."""
    replies = replies_in(state)
    text = str(replies[-1].text).strip() if replies else ""
    for offer in state["offers"]:
        if not offer.granted:
            tool_name = rf"`?{re.escape(offer.tool_name)}(?![\w-])`?"
            text = re.sub(tool_name, f"{offer.agent_id} (not granted)", text)
    return text


def _is_retold(part: DelegatedPart, state: State, own_words: str) -> bool:
    """Whether a later text stands for this part's: a writer's that covers it, or one that repeats it all."""
    for later in in_state(state, "completed"):
        if part.agent_id not in later.material or later.start <= part.start:
            continue
        if _repeats(later.answer, part.answer) or (later.is_writer and _covers(later.answer, part.answer)):
            return True
    return _repeats(own_words, part.answer)


def _repeats(later: str, text: str) -> bool:
    """Whether `later` holds the whole text, or all of its figures in not many fewer words."""
    if len(later) < len(text) / 2:
        return False
    values = {figure.value for figure in figures_in(text)}
    return text.strip() in later or (bool(values) and values <= {each.value for each in figures_in(later)})


def _covers(later: str, text: str) -> bool:
    """Whether `later` gives a figure, even rounded, from the text's first line and from each row or item.

    A summary that leaves a row out cannot stand for the table, which the user may have asked for.
    """
    stated = figures_in(later)[:MOST_FIGURES_COMPARED]
    lines = [line for line in text.splitlines() if figures_in(line)]
    for line in [*lines[:1], *filter(ROW_OR_ITEM.match, lines)]:
        values = {figure.value for figure in figures_in(line)}
        if not any(figure.matches(value) for figure in stated for value in values):
            return False
    return bool(lines)


def _paragraphs_of(part: DelegatedPart) -> list[Paragraph]:
    """The agent's answer. An outside agent's is introduced, so that it cannot pass for our own words."""
    introduction = f"{part.agent_id}, an outside agent, says:" if part.is_outside else ""
    return [(introduction, []), (part.answer, part.doubts)]


def _caveats_of(part: DelegatedPart) -> list[str]:
    """The part's caveats, without those about a text that the user does not see."""
    if part.shown or part.missing:
        return part.caveats
    about_its_text = [NO_DATA, *caveats_about(part.doubts)]
    return [caveat for caveat in part.caveats if caveat not in about_its_text]


def _missing(state: State) -> list[Missing]:
    missing = [part.missing for part in state["delegations"] if part.missing]
    if state["stopped"]:
        missing.append(Missing("the rest of the request", None, state["stopped"]))
    return missing


def _joined(paragraphs: list[Paragraph]) -> Paragraph:
    """The paragraphs as one text, with each doubt moved to its place in it."""
    whole, moved = "", []
    for text, doubts in paragraphs:
        if text:
            whole += "\n\n" if whole else ""
            moved += [
                replace(doubt, start=doubt.start + len(whole), end=doubt.end + len(whole)) for doubt in doubts
            ]
            whole += text
    return whole, moved


def _with_usage(outcome: Outcome, state: State, model: BaseChatModel) -> Outcome:
    replies = replies_in(state)
    usages = [reply.usage_metadata for reply in replies if reply.usage_metadata]
    reports = [part.report for part in state["delegations"] if part.report]
    return replace(
        outcome,
        model=model_label(model),
        by_stand_in=is_stand_in(model) or any(report.by_stand_in for report in reports),
        model_calls=len(replies) + sum(report.model_calls for report in reports),
        input_tokens=sum(usage["input_tokens"] for usage in usages) + sum(r.input_tokens for r in reports),
        output_tokens=sum(usage["output_tokens"] for usage in usages) + sum(r.output_tokens for r in reports),
        seconds=time.time() - state["began"],
    )
