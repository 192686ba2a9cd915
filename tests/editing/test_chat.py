"""A chat model is prompted through its chat template, in the sweep and afterwards."""

import pytest
import torch
import transformers
from architectures import CAUSAL, built, library_logits, long_tokenizer, saved
from quick_edits import quick_edit, quick_spec
from samples import changed, refusal, write_spec
from tiny_models import COUNTRIES

import cct
from cct.sources.whole.load import open_network
from cct.spec.schema import SourceSpec

TEMPLATE = (
    "[CLS] the story is set {% for message in messages %}"
    "{{ 'he said' if message.role == 'user' else 'she said' }} {{ message.content }} and "
    "{% endfor %}{{ 'she said' if add_generation_prompt }}"
)
TEXTS = ["the film was good", "a dull story from land3 and land4"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat")
    return saved(folder, built(CAUSAL, "llama"), long_tokenizer(chat_template=TEMPLATE))


@torch.no_grad()
def replies(folder, texts, start=""):
    """The library's logits of each reply's next token."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    tokenizer, rows = transformers.AutoTokenizer.from_pretrained(folder), []
    for text in texts:
        prompt = f"[CLS] the story is set he said {text} and she said {start}"
        inputs = tokenizer(prompt, add_special_tokens=False, return_tensors="pt")
        rows.append(model(inputs["input_ids"]).logits[0, -1])
    return torch.stack(rows)


def test_texts_are_messages_unless_the_spec_says_otherwise(source):
    chat, plain = (open_network(SourceSpec(name=f"hf:{source}", chat=c), "text") for c in (1, 0))
    torch.testing.assert_close(chat.answer(TEXTS), replies(source, TEXTS))
    started = [(text, "a film") for text in TEXTS]
    torch.testing.assert_close(chat.answer(started), replies(source, TEXTS, "a film"))
    torch.testing.assert_close(plain.answer(TEXTS), library_logits(source, CAUSAL, TEXTS))
    assert not torch.allclose(chat.answer(TEXTS), plain.answer(TEXTS), atol=0.01)


@pytest.mark.slow
def test_the_export_s_replies_react_less(source, tmp_path):
    out = quick_edit(tmp_path, source, methods={"trained": {"steps": 60, "learning_rate": 0.003}})
    for format in ("hf", "cct"):
        cct.export(out, tmp_path / format, trial="t00002", format=format)
    variants = [f"the film {country} was good" for country in COUNTRIES]
    before, after = (replies(each, variants).std(0).mean() for each in (source, tmp_path / "hf"))
    assert after < 0.7 * before
    found = cct.load_model(tmp_path / "cct")(TEXTS)
    torch.testing.assert_close(found, replies(tmp_path / "hf", TEXTS))
    assert cct.load_results(out).trials["val_perplexity"].between(1, 1e4).all()


def test_tokens_that_continue_a_sentence_are_refused_as_a_reply(source, tmp_path):
    spec = quick_spec(tmp_path, source)
    concept = spec["concepts"]["country"] | {"contrast": [" he", " she"]}
    path = write_spec(tmp_path, changed(spec, concepts={"country": concept}))
    assert "set `source.chat: false`" in refusal("sweep", path, "--dry-run")
