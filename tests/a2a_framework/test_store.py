import sqlite3
import time
from dataclasses import replace

import pytest
from a2a.server.context import ServerCallContext
from a2a.server.routes.common import StarletteUser
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import ListTasksRequest, Task, TaskState
from a2a.utils.errors import InvalidParamsError
from hypothesis import given
from hypothesis import strategies as st
from starlette.authentication import SimpleUser

from lib.a2a_framework.replies import Reply, status_message
from lib.a2a_framework.store import CUT_OFF, ChangeLog, SqliteTaskStore, TaskTable
from lib.identity import AuditLog
from lib.runs import Change
from lib.runs.checkpoints import KEPT_SECONDS, Retention
from lib.state import Database

NOW = int(time.time())
WORKING, WAITING = TaskState.TASK_STATE_WORKING, TaskState.TASK_STATE_INPUT_REQUIRED
DONE, CANCELED = TaskState.TASK_STATE_COMPLETED, TaskState.TASK_STATE_CANCELED
AN, BINH = (ServerCallContext(user=StarletteUser(SimpleUser(name))) for name in ("an", "binh"))
ORDER = Change("c1", "order", {"units": 5}, "Order 5 units", "approved")


def store_on(database, changes=None):
    return SqliteTaskStore(TaskTable(database, changes or ChangeLog(Database())), "agent", AuditLog())


def task(task_id, state=DONE, context_id="c", age=0):
    status = {"state": state, "timestamp": {"seconds": NOW - age}}
    return Task(id=str(task_id), context_id=context_id, status=status)


async def pages(store, **filters):
    found = [await store.list(ListTasksRequest(**filters), AN)]
    while token := found[-1].next_page_token:
        found.append(await store.list(ListTasksRequest(**filters, page_token=token), AN))
    return found


@given(
    st.lists(
        st.tuples(st.booleans(), st.sampled_from([WORKING, DONE]), st.sampled_from("ab"), st.integers(0, 3))
    ),
    st.fixed_dictionaries(
        {},
        optional={
            "page_size": st.integers(1, 4),
            "context_id": st.just("a"),
            "status": st.just(DONE),
            "status_timestamp_after": st.sampled_from([{"seconds": NOW - 1}, {"seconds": 10**11}]),
        },
    ),
)
async def test_it_lists_what_the_sdks_own_store_lists(tasks, filters):
    ours, theirs = store_on(Database()), InMemoryTaskStore()
    for number, (is_ans, *fields) in enumerate(tasks):
        for store in (ours, theirs):
            await store.save(task(number, *fields), AN if is_ans else BINH)
    assert await pages(ours, **filters) == await pages(theirs, **filters)


async def test_a_made_up_page_token_is_refused():
    with pytest.raises(InvalidParamsError):
        await store_on(Database()).list(ListTasksRequest(page_token="page two"), AN)


async def test_only_its_owner_changes_a_task_and_only_until_it_ends():
    store = store_on(Database())
    await store.save(task(1, WORKING), AN)
    await store.save(task(1, DONE), BINH)
    await store.delete("1", BINH)
    await store.save(task(1, CANCELED), AN)
    await store.save(task(1, DONE), AN)
    assert (await store.get("1", AN)).status.state == CANCELED


async def test_opening_the_table_fails_running_tasks_and_leaves_the_others():
    database = Database()
    before = store_on(database)
    for state in (WORKING, WAITING, DONE):
        await before.save(task(state, state), AN)
    after = store_on(database)
    cut_off, waiting, done = [(await after.get(str(state), AN)).status for state in (WORKING, WAITING, DONE)]
    assert (cut_off.state, cut_off.message.parts[0].text) == (TaskState.TASK_STATE_FAILED, CUT_OFF)
    assert (waiting.state, done.state) == (WAITING, DONE)


@pytest.mark.parametrize(("kept", "left"), [(10, ["0", "1", "2"]), (2, ["0", "1"])])
async def test_old_and_surplus_tasks_are_swept(kept, left):
    database = Database()
    store = store_on(database)
    for age in (0, 1, 2, KEPT_SECONDS + 1):
        await store.save(task(age, age=age), AN)
    Retention(database, "tasks", kept).sweep_if_due()
    assert [each.id for each in (await pages(store))[0].tasks] == left


async def test_saving_is_what_sweeps():
    store = store_on(Database())
    await store.save(task(1, age=KEPT_SECONDS + 1), AN)
    assert await store.get("1", AN) is None


async def test_a_running_task_is_written_once_for_each_state_and_read_as_it_is_now():
    database = Database()
    store, running = store_on(database), task(1, WORKING)
    await store.save(running, AN)
    written = database.one("SELECT total_changes()")
    for _ in range(50):
        running.artifacts.add().parts.add(text="word")
        await store.save(running, AN)
    assert database.one("SELECT total_changes()") == written
    assert await store.get("1", AN) == (await pages(store))[0].tasks[0] == running


@pytest.mark.parametrize("state", [WORKING, WAITING], ids=["while working", "before its state was written"])
async def test_a_task_that_was_cut_off_after_a_yes_says_so_and_does_not_ask_again(state):
    database, changes = Database(), ChangeLog(Database())
    await store_on(database, changes).save(task(1, state), AN)
    changes.record("1", ORDER)
    reply = Reply("agent", await store_on(database, changes).get("1", AN))
    assert (reply.state, reply.note, reply.changes) == ("failed", f"{CUT_OFF} {ORDER}", [ORDER])


async def test_a_second_question_still_waits_after_a_restart():
    database, changes, asking = Database(), ChangeLog(Database()), task(1, WAITING)
    changes.record("1", replace(ORDER, state="made"))
    asking.status.message.CopyFrom(status_message("1", "c", "And 9,000?", changes=changes.of("1")))
    await store_on(database, changes).save(asking, AN)
    assert await store_on(database, changes).get("1", AN) == asking


def test_on_a_full_disk_an_approval_raises_and_a_result_is_still_known():
    database = Database()
    changes = ChangeLog(database)
    changes.record("1", ORDER)
    database.execute("PRAGMA query_only = ON")
    changes.record("1", replace(ORDER, state="made"))
    with pytest.raises(sqlite3.OperationalError):
        changes.record("1", replace(ORDER, id="c2"))
    assert [change.state for change in changes.of("1")] == ["made", "failed"]
