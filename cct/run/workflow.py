"""The interfaces that each workflow in `cct.workflows` implements for the sweep driver."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from PIL import Image
from rich.console import Console

from cct.executors.executor import Executor
from cct.executors.runner import Runner
from cct.metrics.assessment import Assessment
from cct.model.files import Files
from cct.nn.context import Context
from cct.records.journal import Journal
from cct.records.manifest import library_versions
from cct.records.outputs import Outputs
from cct.records.recipe import Recipe
from cct.records.record import Job, Record
from cct.records.trial_table import TrialColumns
from cct.report.sweep_report import SweepReport
from cct.search.audit import Audit, TestedModel
from cct.search.selection import Selection
from cct.sources.load import model_revision
from cct.spec.schema import ResourceSpec, Spec
from cct.spec.used_keys import UsedKeys
from cct.storage.store import Store

Manifest = dict[str, Any]
"""The journal's record of what identifies a sweep: its spec, and hashes of its data and source."""
ShowPictures = Callable[[dict[str, Image.Image]], None]
"""A function that adds named pictures to TensorBoard."""


@dataclass(frozen=True, kw_only=True)
class Findings:
    """A workflow's part of `summary.json`."""

    concepts: dict[str, dict[str, Any]]
    """For each concept, the conclusion on whether to suppress it, with the evidence."""
    warnings: list[str] = field(default_factory=list)
    sections: dict[str, Any] = field(default_factory=dict)
    """Further top-level entries of `summary.json`."""


class Certification(NamedTuple):
    certificate: dict[str, Any] | None = None
    refusal: str | None = None
    """Why the model cannot win, if the test rows do not prove a bound that has a confidence."""


class Evaluator:
    """Scores the chosen models on the test rows, and exports them, in the driver process."""

    runner: Runner

    def work_ahead(self, runs: Sequence[Record]) -> list[tuple[Job, Any]]:
        """List (job, test rows) pairs that workers can score in advance, to speed up `assess`."""
        return []

    def on_own_rows(self, run: Record) -> dict[str, float]:
        """Score the exported model on the constrained metrics, for an old record without them."""
        return {}

    def assess(self, run: Record) -> Assessment:
        raise NotImplementedError

    def certify(self, winner: TestedModel, attempt: int) -> Certification:
        """Test the fairness bounds, on test rows that are read for the `attempt`-th time."""
        return Certification()

    def findings(self, audit: Audit, selection: Selection, records: list[Record]) -> Findings:
        raise NotImplementedError

    def model_files(self, run: Record) -> Files:
        raise NotImplementedError

    def illustrate(self, run: Record, outputs: Outputs, show: ShowPictures) -> dict[str, Any]:
        """Write the winner's pictures, and return any keys of the summary that go with them."""
        return {}

    def close(self) -> None:
        """Free the memory that loaded models hold."""


class Plan:
    """A checked spec, with its data read and its defaults filled in. Nothing is trained yet."""

    spec: Spec
    account: list[str]
    """Sentences that tell the user what was read."""
    warnings: list[str]
    idle_keys: dict[str, str]
    """The keys that are set but change nothing in this sweep, each with the reason."""

    def fingerprint(self) -> Manifest:
        """Return hashes of the data and the source model, which must not change on resuming."""
        raise NotImplementedError

    def columns(self) -> TrialColumns:
        raise NotImplementedError

    def preview(self, console: Console) -> None:
        """Print what `--dry-run` shows."""
        raise NotImplementedError

    def release_inputs(self) -> None:
        """Free large inputs, which are read again if they are needed."""

    def resume(self, journal: Journal) -> None:
        """Load what an earlier run of this sweep computed before its first trial."""

    @property
    def has_policy(self) -> bool:
        """Whether the search space is known already, or only after `prepare` has run."""
        return True

    def selection(self) -> Selection:
        """Return the object that chooses this sweep's winner, with no trials recorded yet."""
        raise NotImplementedError

    def prepare(self, store: Store, context: Context, executor: Executor) -> Evaluator:
        """Cache the trials' inputs in the store."""
        raise NotImplementedError

    def lacks_files(self, outputs: Outputs) -> bool:
        """Whether any file that `save` writes is missing from the sweep's folder."""
        return False

    def save(self, journal: Journal, outputs: Outputs) -> None:
        """Write the results of `prepare` into the sweep's folder."""


class Workflow:
    """One kind of sweep. An instance plans one matrix, so it may cache what the sweeps share."""

    description: ClassVar[str]
    """A phrase that follows "a sweep" in error messages, to name this workflow."""
    used_keys: ClassVar[UsedKeys]
    recipe: ClassVar[type[Recipe]]
    report: ClassVar[type[SweepReport]]

    def __init__(self, *, is_brief: bool = False) -> None:
        """With `is_brief`, a sweep finds the same winner but skips what only the report needs."""
        self.is_brief = is_brief

    @classmethod
    def takes(cls, space: Mapping[str, Any]) -> bool:
        """Whether this kind of sweep is the one to run, given the spec's `space` section."""
        raise NotImplementedError

    def plan(self, spec: Spec, manifest: Manifest | None = None) -> Plan:
        """Plan a new sweep, or one that was started with `manifest`."""
        raise NotImplementedError

    def local_resources(self, given: ResourceSpec) -> ResourceSpec:
        """Return what each trial gets if all of them run on this machine."""
        return given

    def release_inputs(self) -> None:
        """Free the data that was cached for the sweeps to share."""

    def stored_files(self, manifest: Manifest, run: Record, store: Store) -> Files | None:
        """Return a trial's exported model if it can be built from the cache, without the data."""
        return None


def manifest_of(plan: Plan) -> Manifest:
    fingerprint = plan.fingerprint()
    provenance = {
        "versions": library_versions(),
        "hashes": fingerprint["hashes"],
        "source_revision": model_revision(str(plan.spec.source.name)),
    }
    return {"spec": plan.spec.model_dump(mode="json") | {"provenance": provenance}, **fingerprint}
