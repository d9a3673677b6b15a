"""Matching a student's notebook with the instructor's, cell by cell, and merging the two.

No earlier copy is needed. A generated cell's id is a hash of its first text, so the id says whether the
student changed the cell, and whether the instructor has. Where an editor dropped the ids, the text decides.
"""

import copy
import re
import uuid
from dataclasses import dataclass, field
from difflib import SequenceMatcher

from nbformat import NotebookNode

from lib.classroom.notebooks import cell_id, new_cell

GENERATED_ID = re.compile(r"[0-9a-f]{12}")
EXERCISE_HEADING = re.compile(r"#+ Exercise ([\w.-]+)")
CHECK_CALL = re.compile(r"""\blab\.check\(\s*["']([^"']+)""")
MOST_REPEATS = 20
WORDS_COMPARED = 200
# How alike two cells must be to count as versions of one: anywhere, and within one exercise.
ALIKE, ALIKE_IN_AN_EXERCISE = 0.5, 0.3
NEW_VERSION = (
    "**Updated:** the cell above has a new version. Yours was kept, because you had changed it. "
    "Take what you need from this one, then delete this note."
)


@dataclass(frozen=True)
class Pair:
    """A place in the notebook: the student's cell there, the instructor's, or both."""

    mine: NotebookNode | None
    new: NotebookNode | None


@dataclass
class Merge:
    """The merged notebook, and what happened to it."""

    notebook: NotebookNode
    added: int = 0
    changed: int = 0
    removed: int = 0
    kept: int = 0
    new_exercises: list[str] = field(default_factory=list)
    both_changed: list[str] = field(default_factory=list)


def merge(mine: NotebookNode, fresh: NotebookNode) -> Merge:
    """Bring the instructor's cells into the student's notebook. Whatever the student typed stays."""
    result = Merge(copy.deepcopy(mine))
    had = _ids_at_generation(mine)
    cells = []
    for pair in align(result.notebook, copy.deepcopy(fresh)):
        if pair.mine and pair.new:
            cells += _merge_cell(pair.mine, pair.new, had, result)
        elif pair.mine and _is_as_generated(pair.mine):
            result.removed += 1
        elif pair.mine:
            result.kept += bool(pair.mine.source.strip())
            cells.append(pair.mine)
        elif pair.new and pair.new.id not in had:  # Otherwise the student has deleted it.
            result.added += 1
            cells.append(pair.new)
    _make_ids_unique(cells)
    before = set(exercises_of(mine))
    result.notebook.cells = cells
    result.notebook.nbformat_minor = fresh.nbformat_minor
    result.notebook.metadata.workshop = fresh.metadata.workshop
    after = dict.fromkeys(exercises_of(result.notebook))
    result.new_exercises = [name for name in after if name and name not in before]
    return result


def _merge_cell(mine: NotebookNode, new: NotebookNode, had: set[str], result: Merge) -> list[NotebookNode]:
    is_same = mine.source == new.source
    if not is_same and _is_as_generated(mine):
        result.changed += 1
        return [new]
    has_new_version = not is_same and new.id != mine.get("id") and new.id not in had
    mine.id = new.id
    mine.metadata.update(new.metadata)
    result.kept += not is_same
    if not has_new_version:
        return [mine]
    exercise = new.metadata.get("exercise")
    first_line = new.source.partition("\n")[0]
    result.both_changed.append(f"Exercise {exercise}" if exercise else f"`{first_line:.50}`")
    return [mine, _note_with(new)]


def _note_with(new: NotebookNode) -> NotebookNode:
    """Show a new version as Markdown: as code, it would run after the student's answer and undo it."""
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", new.source))])
    shown = f"{fence}python\n{new.source}\n{fence}" if new.cell_type == "code" else new.source
    return new_cell("markdown", f"{NEW_VERSION}\n\n{shown}", str(uuid.uuid4()))


def _make_ids_unique(cells: list[NotebookNode]) -> None:
    seen = set()
    for cell in cells:
        if not cell.get("id") or cell.id in seen:
            cell.id = str(uuid.uuid4())
        seen.add(cell.id)


def align(mine: NotebookNode, fresh: NotebookNode) -> list[Pair]:
    """Pair the cells up, in the instructor's order. One with no partner stays after the one it followed."""
    partners = _Matcher(mine, fresh).match()
    followers: dict[int, list[Pair]] = {}
    place = -1
    for index, cell in enumerate(mine.cells):
        if index in partners:
            place = partners[index]
        else:
            followers.setdefault(place, []).append(Pair(cell, None))
    mine_at = {place: mine.cells[index] for index, place in partners.items()}
    pairs = followers.get(-1, [])
    for place, new in enumerate(fresh.cells):
        pairs += [Pair(mine_at.get(place), new), *followers.get(place, [])]
    return pairs


class _Matcher:
    """Finds which of the student's cells is a version of which of the instructor's, surest signs first."""

    def __init__(self, mine: NotebookNode, fresh: NotebookNode) -> None:
        self.mine: list[NotebookNode] = mine.cells
        self.fresh: list[NotebookNode] = fresh.cells
        self.had = _ids_at_generation(mine)
        self.has_ids = any(map(_has_generated_id, self.mine))
        self.exercises = exercises_of(mine)
        self.fresh_texts = [cell.source for cell in self.fresh]

    def match(self) -> dict[int, int]:
        partners: dict[int, int] = {}
        for score in (self._same_id, self._same_text, self._same_exercise, self._alike):
            free = set(range(len(self.fresh))) - set(partners.values())
            candidates = []
            for index in set(range(len(self.mine))) - partners.keys():
                candidates += [(-score(index, self.fresh[place]), index, place) for place in free]
            for negative_score, index, place in sorted(candidates):
                if negative_score and index not in partners and place in free:
                    partners[index] = place
                    free.remove(place)
        return partners

    def _same_id(self, index: int, new: NotebookNode) -> float:
        return bool(self.mine[index].get("id") == new.id)

    def _same_text(self, index: int, new: NotebookNode) -> float:
        """A cell that was cut and pasted. A line that the lab repeats may as well be the student's own."""
        cell = self.mine[index]
        if (cell.cell_type, cell.source) != (new.cell_type, new.source):
            return 0
        return not self.has_ids or self.fresh_texts.count(new.source) == 1

    def _same_exercise(self, index: int, new: NotebookNode) -> float:
        cell, exercise = self.mine[index], new.metadata.get("exercise")
        if not exercise or exercise != self.exercises[index] or cell.cell_type != new.cell_type:
            return 0
        likeness = _likeness(cell, new)
        if _has_generated_id(cell):
            return 1 + likeness
        return likeness if likeness >= ALIKE_IN_AN_EXERCISE else 0

    def _alike(self, index: int, new: NotebookNode) -> float:
        cell = self.mine[index]
        if self.has_ids and (not _has_generated_id(cell) or new.id in self.had):
            return 0
        if cell.cell_type != new.cell_type or self.exercises[index] != new.metadata.get("exercise"):
            return 0
        likeness = _likeness(cell, new)
        return likeness if likeness >= ALIKE else 0


def exercises_of(notebook: NotebookNode) -> list[str | None]:
    """For each cell, the exercise that it stands in. That lasts until the lab's next prose."""
    has_ids = any(map(_has_generated_id, notebook.cells))
    current, found = None, []
    for cell in notebook.cells:
        marked = cell.metadata.get("exercise")
        named = (CHECK_CALL.search if cell.cell_type == "code" else EXERCISE_HEADING.match)(cell.source)
        own = marked if isinstance(marked, str) else named[1] if named else None
        if cell.cell_type == "markdown" and (own or _has_generated_id(cell) or not has_ids):
            current = own
        found.append(own or current)
    return found


def _likeness(one: NotebookNode, other: NotebookNode) -> float:
    words = [re.findall(r"\w+", cell.source[: 20 * WORDS_COMPARED])[:WORDS_COMPARED] for cell in (one, other)]
    return SequenceMatcher(None, words[0], words[1], autojunk=False).ratio()


def _ids_at_generation(notebook: NotebookNode) -> set[str]:
    return set(str(notebook.metadata.get("workshop", {}).get("cell_ids", "")).split())


def _has_generated_id(cell: NotebookNode) -> bool:
    return bool(GENERATED_ID.fullmatch(str(cell.get("id"))))


def _is_as_generated(cell: NotebookNode) -> bool:
    """Whether the text is still the one that gave the cell its id. The solutions add one argument to it."""
    texts = {cell.source, re.sub(r"(\bstart_lab\(\d+), strict=True\)", r"\1)", cell.source)}
    ids = {cell_id(text, repeat) for text in texts for repeat in range(1, MOST_REPEATS + 1)}
    return cell.get("id") in ids and not cell.get("attachments")
