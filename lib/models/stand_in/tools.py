"""What a tool is about and what it takes, read from its name, description and JSON schema."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

from lib.models.stand_in.wire import Json, Schema, ToolSpec, parse_json
from lib.models.stand_in.words import spelling, stems, tokenize, word_set, words_in

CHANGES = word_set("request create delete remove update set send cancel place submit save")
DATE_NAMES = word_set("date day month quarter year period since until when deadline due prior")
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

    @property
    def default(self) -> str:
        """What the description says of leaving it out, such as "the latest month"."""
        found = re.search(r"(?:Leave out for|Defaults? to) ([^.]+)", self.description)
        return found[1] if found and found[1] != "all" else ""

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
    # Whether it only fetches an entry of the system prompt's catalogue, as activating a skill does.
    is_guide: bool = False

    @cached_property
    def terms(self) -> frozenset[str]:
        return stems(" ".join([self.title, *(each.name for each in self.parameters)]))

    @cached_property
    def vocabulary(self) -> frozenset[str]:
        """The words of its first paragraph. Later ones are about details, as is what an agent lists."""
        if self.takes_prose:
            return self.terms | stems(self.description) - self.details
        return self.terms | stems(self.description.partition("\n\n")[0])

    @cached_property
    def details(self) -> frozenset[str]:
        """The words of the values that it lists."""
        listed = " ".join(re.findall(r"\([^()]*,[^()]*\)", self.description))
        return stems(listed).union(*(each.value_words for each in self.parameters))

    @property
    def takes_prose(self) -> bool:
        return any(each.kind == "prose" for each in self.parameters)

    @property
    def makes_changes(self) -> bool:
        return not CHANGES.isdisjoint(words_in(self.name)[:1])

    def serves(self, guide: "Tool") -> bool:
        """Whether it works inside that guide, as `recipe_note(name, ...)` does in `open_recipe(name)`."""
        takes = {*self.preset, *(each.name for each in self.parameters)}
        return bool(stems(self.name) & stems(guide.name)) and takes >= set(guide.preset)

    def given(self, arguments: Json) -> "Tool":
        rest = tuple(each for each in self.parameters if each.name not in arguments)
        return replace(self, parameters=rest, preset=self.preset | arguments)


def read_tool(spec: ToolSpec) -> Tool:
    return _read_tool(spec.model_dump_json(by_alias=True, exclude_unset=True))


@lru_cache(maxsize=128)
def _read_tool(as_json: str) -> Tool:
    """Every request offers the same few tools again."""
    spec = ToolSpec.model_validate_json(as_json)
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


def steps_in(text: str, guide: Tool, tools: list[Tool]) -> list[Tool]:
    """The tools that a guide's numbered steps name, each given the values that its step spells out."""
    by_name = {tool.name: tool.given(guide.preset) if tool.serves(guide) else tool for tool in tools}
    # A step answers for the guide's whole subject, and for the subject of any tool that the guide speaks of.
    subjects = [word for tool in tools for word in words_in(tool.name) if stems(word) <= stems(text)]
    description = " ".join([guide.title, guide.description, *subjects])
    steps = []
    for step in re.findall(r"^\d+[.)] .*(?:\n[ \t]+\S.*)*", text, re.MULTILINE):
        literals = re.findall(r"(?:\b(\w+):?\s+)?`([^`]+)`", re.sub(r"`(\w+)`(?=:?\s+`)", r"\1", step))
        tool = next((by_name[literal] for _, literal in literals if literal in by_name), None)
        if tool:
            for label, literal in literals:
                tool = tool if literal in by_name else _with_literal(tool, label, literal)
            steps.append(replace(tool, description=f"{description} {tool.description}"))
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
    parameter = parameters.get(label) or next(required, None)
    if not parameter:
        return tool
    is_json = parameter.is_list or parameter.kind in ("number", "boolean", "object")
    return tool.given({parameter.name: parse_json(literal) if is_json else literal})


def _entries(tool: Tool, catalogue: dict[str, str]) -> list[Tool]:
    entries = []
    for parameter in tool.parameters:
        for value in parameter.choices if parameter.required else ():
            if isinstance(value, str) and value in catalogue:
                entry = tool.given({parameter.name: value})
                is_guide = not any(each.required for each in entry.parameters)
                entries.append(replace(entry, title=value, description=catalogue[value], is_guide=is_guide))
    return entries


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
    if kind == "text" and not choices and (name == "request" or (required and name in PROSE_NAMES)):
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
