import pytest
from hypothesis import given
from hypothesis import strategies as st

from lib.events.codemode import python_blocks


@pytest.mark.parametrize(
    "answer",
    [
        "```python\nx = 1\n```",
        "Here:\r\n```Python\r\nx = 1\r\n```\r\nDone.",
        "~~~py title\nx = 1\n~~~\n",
        "1. First\n   ```python\n   x = 1\n   ```\n2. Then",
        "<code>\n```python\nx = 1\n```\n</code>",
        "```yaml\na: 1\n```\n```\nplain\n```\n```python\n\n```\n```python3\nx = 1\n```",
    ],
)
def test_a_python_block_is_found_however_it_is_fenced(answer):
    assert python_blocks(answer) == [{"code": "x = 1\n"}]


def test_a_block_quoted_inside_another_fence_is_not_code():
    assert python_blocks("````markdown\n```python\nx = 1\n```\n````") == []


@given(st.lists(st.text("ab #\n", min_size=1).filter(str.strip), max_size=4), st.sampled_from(["", "\n"]))
def test_each_block_comes_back_whole_and_an_unclosed_one_is_marked(codes, tail):
    answer = "".join(f"Text\n```python\n{code}\n```\n" for code in codes) + f"```python\nhalf{tail}"
    *whole, half = python_blocks(answer)
    assert whole == [{"code": f"{code}\n"} for code in codes]
    assert half["cut_off"]
