import os
import shutil
from functools import partial

import pytest

from lib.skill_loader import SkillError, SkillLibrary, granted_scopes, write_skill
from lib.skill_loader import library as library_module
from lib.stack import ANALYTICS, INVENTORY


def descriptions(library):
    return {skill.name: skill.description for skill in library.skills()}


def test_a_broken_skill_is_skipped_by_name_and_the_others_load(library, tmp_path, save):
    write_skill(tmp_path, "good", "Fine", "Body")
    save("---\nname: renamed\ndescription: Fine\n---", "odd")
    save("---\nname: broken\n---", "broken")
    save("---\nname: hidden\ndescription: x\n---", ".git")
    (tmp_path / "no-skill").mkdir()
    (tmp_path / "README.md").touch()
    assert list(descriptions(library)) == ["good", "renamed"]
    skipped, warned = map(str, library.problems)
    assert skipped.startswith(f"Skipped: {tmp_path / 'broken' / 'SKILL.md'}: it has no description")
    assert warned.startswith(f"Warning: {tmp_path / 'odd' / 'SKILL.md'}")


def test_a_dangling_link_is_reported(library, tmp_path, link):
    (tmp_path / "gone").mkdir()
    link(tmp_path / "gone" / "SKILL.md", "nowhere.md")
    assert "no such file" in library.problems[0].message


def test_a_new_edited_or_deleted_skill_counts_at_once(library, tmp_path):
    for description in ("one", "two", "six"):
        skill = write_skill(tmp_path, "notes", description, "Body")
        assert descriptions(library) == {"notes": description}
    shutil.rmtree(skill.folder)
    assert library.skills() == []


def test_an_edit_is_seen_where_file_times_are_too_coarse_to_show_it(library, tmp_path, monkeypatch):
    folder = write_skill(tmp_path, "notes", "one", "Body").folder
    stamp = library_module._stamp(str(folder))
    monkeypatch.setattr(library_module, "_stamp", lambda _: stamp)
    monkeypatch.setattr(library_module, "SETTLING_SECONDS", 600)
    library.skills()
    write_skill(tmp_path, "notes", "two", "Body")
    assert descriptions(library) == {"notes": "two"}


def test_of_200_skills_only_the_edited_one_is_parsed_again(library, tmp_path):
    for number in range(200):
        os.utime(write_skill(tmp_path, f"s{number}", "one", "Body").folder / "SKILL.md", (1e9, 1e9))
    before = library.skills()
    write_skill(tmp_path, "s7", "two", "Body")
    parsed = [new for old, new in zip(before, library.skills(), strict=True) if new is not old]
    assert [(skill.name, skill.description) for skill in parsed] == [("s7", "two")]


def test_a_folder_added_later_wins_a_name_and_adding_it_twice_changes_nothing(library, tmp_path):
    write_skill(tmp_path, "notes", "shipped", "Body")
    write_skill(tmp_path / "mine", "notes", "mine", "Body")
    library.add_folder(tmp_path / "mine")
    library.add_folder(tmp_path / "mine")
    assert descriptions(library) == {"notes": "mine"}
    assert library.problems == []


def test_two_skills_of_one_name_in_one_folder_are_reported(library, tmp_path, save):
    write_skill(tmp_path, "notes", "first", "Body")
    save("---\nname: notes\ndescription: copy\n---", "notes-copy")
    assert any("same name" in problem.message and problem.skipped for problem in library.problems)


def test_a_scope_may_be_of_any_server_or_of_a_named_one(stack, library, tmp_path):
    needs = {"any": "stock:write", "named": f"{INVENTORY}/products:read", "other": f"{ANALYTICS}/stock:write"}
    for name, scope in needs.items():
        write_skill(tmp_path, name, "x", "Body", scopes=scope)
    for user_id, seen in {"admin_thiem": ["any", "named"], "analyst_duc": []}.items():
        assert library.catalogue(partial(granted_scopes, stack.grants, user_id)).names() == seen


def test_a_scope_that_no_server_uses_is_reported_until_one_does(tmp_path, sandbox):
    servers = {"shop": {"orders:read"}}
    library = SkillLibrary(tmp_path, sandbox, lambda: servers)
    write_skill(tmp_path, "notes", "x", "Body", scopes="shop/orders:read tickets:read")
    (problem,) = library.problems
    assert "no server uses the scope tickets:read," in problem.message and not problem.skipped
    servers["desk"] = {"tickets:read"}
    assert library.problems == []


def test_adding_the_wrong_folder_says_which_to_add(library, tmp_path):
    with pytest.raises(SkillError, match="not a folder"):
        library.add_folder(tmp_path / "absent")
    with pytest.raises(SkillError, match="folder that holds it"):
        library.add_folder(write_skill(tmp_path, "notes", "x", "Body").folder)


def test_a_workshop_without_a_skills_folder_has_no_skills(tmp_path, sandbox):
    assert SkillLibrary(tmp_path / "absent", sandbox).skills() == []


def test_folders_past_the_limit_are_reported(library, tmp_path, monkeypatch):
    monkeypatch.setattr(library_module, "MAX_FOLDERS", 1)
    for name in "ab":
        write_skill(tmp_path, name, "x", "Body")
    assert list(descriptions(library)) == ["a"]
    assert "only its first 1 folders" in library.problems[0].message


def test_a_lower_case_skill_file_is_found(library, tmp_path):
    folder = write_skill(tmp_path, "notes", "one", "Body").folder
    (folder / "SKILL.md").rename(folder / "skill.md")
    assert descriptions(library) == {"notes": "one"}
