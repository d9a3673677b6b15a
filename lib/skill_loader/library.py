"""Every installed skill, as it is on disk right now."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lib.code_sandbox import CodeSandbox
from lib.skill_loader.catalogue import Catalogue
from lib.skill_loader.errors import SkillError
from lib.skill_loader.files import is_content
from lib.skill_loader.skill import SKILL_FILE, SPELLINGS, Skill, load_skill

MAX_FOLDERS = 2000
# File times can be this coarse, so a file as young as this may change again and keep its stamp.
SETTLING_SECONDS = 2

Stamp = tuple[float, ...]


@dataclass(frozen=True)
class SkillProblem:
    """`message` names the file and the cause. A skill that was not `skipped` loaded all the same."""

    message: str
    skipped: bool

    def __str__(self) -> str:
        return f"{'Skipped' if self.skipped else 'Warning'}: {self.message}"


class SkillLibrary:
    """Looks at its folders on every use, and parses a SKILL.md again only when it has changed."""

    def __init__(self, folder: Path | str, sandbox: CodeSandbox) -> None:
        self.sandbox = sandbox
        self._roots = [Path(folder).absolute()]
        self._loaded: dict[str, tuple[Stamp | None, Skill | SkillProblem]] = {}

    def add_folder(self, path: Path | str) -> None:
        """Also serve the skills in this folder. Of two with one name, the one added later wins."""
        root = Path(path).absolute()
        if not root.is_dir():
            raise SkillError(f"{root} is not a folder.")
        if (root / SKILL_FILE).exists():
            raise SkillError(f"{root} is one skill. Add the folder that holds it: {root.parent}")
        self._roots = [*(other for other in self._roots if other != root), root]

    def skills(self) -> list[Skill]:
        return self._scan()[0]

    @property
    def problems(self) -> list[SkillProblem]:
        return self._scan()[1]

    def catalogue(self, scopes: Callable[[], frozenset[str]]) -> Catalogue:
        """One user's view. `scopes` is asked on every use, so a withdrawn grant bites at once."""
        return Catalogue(self.skills, scopes, self.sandbox)

    def _scan(self) -> tuple[list[Skill], list[SkillProblem]]:
        skills: dict[str, Skill] = {}
        problems: list[SkillProblem] = []
        for found in self._load_all():
            if isinstance(found, SkillProblem):
                problems.append(found)
                continue
            problems += (SkillProblem(warning, skipped=False) for warning in found.warnings)
            if shadowed := skills.get(found.name):
                message = f"{shadowed.folder / SKILL_FILE}: {found.folder} has the same name, and is used."
                problems.append(SkillProblem(message, skipped=True))
            skills[found.name] = found
        return [skills[name] for name in sorted(skills)], problems

    def _load_all(self) -> Iterator[Skill | SkillProblem]:
        # A new dictionary each time forgets deleted skills, and lets threads scan side by side.
        loaded = {}
        for root in self._roots:
            folders = _subfolders(root)
            if len(folders) > MAX_FOLDERS:
                yield SkillProblem(f"{root}: only its first {MAX_FOLDERS:,} folders are read.", skipped=True)
            for folder in folders[:MAX_FOLDERS]:
                if stamp := _stamp(folder):
                    loaded[folder] = self._load(folder, stamp)
                    yield loaded[folder][1]
        self._loaded = loaded

    def _load(self, folder: str, stamp: Stamp) -> tuple[Stamp | None, Skill | SkillProblem]:
        known = self._loaded.get(folder)
        if known and known[0] == stamp:
            return known
        trusted = stamp if abs(time.time() - stamp[0]) > SETTLING_SECONDS else None
        try:
            return trusted, load_skill(folder)
        except SkillError as error:
            return trusted, SkillProblem(str(error), skipped=True)


def _subfolders(root: Path) -> list[str]:
    """Plain strings: with hundreds of skills, making `Path`s would cost more than asking the disk."""
    _, names, _ = next(os.walk(root), ("", [], []))
    return [f"{root}{os.sep}{name}" for name in sorted(names) if is_content(name)]


def _stamp(folder: str) -> Stamp | None:
    """What changes when the folder's SKILL.md does; nothing if it has none."""
    for name in SPELLINGS:
        for look in (os.stat, os.lstat):
            with suppress(OSError):
                status = look(f"{folder}{os.sep}{name}")
                return status.st_mtime, status.st_ctime, status.st_size, status.st_ino
    return None
