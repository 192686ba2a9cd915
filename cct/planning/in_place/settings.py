"""The defaults of a sweep in place: rows, the space, bounds and baselines."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from pydantic import TypeAdapter, ValidationError

from cct.core.errors import InputError, listing, not_one_of
from cct.core.parameters import IN_PLACE, Domain
from cct.editing.methods import EDIT_METHODS, FINE_TUNING, RANK, TRAINED
from cct.editing.scores import COMPARED, metric_names
from cct.editing.task import EditedConcept
from cct.editing.training import TrainedOptions
from cct.sources.whole.network import Network
from cct.sources.whole.sites import Structure
from cct.spec.schema import Spec

ORIGINAL, RANDOM_EDIT = "original", "random_edit"
BASELINES = (ORIGINAL, RANDOM_EDIT, FINE_TUNING)
LARGEST_TO_FINE_TUNE = 10**9
FEW_CLASSES_DRIFT, MANY_CLASSES_DRIFT, LANGUAGE_DRIFT = 0.01, 0.05, 0.02
VARIANT_DRIFT = 0.2
KEPT_SHARE = 0.7
BATCH_SIZE, TRIALS = 16, 24
STEPS, TEXT_CLASSIFIER_STEPS = 110, 160
"""A text classifier's steps cost less."""
TEXT_LEARNING_RATE = 0.001
"""At the rate that suits images, a text model drifts several times as far."""

Described = Mapping[str, EditedConcept]


def usual_rows(network: Network, modality: str) -> dict[Any, int]:
    """The most rows of each split. A model's every trial runs on validation's."""
    if network.head != "classifier":
        return {"train": 240, "validation": 48, "test": 120}
    if modality == "images":
        return {"train": 400, "validation": 100, "test": 300}
    return {"train": 2000, "validation": 300, "test": 1000}


def _space(request: Spec, structure: Structure, concepts: Described) -> dict[str, Domain]:
    given, keeps = request.space, any(each.role == "keep" for each in concepts.values())
    usual = [name for name, method in EDIT_METHODS.items() if keeps or not method.needs_keep]
    space = {"transfer": [IN_PLACE], "method": usual, "layer": structure.usual_bands()}
    searched = {method.searched.name: method.searched for method in EDIT_METHODS.values()}
    for key in given.keys() - {*space, *searched}:
        raise not_one_of("space, in place", "key", key, [*space, *searched])
    domains: dict[str, Any] = {key: given.get(key, default) for key, default in space.items()}
    for band in domains["layer"]:
        structure.band(band)
    for name in domains["method"]:
        if name not in EDIT_METHODS:
            raise not_one_of("space.method, in place", "method", name, EDIT_METHODS)
        if name not in usual:
            raise InputError(f"space.method: {name} needs a concept with the role keep. Add one.")
        parameter = EDIT_METHODS[name].searched
        if parameter is RANK and all(each.width for each in concepts.values()):
            continue  # The values say how many directions there are.
        try:
            domains[parameter.name] = parameter.parse(given.get(parameter.name, parameter.default))
        except ValueError as error:
            raise InputError(f"space.{parameter.name}: {error}") from None
    return domains


def _options(request: Spec, training: Mapping[str, Any]) -> dict[str, Any]:
    given, usual = dict(training) | request.methods.get(TRAINED, {}), asdict(TrainedOptions())
    for key in request.methods.keys() - {TRAINED}:
        raise InputError(f"methods.{key}: in place, only `{TRAINED}` has options. Remove it.")
    for key in given.keys() - usual.keys():
        raise not_one_of(f"methods.{TRAINED}", "key", key, usual)
    try:
        return {TRAINED: asdict(TypeAdapter(TrainedOptions).validate_python(given))}
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"methods.{TRAINED}.{problem['loc'][0]}: {problem['msg']}.") from None


def _constraints(
    request: Spec, network: Network, concepts: Described, metrics: list[str]
) -> dict[str, Any]:
    drift = FEW_CLASSES_DRIFT if len(network.classes) <= COMPARED else MANY_CLASSES_DRIFT
    usual: dict[str, Any] = {
        "drift": {"max": drift if network.head == "classifier" else LANGUAGE_DRIFT}
    }
    if "variant_drift" in metrics:
        usual["variant_drift"] = {"max": VARIANT_DRIFT}
    usual |= {
        f"sensitivity/{n}": {"min": KEPT_SHARE} for n, c in concepts.items() if c.role == "keep"
    }
    if "drift" in request.constraints and not (request.constraints["drift"].max or 0) > 0:
        raise InputError("constraints.drift: every edit drifts a little. Give a `max` above 0.")
    return usual | request.constraints


def _baselines(request: Spec, network: Network) -> list[str]:
    if request.search.baselines is None:
        is_small = sum(each.numel() for each in network.parameters()) <= LARGEST_TO_FINE_TUNE
        return [name for name in BASELINES if is_small or name != FINE_TUNING]
    # A spec always has `no_edit`, which here is the original.
    named = [ORIGINAL if name == "no_edit" else name for name in request.search.baselines]
    for name in set(named) - set(BASELINES):
        raise not_one_of("search.baselines, in place", "baseline", name, BASELINES)
    return [name for name in BASELINES if name in named]


def filled_settings(
    request: Spec,
    network: Network,
    structure: Structure,
    concepts: Described,
    labelled: str | None,
) -> dict[str, Any]:
    metrics = metric_names(concepts.values(), labelled)
    for section in ("objectives", "constraints"):
        for name in set(getattr(request, section) or ()) - set(metrics):
            raise not_one_of(f"{section}, in place", "metric", name, metrics)
    training: dict[str, Any] = {"steps": STEPS}
    if request.data.kind == "text":
        steps = TEXT_CLASSIFIER_STEPS if network.head == "classifier" else STEPS
        training = {"steps": steps, "learning_rate": TEXT_LEARNING_RATE}
    trials = request.search.trials if "trials" in request.search.model_fields_set else TRIALS
    batch_size = request.source.batch_size or BATCH_SIZE
    return {
        "source": dict(request.source) | {"batch_size": batch_size},
        "space": _space(request, structure, concepts),
        "methods": _options(request, training),
        "objectives": request.objectives or ["sensitivity"],
        "constraints": _constraints(request, network, concepts, metrics),
        "search": dict(request.search)
        | {"trials": trials, "baselines": _baselines(request, network)},
    }


def check_keys_are_used(request: Spec) -> None:
    """Refuses a key that is set to something which editing in place would not do."""
    given = request.model_dump(exclude_defaults=True)
    keys: list[str] = [key for key in ("target_network", "gates", "metrics") if key in given]
    unused = {
        "search": ("finalists", "reruns", "screening", "early_stopping"),
        "data": ("mixing", "positive", "categorical", "representative_targets"),
    }
    keys += [f"{s}.{key}" for s, own in unused.items() for key in own if key in given.get(s, ())]
    for name, concept in given["concepts"].items():
        keys += [
            f"concepts.{name}.{key}"
            for key in ("max_leakage", "reference", "input")
            if key in concept
        ]
    data, search = request.data, request.search
    asks_for_more = {
        "search.race": search.race,
        "search.sampler: grid": search.sampler == "grid",
        "data.task: regression": data.task == "regression",
        "data.shares.representative": "representative" in data.shares,
        "data.rows.representative": "representative" in data.rows,
        "data.rows.source": "source" in data.rows,
        "a second objective": len(request.objectives or ()) > 1,
    }
    if keys := keys + [key for key, is_asked in asks_for_more.items() if is_asked]:
        raise InputError(
            f"Editing in place does not support {listing(keys)}. Remove "
            f"{'them' if len(keys) > 1 else 'it'}. To bound a metric, use `constraints`."
        )
