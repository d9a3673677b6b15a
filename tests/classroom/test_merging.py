import copy
import uuid

import nbformat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lib.classroom.merging import NEW_VERSION, merge
from lib.classroom.notebooks import new_cell
from nb_common import Cell, Lab, build

PROSE = Cell("markdown", "# Lab", "# Lab")
GIVEN = Cell("code", "session = stack.login(user, password)", "")
TASK = Cell("markdown", "### Exercise 1.1: Double", "", "1.1")
STARTER = Cell("code", 'def double(n):\n    ...\n\nawait lab.check("1.1", double)', "", "1.1")
END = Cell("code", "lab.progress()", "")
ANSWER = STARTER.starter.replace("...", "return 2 * n")


def edition(*cells):
    return build(Lab("Lab", list(cells)), solved=False)


def changed(cell, more):
    return Cell(cell.kind, f"{cell.starter}\n{more}", "", cell.exercise_id)


def own(text, kind="code"):
    return new_cell(kind, text, str(uuid.uuid4()))


def texts(notebook):
    return [cell.source for cell in notebook.cells]


@pytest.fixture
def mine():
    notebook = edition(PROSE, GIVEN, TASK, STARTER, END)
    notebook.cells[3].update(source=ANSWER, outputs=[nbformat.v4.new_output("stream", text="Solved")])
    return notebook


def test_new_material_arrives_around_the_students_cells(mine):
    mine.cells.insert(2, own("My note", "markdown"))
    mine.cells.append(own("lab.progress()"))
    more = Cell("markdown", "### Exercise 1.2: More", "", "1.2")
    merged = merge(mine, edition(PROSE, changed(GIVEN, "# Fixed."), TASK, STARTER, END, more, END))
    assert texts(merged.notebook) == [
        *("# Lab", f"{GIVEN.starter}\n# Fixed.", "My note", TASK.starter, ANSWER),
        *(END.starter, END.starter, more.starter, END.starter),
    ]
    assert merged.notebook.cells[4].outputs[0].text == "Solved"
    assert (merged.added, merged.changed, merged.new_exercises, merged.both_changed) == (2, 1, ["1.2"], [])


@pytest.mark.parametrize("editor", ["keeps ids", "drops ids and metadata", "has the answer in a new cell"])
def test_when_both_changed_a_cell_the_new_one_is_shown_once_and_cannot_run(mine, editor):
    if editor == "drops ids and metadata":
        mine.metadata.clear()
        for cell in mine.cells:
            cell.metadata.clear()
            del cell["id"]
    elif editor == "has the answer in a new cell":
        mine.cells[3] = own(ANSWER)
    fresh = edition(PROSE, GIVEN, TASK, changed(STARTER, "# ``` Fixed."), END)
    merged = merge(mine, fresh)
    answer, note = merged.notebook.cells[3:5]
    assert (answer.source, note.cell_type, merged.both_changed) == (ANSWER, "markdown", ["Exercise 1.1"])
    assert note.source == f"{NEW_VERSION}\n\n````python\n{fresh.cells[3].source}\n````"
    assert len(merged.notebook.cells) == 6
    assert texts(merge(merged.notebook, fresh).notebook) == texts(merged.notebook)


def test_a_cut_exercise_goes_unless_it_was_answered(mine):
    fresh = edition(PROSE, GIVEN, END)
    assert texts(merge(edition(PROSE, GIVEN, TASK, STARTER, END), fresh).notebook) == texts(fresh)
    assert texts(merge(mine, fresh).notebook) == ["# Lab", GIVEN.starter, ANSWER, END.starter]


def test_an_answer_and_its_notes_move_with_their_exercise(mine):
    mine.cells.insert(4, own("double(4)"))
    merged = merge(mine, edition(PROSE, TASK, STARTER, GIVEN, END))
    assert texts(merged.notebook) == ["# Lab", TASK.starter, ANSWER, "double(4)", GIVEN.starter, END.starter]


def test_a_cell_that_the_student_deleted_stays_away(mine):
    del mine.cells[1]
    merged = merge(mine, edition(changed(PROSE, "New."), GIVEN, TASK, STARTER, END))
    assert GIVEN.starter not in texts(merged.notebook)


def test_a_picture_pasted_into_prose_counts_as_the_students(mine):
    mine.cells[0].attachments = {"a.png": {"image/png": "AAAA"}}
    assert merge(mine, edition(GIVEN, TASK, STARTER, END)).notebook.cells[0] == mine.cells[0]


POOL = [PROSE, GIVEN, TASK, STARTER, END]
POOL += [changed(cell, more) for cell in POOL for more in ("# Fixed.", "# Fixed again.")]
editions = st.lists(st.sampled_from(POOL), min_size=1, max_size=9).map(lambda cells: edition(*cells))
ACTIONS = ["edit", "add", "copy", "copy with id", "delete", "move", "retype", "drop id"]
work = st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 30), st.text(max_size=8)), max_size=8)


def do(notebook, action, position, text):
    cells = notebook.cells
    at = position % len(cells)
    typed = f"\n{text} TYPED {uuid.uuid4()}"
    if action == "edit":
        cells[at].source += typed
    elif action == "add":
        cells.insert(at, own(typed, ["code", "markdown"][position % 2]))
    elif action.startswith("copy"):
        cells.insert(at, copy.deepcopy(cells[at]))
        cells[at].source += typed
        if action == "copy":
            cells[at].id = str(uuid.uuid4())
    elif action == "delete" and len(cells) > 1:
        del cells[at]
    elif action == "move":
        cells.append(cells.pop(at))
    elif action == "retype":
        cells[at] = new_cell("markdown", cells[at].source + typed, cells[at].get("id", "none"))
    elif action == "drop id":
        cells[at].pop("id", None)


def typed_in(notebook):
    return sorted((cell.cell_type, cell.source) for cell in notebook.cells if "TYPED" in cell.source)


@settings(max_examples=150)
@given(editions, st.lists(st.tuples(work, editions), min_size=1, max_size=3))
def test_no_text_of_the_students_is_ever_lost_or_doubled(notebook, rounds):
    for actions, fresh in rounds:
        for action in actions:
            do(notebook, *action)
        merged = merge(notebook, fresh).notebook
        assert typed_in(merged) == typed_in(notebook)
        had = notebook.metadata.workshop.cell_ids.split()
        for cell in fresh.cells:
            assert cell.id in had or any(cell.source in text for text in texts(merged))
        nbformat.validate(merged)
        notebook = merged


@given(editions, editions)
def test_a_notebook_that_nobody_typed_in_becomes_the_new_edition(old, fresh):
    assert merge(old, fresh).notebook.cells == fresh.cells
