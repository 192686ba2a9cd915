"""Runs the original model once before any trial, to cache its logits and layer statistics."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from cct.core.console import progress_bar
from cct.core.errors import InputError
from cct.metrics.batch import Batch, Marked
from cct.metrics.comparison import ORDINARY
from cct.outputs.tokens import TokenOutput
from cct.sources.backbone import PIXELS, Tensors
from cct.sources.whole.hugging_face import HuggingFaceNetwork
from cct.sources.whole.network import Network
from cct.sources.whole.sites import Site
from cct.storage.store import Key, Store
from cct.workflows.in_place.methods import WEIGHT_METHODS
from cct.workflows.in_place.planning.problem import EditProblem
from cct.workflows.in_place.planning.rows import Draft, Mark
from cct.workflows.in_place.trial.statistics import SiteStatistics, watching
from cct.workflows.in_place.trial.task import EditTask


def _token_outputs(
    network: HuggingFaceNetwork, output: TokenOutput, inputs: Tensors, draft: Draft, seed: int
) -> tuple[Tensor, list[dict[str, Mark]]]:
    """Pick the (row, token) positions at which a language model is scored.

    For a masked language model, this also replaces those tokens of `inputs` by the mask token.
    """
    generator, positions, marks = np.random.default_rng(seed), [], []
    ids, mask, tokenizer = inputs["input_ids"], inputs["attention_mask"], network.preprocessor
    for n, row in enumerate(draft):
        concepts = {name: mark for name, mark in row.marks.items() if name != ORDINARY}
        if concepts:
            positions.append((n, int(output.answer_places(ids[n, None], mask[n, None], tokenizer))))
            marks.append(concepts)
        if ORDINARY in row.marks:
            for place, token in output.scored_tokens(ids[n], mask[n], tokenizer, generator):
                positions.append((n, place))
                marks.append({ORDINARY: row.marks[ORDINARY]._replace(label=token)})
    return torch.tensor(positions or [(0, 0)]), marks


def _marked(marks: Sequence[dict[str, Mark]], name: str) -> Marked:
    outputs = [n for n, each in enumerate(marks) if name in each]
    groups, units, labels, values = zip(*(marks[n][name] for n in outputs), strict=True)
    columns = (outputs, groups, units, labels, np.stack(values))
    return Marked(*map(torch.tensor, columns))


@torch.no_grad()
def run_original(
    network: Network, draft: Draft, seed: int, statistics: dict[Site, SiteStatistics]
) -> Batch:
    inputs = network.encode([row.make() for row in draft])
    if PIXELS in inputs:
        inputs[PIXELS] = inputs[PIXELS].half()  # Half precision halves the stored pixels' size.
    positions, marks = None, [row.marks for row in draft]
    if isinstance(network, HuggingFaceNetwork) and network.per_token:
        positions, marks = _token_outputs(network, network.per_token, inputs, draft, seed)
    names = dict.fromkeys(sorted(name for each in marks for name in each))
    batch = Batch(inputs, positions, torch.empty(0), {name: _marked(marks, name) for name in names})
    batch = Batch.unpacked(batch.packed(), network.device)
    with watching(network, list(statistics), len(draft)) as outputs:
        logits = network(batch.inputs, batch.positions)
    if not logits.isfinite().all():
        raise InputError("source: the model gives NaN or infinity. Check its weights and the data.")
    for site, own in statistics.items():
        own.add(outputs.pop(site.name), batch)
    return Batch(batch.inputs, batch.positions, network.output.stored(logits), batch.marked)


def _key(problem: EditProblem, stage: str, **arguments: object) -> Key:
    spec = problem.spec
    shared = {"hashes": problem.hashes, "size": spec.source.batch_size, "seed": spec.data.seed}
    if spec.data.rules > 1:
        shared["batches"] = problem.training_batches
    return Key.of(stage, spec.data.rules, shared | arguments)


def stored_batches(
    problem: EditProblem,
    part: str,
    store: Store,
    device: torch.device,
    statistics: Mapping[Site, Key] | None = None,
) -> tuple[Key, ...]:
    """Store a split's batches with the original's outputs, and the `statistics` of some sites."""
    drafts, statistics = problem.drafts[part], statistics or {}
    keys = [_key(problem, "batch", part=part, number=n) for n in range(len(drafts))]
    lacking = {
        site: SiteStatistics(problem.schema.concepts)
        for site, key in statistics.items()
        if not store.find(key)
    }
    if todo := [n for n, key in enumerate(keys) if lacking or not store.find(key)]:
        with progress_bar(f"Running the original on {part:<10}", len(todo)) as advance:
            for n in todo:
                batch = run_original(problem.network.to(device), drafts[n], n, lacking)
                store.put(keys[n], batch.packed())
                advance(1)
        problem.network.cpu()  # Free the GPU's memory for the trials.
        torch.cuda.empty_cache()
    for site, gathered in lacking.items():
        store.put(statistics[site], gathered.result())
    return tuple(keys)


def store_inputs(problem: EditProblem, store: Store, device: torch.device) -> EditTask:
    """Store what trials need. The test split is run later, so that the first edit comes sooner."""
    spec = problem.spec
    store.get_or_compute(problem.source_key, problem.network.packed)
    sites = [site for band in spec.space["layer"] for site in problem.structure.band(band)]
    methods = [WEIGHT_METHODS[name] for name in spec.space["method"]]
    if all(each.is_trained or each.only_site for each in methods):
        sites = []  # Only the closed forms read the statistics.
    statistics = {site: _key(problem, "statistics", site=site.name) for site in sites}
    return EditTask(
        source=problem.source_key,
        structure=problem.structure,
        schema=problem.schema,
        train=stored_batches(problem, "train", store, device, statistics),
        validation=stored_batches(problem, "validation", store, device),
        statistics={site.name: key for site, key in statistics.items()},
        options=spec.methods,
        seed=spec.search.seed,
        edits_layer_inputs=spec.data.rules > 1 and spec.data.kind == "text",
        lists_take_turns=spec.data.rules > 1,
        may_train_in_bfloat16=spec.data.rules > 1,
        checkpoint_seconds=spec.search.checkpoint_seconds,
    )
