"""Storing what all trials need: the pretrained model, and each split's features and labels."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from cct.core.console import console, progress_bar
from cct.core.errors import InputError
from cct.core.labels import Labels
from cct.core.parameters import INPUT_LAYER
from cct.data.dataset import Dataset, Split
from cct.data.hashes import digest, labels_digest
from cct.data.modalities.modality import take
from cct.heads.gates import GateSettings
from cct.heads.input_networks import NetworkSettings
from cct.nn.checkpoint import Checkpoint
from cct.nn.context import Context, DivergedError, threads
from cct.sources.autoencoder import Autoencoder, train_autoencoder
from cct.sources.feature_cache import FeatureCache
from cct.sources.fine_tune import SourceTraining, train_source
from cct.sources.source import Extract, Source
from cct.storage.storable import pack, unpack
from cct.storage.store import Artifact, Batches, Key, Store, tensor_bytes
from cct.workflows.new_head.planning.baseline_choice import threshold_goal
from cct.workflows.new_head.planning.certifying import aimed_errors
from cct.workflows.new_head.planning.defaults import protects_target
from cct.workflows.new_head.planning.problem import GATE_SPLIT, Problem
from cct.workflows.new_head.planning.training import cross_fits, is_one_pool
from cct.workflows.new_head.trial.task import (
    EditSettings,
    HeadSettings,
    Scoring,
    Splits,
    StoredSplit,
    Task,
    pack_labels,
)

AUTOENCODER_SPLITS = ("train", "representative")
SAMPLE_ROWS = 20_000
"""On large data, trials train on this many rows. More would rank them better, but slowly."""


@dataclass(frozen=True)
class StoredInputs:
    task: Task
    source: Key
    test: StoredSplit
    """The test split stays out of `task`, so that only the final audit can read it."""


def source_key(problem: Problem) -> Key:
    source, splits = problem.source, problem.dataset.splits
    arguments: dict[str, object] = {"source": source.describe()}
    if isinstance(source.backbone, Autoencoder):
        arguments["images"] = [digest(splits[name].row_hashes) for name in AUTOENCODER_SPLITS]
        arguments["seed"] = problem.spec.data.seed
    else:
        weights = source.state_dict().values()
        arguments["weights"] = digest(*(np.asarray(tensor_bytes(tensor)) for tensor in weights))
    rows, training = problem.dataset.source_rows, problem.spec.source.training
    if rows and training:
        arguments["training"] = training.model_dump()
        arguments["rows"] = digest(rows.row_hashes, *rows.labels.values())
        arguments["seed"] = problem.spec.data.seed
    return Key.of("source", 1, arguments)


def labels_key(labels: Labels) -> Key:
    return Key.of("labels", 1, {"labels": labels_digest(labels), "concepts": list(labels.concepts)})


def large_splits(dataset: Dataset) -> list[str]:
    names = ("train", "representative")
    return [name for name in names if len(dataset.splits[name].labels) > 2 * SAMPLE_ROWS]


def _stored_labels(labels: Labels, store: Store) -> Key:
    key = labels_key(labels)
    store.get_or_compute(key, lambda: pack_labels(labels))
    return key


def _stored_sample(whole: StoredSplit, labels: Labels, store: Store) -> StoredSplit:
    rows = np.sort(np.random.default_rng(0).permutation(len(labels))[:SAMPLE_ROWS])

    def gather() -> Artifact:
        return Artifact({n: each[rows] for n, each in store.get(whole.features).tensors.items()})

    key = Key.of("features", 1, {"sample": SAMPLE_ROWS}, [whole.features])
    store.get_or_compute(key, gather)
    return StoredSplit(key, _stored_labels(labels.take(rows), store))


def _trained_source(problem: Problem, context: Context) -> Source:
    source = problem.source
    # This model plays the part of a pretrained one, so the search's seed does not change it.
    context = context.for_stage("source", problem.spec.data.seed)
    rows, given = problem.dataset.source_rows, problem.spec.source.training
    if rows and given:
        training = SourceTraining(**given.model_dump(exclude={"labels"}))

        def show(_stage: str, epoch: int, figures: Mapping[str, float]) -> None:
            console.print(
                f"Training the source: epoch {epoch}/{training.epochs}, loss {figures['loss']:.4f}"
            )

        try:
            return train_source(
                source, rows.inputs, rows.labels, training, replace(context, on_epoch=show)
            )
        except DivergedError as error:
            raise InputError(f"source.training: {error}") from None
    if not isinstance(source.backbone, Autoencoder):
        return source
    console.print("Training the source autoencoder, without labels")
    images = torch.cat(
        [source.encoder(problem.dataset.splits[name].inputs) for name in AUTOENCODER_SPLITS]
    )
    with threads(1):  # More threads would not speed up so small an autoencoder.
        trained = train_autoencoder(images, source.backbone.pooling, context)
    return Source(source.encoder, trained, source.batch_size, source.uses_bfloat16)


def store_inputs(
    problem: Problem,
    key_of_source: Key,
    store: Store,
    context: Context,
    extract_elsewhere: Extract | None = None,
    with_inputs: Callable[[], Problem] | None = None,
) -> StoredInputs:
    """Store the source, features and labels. `with_inputs` reloads freed inputs if need be."""
    whole = cache(with_inputs or (lambda: problem))
    spec, splits = problem.spec, problem.dataset.splits
    saving = Checkpoint(
        store, Key("checkpoint", key_of_source.digest), spec.search.checkpoint_seconds
    )
    stored_source = store.get_or_compute(
        key_of_source, lambda: pack(_trained_source(whole(), replace(context, checkpoint=saving)))
    )
    layers = sorted({INPUT_LAYER, *problem.widths})

    @cache
    def source() -> Source:
        return unpack(stored_source, Source).to(context.device)

    def features(name: str, split: Split) -> Key:
        def batches() -> Iterator[Tensor]:
            inputs = whole().dataset.splits[name].inputs
            with progress_bar(f"Extracting {name:<15}", len(split.labels)) as advance:
                size = source().batch_size
                for start in range(0, len(inputs), size):
                    rows = source()(take(inputs, slice(start, start + size)), layers)[INPUT_LAYER]
                    yield rows
                    advance(len(rows))

        def extract() -> Artifact | Batches:
            if problem.source.backbone is None:
                return Batches(INPUT_LAYER, len(split.labels), batches())
            inputs = whole().dataset.splits[name].inputs
            with progress_bar(f"Extracting {name:<15}", len(split.labels)) as advance:
                run = extract_elsewhere or source().extract
                if spec.source.training or isinstance(problem.source.backbone, Autoencoder):
                    return Artifact(run(inputs, layers, advance))
                cached = FeatureCache(key_of_source, layers)
                return Artifact(cached.extract(run, inputs, split.row_hashes, advance))

        key = Key.of(
            "features", 1, {"layers": layers, "rows": digest(split.row_hashes)}, [key_of_source]
        )
        store.get_or_compute(key, extract)
        return key

    @cache
    def stored(name: str) -> StoredSplit:
        return StoredSplit(features(name, splits[name]), _stored_labels(splits[name].labels, store))

    dataset = problem.dataset
    task = Task(
        schema=dataset.schema,
        splits=Splits(
            train=stored("train"),
            representative=stored("representative"),
            validation=stored("validation"),
            gate_validation=stored(GATE_SPLIT) if GATE_SPLIT in splits else None,
            samples={
                name: _stored_sample(stored(name), splits[name].labels, store)
                for name in large_splits(dataset)
            },
            is_one_pool=is_one_pool(spec, dataset),
            cross_fits=cross_fits(spec, dataset),
        ),
        edits=EditSettings(
            methods=problem.methods,
            gates=GateSettings(**spec.gates.model_dump()),
            protects_target=protects_target(dataset),
            categories=problem.source.encoder.category_blocks(),
            screened_out=problem.space.screened_out,
        ),
        heads=HeadSettings(
            network=NetworkSettings(**spec.target_network.model_dump(exclude={"image_size"})),
            threshold_goal=threshold_goal(spec, dataset),
            given_scores=problem.given_scores,
            ranks_categories=spec.data.rules > 1,
            is_table=dataset.codebook.modality.reads_every_column,
        ),
        scoring=replace(Scoring.of(spec), aimed_errors=aimed_errors(spec, dataset)),
        seed=spec.search.seed,
        checkpoint_seconds=spec.search.checkpoint_seconds,
    )
    return StoredInputs(task, key_of_source, stored("test"))
