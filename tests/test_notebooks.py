import nbformat
import pytest
from nbclient import NotebookClient
from samples import ROOT


@pytest.mark.parametrize("path", sorted((ROOT / "analysis").glob("*.ipynb")), ids=lambda p: p.name)
def test_a_notebook_runs_on_a_real_sweep_and_draws(path, loans_sweep, monkeypatch):
    monkeypatch.setenv("CCT_SWEEP", str(loans_sweep[0] / "out"))
    notebook = NotebookClient(nbformat.read(path, as_version=4), timeout=120).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
