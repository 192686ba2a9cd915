"""An autoencoder that turns a table with categorical columns into continuous input for a flow."""

import torch
from torch import Tensor

from cct.methods.null_sampling.coders import dense_coder
from cct.methods.null_sampling.forms import Form, TableForm
from cct.nn.context import Context
from cct.nn.devices import noise_like
from cct.nn.optimisers import RAdam, mean_loss
from cct.nn.pca import Whitening
from cct.nn.standardiser import spaced_sample

HIDDEN = 128
"""The hidden layer is wider than the default latent code. A change breaks saved models."""
BATCH_SIZE, LEARNING_RATE = 128, 2e-2
"""The rate is high because the autoencoder trains for only a few hundred steps."""
CODE_NOISE = 0.3
"""Codes get this much relative noise in training, so that edited codes still decode well.

More noise blurs the reconstruction.
"""


class TableAutoencoder(Form, kind="table_autoencoder"):
    def __init__(self, table: TableForm, components: int) -> None:
        super().__init__()
        self.table = table
        self.shape = (components,)
        self.encoder = dense_coder(table.shape[0], components, HIDDEN)
        self.decoder = dense_coder(components, table.shape[0], HIDDEN)
        self.whitening = Whitening(components, components)

    def forward(self, features: Tensor) -> Tensor:
        return self.whitening(self.encoder(features))

    def restore(self, output: Tensor) -> Tensor:
        return self.table.restore(self.decoder(self.whitening.inverse(output)))

    def fit(self, features: Tensor, epochs: int, epoch_steps: int, context: Context) -> None:
        """Train the autoencoder. It is quick, so a resumed fit repeats it without a checkpoint."""
        optimiser = RAdam(self.parameters(), LEARNING_RATE, steps=epochs * epoch_steps)

        def step() -> Tensor:
            batch = features[torch.randint(len(features), (BATCH_SIZE,)).to(features.device)]
            code = self.encoder(batch)
            noise = CODE_NOISE * (code.var(0).mean() + 1e-8).sqrt() * noise_like(code)
            return optimiser.descend(
                self.table.mixed_loss(self.decoder(code + noise), batch).mean()
            )

        for epoch in range(1, epochs + 1):
            loss = mean_loss(step() for _ in range(epoch_steps))
            context.end_epoch("suppressor", epoch, {"autoencoder_loss": loss})
        self.freeze()
        codes = self.encoder(spaced_sample(features))
        self.whitening = Whitening.fit(codes, most=self.shape[0], least=self.shape[0])
