"""`workshop run`"""

import ast
import os
import runpy
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from lib.console import note, say
from lib.errors import WorkshopError, listing

ENTRY_POINT = "run_workshop_main"
SKIPPED_FOLDERS = {"__pycache__", "node_modules", "site-packages", "tests"}


def run(
    script: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A script's path, or the start of its name, such as 01."),
    ] = None,
) -> None:
    """List the event-stream scripts under this folder, or run one."""
    if script:
        _execute(_chosen(script))
    elif scripts := dict(_scripts()):
        width = max(len(path.as_posix()) for path in scripts)
        for path, summary in scripts.items():
            say(f"{path.as_posix():{width}}  {summary}".rstrip())
        note("Run one with: workshop run --script FILE")
    else:
        note(f"No script under {Path.cwd()} calls {ENTRY_POINT}. `workshop init DIR` lays out the examples.")


def _chosen(name: str) -> Path:
    if (path := Path(name).expanduser()).is_file():
        return path
    matches = [path for path, _ in _scripts() if path.name.lower().startswith(name.lower())]
    if len(matches) > 1:
        raise WorkshopError(f"{name} could be any of: {listing(map(Path.as_posix, matches))}. Give the path.")
    if not matches:
        raise WorkshopError(f"There is no script {name} under {Path.cwd()}. `workshop run` lists them.")
    return matches[0]


def _execute(script: Path) -> None:
    """As `python FILE` does, which lets a script import its neighbours."""
    sys.argv = [str(script)]
    sys.path.insert(0, str(script.resolve().parent))
    runpy.run_path(str(script), run_name="__main__")


def _scripts() -> Iterator[tuple[Path, str]]:
    """Each script and the first line of its docstring. Listing runs none of them."""
    for folder, subfolders, files in os.walk("."):
        subfolders[:] = sorted(name for name in subfolders if name[0] != "." and name not in SKIPPED_FOLDERS)
        for path in sorted(Path(folder, name) for name in files if name.endswith(".py")):
            if (summary := _summary(path)) is not None:
                yield path, summary


def _summary(path: Path) -> str | None:
    try:
        if ENTRY_POINT.encode() not in (source := path.read_bytes()):
            return None
        module = ast.parse(source)
    except OSError:
        return None
    except (SyntaxError, ValueError) as error:
        return f"Cannot be run: {error}"
    called = (ast.unparse(node.func) for node in ast.walk(module) if isinstance(node, ast.Call))
    if not any(name.endswith(ENTRY_POINT) for name in called):
        return None
    return (ast.get_docstring(module) or "").partition("\n")[0]
