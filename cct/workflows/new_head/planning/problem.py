"""A spec with its data read, its source opened and every default filled in. Nothing is trained."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from cct.core.errors import InputError, listing
from cct.core.extras import require
from cct.core.labels import Schema
from cct.data.assemble import load_dataset
from cct.data.association import parts_of_the_class
from cct.data.checks import EXAMINED_ROWS, check_groups, column_warnings, overlap_warnings
from cct.data.dataset import Dataset
from cct.data.discovered import with_placeholders
from cct.data.modalities.modality import take
from cct.data.splits import carve
from cct.heads.given import GivenScores
from cct.heads.input_networks import FOR_PICTURES
from cct.methods.method import Method
from cct.sources.load import open_source
from cct.sources.source import Source
from cct.spec.schema import Spec
from cct.workflows.new_head.planning import without_labels
from cct.workflows.new_head.planning.baseline_choice import (
    representative_is_enough,
    resolve_baselines,
)
from cct.workflows.new_head.planning.certifying import lacking_rows, with_large_test
from cct.workflows.new_head.planning.defaults import build_space
from cct.workflows.new_head.planning.given_scores import given_scores, with_fixed_head
from cct.workflows.new_head.planning.idle_keys import idle_keys
from cct.workflows.new_head.planning.method_options import resolve_methods, suited_methods
from cct.workflows.new_head.planning.objectives import resolve_objectives, shared_bias_warnings
from cct.workflows.new_head.planning.source_choice import source_scores
from cct.workflows.new_head.planning.without_labels import shares_one_bias, with_large_validation
from cct.workflows.new_head.search.space import HeadSpace
from cct.workflows.new_head.trial.baselines import BASELINES

GATE_SPLIT = "gate_validation"
GATE_SHARE = 0.25
"""The share of validation that is set aside to train baselines, and the gates that learn which
concepts to suppress. A larger share makes validation scores noisier.
"""
MOST_UNSCREENED, MOST_SCREENED_IN = 4, 6
"""With more than `MOST_UNSCREENED` candidate concepts, screening passes at most `MOST_SCREENED_IN`
to the search, because each one doubles the number of subsets to try.
"""

Reader = Callable[[Spec], Dataset]


@dataclass(frozen=True, kw_only=True)
class Problem:
    spec: Spec
    """The spec with every default filled in, as `spec.yaml` records it."""
    dataset: Dataset
    """The data. It has an extra split, `GATE_SPLIT`, if a part of validation is trained on."""
    source: Source
    widths: dict[str, int]
    methods: dict[str, Method]
    space: HeadSpace
    warnings: list[str]
    idle_keys: dict[str, str]
    uncertifiable: list[str]
    """One error message for each fairness constraint that the test split is too small to prove."""
    given_scores: GivenScores
    source_scores: dict[str, float]
    """The score of each source in `space.source` on a sample. The best one is the sweep's."""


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


def _check_target_network(spec: Spec, input_shape: list[int]) -> None:
    name = spec.target_network.name
    if name in FOR_PICTURES and (len(input_shape) != 3 or input_shape[0] != 3):
        raise InputError(
            f"target_network: {name} reads colour pictures, and this data has none. Use small or "
            "mlp."
        )
    if name == "resnet18":
        require("torchvision")


def _unfamiliar_columns(source: Source, dataset: Dataset) -> list[str]:
    """Warn of columns that another split's file spells or scales differently from training's."""
    found = {
        name: source.encoder.unfamiliar(
            take(split.inputs, slice(None, None, 1 + len(split.labels) // EXAMINED_ROWS))
        )
        for name, split in dataset.splits.items()
        if name == "train"
        or set(split.places.unique(0)) != set(dataset.splits["train"].places.unique(0))
    }
    return [
        f"The {name} split differs from train. {warning}"
        for name, by_column in found.items()
        for column, warning in by_column.items()
        if column not in found["train"]
    ]


def _to_discover(spec: Spec, schema: Schema) -> list[str]:
    names = [] if spec.discover is None else list(spec.discover.places())
    if taken := [name for name in names if name in schema.names()]:
        raise InputError(
            f"discover: '{taken[0]}' is also a labelled concept. Rename it in `discover.names`."
        )
    return names


def _most_searched(spec: Spec, schema: Schema) -> tuple[bool, tuple[str, ...]]:
    """Return whether to screen the concepts, and the largest set that could then be searched."""
    candidates, screening = schema.names("search"), spec.search.screening
    if screening is None:
        screening = len(candidates) > MOST_UNSCREENED or spec.discover is not None
    return screening, candidates[:MOST_SCREENED_IN] if screening else candidates


def _with_best_source(request: Spec, scores: dict[str, float]) -> Spec:
    """Move the best of `space.source` to `source`."""
    names = request.space["source"]
    source = request.source.model_copy(update={"name": max(names, key=lambda n: scores.get(n, 0))})
    space = {key: each for key, each in request.space.items() if key != "source"}
    return request.model_copy(update={"source": source, "space": space})


def plan_problem(
    request: Spec, read: Reader = load_dataset, known_scores: dict[str, float] | None = None
) -> Problem:
    """Plan a sweep. `known_scores` has the sources' scores, if an earlier run compared them."""
    request = with_fixed_head(with_large_validation(with_large_test(request)))
    methods, dataset = resolve_methods(request), read(request)
    listed = {"source": request.space["source"]} if "source" in request.space else {}
    scores = known_scores or {}
    if listed:
        if len(listed["source"]) > 1 and not scores:
            scores = source_scores(request, dataset)
        request = _with_best_source(request, scores)
    is_one_bias = shares_one_bias(request, dataset)
    labelled = dataset.schema
    to_discover = _to_discover(request, labelled)
    dataset = with_placeholders(dataset, to_discover)
    check_groups(dataset.splits["validation"].labels, dataset.schema)
    objectives = resolve_objectives(request, dataset.schema, dataset.splits["validation"].labels)
    warnings = [*dataset.warnings, *overlap_warnings(dataset), *column_warnings(dataset)]

    side = request.target_network.image_size
    layers, is_grid = request.space.get("layer"), request.search.sampler == "grid"
    opened = open_source(request.source, layers, dataset, side, may_join=not is_grid)
    _check_target_network(request, opened.input_shape)
    scores_at = given_scores(request, dataset.schema, opened.source.encoder)
    warnings += _unfamiliar_columns(opened.source, dataset)

    methods = suited_methods(request, methods, dataset)
    usual = without_labels.BASELINE_NAMES if is_one_bias else None
    baselines = resolve_baselines(request.search.baselines or usual, dataset)
    screening, searched = _most_searched(request, dataset.schema)
    space, left_out = build_space(request, dataset, objectives, searched, opened, methods)
    if (to_discover and not is_one_bias) or _learns_on_validation(space, baselines, dataset):
        dataset = _with_gate_split(dataset, request.data.seed)
        resolve_objectives(request, dataset.schema, dataset.splits["validation"].labels)

    filled = {
        **dataset.settled,
        "source": opened.settled,
        "space": space.domains | listed,
        "methods": {name: method.options for name, method in methods.items()},
        "objectives": objectives,
        "search": dict(request.search)
        | {"baselines": baselines, "screening": screening, "race": request.search.races},
    }
    spec = Spec.model_validate(request.model_dump() | filled)
    inherent = parts_of_the_class(dataset)
    notes = [
        f"Each class has one value of '{n}', so it counts as part of the class." for n in inherent
    ]
    if scores:
        ranked = listing(
            f"{name} {scores[name]:.3f}" for name in sorted(scores, key=lambda n: -scores[n])
        )
        notes.append(f"On a sample, the sources score {ranked}. The first is used.")
    dataset = replace(dataset, account=[*dataset.account, *notes])
    too_few_rows = lacking_rows(spec, dataset)
    free = labelled.only([name for name in labelled.names() if name not in inherent])
    warnings += [
        *check_groups(dataset.splits["validation"].labels, free),
        *shared_bias_warnings(dataset, objectives),
        *left_out,
        *too_few_rows,
    ]
    return Problem(
        spec=spec,
        dataset=dataset,
        source=opened.source,
        widths=opened.widths,
        methods=methods,
        space=space,
        warnings=warnings,
        source_scores=scores,
        given_scores=scores_at,
        uncertifiable=[text for text, is_hopeless in too_few_rows.items() if is_hopeless],
        idle_keys=idle_keys(request, spec, space, methods, opened.input_shape),
    )


def _learns_on_validation(space: HeadSpace, baselines: list[str], dataset: Dataset) -> bool:
    if space.choices("selection") != ["mask"] and "held_out" in space.choices("gate_loss"):
        return True
    needs_rows = any(BASELINES[name].uses_held_out for name in baselines)
    needs_rows |= "held_out" in space.choices("head_rows")
    return needs_rows and not representative_is_enough(dataset)
