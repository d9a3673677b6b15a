from lib.commands.editions import init
from lib.workspace import Workspace


def test_what_an_instructor_left_among_the_notebooks_is_not_handed_out(tmp_path, monkeypatch):
    init(mine := tmp_path / "mine")
    lab1 = min((mine / "notebooks").glob("*.ipynb"))
    fresh = lab1.read_bytes()
    lab1.write_bytes(fresh.replace(b"raise NotImplementedError", b"return 42"))
    (mine / "notebooks" / "answers.txt").touch()
    monkeypatch.setattr(Workspace, "shipped", lambda: Workspace(mine))
    init(tmp_path / "theirs")
    assert (tmp_path / "theirs" / "notebooks" / lab1.name).read_bytes() == fresh
    assert not (tmp_path / "theirs" / "notebooks" / "answers.txt").exists()


def test_a_second_run_restores_what_is_missing_and_keeps_what_was_changed(cli, tmp_path):
    cli("init", tmp_path)
    users, example = tmp_path / "config" / "users.toml", tmp_path / ".env.example"
    users.write_text("# mine", encoding="utf-8")
    example.unlink()
    assert "Wrote 1 files" in cli("init", tmp_path).stdout
    assert users.read_text(encoding="utf-8") == "# mine" and example.exists()


def test_a_file_in_the_way_is_a_clear_error(cli, tmp_path):
    (tmp_path / "taken").touch()
    finished = cli("init", tmp_path / "taken")
    assert finished.returncode == 1 and "Choose another folder" in finished.stderr
