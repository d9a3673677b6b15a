"""Agent Skills (agentskills.io): a catalogue in the prompt, instructions on activation, files on demand."""

from lib.skill_loader.library import SkillLibrary, SkillProblem, granted_scopes, write_skill
from lib.skill_loader.middleware import Catalogue, StageCosts, estimate_tokens, stage_costs
from lib.skill_loader.scripts import SCRIPT_MODULES, ScriptError
from lib.skill_loader.skill import Skill, SkillError, load_skill

__all__ = [
    "SCRIPT_MODULES",
    "Catalogue",
    "ScriptError",
    "Skill",
    "SkillError",
    "SkillLibrary",
    "SkillProblem",
    "StageCosts",
    "estimate_tokens",
    "granted_scopes",
    "load_skill",
    "stage_costs",
    "write_skill",
]
