"""The checks that `cct doctor` runs on a Ray cluster: libraries, caches and each type of GPU."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ray
import torch

from cct.core.errors import first_line, listing
from cct.executors.checkup import Finding, check_device, check_store
from cct.executors.ray.capacity import MOST_TRIALS_ON_A_CARD
from cct.executors.ray.cluster_store import StoreAccess, on_node, served_store
from cct.nn.devices import best_device, unusable_cards
from cct.records.manifest import library_versions
from cct.storage.store import Key

PATIENCE_SECONDS = 40.0
"""How long nodes get to answer. A new worker must first import torch, which takes seconds."""
MUST_AGREE = ("torch", "numpy", "scikit-learn")


def _check_node(
    title: str, expected: dict[str, str], access: StoreAccess, key: Key
) -> list[Finding]:
    installed = library_versions()
    differing = [
        f"{name} is {installed.get(name)} there and {expected[name]} here"
        for name in MUST_AGREE
        if installed.get(name, "").partition("+")[0] != expected[name].partition("+")[0]
    ]
    text = f"{listing(differing)}. Install the same." if differing else "the same libraries"
    return [
        Finding(title, not differing, text),
        check_store(access.open(), key, f"store on {title}"),
    ]


def _check_gpu(title: str) -> list[Finding]:
    if (device := best_device()).type == "cpu":
        cause = " ".join(unusable_cards()) or "Check the driver and torch's build there."
        return [Finding(title, False, f"Ray has a GPU there that torch cannot use. {cause}")]
    return list(check_device(device, f"{torch.cuda.get_device_name(device)} of {title}"))


def check_nodes(folder: Path, *, with_cards: bool) -> Iterator[Finding]:
    nodes = [node for node in ray.nodes() if node["Alive"]]
    cpus, gpus = (sum(n["Resources"].get(kind, 0) for n in nodes) for kind in ("CPU", "GPU"))
    yield Finding("Ray", cpus > 0, f"nodes {len(nodes)}, CPUs {cpus:g}, GPUs {gpus:g}")
    with served_store(folder, str(folder)) as access:
        tasks: dict[Any, str] = {}
        kinds = set[tuple[str, ...]]()
        for node in nodes:
            title = f"node {node['NodeManagerAddress']}/{node['NodeID'][:8]}"
            resources = node["Resources"]
            there = on_node(node["NodeID"])
            key = Key.of("features", 1, {"node": node["NodeID"]})
            check = ray.remote(_check_node).options(**there)
            tasks[check.remote(title, library_versions(), access, key)] = title
            kind = tuple(name for name in resources if name.startswith("accelerator_type:"))
            if with_cards and resources.get("GPU") and kind not in kinds:
                kinds.add(kind)
                on_gpu = ray.remote(_check_gpu).options(num_gpus=1 / MOST_TRIALS_ON_A_CARD, **there)
                tasks[on_gpu.remote(title)] = title
        _, late = ray.wait(list(tasks), num_returns=len(tasks), timeout=PATIENCE_SECONDS)
        for task, title in tasks.items():
            try:
                yield from ray.get(task, timeout=0 if task in late else None)
            except ray.exceptions.GetTimeoutError:
                ray.cancel(task, force=True)
                text = f"no answer in {PATIENCE_SECONDS:g} s. Another job may hold its cards."
                yield Finding(title, False, text)
            except ray.exceptions.RayError as error:
                cause = first_line(getattr(error, "cause", error))
                yield Finding(title, False, f"{cause}. Install cct's dependencies there.")
