"""Running a skill's script in the code sandbox, with arguments that are checked against its `main`."""

import ast
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from lib.code_sandbox import CodeSandbox, HostFunctions
from lib.errors import listing
from lib.skill_loader.skill import Skill, SkillError

SCRIPT_MODULES = (
    *("asyncio", "base64", "collections", "copy", "csv", "dataclasses", "datetime", "decimal", "functools"),
    *("itertools", "json", "math", "random", "re", "statistics", "time", "typing", "unicodedata"),
)
NO_OUTPUT = "The script ran and printed nothing."
# The tool that runs a script has these arguments of its own.
RESERVED = ("name", "path", "final")
TYPES: dict[str, Any] = {"str": str, "int": int, "float": float, "bool": bool, "list": list, "dict": dict}

# A `main` with other parameters belongs to an ordinary script, which calls it itself.
ENTRY_POINT = re.compile(r"^(async )?def main\(\s*tools\b", re.MULTILINE)
FRAME = re.compile(r'^  File ".*", line (\d+).*\n(?:  (?!File ").*\n)*', re.MULTILINE)
CALL_ENTRY_POINT = """
_answer = {wait}main(_tools, **_arguments)
if _answer is not None:
    print(_answer)
"""

Arguments = Mapping[str, Any] | str


class ScriptError(SkillError):
    """A script failed. `line` counts from its first line, and `cause` is the error without a traceback.

    A refusal is no fault of the script's, so its message is the refusal's own sentence.
    """

    def __init__(self, script: str, cause: str, line: int | None = None, is_refusal: bool = False) -> None:
        failure = f"{script} failed{f' at line {line}' if line else ''}. {cause}"
        super().__init__(cause.partition(": ")[2] if is_refusal else failure)
        self.cause, self.line = cause, line


async def run_script(
    sandbox: CodeSandbox, skill: Skill, path: str, arguments: Arguments, tools: HostFunctions
) -> str:
    """Return what the script prints, then what its `async def main(tools, ...)` returns, if it has one.

    `arguments` are those of `main` by name, or one text for its first parameter.
    """
    code, script = skill.read(path), f"{path} of {skill.name}"
    if not is_script(path):
        raise SkillError(f"{script} is not a Python script, and only those can be run.")

    async def read_file(path: str) -> str:
        return skill.read(path)

    checked = _checked(parameters_of(code, script), arguments, script)
    main = ENTRY_POINT.search(code)
    if main:
        code += CALL_ENTRY_POINT.format(wait="await " if main[1] else "")
    offered = {**tools, "read_file": read_file}
    result = await sandbox.run(code, inputs={"_arguments": checked}, functions={"_tools": offered}, name=path)
    if not result.success:
        raise _failure(script, code, str(result.error), offered)
    return result.output.strip() or NO_OUTPUT


def is_script(path: str) -> bool:
    return path.strip().lower().endswith(".py")


@lru_cache(maxsize=256)
def parameters_of(code: str, script: str) -> type[BaseModel]:
    """Describe the parameters of a script's `main`, after `tools`. The code is parsed, never run here."""
    try:
        statements = ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause = f"SyntaxError: {getattr(error, 'msg', 'it cannot be parsed')}"
        raise ScriptError(script, cause, getattr(error, "lineno", None)) from None
    fields: dict[str, Any] = {}
    for node in statements:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and ENTRY_POINT.match(ast.unparse(node)):
            defaults = [None] * (len(node.args.args) - len(node.args.defaults)) + node.args.defaults
            parameters = zip(
                node.args.args + node.args.kwonlyargs, defaults + node.args.kw_defaults, strict=True
            )
            for number, (parameter, default) in enumerate(list(parameters)[1:]):
                if parameter.arg in RESERVED:
                    raise ScriptError(script, f"Rename the parameter `{parameter.arg}`.", parameter.lineno)
                # A parameter that is left out keeps the script's own default, so none is needed here.
                field = Field(alias=parameter.arg, default_factory=(lambda: None) if default else None)  # type: ignore[arg-type]
                fields[f"field_{number}"] = _type_of(parameter.annotation or default), field
    return create_model("Arguments", __config__=ConfigDict(extra="forbid", strict=True), **fields)


def _type_of(node: ast.expr | None) -> Any:
    """Turn an annotation, or else a default, into a type. One that is not known here allows anything."""
    match node:
        case None:
            return str
        case ast.Constant(value=value):
            return str if value is None else TYPES.get(type(value).__name__, Any)
        case ast.Name(id=name):
            return TYPES.get(name, Any)
        case ast.BinOp(left=kind, right=ast.Constant(value=None)):
            return _type_of(kind)
        case ast.Subscript(value=ast.Name(id="list"), slice=item):
            return TYPES["list"][_type_of(item)]
        case ast.Subscript(value=ast.Name(id="dict"), slice=ast.Tuple(elts=[_, item])):
            return TYPES["dict"][str, _type_of(item)]
        case ast.Subscript(
            value=ast.Name(id="Annotated"), slice=ast.Tuple(elts=[kind, ast.Constant() as text])
        ):
            return Annotated[_type_of(kind), Field(description=str(text.value))]
        case ast.Subscript(value=ast.Name(id="Literal"), slice=ast.Tuple(elts=options)):
            values = tuple(option.value for option in options if isinstance(option, ast.Constant))
            return Literal[values] if len(values) == len(options) > 0 else Any
    return Any


def _checked(parameters: type[BaseModel], arguments: Arguments, script: str) -> dict[str, Any]:
    """Refuse what does not fit, and convert nothing: "1.000" is one here and a thousand in Vietnam."""
    fields = {str(field.alias): field for field in parameters.model_fields.values()}
    if isinstance(arguments, str):
        first = list(fields)[:1]
        arguments = {name: arguments for name in first if arguments or fields[name].is_required()}
    given = {name: value for name, value in arguments.items() if value is not None}
    try:
        return parameters.model_validate(given).model_dump(by_alias=True, exclude_unset=True)
    except ValidationError as error:
        faults = "; ".join(f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors()[:5])
        raise ScriptError(script, f"{faults}. Its arguments are: {listing(fields)}.") from None


def _failure(script: str, code: str, error: str, tools: HostFunctions) -> ScriptError:
    """Keep the line and the message. A whole traceback would send the model the code, and bury the cause."""
    frames = list(FRAME.finditer(error))
    cause = error[frames[-1].end() :].strip() if frames else error
    if cause.startswith("ModuleNotFoundError"):
        cause += f". A script may import: {', '.join(SCRIPT_MODULES)}."
    elif "has no attribute" in cause:
        cause += f". Its tools are: {listing(tools)}."
    line = int(frames[-1][1]) if frames else None
    # A script refuses with `raise ValueError(...)`, and a tool with a RuntimeError.
    is_raised = line is not None and "raise ValueError(" in "".join(code.splitlines()[line - 1 : line])
    is_refusal = cause.startswith("RuntimeError: ") or (is_raised and cause.startswith("ValueError: "))
    return ScriptError(script, cause, line, is_refusal)
