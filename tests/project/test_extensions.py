"""Each kind of part can be added from outside: one class, and one entry in its registry."""

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from architectures import CLASSIFIER, built, library_logits, saved
from quick_edits import quick_edit, quick_spec
from recipes import HEAD
from samples import LOANS_SPEC, changed, cli, refusal, sweep_here, write_loans
from tiny_models import COUNTRIES, reviews

import cct
from cct.core.parameters import Parameter
from cct.data.data_kind import DataKind
from cct.data.definitions.definition import ChangedCopy
from cct.data.kinds import KINDS
from cct.data.modalities.modality import Encoder, Modality
from cct.methods import METHODS
from cct.metrics import METRICS
from cct.metrics.drift import RowMetric
from cct.metrics.metric import Metric
from cct.outputs import OUTPUTS
from cct.outputs.output import Defaults, Output
from cct.spec.definitions import DEFINITIONS
from cct.workflows.in_place.methods import WEIGHT_METHODS
from cct.workflows.in_place.methods.method import WeightMethod
from cct.workflows.in_place.trial.folding import Change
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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("classifier"), built(CLASSIFIER, "bert"))


class LargestChange(RowMetric):
    title, meaning = "Largest change", "The largest change of any class's probability."

    def of_rows(self, rows):
        before, after = map(rows.output.probabilities, (rows.original, rows.edited))
        return (before - after).abs().amax(1)


@pytest.mark.slow
def test_a_metric_in_place(tmp_path, classifier, monkeypatch):
    monkeypatch.setitem(METRICS, "largest_change", LargestChange())
    out = quick_edit(tmp_path, classifier, constraints={"largest_change": {"max": 1e-9}})
    results = cct.load_results(out)
    original, edited = results.trials[["val_largest_change", "val_drift"]].to_numpy()
    # Pinsker's inequality bounds the change by the divergence.
    assert original[0] == 0 < edited[0] <= (edited[1] / 2) ** 0.5
    assert "largest_change" in results.summary["nearest"][0]["broken"]
    assert "Largest change" in (out / "report.html").read_text()


class Damp(WeightMethod):
    """Scales each site's output down."""

    parameter = Parameter("share", float, [0.25, 0.5])

    def change(self, space, site, edit):
        identity = torch.eye(site.width, device=space.device)
        shift = identity.new_zeros(site.width)
        return Change(identity, -edit.method.values["share"] * identity, shift)


def test_a_weight_method(tmp_path, classifier, monkeypatch):
    monkeypatch.setitem(WEIGHT_METHODS, "damp", Damp())
    space = {"method": "damp", "layer": "mlp:0"}
    out = quick_edit(tmp_path, classifier, space=space, search={"sampler": "grid", "trials": 2})
    trials = cct.load_results(out).trials.query("phase == 'search'").set_index("share")
    cct.export(out, tmp_path / "edited", trial=trials["trial_id"][0.25], format="hf")
    before, after = (
        transformers.AutoModel.from_pretrained(each).encoder.layer[0].output.dense.weight
        for each in (classifier, tmp_path / "edited")
    )
    torch.testing.assert_close(after, 0.75 * before)
    assert trials["val_drift"][0.5] > trials["val_drift"][0.25]


class Suffix(ChangedCopy):
    """A text is followed by the words that the spec gives."""

    modality = "text"

    def change(self, item, rng):
        return f"{item} {self.given.suffix}"


@pytest.mark.slow
def test_a_concept_definition_serves_both_workflows(tmp_path, classifier, monkeypatch):
    concepts = {"place": {"role": "suppress", "suffix": COUNTRIES[0]}}
    in_place = quick_spec(tmp_path, classifier, space={"method": "variants"}) | {
        "concepts": concepts
    }
    with pytest.raises(cct.InputError, match=r"concepts\.place\.suffix"):
        sweep_here(tmp_path, in_place)
    monkeypatch.setitem(DEFINITIONS, "suffix", f"{__name__}:Suffix")
    examples = sweep_here(tmp_path, in_place, "in_place").summary["examples"]
    first, second = (row["text"] for row in examples[0]["rows"])
    assert second == f"{first} {COUNTRIES[0]}"

    reviews(400).to_csv(tmp_path / "rows.csv", index=False)
    data = {"kind": "text", "path": "rows.csv", "input": "text", "target": "mood"}
    new_head = QUICK | {"data": data, "concepts": concepts, "source": f"hf:{classifier}"}
    summary = sweep_here(tmp_path, changed(new_head, space={"method": "variants"})).summary
    assert summary["winner"]["test"]["sensitivity/place"]["mean"] < 0.8
    assert summary["baselines"]["no_edit"]["test"]["sensitivity/place"]["mean"] == 1


class TwoScores(Output):
    """A regression on two numbers. Variants flip if the first one's sign differs."""

    description = "a model that gives a text two scores"

    def describes(self, config):
        return config.problem_type == "regression"

    def defaults(self, modality, width):
        return Defaults(rows={"train": 200}, drift=10.0, steps=2)

    def probabilities(self, outputs):
        return outputs

    def decide(self, outputs):
        return (outputs[:, 0] > 0).long()

    def divergence(self, original, edited):
        return (original - edited).square().sum(1)

    def shown(self, probabilities):
        return [0]


@pytest.mark.slow
def test_an_output_kind(tmp_path, monkeypatch):
    source = saved(tmp_path / "scorer", built(CLASSIFIER, "bert", problem_type="regression"))
    settings = {
        "methods": {"trained": {"steps": 40, "learning_rate": 0.003}},
        "constraints": {"variant_drift": {"max": 10}},
    }
    with pytest.raises(cct.InputError, match="a regression model with several outputs"):
        quick_edit(tmp_path, source, **settings)
    monkeypatch.setitem(OUTPUTS, "two_scores", TwoScores())
    out = quick_edit(tmp_path, source, **settings)
    cct.export(out, tmp_path / "edited", trial="t00002", format="hf")
    shown = cct.load_results(out).summary["examples"][0]["rows"][0]
    variants = [f"the film {name} was good" for name in COUNTRIES]
    before, after = (library_logits(f, CLASSIFIER, variants) for f in (source, tmp_path / "edited"))
    assert cct.load_results(out).trials["val_sensitivity"][1] < 0.8
    assert after.std(0).norm() < before.std(0).norm()
    expected = library_logits(source, CLASSIFIER, [shown["text"]])[0, 0].item()
    assert shown["before"]["outputs"][0]["probability"] == pytest.approx(expected, abs=1e-4)
