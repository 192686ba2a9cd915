"""Specs that stand for many sweeps."""

import json
import shutil

import pandas as pd
import pytest
from samples import LOANS_SPEC, changed, cli, launch, refusal, write_loans, write_spec

import cct
from cct.report.charts import Chart
from cct.spec.loader import built_in_specs, load_matrix
from cct.storage.remote import above, inside
from cct.workflows.new_head.planning.method_options import resolve_methods

pytestmark = pytest.mark.slow

ODD_NAME = "../<b>$x$"
FIXED = changed(
    LOANS_SPEC,
    concepts={"branch": "suppress", "channel": "keep"},
    space={"learning_rate": 0.03},
    objectives=["accuracy"],
    search={"reruns": 0, "baselines": "no_edit"},
)
MATRIX = FIXED | {
    "matrix": {
        "data.rows.train": [100, 600],
        "head": {"linear": None, ODD_NAME: {"space.hidden": 8}},
        "search.seed": [0, 1],
    }
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("matrix")
    write_loans(folder)
    ran = launch(write_spec(folder, MATRIX), "--out", folder / "out")
    assert ran.returncode == 0, ran.stderr
    return folder, ran, cct.load_results(folder / "out")


def test_each_combination_is_a_whole_sweep_with_its_own_answer(finished):
    folder, _, results = finished
    sweeps = results.summary["sweeps"]
    assert len({sweep["folder"] for sweep in sweeps}) == 8
    assert json.loads((folder / "out" / "summary.json").read_text()) == results.summary
    for sweep in sweeps:
        own = folder / "out" / sweep["folder"]
        assert own.resolve().parent == folder / "out"
        alone = cct.load_results(own)
        assert alone.summary["winner"] == sweep["winner"]
        assert alone.spec["search"]["seed"] == sweep["settings"]["search.seed"]
        assert sweep["winner"]["params"]["hidden"] == 8 * (sweep["settings"]["head"] == ODD_NAME)
        assert cct.load_model(own / "model").classes == ["no", "yes"]
    assert set(results.trials.groupby("sweep").size()) == {2}
    assert set(results.trials["replicate"]) == {0}


def test_the_sweeps_share_one_store_and_so_their_fits(finished):
    out = finished[0] / "out"
    assert [path.parent for path in out.rglob("store")] == [out]
    assert len(list(out.glob("store/suppressor/*.safetensors"))) == 4  # The heads share theirs.
    assert str(out / "store") in cli("store", "list", out).stdout


def test_the_table_and_the_figure_are_means_over_seeds(finished):
    folder, ran, results = finished
    accuracies = [
        sweep["winner"]["test"]["accuracy"]["mean"]
        for sweep in results.summary["sweeps"]
        if sweep["settings"]["data.rows.train"] == 600 and sweep["settings"]["head"] == ODD_NAME
    ]
    assert f"{sum(accuracies) / 2:.3f} ({min(accuracies):.3f} to" in ran.stdout
    assert ODD_NAME in ran.stdout
    drawn = pd.read_csv(folder / "out" / "figures" / "by_setting.csv").set_index(["series", "x"])
    assert drawn["mean"][f"{ODD_NAME}: winner", 600] == pytest.approx(sum(accuracies) / 2)
    assert (folder / "out" / "figures" / "by_setting.png").read_bytes().startswith(b"\x89PNG")


def test_a_moved_matrix_exports_and_grows_without_touching_its_answers(finished, tmp_path):
    folder, _, results = finished
    out = shutil.copytree(folder / "out", tmp_path / "out")
    first = results.summary["sweeps"][0]["folder"]
    exported = cli("export", out / first, "--trial", "no_edit", "--to", tmp_path / "model")
    assert (exported.exit_code, "trained again" in exported.stderr) == (0, False)
    assert first in refusal("export", out, "--trial", "winner", "--to", tmp_path / "other")
    narrower = [
        "matrix.data.rows.train=[600]",
        "matrix.head={linear: {}}",
        "matrix.search.seed=[1, 2]",
    ]
    ran = launch(folder / "spec.yaml", "--out", out, *(f"--set={each}" for each in narrower))
    assert ran.returncode == 0, ran.stderr
    old, new = cct.load_results(out).summary["sweeps"]
    assert old in results.summary["sweeps"]
    assert (new["settings"]["search.seed"], new["test_reads"]) == (2, 1)
    assert (out / first / "summary.json").exists()


def test_a_matrix_and_a_single_sweep_never_share_a_folder(finished, loans_sweep):
    folder = finished[0]
    single = write_spec(folder, FIXED, "single.yaml")
    assert "holds a matrix" in refusal("sweep", single, "--out", folder / "out")
    assert "single sweep" in refusal("sweep", folder / "spec.yaml", "--out", loans_sweep[0] / "out")


def test_a_sweep_that_only_fails_leaves_the_others_their_answers(finished, tmp_path):
    spec = FIXED | {"matrix": {"methods.iin.learning_rate": [1e9, 0.01]}}
    ran = launch(write_spec(finished[0], spec, "failing.yaml"), "--out", tmp_path)
    assert ran.returncode == 1
    assert "1 of 2 sweeps have no answer" in ran.stderr
    assert cct.load_results(tmp_path).summary is None
    assert cct.load_results(tmp_path / "learning_rate=0.01").summary["feasible"]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"matrix": {"search.seed": []}}, "list of values"),
        ({"matrix": {"search.seed": 3}}, "list of values"),
        ({"matrix": {"head": {"a": 1}}}, "named variants"),
        ({"matrix": [1]}, "not a section"),
        ({"matrix": {"search.seed": [1, 1]}}, "twice"),
        ({"matrix": {"search.sed": [1]}}, "Did you mean 'seed'"),
        ({"matrix": {"resources.cpu": [1, 2]}}, "share `resources`"),
        (
            {"matrix": {"search.seed": list(range(30)), "data.seed": list(range(30))}},
            "limit of 500",
        ),
        ({"matrix": {"data.target": ["approved", "aproved"]}}, "With data.target aproved"),
        ({"matrx": {}}, "Did you mean 'matrix'"),
        ({"sizes": {"paper": {}}, "size": "papr"}, "Did you mean 'paper'"),
        ({"search": {"reruns": 1}}, "2 or more, or 0"),
    ],
)
def test_a_bad_matrix_is_refused_before_anything_is_written(given, words, finished, tmp_path):
    spec = write_spec(finished[0], FIXED | given, "bad.yaml")
    assert words in refusal("sweep", spec, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_size_then_variant_then_set_each_replace_what_came_before(tmp_path):
    spec = FIXED | {
        "sizes": {"big": {"space.epochs": 50, "space.hidden": 3, "matrix.search.seed": [7, 8]}},
        "matrix": {"v": {"a": {"space.hidden": 4, "space.zb": 1, "data.test": "other.csv"}}},
    }
    path = write_spec(tmp_path, spec)
    (cell,) = load_matrix(path, {"size": "big", "space.zb": 3, "search.seed": 8}).cells
    space = cell.spec.space
    assert (space["epochs"], space["hidden"], space["zb"], cell.spec.name) == (
        [50],
        [4],
        [3],
        "spec-big",
    )
    assert (cell.folder, cell.spec.data.test) == ("v=a,seed=8", tmp_path / "other.csv")
    assert load_matrix(path, {"matrix.v": None}).is_single


@pytest.mark.parametrize("name", built_in_specs())
def test_every_built_in_spec_is_valid_at_each_size(name):
    has_paper_size = "\n  paper:" in built_in_specs()[name].read_text()
    assert has_paper_size == name.startswith(("transfer_", "null_"))
    for overrides in ({}, {"size": "paper"})[: 1 + has_paper_size]:
        cells = load_matrix(name, overrides).cells
        assert len({cell.spec.model_dump_json() for cell in cells}) == len(cells)


@pytest.mark.parametrize(
    "name", [name for name in built_in_specs() if name.startswith(("transfer_", "null_"))]
)
def test_the_papers_settings_are_options_that_their_methods_take(name):
    for overrides in ({}, {"size": "paper"}):
        spec = load_matrix(name, overrides).cells[0].spec
        every = {"method": list(spec.methods) or ["iin"]}
        methods = resolve_methods(spec.model_copy(update={"space": every}))
        assert all(given.items() <= methods[m].options.items() for m, given in spec.methods.items())


def test_a_sweep_inside_a_remote_matrix_keeps_the_options_of_its_address():
    address = "s3://bucket/runs/?scheme=http"
    assert inside(address, "seed=1") == "s3://bucket/runs/seed=1?scheme=http"
    assert above(inside(address, "seed=1")) == "s3://bucket/runs?scheme=http"


def test_labels_in_a_figure_are_never_read_as_formulas():
    row = {
        "panel": r"$\bad{$",
        "series": r"_$\bad{$",
        "x": r"$\bad{$",
        "mean": 1,
        "min": 0,
        "max": 2,
    }
    chart = Chart(name="", title="", x_label="", y_label="", numbers=pd.DataFrame([row]))
    assert chart.png().startswith(b"\x89PNG")
