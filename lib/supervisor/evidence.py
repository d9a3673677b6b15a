"""Which figures have a source. Passing from one model to the next does not give a figure one."""

import json
import re
from collections.abc import Iterable

from lib.a2a_framework.replies import Reply
from lib.figures import unsupported

UNVERIFIED = "[unverified]"
WITHHELD = "[figure withheld]"


def sources_in(reply: Reply, sent: str, is_writer: bool) -> list[str]:
    """What a completed task vouches for: its data, and figures that it neither was told nor made up."""
    own_figures = unsupported(reply.text, [sent])
    if report := reply.report:
        results = [_as_text(step.result) for step in report.steps if not step.failed]
        return [*results, *(figure for figure in own_figures if figure not in report.unsupported)]
    data = [] if reply.data is None else [_as_text(reply.data)]
    return data if is_writer else [*data, *own_figures]


def marked(text: str, figures: Iterable[str]) -> str:
    return _replaced(text, figures, rf"\g<0> {UNVERIFIED}")


def as_material(agent_id: str, answer: str, sources: list[str]) -> str:
    """An answer fit to hand on: a writer would state a doubtful figure as fact."""
    checked = _replaced(answer, unsupported(answer, sources), WITHHELD).replace("</material", "< /material")
    return f'<material from="{agent_id}">\n{checked}\n</material>'


def _replaced(text: str, figures: Iterable[str], replacement: str) -> str:
    """Whole figures only: 12 is not in 112, in 12.5 or in 2026-12."""
    any_figure = "|".join(map(re.escape, sorted(figures, key=len, reverse=True)))
    whole = rf"(?<!\d)(?<!\d[.,])(?<!\b\d{{4}}-)(?:{any_figure})(?![.,]?\d)"
    return re.sub(whole, replacement, text) if any_figure else text


def _as_text(data: object) -> str:
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
