"""One trial: its stages in order, and its scores on validation."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cct.core.labels import Labels, Schema
from cct.core.parameters import AUTO
from cct.executors.runner import Outcome
from cct.heads.gates import GateOutcome, learn_gates
from cct.heads.predictor import Predictor
from cct.methods.suppressor import Factorisation, NoEdit
from cct.metrics import all_scores, concept_of, metric_of
from cct.metrics.bootstrap import Draws
from cct.metrics.predictions import Predictions
from cct.metrics.probes.suite import (
    FINAL_PROBES,
    FULL_INFORMATION_STEPS,
    UNASKED_IN_THE_ANSWER,
    UNASKED_IN_TRIALS,
    ProbeSettings,
    score_leakage,
)
from cct.metrics.readability import LeakageMetric, ProbedMetric
from cct.nn.context import Context
from cct.records.record import Calibration
from cct.storage.store import Artifact
from cct.workflows.new_head.trial.adjusting import out_of_fold_outputs
from cct.workflows.new_head.trial.base import EVERY_FOLD, Trial
from cct.workflows.new_head.trial.keys import gate_split, gates_key, probes_key
from cct.workflows.new_head.trial.own_rows import (
    cross_fitted_gaps,
    is_scored_out_of_fold,
    on_own_rows,
)
from cct.workflows.new_head.trial.reactions import reaction_of
from cct.workflows.new_head.trial.stages import (
    head_setup,
    model_keys,
    train_model,
    train_parts,
    trained_suppressor,
)
from cct.workflows.new_head.trial.task import StoredSplit, Task
from cct.workflows.new_head.trial.training_rows import examples, folds_of

PROBED_ROWS = 4000
"""A trial's probes use at most this many rows. More would find fainter traces, but slowly."""
RESAMPLES = 200
"""This many bootstrap resamples give a standard error to within about 5%."""


def run_trial(trial: Trial) -> Outcome:
    """Train a model, and score it on validation. Reruns also score bootstrap resamples."""
    task, calibration, gates = trial.task, None, None
    if trial.recipe.params["zb"] == AUTO:
        flow: Any = trained_suppressor(trial)
        calibration = Calibration(flow.zb, flow.calibration)
    if trial.recipe.chooses_concepts:
        gates = _learned_gates(trial)
        trial = replace(trial, recipe=trial.recipe.with_mask(tuple(gates.suppress)))
    labels, settings = trial.labels(task.splits.validation), _probe_settings(trial)
    predictor, outputs = _outputs_on_validation(trial, labels)
    predicted = task.target.decide(outputs)
    concepts = task.schema.only([*task.in_play(), *map(concept_of, task.scoring.judged_on)])
    probed = _probed(
        trial, predictor, task.splits.validation, concepts, settings, trial.seeded("leakage")
    )
    reaction = reaction_of(trial, outputs, task.splits.validation)
    scores = all_scores(
        Predictions(
            predicted,
            probed,
            labels,
            task.schema,
            settings.resamples,
            task.scoring.judged_on,
            reaction,
            task.target.probabilities(outputs),
        )
    )
    scores |= cross_fitted_gaps(trial, settings.resamples)
    # Constraints apply to a finalist's mean over seeds, so one seed may miss them and still win.
    may_win = bool(trial.replicate) or all(
        bound.excess(float(scores[name][0])) <= 0
        for name, bound in task.scoring.constraints.items()
    )
    final = model_keys(trial.final())
    return Outcome(
        scores=scores,
        with_errors=(*task.scoring.judged_on, task.target.objective),
        is_compared_in_pairs=trial.replicate > 0,
        details={
            "suppress": list(trial.recipe.suppress),
            "gates": gates and gates.probabilities,
            "suppression_rates": gates and gates.rates,
            "calibration": calibration,
            "collapsed": task.target.is_collapsed(predicted, labels, task.schema),
            "own_rows": on_own_rows(trial) if may_win else {},
            "stages": {key.stage: key.digest for key in final},
        },
    )


def _outputs_on_validation(trial: Trial, labels: Labels) -> tuple[Predictor, Tensor]:
    """Return a model to probe, and each row's outputs from a model not trained on that row."""
    task, rows = trial.task, trial.rows(trial.task.splits.validation)
    if is_scored_out_of_fold(trial):
        # The final model learns from validation last, and is cross-fitted anyway.
        outputs = out_of_fold_outputs(train_parts(trial.final()))[-len(labels) :]
        return train_model(trial.final()), outputs.to(trial.context.device)
    if (
        not (task.splits.cross_fits and trial.recipe.training.on_all)
        or trial.recipe.has_own_network
    ):
        predictor = train_model(trial)
        return predictor, predictor.decide(predictor.logits(rows), labels.concepts)
    fold, parts = folds_of(labels), []
    for each in np.unique(fold):
        predictor = train_model(replace(trial, folds=tuple(f for f in EVERY_FOLD if f != each)))
        parts.append(predictor.logits(rows[torch.from_numpy(fold == each)]))
    return predictor, torch.cat(parts)[np.argsort(np.argsort(fold, kind="stable"))]


def _asks_for_probes(task: Task) -> bool:
    asked = (*task.scoring.judged_on, *task.scoring.also_scored)
    return any(isinstance(metric_of(name), ProbedMetric) for name in asked)


def final_probes(trial: Trial, predictor: Predictor, split: StoredSplit) -> dict[str, Draws]:
    """Score the probes for the final answer. Models with the same features share the scores."""
    settings, context = FINAL_PROBES, trial.context.for_stage("audit", 0)
    if not _asks_for_probes(trial.task):
        settings = replace(settings, most_numbers=UNASKED_IN_THE_ANSWER)
    if trial.task.scoring.asks_for("mi", "target_mi"):
        settings = replace(settings, information_steps=FULL_INFORMATION_STEPS)
    elif trial.task.scoring.is_brief:
        within_class = trial.task.scoring.asks_for("leakage_within_class")
        settings = replace(settings, information_steps=0, within_class=within_class)
    return _probed(trial, predictor, split, trial.task.schema, settings, context)


def _learned_gates(trial: Trial) -> GateOutcome:
    task, recipe = trial.task, trial.recipe

    def learn(context: Context) -> Artifact:
        factorisation, setup, params = trained_suppressor(trial), head_setup(trial), recipe.params
        assert isinstance(factorisation, Factorisation)
        train, for_gates = (
            examples(trial, split, NoEdit(), setup)
            for split in (task.splits.train, gate_split(task, recipe))
        )
        searched = task.in_play("search")
        learned = learn_gates(
            factorisation, searched, train, for_gates, setup, params, task.edits.gates, context
        )
        return Artifact(notes=asdict(learned))

    return GateOutcome(**trial.stored(gates_key(task, recipe, trial.replicate), learn).notes)


def _probe_settings(trial: Trial) -> ProbeSettings:
    task, recipe = trial.task, trial.recipe
    # If leakage helps pick the winner, all probes run, so that no edit wins by fooling the cheap
    # ones. The exception is the tuning of an unedited network on the raw input:
    # it has new features in every trial, and is not tuned on its leakage.
    leakage_decides = any(
        isinstance(metric_of(name), LeakageMetric) for name in task.scoring.judged_on
    )
    is_worth_it = bool(trial.replicate or recipe.suppress or not recipe.has_own_network)
    return ProbeSettings(
        resamples=RESAMPLES if trial.replicate or task.scoring.needs_errors else 0,
        probed_rows=PROBED_ROWS,
        within_class=task.scoring.asks_for("leakage_within_class"),
        all_probes=leakage_decides and is_worth_it,
        information_steps=FULL_INFORMATION_STEPS if task.scoring.asks_for("mi", "target_mi") else 0,
        most_numbers=None if _asks_for_probes(task) else UNASKED_IN_TRIALS,
    )


def _probed(
    trial: Trial,
    predictor: Predictor,
    split: StoredSplit,
    schema: Schema,
    settings: ProbeSettings,
    context: Context,
) -> dict[str, Draws]:
    """Score probes that read `schema`'s concepts from the head's input."""
    is_judged = any(
        isinstance(metric_of(name), ProbedMetric) for name in trial.task.scoring.judged_on
    )
    if not schema.concepts or (trial.task.scoring.is_brief and not is_judged):
        return {}

    def compute() -> Artifact:
        rows, labels = trial.rows(split), trial.labels(split)
        scores = score_leakage(
            lambda at: predictor.head_input(rows[at]),
            labels,
            schema,
            settings,
            context,
            rows.features,
        )
        return Artifact({name: torch.from_numpy(draws) for name, draws in scores.items()})

    arguments = {"concepts": schema.names(), "effort": asdict(settings), "seed": context.seed}
    key = probes_key(trial.task, trial.recipe, trial.replicate, trial.folds, split, arguments)
    stored = trial.store.get_or_compute(key, compute).tensors
    return {name: np.array(draws.numpy()) for name, draws in stored.items()}
