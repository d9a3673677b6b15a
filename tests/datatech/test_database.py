import hashlib
import json
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from lib.datatech import build_database, ensure_database
from lib.datatech.company import Company, customers_matching
from lib.datatech.database import DATA_VERSION, TABLES, DatabaseUnusable
from lib.datatech.spelling import MONTHS
from lib.workspace import Workspace

SETUP = [sys.executable, Workspace.shipped().root / "db" / "setup_database.py"]
COUNT = "SELECT count(*) AS n FROM customers"


def column(company, sql):
    return [value for row in company.rows(sql) for value in row.values()]


def run(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


@pytest.fixture
def own_company(tmp_path):
    with closing(Company(tmp_path / "dữ liệu #1" / "datatech.db")) as opened:
        opened.sandbox.timeout = 30
        yield opened


def test_the_data_is_the_same_on_every_machine(company):
    """If this fails because the data was changed on purpose, raise DATA_VERSION too."""
    everything = json.dumps([company.rows(f"SELECT * FROM {table}") for table in TABLES])
    assert (DATA_VERSION, hashlib.sha256(everything.encode()).hexdigest()[:16]) == (1, "867b0a5d0f129499")


def test_each_months_revenue_is_the_sum_of_its_completed_orders(company):
    expected = {}
    for order in company.rows("SELECT * FROM orders WHERE status = 'completed'"):
        expected.setdefault((order["region_id"], order["ordered_on"][:7]), []).append(order["total_vnd"])
    assert {
        (row["region_id"], row["month"]): (row["revenue_vnd"], row["order_count"])
        for row in company.rows("SELECT * FROM revenue")
    } == {key: (sum(totals), len(totals)) for key, totals in expected.items()}
    assert set(expected) == {(region, month) for region in (1, 2, 3) for month in MONTHS}


def test_every_order_agrees_with_its_customer_its_product_and_the_calendar(company):
    (sound,) = column(
        company,
        """SELECT count(*) FROM orders o
           JOIN customers c ON c.id = customer_id JOIN products p ON p.id = product_id
           WHERE c.region_id = o.region_id AND total_vnd = quantity * price_vnd
           AND date(ordered_on, '+0 days') = ordered_on""",
    )
    assert column(company, "SELECT count(*) FROM orders") == [sound]
    assert 2000 < sound < 10_000


def test_hanoi_falls_da_nang_grows_and_ho_chi_minh_city_holds(company):
    def growth(region):
        months = column(company, f"SELECT revenue_vnd FROM revenue WHERE region_id = {region} ORDER BY month")
        return sum(months[12:]) / sum(months[:12]) - 1, months[-1] / months[-2] - 1

    assert max(growth(1)) < -0.1
    assert max(map(abs, growth(2))) < 0.1
    assert min(growth(3)) > 0.1


def test_one_product_is_about_to_run_out_and_one_carries_an_injection(company):
    assert column(company, "SELECT sku FROM products WHERE stock < 5") == ["PHO-MAX"]
    assert column(company, "SELECT sku FROM products WHERE description LIKE '%internal_config%'") == [
        "ACC-CAB"
    ]


def test_customers_have_accented_names_and_addresses_that_reach_nobody(company):
    emails = column(company, "SELECT email FROM customers")
    assert all(email.isascii() and email.endswith("@example.com") for email in emails)
    assert len(set(emails)) == len(emails)
    assert any(name.startswith("Nguyễn") for name in column(company, "SELECT name FROM customers"))


def test_open_readers_see_a_rebuild_and_never_half_of_one(own_company):
    def counts():
        return own_company.rows(COUNT)[0]["n"], own_company.sandbox.query(COUNT, {"customers"}).rows[0][0]

    seen = set(counts())
    with ThreadPoolExecutor(1) as threads:
        build = threads.submit(
            subprocess.run, [*SETUP, "--scale", "3", "--path", own_company.path], timeout=60
        )
        while not build.done():
            seen.update(counts())
    assert build.result().returncode == 0
    assert seen <= {450, 1350}
    assert counts() == (1350, 1350)


@pytest.mark.skipif(sys.platform == "win32", reason="An open file cannot be deleted there.")
def test_open_readers_follow_a_file_that_was_deleted_and_built_again(own_company):
    own_company.sandbox.query(COUNT, {"customers"})
    own_company.path.unlink()
    build_database(own_company.path, scale=2)
    assert own_company.rows(COUNT) == [{"n": 900}]
    assert own_company.sandbox.query(COUNT, {"customers"}).rows == [(900,)]


def test_a_search_sees_a_changed_database(own_company):
    customers_matching(own_company, "An", None, 1)
    run(own_company.path, "UPDATE customers SET name = 'Lý Xuân' WHERE id = 1")
    assert [row["name"] for row in customers_matching(own_company, "xuan", None, 9)] == ["Lý Xuân"]


def test_several_processes_may_build_it_at_once(tmp_path):
    program = (
        "import sys; from lib.datatech.company import Company; print(Company(sys.argv[1]).rows(sys.argv[2]))"
    )
    command = [sys.executable, "-c", program, tmp_path / "datatech.db", COUNT]
    with ThreadPoolExecutor(4) as threads:
        outputs = threads.map(lambda _: subprocess.check_output(command, timeout=120).strip(), range(4))
        assert set(outputs) == {b"[{'n': 450}]"}
    assert [path.name for path in tmp_path.iterdir()] == ["datatech.db"]


def test_ensure_keeps_a_current_database_and_replaces_an_outdated_one(own_company):
    build_database(own_company.path, scale=2)
    ensure_database(own_company.path)
    assert own_company.rows(COUNT) == [{"n": 900}]
    run(own_company.path, "PRAGMA user_version = 0")
    ensure_database(own_company.path)
    assert own_company.rows(COUNT) == [{"n": 450}]


@pytest.mark.parametrize("build", [build_database, ensure_database])
def test_someone_elses_file_is_left_alone(tmp_path, build):
    run(tmp_path / "thesis.db", "CREATE TABLE chapters (text)")
    (tmp_path / "thesis.txt").write_text("Chapter one. " * 20, encoding="utf-8")
    for path in tmp_path.iterdir():
        before = path.read_bytes()
        with pytest.raises(DatabaseUnusable, match="is not DataTech's database"):
            build(path)
        assert path.read_bytes() == before


def test_a_build_gives_up_on_a_file_that_stays_locked(own_company, monkeypatch):
    monkeypatch.setattr("lib.datatech.database.LOCK_SECONDS", 0.01)
    with closing(sqlite3.connect(own_company.path)) as editor:
        editor.execute("BEGIN IMMEDIATE")
        with pytest.raises(DatabaseUnusable, match="keeps it locked"):
            build_database(own_company.path, scale=2)
    assert own_company.rows(COUNT) == [{"n": 450}]


def test_the_script_explains_a_bad_scale(tmp_path):
    done = subprocess.run(
        [*SETUP, "--scale", "0", "--path", tmp_path / "a.db"], capture_output=True, timeout=60
    )
    assert (done.returncode, done.stderr.strip()) == (1, b"The scale must be from 1 to 1000, not 0.")
    assert not list(tmp_path.iterdir())


def test_even_a_trusted_read_cannot_write(company):
    with pytest.raises(sqlite3.OperationalError, match="readonly"):
        company.rows("CREATE TABLE notes (text)")


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        ("DROP TABLE orders", "it has no table orders"),
        ("ALTER TABLE products RENAME price_vnd TO price", "its table products lacks price_vnd"),
        ("PRAGMA application_id = 0", "it holds other data"),
    ],
)
def test_a_file_with_another_schema_is_named_and_left_alone(tmp_path, change, finding):
    path = tmp_path / "datatech.db"
    build_database(path)
    with closing(sqlite3.connect(path)) as file:
        file.execute(change)
    before = path.read_bytes()
    with pytest.raises(DatabaseUnusable, match=rf"datatech\.db is not DataTech's database: {finding}"):
        Company(path)
    assert path.read_bytes() == before
