"""cct's answers beside concept-erasure's and fairlearn's, on the same splits.

python benchmarks/peers.py adult | mnist | methods [--out DIR] [--seeds N]

The specs read `data/` in the working folder. `methods` compares edits on validation rows only.
"""

import argparse
import copy
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from concept_erasure import LeaceEraser
from fairlearn.metrics import demographic_parity_difference
from fairlearn.postprocessing import ThresholdOptimizer
from fairlearn.reductions import DemographicParity, ExponentiatedGradient
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

import cct
from cct.analysis.wording import describe_edit, with_interval
from cct.config import Config
from cct.metrics.scoring import Effort, score_leakage
from cct.planning.problem import plan_problem
from cct.planning.staging import source_key, stage_inputs
from cct.spec.loading import load_spec
from cct.store import Store
from cct.suppressors.methods import BUILT_IN
from cct.transfer.networks import Rows
from cct.transfer.own_networks import NetworkSettings
from cct.transfer.training import Blueprint, Examples, fit_target

ALL_PROBES = Effort(resamples=0, probed_rows=20_000, within_class=False, all_probes=True)
LEAKAGE_BOUND = {"constraints": {"leakage": {"max": 0.05}}, "search.baselines": "no_edit"}
HEAD = {"learning_rate": 5e-3, "weight_decay": 1e-3, "class_weight": "none", "batch_size": 128}
Edit = Callable[[Tensor], Tensor]


class Splits:
    """A spec's splits at one layer, as its sweep sees them."""

    def __init__(self, spec: str, layer: str, store: Path) -> None:
        self.problem, stored = plan_problem(load_spec(spec)), Store(store)
        staged = stage_inputs(self.problem, source_key(self.problem), stored, cct.Context())
        names = ("train", "representative", "validation")
        kept = {name: getattr(staged.task, name) for name in names} | {"test": staged.test}
        (self.concept,) = self.problem.dataset.schema.names()
        self.x = {name: stored.get(split.features).tensors[layer] for name, split in kept.items()}
        self.labels = {name: self.problem.dataset.splits[name].labels for name in kept}
        self.y = {name: each.target for name, each in self.labels.items()}
        self.s = {name: each.concepts[self.concept] for name, each in self.labels.items()}

    def edited(self, edit: Edit) -> "Splits":
        other = copy.copy(self)
        other.x = {name: edit(rows) for name, rows in self.x.items()}
        return other

    def leakage(self, split: str) -> float:
        labels, schema = self.labels[split], self.problem.dataset.schema
        found = score_leakage(self.x[split].__getitem__, labels, schema, ALL_PROBES, cct.Context())
        return float(found[f"leakage/{self.concept}"][0])

    def judged(self, predicted: np.ndarray, split: str = "test") -> str:
        text = f"accuracy {(predicted == self.y[split]).mean():.3f}"
        if self.y[split].max() > 1:
            return text
        gap = demographic_parity_difference(
            self.y[split], predicted, sensitive_features=self.s[split]
        )
        return f"{text}, dp_gap {gap:.3f}"

    def by(self, model, split: str = "test") -> str:
        model.fit(self.x["train"].numpy(), self.y["train"])
        return self.judged(model.predict(self.x[split].numpy()), split)

    def by_our_head(self, split: str) -> str:
        config = Config(**HEAD, hidden=64, epochs=10, layer="any", transfer="source")
        blueprint = Blueprint(config, int(self.y["train"].max()) + 1, NetworkSettings(), [])
        train = Examples(Rows(self.x["train"], None), torch.from_numpy(self.y["train"]))
        head = fit_target(train, train[:64], blueprint, cct.Context())
        return self.judged(head(Rows(self.x[split], None)).argmax(1).numpy(), split)


def linear() -> object:
    return make_pipeline(StandardScaler(), LogisticRegression(max_iter=300))


def trees() -> HistGradientBoostingClassifier:
    return HistGradientBoostingClassifier(random_state=0)


def show_leace(splits: Splits) -> Splits:
    codes = torch.nn.functional.one_hot(torch.from_numpy(splits.s["representative"]))
    erased = splits.edited(LeaceEraser.fit(splits.x["representative"], codes))
    print(f"concept-erasure: leakage {erased.leakage('test'):.3f}")
    print(f"  linear: {erased.by(linear())}\n  cct's head: {erased.by_our_head('test')}")
    return erased


def swept(spec: str, arguments: argparse.Namespace, name: str, **overrides) -> list[Path]:
    """Runs it for each seed, shows the answers, and returns the winners' folders."""
    out = arguments.out / name
    matrix = {"matrix.search.seed": list(range(arguments.seeds))}
    results = cct.sweep(
        spec, out, overrides={**overrides, **matrix, "store.path": arguments.out / "store"}
    )
    for sweep in results.summary["sweeps"]:
        winner = sweep["winner"]
        print(name, sweep["folder"], winner and describe_edit(winner["suppress"], winner["params"]))
        for model, each in {"winner": winner, **sweep["baselines"]}.items():
            figures = (
                f"{m} {with_interval(each['test'][m])}" for m in ("accuracy", "dp_gap", "leakage")
            )
            print(f"  {model}: {', '.join(figures) if each else 'none'}", flush=True)
    return [out / s["folder"] / "model" for s in results.summary["sweeps"] if s["winner"]]


def adult(arguments: argparse.Namespace) -> None:
    swept("adult", arguments, "adult")
    models = swept("adult", arguments, "adult_leakage", **LEAKAGE_BOUND)
    splits = Splits("adult", "input", arguments.out / "store")
    for folder in models:
        model, exported = cct.load_model(folder), copy.copy(splits)
        rows = splits.problem.dataset.splits
        exported.x = {name: model.features(rows[name].inputs) for name in ("train", "test")}
        print(f"Trees on the features that {folder.parent.name} exports: {exported.by(trees())}")
    print(f"No edit\n  linear: {splits.by(linear())}\n  trees: {splits.by(trees())}")
    print(f"  trees: {show_leace(splits).by(trees())}")
    x = {name: rows.numpy() for name, rows in splits.x.items()}
    for name, learner in (("linear", LogisticRegression(max_iter=300)), ("trees", trees())):
        # The reduction has no use for a representative split, so it trains on both.
        both = [
            np.concatenate([each["train"], each["representative"]])
            for each in (x, splits.y, splits.s)
        ]
        reduction = ExponentiatedGradient(learner, DemographicParity())
        reduction.fit(*both[:2], sensitive_features=both[2])
        print(
            f"fairlearn's reduction, {name}:",
            splits.judged(reduction.predict(x["test"], random_state=0)),
        )
        cuts = ThresholdOptimizer(
            estimator=learner.fit(x["train"], splits.y["train"]),
            prefit=True,
            predict_method="predict_proba",
        )
        cuts.fit(
            x["representative"].astype(float),
            splits.y["representative"],
            sensitive_features=splits.s["representative"],
        )
        predicted = cuts.predict(
            x["test"].astype(float), sensitive_features=splits.s["test"], random_state=0
        )
        print(f"fairlearn's thresholds, {name}: {splits.judged(predicted)}", flush=True)


def mnist(arguments: argparse.Namespace) -> None:
    swept("coloured_mnist", arguments, "coloured_mnist")
    show_leace(Splits("coloured_mnist", "layer2", arguments.out / "store"))


def methods(arguments: argparse.Namespace) -> None:
    plain = BUILT_IN["transport"](components=96, kept=96)
    transport, leace, flow = BUILT_IN["transport"](), BUILT_IN["leace"](), cct.IIN(zb=8)
    chains = {
        "leace": [leace],
        "splince": [BUILT_IN["splince"]()],
        "iin": [flow],
        "transport, 96 components all kept": [plain],
        "the same, twice": [plain, plain],
        "the same, then leace": [plain, leace],
        "the same, then iin": [plain, flow],
        "transport": [transport],
        "cells": [BUILT_IN["cells"]()],
    }
    for spec, layer in (("coloured_mnist", "layer2"), ("adult", "input")):
        splits = Splits(spec, layer, arguments.out / "store")
        codes, target = (torch.from_numpy(each["representative"]) for each in (splits.s, splits.y))
        keep = {"target": target} if (target >= 0).any() else {}
        for name, chain in chains.items():
            if keep or not chain[0].needs_keep:
                edited = splits
                for method in chain:
                    edited = edited.edited(
                        method.fit(edited.x["representative"], {"s": codes}, keep=keep)
                    )
                print(
                    f"{spec}, {name}: {edited.by_our_head('validation')},",
                    f"leakage {edited.leakage('validation'):.3f}",
                    flush=True,
                )


def main() -> None:
    parts = {"adult": adult, "mnist": mnist, "methods": methods}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--out", type=Path, default=Path("runs"))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    parts[arguments.part](arguments)


if __name__ == "__main__":
    main()
