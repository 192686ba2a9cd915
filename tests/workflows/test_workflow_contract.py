"""What every workflow must do. A new one joins by adding its smallest spec to `specs`."""

import shutil

import pandas as pd
import pytest
from architectures import CLASSIFIER, built, saved
from quick_edits import quick_spec
from recipes import HEAD
from samples import changed, cli, loans, refusal, run_sweep, write_spec
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import cct
from cct.executors.attempt import Attempt
from cct.workflows import WORKFLOWS, workflow_for

pytestmark = pytest.mark.slow

BOTH = ("new_head", "in_place")
SEARCHED = {
    "new_head": {"space.learning_rate": [0.01, 0.02], "space.hidden": [0, 4]},
    "in_place": {"space.layer": ["blocks:0", "blocks:1"], "space.rank": [1, 2]},
}
OBJECTIVES = {"new_head": ["accuracy", "dp_gap"], "in_place": ["sensitivity", "drift"]}


@pytest.fixture(scope="module")
def specs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    loans(400, biased=False, seed=0).to_csv(folder / "rows.csv", index=False)
    source = saved(folder / "model", built(CLASSIFIER, "bert"))
    return {
        "new_head": {
            "data": {"path": str(folder / "rows.csv"), "target": "approved"},
            "concepts": {"branch": {"role": "suppress", "max_leakage": 1}},
            "space": {**HEAD, "method": "leace"},
            "objectives": "accuracy",
            "search": {"sampler": "grid", "trials": 2, "reruns": 0, "baselines": "no_edit"},
        },
        "in_place": quick_spec(
            folder,
            source,
            space={"method": "leace"},
            constraints={"drift": {"max": 10}, "variant_drift": {"max": 10}},
            search={"sampler": "grid", "trials": 2},
        ),
    }


@pytest.fixture(scope="module", params=BOTH)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def run(name, specs):
    def swept(out, **overrides):
        return run_sweep(specs[name], out, overrides=SEARCHED[name] | overrides)

    return swept


@pytest.fixture(scope="module")
def finished(run, tmp_path_factory):
    run(out := tmp_path_factory.mktemp("finished") / "out")
    return out


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "out")


def searched(results):
    return results.trials.query("phase == 'search'")


def test_every_workflow_has_a_spec_here(specs):
    assert {workflow_for(specs[name]["space"]) for name in BOTH} == set(WORKFLOWS)


def test_the_answer_has_the_same_parts(finished):
    results = cct.load_results(finished)
    summary, objective = results.summary, results.summary["objectives"][0]
    assert summary["trials"] == {"ok": 2, "failed": 0, "pruned": 0}
    assert (summary["feasible"], summary["test_reads"]) == (True, 1)
    assert {each["verdict"] for each in summary["concepts"].values()} <= {"suppress", "unsure"}
    trials = results.trials.set_index("trial_id")
    for model in (summary["winner"], *summary["baselines"].values()):
        assert model["validation"][objective] == trials[f"val_{objective}"][model["trial_id"]]
        assert all(each["low"] <= each["mean"] <= each["high"] for each in model["test"].values())
    for baseline in summary["baselines"].values():
        wanted = summary["winner"]["test"][objective]["mean"] - baseline["test"][objective]["mean"]
        assert baseline["difference"][objective]["mean"] == pytest.approx(wanted)


def test_the_page_the_notebook_and_tensorboard_show_it(finished):
    results, page = cct.load_results(finished), (finished / "report.html").read_text()
    for section in ("answer", "trade-off", "baselines", "verdicts", "reproduce", "glossary"):
        assert f'id="{section}"' in page
    assert "On test, 95% intervals" in results._repr_mimebundle_()["text/plain"]
    trial, objective = searched(results).iloc[0], results.summary["objectives"][0]
    events = EventAccumulator(str(finished / "tensorboard/search" / trial["trial_id"])).Reload()
    (shown,) = events.Scalars(f"validation/{objective}")
    assert shown.value == pytest.approx(trial[f"val_{objective}"])


def test_running_it_again_changes_nothing_and_restores_the_model(run, out):
    before, weights = cct.load_results(out), (out / "model/model.safetensors").read_bytes()
    shutil.rmtree(out / "model")
    assert run(out).summary == before.summary
    assert (out / "model/model.safetensors").read_bytes() == weights


def test_a_grid_goes_on_until_it_has_tried_each_point_once(name, run, out):
    results = run(out, **{"search.trials": 9})
    axes = [key.removeprefix("space.") for key in SEARCHED[name]]
    assert searched(results).groupby(axes).size().tolist() == [1] * 4
    assert results.summary["test_reads"] == 2


def test_an_interrupted_sweep_keeps_its_trials(run, finished, tmp_path, monkeypatch):
    started, attempt = [], Attempt.run

    def interrupted_at_the_second(self, *arguments):
        started.append(self)
        if len(started) == 2:
            raise KeyboardInterrupt
        return attempt(self, *arguments)

    monkeypatch.setattr(Attempt, "run", interrupted_at_the_second)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "out")
    assert cli("report", tmp_path / "out").exit_code == 0
    assert "no answer yet" in (tmp_path / "out/report.html").read_text()
    (kept,) = cct.load_results(tmp_path / "out").trials["seconds"]
    trials = run(tmp_path / "out").trials
    assert (len(trials), trials["seconds"][0]) == (len(cct.load_results(finished).trials), kept)


def test_another_spec_or_workflow_is_refused(name, specs, run, out):
    with pytest.raises(cct.InputError, match=r"different sweep: search\.seed was 0"):
        run(out, **{"search.seed": 1})
    (other,) = set(BOTH) - {name}
    with pytest.raises(cct.InputError, match="different sweep, not one"):
        run_sweep(specs[other], out)


def test_any_trial_exports_the_same_without_the_store(out, tmp_path):
    results = cct.load_results(out)
    loser = next(
        t for t in searched(results)["trial_id"] if t != results.summary["winner"]["trial_id"]
    )
    cct.export(out, tmp_path / "stored", trial=loser)
    shutil.rmtree(out / "store")
    cct.export(out, tmp_path / "again", trial=loser)
    files = (tmp_path / "stored", tmp_path / "again", out / "model")
    stored, again, winner = ((each / "model.safetensors").read_bytes() for each in files)
    assert stored == again != winner


def test_with_several_objectives_the_front_holds_what_nothing_dominates(name, run, tmp_path):
    results = run(tmp_path / "out", objectives=OBJECTIVES[name], **{"search.trials": 4})
    signs = [-1 if each == "accuracy" else 1 for each in OBJECTIVES[name]]
    costs = searched(results).set_index("trial_id")[[f"val_{m}" for m in OBJECTIVES[name]]] * signs
    is_beaten = costs.apply(
        lambda row: ((costs <= row).all(axis=1) & (costs < row).any(axis=1)).any(), axis=1
    )
    front = costs.loc[[each["trial_id"] for each in results.summary["front"]]]
    assert set(map(tuple, front.to_numpy())) == set(map(tuple, costs[~is_beaten].to_numpy()))


def test_a_matrix_runs_each_setting(run, tmp_path):
    results = run(out := tmp_path / "out", matrix={"data.seed": [0, 1]})
    first, second = results.summary["sweeps"]
    assert first["winner"]["test"] != second["winner"]["test"]
    assert results.trials.groupby("matrix/data.seed").size().nunique() == 1
    assert "2 of 2 sweeps found a winner" in (out / "report.html").read_text()
    assert len(pd.read_csv(out / "figures/by_setting.csv"))
    cct.export(out / second["folder"], tmp_path / "model")
    assert cct.load_model(tmp_path / "model").classes


def test_a_dry_run_writes_nothing(name, specs, tmp_path):
    spec = write_spec(tmp_path, specs[name])
    result = cli("sweep", spec, "--out", tmp_path / "out", "--dry-run")
    assert (result.exit_code, "method: [leace]" in result.stdout) == (0, True)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("workflow", "changes", "key"),
    [
        (
            "new_head",
            {"concepts": {"branch": {"contrast": ["a", "b"]}}},
            "concepts.branch.contrast",
        ),
        ("in_place", {"gates": {"temperature": 2}}, "gates"),
    ],
)
def test_another_workflow_s_key_is_refused(workflow, changes, key, specs, tmp_path):
    spec = write_spec(tmp_path, changed(specs[workflow], **changes))
    assert f"does not support {key}. Remove it" in refusal("sweep", spec, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_matrix_cannot_mix_workflows(specs, tmp_path):
    mixed = specs["in_place"] | {"matrix": {"space.transfer": ["in_place", "source"]}}
    assert "cannot mix" in refusal("sweep", write_spec(tmp_path, mixed), "--dry-run")
