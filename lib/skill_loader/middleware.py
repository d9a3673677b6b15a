"""How skills reach a model, in three stages: the catalogue, one skill's instructions, then its files.

`Catalogue` gives each stage's text, `SkillsMiddleware` offers them to a LangChain agent as a prompt and
three tools, and `stage_costs` estimates their tokens.
"""

import asyncio
import json
import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from html import escape
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import SystemMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from pydantic import BaseModel, Field

from lib.code_sandbox import CodeSandbox, HostFunction, HostFunctions
from lib.errors import listing
from lib.skill_loader.scripts import run_script
from lib.skill_loader.skill import MAX_DESCRIPTION, Skill, SkillError, read_text

BYTES_PER_TOKEN = 4
ESTIMATE_NOTE = f"Estimated at {BYTES_PER_TOKEN} bytes a token; a model's own tokenizer will differ."
INTRODUCTION = (
    "Skills hold instructions for particular tasks. When a request matches a skill below, "
    "call activate_skill with its name before any other tool, and follow what it returns."
)


@dataclass(frozen=True)
class Catalogue:
    """The skills that one user may use."""

    installed: Callable[[], list[Skill]]
    scopes: Callable[[], frozenset[str]]
    sandbox: CodeSandbox

    def skills(self) -> list[Skill]:
        granted = self.scopes()
        return [skill for skill in self.installed() if skill.scopes <= granted]

    def names(self) -> list[str]:
        return [skill.name for skill in self.skills()]

    def get(self, name: str) -> Skill:
        """Find a skill. A hidden one gives the same error as one that does not exist."""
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

        return SkillsMiddleware(self, tools)

    def __repr__(self) -> str:
        return f"<Catalogue of {listing(self.names())}>"


def describe(skills: Sequence[Skill]) -> str:
    lines = [f"- {skill.name}: {' '.join(skill.description[:MAX_DESCRIPTION].split())}" for skill in skills]
    return "\n".join([INTRODUCTION, *lines]) if lines else ""


class SkillName(BaseModel):
    name: str = Field(description="The skill's name.")


class SkillFile(SkillName):
    path: str = Field(description="The file's path, as the skill gives it.")


class SkillScript(SkillFile):
    request: str = Field(description="What the user asked for, in the form that the skill describes.")


class SkillsMiddleware(AgentMiddleware):
    """Gives an agent its skills. They are read before every model call, so edits and grants count at once."""

    def __init__(self, catalogue: Catalogue, tools: Sequence[BaseTool]) -> None:
        self.catalogue = catalogue
        # A script runs with nobody watching, so it gets no tool that would need someone's approval.
        self._for_scripts = {
            tool.name: _host_function(tool) for tool in tools if (tool.metadata or {}).get("read_only")
        }
        self.tools = [
            _tool("activate_skill", "Load a skill's instructions.", SkillName, self._activate),
            _tool("read_skill_file", "Read a file of an activated skill.", SkillFile, self._read),
            _tool("run_skill_script", "Run a script of an activated skill.", SkillScript, self._run),
        ]

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]
    ) -> ModelResponse:
        return handler(self._with_skills(request))

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        return await handler(self._with_skills(request))

    def _with_skills(self, request: ModelRequest) -> ModelRequest:
        own = {tool.name for tool in self.tools}
        tools = [tool for tool in request.tools if getattr(tool, "name", None) not in own]
        skills = self.catalogue.skills()
        if not skills:
            return request.override(tools=tools)
        activate, *for_files = self.tools
        tools.append(_limited_to([skill.name for skill in skills], activate))
        if any(isinstance(said, ToolMessage) and said.name == activate.name for said in request.messages):
            tools += for_files
        prompt = f"{request.system_prompt or ''}\n\n{describe(skills)}".strip()
        return request.override(tools=tools, system_message=SystemMessage(prompt))

    async def _activate(self, name: str) -> str:
        return self.catalogue.activate(name)

    async def _read(self, name: str, path: str) -> str:
        return self.catalogue.read(name, path)

    async def _run(self, name: str, path: str, request: str) -> str:
        return await self.catalogue.run(name, path, request, self._for_scripts)


def _tool(name: str, description: str, schema: type[BaseModel], work: HostFunction) -> StructuredTool:
    async def call(**arguments: str) -> Any:
        try:
            return await work(**arguments)
        except SkillError as error:
            raise ToolException(str(error)) from None

    return StructuredTool(
        name=name,
        description=description,
        args_schema=schema,
        coroutine=call,
        func=lambda **arguments: asyncio.run(call(**arguments)),
        handle_tool_error=True,
        metadata={"read_only": True},
    )


def _limited_to(names: list[str], activate: BaseTool) -> BaseTool:
    """Offer the skills' names as an enum, so that a model cannot make one up."""
    name = {"type": "string", "enum": names, "description": "The skill's name."}
    schema = {"type": "object", "properties": {"name": name}, "required": ["name"]}
    return activate.model_copy(update={"args_schema": schema})


def _host_function(tool: BaseTool) -> HostFunction:
    """The tool as a script calls it: keyword arguments in, data out, and a failure raises."""

    async def call(**arguments: Any) -> Any:
        reply = await tool.ainvoke(
            {"type": "tool_call", "id": "script", "name": tool.name, "args": arguments}
        )
        if reply.status == "error":
            raise RuntimeError(reply.text)
        try:
            return json.loads(reply.text)
        except ValueError:
            return str(reply.text)

    return call


@dataclass(frozen=True)
class StageCosts:
    """Estimated tokens of skill text in a request that needs one skill, and with every skill pasted in."""

    catalogue: int
    instructions: int
    references: int
    everything: int
    note: str = ESTIMATE_NOTE

    @property
    def used(self) -> int:
        return self.catalogue + self.instructions + self.references

    def bars(self) -> dict[str, int]:
        """Labels and heights, ready for a chart."""
        return {
            "1. Names and descriptions": self.catalogue,
            "2. One skill's instructions": self.instructions,
            "3. Its references": self.references,
            "Every skill pasted whole": self.everything,
        }


def estimate_tokens(text: str) -> int:
    return math.ceil(len(text.encode(errors="replace")) / BYTES_PER_TOKEN)


def stage_costs(catalogue: Catalogue, name: str) -> StageCosts:
    """Estimate each stage's tokens for one skill. Scripts count on neither side: they are run, not read."""
    pasted = (
        f"{skill.name}\n{skill.description}\n{skill.body}{_references(skill)}" for skill in catalogue.skills()
    )
    return StageCosts(
        catalogue=estimate_tokens(catalogue.prompt()),
        instructions=estimate_tokens(catalogue.activate(name)),
        references=estimate_tokens(_references(catalogue.get(name))),
        everything=sum(map(estimate_tokens, pasted)),
    )


def _references(skill: Skill) -> str:
    texts = []
    for path in skill.files():
        # A picture, or a file too large to read, could not be sent to the model either.
        with suppress(SkillError):
            if not path.startswith("scripts/"):
                texts.append(read_text(skill.folder, path))
    return "".join(texts)
