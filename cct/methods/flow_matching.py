"""Transport by conditional flow matching (Lipman et al. 2023, arXiv:2210.02747).

A network learns the velocity v(z, t, q) that carries Gaussian noise, at t = 0, to the rows whose
predicted concept is q, at t = 1. A row is integrated back to its noise, which no longer depends on
q, and forward again under the velocity averaged over the concept's values. This matches the groups'
whole distributions, whereas `transport` matches only their means and covariances.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from cct.core.labels import MISSING
from cct.core.parameters import Parameter
from cct.methods.classifiers import Column
from cct.methods.moments import basis, contrasts, labelled_sample
from cct.methods.suppressor import BuiltInSuppressor, FitInputs
from cct.nn.context import Context
from cct.nn.optimisers import Adam, mean_loss
from cct.nn.pca import Whitening
from cct.nn.standardiser import ROWS_FOR_STATISTICS, principal_axes
from cct.storage.storable import Storable

COMPONENTS = 384
"""The concept classifier reads this many principal components. More find more, but cost time."""
BATCH_SIZE, LEARNING_RATE = 256, 4e-3
"""The velocity's regression targets are noisy, so it trains on large batches at a modest rate."""
EPOCH_STEPS = 100
"""The loss is reported after this many steps."""
READER_STEPS, READER_RIDGE = 50, 3.0
"""The concept classifier's L-BFGS steps and L2 penalty. A weaker penalty overfits few rows."""
INPUT_GAIN = 4
"""Times and probabilities lie in [0, 1]. This scale gives them about the features' spread."""
SOLVER_STEPS = 8
"""The ODE solver takes this many steps. More steps are more exact, but slow every prediction."""
AVERAGED_VALUES = 4
"""The velocity is averaged over only this many of a concept's commonest values.

Each value costs a forward pass. The resulting map is still the same for all rows, so it cannot leak
the concept.
"""
Velocity = Callable[[Tensor, float], Tensor]


def _solve(velocity: Velocity, rows: Tensor, start: float, end: float) -> Tensor:
    """Integrate `velocity` from time `start` to `end` by the midpoint method."""
    step = (end - start) / SOLVER_STEPS
    for time in (start + step * number for number in range(SOLVER_STEPS)):
        rows = rows + step * velocity(rows + step / 2 * velocity(rows, time), time + step / 2)
    return rows


class _Flow(nn.Module):
    """Removes one concept, using a linear classifier of it and a conditional velocity field."""

    shares: Tensor

    def __init__(self, components: int, dimensions: int, values: int, hidden: int) -> None:
        super().__init__()
        self.reader = nn.Linear(components, values)
        self.network = nn.Sequential(
            *(nn.Linear(dimensions + 1 + values, hidden), nn.SiLU()),
            *(nn.Linear(hidden, hidden), nn.SiLU()),
            nn.Linear(hidden, dimensions),
        )
        self.register_buffer("shares", torch.zeros(values))

    def velocity(self, rows: Tensor, time: Tensor | float, chances: Tensor) -> Tensor:
        times = time * rows.new_ones(rows.shape[0], 1)
        given = (chances - self.shares).expand(rows.shape[0], -1)
        return self.network(
            torch.cat([rows, INPUT_GAIN * (times - 0.5), INPUT_GAIN * given], dim=1)
        )

    def forward(self, rows: Tensor, read: Tensor) -> Tensor:
        chances = self.reader(read).softmax(1)
        noise = _solve(lambda at, time: self.velocity(at, time, chances), rows, 1, 0)
        shares, values = self.shares.topk(min(AVERAGED_VALUES, len(self.shares)))
        certain = torch.eye(len(self.shares), device=rows.device)[values]

        def averaged(at: Tensor, time: float) -> Tensor:
            each = torch.stack([self.velocity(at, time, value) for value in certain], dim=2)
            return each @ (shares / shares.sum())

        return _solve(averaged, noise, 0, 1)


class MatchedFlows(Storable, kind="flow_matching"):
    down: Tensor
    up: Tensor

    def __init__(
        self, width: int, components: int, dimensions: int, values: list[int], hidden: int
    ) -> None:
        super().__init__()
        self.whitening = Whitening(width, components)
        self.flows = nn.ModuleList(_Flow(components, dimensions, n, hidden) for n in values)
        self.register_buffer("down", torch.zeros(components, dimensions))
        self.register_buffer("up", torch.zeros(dimensions, components))

    def prepared(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the reduced features that the flows move, and the concept classifiers' input."""
        components = self.whitening.components(features)
        return components @ self.down, self.whitening.softly_scaled(components)

    def forward(self, features: Tensor) -> Tensor:
        rows, read = self.prepared(features)
        for flow in self.flows:
            rows = flow(rows, read)
        return self.whitening.from_components(rows @ self.up)


def _fit_reader(reader: nn.Linear, rows: Tensor, codes: Tensor) -> None:
    optimiser = torch.optim.LBFGS(
        reader.parameters(), max_iter=READER_STEPS, line_search_fn="strong_wolfe"
    )

    def cost() -> Tensor:
        optimiser.zero_grad()
        penalty = READER_RIDGE * reader.weight.square().sum() / len(rows)
        total = nn.functional.cross_entropy(reader(rows), codes) + penalty
        total.backward()
        return total

    optimiser.step(cost)
    reader.requires_grad_(False)


@dataclass(frozen=True, kw_only=True)
class FlowMatching(BuiltInSuppressor[MatchedFlows]):
    fit_seconds: ClassVar[float] = 15
    searched: ClassVar[tuple[Parameter, ...]] = (Parameter("dimensions", int, [32, 20, 48], 1),)

    dimensions: PositiveInt = 32
    """The edit keeps this many principal components. Fewer leak less, and preserve less."""
    hidden: PositiveInt = 256
    steps: PositiveInt = 3000

    def _fit(self, given: FitInputs) -> MatchedFlows:
        sample = labelled_sample({**given.concepts, **given.keep}, ROWS_FOR_STATISTICS)
        features, context = given.features[sample], given.context
        concepts, keep = (
            {name: codes.cpu()[sample] for name, codes in each.items()}
            for each in (given.concepts, given.keep)
        )
        whitening = Whitening.fit(features, most=COMPONENTS, least=1)
        components = whitening.components(features)
        axes = self._axes(components, concepts, keep)
        # Divide by the root of each axis's standard deviation, a partial whitening, so that low-
        # variance axes are neither ignored nor overweighted.
        scale = (components @ axes).std(0).clamp_min(1e-6).sqrt()
        scale = scale * scale.square().mean().sqrt()
        columns = [Column(codes, context.device) for codes in concepts.values()]
        values = [column.values for column in columns]
        module = MatchedFlows(features.shape[1], len(axes), axes.shape[1], values, self.hidden)
        module.whitening = whitening
        module.down, module.up = (axes / scale).contiguous(), (axes * scale).T.contiguous()
        rows, read = module.to(context.device).prepared(features)
        for flow, column in zip(module.flows, columns, strict=True):
            assert isinstance(flow, _Flow)
            flow.shares, labelled = column.shares, column.codes != MISSING
            _fit_reader(flow.reader, read[labelled], column.codes[labelled])
            self._train(flow, rows, flow.reader(read).softmax(1), context)
            rows = flow(rows, read) if flow is not module.flows[-1] else rows
        return module

    def _axes(
        self, components: Tensor, concepts: dict[str, Tensor], keep: dict[str, Tensor]
    ) -> Tensor:
        """Return a basis of the subspace that the edit retains.

        The differences between each concept's group means are projected out first. The basis spans
        the leading principal axes of the rest, and the class-mean differences of the `keep` labels.
        """
        rows = components.double()
        erased = basis(rows.T @ contrasts(concepts, rows.device))[:, : rows.shape[1] - 1]
        rows = rows - rows @ erased @ erased.T
        axes = principal_axes(rows.float())[1].double()
        axes = axes[:, : min(self.dimensions, rows.shape[1] - erased.shape[1])]
        if keep:
            axes = basis(torch.cat([axes, basis(rows.T @ contrasts(keep, rows.device))], dim=1))
        return axes.float()

    def _train(self, flow: _Flow, rows: Tensor, chances: Tensor, context: Context) -> None:
        epochs = -(-self.steps // EPOCH_STEPS)
        optimiser = Adam(flow.network.parameters(), LEARNING_RATE, steps=self.steps)

        def loss() -> Tensor:
            batch = torch.randint(len(rows), (BATCH_SIZE,)).to(rows.device)
            noise = torch.randn(BATCH_SIZE, rows.shape[1]).to(rows.device)
            time, displacement = torch.rand(BATCH_SIZE, 1).to(rows.device), rows[batch] - noise
            return (
                (flow.velocity(noise + time * displacement, time, chances[batch]) - displacement)
                .square()
                .mean()
            )

        for epoch in range(1, epochs + 1):
            steps = range(min(EPOCH_STEPS, self.steps - (epoch - 1) * EPOCH_STEPS))
            mean = mean_loss(optimiser.descend(loss()) for _ in steps)
            context.end_epoch("suppressor", epoch, {"loss": mean})
        flow.requires_grad_(False)
