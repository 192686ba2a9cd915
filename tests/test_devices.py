"""Every stage keeps to its device. tests/cuda has the same scenario for a real GPU."""

import numpy as np
import pytest
import torch
from device_scenario import CONFIGS, tensor_task
from PIL import Image
from pretend_card import CARD, PretendCard, on_card

from cct.checkpoint import Checkpoint
from cct.context import Context
from cct.evaluation import score_with_intervals
from cct.sources.autoencoder import train_autoencoder
from cct.sources.six_layer import ActNormAutoencoder, SixLayer
from cct.sources.source import Source
from cct.sources.training import SourceTraining, train_source
from cct.sources.views import ImageView, TensorView
from cct.sources.vision import TimmBackbone
from cct.stages.models import Stages
from cct.store import Key, Store
from cct.trial import run_trial


def test_the_stand_in_refuses_what_a_gpu_would():
    with PretendCard():
        x = torch.ones(3).to(CARD)
        assert (x[torch.tensor([0, 1])] * torch.tensor(2.0)).device == CARD
        assert (x.cpu() + torch.ones(3)).tolist() == [2, 2, 2]
        for mistake in (
            lambda: x + torch.ones(3),
            x.numpy,
            lambda: torch.ones(3)[x.long()],
            lambda: torch.nn.Linear(3, 1)(x),
        ):
            with pytest.raises(RuntimeError, match="mixes"):
                mistake()


BY_DEFAULT = {"edit", "gates", "transport", "thresholds"}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in BY_DEFAULT else pytest.mark.slow) for n in CONFIGS]
)
def test_a_trial_runs_wholly_on_its_device_and_gives_the_same_result(name, tmp_path):
    store, other = Store(tmp_path / "card"), Store(tmp_path / "cpu")
    task, context = tensor_task(store), Context(device=CARD)
    with PretendCard():
        outcome = run_trial(task, CONFIGS[name], 1, store, context)
        stages = Stages(task, CONFIGS[name].with_mask(outcome.suppress), 1, store, context)
        rows, labels = stages.rows(task.validation.features), stages.labels(task.validation)
        audit = score_with_intervals(stages.predictor, rows, labels, task.schema, context)
    assert all(map(on_card, stages.predictor.state_dict().values()))
    expected = run_trial(tensor_task(other), CONFIGS[name], 1, other, Context())
    assert audit["accuracy"]["mean"] == expected.scores["accuracy"][0] > 0.8


def test_sources_train_and_extract_on_their_device():
    images = torch.rand(20, 3, 8, 8)
    preprocessing = {"input_size": (3, 32, 32)}
    resnet = Source(ImageView(8), TimmBackbone("resnet10t", {}, preprocessing, "mean"), 2).freeze()
    with PretendCard():
        trained = Source(
            TensorView([3, 8, 8]), train_autoencoder(images, "mean", Context(device=CARD)), 8
        )
        for source, inputs, layer in (
            (trained, images.numpy(), "code"),
            (resnet, [Image.new("L", (9, 9))], "layer1"),
        ):
            assert on_card(source.to(CARD)(inputs, [layer])[layer])
        assert not on_card(trained.extract(images.numpy(), ["code"], lambda _: None)["code"])


@pytest.mark.parametrize("kind", [SixLayer, ActNormAutoencoder])
def test_a_source_trains_on_its_device_and_goes_on_from_its_checkpoint(kind, tmp_path):
    images, labels = (
        np.random.default_rng(0).integers(255, size=(9, 16, 16, 3), dtype=np.uint8),
        {"odd": np.arange(9) % 2},
    )
    untrained = Source(ImageView(16), kind(16, 2, 4, "mean"), 4)
    training = SourceTraining(layer="conv3", epochs=3, batch_size=4, learning_rate=0.01)
    heard = []

    def lose_once(stage, epoch, figures):
        heard.append(epoch)
        if len(heard) == 2:
            raise InterruptedError

    context = Context(
        device=CARD,
        on_epoch=lose_once,
        checkpoint=Checkpoint(Store(tmp_path), Key("checkpoint", "a"), 0),
    )
    with PretendCard():
        with pytest.raises(InterruptedError):
            train_source(untrained, images, labels, training, context)
        resumed = train_source(untrained, images, labels, training, context)
    assert all(map(on_card, resumed.parameters()))
    assert heard == [1, 2, 2, 3]
    whole = train_source(untrained, images, labels, training, Context())
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict())
