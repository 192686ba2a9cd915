"""Sites are found from a model's structure, and an edit folded there equals the edit itself."""

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from tiny_models import save, text_model
from torch import nn

from cct.metrics.batch import Batch
from cct.sources.whole.load import open_network
from cct.sources.whole.network import Network
from cct.spec.schema import SourceSpec
from cct.storage.storable import pack, unpack
from cct.storage.store import Artifact, Key, Store
from cct.workflows.in_place.planning.structure import checked_structure
from cct.workflows.in_place.trial.folding import Change, folded
from cct.workflows.in_place.trial.replay import Replay

TEXTS = ["the film was good", "a story set in land3 and bad", "he said"]


class Pixels(Network):
    def __init__(self, model):
        super().__init__()
        self.model, self.classes = model.eval(), ["a", "b", "c"]
        for module in model.modules():  # Fresh models start some of these at zero.
            if isinstance(module, nn.BatchNorm2d):
                module.weight.data.uniform_(0.5, 1.5)
                module.running_var.uniform_(0.5, 2)
            elif isinstance(module, nn.Linear) and not module.weight.any():
                module.reset_parameters()

    def encode(self, items):
        return {"pixel_values": torch.stack(items)}

    def run(self, inputs, positions):
        outputs = self.model(inputs["pixel_values"])
        return getattr(outputs, "logits", outputs)


def hf_resnet():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[2, 2])
    return transformers.ResNetForImageClassification(config)


IMAGE_MODELS = {
    "timm resnet": (lambda: timm.create_model("resnet10t", num_classes=3), "layer2.0.conv2"),
    "timm vit": (
        lambda: timm.create_model("test_vit", img_size=32, num_classes=3),
        "blocks.1.attn.proj",
    ),
    "convnext": (
        lambda: timm.create_model("test_convnext", num_classes=3, ls_init_value=0.5),
        "stages.2.blocks.1.mlp.fc2",
    ),
    "efficientnet": (
        lambda: timm.create_model("test_efficientnet", num_classes=3),
        "blocks.3.0.conv_pwl",
    ),
    "torchvision vit": (
        lambda: torchvision.models.VisionTransformer(32, 8, 2, 2, 16, 32, num_classes=3),
        "encoder.layers.encoder_layer_1.self_attention",
    ),
    "hf resnet": (hf_resnet, "resnet.encoder.stages.1.layers.0.layer.2.convolution"),
    "no blocks": (
        lambda: nn.Sequential(nn.Flatten(), nn.Linear(3072, 8), nn.ReLU(), nn.Linear(8, 3)),
        "1",
    ),
}


def check_folding(network, items, structure, wanted):
    site = next(site for site in structure.sites if site.name == wanted)
    inputs = network.encode(items)
    positions = network.readout(inputs) if network.per_token and not network.needs_a_mask else None
    batch = Batch(inputs, positions, network(inputs, positions), {})
    read, write, shift = torch.randn(3, site.width, 2) / site.width**0.5
    change = Change(read, write.T, shift[:, 0] * site.is_affine)

    def edit(module, _, output):
        own = output[0] if isinstance(output, tuple) else output
        axis = 1 if isinstance(module, nn.Conv2d) else -1
        own = own.movedim(axis, -1)
        own = (own + own @ change.read @ change.write + change.shift).movedim(-1, axis)
        return (own, *output[1:]) if isinstance(output, tuple) else own

    with network.model.get_submodule(wanted).register_forward_hook(edit):
        hooked = network(inputs, positions)
    replay, weights = Replay(network, structure.blocks), folded(network.model, site, change)
    size = (hooked - batch.reference).abs().max()
    assert size > 1e-5
    for _ in ("in full", "from the remembered block"):
        assert (replay.logits("", batch, weights, site.block) - hooked).abs().max() < 0.01 * size


@pytest.mark.parametrize("name", IMAGE_MODELS)
@torch.no_grad()
def test_image_models(name):
    torch.manual_seed(0)
    build, wanted = IMAGE_MODELS[name]
    network, items = Pixels(build()), list(torch.randn(3, 3, 32, 32))
    structure = checked_structure(network, items)
    assert not any("downsample" in s.name or "shortcut" in s.name for s in structure.sites)
    assert all(structure.band(band) for band in structure.usual_bands())
    assert structure.can_skip_blocks
    check_folding(network, items, structure, wanted)


@pytest.mark.parametrize(
    ("loader", "family", "block", "attention", "mlp"),
    [
        (
            "SequenceClassification",
            "bert",
            "bert.encoder.layer",
            "attention.output.dense",
            "output.dense",
        ),
        ("MaskedLM", "bert", "bert.encoder.layer", "attention.output.dense", "output.dense"),
        ("CausalLM", "gpt2", "transformer.h", "attn.c_proj", "mlp.c_proj"),
        ("CausalLM", "llama", "model.layers", "self_attn.o_proj", "mlp.down_proj"),
        ("CausalLM", "opt", "model.decoder.layers", "self_attn.out_proj", "fc2"),
    ],
)
@torch.no_grad()
def test_text_models(tmp_path, loader, family, block, attention, mlp):
    save(text_model(f"AutoModelFor{loader}", family, initializer_range=0.2), tmp_path)
    network = opened(tmp_path)
    structure = checked_structure(network, TEXTS)
    assert [site.name for site in structure.band("attention:1")] == [f"{block}.1.{attention}"]
    assert [site.name for site in structure.band("mlp:0-1")] == [f"{block}.{n}.{mlp}" for n in "01"]
    assert {site.is_affine for site in structure.sites} == {family != "llama"}
    assert structure.can_skip_blocks
    check_folding(network, TEXTS, structure, f"{block}.1.{mlp}")


@torch.no_grad()
def test_blocks_before_the_first_site_run_once():
    network, items = Pixels(timm.create_model("resnet10t", num_classes=3)), [torch.randn(3, 32, 32)]
    batch, runs = Batch(network.encode(items), None, torch.empty(0), {}), []
    replay = Replay(network, checked_structure(network, items).blocks)
    for name in ("layer1.0.conv1", "layer3.0.conv1"):
        network.model.get_submodule(name).register_forward_hook(lambda *_, n=name: runs.append(n))
    for _ in range(3):
        replay.logits("", batch, {}, 2)
    assert (runs.count("layer1.0.conv1"), runs.count("layer3.0.conv1")) == (1, 3)


@torch.no_grad()
def test_a_half_model_with_tied_embeddings_is_held_once_and_stays_half(tmp_path):
    model = text_model("AutoModelForCausalLM", "llama", initializer_range=0.2).bfloat16()
    save(model, tmp_path / "model")
    store, key = Store(tmp_path / "store"), Key("source", "0")
    store.put(key, pack(opened(tmp_path / "model")))
    stored = store.get(key)
    network = unpack(Artifact(stored.tensors, stored.notes), Network)
    assert sum(t.numel() for t in stored.tensors.values()) == model.num_parameters()
    assert {p.data_ptr() for p in network.parameters()} == {
        t.data_ptr() for t in stored.tensors.values()
    }
    assert {each.dtype for each in network.parameters()} == {torch.bfloat16}
    plain = model(network.encode(TEXTS[:1])["input_ids"]).logits[0, -1].float()
    torch.testing.assert_close(network.answer(TEXTS)[0], plain, atol=0.1, rtol=0)


def test_a_hugging_face_image_classifier_reads_pictures_as_its_processor_does(tmp_path):
    model, processor = (
        hf_resnet().eval(),
        transformers.ConvNextImageProcessor(size={"shortest_edge": 32}),
    )
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    image = Image.fromarray(
        np.random.default_rng(0).integers(256, size=(40, 50, 3), dtype=np.uint8)
    )
    found = opened(tmp_path).answer([image])
    torch.testing.assert_close(found, model(**processor(image, return_tensors="pt")).logits)


def opened(folder):
    return open_network(SourceSpec(name=f"hf:{folder}"), "text")
