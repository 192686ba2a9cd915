"""The methods that a spec names, each with its options checked and filled in."""

import inspect
from dataclasses import replace
from typing import Any

from cct.core.errors import InputError, not_one_of
from cct.core.parameters import values_of
from cct.data.dataset import Dataset
from cct.methods import (
    DEFAULT_METHODS,
    ERASURE_METHODS,
    GAP_METHODS,
    METHODS,
    VARIANT_METHODS,
    traits_of,
)
from cct.methods.method import Method
from cct.methods.suppressor import checked_option
from cct.metrics import METRICS, family, metric_of
from cct.metrics.readability import ProbedMetric
from cct.spec.schema import Spec
from cct.storage.user_code import errors_as_input
from cct.workflows.new_head.planning import without_labels
from cct.workflows.new_head.planning.defaults import protects_target
from cct.workflows.new_head.target_kinds import target_kind
from cct.workflows.new_head.trial.task import Scoring


def resolve_methods(spec: Spec) -> dict[str, Method]:
    names = spec.space.get(
        "method", [*DEFAULT_METHODS, *GAP_METHODS, *ERASURE_METHODS, *VARIANT_METHODS]
    )
    methods = {name: Method.named(name, "space.method") for name in names}
    for name in spec.methods:
        if name.startswith("python:"):
            Method.named(name, "methods")  # A batch's other sweeps may use this method.
        elif name not in names and name not in METHODS:
            raise not_one_of("methods", "method", name, names)
    return {
        name: _with_options(method, name, spec.methods.get(name, {}))
        for name, method in methods.items()
    }


def _default_names(spec: Spec, dataset: Dataset) -> list[str]:
    schema = dataset.schema
    if without_labels.shares_one_bias(spec, dataset):
        return without_labels.METHODS
    if any(concept.has_variants for concept in schema.concepts):
        return VARIANT_METHODS
    if not target_kind(schema).is_predicted:
        return ERASURE_METHODS
    if not Scoring.of(spec).gap_limits(schema):
        return DEFAULT_METHODS
    if not any(isinstance(metric_of(name), ProbedMetric) for name in spec.judged_on):
        return GAP_METHODS
    if schema.names("suppress"):  # Shifting predictions leaves the concept in the features.
        return DEFAULT_METHODS
    return [*DEFAULT_METHODS, *(n for n in GAP_METHODS if traits_of(n).edits_predictions)]


def suited_methods(spec: Spec, methods: dict[str, Method], dataset: Dataset) -> dict[str, Method]:
    """Keep the methods that suit the data. Refuse an unsuitable one that the spec names."""
    schema = dataset.schema
    has_keep = protects_target(dataset) or bool(schema.names("keep"))
    if "method" in spec.space:
        for name, method in methods.items():
            if method.kind.needs_keep and not has_keep:
                raise InputError(
                    f"space.method: {name} protects the target or a `keep` concept, and the "
                    "representative split has neither. Label it, or use another method."
                )
            if traits_of(name).needs_target and not target_kind(schema).is_predicted:
                raise InputError(f"space.method: {name} changes predictions. Name a `data.target`.")
        return methods
    methods = {name: methods[name] for name in _default_names(spec, dataset)}
    # Some methods also learn the task. If only accuracy is judged they are left out, because their
    # gain would be mistaken for a gain from suppressing a concept.
    removal_counts = any(concept.role == "suppress" for concept in schema.concepts) or any(
        family(name) in METRICS and metric_of(name).scope == "suppressed concepts"
        for name in (*(spec.objectives or ()), *spec.constraints)
    )
    return {
        name: method
        for name, method in methods.items()
        if (has_keep or not method.kind.needs_keep)
        and (removal_counts or not method.kind.learns_the_task)
    }


def _with_options(method: Method, name: str, given: dict[str, Any]) -> Method:
    searched = {
        p.name: values_of(p.default or [1])[0] for p in method.parameters if p.name != "prototype"
    }
    parameters = inspect.signature(method.kind).parameters
    known = {key: p for key, p in parameters.items() if key not in (*searched, "zb")}
    options = {
        key: p.default
        for key, p in known.items()
        if isinstance(p.default, bool | int | float | str | None)
    }
    for key, value in given.items():
        if key not in known:
            raise not_one_of(f"methods.{name}", "option", key, known)
        kind = known[key].annotation
        is_checked = method.code is None or kind in (bool, int, float, str, int | None)
        is_checked &= kind is not inspect.Parameter.empty
        options[key] = checked_option(f"methods.{name}.{key}", value, kind) if is_checked else value
    with errors_as_input(f"methods.{name}: its constructor"):
        method.kind(**options, **searched)
    return replace(method, options=options)
