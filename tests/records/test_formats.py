"""What a release stored must open in every later one. Never write the fixtures again."""

import dataclasses
import inspect
import json
import re
import shutil
from functools import reduce
from operator import getitem

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from format_1_data import batch, sweep_specs, table, write_data
from safetensors.torch import load_file, save_file
from samples import LOANS_SPEC, ROOT, Bench, changed, cli, refusal, run_sweep, write_spec
from sweep_copies import editing

import cct
import cct.model.exported
from cct.core.parameters import PARAMETERS, Parameter
from cct.data.kinds import KINDS
from cct.data.modalities.table import TableEncoder
from cct.methods import METHODS
from cct.records import migrations
from cct.records.record import Record
from cct.storage.storable import _KINDS
from cct.workflows.new_head.planning.training import FIXED
from cct.workflows.new_head.trial.baselines import BASELINES
from cct.workflows.new_head.trial.keys import edit_keys, head_key
from cct.workflows.new_head.trial.recipe import HeadRecipe

FORMAT_1 = ROOT / "tests/fixtures/format_1"


SWEEPS = sorted(path.name for path in (FORMAT_1 / "sweeps").iterdir())
OUTPUTS = sorted(path for path in FORMAT_1.rglob("outputs.json") if path.parent.name != "journal")


@pytest.fixture(scope="module")
def specs(tmp_path_factory):
    return sweep_specs(write_data(tmp_path_factory.mktemp("data")))


def copied(name, tmp_path):
    return shutil.copytree(FORMAT_1 / "sweeps" / name, tmp_path / name)


def model_beside(outputs):
    return outputs.parent / "model" if (outputs.parent / "model").exists() else outputs.parent


def assert_gives(model, outputs, tolerance):
    expected, rows = json.loads(outputs.read_text()), batch(model.codebook.layout.kind)
    np.testing.assert_allclose(model(rows), expected["logits"], atol=tolerance)
    np.testing.assert_allclose(
        model.features(rows)[:, :8], expected["features"], atol=tolerance, rtol=tolerance
    )
    assert model.predict(rows) == expected["predictions"]


@pytest.fixture
def sweep(tmp_path):
    table().to_csv(tmp_path / "rows.csv", index=False)
    return shutil.copytree(FORMAT_1 / "sweep", tmp_path / "sweep")


def test_the_model_gives_the_logits_that_it_gave():
    model = cct.load_model(FORMAT_1 / "sweep/model")
    expected = json.loads((FORMAT_1 / "logits.json").read_text())
    np.testing.assert_allclose(model(table()[:6]), expected, atol=1e-4)
    assert model.predict(table()[:2]) == ["no", "yes"]


def test_the_sweep_opens_whole(sweep):
    results = cct.load_results(sweep)
    stored = pq.read_table(sweep / "trials.parquet").to_pandas()
    pd.testing.assert_frame_equal(results.trials[stored.columns], stored)
    assert results.summary.items() >= json.loads((sweep / "summary.json").read_text()).items()
    assert results.spec["concepts"]["branch"]["role"] == "suppress"
    assert cli("report", sweep).exit_code == 0
    assert "branch" in (sweep / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_sweep_goes_on_and_keeps_its_trials(sweep, tmp_path):
    before = cct.load_results(sweep).trials
    moved = {"data.path": tmp_path / "rows.csv"}
    after = cct.sweep(sweep / "spec.yaml", sweep, trials=2, overrides=moved)
    pd.testing.assert_frame_equal(after.trials[before.columns][: len(before)], before)
    assert after.summary["trials"]["ok"] == after.summary["test_reads"] == 2
    assert cli("export", sweep, "--trial", "winner", "--to", tmp_path / "winner").exit_code == 0


@pytest.mark.parametrize("outputs", OUTPUTS, ids=lambda path: path.parent.name)
def test_each_model_gives_what_it_gave(outputs):
    assert_gives(cct.load_model(model_beside(outputs)), outputs, 2e-4)


def test_a_model_opens_after_transformers_has_renamed_its_weights(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "models/hf_image", tmp_path / "model")
    names_in_5_0 = {
        "model.layers.": "model.encoder.layer.",
        "q_proj": "attention.query",
        "k_proj": "attention.key",
        "v_proj": "attention.value",
        "o_proj": "output.dense",
        "mlp.fc1": "intermediate.dense",
        "mlp.fc2": "output.dense",
    }

    def store_as(names):
        tensors = load_file(FORMAT_1 / "models/hf_image/model.safetensors")
        renamed = {
            reduce(lambda k, n: k.replace(*n), names.items(), key): tensors[key] for key in tensors
        }
        assert renamed.keys() != tensors.keys()
        save_file(renamed, folder / "model.safetensors")

    store_as(names_in_5_0)
    assert_gives(cct.load_model(folder), folder / "outputs.json", 2e-4)
    store_as({"q_proj": "unknown"})
    with pytest.raises(cct.InputError, match="damaged"):
        cct.load_model(folder)


def test_every_stored_kind_and_every_kind_of_data_has_a_frozen_model():
    text = "".join(path.read_text() for path in FORMAT_1.rglob("model.json"))
    frozen = set(re.findall(r'"kind": "(\w+)"', text))
    assert frozen >= set(json.loads((FORMAT_1 / "model_parts.json").read_text()))
    assert frozen >= {*KINDS, *(k for k, c in _KINDS.items() if c.__module__.startswith("cct."))}


@pytest.mark.parametrize("name", SWEEPS)
@pytest.mark.slow
def test_each_sweep_opens_whole_and_goes_on(name, specs, tmp_path):
    out = copied(name, tmp_path)
    before = cct.load_results(out)
    assert before.summary == json.loads((out / "summary.json").read_text())
    assert cli("report", out).exit_code == 0
    more = {"search.baseline_trials": 1}
    after = run_sweep(specs[name], out, trials=3 if name == "table" else 2, overrides=more)
    key = ["sweep", "trial_id"] if name == "matrix" else "trial_id"
    earlier = before.trials.set_index(key)
    kept = after.trials.set_index(key).loc[earlier.index, earlier.columns]
    pd.testing.assert_frame_equal(kept, earlier)
    assert len(after.trials) > len(before.trials)
    assert set(after.trials["status"]) == {"ok"}
    assert list(out.rglob("*.kept-*")) == []


@pytest.mark.parametrize("name", ["features", "images", "text", "discovery"])
@pytest.mark.slow
def test_a_recorded_trial_is_trained_again_to_the_same_model(name, specs, tmp_path):
    out = copied(name, tmp_path)
    shutil.rmtree(out / "model")
    assert cct.sweep(specs[name], out).summary["test_reads"] == 1
    assert_gives(cct.load_model(out / "model"), out / "outputs.json", 5e-3)


def test_a_recipe_keeps_its_stored_form_and_the_keys_of_its_stages(specs, tmp_path):
    bench = Bench(tmp_path, specs["table"])
    for path in (FORMAT_1 / "sweeps/table/journal").glob("trial-*.json"):
        stored = json.loads(path.read_text())
        del stored["format"]
        run = Record.from_json(stored, HeadRecipe)
        assert run.to_json() == stored
        arguments = bench.task, run.final_recipe, run.job.replicate
        keys = {key.stage: key.digest for key in (*edit_keys(*arguments), head_key(*arguments))}
        assert keys.items() <= run.stages.items()


def resume(sweep, tmp_path):
    return ("sweep", sweep / "spec.yaml", "--out", sweep, f"--set=data.path={tmp_path}/rows.csv")


@pytest.mark.parametrize(
    ("key", "other"),
    [
        ("gates.temperature", 2),
        ("methods.iin.noise", 0.5),
        ("space.tolerance", 0.5),
        ("space.class_weight", "balanced"),
        ("concepts.branch.max_leakage", 0.5),
    ],
)
@pytest.mark.slow
def test_a_key_that_is_newer_than_the_sweep_does_not_make_it_another(key, other, sweep, tmp_path):
    *sections, last = key.split(".")
    with editing(sweep / "journal/sweep.json") as manifest:
        del reduce(getitem, sections, manifest["spec"])[last]
    assert key in refusal(*resume(sweep, tmp_path), f"--set={key}={other}")
    assert cli(*resume(sweep, tmp_path)).exit_code == 0


def test_a_sweep_from_before_a_key_gets_the_value_that_the_migration_names(
    specs, tmp_path, monkeypatch
):
    out = copied("features", tmp_path)
    with editing(out / "journal/sweep.json") as manifest:
        del manifest["spec"]["space"]["gate_every"]
    monkeypatch.setitem(migrations.ADDED_KEYS, "space.gate_every", [7])
    assert cct.sweep(specs["features"], out).spec["space"]["gate_every"] == [7]


def test_a_sweep_keeps_its_defaults_when_a_release_changes_them(specs, tmp_path, monkeypatch):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class LaterIIN(cct.IIN):
        noise: float = 0.5
        new_option: int = 1

    monkeypatch.setitem(METHODS, "iin", LaterIIN)
    monkeypatch.setattr(
        "cct.workflows.new_head.planning.method_options.DEFAULT_METHODS", ["cas", "iin"]
    )
    monkeypatch.setitem(PARAMETERS, "tolerance", Parameter("tolerance", float, [0.5]))
    monkeypatch.setattr(BASELINES["target_only"], "is_default", False)
    out = copied("table", tmp_path)
    before = cct.load_results(out)
    with editing(out / "journal/sweep.json") as manifest:
        manifest["spec"]["gates"]["temperature"] = 3.0
    for _ in range(2):  # The first run writes the manifest anew.
        after = cct.sweep(specs["table"], out)
        assert after.spec["space"].items() >= (before.spec["space"] | FIXED).items()
        assert after.spec["search"] == before.spec["search"] | {"race": False}
        assert (after.spec["methods"]["iin"]["noise"], after.spec["gates"]["temperature"]) == (
            0.2,
            3,
        )
        assert after.summary == before.summary


@pytest.mark.slow
def test_a_key_that_the_user_gave_and_then_took_out_is_a_change(loans_sweep, tmp_path):
    out = shutil.copytree(loans_sweep[0] / "out", tmp_path / "out")
    spec = changed(LOANS_SPEC, methods={"iin": {"steps": 60, "blocks": 1}})
    del spec["search"]["reruns"]
    message = refusal("sweep", write_spec(loans_sweep[0], spec, "less.yaml"), "--out", out)
    assert "methods.iin.hidden was 16" in message
    assert "search.reruns was 2" in message


def test_a_new_argument_of_a_source_does_not_change_its_hash(sweep, tmp_path, monkeypatch):
    released = TableEncoder.__init__

    def later(self, columns, dialect, clip=20):
        released(self, columns, dialect)

    monkeypatch.setattr(TableEncoder, "__init__", later)
    assert cli(*resume(sweep, tmp_path)).exit_code == 0


@pytest.mark.slow
def test_what_the_first_release_wrote_is_replaced_and_nothing_beside_it(specs, tmp_path):
    out = copied("digits", tmp_path)
    for name in ("model/notes.txt", "figures/suppressing_colour copy.png"):
        (out / name).write_text("mine")
    (out / "summary.json").unlink()
    (out / "figures/by_zb.png").write_text("stale")
    cct.sweep(specs["digits"], out)
    assert {path.name for path in (out / "figures").iterdir()} == {
        "winner.png",
        "suppressing_colour copy.png",
    }
    assert (out / "model/notes.txt").read_text() == "mine"


def test_every_part_of_a_model_keeps_its_name_and_its_arguments():
    for kind, arguments in json.loads((FORMAT_1 / "model_parts.json").read_text()).items():
        inspect.signature(_KINDS[kind].__init__).bind(None, **dict.fromkeys(arguments))


@pytest.mark.parametrize(
    "file",
    [
        "spec.yaml",
        "summary.json",
        "trials.parquet",
        "journal/sweep.json",
        "journal/survey.json",
        "journal/trial-t00001.json",
        "model/model.json",
    ],
)
def test_a_newer_format_is_refused(file, sweep, tmp_path):
    path = sweep / file
    if path.suffix == ".parquet":
        pq.write_table(pq.read_table(path).replace_schema_metadata({"cct_format": "2"}), path)
    elif path.suffix == ".yaml":
        path.write_text(path.read_text().replace("format: 1", "format: 2"))
    else:
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))
    command = {
        "journal": ("export", sweep, "--trial", "winner", "--to", tmp_path / "winner"),
        "model": ("apply", path.parent, tmp_path / "rows.csv", "--to", tmp_path / "out.parquet"),
    }.get(path.parent.name, ("report", sweep))
    assert "has format 2, and this cct reads up to format 1. Upgrade cct." in refusal(*command)
