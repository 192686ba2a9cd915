"""Scoring models with a new head on test, giving each concept its verdict, and exporting."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from cct.core.labels import Value
from cct.core.parameters import INPUT_LAYER
from cct.core.spreadsheets import csv_bytes
from cct.data.association import associations
from cct.data.checks import thin_groups
from cct.heads.predictor import Predictor
from cct.methods.cells.quantiser import CellEdit
from cct.metrics import metric_of
from cct.metrics.assessment import Assessment
from cct.metrics.bootstrap import Draws
from cct.metrics.breakdowns import below_chance, by_value, group_accuracy, probe_scores
from cct.metrics.certificate import certificate, certificate_sentence, rows_needed
from cct.metrics.predictions import Predictions
from cct.metrics.probes.suite import FINAL_PROBES
from cct.metrics.row_values import RowValues
from cct.metrics.variant_groups import Reaction
from cct.model.exported import Model
from cct.model.files import Files, model_files
from cct.model.tensor_module import layers_read_by
from cct.nn.context import Context, threads
from cct.records.folder import FIGURES
from cct.records.outputs import Outputs
from cct.records.record import Job, Record
from cct.run.workflow import Certification, Evaluator, Findings, ShowPictures
from cct.search.audit import Audit, TestedModel
from cct.search.selection import Selection
from cct.sources.cutting import cut_after
from cct.sources.source import Source
from cct.spec.schema import SPLITS
from cct.storage.atomic import safe_name
from cct.storage.storable import pack, unpack
from cct.storage.store import Store
from cct.targets.kinds import Predicted
from cct.workflows.new_head.planning.inputs import StoredInputs
from cct.workflows.new_head.planning.problem import Problem
from cct.workflows.new_head.planning.survey_result import Survey, survey_warnings
from cct.workflows.new_head.report.edit_pictures import edited_pictures, edited_rows, png_bytes
from cct.workflows.new_head.search.cautions import cautions, no_better_than_a_constant
from cct.workflows.new_head.search.selection import HeadSelection
from cct.workflows.new_head.search.verdicts import concept_verdict, suppression_rates, unconfirmed
from cct.workflows.new_head.target_kinds import target_kind
from cct.workflows.new_head.trial.base import Trial
from cct.workflows.new_head.trial.own_rows import on_own_rows
from cct.workflows.new_head.trial.reactions import reaction_of
from cct.workflows.new_head.trial.recipe import head_recipe
from cct.workflows.new_head.trial.runner import HeadRunner
from cct.workflows.new_head.trial.stages import train_model
from cct.workflows.new_head.trial.trial import final_probes

REDRAWN_LOTS = 16
"""The method `cells` clusters rows, and breaks ties by a random hash of their features.

Resampling the hash this many times finds nearly all predictions that depend on it.
"""


def trial_files(
    source: Source, predictor: Predictor, run: Record, codebook: dict[str, Any]
) -> dict[str, bytes]:
    """Return the files of a trial's exported model, by name."""
    recipe = head_recipe(run.final_recipe)
    source = cut_after(source, layers_read_by(predictor, recipe.source_layer))
    model = Model(source, predictor, recipe.source_layer, codebook)
    return model_files(pack(model), run.provenance())


class HeadEvaluator(Evaluator):
    runner: HeadRunner

    def __init__(
        self, problem: Problem, survey: Survey, inputs: StoredInputs, store: Store, context: Context
    ) -> None:
        self.runner = HeadRunner(inputs.task)
        self.problem, self.survey, self.inputs = problem, survey, inputs
        self.store, self.context = store, context

    @contextmanager
    def _trial(self, run: Record) -> Iterator[Trial]:
        """Yield the trial of a run's final model, with as many CPU threads as a worker had."""
        job = replace(run.job, recipe=run.final_recipe)
        with threads(self.problem.spec.resources.cpu):
            yield self.runner.trial(job, self.store, self.context).final()

    def work_ahead(self, runs: Sequence[Record]) -> list[tuple[Job, Any]]:
        distinct = {head_recipe(run.final_recipe).features(): run for run in runs}.values()
        return [(replace(run.job, recipe=run.final_recipe), self.inputs.test) for run in distinct]

    def on_own_rows(self, run: Record) -> dict[str, float]:
        with self._trial(run) as trial:
            return on_own_rows(trial)

    def _on_test(
        self,
        predicted: Predicted,
        probed: dict[str, Draws],
        reaction: Reaction | None = None,
        probabilities: Draws | None = None,
    ) -> Predictions:
        dataset, resamples = self.problem.dataset, FINAL_PROBES.resamples
        labels, judged_on = dataset.splits["test"].labels, self.runner.judged_on
        return Predictions(
            predicted, probed, labels, dataset.schema, resamples, judged_on, reaction, probabilities
        )

    def assess(self, run: Record) -> Assessment:
        test, labels = self.inputs.test, self.problem.dataset.splits["test"].labels
        with self._trial(run) as trial:
            predictor, rows, target = train_model(trial), trial.rows(test), trial.task.target
            outputs = predictor.decide(predictor.logits(rows), labels.concepts)
            probed, reaction = (
                final_probes(trial, predictor, test),
                reaction_of(trial, outputs, test),
            )
            predicted, by_lot = target.decide(outputs), np.zeros(len(labels), bool)
            lotteries = [each for each in predictor.modules() if isinstance(each, CellEdit)]
            with self.context.seeded():
                for lottery in lotteries * REDRAWN_LOTS:
                    lottery.redraw()
                    by_lot |= predictor.predicted(rows, labels.concepts, target) != predicted
        predictions = self._on_test(predicted, probed, reaction, target.probabilities(outputs))
        details = {
            "calibration": run.calibration and run.calibration.steps,
            "group_accuracy": group_accuracy(predictions),
            "by_value": by_value(predictions),
            "by_lot": float(by_lot.mean()),
            "probes": probe_scores(predictions),
        }
        return Assessment(predictions, details)

    def certify(self, winner: TestedModel, attempt: int) -> Certification:
        observed, constraints = winner.assessment.observed, self.problem.spec.constraints
        assert isinstance(observed, Predictions)
        found = certificate(observed, constraints, attempt)
        if not (found and any(constraints[name].confidence for name in found["unproven"])):
            return Certification(found)
        all_rows = sum(len(split.labels) for split in self.problem.dataset.splits.values())
        needs = rows_needed(observed, constraints, len(observed.labels))
        lacks = [each.sentence(all_rows) for each in needs if each.name in found["unproven"]]
        advice = "Give more rows, merge a concept's rare values, or loosen the bound."
        return Certification(found, " ".join([certificate_sentence(found), *lacks, advice]))

    def _constant(self) -> tuple[Value, Assessment] | None:
        """Return what a model that ignores its input would predict, and its scores on test."""
        dataset, schema = self.problem.dataset, self.problem.dataset.schema
        known = np.concatenate([s.labels.target for n, s in dataset.splits.items() if n != "test"])
        if (constant := target_kind(schema).constant(schema, known)) is None:
            return None
        predicted = np.full(len(dataset.splits["test"].labels), constant.predicted)
        return constant.shown, Assessment(self._on_test(predicted, {}))

    def findings(self, audit: Audit, selection: Selection, records: list[Record]) -> Findings:
        assert isinstance(selection, HeadSelection)
        dataset, schema, winner = self.problem.dataset, self.problem.dataset.schema, audit.winner
        concepts, constant, warnings = self._concepts(selection), self._constant(), list[str]()
        if winner is not None:
            assert isinstance(winner.assessment.observed, Predictions)
            if constant is not None:
                warnings += no_better_than_a_constant(audit, winner, *constant)
            warnings += cautions(audit, winner, schema)
            warnings += [
                f"The {probe} probe reads '{concept}' far worse than chance. That is a trace of "
                "the concept, not its absence: the edit may have been fitted on related rows."
                for concept, probe in below_chance(winner.assessment.observed)
            ]
            warnings += unconfirmed(winner.candidate, concepts)
        sections: dict[str, Any] = {
            "target": {
                "name": dataset.codebook.layout.target or None,
                "task": schema.task,
                "positive": None if schema.positive is None else schema.classes[schema.positive],
            },
            "inputs": list(dataset.codebook.input_columns or dataset.codebook.layout.inputs),
            "constant": None,
            "shortcut": None,
            "sources": self.problem.source_scores,
            "groups": {
                name: thin_groups(dataset.splits[name].labels, schema)
                for name in ("validation", "test")
            },
        }
        if constant is not None:
            prediction, figures = constant[0], constant[1].intervals()
            test = {n: each for n, each in figures.items() if not metric_of(n).needs_variants}
            sections["constant"] = {"prediction": prediction, "test": test}
        if self.survey.shortcut:
            sections["shortcut"] = self.survey.shortcut | {
                "breaking": self._on_breaking_rows(audit)
            }
        warnings += survey_warnings(self.survey, schema)
        return Findings(concepts=concepts, warnings=warnings, sections=sections)

    def _on_breaking_rows(self, audit: Audit) -> dict[str, Any] | None:
        """Score the winner and the plain model on the test rows that break a shared shortcut."""
        labels, name = self.problem.dataset.splits["test"].labels, self.survey.shared_concept
        if name is None or not (breaks := labels.concepts[name] != labels.target).any():
            return None
        found: dict[str, Any] = {"rows": int(breaks.sum())}
        for key, model in (("winner", audit.winner), ("no_edit", audit.baselines.get("no_edit"))):
            if model and isinstance(observed := model.assessment.observed, Predictions):
                right = np.where(breaks, observed.right, np.nan)
                share = RowValues(right, labels.units, observed.resampler)
                found[key] = share.as_share().bounds().around(share.mean()[0])
        return found

    def _concepts(self, selection: HeadSelection) -> dict[str, dict[str, Any]]:
        centre, metric = selection.best_plain().value, selection.rule.objectives[0]
        flips = selection.flips.around(centre).value if centre else {}
        ties = associations(self.problem.dataset, SPLITS)
        described, codebook = {}, self.problem.dataset.codebook
        for concept in self.problem.dataset.schema.concepts:
            name, screened = concept.name, dict(self.survey.concepts[concept.name])
            readable_at, twins = screened.pop("readable_at"), screened.pop("entangled_with")
            described[name] = {
                **concept_verdict(concept, centre, flips, metric, selection.space, twins),
                "role": concept.role,
                "is_input": not codebook.input_columns.keys().isdisjoint(
                    codebook.concepts[name].columns
                ),
                "model_labelled": name in self.survey.discovered,
                "description": self.survey.discovered.get(name, {}).get("description"),
                **suppression_rates(name, selection.board.tuned(None), metric),
                "readable_at": readable_at,
                "association": ties[name],
                "entangled_with": twins,
                "screen": screened,
            }
        return described

    def _trained(self, run: Record) -> tuple[Source, Predictor]:
        with self._trial(run) as trial:
            return unpack(self.store.get(self.inputs.source), Source), train_model(trial).cpu()

    def model_files(self, run: Record) -> Files:
        return trial_files(*self._trained(run), run, self.problem.dataset.codebook.to_json())

    def illustrate(self, run: Record, outputs: Outputs, show: ShowPictures) -> dict[str, Any]:
        source, predictor = self._trained(run)
        edit, recipe, dataset = predictor.edit, head_recipe(run.final_recipe), self.problem.dataset
        layers = self.store.get(self.inputs.task.splits.validation.features).tensors
        labels = dataset.splits["validation"].labels
        pictures = edited_pictures(source, edit, recipe, layers, labels, dataset.schema)
        if pictures:
            show(pictures)
        for name, picture in pictures.items():
            outputs.write(f"{FIGURES}/{safe_name(name.replace(' ', '_'))}.png", png_bytes(picture))
        if (rows := edited_rows(source, edit, recipe, layers[INPUT_LAYER])) is not None:
            table = csv_bytes(rows.reset_index(allow_duplicates=True))
            outputs.write(f"{FIGURES}/null-samples.csv", table)
        return {}
