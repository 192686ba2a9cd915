"""A small convolutional autoencoder that stands in for a pretrained model in the digits example."""

import math
from collections import OrderedDict
from typing import Any

from torch import Tensor, nn

from cct.nn.context import Context
from cct.nn.optimisers import Adam, mean_loss, shuffled_batches
from cct.sources.backbone import ENCODED, Backbone, Decoding, Tensors

LAYER_SHAPES = {"conv1": (16, 8, 8), "conv2": (32, 4, 4), "conv3": (32, 2, 2), "code": (64,)}
EPOCHS = 12
BATCH_SIZE = 64
LEARNING_RATE = 6e-3
"""Training settings that favour a quick start over sharp reconstructions.

The trained model's cache key omits them, so increase the key's version when you change them.
"""


class Autoencoder(Backbone, Decoding, kind="digits_autoencoder"):
    """A convolutional autoencoder for images of shape (3, 8, 8)."""

    def __init__(self, pooling: str) -> None:
        super().__init__()
        self.pooling = pooling
        self.encoder = nn.Sequential(
            OrderedDict(
                conv1=nn.Sequential(nn.Conv2d(3, 16, 3, 1, 1), nn.GELU()),
                conv2=nn.Sequential(nn.Conv2d(16, 32, 4, 2, 1), nn.GELU()),
                conv3=nn.Sequential(nn.Conv2d(32, 32, 4, 2, 1), nn.GELU()),
                code=nn.Sequential(nn.Flatten(), nn.Linear(128, 64)),
            )
        )
        self.decoder = nn.Sequential(
            *(nn.Linear(64, 128), nn.GELU(), nn.Unflatten(1, LAYER_SHAPES["conv3"])),
            *(nn.ConvTranspose2d(32, 32, 4, 2, 1), nn.GELU()),
            *(nn.ConvTranspose2d(32, 16, 4, 2, 1), nn.GELU()),
            nn.Conv2d(16, 3, 3, 1, 1),
        )

    def named_layers(self) -> dict[str, nn.Module]:
        return dict(self.encoder.named_children())

    def call(self, tensors: Tensors) -> Any:
        return self.encoder(tensors[ENCODED])

    def decode(self, layer: str, features: Tensor) -> Tensor:
        later = self.encoder[list(LAYER_SHAPES).index(layer) + 1 :]
        return self.decoder(later(features.reshape(-1, *LAYER_SHAPES[layer]))).clamp(0, 1)


def train_autoencoder(images: Tensor, pooling: str, context: Context) -> Autoencoder:
    images = images.to(context.device)
    with context.seeded():
        model = Autoencoder(pooling).to(context.device)
        steps = EPOCHS * math.ceil(len(images) / BATCH_SIZE)
        optimiser = Adam(model.parameters(), LEARNING_RATE, steps=steps)

        def step(batch: Tensor) -> Tensor:
            return optimiser.descend(
                nn.functional.mse_loss(model.decoder(model.encoder(batch)), batch)
            )

        for epoch in range(1, EPOCHS + 1):
            batches = shuffled_batches(len(images), BATCH_SIZE, context.device)
            context.end_epoch(
                "source", epoch, {"loss": mean_loss(step(images[b]) for b in batches)}
            )
    return model.freeze()
