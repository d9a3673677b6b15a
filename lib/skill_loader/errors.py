"""What can go wrong with a skill."""

from lib.errors import WorkshopError


class SkillError(WorkshopError):
    """A skill, or one of its files, cannot be used."""
