"""The part of a sweep that needs Ray. Import it inside a `ray_session`."""

import time
from collections.abc import Callable
from contextlib import ExitStack

import torch

from cct.context import Context
from cct.planning.problem import Problem
from cct.planning.staging import Staged, stage_inputs
from cct.records.recorder import Recorder
from cct.search.capacity import Capacity
from cct.search.cluster_store import StoreAccess, served_store
from cct.search.dispatch import Dispatcher
from cct.search.display import live_display
from cct.search.extraction import gpu_extraction
from cct.search.plan import Plan
from cct.search.tuner import run_trials
from cct.store import Key, Store
from cct.store_upkeep import INPUT_STAGES, trim

TRIM_SECONDS = 10.0


def _trimmer(store: Store, max_gb: float | None) -> Callable[[], None]:
    last = time.monotonic()

    def trim_now_and_then() -> None:
        nonlocal last
        if max_gb is not None and time.monotonic() - last >= TRIM_SECONDS:
            trim(store.folder, max_gb, spared=(*INPUT_STAGES, "checkpoint"))
            last = time.monotonic()

    return trim_now_and_then


def run_plan(
    problem: Problem,
    source: Key,
    plan: Plan,
    recorder: Recorder,
    store: Store,
    context: Context,
    *,
    on_cluster: bool,
) -> Staged:
    spec = problem.spec
    capacity = Capacity(spec.resources)
    with ExitStack() as stack:
        stack.callback(capacity.withdraw)
        capacity.request()
        access = (
            stack.enter_context(served_store(store.folder, recorder.folder.identity))
            if on_cluster
            else StoreAccess(store.folder)
        )
        cards = int(sum(node.gpus for node in capacity.nodes))
        if (
            on_cluster
            and capacity.gpu
            and context.device.type == "cpu"
            and problem.source.backbone is not None
        ):
            with gpu_extraction(problem.source, source, access, cards) as extract:
                staged = stage_inputs(problem, source, store, context, extract)
        else:
            staged = stage_inputs(problem, source, store, context)
        torch.cuda.empty_cache()  # Trials need the card that the driver extracted on.

        stack.callback(recorder.refresh, at_once=True)
        chores = [
            recorder.refresh,
            stack.enter_context(live_display(plan)),
            _trimmer(store, spec.store.max_gb),
        ]

        def tick() -> None:
            for chore in chores:
                chore()

        run_trials(Dispatcher(plan, recorder, capacity, spec.search), staged.task, access, tick)
    return staged
