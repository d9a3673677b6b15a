"""How the checks treat answers that differ from the solutions.

An answer is the solution's cell with some edits. It runs among its lab's own variables, in this process.
The answers that stand in `generate_notebooks.py` are tried in real kernels, by `tests/test_labs.py`.
"""

import ast
import asyncio
import inspect
import itertools
import linecache
import re
import sys
import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest

import nb_common
from lib.classroom import show
from lib.classroom.checks import lab1, lab1_part2, lab2, lab2_part2, lab3, lab3_part2
from lib.stack import Stack
from lib.workspace import MARKER, Workspace

MODULES = (lab1, lab1_part2, lab2, lab2_part2, lab3, lab3_part2)
EXERCISES = {exercise.id: exercise for module in MODULES for exercise in module.EXERCISES}
LABS = nb_common.read_labs(Workspace.shipped().root / MARKER)
CELL_NUMBERS = itertools.count()


async def run_cell(code, names):
    """Run code under a file name of the kind that a kernel gives to a cell."""
    file = f"ipykernel_0/{next(CELL_NUMBERS)}.py"
    linecache.cache[file] = (len(code), None, code.splitlines(keepends=True), file)
    result = eval(compile(code, file, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    if inspect.iscoroutine(result):
        await result


class Student:
    """Has run every cell of each lab that they have opened, with the solutions, and checked nothing."""

    def __init__(self, stack):
        self.stack = stack
        self.variables = {}

    async def answer(self, exercise_id, edits, **options):
        lab = LABS[int(exercise_id[0]) - 1]
        (cell,) = (cell for cell in lab.cells if cell.kind == "code" and cell.exercise_id == exercise_id)
        names = dict(await self._variables_at(lab, cell))
        verdicts = []

        async def check(_, *answers):
            verdicts.append(await replace(EXERCISES[exercise_id], **options).judge(self.stack, *answers))

        await run_cell(edited(cell.solution, edits), names | {"lab": SimpleNamespace(check=check)})
        return verdicts[0]

    async def variables_at_the_end_of(self, lab):
        return dict(await self._variables_at(lab, lab.cells[-1]))

    async def _variables_at(self, lab, wanted):
        if lab.name not in self.variables:
            self.variables[lab.name] = {}
            unchecked = SimpleNamespace(check=lambda *given: asyncio.sleep(0), progress=lambda: None)
            names = {"stack": self.stack, "show": show, "lab": unchecked}
            for cell in (cell for cell in lab.cells if cell.kind == "code"):
                self.variables[lab.name][cell.solution] = dict(names)
                await run_cell(re.sub(r"(?m)^(lab = .*|stack = lab.stack)$", "", cell.solution), names)
        return self.variables[lab.name][wanted.solution]


def edited(code, edits):
    """In the text to replace, a space stands for any white space, and `…` for anything."""
    for old, new in edits.items():
        pattern = re.escape(old).replace(r"\ ", r"\s*").replace("…", ".*?")
        code, count = re.subn(pattern, lambda match, new=new: new, code, flags=re.DOTALL)
        assert count, f"The solution no longer has: {old}"
    return code


@pytest.fixture(scope="module")
def student(database):
    with Stack(database=database) as stack:
        yield Student(stack)


NARROW = ', scopes=["products:read"]'
BUILD = "return await build_analytics_agent(connection, model)"
LOWEST = 'revenue = await…["region"])'
MIDDLEWARE = "stack.skills_for(session).middleware(tools)"
DESCRIPTION = '"Works out revenue shares.…percentage."'
EXCHANGED = 'response.json()["access_token"]'

RIGHT = [
    ("1.1", {"def token": "async def token", NARROW: ', "products:read"'}),
    ("1.2", {"post(…headers)": 'post("tools/call", dict(arguments=arguments, name=name), headers=headers)'}),
    (
        "1.3",
        {
            LOWEST: 'sql = f"SELECT name FROM revenue JOIN regions ON id = region_id "\n'
            "    sql += f\"WHERE month = '{month}' ORDER BY revenue_vnd\"\n"
            '    return (await connection.call("execute_sql", query=sql))["rows"][0][0]'
        },
    ),
    ("1.4", {" -> int": ""}),
    ("1.4", {"def monthly": "async def monthly", "math.ceil(price_vnd / months)": "-(-price_vnd // months)"}),
    ("1.5", {"Answer with your tools. Never guess.": ""}),
    ("1.6", {BUILD: "return create_agent(model, await langchain_tools(connection))"}),
    ("1.7", {"self.keys.get_signing_key_from_jwt(token)": "self.keys.get_signing_key_from_jwt(token).key"}),
    ("1.8", {" -> list[str]:": ":", "streamable_http_app()": "streamable_http_app(json_response=True)"}),
    (
        "1.9",
        {"async with…token})": 'response = httpx2.post(self.url, data={"token": token}, auth=self.auth)'},
    ),
    (
        "1.11",
        {
            'add_node("act", act)': 'add_node("act", ToolNode(tools, handle_tool_errors=True))',
            "def agent_loop": "from langgraph.prebuilt import ToolNode\ndef agent_loop",
        },
    ),
    ("1.12", {'tool.model_dump(mode="json")': "hash(tool.model_dump_json())"}),
    (
        "2.1",
        {"- {skill.name}: {skill.description}": "<skill name='{skill.name}'>{skill.description}</skill>"},
    ),
    ("2.2", {"abs(current - prior) * 10 <= prior": "-10 <= (current - prior) * 100 / prior <= 10"}),
    ("2.4", {'key=lambda row: -row["revenue_vnd"]': 'key=lambda row: row["revenue_vnd"], reverse=True'}),
    (
        "2.5",
        {
            DESCRIPTION: "\"Shows what share of the latest month's revenue came from each "
            'region. Use for regional revenue shares."'
        },
    ),
    (
        "2.5",
        {
            DESCRIPTION: "\"Calculates each region's share of total revenue. "
            'Use when asked about revenue share or percent by region."'
        },
    ),
    (
        "2.5",
        {
            DESCRIPTION: '"Regional revenue percentages. '
            'Use when asked what percentage of revenue each region makes."'
        },
    ),
    ("2.5", {DESCRIPTION: '"Show each region\'s percentage share of revenue."'}),
    (
        "2.4",
        {
            'revenue["rows"]': 'revenue["by_region"]',
            "row['revenue_vnd'] / revenue['total_vnd'] * 100": "row['share_percent']",
        },
    ),
    ("2.6", {"raise ToolException(": "return (", ' and path.name != "SKILL.md"': ""}),
    ("2.6", {"name: str": "name: __import__('typing').Literal[tuple(instructions)]"}),
    ("2.7", {"not file.is_relative_to(folder)": "folder not in file.parents"}),
    ("2.7", {"raise ToolException(": "return (", ") from None": ")"}),
    ("2.9", {"2 * statistics.stdev": "1.96 * statistics.stdev"}),
    ("2.10", {"def flush": "async def flush"}),
    (
        "2.11",
        {"names[span.parent_id]": "next(s.name for s in spans if s.span_id == span.parent_id)"},
    ),
    (
        "3.1",
        {
            "data=form": 'data={"grant_type": "client_credentials"}, '
            'auth=(form["client_id"], form["client_secret"])'
        },
    ),
    ("3.5", {"updater.reject(updater.new_agent_message([reason]))": "updater.reject()"}),
    ("3.7", {'{"bearer":': '{"login":'}),
    (
        "3.8",
        {' == "/.well-known/agent-card.json"': '.startswith("/.well-known/")'},
    ),
    ("3.9", {"['price_vnd']:,}": "['price_vnd']}"}),
    ("3.10", {"work(state: Any": "work(state: Job"}),
    ("3.11", {"interrupt(changes)": 'interrupt({"question": "May I?", "parts": changes})'}),
]

WRONG = [
    (
        "1.1",
        {"return stack…])": "return asyncio.sleep(0)", "def token": "import asyncio\nasync def token"},
        "Put `await`",
    ),
    ("1.1", {"products:read": "revenue:read"}, "cannot read products"),
    ("1.2", {'"arguments": arguments': '"arguments": {}'}, "given `arguments`"),
    ("1.3", {'row["revenue_vnd"]': 'row["orders"]'}, "fewest orders"),
    ("1.3", {"connection.call": "analytics.call"}, "`analytics` is Đức's"),
    ("1.3", {", month=month": ""}, "had the lowest revenue"),
    ("1.4", {"math.ceil(price_vnd / months)": "price_vnd // 0"}, "ZeroDivisionError"),
    ("1.4", {"math.ceil(price_vnd / months)": "price_vnd / months"}, "does not fit its return hint"),
    ("1.4", {"math.ceil(": "round("}, "83,334 a month"),
    ("1.4", {"price_vnd: int": "price_vnd"}, "Keep the hint"),
    ("1.4", {"Literal[3, 6, 12]": "int"}, "5 months"),
    ("1.5", {"system_prompt=prompt": "system_prompt=connection.list_resources"}, "cannot take a method"),
    ("1.6", {NARROW: "", BUILD: BUILD.replace("model", "stack.chat_model()")}, "another model"),
    (
        "1.6",
        {
            NARROW: "",
            BUILD: "return create_agent(model, "
            '[t for t in await langchain_tools(connection) if t.name == "list_products"])',
        },
        "Hiding tools from the model is not enough",
    ),
    ("1.6", {NARROW: ', scopes=["products:read", "revenue:read"]'}, "still allows revenue:read"),
    ("1.7", {'"require": ["exp", "sub"]': '"verify_signature": False'}, "- an unsigned token"),
    ("1.7", {'"require": ["exp", "sub"]': '"verify_signature": False'}, "- a token with the wrong algorithm"),
    (
        "1.7",
        {'"require": ["exp", "sub"]': '"verify_aud": False', "audience=self.audience,": ""},
        "- a token for another audience",
    ),
    ("1.7", {'"require": ["exp", "sub"]': ""}, "- a token with no `exp`"),
    ("1.7", {'decoded["header"].get("typ") != "at+jwt"': "False"}, "- an ID token"),
    ("1.7", {"self.keys.get": "keys.get"}, "your company's issuer"),
    ("1.7", {'metadata["jwks_uri"]': 'issuer + "/oauth/jwks"'}, "through the `jwks_uri`"),
    ("1.7", {"self.keys.get": "jwt.PyJWKClient(self.keys.uri).get"}, "again for each token"),
    ("1.7", {"jwt.PyJWTError": "jwt.InvalidTokenError"}, "unknown key, it raised"),
    ("1.7", {'dict(decoded["payload"])': "decoded"}, "return its payload"),
    ("1.8", {"token_verifier=verifier, auth=auth, ": ""}, "no token at all got through"),
    (
        "1.8",
        {"validate_token_resource=True": "validate_token_resource=False"},
        "another audience got through",
    ),
    ("1.8", {'required_scopes=["notes:read"],': ""}, "without `notes:read` got through"),
    (
        "1.8",
        {'required_scopes=["notes:read"]': 'required_scopes=["notes:read", "notes:write"]'},
        "A user with `notes:read`",
    ),
    ("1.8", {"setdefault(caller.subject": "setdefault(caller.client_id"}, "another user's note"),
    ("1.8", {"setdefault(caller.subject": "setdefault(caller.token"}, "came back with a new token"),
    ("1.8", {'own_notes("notes:write")': 'own_notes("notes:read")'}, "without `notes:write` added a note"),
    ("1.8", {"server.streamable_http_app()": "server"}, "streamable_http_app"),
    ("1.9", {"auth=self.auth, ": ""}, "your own id and secret"),
    ("1.9", {'if not answer["active"]': "if not answer"}, "Return `None`, and the SDK answers 401"),
    ("1.9", {'answer["scope"].split()': '[answer["scope"]]'}, "split `scope`"),
    (
        "1.9",
        {'answer["scope"]': 'jwt.decode(token, options={"verify_signature": False})["scope"]'},
        "withdrawn scope got through",
    ),
    (
        "1.9",
        {
            "except httpx2.HTTPError: return None": "except httpx2.HTTPError: "
            "return AccessToken(token=token, client_id='?', scopes=[])"
        },
        "while the issuer was down",
    ),
    ("1.10", {"client.call_tool(name": "client.call_tool(tool.name"}, "sees the loop's last value"),
    ("1.10", {'"\\n".join(…"text")': "result.content[0].text"}, "Join the texts"),
    ("1.10", {"if result.is_error": "if False"}, "as a success"),
    ("1.10", {"handle_tool_error=True": "handle_tool_error=False"}, "handle_tool_error=True"),
    ("1.11", {".tool_calls:": ".tool_calls[:1]:"}, "Each call needs one"),
    ("1.11", {"except Exception": "except KeyError"}, "The first of two tools raised"),
    ("1.11", {"except Exception": "except RuntimeError"}, "does not exist"),
    ("1.11", {'state["turns"] < max_turns': "True"}, "did not end"),
    ("1.11", {"< max_turns": "<= max_turns"}, "8 times, not 10"),
    ("1.11", {'await by_name[call["name"]].ainvoke': 'by_name[call["name"]].invoke'}, "sync invocation"),
    ("1.11", {"builder.compile()": "builder"}, "That is the builder"),
    ("1.12", {'mode="json"': 'include={"description", "input_schema"}'}, "new annotations"),
    (
        "1.12",
        {"self.accepted.get(tool.name)": 'self.accepted.get(tool.name, tool.model_dump(mode="json"))'},
        "nobody has accepted",
    ),
    (
        "1.12",
        {"held_back.append(tool.name)": "held_back.append(tool.name); self.accept(tool)"},
        "second look",
    ),
    ("1.13", {'["courier:read", "courier:write"]': '["courier:write"]'}, "A clerk cannot call"),
    ("1.13", {'["courier:read"]': '["courier:read", "courier:write"]'}, "A reader can call `cancel_parcel`"),
    # A PyJWK holds its own algorithm, so the slip does harm only with the bare key.
    (
        "1.7",
        {'["ES256"]': '[jwt.get_unverified_header(token)["alg"]]', "_jwt(token)": "_jwt(token).key"},
        "Never let the token choose",
    ),
    ("1.7", {'.get("typ")': '["typ"]'}, "use `.get`"),
    ("1.8", {"resource_server_url=url": "resource_server_url=vault.url"}, "not the vault's"),
    ("1.9", {"except httpx2.HTTPError": "except httpx2.HTTPStatusError"}, "hangs up, your server crashes"),
    ("1.11", {"ainvoke(call)": 'ainvoke(call["args"])'}, "the whole `call`"),
    ("1.11", {"tool_calls else": 'tool_calls and state["turns"] < max_turns else'}, "At the limit"),
    ("2.1", {"in skills)": "in catalogue.skills())"}, "`skills` that you are given"),
    ("2.1", {'"\\n".join': '" ".join'}, "a line of its own"),
    ("2.2", {"abs(current - prior) * 10 <= prior": "abs(current - prior) <= 10"}, "however many VND"),
    ("2.3", {"stack.connect(session, …)": "analytics"}, "someone else's tools"),
    ("2.3", {"create_agent(model, tools": "create_agent(model, []"}, "Give `tools` to `create_agent`"),
    ("2.3", {"middleware(tools)": "middleware([])"}, "Hand `tools` to the middleware"),
    ("2.3", {"create_agent(model": "create_agent(stack.chat_model()"}, "another model"),
    ("2.4", {"lines.append(": "print("}, "do not `print`"),
    ("2.4", {" * 100": ""}, "should have 50.0%"),
    ("2.4", {"* 100": "* math.floor(100)"}, "failed at `lines.append("),
    ("2.4", {"* 100": "* math.floor(100)"}, "may import: "),
    ("2.5", {"path `scripts/shares.py`": "path `scripts/share.py`"}, "no such file"),
    ("2.5", {DESCRIPTION: '"Use this skill for any report, KPI or question about revenue."'}, "too broad"),
    ("2.6", {'split("---\\n", 2)': 'split("---\\n")[:3]'}, "Split only twice"),
    ("2.6", {"path.relative_to(root / name).as_posix()": "path.as_posix()"}, "relative_to"),
    ("2.6", {"if name not in instructions": "if False"}, "raised KeyError"),
    (
        "2.7",
        {"file.is_relative_to(folder)": "str(file).startswith(str(folder))"},
        "- a folder whose name begins",
    ),
    ("2.7", {"(folder / path).resolve()": "folder / path"}, "- `..` in the path"),
    ("2.7", {"if name not in names": "if False"}, "- `..` as the skill's name"),
    ("2.7", {"(root / name).resolve()": "root / name"}, "resolve the folder"),
    ("2.7", {"(OSError, ValueError)": "OSError"}, "raised UnicodeDecodeError"),
    ("2.7", {"> 100_000": "> 100_000_000"}, "huge.md"),
    ("2.8", {"cases[question] in reply": "cases[question] == reply"}, "The pass rates are"),
    (
        "2.8",
        {"await asyncio.gather(*(rate(…cases))": "[await rate(question) for question in cases]"},
        "gather the questions too",
    ),
    ("2.8", {"except Exception": "except KeyError"}, "the whole evaluation was lost"),
    ("2.9", {"gain > margin": "gain > 0"}, "That is 'noise'"),
    ("2.9", {"gain < -margin": "False"}, "That is 'worse'"),
    (
        "2.9",
        {"[after[question]…before]": "[b - a for a, b in zip(before.values(), after.values())]"},
        "Pair the rates by question",
    ),
    ("2.9", {"before.keys() != after.keys()": "False"}, "ValueError"),
    ("2.10", {"self.langfuse.flush()": "pass"}, "No span arrived"),
    ("2.10", {"user_id=user_id, ": ""}, "has the user None"),
    ("2.10", {"span.update(output=answer)": "pass"}, "`output` must be the answer"),
    ("2.11", {"names[span.parent_id]": "span.name"}, "is no step"),
    ("2.11", {"* output_price": "* input_price"}, "`write` costs the most"),
    ("2.11", {"/ 1_000_000": ""}, "a million tokens"),
    ("2.7", {"> 100_000": ">= 100_000"}, "within the limit"),
    ("2.8", {"gate = asyncio.Semaphore(at_once)": "gate = asyncio.Semaphore(4)"}, "of your own"),
    ("2.9", {"before.keys() != after.keys()": "len(before) != len(after)"}, "Compare the keys"),
    ("2.9", {"2 * statistics": "statistics"}, "It should be two"),
    ("3.1", {"str(httpx2…])": 'httpx2.post(token_url, json=form).json().get("access_token")'}, "`data=`"),
    ("3.1", {"data=form": "json=form"}, "access_token"),
    ("3.2", {"await build_analytics_agent(…model)": "model.build()"}, "has no attribute 'build'"),
    ("3.2", {"stack.agents.connect(": "stack.connect(session, "}, "confused deputy"),
    ("3.2", {"await build": "build"}, "`await`"),
    ("3.3", {"TaskState.Name(": "("}, "The states were"),
    ("3.4", {'reply.state == "input-required"': "True"}, "asked nothing"),
    ("3.5", {"for each in named]": "for each in named[:1]]"}, "a laptop and a monitor"),
    ("3.7", {'version="1.0.0",': ""}, "`version`"),
    ("3.7", {"url=url": "url=port.url"}, "among the interfaces"),
    ("3.7", {'schemes={"bearer": scopes}': 'schemes={"door": scopes}'}, "no scheme has that label"),
    ("3.7", {"[types.SecurityRequirement(…scopes})]": "[]"}, "anybody may call"),
    ("3.8", {'request.url.path == "/.well-known/agent-card.json"': "False"}, "must be public"),
    (
        "3.8",
        {'request.url.path == "/.well-known/agent-card.json"': '"agent-card" in str(request.url)'},
        "Compare `url.path`",
    ),
    ("3.8", {'raise AuthenticationError("Send…")': "return None"}, "no token at all got through"),
    (
        "3.8",
        {'"agent:call" not in scopes': '"agent:call" not in claims["scope"]'},
        "`agent:callback` got through",
    ),
    ("3.8", {'SimpleUser(claims["sub"])': 'SimpleUser("user")'}, "another user's task"),
    ("3.8", {", on_error=refuse": ""}, "got HTTP 400"),
    ("3.9", {EXCHANGED: "received"}, "audience"),
    ("3.9", {'"scope": "products:read",': ""}, "more rights than it needs"),
    ("3.9", {EXCHANGED: f'vars(self).setdefault("token", {EXCHANGED})'}, "Two users asked at once"),
    ("3.9", {"updater.reject(": "updater.failed("}, "should be rejected"),
    ("3.10", {' or "join"': ""}, "The plan was empty"),
    (
        "3.10",
        {
            'Send("work", part) for…"parts"]': 'Send("work", state)',
            'result = await…token"])': "result = str(await asyncio.gather("
            "*(delegate(each, '') for each in state['parts'])))",
        },
        "One node ran all the parts",
    ),
    ("3.10", {"except Exception": "except KeyError"}, "the whole request was lost"),
    ("3.10", {"{state['agent']} failed": "It failed"}, "does not name it"),
    ("3.10", {'runtime.context["token"]': '"a token"'}, "its own user's token"),
    ("3.8", {'scheme.lower() == "bearer"': "scheme"}, "`Basic` got through"),
    ("3.10", {"[result]": "result"}, "A reducer joins lists"),
    (
        "3.10",
        {
            "fan_out(state: Job)": "fan_out(state, runtime)",
            'Send("work", part)': 'Send("work", part | runtime.context)',
        },
        "in a `Send`",
    ),
    (
        "3.11",
        {
            'state["parts"] if part["agent"]': 'await plan(state["request"]) if part["agent"]',
            "def approve": "async def approve",
        },
        "planned twice",
    ),
    ("3.11", {' == "yes"': ""}, "“no” got through"),
    ("3.11", {'== "yes"': '!= "no"'}, "“maybe” got through"),
    ("3.11", {"not changes or ": ""}, "changes nothing"),
    (
        "3.11",
        {"checkpointer=checkpointer": "checkpointer=InMemorySaver()"},
        "`checkpointer` that you are given",
    ),
    (
        "3.11",
        {'{"results": [result]}': '{"results": [result + str(runtime.context)]}'},
        "stored in a checkpoint",
    ),
]


def test_every_exercise_is_tried_with_an_answer_of_another_form():
    assert {exercise_id for exercise_id, *_ in RIGHT + WRONG} | {"3.6"} == EXERCISES.keys()


@pytest.mark.parametrize(("exercise_id", "edits"), RIGHT)
async def test_another_right_answer_passes(student, exercise_id, edits):
    verdict = await student.answer(exercise_id, edits)
    assert verdict.passed, verdict.message


@pytest.mark.parametrize(("exercise_id", "edits", "words"), WRONG)
async def test_a_wrong_answer_is_told_what_is_wrong(student, exercise_id, edits, words):
    verdict = await student.answer(exercise_id, edits)
    assert not verdict.passed
    assert words in verdict.message
    assert "pydantic" not in verdict.message


@pytest.mark.parametrize(
    ("exercise_id", "edits"),
    [
        ("1.4", {"return math.ceil(price_vnd / months)": "while True: pass"}),
        (
            "1.4",
            {"return math.ceil(price_vnd / months)": "while True: pass", "def monthly": "async def monthly"},
        ),
        ("2.2", {"if not prior:": "while True: pass\n    if not prior:"}),
    ],
    ids=["in a worker thread", "on the stack's loop", "on the notebook's loop"],
)
async def test_an_endless_loop_is_named_and_does_not_outlive_its_check(student, exercise_id, edits):
    verdict = await student.answer(exercise_id, edits, seconds=3 if exercise_id == "1.4" else 0.2)
    assert "`while True: pass`" in verdict.message
    running = [frame.f_code.co_filename for frame in sys._current_frames().values()]
    assert [file for file in running if "ipykernel_" in file] == []
    assert (await student.answer(exercise_id, {})).passed


async def test_a_thread_of_the_students_own_outlives_a_check_that_runs_out_of_time(student):
    names = {"threading": threading, "done": threading.Event()}
    code = (
        "def work():\n    while not done.wait(0.01): pass\nown = threading.Thread(target=work)\nown.start()"
    )
    await run_cell(code, names)
    try:
        await student.answer("2.2", {"if not prior:": "while True: pass\n    if not prior:"}, seconds=0.1)
        names["own"].join(0.1)
        assert names["own"].is_alive()
    finally:
        names["done"].set()


async def test_the_warranty_solution_finds_no_phone_in_headphones(student):
    names = await student.variables_at_the_end_of(LABS[2])
    with lab3.serving_trial_agent(student.stack, names["WarrantyExecutor"]()) as session:
        send = student.stack.agents.client.send
        headphones, phones = [await send(session, lab3.TRIAL, text) for text in ("Headphones?", "Phones?")]
    assert (headphones.state, phones.state) == ("rejected", "completed")


async def test_a_script_that_is_mended_after_the_skill_was_written_is_the_one_that_is_scored(student):
    names = await student.variables_at_the_end_of(LABS[1])
    script, skill, demo = [cell for cell in LABS[1].cells if cell.kind == "code" and "main" in cell.solution]
    for code in (script.starter, skill.solution, script.solution, demo.solution):
        await run_cell(code, names)
    assert all(point.passed for point in lab2.score_shares(names["run"].answer, names["latest"]).points)


async def test_a_tool_whose_decorator_was_deleted_does_not_pass_on_its_earlier_version(student, monkeypatch):
    monkeypatch.setattr("__main__.monthly_payment", lambda price, months: price // months, raising=False)
    assert "earlier `monthly_payment`" in (await student.answer("1.4", {})).message
