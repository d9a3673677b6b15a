"""Splitting SKILL.md into its YAML fields and its Markdown body."""

import json
import re
from typing import Any

import yaml

from lib.skill_loader.errors import SkillError

MAX_FRONTMATTER_CHARACTERS = 16_000
MAX_DEPTH = 20

FENCE = re.compile(r"^---[ \t]*$", re.MULTILINE)
# Other clients read these as text; YAML does not: `description: Use when: ...`, `argument-hint: [a] [b]`.
UNQUOTED_TEXT = re.compile(
    r"""^( argument-hint(?=:) | [\w-]+(?=:[ \t]+[^\s"'\[{|>&*\#]) ) :[ \t]+
    ( .* (?:\n[ \t]+ (?!metadata:|scopes:) \S.*)* )  # Wrapped lines belong to it; stray scopes do not.
    """,
    re.MULTILINE | re.VERBOSE | re.IGNORECASE,
)


class _PlainLoader(yaml.BaseLoader):
    """Reads every value as text, so `version: 1.10` stays as written, and expands nothing."""

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise SkillError("its frontmatter uses a YAML alias (*name). Write the value out, or quote it")
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise SkillError(f"its frontmatter is nested more than {MAX_DEPTH} deep")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        fields = {str(key).lower(): value for key, value in super().construct_mapping(node, deep).items()}
        # YAML readers keep the last of two, and a second `metadata` would drop the scopes in the first.
        if len(fields) < len(node.value):
            raise SkillError(f"a field is given twice in the block at line {node.start_mark.line + 1}")
        return fields


def split(text: str) -> tuple[dict[str, Any], str]:
    before, *parts = FENCE.split(text, maxsplit=2)
    if before.strip() or len(parts) < 2:
        raise SkillError("it must start with YAML frontmatter between two lines of ---")
    frontmatter, body = parts
    if len(frontmatter) > MAX_FRONTMATTER_CHARACTERS:
        raise SkillError(f"its frontmatter is over {MAX_FRONTMATTER_CHARACTERS:,} characters")
    # Text copied from a web page is indented with no-break spaces, which YAML takes for letters.
    fields = _parse((before + frontmatter).replace("\u00a0", " "))
    if not isinstance(fields, dict):
        raise SkillError("its frontmatter must hold fields, such as `name: ...` and `description: ...`")
    return fields, body.strip()


def _parse(frontmatter: str) -> object:
    try:
        return yaml.load(frontmatter, _PlainLoader)
    except yaml.YAMLError as error:
        fault = _fault(error)
    try:
        return yaml.load(UNQUOTED_TEXT.sub(_quoted, frontmatter), _PlainLoader)
    except yaml.YAMLError:
        raise SkillError(f"its frontmatter is not valid YAML: {fault}") from None


def _quoted(field: re.Match[str]) -> str:
    key, text = field.groups()
    if key != "argument-hint" and not re.search(r":(\s|$)", text):
        return field[0]
    return f"{key}: {json.dumps(' '.join(text.split()), ensure_ascii=False)}"


def _fault(error: yaml.YAMLError) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"{error.problem}, at line {error.problem_mark.line + 1}"
    return str(error).splitlines()[0]
