import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.routing import Route

from lib.errors import LoneSurrogate, require_unicode, valid_unicode
from lib.web.problems import app_of

CUT = "ok \ud83d"


@pytest.mark.parametrize("value", [CUT, [1, (CUT,)], {CUT: 1}, {"a": [{"b": CUT}]}], ids=ascii)
def test_a_lone_surrogate_is_refused_wherever_it_stands(value):
    with pytest.raises(LoneSurrogate, match=r"The question holds a lone surrogate, '.ud83d'"):
        require_unicode(value, "The question")


@given(st.text(st.characters() | st.characters(categories=["Cs"])))
def test_what_is_refused_is_what_would_be_replaced(text):
    looped = [valid_unicode(text)]
    looped.append(looped)
    require_unicode(looped)
    if text != valid_unicode(text):
        with pytest.raises(LoneSurrogate):
            require_unicode(text)


def test_in_a_route_the_refusal_is_a_400(stack, http):
    async def check(request):
        require_unicode(await request.json())

    stack.host.mount("/check", app_of(Route("/check", check, methods=["POST"])))
    answer = http.post("/check", content=rb'"\ud83d"')
    assert (answer.status_code, "half of a character" in answer.text) == (400, True)
