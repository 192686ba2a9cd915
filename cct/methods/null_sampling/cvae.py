"""The conditional VAE of "Null-sampling for Interpretable and Fair Representations".

Kehrenberg et al. 2020. The decoder is given the concepts s, so the code z_u need not hold them,
and adversaries penalise it if it does. It minimises

    (reconstruction error + beta KL) / width + lambda (the adversaries' success)

and gives x_u = decode(z_u, 0) and x_b = decode(0, s).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from cct.core.errors import InputError, listing
from cct.core.labels import MISSING
from cct.methods.classifiers import Column, Ensemble, Heads, cross_entropy, one_hot
from cct.methods.null_sampling.adversaries import AdversarialTrainer, Adversaries, ForwardPass
from cct.methods.null_sampling.coders import dense_coder, picture_decoder, picture_encoder
from cct.methods.null_sampling.forms import (
    Form,
    FormName,
    PictureForm,
    TableForm,
    VectorForm,
    form_name,
)
from cct.methods.null_sampling.options import AdversarialSuppressor, Settings
from cct.methods.suppressor import FitInputs, Hints, check_concept_names
from cct.nn.devices import noise_like
from cct.storage.storable import Storable

PREDICTOR_SIDE = 8
"""The concept classifier reads images pooled to this side length. A change breaks saved models."""
NEUTRAL_SHARE = 0.125
"""The share of a batch that trains the decoder to work without being given the concepts.

It is small because that loss costs two more decoder passes.
"""
START_LOG_VARIANCE = -4.0
"""The posterior starts narrow. At the prior's variance, learning stalls for hundreds of steps."""


@dataclass(frozen=True, kw_only=True)
class VaeSettings(Settings):
    levels: int
    channels: int
    latent: int
    beta: float
    reconstruction: str = "l2"


DEFAULTS: dict[FormName, VaeSettings] = {
    "picture": VaeSettings(
        epochs=40,
        batch_size=64,
        learning_rate=1e-2,
        adversary_weight=0.01,
        levels=2,
        channels=8,
        latent=3,
        beta=0.01,
    ),
    "table": VaeSettings(
        epochs=25,
        batch_size=256,
        learning_rate=1e-2,
        adversary_weight=0.2,
        mean_weight=1.0,
        adversary="mlp",
        adversary_hidden=16,
        adversary_input="null_samples",
        levels=1,
        channels=64,
        latent=35,
        beta=0.0,
        reconstruction="mixed",
        adapt=True,
    ),
    "vector": VaeSettings(
        epochs=20,
        learning_rate=1e-2,
        adversary_weight=0.3,
        mean_weight=0.3,
        adversary="mlp",
        # Adversaries read decoded rows: the code can hide a concept in low-variance directions.
        adversary_input="null_samples",
        levels=1,
        channels=128,
        latent=32,
        beta=0.01,
        adapt=True,
    ),
}
"""The defaults for each kind of input favour short fits over the paper's long schedules."""


class ConditionalVae(Storable, kind="cvae"):
    shares: Tensor

    def __init__(
        self,
        concepts: list[str],
        values: list[int],
        form: Form,
        levels: int,
        channels: int,
        latent: int,
    ) -> None:
        super().__init__()
        self.concepts = tuple(concepts)
        self.values = values
        self.form = form
        self.register_buffer("shares", torch.zeros(sum(values)))
        width, decoder_width = form.shape[0], latent + sum(values)
        self.code_shape: tuple[int, ...] = (latent,)
        self.summary: nn.Module = nn.Identity()
        if isinstance(form, PictureForm):
            self.encoder = picture_encoder(width, 2 * latent, channels, levels, form.halvings)
            self.decoder = picture_decoder(decoder_width, width, channels, levels, form.halvings)
            self.code_shape += tuple(side >> form.halvings for side in form.shape[1:])
            self.summary = nn.Sequential(nn.AdaptiveAvgPool2d(PREDICTOR_SIDE), nn.Flatten())
            width *= PREDICTOR_SIDE**2
        else:
            self.encoder = dense_coder(width, 2 * latent, channels, levels)
            self.decoder = dense_coder(decoder_width, width, channels, levels)
        self.predictor = Ensemble(width, sum(values))

    def posterior(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the code's mean and log variance, clamped so that `exp` stays well behaved."""
        mean, raw = self.encoder(inputs).chunk(2, dim=1)
        return mean, (raw + START_LOG_VARIANCE).clamp(-20, 5)

    def predict(self, inputs: Tensor) -> list[Tensor]:
        """Return each concept's logits, of shape (1, rows, values)."""
        return list(self.predictor(self.summary(inputs)).split(self.values, dim=2))

    def decode(self, code: Tensor, given: Tensor | None = None) -> Tensor:
        """Decode `code` given one-hot concepts, or given their base rates if `given` is None."""
        condition = (self.shares if given is None else given) - self.shares
        condition = condition.expand(*reversed(code.shape[2:]), code.shape[0], -1)
        if code.ndim == 2:
            return self.decoder(torch.cat([code, condition], dim=1))
        joined = torch.cat([code, condition.permute(2, 3, 1, 0)], dim=1)
        return self.decoder(joined.contiguous(memory_format=torch.channels_last))

    def _invariant_part(self, features: Tensor) -> Tensor:
        return self.form.restore(self.decode(self.posterior(self.form(features))[0]))

    def _concept_part(self, features: Tensor) -> Tensor:
        guesses = [
            one_hot(logits[0].argmax(1), logits.shape[2])
            for logits in self.predict(self.form(features))
        ]
        code = features.new_zeros(features.shape[0], *self.code_shape)
        return self.form.restore(self.decode(code, torch.cat(guesses, dim=1)))

    def forward(self, features: Tensor) -> Tensor:
        return self.form.in_chunks(self._invariant_part, features)

    def null_samples(self, features: Tensor, suppress: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Return the input without the concepts (x_u), and the predicted concepts alone (x_b)."""
        check_concept_names(suppress, self.concepts)
        if set(suppress) != set(self.concepts):
            raise InputError(
                f"This cvae suppresses {listing(self.concepts)} together. Name them all, or fit "
                "another on fewer."
            )
        return self(features), self.form.in_chunks(self._concept_part, features)


class _Objective(nn.Module):
    def __init__(
        self,
        vae: ConditionalVae,
        features: Tensor,
        columns: list[Column],
        kept: list[Column],
        settings: VaeSettings,
    ) -> None:
        super().__init__()
        self.vae = vae
        self.features = features
        self.columns = columns
        self.settings = settings
        self.keepers = Heads(math.prod(vae.code_shape), kept)
        self.reads_code = settings.adversary_input == "encodings"
        # Whitening exposes a concept that hides in the differences between correlated columns.
        self.reads_whitened = settings.adapt and isinstance(vae.form, VectorForm)
        row_width = vae.form.shape[0] if self.reads_whitened else features.shape[1]
        self.adversary_width = math.prod(vae.code_shape) if self.reads_code else row_width

    def _error(self, output: Tensor, inputs: Tensor) -> Tensor:
        form, kind = self.vae.form, self.settings.reconstruction
        if isinstance(form, TableForm):
            if kind == "mixed":
                return form.mixed_loss(output, inputs).sum()
            output = form.restore(output)
        return ((output - inputs).abs() if kind == "l1" else (output - inputs).square()).sum()

    def _neutral_error(self, code: Tensor, given: Tensor) -> Tensor:
        """Pull the image decoded without concept labels towards its average over those labels.

        Without this loss, the edited images are faint and ragged.
        """
        some = max(1, int(NEUTRAL_SHARE * len(code)))
        with torch.no_grad():
            with_another = self.vae.decode(code[:some], given[-some:])
        return (self.vae.decode(code[:some]) - with_another).square().sum()

    def forward(self, rows: Tensor) -> ForwardPass:
        vae, settings = self.vae, self.settings
        inputs = vae.form(self.features[rows])
        condition, prediction_loss = [], inputs.new_zeros(())
        for logits, column in zip(vae.predict(inputs), self.columns, strict=True):
            codes = column.codes[rows]
            prediction_loss = prediction_loss + cross_entropy(logits, codes)
            # Unlabelled rows are decoded with their predicted concept, so that the latent code does
            # not have to carry it.
            guess = logits[0].detach().softmax(1)
            condition.append(one_hot(codes, column.values).where(codes[:, None] != MISSING, guess))
        mean, log_variance = vae.posterior(inputs)
        code = mean + noise_like(mean) * (0.5 * log_variance).exp()
        given = torch.cat(condition, dim=1)
        error = self._error(vae.decode(code, given), inputs)
        if isinstance(vae.form, PictureForm):
            error = error + self._neutral_error(mean.detach(), given)
        divergence = 0.5 * (mean.square() + log_variance.exp() - 1 - log_variance).sum()
        kept = self.keepers([code.flatten(1)] * len(self.keepers.columns), rows)
        loss = (error + settings.beta * divergence) / inputs.numel() + prediction_loss
        # The edit decodes the posterior mean, so the adversaries read the mean, not a sample.
        seen = mean.flatten(1) if self.reads_code else vae.decode(mean)
        seen = seen if self.reads_code or self.reads_whitened else vae.form.restore(seen)
        return ForwardPass(
            loss + settings.keep_weight * settings.adversary_weight * kept,
            [seen] * len(self.columns),
        )


@dataclass(frozen=True, kw_only=True)
class CVAE(AdversarialSuppressor[ConditionalVae]):
    """A conditional VAE, which needs a separate fit for each set of suppressed concepts."""

    levels: PositiveInt | None = None
    """The number of convolution blocks for images, and of hidden layers for other inputs."""
    channels: PositiveInt | None = None
    """The first convolution block's channels for images, or else each hidden layer's width."""
    latent: PositiveInt | None = None
    """The latent code's number of channels for images, and otherwise its number of dimensions."""
    code_side: PositiveInt = 8
    """The encoder halves an image until its longer side is at most this."""
    components: PositiveInt = 48
    """Vector inputs are reduced to at most this many principal components."""
    beta: NonNegativeFloat | None = None
    reconstruction: Literal["l1", "l2", "mixed"] | None = None
    """The reconstruction loss. `mixed` is cross-entropy on one-hot columns and L2 on the rest."""

    def _fit(self, given: FitInputs) -> ConditionalVae:
        features, concepts, keep, _, context, hints = given
        name = form_name(hints, features.shape[1])
        defaults = DEFAULTS[name]
        if name == "vector" and self.adapt is False:
            defaults = replace(defaults, adversary_input="encodings")
        settings, device = self._with_defaults(defaults), context.device
        columns = [Column(codes, device) for codes in concepts.values()]
        kept = [Column(codes, device) for codes in keep.values()]
        form = self._form(features, hints, settings.levels)
        sizes = settings.levels, settings.channels, settings.latent
        vae = ConditionalVae(list(concepts), [column.values for column in columns], form, *sizes)
        vae.shares.copy_(torch.cat([column.shares for column in columns]))
        objective = _Objective(vae, features, columns, kept, settings).to(device)
        adversaries = Adversaries(objective.adversary_width, columns, settings).to(device)
        rows = torch.arange(len(features), device=device)
        trainer = AdversarialTrainer(objective, adversaries, rows)
        for epoch in context.epochs(settings.epochs, trainer):
            context.end_epoch("suppressor", epoch, trainer.train_epoch())
        vae.form.check_edit(vae.freeze(), features)
        return vae

    def _form(self, features: Tensor, hints: Hints, levels: int) -> Form:
        if hints.image_shape is not None:
            needed = math.ceil(math.log2(max(hints.image_shape[1:]) / self.code_side))
            return PictureForm(list(hints.image_shape), min(levels, max(0, needed)))
        if hints.categories:
            return TableForm(features.shape[1], [list(block) for block in hints.categories])
        return VectorForm.fit(features, most=self.components, least=1)
