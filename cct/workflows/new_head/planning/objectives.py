"""The default objectives, and checks that validation can score them fairly."""

from collections.abc import Sequence

from cct.core.errors import InputError, did_you_mean, listing
from cct.core.labels import SMALLEST_SCORED_GROUP, Labels, Schema
from cct.data.association import associations, parts_of_the_class
from cct.data.checks import group_sizes
from cct.data.dataset import Dataset
from cct.metrics import METRICS, all_metrics, concepts_behind, family, metric_of, task_metric
from cct.metrics.predictions import Predictions
from cct.spec.schema import Spec
from cct.targets import target_of
from cct.workflows.new_head.planning.training import STRONG


def resolve_objectives(spec: Spec, schema: Schema, scored: Labels) -> list[str]:
    """Return the objectives, and check that validation can score them and the constraints."""
    must_go = bool(schema.names("suppress"))
    target, known = target_of(schema), all_metrics(schema)
    defaults = [target.objective, "leakage"] if must_go else [target.objective]
    objectives = list(dict.fromkeys(spec.objectives or defaults))
    perfect = Predictions(target.known(scored), {}, scored, schema, 0)
    for key, names in (("objectives", objectives), ("constraints", spec.constraints)):
        for name in names:
            if family(name) in METRICS and schema.task not in metric_of(name).tasks:
                raise InputError(
                    f"{key}: '{name}' does not apply with `data.task: {schema.task}`. Use one of: "
                    f"{listing(each for each in known if each in METRICS)}."
                )
            if name not in known and family(name) in METRICS and metric_of(name).needs_variants:
                raise InputError(
                    f"{key}: '{name}' compares variants. Define the concept by `words`, "
                    "`transform` or `pairs`."
                )
            if name in METRICS and name not in known:
                raise InputError(
                    f"{key}: '{name}' is the worst over the concepts with the role suppress, and "
                    f"there is none. Name the concept, like {name}/{schema.names()[0]}."
                )
            if name not in known:
                raise InputError(f"{key}: {did_you_mean('metric', name, known)}")
            concepts = concepts_behind(name, schema) or ("",)
            if not any(metric_of(name).can_be_scored(perfect, concept) for concept in concepts):
                raise InputError(
                    f"{key}: '{name}' cannot be scored, because the validation split's groups are "
                    f"too small or empty (the worst group needs {SMALLEST_SCORED_GROUP} rows). Add "
                    "rows, or choose another metric."
                )
    if family(task_metric(objectives)) not in known:
        objectives.append(target.objective)
    return objectives


def shared_bias_warnings(dataset: Dataset, objectives: Sequence[str]) -> list[str]:
    sizes = group_sizes(dataset.splits["validation"].labels, dataset.schema)
    by_group, ties = metric_of(task_metric(objectives)).scope != "overall", associations(dataset)
    warnings = []
    inherent = parts_of_the_class(dataset)
    for name in (n for n in dataset.schema.names("suppress", "search") if n not in inherent):
        train, validation = (ties[name][split] or 0 for split in ("train", "validation"))
        has_groups = sizes[name].min() >= SMALLEST_SCORED_GROUP
        if min(train, validation) >= STRONG and not (by_group and has_groups):
            fix = (
                f"Make `{target_of(dataset.schema).objective}` the first objective"
                if has_groups
                else "If it is a shortcut, add validation rows that break the tie"
            )
            warnings.append(
                f"'{name}' is tied to the target in validation as it is in training (Cramér's V "
                f"{validation:.2f} and {train:.2f}), so leaning on it is rewarded there. {fix}."
            )
    return warnings
