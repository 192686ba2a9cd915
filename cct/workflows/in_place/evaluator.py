"""Scores edited models on the test split, says whether to suppress each concept, and exports."""

from dataclasses import asdict
from functools import cached_property
from typing import Any

from cct.metrics.assessment import Assessment
from cct.metrics.comparison import ComparedConcept
from cct.model.edited import EditedModel
from cct.model.files import Files, model_files
from cct.nn.context import Context
from cct.records.outputs import Outputs
from cct.records.record import Record
from cct.run.workflow import Evaluator, Findings, ShowPictures
from cct.search.audit import Audit, TestedModel
from cct.search.candidates import Candidate
from cct.search.selection import Selection
from cct.search.winner import WinnerRule
from cct.sources.backbone import Tensors
from cct.storage.store import Artifact, Key, Store
from cct.workflows.in_place.examples import Examples
from cct.workflows.in_place.planning.inputs import store_inputs, stored_batches
from cct.workflows.in_place.planning.problem import EditProblem
from cct.workflows.in_place.selection import LEAST_GAIN, ORIGINAL
from cct.workflows.in_place.trial.runner import WeightRunner, scored_batches
from cct.workflows.in_place.trial.weights import edited_weights
from cct.workflows.in_place.trial.workspace import Workspace, release_workspace, workspace_for
from cct.workflows.in_place.word_effects import word_effects

TEST_RESAMPLES = 1000
"""A 95% interval's ends rest on the outer 2.5% of bootstrap resamples, so it needs this many."""
NO_REACTION = 0.01
"""A concept has no effect if the log-odds of its variants have a standard deviation below this.

Such a change moves no probability by more than a quarter of a percentage point.
"""


def _verdict(
    concept: ComparedConcept, winner: TestedModel | None, original: TestedModel | None, unit: float
) -> tuple[str, str]:
    """Return `suppress`, `keep`, `no_effect` or `unsure` for a concept, and the reason."""
    name, role = concept.name, concept.role
    if role == "keep":
        return "keep", "The spec gives it this role."
    if original and original.candidate.value(f"spread/{name}") < NO_REACTION * unit:
        return "no_effect", "The original hardly reacts to it."
    if winner is None or name not in winner.candidate.suppress:
        return "unsure" if role == "suppress" else "keep", "No edit of it pays within the bounds."
    left = winner.candidate.value(f"sensitivity/{name}")
    verdict = "suppress" if left <= 1 - LEAST_GAIN else "unsure"
    return verdict, f"On validation, the edit leaves {left:.0%} of the reaction."


def _sites(rule: WinnerRule, records: list[Record]) -> list[dict[str, Any]]:
    """Describe the best trial for each method and set of edited layers.

    If no such trial meets the constraints, the one that comes nearest is described.
    """
    trials = [Candidate((each,)) for each in records if each.job.baseline is None and each.metrics]
    best: dict[tuple[str, str], Candidate] = {}
    for trial in sorted(trials, key=rule.distance):
        best.setdefault((trial.recipe.layer, trial.recipe.params["method"]), trial)
    return [
        {
            "layer": layer,
            "method": method,
            "trial_id": trial.runs[0].job.trial_id,
            "status": trial.runs[0].status,
            "broken": rule.broken(trial),
            **{name: trial.value(name) for name in ("sensitivity", "drift")},
        }
        for (layer, method), trial in best.items()
    ]


class WeightEvaluator(Evaluator):
    runner: WeightRunner

    def __init__(self, problem: EditProblem, store: Store, context: Context) -> None:
        self._problem, self._store, self._context = problem, store, context
        self._task, spec = store_inputs(problem, store, context.device), problem.spec
        self.runner = WeightRunner(
            self._task,
            tuple(dict.fromkeys([*(spec.objectives or ()), *spec.constraints])),
            drift_bound=spec.constraints["drift"].max or 0,
            compares_in_pairs=len(spec.objectives or ()) > 1,
        )

    @property
    def _space(self) -> Workspace:
        return workspace_for(self._task, self._store, self._context.device)

    @cached_property
    def _test(self) -> tuple[Key, ...]:
        return stored_batches(self._problem, "test", self._store, self._context.device)

    def close(self) -> None:
        release_workspace()

    def assess(self, run: Record) -> Assessment:
        *_, scores = scored_batches(self._space, run.job.recipe, self._test, self._context)
        return Assessment(scores.comparison(TEST_RESAMPLES))

    def findings(self, audit: Audit, selection: Selection, records: list[Record]) -> Findings:
        winner, original = audit.winner, audit.baselines.get(ORIGINAL)
        concepts = {}
        for name, concept in self._problem.schema.concepts.items():
            verdict, reason = _verdict(concept, winner, original, self._space.output.unit)
            concepts[name] = {"verdict": verdict, "reason": reason, "role": concept.role}
        for listed in self._problem.concepts.word_lists:
            for name in listed.values:
                concepts[name]["measured_on"] = "texts" if listed.is_natural else "templates"
        sections = {
            "in_place": True,
            "rows": {part: len(split) for part, split in self._problem.rows.splits.items()},
            "sites": _sites(selection.rule, records),
            "examples": [],
            "words": [],
            "output": self._problem.network.output.served_name,
            "caveat": self._problem.network.output.caveat,
        }
        return Findings(concepts=concepts, sections=sections)

    def _weights(self, run: Record) -> Tensors:
        return edited_weights(self._space, run.job.recipe, self._context)[0]

    def model_files(self, run: Record) -> Files:
        problem, network = self._problem, self._space.network
        changed = {f"model.{name}": each for name, each in self._weights(run).items()}
        state = network.packed().tensors | changed
        tensors = {f"network.{name}": each.cpu().contiguous() for name, each in state.items()}
        inputs = problem.rows.splits["train"].inputs
        row_shape = list(inputs.shape[1:]) if problem.spec.data.kind == "features" else None
        pixel_range = getattr(problem.encoder, "pixel_range", None)
        model = EditedModel(network, asdict(problem.rows.layout), row_shape, pixel_range)
        return model_files(Artifact(tensors, {"module": model.describe()}), run.provenance())

    def illustrate(self, run: Record, outputs: Outputs, show: ShowPictures) -> dict[str, Any]:
        examples, drafts = Examples(), self._problem.drafts["test"]
        weights = self._weights(run)
        examples.collect(self._space, weights, self._test, drafts)
        for name, content in examples.pictures.items():
            outputs.write(name, content)
        words = word_effects(self._problem, self._space.network, weights) if weights else []
        return {"examples": examples.described, "words": words}
