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
