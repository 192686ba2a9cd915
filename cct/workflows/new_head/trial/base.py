"""`Trial`, the object from which every stage reads its configuration, its rows and its seed."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from cct.core.labels import Labels
from cct.heads.predictor import Rows
from cct.nn.checkpoint import Checkpoint
from cct.nn.context import Context
from cct.storage.store import Artifact, Key, Store
from cct.workflows.new_head.trial.keys import Folds
from cct.workflows.new_head.trial.recipe import HeadRecipe
from cct.workflows.new_head.trial.task import StoredSplit, Task, read_labels

EVERY_FOLD = (0, 1, 2)
"""Cross-fitting has three folds. More would train each head on more rows, but cost more fits."""

Parts = dict[str, Artifact]
"""A model's stored results, by stage."""


@dataclass(frozen=True)
class Trial:
    """One configuration of hyperparameters, with the data, seed and cache needed to train it."""

    task: Task
    recipe: HeadRecipe
    replicate: int
    store: Store
    context: Context
    folds: Folds = ()

    def final(self) -> "Trial":
        """Return the trial whose model is tested and exported."""
        return replace(self, folds=EVERY_FOLD) if self.recipe.training.on_all else self

    def labels(self, split: StoredSplit) -> Labels:
        return read_labels(self.store, split, self.task.schema)

    def rows(self, split: StoredSplit) -> Rows:
        layers, recipe = self.store.get(split.features).tensors, self.recipe
        return Rows.of(layers, recipe.source_layer, recipe.has_own_network, self.context.device)

    def seeded(self, stage: str) -> Context:
        return self.context.for_stage(stage, self.task.seed, self.replicate)

    def stored(self, key: Key, compute: Callable[[Context], Artifact]) -> Artifact:
        """Load the result under `key`, or compute it with a seed and a checkpoint."""
        saving = Checkpoint(self.store, Key("checkpoint", key.digest), self.task.checkpoint_seconds)
        context = replace(self.seeded(key.stage), checkpoint=saving)
        return self.store.get_or_compute(key, lambda: compute(context))
