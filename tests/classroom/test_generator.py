import json
import shutil
import sys
import textwrap

import nbformat
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nb_common
from lib.classroom.notebooks import LabEntry, labs_in
from lib.workspace import MARKER, Workspace
from nb_common import SourceError, read_labs, refresh, verify
from tests.support.commands import run

HEAD = """from nb_common import *


@notebook("Lab")
async def lab() -> None:
    prose("# Chào")
"""
FOOT = '\n\nif __name__ == "__main__":\n    main(__file__)\n'
EXERCISE = """
    lab = start_lab(1)
    exercise("1.1", "Double it.")
    if starter():
        # Change this.
        FACTOR = 0
        # And nothing else.
    else:
        FACTOR = 2  # type: ignore[assignment]

    def double(number):
        if starter():
            raise NotImplementedError
        elif wrong(
            "gave 9"
        ):
            return number**2
        else:  # The solution.
            if number:
                return number * FACTOR
            return 0

    cell()
    await lab.check("1.1", double)
    prose("The end.")
    lab.progress()
"""


def source_in(folder, body):
    path = folder / "generate_notebooks.py"
    path.write_text(HEAD + textwrap.indent(textwrap.dedent(body), "    ") + FOOT, encoding="utf-8")
    return path


def cells_of(folder, body):
    return read_labs(source_in(folder, body))[0].cells[1:]


@pytest.fixture
def source(tmp_path):
    path = source_in(tmp_path, EXERCISE)
    refresh(path)
    return path


@pytest.fixture
def student(source):
    return source.parent / "notebooks" / "Lab.ipynb"


def resave(path, change):
    notebook = nbformat.read(path, as_version=4)
    change(notebook)
    nbformat.write(notebook, path)


def test_each_edition_gets_its_own_branch(tmp_path):
    start, _, code, check, _, end = cells_of(tmp_path, EXERCISE)
    assert code.starter == (
        "# Change this.\nFACTOR = 0\n# And nothing else.\n\n"
        "def double(number):\n    raise NotImplementedError"
    )
    assert code.solution == (
        "FACTOR = 2\n\ndef double(number):\n    if number:\n        return number * FACTOR\n    return 0"
    )
    assert code.wrong_answers == (("gave 9", "FACTOR = 2\n\ndef double(number):\n    return number**2"),)
    assert [cell.exercise_id for cell in (start, code, check, end)] == [None, "1.1", "1.1", None]
    assert (start.starter, start.solution) == ("lab = start_lab(1)", "lab = start_lab(1, strict=True)")


def test_comments_and_blank_lines_survive(tmp_path):
    code = "# Before.\nx = 1  # Beside.\n\nx\n# After."
    assert [cell.starter for cell in cells_of(tmp_path, f"{code}\ncell()\n{code}")] == [code, code]


def test_string_indented_with_the_code_moves_with_it(tmp_path):
    code = 'text = f"""a\n  {b}  # noqa\n\ncell()\n"""'
    assert cells_of(tmp_path, code)[0].starter == code


def test_string_that_reaches_further_left_is_kept_to_the_letter(tmp_path):
    path = tmp_path / "labs.py"
    path.write_text(HEAD + '    text = """\na:\n    b\n"""\n', encoding="utf-8")
    assert read_labs(path)[0].cells[1].starter == 'text = """\na:\n    b\n"""'


@given(st.lists(st.text(st.characters(exclude_categories=["Cs"])), min_size=1, max_size=4))
def test_any_text_in_code_keeps_its_value(tmp_path_factory, texts):
    folder = tmp_path_factory.mktemp("texts")
    cells = cells_of(folder, "\ncell()\n".join(repr(text) for text in texts))
    assert [cell.starter for cell in cells] == [repr(text) for text in texts]


def test_diagram_is_inside_the_notebook(tmp_path):
    (picture,) = cells_of(tmp_path, 'diagram("lab1", "A login")')
    assert picture.starter.startswith("![A login](data:image/svg+xml;base64,")


@pytest.mark.parametrize(
    ("body", "line", "words"),
    [
        ("x = (", 7, "never closed"),
        ('prose(f"{x}")', 7, "no f-string"),
        ('exercise("1.1")', 7, "takes 2"),
        ('for x in y:\n    prose("a")', 8, "cannot stand here"),
        ("if starter():\n    a\nelse:\n    b", 7, "after an exercise"),
        ('exercise("1", "")\nif starter():\n    a', 8, "then `else:`"),
        ('exercise("1", "")\nif starter():\n    a\nelif b:\n    c\nelse:\n    d', 8, "then `else:`"),
        ('exercise("1", "")\nif starter():\n    a\nelse: b', 8, "then `else:`"),
        ('exercise("1", "")\nif wrong("x"):\n    a', 8, "cannot stand here"),
        (
            'exercise("1", "")\nif starter():\n    a\nelse:\n  if starter():\n    b\n  else:\n    c',
            11,
            "cannot stand here",
        ),
        ('diagram("absent", "x")', 7, "no diagram"),
    ],
)
def test_fault_in_the_source_names_its_line(tmp_path, body, line, words):
    with pytest.raises(SourceError, match=f"^line {line}: .*{words}"):
        cells_of(tmp_path, body)


def test_notebook_is_what_nbformat_would_write(student):
    notebook = nbformat.read(student, as_version=4)
    nbformat.validate(notebook)
    assert student.read_bytes() == f"{nbformat.writes(notebook)}\n".encode()
    assert notebook.metadata.kernelspec.name == "extensible-agents"


def test_source_saved_on_windows_gives_the_same_bytes(source, student):
    first = student.read_bytes()
    student.unlink()
    source.write_bytes(b"\xef\xbb\xbf" + source.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
    refresh(source)
    assert student.read_bytes() == first


def test_ids_are_unique_shared_by_the_editions_and_outlive_other_edits(tmp_path):
    def ids(body):
        editions = nb_common.editions(source_in(tmp_path, body)).values()
        return [[cell["id"] for cell in edition["cells"]] for edition in editions]

    student, solutions = ids(EXERCISE + "    cell()\n    lab.progress()")
    assert student == solutions and len(set(student)) == len(student)
    assert set(student) < set(ids('    prose("New.")' + EXERCISE + "    cell()\n    lab.progress()")[0])


def run_and_save(notebook):
    notebook.cells[1].update(execution_count=1, outputs=[nbformat.v4.new_output("stream", text="hello")])
    notebook.cells.append(nbformat.v4.new_code_cell())
    notebook.metadata.language_info.version = "3.11"


def test_notebook_that_was_only_run_keeps_its_outputs(source, student):
    resave(student, run_and_save)
    before = student.read_bytes()
    assert refresh(source, check=True) and refresh(source)
    assert student.read_bytes() == before


def test_outputs_are_kept_when_a_notebook_that_was_run_is_replaced(source, student):
    resave(student, run_and_save)
    before = nbformat.read(student, 4)
    source_in(source.parent, "newer = 1")
    assert refresh(source)
    (copy,) = student.parent.glob("**/earlier/*")
    assert nbformat.read(copy, 4) == before != nbformat.read(student, 4)


def test_notebook_that_was_only_run_follows_the_source(source, student):
    resave(student, run_and_save)
    source_in(source.parent, "newer = 1")
    before = student.read_bytes()
    assert not refresh(source, check=True)
    assert student.read_bytes() == before
    assert refresh(source)
    assert "newer = 1" in student.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "edit",
    [
        lambda notebook: notebook.cells[1].update(source="mine = 1"),
        lambda notebook: notebook.cells.append(nbformat.v4.new_markdown_cell("My note.")),
        lambda notebook: notebook.cells.pop(),
        lambda notebook: notebook.cells.reverse(),
        lambda notebook: notebook.metadata.pop("workshop"),
        lambda notebook: notebook.metadata.workshop.update(format_version=2),
    ],
)
def test_edited_notebook_is_kept_and_the_way_to_a_fresh_one_is_said(source, student, edit, capsys):
    resave(student, edit)
    before = student.read_bytes()
    source_in(source.parent, "newer = 1")
    assert not refresh(source)
    assert student.read_bytes() == before
    assert "kept. For a fresh one, rename it" in capsys.readouterr().out
    assert "newer" in (student.parent / "solutions" / "Lab.ipynb").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "damage", [b"", b'{"cells": [', b"[]", b"\xff\xfe", json.dumps({"cells": [1]}).encode()]
)
def test_damaged_notebook_is_kept(source, student, damage, capsys):
    student.write_bytes(damage)
    assert not refresh(source)
    assert student.read_bytes() == damage
    assert "is damaged" in capsys.readouterr().out


def test_command_works_from_anywhere_and_check_fails_until_it_has_run(tmp_path):
    source = source_in(tmp_path, 'diagram("lab1", "A login")')
    shutil.copy(Workspace.shipped().root / "nb_common.py", tmp_path)
    codes = [run(sys.executable, source, *flags).returncode for flags in (["--check"], [], ["--check"])]
    assert codes == [1, 0, 0]
    source_in(tmp_path, "prose(1)")
    assert run(sys.executable, source).stderr.startswith("generate_notebooks.py, line 7: prose()")


TWO_PARTS = """
    from lib.classroom.lab import start_lab

    lab = start_lab(1)
    exercise("1.1", "### Exercise 1.1: Ask")
    price = 1
    await lab.check("1.1", price)
    prose("## Later")
    print(price)
    second_part()
    exercise("1.2", "### Exercise 1.2: Build")
    await lab.check("1.2")
"""
FIRST_EXERCISE = TWO_PARTS[TWO_PARTS.index('    exercise("1.1"') : TWO_PARTS.index('    prose("## Later')]


def test_the_shipped_labs_keep_the_rules():
    verify(Workspace.shipped().root / MARKER)


def test_the_source_alone_decides_the_exercises_and_their_parts(tmp_path):
    source = source_in(tmp_path, TWO_PARTS)
    verify(source)
    refresh(source)
    assert labs_in(tmp_path) == [LabEntry("Lab", 1, {"1.1": 1, "1.2": 2})]
    source.write_text(f"FIRST_PARTS_ONLY = True\n{source.read_text(encoding='utf-8')}", encoding="utf-8")
    assert not refresh(source, check=True) and refresh(source)
    assert labs_in(tmp_path) == [LabEntry("Lab", 1, {"1.1": 1})]
    assert "Exercise 1.2" not in (tmp_path / "notebooks" / "Lab.ipynb").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (
            FIRST_EXERCISE,
            "",
            r"`print\(price\)` under “Later” needs `price`, which came from .*Exercise 1\.1",
        ),
        ("    lab = start", "    print(price)\n    lab = start", r"Exercise 1\.1: Ask” defines further down"),
        ("print(price)", "total = total + 1", "needs `total`, which no cell above"),
        ("print(price)", "total += 1", "needs `total`"),
        ("print(price)", "if total:\n        total = 0", "needs `total`"),
        ("print(price)", "def f(x: Kind): ...", "needs `Kind`"),
        ("print(price)", "[lambda: each + fee for each in ()]", "needs `fee`"),
        ("price = 1", "if starter():\n        pass\n    else:\n        price = 1", "needs `price`"),
        ('check("1.2")', 'check("1.2", price)', "second part must define its own"),
        ("print(price)", 'needs("1.3")\n    print(1)', r"`print\(1\)` under “Later” needs Exercise 1\.3"),
        ('"1.2"', '"1.1"', r"two exercises 1\.1"),
        ('"1.2"', '"1.99"', r"config/checks/ has the check Exercise\("),
        ('await lab.check("1.2")', "pass", r"must end with await lab\.check"),
        ("start_lab(1)", "start_lab", r"must call start_lab\(n\)"),
    ],
)
def test_a_lab_that_would_not_work_is_refused(tmp_path, old, new, words):
    refresh(source_in(tmp_path, TWO_PARTS))
    with pytest.raises(SourceError, match=words):
        verify(source_in(tmp_path, TWO_PARTS.replace(old, new)))


def test_a_heading_inside_prose_opens_a_slide_and_a_comment_does_not(tmp_path):
    first, second = "Notice this.", "## Next\n\n```python\nx = 1\n\n# A comment\n```"
    text = f"{first}\n\n{second}"
    refresh(source_in(tmp_path, f"prose({text!r})"))
    cells = nbformat.read(tmp_path / "notebooks" / "Lab.ipynb", 4).cells[-2:]
    slides = [(cell.source, cell.metadata.slideshow.slide_type) for cell in cells]
    assert slides == [(first, "subslide"), (second, "slide")]


def test_cutting_a_cell_whose_import_is_needed_gives_the_line_to_add(tmp_path):
    text = TWO_PARTS.replace("price = 1", "from math import e, pi as price")
    refresh(source_in(tmp_path, text))
    with pytest.raises(SourceError, match="Add `from math import pi as price` to this cell"):
        verify(source_in(tmp_path, TWO_PARTS.replace(FIRST_EXERCISE, "")))


@pytest.mark.parametrize(
    "code",
    [
        "def a(): return b()\ndef b(): return [x for x in ()]",
        "try:\n    pass\nexcept OSError as error:\n    display(error)",
        "for x in ():\n    x = x + 1",
        "import json\njson = json.dumps(1)",
        "async with open('a') as f:\n    await f",
    ],
)
def test_names_that_a_cell_defines_itself_are_not_missed(tmp_path, code):
    verify(source_in(tmp_path, code))


def test_a_removed_lab_takes_its_notebooks_along_unless_someone_typed_in_them(source, student):
    resave(student, lambda notebook: notebook.cells[1].update(source="mine = 1"))
    source.write_text(source.read_text(encoding="utf-8").replace('"Lab"', '"Other"'), encoding="utf-8")
    refresh(source)
    assert student.exists() and not (student.parent / "solutions" / student.name).exists()
    assert [lab.name for lab in labs_in(source.parent)] == ["Other"]


def test_each_slide_holds_one_idea(tmp_path):
    long = "\n".join(["x = 1"] * 20)
    body = f'x = 1\ncell()\nx = 2\nprose("More.")\n{long}\nprose("## Next")'
    (student, _) = nb_common.editions(source_in(tmp_path, body)).values()
    kinds = [cell.metadata.slideshow.slide_type for cell in student.cells]
    assert kinds == ["slide", "-", "subslide", "subslide", "subslide", "slide"]
