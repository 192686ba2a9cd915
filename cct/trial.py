"""One trial: its stages in order, and its scores on validation."""

from dataclasses import dataclass

from cct.config import AUTO, Calibration, Config
from cct.context import Context
from cct.metric_names import INFORMATION, LEAKAGES, family
from cct.metrics.predictions import is_collapsed
from cct.metrics.resampling import Draws
from cct.metrics.scoring import FULL_INFORMATION_STEPS, Effort, all_scores
from cct.stages.gates import learned_gates
from cct.stages.models import Stages
from cct.stages.probing import probed_scores
from cct.store import Store
from cct.task import Task

PROBED_ROWS = 4000
RESAMPLES = 200


@dataclass(frozen=True, kw_only=True)
class Outcome:
    suppress: tuple[str, ...]
    gates: dict[str, float] | None
    suppression_rates: dict[str, float] | None
    calibration: Calibration | None
    collapsed: bool
    scores: dict[str, Draws]
    stages: dict[str, str]
    """Where the store keeps the model's parts; see `stored_predictor`."""


def run_trial(
    task: Task, config: Config, replicate: int, store: Store, context: Context
) -> Outcome:
    """Train and score `config`. Reruns (`replicate` above 0) also score bootstrap resamples."""
    stages, gates = Stages(task, config, replicate, store, context), None
    calibration = stages.calibration() if config.zb == AUTO else None
    if config.suppress is None:
        gates = learned_gates(stages)
        config = config.with_mask(tuple(gates.suppress))
        stages = Stages(task, config, replicate, store, context)
    labels = stages.labels(task.validation)
    predicted = stages.predicted(task.validation.features, labels)
    leakage_counts = any(family(metric) in LEAKAGES for metric in task.judged_on)
    effort = Effort(
        resamples=RESAMPLES if replicate else 0,
        probed_rows=PROBED_ROWS,
        within_class=task.asks_for("leakage_within_class"),
        # Otherwise the search would chase edits that only fool the cheap probes. An unedited
        # network has new features in every trial, and is not tuned on them.
        all_probes=leakage_counts
        and bool(replicate or config.suppress or not config.has_own_network),
        information_steps=FULL_INFORMATION_STEPS * task.asks_for(*INFORMATION),
    )
    split, named = task.validation, (metric.partition("/")[2] for metric in task.judged_on)
    probed = probed_scores(
        stages,
        split.features,
        labels,
        split.labels,
        effort,
        stages.seeded("leakage"),
        tuple(dict.fromkeys([*task.in_play(), *named])),
    )
    return Outcome(
        suppress=config.suppress or (),
        gates=gates.probabilities if gates else None,
        suppression_rates=gates.rates if gates else None,
        calibration=calibration,
        collapsed=is_collapsed(predicted, labels.target, len(task.schema.classes)),
        scores=all_scores(predicted, probed, labels, task.schema, effort.resamples),
        stages=stages.model_parts(),
    )
