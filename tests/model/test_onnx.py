"""Exports are served by their own README's lines, on rows that their check never saw."""

import json
import re
import subprocess
import sys

import format_1_data
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image
from samples import ROOT, Bench, cli, loans, refusal, write_pictures
from tiny_models import reviews, save, text_model

import cct
from cct.data.modalities.table import TableEncoder
from cct.data.tables.dialect import Dialect
from cct.model.formats import FORMATS
from cct.model.formats.format import run_lines
from cct.model.formats.onnx.export import IR_VERSION, OPSET
from cct.model.formats.onnx.table import TableGraph

FIXTURES = ROOT / "tests/fixtures/format_1"


def assert_serves(model, batch, folder, expected=None):
    folder.mkdir()
    lines = FORMATS["onnx"].write(model, folder)
    assert FORMATS["onnx"].difference(model, folder, lines) < 1e-4
    predict = run_lines(lines, folder)["predict"]
    expected = model.predict_proba(batch) if expected is None else expected
    assert np.ptp(expected, axis=0).max() > 1e-3
    np.testing.assert_allclose(predict(batch), expected, atol=1e-4)
    np.testing.assert_allclose(predict(batch[:1]), expected[:1], atol=1e-4)
    assert str(ROOT).encode() not in (folder / "model.onnx").read_bytes()


def encoded_by_onnx(encoder, feed):
    table, helper = TableGraph(encoder, "encoded", "cct/"), onnx.helper
    output = helper.make_tensor_value_info("encoded", onnx.TensorProto.FLOAT, [None, None])
    graph = helper.make_graph(table.nodes, "table", table.inputs, [output], table.constants)
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)[0]


CELLS = ["Web", "a.b (c)", "Straße 1", "café", "（甲）", "7", "-2.5", "0", "x|y", "?", "", "ΟΔΟΣ"]  # noqa: RUF001
RESPELLINGS = [
    str,
    str.upper,
    str.casefold,
    " {}\u00a0".format,
    "{}.".format,
    "{}x".format,
    lambda cell: cell.replace("é", "e\u0301").replace(" ", "  "),
    lambda cell: cell.replace("7", "7.0"),
    lambda cell: cell.replace("7", "007"),
]


@given(st.lists(st.sampled_from(CELLS), min_size=1, unique=True))
@example(["True", "False"])
@example(["1", "0"])
def test_a_category_is_matched_however_it_is_spelled(known):
    encoder = TableEncoder.fit(pd.DataFrame({"c": known * 2}), {"c": "category"}, Dialect())
    cells = [respell(cell) for cell in [*CELLS, "1", "TRUE"] for respell in RESPELLINGS]
    found = encoded_by_onnx(encoder, {"c": np.array(cells, object)})
    differs = (found != encoder(pd.DataFrame({"c": cells})).numpy()).any(1)
    assert np.array(cells)[differs].tolist() == []


ODD_CELLS = [
    *("1e3", "1E3", "1000", "1e100", "+7", "007", "0.50", ".5", "5.", "1,000", "9007199254740993"),
    *("No. 5", "U.S.", "...", "wait…", "96 ℃", "№ 44", "½", "İzmir", "Maßstab", "Verschleißteil"),
    *("Voßstraße", "Barßel", "l´eau", "한국", "ｶﾞｽ", "ＡＢＣ", "７", "𝐀", "👩‍💻", "a\0", "N/A"),  # noqa: RUF001
]


@pytest.mark.parametrize(
    "dialect",
    [Dialect(), Dialect(exact_labels=True), Dialect(as_typed=True)],
    ids=["lenient", "exact", "typed"],
)
def test_a_category_is_matched_as_it_was_spelled_in_training(dialect):
    frame = pd.DataFrame({"c": ODD_CELLS * 2})
    encoder = TableEncoder.fit(frame, {"c": "category"}, dialect)
    found = encoded_by_onnx(encoder, {"c": np.array(ODD_CELLS * 2, object)})
    assert set(frame["c"][(found != encoder(frame).numpy()).any(1)]) == set()


@pytest.mark.slow
def test_the_serving_lines_put_stacked_accents_in_order(tmp_path):
    rows = loans(300, biased=False, seed=0)
    rows["channel"] = np.where(rows["approved"] == "yes", "Vie\u0302\u0323t", "Thai")
    rows.to_csv(tmp_path / "rows.csv", index=False)
    data = {"path": "rows.csv", "target": "approved"}
    bench = Bench(tmp_path, {"data": data, "concepts": {"branch": "suppress"}})
    bench.export(bench.recipe(), tmp_path / "model")
    assert_serves(cct.load_model(tmp_path / "model"), rows, tmp_path / "onnx")


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    def rows(count, seed):
        frame, generator = loans(count, biased=False, seed=seed), np.random.default_rng(seed)
        frame["opened"] = pd.to_datetime(generator.integers(18e3, 19e3, count), unit="D")
        for name in ("x0", "channel", "opened"):
            frame[name] = frame[name].mask(generator.random(count) < 0.1)
        return frame.assign(x1=frame["x1"].mask(frame["x1"] > 1, -999))

    rows(1500, 0).to_parquet((folder := tmp_path_factory.mktemp("table")) / "rows.parquet")
    spec = {
        "data": {"path": "rows.parquet", "target": "approved", "missing": -999},
        "concepts": {"branch": "suppress"},
        "space": {"method": ["iin", "leace", "splince", "transport", "cells", "adjust"]},
        "methods": {"iin": {"steps": 20, "blocks": 1}, "cells": {"steps": 50}},
    }
    return Bench(folder, spec), rows(300, 1)


NO_GATES = {"zb": None, "prototype": None}
TREES = {"head": "trees", "trees": 20, "leaves": 8}


@pytest.mark.parametrize(
    "recipe",
    [
        {"method": "iin", "transfer": "concat"},
        {"method": "leace", **NO_GATES, **TREES},
        {"method": "transport", **NO_GATES},
        {"method": "cells", "tolerance": 0.1, **NO_GATES},
    ],
    ids=lambda recipe: recipe["method"],
)
@pytest.mark.slow
def test_a_table_goes_in_raw(table, recipe, tmp_path):
    bench, new = table
    bench.export(bench.recipe(("branch",), **recipe), tmp_path / "model")
    assert_serves(cct.load_model(tmp_path / "model"), new, tmp_path / "onnx")


SERVER = """
import re, sys
for name in ("cct", "torch", "pandas", "onnx"):
    sys.modules[name] = None
PATH = sys.argv[1]
exec(re.search("```python(.*?)```", open(f"{PATH}/README.md").read(), re.S)[1])
print(predict({"income": [70], "distance": [None], "age": [30], "channel": ["Web"]}).tolist())
"""


@pytest.mark.slow
def test_the_command_s_export_is_served_without_cct_or_torch(tmp_path):
    sweep, to = FIXTURES / "goals/parity", tmp_path / "onnx"
    assert cli("export", sweep, "--trial", "winner", "--to", to, "--format", "onnx").exit_code == 0
    model = cct.load_model(sweep / "model")
    row = {"income": 70, "distance": None, "age": 30, "channel": "Web"}
    found = json.loads(subprocess.check_output([sys.executable, "-c", SERVER, to]))
    np.testing.assert_allclose(found, model.predict_proba([row]), atol=1e-4)
    assert json.loads((to / "classes.json").read_text()) == model.classes
    assert re.search(r"\| dp_gap \| [\d.]+ \(", (to / "README.md").read_text())


@pytest.mark.slow
def test_an_export_that_differs_from_the_model_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr("cct.model.formats.onnx.table.FARTHEST", 0.1)
    with pytest.raises(cct.SweepError, match="differ from the scored model's"):
        cct.export(FIXTURES / "goals/parity", tmp_path / "onnx", format="onnx")
    assert not (tmp_path / "onnx").exists()


@pytest.mark.parametrize("goal", ["number", "erasure"])
@pytest.mark.slow
def test_a_number_and_erased_features(goal, tmp_path):
    model, rows = cct.load_model(FIXTURES / f"goals/{goal}/model"), format_1_data.table()[:40]
    assert_serves(model, rows, tmp_path / "onnx", model(rows).numpy().squeeze())


@pytest.mark.slow
def test_vectors(tmp_path):
    vectors = np.random.default_rng(0).normal(5, 0.1, (900, 12)).astype(np.float32)
    np.savez(tmp_path / "rows.npz", x=vectors, y=vectors[:, 0] > 5, s=vectors[:, 1] > 5)
    data = {"kind": "features", "path": "rows.npz", "target": "y"}
    bench = Bench(tmp_path, {"data": data, "concepts": {"s": "suppress"}})
    bench.export(bench.recipe(("s",), method="splince", **NO_GATES), tmp_path / "model")
    assert_serves(cct.load_model(tmp_path / "model"), vectors[:50], tmp_path / "onnx")


@pytest.mark.slow
def test_texts_and_a_source_that_is_cut_after_its_layer(tmp_path):
    source = save(text_model("AutoModel", "bert", initializer_range=0.3), tmp_path / "bert")
    reviews(300).assign(side=np.arange(300) % 2).to_csv(tmp_path / "rows.csv", index=False)
    spec = {
        "source": source,
        "data": {"kind": "text", "path": "rows.csv", "target": "mood", "input": "text"},
        "concepts": {"side": "search"},
        "space": {"layer": "encoder.layer.0"},
    }
    bench = Bench(tmp_path, spec)
    scored = bench.export(bench.recipe(transfer="concat"), tmp_path / "model")
    model = cct.load_model(tmp_path / "model")
    torch.testing.assert_close(model(bench.problem.dataset.splits["validation"].inputs), scored)
    sizes = {name: each.numel() for name, each in model.source.backbone.named_parameters()}
    assert {name.split(".")[1] for name in sizes if not sizes[name]} == {"encoder", "pooler"}
    assert all(bool(size) == (".0." in name) for name, size in sizes.items() if ".layer." in name)
    # As many texts as tokens, and a text that is too long.
    for name, texts in {"a": ["a good", "bad", "he was"], "b": ["good " * 99, "", "bad"]}.items():
        tensors = model.preprocess(texts)
        torch.testing.assert_close(model.to_module()(tensors), model(texts), msg=name)
    assert_serves(model, [*reviews(20, 1)["text"], "good " * 99, ""], tmp_path / "onnx")


@pytest.mark.slow
def test_images(tmp_path):
    write_pictures(tmp_path, 120).to_csv(tmp_path / "rows.csv", index=False)
    spec = {
        "source": {"name": "timm:resnet18.a1_in1k", "image_size": 48},
        "data": {"kind": "images", "path": "rows.csv", "target": "shape"},
        "concepts": {"tint": "search"},
        "space": {"layer": "layer1+layer2"},
    }
    bench = Bench(tmp_path, spec)
    bench.export(bench.recipe(transfer="concat", epochs=1), tmp_path / "model")
    assert (tmp_path / "model/model.safetensors").stat().st_size < 4e6  # The whole has 45 MB.
    images = [Image.open(tmp_path / f"images/{number}.png") for number in range(9)]
    assert_serves(cct.load_model(tmp_path / "model"), images, tmp_path / "onnx")


@pytest.mark.parametrize(
    "name",
    [
        *(
            f"{method}_{form}"
            for method in ("cflow", "cvae")
            for form in ("table", "vectors", "pictures")
        ),
        "hf_image",
    ],
)
@pytest.mark.slow
def test_null_sampling_and_a_hugging_face_image_model(name, tmp_path):
    model = cct.load_model(FIXTURES / "models" / name)
    rows = format_1_data.batch(model.codebook.layout.kind)
    if getattr(rows, "dtype", None) == np.uint8:
        rows = list(map(Image.fromarray, rows))
    if name == "cvae_pictures":  # The fixture's tiny network predicts a constant, so replace it.
        reader = torch.nn.Linear(3 * 8 * 8, 4).requires_grad_(False)
        reader.weight.normal_(generator=torch.Generator().manual_seed(0))
        own = model.predictor.target.own
        own.layers, own.standardiser = torch.nn.Flatten(), reader
    assert_serves(model, rows, tmp_path / "onnx")


@pytest.mark.slow
def test_a_classifier_that_was_edited_in_place(tmp_path):
    model = cct.load_model(FIXTURES / "in_place/sweep/model")
    assert_serves(model, list(reviews(20, 1)["text"]), tmp_path / "onnx")


def test_the_module_is_exported_and_traced_for_any_batch():
    model = cct.load_model(FIXTURES / "sweep/model")
    few, more = (model.preprocess(format_1_data.table()[:count]) for count in (4, 30))
    free = ({name: {0: torch.export.Dim.DYNAMIC} for name in few},)
    exported = torch.export.export(model.to_module(), (few,), dynamic_shapes=free).module()
    with pytest.warns(Warning):  # noqa: PT030 - torch has deprecated tracing
        traced = torch.jit.trace(model.to_module(), (few,))
    for graph in (exported, traced):
        torch.testing.assert_close(graph(more), model(format_1_data.table()[:30]))


def test_a_format_that_does_not_suit_names_those_that_do(tmp_path):
    export = ("export", FIXTURES / "sweep", "--trial", "winner", "--to", tmp_path / "to")
    assert "exports as: cct, onnx" in refusal(*export, "--format", "hf")
    assert "Did you mean 'onnx'" in refusal(*export, "--format", "onx")
