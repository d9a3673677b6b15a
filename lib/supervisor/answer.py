"""From the graph's state to what the user reads. What must be said is not left to the model."""

import re
import time
from dataclasses import dataclass, field

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage

from lib.figures import figures_in, unsupported
from lib.models.chat import is_stand_in, model_label
from lib.runs.guardrails import this_turn
from lib.runs.record import BY_STAND_IN, EMPTY
from lib.supervisor.delegation import DelegatedPart, Missing, marked
from lib.supervisor.plan import State, in_state, section_of, sources_of


@dataclass(frozen=True)
class Outcome:
    """`answer` says what is missing and marks doubtful figures. The counts include the remote agents'."""

    user_id: str
    question: str
    answer: str
    delegations: list[DelegatedPart] = field(default_factory=list)
    missing: list[Missing] = field(default_factory=list)
    approval: DelegatedPart | None = None
    unsupported: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    model: str = ""
    by_stand_in: bool = False
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0


def without_agents(user_id: str, question: str) -> Outcome:
    reason = (
        f"{user_id} is not granted any agent, so there is nobody to hand this request to. "
        "An admin can add one with grants.grant_agent(...)."
    )
    return Outcome(user_id, question, reason, missing=[Missing(question, None, reason)])


def outcome_of(state: State, user_id: str, model: BaseChatModel, notes: list[str]) -> Outcome:
    replies = [message for message in this_turn(state["messages"]) if isinstance(message, AIMessage)]
    usages = [reply.usage_metadata for reply in replies if reply.usage_metadata]
    reports = [each.report for each in state["delegations"] if each.report]
    by_stand_in = is_stand_in(model) or any(report.by_stand_in for report in reports)
    missing = _missing(state)
    approval = next(iter(in_state(state, "input-required")), None)
    refusals = [refusal for report in reports for refusal in report.refusals]
    body = _body(state, refusals)
    doubtful = unsupported(body, sources_of(state))
    question = f"{approval.agent_id} asks: {approval.answer}" if approval else ""
    paragraphs = [*refusals, marked(body, doubtful), *map(str, missing), question]
    caveats = [
        *notes,
        f"No source gave these figures: {doubtful}." if doubtful else "",
        BY_STAND_IN if by_stand_in else "",
    ]
    return Outcome(
        user_id=user_id,
        question=state["question"],
        answer="\n\n".join(filter(None, paragraphs)) or EMPTY,
        delegations=[each for each in state["delegations"] if each.state not in ("planned", "skipped")],
        missing=missing,
        approval=approval,
        unsupported=doubtful,
        caveats=list(filter(None, caveats)),
        model=model_label(model),
        by_stand_in=by_stand_in,
        model_calls=len(replies) + sum(report.model_calls for report in reports),
        input_tokens=sum(usage["input_tokens"] for usage in usages) + sum(r.input_tokens for r in reports),
        output_tokens=sum(usage["output_tokens"] for usage in usages) + sum(r.output_tokens for r in reports),
        seconds=time.time() - state["began"],
    )


def _missing(state: State) -> list[Missing]:
    parts = [each.missing for each in state["delegations"] if each.missing]
    return [*parts, Missing("the rest of the request", None, state["stopped"])] if state["stopped"] else parts


def _body(state: State, refusals: list[str]) -> str:
    """The model's closing words, then any result that they pass over."""
    last = state["messages"][-1]
    closing = last.text.strip() if isinstance(last, AIMessage) and not last.tool_calls else ""
    for offer in state["offers"]:
        if not offer.granted:  # The name of its tool is for the model alone.
            closing = re.sub(rf"`?{offer.tool_name}(?![\w-])`?", f"{offer.agent_id} (not granted)", closing)
    for each in state["delegations"]:
        if each.missing:  # It is said once, at the end, whether or not the model repeats it.
            closing = closing.replace(f"{section_of(each)}\n\n", "").replace(section_of(each), "").strip()
    results = [each for each in in_state(state, "completed") if not closing or _is_left_out(each, closing)]
    body = "\n\n".join(filter(None, [closing, *map(section_of, results)]))
    for refusal in refusals:  # These too are said once, at the start.
        body = body.replace(f"{refusal}\n\n", "").replace(refusal, "")
    return body


def _is_left_out(result: DelegatedPart, closing: str) -> bool:
    """It has figures, and the closing words repeat none of them."""
    stated = {figure.text for figure in figures_in(closing)}
    return bool(figures_in(result.answer)) and stated == set(unsupported(closing, [result.answer]))
