"""A sentence-transformers model's own embedding, and pairs of texts, against transformers."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from architectures import built, edit_json, saved
from huggingface_hub import snapshot_download
from pretrained import FILES, MINILM
from safetensors.torch import save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from cct.core.errors import InputError
from cct.sources.hugging_face import TextBackbone
from cct.sources.sentence_embedding import SentenceEmbedding
from cct.sources.whole.load import open_network
from cct.sources.whole.network import Network
from cct.spec.schema import SourceSpec
from cct.storage.storable import pack, unpack

TEXTS = ["A short one.", "A sentence that is a good deal longer than the first one."]
MODULES, TANH = "sentence_transformers.models", "torch.nn.modules.activation.Tanh"


@pytest.fixture(scope="module")
def folder():
    return Path(snapshot_download(MINILM, allow_patterns=FILES, local_files_only=True))


def tokens_of(folder, *text):
    given = transformers.AutoTokenizer.from_pretrained(folder)(*text, return_tensors="pt")
    return transformers.AutoModel.from_pretrained(folder)(**given).last_hidden_state[0].detach()


def embedded(folder, items, prompt=None):
    loaded = TextBackbone.load(str(folder), None, "mean", prompt=prompt)
    backbone = unpack(pack(loaded), TextBackbone)
    return backbone(items, torch.empty(len(items)), ["sentence_embedding"])["sentence_embedding"]


@pytest.mark.slow
def test_minilm_is_the_normalised_mean_also_of_a_pair(folder):
    for items in (TEXTS, [tuple(TEXTS)]):
        means = [tokens_of(folder, *np.atleast_1d(item).tolist()).mean(0) for item in items]
        expected = torch.stack([mean / mean.norm() for mean in means])
        torch.testing.assert_close(embedded(folder, items), expected, atol=1e-5, rtol=0)


@pytest.mark.slow
def test_other_poolings_and_a_dense_layer(folder, tmp_path):
    shutil.copytree(folder, own := tmp_path / "model")
    steps = {"Transformer": "", "Pooling": "1_Pooling", "Dense": "2_Dense"}
    dense = {"in_features": 768, "out_features": 5, "bias": True, "activation_function": TANH}
    files = {
        "modules.json": [
            {"type": f"{MODULES}.{kind}", "name": kind, "path": path}
            for kind, path in steps.items()
        ],
        "1_Pooling/config.json": {
            "word_embedding_dimension": 384,
            "pooling_mode_max_tokens": True,
            "pooling_mode_cls_token": True,
            "pooling_mode_mean_tokens": False,
        },
        "2_Dense/config.json": dense,
    }
    (own / "2_Dense").mkdir()
    for name, content in files.items():
        (own / name).write_text(json.dumps(content))
    linear = torch.nn.Linear(768, 5).requires_grad_(False)
    save_file(linear.state_dict(prefix="linear."), own / "2_Dense/model.safetensors")
    pooled = [torch.cat([(each := tokens_of(folder, text))[0], each.amax(0)]) for text in TEXTS]
    expected = linear(torch.stack(pooled)).tanh()
    torch.testing.assert_close(embedded(own, TEXTS), expected, atol=1e-4, rtol=0)

    (own / "modules.json").unlink()
    assert "sentence_embedding" not in TextBackbone.load(str(own), None, "mean").named_layers()


PROMPTS = {"prompts": {"query": "a story said "}, "default_prompt_name": "query"}
WORDS = ["The Film was good", "set in land3 and Dull and bad"]


def tiny_embedder(folder, pooling=None, dense=(), lower_case=False, **settings):
    tokens = modules.Transformer(str(saved(folder / "bert", built("AutoModel", "bert"))))
    steps = [tokens, modules.Pooling(32, **pooling or {}), *dense, modules.Normalize()]
    SentenceTransformer(modules=steps, **settings).save(
        str(folder / "embedder"), create_model_card=False
    )
    edit_json(folder / "embedder/sentence_bert_config.json", do_lower_case=lower_case)
    return folder / "embedder"


@pytest.mark.parametrize(
    "settings",
    [
        PROMPTS,
        *(
            PROMPTS | {"pooling": {"pooling_mode": mode, "include_prompt": False}}
            for mode in ("mean", "cls", "max", "weightedmean")
        ),
        {"lower_case": True},
        {"truncate_dim": 8},
        {"dense": [modules.Dense(32, width, use_residual=True) for width in (32, 12)]},
    ],
    ids=" ".join,
)
@pytest.mark.slow
def test_each_setting_gives_the_library_s_embedding(tmp_path, settings):
    own = tiny_embedder(tmp_path, **settings)
    expected = SentenceTransformer(str(own), device="cpu").encode(WORDS, convert_to_tensor=True)
    torch.testing.assert_close(embedded(own, WORDS), expected, atol=1e-5, rtol=0)
    plain = embedded(tiny_embedder(tmp_path / "plain"), WORDS)
    assert plain.shape != expected.shape or (plain - expected).abs().max() > 1e-2


@pytest.mark.parametrize("prompt", ["he said ", ""])
@pytest.mark.slow
def test_a_given_prompt_replaces_the_default_for_features_and_in_place(tmp_path, prompt):
    pooling = {"pooling_mode": "mean", "include_prompt": False}
    own = tiny_embedder(tmp_path, pooling, **PROMPTS)
    expected = SentenceTransformer(str(own), device="cpu").encode(
        WORDS, prompt=prompt, convert_to_tensor=True
    )
    whole = open_network(SourceSpec(name=f"hf:{own}", prompt=prompt), "text")
    for found in (embedded(own, WORDS, prompt), unpack(pack(whole), Network).answer(WORDS)):
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
    assert (embedded(own, WORDS) - expected).abs().max() > 1e-2


def test_a_classifier_takes_no_prompt(tmp_path):
    own = saved(tmp_path, built("AutoModelForSequenceClassification", "bert"))
    with pytest.raises(InputError, match="prompt is for embedders"):
        open_network(SourceSpec(name=f"hf:{own}", prompt="he said "), "text")


def test_a_step_that_is_misread_is_caught_as_the_model_loads(tmp_path, monkeypatch):
    monkeypatch.setattr(SentenceEmbedding, "forward", lambda _, tokens, __: tokens[:, 0])
    with pytest.raises(InputError, match="as sentence-transformers does"):
        TextBackbone.load(str(tiny_embedder(tmp_path)), None, "mean")
