"""Plans a sweep that edits the weights: loads the model and data, and fills in the defaults."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from cct.core.errors import InputError, listing
from cct.core.labels import MISSING
from cct.data.hashes import digest
from cct.data.kinds import kind_of
from cct.data.modalities.modality import Encoder
from cct.data.modalities.text import TextEncoder
from cct.data.ordinary import OrdinaryRows, read_ordinary
from cct.metrics.comparison import ComparisonSchema
from cct.outputs import OUTPUTS
from cct.sources.load import explained
from cct.sources.whole.hugging_face import HuggingFaceNetwork
from cct.sources.whole.load import modality_of, open_network, with_kind_of
from cct.sources.whole.network import Network
from cct.sources.whole.sites import Structure
from cct.spec.schema import EVERY_COLUMN, Spec
from cct.storage.store import Key, tensor_bytes
from cct.workflows.in_place.planning.concepts import Concepts, read_concepts
from cct.workflows.in_place.planning.rows import Draft
from cct.workflows.in_place.planning.second_release import as_started
from cct.workflows.in_place.planning.settings import check_data, filled_settings
from cct.workflows.in_place.planning.structure import checked_structure, expert_warnings
from cct.workflows.in_place.planning.variant_builder import VariantBuilder
from cct.workflows.in_place.workload import Workload

MODALITIES = ("text", "images", "features")
"""The values of `data.kind` for which a model's weights can be edited."""
TRIED_ROWS, CHECKED_ROWS = 3, 24
"""Three rows show whether the model runs, and 24 whether its accuracy is far below chance."""
FEWEST_BATCHES = 40
"""A closed-form edit needs this many batches of variants to estimate their differences."""
NetworkOpener = Callable[[Spec, str], Network]


@dataclass(frozen=True, kw_only=True)
class EditProblem:
    spec: Spec
    network: Network
    structure: Structure
    rows: OrdinaryRows
    concepts: Concepts
    encoder: Encoder
    read: Callable[[Any], Any]
    schema: ComparisonSchema
    warnings: list[str]

    @property
    def training_batches(self) -> int:
        """The number of batches of variants, so that a trained edit sees each one once."""
        return max(FEWEST_BATCHES, int(self.spec.methods["trained"]["steps"]))

    @cached_property
    def drafts(self) -> dict[str, list[Draft]]:
        return {part: self._drafts(part) for part in self.rows.splits}

    def _drafts(self, part: str) -> list[Draft]:
        per_token = self.network.per_token
        return VariantBuilder(
            part=part,
            split=self.rows.splits[part],
            concepts=self.concepts,
            read=self.read,
            per_token=per_token,
            is_text=self.spec.data.kind == "text",
            vocabulary=self.network.vocabulary() if part == "train" and not per_token else [],
            size=self.spec.source.batch_size or 1,
            seed=self.spec.data.seed,
            rules=self.spec.data.rules,
            steps=self.training_batches,
        ).drafts()

    @cached_property
    def workload(self) -> Workload:
        return Workload.of(
            self.drafts,
            is_text=self.spec.data.kind == "text",
            word_lists=len(self.concepts.word_lists),
            steps=self.spec.methods["trained"]["steps"],
        )

    def account(self) -> str:
        used = listing(f"{len(split):,} for {part}" for part, split in self.rows.splits.items())
        return f"Read {self.rows.rows_read:,} ordinary inputs, and uses {used} (data.rows)."

    @cached_property
    def source_key(self) -> Key:
        network = self.network
        tensors = network.packed().tensors.values()
        arguments = {
            "kind": network.kind,
            "weights": digest(*(np.asarray(tensor_bytes(each)) for each in tensors)),
            "classes": network.classes,
            "max_tokens": getattr(network, "max_tokens", None),
            "side": getattr(network, "image_size", None),
        }
        if self.spec.data.rules > 1:
            arguments["identity"] = network.identity()
        return Key.of("source", 1, arguments)

    @cached_property
    def hashes(self) -> dict[str, str]:
        hashes = {f"the {name} split": split.digest() for name, split in self.rows.splits.items()}
        hashes["the concepts"] = Key.of("concepts", 1, {"are": self.concepts.identity()}).digest
        return hashes | {"the source": self.source_key.digest}


def _with_kind(request: Spec, opened: NetworkOpener) -> tuple[Spec, Network, str]:
    """Open the spec's model, and settle `data.kind` as the kind of input that the model reads."""
    if request.discover or EVERY_COLUMN in request.concepts:
        raise InputError("Editing in place needs its concepts named. Remove `discover` or `auto`.")
    if all(concept.role == "keep" for concept in request.concepts.values()):
        raise InputError("concepts: all are to be kept. Give one the role suppress.")
    given = kind_of(request.data.kind).modality.name
    network = opened(request, given)
    modality = modality_of(network) or given
    if modality not in MODALITIES:
        raise InputError(
            "data.kind: a whole model is edited on text, images or features. Name one of them, or "
            "remove `space.transfer` to train a new head."
        )
    return with_kind_of(network, request), network, modality


def _label_warnings(network: Network, rows: OrdinaryRows, read: Callable[[Any], Any]) -> list[str]:
    split = rows.splits["train"]
    known = np.flatnonzero(split.labels != MISSING)
    known = known[:: max(1, len(known) // CHECKED_ROWS)][:CHECKED_ROWS]
    if len(known) < CHECKED_ROWS / 2:
        return []
    with torch.no_grad():
        predicted = network.answer([read(split.inputs[n]) for n in known]).argmax(1).numpy()
    right = int((predicted == split.labels[known]).sum())
    if right / len(known) > 0.5 / len(network.classes):
        return []
    return [
        f"The model gets {right} of {len(known)} labels right, fewer than by chance. If they are "
        "numbered otherwise than its classes, give their names. Only accuracy depends on them."
    ]


def _length_warnings(request: Spec, network: Network, rows: OrdinaryRows) -> list[str]:
    if not isinstance(network, HuggingFaceNetwork) or network.reads_images:
        return []
    encoder = TextEncoder(1, pair=rows.layout.pair)
    texts = [text for split in rows.splits.values() for text in encoder.read(split.inputs)]
    count = network.count_cut(texts)
    if not count:
        return []
    cause = "`source.max_tokens`" if request.source.max_tokens else "the model's limit"
    return [
        f"{count:,} of {len(texts):,} texts are longer than {cause} of {network.max_tokens} "
        "tokens, and are cut. A word that is cut off shows no effect."
    ]


def open_whole_source(request: Spec, modality: str) -> Network:
    if request.data.rules > 1:
        return open_network(request.source, modality)
    plain = request.source.model_copy(update={"chat": False})
    return as_started(open_network(plain, modality), request.source.max_tokens)


def plan_in_place(request: Spec, opened: NetworkOpener = open_whole_source) -> EditProblem:
    if request.data.rules > 1:
        check_data(request.data)
    request, network, modality = _with_kind(request, opened)
    limits: dict[Any, int] = (
        dict(network.output.defaults(modality, len(network.classes)).rows) | request.data.rows
    )
    is_scorer = network.output is OUTPUTS["score"]  # A reranker reads a query and a passage.
    rows = read_ordinary(
        request, network.classes, network.class_names(), limits, may_be_a_pair=is_scorer
    )
    train = rows.splits["train"].inputs
    encoder = kind_of(request.data.kind).modality.encoder(train, rows.layout, {}, None)

    def read(item: Any) -> Any:
        return item if modality == "features" else encoder.read([item])[0]

    sample = [read(item) for item in train[:TRIED_ROWS]]
    concepts = read_concepts(request, rows, network, modality)
    for definition in concepts.copies.values():
        definition.check(sample)
    fix = "Check that it takes this kind and size of input."
    with explained(str(request.source.name), "fails on the first rows", fix):
        network = network.with_outputs_counted(sample)
        structure = checked_structure(network, sample, with_table=concepts.has_single_words)
    highest = max(each.labels.max() for each in rows.splits.values())
    if highest >= len(network.classes):
        raise InputError(
            f"data.target: it has the label {highest}, and the model only {len(network.classes)} "
            "outputs. Number the labels from 0."
        )
    has_labels = all((split.labels != MISSING).any() for split in rows.splits.values())
    label_metric = network.output.label_metric(has_labels=has_labels)
    schema = ComparisonSchema(concepts.described, label_metric, network.output.further_metrics)
    filled = filled_settings(request, network, structure, schema, concepts.word_lists)
    filled["data"] = dict(request.data) | {"rows": limits}
    spec = Spec.model_validate(request.model_dump() | filled)
    warnings = [*rows.warnings, *concepts.warnings, *_label_warnings(network, rows, read)]
    warnings += [*expert_warnings(network), *_length_warnings(request, network, rows)]
    return EditProblem(
        spec=spec,
        network=network,
        structure=structure,
        rows=rows,
        concepts=concepts,
        read=read,
        schema=schema,
        warnings=list(dict.fromkeys(warnings)),
        encoder=encoder,
    )
