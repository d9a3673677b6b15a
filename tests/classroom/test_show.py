import asyncio
import re
from html.parser import HTMLParser
from itertools import combinations

import nbformat
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langgraph.graph import END, START, MessagesState, StateGraph
from nbclient import NotebookClient

from lib.a2a_framework.replies import Report, ToolUse
from lib.classroom import show
from lib.classroom.scoring import Point, Scorecard
from lib.classroom.show import runs
from lib.classroom.show.drawings import BOX_HEIGHT, Arrow, Box, lay_out
from lib.errors import WorkshopError
from lib.figures import Doubt
from lib.identity.audit import AuditLog
from lib.runs import Change, Progress, Run, Span, Step, set_display
from lib.runs.progress import listener_for
from lib.supervisor import DelegatedPart, Missing, Outcome

MARKUP = '<script>x</script><img src="x" onerror="x">[a](b) ![a](b) <ftp://a> $5 or $6'
JWT = "eyJhbGciOiJFUzI1NiJ9.eyJzdWIiOiJkdWMifQ.c2lnbmF0dXJl"
API_KEY = "sk.duc.agent.0123456789abcdef"


def run_of(text):
    spans = [Span("agent", "agent", 0, 2), Span(text, "model", 0.5, 1, 1, 1200, 30)]
    doubts, changes = [Doubt(text[:8], 0, 8, text)], [Change("1", text, {}, text, "failed", text)]
    return Run(
        text, text, text, [Step(text, {text: text}, text)], spans, text, doubts=doubts, changes=changes
    )


def outcome_of(text, state="completed"):
    counts = {"model_calls": 1, "input_tokens": 1, "output_tokens": 1}
    steps = [ToolUse(tool="query", arguments={}, result=text)]
    report = Report(steps=steps, unsupported=[], caveats=[], model=text, by_stand_in=False, **counts)
    delegation = DelegatedPart(text, text, state, text, report=report)
    return Outcome(text, text, text, [delegation], [Missing(text, "writer", text)], caveats=[text])


def audit_of(text):
    log = AuditLog()
    log.record(False, text, text, text, text, text)
    return log.entries()


DISPLAYS = {
    "table": lambda text: show.table([{text: text, "list": [text, {text: text}]}], text),
    "record": lambda text: show.table({text: text}),
    "grid": lambda text: show.grid({text: [text]}, text),
    "audit": lambda text: show.audit(audit_of(text)),
    "markdown": show.markdown,
    "code": lambda text: show.code({text: [text]}, text),
    "note": lambda text: show.note(f"{text} `{text}`"),
    "run": lambda text: show.run(run_of(text)),
    "waterfall": lambda text: show.waterfall(run_of(text)),
    "outcome": lambda text: show.outcome(outcome_of(text)),
    "calls": lambda text: show.calls(outcome_of(text)),
    "scorecard": lambda text: show.scorecard(Scorecard([Point(text, False, text)])),
    "card": lambda text: show.card({"name": text, "skills": [{"name": text, "examples": [text]}]}),
    "bars": lambda text: show.bar_chart({text: 1}, title=text, unit=text),
    "lines": lambda text: show.line_chart([{"x": text, "y": 1, "by": text}], x="x", y="y", by="by"),
    "panels": lambda text: show.side_by_side({text: [text, ValueError(text), run_of(text)]}),
}


def elements(display):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(display._repr_html_())
    return found


@pytest.mark.parametrize("name", DISPLAYS)
def test_text_stays_text(name):
    display = DISPLAYS[name](MARKUP)
    assert not {"script", "img", "a"} & {tag for tag, _ in elements(display)}
    assert not any("onerror" in attributes for _, attributes in elements(display))
    assert "<script>x</script>" in repr(display)


@pytest.mark.parametrize("name", DISPLAYS)
def test_no_credential_is_shown_whole(name):
    page = DISPLAYS[name](f"{API_KEY} {JWT}")._repr_html_()
    assert "0123456789abcdef" not in page and "eyJzdWIi" not in page
    assert "sk.duc.agent.…" in page


@pytest.mark.parametrize("name", DISPLAYS)
def test_huge_or_broken_text_is_cut_and_can_be_sent(name):
    page = DISPLAYS[name]("long " * 200_000 + ("" if name == "audit" else "\ud800"))._repr_html_().encode()
    assert len(page) < 300_000


def test_markdown_keeps_tables_and_emphasis():
    tags = {tag for tag, _ in elements(show.markdown("# Title\n**a**\n\n| b |\n|--:|\n| 1 |"))}
    assert {"strong", "table", "td"} <= tags and "h1" not in tags


def test_token_is_explained_without_its_signature(login):
    session = login("analyst_duc")
    text = repr(show.token(session))
    assert "sub | analyst_duc | subject" in text and "alg | ES256" in text
    assert session.token.rpartition(".")[2] not in show.token(session.token).html
    with pytest.raises(WorkshopError, match="carries no claims"):
        show.token(API_KEY)


def test_exchange_hides_the_secrets_in_json(http):
    response = http.post("/login", json={"user_id": "analyst_duc", "password": "duc123"})
    text = repr(show.exchange(response))
    assert "POST /login HTTP/1.1" in text and "200 OK" in text and '"user_id": "analyst_duc"' in text
    assert "duc123" not in text and response.json()["session_token"] not in text


def test_exchange_hides_the_secrets_in_headers_forms_and_queries(http):
    secret = "0123456789abcdef" * 3
    response = http.post(
        f"/oauth/token?api_key={secret}",
        data={"grant_type": "client_credentials", "client_secret": secret},
        headers={"Authorization": f"Bearer {secret}", "X-API-Key": secret},
    )
    text = repr(show.exchange(response))
    assert secret not in text
    assert "grant_type=client_credentials" in text and "Bearer 012345…" in text


def test_table_groups_digits_but_not_those_of_a_label():
    rows = [{"year": 2026, "order_id": 12345, "revenue": 1250000, "share": 0.00042}, {"year": None}]
    assert repr(show.table(rows)).splitlines()[1] == "2026 | 12345 | 1,250,000 | 0.00042"


def test_table_of_a_query_keeps_repeated_names_and_says_what_was_cut():
    result = {"columns": ["n", "n"], "rows": [[n, -n] for n in range(1, 151)], "truncated": True}
    lines = repr(show.table(result)).splitlines()
    assert lines[:2] == ["n | n", "1 | -1"]
    assert lines[-2:] == [
        "Cut: the first 100 of 150 rows.",
        "The query had more rows than the server returns.",
    ]
    assert repr(show.table([])) == "No rows."


def test_grid_marks_who_has_what():
    lines = repr(show.grid({"duc": ["sql", "products"], "nam": ["products"]})).splitlines()
    assert lines[2:] == ["sql | ✓ | –", "products | ✓ | ✓"]


def test_run_shows_its_caveats():
    run = Run("duc", "How much?", "About 7 billion.", without_data=True, by_stand_in=True)
    text = repr(show.side_by_side({"Mine": run}))
    assert "rests on no data" in text and "offline stand-in" in text


def test_waterfall_places_each_bar_by_its_time():
    assert "margin-left: 25.0%; width: 50.0%" in show.waterfall(run_of("model")).html


def test_calls_are_those_of_the_run():
    assert repr(show.calls(outcome_of("duc", "failed"))).splitlines()[1] == (
        "duc → supervisor; supervisor → duc (failed); duc → query; supervisor → writer (not called)"
    )


def test_graph_shows_every_edge_of_a_langgraph():
    graph = (
        StateGraph(MessagesState).add_node("plan", lambda state: state).add_node("act", lambda state: state)
    )
    graph.add_edge(START, "plan").add_edge("act", "plan").add_conditional_edges(
        "plan", lambda state: END, ["act", END]
    )
    edges = repr(show.graph(graph.compile())).splitlines()[1].split("; ")
    assert sorted(edges) == ["act → plan", "plan → act", "plan → end", "start → plan"]


@given(st.sets(st.tuples(st.integers(0, 7), st.integers(0, 7))))
def test_boxes_of_any_graph_fit_and_do_not_overlap(links):
    boxes = {number: Box("x" * (number + 1)) for number in range(8)}
    drawing = lay_out(boxes, [Arrow(*link) for link in links])
    assert len(drawing.curves) == len(links)
    assert all(0 <= box.x - box.width / 2 < box.x + box.width / 2 <= drawing.width for box in drawing.boxes)
    for a, b in combinations(drawing.boxes, 2):
        assert abs(a.x - b.x) > (a.width + b.width) / 2 or abs(a.y - b.y) > BOX_HEIGHT


def test_chart_takes_the_colour_of_the_page_and_any_script():
    page = show.bar_chart({"Đà Nẵng 東京 $a$": 1250000}).html
    assert ">Đà Nẵng 東京 $a$<" in page and ">1,250,000<" in page
    assert "currentColor" in page and not re.search(r"#000000|<style", page)


@pytest.mark.parametrize(
    ("rows", "words"),
    [([{"x": 1}], "no field 'y'"), ([{"x": 1, "y": "2"}], "needs numbers"), ([{"x": 1, "y": 2}] * 2, "by=")],
)
def test_chart_that_would_mislead_is_refused(rows, words):
    with pytest.raises(WorkshopError, match=words):
        show.line_chart(rows, x="x", y="y")


async def test_card_and_live_task_of_a_real_agent(stack, login, capsys):
    session = login("analyst_duc")
    assert "API key, in the header X-API-Key" in repr(
        show.card(await stack.agents.client.card("analytics_agent"))
    )
    assert "OAuth2 client credentials" in repr(show.card(await stack.agents.client.card("writer_agent")))
    replies = stack.agents.client.stream(session, "analytics_agent", "Revenue in Hanoi in 2026-12?")
    assert (await show.task(replies)).state == "completed"
    frames = capsys.readouterr().out.split("analytics_agent · task")[1:]
    assert "completed" not in frames[0] and "working" in frames[-1] and "completed" in frames[-1]
    with pytest.raises(WorkshopError, match="open a new one"):
        await show.task(replies)


def doubt_about(answer, figure):
    return Doubt(figure, answer.index(figure), answer.index(figure) + len(figure), f'“{figure}” is "off".')


def test_a_doubtful_figure_is_underlined_with_its_reason():
    answer = "Hanoi had **31.6%**.\n\n| Region | Orders |\n|---|--:|\n| Hue | 250 |"
    doubts = [doubt_about(answer, "250"), doubt_about(answer, "31.6%")]
    display = show.run(Run("duc", "?", answer, doubts=doubts))
    assert re.findall(r"<u [^>]*>(.*?)</u>", display.html) == ["31.6%", "250"]
    assert next(found["title"] for tag, found in elements(display) if tag == "u") == '“31.6%” is "off".'
    assert "<strong><u " in display.html and '“250” is "off".' in repr(display)


@given(
    st.lists(st.sampled_from(["**5** ", "`7%` ", "12.5 ", "<b> ", "\n\n- a ", "\n```\n", f"{JWT} "])).map(
        "".join
    ),
    st.randoms(),
)
def test_underlining_never_changes_the_text(answer, random):
    figures = [found for found in re.finditer(r"\d[\d.%]*", answer) if random.random() < 0.7]
    doubts = [Doubt(found[0], *found.span(), "<i>") for found in figures]
    assert repr(show.markdown(answer, doubts)) == repr(show.markdown(answer))


@pytest.mark.parametrize(("state", "badge"), [("declined", "declined"), ("failed", "change-failed")])
def test_a_change_that_was_not_made_is_never_green_and_shows_no_words_for_the_model(state, badge):
    change = Change("1", "restock", {"units": 5}, "Order 5 phones", state)
    step = Step("restock", {"units": 5}, "Do not try it again.", failed=True, declined=state == "declined")
    run = Run("admin", "Restock", "Sorry.", [step], changes=[change])
    part = DelegatedPart("inventory", "Restock", "completed", changes=[change])
    outcome = Outcome("admin", "Restock", str(change), [part], changes=[change], caveats=[str(change)])
    for display in (show.run(run), show.outcome(outcome), show.calls(outcome)):
        assert "good" not in display.html and "completed" not in display.html
        assert "Do not try" not in display.html
    assert repr(show.run(run)).count(str(change)) == repr(show.outcome(outcome)).count(str(change)) == 1
    assert f"inventory · {badge}" in repr(show.outcome(outcome))


async def test_a_task_whose_change_was_declined_is_not_shown_as_completed(stack, login, capsys):
    admin, agents = login("admin_thiem"), stack.agents.client
    asked = await agents.send(admin, "inventory_agent", "Restock 50 units of Mekong Max Phone.")
    await show.task(agents.stream(admin, "inventory_agent", "no", task_id=asked.task_id))
    last_frame = capsys.readouterr().out.split("inventory_agent · task")[-1]
    assert "| declined" in last_frame and "completed" not in last_frame


def test_a_scorecard_counts_facts_and_format_apart():
    points = [Point("total", True, group="Facts"), Point("title", False, "None.", group="House format")]
    text = repr(show.scorecard(Scorecard(points)))
    assert "Facts: 1 of 1" in text and "House format: 0 of 1" in text and "1 of 2" not in text


def test_a_panel_that_is_labelled_with_its_user_names_them_once():
    run, outcome = Run("viewer_nam", "?", "No."), Outcome("admin_thiem", "?", "Yes.")
    text = repr(show.side_by_side({"viewer_nam": run, "admin_thiem": [outcome], "Again": run}))
    assert (text.count("viewer_nam"), text.count("admin_thiem")) == (2, 1)


def test_fenced_lines_in_a_message_are_code():
    display = show.note("It failed:\n```python\nprint(`a` < 1)\n```\nMend `a`.")
    assert [tag for tag, _ in elements(display)][-2:] == ["pre", "code"]
    assert repr(display).splitlines() == ["It failed:", "print(`a` < 1)", "Mend a."]


LIVE_CELLS = [
    """
import asyncio
from langchain.agents import create_agent
from lib.classroom import show
from lib.events.agent import ScriptedModel
from lib.runs import ask
from lib.stack import Stack

stack = Stack()
session = stack.login("analyst_duc", "duc123")
show.follow_runs()
writer = create_agent(ScriptedModel(replies=[{"when": "", "say": "One two three", "seconds_per_word": 0.3}]))

async def list_products() -> str:
    "List the products that we sell."
    await asyncio.sleep(0.5)
    return "Phone"

worker = create_agent(stack.chat_model(), [list_products])
""",
    """
runs = await asyncio.gather(ask(writer, "Count", session), ask(worker, "List the products.", session))
show.run(runs[0])
""",
    """
with show.quietly():
    await ask(writer, "Unseen", session)
stack.stop()
""",
]


def test_a_waiting_cell_shows_steps_and_text_and_saves_only_its_final_display():
    frames = []

    class Watching(NotebookClient):
        def process_message(self, message, cell, index):
            if message["msg_type"] in ("display_data", "update_display_data"):
                frames.append(message["content"]["data"]["text/plain"])
            return super().process_message(message, cell, index)

    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(each) for each in LIVE_CELLS])
    Watching(notebook, timeout=120).execute()
    assert any("One" in frame and "three" not in frame for frame in frames)
    assert any("calling list_products()" in frame for frame in frames)
    assert "Unseen" not in str(frames) and notebook.cells[2].outputs == []
    (shown,) = (output for output in notebook.cells[1].outputs if any(output.data.values()))
    assert shown.output_type == "execute_result" and "One two three" in shown.data["text/plain"]


@pytest.fixture
def live(monkeypatch, capsys):
    """Follow runs outside a kernel, where each frame is printed. Give a function that reads them."""
    monkeypatch.setattr(runs, "get_ipython", lambda: True)
    monkeypatch.setattr(runs, "REDRAW_SECONDS", 0)
    show.follow_runs()
    yield lambda: capsys.readouterr().out
    set_display(None)


async def test_a_supervisors_parts_and_their_steps_appear_while_it_works(stack, login, live):
    await stack.supervisor().ask(login("analyst_duc"), "What was the revenue in Hanoi in 2026-12?")
    frames = live()
    assert "analytics_agent · working" in frames and "✓ query_revenue" in frames


async def test_a_run_that_is_stopped_leaves_its_changes_on_screen(live):
    change = Change("1", "restock", {}, "Order 5 phones", "made")
    with pytest.raises(asyncio.CancelledError), listener_for("admin", "Restock", None) as on_progress:
        on_progress(Progress("change", change=change))
        raise asyncio.CancelledError
    assert live().strip() == str(change)
