"""Each kind of part can be added from outside: one class, and one entry in its registry."""

import numpy as np
import pandas as pd
import pytest
import torch
from recipes import HEAD
from samples import LOANS_SPEC, changed, cli, refusal, sweep_here, write_loans

import cct
from cct.core.parameters import Parameter
from cct.data.data_kind import DataKind
from cct.data.kinds import KINDS
from cct.data.modalities.modality import Encoder, Modality
from cct.methods import METHODS
from cct.metrics import METRICS
from cct.metrics.metric import Metric
from cct.workflows.new_head.trial.baselines import BASELINES, Baseline
from cct.workflows.new_head.trial.recipe import HeadRecipe, Training

QUICK = changed(
    LOANS_SPEC,
    search={"reruns": 0, "baselines": "no_edit"},
) | {"space": {**HEAD, "method": "leace"}, "methods": {}, "concepts": {"branch": "suppress"}}


@pytest.fixture
def folder(tmp_path):
    write_loans(tmp_path)
    return tmp_path


class Shrink(cct.Suppressor):
    """Shrinks the direction between a concept's two means."""

    searched = (Parameter("strength", float, [0.5, 1.0]),)

    def __init__(self, strength):
        self.strength = strength

    def fit(self, features, concepts, **_):
        (codes,) = concepts.values()
        gap = torch.nn.functional.normalize(
            features[codes == 1].mean(0) - features[codes == 0].mean(0), dim=0
        )
        edit = torch.nn.Linear(len(gap), len(gap), bias=False)
        edit.weight.data = torch.eye(len(gap)) - self.strength * gap.outer(gap)
        return edit


def test_a_method_with_a_searched_parameter_of_its_own(folder, monkeypatch):
    monkeypatch.setitem(METHODS, "shrink", Shrink)
    spec = changed(QUICK, space={"method": "shrink", "strength": [0, 1]})
    results = sweep_here(folder, spec)
    accuracy = results.trials.query("phase == 'search'").set_index("strength")["val_accuracy"]
    assert accuracy[1.0] > accuracy[0.0] + 0.15
    assert results.summary["winner"]["params"]["strength"] == 1
    assert sweep_here(folder, spec).summary == results.summary
    assert "space.strength: -1 is not" in refusal(
        "sweep", folder / "spec.yaml", "--dry-run", "--set=space.strength=-1"
    )
    assert "Did you mean 'strength'" in refusal(
        "sweep", folder / "spec.yaml", "--dry-run", "--set=space.strenght=1"
    )


class ErrorRate(Metric):
    title, meaning = "Error rate", "The share of rows that the model gets wrong."

    def score(self, predictions, concept):
        counts = predictions.resampler.counts(predictions.right.astype(int), (2,))
        return counts[:, 0] / counts.sum(1)


def test_a_metric(folder, monkeypatch):
    monkeypatch.setitem(METRICS, "error_rate", ErrorRate())
    results = sweep_here(folder, QUICK | {"objectives": "error_rate"})
    np.testing.assert_allclose(results.trials["val_error_rate"], 1 - results.trials["val_accuracy"])
    tested = results.summary["winner"]["test"]
    assert (
        tested["error_rate"]["low"] < 1 - tested["accuracy"]["mean"] < tested["error_rate"]["high"]
    )
    assert "Error rate" in (folder / "out/report.html").read_text()
    assert "error_rate" in cli("evaluate", folder / "out/model", folder / "test.csv").stdout


class HeldOutOnly(Baseline):
    title, meaning = "Held-out rows", "A plain head on rows that do not share the bias."
    uses_held_out = True

    def recipe(self, draw):
        return HeadRecipe(head=draw.head(), transfer="source", training=Training(on_held_out=True))


def test_a_baseline(folder, monkeypatch):
    monkeypatch.setitem(BASELINES, "held_out_only", HeldOutOnly())
    spec = changed(QUICK, search={"baselines": "held_out_only"}, space={"epochs": 100})
    baselines = sweep_here(folder, spec).summary["baselines"]
    accuracy = {name: each["test"]["accuracy"]["mean"] for name, each in baselines.items()}
    assert accuracy["held_out_only"] > accuracy["no_edit"] + 0.15
    assert "Held-out rows" in (folder / "out/report.html").read_text()
    assert (
        cli("export", folder / "out", "--trial", "held_out_only", "--to", folder / "m").exit_code
        == 0
    )


class BaseCounts(Encoder, kind="test_base_counts"):
    def __init__(self):
        super().__init__()

    def forward(self, items):
        return torch.tensor([[each.count(base) / len(each) for base in "ACGT"] for each in items])


class Genes(Modality):
    name = "genes"

    def suits(self, cells):
        return cells.astype(str).str.fullmatch("[ACGT]{8,}").all()

    def inputs(self, frame, layout, types):
        return frame[layout.input].to_numpy(str)

    def encoder(self, train, layout, types, side):
        return BaseCounts()


def test_a_modality(tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "genes", DataKind(Genes()))
    generator, ill, lab = np.random.default_rng(0), np.arange(400) % 2, np.arange(400) // 2 % 2
    genes = [
        "A" * 20 * i + "C" * 9 * j + "".join(generator.choice(list("ACGT"), 30))
        for i, j in zip(ill, lab, strict=True)
    ]
    pd.DataFrame({"gene": genes, "ill": ill, "lab": lab}).to_csv(tmp_path / "rows.csv", index=False)
    drafted = cli("init", tmp_path / "rows.csv", "--target", "ill", "--concept", "lab").stdout
    assert "kind: genes" in drafted
    data = {"kind": "genes", "path": "rows.csv", "target": "ill"}
    results = sweep_here(tmp_path, QUICK | {"data": data, "concepts": {"lab": "suppress"}})
    assert results.summary["winner"]["test"]["accuracy"]["mean"] > 0.9
    assert (
        cli(
            "apply", tmp_path / "out/model", tmp_path / "rows.csv", "--to", tmp_path / "p.csv"
        ).exit_code
        == 0
    )
    assert (
        cct.load_model(tmp_path / "out/model").predict(genes)
        == pd.read_csv(tmp_path / "p.csv")["prediction"].tolist()
    )
