"""Fair tables: cct beside fairlearn, OxonFair and a short script."""

from collections.abc import Callable, Iterator
from pathlib import Path

import natural_jobs
import numpy as np
import pandas as pd
from fairlearn.metrics import demographic_parity_difference, equalized_odds_difference
from fairlearn.preprocessing import CorrelationRemover
from fairlearn.reductions import DemographicParity, EqualizedOdds, ExponentiatedGradient
from same_rows import FITTED, HELD_OUT, NOT_TEST, Figures, Splits, swept
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV

import cct
from cct.heads.predictor import Rows
from cct.workflows.new_head.report.outcome import describe_edit
from cct.workflows.new_head.target_kinds import GAP

Predict = Callable[[np.ndarray], np.ndarray]
NUDGE = 0.01
CRIME_GAPS = (0.03, 0.1, 0.2)
STRENGTHS = (0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)


def trees() -> HistGradientBoostingClassifier:
    return HistGradientBoostingClassifier(random_state=0)


def _winner(spec: natural_jobs.Spec, out: Path) -> tuple[cct.Model, str]:
    """No baseline can win where a concept must go, so they are not tuned."""
    winner = swept(spec, out, **{"search.baseline_trials": 1}).summary["winner"]
    edit = describe_edit(winner["suppress"], winner["params"])
    return cct.load_model(out / "model"), f"{edit}; {winner['params']['head']}"


def short_script(splits: Splits) -> Predict:
    """The rule of Menon and Williamson (2018), with its one number set on validation."""
    x, y, s = splits.rows(*FITTED)
    task, reader, share = trees().fit(x, y), trees().fit(x, s), s.mean()

    def parts(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        q = reader.predict_proba(rows)[:, 1]
        return task.predict_proba(rows)[:, 1] - 0.5, q / share - (1 - q) / (1 - share)

    x, y, s = splits.rows(*HELD_OUT)
    margin, lean = parts(x)
    price = next(
        price
        for price in sorted(np.linspace(-0.5, 0.5, 1001), key=abs)
        if abs(np.diff([(margin > price * lean)[s == v].mean() for v in (0, 1)])) <= GAP / 2
    )
    return lambda rows: np.dot([1, -price], parts(rows)) > 0


def oxonfair(splits: Splits, goal: str) -> Predict:
    """With inferred groups, so that it needs no label at run time."""
    from oxonfair import DataDict, FairPredictor, group_metrics

    x, y, s = splits.rows(*FITTED)
    task, reader = trees().fit(x, y), trees().fit(x, s)
    x, y, s = splits.rows(*HELD_OUT)
    fair = FairPredictor(task, DataDict(y, x, s), inferred_groups=reader)
    gap = group_metrics.demographic_parity if goal == "parity" else group_metrics.equalized_odds_max
    fair.fit(group_metrics.accuracy, gap, GAP / 2)
    return lambda rows: np.asarray(fair.predict(DataDict(np.zeros(len(rows)), rows)))


def _classifiers(splits: Splits, goal: str) -> Iterator[tuple[str, Predict]]:
    x, y, s = splits.rows(*NOT_TEST)
    yield "plain trees", trees().fit(x, y).predict
    moment = DemographicParity() if goal == "parity" else EqualizedOdds()
    reduction = ExponentiatedGradient(trees(), moment).fit(x, y, sensitive_features=s)
    yield "fairlearn's reduction", lambda rows: reduction.predict(rows, random_state=0)
    yield "OxonFair", oxonfair(splits, goal)
    if goal == "parity":
        yield "short script", short_script(splits)


def _nudged(frame: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Every number moved up or down by a hundredth of its column's standard deviation."""
    numbers = frame.select_dtypes("number")
    signs = np.random.default_rng(seed).choice([-1, 1], numbers.shape)
    return frame.assign(**(numbers + NUDGE * signs * numbers.std().to_numpy()))


def adult(data: Path, out: Path, seed: int, goal: str) -> Iterator[Figures]:
    spec = natural_jobs.adult(data, goal, seed)
    model, winner = _winner(spec, out / f"adult_{goal}{seed}")
    splits = Splits(spec, out / "store")
    (x, y, s), frame = splits.rows("test"), splits.problem.dataset.splits["test"].inputs
    moved = _nudged(frame, seed)
    encoded = model.source(moved, ["input"])["input"].numpy()
    gap = demographic_parity_difference if goal == "parity" else equalized_odds_difference

    def figures(name: str, predicted: np.ndarray, after: np.ndarray) -> Figures:
        return {
            "model": name,
            "accuracy": (predicted == y).mean(),
            "gap": gap(y, predicted, sensitive_features=s),
            "flipped, %": 100 * (predicted != after).mean(),
        }

    own = (model(rows).argmax(1).numpy() for rows in (frame, moved))
    yield figures("cct", *own) | {"winner": winner}
    for name, predict in _classifiers(splits, goal):
        yield figures(name, predict(x), predict(encoded))


def crime(data: Path, out: Path, seed: int) -> Iterator[Figures]:
    """One sweep for each bound, beside each strength of `CorrelationRemover`."""
    splits = Splits(natural_jobs.crime(data, 1, seed), out / "store")
    (x, y, s), (new_x, new_y, new_s) = splits.rows(*NOT_TEST), splits.rows("test")

    def figures(name: str, predicted: np.ndarray) -> Figures:
        gap = np.ptp([predicted[new_s == value].mean() for value in (0, 1)])
        return {"model": name, "rmse": np.sqrt(np.mean((predicted - new_y) ** 2)), "gap": gap}

    for bound in CRIME_GAPS:
        model, winner = _winner(natural_jobs.crime(data, bound, seed), out / f"crime{seed}_{bound}")
        predicted = model.predictor(Rows(splits.features["test"], None))[:, 0].numpy()
        yield figures(f"cct, gap at most {bound}", predicted) | {"winner": winner}
    regressors = {
        "trees": HistGradientBoostingRegressor(random_state=0),
        "ridge": RidgeCV(np.logspace(-1, 3, 9)),
    }
    for name, regressor in regressors.items():
        yield figures(f"{name}, plain", regressor.fit(x, y).predict(new_x))
        for alpha in STRENGTHS:
            remover = CorrelationRemover(sensitive_feature_ids=[0], alpha=alpha)
            regressor.fit(remover.fit_transform(np.c_[s, x]), y)
            predicted = regressor.predict(remover.transform(np.c_[new_s, new_x]))
            yield figures(f"{name} after CorrelationRemover({alpha})", predicted)
