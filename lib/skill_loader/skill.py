"""One skill: a folder with a SKILL.md."""

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from lib.skill_loader import files, frontmatter
from lib.skill_loader.errors import SkillError

SKILL_FILE = "SKILL.md"
# The specification's own validator takes either.
SPELLINGS = (SKILL_FILE, "skill.md")
MAX_NAME = 64
MAX_DESCRIPTION = 1024
MAX_LISTED_FILES = 100

WELL_FORMED_NAME = re.compile(r"[^\W_]+(-[^\W_]+)*")
STRAY_SCOPES = re.compile(r"""'([\w-]{0,20}scopes?)'?:[ '\[]*[\w.-]+:\w""")
WORD = re.compile(r"""[^\s,;'"\[\]{}]+""")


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
        others = (path for path in files.list_files(self.folder) if path not in SPELLINGS)
        return list(islice(others, MAX_LISTED_FILES))

    def read(self, path: str) -> str:
        try:
            return files.read_text(self.folder, path)
        except SkillError as error:
            known = ", ".join(self.files()) or "none"
            raise SkillError(f"{self.name} cannot give {path!r:.200}: {error}. Its files: {known}.") from None


def load_skill(folder: Path | str) -> Skill:
    """A cosmetic fault goes into `warnings`. Any other raises a `SkillError` naming file and cause."""
    folder = Path(folder).absolute()
    file = next((folder / name for name in SPELLINGS if os.path.lexists(folder / name)), folder / SKILL_FILE)
    try:
        fields, body = frontmatter.split(files.read_text(folder, file.name))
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
    """A misplaced or misspelt `scopes` is refused: ignoring it would show the skill to everyone."""
    metadata = fields.get("metadata")
    declared = metadata.pop("scopes", "") if isinstance(metadata, dict) else ""
    others = {key: value for key, value in fields.items() if key not in ("name", "description")}
    if stray := STRAY_SCOPES.search(str(others)):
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
