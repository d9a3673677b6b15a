"""A supervisor that splits a request among the agents that the user is granted. It names none of them."""

from lib.supervisor.outcome import DelegatedPart, Missing, Outcome
from lib.supervisor.supervisor import Supervisor

__all__ = ["DelegatedPart", "Missing", "Outcome", "Supervisor"]
