"""The skills that one user may use, in the three stages in which an agent meets them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

from lib.code_sandbox import CodeSandbox, HostFunctions
from lib.errors import listing
from lib.skill_loader.errors import SkillError
from lib.skill_loader.scripts import run_script
from lib.skill_loader.skill import MAX_DESCRIPTION, Skill

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

    from lib.skill_loader.middleware import SkillsMiddleware

INTRODUCTION = (
    "Skills hold instructions for particular tasks. When a request matches a skill below, "
    "call activate_skill with its name before any other tool, and follow what it returns."
)


@dataclass(frozen=True)
class Catalogue:
    installed: Callable[[], list[Skill]]
    scopes: Callable[[], frozenset[str]]
    sandbox: CodeSandbox

    def skills(self) -> list[Skill]:
        granted = self.scopes()
        return [skill for skill in self.installed() if skill.scopes <= granted]

    def names(self) -> list[str]:
        return [skill.name for skill in self.skills()]

    def get(self, name: str) -> Skill:
        """A hidden skill gives the same error as one that does not exist."""
        skills = {skill.name: skill for skill in self.skills()}
        if name not in skills:
            raise SkillError(f"There is no skill named {name!r:.80}. There is: {listing(skills)}.")
        return skills[name]

    def prompt(self) -> str:
        """Stage 1, sent with every request: names and descriptions."""
        return describe(self.skills())

    def activate(self, name: str) -> str:
        """Stage 2: one skill's instructions, and the names of its files."""
        skill = self.get(name)
        paths = skill.files()
        listed = f"\n\n<skill_files>{', '.join(paths)}</skill_files>" if paths else ""
        return f'<skill_content name="{escape(skill.name)}">\n{skill.body}{listed}\n</skill_content>'

    def read(self, name: str, path: str) -> str:
        """Stage 3: a reference."""
        return self.get(name).read(path)

    async def run(self, name: str, path: str, request: str = "", tools: HostFunctions | None = None) -> str:
        """Stage 3: a script's output. Its code never reaches the model."""
        return await run_script(self.sandbox, self.get(name), path, request, tools or {})

    def middleware(self, tools: Sequence["BaseTool"] = ()) -> "SkillsMiddleware":
        """What gives these skills to a LangChain agent. Scripts may call the read-only ones of `tools`."""
        from lib.skill_loader.middleware import SkillsMiddleware

        return SkillsMiddleware(self, tools)

    def __repr__(self) -> str:
        return f"<Catalogue of {listing(self.names())}>"


def describe(skills: Sequence[Skill]) -> str:
    lines = [f"- {skill.name}: {' '.join(skill.description[:MAX_DESCRIPTION].split())}" for skill in skills]
    return "\n".join([INTRODUCTION, *lines]) if lines else ""
