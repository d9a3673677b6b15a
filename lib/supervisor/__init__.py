"""A supervisor that splits a request among the agents that the user is granted. It names none of them."""

from lib.supervisor.graph import Supervisor
from lib.supervisor.outcome import DelegatedPart, Missing, Outcome

__all__ = ["DelegatedPart", "Missing", "Outcome", "Supervisor"]
