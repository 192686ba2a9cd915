"""The CelebA and Waterbirds specs on stand-ins. benchmarks/stand_ins.py runs them whole."""

import pytest
from stand_in_images import SPECS, shrunk, write_stand_ins

from cct.context import Context
from cct.planning.problem import plan_problem
from cct.planning.staging import source_key, stage_inputs
from cct.spec.loading import load_matrix
from cct.store import Store
from cct.trial import run_trial


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_stand_ins(tmp_path_factory.mktemp("stand_ins"))


@pytest.mark.parametrize("name", SPECS)
def test_the_last_sweep_of_each_can_be_planned(name, root):
    problem = plan_problem(load_matrix(name, shrunk(name, root)).cells[-1].spec)
    assert problem.space.options
    assert (problem.dataset.source_rows is None) == (problem.spec.source.training is None)


@pytest.mark.slow
def test_resnet34_trained_on_four_labels_teaches_beside_resnet18_trained_first(root):
    overrides = shrunk("transfer_celeba", root) | {"data.rows.source": 64}
    problem, store = (
        plan_problem(load_matrix("transfer_celeba", overrides).cells[-1].spec),
        Store(root / "store"),
    )
    task = stage_inputs(problem, source_key(problem), store, Context()).task
    config = problem.space.draw(lambda _, domain: domain[0])
    assert (config.transfer, config.suppress) == ("concat", ("Wearing_Lipstick", "Heavy_Makeup"))
    assert len(problem.dataset.source_rows.labels) == 4
    assert run_trial(task, config, 0, store, Context()).scores["accuracy"][0] > 0.6
