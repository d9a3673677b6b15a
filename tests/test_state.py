import pytest

from lib.state import Database, StateError, StateFolder


def test_a_failed_transaction_changes_nothing():
    database = Database()
    database.create("CREATE TABLE notes (text)")
    with pytest.raises(ZeroDivisionError), database.transaction():
        with database.transaction():
            database.execute("INSERT INTO notes VALUES ('inner')")
        database.execute("INSERT INTO notes VALUES (?)", [1 / 0])
    assert database.all("SELECT * FROM notes") == []


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.txt").touch()
    mode = tmp_path.stat().st_mode
    with pytest.raises(StateError, match="holds other files"):
        StateFolder(tmp_path)
    assert ([file.name for file in tmp_path.iterdir()], tmp_path.stat().st_mode) == (["thesis.txt"], mode)


def test_a_damaged_database_is_named_and_kept(tmp_path):
    state = StateFolder(tmp_path)
    state.file("audit.db").write_bytes(b"damaged" * 100)
    with pytest.raises(StateError, match=r"audit\.db"):
        state.database("audit")
    state.close()
    assert (tmp_path / "audit.db").read_bytes() == b"damaged" * 100
