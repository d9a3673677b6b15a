import sys
import threading

import httpx2
import pytest

from lib import host
from lib.errors import WorkshopError
from lib.identity import Identity, NotAuthenticated
from lib.identity.oauth import AuthorizationServer
from lib.stack import Stack
from tests.support.agents import message, rpc, serve
from tests.support.scripts import run_script


def test_starting_a_stack_imports_none_of_the_optional_libraries():
    loaded = run_script("-c", "import sys, lib.stack; lib.stack.Stack().stop(); print(*sys.modules)").split()
    assert "lib.identity" in loaded
    assert not {"langfuse", "matplotlib", "pydantic_monty"}.intersection(loaded)


def test_two_stacks_in_one_process_do_not_meet(stack, login, database):
    with Stack(database=database) as other:
        other.grants.withdraw_agent("analyst_mai", "analytics_agent")
        assert stack.grants.agents("analyst_mai") == ["analytics_agent"]
        with pytest.raises(NotAuthenticated, match="another stack"):
            other.provider.verify(login("analyst_mai"))


def test_stopping_frees_the_port_and_forgets_temporary_state(stack, http, database):
    assert http.get("/health").json() == {"status": "ok"}
    stack.stop()
    assert not stack.host.state.path.exists()
    with pytest.raises(httpx2.TransportError):
        http.get("/health")


def test_a_port_in_use_is_explained_and_leaves_the_state_folder_free(stack, tmp_path):
    with pytest.raises(WorkshopError, match="Choose another port"):
        Stack(state=tmp_path, port=httpx2.URL(stack.url).port)
    Stack(state=tmp_path).stop()


def test_a_mistyped_server_name_lists_the_real_ones(stack, login):
    with pytest.raises(WorkshopError, match="datatech-analytics-mcp"):
        stack.connect(login("viewer_nam"), "analytics")


def test_a_failed_sweep_is_logged_and_stops_no_other(monkeypatch, caplog):
    swept = threading.Semaphore(0)

    def fail(identity):
        raise OSError("The disk is full.")

    monkeypatch.setattr(host, "SWEEP_SECONDS", 0.01)
    monkeypatch.setattr(Identity, "sweep", fail)
    monkeypatch.setattr(AuthorizationServer, "sweep", lambda server: swept.release())
    with Stack():
        assert swept.acquire(timeout=10) and swept.acquire(timeout=10)
    assert "The disk is full." in caplog.text


def test_an_agent_that_exits_fails_its_task_alone(stack, http, login):
    async def leave(text):
        sys.exit()

    serve(stack, "leaver", leave)
    key = stack.credentials.derive_a2a_credentials(login("analyst_duc"), "leaver").api_key
    answer = rpc(http, "leaver", {"X-API-Key": key}, "SendMessage", message("Go"))
    assert "TASK_STATE_FAILED" in answer.text
    assert http.get("/health").is_success


def test_a_stopped_stack_says_so(stack, login):
    stack.stop()
    for attempt in (lambda: login("viewer_nam"), stack.audit.entries):
        with pytest.raises(WorkshopError, match="stack has stopped"):
            attempt()
