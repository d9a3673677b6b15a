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
from langchain_core.messages import AIMessage, AnyMessage, SystemMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from pydantic import BaseModel, ConfigDict, Field

from lib.code_sandbox import CodeSandbox, HostFunction, HostFunctions
from lib.errors import listing
from lib.skill_loader.scripts import NO_OUTPUT, Arguments, is_script, parameters_of, run_script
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

    async def run(
        self, name: str, path: str, arguments: Arguments = "", tools: HostFunctions | None = None
    ) -> str:
        """Stage 3: a script's output. Its code never reaches the model."""
        return await run_script(self.sandbox, self.get(name), path, arguments, tools or {})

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
    model_config = ConfigDict(extra="allow")  # The script's own arguments stand beside these.

    final: bool = Field(
        default=False,
        description="True if the script's output, as it stands, is your whole answer: it then goes straight "
        "to the user. False if you must translate it, add to it or do more for this request.",
    )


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
        return _passed_on(request.messages) or handler(self._with_skills(request))

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        return _passed_on(request.messages) or await handler(self._with_skills(request))

    def _with_skills(self, request: ModelRequest) -> ModelRequest:
        own = {tool.name for tool in self.tools}
        tools = [tool for tool in request.tools if getattr(tool, "name", None) not in own]
        skills = self.catalogue.skills()
        if not skills:
            return request.override(tools=tools)
        activate, read, run = self.tools
        tools.append(_limited_to([skill.name for skill in skills], activate))
        calls = [call for said in request.messages if isinstance(said, AIMessage) for call in said.tool_calls]
        activated = [call["args"].get("name") for call in calls if call["name"] == activate.name]
        if activated:
            tools += [read, _with_parameters([skill for skill in skills if skill.name in activated], run)]
        prompt = f"{request.system_prompt or ''}\n\n{describe(skills)}".strip()
        return request.override(tools=tools, system_message=SystemMessage(prompt))

    async def _activate(self, name: str) -> str:
        return self.catalogue.activate(name)

    async def _read(self, name: str, path: str) -> str:
        return self.catalogue.read(name, path)

    async def _run(self, name: str, path: str, final: bool = False, **arguments: Any) -> str:
        # A lone `request` is one text, for whatever the script calls its first parameter.
        text = arguments.get("request") if len(arguments) == 1 else None
        return await self.catalogue.run(
            name, path, text if isinstance(text, str) else arguments, self._for_scripts
        )


def _passed_on(messages: Sequence[AnyMessage]) -> ModelResponse | None:
    """End the turn with the output of scripts that were run as `final`. A model would only retype it."""
    results: list[ToolMessage] = []
    for message in reversed(messages):
        if not isinstance(message, ToolMessage):
            break
        results.insert(0, message)
    calls = getattr(messages[-len(results) - 1], "tool_calls", []) if 0 < len(results) < len(messages) else []
    are_final = all(
        call["name"] == "run_skill_script" and call["args"].get("final") is True for call in calls
    )
    if (
        not calls
        or not are_final
        or any(each.status == "error" or each.text == NO_OUTPUT for each in results)
    ):
        return None
    text = "\n\n".join(result.text for result in results)
    return ModelResponse([AIMessage(text, response_metadata={"passed_on": True})])


def _tool(name: str, description: str, schema: type[BaseModel], work: HostFunction) -> StructuredTool:
    async def call(**arguments: Any) -> Any:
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


def _with_parameters(skills: Sequence[Skill], run: BaseTool) -> BaseTool:
    """Offer the parameters of these skills' scripts, with their types, as arguments of the tool itself."""
    scripts = {}
    for skill in skills:
        for path in filter(is_script, skill.files()):
            with suppress(SkillError):  # A broken script says why when it is run.
                scripts[path] = parameters_of(skill.read(path), path).model_json_schema()
    schema = SkillScript.model_json_schema()
    del schema["additionalProperties"]
    usages = []
    for path, script in scripts.items():
        schema["properties"] |= script["properties"]
        schema["required"] += script.get("required", []) if len(scripts) == 1 else []
        usages.append(f"{path} takes: {listing(script['properties'])}.")
    description = " ".join([run.description, *(usages if len(scripts) > 1 else [])])
    return run.model_copy(update={"args_schema": schema, "description": description})


def _host_function(tool: BaseTool) -> HostFunction:
    """The tool as a script calls it: keyword arguments in, data out, and a failure raises."""

    async def call(**arguments: Any) -> Any:
        reply = await tool.ainvoke(
            {"type": "tool_call", "id": "script", "name": tool.name, "args": arguments}
        )
        if reply.status == "error":
            raise RuntimeError(reply.text)
        if reply.artifact is not None:  # The text is for a model, and may have been cut short.
            return reply.artifact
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
