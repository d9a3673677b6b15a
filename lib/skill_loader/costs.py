"""What each stage costs in tokens, estimated offline."""

import math
from contextlib import suppress
from dataclasses import dataclass

from lib.skill_loader.catalogue import Catalogue
from lib.skill_loader.errors import SkillError
from lib.skill_loader.files import read_text
from lib.skill_loader.skill import Skill

BYTES_PER_TOKEN = 4
ESTIMATE_NOTE = f"Estimated at {BYTES_PER_TOKEN} bytes a token; a model's own tokenizer will differ."


@dataclass(frozen=True)
class StageCosts:
    """Estimated tokens of skill text in a request that needs one skill, and with every skill pasted in."""

    catalogue: int
    instructions: int
    references: int
    everything: int
    note: str = ESTIMATE_NOTE

    @property
    def used(self) -> int:
        return self.catalogue + self.instructions + self.references

    def bars(self) -> dict[str, int]:
        """Labels and heights, ready for a chart."""
        return {
            "1. Names and descriptions": self.catalogue,
            "2. One skill's instructions": self.instructions,
            "3. Its references": self.references,
            "Every skill pasted whole": self.everything,
        }


def estimate_tokens(text: str) -> int:
    return math.ceil(len(text.encode(errors="replace")) / BYTES_PER_TOKEN)


def stage_costs(catalogue: Catalogue, name: str) -> StageCosts:
    """Scripts count on neither side: they are run, not read, and pasting one would not run it."""
    pasted = (
        f"{skill.name}\n{skill.description}\n{skill.body}{_references(skill)}" for skill in catalogue.skills()
    )
    return StageCosts(
        catalogue=estimate_tokens(catalogue.prompt()),
        instructions=estimate_tokens(catalogue.activate(name)),
        references=estimate_tokens(_references(catalogue.get(name))),
        everything=sum(map(estimate_tokens, pasted)),
    )


def _references(skill: Skill) -> str:
    texts = []
    for path in skill.files():
        # A picture, or a file too large to read, could not be sent to the model either.
        with suppress(SkillError):
            if not path.startswith("scripts/"):
                texts.append(read_text(skill.folder, path))
    return "".join(texts)
