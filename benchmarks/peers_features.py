"""Images and vectors: cct beside concept-erasure and the heads that a short script would train."""

from collections.abc import Iterator
from pathlib import Path

import natural_jobs
import numpy as np
import pandas as pd
import torch
from concept_erasure import LeaceEraser
from fairlearn.metrics import demographic_parity_difference
from same_rows import FITTED, HELD_OUT, NOT_TEST, Figures, Splits, swept
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import balanced_accuracy_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import cct
from cct.heads.head import Examples, HeadSetup
from cct.heads.mlp import MlpHead
from cct.heads.predictor import Rows
from cct.methods import METHODS
from cct.workflows.new_head.report.outcome import describe_edit

HEAD = {"learning_rate": 5e-3, "weight_decay": 1e-3, "class_weight": "none", "batch_size": 128}
PENALTIES = (1e-4, 1e-3, 0.01, 0.1, 1.0)
PACS_BASELINES = ["no_edit", "group_balanced", "retrained_head"]
"""All that apply but `target_only`, which takes half of a sweep's time and is far behind."""
CONTROL_ROWS = 3500
"""Of the faces' 5,000 test rows, these train the probes for age and race. The rest score them."""


def linear(c: float = 1.0) -> Pipeline:
    return make_pipeline(StandardScaler(), LogisticRegression(C=c, max_iter=500))


def _of_a_sweep(name: str, model: dict, **metrics: str) -> Figures:
    figures = {shown: model["test"][metric]["mean"] for shown, metric in metrics.items()}
    how = [describe_edit(model["suppress"], model["params"]), model["params"]["weighting"]]
    return {"model": name, **figures, "winner": "; ".join([*how, model["params"]["head_rows"]])}


def _leace(splits: Splits, *fitted_on: str) -> LeaceEraser:
    features, _, codes = map(torch.from_numpy, splits.rows(*fitted_on))
    return LeaceEraser.fit(features, torch.nn.functional.one_hot(codes))


def pacs(data: Path, out: Path, seed: int) -> Iterator[Figures]:
    """Each logistic head gets the best of five penalties on test, which flatters it."""
    spec = natural_jobs.pacs(data, out, seed)
    splits, joined = (Splits(spec, out / "store", each) for each in ("layer4", "layer3+layer4"))
    _, new_y, new_s = splits.rows("test")
    groups = new_y * (new_s.max() + 1) + new_s

    def figures(name: str, predicted: np.ndarray) -> Figures:
        right = pd.Series(predicted == new_y)
        return {
            "model": name,
            "accuracy": right.mean(),
            "worst": right.groupby(groups).mean().min(),
        }

    unlabelled = {key: each for key, each in spec.items() if key != "concepts"} | {"discover": True}
    for name, each in (("cct", spec), ("cct without style labels", unlabelled)):
        folder = out / f"pacs{seed}_{'discover' * (each is not spec)}"
        summary = swept(each, folder, **{"search.baselines": PACS_BASELINES}).summary
        model = cct.load_model(folder / "model")
        predicted = model(splits.problem.dataset.splits["test"].inputs).argmax(1).numpy()
        verdicts = ", ".join(f"{n}: {c['verdict']}" for n, c in summary["concepts"].items())
        yield (
            _of_a_sweep(name, summary["winner"]) | figures(name, predicted) | {"verdicts": verdicts}
        )
    for name, (rows, parts, is_balanced) in {
        "plain head, on train": (splits, FITTED, False),
        "plain head, on all labelled rows": (splits, NOT_TEST, False),
        "head on validation alone": (splits, HELD_OUT, False),
        "balanced head, on all labelled rows": (splits, NOT_TEST, True),
        "the same, on the last two stages": (joined, NOT_TEST, True),
    }.items():
        (x, y, s), new_x = rows.rows(*parts), rows.rows("test")[0]
        own = y * (s.max() + 1) + s
        weights = 1 / np.bincount(own)[own] if is_balanced else np.ones(len(y))
        heads = (
            linear(c).fit(x, y, logisticregression__sample_weight=weights / weights.mean())
            for c in PENALTIES
        )
        yield max((figures(name, h.predict(new_x)) for h in heads), key=lambda f: f["accuracy"])


def faces(data: Path, out: Path, seed: int) -> Iterator[Figures]:
    """The winner and the other non-linear edits. Age and race are labels that no edit saw."""
    spec, tested = natural_jobs.faces(data, out, seed)
    trials, splits = swept(spec, folder := out / f"faces{seed}").trials, Splits(spec, out / "store")
    erased = splits.edited(leace := _leace(splits, *NOT_TEST))
    leading = PCA(48, random_state=0).fit(erased.rows(*NOT_TEST)[0])
    edits = {
        "no edit": torch.clone,
        "concept-erasure": leace,
        "concept-erasure, then 48 components": lambda rows: torch.from_numpy(
            leading.inverse_transform(leading.transform(leace(rows).numpy()))
        ),
        "cct": cct.load_model(folder / "model").features,
    }
    searched = trials[
        trials["method"].isin(["transport", "flow_matching"]) & trials["error"].isna()
    ]
    for trial in searched.drop_duplicates(["method", "dimensions"]).itertuples():
        to = out / f"faces{seed}_{trial.trial_id}"
        cct.export(folder, to, trial=trial.trial_id)
        size = "" if pd.isna(trial.dimensions) else f" {trial.dimensions:.0f}"
        edits[f"cct's trial: {trial.method}{size}"] = cct.load_model(to).features
    taught, scored = slice(CONTROL_ROWS), slice(CONTROL_ROWS, None)
    for name, edit in edits.items():
        edited = splits.edited(edit)
        x, (gender, age, race) = (
            edited.rows("test")[0],
            (tested[n] for n in ("gender", "age", "race")),
        )
        probes = (
            make_pipeline(StandardScaler(), MLPClassifier(early_stopping=True, random_state=0)),
            HistGradientBoostingClassifier(random_state=0),
        )
        read = (probe.fit(x[taught], gender[taught]).predict(x[scored]) for probe in probes)
        ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(0, 4, 9)))
        yield {
            "model": name,
            "leakage": edited.leakage(),
            "scikit-learn's probes": max(
                balanced_accuracy_score(gender[scored], each, adjusted=True) for each in read
            ),
            "age": ridge.fit(x[taught], age[taught]).score(x[scored], age[scored]),
            "race": linear(0.01).fit(x[taught], race[taught]).score(x[scored], race[scored]),
        }


def _by_our_head(splits: Splits, split: str) -> Figures:
    x, y, _ = map(torch.from_numpy, splits.rows("train"))
    new_x, new_y, codes = splits.rows(split)
    setup = HeadSetup(values={**HEAD, "hidden": 64, "epochs": 10}, classes=int(y.max()) + 1)
    train = Examples(Rows(x, None), y)
    head = MlpHead().fit(train, train[:64], setup, cct.Context())
    predicted = head(Rows(torch.from_numpy(new_x), None)).argmax(1).numpy()
    figures: Figures = {"accuracy": float((predicted == new_y).mean())}
    if setup.classes == 2:
        gap = demographic_parity_difference(new_y, predicted, sensitive_features=codes)
        figures["dp_gap"] = gap
    return figures


def mnist(_: Path, out: Path, seed: int) -> Iterator[Figures]:
    summary = swept(
        "coloured_mnist", out / f"coloured_mnist{seed}", **{"search.seed": seed}
    ).summary
    for name, model in {"cct": summary["winner"], **summary["baselines"]}.items():
        yield _of_a_sweep(name, model, accuracy="accuracy", leakage="leakage")
    splits = Splits("coloured_mnist", out / "store", "layer2")
    erased = splits.edited(_leace(splits, "representative"))
    yield {
        "model": "concept-erasure, then cct's head",
        **_by_our_head(erased, "test"),
        "leakage": erased.leakage(),
    }


def methods(_: Path, out: Path, seed: int) -> Iterator[Figures]:
    """Edits and chains of them, each fitted once, on validation rows only."""
    plain = METHODS["transport"](components=96, kept=96)
    transport, leace, flow = METHODS["transport"](), METHODS["leace"](), cct.IIN(zb=8)
    chains = {
        "leace": [leace],
        "splince": [METHODS["splince"]()],
        "iin": [flow],
        "transport, 96 components all kept": [plain],
        "the same, twice": [plain, plain],
        "the same, then leace": [plain, leace],
        "the same, then iin": [plain, flow],
        "transport": [transport],
        "cells": [METHODS["cells"]()],
    }
    for spec, layer in (("coloured_mnist", "layer2"), ("adult", "input")):
        splits = Splits(spec, out / "store", layer)
        _, target, codes = map(torch.from_numpy, splits.rows("representative"))
        keep = {"target": target} if (target >= 0).any() else {}
        for name, chain in chains.items():
            if keep or not chain[0].needs_keep:
                edited, context = splits, cct.Context(seed=seed)
                for method in chain:
                    features = edited.features["representative"]
                    edited = edited.edited(
                        method.fit(features, {"s": codes}, keep=keep, context=context)
                    )
                yield {
                    "model": f"{spec}, {name}",
                    **_by_our_head(edited, "validation"),
                    "leakage": edited.leakage("validation"),
                }
