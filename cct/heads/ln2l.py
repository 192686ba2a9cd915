"""The loss of "Learning Not to Learn" (Kim et al. 2019), for the `ln2l` baseline.

An adversary predicts each concept from the network's features. The network learns to raise the
entropy of those predictions, and also receives the adversary's gradient, reversed.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.func import functional_call

from cct.core.labels import MISSING

ENTROPY_WEIGHT = 0.01
"""The weight of the entropy term. Raising it removes more of a concept, at a cost in accuracy."""
REVERSAL_WEIGHT = 0.1
"""The scale of the reversed gradient. A large one makes adversarial training unstable."""
HIDDEN = 64
"""The adversary's hidden width matches the default width of the features that it reads."""


class Unlearning(nn.Module):
    def __init__(self, width: int, sizes: Sequence[int]) -> None:
        super().__init__()
        self.sizes = list(sizes)
        self.predictor = nn.Sequential(
            nn.Linear(width, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, sum(sizes))
        )

    def forward(self, features: Tensor, codes: Tensor) -> Tensor:
        """Return the term to add to the task's loss. `codes` has the shape (rows, concepts)."""
        frozen = {name: value.detach() for name, value in self.predictor.named_parameters()}
        guesses = functional_call(self.predictor, frozen, features).split(self.sizes, 1)
        reversed_ = features.detach() + REVERSAL_WEIGHT * (features.detach() - features)
        learning = self.predictor(reversed_).split(self.sizes, 1)
        losses = [
            ENTROPY_WEIGHT * (guess.softmax(1) * guess.log_softmax(1)).sum()
            + nn.functional.cross_entropy(logits, column, ignore_index=MISSING, reduction="sum")
            for guess, logits, column in zip(guesses, learning, codes.T, strict=True)
        ]
        return torch.stack(losses).sum() / len(features)
