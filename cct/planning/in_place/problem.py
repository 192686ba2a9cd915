"""A spec for editing in place, with its model opened and every default filled in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from cct.core.errors import InputError, listing
from cct.core.labels import MISSING
from cct.data.kinds import kind_of
from cct.data.modalities.modality import Encoder
from cct.data.modalities.text import TextEncoder
from cct.data.ordinary import OrdinaryRows, read_ordinary
from cct.editing.scores import metric_names
from cct.planning.in_place.concepts import Concepts, read_concepts
from cct.planning.in_place.drafts import Draft, Drafter
from cct.planning.in_place.second_release import as_started
from cct.planning.in_place.settings import check_keys_are_used, filled_settings, usual_rows
from cct.planning.in_place.structure import checked_structure, expert_warnings
from cct.sources.load import explained
from cct.sources.whole.hugging_face import HuggingFaceNetwork
from cct.sources.whole.load import modality_of, open_network
from cct.sources.whole.network import Network
from cct.sources.whole.sites import Structure
from cct.sources.whole.user_module import UserNetwork
from cct.spec.schema import EVERY_COLUMN, Spec

MODALITIES = ("text", "images", "features")
"""Those that a whole model can read. Each is also a `data.kind`."""
TRIED_ROWS, CHECKED_ROWS = 3, 24


@dataclass(frozen=True, kw_only=True)
class EditProblem:
    spec: Spec
    network: Network
    structure: Structure
    rows: OrdinaryRows
    concepts: Concepts
    encoder: Encoder
    read: Callable[[Any], Any]
    labelled: str | None
    warnings: list[str]

    def drafts(self, part: str) -> list[Draft]:
        size, seed = self.spec.source.batch_size or 1, self.spec.data.seed
        split, head = self.rows.splits[part], self.network.head
        is_text = self.spec.data.kind == "text"
        words = self.network.vocabulary() if part == "train" and head == "classifier" else []
        return Drafter(
            part, split, self.concepts, self.read, head, is_text, words, size, seed
        ).drafts()

    def account(self) -> str:
        used = listing(f"{len(split):,} for {part}" for part, split in self.rows.splits.items())
        return f"Read {self.rows.rows_read:,} ordinary inputs, and uses {used} (data.rows)."

    @property
    def metrics(self) -> list[str]:
        return metric_names(self.concepts.described.values(), self.labelled)


def _with_kind(request: Spec) -> tuple[Spec, Network, str]:
    """The spec with `data.kind` settled, its model, and the modality that they share."""
    if request.discover or EVERY_COLUMN in request.concepts:
        raise InputError("Editing in place needs its concepts named. Remove `discover` or `auto`.")
    if all(concept.role == "keep" for concept in request.concepts.values()):
        raise InputError("concepts: all are to be kept. Give one the role suppress.")
    given = kind_of(request.data.kind).modality.name
    network = open_network(request.source, given)
    if request.data.rules == 1:
        network = as_started(network, request.source.max_tokens)
    modality = modality_of(network) or given
    if modality not in MODALITIES:
        raise InputError(
            "data.kind: a whole model is edited on text, images or features. Name one of them, or "
            "remove `space.transfer` to train a new head."
        )
    if given != modality and "kind" in request.data.model_fields_set:
        raise InputError(f"source: {request.source.name} reads {modality}. Correct `data.kind`.")
    if network.head != "classifier" and request.data.target:
        raise InputError("data.target: a language model has no classes to match it to. Remove it.")
    data = request.data.model_copy(
        update={"kind": request.data.kind if given == modality else modality}
    )
    return request.model_copy(update={"data": data}), network, modality


def _label_warnings(network: Network, rows: OrdinaryRows, read: Callable[[Any], Any]) -> list[str]:
    split = rows.splits["train"]
    known = np.flatnonzero(split.labels != MISSING)
    known = known[:: max(1, len(known) // CHECKED_ROWS)][:CHECKED_ROWS]
    if len(known) < CHECKED_ROWS / 2:
        return []
    with torch.no_grad():
        predicted = network.answer([read(split.inputs[n]) for n in known]).argmax(1).numpy()
    if (right := int((predicted == split.labels[known]).sum())) / len(known) > 0.5 / len(
        network.classes
    ):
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
    if not (count := network.count_cut(texts)):
        return []
    cause = "`source.max_tokens`" if request.source.max_tokens else "the model's limit"
    return [
        f"{count:,} of {len(texts):,} texts are longer than {cause} of {network.max_tokens} "
        "tokens, and are cut. A word that is cut off shows no effect."
    ]


def plan_in_place(request: Spec) -> EditProblem:
    if request.data.rules > 1:
        check_keys_are_used(request)
    request, network, modality = _with_kind(request)
    limits = usual_rows(network, modality) | request.data.rows
    rows = read_ordinary(request, network.classes, network.class_names(), limits)
    train = rows.splits["train"].inputs
    encoder = kind_of(request.data.kind).modality.encoder(train, rows.layout, {}, None)

    def read(item: Any) -> Any:
        return item if modality == "features" else encoder.read([item])[0]

    sample = [read(item) for item in train[:TRIED_ROWS]]
    concepts = read_concepts(request, rows, network, modality)
    for transform in concepts.transforms.values():
        transform.check_changes(sample)
    fix = "Check that it takes this kind and size of input."
    with explained(str(request.source.name), "fails on the first rows", fix):
        if isinstance(network, UserNetwork):
            network = network.with_outputs_counted(sample)
        structure = checked_structure(network, sample)
    if (highest := max(each.labels.max() for each in rows.splits.values())) >= len(network.classes):
        raise InputError(
            f"data.target: it has the label {highest}, and the model only {len(network.classes)} "
            "outputs. Number the labels from 0."
        )
    has_labels = all((split.labels != MISSING).any() for split in rows.splits.values())
    labelled = "perplexity" if network.head != "classifier" else "accuracy" if has_labels else None
    filled = filled_settings(request, network, structure, concepts.described, labelled)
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
        labelled=labelled,
        warnings=list(dict.fromkeys(warnings)),
        encoder=encoder,
    )
