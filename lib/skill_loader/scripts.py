"""Running a skill's script in the code sandbox."""

import re

from lib.code_sandbox import CodeSandbox, HostFunctions
from lib.errors import listing
from lib.skill_loader.skill import Skill, SkillError

# A `main` with other parameters belongs to an ordinary script, which calls it itself.
ENTRY_POINT = re.compile(r"^(async )?def main\(\s*tools\b", re.MULTILINE)
FRAME = re.compile(r'^  File ".*", line (\d+).*\n(?:  (?!File ").*\n)*', re.MULTILINE)
CALL_ENTRY_POINT = """
_answer = {wait}main(_tools, _request)
if _answer is not None:
    print(_answer)
"""


async def run_script(
    sandbox: CodeSandbox, skill: Skill, path: str, request: str, tools: HostFunctions
) -> str:
    """What the script prints, then what its `async def main(tools, request)` returns, if it has one."""
    code = skill.read(path)
    if not path.strip().lower().endswith(".py"):
        raise SkillError(f"{path} of {skill.name} is not a Python script, and only those can be run.")

    async def read_file(path: str) -> str:
        return skill.read(path)

    if main := ENTRY_POINT.search(code):
        code += CALL_ENTRY_POINT.format(wait="await " if main[1] else "")
    offered = {**tools, "read_file": read_file}
    result = await sandbox.run(
        code,
        inputs={"_request": request},
        functions={"_tools": offered},
        name=path,
    )
    if not result.success:
        hint = f"\nIts tools are: {listing(offered)}." if "has no attribute" in str(result.error) else ""
        raise SkillError(f"{path} of {skill.name} failed{_briefly(str(result.error))}{hint}")
    return result.output.strip() or "The script ran and printed nothing."


def _briefly(error: str) -> str:
    """The line and the message. A whole traceback would send the model the code, and bury the cause."""
    frames = list(FRAME.finditer(error))
    return f" at line {frames[-1][1]}. {error[frames[-1].end() :]}" if frames else f". {error}"
