import os
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path, PureWindowsPath

import httpx2
import pytest

from lib.identity import SessionEnded
from lib.identity.client import bearer
from lib.stack import Stack
from lib.state import Database, StateError, StateFolder, sqlite_uri, state_path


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


def empty(file):
    file.write_bytes(b"")


def cut(file):
    file.write_bytes(file.read_bytes()[:8192])


def scribble(file):
    whole = file.read_bytes()
    file.write_bytes(whole[:-4096] + b"\xff" * 4096)


@pytest.mark.parametrize("harm", [empty, cut, scribble, Path.unlink])
def test_a_harmed_database_is_refused_by_name_and_the_folder_opens_once_it_is_restored(tmp_path, harm):
    state = StateFolder(tmp_path)
    events = state.database("events")
    events.create("CREATE TABLE notes (text); INSERT INTO notes VALUES (zeroblob(3000)), (zeroblob(3000))")
    state.close()
    backup = (tmp_path / "events.db").read_bytes()

    harm(tmp_path / "events.db")
    with pytest.raises(StateError, match=r"events\.db is (empty|missing|damaged).*Restore"):
        StateFolder(tmp_path)

    (tmp_path / "events.db").write_bytes(backup)
    with closing(StateFolder(tmp_path)) as state:
        assert state.database("events").one("SELECT count(*) FROM notes") == (2,)


@pytest.mark.parametrize("by", ["a line end", "another of the folder", "a stranger's"])
def test_a_database_that_was_written_over_is_refused_by_name(tmp_path, by):
    folder = tmp_path / "state"
    with closing(StateFolder(folder)) as state, closing(Database(tmp_path / "other.db")) as other:
        for database in (state.database("identity"), state.database("events"), other):
            database.create("CREATE TABLE notes (text)")
    contents = {
        "a line end": b"\n",
        "another of the folder": (folder / "events.db").read_bytes(),
        "a stranger's": (tmp_path / "other.db").read_bytes(),
    }
    (folder / "identity.db").write_bytes(contents[by])
    with pytest.raises(StateError, match=r"identity\.db (is empty|holds another database)"):
        StateFolder(folder)


@pytest.mark.parametrize("content", [b"", b"\n"])
def test_an_emptied_database_is_noticed_in_a_folder_of_the_first_release(tmp_path, content):
    (tmp_path / "format-version").write_text("1\n", encoding="utf-8")
    (tmp_path / "identity.db").write_bytes(content)
    with pytest.raises(StateError, match=r"identity\.db is empty"):
        StateFolder(tmp_path)


def test_a_database_that_was_being_made_at_a_crash_is_made_again(tmp_path):
    with closing(StateFolder(tmp_path)) as state:
        state.database("identity")
        state.file("events.db")
    with closing(StateFolder(tmp_path)) as state:
        assert state.database("events").all("SELECT * FROM sqlite_schema") == []


@pytest.mark.parametrize("content", [b"\xff\xfe1\x00", b"one\ntwo"])
def test_an_unreadable_format_version_is_one_line(tmp_path, content):
    (tmp_path / "format-version").write_bytes(content)
    with pytest.raises(StateError, match=r"\A.*format-version is damaged.*\Z"):
        StateFolder(tmp_path)


@pytest.mark.skipif(os.name == "nt", reason="Windows guesses a home for any name.")
def test_the_home_of_a_user_who_does_not_exist_is_one_line():
    with pytest.raises(StateError, match="Cannot keep state in ~nobody9/x"):
        state_path("~nobody9/x")


def test_sqlite_opens_the_uri_of_a_path_with_special_characters(tmp_path):
    file = tmp_path / "Đức 100% #1.db"
    Database(file).close()
    with closing(sqlite3.connect(f"{sqlite_uri(file)}?mode=ro", uri=True)) as connection:
        assert Path(connection.execute("PRAGMA database_list").fetchone()[2]) == file


def test_the_uri_of_a_windows_path_names_no_host():
    assert sqlite_uri(PureWindowsPath(r"\\server\class\a b.db")) == "file:////server/class/a%20b.db"
    assert sqlite_uri(PureWindowsPath(r"C:\class\a.db")) == "file:///C:/class/a.db"


@contextmanager
def full_disk():
    """No file of this process can grow, or be written past its first byte."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_logout_on_a_full_disk_is_a_507_and_ends_the_session_for_good(tmp_path, database):
    with Stack(state=tmp_path, database=database) as stack:
        session, other = (stack.login("analyst_mai", "mai123") for _ in range(2))
        with full_disk():
            answer = httpx2.post(f"{stack.url}/logout", headers=bearer(session.token), trust_env=False)
        assert answer.status_code == 507
        assert "session has ended" in answer.text and "identity.db" in answer.text
        with pytest.raises(SessionEnded):
            stack.provider.verify(session)

    with Stack(state=tmp_path, database=database) as stack:
        for _before_and_after_it_is_stored in range(2):
            with pytest.raises(SessionEnded):
                stack.provider.verify(session)
            stack.identity.sweep()
        assert stack.provider.verify(other)
    assert not list(tmp_path.glob("*.ended"))
