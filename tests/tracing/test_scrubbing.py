import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from lib.tracing.exporter import Scrubber

SECRETS = [
    "eyJhbGciOi.eyJzdWIiOi.c2lnbmF0dXJl",
    "sk.duc.writer.0a1b2c",
    "9f" * 24,
    'mật"khẩu',
    "sk-" + "Ab1" * 9,
]


def exported(text):
    span = Span(name=text, status={"message": text})
    span.events.add().attributes.add(key="list").value.array_value.values.add(string_value=text)
    Scrubber(['mật"khẩu', "x"]).clean(span)
    assert (
        span.name
        == span.status.message
        == span.events[0].attributes[0].value.array_value.values[0].string_value
    )
    return span.name


@given(st.sampled_from(SECRETS), st.text(), st.sampled_from(" \n\t“:=\"'("), st.booleans())
def test_no_secret_survives_in_any_text_plain_or_json(secret, before, edge, ascii_only):
    text = f"{before}{edge}{secret}{edge}"
    assert secret not in exported(text)
    assert secret not in json.loads(exported(json.dumps(text, ensure_ascii=ascii_only)))


@pytest.mark.parametrize(
    "text",
    [
        "My password is hunter22",
        '{"password": "hunter22"}',
        json.dumps('{"client_secret":"hunter22"}'),
        "Authorization: Bearer hunter22",
        "X-API-Key: hunter22",
    ],
)
def test_an_unknown_secret_is_hidden_when_it_is_labelled(text):
    assert "hunter22" not in exported(text)


def test_ordinary_text_is_left_alone():
    text = "Next: a basic keyboard for the task-list-of-the-whole-team, 1,250,000 ₫, Đà Nẵng"
    assert exported(text) == text
