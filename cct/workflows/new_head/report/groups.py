"""Each group's accuracy, before the edit and after it."""

from dataclasses import dataclass
from typing import Any

from cct.core.labels import SMALLEST_SCORED_GROUP, Value
from cct.report.sweep_report import Interval, Model, SweepReport

MOST_DRAWN, WEAKEST_DRAWN = 16, 8
"""A table with more groups would fill the screen, so only the weakest ones are drawn."""


@dataclass(frozen=True)
class Group:
    concept: str
    target: Value
    value: Value
    rows: int
    before: Interval | None
    after: Interval | None

    @property
    def is_small(self) -> bool:
        return self.rows < SMALLEST_SCORED_GROUP


def _listed(model: Model | None, concept: str) -> dict[tuple[Value, Value], dict[str, Any]]:
    listed = model["group_accuracy"].get(concept, []) if model else []
    return {(group["class"], group["value"]): group for group in listed}


@dataclass(frozen=True)
class Groups:
    sweep: SweepReport

    def of(self, concept: str) -> list[Group]:
        before, after = _listed(self.sweep.untouched, concept), _listed(self.sweep.winner, concept)
        return [
            Group(
                concept,
                *key,
                group["rows"],
                *(each.get(key, {}).get("accuracy") for each in (before, after)),
            )
            for key, group in (before | after).items()
        ]

    def hardest_hit(self) -> Group | None:
        """Find the group whose accuracy the winner lowers most, if the intervals do not overlap."""
        falls = [
            (group.before["low"] - group.after["high"], group)
            for concept in self.sweep.concepts
            for group in self.of(concept)
            if group.before and group.after and group.after["high"] < group.before["low"]
        ]
        return max(falls, key=lambda each: each[0])[1] if falls else None

    def weakest(self, groups: list[Group]) -> list[Group]:
        """Return all groups if they are few, or else the least accurate, with small ones last."""
        if len(groups) <= MOST_DRAWN:
            return groups
        return sorted(
            groups, key=lambda g: (g.is_small, (g.after or g.before or {"mean": 1.0})["mean"])
        )[:WEAKEST_DRAWN]
