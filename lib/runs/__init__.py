"""Putting a question to an agent, and the record of what it did."""

from lib.runs.asking import Agent, ask, resume
from lib.runs.guardrails import MAX_MODEL_CALLS, Guardrails
from lib.runs.record import PendingCall, Run, Span, Step, figures_caveat

__all__ = [
    "MAX_MODEL_CALLS",
    "Agent",
    "Guardrails",
    "PendingCall",
    "Run",
    "Span",
    "Step",
    "ask",
    "figures_caveat",
    "resume",
]
