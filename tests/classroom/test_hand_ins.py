import io
import unicodedata
import zipfile

import pytest

from lib.classroom.hand_ins import find_students
from lib.classroom.notebooks import serialize
from nb_common import Cell, Lab, build


def lab(number, answer=""):
    code = f'await lab.check("{number}.1", {answer})'
    return build(Lab("Lab", [Cell("code", code, code, f"{number}.1")]), solved=False)


LABS = {"Lab1_MCP_Server": lab(1), "Lab2_Skills": lab(2)}
ONE, TWO = map(serialize, LABS.values())


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def students_in(folder, files, place=""):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return find_students(folder / place, LABS)


def labs_by_student(students):
    return {each.name: sorted(hand_in.lab[:4] for hand_in in each.hand_ins) for each in students}


@pytest.mark.parametrize(
    "files",
    [
        {"An Lê/Lab1_MCP_Server.ipynb": ONE, "An Lê/notebooks/whatever.IPYNB": TWO},
        {"An Lê_Lab1_MCP_Server.ipynb": ONE, "Lab2_Skills - an_lê (1).ipynb": TWO},
        {"An Lê_Lab1_MCP.ipynb": ONE, "An LêLab2.ipynb": TWO},
        {"An Lê lab 1 final.ipynb": ONE, "Copy of Lab2 Skills-An Lê-Copy1.ipynb.txt": TWO},
        {unicodedata.normalize("NFD", "An Lê/a.ipynb"): ONE, "lab2_An Lê.ipynb": TWO},
        {"An Lê.zip": zipped({"x/Lab1.ipynb": ONE, "x/Lab2.ipynb": TWO, "__MACOSX/x/._Lab1.ipynb": b"0"})},
        {
            "An Lê_4711_assignsubmission_file/work.zip": zipped(
                {"a.ipynb": ONE, "../b.ipynb": TWO, "c.ipynb": TWO}
            )
        },
        {"An Lê/Lab2.ipynb": ONE, "An Lê/Lab1.ipynb": b"\xef\xbb\xbf" + TWO.replace(b"\n", b"\r\n")},
        {
            "An Lê/notebooks/1.ipynb": ONE,
            "An Lê/notebooks/2.ipynb": TWO,
            "An Lê/notebooks/2 again.ipynb": TWO,
            "An Lê/notebooks/solutions/1.ipynb": serialize(lab(1, "solved")),
            "An Lê/notebooks/.ipynb_checkpoints/1.ipynb": serialize(lab(1, "older")),
            "An Lê/notebooks/earlier/1.ipynb": serialize(lab(1, "oldest")),
        },
    ],
)
def test_one_students_two_labs_are_found_however_they_came(tmp_path, files):
    (student,) = students_in(tmp_path, files)
    assert labs_by_student([student]) == {"An Lê": ["Lab1", "Lab2"]} and student.remarks == []


@pytest.mark.parametrize("place", ["", "class.zip"])
@pytest.mark.parametrize("wrapper", ["", "week 1/"])
def test_a_zip_may_hold_the_whole_class(tmp_path, place, wrapper):
    files = {"an/Lab1.ipynb": ONE, "binh_Lab2.ipynb": TWO, "chi.zip": zipped({"Lab1.ipynb": ONE})}
    archive = zipped({wrapper + name: data for name, data in files.items()})
    students = students_in(tmp_path, {"class.zip": archive}, place)
    assert labs_by_student(students) == {"an": ["Lab1"], "binh": ["Lab2"], "chi": ["Lab1"]}


def test_two_students_of_one_name_stay_two(tmp_path):
    files = {
        "lean_1001_555_Lab1.ipynb": ONE,
        "lean_1001_556_Lab2.ipynb": TWO,
        "lean_LATE_1002_557_a.ipynb": ONE,
    }
    assert labs_by_student(students_in(tmp_path, files)) == {
        "lean_1001": ["Lab1", "Lab2"],
        "lean_1002": ["Lab1"],
    }


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.ipynb", ONE[:100], "damaged"),
        ("a.ipynb", b"", "damaged"),
        ("a.ipynb", b"[" * 100_000, "damaged"),
        ("a.ipynb", ONE.replace(b'"metadata": {', b'"metadata": 1, "x": {', 1), "damaged"),
        ("a.ipynb", serialize(lab(7)), "no exercise of these labs"),
        ("a.zip", zipped({"a.ipynb": ONE})[:-30], "ZIP is damaged"),
        ("a.zip", zipped({"a.pdf": b""}), "holds no notebook"),
        ("a.pdf", b"%PDF", "No notebook was found"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_graded_is_said_and_costs_nothing_else(tmp_path, name, content, words):
    an, binh = students_in(tmp_path, {f"an/{name}": content, "binh/a.ipynb": ONE})
    assert words in an.remarks[0] and (len(an.hand_ins), len(binh.hand_ins)) == (0, 1)


def test_a_link_to_the_solutions_is_no_hand_in(tmp_path):
    (tmp_path / "solved.ipynb").write_bytes(ONE)
    (tmp_path / "class" / "an").mkdir(parents=True)
    (tmp_path / "class" / "an" / "a.ipynb").symlink_to(tmp_path / "solved.ipynb")
    (an,) = find_students(tmp_path / "class", LABS)
    assert an.hand_ins == [] and "is a link" in an.remarks[0]


@pytest.mark.parametrize("name", ["An_Lab1.html", "lab 2 - An.PDF", "An_Lab1.py", "An.rar", "An.tar.gz"])
def test_a_student_who_hands_in_another_format_is_listed_with_a_remark(tmp_path, name):
    an, binh = students_in(tmp_path, {name: b"x", "Binh_Lab1.ipynb": ONE, "grades.html": b"x"})
    assert (an.name, an.hand_ins, binh.remarks) == ("An", [], [])
    assert an.remarks == [f"{name} could not be graded: it is neither a notebook (.ipynb) nor a ZIP."]
