"""Defaults for which rows the edit and the head learn from, their weights, and the kind of head."""

from collections.abc import Sequence

from cct.core.errors import InputError
from cct.core.labels import MISSING, SMALLEST_SCORED_GROUP, Labels
from cct.core.parameters import MLP_PARAMETERS, Domain, values_of
from cct.data.association import associations
from cct.data.checks import group_sizes
from cct.data.dataset import Dataset
from cct.metrics import metric_of, task_metric
from cct.spec.schema import Spec
from cct.workflows.new_head.planning.without_labels import shares_one_bias
from cct.workflows.new_head.target_kinds import target_kind

STRONG = 0.5
"""A split counts as biased from this Cramér's V between a concept and the target."""
MOST_CLASSES_FOR_TREES = 10
"""Boosting grows a tree for each class in each round, so it is too slow for more classes."""
MOST_ROWS_TO_CROSS_FIT = 2000
"""Cross-fitting trains each head three times, which pays only while validation is small."""
FIXED: dict[str, Domain] = {
    "head": ["mlp"],
    "weighting": ["none"],
    "head_rows": ["train"],
    "edit_rows": ["representative"],
}
"""The published methods' settings. A grid search uses them, unless the spec says otherwise."""


def cross_fits(spec: Spec, dataset: Dataset) -> bool:
    """Whether heads that train on the validation split are scored on it by cross-validation.

    A small validation split that the user supplies may hold the only rows where a shortcut fails.
    """
    rows = len(dataset.splits["validation"].labels)
    is_needed = "validation" not in dataset.carved or shares_one_bias(spec, dataset)
    return is_needed and rows <= MOST_ROWS_TO_CROSS_FIT


def is_one_pool(spec: Spec, dataset: Dataset) -> bool:
    """Whether all splits but test were drawn at random from one set of rows."""
    return {"representative", "validation"} <= set(dataset.carved) and not spec.data.mixing


def _learnable(dataset: Dataset) -> Labels:
    return Labels.joined([dataset.splits[name].labels for name in ("train", "representative")])


def tied_in_representative(dataset: Dataset) -> dict[str, bool]:
    """Map each concept that is strongly associated with the target to whether enough rows differ.

    The association must hold both in training and in the split that edits are fitted on. A row
    differs if it lacks its class's commonest value of the concept.
    """
    ties = associations(dataset, ("train", "representative"))
    sizes = group_sizes(_learnable(dataset), dataset.schema)
    return {
        name: bool(sizes[name].sum() - sizes[name].max(1).sum() >= SMALLEST_SCORED_GROUP)
        for name in dataset.schema.names("suppress", "search")
        if min(each or 0 for each in ties[name].values()) >= STRONG
    }


def _edit_rows(spec: Spec, dataset: Dataset) -> list[str]:
    tied = [name for name, is_broken in tied_in_representative(dataset).items() if is_broken]
    has_targets = (dataset.splits["representative"].labels.target != MISSING).any()
    may_be_tied = spec.discover is not None and "representative" in dataset.carved and has_targets
    if not (tied or may_be_tied):
        return ["representative"]
    # An edit that is fitted within each class leaves what the class reveals about a concept. That
    # counts as leakage, so both choices are tried if a concept must be suppressed.
    return (
        ["within_class", "representative"] if dataset.schema.names("suppress") else ["within_class"]
    )


def _allows_trees(spec: Spec) -> bool:
    return all(
        needed in values_of(spec.space.get(key, [needed]))
        for key, needed in (("transfer", "source"), ("selection", "mask"))
    )


def training_defaults(spec: Spec, dataset: Dataset, objectives: Sequence[str]) -> dict[str, Domain]:
    schema = dataset.schema
    fixed = target_kind(schema).fixed_training
    if fixed or spec.search.sampler == "grid":
        return {**FIXED, **fixed}
    suits_trees = (
        dataset.codebook.modality.reads_every_column
        and len(schema.classes) <= MOST_CLASSES_FOR_TREES
        and _allows_trees(spec)
        and not spec.space.keys() & {*MLP_PARAMETERS} - {"class_weight"}
    )
    may_weigh = (
        metric_of(task_metric(objectives)).scope != "overall" or "validation" not in dataset.carved
    )
    return {
        "head": ["trees", "mlp"] if suits_trees else ["mlp"],
        "weighting": ["none", "groups"] if may_weigh else ["none"],
        "head_rows": ["all"] if is_one_pool(spec, dataset) else ["train", "all"],
        "edit_rows": _edit_rows(spec, dataset),
    }


def check_training(spec: Spec, dataset: Dataset, domains: dict[str, Domain]) -> None:
    target_kind(dataset.schema).check_space(domains)
    if "trees" in values_of(domains["head"]) and not _allows_trees(spec):
        raise InputError(
            "space.head: trees need `transfer: source` and `selection: mask`. Add those choices, "
            "or use mlp."
        )


def representative_warnings(dataset: Dataset, domains: dict[str, Domain]) -> list[str]:
    ties, warnings = associations(dataset, ("representative",)), []
    for name, is_broken in tied_in_representative(dataset).items():
        if not is_broken:
            outcome = (
                "Hardly a row breaks the tie, so no edit can tell the concept from the class. Add "
                "such rows"
            )
        elif "within_class" in values_of(domains["edit_rows"]):
            outcome = (
                "Edits are fitted within each class, and rest on the rows that break the tie. They "
                "cannot know how the concept changes a class that never has it"
            )
        else:
            outcome = (
                "An edit fitted there erases the class too. Set `space.edit_rows: within_class`"
            )
        warnings.append(
            f"The representative split shares the tie of '{name}' to the target (Cramér's V "
            f"{ties[name]['representative']:.2f}). {outcome}."
        )
    return warnings
