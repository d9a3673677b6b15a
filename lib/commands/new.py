"""`workshop new`: lay out the take-home project."""

import shutil
from pathlib import Path
from typing import Annotated

import typer

from lib.console import say
from lib.errors import WorkshopError
from lib.workspace import Workspace

# What running the project in place would have left in it.
RUN_PRODUCTS = shutil.ignore_patterns(".env", ".venv", ".*_cache", "__pycache__", "*.db", "uv.lock")


def new(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Lay out a project to take to work, in a new or empty folder."""
    try:
        folder = folder.expanduser().resolve()
        if folder.is_dir() and any(entry.name not in (".git", ".DS_Store") for entry in folder.iterdir()):
            raise WorkshopError(f"{folder} holds files already. Choose a new or an empty folder.")
        source = Workspace.shipped().root / "scripts" / "take_home"
        shutil.copytree(
            source, folder, ignore=RUN_PRODUCTS, copy_function=shutil.copyfile, dirs_exist_ok=True
        )
    except (OSError, RuntimeError) as error:
        raise WorkshopError(f"Cannot lay out the project in {folder}: {error}") from None
    say(f"Wrote the project to {folder}. Its README.md says how it works.")
    say("Next: run `workshop serve`, and in that folder `python -m helpdesk`.")
