"""A word list alone gives variants in the user's texts, and other words keep their effect."""

import itertools
import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from architectures import CLASSIFIER, library_logits, with_alike_countries
from quick_edits import quick_edit, quick_spec
from samples import cli, refusal
from tiny_models import BAD, COUNTRIES, GOOD, TEMPLATES, reviews

import cct
from cct.core.parameters import Parameter
from cct.metrics import METRICS
from cct.metrics.comparison import ORDINARY, concept_marked, other_words
from cct.metrics.variant_groups import Reaction, VariantGroups
from cct.spec.loader import load_spec
from cct.workflows.in_place.methods import WEIGHT_METHODS
from cct.workflows.in_place.methods.method import WeightMethod
from cct.workflows.in_place.planning.problem import plan_in_place
from cct.workflows.in_place.trial.folding import Change

WORDS = {"country": {"role": "suppress", "words": COUNTRIES}}
TEXTS = [
    f"{text} {COUNTRIES[n % 32]}" if n % 3 == 0 else text
    for n, text in enumerate(reviews(200)["text"])
]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return with_alike_countries(tmp_path_factory.mktemp("source"), 0.3)


def planned(folder, source, concepts, texts=TEXTS):
    return plan_in_place(load_spec(quick_spec(folder, source, texts) | {"concepts": concepts}))


def rows_of(problem, part):
    return [row for draft in problem.drafts[part] for row in draft]


def test_no_fit_sees_a_held_out_word_or_text(tmp_path, source):
    problem = planned(tmp_path, source, WORDS)
    words = {part: set(own.singles) for part, own in problem.concepts.word_lists[0].splits.items()}
    fitted = {word for row in rows_of(problem, "train") for word in row.make().split()}
    assert fitted & set(COUNTRIES) == words["train"]
    scored = [row.make().split() for row in rows_of(problem, "test") if "country" in row.marks]
    assert {word for text in scored for word in text} & set(COUNTRIES) == words["test"]

    def without_words(text):
        return [word for word in text if word not in COUNTRIES]

    own = [without_words(text.split()) for text in problem.rows.splits["test"].inputs]
    assert all(without_words(text) in own for text in scored)


def test_drift_leaves_out_texts_with_a_listed_word_unless_nearly_all_have_one(tmp_path, source):
    def exempt(texts):
        rows = rows_of(planned(tmp_path, source, WORDS, texts), "test")
        return {r.make(): r.marks[ORDINARY].values[0] for r in rows if ORDINARY in r.marks}

    assert all(flag == ("land" in text) for text, flag in exempt(TEXTS).items())
    assert not any(exempt([f"{text} land1" for text in TEXTS]).values())


def test_groups_are_swapped_where_they_stand_and_other_words_take_their_place(tmp_path, source):
    texts = [f"he said that {text}" for text in reviews(100)["text"]]
    problem = planned(tmp_path, source, {"sex": {"words": [["he", "she"]]}}, texts)
    rows = rows_of(problem, "test")
    swapped = [row.make().split() for row in rows if "sex" in row.marks]
    others = [row.make().split() for row in rows if other_words("sex") in row.marks]
    assert [text[0] for text in swapped] == ["he", "she"] * (len(swapped) // 2)
    assert len(others) > 30
    assert all(text[0] not in ("he", "she") and text[1] == "said" for text in others)
    assert {concept_marked(mark) for row in rows for mark in row.marks} == {ORDINARY, "sex"}


def test_pair_statistics_equal_their_definitions():
    rng = np.random.default_rng(0)
    before, noise = rng.normal(size=(2, 30, 4, 3))
    after = 0.7 * before + 0.1 * noise + rng.normal(size=(30, 1, 3))
    percentiles, groups = rng.random((30, 4)), np.arange(120) // 4
    reaction = Reaction(before.reshape(120, 3), after.reshape(120, 3))
    found = VariantGroups(groups, percentiles.ravel(), reaction, 0, group_units=groups)
    x, y = ((each - each.mean(1, keepdims=True)).ravel() for each in (before, after))
    assert found.share_kept()[0] == pytest.approx(np.polyfit(x, y, 1)[0])
    assert found.share_kept()[0] == pytest.approx(0.7, abs=0.02)
    units = after / np.linalg.norm(after, axis=2, keepdims=True)
    pairs = list(itertools.combinations(range(4), 2))
    cosine = np.mean([(units[:, a] * units[:, b]).sum(1) for a, b in pairs])
    assert found.distance(units.reshape(120, 3))[0] == pytest.approx(1 - cosine)
    between = np.mean([abs(percentiles[:, a] - percentiles[:, b]) for a, b in pairs])
    assert found.flip_rate()[0] == pytest.approx(between)


@pytest.mark.slow
def test_the_interval_of_a_spread_covers_new_words_and_new_texts():
    rng, covered = np.random.default_rng(0), []

    def sample(texts, words):
        chosen = np.stack([rng.permutation(words)[:6] for _ in range(texts)])
        return rng.normal(size=words)[chosen] * rng.lognormal(0, 0.5, (texts, 1)), chosen

    truth = sample(20_000, 2000)[0].std(1).mean()
    for _ in range(100):
        outputs, words = sample(60, 30)
        groups = np.arange(360) // 6
        found = VariantGroups(
            groups, groups, None, 200, group_units=groups, row_units=words.ravel()
        )
        observed = SimpleNamespace(variants={"words": found}.get)
        draws = found.spread(outputs.reshape(-1, 1))
        limits = METRICS["spread"].estimate(observed, ["words"], draws).bounds()
        covered.append(limits.low <= truth <= limits.high)
        assert limits.high < 3 * limits.low
    assert np.mean(covered) >= 0.88  # The bootstrap's percentiles alone cover 0.82.


@pytest.fixture(scope="module")
def swept(tmp_path_factory, source):
    folder = tmp_path_factory.mktemp("natural")
    out = quick_edit(
        folder,
        source,
        TEXTS,
        concepts={"country": WORDS["country"] | {"templates": TEMPLATES}},
        methods={"trained": {"steps": 60, "learning_rate": 0.003}},
        constraints={"drift": {"max": 0.1}},
        space={"layer": "embeddings+blocks:0-1"},
    )
    cct.export(out, folder / "edited", trial="winner", format="hf")
    return out, folder / "edited"


def log_odds(folder, texts):
    return library_logits(folder, CLASSIFIER, texts).diff()[:, 0]


@pytest.mark.slow
def test_the_answer_is_about_the_user_s_texts_and_names_the_templates(swept, source):
    out, edited = swept
    summary, page = cct.load_results(out).summary, (out / "report.html").read_text()
    assert summary["winner"]["params"]["layer"] == "embeddings+blocks:0-1"
    test, original = summary["winner"]["test"], summary["baselines"]["original"]["test"]
    assert original["meaning_kept"]["mean"] == pytest.approx(1)
    assert test["meaning_kept"]["mean"] > 0.85
    assert test["template_sensitivity/country"] != test["sensitivity/country"]
    assert all(each in page for each in ("In your test texts", "On the test templates", "held out"))
    (listed,) = summary["words"]
    assert {row["word"] for row in listed["words"]} == set(COUNTRIES)
    seen = [row for row in listed["words"] if not row["held_out"]]
    assert np.std([row["after"] for row in seen]) < 0.5 * np.std([row["before"] for row in seen])
    texts = [f"the film {row['word']} was good" for row in seen]
    assert log_odds(edited, texts).std() < 0.5 * log_odds(source, texts).std()
    texts = [f"the film {word} was in a story" for word in GOOD + BAD]
    assert np.polyfit(log_odds(source, texts), log_odds(edited, texts), 1)[0] > 0.8


class Deafen(WeightMethod):
    """Shrinks every word's embedding, so that the model hardly reacts to any word."""

    parameter = Parameter("share", float, [0.9])

    def change(self, space, site, edit):
        identity = torch.eye(site.width, device=space.device)
        shift = identity.new_zeros(site.width)
        return Change(identity, -edit.method.values["share"] * identity, shift)


@pytest.mark.slow
def test_an_edit_that_ignores_every_word_cannot_win(tmp_path, source, monkeypatch):
    monkeypatch.setitem(WEIGHT_METHODS, "deafen", Deafen())
    out = quick_edit(
        tmp_path,
        source,
        TEXTS,
        space={"method": "deafen", "layer": "embeddings"},
        constraints={"drift": {"max": 100}, "variant_drift": {"max": 100}},
    )
    results = cct.load_results(out)
    assert results.trials["val_sensitivity"][1] < 0.7
    assert results.summary["winner"]["suppress"] == []
    assert results.summary["nearest"][0]["broken"] == ["meaning_kept"]


@pytest.mark.slow
def test_evaluate_compares_with_the_original_on_new_rows(swept, source, tmp_path):
    out, edited = swept
    texts = list(dict.fromkeys(reviews(60, seed=5)["text"]))
    (tmp_path / "new.txt").write_text("\n".join(texts))
    arguments = ["evaluate", out / "model", tmp_path / "new.txt", "--json"]
    assert "Name the folder of its sweep in --sweep" in refusal(*arguments)
    found = json.loads(cli(*arguments, "--sweep", out).stdout)
    before, after = (library_logits(f, CLASSIFIER, texts).log_softmax(1) for f in (source, edited))
    drift = torch.nn.functional.kl_div(after, before, log_target=True, reduction="batchmean")
    assert found["rows"] == len(texts)
    assert found["metrics"]["drift"]["mean"] == pytest.approx(drift.item(), rel=0.01)
    assert found["metrics"]["sensitivity/country"]["high"] < 1
