"""Extracts features in parallel on a cluster's GPUs, or on its CPUs if it has no GPU."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import ray
import torch
from torch import Tensor

import cct.sources.load  # noqa: F401 - registers the model classes that `unpack` rebuilds
from cct.core.console import warn
from cct.core.labels import Codes
from cct.data.modalities.modality import Inputs, take
from cct.executors.ray.capacity import Capacity
from cct.executors.ray.cluster_store import StoreAccess
from cct.nn.devices import best_device
from cct.sources.source import Batch, Extract, Source, collect
from cct.storage.storable import unpack
from cct.storage.store import Key

MOST_EXTRACTORS = 32
"""The limit on extraction actors. One driver reads and sends all inputs, so more would wait."""
CORES_FOR_ONE = 8
"""The cores for one extraction actor. Fewer would mean more copies of the model in memory."""
BATCHES_IN_FLIGHT = 2
"""Each actor gets a second batch while it runs the first, so that it never waits for a transfer."""
PATIENCE_SECONDS = 60.0
"""How long to wait for a first actor before extracting locally. Other jobs may hold every GPU."""

Place = dict[str, float]
"""The CPUs and GPUs that one extraction actor requests from Ray."""


def places_to_extract(capacity: Capacity, *, has_card: bool) -> list[Place]:
    """List the resources of each extraction actor, or none if the driver alone is as fast."""
    places: list[Place] = []
    for node in capacity.nodes:
        if capacity.gpu:
            cores = min(CORES_FOR_ONE, node.cpus // max(1, node.gpus))
            places += [{"num_gpus": 1, "num_cpus": cores}] * int(node.gpus)
        elif cores := min(CORES_FOR_ONE, int(node.cpus)):
            places += [{"num_cpus": cores}] * int(node.cpus // cores)
    if has_card and not capacity.gpu:
        return []
    is_faster = len(places) > 1 or (capacity.gpu and not has_card)
    return places[:MOST_EXTRACTORS] if is_faster else []


class Extractor:
    def __init__(self, access: StoreAccess, source: Key, place: Place) -> None:
        device = best_device() if "num_gpus" in place else torch.device("cpu")
        torch.set_num_threads(max(1, int(place["num_cpus"])))
        self._source = unpack(access.open().get(source), Source).to(device)

    def run(self, batch: Inputs, layers: Sequence[str]) -> dict[str, Any]:
        found = self._source.extract(batch, layers, lambda _: None)
        return {name: rows.numpy() for name, rows in found.items()}


class _Extractors:
    """A pool of extraction actors. It uses those that have started, while others await a GPU."""

    def __init__(self, places: list[Place], source: Source, key: Key, access: StoreAccess) -> None:
        remote = ray.remote(max_restarts=-1, max_task_retries=3)(Extractor)
        self.actors: list[Any] = [remote.options(**p).remote(access, key, p) for p in places]
        self._source = source
        self._starting = {actor.__ray_ready__.remote(): actor for actor in self.actors}
        self._free = deque[Any]()

    def any_starts(self) -> bool:
        return bool(ray.wait(list(self._starting), timeout=PATIENCE_SECONDS)[0])

    def results(self, inputs: Inputs, layers: Sequence[str]) -> Iterator[Batch]:
        waiting, sent = deque(self._source.batches(inputs)), dict[Any, tuple[Any, Codes]]()
        while waiting or sent:
            while waiting and self._free:
                actor, rows = self._free.popleft(), waiting.popleft()
                batch = self._source.encoder.portable(take(inputs, rows))
                sent[actor.run.remote(batch, layers)] = actor, rows
            (done,), _ = ray.wait([*self._starting, *sent])
            if done in self._starting:
                self._free += [self._starting.pop(done)] * BATCHES_IN_FLIGHT
                continue
            actor, rows = sent.pop(done)
            self._free.append(actor)
            yield rows, {name: torch.tensor(array) for name, array in ray.get(done).items()}


@contextmanager
def extraction_on(
    places: list[Place], source: Source, key: Key, access: StoreAccess
) -> Iterator[Extract]:
    """Yield a function that extracts features on Ray actors, which start on its first call."""

    def end(extractors: _Extractors) -> None:
        for actor in extractors.actors:
            ray.kill(actor)

    @cache
    def started() -> _Extractors | None:
        extractors = _Extractors(places, source, key, access)
        stack.callback(end, extractors)
        if extractors.any_starts():
            return extractors
        warn(
            f"No node had room to extract features within {PATIENCE_SECONDS:g} s. Another job may "
            "be using the cluster. They are extracted on this machine instead."
        )
        stack.close()
        return None

    @cache
    def here() -> Source:
        return unpack(access.open().get(key), Source).to(best_device())

    def extract(
        inputs: Inputs, layers: Sequence[str], advance: Callable[[int], None]
    ) -> dict[str, Tensor]:
        if (extractors := started()) is None:
            return here().extract(inputs, layers, advance)
        return collect(extractors.results(inputs, layers), len(inputs), advance)

    with ExitStack() as stack:
        yield extract
