"""`workshop init`"""

from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Annotated

import typer

from lib.console import say
from lib.errors import WorkshopError
from lib.workspace import Workspace

CONTENTS = (
    *(".env.example", ".gitignore", "generate_notebooks.py", "nb_common.py"),
    *("config", "db", "notebooks", "scripts", "skills"),
)
# A checkout also holds what the package does not: caches, the database, the scripts for its own upkeep.
LEFT_OUT = (".*", "__pycache__", "datatech.db*", "bootstrap.py", "outside_clients*")


def init(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Lay out a workshop folder. Files already there are kept."""
    source, folder = Workspace.shipped().root, folder.expanduser().resolve()
    files = [file for name in CONTENTS for file in _files_under(source / name)]
    try:
        written = sum(_copy_if_absent(file, folder / file.relative_to(source)) for file in files)
    except OSError as error:
        raise WorkshopError(
            f"Cannot write {error.filename}: {error.strerror}. Choose another folder."
        ) from None
    say(f"Wrote {written} files to {folder}, and kept {len(files) - written} that were there.")
    say("Next: go to that folder and run `workshop start`.")


def _files_under(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for child in path.iterdir():
        if not any(fnmatch(child.name, pattern) for pattern in LEFT_OUT):
            yield from _files_under(child)


def _copy_if_absent(original: Path, target: Path) -> bool:
    if target.exists() or target.is_symlink():
        return False
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(original.read_bytes())
    return True
