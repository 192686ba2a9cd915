"""What a sweep with a new head does differently for each kind of target."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from cct.core.errors import InputError, listing
from cct.core.labels import MISSING, Codes, Schema, TaskKind, Value
from cct.core.parameters import Domain, values_of
from cct.heads.predictor import HeadModel
from cct.targets import TARGETS
from cct.targets.kinds import Target

GAP = 0.02
"""`cct init` writes this limit for a gap between groups' rates, for the user to adjust."""
GAP_IN_DEVIATIONS = 0.05
"""This bound on a numeric target's gap, in standard deviations, is about as strict as `GAP`."""


class Constant(NamedTuple):
    """The prediction of a model that ignores its input."""

    shown: Value
    predicted: float
    """The same prediction in the form that the metrics read."""


class TargetKind:
    target: Target
    is_predicted = True
    """False if the sweep has no target, so that the model only edits features."""
    fixed_training: ClassVar[Mapping[str, Domain]] = {}
    """Search space defaults that this kind of target needs, whatever the data would suggest."""
    headline_verb: str
    headline_object: str
    """The OBJECT of the HTML report's headline, "The model VERB 90% of OBJECT"."""
    groups_template = "groups.html"

    def check_space(self, domains: Mapping[str, Domain]) -> None:
        if "none" in values_of(domains["head"]):
            raise InputError("space.head: none is for a sweep without a target. Use mlp or trees.")

    def gap_constraints(self, gaps: Sequence[str], schema: Schema) -> dict[str, dict[str, float]]:
        """Return the constraints that `cct init` writes for these fairness gaps."""
        if set(gaps) - {"dp_gap"}:
            raise InputError("--goal: equal_odds is for a target of classes. Use parity.")
        return {gap: {"max": float(f"{GAP_IN_DEVIATIONS * schema.spread:.2g}")} for gap in gaps}

    def describe(self, schema: Schema) -> str:
        """Describe the target in a few words, for a comment in a drafted spec."""
        return "a number"

    def restore_unit(self, head: HeadModel, schema: Schema) -> None:
        """Make a newly trained head predict in the target's unit."""

    def constant(self, schema: Schema, codes: Codes) -> Constant | None:
        """Return the best constant prediction for rows with these target codes."""
        return None

    def quote(self, prediction: Value) -> str:
        return f"'{prediction}'"


class ClassTarget(TargetKind):
    target = TARGETS["classification"]
    headline_verb, headline_object = "gets", "the test rows right"

    def gap_constraints(self, gaps: Sequence[str], schema: Schema) -> dict[str, dict[str, float]]:
        return {gap: {"max": GAP} for gap in gaps}

    def describe(self, schema: Schema) -> str:
        return f"{len(schema.classes)} classes: {listing(schema.classes, 6)}"

    def constant(self, schema: Schema, codes: Codes) -> Constant:
        commonest = int(np.bincount(codes[codes != MISSING]).argmax())
        return Constant(schema.classes[commonest], commonest)


class NumericTarget(TargetKind):
    target = TARGETS["regression"]
    headline_verb, headline_object = "explains", "the variance on test"
    groups_template = "values.html"

    def restore_unit(self, head: HeadModel, schema: Schema) -> None:
        head.rescale(schema.mean, schema.spread)

    def constant(self, schema: Schema, codes: Codes) -> Constant:
        return Constant(schema.origin + schema.mean, schema.mean)

    def quote(self, prediction: Value) -> str:
        return f"{prediction:.6g}"


class AbsentTarget(TargetKind):
    target = TARGETS["none"]
    is_predicted = False
    fixed_training: ClassVar[Mapping[str, Domain]] = {"head": ["none"], "edit_rows": ["all"]}
    headline_verb = "keeps"
    headline_object = "each test row\N{RIGHT SINGLE QUOTATION MARK}s nearest neighbours"

    def check_space(self, domains: Mapping[str, Domain]) -> None:
        if domains["head"] != ["none"] or "within_class" in values_of(domains["edit_rows"]):
            raise InputError("space: `head` and `edit_rows: within_class` need `data.target`.")
        if domains["transfer"] != ["source"]:
            raise InputError("space.transfer: without a target, only source works. Use it.")


TARGET_KINDS: dict[TaskKind, TargetKind] = {
    "classification": ClassTarget(),
    "regression": NumericTarget(),
    "none": AbsentTarget(),
}


def target_kind(schema: Schema) -> TargetKind:
    return TARGET_KINDS[schema.task]
