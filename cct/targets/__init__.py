"""The kinds of prediction target: a class, a number, or no target at all."""

from cct.core.labels import Schema, TaskKind
from cct.targets.kinds import Classes, NoTarget, Number, Target

TARGETS: dict[TaskKind, Target] = {
    "classification": Classes(),
    "regression": Number(),
    "none": NoTarget(),
}


def target_of(schema: Schema) -> Target:
    return TARGETS[schema.task]
