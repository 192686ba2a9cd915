"""A model gives in cct what it gives in transformers, or is refused with the true cause."""

import json
from unittest.mock import MagicMock

import numpy as np
import pytest
import timm
import torch
import transformers
from architectures import (
    CAUSAL,
    CLASSIFIER,
    END,
    MASKED,
    built,
    edit_json,
    library_logits,
    long_tokenizer,
    saved,
)
from huggingface_hub.errors import GatedRepoError
from quick_edits import quick_edit, quick_spec
from samples import Bench, refusal, write_spec
from tiny_models import COUNTRIES, plain_pictures, reviews

import cct
from cct.sources.hugging_face import TextBackbone
from cct.sources.whole.hugging_face import HuggingFaceNetwork
from cct.sources.whole.load import open_network
from cct.spec.schema import SourceSpec

TEXTS = ["the film was good and the story was dull", "a story", "set in land3 and fine"]
LONG = "the film was good " * 50
AWKWARD = {
    "xlnet": (CLASSIFIER, "xlnet", {}, {"template": f"$A {END} [CLS]", "padding_side": "left"}),
    "convbert": (CLASSIFIER, "convbert", {}, {}),
    "fnet": (CLASSIFIER, "fnet", {}, {}),
    "a pad token in the config alone": (CLASSIFIER, "llama", {}, {"pad_token": None}),
    "no pad token": (
        CLASSIFIER,
        "llama",
        {"pad_token_id": None},
        {"template": f"[CLS] $A {END}", "pad_token": None},
    ),
    "bart": (CLASSIFIER, "bart", {}, {"template": f"[CLS] $A {END}"}),
    "no pad or end token": (CAUSAL, "gpt2", {}, {"pad_token": None, "eos_token": None}),
}


def opened(folder):
    return open_network(SourceSpec(name=f"hf:{folder}"), "text")


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", AWKWARD)
def test_a_batch_gives_what_each_row_gives_alone(tmp_path, name):
    loader, family, settings, of_tokenizer = AWKWARD[name]
    saved(tmp_path, built(loader, family, **settings), long_tokenizer(**of_tokenizer))
    texts = [*TEXTS, f"a {END} film"]
    assert_close(opened(tmp_path).answer(texts), library_logits(tmp_path, loader, texts))


def test_only_a_model_that_padding_changes_runs_row_by_row(tmp_path):
    assert not opened(saved(tmp_path / "bert", built(CLASSIFIER, "bert"))).runs_rows_alone
    network = opened(saved(tmp_path / "fnet", built(CLASSIFIER, "fnet")))
    alone, network.runs_rows_alone = network.answer(TEXTS), False
    assert (network.answer(TEXTS) - alone).abs().max() > 0.01


@pytest.mark.parametrize(("loader", "family"), [(CLASSIFIER, "convbert"), (MASKED, "fnet")])
@pytest.mark.slow
def test_such_a_model_is_edited_scored_and_exported(tmp_path, loader, family):
    source = saved(tmp_path / "model", built(loader, family))
    start = "[MASK] " if loader == MASKED else ""
    spec = quick_spec(tmp_path, source, space={"method": ["trained", "variants"]})
    country = spec["concepts"]["country"]
    country["templates"] = [start + each for each in country["templates"]]
    results = cct.sweep(spec, tmp_path / "out", trials=3)
    assert results.trials["error"].dropna().tolist() == []
    assert results.summary["baselines"]["original"]["test"]["drift"]["high"] < 1e-5
    for format in ("hf", "cct"):
        cct.export(tmp_path / "out", tmp_path / format, trial="t00003", format=format)
    texts = [start + text for text in TEXTS]
    expected = library_logits(tmp_path / "hf", loader, texts, 1)
    assert_close(cct.load_model(tmp_path / "cct")(texts), expected)


def test_a_language_model_is_read_before_an_end_token_that_its_tokenizer_appends(tmp_path):
    saved(tmp_path, built(CAUSAL, "llama"), long_tokenizer(f"[CLS] $A {END}"))
    assert_close(opened(tmp_path).answer(TEXTS), library_logits(tmp_path, CAUSAL, TEXTS, -2))


@pytest.mark.slow
def test_a_head_that_differs_from_the_embeddings_is_kept_though_the_config_ties_them(tmp_path):
    source = saved(tmp_path / "model", built(CAUSAL, "llama", tie_word_embeddings=False))
    edit_json(source / "config.json", tie_word_embeddings=True)
    cct.export(quick_edit(tmp_path, source), tmp_path / "again", trial="original")
    assert_close(cct.load_model(tmp_path / "again")(TEXTS), library_logits(source, CAUSAL, TEXTS))


def test_mobilebert_is_read_at_its_mask(tmp_path):
    model = built(MASKED, "mobilebert", hidden_size=48, true_hidden_size=32)
    texts = [f"[MASK] {text}" for text in TEXTS]
    found = opened(saved(tmp_path, model)).answer(texts)
    assert_close(found, library_logits(tmp_path, MASKED, texts, 1))


def test_any_other_misreading_is_caught_as_the_model_loads(tmp_path, monkeypatch):
    saved(tmp_path, built(CAUSAL, "llama"))
    readout = HuggingFaceNetwork.readout
    monkeypatch.setattr(
        HuggingFaceNetwork, "readout", lambda *given: readout(*given) - torch.tensor([0, 1])
    )
    with pytest.raises(cct.InputError, match="as its library does"):
        opened(tmp_path)


@pytest.mark.slow
def test_a_word_past_token_128_is_seen(tmp_path):
    model = built(CLASSIFIER, "llama")
    source = saved(tmp_path / "model", model)
    texts = [f"{LONG} {text} {COUNTRIES[n % 32]}" for n, text in enumerate(reviews(100)["text"])]
    words = {"country": {"role": "suppress", "words": COUNTRIES}}
    summary = cct.load_results(out := quick_edit(tmp_path, source, texts, concepts=words)).summary
    assert summary["baselines"]["original"]["test"]["spread/country"]["mean"] > 0.1
    assert summary["concepts"]["country"]["verdict"] != "no_effect"
    cct.export(out, tmp_path / "saved", trial="original")
    expected = library_logits(source, CLASSIFIER, texts[:3])
    assert_close(cct.load_model(tmp_path / "saved")(texts[:3]), expected)


@pytest.mark.slow
def test_a_chosen_limit_is_told_and_keeps_the_end_of_a_prompt(tmp_path):
    source = saved(tmp_path / "model", built(CAUSAL, "llama"))
    spec = quick_spec(tmp_path, source) | {"source": {"name": f"hf:{source}", "max_tokens": 6}}
    with pytest.warns(cct.InputWarning, match="longer than `source.max_tokens` of 6 tokens"):
        cct.sweep(spec, tmp_path / "out")
    cct.export(tmp_path / "out", tmp_path / "saved", trial="original")
    expected = library_logits(source, CAUSAL, ["and the story was dull"])
    assert_close(cct.load_model(tmp_path / "saved")(TEXTS[:1]), expected)


def test_roberta_is_cut_where_its_positions_end(tmp_path):
    model = built(CLASSIFIER, "roberta", max_position_embeddings=20, pad_token_id=1)
    network = opened(saved(tmp_path, model))
    assert_close(network.answer([LONG]), library_logits(tmp_path, CLASSIFIER, [LONG[:76]]))


@pytest.mark.parametrize(
    ("family", "config", "cause"),
    [
        ("bert", {"problem_type": "regression"}, "a regression model with several outputs"),
        ("bert", {"architectures": ["BertForTokenClassification"]}, "a tagger"),
        ("bert", {"architectures": ["BertForQuestionAnswering"]}, "kind of head is not supported"),
        ("bert", {"architectures": ["BertModel"]}, "no head to keep"),
        ("t5", {"architectures": ["T5ForConditionalGeneration"]}, "an encoder-decoder model"),
        (
            "qwen2_5_vl",
            {"architectures": ["Qwen2_5_VLForConditionalGeneration"]},
            "images and text",
        ),
    ],
)
def test_another_kind_of_model_is_refused_as_what_it_is(tmp_path, family, config, cause):
    config = {"architectures": ["BertForSequenceClassification"]} | config
    transformers.AutoConfig.for_model(family, **config).save_pretrained(tmp_path)
    with pytest.raises(cct.InputError, match=cause):
        opened(tmp_path)


def test_an_adapter_is_told_to_be_merged(tmp_path):
    (tmp_path / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA"}))
    with pytest.raises(cct.InputError, match=r"an adapter.*Merge it"):
        opened(tmp_path)


def test_a_gated_model_is_told_to_log_in(monkeypatch):
    def refuse(*_, **__):
        raise OSError("It cannot be loaded.") from GatedRepoError("401", response=MagicMock())

    monkeypatch.setattr(transformers.AutoConfig, "from_pretrained", refuse)
    with pytest.raises(cct.InputError, match=r"is gated.*hf auth login"):
        opened("some/model")


@pytest.mark.slow
def test_experts_are_said_to_be_no_sites(tmp_path):
    with pytest.warns(cct.InputWarning, match="its experts are no sites"):
        cct.sweep(
            quick_spec(tmp_path, saved(tmp_path / "m", built(CAUSAL, "mixtral"))), tmp_path / "o"
        )


@pytest.mark.parametrize("as_text", [False, True])
def test_chat_messages_are_not_read_as_their_printed_form(tmp_path, as_text):
    chats = ([{"role": "user", "content": text}] for text in reviews(60)["text"])
    rows = (json.dumps({"messages": json.dumps(chat) if as_text else chat}) for chat in chats)
    (tmp_path / "chats.jsonl").write_text("\n".join(rows))
    data = {"path": str(tmp_path / "chats.jsonl"), "input": "messages"}
    spec = quick_spec(tmp_path, saved(tmp_path / "m", built(CAUSAL, "llama")), data=data)
    assert "holds chat messages" in refusal("sweep", write_spec(tmp_path, spec), "--dry-run")


def test_a_timm_folder_whose_size_only_input_size_tells(tmp_path):
    model = timm.create_model("vit_tiny_patch16_224", num_classes=3, img_size=96, depth=1).eval()
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    edit_json(tmp_path / "config.json", model_args={"depth": 1})
    network = open_network(SourceSpec(name=f"timm:{tmp_path}"), "images")
    pixels = network.encode(plain_pictures())["pixel_values"]
    assert_close(network.answer(plain_pictures()), model(pixels).detach())


def test_under_a_new_head_a_text_is_read_to_the_model_s_limit(tmp_path):
    model = built("AutoModel", "bert", max_position_embeddings=700)
    saved(tmp_path, model, tokenizer := long_tokenizer(model_max_length=700))
    found = TextBackbone.load(str(tmp_path), None, "mean")([LONG * 3], torch.empty(1), ["output"])
    expected = model(**tokenizer([LONG * 3], return_tensors="pt")).last_hidden_state.mean(1)
    assert_close(found["output"], expected)


def test_under_a_new_head_a_model_that_padding_changes_runs_row_by_row(tmp_path):
    model, rows = built("AutoModel", "convbert"), reviews(200)
    rows.assign(side=np.arange(200) % 2).to_csv(tmp_path / "rows.csv", index=False)
    spec = {
        "source": f"hf:{saved(tmp_path / 'model', model)}",
        "data": {"kind": "text", "path": "rows.csv", "input": "text", "target": "mood"},
        "concepts": {"side": "suppress"},
        "space": {"layer": "output"},
    }
    found = Bench(tmp_path, spec).problem.source(TEXTS, ["output"])["output"]
    alone = (long_tokenizer()([text], return_tensors="pt") for text in TEXTS)
    assert_close(found, torch.cat([model(**each).last_hidden_state.mean(1) for each in alone]))
