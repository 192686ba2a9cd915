"""The default search space, options, constraints and baselines of a sweep that edits weights."""

from dataclasses import asdict, replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from cct.core.errors import InputError, listing, not_one_of
from cct.core.parameters import IN_PLACE, Domain, Range, values_of
from cct.metrics import all_metrics
from cct.metrics.certificate import check_can_be_certified
from cct.metrics.comparison import ComparisonSchema
from cct.outputs.output import Defaults
from cct.search.space import parse_domain
from cct.sources.whole.network import Network
from cct.sources.whole.sites import TABLE, Structure
from cct.spec.schema import DataSpec, Spec
from cct.workflows.in_place.methods import WEIGHT_METHODS, weight_parameters
from cct.workflows.in_place.methods.method import SCALE
from cct.workflows.in_place.planning.concepts import WordList
from cct.workflows.in_place.selection import BASELINE_KINDS, ORIGINAL
from cct.workflows.in_place.trial.weights import FINE_TUNING

LARGEST_TO_FINE_TUNE = 10**9
"""By default, a model with more parameters than this gets no fine-tuning baseline.

With Adam, fine-tuning takes 16 bytes a parameter, so a larger model would not fit most GPUs.
"""
VARIANT_DRIFT = 0.2
"""The default limit on the KL divergence of the mean output over an input's variants.

It is loose because their outputs must move to agree. It only stops them from all saturating.
"""
KEPT_SHARE = 0.7
"""By default, an edit must leave this share of the model's sensitivity to a concept to keep.

Such a concept overlaps with the suppressed ones, so a higher share would rule out most edits.
"""
MEANING_KEPT = 0.9
"""By default, other words must keep this share of their effect in the listed words' places.

Without the limit, an edit could learn to ignore whatever stands there.
"""
STEPS_FOR_EACH_LIST = 40
"""With many word lists, an edit trains for this many steps for each, because they take turns."""

WORDS_FOR_A_STEP, MOST_STEPS_FOR_A_LIST = 4, 200
"""A long list gets more steps, so that each of its words is seen about four times."""
BATCH_SIZE = 16
"""A batch holds two groups of variants, and is small enough for a training step on a CPU."""
TRIALS, TRIALS_OF_A_WIDE_SEARCH = 8, 24
"""The default number of trials: two quick edits, two trained ones, and four to scale or vary them.

More are needed if no edit is trained, or if the concepts to suppress are searched too.
"""


def check_data(data: DataSpec) -> None:
    asked = {
        "data.task: regression": data.task == "regression",
        "data.shares.representative": "representative" in data.shares,
        "data.rows.representative": "representative" in data.rows,
        "data.rows.source": "source" in data.rows,
    }
    unsupported = [key for key, is_asked in asked.items() if is_asked]
    if unsupported:
        raise InputError(f"A sweep in place does not support {unsupported[0]}. Remove it.")


def _space(request: Spec, structure: Structure, schema: ComparisonSchema) -> dict[str, Domain]:
    given, keeps = request.space, bool(schema.names("keep"))
    # Release 0.2 sampled at random when asked for a grid, so its sweeps keep their ranges.
    is_grid = request.search.sampler == "grid" and request.data.rules > 1
    # Other samplers would draw a scale with each new fit, and gain nothing by it.
    is_guided = request.search.sampler == "tpe" and request.data.rules > 1
    has_table = any(site.part == TABLE for site in structure.sites)
    layers: Any = given.get("layer", structure.usual_bands())
    parts = {site.part for band in layers for site in structure.band(band)}
    usual = [
        name
        for name, method in WEIGHT_METHODS.items()
        if (keeps or not method.needs_keep) and method.only_site in (None, *parts)
    ]
    domains: dict[str, Any] = {
        "transfer": given.get("transfer", [IN_PLACE]),
        "method": given.get("method", usual),
        "layer": layers,
    }
    known = [*domains, *weight_parameters()]
    if unknown := [key for key in given if key not in known]:
        raise not_one_of("space, in place", "key", unknown[0], known)
    for name in domains["method"]:
        if name not in WEIGHT_METHODS:
            raise not_one_of("space.method, in place", "method", name, WEIGHT_METHODS)
        method = WEIGHT_METHODS[name]
        if method.needs_keep and not keeps:
            raise InputError(f"space.method: {name} needs a concept with the role keep. Add one.")
        if method.only_site and not has_table:
            raise InputError(
                f"space.method: {name} needs a list of single words, and a table of tokens that "
                "the output layer does not share. Remove it."
            )
        searched = method.searches_its_parameter(schema.concepts.values())
        for parameter in method.parameters:
            default = parameter.default
            if is_grid and isinstance(default, Range):
                default = [default.low, default.middle, default.high]
            if (is_guided or SCALE.name in given) if parameter is SCALE else searched:
                asked = given.get(parameter.name, default)
                domains[parameter.name] = parse_domain(parameter, asked, is_grid=is_grid)
    return domains


def _trials(request: Spec, space: dict[str, Domain]) -> int:
    if "trials" in request.search.model_fields_set:
        return request.search.trials
    trains = any(WEIGHT_METHODS[str(name)].is_trained for name in values_of(space["method"]))
    is_narrow = trains and all(each.role != "search" for each in request.concepts.values())
    return TRIALS if is_narrow and request.search.sampler == "tpe" else TRIALS_OF_A_WIDE_SEARCH


def _options(request: Spec, defaults: Defaults) -> dict[str, Any]:
    every = {n: method.options(request.data.kind, defaults) for n, method in WEIGHT_METHODS.items()}
    usual = {name: options for name, options in every.items() if options is not None}
    if unknown := [name for name in request.methods if name not in usual]:
        raise InputError(
            f"methods.{unknown[0]}: in place, only {listing(f'`{n}`' for n in usual)} has options. "
            "Remove it."
        )
    filled = {}
    for name, options in usual.items():
        values = asdict(options)
        if unknown := [key for key in request.methods.get(name, {}) if key not in values]:
            raise not_one_of(f"methods.{name}", "key", unknown[0], values)
        try:
            checked = TypeAdapter(type(options)).validate_python(
                values | request.methods.get(name, {})
            )
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(f"methods.{name}.{problem['loc'][0]}: {problem['msg']}.") from None
        filled[name] = asdict(checked)
    return filled


def _constraints(request: Spec, schema: ComparisonSchema, defaults: Defaults) -> dict[str, Any]:
    check_can_be_certified(request.constraints)
    if "drift" in request.constraints and not (request.constraints["drift"].max or 0) > 0:
        raise InputError("constraints.drift: every edit drifts a little. Give a `max` above 0.")
    usual: dict[str, Any] = {"drift": {"max": defaults.drift}}
    if "variant_drift" in all_metrics(schema):
        usual["variant_drift"] = {"max": VARIANT_DRIFT}
    if "meaning_kept" in all_metrics(schema):
        usual["meaning_kept"] = {"min": MEANING_KEPT}
    usual |= {f"sensitivity/{name}": {"min": KEPT_SHARE} for name in schema.names("keep")}
    return usual | request.constraints


def _steps_for(word_lists: list[WordList]) -> int:
    longest = max((len(each.splits["train"].entries) for each in word_lists), default=0)
    for_words = min(MOST_STEPS_FOR_A_LIST, longest // WORDS_FOR_A_STEP)
    return max(for_words, STEPS_FOR_EACH_LIST * len(word_lists))


def _baselines(request: Spec, network: Network) -> list[str]:
    if request.search.baselines is None:
        is_small = sum(each.numel() for each in network.parameters()) <= LARGEST_TO_FINE_TUNE
        return [name for name in BASELINE_KINDS if is_small or name != FINE_TUNING]
    # The baseline `no_edit` is always listed. Here it means the original model.
    named = [ORIGINAL if name == "no_edit" else name for name in request.search.baselines]
    if unknown := [name for name in named if name not in BASELINE_KINDS]:
        raise not_one_of("search.baselines, in place", "baseline", unknown[0], BASELINE_KINDS)
    return [name for name in BASELINE_KINDS if name in named]


def filled_settings(
    request: Spec,
    network: Network,
    structure: Structure,
    schema: ComparisonSchema,
    word_lists: list[WordList],
) -> dict[str, Any]:
    metrics = all_metrics(schema)
    for section in ("objectives", "constraints"):
        if unknown := [name for name in getattr(request, section) or () if name not in metrics]:
            raise not_one_of(f"{section}, in place", "metric", unknown[0], metrics)
    defaults = network.output.defaults(request.data.kind, len(network.classes))
    defaults = replace(defaults, steps=max(defaults.steps, _steps_for(word_lists)))
    space = _space(request, structure, schema)
    return {
        "source": dict(request.source) | {"batch_size": request.source.batch_size or BATCH_SIZE},
        "space": space,
        "methods": _options(request, defaults),
        "objectives": request.objectives or ["sensitivity"],
        "constraints": _constraints(request, schema, defaults),
        "search": dict(request.search)
        | {"trials": _trials(request, space), "baselines": _baselines(request, network)},
    }
