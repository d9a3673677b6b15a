"""Workshop folders of any size."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

from benchmarks.processes import ROOT
from lib.datatech import build_database
from lib.identity import lab_users
from lib.stack import Stack
from lib.workspace import Workspace

ADMIN, PASSWORD = "admin_thiem", "admin456"
QUESTION = "What was the revenue in Hanoi in March 2026?"
REVENUE_SQL = "SELECT revenue_vnd FROM revenue WHERE month = '2026-03' AND region_id = 1"
STUDENT = """
[student_{number}]
password = "{password}"
agents = ["analytics_agent"]
servers.datatech-analytics-mcp = ["revenue:read", "products:read", "sql:execute"]
servers.datatech-inventory-mcp = ["stock:write"]
"""


class Size(NamedTuple):
    scale: int = 1
    users: int = 4
    skills: int = 3


NORMAL = Size()
SIZES = {
    "Normal": NORMAL,
    "100× data": Size(scale=100),
    "2,000 users": Size(users=2000),
    "200 skills and agents": Size(skills=200),
}


@contextmanager
def workshop_folder(size: Size = NORMAL) -> Iterator[Workspace]:
    """A copy of the workshop, with students and skills added to reach `size`."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        workspace = Workspace(Path(folder))
        for name in ("config", "skills", "notebooks", "scripts"):
            shutil.copytree(ROOT / name, workspace.root / name)
        for name in ("generate_notebooks.py", "nb_common.py"):
            shutil.copy(ROOT / name, workspace.root)
        build_database(workspace.database, size.scale)
        _add_students(workspace.users, size.users)
        _add_skills(workspace.skills, size.skills)
        yield workspace


def _add_students(file: Path, users: int) -> None:
    numbers = range(users - len(lab_users(file)))
    with file.open("a", encoding="utf-8") as lines:
        lines.writelines(STUDENT.format(number=number, password=PASSWORD) for number in numbers)


def _add_skills(folder: Path, skills: int) -> None:
    """Copies of ours, so that they are of a real skill's length. Their names sort last."""
    shipped = sorted(path.parent for path in folder.glob("*/SKILL.md"))
    for number, original in zip(range(skills - len(shipped)), cycle(shipped)):
        copy = shutil.copytree(original, folder / f"team-{number}")
        text = (copy / "SKILL.md").read_text(encoding="utf-8")
        (copy / "SKILL.md").write_text(text.replace(original.name, copy.name), encoding="utf-8")


def revenue_in(stack: Stack) -> int:
    """The answer to `QUESTION`."""
    return int(stack.company.rows(REVENUE_SQL)[0]["revenue_vnd"])


def cells_of(notebook: Path) -> list[str]:
    cells = json.loads(notebook.read_text(encoding="utf-8"))["cells"]
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
