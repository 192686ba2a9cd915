"""A spec with its data read, its source opened and every default filled in. Nothing is trained."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from cct.data.assembling import load_dataset
from cct.data.association import shared_bias_warnings
from cct.data.checks import check_groups, column_warnings, overlap_warnings
from cct.data.dataset import Dataset
from cct.data.splitting import carve
from cct.errors import InputError
from cct.extras import require
from cct.planning.baselines import ON_HELD_OUT_ROWS, representative_is_enough, resolve_baselines
from cct.planning.defaults import build_space, protects_target
from cct.planning.method_options import resolve_methods, suited_methods
from cct.planning.objectives import resolve_objectives
from cct.planning.opening import open_source
from cct.planning.space import Space
from cct.sources.source import Source
from cct.spec.schema import Spec
from cct.suppressors.methods import Method
from cct.transfer.own_networks import FOR_PICTURES

GATE_SPLIT = "gate_validation"
GATE_SHARE = 0.25

Reader = Callable[[Spec], tuple[Dataset, Spec]]


@dataclass(frozen=True, kw_only=True)
class Problem:
    spec: Spec
    dataset: Dataset
    """Its splits include `GATE_SPLIT` where gates or baselines learn on part of validation."""
    source: Source
    widths: dict[str, int]
    methods: dict[str, Method]
    space: Space
    warnings: list[str]


def _with_gate_split(dataset: Dataset, seed: int) -> Dataset:
    whole = dataset.splits["validation"]
    strata = [whole.labels.target, *whole.labels.concepts.values()]
    part = carve(whole.labels.units, strata, [1 - GATE_SHARE, GATE_SHARE], seed)
    parts = {"validation": whole.take(part == 0), GATE_SPLIT: whole.take(part == 1)}
    if not len(parts[GATE_SPLIT].labels):
        raise InputError(
            "The validation split has too few groups to spare some for gates and baselines. Set "
            "`space.selection: mask` and `search.baselines: no_edit`."
        )
    return replace(dataset, splits=dataset.splits | parts)


def _check_target_network(spec: Spec, view_shape: list[int]) -> None:
    name = spec.target_network.name
    if name in FOR_PICTURES and (len(view_shape) != 3 or view_shape[0] != 3):
        raise InputError(
            f"target_network: {name} reads colour pictures, and this data has none. Use small or "
            "mlp."
        )
    if name == "resnet18":
        require("torchvision")


def plan_problem(spec: Spec, read: Reader = load_dataset) -> Problem:
    methods = resolve_methods(spec)
    dataset, spec = read(spec)
    check_groups(dataset.splits["validation"].labels, dataset.schema)
    resolve_objectives(spec, dataset.schema, dataset.splits["validation"].labels)
    warnings = [*dataset.warnings, *overlap_warnings(dataset), *column_warnings(dataset)]
    layers = spec.space.layer if isinstance(spec.space.layer, list) else None
    opened = open_source(spec.source, layers, dataset, spec.target_network.image_size)
    spec = spec.model_copy(update={"source": opened.spec})
    _check_target_network(spec, opened.view_shape)
    has_keep = protects_target(dataset) or bool(dataset.schema.names("keep"))
    methods = suited_methods(spec, methods, has_keep=has_keep)
    baselines = resolve_baselines(spec, dataset)
    space, left_out = build_space(spec, dataset, opened.widths, methods)
    has_gates = space.entries.choices("selection") != ["mask"]
    if (has_gates and "held_out" in space.entries.choices("gate_loss")) or (
        set(baselines) & set(ON_HELD_OUT_ROWS) and not representative_is_enough(dataset)
    ):
        dataset = _with_gate_split(dataset, spec.data.seed)
    scored = dataset.splits["validation"].labels
    objectives = resolve_objectives(spec, dataset.schema, scored)
    warnings += [
        *check_groups(scored, dataset.schema),
        *shared_bias_warnings(dataset, objectives),
        *left_out,
    ]
    filled = {
        "space": space.entries,
        "methods": {name: method.options for name, method in methods.items()},
        "objectives": objectives,
        "search": spec.search.model_copy(update={"baselines": baselines}),
    }
    return Problem(
        spec=spec.model_copy(update=filled),
        dataset=dataset,
        source=opened.source,
        widths=opened.widths,
        methods=methods,
        space=space,
        warnings=warnings,
    )
