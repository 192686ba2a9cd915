"""The gradient of a dense normalising flow, written out by hand for speed.

At these sizes autograd's overhead is a large part of a step. A whole IIN fit on the digits takes
5.1 CPU seconds on one thread, against 7.7 with autograd. Batches are transposed to (width, rows),
so that each half of a coupling is contiguous.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from cct.nn.flows import ActNorm, AffineCoupling, Chain, DenseMixing

Energy = Callable[[Tensor], tuple[Tensor, Tensor]]
"""Maps the flow's output, of shape (width, rows), to a scalar loss and its gradient."""


@torch.no_grad()
def loss_and_gradients(
    flow: Chain, rows: Tensor, energy: Energy, weight: float
) -> tuple[Tensor, list[Tensor]]:
    """Return a flow's loss and its gradient for each parameter.

    The loss is `energy` of the flow's output, minus `weight` times the summed log-determinants.
    """
    layers, x, tape = list(flow.layers), rows.T.contiguous(), []
    determinant_weight, log_scales, mixings = weight * len(rows), [], []
    for norm, coupling, mixing in zip(layers[::3], layers[1::3], layers[2::3], strict=True):
        assert isinstance(norm, ActNorm)
        assert isinstance(coupling, AffineCoupling)
        assert isinstance(mixing, DenseMixing)
        first, bias1, second, bias2, third, bias3 = coupling.network.parameters()
        half, scale = coupling.sizes[0], norm.log_scale.exp()[:, None]
        y = (x + norm.shift[:, None]).mul_(scale)
        hidden1 = torch.addmm(bias1[:, None], first, y[:half]).relu_()
        hidden2 = torch.addmm(bias2[:, None], second, hidden1).relu_()
        log_stretch, shift = torch.addmm(bias3[:, None], third, hidden2).chunk(2)
        stretch = log_stretch.tanh_().exp()
        stretched = y[half:] * stretch
        z = torch.cat([y[:half], shift.add_(stretched)])
        x = mixing.weight.T @ z
        weights = (first, second, third, mixing.weight)
        tape.append((half, weights, scale, y, hidden1, hidden2, log_stretch, stretch, stretched, z))
        log_scales += [weight * log_stretch.sum(), determinant_weight * norm.log_scale.sum()]
        mixings.append(mixing.weight)

    factors, pivots, _ = torch.linalg.lu_factor_ex(torch.stack(tuple(mixings)))
    identity = torch.eye(len(x), dtype=x.dtype, device=x.device).expand_as(factors)
    inverses = torch.linalg.lu_solve(factors, pivots, identity, adjoint=True)
    log_scales.append(determinant_weight * factors.diagonal(0, 1, 2).abs().log().sum())
    loss, slope = energy(x)

    gradients: list[Tensor] = []
    for kept, inverse in zip(reversed(tape), reversed(inverses.unbind()), strict=True):
        half, weights, scale, y, hidden1, hidden2, log_stretch, stretch, stretched, z = kept
        first, second, third, mixed = weights
        of_mixing = torch.addmm(inverse, z, slope.T, beta=-determinant_weight)
        slope = mixed @ slope
        through_tanh = (slope[half:] * stretched).sub_(weight)
        through_tanh.addcmul_(through_tanh * log_stretch, log_stretch, value=-1)
        slope3 = torch.cat([through_tanh, slope[half:]])
        slope2 = (third.T @ slope3).mul_(hidden2.sign())
        slope1 = (second.T @ slope2).mul_(hidden1.sign())
        slope[:half].addmm_(first.T, slope1)
        slope[half:].mul_(stretch)
        of_log_scale = (slope * y).sum(1).sub_(determinant_weight)
        gradients[:0] = [
            *(slope.mul_(scale).sum(1), of_log_scale),
            *(slope1 @ y[:half].T, slope1.sum(1)),
            *(slope2 @ hidden1.T, slope2.sum(1)),
            *(slope3 @ hidden2.T, slope3.sum(1)),
            of_mixing,
        ]
    return loss - torch.stack(log_scales).sum(), gradients
