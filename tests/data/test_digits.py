from itertools import combinations

import numpy as np
import pytest

from cct.spec.loader import load_spec
from cct.workflows.new_head.planning.problem import plan_problem


@pytest.fixture(scope="module")
def problem():
    return plan_problem(load_spec(None))


def test_splits_share_no_original_and_the_representative_one_has_no_task_labels(problem):
    splits = problem.dataset.splits
    assert all(
        not set(a.labels.units) & set(b.labels.units) for a, b in combinations(splits.values(), 2)
    )
    assert sum(len(set(split.labels.units)) for split in splits.values()) == 1797
    assert set(splits["representative"].labels.target) == {-1}


@pytest.mark.parametrize(
    ("split", "concept", "low", "high"),
    [
        ("train", "colour", 1, 1),
        ("test", "colour", 0.1, 0.18),
        ("validation", "colour", 0.1, 0.18),
        ("train", "marker", 0.5, 0.58),
        ("test", "loop", 1, 1),
    ],
)
def test_how_well_the_digit_tells_each_concept(problem, split, concept, low, high):
    labels = problem.dataset.splits[split].labels
    commonest = sum(
        np.bincount(labels.concepts[concept][labels.target == digit]).max() for digit in range(10)
    )
    assert low <= commonest / len(labels) <= high


def test_the_example_has_few_flow_fits_and_enough_trials_and_layers(problem):
    assert sum(count for _, _, count in problem.space.fits()) <= 8
    assert problem.spec.search.trials >= 40
    assert len(problem.widths) >= 3
