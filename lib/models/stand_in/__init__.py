"""The offline stand-in: a rule-based planner behind the Chat Completions wire. It is no language model.

No lab needs you to read it. If you want to, start at `planner.py`, and follow one question:

    it arrives         app, wire, conversation
    it is cut up       tokens (with words and dates), parts
    a tool is picked   tools, choice, follow_ups, instructions (a skill's steps)
    and filled in      mentions, arguments
    it is answered     answers, or writer when there are no tools
"""

from lib.models.stand_in.planner import stand_in_app

__all__ = ["stand_in_app"]
