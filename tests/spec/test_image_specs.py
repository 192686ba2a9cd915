"""The CelebA and Waterbirds specs on stand-ins. benchmarks/stand_ins.py runs them whole."""

import pytest
from stand_in_images import SPECS, shrunk, write_stand_ins

from cct.nn.context import Context
from cct.spec.loader import load_matrix
from cct.storage.store import Store
from cct.workflows.new_head.planning.inputs import source_key, store_inputs
from cct.workflows.new_head.planning.problem import plan_problem
from cct.workflows.new_head.trial.base import Trial
from cct.workflows.new_head.trial.trial import run_trial


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_stand_ins(tmp_path_factory.mktemp("stand_ins"))


@pytest.mark.parametrize("name", SPECS)
@pytest.mark.slow
def test_the_last_sweep_of_each_can_be_planned(name, root):
    problem = plan_problem(load_matrix(name, shrunk(name, root)).cells[-1].spec)
    assert problem.space.methods
    assert (problem.dataset.source_rows is None) == (problem.spec.source.training is None)


@pytest.mark.slow
def test_resnet34_trained_on_four_labels_teaches_beside_resnet18_trained_first(root):
    overrides = shrunk("transfer_celeba", root) | {"data.rows.source": 64}
    problem, store = (
        plan_problem(load_matrix("transfer_celeba", overrides).cells[-1].spec),
        Store(root / "store"),
    )
    task = store_inputs(problem, source_key(problem), store, Context()).task
    config = problem.space.draw(lambda _, domain: domain[0])
    assert (config.transfer, config.suppress) == ("concat", ("Wearing_Lipstick", "Heavy_Makeup"))
    assert len(problem.dataset.source_rows.labels) == 4
    assert run_trial(Trial(task, config, 0, store, Context())).scores["accuracy"][0] > 0.6
