import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lib.sql_sandbox import QueryDenied, QueryRefused, SqlSandbox

OPEN = {"books", 'Odd "name" é', "notes", "shelves", "member_names"}

READS = [
    "SELECT * FROM books;",
    "select TITLE from BOOKS; -- done",
    "\ufeff/* DELETE */ SELECT 1 -- DROP TABLE books\r\n",
    "SELECT * FROM main.books",
    "SELECT rowid, * FROM [books] WHERE title = 'DROP TABLE' OR title = '; members'",
    "SELECT year FROM books INDEXED BY books_by_year WHERE year > 1950",
    "SELECT id FROM books WHERE title = 'Dune' OR year = 1936",
    "SELECT count(*) FROM books",
    "SELECT * FROM books WHERE 0 LIMIT 0",
    "SELECT title, rank() OVER (ORDER BY year), lag(year) OVER (ORDER BY year) FROM books",
    "WITH members AS (SELECT 1 AS email) SELECT email FROM members",
    "WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < 5) SELECT sum(i) FROM n",
    "SELECT title, value FROM books, json_each(tags)",
    "SELECT fullkey FROM json_tree('{\"a\": [1]}')",
    "SELECT json_group_array(title), json_extract(max(tags), '$[0]') FROM books",
    "SELECT * FROM books a NATURAL JOIN books b JOIN books c USING (year)",
    "SELECT year FROM books UNION SELECT 1 EXCEPT SELECT 1936",
    "SELECT replace(title, 'D', 'd'), strftime('%Y', '2026-03-01'), printf('%,d', 12345) FROM books",
    "VALUES (1, 2.5, NULL, x'00ff', '', x'', 1e999)",
    'SELECT * FROM "odd ""NAME"" é"',
    "SELECT highlight(notes, 0, '[', ']') FROM notes WHERE notes MATCH 'fox' ORDER BY rank",
    "SELECT * FROM notes('dog')",
    "SELECT id FROM shelves WHERE low < 3",
    "SELECT * FROM member_names",
]

FORBIDDEN = [
    "SELECT * FROM members",
    "SELECT count(*) FROM MEMBERS",
    "SELECT 1 FROM main.members INDEXED BY members_by_email",
    "SELECT * FROM (SELECT '' id, '' name, '' email) NATURAL LEFT JOIN members",
    "SELECT 1 FROM books JOIN members USING (id)",
    "SELECT (1, 'Lan', 'x') IN members",
    "SELECT title FROM books ORDER BY (SELECT count(*) FROM members)",
    "WITH books AS (SELECT * FROM members) SELECT * FROM books",
    "SELECT * FROM member_emails",
    "SELECT * FROM diary('private')",
    "SELECT * FROM diary_content",
    "SELECT * FROM notes_content",
    "SELECT rtreecheck('homes')",
    "SELECT sql FROM sqlite_master",
    "SELECT count(*) FROM sqlite_schema",
    "SELECT count(*) FROM temp.sqlite_master",
    "SELECT 1 FROM (SELECT 'members' name) NATURAL JOIN sqlite_master",
    "SELECT * FROM sqlite_stat1",
    "SELECT * FROM sqlite_sequence",
    "SELECT sum(ncell) FROM dbstat WHERE name = 'members'",
    "SELECT * FROM sqlite_stmt",
    "SELECT * FROM pragma_table_info('members')",
    "SELECT 1 FROM (SELECT 'email' name) NATURAL JOIN pragma_table_xinfo('members')",
    "PRAGMA table_info(members)",
]

CHANGES = [
    "DELETE FROM books",
    "INSERT INTO books (title) VALUES ('x') RETURNING id",
    "WITH x AS (SELECT 1) UPDATE books SET year = 0",
    "INSERT INTO notes(notes) VALUES ('rebuild')",
    "DROP TABLE IF EXISTS members",
    "CREATE TEMP TABLE t AS SELECT 1",
    "SELECT 1; DROP TABLE books",
    "ATTACH '{folder}/new.db' AS new",
    "VACUUM INTO '{folder}/new.db'",
    "PRAGMA query_only = OFF",
    "PRAGMA hard_heap_limit = 1",
    "BEGIN",
    "REINDEX",
    "ANALYZE",
    "QUERY PLAN SELECT * FROM sqlite_master",
]


def refusal(sandbox, sql, tables=OPEN):
    with pytest.raises(QueryRefused) as refused:
        sandbox.query(sql, tables=tables)
    return str(refused.value)


@pytest.mark.parametrize("sql", READS)
def test_an_ordinary_read_gives_what_sqlite_gives(sandbox, library, sql):
    result = sandbox.query(sql, tables=OPEN)
    with closing(sqlite3.connect(library)) as plain:
        cursor = plain.execute(sql)
        assert result.rows == cursor.fetchall()
        assert result.columns == [column[0] for column in cursor.description]
    assert not result.truncated


@pytest.mark.parametrize("sql", FORBIDDEN)
def test_nothing_outside_the_callers_tables_is_read(sandbox, sql):
    with pytest.raises(QueryDenied, match=r"You may run one SELECT over: .*books"):
        sandbox.query(sql, tables=OPEN)


@pytest.mark.parametrize("sql", CHANGES)
def test_nothing_is_changed_or_created(sandbox, library, sql):
    before = library.read_bytes()
    with pytest.raises(QueryDenied):
        sandbox.query(sql.format(folder=library.parent), tables=OPEN)
    assert library.read_bytes() == before
    assert list(library.parent.iterdir()) == [library]


@pytest.mark.parametrize("sql", ["SELECT load_extension('x')", "SELECT fts3_tokenizer('simple')"])
def test_functions_that_reach_code_are_refused(sandbox, sql):
    with pytest.raises(QueryRefused, match=r"more than one read|no such function"):
        sandbox.query(sql, tables=OPEN)


@pytest.mark.parametrize(
    ("template", "true", "false"),
    [
        ("SELECT {} FROM members", "email", "salary"),
        ("SELECT 1 FROM members JOIN (SELECT 1 email, 1 salary) USING ({})", "email", "salary"),
        ("SELECT * FROM members UNION SELECT {}", "1, 2, 3", "1, 2"),
        ("SELECT * FROM members ORDER BY {}", "3", "4"),
        ("WITH t({}) AS (SELECT * FROM members) SELECT * FROM t", "a, b, c", "a"),
        ("INSERT INTO members ({}) VALUES (1)", "email", "salary"),
        ("CREATE INDEX i ON members ({})", "email", "salary"),
    ],
)
def test_an_error_does_not_tell_a_right_guess_from_a_wrong_one(sandbox, template, true, false):
    assert refusal(sandbox, template.format(true)) == refusal(sandbox, template.format(false))


def test_a_forbidden_table_looks_like_one_that_does_not_exist(sandbox):
    forbidden, absent = refusal(sandbox, "SELECT * FROM members"), refusal(sandbox, "SELECT * FROM unicorns")
    assert forbidden.replace("members", "unicorns") == absent


def test_what_one_caller_may_read_does_not_pass_to_the_next(sandbox):
    assert sandbox.query("SELECT count(*) FROM members", tables={"MEMBERS"}).rows == [(2,)]
    assert "no such table" in refusal(sandbox, "SELECT count(*) FROM members", tables=set())


def test_many_sets_of_tables_share_one_worker(sandbox):
    for number in range(40):
        assert sandbox.query("SELECT count(*) FROM books", tables={"books", f"t{number}"}).rows == [(3,)]


def test_one_name_in_place_of_a_set_is_a_mistake(sandbox):
    with pytest.raises(TypeError, match="set of names"):
        sandbox.query("SELECT 1", tables="books")


def test_a_table_named_like_a_function_stays_closed(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.executescript("CREATE TABLE json_each (value); INSERT INTO json_each VALUES ('secret')")
    with SqlSandbox(tmp_path / "a.db", timeout=30) as sandbox, pytest.raises(QueryDenied):
        sandbox.query("SELECT value FROM json_each", tables=set())


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELECT nope FROM books", "no such column: nope"),
        ("SELEC 1", "syntax error"),
        ("", "incomplete input"),
        ("SELECT ?", "bindings"),
        ("SELECT '\0'", "null character"),
        ("SELECT '\ud800'", "surrogates"),
        ("SELECT json('{')", "malformed JSON"),
        pytest.param("SELECT 1" + " " * 100_000, "longer than 100,000", id="too long"),
    ],
)
def test_a_faulty_query_is_told_its_fault(sandbox, sql, cause):
    assert cause in refusal(sandbox, sql)


def test_spare_semicolons_are_ignored(sandbox):
    assert sandbox.query("; SELECT 1;;\n", tables=set()).rows == [(1,)]


def test_invalid_text_is_marked_and_not_fatal(sandbox):
    assert sandbox.query("SELECT CAST(x'61ff' AS TEXT)", tables=set()).rows == [("a\ufffd",)]


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")))
def test_any_text_in_a_string_comes_back_as_it_was(sandbox, text):
    literal = text.replace("'", "''")
    assert sandbox.query(f"SELECT '{literal}'", tables=set()).rows == [(text,)]
