"""The roles, objectives and constraints that `cct init --goal` writes out."""

from dataclasses import dataclass, field
from typing import Any

from cct.core.labels import Schema
from cct.targets import target_of
from cct.workflows.new_head.target_kinds import target_kind


@dataclass(frozen=True)
class Goal:
    meaning: str
    concept: dict[str, Any] = field(default_factory=dict)
    gaps: tuple[str, ...] = ()

    def objectives(self, schema: Schema) -> list[str]:
        target = target_of(schema)
        if self.concept["role"] == "search":
            return [target.objective]
        return [target.headline] if self.gaps else [target.headline, "leakage"]

    def constraints(self, schema: Schema) -> dict[str, dict[str, float]]:
        return target_kind(schema).gap_constraints(self.gaps, schema)


# These goals limit gaps in the predictions, so the concept may stay readable in the features.
_NO_INPUT = {"role": "suppress", "max_leakage": 1}
GOALS = {
    "robustness": Goal("accuracy in every group", {"role": "search"}),
    "parity": Goal("the same rate of each prediction in every group", _NO_INPUT, ("dp_gap",)),
    "equal_odds": Goal("the same error rates in every group", _NO_INPUT, ("tpr_gap", "tnr_gap")),
    "erasure": Goal("features that no longer tell the concept", {"role": "suppress"}),
}
