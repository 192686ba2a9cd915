"""With a GPU: `python -m pytest tests/cuda`. Ray, Optuna and pydantic are not needed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from device_scenario import RECIPES, tensor_task

from cct.data.modalities.vectors import VectorEncoder
from cct.methods.null_sampling.cflow import CFlow
from cct.methods.null_sampling.cvae import CVAE
from cct.methods.suppressor import Hints
from cct.nn.context import Context
from cct.sources.autoencoder import train_autoencoder
from cct.sources.source import Source
from cct.storage.storable import pack
from cct.storage.store import Artifact, Key, Store
from cct.workflows.new_head.trial.base import Trial
from cct.workflows.new_head.trial.stages import train_model
from cct.workflows.new_head.trial.trial import run_trial

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
CUDA = Context(device=torch.device("cuda"))
ON_THE_CPU = """
import sys, pathlib, torch, cct.workflows.new_head.trial.trial
from cct.storage.storable import Storable, unpack
from cct.storage.store import Key, Store
from cct.heads.predictor import Rows
store = Store(pathlib.Path(sys.argv[1]))
rows = store.get(Key("test", "rows")).tensors
logits = unpack(store.get(Key("test", "model")), Storable)(Rows(rows["features"], None))
assert not torch.cuda.is_available()
torch.testing.assert_close(logits, rows["logits"], atol=1e-4, rtol=1e-4)
"""


@pytest.mark.parametrize("name", RECIPES)
def test_a_trial_on_the_gpu_does_as_well_as_on_the_cpu(name, tmp_path):
    stores = Store(tmp_path / "gpu"), Store(tmp_path / "cpu")
    torch.cuda.reset_peak_memory_stats()
    on_gpu = run_trial(Trial(tensor_task(stores[0]), RECIPES[name], 0, stores[0], CUDA))
    assert torch.cuda.max_memory_allocated() > 0
    on_cpu = run_trial(Trial(tensor_task(stores[1]), RECIPES[name], 0, stores[1], Context()))
    assert on_gpu.scores["accuracy"][0] == pytest.approx(on_cpu.scores["accuracy"][0], abs=0.05)


def test_a_model_trained_on_the_gpu_runs_without_one(tmp_path):
    store = Store(tmp_path)
    task = tensor_task(store)
    trial = Trial(task, RECIPES["edit"], 0, store, CUDA)
    rows, predictor = trial.rows(task.splits.validation), train_model(trial)
    store.put(Key("test", "model"), pack(predictor))
    store.put(Key("test", "rows"), Artifact({"features": rows.features, "logits": predictor(rows)}))
    subprocess.run(
        [sys.executable, "-c", ON_THE_CPU, tmp_path],
        env={**os.environ, "CUDA_VISIBLE_DEVICES": ""},
        cwd=Path(__file__).parents[2],
        check=True,
    )


def test_a_fit_on_the_gpu_resumes_from_its_checkpoint(tmp_path):
    stores, epochs = (Store(tmp_path / "lost"), Store(tmp_path / "whole")), []

    def lose_once(stage, epoch, _):
        epochs.append(epoch)
        if len(epochs) == 2:
            raise InterruptedError

    task, context = tensor_task(stores[0]), Context(device=CUDA.device, on_epoch=lose_once)
    with pytest.raises(InterruptedError):
        run_trial(Trial(task, RECIPES["edit"], 0, stores[0], context))
    resumed = run_trial(Trial(task, RECIPES["edit"], 0, stores[0], context))
    whole = run_trial(Trial(tensor_task(stores[1]), RECIPES["edit"], 0, stores[1], CUDA))
    assert epochs[:4] == [1, 2, 2, 3]
    assert resumed.scores["accuracy"][0] == pytest.approx(whole.scores["accuracy"][0], abs=0.01)


def test_features_extracted_on_the_gpu_match_the_cpus():
    images = torch.rand(200, 3, 8, 8)
    source = Source(VectorEncoder([3, 8, 8]), train_autoencoder(images, "flatten", CUDA), 64, False)
    on_gpu, on_cpu = (
        source.to(d).extract(images.numpy(), ["code"], lambda _: None) for d in ("cuda", "cpu")
    )
    torch.testing.assert_close(on_gpu, on_cpu, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("method", [CFlow, CVAE])
def test_null_sampling_pictures_on_the_gpu_gives_what_the_cpu_then_gives(method):
    pixels, tint = torch.rand(200, 3 * 8 * 8), torch.arange(200) % 2
    fitted = method(epochs=2, epoch_steps=5).fit(
        pixels, {"tint": tint}, context=CUDA, hints=Hints(image_shape=(3, 8, 8))
    )
    on_gpu = fitted(pixels.to(CUDA.device)).cpu()
    torch.testing.assert_close(on_gpu, fitted.cpu()(pixels), atol=2e-2, rtol=0)
