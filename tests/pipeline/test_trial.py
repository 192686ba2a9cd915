import subprocess
import sys
from dataclasses import replace

import pytest
from samples import LOANS_SPEC, ROOT, Bench, changed, write_loans

from cct.nn.context import Context
from cct.storage.store import Store
from cct.storage.upkeep import list_entries
from cct.workflows.new_head.trial.base import Trial
from cct.workflows.new_head.trial.trial import run_trial


@pytest.fixture
def bench(tmp_path):
    write_loans(tmp_path)
    return Bench(tmp_path, LOANS_SPEC)


def run(bench, config, replicate=0, on_epoch=None, task=None):
    return run_trial(
        Trial(task or bench.task, config, replicate, bench.store, Context(on_epoch=on_epoch))
    )


def figures(outcome):
    return {name: repr(draws[0]) for name, draws in outcome.scores.items()}


def stored(bench, stage):
    return sum(entry.stage == stage for entry in list_entries(bench.store.folder))


def test_suppressing_the_shortcut_helps_and_removes_it(bench):
    plain, edited = (run(bench, bench.recipe(mask)).scores for mask in ((), ("branch",)))
    assert edited["accuracy"][0] > 0.75 > 0.65 > plain["accuracy"][0]
    assert edited["leakage/branch"][0] < 0.5 < 0.95 < plain["leakage/branch"][0]
    assert edited["leakage/channel"][0] > 0.9


def test_masks_prototypes_and_heads_share_one_flow_and_reruns_do_not(bench):
    for mask, given in [
        (("branch",), {}),
        (("channel",), {"prototype": "zero"}),
        (("branch",), {"hidden": 8}),
    ]:
        run(bench, bench.recipe(mask, **given))
    assert (stored(bench, "suppressor"), stored(bench, "target"), stored(bench, "leakage")) == (
        1,
        3,
        2,
    )
    run(bench, bench.recipe(("branch",)), replicate=1)
    assert stored(bench, "suppressor") == 2


@pytest.mark.slow
def test_results_depend_on_the_seed_and_not_on_order_or_the_store(bench, tmp_path):
    configs = [
        bench.recipe(("branch",)),
        bench.recipe(("channel",), transfer="concat"),
        bench.recipe(layer=None),
    ]
    cold = [figures(run(bench, config)) for config in configs]
    other = Bench(tmp_path, LOANS_SPEC, store="other")
    assert [figures(run(other, config)) for config in reversed(configs)] == cold[::-1]
    assert [figures(run(bench, config)) for config in configs] == cold
    assert figures(run(bench, configs[0], replicate=1)) != cold[0]


def test_leakage_covers_a_target_network_that_learns_the_concept_again(bench):
    alone, joined = (
        run(bench, bench.recipe(("branch",), transfer=way)).scores for way in ("source", "concat")
    )
    assert joined["leakage/branch"][0] > 0.95 > 0.5 > alone["leakage/branch"][0]


def test_gates_suppress_the_shortcut_and_pass_what_the_task_needs(tmp_path):
    write_loans(tmp_path)
    concepts = {"branch": "search", "income": {"role": "search", "bins": 4}}
    bench = Bench(tmp_path, changed(LOANS_SPEC, concepts=concepts))
    outcome = run(bench, bench.recipe(None, selection="gumbel", gate_loss="held_out", epochs=30))
    assert outcome.details["gates"]["branch"] > 0.5 > outcome.details["gates"]["income"]
    assert tuple(outcome.details["suppress"]) == tuple(
        name for name, p in outcome.details["gates"].items() if p > 0.5
    )
    assert figures(
        run(bench, bench.recipe(tuple(outcome.details["suppress"]), epochs=30))
    ) == figures(outcome)


def test_gates_on_training_loss_need_no_held_out_rows(bench):
    config = bench.recipe(None, selection="gumbel", gate_loss="train")
    splits = replace(bench.task.splits, gate_validation=None)
    on_train = run(bench, config, task=replace(bench.task, splits=splits))
    assert (
        on_train.details["gates"]
        != run(bench, bench.recipe(None, gate_loss="held_out")).details["gates"]
    )


def test_gates_learn_on_rows_that_are_never_scored(bench):
    splits = bench.problem.dataset.splits
    scored, for_gates = (
        set(splits[name].labels.units) for name in ("validation", "gate_validation")
    )
    assert (len(scored), len(for_gates), scored & for_gates) == (300, 100, set())


def test_a_concept_that_must_go_is_in_every_gated_mask_and_one_to_keep_in_none(tmp_path):
    write_loans(tmp_path)
    concepts = {"branch": "search", "channel": "suppress", "x0": {"role": "keep", "bins": 2}}
    bench = Bench(tmp_path, changed(LOANS_SPEC, concepts=concepts))
    outcome = run(bench, bench.recipe(None, selection="gumbel", gate_loss="train"))
    assert list(outcome.details["gates"]) == ["branch"]
    assert "channel" in tuple(outcome.details["suppress"])
    assert "x0" not in tuple(outcome.details["suppress"])


class LostError(Exception):
    pass


@pytest.mark.parametrize("stage", ["suppressor", "gates", "target"])
@pytest.mark.slow
def test_a_lost_fit_goes_on_from_its_checkpoint_to_the_same_result(bench, tmp_path, stage):
    config = bench.recipe(None, selection="gumbel", gate_loss="held_out")
    task, heard = replace(bench.task, checkpoint_seconds=0), []

    def lose(name, epoch, _):
        if (name, epoch) == (stage, 2):
            raise LostError

    with pytest.raises(LostError):
        run(bench, config, on_epoch=lose, task=task)
    bench.store = Store(bench.store.folder)
    resumed = run(
        bench, config, on_epoch=lambda name, epoch, _: heard.append((name, epoch)), task=task
    )
    whole = run(Bench(tmp_path, LOANS_SPEC, store="other"), config)
    assert heard[0] == (stage, 2)
    assert (figures(resumed), resumed.details["gates"]) == (figures(whole), whole.details["gates"])
    assert stored(bench, "checkpoint") == 0


@pytest.mark.slow
def test_trials_and_models_need_neither_ray_nor_optuna():
    code = (
        "import sys; sys.modules.update(ray=None, optuna=None);"
        "import cct, cct.workflows.new_head.trial.trial; print(cct.load_model.__name__)"
    )
    finished = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=False
    )
    assert finished.stdout.strip() == "load_model", finished.stderr
