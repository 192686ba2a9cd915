"""The baselines that use concept labels in the head, and a head's written-out gradient."""

import numpy as np
import pandas as pd
import pytest
import torch
from fairlearn.metrics import demographic_parity_difference, equalized_odds_difference
from fairlearn.postprocessing import ThresholdOptimizer
from samples import (
    LOANS_SPEC,
    Bench,
    changed,
    cli,
    loans,
    refusal,
    sweep_here,
    write_loans,
    write_spec,
)
from sklearn.linear_model import LogisticRegression

import cct
from cct.heads.group_weights import group_weights
from cct.heads.mlp import head_gradients
from cct.heads.thresholds import ThresholdGoal, best_cuts
from cct.run.answer import write_answer
from cct.workflows.new_head.evaluator import HeadEvaluator
from cct.workflows.new_head.trial.keys import head_splits
from cct.workflows.new_head.trial.stages import train_model


@pytest.mark.parametrize("hidden", [0, 5])
def test_a_heads_gradient_is_autograds(hidden):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(4, hidden), torch.nn.ReLU()] if hidden else []
    head = torch.nn.Sequential(*layers, torch.nn.Linear(hidden or 4, 3)).double()
    rows, target, weights = torch.randn(9, 4).double(), torch.arange(9) % 3, torch.rand(3).double()
    loss = torch.nn.functional.cross_entropy(head(rows), target, weights)
    expected = loss, list(torch.autograd.grad(loss, list(head.parameters())))
    truth = weights.diag()[:, target]
    with torch.no_grad():
        found = head_gradients(list(head.parameters()), rows, truth / truth.sum())
    torch.testing.assert_close(found, expected)
    assert not torch.isclose(found[0], torch.nn.functional.cross_entropy(head(rows), target))


def test_weights_balance_every_concepts_groups_at_once():
    generator = np.random.default_rng(0)
    target = (generator.random(4000) < 0.3).astype(int)
    concepts = [
        np.where(generator.random(4000) < 0.7, target, generator.integers(2, size=4000))
        for _ in range(2)
    ]
    weights = group_weights(target, concepts)
    for codes in concepts:
        np.testing.assert_allclose(np.bincount(2 * target + codes, weights), 0.25, atol=0.01)
        assert np.bincount(2 * target + codes).min() < 250


def test_a_lone_row_does_not_get_its_groups_whole_weight():
    target = np.arange(1000) % 2
    assert group_weights(target, [np.where(np.arange(1000) == 0, 1, target)]).max() < 0.07


@pytest.mark.parametrize(
    ("gaps", "constraint", "gap_of"),
    [
        (["dp_gap"], "demographic_parity", demographic_parity_difference),
        (["tpr_gap", "tnr_gap"], "equalized_odds", equalized_odds_difference),
    ],
)
def test_thresholds_do_as_well_as_fairlearns(gaps, constraint, gap_of):
    generator = np.random.default_rng(0)
    group = generator.integers(3, size=6000)
    truth = generator.random(6000) < 0.2 + 0.2 * group
    odds = 2 * truth + 0.5 * group + generator.normal(size=6000)
    goal = ThresholdGoal(concept="c", metric="accuracy", gaps=dict.fromkeys(gaps, 0.005))
    cuts = np.array(best_cuts([(odds[group == g], truth[group == g]) for g in range(3)], goal))
    theirs = ThresholdOptimizer(estimator=LogisticRegression(), constraints=constraint)
    theirs.fit(odds[:, None], truth, sensitive_features=group)
    expected = theirs.predict(odds[:, None], sensitive_features=group, random_state=0)
    ours = odds > cuts[group]
    assert (ours == truth).mean() >= (expected == truth).mean() - 0.01
    assert gap_of(truth, ours, sensitive_features=group) < 0.04
    assert gap_of(truth, odds > 1.5, sensitive_features=group) > 0.2


@pytest.fixture
def folder(tmp_path):
    write_loans(tmp_path)
    return tmp_path


def accuracy(bench, **given):
    trial, split = bench.trial(bench.recipe(**given)), bench.task.splits.validation
    labels = trial.labels(split)
    return (
        train_model(trial).predicted(trial.rows(split), labels.concepts) == labels.target
    ).mean()


def test_balanced_and_retrained_heads_drop_a_shortcut_without_an_edit(folder):
    mostly = pd.concat([loans(900, biased=True, seed=5), loans(200, biased=False, seed=6)])
    mostly.to_csv(folder / "train.csv", index=False)
    bench = Bench(folder, LOANS_SPEC)
    plain = accuracy(bench)
    assert accuracy(bench, remedy="group_balanced") > plain + 0.05
    assert accuracy(bench, remedy="retrained_head", weight_decay=0.05) > plain + 0.03


def test_the_retrained_head_never_learns_from_scored_rows(folder):
    bench = Bench(folder, changed(LOANS_SPEC, space={"selection": "mask"}))
    assert bench.task.splits.gate_validation is not None
    splits = bench.problem.dataset.splits
    assert not np.isin(splits["gate_validation"].row_hashes, splits["validation"].row_hashes).any()
    assert bench.task.splits.validation not in head_splits(
        bench.task, bench.recipe(remedy="retrained_head")
    )


def test_baselines_run_where_their_labels_exist(folder):
    assert Bench(folder, LOANS_SPEC).problem.spec.search.baselines == [
        *("no_edit", "target_only", "group_balanced", "retrained_head", "group_thresholds")
    ]
    train = pd.read_csv(folder / "train.csv").drop(columns=["branch", "channel"])
    train.loc[::3, "approved"] = "maybe"
    train.to_csv(folder / "train.csv", index=False)
    spec = changed(LOANS_SPEC, concepts={n: {"input": False} for n in ("branch", "channel")})
    assert Bench(folder, spec).problem.spec.search.baselines == [
        "no_edit",
        "target_only",
        "retrained_head",
    ]
    asked = write_spec(folder, changed(spec, search={"baselines": "group_thresholds"}))
    assert "two classes" in refusal("sweep", asked, "--dry-run")


def test_exported_thresholds_predict_as_they_were_scored_and_ask_for_their_column(folder):
    spec = changed(
        LOANS_SPEC, concepts={"branch": "suppress"}, constraints={"dp_gap": {"max": 0.1}}
    )
    bench = Bench(folder, spec)
    config, split = bench.recipe(remedy="group_thresholds"), bench.task.splits.validation
    unshifted = bench.export(config, folder / "model").argmax(1).numpy()
    trial = bench.trial(config)
    scored = train_model(trial).predicted(trial.rows(split), trial.labels(split).concepts)
    rows = pd.read_csv(folder / "validation.csv")
    rows = rows.iloc[bench.problem.dataset.splits["validation"].places.get_level_values(1)]
    model = cct.load_model(folder / "model")
    expected = [model.classes[code] for code in scored]
    assert model.predict(rows) == expected
    assert (unshifted != scored).mean() > 0.1

    rows.to_csv(folder / "new.csv", index=False)
    assert (
        cli("apply", folder / "model", folder / "new.csv", "--to", folder / "p.parquet").exit_code
        == 0
    )
    assert pd.read_parquet(folder / "p.parquet")["prediction"].tolist() == expected
    assert model.predict(rows.drop(columns="branch"), labels={"branch": rows["branch"]}) == expected
    rows.drop(columns="branch").to_csv(folder / "new.csv", index=False)
    assert "needs branch" in refusal(
        "apply", folder / "model", folder / "new.csv", "--to", folder / "q.parquet"
    )


@pytest.mark.slow
def test_workers_audits_leave_the_answer_no_probe_to_train(folder, monkeypatch):
    probed, work_ahead = [], HeadEvaluator.work_ahead

    def after_noting(function):
        def noted(*arguments):
            probed.append(set(folder.glob("out/store/leakage/*.safetensors")))
            return function(*arguments)

        return noted

    monkeypatch.setattr(HeadEvaluator, "work_ahead", after_noting(work_ahead))
    monkeypatch.setattr("cct.run.sweep.write_answer", after_noting(write_answer))
    spec = changed(LOANS_SPEC, concepts={"branch": "suppress"}, search={"trials": 1, "reruns": 0})
    summary = sweep_here(folder, spec).summary
    # The winner, target_only, and the one layer that the other four baselines read.
    assert (len(probed[1] - probed[0]), len(summary["baselines"])) == (3, 5)
    assert set(folder.glob("out/store/leakage/*.safetensors")) == probed[1]
