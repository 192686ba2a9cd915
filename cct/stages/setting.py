"""What every stage of one configuration starts from: its data, its seed and its key."""

from dataclasses import dataclass, replace

from cct.checkpoint import Checkpoint
from cct.config import Config
from cct.context import Context
from cct.labels import Labels
from cct.store import Key, Store
from cct.task import StoredSplit, Task, read_labels, rows_for
from cct.transfer.networks import Rows


@dataclass(frozen=True)
class Setting:
    task: Task
    config: Config
    replicate: int
    store: Store
    context: Context

    def labels(self, split: StoredSplit) -> Labels:
        return read_labels(self.store, split, self.task.schema)

    def rows(self, features: Key) -> Rows:
        layers, own_network = self.store.get(features).tensors, self.config.has_own_network
        return rows_for(
            layers, self.config.layer, own_network=own_network, device=self.context.device
        )

    def seeded(self, stage: str) -> Context:
        return self.context.for_stage(stage, self.task.seed, self.replicate)

    def fit_context(self, key: Key) -> Context:
        checkpoint = Checkpoint(
            self.store, Key("checkpoint", key.digest), self.task.checkpoint_seconds
        )
        return replace(self.seeded(key.stage), checkpoint=checkpoint)

    def key(self, stage: str, version: int, arguments: dict[str, object], *parents: Key) -> Key:
        seed = self.seeded(stage).seed
        return Key.of(stage, version, {**arguments, "seed": seed}, parents)
