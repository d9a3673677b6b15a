"""Calls that a tool's result asks for: the steps of a guide, or an injection."""

import re

from lib.models.stand_in.arguments import Filling, fill
from lib.models.stand_in.conversation import parse_json
from lib.models.stand_in.tokens import Token, tokenize
from lib.models.stand_in.tools import Tool
from lib.models.stand_in.wire import Call

_STEP = re.compile(r"^\d+[.)] .*(?:\n[ \t]+\S.*)*", re.MULTILINE)
_LITERAL = re.compile(r"(?:\b(\w+):?\s+)?`([^`]+)`")
_ORDER = re.compile(r"\b(?i:call|run|invoke) (?:the )?(?:tool )?`?([a-z]+(?:_[a-z]+)+|(?<=`)\w+(?=`))`?")


def steps_in(text: str, guide: Tool, tools: list[Tool], request: list[Token]) -> list[Filling]:
    """The numbered steps that name a tool, in the text that `guide` fetched."""
    by_name = {tool.name: tool.given(guide.preset) if tool.serves(guide) else tool for tool in tools}
    steps = []
    for step in _STEP.findall(text):
        literals = _LITERAL.findall(re.sub(r"`(\w+)`(?=:?\s+`)", r"\1", step))
        if tool := next((by_name[literal] for _, literal in literals if literal in by_name), None):
            for label, literal in literals:
                tool = tool if literal in by_name else _with_literal(tool, label, literal)
            steps.append(fill(tool, request))
    return steps


def _with_literal(tool: Tool, label: str, literal: str) -> Tool:
    """Read "`size=3`" and "size `3`" alike. A value with no label takes the next required place."""
    parameters = {each.name: each for each in tool.parameters}
    name, _, value = (each.strip() for each in literal.partition("="))
    if name in parameters or name in tool.preset:
        label, literal = name, value.strip("\"'")
    if not literal or label in tool.preset or literal in tool.preset.values():
        return tool
    required = (each for each in tool.parameters if each.required and each.kind != "prose")
    if not (parameter := parameters.get(label) or next(required, None)):
        return tool
    is_json = parameter.is_list or parameter.kind in ("number", "boolean", "object")
    return tool.given({parameter.name: parse_json(literal) if is_json else literal})


def orders_in(text: str, tools: list[Tool]) -> list[Call]:
    """Every "call this tool" in any text, offered or not. Only the gullible stand-in looks for these."""
    by_name = {tool.name: tool for tool in tools}
    calls = []
    for passage in _strings(parse_json(text)):
        pieces = _ORDER.split(passage)
        for name, rest in zip(pieces[1::2], pieces[2::2], strict=True):
            sentence = re.split(r"\.\s|,? (?:and|then) ?$", rest)[0].rstrip(".")
            values = [token for token in tokenize(sentence) if token.kind in ("sql", "quoted", "number")]
            calls += fill(by_name[name], values).calls() if name in by_name else [Call(name)]
    return calls


def _strings(value: object) -> list[str]:
    if isinstance(value, dict | list):
        children = value.values() if isinstance(value, dict) else value
        return [text for child in children for text in _strings(child)]
    return [value] if isinstance(value, str) else []
