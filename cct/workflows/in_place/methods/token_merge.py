"""An edit of the embedding table that gives all tokens of a kind, such as names, one vector.

A classifier on the embeddings says how likely each token is to start or to continue a listed word,
and the token moves that far towards a shared vector. So the edit reaches unlisted words too.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import reduce
from itertools import chain

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from cct.core.labels import MISSING
from cct.metrics.comparison import ORDINARY
from cct.records.recipe import Edit
from cct.sources.backbone import TOKEN_MASK
from cct.sources.whole.sites import TABLE, Site, holder_of
from cct.workflows.in_place.methods.method import SCALE, WeightMethod
from cct.workflows.in_place.trial.folding import Change
from cct.workflows.in_place.trial.workspace import Workspace

PENALTY = 0.03
"""The classifier's L2 penalty. A strong one finds more unlisted words for each false alarm."""
LISTED_WEIGHT = 0.15
"""The listed tokens weigh this much beside the ordinary ones, so that few of those are moved."""
MOST_COUNTED = 3
"""A token counts at most this many times, or the commonest ones would be all that is learned."""
SHARPNESS = 2.0
"""The classifier's logits are multiplied by this, because a token moved halfway still matters."""


class TokenMerge(Change):
    """Moves each embedding towards the rows of `write`, by the probabilities of a classifier.

    The classifier has the weights `read` and the biases `shift`.
    """

    def added(self, given: Tensor, output: Tensor) -> Tensor:
        logits = layer_norm(output, output.shape[-1:]) @ self.read + self.shift
        shares = nn.functional.pad(SHARPNESS * logits, (1, 0)).softmax(-1)[..., 1:]
        return shares @ self.write - shares.sum(-1, keepdim=True) * output

    def added_to(self, matrix: Tensor) -> Tensor:
        return self.added(matrix, matrix.T).T

    def turned(self, generator: torch.Generator) -> Change:
        return _AtRandomTokens(self.read, self.write, self.shift)


class _AtRandomTokens(TokenMerge):
    """The random control, which adds the same vectors to other tokens."""

    def added_to(self, matrix: Tensor) -> Tensor:
        order = torch.randperm(matrix.shape[1], generator=torch.Generator().manual_seed(0))
        return super().added_to(matrix)[:, order]


def _differing(rows: list[list[int]]) -> list[list[int]]:
    """Return the tokens of each variant that the other variants do not all have too."""
    shared = reduce(Counter.__and__, map(Counter, rows))
    return [list((Counter(row) - shared).elements()) for row in rows]


def _token_counts(space: Workspace, concepts: Sequence[str]) -> list[Counter[int]]:
    """Count the ordinary tokens, and then each concept's first and later tokens of single words."""
    ordinary, listed = Counter[int](), defaultdict[tuple[str, bool], Counter[int]](Counter)
    for batch in map(space.batch, space.task.train):
        ids, mask = batch.inputs["input_ids"], batch.inputs[TOKEN_MASK] > 0
        for name, marked in batch.marked.items():
            rows = [ids[n][mask[n]].tolist() for n in batch.rows_of(marked.outputs)]
            if name == ORDINARY:
                ordinary.update(chain.from_iterable(rows))
            elif name in concepts:
                for group in marked.groups[marked.units != MISSING].unique():
                    own = [rows[n] for n in (marked.groups == group).nonzero()[:, 0]]
                    for tokens in _differing(own):
                        listed[name, True].update(tokens[:1])
                        listed[name, False].update(tokens[1:])
    return [ordinary, *filter(None, listed.values())]


def first_merge(space: Workspace, site: Site, concepts: Sequence[str]) -> TokenMerge:
    """Fit the classifier of tokens, and start each shared vector at the mean of its tokens."""
    table = holder_of(space.network.model.get_submodule(site.name)).weight.float()
    schema = space.task.schema.concepts
    words = [n for n in concepts if schema[n].definition.writes_inputs and not schema[n].width]
    counts = _token_counts(space, words)
    tokens = torch.tensor([token for each in counts for token in each], device=table.device)
    kinds = tokens.new_tensor([kind for kind, each in enumerate(counts) for _ in each])
    weights = table.new_tensor([min(n, MOST_COUNTED) for each in counts for n in each.values()])
    is_listed = kinds > 0
    weights[is_listed] *= LISTED_WEIGHT * weights[~is_listed].sum() / weights[is_listed].sum()
    features = layer_norm(table[tokens], table.shape[1:])
    read = table.new_zeros(site.width, len(counts) - 1, requires_grad=True)
    shift = table.new_zeros(len(counts) - 1, requires_grad=True)
    optimiser = torch.optim.LBFGS([read, shift], max_iter=50, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        logits = nn.functional.pad(features @ read + shift, (1, 0))
        errors = nn.functional.cross_entropy(logits, kinds, reduction="none")
        total = errors @ weights / weights.sum() + PENALTY * read.square().sum()
        total.backward()
        return total

    if len(counts) > 1:
        optimiser.step(loss)
    members = nn.functional.one_hot(kinds, len(counts))[:, 1:].T * weights
    means = members @ table[tokens] / members.sum(1, keepdim=True)
    return TokenMerge(*(nn.Parameter(each.detach()) for each in (read, means, shift)))


class MergeTokens(WeightMethod):
    """Merges the tokens without any training, which takes seconds."""

    parameter, only_site = SCALE, TABLE

    def change(self, space: Workspace, site: Site, edit: Edit) -> Change:
        with torch.enable_grad():
            return first_merge(space, site, edit.concepts)
