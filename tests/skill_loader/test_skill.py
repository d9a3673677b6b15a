import tempfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lib.skill_loader import SkillError, load_skill, write_skill

CLEAN = (
    "---\nname: notes\ndescription: Ghi chú ở Đà Nẵng\nmetadata:\n  scopes: a:read b:read\n---\n"
    "\n# Go\n\n---\nOn\n"
)
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


def with_fields(fields):
    return f"---\nname: notes\n{fields}\n---\nBody"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        "\n\n" + CLEAN + "\n\n",
        CLEAN.replace("---\n", "---  \n", 2),
        CLEAN.replace("name:", "Name:").replace("metadata:", "Metadata:").replace("scopes:", "SCOPES:"),
        CLEAN.replace("a:read b:read", "[a:read, b:read]"),
        CLEAN.replace("a:read b:read", "a:read, b:read"),
        CLEAN.replace("a:read b:read", "\n    - a:read\n    - b:read"),
        CLEAN.replace("  scopes: ", "\u00a0\u00a0scopes:\u00a0"),
        CLEAN.replace("chú", "chu\u0301"),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_files_skill(save, text):
    skill = load_skill(save(text))
    assert (skill.name, skill.description, skill.body) == ("notes", "Ghi chú ở Đà Nẵng", "# Go\n\n---\nOn")
    assert (skill.scopes, skill.warnings) == ({"a:read", "b:read"}, ())


@pytest.mark.parametrize(
    ("fields", "description"),
    [
        ("description: >-\n  One\n  two", "One two"),
        ("description: |\n  One: a\n  ---\n  two", "One: a\n---\ntwo"),
        ('description: "Say \\"hi\\": now"', 'Say "hi": now'),
        ("description: 'It''s: fine'", "It's: fine"),
        ('description: Use when: the user\'s "notes" matter', 'Use when: the user\'s "notes" matter'),
        ("description: Use it\n  when: asked\nlicense: MIT", "Use it when: asked"),
        ("description:\n  Use when: asked", "Use when: asked"),
        (
            "description:\n  Takes notes.\n  Use when: asked, or: told\nlicense: MIT",
            "Takes notes. Use when: asked, or: told",
        ),
        (
            "Description: \n  Does: this\n  Use when: asked\nmetadata:\n  version: 1",
            "Does: this Use when: asked",
        ),
        ("description: Before --- after", "Before --- after"),
        ("description: yes", "yes"),
        ("description: Fine\nargument-hint: [file] [format]", "Fine"),
        ("description: Fine\nmetadata:\n  scope: implementation\n  version: 1.0", "Fine"),
        ("description: Fine\nmetadata:\nallowed-tools: Bash(git:*) Read", "Fine"),
    ],
)
def test_frontmatter_loads_as_people_publish_it(save, fields, description):
    skill = load_skill(save(with_fields(fields)))
    assert (skill.description, skill.scopes, skill.warnings) == (description, set(), ())


def test_repairing_a_colon_keeps_the_scopes(save):
    assert load_skill(save(CLEAN.replace("Ghi chú", "Use when: asked"))).scopes == {"a:read", "b:read"}


@pytest.mark.parametrize(
    ("fields", "name", "warning"),
    [
        ("name: other\ndescription: x", "other", "unlike its folder"),
        ("name: My Notes\ndescription: x", "My Notes", "lower-case"),
        (f"name: {'n' * 65}\ndescription: x", "n" * 65, "at most 64"),
        ("description: x", "notes", "no name"),
        (f"name: notes\ndescription: {'x' * 1025}", "notes", "over 1024"),
    ],
)
def test_a_cosmetic_fault_loads_with_a_warning(save, fields, name, warning):
    skill = load_skill(save(f"---\n{fields}\n---\nBody"))
    assert skill.name == name
    assert any(warning in text and "SKILL.md" in text for text in skill.warnings)


FAULTS = {
    "must start with YAML": ["# Only Markdown", "", "---\nname: notes\ndescription: never closed"],
    "must hold fields": ["---\n- a list\n---", "---\n---"],
    "no description": [with_fields(""), with_fields("description: ''")],
    "must be text": [with_fields("description: [a, b]")],
    "not valid YAML": [with_fields('description: "open'), with_fields("description: x\0")],
    "at line 4": [with_fields("description: x\n metadata:\n   scopes: a:read")],
    "alias": [with_fields("description: x\n" + BOMB)],
    "nested more than": [with_fields("description: x\ndeep: " + "[" * 5000 + "]" * 5000)],
    "frontmatter is over": [with_fields("description: " + "x" * 20_000)],
    "over 256,000 bytes": [CLEAN + "x" * 300_000],
    "not UTF-8": [CLEAN.encode("utf-16")],
    "given twice": [with_fields("description: x\nmetadata:\n  scopes: a:read\nmetadata:\n  author: me")],
    "Write `scopes": [
        with_fields("description: x\nmetadata:\nscopes: a:read"),
        with_fields("description: x\nmetadata:\n  scopes:a:read"),
        with_fields("description: x\nmetadata: scopes: a:read"),
        with_fields("description: x\nmetadata:\n  scope: a:read"),
        with_fields("description: x\nmetadata:\n  required_scopes: [a:read]"),
        with_fields("description: x\nmetdata:\n  scopes: a:read"),
        with_fields("description: x\nmetadata:\n  needs:\n    scopes: a:read"),
    ],
}


@pytest.mark.parametrize("cause", FAULTS)
def test_any_other_fault_is_refused_naming_file_and_cause(save, cause):
    for content in FAULTS[cause]:
        folder = save(content)
        with pytest.raises(SkillError, match=cause) as refusal:
            load_skill(folder)
        assert str(folder / "SKILL.md") in str(refusal.value)


def test_a_yaml_tag_builds_no_object(save):
    assert load_skill(save(with_fields("description: !!python/name:os.getcwd x"))).description == "x"


def test_no_path_or_symlink_leaves_the_folder(save, tmp_path, link):
    folder, private = save(CLEAN), tmp_path / "notes-private.txt"
    for file in (private, folder / ".env", folder / "real.md"):
        file.write_text(file.name, encoding="utf-8")
    for name, target in {"out.md": private, "up": tmp_path, "in.md": "real.md", "env.md": ".env"}.items():
        link(folder / name, target)
    link(folder / "loop", "loop")
    skill = load_skill(folder)
    assert skill.read("in.md") == skill.read(".\\real.md") == "real.md"
    assert skill.files() == ["in.md", "real.md"]
    outside = [f"../{private.name}", f"..\\{private.name}", str(private), "out.md", f"up/{private.name}"]
    for path in [*outside, ".env", "env.md", "loop", "", "a\0b", "x" * 5000, "\ud800"]:
        with pytest.raises(SkillError, match=r"Its files: in\.md, real\.md"):
            skill.read(path)


def test_a_skill_file_that_links_outside_is_refused_and_a_linked_folder_loads(save, tmp_path, link):
    real = save(CLEAN)
    (tmp_path / "other").mkdir()
    link(tmp_path / "other" / "SKILL.md", real / "SKILL.md")
    with pytest.raises(SkillError, match="symlink"):
        load_skill(tmp_path / "other")
    link(tmp_path / "linked", real)
    assert load_skill(tmp_path / "linked").name == "notes"


@given(st.text(st.sampled_from(list("ab :#-'\"\n[{&*|>\\é")), min_size=1).filter(str.strip))
def test_any_description_that_is_written_comes_back(description):
    with tempfile.TemporaryDirectory() as folder:
        assert write_skill(folder, "notes", description, "Body").description == description.strip()


@given(st.lists(st.sampled_from([*":-?[]{}&*!|>'\"#\t\n ", "\n  ", ": ", "a", "description: ", "metadata:"])))
def test_any_frontmatter_gives_a_skill_or_a_skill_error(pieces):
    with tempfile.TemporaryDirectory() as parent:
        folder = write_skill(parent, "notes", "x", "").folder
        (folder / "SKILL.md").write_text(with_fields("".join(pieces)), encoding="utf-8")
        try:
            assert load_skill(folder).description
        except SkillError as error:
            assert "SKILL.md" in str(error)
