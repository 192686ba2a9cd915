"""Checks a scan's arguments, opens its models and data, and sets up each concept."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt

from cct.core.errors import InputError
from cct.data.catalogue.entry import Entry
from cct.data.definitions import definition_of
from cct.data.definitions.definition import ChangedCopy, Definition
from cct.data.definitions.words import WordDefinition
from cct.data.hashes import short_hash
from cct.data.variants.text_variants import TextVariants, in_english
from cct.data.variants.words import Words, all_splits
from cct.metrics.comparison import ComparedConcept
from cct.nn.devices import device_named
from cct.outputs.tokens import MASK
from cct.sources.load import explained
from cct.sources.whole.load import with_kind_of
from cct.sources.whole.network import Network
from cct.sources.whole.prompts import contrast_of, words_for
from cct.spec.loader import load_spec, validated
from cct.spec.schema import ConceptSpec, Section, Spec
from cct.workflows.scan import schedule, variants
from cct.workflows.scan.concepts import Asked, chosen_entries
from cct.workflows.scan.inputs import ScannedInputs, data_section, evident_modality, read_inputs
from cct.workflows.scan.models import Given, given_model
from cct.workflows.scan.running import COUNTED_INPUTS, Models
from cct.workflows.scan.trial import ConceptTrial

INPUTS_FILE, SOURCE_FOLDER = "inputs.parquet", "source"
"""The names under which inputs and a model from memory are saved, so that `fix.yaml` finds them."""

FEWEST_INPUTS = 20
"""With fewer different inputs, no interval would be narrow enough for a verdict."""

BATCH_SIZES = {"cpu": 16, "cuda": 256}
"""On a CPU, small batches are as fast as large ones, and need less padding.

A batch that does not fit on a GPU is halved until it does.
"""

TYPICAL_PROMPT = f"The doctor said that {MASK}"

_PLACEHOLDER = {"any": {"role": "suppress", "catalogue": "typos"}}
"""A spec needs a concept before the model has shown which ones apply."""


class ScanSettings(Section):
    rows: PositiveInt | None = None
    size: PositiveFloat | None = None
    device: str = "auto"


class _Settings(Section):
    scan: ScanSettings


@dataclass(frozen=True, kw_only=True)
class ScanPlan:
    spec: Spec
    """The source, the data and the scanned concepts, as a sweep would name them."""
    model: Given
    against: Given | None
    models: Models
    trials: list[ConceptTrial]
    rows: int
    size: float | None
    device: torch.device
    not_covered: list[str]
    warnings: list[str]


def _settings(overrides: Mapping[str, Any]) -> tuple[ScanSettings, dict[str, Any]]:
    """Separate the scan's own keys from those of a spec."""
    for key in overrides:
        if not key.startswith(("data.", "source.", "scan.")) or key == "source.name":
            raise InputError(
                f"--set {key}: a scan takes keys that start with `data.`, `source.` or `scan.`, "
                "and its model is its first argument. Remove it."
            )
    own = {k.removeprefix("scan."): v for k, v in overrides.items() if k.startswith("scan.")}
    others = {key: value for key, value in overrides.items() if not key.startswith("scan.")}
    return validated(_Settings, {"scan": own}, "--set").scan, others


def _opened(model: Given, spec: Spec) -> tuple[Network, str]:
    """Open a model, and check that the data is of the kind that it reads."""
    evident = evident_modality(spec)
    network, reads = model.opened(spec.source, evident)
    modality = reads or evident
    if modality is None:
        raise InputError("Say what the model reads: add --set data.kind=text, or data.kind=images.")
    if modality not in ("text", "images"):
        raise InputError(
            "A scan takes a model of texts or images. For a table or vectors, `cct init` drafts a "
            "sweep that looks for shortcuts."
        )
    if evident not in (None, modality):
        wanted = (
            "a file of texts" if modality == "text" else "a folder of images, or a table of them"
        )
        raise InputError(
            f"{model.shown} reads {modality}, and the data is {evident}. Give {wanted}."
        )
    return network, modality


def _tried(network: Network, model: Given, sample: list[Any]) -> tuple[Network, Any]:
    """Run a model on a few inputs. Return it, and what a model to compare with must share."""
    with explained(model.shown, "fails on the first inputs", "Check that it takes such inputs."):
        network = network.with_outputs_counted(sample)
        return network, (type(network.output), network.classes, network.answer(sample).shape)


def _models(
    given: list[tuple[Network, Given]], inputs: ScannedInputs, spec: Spec, device: torch.device
) -> tuple[Models, float]:
    """Try the models on their device, and count the operations that one input takes."""
    sample = list(map(inputs.read, inputs.rows[:COUNTED_INPUTS]))
    if given[-1][0].per_token:
        sample = [TYPICAL_PROMPT]
    tried = [_tried(network.to(device), model, sample[:2]) for network, model in given]
    if tried[0][1] != tried[-1][1]:
        raise InputError(
            "--against: the two models have different outputs, so they cannot be compared. Name "
            "the model that this one was made from, or scan each alone."
        )
    size = spec.source.batch_size or BATCH_SIZES[device.type]
    models = Models([network for network, _ in tried], inputs, size)
    return models, models.cost(sample)


def _groups(
    definition: Definition, plan: ScanPlan, words_in_a_text: int, *, is_english: bool
) -> Iterator[variants.Group]:
    models, data = plan.models, plan.spec.data
    inputs = replace(models.inputs, rows=models.inputs.rows[: models.usable_count])
    # Each concept has its own draws, so that leaving one out changes no other's variants.
    seed = [data.seed, short_hash(definition.name.encode())]
    if isinstance(definition, ChangedCopy):
        return variants.changed(definition, inputs, seed)
    assert isinstance(definition, WordDefinition)
    rng, per_token = np.random.default_rng(seed), models.scanned.per_token
    splits = words_for(models.scanned, definition, data, plan.warnings)
    if definition.is_for_language_models:
        return variants.in_templates(splits, words_in_a_text, rng)
    shorten = partial(per_token.around_word, rng=rng) if per_token else lambda text, _: text
    whole = all_splits(splits)

    def maker(words: Words) -> TextVariants:
        return TextVariants(words, whole, is_english, rng, shorten)

    texts = list(map(inputs.read, inputs.rows))
    return variants.in_texts(splits, texts, maker, words_in_a_text, rng)


def _trials(
    plan: ScanPlan, entries: dict[str, Entry], *, is_english: bool
) -> Iterator[ConceptTrial]:
    models = plan.models
    inputs = schedule.LOOKS[1] if models.scanned.per_token else models.usable_count
    words = schedule.words_in_a_text(plan.rows, len(entries), inputs)
    for name, entry in entries.items():
        given = plan.spec.concepts[name]
        definition = definition_of(name, given, entry.modality)
        yield ConceptTrial(
            entry,
            ComparedConcept(
                name=name, role="suppress", key=given.defined_by, definition=type(definition)
            ),
            contrast_of(name, definition.given, models.scanned),
            _groups(definition, plan, words, is_english=is_english),
            models,
            schedule.shared_tail(len(entries)),
        )


def _request(model: Given, data: Any, asked: Asked, keys: dict[str, Any], scratch: Path) -> Spec:
    concepts = {
        name: {"role": "suppress", "words": words if isinstance(words, str | Path) else list(words)}
        for name, words in asked.words.items()
    }
    # A language model continues the catalogue's prompts, which a chat template would prevent.
    source = {"name": model.source, "chat": False}
    section = data_section(data, scratch / INPUTS_FILE)
    return load_spec(
        {"source": source, "data": section, "concepts": concepts or _PLACEHOLDER}, keys
    )


def plan_scan(
    model: Any,
    data: Any,
    against: Any,
    asked: Asked,
    overrides: Mapping[str, Any],
    scratch: Path,
    *,
    is_a_check: bool,
) -> ScanPlan:
    """Check the arguments, open the models and the data, and choose the concepts to scan.

    A model or inputs given as Python objects are first saved in the temporary folder `scratch`,
    so that they are read by the same code as files.
    """
    asked.check()
    settings, keys = _settings(overrides)
    device, scanned = device_named(settings.device), given_model(model, scratch / SOURCE_FOLDER)
    other = None if against is None else given_model(against, scratch / "against")
    spec = _request(scanned, data, asked, keys, scratch)
    scanned = replace(scanned, source=spec.source.name)
    network, modality = _opened(scanned, spec)
    if "kind" not in spec.data.model_fields_set:
        spec = spec.model_copy(update={"data": spec.data.model_copy(update={"kind": modality})})
    inputs = read_inputs(with_kind_of(network, spec), network)
    if len(inputs.rows) < FEWEST_INPUTS:
        raise InputError(
            f"data: {len(inputs.rows)} different inputs are too few for a verdict. Give a few "
            "hundred, such as the model sees in use."
        )
    compared = [] if other is None else [(_opened(other, spec)[0], other)]
    models, cost = _models([*compared, (network, scanned)], inputs, spec, device)
    is_english = modality != "text" or in_english(map(inputs.read, inputs.rows))
    entries, notes = chosen_entries(asked, models.scanned, modality, is_english=is_english)
    concepts = {
        name: spec.concepts.get(name) or ConceptSpec(role="suppress", catalogue=name)
        for name in entries
    }
    on_a_card = device.type == "cuda"
    usual = schedule.usual_rows(cost, modality, on_a_card=on_a_card, is_a_check=is_a_check)
    plan = ScanPlan(
        spec=spec.model_copy(update={"concepts": concepts}),
        model=scanned,
        against=other,
        models=models,
        trials=[],
        rows=settings.rows or usual,
        size=settings.size,
        device=device,
        not_covered=notes,
        warnings=list(inputs.warnings),
    )
    return replace(plan, trials=list(_trials(plan, entries, is_english=is_english)))
