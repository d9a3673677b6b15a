"""Agent Skills (agentskills.io): a catalogue in the prompt, instructions on activation, files on demand."""

from lib.skill_loader.library import SkillLibrary, SkillProblem, write_skill
from lib.skill_loader.middleware import Catalogue, StageCosts, estimate_tokens, stage_costs
from lib.skill_loader.skill import Skill, SkillError, load_skill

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
