"""Every stage keeps to its device. tests/cuda has the same scenario for a real GPU."""

import numpy as np
import pytest
import torch
from device_scenario import RECIPES, tensor_task
from PIL import Image
from pretend_card import CARD, PretendCard, on_card

from cct.data.modalities.images import ImageEncoder
from cct.data.modalities.vectors import VectorEncoder
from cct.metrics.assessment import Assessment
from cct.metrics.predictions import Predictions
from cct.nn.checkpoint import Checkpoint
from cct.nn.context import Context
from cct.sources.autoencoder import train_autoencoder
from cct.sources.fine_tune import SourceTraining, train_source
from cct.sources.six_layer import ActNormAutoencoder, SixLayer
from cct.sources.source import Source
from cct.sources.vision import TimmBackbone
from cct.storage.store import Key, Store
from cct.workflows.new_head.trial.base import Trial
from cct.workflows.new_head.trial.stages import train_model
from cct.workflows.new_head.trial.trial import final_probes, run_trial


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
    "name", [pytest.param(n, marks=() if n in BY_DEFAULT else pytest.mark.slow) for n in RECIPES]
)
@pytest.mark.slow
def test_a_trial_runs_wholly_on_its_device_and_gives_the_same_result(name, tmp_path):
    store, other = Store(tmp_path / "card"), Store(tmp_path / "cpu")
    task, context = tensor_task(store), Context(device=CARD)
    with PretendCard():
        outcome = run_trial(Trial(task, RECIPES[name], 1, store, context))
        trial = Trial(
            task, RECIPES[name].with_mask(tuple(outcome.details["suppress"])), 1, store, context
        )
        predictor, labels = train_model(trial), trial.labels(task.splits.validation)
        probed = final_probes(trial, predictor, task.splits.validation)
        predicted = predictor.predicted(trial.rows(task.splits.validation), labels.concepts)
    audit = Assessment(Predictions(predicted, probed, labels, task.schema, 1000)).intervals()
    assert all(map(on_card, predictor.state_dict().values()))
    expected = run_trial(Trial(tensor_task(other), RECIPES[name], 1, other, Context()))
    assert audit["accuracy"]["mean"] == expected.scores["accuracy"][0] > 0.8


def test_sources_train_and_extract_on_their_device():
    images = torch.rand(20, 3, 8, 8)
    preprocessing = {"input_size": (3, 32, 32)}
    resnet = Source(
        ImageEncoder(8), TimmBackbone("resnet10t", {}, preprocessing, "mean"), 2, False
    ).freeze()
    with PretendCard():
        trained = Source(
            VectorEncoder([3, 8, 8]),
            train_autoencoder(images, "mean", Context(device=CARD)),
            8,
            False,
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
    untrained = Source(ImageEncoder(16), kind(16, 2, 4, "mean"), 4, False)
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
