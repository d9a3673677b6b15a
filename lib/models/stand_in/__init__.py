"""The offline stand-in: a rule-based planner behind the Chat Completions wire. It is no language model."""

from lib.models.stand_in.app import stand_in_app

__all__ = ["stand_in_app"]
