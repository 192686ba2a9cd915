"""`cflow` and `cvae`, each on pictures, tables and vectors."""

import json
from dataclasses import replace

import pytest
import torch
from pretend_card import CARD, PretendCard, on_card
from sklearn.ensemble import ExtraTreesClassifier

from cct.core.errors import InputError
from cct.methods.null_sampling import size_search
from cct.methods.null_sampling.cflow import CFlow
from cct.methods.null_sampling.cvae import CVAE
from cct.methods.null_sampling.forms import PictureForm, TableForm
from cct.methods.suppressor import Hints
from cct.nn.checkpoint import Checkpoint
from cct.nn.context import Context, DivergedError
from cct.storage.storable import Storable, pack, unpack
from cct.storage.store import Key, Store

HINTS = {
    "picture": Hints(image_shape=(2, 3, 4)),
    "table": Hints(categories=((0, 3), (3, 5))),
    "vector": Hints(),
}
SMALL = {"epochs": 6, "batch_size": 64, "adversaries": 1, "adversary": "mlp", "channels": 16}
FLOW = CFlow(zb=2, levels=1, depth=2, autoencoder_epochs=4, **SMALL)
VAE = CVAE(levels=1, latent=4, code_side=2, **SMALL)
METHODS = {
    "cflow picture": replace(FLOW, levels=2, depth=1, learning_rate=0.03, mean_weight=0.3),
    "cflow table": FLOW,
    "cflow vector": FLOW,
    "cvae picture": replace(VAE, learning_rate=0.03, beta=0, adversary_weight=0.02, mean_weight=1),
    "cvae table": replace(VAE, learning_rate=0.03),
    "cvae vector": replace(VAE, latent=8, learning_rate=0.03),
}


def planted(form, rows, seed):
    """`tint` has three values, and `kind` has two."""
    generator = torch.Generator().manual_seed(seed)
    tint, kind = (torch.randint(values, (rows,), generator=generator) for values in (3, 2))
    noise = torch.randn(rows, 24, generator=generator)
    tints, kinds = torch.eye(3)[tint], torch.eye(2)[kind]
    if form == "picture":
        brightness = torch.stack([tint / 4, kind / 2], dim=1) + 0.25 + 0.04 * noise[:, :2]
        features = (brightness.repeat_interleave(12, dim=1) + 0.05 * noise.flip(0)).clamp(0, 1)
    elif form == "table":
        features = torch.cat([tints, kinds, noise[:, :3]], dim=1)
    else:
        mixing = torch.linalg.qr(torch.randn(10, 10, generator=generator.manual_seed(0))).Q
        features = (noise[:, :10] + 5 * torch.cat([tints, kinds, 0 * noise[:, :5]], dim=1)) @ mixing
    return features, {"tint": tint, "kind": kind}


def readable(features, codes):
    half = len(codes) // 2
    forest = ExtraTreesClassifier(20, min_samples_leaf=5, random_state=0)
    return forest.fit(features[:half], codes[:half]).score(features[half:], codes[half:])


def fit(name, context=None, rows=1500, keep=False, **options):
    form = name.split()[1]
    features, codes = planted(form, rows, 1)
    return replace(METHODS[name], **options).fit(
        features,
        {"tint": (2 * codes["tint"]).where(torch.arange(rows) % 4 > 0, -1)},
        keep={"kind": codes["kind"]} if keep else None,
        context=context,
        hints=HINTS[form],
    )


def brief_fit(name, context=None, **options):
    return fit(name, context, 200, True, **{"epochs": 3, "epoch_steps": 3, **options})


@pytest.fixture(scope="module", params=METHODS)
def fitted(request):
    return fit(request.param), *planted(request.param.split()[1], 1000, 2)


@pytest.mark.slow
def test_removes_the_concept_from_new_rows_and_keeps_the_rest(fitted):
    edit, features, codes = fitted
    invariant, concept_part = edit.null_samples(features, ["tint"])
    assert invariant.shape == concept_part.shape == features.shape
    assert readable(features, codes["tint"]) > 0.95
    # Chance is a third. In so short a fit, convolutions leave traces that a forest can find.
    most = 0.75 if isinstance(edit.form, PictureForm) else 0.5
    assert readable(invariant, codes["tint"]) < most
    assert readable(edit(features), codes["tint"]) < most
    assert readable(invariant, codes["kind"]) > 0.95
    assert readable(concept_part, codes["tint"]) > 0.9


@pytest.mark.slow
def test_is_frozen_treats_each_row_alone_and_survives_saving(fitted):
    edit, features, _ = fitted
    assert not any(parameter.requires_grad for parameter in edit.parameters())
    torch.testing.assert_close(edit(features[3:4]), edit(features)[3:4], atol=1e-4, rtol=1e-4)
    loaded = unpack(pack(edit), Storable)
    assert torch.equal(loaded(features), edit(features))
    assert torch.equal(*(each.null_samples(features, ["tint"])[1] for each in (loaded, edit)))
    with pytest.raises(InputError, match="Did you mean 'tint'"):
        edit.null_samples(features, ["tin"])


class LostError(Exception):
    pass


def resumed_and_whole(name, folder, lost_in, **options):
    checkpoint, heard = Checkpoint(Store(folder), Key.of("checkpoint", 1, {}), 0), []

    def listen(stage, epoch, figures):
        if "loss" in figures:
            heard.append(epoch)
            if len(heard) == lost_in:
                raise LostError

    context = Context(checkpoint=checkpoint, on_epoch=listen)
    with pytest.raises(LostError):
        brief_fit(name, context, **options)
    resumed = brief_fit(name, context, **options)
    assert heard[lost_in] == heard[lost_in - 1]
    assert checkpoint.store.find(checkpoint.key) is None
    return resumed, brief_fit(name, **options)


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.slow
def test_a_lost_fit_goes_on_to_the_same_result(name, tmp_path):
    state = torch.get_rng_state()
    resumed, whole = resumed_and_whole(name, tmp_path, 2, reinitialise=0.5, adversary_steps=2)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.fixture
def brief_probes(monkeypatch):
    monkeypatch.setattr(size_search, "PROBE_STEPS", 20)


@pytest.mark.usefixtures("brief_probes")
@pytest.mark.parametrize("lost_in", [4, 5, 8])
@pytest.mark.slow
def test_a_lost_calibration_goes_on_to_the_same_result(lost_in, tmp_path):
    resumed, whole = resumed_and_whole("cflow vector", tmp_path, lost_in, zb="auto")
    assert resumed.calibration == whole.calibration
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)


@pytest.mark.usefixtures("brief_probes")
@pytest.mark.parametrize(
    ("name", "options"), [*((name, {}) for name in METHODS), ("cflow vector", {"zb": "auto"})]
)
@pytest.mark.slow
def test_runs_wholly_on_its_device(name, options):
    features, _ = planted(name.split()[1], 5, 2)
    with PretendCard():
        edit = brief_fit(name, Context(device=CARD), **options)
        samples = edit.null_samples(features.to(CARD), ["tint"])
    assert all(map(on_card, [*samples, *edit.parameters(), *edit.buffers()]))
    torch.testing.assert_close(samples, brief_fit(name, **options).null_samples(features, ["tint"]))


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 1, "adversary_input": "encodings", "adversary": "resnet"},
        {"objective": "reverse", "adversary_input": "null_samples", "anneal": False},
    ],
)
@pytest.mark.slow
def test_other_ways_to_train_give_other_finite_edits(name, options):
    features, _ = planted(name.split()[1], 5, 2)
    edited = brief_fit(name, **options)(features)
    assert edited.isfinite().all()
    assert not torch.equal(edited, brief_fit(name)(features))


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("steps", [1, 8])
def test_divergence_is_an_error_even_in_the_last_step(name, steps):
    with pytest.raises(DivergedError, match="learning rate"):
        brief_fit(name, learning_rate=1e30, epochs=1, epoch_steps=steps)


@pytest.mark.slow
def test_one_flow_serves_every_mask():
    flow = FLOW.fit(*planted("vector", 1500, 1))
    features, codes = planted("vector", 1000, 2)
    for gone, kept in (("tint", "kind"), ("kind", "tint")):
        edited = flow.select([gone], "zero")(features)
        assert torch.equal(edited, flow.null_samples(features, [gone])[0])
        assert readable(edited, codes[gone]) < 0.65
        assert readable(edited, codes[kept]) > 0.95


@pytest.mark.slow
def test_a_vae_removes_several_concepts_together():
    vae = METHODS["cvae vector"].fit(*planted("vector", 1500, 1))
    features, codes = planted("vector", 1000, 2)
    assert all(readable(vae(features), column) < 0.65 for column in codes.values())
    with pytest.raises(InputError, match="together"):
        vae.null_samples(features, ["tint"])


@pytest.mark.slow
def test_a_kept_concept_survives_a_code_too_small_for_everything():
    features, codes = planted("vector", 1000, 2)
    kept, lost = (
        readable(fit("cvae vector", keep=keep, latent=1, epochs=3)(features), codes["kind"])
        for keep in (True, False)
    )
    assert kept > 0.95 > 0.85 > lost


@pytest.mark.slow
def test_calibration_finds_the_two_dimensions_that_three_values_take():
    flow = fit("cflow vector", rows=3000, zb="auto", epochs=1, adversary_weight=0.1)
    assert flow.zb == 2
    assert [step["decision"] for step in flow.calibration][-2:] == ["grow", "keep"]
    loaded = unpack(pack(flow), Storable)
    assert (loaded.zb, loaded.calibration) == (2, json.loads(json.dumps(flow.calibration)))
    assert brief_fit("cflow vector").calibration == []


def test_the_papers_vae_has_its_published_shape():
    features, hints = torch.rand(2, 3 * 32 * 32), Hints(image_shape=(3, 32, 32))
    method = CVAE(levels=4, channels=32, latent=3, epochs=1, epoch_steps=1, batch_size=2)
    vae = method.fit(features, {"tint": torch.arange(2)}, hints=hints)
    assert vae.posterior(vae.form(features))[0].shape == (2, 3, 8, 8)
    assert vae.encoder[-1].in_channels == 256


def test_pictures_go_through_in_chunks_and_come_back_at_their_own_size():
    form, features, sizes = PictureForm([1, 101, 130], 2), torch.rand(20, 101 * 130), []

    def there_and_back(rows):
        sizes.append(tuple(form(rows).shape))
        return form.restore(form(rows))

    assert torch.equal(form.in_chunks(there_and_back, features), features)
    assert sizes == [(9, 1, 104, 132), (9, 1, 104, 132), (2, 1, 104, 132)]


def test_a_tables_blocks_get_one_value_or_none_and_a_cross_entropy():
    form = TableForm(4, [[1, 4]])
    output = torch.tensor([[0.5, 1.0, 2.0, -1.0], [-3.0, -1.0, -2.0, -1.0]])
    assert form.restore(output).tolist() == [[0.5, 0, 1, 0], [-3, 0, 0, 0]]
    rows = torch.tensor([[1.5, 1, 0, 0], [-1, 0, 0, 0]])
    with_none = torch.nn.functional.pad(output[:, 1:], (0, 1))
    entropy = torch.nn.functional.cross_entropy(with_none, torch.tensor([0, 3]), reduction="none")
    torch.testing.assert_close(form.mixed_loss(output, rows), entropy + torch.tensor([1.0, 4.0]))


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        (CFlow, {"zb": 0}, "or 'auto'"),
        (CFlow, {"zb": "automatic"}, "or 'auto'"),
        (CFlow, {"depth": 0}, "depth is 0, and should be greater than 0"),
        (CFlow, {"noise": -1}, "greater than or equal to 0"),
        (CFlow, {"adversary_input": "null-samples"}, "'encodings' or 'null_samples'"),
        (CVAE, {"reinitialise": 1.5}, "less than or equal to 1"),
        (CVAE, {"beta": float("nan")}, "finite"),
        (CVAE, {"reconstruction": "l3"}, "'l1', 'l2' or 'mixed'"),
    ],
)
def test_bad_options_are_refused(method, options, message):
    with pytest.raises(InputError, match=message):
        method(**options)


@pytest.mark.parametrize(
    ("method", "hints", "message"),
    [
        (CFlow(zb=10), Hints(), "Lower zb"),
        (CFlow(zb="auto"), Hints(), "give zb a number"),
        (CVAE(), Hints(image_shape=(3, 2, 2)), "width 10"),
        (CVAE(), Hints(categories=((0, 4), (3, 6))), "overlaps"),
        (CFlow(), Hints(categories=((8, 11),)), "leaves the 10 columns"),
    ],
)
def test_inputs_that_do_not_suit_are_refused(method, hints, message):
    with pytest.raises(InputError, match=message):
        method.fit(*planted("vector", 40, 1), hints=hints)


@pytest.mark.slow
def test_on_a_narrow_table_of_numbers_the_cvae_needs_to_adapt():
    generator = torch.Generator().manual_seed(0)
    concept = torch.randint(2, (2000,), generator=generator)
    common = torch.randn(2000, 1, generator=generator) + concept[:, None]
    scores = common + 0.5 * torch.randn(2000, 9, generator=generator)

    def gap_left(**options):
        edited = CVAE(epochs=12, **options).fit(scores, {"c": concept})(scores).mean(1)
        return (edited[concept == 1].mean() - edited[concept == 0].mean()).abs()

    assert gap_left() < 0.25 < 0.7 < gap_left(adapt=False)


@pytest.mark.slow
def test_a_conditioned_flow_gives_every_ink_one_colour_and_keeps_the_shape():
    generator, tint = torch.Generator().manual_seed(0), torch.arange(600) % 3
    shapes = (torch.rand(600, 1, 16, generator=generator) < 0.4).float()
    inks = torch.tensor([[1, 0.2, 0.2], [0.2, 0.5, 0.2], [0.3, 0.3, 1]])
    pictures = (inks[tint, :, None] * shapes).flatten(1)
    method = replace(FLOW, conditioned=True, depth=1, learning_rate=0.02, sink_weight=0)
    flow = replace(method, adversary_weight=0.01, epochs=8).fit(
        pictures, {"tint": tint}, hints=Hints(image_shape=(3, 4, 4))
    )
    edited = unpack(pack(flow), Storable).null_samples(pictures, ["tint"])[0].view(600, 3, 16)
    colours = torch.stack(
        [(edited * shapes)[tint == k].sum((0, 2)) / shapes[tint == k].sum() for k in range(3)]
    )
    assert (colours - colours[0]).abs().max() < 0.08
    assert torch.equal(edited.mean(1, keepdim=True) > colours.mean() / 2, shapes.bool())
