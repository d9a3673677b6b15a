"""Finding the code in an answer."""

from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

LANGUAGES = ("python", "python3", "py")


def python_blocks(answer: str) -> list[dict[str, Any]]:
    """A payload of `codemode-block-added` for each fenced Python block."""
    return [
        {"code": token.content} | ({} if _is_closed(token) else {"cut_off": True})
        for token in MarkdownIt().disable("html_block").parse(answer)
        if token.type == "fence" and _language(token) in LANGUAGES and token.content.strip()
    ]


def _language(fence: Token) -> str:
    return fence.info.strip().partition(" ")[0].lower()


def _is_closed(fence: Token) -> bool:
    """Markdown lets the end of the text close a fence, but half a program is not what the model meant."""
    first, after_last = fence.map or (0, 0)
    return after_last - first == fence.content.removesuffix("\n").count("\n") + 3
