"""Discovering unlabelled concepts, and screening which ones to search, before the first trial."""

from dataclasses import asdict, dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import torch

from cct.core.errors import InputError
from cct.core.labels import Labels, Schema, contingency
from cct.core.parameters import INPUT_LAYER
from cct.data.association import cramers_v
from cct.data.dataset import Dataset
from cct.data.discovered import with_discovered
from cct.metrics import concept_of, metric_of, task_metric
from cct.metrics.accuracy import Accuracy, GroupBalancedAccuracy
from cct.nn.context import Context, threads
from cct.sources.source import Source
from cct.spec.schema import Spec
from cct.storage.storable import unpack
from cct.storage.store import Store
from cct.survey.discovery import MOST_VALUES, Proposal, propose
from cct.survey.screen import Sample, screen
from cct.survey.sketch import Sketch, sampled
from cct.workflows.new_head.planning.descriptions import described
from cct.workflows.new_head.planning.inputs import StoredInputs
from cct.workflows.new_head.planning.problem import GATE_SPLIT, MOST_SCREENED_IN, Problem
from cct.workflows.new_head.planning.shared_shortcut import Pool, shared_shortcut
from cct.workflows.new_head.planning.without_labels import shares_one_bias, without_groups
from cct.workflows.new_head.trial.training_rows import untied_rows

ENTANGLED = 0.8
"""From this Cramér's V between two concepts, suppressing one removes much of the other."""
CLEAR_DROP = (0.1, 4.0)
"""A discovered concept stops predicting the target if its accuracy falls from training to
validation by this amount and this many standard errors. The largest of many falls is partly luck.
"""
TYPICAL_ROWS = 10
"""The report shows this many examples of each discovered value, which fill one row of pictures."""


@dataclass(frozen=True)
class Survey:
    concepts: dict[str, dict[str, Any]]
    """Each concept's screening scores, whether it is searched, and its near-duplicate concepts."""
    discovered: dict[str, dict[str, Any]]
    """Each discovered concept, with its label for every row and example rows for each value."""
    shortcut: dict[str, Any] | None = None
    """The result of looking for a shortcut that validation shares, if that was done."""

    @property
    def shared_concept(self) -> str | None:
        """The name of the shortcut that every split shares, if one was shown."""
        return self.shortcut["concept"] if self.shortcut else None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


class _Layers:
    """Every split's features, reduced to their leading principal components."""

    def __init__(self, problem: Problem, staged: StoredInputs, store: Store) -> None:
        task = staged.task
        splits = {"train": task.splits.train, "representative": task.splits.representative}
        splits |= {"validation": task.splits.validation}
        splits |= {GATE_SPLIT: task.splits.gate_validation} if task.splits.gate_validation else {}
        keys = {name: split.features for name, split in splits.items()}
        self._store, self._keys = store, keys | {"test": staged.test.features}
        train, representative = (store.get(keys[n]).tensors for n in ("train", "representative"))
        # A colour or a word may be plainer in the input than at any layer that is edited.
        names = list(problem.widths)
        if problem.spec.discover is not None:
            names.append(INPUT_LAYER)
        with Context().for_stage("survey", problem.spec.data.seed).seeded():
            self._sketches = {n: Sketch.fit(train[n], representative[n]) for n in names}

    @property
    def names(self) -> list[str]:
        return list(self._sketches)

    def whole(self, split: str, layer: str) -> np.ndarray:
        return self._sketches[layer](self._store.get(self._keys[split]).tensors[layer])

    def sample(self, split: str, labels: Labels, only: list[str] | None = None) -> Sample:
        rows, tensors = sampled(len(labels)), self._store.get(self._keys[split]).tensors
        layers = {
            name: self._sketches[name](tensors[name], rows) for name in only or self._sketches
        }
        return Sample(layers, labels.take(rows))


def _described(proposal: Proposal, problem: Problem, layers: _Layers) -> dict[str, Any]:
    rule, layer = proposal.rule, proposal.layer
    rows = layers.whole("representative", layer)
    codes, scores = rule(rows), rule.scores(rows)
    ordered = np.sort(scores, axis=1)
    margins, typical = ordered[:, -1] - ordered[:, -2], []
    for value in range(len(rule.offsets)):
        # Examples span the more confident half of the rows. The most confident ones alone are
        # outliers, which resemble one another in other ways too.
        own = np.flatnonzero(codes == value)
        clearer = own[np.argsort(-margins[own], kind="stable")][: max(TYPICAL_ROWS, len(own) // 2)]
        typical.append(clearer[:: max(1, len(clearer) // TYPICAL_ROWS)][:TYPICAL_ROWS].tolist())
    return {
        "layer": layer,
        "kind": proposal.kind,
        "in_training": proposal.in_training,
        "on_validation": proposal.on_validation,
        "stops_predicting": proposal.drop >= max(CLEAR_DROP[0], CLEAR_DROP[1] * proposal.error),
        "typical": typical,
        "codes": {n: rule(layers.whole(n, layer)).tolist() for n in problem.dataset.splits},
    }


def _discover(problem: Problem, layers: _Layers) -> dict[str, dict[str, Any]]:
    if (wanted := problem.spec.discover) is None:
        return {}
    spare = GATE_SPLIT if GATE_SPLIT in problem.dataset.splits else "representative"
    train, held_out, validation, pool = (
        layers.sample(name, problem.dataset.splits[name].labels)
        for name in ("train", spare, "validation", "representative")
    )
    classes, seed = len(problem.dataset.schema.classes), problem.spec.data.seed
    proposals = propose(train, held_out, validation, pool, classes, wanted.count, seed)
    return {
        name: _described(proposals[place], problem, layers)
        for name, place in wanted.places().items()
    }


def _discovered(
    problem: Problem, layers: _Layers, source: Source, device: torch.device
) -> tuple[dict[str, dict[str, Any]], dict[str, Any] | None]:
    """Return the discovered concepts, and what was found of a shortcut that validation shares.

    That is looked for only if no candidate stops predicting the target on validation.
    """
    with threads(1):
        candidates = _discover(problem, layers)
    spec, schema = problem.spec, problem.dataset.schema
    if spec.discover is None or spec.data.rules == 1 or schema.task != "classification":
        return candidates, None
    pool, shortcut = Pool(problem.dataset), None
    if shares_one_bias(spec, problem.dataset):
        # Both splits are draws of the same rows, so a fall between them is only overfitting.
        candidates = {name: each | {"stops_predicting": False} for name, each in candidates.items()}
    shown = next((name for name, each in candidates.items() if each["stops_predicting"]), None)
    if shown is None and len(schema.classes) <= MOST_VALUES:
        shortcut, tie = shared_shortcut(pool, source, layers.names, layers.whole, spec.data.seed)
        shown = next((name for name, place in spec.discover.places().items() if not place), None)
        if tie and shown:
            candidates = {shown: tie | {"stops_predicting": False, "is_shared": True}}
        else:
            # Without a shortcut, unlabelled groups would only dilute the labelled ones.
            candidates, shown = {} if spec.concepts else candidates, None
            shortcut["why_none"] = shortcut["why_none"] or "The one that was found is vetoed."
        shortcut["concept"] = shown
    if shown is not None:
        try:
            candidates[shown] |= described(candidates[shown], pool, source, spec.discover, device)
        except InputError as error:
            candidates[shown]["why_unnamed"] = str(error)
    return candidates, shortcut


def _entangled(labels: Labels, schema: Schema) -> dict[str, list[str]]:
    """Map each concept to the others that it nearly determines, on the rows that fit edits."""
    partners: dict[str, list[str]] = {name: [] for name in schema.names()}
    for first, second in combinations(schema.concepts, 2):
        codes = labels.concepts[first.name], labels.concepts[second.name]
        if (
            cramers_v(contingency(*codes, len(first.values), len(second.values))) or 0
        ) >= ENTANGLED:
            partners[first.name].append(second.name)
            partners[second.name].append(first.name)
    return partners


def _with_discovered(problem: Problem, discovered: dict[str, dict[str, Any]]) -> Dataset:
    """Replace the placeholders by the discovered concepts, of which there may be fewer."""
    dataset = problem.dataset
    looks = [f"like {name}" for name in dataset.schema.classes]
    return with_discovered(
        dataset.only([*problem.spec.concepts, *discovered]),
        {name: each["codes"] for name, each in discovered.items()},
        {name: looks for name, each in discovered.items() if each.get("is_shared")},
    )


def _searched(found: dict[str, dict[str, Any]], spec: Spec, schema: Schema) -> list[str]:
    candidates = schema.names("search")
    if not spec.search.screening:
        return list(candidates)
    named = set(map(concept_of, spec.judged_on))
    suspects = [name for name in candidates if found[name]["suspect"] or name in named]
    suspects.sort(key=lambda n: (n in named, found[n]["gain"] + found[n]["shift"]))
    return suspects[-MOST_SCREENED_IN:]


def _untied(samples: list[Sample], schema: Schema) -> Sample:
    """Join the samples, and shuffle class effects so that concepts are independent of the class."""
    labels, layers = Labels.joined([each.labels for each in samples]), {}
    for layer in samples[0].layers:
        rows = torch.from_numpy(np.concatenate([each.layers[layer] for each in samples]))
        moved, donated = untied_rows(rows, labels, schema.names("suppress", "search"))
        layers[layer] = moved.double().numpy()
    return Sample(layers, donated)


def survey(problem: Problem, staged: StoredInputs, store: Store, device: torch.device) -> Survey:
    """Discover and screen the concepts. No test label is read."""
    with threads(1):
        layers = _Layers(problem, staged, store)
    discovered, shortcut = dict[str, dict[str, Any]](), None
    if problem.spec.discover is not None:
        source = unpack(store.get(staged.source), Source).to(device)
        discovered, shortcut = _discovered(problem, layers, source, device)
    dataset = _with_discovered(problem, discovered)
    with threads(1):
        train, representative, validation = (
            layers.sample(name, dataset.splits[name].labels, list(problem.widths))
            for name in ("train", "representative", "validation")
        )
    metric = metric_of(task_metric(problem.spec.objectives or ()))
    if not isinstance(metric, Accuracy):  # Screening bins a numeric target into quartiles.
        metric = Accuracy() if metric.scope == "overall" else GroupBalancedAccuracy()
    is_tied = problem.space.choices("edit_rows")[0] == "within_class"
    taught = _untied([train, representative], dataset.schema) if is_tied else representative
    found = screen(train, taught, validation, dataset.schema, metric)
    for name in discovered if shortcut else ():
        found[name]["suspect"] = bool(discovered[name].get("is_shared"))
    searched = _searched(found, problem.spec, dataset.schema)
    partners = _entangled(representative.labels, dataset.schema)
    concepts = {
        name: {**each, "searched": name in searched, "entangled_with": partners[name]}
        for name, each in found.items()
    }
    return Survey(concepts, discovered, shortcut)


def survey_warnings(found: Survey, schema: Schema) -> list[str]:
    warnings = [
        f"'{name}' and '{other}' nearly always go together in the representative split. They are "
        "too entangled to tell apart: suppressing one suppresses much of the other."
        for name, each in found.concepts.items()
        for other in each["entangled_with"]
        if name < other
    ]
    warnings += [each["why_unnamed"] for each in found.discovered.values() if "why_unnamed" in each]
    is_exposed = any(each["stops_predicting"] for each in found.discovered.values())
    if found.discovered and not (is_exposed or found.shortcut):
        warnings.append(
            "No discovered concept predicts the target in training and stops doing so on "
            "validation. That does not show that there is no shortcut: where both splits share one "
            "bias, nothing can expose it. Validate on rows from another time, place or source."
        )
    crowded_out = [
        name
        for name in schema.names("search")
        if found.concepts[name]["suspect"] and not found.concepts[name]["searched"]
    ]
    if crowded_out:
        warnings.append(
            f"The screen suspects {len(crowded_out)} concepts beyond the {MOST_SCREENED_IN} that "
            "are searched. They are only erased linearly. `search.screening: false` searches all."
        )
    return warnings


def surveyed(problem: Problem, found: Survey) -> Problem:
    """Add the discovered concepts' labels, and search only the concepts that passed screening."""
    dataset = _with_discovered(problem, found.discovered)
    schema = dataset.schema
    candidates = schema.names("search")
    searched = tuple(name for name in candidates if found.concepts[name]["searched"])
    space = replace(
        problem.space,
        concepts=tuple(n for n in schema.names() if n in (*searched, *schema.names("suppress"))),
        searched=searched,
        screened_out=tuple(name for name in candidates if name not in searched),
        suspects=tuple(name for name in searched if found.concepts[name]["suspect"]),
    )
    problem = replace(problem, dataset=dataset, space=space)
    is_nothing_shown = (
        found.shortcut and not found.shortcut["concept"] and not problem.spec.concepts
    )
    return without_groups(problem) if is_nothing_shown else problem
