"""A sweep's own splits as arrays, so that other tools get the same rows."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

import cct
from cct.core.labels import Labels
from cct.executors.local import LocalExecutor
from cct.metrics.probes.suite import ProbeSettings, score_leakage
from cct.run.sweep import run_sweep
from cct.spec.loader import SpecLike, load_matrix, load_spec
from cct.storage.store import Store
from cct.targets import target_of
from cct.workflows.new_head.planning.inputs import source_key, store_inputs
from cct.workflows.new_head.planning.problem import GATE_SPLIT, plan_problem
from cct.workflows.new_head.workflow import NewHead

ALL_PROBES = ProbeSettings(resamples=0, probed_rows=20_000, within_class=False, all_probes=True)
FITTED = ("train", "representative")
HELD_OUT = ("validation", GATE_SPLIT)
NOT_TEST = (*FITTED, *HELD_OUT)
Figures = dict[str, Any]
"""One model's results, with its name under `model`."""


class Splits:
    """A spec's splits at one layer, by default its last. It has one concept."""

    def __init__(self, spec: SpecLike, store: Path, layer: str | None = None) -> None:
        self.problem, stored = plan_problem(load_spec(spec)), Store(store)
        staged = store_inputs(self.problem, source_key(self.problem), stored, cct.Context())
        kept = {name: getattr(staged.task.splits, name) for name in NOT_TEST} | {
            "test": staged.test
        }
        layer, self.schema = layer or list(self.problem.widths)[-1], self.problem.dataset.schema
        self.features = {n: stored.get(s.features).tensors[layer] for n, s in kept.items() if s}
        (self.concept,) = self.schema.names()

    def labels(self, *splits: str) -> Labels:
        own = self.problem.dataset.splits
        return Labels.joined([own[name].labels for name in splits if name in own])

    def rows(self, *splits: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The features, the target and the concept."""
        features = np.concatenate([self.features[n] for n in splits if n in self.features])
        labels = self.labels(*splits)
        return features, target_of(self.schema).known(labels), labels.concepts[self.concept]

    def edited(self, edit: Callable[[Tensor], Tensor]) -> "Splits":
        other = copy.copy(self)
        other.features = {name: edit(rows) for name, rows in self.features.items()}
        return other

    def leakage(self, split: str = "test") -> float:
        rows, labels = self.features[split].__getitem__, self.labels(split)
        found = score_leakage(rows, labels, self.schema, ALL_PROBES, cct.Context())
        return float(found[f"leakage/{self.concept}"][0])


def swept(spec: SpecLike, out: Path, **overrides: object) -> cct.Results:
    """With its trials one after another, so that a seed gives the same answer each time."""
    matrix = load_matrix(spec, {"store.path": out.parent / "store", **overrides})
    return run_sweep(matrix, NewHead(), str(out), LocalExecutor())


def show(results: list[Figures]) -> None:
    """Each seed's figures, and then their means and ranges."""
    frame = pd.DataFrame(results)
    print(frame.round(4).to_string(index=False, na_rep=""), end="\n\n")
    figures = frame.drop(columns="seed").set_index("model").select_dtypes("number")
    spread = figures.groupby("model", sort=False).agg(
        lambda each: (
            f"{each.mean():.3f} ({each.min():.3f} to {each.max():.3f})" * bool(each.count())
        )
    )
    print(spread.to_string(), flush=True)
