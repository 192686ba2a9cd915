"""The stage that learns a mask."""

from dataclasses import asdict

from cct.stages.models import Stages
from cct.store import Artifact
from cct.suppressors.base import Factorisation, NoEdit
from cct.transfer.gates import GateOutcome, learn_gates


def learned_gates(stages: Stages) -> GateOutcome:
    task, config = stages.task, stages.config
    gate_split = task.train if config.gate_loss == "train" else task.gate_validation
    assert gate_split is not None

    def compute() -> Artifact:
        assert isinstance(stages.suppressor, Factorisation)
        outcome = learn_gates(
            stages.suppressor,
            task.in_play("search"),
            stages.examples(task.train, NoEdit()),
            stages.examples(gate_split, NoEdit()),
            stages.blueprint,
            task.gates,
            stages.fit_context(key),
        )
        return Artifact(notes=asdict(outcome))

    arguments = {
        **stages.target_arguments(config),
        "gates": asdict(task.gates),
        "of": task.in_play("search"),
    }
    parents = [task.train.features, task.train.labels, gate_split.features, gate_split.labels]
    key = stages.key("gates", 1, arguments, *parents, *stages.edit_keys())
    return GateOutcome(**stages.store.get_or_compute(key, compute).notes)
