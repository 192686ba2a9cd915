"""Filling in the search space's defaults to suit the data, and refusing what cannot work."""

from dataclasses import replace

import numpy as np

from cct.core import limits
from cct.core.errors import InputError, not_one_of
from cct.core.labels import MISSING
from cct.core.parameters import AUTO, INPUT_LAYER, PARAMETERS, Domain, Parameter, Range, values_of
from cct.data.dataset import Dataset
from cct.heads import HEADS
from cct.methods.method import Method
from cct.metrics import metric_of, task_metric
from cct.search.space import parse_domain
from cct.sources.load import OpenedSource
from cct.spec.schema import Spec
from cct.workflows.new_head.planning import without_labels
from cct.workflows.new_head.planning.training import (
    check_training,
    representative_warnings,
    training_defaults,
)
from cct.workflows.new_head.search.space import HeadSpace
from cct.workflows.new_head.trial.draw import MethodDomains

DEFAULT_ZB = (2, 8)
"""The default numbers of dimensions to set aside for each concept.

More dimensions remove more of the concept, and more of everything else.
"""
WIDE_LAYER, FEW_ROWS_A_FEATURE = 128, 10
"""A head can memorise its training rows if the layer has at least `WIDE_LAYER` features, and there
are fewer than `FEW_ROWS_A_FEATURE` rows for each feature.
"""
WIDE_DECAYS = Range(1e-5, 3.0, log=True)
"""The weight decays for a head that could memorise its rows reach higher than usual."""


def protects_target(dataset: Dataset) -> bool:
    target = dataset.splits["representative"].labels.target
    return len(np.unique(target[target != MISSING])) > 1


def _zb_below(domain: Domain, largest: int) -> Domain:
    if isinstance(domain, Range):
        high = min(int(domain.high), largest)
        if high > domain.low:
            return Range(domain.low, high, domain.log)
        return [high] if high == domain.low else []
    return [zb for zb in domain if (1 if zb == AUTO else zb) <= largest]


def _method_domains(method: Method, domains: dict[str, Domain], zb: Domain) -> MethodDomains:
    if isinstance(zb, list) and not method.kind.calibrates:
        zb = [size for size in zb if size != AUTO]
    return {p.name: zb if p.name == "zb" else domains[p.name] for p in method.parameters}


def _check_entries(
    spec: Spec, searched: tuple[str, ...], layers: list[str], methods: dict[str, Method]
) -> None:
    selections, transfers = (spec.space.get(name, []) for name in ("selection", "transfer"))
    sizes = spec.space["zb"] if isinstance(spec.space.get("zb"), list) else []
    if selections and "mask" not in selections and not _can_gate(searched, methods):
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
    if AUTO in sizes and not any(method.kind.calibrates for method in methods.values()):
        raise InputError("space.zb: only cflow can choose its own size. Use it, or give numbers.")


def _can_gate(searched: tuple[str, ...], methods: dict[str, Method]) -> bool:
    return bool(searched) and any(method.kind.gated for method in methods.values())


def _domains(spec: Spec, parameters: dict[str, Parameter]) -> dict[str, Domain]:
    for name in spec.space:
        if name not in parameters:
            raise not_one_of(f"space.{name}", "key", name, parameters)
    is_grid = spec.search.sampler == "grid"
    return {
        name: parse_domain(parameter, spec.space.get(name, parameter.default), is_grid=is_grid)
        for name, parameter in parameters.items()
    }


def build_space(
    spec: Spec,
    dataset: Dataset,
    objectives: list[str],
    searched: tuple[str, ...],
    opened: OpenedSource,
    methods: dict[str, Method],
) -> tuple[HeadSpace, list[str]]:
    """Return the space with its defaults filled in, and warnings about what is left out."""
    schema, widths = dataset.schema, opened.widths
    must_go = schema.names("suppress")
    if not searched and not must_go:
        raise InputError(
            "concepts: every one is `keep`, so there is nothing to search. Give one the role "
            "search or suppress."
        )
    factors = len(searched) + len(schema.names("suppress", "keep")) + protects_target(dataset)
    largest = {layer: (width - 1) // factors for layer, width in widths.items()}
    _check_entries(spec, searched, list(widths), methods)
    may_concat = not must_go and opened.settled.name != "identity"
    defaults: dict[str, Domain] = {
        "method": list(methods),
        "layer": list(widths),
        "zb": [zb for zb in DEFAULT_ZB if zb <= min(largest.values())] or [1],
        "transfer": ["source", "concat"] if may_concat else ["source"],
    }
    train, is_grid = dataset.splits["train"].labels, spec.search.sampler == "grid"
    defaults |= HEADS["mlp"].default_domains(train, task_metric(objectives), as_lists=is_grid)
    defaults |= training_defaults(spec, dataset, objectives)
    if without_labels.shares_one_bias(spec, dataset):
        defaults |= without_labels.SPACE
    widest = max(widths.values())
    if not is_grid and widest >= WIDE_LAYER and len(train) < FEW_ROWS_A_FEATURE * widest:
        defaults["weight_decay"] = WIDE_DECAYS
    known = PARAMETERS | {p.name: p for method in methods.values() for p in method.parameters}
    parameters = {n: replace(p, default=defaults.get(n, p.default)) for n, p in known.items()}
    domains = _domains(spec, parameters)
    if not _can_gate(searched, methods):
        domains["selection"] = ["mask"]
    check_training(spec, dataset, domains)
    options: dict[str, dict[str, MethodDomains]] = {}
    warnings = representative_warnings(dataset, domains)
    for layer in widths:
        zb = _zb_below(domains["zb"], largest[layer])
        here = {}
        for name, method in methods.items():
            own = _method_domains(method, domains, zb)
            can_select = method.kind.gated or "mask" in values_of(domains["selection"])
            if can_select and own.get("zb") != []:
                here[name] = own
        if here:
            options[layer] = here
        if zb != domains["zb"] and any(method.kind.sized for method in methods.values()):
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
    return (
        HeadSpace(
            parameters=parameters,
            domains=domains,
            methods=options,
            concepts=tuple(name for name in schema.names() if name in (*must_go, *searched)),
            searched=searched,
            unit=schema.spread if metric_of(objectives[0]).has_units else 1.0,
            metric=task_metric(objectives),
            races=spec.search.races,
        ),
        warnings,
    )
