"""The labs' notebook files: building, reading and writing them, and telling whether someone edited one.

A notebook carries a fingerprint of its cells as they were generated, and each cell's id is a hash of its
first text. So a file alone shows what a person has changed in it. Beside the notebooks, `labs.json` lists
the labs and their exercises. A students' edition has no source, so its `pack.json` keeps the originals.
"""

import ast
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import nbformat
from nbformat import NotebookNode

from lib.errors import WorkshopError
from lib.workspace import MARKER, PACK_MARKER

FORMAT_VERSION = 1
INDEX = Path("notebooks", "labs.json")
PACK = Path(PACK_MARKER)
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
        raise WorkshopError(f"{INDEX} is damaged. Run `workshop update`, which writes it again.") from None


def labs_in(folder: Path) -> list[LabEntry] | None:
    """The labs of a workshop folder, or None if it does not list them."""
    index = folder / INDEX
    return parse_index(index.read_bytes()) if index.is_file() else None


def write_index(folder: Path, labs: list[LabEntry]) -> list[str]:
    """Write the list of labs. Remove the notebooks of those that have left it, and say so."""
    try:
        before = labs_in(folder) or []
    except WorkshopError:
        before = []
    lines = []
    for gone in sorted({lab.path for lab in before} - {lab.path for lab in labs}):
        for name in (gone, gone.parent / "solutions" / gone.name):
            if is_untouched(folder / name):
                keep_outputs(folder / name)
                (folder / name).unlink()
                lines.append(f"{name.as_posix()} is removed: the workshop no longer has that lab.")
            elif (folder / name).exists():
                lines.append(
                    f"{name.as_posix()} is edited, so it is kept. The workshop no longer has that lab."
                )
    write_atomically(folder / INDEX, serialize_index(labs))
    return lines


@dataclass(frozen=True)
class PackRecord:
    """What a students' edition held when it was packed: each file's digest, and the notebooks themselves."""

    packed_at: str
    digests: dict[Path, str]
    originals: dict[Path, bytes]

    @classmethod
    def of(cls, files: Mapping[Path, bytes]) -> "PackRecord":
        digests = {name: file_digest(content) for name, content in files.items()}
        generated = {name: content for name, content in files.items() if is_generated(name, content)}
        return cls(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC", digests, generated)

    @classmethod
    def read(cls, folder: Path) -> "PackRecord | None":
        """The record of this folder, or None if it is no pack."""
        if not (folder / PACK).is_file():
            return None
        try:
            saved = json.loads((folder / PACK).read_bytes())
            if saved["format_version"] != FORMAT_VERSION:
                raise WorkshopError(f"{folder} is a pack from another release. Work in the newer of the two.")
            digests = {_inside(name): value for name, value in saved["digests"].items()}
            generated = {_inside(name): text.encode() for name, text in saved["originals"].items()}
            return cls(str(saved["packed_at"]), digests, generated)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise WorkshopError(f"{folder / PACK} is damaged. Copy it from the pack again.") from None

    def serialize(self) -> bytes:
        saved = {
            "format_version": FORMAT_VERSION,
            "packed_at": self.packed_at,
            "digests": {name.as_posix(): value for name, value in self.digests.items()},
            "originals": {name.as_posix(): content.decode() for name, content in self.originals.items()},
        }
        return f"{json.dumps(saved, indent=1)}\n".encode()


def _inside(name: str) -> Path:
    path = Path(name)
    if path.anchor or ".." in path.parts:
        raise ValueError(f"{name} leads out of the folder.")
    return path


def file_digest(content: bytes) -> str:
    """Hash a file, whichever line ends git or an editor gave it."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def is_generated(name: Path, content: bytes) -> bool:
    """Whether a file is a lab's notebook or the list of labs."""
    if name.suffix != ".ipynb" or "notebooks" not in name.parts:
        return name.parts[-2:] == INDEX.parts
    try:
        return "workshop" in parse(content).metadata
    except NotANotebook:
        return False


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
        if notebook.nbformat != 4:
            notebook = nbformat.convert(notebook, 4)  # type: ignore[no-untyped-call]
        # Each field that we rely on must be there, and of the right type.
        fingerprint(notebook.cells)
        notebook.metadata.get("workshop", {}).get("format_version")
        for cell in notebook.cells:
            cell.metadata.get("exercise")
            hash((cell.cell_type, cell.get("id")))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, nbformat.ValidationError):
        raise NotANotebook("it is not a notebook") from None
    return notebook


def serialize(notebook: NotebookNode) -> bytes:
    """The bytes that Jupyter would save. A lone surrogate in an output stays a JSON escape."""
    text = nbformat.v4.writes(notebook)  # type: ignore[no-untyped-call]
    return f"{text}\n".encode(errors="backslashreplace")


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


def back_up(path: Path) -> Path:
    """Copy a notebook to `earlier/` beside it. Its content names the copy, so none replaces another."""
    content = path.read_bytes()
    copy = path.parent / "earlier" / f"{path.stem}-{file_digest(content)[:8]}.ipynb"
    write_atomically(copy, content)
    return copy


def keep_outputs(path: Path) -> Path | None:
    """Back up a notebook if it has outputs, which a real model may have been paid for."""
    has_outputs = any(cell.get("outputs") for cell in parse(path.read_bytes()).cells)
    return back_up(path) if has_outputs else None


def originals(folder: Path) -> dict[Path, bytes]:
    """A folder's notebooks and list of labs, with nobody's work in them: from its source, or its pack."""
    if not (folder / MARKER).is_file():
        record = PackRecord.read(folder)
        if not record:
            raise WorkshopError(f"{folder} is not a workshop folder: it has no {MARKER} and no {PACK}.")
        return record.originals
    with tempfile.TemporaryDirectory() as scratch:
        run_generator(folder, "--into", scratch)
        files = sorted(file for file in Path(scratch).rglob("*") if file.is_file())
        return {file.relative_to(scratch): file.read_bytes() for file in files}


def run_generator(folder: Path, *options: str) -> list[str]:
    """Run a folder's own generator, and return its line about each notebook. A fault in the source raises."""
    command = [sys.executable, "-B", "-X", "utf8", MARKER, *options]
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")
    if "unrecognized arguments" in done.stderr:
        raise WorkshopError("nb_common.py is from an earlier release. Delete it, and run `workshop init .`")
    if done.returncode and done.stderr:
        raise WorkshopError(done.stderr.strip())
    return done.stdout.splitlines()
