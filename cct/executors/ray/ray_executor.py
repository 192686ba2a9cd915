"""Running trials on Ray Tune. Ray is imported only when a sweep has trials to run."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

from cct.core.process_state import handling_signals
from cct.executors.executor import Executor, Work
from cct.executors.ray.session import address_to_use, ray_session
from cct.nn.devices import usable_cards
from cct.sources.source import Extract, Source
from cct.spec.schema import ResourceSpec
from cct.storage.store import Key, Store

MOST_EARLY_WORKERS = 12
"""The most workers to start before the first trial. A small search has no work for more."""


class RayExecutor(Executor):
    def __init__(self, address: str | None) -> None:
        """Without an `address` or a running Ray, a private one is started on this machine."""
        self._address = address_to_use(address)
        self.is_local = self._address is None

    @contextmanager
    def started(self, resources: ResourceSpec, store: Store, name: str) -> Iterator[None]:
        # Ray installs a SIGTERM handler of its own, so ours goes in after it.
        with ray_session(self._address), handling_signals(), ExitStack() as stack:
            from cct.executors.ray.capacity import Capacity
            from cct.executors.ray.cluster_store import StoreAccess, served_store

            self._capacity, self._access = Capacity(resources), StoreAccess(store.folder)
            self._has_card = resources.gpu != 0 and bool(usable_cards())
            stack.callback(self._capacity.withdraw)
            self._capacity.request()
            if self._address is not None:
                self._access = stack.enter_context(served_store(store.folder, name))
            yield

    def extractor(self, source: Source, key: Key) -> AbstractContextManager[Extract | None]:
        from cct.executors.ray.extraction import extraction_on, places_to_extract

        places = places_to_extract(self._capacity, has_card=self._has_card)
        if self._address is None or not places:
            return nullcontext()
        return extraction_on(places, source, key, self._access)

    def run(self, work: Work) -> None:
        from cct.executors.ray.slots import Slots
        from cct.executors.ray.tuner import run_on_tune

        # On a cluster, extract features before the trial workers start and take up the resources.
        if self._address is not None:
            work.prepare()
        early = 0 if self._address is not None else min(self._capacity.slots(), MOST_EARLY_WORKERS)
        run_on_tune(Slots(work, self._capacity), self._access, early)
