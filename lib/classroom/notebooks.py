"""The labs' notebook files: building, reading and writing them, and telling whether someone edited one.

A notebook carries a fingerprint of its cells as they were generated, and each cell's id is a hash of its
first text. So a file alone shows what a person has changed in it. Beside the notebooks, `labs.json` lists
the labs and their exercises, for whoever has no source.
"""

import ast
import hashlib
import json
import os
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import nbformat
from nbformat import NotebookNode

from lib.errors import WorkshopError
from lib.workspace import MARKER

FORMAT_VERSION = 1
INDEX = Path("notebooks", "labs.json")
KERNEL = {"display_name": "Extensible Agents", "language": "python", "name": "extensible-agents"}

State = Literal["missing", "current", "outdated", "edited", "damaged", "from another release"]


class NotANotebook(WorkshopError):
    """A file cannot be read as a Jupyter notebook."""


@dataclass(frozen=True)
class LabEntry:
    """A lab in `labs.json`. `exercises` maps each id, in the notebook's order, to its part: 1 or 2."""

    name: str
    number: int | None
    exercises: dict[str, int]

    @property
    def path(self) -> Path:
        """Where the students' edition is, within a workshop folder."""
        return Path("notebooks", f"{self.name}.ipynb")


def serialize_index(labs: list[LabEntry]) -> bytes:
    index = {"format_version": FORMAT_VERSION, "labs": [asdict(lab) for lab in labs]}
    return f"{json.dumps(index, indent=1)}\n".encode()


def parse_index(content: bytes) -> list[LabEntry]:
    try:
        index = json.loads(content)
        if index["format_version"] != FORMAT_VERSION:
            raise WorkshopError(f"{INDEX} is from another release of the workshop. Install that one.")
        return [LabEntry(lab["name"], lab["number"], dict(lab["exercises"])) for lab in index["labs"]]
    except (ValueError, LookupError, TypeError):
        raise WorkshopError(f"{INDEX} is damaged. Run `workshop start`, which writes it again.") from None


def labs_in(folder: Path) -> list[LabEntry] | None:
    """The labs of a workshop folder, or None if it does not list them."""
    index = folder / INDEX
    return parse_index(index.read_bytes()) if index.is_file() else None


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def cell_id(text: str, occurrence: int = 1) -> str:
    """The id of a generated cell. It depends on that cell alone, so it outlives edits elsewhere."""
    return digest([text, occurrence])[:12]


def new_cell(kind: str, text: str, identifier: str) -> NotebookNode:
    make = nbformat.v4.new_code_cell if kind == "code" else nbformat.v4.new_markdown_cell
    cell: NotebookNode = make(text, id=identifier)  # type: ignore[no-untyped-call]
    return cell


def new_notebook(cells: list[NotebookNode]) -> NotebookNode:
    ids = " ".join(cell.id for cell in cells)
    stamp = {"format_version": FORMAT_VERSION, "fingerprint": fingerprint(cells), "cell_ids": ids}
    metadata = {"kernelspec": KERNEL, "language_info": {"name": "python"}, "workshop": stamp}
    notebook: NotebookNode = nbformat.v4.new_notebook(cells=cells, metadata=metadata)  # type: ignore[no-untyped-call]
    return notebook


def fingerprint(cells: list[NotebookNode]) -> str:
    """Hash what a person types. Running and saving change the rest, and add an empty cell at the end."""
    typed = [cell for cell in cells if cell.source.strip()]
    return digest([(cell.cell_type, cell.source, cell.get("attachments") or None) for cell in typed])


def parse(content: bytes) -> NotebookNode:
    """Read a notebook, without holding it to nbformat's schema: editors add fields of their own."""
    try:
        notebook: NotebookNode = nbformat.reader.reads(content.decode("utf-8-sig"))  # type: ignore[no-untyped-call]
        fingerprint(notebook.cells)
        notebook.metadata.get("workshop", {}).get("format_version")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, nbformat.ValidationError):
        raise NotANotebook("it is not a notebook") from None
    return notebook


def serialize(notebook: NotebookNode) -> bytes:
    return f"{nbformat.v4.writes(notebook)}\n".encode(errors="backslashreplace")


def write(path: Path, notebook: NotebookNode) -> None:
    write_atomically(path, serialize(notebook))


def write_atomically(path: Path, content: bytes) -> None:
    """Write beside the file and then swap, so that an interruption leaves the old file or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def state_of(path: Path, fresh: NotebookNode) -> State:
    """Compare the file at `path` with the notebook that the source gives now."""
    try:
        found = parse(path.read_bytes())
    except FileNotFoundError:
        return "missing"
    except NotANotebook:
        return "damaged"
    typed, stamp = fingerprint(found.cells), found.metadata.get("workshop", {})
    if typed == fresh.metadata.workshop.fingerprint and stamp == fresh.metadata.workshop:
        return "current"
    if stamp.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        return "from another release"
    return (
        "outdated" if typed in (stamp.get("fingerprint"), fresh.metadata.workshop.fingerprint) else "edited"
    )


def is_untouched(path: Path) -> bool:
    """Whether this is a generated notebook in which nobody has typed."""
    try:
        found = parse(path.read_bytes())
    except (FileNotFoundError, NotANotebook):
        return False
    return bool(fingerprint(found.cells) == found.metadata.get("workshop", {}).get("fingerprint"))


def is_behind(path: Path, fresh: NotebookNode) -> bool:
    """Whether the notebook at `path` was made from other material than `fresh`."""
    stamp = parse(path.read_bytes()).metadata.get("workshop", {})
    return bool(stamp.get("fingerprint") != fresh.metadata.workshop.fingerprint)


def check_arguments(code: str, exercise_id: str) -> list[str] | None:
    """The code of each answer in the statement `await lab.check(exercise_id, ...)`, if there is one."""
    for statement in ast.parse(code).body:
        match statement:
            case ast.Expr(ast.Await(ast.Call(function, [ast.Constant(checked), *answers], []))):
                if ast.unparse(function) == "lab.check" and checked == exercise_id:
                    return [ast.unparse(answer) for answer in answers]
    return None


def keep_outputs(path: Path) -> Path | None:
    """Copy a notebook that has outputs, which a real model may have been paid for, and say where to."""
    found = parse(path.read_bytes())
    if not any(cell.get("outputs") for cell in found.cells):
        return None
    copy = path.parent / "earlier" / f"{path.stem}-{digest(found)[:8]}.ipynb"
    write(copy, found)
    return copy


def run_generator(folder: Path, *options: str) -> list[str]:
    """Run a folder's own generator, and return its line about each notebook. A fault in the source raises."""
    command = [sys.executable, "-X", "utf8", MARKER, *options]
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")
    if done.returncode and done.stderr:
        raise WorkshopError(done.stderr.strip())
    return done.stdout.splitlines()
