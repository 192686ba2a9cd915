"""The workflow that edits a model's weights, and keeps its original head."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from rich.console import Console

from cct.core.cores import usable_cores
from cct.core.labels import Role
from cct.core.parameters import IN_PLACE, PARAMETERS, Parameter
from cct.executors.executor import Executor
from cct.metrics import all_metrics
from cct.nn.context import Context
from cct.records.trial_table import TrialColumns
from cct.run.workflow import Manifest, Plan, Workflow
from cct.search.leaderboard import Leaderboard
from cct.search.policy import Policy
from cct.search.winner import WinnerRule
from cct.sources.whole.network import Network
from cct.sources.whole.sites import TABLE
from cct.spec.schema import DataSpec, ResourceSpec, Spec
from cct.spec.used_keys import COMMON_KEYS, UsedKeys
from cct.storage.store import Store
from cct.workflows.in_place.evaluator import WeightEvaluator
from cct.workflows.in_place.methods import weight_parameters
from cct.workflows.in_place.planning.preview import show_edit_problem, show_time
from cct.workflows.in_place.planning.problem import EditProblem, open_whole_source, plan_in_place
from cct.workflows.in_place.report import InPlaceReport
from cct.workflows.in_place.selection import BASELINE_KINDS, IMAGE_RATE, TEXT_RATE, WeightSelection
from cct.workflows.in_place.space import FEWEST_TRAININGS, WeightSpace
from cct.workflows.in_place.trial.recipe import WeightRecipe
from cct.workflows.in_place.workload import Workload

_DATA_KEYS_OF_NEW_HEADS = {
    *("mixing", "positive", "categorical", "representative_targets", "weight", "scores"),
}


MOST_CORES_FOR_A_TRIAL = 8
"""The small batches of a trial gain little from more threads than this."""


def with_usual_cores(resources: ResourceSpec) -> ResourceSpec:
    """Share this machine's cores between two trials, since two edits are trained at once."""
    if "cpu" in resources.model_fields_set:
        return resources
    cores = min(MOST_CORES_FOR_A_TRIAL, usable_cores() // (resources.workers or FEWEST_TRAININGS))
    return resources.model_copy(update={"cpu": max(1, cores)})


class InPlacePlan(Plan):
    def __init__(self, problem: EditProblem) -> None:
        self.problem, self.spec, self.warnings = problem, problem.spec, problem.warnings
        self.account, self.idle_keys = [problem.account()], {}

    def fingerprint(self) -> Manifest:
        problem = self.problem
        return {"hashes": problem.hashes, "source": problem.source_key.digest, "in_place": True}

    def columns(self) -> TrialColumns:
        common = [PARAMETERS[name] for name in ("layer", "transfer", "method")]
        metrics = all_metrics(self.problem.schema)
        return TrialColumns(
            [*common, *weight_parameters().values(), Parameter("rate", float)], metrics, metrics
        )

    def preview(self, console: Console) -> None:
        show_edit_problem(self.problem, console)
        show_time(self.problem, self.selection(), with_usual_cores(self.spec.resources), console)

    def selection(self) -> WeightSelection:
        # Editing the token embeddings helps some models and harms others. So training is tried on
        # the largest set of layers without them, and on the largest set with them.
        band, widest = self.problem.structure.band, dict[bool, str]()
        for name in sorted(self.spec.space["layer"], key=lambda name: -len(band(name))):
            widest.setdefault(any(site.part == TABLE for site in band(name)), name)
        return weight_selection(
            self.spec,
            lambda: self.problem.workload,
            *(widest[key] for key in sorted(widest)),
        )

    def prepare(self, store: Store, context: Context, executor: Executor) -> WeightEvaluator:
        return WeightEvaluator(self.problem, store, context)


def weight_selection(
    spec: Spec, workload: Callable[[], Workload], *trained_bands: str
) -> WeightSelection:
    objectives, search = tuple(spec.objectives or ()), spec.search
    # The best of many trials may meet the drift limit only by luck, so require a margin.
    rule = WinnerRule(objectives=objectives, constraints=spec.constraints, margins={"drift": 1})
    roles: dict[str, Role] = {name: concept.role for name, concept in spec.concepts.items()}
    baselines = [name for name in search.baselines or () if name in BASELINE_KINDS]
    space = WeightSpace(spec.space, roles, rule, search.trials, trained_bands)
    policy = Policy(
        rule=rule,
        baseline_rule=rule,
        # No reruns: closed-form edits are deterministic, and trained ones take too long.
        effort=search.model_copy(
            update={"reruns": 0, "baselines": baselines, "early_stopping": "none"}
        ),
        spaces={None: space},
        front_metrics=tuple(dict.fromkeys([*objectives, "drift"])),
    )
    steps = spec.methods["trained"]["steps"]
    rate = TEXT_RATE if spec.data.kind == "text" else IMAGE_RATE
    return WeightSelection(Leaderboard(policy), space, steps, rate, workload)


class InPlace(Workflow):
    description = "in place"
    used_keys: ClassVar[UsedKeys] = {
        **COMMON_KEYS,
        "data": DataSpec.model_fields.keys() - _DATA_KEYS_OF_NEW_HEADS,
        "concepts": {
            *("role", "bins", "continuous", "one_of", "templates", "value", "contrast", "font"),
        },
        "search": {
            *("sampler", "trials", "baseline_trials", "baselines", "seed"),
            *("time_budget", "trial_time_limit", "checkpoint_seconds"),
        },
    }
    recipe = WeightRecipe
    report = InPlaceReport

    def __init__(self, *, is_brief: bool = False) -> None:
        super().__init__(is_brief=is_brief)
        self._networks: dict[tuple[str, int, str], Network] = {}

    @classmethod
    def takes(cls, space: Mapping[str, Any]) -> bool:
        return IN_PLACE in space.get("transfer", ())

    def local_resources(self, given: ResourceSpec) -> ResourceSpec:
        return with_usual_cores(given)

    def _opened(self, spec: Spec, modality: str) -> Network:
        """Load the spec's model once, so that all sweeps of a spec's `matrix` share one copy."""
        source = spec.source.model_dump_json(exclude={"batch_size"})
        if (key := (source, spec.data.rules, modality)) not in self._networks:
            self._networks[key] = open_whole_source(spec, modality)
        return self._networks[key]

    def plan(self, spec: Spec, manifest: Manifest | None = None) -> InPlacePlan:
        if manifest is not None and "trials" not in spec.search.model_fields_set:
            search = spec.search.model_copy(update={"trials": manifest["spec"]["search"]["trials"]})
            spec = spec.model_copy(update={"search": search})
        return InPlacePlan(plan_in_place(spec, self._opened))
