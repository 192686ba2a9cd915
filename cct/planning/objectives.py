"""The default objectives, and refusing a metric that cannot be scored."""

from typing import Any

import numpy as np

from cct.data.checks import group_sizes
from cct.errors import InputError, did_you_mean
from cct.labels import Labels, Schema
from cct.metric_names import (
    ABOUT_A_CONCEPT,
    INFORMATION,
    LEAKAGES,
    SMALLEST_SCORED_GROUP,
    all_metrics,
    family,
)
from cct.metrics.scoring import all_scores
from cct.spec.schema import Spec


def resolve_objectives(spec: Spec, schema: Schema, scored: Labels) -> list[str]:
    """Also checks the constraints' metrics, on the validation rows that will score them."""
    must_go = bool(schema.names("suppress"))
    objectives = list(
        dict.fromkeys(spec.objectives or ["group_balanced_accuracy", *["leakage"] * must_go])
    )
    known = all_metrics(schema.names(), any_must_go=must_go)
    # Whether a metric can be scored depends on the labels alone, so perfect predictions will do.
    scores = all_scores(scored.target, {}, scored, schema, 0)
    for key, names in (("objectives", objectives), ("constraints", spec.constraints)):
        for name in names:
            if name in ABOUT_A_CONCEPT and not must_go:
                raise InputError(
                    f"{key}: '{name}' is the worst over the concepts with the role suppress, and "
                    f"there is none. Name the concept, like {name}/{schema.names()[0]}."
                )
            if name not in known:
                raise InputError(f"{key}: {did_you_mean('metric', name, known)}")
            if not _can_be_scored(name, scores, scored, schema):
                raise InputError(
                    f"{key}: '{name}' cannot be scored, because the validation split's groups are "
                    f"too small or empty (the worst group needs {SMALLEST_SCORED_GROUP} rows). Add "
                    "rows, or choose another metric."
                )
    return objectives


def _can_be_scored(name: str, scores: dict[str, Any], scored: Labels, schema: Schema) -> bool:
    if family(name) in INFORMATION:
        return True
    if family(name) not in LEAKAGES:
        return not np.isnan(scores[name][0])
    concepts = [name.partition("/")[2]] if "/" in name else schema.names("suppress")
    sizes = group_sizes(scored, schema)
    return family(name) == "leakage" or any(
        ((sizes[concept] > 0).sum(1) > 1).any() for concept in concepts
    )
