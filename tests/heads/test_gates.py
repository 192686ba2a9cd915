"""Independent gates, and one distribution over combinations."""

import numpy as np
import pytest
import torch
from samples import LOANS_SPEC, Bench, changed, loans, refusal, write_loans, write_spec

from cct.heads.gates import Gates, JointGates
from cct.nn.context import Context
from cct.nn.optimisers import Adam
from cct.workflows.new_head.trial.base import Trial
from cct.workflows.new_head.trial.trial import run_trial


@pytest.mark.parametrize("kind", [Gates, JointGates])
def test_masks_are_drawn_with_the_gates_probabilities(kind):
    with Context().seeded():
        gates = kind([True, False, True], 1.0)
        gates.logits.data.normal_()
        masks = gates.sample(20_000).detach().round(decimals=4)
    assert set(masks.unique().tolist()) == {0, 1}
    assert masks[:, 1].all()
    torch.testing.assert_close(masks.mean(0), gates.probabilities(), atol=0.015, rtol=0)


def test_the_joint_distribution_can_say_either_one_and_ends_on_its_likeliest_combination():
    gates = JointGates([True, True, True], 1.0)
    one_of_three = gates.combinations.sum(1) == 1
    gates.logits.data = torch.where(
        one_of_three, gates.combinations @ torch.tensor([0, 0.1, 0]), -99
    )
    assert gates.sample(500).sum(1).round().unique().tolist() == [1]
    assert gates.probabilities().max() < 0.5
    assert gates.likeliest().tolist() == [0, 1, 0]


@pytest.mark.parametrize("kind", [Gates, JointGates])
def test_gates_descend_to_the_cheapest_mask(kind):
    with Context().seeded():
        gates = kind([True] * 3, 1.0)
        optimiser = Adam(gates.parameters(), 0.1)
        for _ in range(60):
            optimiser.descend((gates.sample(32) @ torch.tensor([-1.0, 1.0, -1.0])).mean())
    assert gates.likeliest().tolist() == [1, 0, 1]


@pytest.mark.parametrize("selection", ["gumbel", "gumbel_joint"])
@pytest.mark.slow
def test_the_rate_is_the_share_of_the_masks_drawn_every_m_epochs(selection, tmp_path, monkeypatch):
    write_loans(tmp_path)
    bench, masks, batches = Bench(tmp_path, LOANS_SPEC), [], []
    sample = Gates.sample

    def watched(gates, count):
        drawn = sample(gates, count)
        (masks if count == 1 else batches).append(drawn[0].tolist())
        return drawn

    monkeypatch.setattr(Gates, "sample", watched)
    config = bench.recipe(
        None, selection=selection, gate_loss="held_out", epochs=20, gate_every=3, gate_epochs=4
    )
    outcome = run_trial(Trial(bench.task, config, 0, bench.store, Context()))
    assert (len(masks), len(batches)) == (7, 7 * 4)
    assert list(outcome.details["suppression_rates"].values()) == pytest.approx(
        np.mean(masks, 0), abs=1e-5
    )
    assert "branch" in tuple(outcome.details["suppress"])


def test_a_joint_distribution_over_too_many_concepts_is_refused(tmp_path):
    loans(900, biased=False, seed=0).to_csv(tmp_path / "loans.csv")
    concepts = {name: {"bins": 2} for name in ("income", "distance", *(f"x{i}" for i in range(8)))}
    spec = {
        "data": {"path": "loans.csv", "target": "approved"},
        "space": {"selection": "gumbel_joint"},
        "search": {"screening": False},
    }
    spec = write_spec(tmp_path, changed(spec, concepts=concepts | {"branch": "search"}))
    assert "Use gumbel," in refusal("sweep", spec, "--dry-run")
