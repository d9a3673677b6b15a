"""What a tool is about and what it takes, read from its name, description and JSON schema."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from lib.models.stand_in.wire import Json, Schema, ToolSpec
from lib.models.stand_in.words import (
    NEGATIONS,
    PRESENTATION,
    SUPERLATIVES,
    Token,
    spelling,
    stems,
    text_of,
    tokenize,
    word_set,
    words_in,
)

CHANGES = word_set("request create delete remove update set send cancel place submit save")
DATE_NAMES = word_set("date day month quarter year period since until when deadline due")
PROSE_NAMES = word_set("request question task instruction instructions prompt query message text input")


@dataclass(frozen=True)
class Parameter:
    """Its kind is sql, prose, date, number, boolean, text or object."""

    name: str
    kind: str
    required: bool = False
    is_list: bool = False
    description: str = ""
    choices: tuple[Any, ...] = ()
    examples: tuple[Any, ...] = ()
    is_whole: bool = False

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(words_in(self.name))

    @cached_property
    def known_values(self) -> dict[str, Any]:
        """Its enum, or else its examples, by spelling."""
        examples = (self.examples or _examples(self.description)) if self.kind == "text" else ()
        return {spelling(str(value)): value for value in self.choices or examples if spelling(str(value))}

    @cached_property
    def value_words(self) -> frozenset[str]:
        return stems(" ".join(map(str, self.known_values.values())))


@dataclass(frozen=True)
class Tool:
    name: str
    title: str
    description: str
    parameters: tuple[Parameter, ...]
    preset: Json = field(default_factory=dict)

    @cached_property
    def terms(self) -> frozenset[str]:
        return stems(" ".join([self.title, *(each.name for each in self.parameters)]))

    @cached_property
    def vocabulary(self) -> frozenset[str]:
        return self.terms | stems(self.description)

    @property
    def makes_changes(self) -> bool:
        return not CHANGES.isdisjoint(words_in(self.name)[:1])

    @property
    def is_guide(self) -> bool:
        """Whether it only fetches an entry of the system prompt's catalogue, as activating a skill does."""
        return bool(self.preset) and not any(each.required for each in self.parameters)

    def serves(self, guide: "Tool") -> bool:
        """Whether it works inside that guide, as `recipe_note(name, ...)` does in `open_recipe(name)`."""
        takes = {*self.preset, *(each.name for each in self.parameters)}
        return bool(stems(self.name) & stems(guide.name)) and takes >= set(guide.preset)

    def given(self, arguments: Json) -> "Tool":
        rest = tuple(each for each in self.parameters if each.name not in arguments)
        return replace(self, parameters=rest, preset=self.preset | arguments)


def read_tool(spec: ToolSpec) -> Tool:
    description, root = spec.description or "", spec.parameters
    about_sql = "sql" in words_in(f"{spec.name} {description}")
    parameters = tuple(_parameter(name, root, about_sql) for name in root.properties)
    return Tool(spec.name, spec.name, description, parameters)


def with_catalogue(tools: list[Tool], system_prompt: str) -> list[Tool]:
    """Split a tool into one for each enum value that the prompt describes as `- value: description`."""
    catalogue = dict(re.findall(r"^- `?([\w.-]+)`?: (.+)$", system_prompt, re.MULTILINE))
    choices = [entry for tool in tools for entry in _entries(tool, catalogue) or [tool]]
    guides = {each.name: each for each in choices if each.is_guide}.values()
    return [each for each in choices if each.is_guide or not any(each.serves(guide) for guide in guides)]


def _entries(tool: Tool, catalogue: dict[str, str]) -> list[Tool]:
    return [
        replace(tool.given({parameter.name: value}), title=value, description=catalogue[value])
        for parameter in tool.parameters
        for value in parameter.choices
        if parameter.required and isinstance(value, str) and value in catalogue
    ]


def _plain(schema: Schema, root: Schema) -> Schema:
    """See through the `anyOf` of an optional value, and through a reference."""
    option = next((each for each in schema.any_of if each.type != "null"), schema)
    return root.defs.get(option.ref.rpartition("/")[2], option)


def _parameter(name: str, root: Schema, about_sql: bool) -> Parameter:
    declared, required = root.properties[name], name in root.required
    whole = _plain(declared, root)
    value = _plain(whole.items, root) if whole.items else whole
    choices = tuple(value.enum or ([] if value.const is None else [value.const]))
    description = declared.description or whole.description
    kind = _kind(name, value, description, about_sql)
    if kind == "text" and required and not choices and name in PROSE_NAMES:
        kind = "prose"
    examples = tuple(declared.examples or value.examples)
    is_list, is_whole = whole.type == "array", "integer" in value.type
    return Parameter(name, kind, required, is_list, description, choices, examples, is_whole)


def _kind(name: str, schema: Schema, description: str, about_sql: bool) -> str:
    types = {schema.type} if isinstance(schema.type, str) else set(schema.type)
    if "string" not in types:
        return "number" if types & {"integer", "number"} else "boolean" if "boolean" in types else "object"
    if name == "sql" or (about_sql and name in ("query", "statement")):
        return "sql"
    is_date = "date" in schema.format or "YYYY" in description or DATE_NAMES.intersection(words_in(name))
    return "date" if is_date and not schema.enum else "text"


def _examples(description: str) -> list[str]:
    """Quoted and capitalised values, and the items of a list such as "one of: red, green or blue"."""
    opens_with_list = re.match(r"[A-Z][a-z]+, [A-Z][a-z]", description)
    tokens = tokenize(f"of {description}" if opens_with_list else description)
    names = [
        each.value
        for each in tokens
        if each.kind == "quoted" or (each.kind == "name" and not each.text.isupper())
    ]
    lists = re.findall(
        r"(?::|such as|e\.g\.,?|one of:?) ((?:[\w-]+, )*[\w-]+(?:,| or|, or) [\w-]+)", description
    )
    return [*(item for found in lists for item in re.split(r",? or |, ", found)), *names]


LONGEST_VALUE = 5
ARTICLES = word_set("the a an our my")
JOINERS = word_set("and or , vs versus with")
NO_SUBJECT = {*NEGATIONS, *PRESENTATION, *SUPERLATIVES, "expensive"}


@dataclass(frozen=True)
class Mention:
    """Its kind is a token's, or `value` if the tool lists it, or `phrase` for words that it does not know."""

    kind: str
    text: str
    position: int
    before: tuple[str, ...]
    after: str

    @property
    def cue(self) -> str:
        """The word that leads to it, such as "from"."""
        return next((word for word in self.before if word not in ARTICLES and word != ":"), "")

    @property
    def is_negated(self) -> bool:
        return not NEGATIONS.isdisjoint(self.before[:2]) or self.before[:2] == ("than", "other")


def mentions_in(tokens: list[Token], tool: Tool) -> list[Mention]:
    words = ["", *(token.word for token in tokens), ""]
    return [
        Mention(
            kind,
            tokens[start].value if end == start + 1 else text_of(tokens[start:end]),
            start,
            tuple(reversed(words[max(0, start - 2) : start + 1])),
            words[end + 1],
        )
        for kind, start, end in _spans(tokens, tool)
    ]


def _spans(tokens: list[Token], tool: Tool) -> Iterator[tuple[str, int, int]]:
    values = {value for parameter in tool.parameters for value in parameter.known_values}
    start = 0
    while start < len(tokens):
        token = tokens[start]
        if end := _end_of_value(tokens, start, values):
            yield "value", start, end
        elif _is_strange(token, tool):
            end = start + 1
            while (
                end < len(tokens)
                and _is_strange(tokens[end], tool)
                and not _end_of_value(tokens, end, values)
            ):
                end += 1
            yield "phrase", start, end
        elif token.kind not in ("word", "mark") and not _is_a_term(token, tool):
            yield token.kind, start, start + 1
        start = end or start + 1


def _end_of_value(tokens: list[Token], start: int, values: set[str]) -> int | None:
    if tokens[start].is_filler or tokens[start].kind in ("sql", "date"):
        return None
    for end in range(min(len(tokens), start + LONGEST_VALUE), start, -1):
        if (
            tokens[end - 1].kind != "mark"
            and spelling(" ".join(t.value for t in tokens[start:end])) in values
        ):
            return end
    return None


def _is_strange(token: Token, tool: Tool) -> bool:
    is_grammar = token.is_filler or token.word in NO_SUBJECT
    return token.kind == "word" and not is_grammar and not stems(token.word) <= tool.vocabulary


def _is_a_term(token: Token, tool: Tool) -> bool:
    """Whether a capitalised word is the tool's own term, such as "PDF", and so no value for it."""
    known = tool.vocabulary if token.text.isupper() else tool.terms
    return token.kind == "name" and not any(map(str.isdigit, token.text)) and stems(token.value) <= known
