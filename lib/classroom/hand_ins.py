"""Finding each student's notebooks in what a class handed in: folders, loose files and ZIPs."""

import io
import os
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO

from nbformat import NotebookNode

from lib.classroom.merging import exercises_of
from lib.classroom.notebooks import NotANotebook, fingerprint, parse
from lib.errors import WorkshopError, valid_unicode

MOST_MEGABYTES = 50
MOST_CELLS = 2000
MOST_COPIES = 5
MOST_NESTED_ZIPS = 3
# Whoever hands in their whole folder hands in these too.
NOT_THEIR_WORK = {"solutions", "earlier", "node_modules", "site-packages", "__pycache__", "lib"}
# What people hand in by mistake: an export of a lab, or an archive that is no ZIP. They get a remark.
WRONG_FORMAT = re.compile(r"lab[ _-]?\d.*\.(html|pdf|py|docx)$|\.(rar|7z|tar|tar\.gz|tgz)$", re.IGNORECASE)
# What a file's name may hold beside the student's: a lab's number, and the marks of a copy.
LAB_OR_COPY = r"(?<![^\W_])(lab[ _-]?\d+|copy( of)?\d*|final|v\d+)(?![^\W_])|\(\d+\)"
# What Moodle adds to a folder's name, and how Canvas names a file: the student, two ids, and the rest.
MOODLE_SUFFIX = re.compile(r"_\d+_assignsubmission_file_?$")
CANVAS_NAME = re.compile(r"([a-z]+)(?:_LATE)?(_\d{3,})_\d{3,}_.*")
ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError)


@dataclass(frozen=True)
class HandIn:
    """A notebook, without its outputs, and the name of the lab that it belongs to."""

    file: str
    lab: str
    notebook: NotebookNode


@dataclass
class Student:
    name: str
    hand_ins: list[HandIn] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _File:
    """A notebook that was found, or why a file could not be read. `path` leads through ZIPs."""

    path: tuple[str, ...]
    notebook: NotebookNode | None = None
    fault: str = ""


def find_students(place: Path, labs: Mapping[str, NotebookNode]) -> list[Student]:
    """Sort what is in a folder or a ZIP by student. `labs` has the instructor's notebooks by name."""
    if place.is_dir():
        files = list(_files_in_folder(place))
        folders = sorted(each.name for each in place.iterdir() if each.is_dir() and not _is_hidden(each.name))
    elif place.is_file():
        files, folders = list(_files_at(place, (place.name,))), []
    else:
        raise WorkshopError(f"There is no folder or ZIP {place}.")
    if not folders:
        files = _without_wrappers(files, labs)
    folders += [file.path[0] for file in files if _is_in_a_folder(file.path)]
    students = {folder: Student(_clean(MOODLE_SUFFIX.sub("", folder))) for folder in folders}
    by_spelling = {_spelling(student.name): student for student in students.values()}
    for file in files:
        if _is_in_a_folder(file.path):
            student = students[file.path[0]]
        else:
            name = _name_in(file.path[0], labs) or _clean(file.path[0])
            student = by_spelling.setdefault(_spelling(name), Student(name))
        _add(student, file, labs)
    everyone = {id(student): student for student in [*students.values(), *by_spelling.values()]}
    for student in everyone.values():
        if not student.hand_ins and not student.remarks:
            student.remarks.append("No notebook was found.")
    return sorted(everyone.values(), key=lambda student: _spelling(student.name))


def _add(student: Student, file: _File, labs: Mapping[str, NotebookNode]) -> None:
    name = _clean("/".join(file.path))
    if file.notebook is None:
        student.remarks.append(f"{name} could not be graded: {file.fault}.")
        return
    lab = _lab_of(file.notebook, labs)
    copies = [fingerprint(each.notebook.cells) for each in student.hand_ins if each.lab == lab]
    if lab is None:
        student.remarks.append(f"{name} was not graded: it has no exercise of these labs.")
    elif len(copies) >= MOST_COPIES:
        student.remarks.append(f"{name} was not graded: {MOST_COPIES} other copies of that lab were.")
    elif fingerprint(file.notebook.cells) not in copies:
        student.hand_ins.append(HandIn(name, lab, file.notebook))


def _lab_of(notebook: NotebookNode, labs: Mapping[str, NotebookNode]) -> str | None:
    """Tell a lab by its exercises, since a file's name may be anything."""
    held = set(exercises_of(notebook)) - {None}
    shared = {name: len(held.intersection(exercises_of(lab))) for name, lab in labs.items()}
    return max(shared, key=shared.__getitem__) if any(shared.values()) else None


def _without_wrappers(files: list[_File], labs: Mapping[str, NotebookNode]) -> list[_File]:
    """If everything is in one ZIP, and perhaps one folder in that, see whether it holds a whole class."""
    inner = files
    while len({file.path[0] for file in inner}) == 1 and all(len(file.path) > 1 for file in inner):
        inner = [_File(file.path[1:], file.notebook, file.fault) for file in inner]
    names = {file.path[0] if _is_in_a_folder(file.path) else _name_in(file.path[0], labs) for file in inner}
    return inner if len(names - {"", "notebooks"}) > 1 else files


def _is_in_a_folder(path: tuple[str, ...]) -> bool:
    return len(path) > 1 and not _is_zip(path[0])


def _name_in(file_name: str, labs: Mapping[str, NotebookNode]) -> str:
    """The student's name in a file's: what is left without the lab's name and the marks of a copy."""
    name = re.sub(r"\.(ipynb.*|tar\.gz|\w+)$", "", _clean(file_name), flags=re.IGNORECASE)
    from_canvas = CANVAS_NAME.fullmatch(name)
    if from_canvas:
        return from_canvas[1] + from_canvas[2]
    for lab in labs:
        words = [re.escape(word) for word in lab.split("_")]
        for count in range(len(words), 0, -1):  # People shorten a long name.
            beginning = "[ _-]".join(words[:count])
            name = re.sub(rf"{beginning}(?![^\W_])", " ", name, flags=re.IGNORECASE)
    return " ".join(re.sub(LAB_OR_COPY, " ", name, flags=re.IGNORECASE).split()).strip(" _-.")


def _clean(name: str) -> str:
    """macOS stores a letter and its accent apart."""
    return unicodedata.normalize("NFC", valid_unicode(name))


def _spelling(name: str) -> str:
    return re.sub(r"[\s_.-]+", " ", name).casefold()


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")


def _is_wanted(path: tuple[str, ...]) -> bool:
    if any(map(_is_hidden, path)) or NOT_THEIR_WORK.intersection(path[1:-1]):
        return False
    return ".ipynb" in path[-1].lower() or _is_zip(path[-1]) or bool(WRONG_FORMAT.search(path[-1]))


def _files_in_folder(folder: Path) -> Iterator[_File]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not _is_hidden(name))
        for file in sorted(Path(parent, name) for name in names):
            path = file.relative_to(folder).parts
            if _is_wanted(path):
                yield from _files_at(file, path)


def _files_at(file: Path, path: tuple[str, ...]) -> Iterator[_File]:
    if len(path) > 1 and file.is_symlink():
        yield _File(path, fault="it is a link to another file")
        return
    try:
        with file.open("rb") as stream:
            yield from _files_in(stream, path)
    except OSError as error:
        yield _File(path, fault=str(error.strerror))


def _files_in(stream: IO[bytes], path: tuple[str, ...]) -> Iterator[_File]:
    if WRONG_FORMAT.search(path[-1]):
        yield _File(path, fault="it is neither a notebook (.ipynb) nor a ZIP")
    elif not _is_zip(path[-1]):
        yield _notebook_in(stream, path)
    elif sum(map(_is_zip, path)) > MOST_NESTED_ZIPS:
        yield _File(path, fault="it is inside too many ZIPs")
    else:
        found = list(_files_in_zip(stream, path))
        yield from found or [_File(path, fault="it holds no notebook")]


def _files_in_zip(stream: IO[bytes], path: tuple[str, ...]) -> Iterator[_File]:
    """Read the members in memory: nothing is written under a name that a student chose."""
    try:
        archive = zipfile.ZipFile(stream)
    except ZIP_FAULTS:
        yield _File(path, fault="the ZIP is damaged")
        return
    with archive:
        for member in sorted(archive.infolist(), key=lambda member: member.filename):
            inner = (*path, *PurePosixPath(member.filename.replace("\\", "/")).parts)
            if member.is_dir() or not _is_wanted(inner):
                continue
            if member.file_size > MOST_MEGABYTES * 1e6:
                yield _File(inner, fault=f"it is over {MOST_MEGABYTES} MB")
                continue
            try:
                with archive.open(member) as packed:
                    content = packed.read(member.file_size)
            except ZIP_FAULTS:
                yield _File(inner, fault="the ZIP is damaged or has a password")
            else:
                yield from _files_in(io.BytesIO(content), inner)


def _notebook_in(stream: IO[bytes], path: tuple[str, ...]) -> _File:
    content = stream.read(MOST_MEGABYTES * 10**6 + 1)
    if len(content) > MOST_MEGABYTES * 10**6:
        return _File(path, fault=f"it is over {MOST_MEGABYTES} MB")
    try:
        notebook = parse(content)
    except NotANotebook:
        return _File(path, fault="it is damaged, or no notebook")
    if len(notebook.cells) > MOST_CELLS:
        return _File(path, fault=f"it has over {MOST_CELLS:,} cells")
    for cell in notebook.cells:
        cell.pop("outputs", None)
    return _File(path, notebook)
