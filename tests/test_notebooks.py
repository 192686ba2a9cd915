import os

import matplotlib.pyplot as plt
import nbformat
import pytest
from nbclient import NotebookClient
from samples import ROOT
from sweep_copies import copy_as_matrix, copy_records, interrupt

import cct

NAMES = sorted(path.stem for path in (ROOT / "analysis").glob("*.ipynb"))


def read(name):
    return nbformat.read(ROOT / "analysis" / f"{name}.ipynb", as_version=4)


@pytest.fixture
def run(monkeypatch):
    """Runs a notebook's code in this process, which is quicker, and returns its variables."""

    def run(name, *folders):
        monkeypatch.setenv("CCT_SWEEP", os.pathsep.join(map(str, folders)))
        variables = {}
        with plt.rc_context():
            for cell in read(name).cells:
                if cell.cell_type == "code":
                    exec(cell.source, variables)
        return variables

    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", lambda: None)
    yield run
    plt.close("all")


@pytest.mark.parametrize("name", NAMES)
def test_a_notebook_is_stored_without_outputs_and_draws_a_real_sweep(
    name, loans_sweep, monkeypatch
):
    assert not any(cell.get("outputs") for cell in read(name).cells)
    monkeypatch.setenv("CCT_SWEEP", str(loans_sweep[0] / "out"))
    notebook = NotebookClient(read(name), timeout=120).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)


def test_a_matrix_a_uri_and_an_unfinished_sweep_are_compared(run, loans_sweep, tmp_path):
    matrix, whole = copy_as_matrix(loans_sweep, tmp_path / "matrix"), loans_sweep[0] / "out"
    interrupt(unfinished := copy_records(loans_sweep, tmp_path / "unfinished"), 2)
    found = run("compare_sweeps", matrix, whole.as_uri(), unfinished)
    assert found["choices"]["suppress"].tolist() == [*["branch"] * 3, "(no answer yet)"]
    winner = cct.load_results(whole).summary["winner"]["test"][found["METRIC"]]
    assert found["figures"].query("model == 'winner'")["mean"].tolist() == [winner["mean"]] * 3


def test_the_front_is_the_trials_that_nothing_beats(run, loans_sweep, tmp_path):
    found = run("explore_front", copy_as_matrix(loans_sweep, tmp_path))
    columns = ["val_group_balanced_accuracy", "val_leakage/branch"]
    points = set(found["trials"][columns].itertuples(index=False, name=None))
    unbeaten = {p for p in points if sum(q[0] >= p[0] and q[1] <= p[1] for q in points) == 1}
    assert sorted(found["front"][columns].itertuples(index=False, name=None)) == sorted(unbeaten)


def test_the_planted_shortcut_weighs_most(run, loans_sweep, tmp_path):
    found = run("weigh_parameters", copy_as_matrix(loans_sweep, tmp_path))
    assert found["importance"].index[0] == "suppress/branch"
    assert "matrix/space.epochs" in found["importance"]


@pytest.mark.parametrize(
    ("name", "result"),
    [("compare_sweeps", "figures"), ("explore_front", "front"), ("weigh_parameters", "importance")],
)
def test_a_sweep_without_trials_gives_empty_results(name, result, run, loans_sweep, tmp_path):
    interrupt(folder := copy_records(loans_sweep, tmp_path / "out"), 0)
    assert run(name, folder)[result].empty
