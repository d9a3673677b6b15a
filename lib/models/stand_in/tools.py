"""What a tool is about and what it takes, read from its name, description and JSON schema."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from lib.models.stand_in.tokens import tokenize
from lib.models.stand_in.wire import Json, ToolSpec
from lib.models.stand_in.words import spelling, stems, word_set, words_in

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

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(words_in(self.name))

    @cached_property
    def known_values(self) -> dict[str, Any]:
        """Its enum, or else its examples, by spelling."""
        examples = (self.examples or _examples(self.description)) if self.kind == "text" else ()
        return {spelling(str(value)): value for value in self.choices or examples if spelling(str(value))}


@dataclass(frozen=True)
class Tool:
    name: str
    title: str
    description: str
    parameters: tuple[Parameter, ...]
    preset: Json = field(default_factory=dict)

    @cached_property
    def vocabulary(self) -> frozenset[str]:
        return stems(" ".join([self.title, self.description, *(each.name for each in self.parameters)]))

    @property
    def is_guide(self) -> bool:
        """Whether it only fetches an entry of the system prompt's catalogue, as activating a skill does."""
        return bool(self.preset) and not any(each.required for each in self.parameters)

    def serves(self, guide: "Tool") -> bool:
        """Whether it works inside that guide, as `read_recipe_note(name, ...)` does in `open_recipe(name)`."""
        takes = {*self.preset, *(each.name for each in self.parameters)}
        return bool(stems(self.name) & stems(guide.name)) and takes >= set(guide.preset)

    def given(self, arguments: Json) -> "Tool":
        rest = tuple(each for each in self.parameters if each.name not in arguments)
        return replace(self, parameters=rest, preset=self.preset | arguments)


def read_tool(spec: ToolSpec) -> Tool:
    description = spec.description or ""
    about_sql = "sql" in words_in(f"{spec.name} {description}")
    parameters = tuple(
        _parameter(
            name, _plain(schema, spec.parameters), name in spec.parameters.get("required", ()), about_sql
        )
        for name, schema in spec.parameters.get("properties", {}).items()
    )
    return Tool(spec.name, spec.name, description, parameters)


def with_catalogue(tools: list[Tool], system_prompt: str) -> list[Tool]:
    """Split a tool into one for each enum value that the prompt describes in a line `- value: description`."""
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


def _plain(schema: object, root: Json) -> Json:
    """See through a reference, and through the `anyOf` of an optional value."""
    if not isinstance(schema, dict):
        return {}
    options = [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]
    schema = (options[0] if options and isinstance(options[0], dict) else {}) | schema
    target: Json = root.get("$defs", {}).get(schema.get("$ref", "").rpartition("/")[2], {})
    return target | schema | ({"items": _plain(schema["items"], root)} if "items" in schema else {})


def _parameter(name: str, schema: Json, required: bool, about_sql: bool) -> Parameter:
    value = schema.get("items", schema)
    choices = tuple(value.get("enum") or ([value["const"]] if "const" in value else []))
    kind = _kind(name, value, required and not choices, about_sql)
    description, examples = schema.get("description", ""), tuple(value.get("examples") or ())
    return Parameter(name, kind, required, "items" in schema, description, choices, examples)


def _kind(name: str, schema: Json, is_open: bool, about_sql: bool) -> str:
    declared = schema.get("type", "string")
    declared = declared[0] if isinstance(declared, list) else declared
    if declared != "string":
        return {"integer": "number", "number": "number", "boolean": "boolean"}.get(declared, "object")
    if name == "sql" or (about_sql and name in ("query", "statement")):
        return "sql"
    is_iso = "date" in schema.get("format", "") or "YYYY" in schema.get("description", "")
    if is_iso or (DATE_NAMES & set(words_in(name)) and "enum" not in schema):
        return "date"
    return "prose" if is_open and name in PROSE_NAMES else "text"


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
