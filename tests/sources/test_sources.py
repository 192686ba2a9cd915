"""Real pretrained models: their own preprocessing, default layers, and export."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from huggingface_hub import snapshot_download
from PIL import Image
from pretrained import DINO, FILES, MINILM, RESNET
from recipes import HEAD
from safetensors.torch import load_file, save_file
from samples import QUICK_FLOW, Bench, write_pictures

import cct
from cct.sources.hugging_face import ImageBackbone, TextBackbone
from cct.sources.vision import TimmBackbone, TorchvisionBackbone
from cct.sources.whole.vision import TimmNetwork, TorchvisionNetwork
from cct.spec.loader import load_spec
from cct.storage.storable import pack, unpack
from cct.workflows.new_head.planning.problem import plan_problem

JOINED = "layer3+layer4"
TEXTS = ["Fine.", "The soup was cold, and the waiter never came back to ask about it.", ""]


def folder_of(model):
    try:
        return snapshot_download(model, allow_patterns=FILES)
    except OSError:
        pytest.skip(f"{model} cannot be downloaded")


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    write_pictures(folder, 100).to_csv(folder / "table.csv", index=False)
    data = {"kind": "images", "path": str(folder / "table.csv"), "target": "shape"}
    return {
        "data": data,
        "concepts": {"tint": "suppress"},
        "space": HEAD,
        "methods": {"iin": QUICK_FLOW},
    }


@pytest.fixture(scope="module")
def reviews(tmp_path_factory):
    path = tmp_path_factory.mktemp("reviews") / "reviews.jsonl"
    rows = [
        {"text": f"On day {n} the {dish} was {taste}.", "taste": taste, "dish": dish}
        for n in range(30)
        for dish in ("soup", "steak")
        for taste in ("wonderful", "awful")
    ]
    pd.DataFrame(rows).to_json(path, orient="records", lines=True)
    data = {"kind": "text", "path": str(path), "target": "taste"}
    return {
        "data": data,
        "concepts": {"dish": "suppress"},
        "space": HEAD,
        "methods": {"iin": QUICK_FLOW},
    }


@pytest.fixture
def photo():
    return Image.fromarray(
        np.random.default_rng(0).integers(255, size=(90, 130, 3), dtype=np.uint8)
    )


def opened(spec, source, **overrides):
    return plan_problem(load_spec({**spec, "source": source}, overrides))


@pytest.mark.slow
def test_timm_by_name_and_from_a_folder_matches_timm_itself(pictures, photo):
    import timm

    folder = folder_of(RESNET)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, features_only=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    expected, last = (maps.mean((2, 3)) for maps in model(transform(photo)[None])[3:])
    for name in ("resnet18.a1_in1k", folder):
        problem = opened(pictures, {"name": f"timm:{name}", "enlarge": True})
        assert problem.widths == {"layer2": 128, "layer3": 256, "layer4": 512, JOINED: 768}
        found = problem.source([photo], ["layer3", JOINED])
        torch.testing.assert_close(found["layer3"], expected)
        torch.testing.assert_close(found[JOINED], torch.cat([expected, last], 1))


def test_joined_layers_are_checked_and_are_no_default_of_a_grid(pictures):
    source = {"name": "timm:resnet18.a1_in1k", "image_size": 32}
    assert JOINED not in opened(pictures, source, **{"search.sampler": "grid"}).widths
    with pytest.raises(cct.InputError, match="'layer5'"):
        opened(pictures, source, **{"space.layer": "layer4+layer5"})
    with pytest.raises(cct.InputError, match="not pooled"):
        opened(pictures, source, **{"space.layer": "input+layer4"})


@pytest.mark.slow
def test_torchvision_with_local_weights_matches_torchvision_itself(pictures, photo):
    from torchvision.models import ResNet18_Weights, resnet18

    weights = f"{folder_of(RESNET)}/model.safetensors"
    model = resnet18().eval()
    model.load_state_dict(load_file(weights))
    model.fc = torch.nn.Identity()
    problem = opened(
        pictures, {"name": "torchvision:resnet18", "weights": weights, "enlarge": True}
    )
    assert list(problem.widths) == ["layer2", "layer3", "layer4", JOINED]
    expected = model(ResNet18_Weights.DEFAULT.transforms()(photo)[None])
    torch.testing.assert_close(problem.source([photo], ["layer4"])["layer4"], expected)


@pytest.mark.slow
def test_dinov2_matches_transformers_itself(pictures, photo):
    from transformers import AutoImageProcessor, AutoModel

    folder = folder_of(DINO)
    pixels = AutoImageProcessor.from_pretrained(folder)(images=photo, return_tensors="pt")
    hidden = AutoModel.from_pretrained(folder)(**pixels, output_hidden_states=True).hidden_states
    problem = opened(pictures, {"name": f"hf:{DINO}", "pooling": "cls"})
    layers = list(problem.widths)
    assert [name.rpartition(".")[2] for name in layers] == ["5", "8", "11"]
    torch.testing.assert_close(
        problem.source([photo], layers)[layers[1]], hidden[9][:, 0], atol=1e-4, rtol=1e-4
    )


@pytest.mark.slow
def test_minilm_matches_transformers_itself_whatever_the_padding(reviews):
    from transformers import AutoModel, AutoTokenizer

    folder = folder_of(MINILM)
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
    expected = torch.cat(
        [model(**tokenizer(text, return_tensors="pt"))[0].mean(1) for text in TEXTS]
    )
    for name in (MINILM, folder):
        problem = opened(reviews, f"hf:{name}")
        last = "encoder.layer.5"
        found = problem.source.extract(
            np.array([*TEXTS, "word " * 3000], object), [last], lambda _: None
        )
        torch.testing.assert_close(found[last][:3], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("data", "model", "source"),
    [
        ("pictures", RESNET, {"name": "timm:{}", "image_size": 32}),
        ("pictures", DINO, {"name": "hf:{}", "image_size": 28}),
        ("reviews", MINILM, {"name": "hf:{}"}),
    ],
)
@pytest.mark.slow
def test_an_export_reproduces_its_trial_once_all_else_is_gone(
    data, model, source, request, tmp_path
):
    copied = shutil.copytree(folder_of(model), tmp_path / "work" / "pretrained")
    spec = {
        **request.getfixturevalue(data),
        "source": {**source, "name": source["name"].format(copied)},
    }
    bench = Bench(tmp_path / "work", spec)
    scored = bench.export(
        bench.recipe(bench.task.schema.names(), transfer="concat"), tmp_path / "model"
    )
    shutil.rmtree(tmp_path / "work")
    exported, inputs = (
        cct.load_model(tmp_path / "model"),
        list(bench.problem.dataset.splits["validation"].inputs),
    )
    torch.testing.assert_close(exported(inputs), scored, atol=2e-3, rtol=2e-3)
    torch.testing.assert_close(exported(inputs[:1]), scored[:1], atol=2e-3, rtol=2e-3)
    assert sorted(path.name for path in (tmp_path / "model").iterdir()) == [
        "model.json",
        "model.safetensors",
    ]


LAYERS = """
import torch

class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.activation = torch.nn.Conv2d(3, 12, 3), ACTIVATION
        self.gain = torch.full((12, 1, 1), 2.0)

    def forward(self, x):
        with open(LOG, "a") as log:
            log.write(f"{len(x)}\\n")
        return self.activation(self.conv(x)) * self.gain
"""
NET = """
from pathlib import Path
import torch
from safetensors.torch import load_file
from my_layers import Block

def build():
    net = torch.nn.Sequential(Block(), torch.nn.Conv2d(12, 16, 3, stride=2), torch.nn.Flatten())
    if READS_WEIGHTS:
        net[1].load_state_dict(load_file(Path(__file__).parent / "weights.safetensors"))
    return net
"""


@pytest.mark.parametrize(
    ("activation", "reads_weights"),
    [("torch.nn.functional.gelu", True), ("lambda x: x.abs()", False)],
)
@pytest.mark.slow
def test_a_users_module_is_run_once_and_exported_with_its_code(
    activation, reads_weights, pictures, tmp_path
):
    work, log = tmp_path / "work", tmp_path / "rows.log"
    work.mkdir()
    (work / "my_layers.py").write_text(
        LAYERS.replace("ACTIVATION", activation).replace("LOG", repr(str(log)))
    )
    (work / "net.py").write_text(f"{NET}\nREADS_WEIGHTS = {reads_weights}")
    save_file(torch.nn.Conv2d(12, 16, 3).state_dict(), work / "weights.safetensors")
    spec = {**pictures, "source": {"name": "python:net.py:build", "image_size": 16}}
    Bench(work, spec)
    bench = Bench(work, spec)
    assert bench.problem.widths == {"0": 12, "1": 16, "0+1": 28}
    samples_to_find_layers = 2 * (2 * 5 + 3 + 1 + 1)
    assert sum(map(int, log.read_text().split())) == 100 + samples_to_find_layers
    scored = bench.export(bench.recipe(("tint",), layer="0+1"), tmp_path / "model")
    shutil.rmtree(work)
    found = cct.load_model(tmp_path / "model")(
        list(bench.problem.dataset.splits["validation"].inputs)
    )
    torch.testing.assert_close(found, scored, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("source", "code", "words"),
    [
        ("timm:resnet81", "", "Did you mean"),
        ("torchvision:resnet81", "", "Did you mean"),
        ("resnet18", "", "timm:NAME"),
        ("python:{}:biuld", "def build(): ...", "Did you mean 'build'"),
        ("python:{}:build", "def build(): return 3", "Return a torch.nn.Module"),
        ("python:{}:build", "import no_such_library", "no_such_library"),
        (
            "python:{}:build",
            "import torch\ndef build(): return torch.nn.Linear(3, 3)",
            "fails on the first training rows",
        ),
    ],
)
@pytest.mark.slow
def test_a_bad_source_is_refused(source, code, words, pictures, tmp_path):
    (tmp_path / "net.py").write_text(code)
    with pytest.raises(cct.InputError, match=words):
        opened(pictures, source.format(tmp_path / "net.py"))


@pytest.mark.slow
def test_a_bfloat16_source_is_close_to_the_full_one_and_is_exported_as_it_ran(tmp_path):
    write_pictures(tmp_path).to_csv(tmp_path / "table.csv", index=False)
    (tmp_path / "net.py").write_text(
        "import torch\ndef build():\n torch.manual_seed(0)\n return torch.nn.Conv2d(3, 8, 3)"
    )
    features = []
    for lowered in (False, True):
        source = {"name": "python:net.py:build", "image_size": 16, "bfloat16": lowered}
        data = {"kind": "images", "path": "table.csv", "target": "shape"}
        bench = Bench(tmp_path, {"data": data, "concepts": {"tint": "search"}, "source": source})
        features.append(bench.trial(bench.recipe()).rows(bench.task.splits.validation).features)
    assert 0 < (features[0] - features[1]).norm() < 0.02 * features[0].norm()
    bench.export(bench.recipe(), tmp_path / "model")
    paths = bench.problem.dataset.splits["validation"].inputs
    assert torch.equal(cct.load_model(tmp_path / "model").features(paths), features[1])


SMALL_TIMM = "test_resnet.r160_in1k"
TINY = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def output_of(backbone, items):
    return backbone.freeze()(items, torch.empty(len(items)), ["output"])["output"]


def test_timm_takes_a_training_checkpoint_and_refuses_another_models(tmp_path):
    import timm

    state = timm.create_model(SMALL_TIMM, num_classes=5).state_dict()
    wrapped = {f"module.{key}": value for key, value in state.items()}
    torch.save({"epoch": 3, "state_dict": wrapped}, tmp_path / "last.pt")
    loaded = TimmBackbone.load(SMALL_TIMM, tmp_path / "last.pt", None, "mean")
    assert torch.equal(loaded.model.conv1[0].weight, state["conv1.0.weight"])
    whole = TimmNetwork.load(SMALL_TIMM, tmp_path / "last.pt")
    assert torch.equal(whole.model.fc.weight, state["fc.weight"])
    torch.save(torch.nn.Linear(2, 2).state_dict(), tmp_path / "other.pt")
    with pytest.raises(cct.InputError, match=r"lacks .*conv1"):
        TimmBackbone.load(SMALL_TIMM, tmp_path / "other.pt", None, "mean")


def test_torchvision_takes_weights_that_were_fine_tuned_on_other_classes(photo, tmp_path):
    from torchvision.models import squeezenet1_1

    weights = tmp_path / "weights.safetensors"
    save_file(squeezenet1_1(num_classes=3).state_dict(), weights)
    logits = output_of(TorchvisionBackbone.load("squeezenet1_1", weights, 32, "mean"), [photo])
    whole = TorchvisionNetwork.load("squeezenet1_1", weights, 32).freeze()
    assert whole.classes == ["0", "1", "2"]
    torch.testing.assert_close(whole.answer([photo]), logits)


@pytest.mark.parametrize("model_args", [{}, {"num_classes": 5}])
def test_given_weights_replace_those_of_a_timm_folder(model_args, tmp_path):
    import timm

    saved, given = (timm.create_model(SMALL_TIMM, **model_args) for _ in range(2))
    timm.models.save_for_hf(saved, tmp_path / "folder", model_args=model_args)
    save_file(given.state_dict(), tmp_path / "given.safetensors")
    loaded = TimmBackbone.load(
        str(tmp_path / "folder"), tmp_path / "given.safetensors", None, "mean"
    )
    assert torch.equal(loaded.model.conv1[0].weight, given.conv1[0].weight)


def saved_image_model(model, folder):
    from transformers import AutoImageProcessor, ViTImageProcessor

    model.eval().save_pretrained(folder)
    ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return AutoImageProcessor.from_pretrained(folder)


def saved_text_model(model, folder, **options):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate("?abcdefg")}, "?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words, **options).save_pretrained(folder)
    model.eval().save_pretrained(folder)
    return str(folder)


def test_a_masked_autoencoder_sees_every_patch_in_order(photo, tmp_path):
    from transformers import ViTMAEConfig, ViTMAEModel

    saved_image_model(ViTMAEModel(ViTMAEConfig(image_size=32, patch_size=8, **TINY)), tmp_path)
    found = output_of(ImageBackbone.load(str(tmp_path), None, "flatten"), [photo, photo])
    assert found.shape == (2, (1 + 16) * 16)
    torch.testing.assert_close(found[0], found[1])


def test_a_vision_transformer_reads_another_image_size(photo, tmp_path):
    from transformers import ViTConfig, ViTModel

    model = ViTModel(ViTConfig(image_size=32, patch_size=8, **TINY))
    pixels = saved_image_model(model, tmp_path)(
        photo, size={"height": 16, "width": 16}, return_tensors="pt"
    )
    torch.testing.assert_close(
        output_of(ImageBackbone.load(str(tmp_path), 16, "cls"), [photo]),
        model(**pixels, interpolate_pos_encoding=True)[0][:, 0],
    )


def test_a_checkpoint_that_leaves_the_encoder_random_is_refused(tmp_path):
    from transformers import DPRConfig, DPRContextEncoder

    # AutoModel takes every DPR checkpoint for a question encoder.
    folder = saved_text_model(DPRContextEncoder(DPRConfig(vocab_size=8, **TINY)), tmp_path)
    with pytest.raises(cct.InputError, match="would be random"):
        TextBackbone.load(folder, None, "mean")


def test_an_encoder_saved_without_its_decoder_is_read(tmp_path):
    from transformers import T5Config, T5EncoderModel

    model = T5EncoderModel(T5Config(vocab_size=8, d_model=16, d_ff=16, num_layers=1, num_heads=2))
    backbone = TextBackbone.load(saved_text_model(model, tmp_path), None, "mean")
    expected = model(torch.tensor([[1, 2]]))[0].mean(1)
    torch.testing.assert_close(output_of(backbone, ["a b"]), expected)


@pytest.fixture
def two_towers(tmp_path):
    from transformers import CLIPConfig, CLIPModel

    text = {**TINY, "vocab_size": 8, "max_position_embeddings": 6}
    config = CLIPConfig(text_config=text, vision_config={**TINY, "image_size": 32})
    return saved_text_model(CLIPModel(config), tmp_path)


def test_texts_are_cut_to_the_text_towers_length(two_towers):
    found = output_of(TextBackbone.load(two_towers, None, "mean"), ["a " * 6, "a " * 50])
    torch.testing.assert_close(found[0], found[1])


def test_the_first_token_of_a_causal_model_is_refused(two_towers):
    with pytest.raises(cct.InputError, match="Use mean"):
        TextBackbone.load(two_towers, None, "cls")


def test_texts_are_cut_on_the_tokenizers_side(tmp_path):
    from transformers import BertConfig, BertModel

    model = BertModel(BertConfig(vocab_size=8, **TINY), add_pooling_layer=False)
    folder = saved_text_model(model, tmp_path, truncation_side="left")
    backbone = unpack(pack(TextBackbone.load(folder, 4, "cls")), TextBackbone)
    found = output_of(backbone, ["a b c d e f", "c d e f"])
    torch.testing.assert_close(found[0], found[1])


@pytest.mark.slow
def test_a_sentence_transformer_is_cut_at_its_own_length_unless_told_otherwise():
    folder = folder_of(MINILM)
    assert TextBackbone.load(folder, None, "mean").max_tokens == 256
    assert TextBackbone.load(folder, 512, "cls").max_tokens == 512
