"""Putting a question to an agent, and the record of what it did.

`asking` runs the agent within its `guardrails`, and gives a `record`. On the way it reports `progress`, and
stops for `approvals`, which wait in `checkpoints`.
"""

from lib.runs.approvals import Change, PendingCall
from lib.runs.asking import Agent, ask, resume
from lib.runs.guardrails import MAX_MODEL_CALLS, REMEMBERED_TURNS, STEP_LIMIT, Guardrails
from lib.runs.progress import OnProgress, Progress, set_display
from lib.runs.record import BY_STAND_IN, CUT_SHORT, EMPTY, NO_DATA, Run, Span, Step

__all__ = [
    "BY_STAND_IN",
    "CUT_SHORT",
    "EMPTY",
    "MAX_MODEL_CALLS",
    "NO_DATA",
    "REMEMBERED_TURNS",
    "STEP_LIMIT",
    "Agent",
    "Change",
    "Guardrails",
    "OnProgress",
    "PendingCall",
    "Progress",
    "Run",
    "Span",
    "Step",
    "ask",
    "resume",
    "set_display",
]
