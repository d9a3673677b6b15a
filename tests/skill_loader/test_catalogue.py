import shutil

import pytest

from lib.skill_loader import SCRIPT_MODULES, ScriptError, SkillError, write_skill


async def main(tools, request):
    greeting = await tools.read_file("references/greeting.md")
    return f"{greeting.strip()} {await tools.shout(text=request)}"


async def shout(text):
    return text.upper()


@pytest.fixture
def notes(tmp_path):
    files = {"references/greeting.md": "Xin chào", "scripts/greet.py": main}
    return write_skill(tmp_path, "notes", "Takes\nnotes.", "The steps.", scopes="a:read b:read", files=files)


async def test_each_stage_gives_only_its_own_text(catalogue, granted, notes):
    granted |= notes.scopes
    assert catalogue.prompt().endswith("\n- notes: Takes notes.")
    assert "The steps" not in catalogue.prompt()
    assert catalogue.activate("notes") == (
        '<skill_content name="notes">\nThe steps.\n\n'
        "<skill_files>references/greeting.md, scripts/greet.py</skill_files>\n</skill_content>"
    )
    assert catalogue.read("notes", "references/greeting.md") == "Xin chào\n"
    assert await catalogue.run("notes", "scripts/greet.py", "mai", {"shout": shout}) == "Xin chào MAI"


async def test_a_skill_needs_all_its_scopes_and_when_hidden_looks_absent(catalogue, granted, notes):
    async def refusals():
        with pytest.raises(SkillError) as activating:
            catalogue.activate("notes")
        with pytest.raises(SkillError) as reading:
            catalogue.read("notes", "references/greeting.md")
        with pytest.raises(SkillError) as running:
            await catalogue.run("notes", "scripts/greet.py")
        return [catalogue.prompt(), *(str(error.value) for error in (activating, reading, running))]

    granted |= notes.scopes
    assert catalogue.names() == ["notes"]
    granted.remove("b:read")
    assert catalogue.names() == []
    hidden = await refusals()
    shutil.rmtree(notes.folder)
    assert hidden == await refusals()
    assert hidden[0] == ""


def test_the_catalogue_cuts_an_overlong_description(catalogue, tmp_path):
    write_skill(tmp_path, "long", "x" * 5000, "Body")
    assert catalogue.prompt().endswith("- long: " + "x" * 1024)


@pytest.mark.parametrize(
    ("code", "output"),
    [
        ("def main():\n    print('plain')\nif __name__ == '__main__':\n    main()", "plain"),
        ("async def main(tools, request):\n    print('printed')", "printed"),
        ("def main(tools, request):\n    return request", "asked"),
        ("pass", "The script ran and printed nothing."),
    ],
)
async def test_a_script_answers_by_printing_or_from_its_main(catalogue, tmp_path, code, output):
    write_skill(tmp_path, "notes", "x", "Body", files={"run.py": code})
    assert await catalogue.run("notes", "run.py", "asked") == output


@pytest.mark.parametrize(
    ("path", "code", "cause"),
    [
        ("run.sh", "echo hi", "not a Python script"),
        ("run.py", "\nx = 1\n1 / 0", r"at line 2\. ZeroDivisionError"),
        ("run.py", "def broken(:", "SyntaxError"),
        ("run.py", "open('SKILL.md').read()", "PermissionError"),
        ("run.py", "async def main(tools, request):\n    await tools.other()", "Its tools are: read_file"),
        ("run.py", "async def main(tools, request):\n    await tools.read_file('../x')", "leads outside"),
    ],
)
async def test_a_script_that_cannot_run_says_why(catalogue, tmp_path, path, code, cause):
    write_skill(tmp_path, "notes", "x", "Body", files={path: code})
    with pytest.raises(SkillError, match=cause):
        await catalogue.run("notes", path)


@pytest.mark.parametrize(
    ("name", "description", "files", "cause"),
    [
        ("../up", "x", {}, "no name for a skill"),
        ("My Skill", "x", {}, "no name for a skill"),
        ("notes", " ", {}, "needs a description"),
        ("notes", "x", {"fine.md": "", "../up.md": ""}, "leads outside"),
        ("notes", "x", {"run.py": shout}, "async def main"),
    ],
)
def test_a_skill_that_cannot_be_written_leaves_nothing_behind(tmp_path, name, description, files, cause):
    with pytest.raises(SkillError, match=cause):
        write_skill(tmp_path, name, description, "Body", files=files)
    assert list(tmp_path.iterdir()) == []


TYPED = """
from typing import Annotated, Literal
def main(tools, items: list[int], unit: Literal["kg", "g"] = "kg", top=3,
         *, note: Annotated[str | None, "Why."] = None):
    return [items, unit, top, note]
"""


@pytest.mark.parametrize(
    ("arguments", "output"),
    [
        ({"items": [1]}, "[[1], 'kg', 3, None]"),
        ({"items": [], "unit": "g", "top": 1, "note": "x"}, "[[], 'g', 1, 'x']"),
        ({"items": [1], "top": None}, "[[1], 'kg', 3, None]"),
    ],
)
async def test_a_script_gets_its_arguments_by_name_and_keeps_its_defaults(
    catalogue, tmp_path, arguments, output
):
    write_skill(tmp_path, "notes", "x", "Body", files={"run.py": TYPED})
    assert await catalogue.run("notes", "run.py", arguments) == output


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "items: Field required"),
        ({"items": ["1"]}, "items: .* integer"),
        ({"items": [1], "unit": "lb"}, "unit: .* 'kg' or 'g'"),
        ({"items": [1], "colour": "red"}, "colour: Extra.* Its arguments are: items, note, top, unit"),
    ],
)
async def test_arguments_that_do_not_fit_are_refused(catalogue, tmp_path, arguments, cause):
    write_skill(tmp_path, "notes", "x", "Body", files={"run.py": TYPED})
    with pytest.raises(ScriptError, match=cause):
        await catalogue.run("notes", "run.py", arguments)


@pytest.mark.parametrize(
    ("code", "line", "cause"),
    [
        ("def main(tools):\n    import numpy", 2, "A script may import: asyncio, "),
        ("x = 1\n\ndef broken(:", 3, "SyntaxError"),
        ("def main(tools, name):\n    pass", 1, "Rename the parameter `name`"),
    ],
)
async def test_a_failure_gives_its_line_and_a_cause_of_one_line(catalogue, tmp_path, code, line, cause):
    write_skill(tmp_path, "notes", "x", "Body", files={"run.py": code})
    with pytest.raises(ScriptError, match=cause) as failure:
        await catalogue.run("notes", "run.py")
    assert failure.value.line == line and "\n" not in failure.value.cause


async def test_a_scripts_own_refusal_is_its_sentence_and_a_slip_is_a_failure(catalogue, tmp_path):
    code = (
        "def main(tools, text):\n    if not text:\n        raise ValueError('Name a month.')\n    int(text)"
    )
    write_skill(tmp_path, "notes", "x", "Body", files={"run.py": code})
    for text, message in {
        "": r"^Name a month\.$",
        "x": "^run.py of notes failed at line 4. ValueError",
    }.items():
        with pytest.raises(ScriptError, match=message):
            await catalogue.run("notes", "run.py", text)


async def test_every_module_that_is_promised_can_be_imported(catalogue, tmp_path):
    code = "".join(f"import {module}\n" for module in SCRIPT_MODULES) + "print('all')"
    write_skill(tmp_path, "notes", "x", "Body", files={"run.py": code})
    assert await catalogue.run("notes", "run.py") == "all"


def test_activation_names_100_files_and_the_others_can_be_read(catalogue, tmp_path):
    write_skill(tmp_path, "notes", "x", "Body", files={f"{number:03}.md": "text" for number in range(101)})
    assert "099.md</skill_files>" in catalogue.activate("notes")
    assert catalogue.read("notes", "100.md") == "text\n"
