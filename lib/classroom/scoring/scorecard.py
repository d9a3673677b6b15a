"""A score that says which point failed, and why."""

from collections.abc import Iterable
from dataclasses import dataclass

FAULTS_SHOWN = 4


@dataclass(frozen=True)
class Point:
    name: str
    passed: bool
    detail: str = ""
    group: str = ""

    @classmethod
    def unless(cls, name: str, faults: Iterable[str]) -> "Point":
        """A point that is passed unless there is a fault."""
        found = list(dict.fromkeys(faults))
        return cls(name, not found, " ".join(found[:FAULTS_SHOWN]))


@dataclass(frozen=True)
class Scorecard:
    points: list[Point]

    @property
    def passed(self) -> int:
        return sum(point.passed for point in self.points)

    @property
    def total(self) -> int:
        return len(self.points)

    @property
    def failures(self) -> list[Point]:
        return [point for point in self.points if not point.passed]

    def groups(self) -> dict[str, "Scorecard"]:
        """A card for each group of points, such as "Facts" and "House format"."""
        names = dict.fromkeys(point.group for point in self.points)
        return {name: Scorecard([point for point in self.points if point.group == name]) for name in names}

    def __str__(self) -> str:
        failed = (f"{point.name}: {point.detail}" for point in self.failures)
        return "\n".join([f"{self.passed} of {self.total} points", *failed])
