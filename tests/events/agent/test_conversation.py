from hypothesis import given
from hypothesis import strategies as st

from lib.events import Event
from lib.events.agent import (
    MAX_HISTORY_CHARACTERS,
    MAX_MESSAGES,
    MAX_RESULT_CHARACTERS,
    Conversation,
    reduce,
)


def after(*steps):
    state = Conversation()
    for offset, (kind, payload) in enumerate(steps, 1):
        event = Event(stream_path="/a", offset=offset, type=kind, payload=payload, created_at=0, author="me")
        state = reduce(event, state)
    return state


def said(text):
    return "llm-input-added", {"content": text}


def test_an_answer_that_beat_its_cancellation_comes_before_the_input_that_it_missed():
    started, done = (
        ("llm-request-started", {"input": 1}),
        ("llm-request-completed", {"request": 2, "text": "A"}),
    )
    state = after(said("One"), started, said("Two"), done)
    assert [message.text for message in state.history] == ["One", "A", "Two"]
    assert state.asked > state.answered


def test_an_ending_counts_only_for_the_open_request():
    late = ("llm-request-completed", {"request": 2, "text": "Late"})
    state = after(
        said("One"), ("llm-request-started", {"input": 1}), ("llm-request-canceled", {"request": 2}), late
    )
    assert [message.text for message in state.history] == ["One"]


@given(st.lists(st.sampled_from([1, 1000, 90_000, 300_000]), min_size=1, max_size=12))
def test_the_history_is_the_newest_messages_that_fit(sizes):
    state = after(*(said("x" * size) for size in sizes))
    kept = [len(message.text) for message in state.history]
    assert kept == sizes[-len(kept) :]
    assert len(kept) == 1 or sum(kept) <= MAX_HISTORY_CHARACTERS
    assert state.is_shortened == (kept != sizes)
    assert not state.is_shortened or sum(sizes[-len(kept) - 1 :]) > MAX_HISTORY_CHARACTERS


def test_many_short_messages_do_not_pile_up():
    assert len(after(*[said("x")] * (2 * MAX_MESSAGES)).history) == MAX_MESSAGES


def test_long_output_is_cut_and_the_model_is_told():
    (message,) = after(("codemode-result-added", {"success": True, "output": "x" * 90_000})).history
    assert len(message.text) < MAX_RESULT_CHARACTERS + 200
    assert "90,000 characters" in message.text
