import json
from datetime import UTC, datetime, timedelta
from itertools import islice

import httpx2
import pytest

from lib.events.contract import SERVICE_TYPES
from tests.events.support import PING


def events(api, path, **query):
    return api.get(path, params=query).raise_for_status().json()["events"]


def summary(api, path):
    return [(event["offset"], event["type"], *event["payload"].values()) for event in events(api, path)]


def test_the_service_adds_path_offset_time_and_author(api):
    sent = {"type": "said", "payload": {"text": "Đà Nẵng"}, "metadata": {"a": 1}, "idempotency_key": "k"}
    stored = api.post("/notes/", json=sent).json()["event"]
    assert events(api, "/notes")[1] == stored
    assert abs(datetime.now(UTC) - datetime.fromisoformat(stored.pop("created_at"))) < timedelta(minutes=5)
    assert stored == sent | {"stream_path": "/notes", "offset": 2, "author": "analyst_duc"}


def test_the_first_append_creates_the_stream_and_tells_every_ancestor(api):
    for path in ("/a/b", "/a/b", "/a/c"):
        api.post(path, json=PING)
    born, child = (1, "stream-initialized"), "child-stream-created"
    assert summary(api, "/a/b") == [born, (2, "ping"), (3, "ping")]
    assert summary(api, "/a") == [born, (2, child, "/a/b"), (3, child, "/a/c")]
    assert summary(api, "/") == [born, (2, child, "/a"), (3, child, "/a/b"), (4, child, "/a/c")]


def test_the_root_is_a_stream_with_or_without_its_slash(api, stack):
    assert api.post(f"{stack.url}/api/streams", json=PING).json()["event"]["stream_path"] == "/"
    assert summary(api, "/")[1] == (2, "ping")


def test_reading_and_refused_appends_create_nothing(api):
    assert api.get("/ghost").json() == {"events": []}
    with api.stream("GET", "/ghost?live=true") as live:
        assert live.status_code == 200
    assert api.post("/ghost", json=PING | {"offset": 1}).status_code == 412
    assert api.post("/ghost", json=PING | {"payload": {"big": "x" * 2**20}}).status_code == 413
    assert events(api, "/") == []


def test_a_wrong_expected_offset_gives_412_and_names_the_right_one(api):
    assert api.post("/a", json=PING | {"offset": 2}).status_code == 200
    refused = api.post("/a", json=PING | {"offset": 2})
    assert (refused.status_code, "is 3, not 2" in refused.text) == (412, True)


def test_a_repeated_key_returns_the_stored_event_or_409(api):
    event = {"type": "paid", "payload": {"a": 1, "b": 2}, "idempotency_key": "k", "offset": 2}
    first = api.post("/a", json=event).json()
    assert api.post("/a", json=event | {"payload": {"b": 2, "a": 1}}).json() == first
    for change in ({"payload": {"a": True, "b": 2}}, {"type": "other"}, {"metadata": {"m": 1}}):
        assert api.post("/a", json=event | change).status_code == 409
    assert len(events(api, "/a")) == 2
    assert api.post("/b", json=event).json()["event"]["stream_path"] == "/b"


def test_keep_first_forgives_other_content_but_not_another_author(api, headers_of):
    api.headers["X-Project"] = "public"
    first = api.post("/a", json=PING | {"idempotency_key": "k"}).json()
    other = {"type": "other", "idempotency_key": "k"}
    assert api.post("/a?keep_first=true", json=other).json() == first
    assert api.post("/a?keep_first=true", json=other, headers=headers_of("analyst_mai")).status_code == 409


@pytest.mark.parametrize(
    "raw",
    [{"type": "event_callback", "team_id": "T1"}, {"type": "a", "payload": [1]}, PING | {"author": "x"}],
)
def test_json_that_is_no_event_is_kept(api, raw):
    for body in (raw, [raw], "text", None):
        stored = api.post("/hook", content=json.dumps(body)).json()["event"]
        assert (stored["type"], stored["author"]) == ("invalid-event-appended", "analyst_duc")
        assert stored["payload"]["raw_input"] == body
        assert stored["payload"]["error"]


def test_clients_cannot_forge_the_services_own_types(api):
    for forged in SERVICE_TYPES:
        refused = api.post("/a", json={"type": forged, "payload": {"child_path": "/x"}})
        assert (refused.status_code, forged in refused.text) == (400, True)
    assert events(api, "/a") == []


def test_bad_input_gets_a_4xx_that_names_the_cause(api):
    for path, body, cause in [
        ("/Team", b"{}", "a-z"),
        ("/a%3Fb", b"{}", "a-z"),
        ("/a%0A", b"{}", "a-z"),
        ("/a" * 40, b"{}", "32 segments"),
        ("/a", b"type=ping", "not JSON"),
        ("/a", b"", "not JSON"),
        ("/a", b'"\xff"', "UTF-8"),
        ("/a", b'"\\ud800"', "not JSON"),
        ("/a", b'{"type": "a", "payload": {"n": NaN}}', "not JSON"),
        ("/a", b'{"type": "a", "payload": {"n": 1e999}}', "range"),
        ("/a", b"[" * 65 + b"]" * 65, "64 levels"),
        ("/a", b'"%b"' % (b"x" * 2**20), "1 MB"),
    ]:
        refused = api.post(path, content=body)
        assert refused.is_client_error and cause in refused.text, (path, body[:50], refused.text)
    for query in ("after=-1", "after=x", f"after={2**70}", "limit=0", "live=maybe", "aftr=1"):
        refused = api.get(f"/a?{query}")
        assert refused.status_code == 400 and query.partition("=")[0] in refused.text
    assert events(api, "/") == []


def test_a_body_saved_with_a_bom_and_crlf_is_the_same_event(api):
    body = '{\r\n"type": "ping"\r\n}\r\n'.encode("utf-8-sig")
    assert api.post("/a", content=body).json()["event"]["type"] == "ping"


def test_a_page_follows_after_and_limit_up_to_a_thousand(api, fill):
    fill("/a", 1200)
    assert [event["offset"] for event in events(api, "/a", after=5, limit=2)] == [6, 7]
    assert len(events(api, "/a")) == len(events(api, "/a", limit=5000)) == 1000
    assert api.get("/a?limit=1").headers["Stream-Offset"] == "1201"


def test_live_gives_history_then_new_events_and_honours_last_event_id(api, fill):
    fill("/a", 3)
    with api.sse("/a?live=true&after=1", headers={"Last-Event-ID": "2"}) as source:
        frames = iter(source)
        seen = list(islice(frames, 2))
        api.post("/a", json=PING)
        seen.append(next(frames))
    assert [(frame.id, frame.json()["offset"]) for frame in seen] == [("3", 3), ("4", 4), ("5", 5)]


def test_a_quiet_live_stream_sends_heartbeats(api, monkeypatch):
    monkeypatch.setattr("lib.events.service.store.HEARTBEAT_SECONDS", 0.01)
    with api.stream("GET", "/a?live=true") as live:
        assert next(live.iter_lines()).startswith(":")


def test_projects_are_apart_and_each_user_has_their_own_by_default(api, headers_of):
    api.post("/a", json=PING)
    assert api.get("/a", headers=headers_of("analyst_mai")).json() == {"events": []}
    api.post("/a", json={"type": "shared"}, headers=headers_of("analyst_mai", "public"))
    shared = api.get("/a", headers=headers_of("viewer_nam", "public")).json()["events"][1:]
    assert [(event["type"], event["author"]) for event in shared] == [("shared", "analyst_mai")]


def test_the_viewer_may_not_write_in_public_and_the_denial_is_audited(api, headers_of, stack):
    refused = api.post("/a", json=PING, headers=headers_of("viewer_nam", "public"))
    assert (refused.status_code, "streams:write" in refused.text) == (403, True)
    assert [each.action for each in stack.audit.entries(allowed=False)] == ["POST /api/streams/a"]


@pytest.mark.parametrize(
    "request_line",
    [
        "GET /a",
        "GET /a?live=true",
        "GET /.feed?live=true",
        "GET /.progress/p",
        "POST /.progress/p",
        "GET /.subscriptions",
        "PUT /.subscriptions/s",
        "DELETE /.subscriptions/s",
    ],
)
def test_nothing_is_read_without_the_project_and_the_scope(api, headers_of, request_line):
    for headers in (
        headers_of("admin_thiem", "analyst_duc"),
        headers_of("analyst_duc", scopes="streams:write"),
    ):
        assert api.request(*request_line.split(), headers=headers).status_code == 403


def test_nothing_is_written_in_another_users_project(api, headers_of):
    assert api.post("/a", json=PING, headers=headers_of("admin_thiem", "analyst_duc")).status_code == 403
    assert events(api, "/") == []


def test_the_feed_holds_only_the_callers_project_and_the_pattern(api, headers_of):
    api.post("/team/a", json={"type": "secret"}, headers=headers_of("analyst_mai"))
    for path, kind in (("/other", "elsewhere"), ("/team/a", "last")):
        api.post(path, json={"type": kind})
    seen = set()
    with api.sse("/.feed?live=true&pattern=/team/*") as source:
        for event in map(httpx2.ServerSentEvent.json, source):
            seen.add((event["author"], event["stream_path"]))
            if event["type"] == "last":
                break
    assert seen == {("analyst_duc", "/"), ("analyst_duc", "/team/a")}


def test_progress_never_goes_back_or_past_the_end_and_is_each_users_own(api, headers_of):
    api.headers["X-Project"] = "public"
    api.post("/a", json=PING)
    for offsets in ({"/a": 99, "/ghost": 1}, {"/a": 1}):
        assert api.post("/.progress/p", json={"offsets": offsets}).status_code == 204
    assert api.get("/.progress/p").json() == {"offsets": {"/a": 2}}
    assert api.get("/.progress/p", headers=headers_of("analyst_mai")).json() == {"offsets": {}}
