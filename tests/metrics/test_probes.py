"""Each probe finds a planted leak that the linear one misses, and none finds what is not there."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.model_selection import cross_val_score
from sklearn.neural_network import MLPClassifier
from test_metrics import problem

from cct.core.labels import unit_folds
from cct.data.builtin.digits import paint_digits
from cct.metrics.assessment import Assessment
from cct.metrics.breakdowns import below_chance, group_accuracy, probe_scores
from cct.metrics.predictions import Predictions
from cct.metrics.probes.leakage import probed_rows
from cct.metrics.probes.suite import ProbeSettings, score_leakage
from cct.metrics.probes.trees import _sample
from cct.metrics.readability import PROBES, by_probe
from cct.nn.context import Context

ROWS = 3000


def assess(predicted, probed, labels, schema):
    return Assessment(Predictions(predicted, probed, labels, schema, 1000))


def probed(features, labels, schema, resamples=0, within_class=False, all_probes=True):
    effort = ProbeSettings(
        resamples=resamples, probed_rows=ROWS, within_class=within_class, all_probes=all_probes
    )
    seen = torch.tensor(features).float()
    return score_leakage(seen.__getitem__, labels, schema, effort, Context())


def leakages(features, concept, target=None, units=None, family="leakage", **effort):
    labels, schema = problem(np.zeros_like(concept) if target is None else target, units, s=concept)
    scores = probed(features, labels, schema, within_class=family != "leakage", **effort)
    found = {probe: draws[0] for probe, draws in by_probe(scores, family, "s").items()}
    assert scores[f"{family}/s"][0] == max(found.values())
    return found


@pytest.fixture
def noise():
    return np.random.default_rng(0).normal(size=(ROWS, 12))


@pytest.mark.slow
def test_leakage_matches_the_bayes_rate_of_two_gaussians_however_skewed(noise):
    concept = (np.arange(ROWS) % 10 == 0).astype(int)
    control = leakages(noise, concept)
    assert tuple(control) == PROBES
    assert max(map(abs, control.values())) < 0.1
    noise[:, 0] += 2 * concept
    found = leakages(noise, concept)
    assert found["linear"] == pytest.approx(0.6827, abs=0.05)
    assert 0.5 < min(found.values()) < max(found.values()) < 0.74


@pytest.mark.parametrize(("shift", "least", "most"), [(0, -0.2, 0.2), (1, 0.9, 1)])
def test_a_plain_concept_is_read_from_fewer_rows_than_columns(shift, least, most):
    generator, concept = np.random.default_rng(0), np.arange(120) % 2
    features = generator.normal(size=(120, 256)) + shift * np.outer(
        concept, generator.normal(size=256)
    )
    for probe, found in leakages(features, concept, all_probes=False).items():
        assert least <= found <= most, probe


def test_the_mlp_finds_a_product_of_columns(noise):
    concept = (noise[:, 0] * noise[:, 1] > 0).astype(int)
    oracle = cross_val_score(
        MLPClassifier(solver="lbfgs", max_iter=500, random_state=0), noise, concept, cv=3
    ).mean()
    found = leakages(noise, concept, all_probes=False)
    assert list(found) == ["linear", "mlp"]
    assert found["mlp"] > 2 * oracle - 1 - 0.08 > 0.7
    assert abs(found["linear"]) < 0.15


def test_trees_find_a_fingerprint_in_one_column(noise):
    concept = np.arange(ROWS) % 2
    noise[:, 0] = np.where(concept, 0.02 * noise[:, 1] + np.sign(noise[:, 0]), noise[:, 0])
    found = leakages(np.c_[noise[:, 0], np.random.default_rng(1).normal(size=(ROWS, 40))], concept)
    assert found.pop("trees") > max(0.7, max(found.values()) + 0.3)
    assert abs(found["linear"]) < 0.1


@pytest.mark.parametrize("width", [30, 300])
@pytest.mark.slow
def test_neighbours_find_many_small_clusters(width):
    generator = np.random.default_rng(0)
    cluster = np.arange(ROWS) % 500
    features = generator.normal(size=(500, width))[cluster]
    features += 0.1 * generator.normal(size=features.shape)
    if width > 100:
        features = features[:, :30] @ generator.normal(size=(30, width))
    concept = generator.integers(2, size=500)[cluster]
    found = leakages(features, concept)
    assert found["neighbours"] > 0.95
    assert found["linear"] < 0.25
    # Once the clusters are known to be units, there is nothing to find.
    assert max(leakages(features, concept, units=cluster).values()) < 0.12


def test_the_linear_probe_finds_a_faint_direction(noise):
    concept = np.arange(ROWS) % 2
    features = np.c_[noise[:, 1:], noise[:, 0], noise[:, 0] + 0.05 * concept]
    assert leakages(features, concept, all_probes=False)["linear"] > 0.9


def test_colour_is_read_from_the_pixels_of_painted_digits():
    digits = paint_digits(0).query("split == 'test'")
    pixels = np.stack(digits.image).reshape(len(digits), -1)
    found = leakages(pixels, pd.factorize(digits.colour)[0], units=digits.original.to_numpy())
    assert found["trees"] > 0.97


@pytest.mark.slow
def test_leakage_within_class_discounts_the_tie_to_the_target(noise):
    target = np.arange(ROWS) % 2
    concept = np.where(np.random.default_rng(1).random(ROWS) < 0.85, target, 1 - target)
    noise[:, 0] += 8 * target
    within = {"target": target, "family": "leakage_within_class"}
    assert min(leakages(noise, concept, target).values()) > 0.6
    assert max(map(abs, leakages(noise, concept, **within).values())) < 0.1
    noise[:, 1] += 8 * concept
    assert min(leakages(noise, concept, **within).values()) > 0.9


def test_concepts_of_mixed_sizes_each_get_their_own_score():
    generator = np.random.default_rng(0)
    sizes = {"a": 5, "b": 2, "c": 3, "d": 2, "e": 5, "f": 3}
    concepts = {name: generator.integers(size, size=600) for name, size in sizes.items()}
    features = np.hstack([np.eye(5)[concepts[name]] for name in "adf"])
    concepts["a"][::4] = -1
    labels, schema = problem(np.arange(600) % 2, role="search", **concepts)
    scores = probed(features, labels, schema)
    for name in sizes:
        found = [draws[0] for draws in by_probe(scores, "leakage", name).values()]
        assert found == pytest.approx([float(name in "adf")] * 4, abs=0.13), name


@pytest.mark.slow
def test_a_probe_that_is_reliably_wrong_is_flagged(noise):
    units = np.arange(ROWS)
    concept, fold = units % 2, unit_folds(units, 3, Context().seed)
    labels, schema = problem(concept, s=concept)

    def assessed():
        return assess(concept, probed(noise, labels, schema, 1000), labels, schema)

    assert below_chance(assessed().observed) == []
    # The three folds' directions sum to zero, so any two of them point away from the third.
    angle = 2 * np.pi * fold / 3
    noise[:, :2] += (4 * concept[:, None] - 2) * np.c_[np.cos(angle), np.sin(angle)]
    turned = assessed()
    assert ("s", "linear") in below_chance(turned.observed)
    assert probe_scores(turned.observed)["s"]["linear"] < -0.5


@pytest.mark.parametrize(("rows", "units"), [(2, 2), (7, 7), (30, 1), (30, 2)])
@pytest.mark.slow
def test_tiny_splits_constant_features_and_absent_labels_give_plain_json(rows, units):
    index = np.arange(rows)
    labels, schema = problem(index % 2, index % units, s=index % 2, t=index % 2)
    labels.concepts["t"][:] = -1
    scores = probed(np.ones((rows, 3)), labels, schema, 1000, within_class=True)
    own, other = (assess(guess, scores, labels, schema) for guess in (index % 2, index * 0))
    results = [
        own.intervals(),
        own.minus(other),
        group_accuracy(own.observed),
        below_chance(own.observed),
    ]
    json.dumps([*results, probe_scores(own.observed)], allow_nan=False)
    assert list(probe_scores(own.observed)) == ["s"]


def test_a_sample_for_probing_keeps_rare_values():
    concept = np.where(np.arange(50_000) < 40, 1, 0)
    rows = probed_rows(problem(np.zeros_like(concept), s=concept)[0], 1000)
    assert (len(rows), concept[rows].sum()) == (1000, 40)


def test_a_sample_for_trees_keeps_rare_values_and_the_balance():
    weights = np.repeat(np.float32([100, 1, 0]), [100, 10_000, 500])
    rows, kept = _sample(weights, np.random.default_rng(0).exponential(size=len(weights)), 2000)
    assert (len(rows), (rows < 100).sum()) == (2000, 100)
    assert kept[rows >= 100].sum() == pytest.approx(kept[rows < 100].sum(), rel=0.07)


@pytest.mark.slow
def test_scikit_learn_is_imported_only_to_grow_trees():
    modules = "cct.metrics.assessment, cct.workflows.new_head.trial.trial"
    check = f"import sys, {modules}; sys.exit('sklearn' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
