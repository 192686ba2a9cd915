"""The ways in which large or wide data is handled give what the plain ways give."""

import numpy as np
import pytest
import torch
from recipes import HEAD
from samples import Bench
from sklearn.linear_model import Ridge

from cct.core.labels import Concept, Labels, Schema
from cct.data.modalities.vectors import VectorRows
from cct.heads.head import Examples, HeadSetup
from cct.heads.mlp import MlpHead
from cct.heads.predictor import Rows
from cct.methods.linear import LEACE
from cct.metrics import all_scores
from cct.metrics.predictions import Predictions
from cct.nn.context import Context
from cct.nn.standardiser import principal_axes
from cct.targets.kinds import Number
from cct.workflows.new_head.trial.trial import run_trial

SPEC = {
    "data": {"kind": "features", "path": "rows.npz", "target": "label"},
    "concepts": {"site": "search"},
    "space": HEAD,
    "methods": {"iin": {"steps": 30, "blocks": 1}},
}


@pytest.mark.parametrize(
    "given",
    [{"suppress": ()}, {"suppress": ("site",), "remedy": "retrained_head"}, {"suppress": None}],
)
@pytest.mark.slow
def test_features_that_are_never_copied_train_the_same_head(given, tmp_path, monkeypatch):
    generator = np.random.default_rng(0)
    label, site = generator.integers(2, size=(2, 800))
    vectors = generator.normal(size=(800, 10)) + np.c_[2 * label, 3 * site, np.zeros((800, 8))]
    np.savez(tmp_path / "rows.npz", vectors=vectors, label=label, site=site)
    copied = Bench(tmp_path, SPEC, "copied")
    expected = run_trial(copied.trial(copied.recipe(**given)))
    for module in (
        "data.modalities.vectors",
        "workflows.new_head.trial.training_rows",
        "heads.gates",
    ):
        monkeypatch.setattr(f"cct.{module}.COPIED_NUMBERS", 0)
    mapped = Bench(tmp_path, SPEC, "mapped")
    assert isinstance(mapped.problem.dataset.splits["train"].inputs, VectorRows)
    found = run_trial(mapped.trial(recipe := mapped.recipe(**given)))
    for key in ("stages", "suppress"):
        assert found.details[key] == expected.details[key]
    mask = tuple(found.details["suppress"])
    heads = (each.predictor(recipe.with_mask(mask)).target for each in (mapped, copied))
    torch.testing.assert_close(*(head.state_dict() for head in heads), atol=1e-4, rtol=0)


def test_iteration_finds_the_leading_axes_of_wide_features():
    scales = 1 / torch.arange(1, 1101) ** 0.7
    rows = torch.randn(1200, 1100, generator=torch.Generator().manual_seed(0)) * scales
    (variances, axes), (exact, exact_axes) = principal_axes(rows, 20), principal_axes(rows)
    assert len(variances) < 100
    torch.testing.assert_close(variances[:20], exact[:20], atol=0, rtol=0.01)
    assert (axes[:, :10] * exact_axes[:, :10]).sum(0).abs().min() > 0.999


def test_the_low_rank_form_of_a_linear_edit_is_the_same_edit(monkeypatch):
    generator, codes = torch.Generator().manual_seed(0), torch.arange(9000) % 3
    rows = 5 + (torch.randn(9000, 80, generator=generator) + codes[:, None]) * torch.arange(1, 81)
    edit = LEACE().fit(rows, {"c": codes})
    quick = edit(rows)
    monkeypatch.setattr("cct.methods.linear.NARROW", 1000)
    torch.testing.assert_close(quick, edit(rows), atol=2e-3, rtol=0)
    assert (quick[codes == 0].mean(0) - quick[codes == 2].mean(0)).abs().max() < 1e-2


def test_a_linear_head_for_a_number_is_ridge_regression():
    generator = torch.Generator().manual_seed(0)
    rows, weights = torch.randn(5000, 6, generator=generator), torch.rand(5000, generator=generator)
    truth = rows[:, 0] - rows[:, 1] ** 2 * weights
    train = Examples(Rows(rows, None), truth, weights=weights)
    setup = HeadSetup(values=HEAD | {"hidden": 0, "weight_decay": 0.4}, classes=1, target=Number())
    model = MlpHead().fit(train, train[:9], setup, Context())
    seen = np.c_[model.standardiser(rows), np.ones(5000)]
    for penalty, agrees in ((0.2, True), (0.4, False)):
        ridge = Ridge(penalty, fit_intercept=False).fit(seen, truth, weights / weights.sum())
        assert np.allclose(model(train.rows)[:, 0], ridge.predict(seen), atol=1e-4) == agrees


def test_very_many_groups_get_fewer_resamples_unless_hgr_is_judged():
    concept = Concept(name="c", role="search", values=tuple(range(50)), reference=0)
    schema = Schema(classes=tuple(range(400)), positive=None, concepts=(concept,))
    labels = Labels(np.arange(900) % 400, {"c": np.arange(900) % 50}, np.arange(900))
    assert len(Predictions(labels.target, {}, labels, schema, 1000, ["hgr/c"]).resampler) == 1001
    scores = all_scores(Predictions(labels.target, {}, labels, schema, 1000))
    assert (len(scores["hgr/c"]), scores["hgr/c"][0]) == (201, pytest.approx(1))
