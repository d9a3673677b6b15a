"""The skills on disk: finding them as they are right now, and writing a new one."""

import inspect
import os
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from lib.code_sandbox import CodeSandbox
from lib.errors import listing
from lib.identity import GrantRegistry
from lib.skill_loader.middleware import Catalogue
from lib.skill_loader.scripts import ENTRY_POINT
from lib.skill_loader.skill import (
    SKILL_FILE,
    SPELLINGS,
    Skill,
    SkillError,
    is_content,
    is_well_formed,
    load_skill,
)

MAX_FOLDERS = 2000
# File times can be this coarse, so a file as young as this may change again and keep its stamp.
SETTLING_SECONDS = 2

Stamp = tuple[float, ...]


@dataclass(frozen=True)
class SkillProblem:
    """A fault in a skill, with its file and cause. A skill that was not `skipped` loaded all the same."""

    message: str
    skipped: bool

    def __str__(self) -> str:
        return f"{'Skipped' if self.skipped else 'Warning'}: {self.message}"


class SkillLibrary:
    """Every installed skill. It looks at its folders on every use, and parses only what has changed."""

    def __init__(
        self,
        folder: Path | str,
        sandbox: CodeSandbox,
        server_scopes: Callable[[], Mapping[str, Set[str]]] | None = None,
    ) -> None:
        """`server_scopes` gives the scopes that each MCP server uses, so that an unknown one is reported."""
        self.sandbox = sandbox
        self._server_scopes = server_scopes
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
        skills, problems = self._scan()
        if self._server_scopes:
            servers = self._server_scopes()
            known = _with_server_names(servers)
            for skill in skills:
                unknown = skill.scopes - known
                if unknown:
                    message = (
                        f"{skill.folder / SKILL_FILE}: no server uses the scope {listing(unknown)}, so the "
                        f"skill may stay hidden. In use: {listing(set().union(*servers.values()))}."
                    )
                    problems.append(SkillProblem(message, skipped=False))
        return problems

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
            # A folder that was added later overrides on purpose. Two in one folder are a mistake.
            shadowed = skills.get(found.name)
            if shadowed and shadowed.folder.parent == found.folder.parent:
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
                stamp = _stamp(folder)
                if stamp:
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


def granted_scopes(grants: GrantRegistry, user_id: str) -> frozenset[str]:
    """The scopes that a user holds on any MCP server, in both of the ways in which a skill may name them."""
    return _with_server_names({server: grants.scopes(user_id, server) for server in grants.servers(user_id)})


def _with_server_names(servers: Mapping[str, Set[str]]) -> frozenset[str]:
    """Each scope alone, which any server's grant meets, and as `server/scope`, which only that one's does."""
    names: set[str] = set()
    for server, scopes in servers.items():
        names.update(scopes, (f"{server}/{scope}" for scope in scopes))
    return frozenset(names)


def _subfolders(root: Path) -> list[str]:
    """List the folders in `root`, as strings: hundreds of `Path`s cost more than asking the disk."""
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


def write_skill(
    parent: Path | str,
    name: str,
    description: str,
    body: str,
    *,
    scopes: Iterable[str] | str = (),
    files: Mapping[str, str | Callable[..., Any]] | None = None,
) -> Skill:
    """Write `parent/name/`, over the same files of an earlier version, and load it.

    `files` maps a path to its text or, for a script, to the function `main` itself.
    """
    if not is_well_formed(name):
        raise SkillError(f"{name!r:.80} is no name for a skill. Use lower-case letters, digits and hyphens.")
    if not description.strip():
        raise SkillError(f"{name} needs a description: that is what an agent chooses a skill by.")
    folder = Path(parent, name).resolve()
    needs = scopes if isinstance(scopes, str) else " ".join(scopes)
    fields = {"name": name, "description": description} | ({"metadata": {"scopes": needs}} if needs else {})
    header = yaml.safe_dump(fields, sort_keys=False, allow_unicode=True)
    contents = {**(files or {}), SKILL_FILE: f"---\n{header}---\n\n{inspect.cleandoc(body)}"}
    texts = {_inside(folder, path): _text_of(content) for path, content in contents.items()}
    for file, text in texts.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
    return load_skill(folder)


def _inside(folder: Path, path: str) -> Path:
    file = (folder / path).resolve()
    if folder not in file.parents:
        raise SkillError(f"{path!r:.200} leads outside the skill's folder.")
    return file


def _text_of(content: str | Callable[..., Any]) -> str:
    if isinstance(content, str):
        return textwrap.dedent(content).strip() + "\n"
    source = textwrap.dedent(inspect.getsource(content))
    if not ENTRY_POINT.match(source):
        raise SkillError("A script's function must begin `async def main(tools, ...)`.")
    return source
