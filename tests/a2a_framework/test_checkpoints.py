import operator
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from lib.runs.checkpoints import LatestCheckpoints
from lib.state import Database

THREAD = {"configurable": {"thread_id": "one"}}


class Log(TypedDict):
    lines: Annotated[list[str], operator.add]


def graph_on(database, *nodes):
    graph = StateGraph(Log)
    for node in nodes:
        graph.add_node(node).add_edge(START, node.__name__)
    return graph.compile(LatestCheckpoints(database))


async def test_a_paused_graph_goes_on_from_the_file_without_repeating_finished_work(tmp_path):
    ran = []

    async def work(state):
        ran.append("work")
        return {"lines": ["worked"]}

    async def wait(state):
        return {"lines": [interrupt("Well?")]}

    await graph_on(Database(tmp_path / "c.db"), work, wait).ainvoke({"lines": []}, THREAD)
    state = await graph_on(Database(tmp_path / "c.db"), work, wait).ainvoke(Command(resume="yes"), THREAD)
    assert (sorted(state["lines"]), ran) == (["worked", "yes"], ["work"])


async def test_a_long_conversation_takes_one_row():
    async def reply(state):
        return {"lines": ["pong"]}

    database = Database()
    graph = graph_on(database, reply)
    for _ in range(20):
        state = await graph.ainvoke({"lines": ["ping"]}, THREAD)
    assert state["lines"] == ["ping", "pong"] * 20
    assert database.one("SELECT count(*) FROM checkpoints WHERE task = ''") == (1,)


async def test_the_newest_conversations_are_kept_whole_however_many_rows_they_take():
    async def work(state):
        return {"lines": ["worked"]}

    async def wait(state):
        return {"lines": [interrupt("Well?")]}

    database = Database()
    graph = graph_on(database, work, wait)
    for thread in "abc":
        await graph.ainvoke({"lines": []}, {"configurable": {"thread_id": thread}})
    rows = "SELECT thread, count(*) FROM checkpoints GROUP BY thread ORDER BY thread"
    _, *newest = database.all(rows)
    graph.checkpointer = LatestCheckpoints(database, (), 3)
    await graph.ainvoke({"lines": []}, {"configurable": {"thread_id": "d"}})
    assert database.all(rows)[:-1] == newest
