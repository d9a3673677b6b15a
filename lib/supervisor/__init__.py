"""A supervisor that splits a request among the agents that the user is granted. It names none of them."""

from lib.supervisor.outcome import Delegation, Missing, Outcome
from lib.supervisor.supervisor import Supervisor

__all__ = ["Delegation", "Missing", "Outcome", "Supervisor"]
