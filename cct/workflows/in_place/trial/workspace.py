"""What a worker keeps from trial to trial: the model, held once, and what was derived from it."""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property, lru_cache

import torch
from torch import Tensor

import cct.sources.whole.load  # noqa: F401 - a stored part is found by the kind that it declares
from cct.methods.closed_forms import difference_spectrum
from cct.metrics.batch import Batch, typical_outputs
from cct.metrics.comparison import ORDINARY
from cct.nn.devices import card_bytes
from cct.nn.half_precision import Bfloat16Products, has_quick_bfloat16
from cct.outputs.output import Output
from cct.sources.backbone import Tensors
from cct.sources.whole.network import Network
from cct.sources.whole.sites import Site
from cct.storage.storable import unpack
from cct.storage.store import Key, Store
from cct.workflows.in_place.trial.folding import Whitened
from cct.workflows.in_place.trial.replay import Replay
from cct.workflows.in_place.trial.task import EditTask

CACHED_SPECTRA_BYTES = 10**9
"""The memory that one worker may spend on cached eigenvectors, which trials on a layer share."""
BATCH_SHARE = 0.05
"""Batches stay on a GPU up to this share of its memory. On the CPU they are memory-mapped."""
MOST_ROUNDING_DRIFT = 0.001
"""Training uses bfloat16 only if rounding moves the outputs by less than this divergence.

It is a tenth of the tightest default limit on how far an edit may move them.
"""


class Workspace:
    def __init__(self, task: EditTask, store: Store, device: torch.device) -> None:
        self.task, self.store, self.device = task, store, device
        self.network = unpack(store.get(task.source), Network).to(device)
        self._on_device, self._room = dict[Key, Batch](), BATCH_SHARE * card_bytes(device)
        self.replay = self.new_replay()
        widest = max(site.width for site in task.structure.sites)
        cached = lru_cache(max(1, CACHED_SPECTRA_BYTES // (8 * widest**2)))
        self.whitened, self.spectrum = cached(self._whitened), cached(self._spectrum)
        self.marks = cache(lambda key: tuple(self.store.get(key).notes["marked"]))

    def new_replay(self) -> Replay:
        structure = self.task.structure
        return Replay(self.network, structure.blocks if structure.can_skip_blocks else ())

    def batch(self, key: Key) -> Batch:
        if key in self._on_device:
            return self._on_device[key]
        stored = self.store.get(key)
        batch = Batch.unpacked(stored, self.device)
        self._room -= sum(each.nbytes for each in stored.tensors.values())
        if self._room > 0:
            self._on_device[key] = batch
        return batch

    def _ordinary_batches(self) -> Iterator[Batch]:
        return (self.batch(key) for key in self.task.train if ORDINARY in self.marks(key))

    @cached_property
    def output(self) -> Output:
        """The model's kind of output, which knows the scale and neighbours of its usual outputs."""
        return self.network.output.calibrated(lambda: typical_outputs(self._ordinary_batches()))

    @cached_property
    def block_weights(self) -> Tensors:
        inside = tuple(f"{block}." for block in self.task.structure.blocks)
        return {n: p for n, p in self.network.model.named_parameters() if n.startswith(inside)}

    @cached_property
    def trains_in_bfloat16(self) -> bool:
        """Whether bfloat16 is quick on this device, and precise enough for this model."""
        if not (self.task.may_train_in_bfloat16 and has_quick_bfloat16(self.device)):
            return False
        batch = next(self._ordinary_batches())
        with torch.no_grad(), Bfloat16Products(self.block_weights.values()):
            rounded = self.network(batch.inputs, batch.positions)
        drift = self.output.divergence(batch.reference.float(), rounded).mean()
        return bool(drift < MOST_ROUNDING_DRIFT)

    def _whitened(self, site: Site) -> Whitened:
        return Whitened.of(site, self.store.get(self.task.statistics[site.name]), self.device)

    def _spectrum(self, site: Site, concepts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Eigendecompose the whitened second moment of the concepts' effect on a layer's output."""
        stored = self.store.get(self.task.statistics[site.name]).tensors
        moments = [self.whitened(site).moment(stored[f"concept/{name}"]) for name in concepts]
        values, vectors = difference_spectrum(moments)
        return values.float(), vectors.float()


_current: list[Workspace] = []


def workspace_for(task: EditTask, store: Store, device: torch.device) -> Workspace:
    """Return this process's loaded model and caches, which the sweep's next trial reuses."""
    wanted = (task, store.folder, device)
    if not any((each.task, each.store.folder, each.device) == wanted for each in _current):
        release_workspace()
        _current.append(Workspace(task, store, device))
    return _current[0]


def release_workspace() -> None:
    _current.clear()
