import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from lib.identity import BorrowedRights
from lib.mcp_framework import ScopedServer


def wait_for(work):
    return asyncio.run(work())


def caught(work):
    try:
        return wait_for(work)
    except BorrowedRights as error:
        return error


async def directly(work, pool):
    return await work()


async def in_a_task(work, pool):
    return await asyncio.create_task(work())


async def with_to_thread(work, pool):
    return await asyncio.to_thread(wait_for, work)


async def in_the_default_executor(work, pool):
    return await asyncio.get_running_loop().run_in_executor(None, wait_for, work)


async def in_a_shared_pool(work, pool):
    return await asyncio.wrap_future(pool.submit(wait_for, work))


async def in_a_thread_of_a_thread(work, pool):
    results = []

    def run(target):
        thread = threading.Thread(target=target)
        thread.start()
        thread.join(30)

    await asyncio.to_thread(run, lambda: run(lambda: results.append(caught(work))))
    if isinstance(results[0], Exception):
        raise results[0]
    return results[0]


WAYS = [
    directly,
    in_a_task,
    with_to_thread,
    in_the_default_executor,
    in_a_shared_pool,
    in_a_thread_of_a_thread,
]


def serve(stack, work):
    server = ScopedServer("lender")

    @server.tool(scope="lender:use")
    async def borrow() -> str:
        """Do the test's work."""
        try:
            return f"got {await work()}"
        except BorrowedRights as error:
            return f"refused: {error}"

    stack.serve_mcp(server)
    for user_id in ("viewer_nam", "admin_thiem"):
        stack.grants.grant_mcp(user_id, "lender", "lender:use")


@pytest.mark.parametrize("way", WAYS)
async def test_a_tool_may_use_only_its_own_callers_connection(stack, login, way):
    admin = login("admin_thiem")
    connection = stack.connect(admin)
    await connection.list_tools()

    async def products():
        return await connection.call("list_products")

    with ThreadPoolExecutor(1) as pool:
        serve(stack, lambda: way(products, pool))
        bookmark = stack.audit.latest_id
        answer = await stack.connect(login("viewer_nam"), "lender").call("borrow")
        assert answer.startswith("refused: lender is working for viewer_nam")
        (denial,) = stack.audit.entries(after=bookmark, allowed=False)
        assert (denial.user_id, denial.target, "admin_thiem" in denial.reason) == (
            "viewer_nam",
            "lender",
            True,
        )
        assert stack.audit.entries(after=bookmark, user_id="admin_thiem") == []

        # The pool's thread began in the viewer's call, and is not the viewer's for that.
        assert await asyncio.wrap_future(pool.submit(wait_for, products))
        assert (await stack.connect(admin, "lender").call("borrow")).startswith("got")


async def test_a_tool_cannot_make_new_credentials_from_another_users_session(stack, login):
    admin, viewer = login("admin_thiem"), login("viewer_nam")

    async def derive_a_key():
        return stack.credentials.derive_a2a_credentials(admin, "analytics_agent")

    for work in (
        derive_a_key,
        lambda: stack.connect(admin).list_tools(),
        lambda: stack.host.identity_client.token_for(admin, stack.url_of("streams")),
        lambda: stack.host.identity_client.agent_credentials(admin, "writer_agent"),
    ):
        serve(stack, work)
        bookmark = stack.audit.latest_id
        assert (await stack.connect(viewer, "lender").call("borrow")).startswith("refused")
        assert stack.audit.entries(after=bookmark, user_id="admin_thiem") == []


async def test_another_users_cell_and_thread_go_on_while_a_tool_runs(stack, login):
    entered, released = threading.Event(), threading.Event()

    async def hold():
        entered.set()
        return await asyncio.to_thread(released.wait, 60)

    serve(stack, hold)
    running = asyncio.create_task(stack.connect(login("viewer_nam"), "lender").call("borrow"))
    assert await asyncio.to_thread(entered.wait, 60)
    connection = stack.connect(login("admin_thiem"))
    assert await connection.list_tools()
    assert await in_a_thread_of_a_thread(connection.list_tools, None)
    released.set()
    assert await running == "got True"
