"""Writing a skill's folder from a notebook cell."""

import inspect
import textwrap
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from lib.skill_loader.errors import SkillError
from lib.skill_loader.scripts import ENTRY_POINT
from lib.skill_loader.skill import SKILL_FILE, Skill, is_well_formed, load_skill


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
        raise SkillError("A script's function must begin `async def main(tools, request)`.")
    return source
