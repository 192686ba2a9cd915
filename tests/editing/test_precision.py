"""Training in bfloat16, against products that are rounded by hand."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

from cct.metrics.batch import Batch
from cct.nn.half_precision import Bfloat16Products
from cct.outputs import OUTPUTS
from cct.workflows.in_place.trial import workspace
from cct.workflows.in_place.trial.workspace import Workspace


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 3))


def test_only_the_products_with_the_given_weights_are_rounded(model):
    rows, (block, head) = torch.randn(8, 16), model
    with Bfloat16Products(block.parameters()):
        found = model(rows)
    hidden = nn.functional.linear(rows.bfloat16(), block.weight.bfloat16(), block.bias.bfloat16())
    assert torch.equal(found, head(hidden.float()))
    assert not torch.equal(found, model(rows))
    rounded, exact = (torch.autograd.grad(y.sum(), block.weight)[0] for y in (found, model(rows)))
    torch.testing.assert_close(rounded, exact, atol=0.05, rtol=0.02)


@pytest.mark.parametrize(
    ("offset", "is_quick", "expected"), [(0, True, True), (0, False, False), (1000, True, False)]
)
def test_bfloat16_is_used_only_where_it_is_quick_and_precise(
    model, monkeypatch, offset, is_quick, expected
):
    monkeypatch.setattr(workspace, "has_quick_bfloat16", lambda device: is_quick)
    block, head = model.requires_grad_(False)
    # The head takes the offset away again, but bfloat16 has lost the signal beneath it by then.
    block.bias += offset
    head.bias -= offset * head.weight.sum(1)
    rows, space = torch.randn(64, 16), object.__new__(Workspace)
    space.device, space.task = torch.device("cpu"), SimpleNamespace(may_train_in_bfloat16=True)
    space.network, space.output = lambda inputs, _: model(inputs["rows"]), OUTPUTS["classes"]
    space.block_weights = dict(block.named_parameters())
    space._ordinary_batches = lambda: iter([Batch({"rows": rows}, None, model(rows), {})])
    assert space.trains_in_bfloat16 is expected
