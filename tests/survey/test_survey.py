"""Screening many labelled concepts, and discovering unlabelled ones."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from recipes import HEAD
from samples import Bench, changed, cli, refusal, sweep_here, write_pictures, write_spec
from scipy.stats import chi2_contingency

import cct
from cct.search.candidates import Difference
from cct.spec.loader import load_spec
from cct.survey.screen import shift
from cct.workflows.new_head.planning.training import FIXED
from cct.workflows.new_head.search.verdicts import verdict_of

pytestmark = pytest.mark.slow

SPLITS = {"train": 600, "representative": 600, "validation": 600, "test": 300}
SPEC = {
    "data": {
        "path": "rows.parquet",
        "kind": "features",
        "input": "x",
        "split": "split",
        "target": "y",
    },
    "concepts": "auto",
    "space": {
        **HEAD,
        **FIXED,
        "method": ["transport", "iin"],
        "zb": 1,
        "learning_rate": 0.1,
        "epochs": 20,
        "prototype": "mean",
    },
    "methods": {"iin": {"steps": 60, "blocks": 1, "hidden": 16}},
    "search": {"trials": 12, "baselines": "no_edit", "finalists": 1, "reruns": 2},
}
UNLABELLED = {
    **changed(SPEC, space={"method": "leace"}, search={"trials": 3}),
    "concepts": {},
    "discover": {"count": 2},
}


def biased(generator, target, split, everywhere=False):
    tied = (generator.random(len(target)) < 0.97) & (everywhere | (split == "train"))
    return np.where(tied, target, generator.integers(2, size=len(target)))


def write_rows(folder, shortcuts=("first", "second"), everywhere=False):
    generator = np.random.default_rng(0)
    split = np.repeat(list(SPLITS), list(SPLITS.values()))
    target, noise = generator.integers(2, size=len(split)), generator.normal(size=(len(split), 12))
    names = ["first", "second", "idle1", "idle2", "idle3"]
    concepts = {
        name: biased(generator, target, split, everywhere)
        if name in shortcuts
        else generator.integers(2, size=len(split))
        for name in names
    }
    features = noise + np.pad(
        np.c_[2 * target, 5 * np.array(list(concepts.values())).T], [(0, 0), (0, 6)]
    )
    concepts |= {
        "unseen": biased(generator, target, split),
        "useful": features[:, 0] > 1,
        "twin": np.where(generator.random(len(split)) < 0.99, concepts["first"], 0),
    }
    frame = pd.DataFrame({"split": split, "y": target, "x": list(features), **concepts})
    frame = frame.assign(age=generator.normal(size=len(split)), name=[f"n{i}" for i in frame.index])
    frame.to_parquet(folder / "rows.parquet")
    return frame


def test_the_shift_test_is_scipys_g_test():
    first, second = np.array([[30.0, 10, 5]]), np.array([[20.0, 22, 9]])
    expected = chi2_contingency(np.r_[first, second], lambda_="log-likelihood").pvalue
    assert shift(first, second)[1] == pytest.approx(expected)
    assert shift(first, 2 * first) == pytest.approx((0, 1))


def test_a_gain_that_one_test_would_accept_does_not_survive_forty():
    lucky = Difference(0.05, 0.02, np.inf)
    assert (verdict_of(lucky, 1), verdict_of(lucky, 40)) == ("suppress", "unsure")
    small = Difference(0.01, 0.002, np.inf)
    assert (verdict_of(small), verdict_of(small, is_suspect=True)) == ("no_effect", "suppress")


def test_auto_takes_the_columns_that_can_be_concepts(tmp_path):
    write_rows(tmp_path)
    problem = Bench(tmp_path, changed(SPEC, data={"drop": ["idle3"]})).problem
    assert set(problem.spec.concepts) == {
        *["first", "second", "idle1", "idle2", "unseen", "useful", "twin", "age"]
    }
    assert len(problem.dataset.schema.concept("age").values) == 4
    assert any(
        "not taken as concepts" in each and each.endswith("name.") for each in problem.warnings
    )
    mixed = load_spec(write_spec(tmp_path, SPEC), {"concepts.useful": "keep"})
    assert {name: each.role for name, each in mixed.concepts.items()} == {
        "*": "search",
        "useful": "keep",
    }


@pytest.fixture(scope="module")
def screened(tmp_path_factory):
    write_rows(folder := tmp_path_factory.mktemp("screened"))
    return folder, sweep_here(folder, SPEC)


def test_the_screen_passes_only_suspects_to_masks_and_gates(screened):
    concepts, trials = screened[1].summary["concepts"], screened[1].trials
    assert {name for name, each in concepts.items() if each["screen"]["searched"]} == {
        "first",
        "second",
        "twin",
    }
    searched = trials[trials["phase"] == "search"]
    assert set(searched["selection"]) == {"mask", "gumbel"}
    assert {name for mask in searched["suppress"] for name in mask} == {"first", "second", "twin"}


def test_every_concept_gets_a_verdict_with_its_evidence(screened):
    summary = screened[1].summary
    concepts, mask = summary["concepts"], set(summary["winner"]["suppress"])
    assert mask in ({"first", "second"}, {"twin", "second"})
    assert {name for name, each in concepts.items() if each["verdict"] == "suppress"} == mask
    assert concepts["useful"]["verdict"] == "keep"
    assert all(
        each["effect"]["low"] <= each["effect"]["high"] and len(each["trials"]) == 2
        for each in concepts.values()
    )
    assert (concepts["idle1"]["readable_at"], concepts["unseen"]["readable_at"]) == (["input"], [])
    assert (concepts["second"]["suppression_rate"], concepts["idle1"]["suppression_rate"]) == (1, 0)
    ties = concepts["second"]["association"]
    assert ties["validation"] < 0.15 < 0.9 < ties["train"]


def test_entangled_concepts_are_not_told_apart(screened):
    summary = screened[1].summary
    (left,) = {"first", "twin"} - set(summary["winner"]["suppress"])
    assert summary["concepts"][left]["verdict"] == "unsure"
    assert "cannot be told apart" in summary["concepts"][left]["reason"]
    assert summary["concepts"]["first"]["entangled_with"] == ["twin"]
    assert sum("too entangled" in warning for warning in summary["warnings"]) == 1


def test_a_flip_of_a_screened_concept_exports_and_is_rebuilt_without_its_store(screened, tmp_path):
    folder, results = screened
    flip = results.summary["concepts"]["idle1"]["trials"][0]
    rows = pd.read_parquet(folder / "rows.parquet").tail(300)
    shutil.copytree(folder / "out", tmp_path / "copy", ignore=shutil.ignore_patterns("store"))
    edited = []
    for name, source in (("stored", folder / "out"), ("rebuilt", tmp_path / "copy")):
        assert cli("export", source, "--trial", flip, "--to", tmp_path / name).exit_code == 0
        edited.append(cct.load_model(tmp_path / name).features(np.stack(rows["x"])).numpy())
    np.testing.assert_allclose(*edited, atol=1e-5)
    gaps = {
        n: np.ptp(pd.DataFrame(edited[0]).groupby(rows[n].to_numpy()).mean(), axis=0).max()
        for n in ("second", "idle1", "idle2")
    }
    assert max(gaps["second"], gaps["idle1"]) < 1 < 3 < gaps["idle2"]


def test_without_a_shortcut_nothing_is_searched_or_suppressed(tmp_path):
    write_rows(tmp_path, shortcuts=())
    summary = sweep_here(tmp_path, SPEC).summary
    assert summary["winner"]["suppress"] == []
    assert not any(
        c["screen"]["searched"] or c["verdict"] == "suppress" for c in summary["concepts"].values()
    )


def test_a_shortcut_that_the_screen_missed_still_wins_by_its_flip(tmp_path, monkeypatch):
    write_rows(tmp_path, shortcuts=("second",))
    monkeypatch.setattr("cct.workflows.new_head.planning.survey_result._searched", lambda *_: [])
    spec = changed(SPEC, concepts=dict.fromkeys(["second", "idle1"], "search"))
    winner = sweep_here(tmp_path, spec).summary["winner"]
    assert (winner["suppress"], winner["params"]["method"]) == (["second"], "leace")


def test_a_shortcut_is_discovered_in_features_and_saved_as_model_labelled(tmp_path):
    frame = write_rows(tmp_path, shortcuts=("second",))
    spec = changed(UNLABELLED, discover={"names": {"found_1": "<b>$x$"}})
    summary = sweep_here(tmp_path, spec).summary
    assert summary["winner"]["suppress"] == ["<b>$x$"]
    assert summary["concepts"]["<b>$x$"]["model_labelled"]
    assert summary["baselines"]["no_edit"]["difference"]["accuracy"]["low"] > 0.1
    labels = pq.read_table(tmp_path / "out/discovered/labels.parquet")
    assert labels.schema.metadata[b"labelled_by"] == b"model"
    labels = labels.to_pandas()
    assert labels["row"].tolist() == frame.index.tolist()
    assert labels["split"].tolist() == frame["split"].tolist()
    assert abs(np.corrcoef(labels["model_labelled/<b>$x$"], frame["second"])[0, 1]) > 0.95
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;b&gt;$x$" in page
    assert "<b>$x$" not in page

    again = sweep_here(tmp_path, spec).summary
    assert again == summary
    vetoed = sweep_here(
        tmp_path, changed(UNLABELLED, discover={"veto": "found_1"}), "vetoed"
    ).summary
    assert list(vetoed["concepts"]) == ["found_2"]


def test_a_bias_that_validation_shares_is_not_called_no_shortcut(tmp_path):
    write_rows(tmp_path, shortcuts=("second",), everywhere=True)
    summary = sweep_here(tmp_path, UNLABELLED).summary
    assert summary["winner"]["suppress"] == []
    assert summary["shortcut"]["concept"] is None
    assert "does not prove that there is none" in (tmp_path / "out/report.html").read_text()


def test_a_shortcut_in_texts_is_shown_by_its_words(tmp_path):
    generator, split = np.random.default_rng(0), np.repeat(list(SPLITS), list(SPLITS.values()))
    target = generator.integers(2, size=len(split))
    opinions = (["bad", "cold", "slow", "fine"], ["good", "tasty", "quick", "fine"])
    signatures = ("sent from phone", "<i>posted online")
    texts = [
        f"{signatures[sign]} {generator.choice(opinions[label])} w{generator.integers(30)}"
        for label, sign in zip(target, biased(generator, target, split), strict=True)
    ]
    pd.DataFrame({"split": split, "y": target, "x": texts}).to_parquet(tmp_path / "rows.parquet")
    spec = changed(UNLABELLED, data={"kind": "text"}, source="identity", space={"epochs": 3})
    spec["search"] |= {"trials": 1, "reruns": 0}
    sweep_here(tmp_path, spec)
    found = json.loads((tmp_path / "out/discovered/concepts.json").read_text())["concepts"][
        "found_1"
    ]
    assert sorted(sorted(value["words"][:3]) for value in found["values"]) == [
        ["from", "phone", "sent"],
        ["i", "online", "posted"],
    ]
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;i&gt;posted online" in page
    assert "<i>posted" not in page


def test_a_shortcut_in_pictures_is_shown_as_a_grid(tmp_path):
    frame = write_pictures(tmp_path, 480)
    frame["split"] = np.repeat(
        ["train", "train", "representative", "validation", "validation", "test"], 80
    )
    agrees = (frame["shape"] == "across") == (frame["tint"] == "red")
    frame = frame[agrees | (frame["split"] != "train")]
    frame.drop(columns="tint").to_csv(tmp_path / "rows.csv", index=False)
    data = {"kind": "images", "path": "rows.csv", "input": "photo", "target": "shape"}
    spec = changed(UNLABELLED, data=data, source={"name": "identity", "image_size": 8})
    spec["search"] |= {"trials": 1, "reruns": 0}
    sweep_here(tmp_path, spec)
    labels = pd.read_parquet(tmp_path / "out/discovered/labels.parquet")
    assert abs(np.corrcoef(labels["model_labelled/found_1"], frame["tint"] == "red")[0, 1]) > 0.95
    assert [Path(each).name for each in labels["image"]] == [Path(p).name for p in frame["photo"]]
    assert "Typical examples of each value of found_1" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"discover": False}, "concepts is required"),
        ({"discover": {"veto": "found_9"}}, "unknown candidate 'found_9'"),
        ({"discover": {"veto": ["found_1", "found_2"]}}, "every candidate is vetoed"),
        ({"discover": {"names": {"found_1": "found_2"}}}, "two candidates have one name"),
        (
            {"discover": {"names": {"found_1": "first"}}, "concepts": {"first": "search"}},
            "also a labelled",
        ),
    ],
)
def test_a_bad_request_for_discovery_is_refused(tmp_path, changes, message):
    write_rows(tmp_path)
    assert message in refusal(
        "sweep", write_spec(tmp_path, changed(UNLABELLED, **changes)), "--dry-run"
    )


def test_a_bare_discover_turns_it_on_and_a_saved_spec_without_it_stays_off():
    assert load_spec({"data": {"kind": "digits"}, "discover": None}).discover.count == 4
    assert load_spec(load_spec("digits").model_dump(mode="json")).discover is None
