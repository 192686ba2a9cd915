"""The answer: the one reading of test, `summary.json`, the exported winner and its pictures."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from cct.analysis.audit import Audit, Tested
from cct.analysis.candidates import Candidate
from cct.analysis.pictures import edited_pictures, edited_rows
from cct.analysis.standing import Standing
from cct.analysis.tradeoffs import conflicts, front, nearest
from cct.analysis.verdicts import concept_verdict, suppression_rates, unconfirmed
from cct.atomic import replacing, safe_name, write_json, write_text
from cct.config import INPUT_LAYER
from cct.context import Context
from cct.data.association import associations
from cct.data.checks import thin_groups
from cct.evaluation import assess, probe_trial
from cct.exporting import write_model
from cct.planning.problem import Problem
from cct.planning.staging import Staged
from cct.planning.surveying import Survey, survey_warnings
from cct.records.board import Board
from cct.records.folder import FIGURES, MODEL, SUMMARY, TENSORBOARD, Folder
from cct.records.journal import Journal
from cct.records.record import STATUSES, Record
from cct.results import SUMMARY_FORMAT
from cct.saving.storable import Storable, unpack
from cct.sources.source import Source
from cct.spec.schema import SPLITS
from cct.stages.models import Stages
from cct.store import Store

WINNER_RUN = "winner"


@dataclass(frozen=True)
class Answering:
    problem: Problem
    survey: Survey
    staged: Staged
    standing: Standing
    records: list[Record]
    store: Store
    context: Context

    def write(self, folder: Folder) -> None:
        test_reads = Journal(folder).count_test_read(len(self.records))
        chosen = self.standing.chosen(self.problem.spec.search.baselines or ())
        tested = {name: self._tested(*each) for name, each in chosen.items()}
        baselines = {name: each for name, each in tested.items() if name is not None}
        audit = Audit(
            self.standing.rule, tested.get(None), baselines, self.problem.dataset.schema.names()
        )
        summary = self._summary(audit, test_reads)
        # The summary goes first and comes back last, so that it never describes another model.
        folder.remove(SUMMARY)
        folder.remove(MODEL)
        folder.remove(FIGURES)
        folder.remove(f"{TENSORBOARD}/{WINNER_RUN}")
        if audit.winner is not None:
            self._export(audit.winner.run, folder)
        write_json(folder.path / SUMMARY, summary)
        folder.publish(folder.path / SUMMARY)

    def _summary(self, audit: Audit, test_reads: int) -> dict[str, Any]:
        standing, dataset = self.standing, self.problem.dataset
        rule, winner = standing.rule, audit.winner.candidate if audit.winner else None
        searched = Counter(record.status for record in self.records if record.job.phase == "search")
        better, concepts = audit.better_baselines(), self._concepts(winner)
        return {
            "format": SUMMARY_FORMAT,
            "trials": {status: searched[status] for status in STATUSES},
            "records": len(self.records),
            "feasible": winner is not None,
            "test_reads": test_reads,
            "objectives": self.problem.spec.objectives,
            "constraints": {name: bound.model_dump() for name, bound in rule.constraints.items()},
            "winner": audit.winner and self._describe(audit.winner, None),
            "baselines": {
                name: {**self._describe(each, name), "difference": audit.differences[name]}
                for name, each in audit.baselines.items()
            },
            "better_baselines": better,
            "concepts": concepts,
            "front": front(standing),
            "conflicts": [] if winner else conflicts(standing),
            "nearest": [] if winner else nearest(standing),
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
                *self._troubles(),
                *self.problem.warnings,
            ],
        }

    def _concepts(self, winner: Candidate | None) -> dict[str, dict[str, Any]]:
        standing, metric = self.standing, self.standing.rule.objectives[0]
        flips, ties = (
            standing.flips(winner) if winner else {},
            associations(self.problem.dataset, SPLITS),
        )
        described = {}
        for concept in self.problem.dataset.schema.concepts:
            name, screened = concept.name, dict(self.survey.concepts[concept.name])
            readable_at, twins = screened.pop("readable_at"), screened.pop("entangled_with")
            described[name] = {
                **concept_verdict(concept, winner, flips, metric, standing.space, twins),
                "role": concept.role,
                "model_labelled": name in self.survey.discovered,
                **suppression_rates(name, standing.tuned(None), metric),
                "readable_at": readable_at,
                "association": ties[name],
                "entangled_with": twins,
                "screen": screened,
            }
        return described

    def _stages(self, run: Record) -> Stages:
        return Stages(
            self.staged.task, run.final_config, run.job.replicate, self.store, self.context
        )

    def _tested(self, candidate: Candidate, run: Record) -> Tested:
        stages, features = self._stages(run), self.staged.test.features
        labels, schema = self.problem.dataset.splits["test"].labels, self.problem.dataset.schema
        probed = probe_trial(stages, features, labels, self.staged.test.labels)
        return Tested(
            candidate, run, assess(stages.predicted(features, labels), probed, labels, schema)
        )

    def _describe(self, model: Tested, baseline: str | None) -> dict[str, Any]:
        run, candidate = model.run, model.candidate
        scored = [n for n in run.metrics if all(n in other.metrics for other in candidate.runs)]
        return {
            "trial_id": run.job.trial_id,
            "params": run.params(run.final_config),
            "calibration": run.calibration and run.calibration.steps,
            "suppress": list(candidate.suppress),
            "tuning_trials": sum(
                r.job.baseline == baseline and not r.job.replicate for r in self.records
            ),
            "validation": {name: candidate.value(name) for name in scored},
            "test": model.test,
            "group_accuracy": model.assessment.group_accuracy(),
            "probes": model.assessment.probes(),
        }

    def _export(self, run: Record, folder: Folder) -> None:
        source = unpack(self.store.get(self.staged.source), Source)
        predictor = self._stages(run).predictor.cpu()
        write_model(
            source, predictor, run, self.problem.dataset.codebook.to_json(), folder.path / MODEL
        )
        folder.publish(folder.path / MODEL)
        self._illustrate(source, predictor.edit, run, folder)

    def _illustrate(self, source: Source, edit: Storable, run: Record, folder: Folder) -> None:
        dataset, config, figures = self.problem.dataset, run.final_config, folder.path / FIGURES
        layers = self.store.get(self.staged.task.validation.features).tensors
        labels = dataset.splits["validation"].labels
        if pictures := edited_pictures(source, edit, config, layers, labels, dataset.schema):
            Board(folder).add_pictures(WINNER_RUN, pictures)
        for name, picture in pictures.items():
            with replacing(figures / f"{safe_name(name.replace(' ', '_'))}.png") as scratch:
                picture.save(scratch, "PNG")
        if (rows := edited_rows(source, edit, config, layers[INPUT_LAYER])) is not None:
            write_text(figures / "null-samples.csv", rows.to_csv())
        if figures.exists():
            folder.publish(figures)

    def _troubles(self) -> list[str]:
        warnings = []
        if failed := [record for record in self.records if record.status == "failed"]:
            warnings.append(
                f"{len(failed)} trials failed. The first was {failed[0].job.trial_id}: "
                f"{failed[0].error}"
            )
        if nodes := {str(r.node) for r in self.records if r.gpu_share and r.device == "cpu"}:
            warnings.append(
                f"Trials were given a GPU on {', '.join(sorted(nodes))}, but torch found none and "
                "used the CPU. Check the driver and torch's build there."
            )
        return warnings
