"""Preparing a sweep with a new head: screening concepts, storing features, ranking rules."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property

import numpy as np
from rich.console import Console
from torch import Tensor

from cct.core.console import console, warn
from cct.core.errors import InputError, listing
from cct.core.parameters import INPUT_LAYER
from cct.data.assemble import load_dataset
from cct.data.dataset import Dataset
from cct.executors.executor import Executor
from cct.metrics import all_metrics, task_metric
from cct.nn.context import Context
from cct.records.damage import require_keys
from cct.records.folder import DISCOVERED
from cct.records.journal import SURVEY, Journal
from cct.records.migrations import hashed_as_started
from cct.records.outputs import Outputs
from cct.records.trial_table import TrialColumns
from cct.run.workflow import Manifest, Plan
from cct.search.leaderboard import Leaderboard
from cct.search.policy import Policy
from cct.search.race import Race
from cct.search.winner import WinnerRule
from cct.sources.autoencoder import Autoencoder
from cct.spec.schema import Bound, Spec
from cct.storage.store import Key, Store
from cct.targets import target_of
from cct.workflows.new_head.evaluator import HeadEvaluator
from cct.workflows.new_head.planning.inputs import StoredInputs, large_splits, store_inputs
from cct.workflows.new_head.planning.preview import show_problem
from cct.workflows.new_head.planning.problem import Problem, plan_problem
from cct.workflows.new_head.planning.survey_result import Survey, survey, survey_warnings, surveyed
from cct.workflows.new_head.report.discovered_files import write_discoveries
from cct.workflows.new_head.report.shortcut import shortcut_sentences
from cct.workflows.new_head.search.selection import HeadSelection
from cct.workflows.new_head.search.space import HeadSpace

EARLIER_DEVIATION = 0.4
"""Early stopping of the search in releases up to 0.2 took this as the standard deviation of one
row's score, for every metric.
"""
SURVEY_KEYS = {
    "concepts": (
        "leakage",
        "readable_at",
        "shift",
        "gain",
        "suspect",
        "searched",
        "entangled_with",
    ),
    "discovered": ("layer", "kind", "stops_predicting", "codes"),
}


class LastRead:
    """Loads a spec's data set, and caches the last one, since a batch of sweeps may share it."""

    def __init__(self) -> None:
        self._last: dict[str, Dataset] = {}

    def __call__(self, spec: Spec) -> Dataset:
        identity = spec.model_dump_json(
            include={"data": True, "concepts": True, "source": {"name", "training"}}
        )
        if identity not in self._last:
            self._last.clear()
            self._last[identity] = load_dataset(spec)
        return self._last[identity]

    def forget(self) -> None:
        self._last.clear()


def winner_rule(spec: Spec, searched_concepts: int = 1) -> WinnerRule:
    def is_constrained(name: str) -> bool:
        bounds = (spec.constraints.get(metric) for metric in ("leakage", f"leakage/{name}"))
        return any(bound is not None and bound.max is not None for bound in bounds)

    objectives = tuple(spec.objectives or ())
    return WinnerRule(
        objectives=objectives,
        constraints=spec.constraints,
        aims={
            f"leakage/{name}": Bound(max=concept.max_leakage)
            for name, concept in spec.concepts.items()
            if concept.role == "suppress" and concept.max_leakage < 1 and not is_constrained(name)
        },
        compromise=(task_metric(objectives), "leakage"),
        searched_concepts=searched_concepts,
    )


def head_selection(
    spec: Spec, space: HeadSpace, race: Race | None = None, *, is_large: bool = False
) -> HeadSelection:
    rule = winner_rule(spec, len(space.searched) + len(space.screened_out))
    policy = Policy(
        rule=rule,
        # A baseline cannot suppress anything, so it is tuned for the task alone.
        baseline_rule=WinnerRule(objectives=(task_metric(rule.objectives),)),
        effort=spec.search,
        spaces={name: space.for_baseline(name) for name in (None, *(spec.search.baselines or ()))},
        front_metrics=rule.objectives,
        race=race,
        tunes_on_sample=bool(race and is_large and spec.search.reruns),
    )
    return HeadSelection(Leaderboard(policy), space)


class HeadPlan(Plan):
    def __init__(
        self, request: Spec, problem: Problem, source: Key, read: LastRead, *, is_brief: bool
    ) -> None:
        self.spec, self.account = problem.spec, problem.dataset.account
        self.warnings, self.idle_keys = problem.warnings, problem.idle_keys
        self._request, self._source, self._read, self._is_brief = request, source, read, is_brief
        self._whole: Problem | None = problem
        self._planned = replace(problem, dataset=problem.dataset.without_inputs())
        self._survey: Survey | None = None
        self._is_survey_new = False
        self._encoded_rows: Callable[[], Tensor] | None = None

    @cached_property
    def problem(self) -> Problem:
        """The planned sweep after concept screening and discovery, without the large raw inputs."""
        assert self._survey is not None
        return surveyed(self._planned, self._survey)

    def with_inputs(self) -> Problem:
        """Return the planned sweep with its raw inputs, reading them again if they were freed."""
        if self._whole is None:
            again, digests = (
                plan_problem(self._request, self._read, self._planned.source_scores),
                self._planned.dataset.digests(),
            )
            dataset = hashed_as_started(again.dataset, digests)
            if dataset.digests() != digests:
                raise InputError(
                    "The data changed while the sweep was starting. Run the command again."
                )
            self._whole = replace(again, dataset=dataset, source=self._planned.source)
        return self._whole

    def release_inputs(self) -> None:
        self._whole = None

    def fingerprint(self) -> Manifest:
        digests = self._planned.dataset.digests()
        hashes = {f"the {name} split": digest for name, digest in digests.items()}
        hashes["the source"] = self._source.digest
        for method in self._planned.methods.values():
            if method.code:
                hashes[f"the method {method.name}"] = Key.of("code", 1, method.code).digest
        codebook = (self.problem if self._survey else self._planned).dataset.codebook
        found = {"hashes": hashes, "source": self._source.digest, "codebook": codebook.to_json()}
        return found | {"sources": self._planned.source_scores}

    def columns(self) -> TrialColumns:
        problem = self.problem if self._survey else self._planned
        schema, target = problem.dataset.schema, target_of(problem.dataset.schema)
        leakages = [f"leakage/{name}" for name in problem.space.concepts]
        main = dict.fromkeys(
            [*problem.spec.judged_on, target.headline, target.objective, *leakages]
        )
        parameters = list(problem.space.parameters.values())
        return TrialColumns(parameters, all_metrics(schema), list(main), schema.names("search"))

    def preview(self, console: Console) -> None:
        show_problem(self.with_inputs(), console)

    def resume(self, journal: Journal) -> None:
        if (stored := journal.survey()) is None:
            return
        names, place = self._planned.dataset.schema.names(), journal.place_of(SURVEY)
        if stored.get("shortcut"):  # It may have kept fewer concepts than were asked for.
            require_keys(stored["shortcut"], ("parts", "why_none", "concept"), place)
            for part in stored["shortcut"]["parts"]:
                require_keys(part, ("title", "accuracy", "chance", "tells"), place)
            names = (*self.spec.concepts, *stored["discovered"])
        require_keys(stored["concepts"], names, place)
        require_keys(stored["discovered"], set(names) - set(self.spec.concepts), place)
        for part, keys in SURVEY_KEYS.items():
            for findings in stored[part].values():
                require_keys(findings, keys, place)
        self._survey = Survey(**stored)

    @property
    def has_policy(self) -> bool:
        return self._survey is not None

    def selection(self) -> HeadSelection:
        space, dataset, race = self.problem.space, self.problem.dataset, None
        if self.spec.search.race:
            rows = len(np.unique(dataset.splits["validation"].labels.units))
            assumed = EARLIER_DEVIATION / rows**0.5 if self.spec.data.rules == 1 else None
            race = Race(space.unit, assumed)
        return head_selection(self.problem.spec, space, race, is_large=bool(large_splits(dataset)))

    def prepare(self, store: Store, context: Context, executor: Executor) -> HeadEvaluator:
        source = self._planned.source
        is_heavy = source.backbone is not None and not isinstance(source.backbone, Autoencoder)
        with executor.extractor(source, self._source) if is_heavy else nullcontext() as extract:

            def stored(problem: Problem) -> StoredInputs:
                return store_inputs(
                    problem, self._source, store, context, extract, self.with_inputs
                )

            if self._survey is None:
                planned = self._planned if self.spec.discover is None else self.with_inputs()
                self._survey = survey(planned, stored(self._planned), store, context.device)
                self._is_survey_new = True
            inputs = stored(self.problem)
        scoring = replace(inputs.task.scoring, is_brief=self._is_brief)
        inputs = replace(inputs, task=replace(inputs.task, scoring=scoring))
        features = inputs.task.splits.representative.features
        self._encoded_rows = lambda: store.get(features).tensors[INPUT_LAYER]
        return HeadEvaluator(self.problem, self._survey, inputs, store, context)

    def lacks_files(self, outputs: Outputs) -> bool:
        has_discoveries = bool(self._survey and self._survey.discovered)
        return has_discoveries and not outputs.are_whole(DISCOVERED, at_least=2)

    def save(self, journal: Journal, outputs: Outputs) -> None:
        assert self._survey is not None
        assert self._encoded_rows is not None
        if self._is_survey_new:
            journal.write_survey(self._survey.to_json())
            outputs.clear(DISCOVERED)
            self._announce(self._survey)
        if self.lacks_files(outputs):
            dataset = surveyed(self.with_inputs(), self._survey).dataset
            encoder = self._planned.source.encoder
            write_discoveries(
                self._survey.discovered, dataset, self._encoded_rows(), outputs, encoder
            )

    def _announce(self, found: Survey) -> None:
        space = self.problem.space
        if found.shortcut:
            console.print(*shortcut_sentences(found.shortcut, found.discovered), sep="\n")
        elif space.screened_out:
            console.print(
                f"Of {len(space.searched) + len(space.screened_out)} concepts, screening suspects "
                f"{listing(space.searched) or 'none'}. The others are tried at the end."
            )
        for warning in survey_warnings(found, self.problem.dataset.schema):
            warn(warning)
