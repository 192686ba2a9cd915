"""An export is the source's folder with other weights, and is the model that was scored."""

import json
import re
import shutil

import numpy as np
import pytest
import timm
import torch
import transformers
from architectures import (
    CAUSAL,
    CLASSIFIER,
    built,
    edit_json,
    library_logits,
    long_tokenizer,
    saved,
)
from PIL import Image
from quick_edits import quick_edit, quick_spec
from safetensors.torch import load_file, save_file
from samples import run_sweep

import cct
from cct.model.formats.format import run_lines
from cct.spec.loader import load_spec
from cct.workflows.in_place.planning.problem import plan_in_place

pytestmark = pytest.mark.slow

TEXTS = ["the film was good", "set in land3 and a story"]
CARD = "---\nlicense: mit\n---\n# A tiny model\n"


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def exported(out, to, loader, trial="t00002"):
    """The `hf` export, once it is shown to give what the scored model gives."""
    cct.export(out, to, trial=trial, format="hf")
    cct.export(out, own := to.with_name(f"{to.name}-cct"), trial=trial)
    expected = cct.load_model(own)(TEXTS)
    torch.testing.assert_close(library_logits(to, loader, TEXTS), expected, atol=1e-4, rtol=1e-4)
    return to


def test_every_file_and_tensor_is_carried_over_but_old_copies_of_the_weights(tmp_path):
    templates = {"default": "{{messages}}", "tool_use": "{{tools}}"}
    source = saved(tmp_path / "m", built(CAUSAL, "llama"), long_tokenizer(chat_template=templates))
    before = load_file(source / "model.safetensors") | {"mtp.0.weight": torch.ones(2, 2)}
    save_file(before, source / "model.safetensors", {"format": "pt"})
    copies = ["pytorch_model.bin", "onnx/model.onnx", "checkpoint-5/model.safetensors", "a.gguf"]
    for name in ("LICENSE", "processor_config.json", "docs/notes.txt", "head.pt", *copies):
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_text("{}")
    (source / "README.md").write_text(CARD)
    shutil.copy(source / "model.safetensors", source / "backup.safetensors")

    def as_plain_text(folder, model, **sections):
        spec = quick_spec(folder, model, **sections)
        run_sweep(spec | {"source": {"name": f"hf:{model}", "chat": False}}, folder / "out")
        return exported(folder / "out", folder / "edited", CAUSAL)

    edited = as_plain_text(tmp_path, source)
    old, new = files_in(source), files_in(edited)
    assert old.keys() - new.keys() == {*copies, "backup.safetensors"}
    assert {name for name in new if new[name] != old.get(name)} == {
        "README.md",
        "model.safetensors",
    }
    after = load_file(edited / "model.safetensors")
    changed = {name for name, tensor in before.items() if not torch.equal(tensor, after[name])}
    assert {name.split(".")[-2] for name in changed} == {"o_proj", "down_proj"}
    assert transformers.AutoTokenizer.from_pretrained(edited).chat_template == templates

    (again := tmp_path / "again").mkdir()
    second = as_plain_text(again, edited, name="second")
    readme = (second / "README.md").read_text()
    assert readme.startswith("---\nlicense: mit\n---\n# second\n")
    assert re.findall(r"^# (.*)", readme, re.M) == ["second", "sweep", "A tiny model"]


@pytest.mark.parametrize("layout", ["shards", "pickle", "no prefix", "half config"])
def test_other_layouts_of_the_weights(tmp_path, layout):
    model = built(CAUSAL, "gpt2")
    source = saved(tmp_path / "m", model, max_shard_size="40KB" if layout == "shards" else "1GB")
    if layout == "pickle":
        (source / "model.safetensors").unlink()
        torch.save(model.state_dict(), source / "pytorch_model.bin")
    if layout == "no prefix":
        save_file(model.transformer.state_dict(), source / "model.safetensors", {"format": "pt"})
    if layout == "half config":
        edit_json(source / "config.json", dtype="bfloat16")
    out = quick_edit(tmp_path, source)
    cct.export(out, edited := tmp_path / "edited", trial="t00002", format="hf")
    assert "could not be matched" not in (edited / "README.md").read_text()
    assert not list(edited.glob("*.bin"))
    before, after = (library_logits(each, CAUSAL, TEXTS) for each in (source, edited))
    assert (before - after).abs().max() > 0.01


@pytest.mark.parametrize("change", ["gone", "other tokenizer"])
def test_without_its_source_the_winner_exports_as_it_was_scored_and_says_so(tmp_path, change):
    source = saved(tmp_path / "m", built(CLASSIFIER, "bert"))
    out = quick_edit(tmp_path, source)
    if change == "gone":
        shutil.rmtree(source)
    else:
        long_tokenizer("$A").save_pretrained(source)
    edited = exported(out, tmp_path / "edited", CLASSIFIER, "winner")
    assert "is gone or has changed" in (edited / "README.md").read_text()


@pytest.mark.parametrize("file", ["tokenizer", "config"])
def test_a_changed_tokenizer_or_config_is_another_source(tmp_path, file):
    source = saved(tmp_path / "m", built(CLASSIFIER, "bert"))
    out, spec = quick_edit(tmp_path, source), quick_spec(tmp_path, source)
    edit_json(source / "config.json", transformers_version="9.9")
    assert run_sweep(spec, out).summary["test_reads"] == 1
    if file == "config":
        edit_json(source / "config.json", hidden_act="relu")
    else:
        long_tokenizer("$A").save_pretrained(source)
    with pytest.raises(cct.InputError, match="the content of the source has changed"):
        run_sweep(spec, out)
    run_sweep(spec | {"store": {"path": str(out / "store")}}, tmp_path / "new")
    again = exported(tmp_path / "new", tmp_path / "original", CLASSIFIER, "original")
    assert torch.equal(*(library_logits(each, CLASSIFIER, TEXTS) for each in (again, source)))


def test_fine_tuning_is_trained_again_to_the_same_weights(tmp_path):
    search = {"baselines": "fine_tuning", "baseline_trials": 1}
    out = quick_edit(
        tmp_path, source := saved(tmp_path / "m", built(CLASSIFIER, "bert")), search=search
    )
    first = exported(out, tmp_path / "first", CLASSIFIER, "fine_tuning")
    shutil.rmtree(out / "store")
    second = exported(out, tmp_path / "second", CLASSIFIER, "fine_tuning")
    assert files_in(first) == files_in(second)
    assert files_in(first)["model.safetensors"] != files_in(source)["model.safetensors"]
    assert (
        json.loads((out / "summary.json").read_text())["baselines"]["fine_tuning"]["params"][
            "steps"
        ]
        == 2
    )


def served(folder):
    return run_lines(
        re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.S)[1], folder
    )


@torch.no_grad()
def test_deep_and_transparent_pictures_are_the_same_everywhere(tmp_path):
    torch.manual_seed(0)
    model = timm.create_model(
        "test_vit", num_classes=3, img_size=32, depth=2, dynamic_img_size=False
    )
    model.head.weight.normal_(0, 0.3)
    timm.models._hub.save_for_hf(model, tmp_path / "m", safe_serialization=True)
    (tmp_path / "m/LICENSE").write_text("Free")
    (tmp_path / "scans").mkdir()
    for n, values in enumerate(np.random.default_rng(0).integers(4096, size=(40, 4, 4))):
        Image.fromarray(values.repeat(8, 0).repeat(8, 1).astype("uint16")).save(
            tmp_path / f"scans/{n}.png"
        )
    spec = {
        "source": f"timm:{tmp_path / 'm'}",
        "data": {"kind": "images", "path": str(tmp_path / "scans")},
        "concepts": {"blur": {"role": "suppress", "transform": "blur"}},
        "space": {"transfer": "in_place", "method": "variants"},
        "search": {"trials": 1, "baselines": []},
    }
    run_sweep(spec, tmp_path / "out")
    for format in ("cct", "onnx", "timm"):
        cct.export(tmp_path / "out", tmp_path / format, trial="original", format=format)
    transparent = Image.new("RGBA", (32, 32))
    transparent.paste((200, 0, 0, 255), (8, 8, 24, 24))
    pictures = [Image.open(tmp_path / "scans/0.png"), transparent]
    problem = plan_in_place(load_spec(spec))
    as_swept = list(map(problem.read, pictures))
    assert 110 < np.mean(as_swept[0]) < 150
    assert as_swept[1].getpixel((0, 0)) == (255, 255, 255)

    expected, own = problem.network.answer(as_swept).softmax(1), served(tmp_path / "timm")
    pixels = torch.stack([own["transform"](own["as_rgb"](each)) for each in pictures])
    for found in (
        cct.load_model(tmp_path / "cct").predict_proba(pictures),
        served(tmp_path / "onnx")["predict"](pictures),
        own["model"](pixels).softmax(1),
    ):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    assert (tmp_path / "timm/LICENSE").read_text() == "Free"
