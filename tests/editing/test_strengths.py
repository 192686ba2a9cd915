"""Edits that need no training of their own, and what a dry run says of the time."""

import re

import pytest
import torch
from architectures import with_alike_countries
from quick_edits import quick_edit, quick_spec
from safetensors.torch import load_file
from samples import cli, refusal, write_spec
from tiny_models import COUNTRIES, GOOD, tokenizer

import cct
from cct.spec.schema import ResourceSpec
from cct.workflows.in_place import workflow

TABLE = "bert.embeddings.word_embeddings.weight"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return with_alike_countries(tmp_path_factory.mktemp("source"), 0.5)


def changes(out, source, trial):
    cct.export(out, out.parent / trial, trial=trial, format="hf")
    before, after = (
        load_file(f"{each}/model.safetensors") for each in (source, out.parent / trial)
    )
    return {name: after[name] - before[name] for name in before}


@pytest.mark.slow
def test_a_scaled_edit_is_that_share_of_the_one_training(tmp_path, source):
    space = {"layer": "blocks:0", "pull": 4, "scale": [1, 0.5]}
    out = quick_edit(tmp_path, source, space=space, search={"sampler": "grid", "trials": 2})
    trials = cct.load_results(out).trials.query("phase == 'search'").sort_values("scale")
    half, whole = (changes(out, source, trial) for trial in trials["trial_id"])
    assert len(list(out.glob("store/edit/*.safetensors"))) == 1
    assert max(each.abs().max() for each in whole.values()) > 1e-4
    torch.testing.assert_close(half, {n: each / 2 for n, each in whole.items()}, atol=1e-6, rtol=0)


@pytest.mark.slow
def test_merging_moves_listed_tokens_and_hardly_anything_else(tmp_path, source):
    moved = changes(quick_edit(tmp_path, source, space={"method": "merge"}), source, "t00002")
    assert [name for name, each in moved.items() if each.any()] == [TABLE]
    listed, other = (
        moved[TABLE][tokenizer().convert_tokens_to_ids(list(words))].norm(dim=1).mean()
        for words in (COUNTRIES, GOOD)
    )
    assert listed > 5 * other


def test_merging_needs_single_words(tmp_path, source):
    spec = quick_spec(tmp_path, source, space={"method": "merge"})
    spec["concepts"] = {"case": {"role": "suppress", "catalogue": "letter_case"}}
    assert "needs a list of single words" in refusal(
        "sweep", write_spec(tmp_path, spec), "--dry-run"
    )


def test_a_dry_run_s_time_follows_the_work(tmp_path, source, monkeypatch):
    monkeypatch.setattr(
        "cct.workflows.in_place.planning.preview._seconds_for_a_unit", lambda *_: 0.1
    )

    def minutes(steps):
        spec = quick_spec(tmp_path, source, methods={"trained": {"steps": steps}})
        said = cli("sweep", write_spec(tmp_path, spec), "--dry-run", "--set", "resources.workers=1")
        number, unit = re.search(r"takes about ([\d.]+) (min|h)", said.output).groups()
        return float(number) * (60 if unit == "h" else 1)

    assert 2 * minutes(40) < minutes(160) < 4 * minutes(40)


@pytest.mark.parametrize(
    ("cores", "given", "cpu"),
    [(2, {}, 1), (12, {}, 6), (64, {}, 8), (12, {"cpu": 1}, 1), (12, {"workers": 4}, 3)],
)
def test_two_trials_share_this_machine_s_cores(monkeypatch, cores, given, cpu):
    monkeypatch.setattr(workflow, "usable_cores", lambda: cores)
    assert workflow.with_usual_cores(ResourceSpec(**given)).cpu == cpu
