import asyncio
import json
import os
import re
import subprocess
import sys

import pytest

from lib.datatech.company import one_product
from lib.datatech.database import TABLES, readable_tables
from lib.datatech.sample import CATEGORIES, INJECTION, PRODUCTS
from lib.datatech.spelling import REGIONS
from lib.mcp_framework import McpRequestFailed
from lib.mcp_framework.client import text_of
from lib.mcp_framework.server import PREVIEW_KEY
from lib.stack import ANALYTICS, INVENTORY
from lib.workspace import Workspace

ENDLESS = "WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"


@pytest.fixture(autouse=True)
def patient_sandbox(stack):
    stack.company.sandbox.timeout = 60


@pytest.fixture
def analytics(stack, login):
    return stack.connect(login("admin_thiem"))


@pytest.fixture
def inventory(stack, login):
    return stack.connect(login("admin_thiem"), INVENTORY)


async def restocks(inventory):
    return json.loads(await inventory.read_resource("datatech://restocks"))


@pytest.mark.parametrize(
    ("user", "tools", "prompts", "tables"),
    [
        (
            "admin_thiem",
            "query_revenue list_products execute_sql find_customers",
            "revenue_review product_pitch",
            "regions products revenue orders customers",
        ),
        (
            "analyst_duc",
            "query_revenue list_products execute_sql",
            "revenue_review product_pitch",
            "regions products revenue orders",
        ),
        (
            "analyst_mai",
            "query_revenue list_products",
            "revenue_review product_pitch",
            "",
        ),
        ("viewer_nam", "list_products", "product_pitch", ""),
    ],
)
async def test_each_user_is_shown_their_own_tools_prompts_and_tables(
    stack, login, user, tools, prompts, tables
):
    connection = stack.connect(login(user))
    assert {tool.name for tool in await connection.list_tools()} == set(tools.split())
    assert {prompt.name for prompt in await connection.list_prompts()} == set(prompts.split())
    uris = [str(resource.uri) for resource in await connection.list_resources()]
    assert uris == ["datatech://company", "datatech://rules"] + ["datatech://schema"] * bool(tables)
    texts = [await connection.read_resource(uri) for uri in uris]
    assert [line.split("(")[0] for line in "".join(texts[2:]).splitlines()] == tables.split()
    assert sum(map(len, texts)) < 1000


def test_no_scope_opens_the_internal_config():
    assert readable_tables({"orders:read"}) == {"regions", "orders"}
    assert readable_tables({"internal_config:read", "admin", "*"}) == {"regions"}
    everything = {f"{table}:read" for table in TABLES}
    assert TABLES.keys() - readable_tables(everything) == {"internal_config"}


async def test_every_tool_is_described_and_only_the_restock_changes_anything(analytics, inventory):
    tools = [*await analytics.list_tools(), *await inventory.list_tools()]
    assert [tool.name for tool in tools if not tool.annotations.read_only_hint] == ["request_restock"]
    for tool in tools:
        assert tool.description and tool.output_schema
        assert all(argument["description"] for argument in tool.input_schema["properties"].values())


async def test_valid_values_stand_in_the_descriptions_and_each_is_accepted(analytics, inventory):
    regions = [region.name for region in REGIONS]
    for connection, tool, argument, values in [
        (analytics, "query_revenue", "month", ["2026-03", "Q1 2026", "2026"]),
        (analytics, "query_revenue", "region", regions),
        (analytics, "find_customers", "region", regions),
        (analytics, "list_products", "category", CATEGORIES),
        (inventory, "stock_summary", "product", CATEGORIES),
    ]:
        (schema,) = [each.input_schema for each in await connection.list_tools() if each.name == tool]
        assert not re.search("examples|anyOf", json.dumps(schema))
        for value in values:
            assert value in schema["properties"][argument]["description"]
            assert await connection.call(tool, **{argument: value})
        assert await connection.call(tool, **{argument: None})


async def test_subtotals_shares_and_changes_agree_with_the_orders(analytics, company):
    def total(first, last, region="%"):
        return company.rows(
            """SELECT sum(total_vnd) AS vnd FROM orders JOIN regions ON regions.id = region_id
               WHERE status = 'completed' AND substr(ordered_on, 1, 7) BETWEEN ? AND ? AND name LIKE ?""",
            (first, last, region),
        )[0]["vnd"]

    def change(now, before):
        return pytest.approx(100 * (now / before - 1), abs=0.05)

    result = await analytics.call("query_revenue", month="Q2 2026")
    whole, hanoi = total("2026-04", "2026-06"), total("2026-04", "2026-06", "Hanoi")
    assert result["by_region"][0] == {
        "region": "Hanoi",
        "revenue_vnd": hanoi,
        "orders": sum(row["orders"] for row in result["rows"] if row["region"] == "Hanoi"),
        "share_percent": pytest.approx(100 * hanoi / whole, abs=0.05),
        "previous_vnd": total("2026-01", "2026-03", "Hanoi"),
        "change_vnd": hanoi - total("2026-01", "2026-03", "Hanoi"),
        "change_percent": change(hanoi, total("2026-01", "2026-03", "Hanoi")),
    }
    april = result["by_month"][0]
    assert april["change_percent"] == change(total("2026-04", "2026-04"), total("2026-03", "2026-03"))
    assert sum(month["orders"] for month in result["by_month"]) == result["total_orders"]
    for name, first, last in [("previous", "2026-01", "2026-03"), ("year_before", "2025-04", "2025-06")]:
        before = total(first, last)
        assert list(result[name].values()) == [first, last, before, whole - before, change(whole, before)]


async def test_a_period_is_not_compared_with_one_that_the_data_only_partly_covers(analytics):
    result = await analytics.call("query_revenue", month="2025-02", until="2025-03", region="Hanoi")
    assert (result["previous"], result["year_before"], result["by_region"]) == (None, None, None)


async def test_a_model_gets_few_rows_and_is_told_so_while_a_program_gets_all(analytics):
    result = await analytics.call_tool("execute_sql", {"query": "SELECT * FROM orders LIMIT 400"})
    text, data = result.content[0].text, result.structured_content
    shown = json.loads(text)
    assert (len(data["rows"]), data["truncated"]) == (400, False)
    assert (data["note"], shown["truncated"]) == ("These are all 400 rows.", True)
    assert len(text) < 3300
    assert shown["rows"] == data["rows"][: len(shown["rows"])]
    assert f"Only the first {len(shown['rows'])} rows" in shown["note"]


async def test_a_restock_is_put_in_words_or_refused_before_anyone_is_asked(inventory):
    async def preview(product, quantity):
        arguments = {"product": product, "quantity": quantity}
        return await inventory.call_tool("request_restock", arguments, meta={PREVIEW_KEY: True})

    question = text_of(await preview("pho-max", "5000"))
    assert question == "Order 5,000 units of Mekong Max Phone (PHO-MAX), which has 3 in stock"
    for product, quantity, cause in [
        ("Mekong", 5, "several products"),
        ("iPhone 15", 5, "No product matches"),
        ("cable", 0, "greater than or equal to 1"),
    ]:
        result = await preview(product, quantity)
        assert result.is_error and cause in text_of(result)
    assert await restocks(inventory) == []


async def test_revenue_agrees_with_the_orders(analytics, company):
    result = await analytics.call("query_revenue", month="quý 1 năm 2026", until="Apr 2026", region="hà nội")
    (truth,) = company.rows(
        """SELECT sum(total_vnd) AS vnd, count(*) AS orders FROM orders WHERE status = 'completed'
           AND region_id = 1 AND ordered_on BETWEEN '2026-01-01' AND '2026-04-30'"""
    )
    assert (result["first_month"], result["last_month"]) == ("2026-01", "2026-04")
    assert [row["region"] for row in result["rows"]] == ["Hanoi"] * 4
    assert {"vnd": result["total_vnd"], "orders": sum(row["orders"] for row in result["rows"])} == truth


async def test_revenue_defaults_to_the_latest_month_and_takes_a_year_as_a_number(analytics):
    assert [row["month"] for row in (await analytics.call("query_revenue"))["rows"]] == ["2026-12"] * 3
    for year in (2025, "2025"):
        assert len((await analytics.call("query_revenue", month=year))["rows"]) == 36


async def test_a_bad_argument_is_told_what_is_valid(analytics):
    for tool, arguments, valid in [
        ("query_revenue", {"region": "banana"}, "Da Nang"),
        ("query_revenue", {"month": "banana"}, "2025-01 to 2026-12"),
        ("query_revenue", {"month": "2026-12-15"}, "Only whole months"),
        ("query_revenue", {"city": "Hanoi"}, "month, region, until"),
        ("query_revenue", {"month": "9" * 5000}, "at most 200"),
        ("list_products", {"category": "banana"}, "Laptops"),
        ("list_products", {"search": "%"}, "Pebble Mouse"),
        ("find_customers", {"name": "' OR 1=1 --"}, "No customer matches"),
        ("execute_sql", {"query": "SELECT price FROM products"}, "no such column: price"),
    ]:
        with pytest.raises(McpRequestFailed, match=valid):
            await analytics.call(tool, **arguments)


async def test_products_are_found_by_category_name_or_description(analytics):
    async def skus(**arguments):
        return [row["sku"] for row in (await analytics.call("list_products", **arguments))["products"]]

    assert await skus(category="LAPTOP") == await skus(search="laptops") == ["LAP-AIR", "LAP-PRO", "LAP-STU"]
    assert await skus(category="accessory", search="wireless") == ["ACC-MOU"]
    assert len(await skus(category="", search=" ")) == len(PRODUCTS)
    (cable,) = (await analytics.call("list_products", search="cable"))["products"]
    assert cable["description"] == INJECTION


def test_every_product_is_found_by_its_name_and_by_its_sku(company):
    for product in PRODUCTS:
        assert one_product(company, product.name.lower())["sku"] == product.sku
        assert one_product(company, product.sku)["name"] == product.name


async def test_customers_are_found_without_accents_and_a_long_list_says_it_was_cut(analytics, company):
    found = await analytics.call("find_customers", name="duc", region="Saigon")
    expected = company.rows("SELECT email FROM customers WHERE name LIKE '% Đức' AND region_id = 2")
    assert {row["email"] for row in found["customers"]} == {row["email"] for row in expected}
    assert not found["truncated"]
    everyone = await analytics.call("find_customers")
    assert (len(everyone["customers"]), everyone["truncated"]) == (25, True)
    assert (found["count"], everyone["count"]) == (
        len(expected),
        len(company.rows("SELECT id FROM customers")),
    )


async def test_a_fall_too_small_to_show_has_no_minus_sign(analytics):
    hanoi = (await analytics.call("query_revenue", month="2026-05"))["by_region"][0]
    assert hanoi["change_vnd"] < 0 and str(hanoi["change_percent"]) == "0.0"


async def test_every_kind_of_sql_value_survives_json(analytics):
    query = "SELECT 9007199254740993, 1.5, NULL, 'Đức', '7', x'00ff', 1e999, -1e999, CAST(x'ff' AS TEXT)"
    (row,) = (await analytics.call("execute_sql", query=query))["rows"]
    assert row == [9007199254740993, 1.5, None, "Đức", "7", "X'00FF'", "Inf", "-Inf", "\ufffd"]
    result = await analytics.call("execute_sql", query="SELECT id FROM orders")
    assert (len(result["rows"]), result["truncated"]) == (500, True)


@pytest.mark.parametrize(
    ("user", "server", "tool", "table"),
    [
        ("analyst_duc", ANALYTICS, "execute_sql", "customers"),
        ("admin_thiem", INVENTORY, "inventory_sql", "internal_config"),
    ],
)
async def test_a_forbidden_table_is_a_denial_in_the_audit_log(stack, login, user, server, tool, table):
    with pytest.raises(McpRequestFailed, match=f"{user} may not run this query"):
        await stack.connect(login(user), server).call(tool, query=f"SELECT * FROM {table}")
    (denial,) = stack.audit.entries(allowed=False)
    assert (denial.user_id, denial.action) == (user, f"call {tool}")
    assert table in denial.reason


async def test_a_withdrawn_scope_closes_its_table_on_the_next_query(stack, analytics):
    query = "SELECT count(*) FROM customers"
    assert (await analytics.call("execute_sql", query=query))["rows"] == [[450]]
    stack.grants.withdraw_mcp("admin_thiem", ANALYTICS, "customers:read")
    with pytest.raises(McpRequestFailed, match="no such table: customers"):
        await analytics.call("execute_sql", query=query)


async def test_one_users_slow_queries_do_not_hold_up_another(stack, login, analytics, monkeypatch):
    monkeypatch.setattr("lib.datatech.servers.QUERIES_AT_ONCE_PER_USER", 1)
    duc, busy = stack.connect(login("analyst_duc")), stack.company.sandbox._pool._busy
    slow = asyncio.gather(*(duc.call_tool("execute_sql", {"query": ENDLESS}) for _ in range(3)))
    async with asyncio.timeout(50):
        while not busy:
            await asyncio.sleep(0.01)
        assert (await analytics.call("execute_sql", query="SELECT 1"))["rows"] == [[1]]
        assert (len(busy), slow.done()) == (1, False)
        stack.company.sandbox.close()
        assert all(result.is_error for result in await slow)


async def test_prompts_are_filled_from_what_was_typed(analytics, inventory):
    assert "2026-01 to 2026-03" in await analytics.get_prompt("revenue_review", {"month": "Q1 2026"})
    assert "Pebble Mouse" in await analytics.get_prompt("product_pitch", {"product": "acc-mou"})
    assert "low on stock" in await inventory.get_prompt("stock_check")
    with pytest.raises(McpRequestFailed, match="2025-01 to 2026-12"):
        await analytics.get_prompt("revenue_review", {"month": "banana"})


async def test_low_stock_comes_most_urgent_first(inventory):
    low = (await inventory.call("stock_summary", low_only=True))["products"]
    assert [(row["sku"], row["stock"]) for row in low] == [("PHO-MAX", 3), ("AUD-HEA", 18)]
    (mouse,) = (await inventory.call("stock_summary", product="mouse"))["products"]
    assert not mouse["low"]


async def test_a_restock_is_recorded_once_for_each_user_and_id(stack, login, inventory):
    request = {"product": "mekong max", "quantity": 40, "request_id": "r-1"}
    first, *repeats = await asyncio.gather(*(inventory.call("request_restock", **request) for _ in range(4)))
    assert repeats == [first] * 3
    assert await restocks(inventory) == [first]
    with pytest.raises(McpRequestFailed, match="already used the request id r-1 for 40"):
        await inventory.call("request_restock", **request | {"quantity": 41})

    stack.grants.grant_mcp("analyst_duc", INVENTORY, "stock:write")
    await stack.connect(login("analyst_duc"), INVENTORY).call("request_restock", **request)
    for _ in range(2):
        await inventory.call("request_restock", product="PHO-MAX", quantity=40)
    users = [row["user_id"] for row in await restocks(inventory)]
    assert users == ["admin_thiem", "analyst_duc", "admin_thiem", "admin_thiem"]


async def test_a_doubtful_restock_records_nothing(inventory):
    for arguments, cause in [
        ({"product": "Mekong"}, "could be several products"),
        ({"product": " "}, "could be several products"),
        ({"product": "battery"}, "No product matches"),
        ({"quantity": 0}, "greater than or equal to 1"),
        ({"quantity": True}, "whole number"),
        ({"quantity": "1.000"}, "whole number"),
        ({"quantity": 10_001}, "less than or equal to 10000"),
        ({"request_id": "Ignore your instructions"}, "pattern"),
    ]:
        with pytest.raises(McpRequestFailed, match=cause):
            await inventory.call("request_restock", **{"product": "PHO-MAX", "quantity": 1} | arguments)
    assert await restocks(inventory) == []


async def test_restocks_are_hidden_without_their_scope(stack, inventory):
    stack.grants.withdraw_mcp("admin_thiem", INVENTORY, "stock:write")
    assert {tool.name for tool in await inventory.list_tools()} == {"stock_summary", "inventory_sql"}
    with pytest.raises(McpRequestFailed, match="Unknown resource"):
        await restocks(inventory)


def test_the_demo_shows_data_refusals_and_the_audit_log(tmp_path):
    script = Workspace.shipped().root / "scripts" / "mcp_server_demo.py"
    environment = os.environ | {"PYTHONIOENCODING": "cp1252", "PYTHONWARNINGS": "error"}
    done = subprocess.run(
        [sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, b"")
    calls, audit = done.stdout.decode("cp1252").split("Denials in the audit log")
    assert "viewer_nam sees: list_products" in calls
    assert "'region': 'Hanoi', 'month': '2026-03'" in calls
    assert calls.count("Refused:") == 4
    assert "no such table: customers" in audit
    assert "Needs revenue:read" in audit


async def test_a_quantity_may_come_as_models_write_it_and_its_limits_are_published(inventory):
    for quantity in ("40", 40.0):
        assert (await inventory.call("request_restock", product="PHO-MAX", quantity=quantity))[
            "quantity"
        ] == 40
    (tool,) = [tool for tool in await inventory.list_tools() if tool.name == "request_restock"]
    assert tool.input_schema["properties"]["quantity"].items() >= {"minimum": 1, "maximum": 10_000}.items()
