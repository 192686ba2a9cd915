"""Statistics, closed forms and scores, against direct computation."""

import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from concept_erasure import LeaceFitter

from cct.data.definitions.columns import ColumnDefinition
from cct.data.definitions.words import WordDefinition
from cct.metrics import all_scores
from cct.metrics.accumulator import ScoreAccumulator
from cct.metrics.assessment import Assessment
from cct.metrics.batch import Batch, Marked
from cct.metrics.comparison import ORDINARY, ComparedConcept, ComparisonSchema, other_words
from cct.outputs import OUTPUTS
from cct.records.recipe import Choice, Edit
from cct.sources.whole.sites import Site
from cct.workflows.in_place.methods import WEIGHT_METHODS
from cct.workflows.in_place.trial.folding import Change, Whitened
from cct.workflows.in_place.trial.statistics import SiteStatistics, aligned
from cct.workflows.in_place.trial.workspace import Workspace

WIDTH = 6
SITE = Site("site", 0, "mlp", WIDTH, None, True)
WORDS = ComparedConcept(name="words", role="suppress", key="words", definition=WordDefinition)


def marked(count, groups=None, values=None, units=None):
    rows = torch.arange(count)
    values = torch.zeros(count, 0) if values is None else values
    units = rows if units is None else units
    return Marked(rows, rows * 0 if groups is None else groups, units, rows * 0 - 1, values)


def workspace(concepts, batches):
    """`batches` has each batch's outputs, of shape (rows, width), and its marks."""
    statistics = SiteStatistics(concepts)
    for outputs, marks in batches:
        statistics.add(outputs[:, None], Batch({}, None, torch.empty(0), marks))
    stored, space = statistics.result(), object.__new__(Workspace)
    space.device, space.store = torch.device("cpu"), SimpleNamespace(get=lambda _: stored)
    space.task = SimpleNamespace(schema=ComparisonSchema(concepts, None), statistics={"site": ""})
    space.whitened, space.spectrum = space._whitened, space._spectrum
    return space, stored.tensors


def change_by(method, space, concept, **values):
    return WEIGHT_METHODS[method].change(space, SITE, Edit(Choice.of(method, **values), (concept,)))


def applied(change, outputs):
    return outputs + outputs @ change.read @ change.write + change.shift


@pytest.fixture
def ordinary():
    torch.manual_seed(0)
    return 30 + torch.randn(4000, WIDTH) @ (torch.eye(WIDTH) + 0.3 * torch.randn(WIDTH, WIDTH))


def test_the_closed_form_minimises_its_objective(ordinary):
    variants, groups = torch.randn(200, 2) @ torch.randn(2, WIDTH), torch.arange(200) // 4
    batches = [(chunk, {ORDINARY: marked(len(chunk))}) for chunk in ordinary.split(300)]
    space, stored = workspace(
        {"words": WORDS}, [*batches, (variants, {"words": marked(200, groups)})]
    )
    torch.testing.assert_close(
        stored["covariance"], ordinary.T.cov(correction=0), atol=1e-3, rtol=0
    )
    differences = (variants.view(50, 4, -1) - variants.view(50, 4, -1).mean(1, True)).flatten(0, 1)
    weight = 5 / space.whitened(SITE).moment(differences.T @ differences).norm()
    centred = ordinary - ordinary.mean(0)

    def gradient(strength):
        change = change_by("variants", space, "words", strength=strength)
        matrix = (torch.eye(WIDTH) + change.read @ change.write).requires_grad_()
        moved = (centred @ matrix - centred).square().sum(1).mean()
        (moved + weight * (differences @ matrix).square().sum()).backward()
        return matrix.grad.abs().max()

    assert gradient(5) < 0.01 < 0.2 < gradient(2)


def test_leace_equals_concept_erasure_and_splince_keeps_the_other_concept(ordinary):
    values = torch.randn(4000, 2)
    outputs = ordinary + values @ torch.randn(2, WIDTH)
    concepts = {
        name: ComparedConcept(
            name=name, role=name, key="columns", definition=ColumnDefinition, width=1
        )
        for name in ("suppress", "keep")
    }

    def fitted(own, other):
        marks = {"suppress": marked(4000, values=own), "keep": marked(4000, values=other)}
        return workspace(concepts, [(outputs, {ORDINARY: marked(4000), **marks})])[0]

    space = fitted(values[:, :1], values[:, 1:])
    erased = applied(change_by("leace", space, "suppress"), outputs)
    oracle = LeaceFitter.fit(outputs, values[:, 0], shrinkage=False, constrain_cov_trace=False)
    torch.testing.assert_close(erased, oracle.eraser(outputs), atol=0.05, rtol=0)

    def slopes(rows):
        return torch.linalg.lstsq(values - values.mean(0), rows - rows.mean(0)).solution

    space = fitted(values, values.flip(1))
    spliced = applied(change_by("splince", space, "suppress"), outputs)
    assert slopes(spliced)[0].abs().max() < 1e-3
    torch.testing.assert_close(slopes(spliced)[1], slopes(outputs)[1], atol=1e-3, rtol=0)
    assert (slopes(erased)[1] - slopes(outputs)[1]).abs().max() > 0.01


def test_a_site_without_a_bias_gets_a_linear_edit(ordinary):
    batches = [
        (ordinary, {ORDINARY: marked(4000), "words": marked(4000, torch.arange(4000) // 2000)})
    ]
    stored = workspace({"words": WORDS}, batches)[0].store.get("")
    read, write = torch.randn(WIDTH, 1), torch.randn(1, WIDTH)
    shifts = [
        Whitened.of(Site("", 0, "mlp", WIDTH, None, has_bias), stored, "cpu")
        .change(read, write)
        .shift
        for has_bias in (False, True)
    ]
    assert [bool(each.any()) for each in shifts] == [False, True]


def test_the_random_control_has_the_edit_s_size_and_other_directions():
    change = Change(torch.randn(40, 2), torch.randn(2, 40), torch.zeros(40))
    turned = change.turned(torch.Generator().manual_seed(0))
    own, other = (each.read @ each.write for each in (change, turned))
    torch.testing.assert_close(own.norm(), other.norm())
    assert abs((own * other).sum()) < 0.2 * own.norm() ** 2


def test_words_of_different_lengths_are_aligned():
    tokens = torch.tensor([[1, 5, 2, 3, 0], [1, 6, 8, 2, 3]])
    found = aligned(tokens[..., None].float(), tokens, [4, 5])[..., 0]
    assert found.tolist() == [[1, 5, 2, 3], [1, 7, 2, 3]]


def scored(concept, before, after, marks):
    scores = ScoreAccumulator(ComparisonSchema({concept.name: concept}, None), OUTPUTS["classes"])
    scores.add(Batch({}, None, before, {ORDINARY: marked(len(before)), concept.name: marks}), after)
    return all_scores(scores.comparison(200))


@pytest.mark.parametrize(("kind", "width"), [("classes", 2), ("score", 1), ("embedding", 8)])
def test_agreement_on_texts_with_a_listed_word_is_compared_with_the_originals(kind, width):
    before, noise = torch.randn(2, 200, width, generator=torch.Generator().manual_seed(0))
    output, rows = OUTPUTS[kind].calibrated(lambda: before), torch.arange(200)
    concept, variants = (
        replace(WORDS, further_marks=(other_words("words"),)),
        marked(200, rows // 4),
    )
    marks = {ORDINARY: marked(200, values=rows[:, None] % 2), "words": variants}
    batch = Batch({}, None, before, marks | {other_words("words"): variants})

    def assessed(outputs):
        scores = ScoreAccumulator(ComparisonSchema({"words": concept}, None), output)
        scores.add(batch, outputs)
        return Assessment(scores.comparison(200))

    found = assessed(before + noise / 2).minus(assessed(before))["listed_agreement"]
    agreement = output.agreement(before, before + noise / 2)[1::2].double().mean().item()
    assert found["mean"] == pytest.approx(agreement - 1)
    assert found["low"] < found["mean"] < found["high"] < 0


def test_scores_of_variants():
    torch.manual_seed(0)
    before, after, rows = torch.randn(60, 2), torch.randn(60, 2) / 2, torch.arange(60)
    scores = scored(WORDS, before, after, marked(60, rows // 12, units=rows % 12))
    old, new = ((each[:, 1] - each[:, 0]).view(5, 12).numpy() for each in (before, after))
    flips = [(a > 0) != (b > 0) for group in new for a, b in itertools.combinations(group, 2)]
    divergence = torch.distributions.kl_divergence(
        *(torch.distributions.Categorical(logits=each) for each in (before, after))
    )
    wanted = {
        "spread/words": new.std(1).mean(),
        "sensitivity": new.std(1).mean() / old.std(1).mean(),
        "flip_rate": np.mean(flips),
        "drift": divergence.mean().item(),
        "agreement": ((old > 0) == (new > 0)).mean(),
    }
    assert {name: scores[name][0] for name in wanted} == pytest.approx(wanted, rel=1e-4)
    assert all(scores[name].std() > 0 for name in wanted)


def test_agreement_counts_more_rows_than_a_byte_holds():
    before = torch.tensor([[1.0, 0.0]]).repeat(1000, 1)
    after = torch.cat([before[:900], -before[900:]])
    scores = scored(WORDS, before, after, marked(1000, torch.arange(1000) // 4))
    assert scores["agreement"][0] == pytest.approx(0.9)


def test_saturation_does_not_pass_for_indifference():
    before, rows = torch.randn(60, 2), torch.arange(60)
    scores = scored(WORDS, before, before + torch.tensor([0, 9]), marked(60, rows // 12))
    assert scores["flip_rate"][0] == 0
    assert scores["sensitivity"][0] == pytest.approx(1)
    assert scores["variant_drift"][0] > 3


def test_a_scored_word_s_slope_holds_the_other_score_constant():
    torch.manual_seed(0)
    own = torch.randn(80, 1)
    values = torch.cat([own, own + torch.randn(80, 1)], 1)
    concept = ComparedConcept(
        name="job",
        role="suppress",
        key="words",
        definition=WordDefinition,
        width=1,
        contrast=(3, 1),
    )

    def logits(*slopes):
        found = torch.randn(80, 5)
        found[:, 3] = found[:, 1] + values @ torch.tensor(slopes) + torch.arange(80) // 40
        return found

    marks = marked(80, torch.arange(80) // 40, values)
    scores = scored(concept, logits(2.0, 3.0), logits(0.5, 7.0), marks)
    assert scores["sensitivity"][0] == pytest.approx(0.25, rel=1e-3)
