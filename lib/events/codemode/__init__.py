"""Codemode: the model acts by writing Python, which runs in the sandbox with `ctx` as its only way out."""

from lib.events.codemode.context import Block, Functions, codemode_prompt
from lib.events.codemode.processor import codemode_processor, python_blocks, show_turn

__all__ = ["Block", "Functions", "codemode_processor", "codemode_prompt", "python_blocks", "show_turn"]
