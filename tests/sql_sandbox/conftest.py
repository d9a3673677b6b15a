import sqlite3
from contextlib import closing

import pytest

from lib.sql_sandbox import SqlSandbox

SCHEMA = """
CREATE TABLE books (id INTEGER PRIMARY KEY AUTOINCREMENT, title TEXT UNIQUE, year INT, tags TEXT);
CREATE INDEX books_by_year ON books (year);
INSERT INTO books (title, year, tags) VALUES
    ('Số đỏ', 1936, '["satire"]'), ('DROP TABLE', 2001, '["sql","joke"]'), ('Dune', 1965, '[]');
CREATE TABLE "Odd ""name"" é" ("a b" TEXT PRIMARY KEY, twice AS ("a b" || "a b")) WITHOUT ROWID;
INSERT INTO "Odd ""name"" é" VALUES ('x');
CREATE VIRTUAL TABLE notes USING fts5(body);
INSERT INTO notes VALUES ('a quick fox'), ('a slow dog');
CREATE VIRTUAL TABLE shelves USING rtree(id, low, high);
INSERT INTO shelves VALUES (1, 0, 5);

CREATE TABLE members (id INTEGER PRIMARY KEY, name TEXT, email TEXT);
CREATE INDEX members_by_email ON members (email);
INSERT INTO members VALUES (1, 'Lan', 'lan@example.com'), (2, 'Tú', 'tu@example.com');
CREATE TRIGGER greet AFTER INSERT ON books BEGIN SELECT email FROM members; END;
CREATE VIEW member_names AS SELECT name FROM members;
CREATE VIEW member_emails AS SELECT email FROM members;
CREATE VIRTUAL TABLE diary USING fts5(entry);
INSERT INTO diary VALUES ('private');
CREATE VIRTUAL TABLE homes USING rtree(id, low, high);
ANALYZE;
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("thư viện #1 %20") / "library.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(SCHEMA)
    return path


@pytest.fixture(scope="module")
def sandbox(library):
    """Its deadline is long, so that a busy machine fails no test."""
    with SqlSandbox(library, timeout=30) as opened:
        yield opened
