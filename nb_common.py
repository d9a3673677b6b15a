"""Turns the labs in `generate_notebooks.py` into notebooks, in a student and a solutions edition.

A lab is an `async def` that is read and never called, so that ruff and mypy check every cell:

    @notebook("Lab1_Example")
    async def lab1() -> None:
        prose("# Lab 1")
        lab = start_lab(1)

        exercise("1.1", "Double a number.")

        def double(number: int) -> int:
            if starter():
                return 0  # Your code here.
            elif wrong("gave 9"):
                return number**2
            else:
                return number * 2

        await lab.check("1.1", double)
"""

import argparse
import ast
import base64
import inspect
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Literal, TypeVar

from nbformat import NotebookNode

from lib.classroom.notebooks import cell_id, keep_outputs, new_cell, new_notebook, state_of, write

MARKERS = {"prose": 1, "exercise": 2, "diagram": 2, "cell": 0}
LINTER_COMMENT = re.compile(r"  # (?:type: ignore|noqa)\b.*$")

Function = TypeVar("Function")


def notebook(name: str) -> Callable[[Function], Function]:
    """Marks the function that becomes `notebooks/<name>.ipynb`."""
    return lambda function: function


def prose(markdown: str) -> None:
    """A Markdown cell. The code after it is a new cell."""


def cell() -> None:
    """The code after it is a new cell."""


def diagram(name: str, description: str) -> None:
    """A cell that shows `lib/classroom/diagrams/<name>.svg` before anything is run."""


def exercise(exercise_id: str, markdown: str) -> None:
    """Like `prose`. The code from here to the next prose is that exercise's."""


def starter() -> bool:
    """Opens the branch that students get. The `else` branch is the solution."""
    return False


def wrong(words: str) -> bool:
    """Opens a plausible wrong answer, which the check must refuse in a message with these words."""
    return False


class SourceError(Exception):
    """The labs' source breaks a rule of the format."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


@dataclass(frozen=True)
class Cell:
    kind: Literal["markdown", "code"]
    starter: str
    solution: str
    exercise_id: str | None = None
    wrong_answers: tuple[tuple[str, str], ...] = ()
    """Each is the words that the check must say, and the cell's code."""


@dataclass(frozen=True)
class Lab:
    name: str
    cells: list[Cell]


@dataclass(frozen=True)
class Branch:
    """One arm of `if starter(): ... elif wrong(...): ... else: ...`."""

    body: list[ast.stmt]
    lines: range
    words: str = ""


def read_labs(path: Path) -> list[Lab]:
    text = path.read_text(encoding="utf-8-sig")
    try:
        module = ast.parse(text)
    except SyntaxError as error:
        raise SourceError(error.lineno or 1, error.msg) from None
    source = Source(text.split("\n"))
    labs: dict[str, Lab] = {}
    for function in module.body:
        for decorator in getattr(function, "decorator_list", []):
            if _callee(decorator) != "notebook":
                continue
            (name,) = _texts(decorator, 1)
            if name in labs or not re.fullmatch(r"[\w-]+", name):
                raise SourceError(
                    decorator.lineno, "give each notebook its own name, of letters, digits and _"
                )
            if not isinstance(function, ast.AsyncFunctionDef):
                raise SourceError(function.lineno, "a lab is an `async def`")
            labs[name] = Lab(name, list(source.cells(function)))
    return list(labs.values())


@dataclass(frozen=True)
class Source:
    """Cuts cells out of the text itself, so that comments and layout survive. Lines count from 1."""

    lines: list[str]

    def cells(self, lab: ast.AsyncFunctionDef) -> Iterator[Cell]:
        statements = lab.body[1:] if ast.get_docstring(lab) else lab.body
        if not statements or _marker(statements[0]) in (None, "cell"):
            raise SourceError(lab.lineno, "a lab begins with prose()")
        starts = [index for index, statement in enumerate(statements) if _marker(statement)]
        exercise_id = None
        for start, stop in zip(starts, [*starts[1:], len(statements)], strict=True):
            marker, *code = statements[start:stop]
            assert isinstance(marker, ast.Expr)
            name = _callee(marker.value)
            texts = _texts(marker.value, MARKERS[name])
            if name != "cell":
                exercise_id = texts[0] if name == "exercise" else None
                markdown = _image(marker.lineno, *texts) if name == "diagram" else inspect.cleandoc(texts[-1])
                yield Cell("markdown", markdown.rstrip(), markdown.rstrip())
            last = statements[stop].lineno - 1 if stop < len(statements) else self._block_end(lab)
            code_cell = self._code(code, range(_end(marker) + 1, last + 1), marker.col_offset, exercise_id)
            if code_cell.starter or code_cell.solution:
                yield code_cell

    def _code(self, code: list[ast.stmt], lines: range, indent: int, exercise_id: str | None) -> Cell:
        blocks = {block: self._branches(block) for block in _exercise_blocks(code)}
        _refuse_strays(code, blocks)
        if blocks and not exercise_id:
            raise SourceError(next(iter(blocks)).lineno, "starter() belongs after an exercise(...) marker")

        def render(chosen: dict[ast.If, Branch]) -> str:
            cut = dict.fromkeys(lines, indent)
            for block, branch in chosen.items():
                for line in range(block.lineno, self._block_end(block) + 1):
                    del cut[line]
                written = [line for line in branch.lines if self.lines[line - 1].strip()]
                deeper = branch.body[0].col_offset - block.col_offset
                cut |= dict.fromkeys(range(written[0], written[-1] + 1), indent + deeper)
            return self._dedented(cut, code)

        solved = {block: branches[-1] for block, branches in blocks.items()}
        wrong_answers = tuple(
            (branch.words, render(solved | {block: branch}))
            for block, branches in blocks.items()
            for branch in branches[1:-1]
        )
        unsolved = {block: branches[0] for block, branches in blocks.items()}
        # In the solutions a failed check raises.
        solution = re.sub(r"\bstart_lab\((\d+)\)", r"start_lab(\1, strict=True)", render(solved))
        return Cell("code", render(unsolved), solution, exercise_id, wrong_answers)

    def _branches(self, block: ast.If) -> list[Branch]:
        """The starter, the wrong answers and the solution, in that order."""
        arms = [block]
        rest = block.orelse
        while rest and isinstance(rest[0], ast.If) and _callee(rest[0].test) == "wrong":
            arms.append(rest[0])
            rest = rest[0].orelse
        between = range(_end(arms[-1].body[-1]) + 1, rest[0].lineno if rest else 0)
        else_line = next((n for n in between if self.lines[n - 1].lstrip().startswith("else:")), None)
        if not else_line or any(arm.body[0].lineno == _end(arm.test) for arm in arms):
            raise SourceError(block.lineno, "write `if starter():`, any `elif wrong(...):`, then `else:`")
        stops = [*(arm.lineno for arm in arms[1:]), else_line]
        branches = [
            Branch(arm.body, range(_end(arm.test) + 1, stop), *_texts(arm.test, 0 if arm is block else 1))
            for arm, stop in zip(arms, stops, strict=True)
        ]
        return [*branches, Branch(rest, range(else_line + 1, self._block_end(block) + 1))]

    def _block_end(self, block: ast.stmt) -> int:
        """The last line of a block, counting the comments that trail inside it."""
        last = _end(block)
        for number, line in enumerate(self.lines[last:], last + 1):
            if line[: block.col_offset + 1].strip():
                break
            if line.strip():
                last = number
        return last

    def _dedented(self, cut: dict[int, int], code: list[ast.stmt]) -> str:
        """The lines in `cut`, each without that many leading spaces."""
        in_strings: set[int] = set()
        for inside in _string_continuations(code):
            in_strings.update(inside)
            # A string that is indented with the code moves with it. Any other is kept to the letter.
            if any(self.lines[n - 1][: cut.get(n, 0)].strip() for n in inside):
                cut |= {n: 0 for n in inside if n in cut}
        kept = []
        for number, width in sorted(cut.items()):
            line = self.lines[number - 1]
            line = line[:width].lstrip() + line[width:]
            kept.append(line if number in in_strings else LINTER_COMMENT.sub("", line))
        return "\n".join(kept).strip("\n")


def _end(node: ast.stmt | ast.expr) -> int:
    return node.end_lineno or node.lineno


def _nodes(code: list[ast.stmt]) -> Iterator[ast.AST]:
    return (node for statement in code for node in ast.walk(statement))


def _callee(node: ast.AST) -> str:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else ""


def _marker(statement: ast.stmt) -> str | None:
    name = _callee(statement.value) if isinstance(statement, ast.Expr) else ""
    return name if name in MARKERS else None


def _texts(call: ast.expr, count: int) -> list[str]:
    """The arguments of a marker."""
    assert isinstance(call, ast.Call)
    texts = [arg.value for arg in call.args if isinstance(arg, ast.Constant) and isinstance(arg.value, str)]
    if call.keywords or not len(texts) == len(call.args) == count:
        raise SourceError(call.lineno, f"{_callee(call)}() takes {count} plain string(s), and no f-string")
    return texts


def _exercise_blocks(code: list[ast.stmt]) -> list[ast.If]:
    blocks = [node for node in _nodes(code) if isinstance(node, ast.If) and _callee(node.test) == "starter"]
    return sorted(blocks, key=lambda block: block.lineno)


def _refuse_strays(code: list[ast.stmt], blocks: dict[ast.If, list[Branch]]) -> None:
    """Refuse a marker that is left inside a cell: it would be an unknown name in the notebook."""
    headers = {branch.lines.start - 1 for branches in blocks.values() for branch in branches}
    bodies = [statement for branches in blocks.values() for branch in branches for statement in branch.body]
    inside_branches = set(_nodes(bodies))
    for node in _nodes(code):
        if not isinstance(node, ast.Call) or _callee(node) not in (*MARKERS, "starter", "wrong"):
            continue
        if node in inside_branches or _end(node) not in headers:
            raise SourceError(node.lineno, f"{_callee(node)}() cannot stand here")


def _string_continuations(code: list[ast.stmt]) -> Iterator[range]:
    """For each string of several lines, those after its first."""
    for node in _nodes(code):
        if isinstance(node, ast.Constant | ast.JoinedStr) and _end(node) > node.lineno:
            yield range(node.lineno + 1, _end(node) + 1)


def _image(line: int, name: str, description: str) -> str:
    """Embed a diagram as a data URL. JupyterLab shows no SVG attachment, and a linked file can be lost."""
    picture = files("lib") / "classroom" / "diagrams" / f"{name}.svg"
    if not picture.is_file():
        raise SourceError(line, f"there is no diagram {picture}")
    data = base64.b64encode(picture.read_text(encoding="utf-8").encode()).decode()
    return f"![{' '.join(description.split())}](data:image/svg+xml;base64,{data})"


def build(lab: Lab, *, solved: bool) -> NotebookNode:
    """Build one edition of a lab. Both editions have the same cell ids."""
    seen: Counter[str] = Counter()
    cells = []
    for each in lab.cells:
        seen[each.starter] += 1
        text = each.solution if solved else each.starter
        cells.append(new_cell(each.kind, text, cell_id(each.starter, seen[each.starter])))
    return new_notebook(cells)


def editions(source: Path) -> dict[Path, NotebookNode]:
    """Every notebook that `source` describes, by its path."""
    folder = source.parent / "notebooks"
    return {
        place / f"{lab.name}.ipynb": build(lab, solved=solved)
        for lab in read_labs(source)
        for place, solved in ((folder, False), (folder / "solutions", True))
    }


def refresh(source: Path, *, check: bool = False) -> bool:
    """Bring the notebooks up to date, or with `check` only look. Say whether all of them are."""
    all_current = True
    for path, fresh in editions(source).items():
        name = path.relative_to(source.parent).as_posix()
        state = state_of(path, fresh)
        if state == "current":
            print(f"{name} is up to date.")
        elif state not in ("missing", "outdated"):
            print(f"{name} is {state}, so it is kept. For a fresh one, rename it and run {source.name}.")
            all_current = False
        elif check:
            print(f"{name} is {state}. Run: python {source.name}")
            all_current = False
        else:
            if state == "outdated" and (copy := keep_outputs(path)):
                print(f"{name} had been run. Its outputs are kept in {copy}.")
            write(path, fresh)
            print(f"{name} is written.")
    return all_current


def main(source_file: str) -> None:
    """The command line of the file that holds the labs."""
    parser = argparse.ArgumentParser(
        description="Write the labs' notebooks. An edited one is never replaced."
    )
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if one is out of date")
    check = parser.parse_args().check
    source = Path(source_file).resolve()
    try:
        all_current = refresh(source, check=check)
    except SourceError as error:
        sys.exit(f"{source.name}, {error}")
    except OSError as error:
        sys.exit(f"Cannot use {error.filename}: {error.strerror}.")
    sys.exit(1 if check and not all_current else 0)
