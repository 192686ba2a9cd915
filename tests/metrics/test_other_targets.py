"""The metrics of a numeric target, and of no target, against scikit-learn and fairlearn."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from fairlearn.metrics import MetricFrame, mean_prediction
from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error
from sklearn.neighbors import NearestNeighbors
from test_metrics import problem

from cct.core.labels import TARGET
from cct.metrics import all_scores
from cct.metrics.assessment import Assessment
from cct.metrics.bootstrap import Resampler
from cct.metrics.predictions import Predictions
from cct.metrics.retention import retention_scores


def regression(seed, rows, resamples=0):
    """The errors have a variance of 1, and the predictions a gap of 0.5."""
    generator = np.random.default_rng(seed)
    codes = generator.integers(2, size=rows)
    predicted = 100 + 2 * generator.normal(size=rows) + 0.5 * codes
    truth = (predicted + generator.normal(size=rows)).astype(np.float32)
    labels, schema = problem(np.digitize(truth, [99, 100, 101]), None, classes=4, s=codes)
    labels = replace(labels, measurements={TARGET: truth[:, None]})
    schema = replace(schema, task="regression", mean=100.0, spread=2.0)
    return Predictions(predicted, {}, labels, schema, resamples)


def test_errors_and_gaps():
    given = regression(0, 900)
    truth, predicted, codes = given.labels.numbers, given.predicted, given.labels.concepts["s"]
    by_value = MetricFrame(
        metrics={"rmse": root_mean_squared_error, "mean": mean_prediction},
        y_true=truth,
        y_pred=predicted,
        sensitive_features=codes,
    )
    groups = 2 * given.labels.target + codes
    balanced = np.average((truth - predicted) ** 2, weights=1 / np.bincount(groups)[groups])
    expected = {
        "r2": r2_score(truth, predicted),
        "rmse": root_mean_squared_error(truth, predicted),
        "mae": mean_absolute_error(truth, predicted),
        "worst_group_rmse": by_value.group_max()["rmse"],
        "dp_gap": by_value.difference()["mean"],
        "group_balanced_r2": 1 - balanced / truth.var(),
    }
    found = all_scores(given)
    assert {name: found[name][0] for name in expected} == pytest.approx(expected)
    assert "accuracy" not in found
    assert expected["r2"] != pytest.approx(expected["group_balanced_r2"])


@pytest.mark.slow
def test_the_intervals_of_a_number_cover_the_truth():
    truth = {"rmse": 1, "mae": (2 / np.pi) ** 0.5, "r2": 1 - 1 / 5.0625, "dp_gap": 0.5}
    intervals = [Assessment(regression(seed, 400, 200)).intervals() for seed in range(100)]

    def coverage(name, value):
        return np.mean([each[name]["low"] <= value <= each[name]["high"] for each in intervals])

    for name, value in truth.items():
        assert coverage(name, value) >= 0.9, name
        assert coverage(name, value + (0.6 if name == "dp_gap" else 0.1)) < 0.5, name


def test_what_an_edit_keeps():
    before = torch.randn(300, 8, generator=torch.Generator().manual_seed(0))
    after, resampler = before * (torch.arange(8) < 5), Resampler(np.arange(300), 0)
    old, new = (NearestNeighbors(n_neighbors=10).fit(x).kneighbors()[1] for x in (before, after))
    kept = np.mean([len(set(a) & set(b)) / 10 for a, b in zip(old, new, strict=True)])
    moved = before[:, 5:].square().sum() / (before - before.mean(0)).square().sum()
    found = retention_scores(before, after, resampler)
    assert (found["neighbours_kept"][0], found["movement"][0]) == pytest.approx(
        (kept, moved.item()), 1e-3
    )
    same = retention_scores(before, before, resampler)
    assert (same["neighbours_kept"][0], same["movement"][0]) == (1, 0)
