"""The one pass before any trial: the original's logits, and the sites' statistics."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cct.core.console import progress_bar
from cct.core.errors import InputError
from cct.data.hashes import digest
from cct.editing.batch import ORDINARY, Batch, Marked
from cct.editing.statistics import SiteStatistics, watching
from cct.editing.task import EditTask
from cct.planning.in_place.drafts import Draft, Mark
from cct.planning.in_place.problem import EditProblem
from cct.records.manifest import library_versions
from cct.sources.backbone import PIXELS, Tensors
from cct.sources.load import model_revision
from cct.sources.whole.hugging_face import HuggingFaceNetwork
from cct.sources.whole.network import Network
from cct.sources.whole.sites import Site
from cct.storage.store import Key, Store, tensor_bytes

SCORED_TOKENS = 12
"""Of each ordinary text, a language model is scored at so many tokens."""
MASKED_SHARE = 0.15


@dataclass(frozen=True)
class EditInputs:
    task: EditTask
    test: tuple[Key, ...]
    """Kept out of `task`, so that only the answer can read it."""


def network_key(problem: EditProblem) -> Key:
    network = problem.network
    tensors = network.packed().tensors.values()
    arguments = {
        "kind": network.kind,
        "weights": digest(*(np.asarray(tensor_bytes(each)) for each in tensors)),
        "classes": network.classes,
        "max_tokens": getattr(network, "max_tokens", None),
        "side": getattr(network, "image_size", None),
    }
    if problem.spec.data.rules > 1:
        arguments["identity"] = network.identity()
    return Key.of("source", 1, arguments)


def describe_sweep(problem: EditProblem, source: Key) -> dict[str, Any]:
    """The manifest."""
    hashes = {f"the {name} split": split.digest() for name, split in problem.rows.splits.items()}
    hashes["the concepts"] = Key.of("concepts", 1, {"are": problem.concepts.identity()}).digest
    hashes["the source"] = source.digest
    revision = model_revision(str(problem.spec.source.name))
    provenance = {"versions": library_versions(), "hashes": hashes, "source_revision": revision}
    spec = problem.spec.model_dump(mode="json") | {"provenance": provenance}
    return {"spec": spec, "hashes": hashes, "source": source.digest}


def _token_outputs(
    network: HuggingFaceNetwork, inputs: Tensors, draft: Draft, seed: int
) -> tuple[Tensor, list[dict[str, Mark]]]:
    """A language model's (row, token) positions, and their marks. It may mask `inputs`."""
    generator, positions, marks = np.random.default_rng(seed), [], []
    tokens, is_causal = inputs["input_ids"], network.head == "causal"
    special = torch.tensor(network.preprocessor.all_special_ids)
    for n, row in enumerate(draft):
        if concepts := {name: mark for name, mark in row.marks.items() if name != ORDINARY}:
            readout = network.readout({name: each[n : n + 1] for name, each in inputs.items()})
            assert readout is not None
            positions.append((n, int(readout[0, 1])))
            marks.append(concepts)
        if ORDINARY in row.marks:
            usable = (inputs["attention_mask"][n] > 0) & (
                is_causal | ~torch.isin(tokens[n], special)
            )
            places = generator.permutation(usable.nonzero()[is_causal:, 0].numpy())
            count = SCORED_TOKENS if is_causal else max(1, round(MASKED_SHARE * len(places)))
            for place in places[:count].tolist():
                positions.append((n, place - is_causal))
                marks.append({ORDINARY: row.marks[ORDINARY]._replace(label=int(tokens[n, place]))})
                if not is_causal:
                    tokens[n, place] = network.preprocessor.mask_token_id
    return torch.tensor(positions or [(0, 0)]), marks


def _marked(marks: Sequence[dict[str, Mark]], name: str) -> Marked:
    outputs = [n for n, each in enumerate(marks) if name in each]
    groups, units, labels, values = zip(*(marks[n][name] for n in outputs), strict=True)
    columns = (outputs, groups, units, labels, np.stack(values))
    return Marked(*map(torch.tensor, columns))


@torch.no_grad()
def _run(
    network: Network, draft: Draft, seed: int, statistics: dict[Site, SiteStatistics]
) -> Batch:
    inputs = network.encode([row.make() for row in draft])
    if PIXELS in inputs:
        inputs[PIXELS] = inputs[PIXELS].half()  # It halves the store.
    positions, marks = None, [row.marks for row in draft]
    if isinstance(network, HuggingFaceNetwork) and network.head != "classifier":
        positions, marks = _token_outputs(network, inputs, draft, seed)
    names = dict.fromkeys(sorted(name for each in marks for name in each))
    batch = Batch(inputs, positions, torch.empty(0), {name: _marked(marks, name) for name in names})
    batch = Batch.unpacked(batch.packed(), network.device)
    with watching(network, list(statistics), len(draft)) as outputs:
        logits = network(batch.inputs, batch.positions)
    if not logits.isfinite().all():
        raise InputError("source: the model gives NaN or infinity. Check its weights and the data.")
    for site, own in statistics.items():
        own.add(outputs.pop(site.name), batch)
    logits = logits - logits.amax(1, keepdim=True)
    return Batch(
        batch.inputs, batch.positions, logits if positions is None else logits.half(), batch.marked
    )


def store_inputs(
    problem: EditProblem, source: Key, store: Store, device: torch.device
) -> EditInputs:
    spec, concepts = problem.spec, problem.concepts.described
    store.get_or_compute(source, problem.network.packed)
    hashes = describe_sweep(problem, source)["hashes"]
    shared = {"hashes": hashes, "size": spec.source.batch_size, "seed": spec.data.seed}
    sites = dict.fromkeys(s for band in spec.space["layer"] for s in problem.structure.band(band))
    of_sites = {site: Key.of("statistics", 1, shared | {"site": site.name}) for site in sites}

    def stored(part: str) -> tuple[Key, ...]:
        drafts, lacking = problem.drafts(part), dict[Site, SiteStatistics]()
        keys = [
            Key.of("batch", 1, shared | {"part": part, "number": n}) for n in range(len(drafts))
        ]
        if part == "train":
            lacking = {s: SiteStatistics(concepts) for s in sites if not store.find(of_sites[s])}
        if todo := [n for n, key in enumerate(keys) if lacking or not store.find(key)]:
            with progress_bar(f"Running the original on {part:<10}", len(todo)) as advance:
                for n in todo:
                    batch = _run(problem.network.to(device), drafts[n], n, lacking)
                    store.put(keys[n], batch.packed())
                    advance(1)
        for site, statistics in lacking.items():
            store.put(of_sites[site], statistics.result())
        return tuple(keys)

    task = EditTask(
        source=source,
        structure=problem.structure,
        concepts=concepts,
        train=stored("train"),
        validation=stored("validation"),
        statistics={site.name: key for site, key in of_sites.items()},
        options=spec.methods,
        labelled=problem.labelled,
        judged_on=tuple(dict.fromkeys([*(spec.objectives or ()), *spec.constraints])),
        drift_bound=spec.constraints["drift"].max or 0,
        seed=spec.search.seed,
    )
    inputs = EditInputs(task, stored("test"))
    problem.network.cpu()  # Trials need the card.
    torch.cuda.empty_cache()
    return inputs
