"""The papers' sources and target networks, trained sources, and the ways to combine them."""

import numpy as np
import pytest
import torch
from handwriting_files import write_handwriting
from samples import LOANS_SPEC, QUICK_FLOW, Bench, changed, refusal, write_loans, write_spec
from torch import nn

import cct
from cct.data.modalities.images import ImageEncoder
from cct.heads.input_networks import InputNetwork
from cct.heads.ln2l import ENTROPY_WEIGHT, REVERSAL_WEIGHT, Unlearning
from cct.nn.context import Context
from cct.nn.convolutions import ChannelActNorm, start_from_batch
from cct.sources.fine_tune import SourceTraining, labels_loss, train_source
from cct.sources.six_layer import ActNormAutoencoder, SixLayer
from cct.sources.source import Source
from cct.storage.storable import unpack
from cct.workflows.new_head.trial.base import Trial
from cct.workflows.new_head.trial.recipe import HeadRecipe
from cct.workflows.new_head.trial.stages import trained_suppressor
from cct.workflows.new_head.trial.trial import run_trial

SOURCE = {"name": "six_layer", "channels": 4, "width": 16}


def spec_for(root, **sections):
    data = {"kind": "mnist", "path": str(root), "painting": {"rotated": 0.75, "colour": "palette"}}
    spec = {
        "data": data | {"rows": {"train": 257}},
        "concepts": {"colour": "search"},
        "source": SOURCE | {"training": {"epochs": 1}},
        "space": {"layer": "code"},
        "methods": {"iin": QUICK_FLOW},
    }
    return changed(spec, **sections)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_handwriting(tmp_path_factory.mktemp("handwriting"))


def convolutions(network):
    kinds = nn.Conv2d | nn.ConvTranspose2d
    return [
        (m.in_channels, m.out_channels, m.kernel_size[0], m.stride[0])
        for m in network.modules()
        if isinstance(m, kinds)
    ]


def test_the_networks_have_the_papers_layers():
    halvings = [(3, 64, 4, 2), (64, 128, 4, 2), (128, 256, 4, 2), (256, 512, 4, 2)]
    assert convolutions(SixLayer(64, 64, 20, "mean")) == [*halvings, (512, 20, 4, 1)]
    decoder = ActNormAutoencoder(64, 64, 20, "mean").decoder
    assert convolutions(decoder) == [
        (20, 512, 4, 1),
        *((o, i, k, s) for i, o, k, s in halvings[::-1]),
    ]
    assert convolutions(InputNetwork("three_layer", [3, 32, 32], None, None)) == halvings[:1]


def test_actnorm_starts_at_zero_mean_and_unit_variance_and_only_once():
    network, maps = (
        nn.Sequential(ChannelActNorm(3), nn.Tanh(), ChannelActNorm(3)),
        5 + 3 * torch.randn(8, 3, 4, 4),
    )
    start_from_batch(network, lambda: network(maps))
    variance, mean = torch.var_mean(network(maps), (0, 2, 3), correction=0)
    torch.testing.assert_close((mean, variance), (torch.zeros(3), torch.ones(3)), atol=1e-4, rtol=0)
    assert network(maps + 3).mean() > 0.5


def test_several_labels_sum_their_cross_entropies_and_skip_gaps():
    logits, codes = torch.randn(2, 5), torch.tensor([[1, -1], [0, 2]])
    first, second = logits[:, :2].log_softmax(1), logits[:, 2:].log_softmax(1)
    expected = -(first[0, 1] + first[1, 0] + second[1, 2]) / 2
    torch.testing.assert_close(labels_loss(logits, codes, [2, 3]), expected)


def test_a_source_learns_each_of_its_labels_and_the_original_is_untouched():
    generator = np.random.default_rng(0)
    labels = dict(zip(("top", "bottom"), generator.integers(2, size=(2, 400)), strict=True))
    images = generator.integers(200, size=(400, 16, 16, 3), dtype=np.uint8)
    images[:, :4] += (50 * labels["top"]).astype(np.uint8)[:, None, None, None]
    images[:, -4:] += (50 * labels["bottom"]).astype(np.uint8)[:, None, None, None]
    with Context().seeded():
        untrained = Source(ImageEncoder(16), SixLayer(16, 4, 2, "mean"), 64, False).freeze()
    training = SourceTraining(layer="code", epochs=12, batch_size=32, learning_rate=0.01)

    def readable(source, name):
        features = np.c_[source(images, ["code"])["code"], np.ones(400)]
        weights = np.linalg.lstsq(features[:300], labels[name][:300])[0]
        return ((features[300:] @ weights > 0.5) == labels[name][300:]).mean()

    trained = train_source(
        untrained, images[:300], {n: c[:300] for n, c in labels.items()}, training, Context()
    )
    assert min(readable(trained, name) for name in labels) > 0.9
    assert min(readable(untrained, name) for name in labels) < 0.75


@pytest.mark.slow
def test_the_autoencoder_learns_to_decode_from_every_layer(root, tmp_path):
    training = {"epochs": 12, "batch_size": 16, "learning_rate": 0.01}
    source = SOURCE | {"name": "actnorm_autoencoder", "training": training}
    bench = Bench(tmp_path, spec_for(root, source=source, space={"layer": ["conv2", "code"]}))
    backbone = unpack(bench.store.get(bench.staged.source), Source).backbone
    layers = bench.store.get(bench.task.splits.validation.features).tensors
    decoded, pictures = backbone.decode("code", layers["code"]), layers["input"] / 255
    assert (decoded - pictures).square().mean() < 0.7 * pictures.var(0).mean()
    torch.testing.assert_close(
        backbone.decode("conv2", layers["conv2"]), decoded, atol=1e-4, rtol=0
    )


@pytest.mark.slow
def test_a_source_takes_rows_that_no_split_has(tmp_path):
    write_loans(tmp_path)
    (tmp_path / "net.py").write_text("import torch\ndef build(): return torch.nn.Linear(12, 12)")
    source = {"name": "python:net.py:build", "training": {"epochs": 1, "labels": "channel"}}
    spec = changed(LOANS_SPEC, source=source, concepts={"channel": "suppress"})
    dataset = Bench(tmp_path, spec).problem.dataset
    taken, left = set(dataset.source_rows.row_hashes), set(dataset.splits["train"].row_hashes)
    assert (len(taken), len(left), taken & left) == (300, 300, set())


def test_a_network_trained_first_is_the_target_only_one_and_stays_frozen(root, tmp_path):
    def weights(trained_first):
        network = {"name": "three_layer", "channels": 4, "trained_first": trained_first}
        bench = Bench(tmp_path, spec_for(root, target_network=network))
        config = bench.recipe(("colour",), transfer="concat", epochs=2)
        models = (bench.predictor(each).target for each in (config, HeadRecipe(head=config.head)))
        return [model.own.layers[-1].weight for model in models]

    assert torch.equal(*weights(True))
    assert not torch.equal(*weights(False))


@pytest.mark.parametrize(
    ("network", "given"),
    [
        ({"name": "three_layer", "trained_first": True}, {"transfer": "concat"}),
        ({"name": "cnn", "channels": 2}, {"transfer": "concat"}),
        ({"name": "cnn", "channels": 2}, {"transfer": "network", "layer": "input"}),
    ],
    ids=["trained first", "batch norm and a last batch of one", "on the edited input"],
)
@pytest.mark.slow
def test_the_exported_model_gives_the_trials_logits(network, given, root, tmp_path):
    space = {"layer": given.get("layer", "code"), "transfer": given["transfer"]}
    bench = Bench(tmp_path, spec_for(root, target_network=network, space=space))
    logits = bench.export(bench.recipe(("colour",), epochs=1, **given), tmp_path / "model")
    model, images = (
        cct.load_model(tmp_path / "model"),
        bench.problem.dataset.splits["validation"].inputs,
    )
    torch.testing.assert_close(model(images), logits, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(model(images[:1]), logits[:1], atol=1e-3, rtol=1e-3)


def test_the_published_flow_takes_a_whole_flattened_map(root, tmp_path):
    flow = QUICK_FLOW | {"plain": True}
    spec = spec_for(
        root, source={"pooling": "flatten"}, space={"layer": "conv2"}, methods={"iin": flow}
    )
    bench = Bench(tmp_path, spec)
    flow = trained_suppressor(trial := bench.trial(bench.recipe(("colour",))))
    features = trial.rows(bench.task.splits.validation).features
    factors = flow.encode(features)
    assert factors.shape[1] == 8 * 8 * 8
    torch.testing.assert_close(flow.decode(factors), features, atol=1e-3, rtol=1e-3)


def test_ln2l_trains_its_predictor_and_reverses_that_gradient_for_the_network():
    features, codes = (
        torch.randn(6, 4, requires_grad=True),
        torch.tensor([[0], [1], [2], [0], [1], [2]]),
    )
    unlearning = Unlearning(4, [3])
    weight, logits = unlearning.predictor[0].weight, unlearning.predictor(features)
    mistakes = nn.functional.cross_entropy(logits, codes[:, 0])
    entropy = torch.distributions.Categorical(logits=logits).entropy().mean()
    expected = (
        torch.autograd.grad(
            -ENTROPY_WEIGHT * entropy - REVERSAL_WEIGHT * mistakes, features, retain_graph=True
        )[0],
        torch.autograd.grad(mistakes, weight)[0],
    )
    torch.testing.assert_close(
        torch.autograd.grad(unlearning(features, codes), (features, weight)), expected
    )


def test_ln2l_is_another_model_than_target_only(tmp_path):
    write_loans(tmp_path)
    bench = Bench(tmp_path, changed(LOANS_SPEC, target_network="mlp"))
    plain, unlearning = (
        run_trial(
            Trial(
                bench.task,
                bench.problem.space.for_baseline(name).draw(lambda _, d: d[0]),
                0,
                bench.store,
                Context(),
            )
        )
        for name in ("target_only", "ln2l")
    )
    assert plain.scores["accuracy"][0] != unlearning.scores["accuracy"][0]


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"source": {"image_size": 24}}, "multiple of 16"),
        ({"source": {"training": {"labels": "leter"}}}, "Did you mean 'letter'"),
        ({"source": {"training": {"labels": "digit"}}}, "0 values in the source's rows"),
        ({"source": {"training": {"layer": "conv9"}}}, "source.training.layer"),
        ({"source": {"training": {"epoch": 1}}}, "Did you mean 'epochs'"),
        ({"source": {"name": "identity"}}, "`channels` and `width`"),
        ({"space": {"transfer": "network"}}, "space.layer: input"),
        ({"space": {"zb": "auto"}}, "only cflow"),
        ({"data": {"painting": {"sigma": 0.1}}}, "colour: palette"),
    ],
)
def test_bad_settings_are_refused(sections, words, root, tmp_path):
    assert words in refusal("sweep", write_spec(tmp_path, spec_for(root, **sections)), "--dry-run")


def test_a_network_for_pictures_is_refused_for_a_table(tmp_path):
    write_loans(tmp_path)
    spec = write_spec(tmp_path, changed(LOANS_SPEC, target_network="cnn"))
    assert "Use small or mlp" in refusal("sweep", spec, "--dry-run")
