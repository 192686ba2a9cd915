"""Works out each trial's CPU and GPU request, and how many trials fit on the cluster now."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import ray
from ray.autoscaler.sdk import request_resources

from cct.core.console import console
from cct.core.errors import InputError, SweepError
from cct.spec.schema import ResourceSpec

MOST_TRIALS_ON_A_CARD = 4
"""How many trials share a GPU by default. More would keep it busier, with less memory for each."""
LOOK_SECONDS = 1.0
"""How long Ray's list of nodes is reused. Fetching it for every trial would slow the driver."""
PATIENCE_SECONDS = 300.0
"""How long a sweep waits after losing its last node, to let an autoscaler replace it."""


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float

    def slots(self, cpu: float, gpu: float) -> int:
        by_cpu = math.floor(self.cpus / cpu + 1e-9)
        # Count per GPU, because a trial's fractional share cannot be split across two GPUs.
        return min(by_cpu, int(self.gpus) * math.floor(1 / gpu + 1e-9)) if gpu else by_cpu


def live_nodes() -> list[Node]:
    resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [Node(each.get("CPU", 0), each.get("GPU", 0)) for each in resources]


def gpu_share(resources: ResourceSpec, nodes: Sequence[Node]) -> float:
    if resources.gpu != "auto":
        return resources.gpu
    trials_per_gpu = [
        node.cpus / resources.cpu / node.gpus
        for node in nodes
        if node.gpus and node.cpus >= resources.cpu
    ]
    if not trials_per_gpu:
        return 0.0
    sharing = min(MOST_TRIALS_ON_A_CARD, math.ceil(max(trials_per_gpu)))
    # Round the fraction down, because Ray counts resources in ten-thousandths.
    return math.floor(10_000 / sharing) / 10_000


class Capacity:
    def __init__(self, resources: ResourceSpec) -> None:
        self._resources = resources
        self._looked = self._last_had_room = time.monotonic()
        self.nodes = live_nodes()

    @property
    def cpu(self) -> float:
        return self._resources.cpu

    @property
    def gpu(self) -> float:
        return gpu_share(self._resources, self.nodes)

    def _count(self) -> int:
        gpu = self.gpu
        fitting = sum(node.slots(self.cpu, gpu) for node in self.nodes)
        return min(fitting, self._resources.workers or fitting)

    def slots(self) -> int:
        now = time.monotonic()
        if now - self._looked >= LOOK_SECONDS:
            self.nodes, self._looked = live_nodes(), now
        count = self._count()
        if count:
            self._last_had_room = now
        elif now - self._last_had_room > max(self._resources.wait, PATIENCE_SECONDS):
            raise SweepError(
                f"{self._shortfall()} Bring nodes back, and run the same command to go on."
            )
        return count

    def _shortfall(self) -> str:
        return (
            f"No node can run a trial that needs {self.cpu:g} CPU and {self.gpu:g} GPU: the most "
            f"on one node is {max(n.cpus for n in self.nodes):g} CPU and "
            f"{max(n.gpus for n in self.nodes):g} GPU."
        )

    def request(self) -> None:
        """Ask Ray's autoscaler for workers, and wait for one as long as the spec allows."""
        if self._resources.wait:
            bundle = {"CPU": self.cpu, **({"GPU": self.gpu} if self.gpu else {})}
            request_resources(bundles=[bundle] * (self._resources.workers or 1))
        deadline = time.monotonic() + self._resources.wait
        if self._resources.wait and not self._count():
            console.print(f"{self._shortfall()} Waiting up to {self._resources.wait:g} s for one.")
        while not self._count():
            if time.monotonic() >= deadline:
                raise InputError(
                    f"resources: {self._shortfall()} Ask for less, or set `resources.wait` to the "
                    "seconds that an autoscaler may take to add a node."
                )
            time.sleep(LOOK_SECONDS)
            self.nodes = live_nodes()
        self._last_had_room = time.monotonic()

    def withdraw(self) -> None:
        if self._resources.wait:
            request_resources(bundles=[])
