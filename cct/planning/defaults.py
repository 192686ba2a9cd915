"""Filling in the space and the objectives to suit the data, and refusing what cannot work."""

import dataclasses
import inspect
import math
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from cct import limits
from cct.config import AUTO, INPUT_LAYER
from cct.data.checks import group_sizes
from cct.data.dataset import Dataset
from cct.errors import InputError, did_you_mean, not_one_of
from cct.labels import MISSING, Labels, Schema
from cct.metric_names import (
    ABOUT_A_CONCEPT,
    INFORMATION,
    LEAKAGES,
    SMALLEST_SCORED_GROUP,
    all_metrics,
    family,
)
from cct.metrics.scoring import all_scores
from cct.planning.space import Option, Space
from cct.saving.user_code import blaming
from cct.spec.schema import Spec
from cct.spec.space import Domain, Range, SpaceSpec
from cct.suppressors.methods import BUILT_IN, DEFAULT_METHODS, Method
from cct.suppressors.prototypes import PROTOTYPES

DEFAULT_ZB = (2, 8)
HEAD_STEPS = 1500
IMBALANCE = 1.5


def resolve_methods(spec: Spec) -> dict[str, Method]:
    names = spec.space.method if isinstance(spec.space.method, list) else DEFAULT_METHODS
    methods = {name: Method.named(name, "space.method") for name in names}
    for name in spec.methods:
        if name not in names and name not in BUILT_IN:
            raise not_one_of("methods", "method", name, names)
    return {
        name: _with_options(method, name, spec.methods.get(name, {}))
        for name, method in methods.items()
    }


def _with_options(method: Method, name: str, given: dict[str, Any]) -> Method:
    parameters = dict(inspect.signature(method.kind).parameters)
    parameters.pop("zb", None)
    options = {
        key: p.default
        for key, p in parameters.items()
        if isinstance(p.default, bool | int | float | str | None)
    }
    for key, value in given.items():
        if key not in parameters:
            raise not_one_of(f"methods.{name}", "option", key, parameters)
        kind = parameters[key].annotation
        try:
            options[key] = (
                TypeAdapter(kind).validate_python(value)
                if method.code is None or kind in (bool, int, float, str, int | None)
                else value
            )
        except ValidationError as error:
            raise InputError(
                f"methods.{name}.{key}: {error.errors()[0]['msg']}, but it is {value!r}."
            ) from None
    method = dataclasses.replace(method, options=options)
    try:
        with blaming("its constructor"):
            method.build(1 if method.kind.sized else None)
    except InputError as error:
        raise InputError(f"methods.{name}: {error}") from None
    return method


def _head_defaults(train: Labels, *, as_lists: bool) -> dict[str, Domain]:
    batch_size = 128 if len(train) < 20_000 else 512 if len(train) < 200_000 else 2048
    counts = np.unique(train.target, return_counts=True)[1]
    return {
        "hidden": [0, 64],
        "learning_rate": [3e-3, 1e-2] if as_lists else Range(1e-3, 3e-2, log=True),
        "weight_decay": [1e-4, 1e-2] if as_lists else Range(1e-5, 1e-1, log=True),
        "class_weight": ["none", "balanced"]
        if counts.max() > IMBALANCE * counts.min()
        else ["none"],
        "epochs": [int(np.clip(round(HEAD_STEPS / math.ceil(len(train) / batch_size)), 3, 30))],
        "batch_size": [batch_size],
    }


def protects_target(dataset: Dataset) -> bool:
    target = dataset.splits["representative"].labels.target
    return len(np.unique(target[target != MISSING])) > 1


def _zb_below(domain: Domain, largest: int) -> Domain:
    if isinstance(domain, Range):
        high = min(int(domain.high), largest)
        return (
            Range(domain.low, high, domain.log)
            if high > domain.low
            else [high] * (high == domain.low)
        )
    return [zb for zb in domain if (1 if zb == AUTO else zb) <= largest]


def _option(method: Method, zb: Domain) -> Option:
    if isinstance(zb, list) and not method.calibrates:
        zb = [size for size in zb if size != AUTO]
    return Option(method.kind.gated, zb if method.kind.sized else None)


def _check_entries(
    spec: Spec, schema: Schema, layers: list[str], methods: dict[str, Method]
) -> None:
    space, searched = spec.space, schema.names("search")
    selections, transfers, sizes = (
        entry if isinstance(entry, list) else []
        for entry in (space.selection, space.transfer, space.zb)
    )
    if selections and "mask" not in selections and not _can_gate(schema, methods):
        raise InputError(
            "space.selection: gumbel needs a concept with the role search, and a method with "
            "gates such as iin. Use mask."
        )
    if "gumbel_joint" in selections and len(searched) > limits.JOINT_GATE_CONCEPTS:
        raise InputError(
            f"space.selection: gumbel_joint learns one weight for each combination, and "
            f"{len(searched)} searched concepts are past its limit of "
            f"{limits.JOINT_GATE_CONCEPTS}. "
            "Use gumbel, which has one gate for each concept."
        )
    if "network" in transfers and layers != [INPUT_LAYER]:
        raise InputError(
            "space.transfer: network gives the target network the edited input. Set "
            f"`space.layer: {INPUT_LAYER}`, or use source or concat."
        )
    if AUTO in sizes and not any(method.calibrates for method in methods.values()):
        raise InputError("space.zb: only cflow can choose its own size. Use it, or give numbers.")


def _can_gate(schema: Schema, methods: dict[str, Method]) -> bool:
    return bool(schema.names("search")) and any(method.kind.gated for method in methods.values())


def build_space(
    spec: Spec, dataset: Dataset, widths: dict[str, int], methods: dict[str, Method]
) -> tuple[Space, list[str]]:
    """The space with every default filled in, and warnings about what was left out of it."""
    schema = dataset.schema
    searched, must_go = schema.names("search"), schema.names("suppress")
    if not searched and not must_go:
        raise InputError(
            "concepts: every one is `keep`, so there is nothing to search. Give one the role "
            "search or suppress."
        )
    factors = len(schema.concepts) + protects_target(dataset)
    largest = {layer: (width - 1) // factors for layer, width in widths.items()}
    can_gate = _can_gate(schema, methods)
    _check_entries(spec, schema, list(widths), methods)
    defaults = _head_defaults(
        dataset.splits["train"].labels, as_lists=spec.search.sampler == "grid"
    ) | {
        "method": list(methods),
        "layer": list(widths),
        "selection": ["mask", "gumbel"],
        "gate_loss": ["held_out"],
        "gate_every": [5],
        "gate_epochs": [2],
        "prototype": list(PROTOTYPES),
        "zb": [zb for zb in DEFAULT_ZB if zb <= min(largest.values())] or [1],
        "transfer": ["source"]
        if must_go or spec.source.name == "identity"
        else ["source", "concat"],
    }
    filled: dict[str, Any] = {
        name: getattr(spec.space, name) or default for name, default in defaults.items()
    }
    filled["selection"] = [each for each in filled["selection"] if each == "mask" or can_gate]
    entries = SpaceSpec.model_construct(**filled)
    for name, domain in filled.items():
        if spec.search.sampler == "grid" and isinstance(domain, Range) and not domain.whole:
            raise InputError(
                f"space.{name}: a grid cannot cover a continuous range. Give a list of values."
            )

    options: dict[str, dict[str, Option]] = {}
    warnings = []
    for layer in widths:
        zb = _zb_below(entries.domain("zb"), largest[layer])
        here = {
            name: option
            for name, method in methods.items()
            if (option := _option(method, zb)).zb != []
            and (method.kind.gated or "mask" in filled["selection"])
        }
        if here:
            options[layer] = here
        if zb != entries.domain("zb") and any(method.kind.sized for method in methods.values()):
            warnings.append(
                f"Layer '{layer}' has {widths[layer]} dimensions for {factors} partitions, so zb "
                f"above {largest[layer]} is left out there."
            )
    if not options:
        most = max(largest.values())
        fix = (
            f"Use a zb of at most {most}"
            if most
            else "Use a wider layer, more input columns or fewer concepts"
        )
        raise InputError(
            f"space.zb: {factors} partitions do not fit in any layer (the widest has "
            f"{max(widths.values())} dimensions). {fix}."
        )
    return Space(
        entries=entries,
        options=options,
        concepts=schema.names("suppress", "search"),
        searched=searched,
    ), warnings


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
