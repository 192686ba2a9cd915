"""The trees as tensors, against the scikit-learn model that they are read from."""

import numpy as np
import pytest
import torch
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from cct.heads.category_ranks import fit_ranks
from cct.heads.head import Examples, HeadSetup
from cct.heads.predictor import HeadModel, Rows
from cct.heads.trees import DEEPEST, L2, TreeHead
from cct.nn.context import Context
from cct.storage.storable import pack, unpack

OPTIONS = {"max_iter": 20, "max_leaf_nodes": 8, "max_depth": DEEPEST, "l2_regularization": L2}
ROWS = np.random.default_rng(0).normal(size=(1200, 5)).round(1).astype(np.float32)
KNOWN, NEW = ROWS[:600], torch.from_numpy(ROWS[600:])
SCORE = KNOWN[:, 0] * KNOWN[:, 1] + KNOWN[:, 2]


def fitted(truth, outputs, weights=None):
    train = Examples(Rows(torch.from_numpy(KNOWN), None), torch.from_numpy(truth), None, weights)
    setup = HeadSetup(values={"trees": 20, "leaves": 8, "class_weight": "none"}, classes=outputs)
    return unpack(pack(TreeHead().fit(train, train, setup, Context())), HeadModel)


@pytest.mark.parametrize("edges", [[0], [-1, 0, 1]])
def test_probabilities_are_scikit_learns(edges):
    truth = np.digitize(SCORE, edges)
    expected = HistGradientBoostingClassifier(**OPTIONS).fit(KNOWN, truth).predict_proba(NEW)
    model = fitted(truth, len(edges) + 1)
    np.testing.assert_allclose(model(Rows(NEW, None)).softmax(1), expected, atol=1e-5)
    assert not np.allclose(model(Rows(NEW + 0.1, None)).softmax(1), expected, atol=1e-2)


def test_numbers_are_scikit_learns_also_under_weights():
    weights = np.where(KNOWN[:, 3] > 0, 9.0, 1.0)
    trees = HistGradientBoostingRegressor(**OPTIONS)
    found = fitted(SCORE, 1, torch.from_numpy(weights))(Rows(NEW, None))[:, 0]
    weighted = trees.fit(KNOWN, SCORE, weights / weights.mean()).predict(NEW)
    np.testing.assert_allclose(found, weighted, atol=1e-4)
    assert not np.allclose(found, trees.fit(KNOWN, SCORE).predict(NEW), atol=1e-2)


def test_a_class_that_training_lacks_is_never_predicted():
    predicted = fitted(2 * (SCORE > 0).astype(np.int64), 3)(Rows(NEW, None)).argmax(1)
    assert set(predicted.tolist()) == {0, 2}


def with_a_category(rows, values):
    generator = np.random.default_rng(1)
    codes, effects = generator.integers(0, values, rows), generator.normal(size=values)
    features = np.c_[generator.normal(size=rows), np.eye(values)[codes]].astype(np.float32)
    return torch.from_numpy(features), torch.from_numpy(effects[codes]).float(), effects


def test_categories_are_ranked_by_their_mean_and_an_unknown_one_lies_at_the_overall_mean():
    features, truth, effects = with_a_category(3000, 12)
    ranks = fit_ranks(features, truth, [(1, 13)])(torch.eye(13))[:, 1]
    assert ranks.argsort().tolist() == np.argsort([truth.mean(), *effects]).tolist()


def test_one_split_on_a_rank_parts_any_categories():
    features, effect, _ = with_a_category(3000, 12)
    train = Examples(Rows(features, None), (effect > 0).long())

    def accuracy(categories):
        values = {"trees": 1, "leaves": 2, "class_weight": "balanced"}
        setup = HeadSetup(values=values, classes=2, categories=categories)
        model = unpack(pack(TreeHead().fit(train, train, setup, Context())), HeadModel)
        return (model(train.rows).argmax(1) == train.target).float().mean()

    assert accuracy(((1, 13),)) == 1 > accuracy(())


def test_edited_categories_and_those_with_few_rows_each_are_not_ranked():
    features, truth, _ = with_a_category(3000, 12)
    assert fit_ranks(features - 0.1, truth, [(1, 13)]) is None
    assert fit_ranks(features[:1000], truth[:1000], [(1, 13)]) is None
