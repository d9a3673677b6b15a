import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from lib.console import plain


@given(st.text(st.characters(max_codepoint=0x100)))
def test_no_control_character_reaches_the_terminal_but_tab_and_line_end(text):
    assert {each for each in plain(text) if unicodedata.category(each) == "Cc"} <= {"\t", "\n"}


def test_an_escape_is_spelled_out_and_ordinary_text_is_untouched():
    assert plain("\x1b[2J[bold]Đà Nẵng\t5 ₫\r\n") == "\\x1b[2J[bold]Đà Nẵng\t5 ₫\n"
