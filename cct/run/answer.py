"""Scoring the chosen models on test, and writing `summary.json`, the winner and its pictures."""

from collections import Counter
from typing import Any

import numpy as np

from cct.core.console import console, progress_bar
from cct.core.labels import MISSING, Value
from cct.core.parameters import INPUT_LAYER
from cct.core.spreadsheets import csv_bytes
from cct.data.association import associations
from cct.data.checks import thin_groups
from cct.methods.cells.quantiser import CellEdit
from cct.metrics.assessment import Assessment
from cct.metrics.predictions import Predictions
from cct.metrics.probes.suite import FINAL_PROBES
from cct.model.export import trial_files
from cct.nn.context import Context
from cct.pipeline.own_rows import on_own_rows
from cct.pipeline.reactions import reactions
from cct.pipeline.stages import Trial, train_model
from cct.pipeline.trial import final_probes
from cct.planning.survey_result import survey_warnings
from cct.records.board import Board
from cct.records.folder import FIGURES, MODEL, REPORT, SUMMARY
from cct.records.journal import Journal
from cct.records.record import STATUSES, Record
from cct.records.results import SUMMARY_FORMAT
from cct.report.edit_pictures import edited_pictures, edited_rows, png_bytes
from cct.run.state import SweepState
from cct.run.troubles import trial_warnings
from cct.search.audit import Audit, TestedModel
from cct.search.candidates import Candidate
from cct.search.tradeoffs import collapsed_within_bounds, conflicts, front, nearest
from cct.search.verdicts import concept_verdict, suppression_rates, unconfirmed
from cct.sources.source import Source
from cct.spec.matrix import describe
from cct.spec.schema import SPLITS
from cct.storage.atomic import json_bytes, safe_name
from cct.storage.storable import unpack
from cct.storage.store import Store
from cct.targets.kinds import Predicted

WINNER_RUN = "winner"
LOTS = 16
"""How many other hashes `cells` is tried with."""


def write_answer(sweep: SweepState, store: Store, context: Context) -> None:
    """Score the chosen models on test. If that was done before, only restore missing files."""
    settings, is_answered = sweep.planned.cell.settings, sweep.is_answered
    lost = sweep.winner_to_restore() if is_answered else None
    which = f", with {describe(settings)}" * bool(settings)
    if lost or not is_answered or sweep.lacks_discoveries:
        sweep.prepare(store, context)
    if lost is not None:
        console.print(f"Restoring the winner's model and pictures{which}")
        _Answer(sweep, store, context).export(lost)
    elif not is_answered:
        console.print(f"Scoring the winner and the baselines on test{which}")
        _Answer(sweep, store, context).write()


class _Answer:
    def __init__(self, sweep: SweepState, store: Store, context: Context) -> None:
        assert sweep.survey is not None
        self.sweep, self.store, self.context = sweep, store, context
        self.problem, self.survey, self.inputs = sweep.problem, sweep.survey, sweep.inputs
        self.leaderboard, self.records = sweep.queue.leaderboard, sweep.queue.records

    def write(self) -> None:
        folder, outputs = self.sweep.folder, self.sweep.outputs
        folder.remove(REPORT)  # It must not outlast the model that it describes.
        test_reads = Journal(folder).count_test_read(len(self.records))
        chosen, tested = self._checked_choice(), {}
        with progress_bar("Scoring", len(chosen)) as advance:
            for name, each in chosen.items():
                tested[name] = self._tested(*each)
                tested[name].test  # noqa: B018 - its intervals are most of the work
                advance(1)
        baselines = {name: each for name, each in tested.items() if name is not None}
        concepts = self.problem.dataset.schema.names()
        audit = Audit(
            self.leaderboard.rule, tested.get(None), baselines, concepts, self._constant()
        )
        summary = self._summary(audit, test_reads)
        # The summary goes first and comes back last, so that it never describes another model.
        folder.remove(SUMMARY)
        outputs.clear(MODEL)
        outputs.clear(FIGURES)
        Board(folder).remove(WINNER_RUN)
        if audit.winner is not None:
            self.export(audit.winner.run)
        folder.write(SUMMARY, json_bytes(summary))

    def _checked_choice(self) -> dict[str | None, tuple[Candidate, Record]]:
        """The chosen models. A winner whose record lacks the figures on its own rows gets them."""
        while True:
            chosen = self.sweep.chosen()
            run = chosen[None][1] if None in chosen else None
            if run is None or run.own_rows or not (figures := on_own_rows(self._trial(run))):
                return chosen
            self.leaderboard.add_own_rows(run, figures)

    def _constant(self) -> tuple[Value, Assessment] | None:
        """What a model that ignores its input would predict, and how that scores on test."""
        dataset, schema = self.problem.dataset, self.problem.dataset.schema
        if schema.task == "none":
            return None
        known = np.concatenate([s.labels.target for n, s in dataset.splits.items() if n != "test"])
        code = int(np.bincount(known[known != MISSING]).argmax())
        is_number, labels = schema.task == "regression", dataset.splits["test"].labels
        predicted = np.full(len(labels), schema.mean if is_number else code)
        predictions = Predictions(
            predicted, {}, labels, schema, FINAL_PROBES.resamples, self.inputs.task.judged_on
        )
        shown = schema.origin + schema.mean if is_number else schema.classes[code]
        return shown, Assessment(predictions)

    def _summary(self, audit: Audit, test_reads: int) -> dict[str, Any]:
        leaderboard, dataset = self.leaderboard, self.problem.dataset
        rule, winner = leaderboard.rule, audit.winner.candidate if audit.winner else None
        searched = Counter(record.status for record in self.records if record.job.phase == "search")
        better, concepts = audit.better_baselines(), self._concepts(leaderboard.best_plain().value)
        return {
            "format": SUMMARY_FORMAT,
            "trials": {status: searched[status] for status in STATUSES},
            "records": len(self.records),
            "feasible": winner is not None,
            "test_reads": test_reads,
            "target": {
                "name": dataset.codebook.layout.target or None,
                "task": (schema := dataset.schema).task,
                "positive": None if schema.positive is None else schema.classes[schema.positive],
            },
            "objectives": self.problem.spec.objectives,
            "constraints": {name: bound.model_dump() for name, bound in rule.constraints.items()},
            "winner": audit.winner and self._describe(audit.winner, None),
            "baselines": {
                name: {**self._describe(each, name), "difference": audit.differences[name]}
                for name, each in audit.baselines.items()
            },
            "constant": audit.describe_constant(),
            "better_baselines": better,
            "concepts": concepts,
            "front": front(leaderboard),
            "collapsed": [] if winner else collapsed_within_bounds(leaderboard),
            "conflicts": [] if winner else conflicts(leaderboard),
            "nearest": [] if winner else nearest(leaderboard),
            "groups": {
                name: thin_groups(dataset.splits[name].labels, dataset.schema)
                for name in ("validation", "test")
            },
            "data_warnings": self.problem.warnings,
            "warnings": [
                *audit.warnings(),
                *unconfirmed(winner, concepts),
                *(each["reason"] for each in better),
                *survey_warnings(self.survey, dataset.schema),
                *trial_warnings(self.records),
                *self.problem.warnings,
            ],
        }

    def _concepts(self, centre: Candidate | None) -> dict[str, dict[str, Any]]:
        leaderboard, metric = self.leaderboard, self.leaderboard.rule.objectives[0]
        flips = leaderboard.flips(centre).value if centre else {}
        ties = associations(self.problem.dataset, SPLITS)
        described, codebook = {}, self.problem.dataset.codebook
        for concept in self.problem.dataset.schema.concepts:
            name, screened = concept.name, dict(self.survey.concepts[concept.name])
            readable_at, twins = screened.pop("readable_at"), screened.pop("entangled_with")
            described[name] = {
                **concept_verdict(concept, centre, flips, metric, leaderboard.space, twins),
                "role": concept.role,
                "is_input": not codebook.input_columns.keys().isdisjoint(
                    codebook.concepts[name].columns
                ),
                "model_labelled": name in self.survey.discovered,
                **suppression_rates(name, leaderboard.tuned(None), metric),
                "readable_at": readable_at,
                "association": ties[name],
                "entangled_with": twins,
                "screen": screened,
            }
        return described

    def _trial(self, run: Record) -> Trial:
        return Trial(
            self.inputs.task, run.final_recipe, run.job.replicate, self.store, self.context
        ).final()

    def _tested(self, candidate: Candidate, run: Record) -> TestedModel:
        trial, test, dataset = self._trial(run), self.inputs.test, self.problem.dataset
        predictor, labels = train_model(trial), dataset.splits["test"].labels
        outputs = predictor.decide(predictor.logits(trial.rows(test)), labels.concepts)
        probed = final_probes(trial, predictor, test)
        probed |= reactions(trial, outputs, test, FINAL_PROBES.resamples)

        def predict() -> Predicted:
            return predictor.predicted(trial.rows(test), labels.concepts, trial.task.target)

        predicted, by_lot = trial.task.target.decide(outputs), np.zeros(len(labels), bool)
        lotteries = [each for each in predictor.modules() if isinstance(each, CellEdit)]
        with self.context.seeded():
            for lottery in lotteries * LOTS:
                lottery.redraw()
                by_lot |= predict() != predicted
        predictions = Predictions(
            predicted, probed, labels, dataset.schema, FINAL_PROBES.resamples, trial.task.judged_on
        )
        return TestedModel(candidate, run, Assessment(predictions), float(by_lot.mean()))

    def _describe(self, model: TestedModel, baseline: str | None) -> dict[str, Any]:
        run, candidate = model.run, model.candidate
        scored = [n for n in run.metrics if all(n in other.metrics for other in candidate.runs)]
        return {
            "trial_id": run.job.trial_id,
            "params": run.params(run.final_recipe),
            "calibration": run.calibration and run.calibration.steps,
            "suppress": list(candidate.suppress),
            "tuning_trials": sum(
                r.job.baseline == baseline and not r.job.replicate for r in self.records
            ),
            "validation": {name: candidate.value(name) for name in scored},
            "own_rows": run.own_rows,
            "test": model.test,
            "group_accuracy": model.assessment.group_accuracy(),
            "by_value": model.assessment.by_value(),
            "by_lot": model.by_lot,
            "probes": model.assessment.probes(),
        }

    def export(self, run: Record) -> None:
        """Write the winner's model and pictures. No test row is read."""
        source, outputs = unpack(self.store.get(self.inputs.source), Source), self.sweep.outputs
        predictor, dataset = train_model(self._trial(run)).cpu(), self.problem.dataset
        for name, content in trial_files(
            source, predictor, run, dataset.codebook.to_json()
        ).items():
            outputs.write(f"{MODEL}/{name}", content)
        edit, recipe = predictor.edit, run.final_recipe
        layers = self.store.get(self.inputs.task.validation.features).tensors
        labels = dataset.splits["validation"].labels
        if pictures := edited_pictures(source, edit, recipe, layers, labels, dataset.schema):
            Board(self.sweep.folder).add_pictures(WINNER_RUN, pictures)
        for name, picture in pictures.items():
            outputs.write(f"{FIGURES}/{safe_name(name.replace(' ', '_'))}.png", png_bytes(picture))
        if (rows := edited_rows(source, edit, recipe, layers[INPUT_LAYER])) is not None:
            outputs.write(
                f"{FIGURES}/null-samples.csv", csv_bytes(rows.reset_index(allow_duplicates=True))
            )
