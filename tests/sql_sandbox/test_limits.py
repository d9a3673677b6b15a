import gc
import io
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from lib.sql_sandbox import QueryRefused, SqlSandbox

COUNTING = "WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n) "
ENDLESS = COUNTING + "SELECT count(*) FROM n"
ONE_SLOW_CALL = "SELECT instr(printf('%.*c', 9000000, 'a'), printf('%.*c', 4000000, 'a') || 'b')"
MEMORY_HOGS = {
    "a sort": COUNTING + "SELECT i, randomblob(1000000) FROM n ORDER BY 2",
    "one value": "SELECT zeroblob(900000000) || 'x'",
    "a wide row": "SELECT " + ", ".join(f"randomblob({15_000_000 + extra})" for extra in range(40)),
    "column names": f'WITH t AS (SELECT 1 AS "😀{"a" * 50_000}") SELECT {", ".join("*" * 600)} FROM t',
}


def processes(sandbox):
    return [worker.process for worker in (*sandbox._pool._idle, *sandbox._pool._busy)]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def run(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


@pytest.mark.parametrize(("count", "truncated"), [(0, False), (1000, False), (1001, True), (-1, True)])
def test_truncated_is_true_only_when_rows_were_cut(sandbox, count, truncated):
    result = sandbox.query(f"{COUNTING} SELECT i FROM n LIMIT {count}", tables=set())
    assert (len(result.rows), result.truncated) == (1000 if truncated else count, truncated)


@pytest.mark.parametrize(("count", "truncated"), [(5, False), (6, True)])
def test_bytes_are_capped_at_a_whole_row(library, count, truncated):
    with SqlSandbox(library, timeout=30, max_bytes=10) as sandbox:
        result = sandbox.query(f"{COUNTING} SELECT 'đ' FROM n LIMIT {count}", tables=set())
    assert (result.rows, result.truncated) == ([("đ",)] * 5, truncated)


@pytest.mark.parametrize("sql", [ENDLESS, ONE_SLOW_CALL])
def test_a_query_is_stopped_at_its_deadline_and_the_next_one_runs(library, sql):
    with SqlSandbox(library, timeout=0.2) as sandbox:
        with pytest.raises(QueryRefused, match=r"time limit of 0\.2 s"):
            sandbox.query(sql, tables=set())
        assert not processes(sandbox)
        sandbox.timeout = 30
        assert sandbox.query("SELECT 1", tables=set()).rows == [(1,)]


@pytest.mark.parametrize("hog", MEMORY_HOGS)
def test_a_query_is_refused_before_it_takes_256_mb(library, hog):
    with SqlSandbox(library, timeout=60) as sandbox:
        with pytest.raises(QueryRefused, match=r"too much memory|too big|too long"):
            sandbox.query(MEMORY_HOGS[hog], tables=set())
        if sys.platform == "linux":
            status = Path(f"/proc/{processes(sandbox)[0].pid}/status").read_text(encoding="ascii")
            assert int(status.split("VmHWM:")[1].split()[0]) * 1024 < 256_000_000
        assert sandbox.query("SELECT count(*) FROM books", tables={"books"}).rows == [(3,)]


def test_others_are_served_during_a_slow_query_and_closing_ends_it(library):
    with ThreadPoolExecutor(1) as threads, SqlSandbox(library, timeout=60) as sandbox:
        slow = threads.submit(sandbox.query, ENDLESS, set())
        wait_until(lambda: processes(sandbox))
        assert sandbox.query("SELECT 1", tables=set()).rows == [(1,)]
        assert not slow.done()
    assert "was stopped" in str(slow.exception())
    with pytest.raises(QueryRefused, match="closed"):
        sandbox.query("SELECT 1", tables=set())


def test_a_query_that_finds_no_free_worker_is_refused(library, monkeypatch):
    monkeypatch.setattr("lib.sql_sandbox.sandbox.MAX_WORKERS", 1)
    with ThreadPoolExecutor(1) as threads, SqlSandbox(library, timeout=60) as sandbox:
        threads.submit(sandbox.query, ENDLESS, set())
        wait_until(lambda: processes(sandbox))
        sandbox.timeout = 0.05
        with pytest.raises(QueryRefused, match="running already"):
            sandbox.query("SELECT 1", tables=set())


def test_each_thread_gets_its_own_answer(sandbox):
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda number: sandbox.query(f"SELECT {number}", set()), range(200))
        assert [result.rows[0][0] for result in results] == list(range(200))


def test_a_worker_stays_warm_and_is_replaced_if_it_dies(library):
    with SqlSandbox(library, timeout=30) as sandbox:
        sandbox.query("SELECT 1", tables=set())
        (first,) = processes(sandbox)
        sandbox.query("SELECT 2", tables=set())
        assert processes(sandbox) == [first]
        first.kill()
        first.wait(30)
        assert sandbox.query("SELECT 3", tables=set()).rows == [(3,)]


def test_a_forgotten_sandbox_leaves_no_process_and_needs_no_real_stderr(library, monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    sandbox = SqlSandbox(library, timeout=30)
    sandbox.query("SELECT 1", tables=set())
    (process,) = processes(sandbox)
    del sandbox
    gc.collect()
    assert process.poll() is not None


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_a_worker_ends_when_its_parent_dies(library):
    program = (
        "import os, sys; from lib.sql_sandbox import SqlSandbox; box = SqlSandbox(sys.argv[1], timeout=30); "
        "box.query('SELECT 1', set()); print(box._pool._idle[0].process.pid, flush=True); os._exit(0)"
    )
    pid = int(subprocess.check_output([sys.executable, "-c", program, library], timeout=60))

    def has_ended():
        try:
            return "zombie" in Path(f"/proc/{pid}/status").read_text(encoding="ascii")
        except OSError:
            return True

    wait_until(has_ended)


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_a_changed_schema_is_seen_by_the_next_query(tmp_path, journal):
    run(tmp_path / "a.db", f"PRAGMA journal_mode = {journal}; CREATE TABLE t (a); INSERT INTO t VALUES (1)")
    with SqlSandbox(tmp_path / "a.db", timeout=30) as sandbox:
        assert sandbox.query("SELECT a FROM t", tables={"t"}).rows == [(1,)]
        run(tmp_path / "a.db", "ALTER TABLE t ADD b DEFAULT 2")
        assert sandbox.query("SELECT b FROM t", tables={"t"}).rows == [(2,)]


@pytest.mark.parametrize(("content", "cause"), [(None, "Cannot open"), (b"words " * 99, "not a database")])
def test_a_missing_or_foreign_file_is_explained(tmp_path, content, cause):
    if content:
        (tmp_path / "a.db").write_bytes(content)
    with SqlSandbox(tmp_path / "a.db", timeout=30) as sandbox, pytest.raises(QueryRefused, match=cause):
        sandbox.query("SELECT 1", tables=set())
    assert (tmp_path / "a.db").exists() == bool(content)
