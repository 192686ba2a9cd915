"""MINE against closed forms, and the maximal correlation against its definition."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import entropy
from test_metrics import problem

from cct.core.labels import Labels
from cct.metrics.bootstrap import Resampler
from cct.metrics.intervals.resampled import maximal_correlation
from cct.metrics.probes import networks
from cct.metrics.probes.information import information_metrics, mutual_information
from cct.metrics.probes.suite import ProbeSettings, score_leakage
from cct.nn.context import Context

ROWS, STEPS = 4000, 400


def conditioned(features):
    return networks.conditioned(features, features)


def gaussians(rho, dimensions, idle):
    generator = torch.Generator().manual_seed(0)
    concept, noise = torch.randn(2, ROWS, dimensions, generator=generator)
    features = rho * concept + math.sqrt(1 - rho**2) * noise
    return conditioned(
        torch.cat([features, torch.randn(ROWS, idle, generator=generator)], 1)
    ), concept


@pytest.mark.parametrize(
    ("rho", "dimensions", "idle"), [(0, 3, 60), (0.5, 1, 0), (0.9, 1, 0), (0.8, 3, 20)]
)
@pytest.mark.slow
def test_gaussians_of_known_information(rho, dimensions, idle):
    truth = -dimensions / 2 * math.log(1 - rho**2)
    draws = mutual_information(
        *gaussians(rho, dimensions, idle),
        np.arange(ROWS),
        Resampler(np.arange(ROWS), 100),
        STEPS,
        Context(),
    )
    assert 0.8 * truth - 0.01 <= draws[0] <= truth + 0.03
    assert draws[1:].std() < 0.06


@pytest.mark.slow
def test_categories_through_a_noisy_channel_with_labels_missing():
    generator = np.random.default_rng(0)
    target, sent = generator.integers(4, size=(2, ROWS))
    received = np.where(generator.random(ROWS) < 0.7, sent, generator.integers(4, size=ROWS))
    concepts = {"a": np.where(np.arange(ROWS) % 4 > 0, sent, -1), "b": np.full(ROWS, -1)}
    features = conditioned(torch.eye(4)[np.c_[received, target]].flatten(1))
    labels = Labels(target, concepts, np.arange(ROWS))
    found = information_metrics(
        features, labels, "ab", Resampler(labels.units, 0), STEPS, Context()
    )
    assert found["mi/a"][0] == pytest.approx(math.log(4) - entropy([31, 3, 3, 3]), abs=0.07)
    assert found["target_mi"][0] == pytest.approx(math.log(4), abs=0.07)
    assert np.isnan(found["mi/b"][0])


@pytest.mark.slow
def test_remembering_copies_is_no_information():
    generator = torch.Generator().manual_seed(0)
    units = np.repeat(np.arange(100), 20)
    features, concept = (torch.randn(100, width, generator=generator)[units] for width in (30, 2))
    as_copies, as_strangers = (
        mutual_information(features, concept, each, Resampler(each, 0), STEPS, Context())[0]
        for each in (units, np.arange(2000))
    )
    assert as_copies < 0.2 < 1.5 < as_strangers


def test_a_rough_run_over_many_concepts_keeps_to_those_that_must_go():
    codes = np.random.default_rng(0).integers(2, size=(8, 60))
    labels, schema = problem(
        codes[0], role="search", **dict(zip("abcdefg", codes[1:], strict=True))
    )
    first, *rest = schema.concepts
    schema = replace(schema, concepts=(replace(first, role="suppress"), *rest))

    def scored(steps):
        effort = ProbeSettings(
            resamples=0, probed_rows=15, within_class=False, information_steps=steps
        )
        found = score_leakage(torch.eye(60).__getitem__, labels, schema, effort, Context())
        return {name for name in found if name.startswith("mi/")}

    assert scored(150) == {"mi/a"}
    assert len(scored(1200)) == 7


def alternating_expectations(joint):
    """The definition: the most that any f(a) and g(b) correlate, by Breiman and Friedman's loop."""
    of_a, of_b = joint.sum(1), joint.sum(0)
    g = np.random.default_rng(0).normal(size=len(of_b))
    for _ in range(2000):
        g = g - of_b @ g
        g /= np.sqrt(of_b @ g**2)
        f = joint @ g / of_a
        g = f @ joint / of_b
    return np.sqrt(of_a @ f**2)


@pytest.mark.parametrize("shape", [(2, 2), (2, 4), (5, 3)])
def test_hgr_is_the_highest_correlation_of_any_two_functions(shape):
    counts = np.random.default_rng(1).integers(1, 50, size=shape).astype(float)
    expected = alternating_expectations(counts / counts.sum())
    with_unused_values = np.pad(counts, ((0, 1), (1, 0)))
    assert maximal_correlation(with_unused_values[None])[0] == pytest.approx(expected)


def test_hgr_in_closed_forms():
    phi = (30 * 40 - 10 * 20) / math.sqrt(40 * 60 * 50 * 50)
    tables = [
        [[30, 10], [20, 40]],
        [[10, 30], [20, 60]],
        [[0, 7], [9, 0]],
        [[4, 5], [0, 0]],
        [[4, 0], [5, 0]],
    ]
    np.testing.assert_allclose(
        maximal_correlation(np.array(tables, float)), [phi, 0, 1, 0, np.nan], atol=1e-9
    )
