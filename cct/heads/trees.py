"""The boosted-tree head. scikit-learn fits it, and it is stored and run as tensors."""

from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from cct.core.parameters import TREE_PARAMETERS
from cct.heads.category_ranks import CategoryRanks, fit_ranks
from cct.heads.head import Examples, Head, HeadSetup
from cct.heads.predictor import HeadModel, Rows
from cct.nn.context import Context
from cct.nn.tracing import is_tracing

DEEPEST = 6
"""Inference takes one step for each level of the deepest tree, so the depth is capped."""
LEARNING_RATE = 0.1
"""The boosting rate is scikit-learn's default."""
L2 = 1.0
"""The L2 penalty on leaf values is XGBoost's default. It damps leaves that have few rows."""
NEVER = -30.0
"""A class without training rows gets this logit, which is finite but gives no probability."""
NODES_AT_ONCE = 2**18
"""An inference chunk holds this many (row, tree) pairs, which bounds its memory."""
CHECKED_ROWS = 64
"""The converted trees are compared with scikit-learn's on this many rows, which is cheap."""
LEVELS = 255
"""scikit-learn bins a column into at most this many values."""
COARSE_LEVELS, FEW_COLUMNS = 48, 32
"""With over `FEW_COLUMNS` continuous columns, fewer bins trade split precision for speed."""


class Forest(nn.Module):
    """Evaluates boosted trees as tensors. A leaf is its own child, so every path has one length."""

    feature: Tensor
    threshold: Tensor
    children_of: Tensor
    value: Tensor
    output_of: Tensor
    bias: Tensor

    def __init__(self, trees: int, nodes: int, depth: int, outputs: int) -> None:
        super().__init__()
        self.depth, self.nodes = depth, nodes
        self.register_buffer("feature", torch.zeros(trees * nodes, dtype=torch.long))
        self.register_buffer("threshold", torch.zeros(trees * nodes))
        self.register_buffer("children_of", torch.zeros(trees * nodes * 2, dtype=torch.long))
        self.register_buffer("value", torch.zeros(trees * nodes))
        self.register_buffer("output_of", torch.zeros(trees, outputs))
        self.register_buffer("bias", torch.zeros(outputs))

    def forward(self, features: Tensor) -> Tensor:
        if is_tracing():
            return self._outputs(features)
        at_once = max(1, NODES_AT_ONCE // len(self.output_of))
        return torch.cat([self._outputs(part) for part in features.split(at_once)])

    def _outputs(self, features: Tensor) -> Tensor:
        roots = torch.arange(len(self.output_of), device=features.device) * self.nodes
        node = roots.expand(features.shape[0], -1)
        for _ in range(self.depth):
            goes_right = features.gather(1, self.feature.take(node)) > self.threshold.take(node)
            node = self.children_of.take(2 * node + goes_right)
        return self.value.take(node) @ self.output_of + self.bias


class TreeModel(HeadModel, kind="tree_model"):
    head: Forest

    def __init__(
        self,
        feature_width: int,
        trees: int,
        nodes: int,
        depth: int,
        outputs: int,
        ranks: CategoryRanks | None = None,
    ) -> None:
        super().__init__(feature_width, None, 0, outputs)
        self.head = Forest(trees, nodes, depth, outputs)
        self.ranks = ranks

    def forward(self, rows: Rows) -> Tensor:
        features = self.head_input(rows)
        return self.head(features if self.ranks is None else self.ranks(features))

    def rescale(self, mean: float, spread: float) -> None:
        self.head.value *= spread
        self.head.bias.mul_(spread).add_(mean)


def _as_tensors(
    fitted: Any, width: int, columns: list[int], outputs: int, ranks: CategoryRanks | None
) -> TreeModel:
    """Convert scikit-learn's trees. A boosting round's i-th tree adds to output `columns[i]`."""
    trees = [tree.nodes for round_ in fitted._predictors for tree in round_]
    size, depth = max(map(len, trees)), max(int(tree["depth"].max()) for tree in trees)
    nodes = np.concatenate([np.resize(tree, size) for tree in trees])
    index = np.arange(len(nodes))
    children = np.stack([nodes["left"], nodes["right"]], axis=1) + (index - index % size)[:, None]
    # A threshold that is rounded down splits float32 values exactly as the float64 one does.
    threshold = nodes["num_threshold"].astype(np.float32)
    threshold = np.where(
        threshold > nodes["num_threshold"], np.nextafter(threshold, -np.inf), threshold
    )
    model = TreeModel(width, len(trees), size, depth, outputs, ranks)
    forest = model.head
    forest.feature = torch.tensor(nodes["feature_idx"].astype(np.int64))
    forest.threshold = torch.tensor(threshold, dtype=torch.float32)
    forest.children_of = torch.tensor(
        np.where(nodes["is_leaf"][:, None], index[:, None], children)
    ).ravel()
    forest.value = torch.tensor(nodes["value"].astype(np.float32))
    forest.output_of = torch.eye(outputs)[np.resize(columns, len(trees))]
    forest.bias[columns] = torch.tensor(fitted._baseline_prediction.ravel()).float()
    return model


def _centre_thresholds(forest: Forest, features: Tensor) -> None:
    """Move thresholds off training values, where a rounding error could flip a prediction."""
    for column in forest.feature.unique():
        splits, values = forest.feature == column, features[:, column].unique()
        at = torch.searchsorted(values, forest.threshold[splits]).clamp(max=len(values) - 1)
        following = values[(at + 1).clamp(max=len(values) - 1)]
        middle = (values[at] + following) / 2
        is_moved = (values[at] == forest.threshold[splits]) & (middle < following)
        forest.threshold[splits] = middle.where(is_moved, forest.threshold[splits])


def _coarsened(features: Tensor) -> Tensor:
    """Round each continuous column to a few quantiles, which the trees then split between.

    scikit-learn's weighted binning takes seconds. An edit makes every column continuous, and
    fewer bins then save most of the search for splits.
    """
    columns = features.T.contiguous()
    ordered = columns.sort(1).values
    is_fine = (ordered.diff(dim=1) > 0).sum(1) >= LEVELS
    count = LEVELS if is_fine.sum() <= FEW_COLUMNS else COARSE_LEVELS
    levels = ordered[is_fine][:, ((torch.arange(count) + 0.5) * len(features) / count).long()]
    nearest = torch.searchsorted((levels[:, 1:] + levels[:, :-1]) / 2, columns[is_fine])
    return columns.index_put((is_fine,), levels.gather(1, nearest)).T


class TreeHead(Head):
    parameters = TREE_PARAMETERS

    def fit(
        self, train: Examples, watched: Examples, setup: HeadSetup, context: Context
    ) -> HeadModel:
        from sklearn import ensemble  # Only trials with trees pay for this slow import.

        assert train.rows.features is not None
        features, truth = train.rows.features[:].cpu(), train.target.cpu()
        is_number, weights = truth.is_floating_point(), train.weights
        if not is_number and setup.values["class_weight"] == "balanced":
            by_class = 1 / truth.bincount(weights)[truth]
            weights = by_class if weights is None else weights * by_class
        kind = (
            ensemble.HistGradientBoostingRegressor
            if is_number
            else ensemble.HistGradientBoostingClassifier
        )
        trees = kind(
            max_iter=setup.values["trees"],
            max_leaf_nodes=setup.values["leaves"],
            max_depth=DEEPEST,
            learning_rate=LEARNING_RATE,
            l2_regularization=L2,
            early_stopping=False,
            random_state=0,
        )
        width, ranks = features.shape[1], fit_ranks(features, truth, setup.categories)
        features = features if ranks is None else ranks(features)
        sample = features[:CHECKED_ROWS]
        with threadpool_limits(torch.get_num_threads(), "openmp"):
            weighted = None if weights is None else (weights / weights.mean()).numpy()
            trees.fit(_coarsened(features).numpy(), truth.numpy(), sample_weight=weighted)
            expected = (trees.predict if is_number else trees.decision_function)(sample.numpy())
        present = [0] if is_number else trees.classes_.tolist()
        columns = present[-trees.n_trees_per_iteration_ :]
        model = _as_tensors(trees, width, columns, setup.classes, ranks)
        _centre_thresholds(model.head, features)
        model.head.bias[[code for code in range(setup.classes) if code not in present]] = NEVER
        # The trees are read from private attributes, which a new scikit-learn may change.
        if not np.allclose(model.head(sample)[:, columns].ravel(), expected.ravel(), atol=1e-3):
            raise RuntimeError("cct cannot read this scikit-learn's trees. Set `space.head: mlp`.")
        return model.freeze()
