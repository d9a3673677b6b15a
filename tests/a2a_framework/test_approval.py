import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lib.a2a_framework.executor import NO, YES, decision_in


@pytest.mark.parametrize(
    "text",
    [
        "yes",
        " Yes.\r\n",
        "OK, go ahead!",
        "yes please",
        "I approve it",
        "Yes, do it",
        "yes go ahead",
        "Sure - please do!",
        "yep, that’s fine, thank you",
        unicodedata.normalize("NFD", "Đồng ý"),
    ],
)
def test_a_plain_yes_approves(text):
    assert decision_in(text) is True


@pytest.mark.parametrize("text", ["no", "No, thanks.", "cancel it", "Không", "Nope", "no, don’t do it"])
def test_a_plain_no_refuses(text):
    assert decision_in(text) is False


@pytest.mark.parametrize("text", ["", "please", "maybe", "yes?", "yes, but only 5", "not ok", "yesterday"])
def test_anything_else_decides_nothing(text):
    assert decision_in(text) is None


@pytest.mark.parametrize(
    "text", ["yes, but 500", "yes 500", "do it tomorrow", "not sure", "yes if it is cheap", "please do not"]
)
def test_a_qualified_yes_approves_nothing(text):
    assert not decision_in(text)


@given(st.sampled_from(sorted(YES)), st.sampled_from(sorted(NO)), st.sampled_from([" ", ", ", ". "]))
def test_a_yes_beside_a_no_decides_nothing(yes, no, between):
    assert decision_in(yes + between + no) is decision_in(no + between + yes) is None
