"""The entry point of sweeps that train a new head on a pretrained model's edited features."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from cct.core.console import console
from cct.core.errors import SweepError
from cct.core.parameters import IN_PLACE
from cct.data.dataset import Codebook
from cct.model.files import Files
from cct.records.damage import reading
from cct.records.folder import JOURNAL
from cct.records.journal import MANIFEST
from cct.records.migrations import hashed_as_started, sources_as_started
from cct.records.record import Record
from cct.run.workflow import Manifest, Workflow
from cct.sources.source import Source
from cct.spec.schema import ConceptSpec, Spec
from cct.spec.used_keys import UsedKeys
from cct.storage.storable import pack, unpack
from cct.storage.store import Artifact, Key, Store
from cct.workflows.new_head.evaluator import trial_files
from cct.workflows.new_head.plan import HeadPlan, LastRead
from cct.workflows.new_head.planning.inputs import source_key
from cct.workflows.new_head.planning.problem import Problem, plan_problem
from cct.workflows.new_head.report.report import NewHeadReport
from cct.workflows.new_head.trial.recipe import HeadRecipe, head_recipe
from cct.workflows.new_head.trial.stages import assemble


class NewHead(Workflow):
    description = "with a new head"
    used_keys: ClassVar[UsedKeys] = {
        **dict.fromkeys(Spec.model_fields),
        "concepts": ConceptSpec.model_fields.keys() - {"contrast"},
    }
    recipe = HeadRecipe
    report = NewHeadReport

    def __init__(self, *, is_brief: bool = False) -> None:
        super().__init__(is_brief=is_brief)
        self._read = LastRead()
        self._sources: dict[Key, Source] = {}

    @classmethod
    def takes(cls, space: Mapping[str, Any]) -> bool:
        return IN_PLACE not in space.get("transfer", ())

    def plan(self, spec: Spec, manifest: Manifest | None = None) -> HeadPlan:
        problem = plan_problem(spec, self._read, (manifest or {}).get("sources"))
        # An estimator without a folder keeps no uncertified model, so training would be wasted.
        if self.is_brief and problem.uncertifiable:
            raise SweepError(problem.uncertifiable[0])
        if manifest is None:
            key = source_key(problem)
        else:
            problem, key = _as_started(problem, manifest)
        # Sweeps in a batch share one copy of a pretrained model that they have in common.
        problem = replace(problem, source=self._sources.setdefault(key, problem.source))
        return HeadPlan(spec, problem, key, self._read, is_brief=self.is_brief)

    def release_inputs(self) -> None:
        self._read.forget()

    def stored_files(self, manifest: Manifest, run: Record, store: Store) -> Files | None:
        try:
            source = store.get(Key("source", manifest["source"]))
            parts = {stage: store.get(Key(stage, digest)) for stage, digest in run.stages.items()}
            predictor = assemble(head_recipe(run.final_recipe), parts)
        except LookupError:
            console.print(
                "The stage store does not have this model, so it is trained again from the data."
            )
            return None
        with reading(f"{JOURNAL}/{MANIFEST}.json"):
            Codebook.from_json(manifest["codebook"])
        return trial_files(unpack(source, Source), predictor, run, manifest["codebook"])


def _as_started(problem: Problem, manifest: Manifest) -> tuple[Problem, Key]:
    """Return a resumed sweep's plan and its pretrained model's cache key, as they first were.

    A software upgrade since the sweep started may have changed how data and models are hashed.
    """
    digests = {name: manifest["hashes"].get(f"the {name} split") for name in problem.dataset.splits}
    problem = replace(problem, dataset=hashed_as_started(problem.dataset, digests))
    key = source_key(problem)
    if key.digest == manifest["source"]:
        return problem, key
    packed, versions = pack(problem.source), manifest["started_with"]["versions"]
    for described, tensors in sources_as_started(packed.notes["module"], packed.tensors, versions):
        earlier = replace(problem, source=unpack(Artifact(tensors, {"module": described}), Source))
        earlier_key = source_key(earlier)
        if earlier_key.digest == manifest["source"]:
            return earlier, earlier_key
    return problem, key
