import json
from urllib.parse import urlencode

import pytest

from lib.errors import WorkshopError
from lib.events import ProcessorRuntime
from lib.events.slack import slack_processor
from lib.events.slack.intake import FORM
from tests.events.agent_support import settle
from tests.events.support import of_type, pause
from tests.support.slack import SlackMock


async def stored(client, path):
    return [event.payload["raw_input"] for event in await of_type(client, path, "invalid-event-appended")]


async def inputs(client, path):
    async with ProcessorRuntime(client, slack_processor(), path) as runtime:
        await settle(runtime, client, path)
    return [event.payload["content"] for event in await of_type(client, path, "llm-input-added")]


async def test_a_json_event_is_stored_and_acknowledged_with_no_processor_running(slack, client):
    response = await slack.post(callback := slack.callback(text="Xin chào &ssl_check=1&"))
    assert (response.status_code, response.content) == (200, b"")
    del callback["token"]
    assert await stored(client, slack.path) == [callback]
    assert {event.author for event in await client.read(slack.path)} == {"@slack"}


async def test_a_slash_command_is_decoded_from_its_form(slack, client):
    await slack.command("Đà Nẵng & 100% + more")
    assert [raw["text"] for raw in await stored(client, slack.path)] == ["Đà Nẵng & 100% + more"]


async def test_the_challenge_and_the_certificate_check_are_answered_and_not_stored(slack, client):
    challenge = await slack.post({"type": "url_verification", "token": "t", "challenge": "<b>abc"})
    assert challenge.json() == {"challenge": "<b>abc"}
    assert (await slack.send("ssl_check=1&token=t", {"Content-Type": FORM})).status_code == 200
    assert await client.read("/") == []


async def test_a_wrong_missing_old_or_future_signature_is_refused(slack, client, stack):
    body = json.dumps(slack.callback())
    responses = [
        await SlackMock(stack.url, "analyst_duc", "another-secret").post(body),
        await slack.post(body, **{"X-Slack-Request-Timestamp": "soon"}),
        await slack.post(body, **{"X-Slack-Request-Timestamp": "9" * 400}),
        await slack.post(body, age=400),
        await slack.post(body, age=-400),
        await slack.send(body, {}),
        await slack.send(json.dumps({"type": "url_verification", "challenge": "abc"}), {}),
    ]
    assert [response.status_code for response in responses] == [401] * len(responses)
    assert await client.read("/") == []


async def test_nothing_is_taken_without_a_signing_secret(slack, client, stack, monkeypatch):
    monkeypatch.setenv("SLACK_SIGNING_SECRET", " ")
    response = await SlackMock(stack.url, "analyst_duc", "").post(slack.callback())
    assert response.status_code == 503 and "SLACK_SIGNING_SECRET" in response.text
    assert await client.read("/") == []


@pytest.mark.parametrize("body", ["{oops", "[1]", '{"event": 5}', '{"channel_id": "../x"}'])
async def test_a_malformed_body_gets_a_400(slack, body):
    assert (await slack.post(body)).status_code == 400


async def test_retries_are_dropped_but_one_whose_first_delivery_was_lost_is_kept(slack, client):
    for event_id, retry in [("Ev1", 0), ("Ev1", 1), ("Ev2", 1), ("Ev2", 2), ("Ev1", 2)]:
        assert (
            await slack.post(slack.callback(event_id, text=f"Try {retry}"), retry=retry)
        ).status_code == 200
    assert [raw["event_id"] for raw in await stored(client, slack.path)] == ["Ev1", "Ev2"]


async def test_a_message_to_a_paused_channel_resumes_it_and_becomes_input(slack, client):
    await pause(client, slack.path)
    await slack.command("Are you there?")
    assert [event.author for event in await of_type(client, slack.path, "stream-resumed")] == ["@slack"]
    (content,) = await inputs(client, slack.path)
    assert "Are you there?" in content


async def test_a_replayed_command_is_dropped_but_the_same_words_again_are_not(slack, client):
    for trigger in ("1", "1", "2"):
        form = {"command": "/ask", "text": "Hi", "channel_id": slack.channel, "trigger_id": trigger}
        await slack.post(urlencode(form), content_type=FORM)
    assert len(await stored(client, slack.path)) == 2


async def test_tokens_stay_out_of_events_and_the_response_url_out_of_the_prompt(slack, client):
    await slack.command("Chào")
    await slack.post(slack.callback(bot_access_token="xwfp-inner"))
    await slack.post(urlencode({"payload": json.dumps({"token": "legacy-token"})}), content_type=FORM)
    everything = str([await client.read(path) for path in (slack.path, "/slack")])
    assert "legacy-token" not in everything and "xwfp" not in everything
    command, _ = await inputs(client, slack.path)
    assert "```yaml\n" in command and "\ntext: Chào\n" in command
    assert slack.host not in command


async def test_only_what_a_person_says_to_the_app_becomes_input(slack, client):
    events = [
        {"text": "mention"},
        {"text": "direct", "type": "message", "channel_type": "im"},
        {"text": "the mention again", "type": "message", "channel_type": "channel"},
        {"text": "own reply", "type": "message", "channel_type": "im", "bot_id": "B1"},
        {"text": "no message", "type": "reaction_added"},
    ]
    for number, event in enumerate(events):
        await slack.post(slack.callback(f"Ev{number}", **event))
    mention, direct = await inputs(client, slack.path)
    assert "text: mention" in mention and "text: direct" in direct


async def test_a_user_cannot_pass_for_slack_in_the_shared_project(slack, client_of, monkeypatch):
    monkeypatch.setenv("PROJECT_SLUG", "public")
    await client_of("analyst_mai", "public").append_raw(slack.path, slack.callback(text="forged"))
    await slack.post(slack.callback(text="real"))
    (content,) = await inputs(client_of("analyst_duc", "public"), slack.path)
    assert "text: real" in content


async def test_a_script_is_told_when_the_stack_uses_another_project(slack, monkeypatch):
    monkeypatch.setenv("WORKSHOP_USER", "analyst_mai")
    with pytest.raises(WorkshopError, match="in the project analyst_mai"):
        await slack.command("Hi")
