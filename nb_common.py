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
import builtins
import inspect
import re
import symtable
import sys
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypeVar

from nbformat import NotebookNode

from lib.classroom.notebooks import (
    INDEX,
    LabEntry,
    NotANotebook,
    cell_id,
    check_arguments,
    file_digest,
    is_behind,
    keep_outputs,
    new_cell,
    new_notebook,
    parse,
    serialize_index,
    state_of,
    write,
    write_index,
)
from lib.workspace import PACKAGE

MARKERS = {"prose": 1, "exercise": 2, "diagram": 2, "cell": 0, "needs": 1, "second_part": 0}
TEXT_MARKERS = ("prose", "exercise", "diagram")
SHORT_EDITION = "FIRST_PARTS_ONLY"
ALWAYS_DEFINED = {*dir(builtins), "display", "get_ipython"}
INNER_SCOPES = (
    ast.FunctionDef
    | ast.AsyncFunctionDef
    | ast.ClassDef
    | ast.Lambda
    | ast.ListComp
    | ast.SetComp
    | ast.DictComp
    | ast.GeneratorExp
)
# About what a slide holds, with room for an output.
LINES_ON_A_SLIDE = 14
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
    """A cell that shows `<name>.svg`, from `config/diagrams/` or the shipped ones, before anything is run."""


def exercise(exercise_id: str, markdown: str) -> None:
    """Like `prose`. The code from here to the next prose is that exercise's."""


def needs(exercise_id: str) -> None:
    """Like `cell`. What follows relies on that exercise, though it uses none of its names."""


def second_part() -> None:
    """The rest of the lab is its second part, where a student may begin after running the first cell."""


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
    part: int = 1
    line: int = 0
    needs: str | None = None


@dataclass(frozen=True)
class Lab:
    name: str
    cells: list[Cell]

    @property
    def number(self) -> int | None:
        """The number that its first code cell gives to `start_lab`."""
        code = [cell.starter for cell in self.cells if cell.kind == "code"]
        found = re.search(r"\bstart_lab\((\d+)\)", code[0]) if code else None
        return int(found[1]) if found else None

    @property
    def entry(self) -> LabEntry:
        exercises = {cell.exercise_id: cell.part for cell in self.cells if cell.exercise_id}
        return LabEntry(self.name, self.number, exercises)


@dataclass(frozen=True)
class Branch:
    """One arm of `if starter(): ... elif wrong(...): ... else: ...`."""

    body: list[ast.stmt]
    lines: range
    words: str = ""


def read_labs(path: Path) -> list[Lab]:
    """Cut the source into labs and cells."""
    text = path.read_text(encoding="utf-8-sig")
    try:
        module = ast.parse(text)
    except SyntaxError as error:
        raise SourceError(error.lineno or 1, error.msg) from None
    source = Source(text.split("\n"), path.parent)
    last_part = 1 if _is_short_edition(module) else 2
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
            labs[name] = Lab(name, [cell for cell in source.cells(function) if cell.part <= last_part])
    return list(labs.values())


def _is_short_edition(module: ast.Module) -> bool:
    for statement in module.body:
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == SHORT_EDITION:
            if not isinstance(statement.value, ast.Constant) or not isinstance(statement.value.value, bool):
                raise SourceError(statement.lineno, f"{SHORT_EDITION} is True or False")
            return statement.value.value
    return False


@dataclass(frozen=True)
class Source:
    """Cuts cells out of the text itself, so that comments and layout survive. Lines count from 1."""

    lines: list[str]
    folder: Path

    def cells(self, lab: ast.AsyncFunctionDef) -> Iterator[Cell]:
        statements = lab.body[1:] if ast.get_docstring(lab) else lab.body
        if not statements or _marker(statements[0]) not in TEXT_MARKERS:
            raise SourceError(lab.lineno, "a lab begins with prose()")
        starts = [index for index, statement in enumerate(statements) if _marker(statement)]
        exercise_id, part = None, 1
        for start, stop in zip(starts, [*starts[1:], len(statements)], strict=True):
            marker, *code = statements[start:stop]
            assert isinstance(marker, ast.Expr)
            name = _callee(marker.value)
            texts = _texts(marker.value, MARKERS[name])
            if name == "second_part":
                exercise_id, part = None, 2
            elif name in TEXT_MARKERS:
                exercise_id = texts[0] if name == "exercise" else None
                text = self._image(marker.lineno, *texts) if name == "diagram" else texts[-1]
                text = inspect.cleandoc(text).rstrip()
                for section in _sections(text) if name == "prose" else [text]:
                    yield Cell("markdown", section, section, exercise_id, part=part, line=marker.lineno)
            last = statements[stop].lineno - 1 if stop < len(statements) else self._block_end(lab)
            code_cell = self._code(code, range(_end(marker) + 1, last + 1), marker.col_offset, exercise_id)
            if code_cell.starter or code_cell.solution:
                line = code[0].lineno if code else marker.lineno
                yield replace(code_cell, part=part, line=line, needs=texts[0] if name == "needs" else None)

    def _image(self, line: int, name: str, description: str) -> str:
        """Embed a diagram as a data URL. JupyterLab shows no SVG attachment, and a link can break."""
        own = self.folder / "config" / "diagrams" / f"{name}.svg"
        for picture in (own, PACKAGE / "classroom" / "diagrams" / own.name):
            if picture.is_file():
                data = base64.b64encode(picture.read_text(encoding="utf-8").encode()).decode()
                return f"![{' '.join(description.split())}](data:image/svg+xml;base64,{data})"
        raise SourceError(line, f"there is no diagram {own}")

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


def _sections(markdown: str) -> list[str]:
    """Cut prose before each heading, so that the heading opens a slide. A comment in a code block is none."""
    first, *rest = re.split(r"\n\n(?=#+ )", markdown)
    sections = [first]
    for piece in rest:
        if sections[-1].count("```") % 2:
            sections[-1] += f"\n\n{piece}"
        else:
            sections.append(piece)
    return sections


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


def verify(source: Path) -> None:
    """Refuse labs that would not work: an exercise with no check, or a cell that needs one that is gone."""
    checks = _ids_of_checks(source.parent)
    numbers: set[int] = set()
    exercises: set[str] = set()
    for lab in read_labs(source):
        if lab.number in numbers or (lab.number is None and lab.entry.exercises):
            raise SourceError(
                lab.cells[0].line, "this lab's first code cell must call start_lab(n), with an n of its own"
            )
        if lab.number is not None:
            numbers.add(lab.number)
        earlier = _earlier_cells(source.parent / "notebooks" / "solutions" / f"{lab.name}.ipynb")
        _verify_exercises(lab, checks, exercises)
        _verify_names(lab, earlier, solved=True)
        _verify_names(lab, earlier, solved=False)


def _ids_of_checks(folder: Path) -> set[str]:
    """Read the ids out of the checks' text: importing them would load every SDK."""
    files = [*(PACKAGE / "classroom" / "checks").glob("*.py"), *(folder / "config" / "checks").glob("*.py")]
    text = "\n".join(file.read_text(encoding="utf-8-sig") for file in files)
    return set(re.findall(r"""\bExercise\(\s*(?:id\s*=\s*)?["']([^"']+)""", text))


def _verify_exercises(lab: Lab, checks: set[str], seen: set[str]) -> None:
    for each in lab.cells:
        if each.needs and each.needs not in seen:
            raise SourceError(
                each.line, f"{_describe(lab.cells, each)} needs Exercise {each.needs}, which is not above it"
            )
        if each.kind == "code" or not each.exercise_id:
            continue
        name = each.exercise_id
        if name in seen:
            raise SourceError(each.line, f"there are two exercises {name}")
        seen.add(name)
        if name not in checks:
            raise SourceError(
                each.line, f'no file in config/checks/ has the check Exercise("{name}", ...) in its EXERCISES'
            )
        code = [other.starter for other in lab.cells if other.kind == "code" and other.exercise_id == name]
        if check_arguments("\n".join(code), name) is None:
            raise SourceError(each.line, f'Exercise {name} must end with await lab.check("{name}", ...)')


def _verify_names(lab: Lab, earlier: list[Cell], *, solved: bool) -> None:
    """Each name that a cell reads must come from above. In the second part, that is its own and the first."""
    code = [each for each in lab.cells if each.kind == "code"]
    for part in (1, 2):
        defined = set(ALWAYS_DEFINED)
        for each in code:
            if each.part != part and each is not code[0]:
                continue
            reads, writes = _names(each.solution if solved else each.starter, each.line)
            missing = sorted(reads - defined)
            if missing:
                problem = f"{_describe(lab.cells, each)} needs `{missing[0]}`"
                raise SourceError(each.line, f"{problem}, {_origin(missing[0], each, lab.cells, earlier)}")
            defined |= writes


def _origin(name: str, reader: Cell, cells: list[Cell], earlier: list[Cell]) -> str:
    """Say where a missing name is defined now, or was in the notebook as it was last generated."""

    def defines(each: Cell) -> bool:
        return each.kind == "code" and name in _names(each.solution, each.line)[1]

    same_part = [each for each in cells if each.part == reader.part and each is not reader]
    for each in filter(defines, same_part):
        if each.line < reader.line:
            return f"which only the solution of {_describe(cells, each)} defines"
        return f"which {_describe(cells, each)} defines further down, on line {each.line}. Move it up"
    for each in filter(defines, earlier):
        if all(each.solution != kept.solution for kept in cells):
            line = _import_of(name, each)
            remedy = f"Add `{line}` to this cell" if line else "Put that back, or cut this cell too"
            return f"which came from {_describe(earlier, each)}. {remedy}"
    if reader.part == 2:
        return "and the second part must define its own names: a student may begin there"
    return "which no cell above it defines"


def _import_of(name: str, code: Cell) -> str | None:
    """The line that imports this name alone, if the cell imports it."""
    for statement in ast.parse(code.solution).body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            statement.names = [each for each in statement.names if (each.asname or each.name) == name]
            if statement.names:
                return ast.unparse(statement)
    return None


def _earlier_cells(solutions: Path) -> list[Cell]:
    try:
        cells = parse(solutions.read_bytes()).cells
    except (OSError, NotANotebook):
        return []
    readable = [each for each in cells if each.cell_type == "markdown" or _is_python(each.source)]
    return [Cell(each.cell_type, each.source, each.source) for each in readable]


def _is_python(code: str) -> bool:
    try:
        _names(code, 0)
    except SourceError:
        return False
    return True


def _describe(cells: list[Cell], target: Cell) -> str:
    """Name a cell by its first line after the imports, and the heading above it."""
    heading = ""
    for each in cells:
        if each is target:
            break
        if each.kind == "markdown":
            heading = [heading, *re.findall(r"^#+ (.+)", each.starter, re.MULTILINE)][-1]
    lines = [line for line in target.solution.splitlines() if line.strip()] or [""]
    first_line = next((line for line in lines if not line.startswith(("from ", "import "))), lines[0])
    return f"the cell `{first_line:.60}` under “{heading}”"


def _names(code: str, line: int) -> tuple[set[str], set[str]]:
    """The names that a cell reads from other cells, and those that it defines."""
    try:
        module = ast.parse(code)
        # As the body of a function, `await` is allowed and the cell's own names are its locals.
        body = textwrap.indent(ast.unparse(module) or "pass", " ")
        scope = symtable.symtable(f"async def cell():\n{body}", "cell", "exec").get_children()[-1]
    except SyntaxError as error:
        raise SourceError(line, error.msg) from None
    own = [symbol for symbol in scope.get_symbols() if symbol.is_local()]
    variables = {each.get_name() for each in own if not each.is_imported() and not each.is_namespace()}
    reads, assigned = _globals_in(scope), set()
    uses = list(_in_order_of_use(module))
    variables &= {use.id for use in uses if isinstance(use.ctx, ast.Store)}
    for use in uses:
        if isinstance(use.ctx, ast.Store):
            assigned.add(use.id)
        elif use.id in variables - assigned:
            reads.add(use.id)
    return reads, {symbol.get_name() for symbol in own}


def _globals_in(scope: symtable.SymbolTable) -> set[str]:
    symbols = [each for each in scope.get_symbols() if each.is_global() and not each.is_declared_global()]
    return {symbol.get_name() for symbol in symbols}.union(*map(_globals_in, scope.get_children()))


def _in_order_of_use(node: ast.AST) -> Iterator[ast.Name]:
    """A cell's own uses of names, without those inside functions. In `x = x + 1` the read comes first."""
    if isinstance(node, ast.Name):
        yield node
    elif not isinstance(node, INNER_SCOPES):
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            yield ast.Name(node.target.id, ast.Load())
        for child in reversed(children) if isinstance(node, ast.Assign | ast.AnnAssign) else children:
            yield from _in_order_of_use(child)


def build(lab: Lab, *, solved: bool) -> NotebookNode:
    """Build one edition of a lab. Both editions have the same cell ids."""
    seen: Counter[str] = Counter()
    cells: list[NotebookNode] = []
    for each in lab.cells:
        seen[each.starter] += 1
        text = each.solution if solved else each.starter
        made = new_cell(each.kind, text, cell_id(each.starter, seen[each.starter]))
        made.metadata.slideshow = {"slide_type": _slide_type(made, cells[-1] if cells else None)}
        if each.exercise_id:
            made.metadata.exercise = each.exercise_id
        cells.append(made)
    return new_notebook(cells)


def _slide_type(current: NotebookNode, previous: NotebookNode | None) -> str:
    """A heading opens a slide. Code stays with the prose that introduces it, if both fit."""
    if previous is None or (current.cell_type == "markdown" and current.source.startswith("#")):
        return "slide"
    is_introduced = current.cell_type == "code" and previous.cell_type == "markdown"
    lines = len(f"{previous.source}\n{current.source}".splitlines())
    fits = lines <= LINES_ON_A_SLIDE and not previous.source.startswith("![")
    return "-" if is_introduced and fits else "subslide"


def editions(source: Path) -> dict[Path, NotebookNode]:
    """Every notebook that `source` describes, by its path."""
    folder = source.parent / "notebooks"
    notebooks = {}
    for lab in read_labs(source):
        notebooks[folder / f"{lab.name}.ipynb"] = build(lab, solved=False)
        notebooks[folder / "solutions" / f"{lab.name}.ipynb"] = build(lab, solved=True)
    return notebooks


def refresh(source: Path, *, check: bool = False) -> bool:
    """Bring the notebooks up to date, or with `check` only look. Say whether all of them are."""
    current = [_refresh_notebook(source, path, fresh, check) for path, fresh in editions(source).items()]
    return _refresh_index(source, check) and all(current)


def _refresh_notebook(source: Path, path: Path, fresh: NotebookNode, check: bool) -> bool:
    name = path.relative_to(source.parent).as_posix()
    state = state_of(path, fresh)
    if state == "current":
        print(f"{name} is up to date.")
        return True
    if state not in ("missing", "outdated"):
        print(f"{name} is {state}, so it is kept. For a fresh one, rename it and run {source.name}.")
        if state == "edited" and path.parent.name != "solutions" and is_behind(path, fresh):
            print("  There is new material for it. `workshop update` brings that in and keeps your answers.")
        return False
    if check:
        print(f"{name} is {state}. Run: python {source.name}")
        return False
    copy = keep_outputs(path) if state == "outdated" else None
    if copy:
        print(f"{name} had been run. Its outputs are kept in {copy}.")
    write(path, fresh)
    print(f"{name} is written.")
    return True


def _refresh_index(source: Path, check: bool) -> bool:
    index, labs = source.parent / INDEX, [lab.entry for lab in read_labs(source)]
    if index.is_file() and file_digest(index.read_bytes()) == file_digest(serialize_index(labs)):
        return True
    if check:
        print(f"{INDEX.as_posix()} is outdated. Run: python {source.name}")
        return False
    for line in write_index(source.parent, labs):
        print(line)
    return True


def write_all(source: Path, folder: Path) -> None:
    """Write the notebooks and their list under another folder, whatever the source's own folder holds."""
    for path, fresh in editions(source).items():
        write(folder / path.relative_to(source.parent), fresh)
    write_index(folder, [lab.entry for lab in read_labs(source)])


def main(source_file: str) -> None:
    """The command line of the file that holds the labs."""
    parser = argparse.ArgumentParser(
        description="Write the labs' notebooks. An edited one is never replaced."
    )
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if one is out of date")
    parser.add_argument("--into", type=Path, help=argparse.SUPPRESS)  # For `init`, `pack` and `update`.
    options = parser.parse_args()
    source = Path(source_file).resolve()
    try:
        verify(source)
        if options.into:
            write_all(source, options.into)
        elif not refresh(source, check=options.check) and options.check:
            sys.exit(1)
    except SourceError as error:
        sys.exit(f"{source.name}, {error}")
    except OSError as error:
        sys.exit(f"Cannot use {error.filename}: {error.strerror}.")
