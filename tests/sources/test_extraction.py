"""Reading ahead, the size of small pictures, and the cache of features across sweeps."""

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from recipes import HEAD
from safetensors.torch import save_file
from samples import Bench, changed, write_pictures

from cct.core.errors import InputError
from cct.records.migrations import upgraded_manifest
from cct.sources.source import Source

SPEC = {
    "data": {"kind": "images", "path": "table.csv", "target": "shape"},
    "concepts": {"tint": "suppress"},
    "source": {"name": "timm:test_resnet", "weights": "weights.safetensors", "batch_size": 7},
    "space": HEAD,
}


@pytest.fixture
def folder(tmp_path):
    write_pictures(tmp_path, 120).to_csv(tmp_path / "table.csv", index=False)
    save_file(timm.create_model("test_resnet").state_dict(), tmp_path / "weights.safetensors")
    return tmp_path


@pytest.mark.parametrize(
    ("side", "given", "chosen"),
    [
        (30, {}, 80),
        (100, {}, 112),
        (300, {}, None),
        (30, {"enlarge": True}, None),
        (30, {"image_size": 40}, 40),
    ],
)
@pytest.mark.slow
def test_pictures_are_read_at_their_own_size_but_at_least_half_of_the_models(
    folder, side, given, chosen
):
    for path in folder.glob("images/*"):
        Image.open(path).resize((side + 9, side)).save(path)
    problem = Bench(folder, changed(SPEC, source=given)).problem
    assert problem.spec.source.image_size == chosen
    assert problem.source.backbone.preprocessing["input_size"][-1] == (chosen or 160)


def test_an_earlier_sweep_goes_on_enlarging():
    stored = {"spec": {"source": {"image_size": None}}, "started_with": {}}
    assert upgraded_manifest(stored)["spec"]["source"]["enlarge"]


def test_reading_ahead_gives_each_row_its_own_features_and_passes_errors_on(folder):
    problem = Bench(folder, SPEC).problem
    source, layers = problem.source, ["input", *problem.widths]
    files = problem.dataset.splits["train"].inputs
    torch.testing.assert_close(source.extract(files, layers, lambda _: None), source(files, layers))
    with pytest.raises(InputError, match="does not exist"):
        source.extract(np.array([*files, "gone.png"], object), layers, lambda _: None)


@pytest.mark.slow
def test_another_sweep_extracts_only_the_rows_that_none_has_seen(folder, monkeypatch):
    monkeypatch.setenv("CCT_CACHE", str(folder / "cache"))
    extracted, extract = [], Source.extract
    monkeypatch.setattr(
        Source, "extract", lambda s, rows, *rest: extracted.extend(rows) or extract(s, rows, *rest)
    )

    def stored(name, **sections):
        extracted.clear()
        bench = Bench(folder, changed(SPEC, **sections), name)
        return len(extracted), bench.store.get(bench.task.splits.train.features).tensors

    assert stored("first", data={"rows": {"train": 50}})[0] == 110
    count, mixed = stored("second", data={"seed": 5})
    assert count == 10
    assert (folder / "cache").stat().st_mode & 0o077 == 0
    assert stored("other size", source={"image_size": 48})[0] == 120
    for entry in folder.glob("cache/features/*"):
        entry.write_bytes(entry.read_bytes()[:-4] + b"oops")
    count, fresh = stored("damaged", data={"seed": 5})
    assert count == 120
    torch.testing.assert_close(mixed, fresh)


def test_nothing_is_kept_outside_the_store_unless_a_cache_is_named(folder, monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(folder / "home"))
    Bench(folder, SPEC, "alone")
    assert list(folder.glob("home/**/*.safetensors")) == []
    assert list(folder.glob("alone/features/*.safetensors"))
