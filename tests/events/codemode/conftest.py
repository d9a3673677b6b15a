from tests.events.agent_support import codemode, model, workshop, workshop_of

__all__ = ["codemode", "model", "workshop", "workshop_of"]
