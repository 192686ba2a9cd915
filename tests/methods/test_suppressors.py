"""The contract that every method keeps, and what is particular to the factorising flow."""

import numpy as np
import pytest
import torch
from samples import ROOT
from sklearn.linear_model import LinearRegression, LogisticRegression

import cct
from cct.core.parameters import PROTOTYPES
from cct.methods import METHODS
from cct.methods.cas import CAS, coefficients, take_turns
from cct.methods.iin.pairs import PairSampler
from cct.methods.method import Method
from cct.methods.prototypes import make_prototypes
from cct.methods.suppressor import Hints
from cct.nn.context import Context, DivergedError
from cct.storage.storable import Storable, pack, unpack

OWN = ROOT / "tests/support/user_code" / "methods.py"
QUICK = {"steps": 150, "blocks": 2, "hidden": 16}
CASES = {
    "iin": ("iin", QUICK),
    "plain iin": (
        "iin",
        {**QUICK, "plain": True, "steps": 500, "blocks": 6, "learning_rate": 0.02},
    ),
    "cas": ("cas", {}),
    "cflow": ("cflow", {"epochs": 3}),
    "cvae": ("cvae", {"epochs": 5}),
    "leace": ("leace", {}),
    "splince": ("splince", {}),
    "transport": ("transport", {}),
    "variants": ("variants", {}),
    "flow matching": ("flow_matching", {"steps": 200, "hidden": 32}),
    "cells": ("cells", {"steps": 100}),
    "per mask": (f"python:{OWN}:DropMeans", {}),
    "gated": (f"python:{OWN}:Rotate", {}),
}


def planted(rows, seed):
    generator = torch.Generator().manual_seed(seed)
    codes = {
        name: torch.randint(2, (rows,), generator=generator) for name in ("tint", "size", "kind")
    }
    signal = torch.stack(list(codes.values()), dim=1) * 6.0
    latent = torch.cat([signal, torch.zeros(rows, 7)], dim=1) + torch.randn(
        rows, 10, generator=generator
    )
    return latent @ torch.linalg.qr(
        torch.randn(10, 10, generator=torch.Generator().manual_seed(0))
    ).Q, codes


def readable(features, codes):
    half = len(codes) // 2
    return (
        LogisticRegression().fit(features[:half], codes[:half]).score(features[half:], codes[half:])
    )


def fit(name, seed=0):
    reference, options = CASES[name]
    found = Method.named(reference, "test")
    method = Method(found.name, found.code, options)
    features, codes = planted(1500, 1)
    tint = codes["tint"].where(torch.arange(1500) % 3 > 0, -1)
    return method.fit(
        {"zb": 2} if method.kind.sized else {},
        features,
        {"tint": tint},
        keep={"kind": codes["kind"]},
        reference={"tint": 0},
        context=Context(seed=seed),
    )


def test_every_method_that_edits_features_is_in_this_suite():
    assert set(METHODS) - {"adjust"} <= {reference for reference, _ in CASES.values()}


@pytest.fixture(scope="module", params=CASES)
def fitted(request):
    return request.param, fit(request.param)


@pytest.mark.slow
def test_removes_the_concept_from_new_rows_and_keeps_the_others(fitted):
    features, codes = planted(2000, 2)
    edited = fitted[1](features)
    assert readable(features, codes["tint"]) > 0.99
    # These concepts are spread over all neurons, so clearing a few fails, as the paper found.
    assert (readable(edited, codes["tint"]) < 0.7) == (fitted[0] != "cas")
    assert readable(edited, codes["kind"]) > 0.95


@pytest.mark.slow
def test_is_frozen_and_treats_each_row_alone(fitted):
    features, _ = planted(20, 2)
    edit = fitted[1]
    assert not any(parameter.requires_grad for parameter in edit.parameters())
    torch.testing.assert_close(edit(features[3:4]), edit(features)[3:4], atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_survives_saving(fitted):
    features, _ = planted(20, 2)
    assert torch.equal(unpack(pack(fitted[1]), Storable)(features), fitted[1](features))


@pytest.mark.slow
def test_the_seed_alone_decides_the_fit(fitted):
    features, _ = planted(20, 2)
    state = torch.get_rng_state()
    assert torch.equal(fit(fitted[0])(features), fitted[1](features))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.fixture(scope="module")
def flow():
    features, codes = planted(1500, 1)
    return cct.IIN(zb=2, **QUICK).fit(features, codes, reference={"size": 1})


@pytest.mark.parametrize("prototype", PROTOTYPES)
def test_an_edit_sets_its_factor_and_leaves_the_others_untouched(flow, prototype):
    features, _ = planted(50, 2)
    before, after = flow.encode(features), flow.encode(flow.select(["size"], prototype)(features))
    others = [0, 1, *range(4, before.shape[1])]
    torch.testing.assert_close(after[:, others], before[:, others], atol=2e-3, rtol=0)
    expected = flow.prototypes[PROTOTYPES.index(prototype), 2:4].expand(50, 2)
    torch.testing.assert_close(after[:, 2:4], expected, atol=2e-3, rtol=0)
    assert (before[:, 2:4] - expected).abs().max() > 0.1


def test_the_empty_mask_is_the_exact_identity(flow):
    features, _ = planted(50, 2)
    assert torch.equal(flow.select([])(features), features)


def test_an_edit_gives_every_row_the_reference_value(flow):
    features, codes = planted(500, 2)
    probe = LogisticRegression().fit(features, codes["size"])
    assert probe.predict(flow.select(["size"])(features)).mean() > 0.95


def test_prototypes_are_mean_median_mode_and_zero():
    factors = torch.tensor([0.0, 0.0, 0.01, 0.02, 0.01, 3.0, 5.0, 7.0, 9.0, 11.0, 30.0])[:, None]
    mean, median, mode, zero = make_prototypes(factors)[:, 0].tolist()
    assert (mean, median, zero) == pytest.approx((65.04 / 11, 3.0, 0.0))
    assert mode <= 3.0
    skewed = torch.distributions.Gamma(3.0, 1.0).sample((3000, 1))
    assert make_prototypes(skewed)[2, 0] == pytest.approx(2.0, abs=0.5)


def test_pairs_share_their_concept_and_never_a_missing_label():
    codes = torch.tensor([[0, 1, -1, 0, 1, -1], [-1, -1, 2, 2, 5, 5]])
    first, second, concept = PairSampler(list(codes)).draw(2000)
    assert torch.equal(codes[concept, first], codes[concept, second])
    assert (codes[concept, first] >= 0).all()
    assert len(set(zip(first.tolist(), second.tolist(), strict=True))) == 14


@pytest.mark.parametrize(("rows", "epochs"), [(200, 1), (640, 3), (5000, 16)])
def test_few_rows_get_few_steps(rows, epochs):
    heard = []
    context = Context(on_epoch=lambda stage, epoch, figures: heard.append(epoch))
    cct.IIN(zb=1, blocks=1, hidden=4).fit(*planted(rows, 1), context=context)
    assert heard[-1] == epochs


def test_divergence_is_an_error_and_never_nan():
    features, codes = planted(200, 1)
    with pytest.raises(DivergedError, match="learning rate"):
        cct.IIN(zb=1, steps=50, learning_rate=1e6).fit(features, codes)


@pytest.mark.parametrize(
    ("features", "codes", "message"),
    [
        (torch.full((4, 9), torch.nan), [0, 1, 0, 1], "NaN"),
        (torch.randn(4, 9), [0, 0, -1, 0], "fewer than two values"),
        (torch.randn(4, 9), [0, 1], "each of 4 rows"),
        (torch.randn(4, 9), [0.2, 1.7, 0.1, 1.1], "integer code"),
        (torch.randn(4, 4), [0, 1, 0, 1], "Lower zb"),
    ],
)
def test_bad_tensors_are_refused(features, codes, message):
    with pytest.raises(cct.InputError, match=message):
        cct.IIN(zb=4).fit(features, {"tint": torch.tensor(codes)})


def test_measurements_pair_with_other_equal_rows_or_else_with_the_nearest():
    numbers = torch.tensor([[0.1, 5], [0.9, 7], [0.1, 5], [torch.nan, 1], [0.8, 7], [0.1, 5]])
    first, second, _ = PairSampler([numbers]).draw(1000)
    equal = {(a, b) for a in (0, 2, 5) for b in (0, 2, 5) if a != b}
    assert set(zip(first.tolist(), second.tolist(), strict=True)) == equal | {(1, 4), (4, 1)}


@pytest.mark.slow
def test_a_continuous_concept_goes_within_its_bins_too():
    generator = torch.Generator().manual_seed(0)
    amount = torch.rand(750, 1, generator=generator).repeat(4, 1)
    features = torch.randn(3000, 8, generator=generator)
    features[:, :2] += 8 * torch.cat([(6 * amount).sin(), (6 * amount).cos()], dim=1)
    features[:, 2:4] += 4 * torch.cat([(25 * amount).sin(), (25 * amount).cos()], dim=1)
    bins = {"amount": (amount[:, 0] > 0.5).long()}

    def explained(hints):
        edited = cct.IIN(zb=4, components=8, steps=400).fit(features, bins, hints=hints)(features)
        return (
            LinearRegression().fit(edited, (25 * amount).sin()).score(edited, (25 * amount).sin())
        )

    assert explained(Hints(measurements={"amount": amount})) < 0.5 * explained(None)


def test_cas_has_scikit_learns_coefficients():
    features = torch.randn(600, 5, generator=torch.Generator().manual_seed(0))
    codes = (features[:, :3] + features[:, 2:].flip(0)).argmax(1)
    expected = LogisticRegression(C=1 / (600 * 0.01), tol=1e-8).fit(features, codes).coef_.T
    np.testing.assert_allclose(coefficients(features, codes, 0.01, 300), expected, atol=0.01)


def test_cas_sets_each_concepts_own_neurons_and_no_others():
    generator = torch.Generator().manual_seed(0)
    tint, size = torch.randint(2, (2, 1000), generator=generator)
    features = torch.randn(1000, 8, generator=generator)
    features[:, [5, 2]] += 3 * tint[:, None]
    features[:, [0, 7]] += 3 * size[:, None]
    fitted = CAS(zb=2).fit(features, {"tint": tint, "size": size}, reference={"tint": 1})
    edited = fitted.select(["tint"])(features)
    assert (edited != features).any(0).nonzero()[:, 0].tolist() == [2, 5]
    torch.testing.assert_close(edited[:, 5], torch.full((1000,), 3.0), atol=0.35, rtol=0)
    assert take_turns(torch.tensor([[9, 8, 1, 0], [9, 7, 8, 0]]), 1) == [0, 2, 1, 3]
