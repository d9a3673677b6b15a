"""Agent Skills (agentskills.io): a catalogue in the prompt, instructions on activation, files on demand."""

from lib.skill_loader.authoring import write_skill
from lib.skill_loader.catalogue import Catalogue
from lib.skill_loader.costs import StageCosts, estimate_tokens, stage_costs
from lib.skill_loader.errors import SkillError
from lib.skill_loader.library import SkillLibrary, SkillProblem
from lib.skill_loader.skill import Skill, load_skill

__all__ = [
    "Catalogue",
    "Skill",
    "SkillError",
    "SkillLibrary",
    "SkillProblem",
    "StageCosts",
    "estimate_tokens",
    "load_skill",
    "stage_costs",
    "write_skill",
]
