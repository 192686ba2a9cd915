"""The defaults of a sweep that has no labelled concept, and no rows from another source."""

from dataclasses import replace
from typing import TYPE_CHECKING

from cct.core.parameters import Domain
from cct.data.dataset import Dataset
from cct.spec.schema import Spec
from cct.workflows.new_head.trial.baselines import BASELINES

if TYPE_CHECKING:
    from cct.workflows.new_head.planning.problem import Problem

SHARES = {"train": 0.3, "representative": 0.1, "validation": 0.45, "test": 0.15}
"""Validation is large, since trials are told apart only by its few rows that break the shortcut.

Heads still learn from those rows, by cross-fitting.
"""

SPACE: dict[str, Domain] = {"transfer": ["source"], "selection": ["mask"], "hidden": [0]}
"""So few rows cannot choose among many options, and a larger head would memorise them."""

METHODS = ["leace", "transport"]
BASELINE_NAMES = ["no_edit", "group_balanced"]
"""The other default baselines need rows from another source, or a concept's label at run time."""


def has_no_labels(spec: Spec) -> bool:
    is_discovering = spec.discover is not None and spec.data.task != "regression"
    return is_discovering and not spec.concepts and spec.data.rules > 1


def shares_one_bias(spec: Spec, dataset: Dataset) -> bool:
    return has_no_labels(spec) and "validation" in dataset.carved


def with_large_validation(request: Spec) -> Spec:
    is_needed = has_no_labels(request) and not request.data.validation
    return request.with_default_shares(SHARES) if is_needed else request


def without_groups(problem: "Problem") -> "Problem":
    """Return a sweep that neither weights nor scores by groups, as no shortcut was shown."""
    spec, space = problem.spec, problem.space
    by_group = ("group_balanced_accuracy", "worst_group_accuracy")
    objectives = ["balanced_accuracy" if n in by_group else n for n in spec.objectives or ()]
    baselines = [n for n in spec.search.baselines or () if not BASELINES[n].uses_groups]
    search = spec.search.model_copy(update={"baselines": baselines})
    update = {"objectives": list(dict.fromkeys(objectives)), "search": search}
    weighting = {"weighting": ["none"]} if "none" in space.choices("weighting") else {}
    metric = "balanced_accuracy" if space.metric in by_group else space.metric
    return replace(
        problem,
        spec=spec.model_copy(update=update),
        space=replace(space, domains=space.domains | weighting, metric=metric),
    )
