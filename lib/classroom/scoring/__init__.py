"""Scoring what an agent wrote against the database, point by point."""

from lib.classroom.scoring.answers import score_answer
from lib.classroom.scoring.kpi import score_report
from lib.classroom.scoring.scorecard import Point, Scorecard

__all__ = ["Point", "Scorecard", "score_answer", "score_report"]
