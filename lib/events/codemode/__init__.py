"""Codemode: the model acts by writing Python, which runs in the sandbox with `ctx` as its only way out."""

from lib.events.codemode.blocks import python_blocks
from lib.events.codemode.context import Block, Functions
from lib.events.codemode.processor import codemode_processor
from lib.events.codemode.prompt import codemode_prompt
from lib.events.codemode.transcript import show_turn

__all__ = ["Block", "Functions", "codemode_processor", "codemode_prompt", "python_blocks", "show_turn"]
