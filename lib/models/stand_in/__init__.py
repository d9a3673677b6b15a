"""The offline stand-in: a rule-based planner behind the Chat Completions wire. It is no language model.

No lab needs you to read it. If you want to, start at `planner.py`, and follow one question:

    it arrives          wire
    it is cut up        words
    a tool is picked    tools, choice
    and filled in       arguments
    it is answered      answers
"""

from lib.models.stand_in.planner import StandInTransport, stand_in_app

__all__ = ["StandInTransport", "stand_in_app"]
