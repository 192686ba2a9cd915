"""The answer: the one reading of test, `summary.json`, the exported winner and its pictures."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from cct.analysis.candidates import Candidate
from cct.analysis.pictures import edited_pictures, edited_rows
from cct.analysis.standing import Standing
from cct.analysis.verdicts import concept_verdicts
from cct.atomic import replacing, safe_name, write_json, write_text
from cct.config import INPUT_LAYER
from cct.context import Context
from cct.data.checks import thin_groups
from cct.evaluation import score_trial
from cct.exporting import write_model
from cct.planning.problem import Problem
from cct.planning.staging import Staged, labels_key
from cct.records.board import Board
from cct.records.folder import FIGURES, MODEL, SUMMARY, TENSORBOARD, Folder
from cct.records.journal import Journal
from cct.records.record import STATUSES, Record
from cct.results import SUMMARY_FORMAT
from cct.saving.storable import Storable, unpack
from cct.sources.source import Source
from cct.stages import Stages
from cct.store import Store

NEAREST = 3
WINNER_RUN = "winner"


@dataclass(frozen=True)
class Answering:
    problem: Problem
    staged: Staged
    standing: Standing
    records: list[Record]
    store: Store
    context: Context

    def write(self, folder: Folder) -> None:
        standing, schema = self.standing, self.problem.dataset.schema
        winner = standing.winner()
        test_reads = Journal(folder).count_test_read(len(self.records))
        searched = Counter(record.status for record in self.records if record.job.phase == "search")
        baselines = {
            name: standing.best_baseline(name) for name in self.problem.spec.search.baselines
        }
        described = None if winner is None else self._describe(winner, None)
        summary = {
            "format": SUMMARY_FORMAT,
            "trials": {status: searched[status] for status in STATUSES},
            "records": len(self.records),
            "feasible": winner is not None,
            "test_reads": test_reads,
            "objectives": self.problem.spec.objectives,
            "constraints": {
                name: bound.model_dump() for name, bound in standing.rule.constraints.items()
            },
            "winner": described,
            "baselines": {
                name: self._describe(best, name) for name, best in baselines.items() if best
            },
            "concepts": concept_verdicts(
                schema,
                winner,
                standing.flips(winner) if winner else {},
                standing.rule.objectives[0],
            ),
            "nearest": [] if winner else self._nearest(),
            "groups": {
                name: thin_groups(self.problem.dataset.splits[name].labels, schema)
                for name in ("validation", "test")
            },
            "data_warnings": self.problem.warnings,
            "warnings": [
                *self._still_there(winner, described),
                *self._troubles(),
                *self.problem.warnings,
            ],
        }
        # The summary goes first and comes back last, so that it never describes another model.
        folder.remove(SUMMARY)
        folder.remove(MODEL)
        folder.remove(FIGURES)
        folder.remove(f"{TENSORBOARD}/{WINNER_RUN}")
        if winner is not None:
            self._export(standing.representative_run(winner), folder)
        write_json(folder.path / SUMMARY, summary)
        folder.publish(folder.path / SUMMARY)

    def _stages(self, run: Record) -> Stages:
        return Stages(
            self.staged.task, run.final_config, run.job.replicate, self.store, self.context
        )

    def _describe(self, candidate: Candidate, baseline: str | None) -> dict[str, Any]:
        run = self.standing.representative_run(candidate, baseline)
        test = self.problem.dataset.splits["test"].labels
        scored = [
            name for name in run.metrics if all(name in other.metrics for other in candidate.runs)
        ]
        return {
            "trial_id": run.job.trial_id,
            "params": run.params(run.final_config),
            "calibration": run.calibration and run.calibration.steps,
            "suppress": list(candidate.suppress),
            "tuning_trials": sum(
                r.job.baseline == baseline and not r.job.replicate for r in self.records
            ),
            "validation": {name: candidate.value(name) for name in scored},
            "test": score_trial(
                self._stages(run), self.staged.test_features, test, labels_key(test)
            ),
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

    def _nearest(self) -> list[dict[str, Any]]:
        """What came closest to the constraints: the finalists if there were any, or else trials."""
        rule = self.standing.rule
        candidates = [
            c
            for c in self.standing.finalists(None) or self.standing.tuned(None)
            if not c.collapsed and not rule.is_feasible(c)
        ]
        candidates.sort(key=lambda c: sum(max(0.0, excess) for excess in rule.excesses(c).values()))
        return [
            {
                "trial_id": candidate.runs[0].job.trial_id,
                "broken": [name for name, excess in rule.excesses(candidate).items() if excess > 0],
                "validation": {
                    name: candidate.value(name) for name in (*rule.objectives, *rule.constraints)
                },
            }
            for candidate in candidates[:NEAREST]
        ]

    def _still_there(self, winner: Candidate | None, described: dict[str, Any] | None) -> list[str]:
        if winner is None or described is None:
            return []
        rule, warnings = self.standing.rule, []
        for name, most in rule.max_leakage.items():
            on_test = described["test"].get(f"leakage/{name}", {}).get("mean", 0)
            if name in rule.still_there(winner):
                warnings.append(
                    f"'{name}' is still there: no finalist brought its leakage down to {most:g}. "
                    "The winner is the best compromise found, and leaves "
                    f"{winner.value(f'leakage/{name}'):.2f} on validation."
                )
            elif on_test > most:
                warnings.append(
                    f"'{name}' may still be there: on test its leakage is {on_test:.2f}, above "
                    f"{most:g}."
                )
        for name, bound in rule.constraints.items():
            if (
                name in described["test"]
                and bound.excess(on_test := described["test"][name]["mean"]) > 0
            ):
                warnings.append(
                    f"The constraint on {name} held on validation, but on test it is {on_test:.3f}."
                )
        return warnings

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
