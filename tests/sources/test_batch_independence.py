"""A row has the same features alone and in a batch, whatever the source's own habits."""

import pytest
import torch
import transformers
from format_1_data import sweep_specs, texts, write_data
from recipes import HEAD
from safetensors.torch import save_file
from samples import Bench, changed
from tokenizers import Tokenizer, models, pre_tokenizers

import cct
from cct.spec.loader import load_spec
from cct.workflows.new_head.workflow import NewHead

pytestmark = pytest.mark.slow

SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "vocab_size": 32, "pad_token_id": 0}
CONFIGS = {
    "longformer": {
        **SIZES,
        "num_attention_heads": 2,
        "intermediate_size": 8,
        "attention_window": 16,
    },
    "xlnet": {"d_model": 16, "n_layer": 2, "n_head": 2, "d_inner": 8, "vocab_size": 32},
    "mamba2": {
        **SIZES,
        "num_heads": 4,
        "head_dim": 8,
        "state_size": 4,
        "n_groups": 1,
        "chunk_size": 4,
    },
}


@pytest.fixture(scope="module")
def specs(tmp_path_factory):
    return sweep_specs(write_data(tmp_path_factory.mktemp("data")))


def saved_model(name, folder):
    words = ["[PAD]", "[UNK]", *sorted({word for text in texts() for word in text.split()})]
    tokenizer = Tokenizer(models.WordLevel({w: n for n, w in enumerate(words)}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]")
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(name, **CONFIGS[name])
    )
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    return model.eval(), tokenizer


@pytest.mark.parametrize("name", CONFIGS)
def test_a_text_model_gives_the_mean_of_its_real_tokens(name, specs, tmp_path):
    model, tokenizer = saved_model(name, tmp_path / name)
    bench = Bench(tmp_path, changed(specs["text"], source=f"hf:{tmp_path / name}", space=HEAD))
    first, *_ = layers = list(bench.problem.widths)
    assert [layer[-2:] for layer in layers] == [".0", ".1"]
    for batch in (texts()[:3], texts()[:9], ["the soup", "was"]):  # Some are as long as wide.
        states = [
            model(torch.tensor([tokenizer.encode(text)]), output_hidden_states=True).hidden_states
            for text in batch
        ]
        # In some versions of transformers, Mamba's states leave out the embeddings.
        block = -3 if name == "mamba2" and model.norm_f(states[0][-2]).equal(states[0][-1]) else -2
        expected = torch.cat([each[block].mean(1) for each in states])
        torch.testing.assert_close(bench.problem.source(batch, [first])[first], expected)
    logits = bench.export(bench.recipe(), tmp_path / "model")
    inputs = bench.problem.dataset.splits["validation"].inputs
    torch.testing.assert_close(
        cct.load_model(tmp_path / "model")(inputs), logits, atol=1e-4, rtol=0
    )


def test_a_sweep_goes_on_after_transformers_is_upgraded(specs, tmp_path, monkeypatch):
    from samples import sweep_here

    saved_model("xlnet", tmp_path / "xlnet")
    spec = changed(specs["text"], source=f"hf:{tmp_path / 'xlnet'}")
    stored = sweep_here(tmp_path, spec).spec["provenance"]["hashes"]["the source"]
    monkeypatch.setattr("transformers.configuration_utils.__version__", "5.999.0")
    assert NewHead().plan(load_spec(spec)).fingerprint()["source"] != stored
    assert cct.sweep(spec, tmp_path / "out").spec["provenance"]["hashes"]["the source"] == stored


def test_mnasnet_loads_and_is_exported(specs, tmp_path):
    from torchvision.models import mnasnet0_5

    save_file(mnasnet0_5().state_dict(), tmp_path / "weights.safetensors")
    source = {"name": "torchvision:mnasnet0_5", "weights": "weights.safetensors", "image_size": 32}
    bench = Bench(tmp_path, changed(specs["images"], source=source))
    logits = bench.export(bench.recipe(), tmp_path / "model")
    inputs = bench.problem.dataset.splits["validation"].inputs
    torch.testing.assert_close(
        cct.load_model(tmp_path / "model")(inputs), logits, atol=1e-4, rtol=0
    )


def test_a_source_that_looks_at_other_rows_is_refused_or_run_row_by_row(specs, tmp_path):
    (tmp_path / "net.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Module):\n"
        "    def forward(self, rows):\n"
        "        return rows + rows.mean(0)\n"
    )
    spec = changed(specs["features"], source={"name": "python:net.py:Net"})
    with pytest.raises(cct.InputError, match="other features alone than in a batch"):
        Bench(tmp_path, spec)
    source = Bench(tmp_path, changed(spec, source={"batch_size": 1})).problem.source
    rows = torch.randn(3, 6)
    torch.testing.assert_close(source(rows, ["output"])["output"], 2 * rows)
