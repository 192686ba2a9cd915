"""Each goal as a user meets it: `cct init`, `cct sweep`, and the model on new rows."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from fairlearn.metrics import demographic_parity_difference, equalized_odds_difference
from samples import changed, cli, refusal, use_local_executor, write_spec
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import r2_score

import cct
from cct.spec.yaml_text import parse_yaml

pytestmark = pytest.mark.slow

QUICK = {"trials": 4, "finalists": 1, "reruns": 2, "baselines": "no_edit"}


def staff(rows, seed=0):
    """Pay follows skill and hours, and hours follow sex."""
    generator = np.random.default_rng(seed)
    is_man, (skill, noise, luck) = generator.random(rows) < 0.5, generator.normal(size=(3, rows))
    hours = 35 + 8 * is_man + 4 * noise
    pay = 50_000 + 8000 * skill + 900 * (hours - 39) + 3000 * luck
    columns = {"skill": skill, "hours": hours, "pay": pay, "sex": np.where(is_man, "man", "woman")}
    split = np.where(np.arange(rows) % 4, "train", "test")
    return pd.DataFrame(columns).round(2).assign(split=split)


def hired(rows, seed=0):
    frame = staff(rows, seed)
    return frame.assign(hired=np.where(frame.pop("pay") > 52_000, "yes", "no"))


class Job:
    def __init__(self, folder, frame, *arguments, **sections):
        frame.to_csv(path := folder / "rows.csv", index=False)
        self.draft = parse_yaml(cli("init", path, *arguments).stdout, "the draft")
        spec = write_spec(folder, changed(changed(self.draft, search=QUICK), **sections))
        self.out, self.test = folder / "out", frame[frame["split"] == "test"]
        with pytest.MonkeyPatch.context() as patch:
            use_local_executor(patch)
            result = cli("sweep", spec, "--out", self.out)
        assert result.exit_code == 0, result.output
        self.answer, self.results = result.stdout, cct.load_results(self.out)
        assert self.results.trials["error"].dropna().tolist() == []
        self.summary, self.model = self.results.summary, cct.load_model(self.out / "model")
        self.winner = self.summary["winner"]
        self.page = (self.out / "report.html").read_text(encoding="utf-8")

    def figure(self, metric):
        return self.winner["test"][metric]["mean"]

    def run(self, command, frame, *options):
        frame.to_csv(path := self.out.parent / "new.csv", index=False)
        result = cli(command, self.out / "model", path, *options)
        assert result.exit_code == 0, result.output
        return result.stdout

    def applied(self, frame):
        self.run("apply", frame, "--to", to := self.out.parent / "applied.parquet")
        return pd.read_parquet(to)


@pytest.fixture(scope="module")
def parity(tmp_path_factory):
    arguments = "--target", "hired", "--concept", "sex", "--goal", "parity"
    bound = {"dp_gap": {"max": 0.05}}
    return Job(tmp_path_factory.mktemp("parity"), hired(8000), *arguments, constraints=bound)


def test_parity_holds_on_new_rows_without_the_concepts_column(parity):
    assert parity.draft["constraints"] == {"dp_gap": {"max": 0.02}}
    new = hired(20_000, seed=1)
    predicted = np.array(parity.model.predict(new[["skill", "hours"]])) == "yes"
    truth = new["hired"] == "yes"
    assert demographic_parity_difference(truth, predicted, sensitive_features=new["sex"]) < 0.05
    assert (predicted == truth).mean() > 0.79
    assert parity.summary["baselines"]["no_edit"]["test"]["dp_gap"]["mean"] > 0.25


def test_the_test_figures_are_those_of_the_exported_model(parity, tmp_path):
    assert parity.winner["params"]["head_rows"] == "all"
    predicted = parity.model.predict(parity.test)
    assert (parity.test["hired"] == predicted).mean() == pytest.approx(parity.figure("accuracy"))
    assert cli("store", "clean", parity.out).exit_code == 0
    assert cli("export", parity.out, "--trial", "winner", "--to", tmp_path / "again").exit_code == 0
    again = cct.load_model(tmp_path / "again")
    torch.testing.assert_close(again(parity.test), parity.model(parity.test))


def test_no_decision_is_by_lot(parity):
    moved = parity.test.assign(skill=parity.test["skill"] + 1e-4)
    assert (
        np.mean(np.array(parity.model.predict(moved)) != parity.model.predict(parity.test)) < 0.002
    )
    assert parity.winner["by_lot"] == 0


def test_the_answer_gives_each_groups_rate(parity):
    is_hired = pd.Series(parity.model.predict(parity.test)) == "yes"
    for value, rate in is_hired.groupby(parity.test["sex"].to_numpy()).mean().items():
        assert f"{rate:.1%} for '{value}'" in parity.answer
        assert f"{rate:.1%}" in parity.page
    for words in ("estimates each row's sex", "Its worst group", "Against the plain model"):
        assert words in parity.answer


def test_the_answer_says_how_much_cells_decides_by_lot(tmp_path):
    arguments = "--target", "hired", "--concept", "sex", "--goal", "parity"
    space = {"method": "cells", "tolerance": 0, "head": "trees", "trees": 20, "leaves": 8}
    bound = {"dp_gap": {"max": 0.2}}
    job = Job(tmp_path, hired(3000), *arguments, space=space, constraints=bound)
    assert 0 < job.winner["by_lot"] < 1
    assert f"It decides {job.winner['by_lot']:.0%} of the rows by lot" in job.answer


def test_equal_odds(tmp_path):
    arguments = "--target", "hired", "--concept", "sex", "--goal", "equal_odds"
    bounds = {gap: {"max": 0.06} for gap in ("tpr_gap", "tnr_gap")}
    space = {"method": "adjust", "head": "trees", "trees": 60, "leaves": 8}
    job = Job(tmp_path, hired(8000), *arguments, constraints=bounds, space=space)
    assert job.draft["constraints"].keys() == bounds.keys()
    new = hired(20_000, seed=1)
    truth, predicted = new["hired"] == "yes", np.array(job.model.predict(new)) == "yes"
    assert equalized_odds_difference(truth, predicted, sensitive_features=new["sex"]) < 0.06
    plain = job.summary["baselines"]["no_edit"]["test"]
    assert max(plain[gap]["mean"] for gap in bounds) > 0.06


def test_a_number_as_the_target(tmp_path):
    job = Job(tmp_path, staff(4000), "--target", "pay", "--concept", "sex", "--goal", "parity")
    assert job.draft["data"]["task"] == "regression"
    new = staff(10_000, seed=1)
    predicted = job.applied(new.drop(columns=["pay", "sex"]))["prediction"]
    np.testing.assert_allclose(predicted, job.model.predict(new), rtol=1e-5)
    assert np.ptp(predicted.groupby(new["sex"]).mean()) < 1000
    assert job.summary["baselines"]["no_edit"]["test"]["dp_gap"]["mean"] > 6000
    assert r2_score(new["pay"], predicted) > 0.6
    on_test = r2_score(job.test["pay"], job.model.predict(job.test))
    evaluated = json.loads(job.run("evaluate", job.test, "--json"))["metrics"]["r2"]["mean"]
    assert (job.figure("r2"), evaluated) == pytest.approx((on_test, on_test), abs=1e-4)
    assert "its mean prediction is" in job.answer
    assert "R²" in job.page


def test_no_target(tmp_path):
    generator = np.random.default_rng(0)
    kind, vectors = generator.integers(2, size=3000), generator.normal(size=(3000, 6))
    # The concept is in one axis's spread, where no linear edit reaches it.
    vectors[:, 0] *= 0.1 + 2 * kind
    vectors[:, 1] += 5 * kind
    frame = pd.DataFrame(vectors).add_prefix("x").assign(kind=kind, split=staff(3000)["split"])
    methods = {"flow_matching": {"steps": 300, "hidden": 32}}
    job = Job(tmp_path, frame, "--concept", "kind", "--goal", "erasure", methods=methods)
    assert job.draft["objectives"] == ["neighbours_kept", "leakage"]
    edited = np.stack(job.applied(frame.drop(columns="kind"))["features"])

    def read(rows):
        trees = HistGradientBoostingClassifier(max_iter=30).fit(rows[:2000], kind[:2000])
        return trees.score(rows[2000:], kind[2000:])

    assert read(edited) < 0.62 < 0.85 < read(vectors[:, :1])
    assert np.corrcoef(edited[:, 3], vectors[:, 3])[0, 1] > 0.95
    evaluated = json.loads(job.run("evaluate", job.test, "--json"))["metrics"]
    assert evaluated["neighbours_kept"]["mean"] == pytest.approx(job.figure("neighbours_kept"))
    with pytest.raises(cct.InputError, match="Call `features`"):
        job.model.predict(frame)


def tied(generator, rows, tie):
    target = generator.integers(2, size=rows)
    style = np.where(generator.random(rows) < tie, target, 1 - target)
    noise = generator.normal(size=(2, rows))
    columns = {"shape": 2 * target + noise[0], "tint": 5 * style + noise[1], "style": style}
    return pd.DataFrame(columns | {"label": target})


def test_one_biased_file_gives_the_verdict_and_a_model_without_the_shortcut(tmp_path):
    generator = np.random.default_rng(0)
    parts = tied(generator, 4000, 0.93), tied(generator, 1000, 0.5)
    frame = pd.concat([parts[0].assign(split="train"), parts[1].assign(split="test")])
    search = {"trials": 10, "reruns": 3, "baselines": "group_balanced"}
    job = Job(tmp_path, frame, "--target", "label", "--concept", "style", search=search)
    assert any("representative split shares the tie" in w for w in job.summary["data_warnings"])
    assert job.results.spec["space"]["edit_rows"] == ["within_class"]
    assert job.summary["concepts"]["style"]["verdict"] == "suppress"
    assert job.summary["baselines"]["no_edit"]["test"]["accuracy"]["mean"] < 0.72
    assert job.figure("accuracy") > 0.8
    assert "It reads the column of style as an input" in job.answer


def test_a_head_is_never_scored_on_validation_rows_that_it_learned_from(tmp_path):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(900, 10))).add_prefix("x")
    frame[["label", "style"]] = generator.integers(2, size=(900, 2))
    frame["split"] = np.repeat(["train", "validation", "test"], 300)
    space = {"head": "trees", "trees": 100, "leaves": 24, "head_rows": "all", "method": "leace"}
    job = Job(tmp_path, frame, "--target", "label", "--concept", "style", space=space)
    assert job.results.trials["val_accuracy"].max() < 0.62
    learned = frame[frame["split"] == "validation"]
    assert (learned["label"] == job.model.predict(learned)).mean() > 0.95


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--concept", "sex"), "--target is required, except with --goal erasure"),
        (("--target", "pay", "--goal", "fairness"), "parity"),
        (("--target", "pay", "--goal", "equal_odds"), "is for a target of classes"),
    ],
)
def test_a_goal_that_cannot_be_drafted(arguments, words, tmp_path):
    staff(400).to_csv(tmp_path / "rows.csv", index=False)
    assert words in refusal("init", tmp_path / "rows.csv", *arguments)


@pytest.mark.parametrize(
    ("data", "sections", "words"),
    [
        ({"target": "pay"}, {}, "set `data.task: regression`"),
        ({"target": "pay", "task": "regression"}, {"objectives": "accuracy"}, "does not apply"),
        ({"target": "split", "task": "regression", "split": False}, {}, "number"),
        ({}, {"concepts": {"sex": "search"}}, "data.target is required to search"),
        ({}, {"space": {"method": "adjust"}}, "Name a `data.target`"),
        ({}, {"search": {"baselines": "target_only"}}, "needs `data.target`"),
    ],
)
def test_what_does_not_suit_the_target_is_refused(data, sections, words, tmp_path):
    staff(400).to_csv(tmp_path / "rows.csv", index=False)
    spec = {"data": {"path": "rows.csv", **data}, "concepts": {"sex": "suppress"}, **sections}
    assert words in refusal("sweep", write_spec(tmp_path, spec), "--dry-run")
