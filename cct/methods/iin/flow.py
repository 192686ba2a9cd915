"""The flow of "A Disentangling Invertible Interpretation Network" (Esser et al. 2020)."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from cct.core.labels import MISSING
from cct.methods.iin.pairs import PairSampler
from cct.methods.suppressor import BuiltInSuppressor, Factorisation, FitInputs, check_partitions_fit
from cct.nn.context import Context
from cct.nn.devices import noise_like
from cct.nn.flow_gradients import loss_and_gradients
from cct.nn.flows import Chain, dense_flow
from cct.nn.optimisers import CLIP_NORM, INFERENCE_ROWS, Adam, mean_loss
from cct.nn.pca import Whitening
from cct.nn.standardiser import spaced_sample

STEPS_IN_EPOCH = 50
"""The loss is reported, and a checkpoint may be saved, after this many steps."""
PASSES = 30
"""By default a fit makes this many passes over the rows, since a flow soon overfits few rows."""
MOST_STEPS = 800
"""The default number of steps is capped, so that a fit on many rows still takes seconds."""


class FlowFactorisation(Factorisation, kind="iin"):
    def __init__(
        self,
        concepts: list[str],
        zb: int,
        width: int,
        components: int | None,
        blocks: int,
        hidden: int,
    ) -> None:
        """If `components` is None, the flow has neither whitening nor learned mixing layers."""
        super().__init__(concepts, zb)
        self.whitening = None if components is None else Whitening(width, components)
        self.flow = dense_flow(
            components or width, blocks, hidden, learned_mixing=components is not None
        )

    def whiten(self, features: Tensor) -> Tensor:
        return features if self.whitening is None else self.whitening(features)

    def encode(self, features: Tensor) -> Tensor:
        return self.flow(self.whiten(features))[0]

    def decode(self, factors: Tensor) -> Tensor:
        whitened = self.flow.inverse(factors)
        return whitened if self.whitening is None else self.whitening.inverse(whitened)


def pair_loss(flow: Chain, first: Tensor, second: Tensor, correlation: Tensor) -> Tensor:
    """Return the negative log-likelihood, up to a constant, of each pair of rows under the flow.

    `correlation` is the correlation asked of a pair's latent dimensions: rho in those of the
    concept that the two rows share, and 0 elsewhere.
    """
    factors, log_det = flow(torch.cat([first, second]))
    u, v = factors.chunk(2)
    energy = u.square() + (v - correlation * u).square() / (1 - correlation.square())
    return 0.5 * energy.sum(1) - log_det.view(2, -1).sum(0)


def pair_gradients(
    flow: Chain, first: Tensor, second: Tensor, correlation: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """Return the mean `pair_loss` per dimension, and its gradients, without using autograd.

    The flow must have learned linear layers between its couplings, not fixed permutations.
    """
    weight, rho = 1 / first.numel(), correlation.T

    def energy(factors: Tensor) -> tuple[Tensor, Tensor]:
        u, v = factors.chunk(2, dim=1)
        pull = (v - rho * u) / (1 - rho.square())
        slope = torch.cat([u - rho * pull, pull], dim=1).mul_(weight)
        return (slope * factors).sum() / 2, slope

    return loss_and_gradients(flow, torch.cat([first, second]), energy, weight)


def _mean_directions(whitened: Tensor, labels: Tensor) -> Tensor:
    """Return the directions in which the feature mean varies with a concept, strongest first."""
    if labels.is_floating_point():
        known = labels.isfinite().all(1)
        centred = labels[known] - labels[known].mean(0)
        spread = (centred / centred.std(0).clamp_min(1e-12)).T @ whitened[known]
        count = labels.shape[1]
    else:
        values, counts = labels[labels != MISSING].unique(return_counts=True)
        means = torch.stack([whitened[labels == value].mean(0) for value in values])
        spread = (means - (counts / counts.sum()) @ means) * (counts / counts.sum()).sqrt()[:, None]
        count = len(values) - 1
    return torch.linalg.svd(spread, full_matrices=False).Vh[:count]


def starting_rotation(whitened: Tensor, codes: list[Tensor], zb: int) -> Tensor:
    """Return the rotation that initialises a flow. Each concept gets `zb` latent dimensions.

    They start with the directions in which the concept's group means differ, and the rest are the
    components of least variance. The loss does not decide what fills them, and a random choice
    could take something that the task needs.
    """
    width = whitened.shape[1]
    directions: list[Tensor] = []
    places: list[int] = []
    for position, column in enumerate(each.to(whitened.device) for each in codes):
        leading = _mean_directions(whitened, column)[:zb]
        directions.append(leading)
        places += range(position * zb, position * zb + len(leading))
    faintest_first = torch.eye(width, device=whitened.device).flip(0)
    basis = torch.linalg.qr(torch.cat([*directions, faintest_first]).T).Q
    places += [place for place in range(width) if place not in places]
    return basis[:, torch.tensor(places).argsort()]


@dataclass(frozen=True, kw_only=True)
class IIN(BuiltInSuppressor[FlowFactorisation]):
    """An invertible interpretation network (Esser et al. 2020), which gives each concept a factor.

    `fit` takes features of shape (rows, width) and each concept's labels, of shape (rows,). It
    returns a `Factorisation`, which can suppress any subset of the concepts. The flow T trains on
    pairs of rows (a, b) that share concept k. With u = T(a) and v = T(b), it minimises

        (|u|² + |v outside k|² + |v_k - rho u_k|² / (1 - rho²)) / 2 - log|det T'(a) det T'(b)|

    Args:
        zb: The number of dimensions in each concept's factor.
        components: The number of principal components that the flow works on. The edit drops the
            others. It is raised to twice the factors' total size if that is larger.
        blocks: The number of coupling blocks.
        hidden: The width of each coupling's hidden layers.
        steps: The number of training steps. The default is 30 passes over the rows, up to 800.
        batch_size: The number of pairs in a step.
        learning_rate: Adam's peak learning rate.
        noise: The standard deviation of the noise added to the whitened features in training.
        rho: The correlation asked of a pair's shared factor, between 0 and 1.
        plain: Use the published form, without whitening, learned mixing or noise.

    >>> colour, loop = torch.arange(200) % 2, torch.arange(200) // 2 % 2
    >>> features = torch.randn(200, 8) + 3 * colour[:, None]
    >>> flow = IIN(zb=1, steps=20).fit(features, {"colour": colour, "loop": loop})
    >>> edited = flow.select(["colour"])(features)
    >>> edited.shape
    torch.Size([200, 8])
    >>> gap = edited[colour == 1].mean() - edited[colour == 0].mean()  # It was 3.
    >>> bool(gap.abs() < 1)
    True
    """

    gated: ClassVar[bool] = True
    sized: ClassVar[bool] = True
    fit_seconds: ClassVar[float] = 2.5

    zb: PositiveInt = 4
    components: PositiveInt = 64
    blocks: PositiveInt = 4
    hidden: PositiveInt = 64
    steps: PositiveInt | None = None
    batch_size: PositiveInt = 128
    learning_rate: PositiveFloat = 6e-3
    noise: NonNegativeFloat = 0.2
    rho: Annotated[float, Field(gt=0, lt=1)] = 0.975
    plain: bool = False

    def _fit(self, given: FitInputs) -> FlowFactorisation:
        # A concept to preserve also gets a factor, so that it stays out of the suppressed ones.
        features, codes = given.features, {**given.concepts, **given.keep}
        module = self._untrained(features, list(given.concepts), len(codes))
        labels = [given.hints.measurements.get(name, column) for name, column in codes.items()]
        self._train(module.flow, module.whiten(features), labels, given.context)
        module.fit_prototypes(features, codes, given.reference)
        return module

    def _untrained(self, features: Tensor, concepts: list[str], factors: int) -> FlowFactorisation:
        width, taken = features.shape[1], factors * self.zb
        check_partitions_fit(factors, self.zb, taken, width)
        whitening = None
        if not self.plain:
            whitening = Whitening.fit(
                features, most=max(self.components, 2 * taken), least=taken + 1
            )
        components = None if whitening is None else len(whitening.spread)
        module = FlowFactorisation(concepts, self.zb, width, components, self.blocks, self.hidden)
        module.whitening = whitening
        return module.to(features.device)

    def _train(self, flow: Chain, inputs: Tensor, codes: list[Tensor], context: Context) -> None:
        noise = 0.0 if self.plain else self.noise
        width, device = inputs.shape[1], inputs.device
        factor_of_dimension = torch.arange(width, device=device) // self.zb
        correlation = self.rho * (
            factor_of_dimension == torch.arange(len(codes), device=device)[:, None]
        )
        pairs = PairSampler(codes)

        def noisy(rows: Tensor) -> Tensor:
            return rows + noise * noise_like(rows)

        if not self.plain:
            flow.start_as(starting_rotation(inputs, codes, self.zb))
        flow.initialise(noisy(spaced_sample(inputs, INFERENCE_ROWS)))
        total = self.steps or min(MOST_STEPS, math.ceil(PASSES * len(inputs) / self.batch_size))
        optimiser = Adam(flow.parameters(), self.learning_rate, steps=total, clip_norm=CLIP_NORM)

        def step(first: Tensor, second: Tensor, shared: Tensor) -> Tensor:
            batch = noisy(inputs[first]), noisy(inputs[second]), correlation[shared]
            if self.plain:
                return optimiser.descend(pair_loss(flow, *batch).mean() / width)
            loss, gradients = pair_gradients(flow, *batch)
            optimiser.step(gradients)
            return loss

        for epoch in context.epochs(math.ceil(total / STEPS_IN_EPOCH), flow, optimiser):
            steps = min(STEPS_IN_EPOCH, total - (epoch - 1) * STEPS_IN_EPOCH)
            drawn = (
                each.to(device).view(steps, -1) for each in pairs.draw(steps * self.batch_size)
            )
            context.end_epoch("suppressor", epoch, {"loss": mean_loss(map(step, *drawn))})
