"""The part of a sweep that needs Ray. Import it inside a `ray_session`."""

import time
from collections.abc import Callable
from contextlib import ExitStack

import torch

from cct.context import Context
from cct.planning.cells import data_identity
from cct.search.capacity import Capacity
from cct.search.cluster_store import StoreAccess, served_store
from cct.search.dispatch import Dispatcher
from cct.search.display import live_display
from cct.search.extraction import gpu_extraction
from cct.search.lane import Lane
from cct.search.tuner import run_trials
from cct.store import Store
from cct.store_upkeep import INPUT_STAGES, trim
from cct.task import Task

TRIM_SECONDS = 10.0


def _trimmer(store: Store, max_gb: float | None) -> Callable[[], None]:
    last = time.monotonic()

    def trim_now_and_then() -> None:
        nonlocal last
        if max_gb is not None and time.monotonic() - last >= TRIM_SECONDS:
            trim(store.folder, max_gb, spared=(*INPUT_STAGES, "checkpoint"))
            last = time.monotonic()

    return trim_now_and_then


def _stage(
    lanes: list[Lane], store: Store, context: Context, access: StoreAccess, cards: int
) -> list[Task]:
    """With `cards`, features are extracted on the cluster. Sweeps on the same data go together."""
    for lane in sorted(lanes, key=lambda each: data_identity(each.planned.cell.spec)):
        source = lane.planned.problem.source
        if cards and source.backbone is not None:
            with gpu_extraction(source, lane.planned.source, access, cards) as extract:
                lane.stage(store, context, extract)
        else:
            lane.stage(store, context)
    torch.cuda.empty_cache()  # Trials need the card that the driver extracted on.
    return [lane.stage(store, context).task for lane in lanes]


def run_lanes(
    lanes: list[Lane], store: Store, context: Context, name_on_cluster: str | None
) -> None:
    spec = lanes[0].planned.problem.spec
    capacity = Capacity(spec.resources)
    with ExitStack() as stack:
        stack.callback(capacity.withdraw)
        capacity.request()
        access, cards = StoreAccess(store.folder), 0
        if name_on_cluster is not None:
            access = stack.enter_context(served_store(store.folder, name_on_cluster))
            if capacity.gpu and context.device.type == "cpu":
                cards = int(sum(node.gpus for node in capacity.nodes))
        tasks = _stage(lanes, store, context, access, cards)

        for lane in lanes:
            stack.callback(lane.recorder.refresh, at_once=True)
        chores = [
            *(lane.recorder.refresh for lane in lanes),
            stack.enter_context(live_display([lane.plan for lane in lanes])),
            _trimmer(store, spec.store.max_gb),
        ]

        def tick() -> None:
            for chore in chores:
                chore()

        run_trials(Dispatcher(lanes, capacity), tasks, access, tick)
