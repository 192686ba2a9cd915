"""Filling in the space to suit the data, and refusing what cannot work."""

import math
from typing import Any

import numpy as np

from cct import limits
from cct.config import AUTO, INPUT_LAYER
from cct.data.dataset import Dataset
from cct.errors import InputError
from cct.labels import MISSING, Labels
from cct.metric_names import task_metric
from cct.planning.space import Option, Space
from cct.spec.schema import Spec
from cct.spec.space import Domain, Range, SpaceSpec
from cct.suppressors.methods import Method
from cct.suppressors.prototypes import PROTOTYPES

DEFAULT_ZB = (2, 8)
DEFAULT_TOLERANCES = (0.0, 0.03, 0.1)
HEAD_STEPS = 1500
IMBALANCE = 1.5


def _head_defaults(train: Labels, metric: str, *, as_lists: bool) -> dict[str, Domain]:
    batch_size = 128 if len(train) < 20_000 else 512 if len(train) < 200_000 else 2048
    counts = np.unique(train.target, return_counts=True)[1]
    return {
        "hidden": [0, 64],
        "learning_rate": [3e-3, 1e-2] if as_lists else Range(1e-3, 3e-2, log=True),
        "weight_decay": [1e-4, 1e-2] if as_lists else Range(1e-5, 1e-1, log=True),
        "class_weight": ["none", "balanced"]
        if counts.max() > IMBALANCE * counts.min() and metric != "accuracy"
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
    if isinstance(zb, list) and not method.kind.calibrates:
        zb = [size for size in zb if size != AUTO]
    return Option(method.kind.gated, zb if method.kind.sized else None, method.kind.tolerant)


def _check_entries(
    spec: Spec, searched: tuple[str, ...], layers: list[str], methods: dict[str, Method]
) -> None:
    space = spec.space
    selections, transfers, sizes = (
        entry if isinstance(entry, list) else []
        for entry in (space.selection, space.transfer, space.zb)
    )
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


def build_space(
    spec: Spec,
    dataset: Dataset,
    searched: tuple[str, ...],
    widths: dict[str, int],
    methods: dict[str, Method],
) -> tuple[Space, list[str]]:
    """The space with every default filled in, and warnings about what was left out of it."""
    schema = dataset.schema
    must_go = schema.names("suppress")
    if not searched and not must_go:
        raise InputError(
            "concepts: every one is `keep`, so there is nothing to search. Give one the role "
            "search or suppress."
        )
    factors = len(searched) + len(schema.names("suppress", "keep")) + protects_target(dataset)
    largest = {layer: (width - 1) // factors for layer, width in widths.items()}
    can_gate = _can_gate(searched, methods)
    _check_entries(spec, searched, list(widths), methods)
    defaults = _head_defaults(
        dataset.splits["train"].labels,
        task_metric(spec.objectives or ()),
        as_lists=spec.search.sampler == "grid",
    ) | {
        "method": list(methods),
        "layer": list(widths),
        "selection": ["mask", "gumbel"],
        "gate_loss": ["held_out"],
        "gate_every": [5],
        "gate_epochs": [2],
        "prototype": list(PROTOTYPES),
        "zb": [zb for zb in DEFAULT_ZB if zb <= min(largest.values())] or [1],
        "tolerance": list(DEFAULT_TOLERANCES),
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
        concepts=tuple(name for name in schema.names() if name in (*must_go, *searched)),
        searched=searched,
    ), warnings
