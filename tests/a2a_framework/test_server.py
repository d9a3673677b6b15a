import asyncio
import json

import httpx2
import pytest
from a2a.client import ClientConfig, ClientFactory
from a2a.helpers import get_stream_response_text, new_text_message
from a2a.types import Role, SendMessageRequest

from lib.a2a_framework import server
from lib.a2a_framework.client import A2ARequestFailed
from lib.identity.client import bearer
from lib.web.loopback import client_options
from tests.support.agents import message, rpc, serve, until

pytestmark = pytest.mark.usefixtures("echo")


def key_for(stack, session, agent_id):
    return stack.credentials.derive_a2a_credentials(session, agent_id, "api_key").api_key


def token_for_writer(stack, http, session):
    made = stack.credentials.derive_a2a_credentials(session, "writer_agent", "oauth2")
    card = http.get("/a2a/writer_agent/.well-known/agent-card.json").json()
    flow = card["securitySchemes"]["oauth2"]["oauth2SecurityScheme"]["flows"]["clientCredentials"]
    grant = {"grant_type": "client_credentials", "scope": " ".join(flow["scopes"])}
    return http.post(flow["tokenUrl"], data=grant, auth=(made.client_id, made.client_secret)).json()[
        "access_token"
    ]


def status(http, agent_id, headers):
    return rpc(http, agent_id, headers, "ListTasks", {}).status_code


async def test_the_sdk_client_is_answered_on_every_interface_of_the_card(stack, client, duc):
    card = await client.card("echo")
    answers = {}
    headers = await client.headers(duc, "echo")
    for interface in (await client.card("echo")).supported_interfaces:
        del card.supported_interfaces[:]
        card.supported_interfaces.append(interface)
        binding = interface.protocol_binding
        for streaming in (False, True):
            async with httpx2.AsyncClient(headers=headers, timeout=60, **client_options(stack.url)) as http:
                config = ClientConfig(streaming, httpx_client=http, supported_protocol_bindings=[binding])
                request = SendMessageRequest(message=new_text_message("Đà Nẵng", role=Role.ROLE_USER))
                events = ClientFactory(config).create(card).send_message(request)
                texts = [get_stream_response_text(event) async for event in events]
            answers[binding, interface.protocol_version, streaming] = "".join(texts)
    assert {key[:2] for key in answers} == {(b, v) for b in ("JSONRPC", "HTTP+JSON") for v in ("1.0", "0.3")}
    assert set(answers.values()) == {"You said: Đà Nẵng"}


def test_each_scheme_opens_its_own_agent_and_nothing_else(stack, http, duc):
    key, token = key_for(stack, duc, "analytics_agent"), token_for_writer(stack, http, duc)
    assert status(http, "analytics_agent", {"X-API-Key": key}) == 200
    assert status(http, "writer_agent", bearer(token)) == 200
    for agent_id, headers in [
        ("analytics_agent", {}),
        ("writer_agent", {}),
        ("analytics_agent", bearer(key)),
        ("analytics_agent", bearer(token)),
        ("writer_agent", {"X-API-Key": token}),
        ("writer_agent", bearer(key)),
        ("writer_agent", bearer(duc.token)),
        ("echo", {"X-API-Key": key}),
    ]:
        assert status(http, agent_id, headers) == 401
        assert http.get(f"/a2a/{agent_id}/tasks", headers=headers).status_code == 401


def test_a_key_with_its_user_or_agent_edited_is_refused(stack, http, duc):
    key = key_for(stack, duc, "analytics_agent")
    assert status(http, "analytics_agent", {"X-API-Key": key.replace("analyst_duc", "admin_thiem")}) == 401
    assert status(http, "echo", {"X-API-Key": key.replace("analytics_agent", "echo")}) == 401


def test_both_credentials_end_with_the_grant_and_with_the_session(stack, http, duc):
    held = {
        "echo": {"X-API-Key": key_for(stack, duc, "echo")},
        "writer_agent": bearer(token_for_writer(stack, http, duc)),
    }
    for agent_id, headers in held.items():
        stack.grants.withdraw_agent("analyst_duc", agent_id)
        assert status(http, agent_id, headers) == 403
        stack.grants.grant_agent("analyst_duc", agent_id)
        assert status(http, agent_id, headers) == 200
    stack.logout(duc)
    assert [status(http, *each) for each in held.items()] == [401, 401]


async def test_another_users_task_is_one_that_does_not_exist(stack, http, client, duc, login, gate):
    mai = login("analyst_mai")
    task = await client.send(duc, "slow", "mine", wait=False)
    headers = await client.headers(mai, "slow")
    for method, params in [
        ("GetTask", {"id": task.task_id}),
        ("CancelTask", {"id": task.task_id}),
        ("SubscribeToTask", {"id": task.task_id}),
        ("SendMessage", message("yes", taskId=task.task_id)),
    ]:
        assert rpc(http, "slow", headers, method, params).json()["error"]["code"] == -32001
    assert await client.tasks(mai, "slow") == await client.tasks(mai, "slow", task.context_id) == []
    assert (await client.get(duc, "slow", task.task_id)).is_running
    denials = stack.audit.entries(user_id="analyst_mai", allowed=False)
    assert {entry.action for entry in denials} == {f"open task {task.task_id}"}


async def test_a_task_is_not_found_through_another_agent(client, duc):
    task = await client.send(duc, "echo", "hi")
    with pytest.raises(A2ARequestFailed, match="not found"):
        await client.get(duc, "analytics_agent", task.task_id)


async def test_a_message_past_the_limits_or_without_text_is_refused(client, duc):
    with pytest.raises(A2ARequestFailed, match="512 KB"):
        await client.send(duc, "echo", "x" * 600_000)
    with pytest.raises(A2ARequestFailed, match="context id is longer"):
        await client.send(duc, "echo", "hi", context_id="x" * 201)
    assert (await client.send(duc, "echo", " ")).state == "rejected"


async def test_half_a_character_anywhere_in_a_request_is_a_bad_request(http, client, duc, caplog):
    headers = {"A2A-Version": "1.0", **await client.headers(duc, "echo")}
    call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": message("hi")}
    for path, body in [
        ("", call | {"id": "\ud83d"}),
        ("", call | {"params": message("\ud83d")}),
        ("/message:send", message("\ud83d")),
    ]:
        response = http.post(f"/a2a/echo{path}", content=json.dumps(body), headers=headers)
        assert (response.status_code, "half of a character" in response.text) == (400, True)
    assert "Traceback" not in caplog.text


@pytest.mark.parametrize(
    ("version", "body", "code"),
    [
        ("1.0", "{oops", -32700),
        ("1.0", '{"hello": 1}', -32600),
        ("1.0", '{"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": 5}}', -32602),
        ("0.3", '{"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {}}', -32602),
    ],
)
async def test_a_malformed_call_gets_its_code_and_no_traceback(
    http, client, duc, caplog, version, body, code
):
    headers = {"A2A-Version": version, **await client.headers(duc, "echo")}
    assert http.post("/a2a/echo", content=body, headers=headers).json()["error"]["code"] == code
    assert "Traceback" not in caplog.text


async def test_data_beside_a_text_reaches_the_agent_and_a_file_is_refused(http, client, duc):
    headers = await client.headers(duc, "echo")

    def send(part):
        params = message("", parts=[{"text": "Order"}, part])
        return rpc(http, "echo", headers, "SendMessage", params).json()["result"]["task"]

    (answer,) = send({"data": {"city": "Huế", "units": 5}})["artifacts"][0]["parts"]
    text, data = answer["text"].split("\n")
    assert (text, json.loads(data), "5.0" in data) == ("You said: Order", {"city": "Huế", "units": 5}, False)
    status = send({"raw": "aGk=", "filename": "order.txt"})["status"]
    assert (status["state"], "no files" in str(status)) == ("TASK_STATE_REJECTED", True)


async def test_the_url_with_a_final_slash_is_served_directly(http, client, duc):
    response = rpc(http, "echo/", await client.headers(duc, "echo"), "SendMessage", message("hi"))
    assert (response.status_code, "You said: hi" in response.text) == (200, True)


async def test_unsupported_media_is_called_so(http, client, duc):
    headers = {"A2A-Version": "1.0", **await client.headers(duc, "echo")}
    picture = message("", parts=[{"raw": "aGk=", "mediaType": "image/png"}])
    assert rpc(http, "echo", headers, "SendMessage", picture).json()["error"]["code"] == -32005
    as_xml = {**headers, "Content-Type": "text/xml"}
    assert http.post("/a2a/echo", content="<a/>", headers=as_xml).json()["error"]["code"] == -32005
    for response in (
        http.post("/a2a/echo/message:send", json=picture, headers=headers),
        http.post("/a2a/echo/message:send", content="<a/>", headers=as_xml),
    ):
        assert response.json()["error"]["details"][0]["reason"] == "CONTENT_TYPE_NOT_SUPPORTED"
    parts = [{"text": "hi", "mediaType": "text/markdown"}, {"data": 5, "mediaType": "application/json"}]
    as_curl = {**headers, "Content-Type": "application/x-www-form-urlencoded"}
    taken = http.post("/a2a/echo/message:send", content=json.dumps(message("", parts=parts)), headers=as_curl)
    assert "You said: hi" in taken.text


@pytest.mark.parametrize("action", ["send", "stream"])
async def test_an_empty_part_is_a_bad_request(http, client, duc, caplog, action):
    headers = await client.headers(duc, "echo")
    for version, prefix, body in [
        ("0.3", "/v1", message("", content=[{}])),
        ("1.0", "", message("", parts=[{}])),
    ]:
        path = f"/a2a/echo{prefix}/message:{action}"
        response = http.post(path, json=body, headers={"A2A-Version": version, **headers})
        assert (response.status_code, "empty" in response.text) == (400, True)
    assert "Traceback" not in caplog.text


async def test_a_first_message_that_is_sent_again_begins_no_second_task(stack, http, client, duc, login):
    heard = []
    serve(stack, "notes", lambda text: heard.append(text) or "Noted.", users=["analyst_duc", "analyst_mai"])
    ducs, mais = [await client.headers(each, "notes") for each in (duc, login("analyst_mai"))]

    def send(headers, params):
        return rpc(http, "notes", headers, "SendMessage", params).json()["result"]["task"]["id"]

    once = message("once")
    ids = await asyncio.gather(*(asyncio.to_thread(send, ducs, once) for _ in range(3)))
    assert {*ids, send(ducs, once)} == {ids[0]} != {send(mais, once)}
    assert ids[0] in rpc(http, "notes", ducs, "SendStreamingMessage", once).text
    send(ducs, message("other words", messageId=once["message"]["messageId"]))
    assert heard == ["once", "once", "other words"]


async def test_a_message_with_an_id_written_by_hand_is_a_repeat_only_for_a_while(
    stack, http, client, duc, monkeypatch
):
    heard = []
    serve(stack, "notes", lambda text: heard.append(text) or "Noted.")
    headers = await client.headers(duc, "notes")

    def send(text):
        return rpc(http, "notes", headers, "SendMessage", message(text, messageId="m1")).json()["result"]

    copies = await asyncio.gather(*(asyncio.to_thread(send, "one") for _ in range(3)))
    assert {each["task"]["id"] for each in copies} == {send("one")["task"]["id"]}
    send("two")
    monkeypatch.setattr(server, "RETRY_SECONDS", 0)
    send("one")
    assert heard == ["one", "two", "one"]


@pytest.mark.parametrize("method", ["SendMessage", "SendStreamingMessage"])
async def test_a_repeat_of_a_running_message_gets_its_result(stack, http, client, duc, gate, method):
    headers, params = await client.headers(duc, "slow"), message("go")
    rpc(http, "slow", headers, "SendMessage", {**params, "configuration": {"returnImmediately": True}})
    await until(gate.entered.is_set)
    bookmark = stack.audit.latest_id
    again = asyncio.create_task(asyncio.to_thread(rpc, http, "slow", headers, method, params))
    await until(lambda: stack.audit.latest_id > bookmark)
    gate.opened.set()
    assert gate.answer in (await again).text
    assert len(await client.tasks(duc, "slow")) == 1
