"""One skill: a folder with a SKILL.md, whose YAML frontmatter says what it is for and who may use it.

Nothing outside the folder can be listed or read.
"""

import json
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from lib.errors import WorkshopError

SKILL_FILE = "SKILL.md"
# The specification's own validator takes either.
SPELLINGS = (SKILL_FILE, "skill.md")
MAX_NAME = 64
MAX_DESCRIPTION = 1024
MAX_LISTED_FILES = 100
MAX_FILE_BYTES = 256_000
MAX_LISTED_FOLDERS = 200
NOT_CONTENT = ("__pycache__", "node_modules")
MAX_FRONTMATTER_CHARACTERS = 16_000
MAX_DEPTH = 20

FENCE = re.compile(r"^---[ \t]*$", re.MULTILINE)
# Other clients read these as text; YAML does not: `description: Use when: ...`, `argument-hint: [a] [b]`.
UNQUOTED_TEXT = re.compile(
    r"""^( argument-hint(?=:) | [\w-]+(?=:[ \t]+[^\s"'\[{|>&*\#])
         | description(?=:[ \t]*\n[ \t]+[^\s"'\[{|>&*\#]) ) :\s+
    ( .* (?:\n[ \t]+ (?!metadata:|scopes:) \S.*)* )  # Wrapped lines belong to it; stray scopes do not.
    """,
    re.MULTILINE | re.VERBOSE | re.IGNORECASE,
)
WELL_FORMED_NAME = re.compile(r"[^\W_]+(-[^\W_]+)*")
STRAY_SCOPES = re.compile(r"""'([\w-]{0,20}scopes?)'?:[ '\[]*[\w./-]+:\w""")
WORD = re.compile(r"""[^\s,;'"\[\]{}]+""")


class SkillError(WorkshopError):
    """A skill, or one of its files, cannot be used."""


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    body: str = field(repr=False)
    folder: Path = field(repr=False)
    scopes: frozenset[str] = frozenset()
    warnings: tuple[str, ...] = ()

    def files(self) -> list[str]:
        """The references, scripts and assets, as paths from the skill's folder."""
        others = (path for path in _list_files(self.folder) if path not in SPELLINGS)
        return list(islice(others, MAX_LISTED_FILES))

    def read(self, path: str) -> str:
        try:
            return read_text(self.folder, path)
        except SkillError as error:
            known = ", ".join(self.files()) or "none"
            raise SkillError(f"{self.name} cannot give {path!r:.200}: {error}. Its files: {known}.") from None


def load_skill(folder: Path | str) -> Skill:
    """Load the skill in a folder. A cosmetic fault goes into `warnings`; any other raises `SkillError`."""
    folder = Path(folder).absolute()
    file = next((folder / name for name in SPELLINGS if os.path.lexists(folder / name)), folder / SKILL_FILE)
    try:
        fields, body = _split_frontmatter(read_text(folder, file.name))
        name, description = _text(fields, "name"), _text(fields, "description")
        if not description:
            raise SkillError("it has no description, and that is what an agent chooses a skill by")
        scopes = _scopes(fields)
    except SkillError as error:
        raise SkillError(f"{file}: {error}.") from None
    warnings = tuple(f"{file}: {fault}." for fault in _cosmetic_faults(name, description, folder))
    return Skill(" ".join(name.split()) or folder.name, description, body, folder, scopes, warnings)


def is_well_formed(name: str) -> bool:
    return len(name) <= MAX_NAME and name == name.lower() and bool(WELL_FORMED_NAME.fullmatch(name))


def _text(fields: dict[str, Any], key: str) -> str:
    value = fields.get(key, "")
    if not isinstance(value, str):
        raise SkillError(f"its {key} must be text. Put it in quotes")
    return unicodedata.normalize("NFC", value.strip())


def _scopes(fields: dict[str, Any]) -> frozenset[str]:
    """Read `metadata.scopes`. A misplaced one is refused: ignoring it would show the skill to everyone."""
    metadata = fields.get("metadata")
    declared = metadata.pop("scopes", "") if isinstance(metadata, dict) else ""
    others = {key: value for key, value in fields.items() if key not in ("name", "description")}
    stray = STRAY_SCOPES.search(str(others))
    if stray:
        raise SkillError(f"its `{stray[1]}` is not read. Write `scopes: ...`, indented, below `metadata:`")
    return frozenset(WORD.findall(str(declared)))


def _cosmetic_faults(name: str, description: str, folder: Path) -> Iterator[str]:
    if not name:
        yield "it has no name, so the folder's is used"
    elif name != unicodedata.normalize("NFC", folder.name):
        yield f"the name {name!r:.80} is unlike its folder's"
    if name and not is_well_formed(name):
        yield f"a name should be at most {MAX_NAME} lower-case letters, digits and single hyphens"
    if len(description) > MAX_DESCRIPTION:
        yield f"the description is over {MAX_DESCRIPTION} characters, and the catalogue shows only those"


def _split_frontmatter(text: str) -> tuple[dict[str, Any], str]:
    """Split a SKILL.md into its YAML fields and its Markdown body."""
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
    """Parse YAML. If that fails, try again with the plain text that holds a colon put in quotes."""
    try:
        fields = yaml.load(frontmatter, _PlainLoader)
        # `Use when: asked`, on a line of its own below `description:`, is valid YAML but meant as text.
        if not (isinstance(fields, dict) and isinstance(fields.get("description"), dict)):
            return fields
        fault = "its description must be text. Put it in quotes"
    except yaml.YAMLError as error:
        fault = _describe_yaml_error(error)
    try:
        return yaml.load(UNQUOTED_TEXT.sub(_quoted, frontmatter), _PlainLoader)
    except yaml.YAMLError:
        raise SkillError(f"its frontmatter is not valid YAML: {fault}") from None


def _quoted(field: re.Match[str]) -> str:
    key, text = field.groups()
    if key != "argument-hint" and not re.search(r":(\s|$)", text):
        return field[0]
    return f"{key}: {json.dumps(' '.join(text.split()), ensure_ascii=False)}"


def _describe_yaml_error(error: yaml.YAMLError) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"{error.problem}, at line {error.problem_mark.line + 1}"
    return str(error).splitlines()[0]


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


def read_text(folder: Path, path: str) -> str:
    """Read a file inside `folder`. An error gives only the cause, and the caller adds the file's name."""
    try:
        file = _locate(folder, path)
        if file.stat().st_size > MAX_FILE_BYTES:
            raise SkillError(f"it is over {MAX_FILE_BYTES:,} bytes. Split it into smaller files")
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SkillError("it is not UTF-8 text. Save it again as UTF-8") from None
    except OSError as error:
        raise SkillError(f"it cannot be read ({error.strerror})") from None


def _list_files(folder: Path) -> Iterator[str]:
    for parent, folders, names in islice(os.walk(folder), MAX_LISTED_FOLDERS):
        folders[:] = sorted(filter(is_content, folders))
        for name in sorted(filter(is_content, names)):
            path = Path(parent, name).relative_to(folder).as_posix()
            with suppress(SkillError, OSError):
                _locate(folder, path)
                yield path


def is_content(name: str) -> bool:
    """Whether a file or folder is part of a skill. A cloned one may also hold `.git` or `.env`."""
    return not name.startswith(".") and name not in NOT_CONTENT


def _locate(folder: Path, path: str) -> Path:
    relative = Path(path.strip().replace("\\", "/"))
    # Checked before resolving, which on Windows would contact the server in a path like //host/share.
    if relative.anchor or not path.strip().isprintable():
        raise SkillError("it is not a path inside the skill's folder")
    root, file = _real(folder), _real(folder / relative)
    if not file.is_relative_to(root):
        raise SkillError("it leads outside the skill's folder, by its path or by a symlink")
    if not file.is_file() or not all(map(is_content, file.relative_to(root).parts)):
        raise SkillError("there is no such file")
    return file


def _real(path: Path) -> Path:
    """Follow symlinks. Unlike `Path.resolve` before Python 3.13, this does not raise on a loop."""
    return Path(os.path.realpath(path))
