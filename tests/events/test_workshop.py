from contextlib import ExitStack

import pytest

from lib.events import Workshop
from tests.support.scripts import python

HELLO = "scripts/examples/01_hello_world.py"


async def test_a_script_reaches_mcp_the_model_and_the_sandbox_as_its_user(client_of):
    with ExitStack() as parts:
        workshop = Workshop(client_of("viewer_nam"), parts)
        assert (await workshop.session()).user_id == "viewer_nam"
        assert [tool.name for tool in await workshop.connect().list_tools()] == ["list_products"]
        assert (await workshop.chat_model().ainvoke("Hello")).content
        assert "42" in (await workshop.code_sandbox.run("print(6 * 7)")).output


def test_the_settings_point_a_script_at_a_running_stack(stack, api, run_here):
    run_here(HELLO, BASE_URL=stack.url + "/", PROJECT_SLUG="public", WORKSHOP_USER="analyst_mai")
    created = api.get("/hello", headers={"X-Project": "public"}).json()["events"][1]
    assert (created["type"], created["author"]) == ("child-stream-created", "analyst_mai")


def test_a_refusal_ends_a_script_with_one_line(stack, run_here, capsys):
    for settings, cause in [
        ({"WORKSHOP_PASSWORD": "wrong"}, "Wrong user id or password"),
        ({"WORKSHOP_USER": "stranger"}, "WORKSHOP_PASSWORD"),
        ({"PROJECT_SLUG": "analyst_mai"}, "may not use the project"),
    ]:
        with pytest.raises(SystemExit) as ended:
            run_here(HELLO, BASE_URL=stack.url, **settings)
        said = capsys.readouterr().err
        assert ended.value.code == 1 and "Traceback" not in said
        assert cause in said.splitlines()[-1]


def test_a_script_that_joins_a_running_stack_imports_neither_the_stack_nor_the_service():
    loaded = python("-c", "import lib.events, sys; print(*sys.modules)").stdout.split()
    assert "lib.events" in loaded and not {"lib.stack", "lib.events.service"}.intersection(loaded)
