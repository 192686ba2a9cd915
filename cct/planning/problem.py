"""A spec with its data read, its source opened and every default filled in. Nothing is trained."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from cct.data.assembling import load_dataset
from cct.data.association import shared_bias_warnings
from cct.data.checks import check_groups, column_warnings, overlap_warnings
from cct.data.dataset import Dataset
from cct.data.discovered import with_stand_ins
from cct.data.splitting import carve
from cct.errors import InputError
from cct.extras import require
from cct.labels import Schema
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
MOST_UNSCREENED, MOST_SCREENED_IN = 4, 6

Reader = Callable[[Spec], tuple[Dataset, Spec]]


@dataclass(frozen=True, kw_only=True)
class Problem:
    spec: Spec
    dataset: Dataset
    """Its splits include `GATE_SPLIT` where something learns on a part of validation."""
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


def _to_discover(spec: Spec) -> list[str]:
    names = [] if spec.discover is None else list(spec.discover.places())
    for name in set(names) & set(spec.concepts):
        raise InputError(
            f"discover: '{name}' is also a labelled concept. Rename it in `discover.names`."
        )
    return names


def _most_searched(spec: Spec, schema: Schema) -> tuple[bool, tuple[str, ...]]:
    """Whether the concepts are screened, and as many of them as can then be searched."""
    candidates, screening = schema.names("search"), spec.search.screening
    if screening is None:
        screening = len(candidates) > MOST_UNSCREENED or spec.discover is not None
    return screening, candidates[:MOST_SCREENED_IN] if screening else candidates


def plan_problem(spec: Spec, read: Reader = load_dataset) -> Problem:
    methods = resolve_methods(spec)
    dataset, spec = read(spec)
    dataset = with_stand_ins(dataset, to_discover := _to_discover(spec))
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
    screening, searched = _most_searched(spec, dataset.schema)
    space, left_out = build_space(spec, dataset, searched, opened.widths, methods)
    has_gates = space.entries.choices("selection") != ["mask"]
    if (
        to_discover
        or (has_gates and "held_out" in space.entries.choices("gate_loss"))
        or (set(baselines) & set(ON_HELD_OUT_ROWS) and not representative_is_enough(dataset))
    ):
        dataset = _with_gate_split(dataset, spec.data.seed)
    scored = dataset.splits["validation"].labels
    objectives = resolve_objectives(spec, dataset.schema, scored)
    warnings += [
        *check_groups(scored, dataset.schema.only(spec.concepts)),
        *shared_bias_warnings(dataset, objectives),
        *left_out,
    ]
    filled = {
        "space": space.entries,
        "methods": {name: method.options for name, method in methods.items()},
        "objectives": objectives,
        "search": spec.search.model_copy(update={"baselines": baselines, "screening": screening}),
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
