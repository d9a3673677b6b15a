"""A supervisor that splits a request among the agents that the user is granted. It names none of them.

Read `graph`, then its steps: `plan`, `delegation` and `answer`.
"""

from lib.supervisor.answer import Outcome
from lib.supervisor.delegation import DelegatedPart, Missing
from lib.supervisor.graph import Supervisor

__all__ = ["DelegatedPart", "Missing", "Outcome", "Supervisor"]
