"""A shortcut that every split shares is found, named and mended, and hard rows are left alone."""

import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from browser import PHONE, chromium
from PIL import Image, ImageDraw
from pretrained import SIGLIP
from samples import changed, cli, refusal, sweep_here, write_spec
from scipy.stats import linregress
from sklearn.linear_model import LogisticRegression

import cct
from cct.core.labels import Labels
from cct.survey.naming.effects import descriptions, value_effects
from cct.survey.naming.images import image_properties, usable_families
from cct.survey.screen import Sample
from cct.survey.ties import ties_in_features

QUICK = {
    "discover": {"namer": False},
    "space": {"method": "leace", "epochs": 10},
    "search": {"trials": 5, "baseline_trials": 2, "reruns": 2, "finalists": 1},
}


def labels(count, tie=0.95, tested=0, seed=0):
    """Return classes and a second property, which agree in the share `tie` outside test."""
    rng = np.random.default_rng(seed)
    target, is_test = rng.integers(2, size=count), np.arange(count) >= count - tested
    agrees = rng.random(count) < np.where(is_test, 0.5, tie)
    return rng, target, np.where(agrees, target, 1 - target), np.where(is_test, "test", "train")


def vectors(rng, target, other, own=2.5, shortcut=8.0):
    """The class and the other property each move six of 24 noisy features."""
    rows = rng.normal(size=(len(target), 24))
    rows[:, :6] += own / 6**0.5 * target[:, None]
    rows[:, 6:12] += shortcut / 6**0.5 * other[:, None]
    return rows - rows.mean(0)


def xrm_of(rows, target):
    sample = Sample({"layer": rows}, Labels(target, {}, np.arange(len(target))))
    return next(tie for tie in ties_in_features(sample, 2, 0) if tie.kind == "xrm")


def test_xrm_finds_the_rows_that_break_a_shortcut_which_a_plain_head_memorises():
    rng, target, other, _ = labels(1000)
    rows = np.c_[vectors(rng, target, other), rng.normal(size=(1000, 72))]
    tie, breaks = xrm_of(rows, target), target != other
    assert tie.obstacle is None
    assert (tie.looks_like == other).mean() > 0.99
    plain = LogisticRegression(C=100, max_iter=999).fit(rows, target).predict(rows)
    assert (plain != target)[breaks].mean() < 0.6


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("own", "mislabelled", "obstacle"),
    [(1.5, 0, "weak"), (3.2, 0, "hard_rows"), (9, 0, "unbroken"), (6, 0.06, "wrong_labels")],
)
def test_without_a_shortcut_the_guard_says_what_the_errors_are(own, mislabelled, obstacle, seed):
    rng, target, other, _ = labels(1500, tie=0.5, seed=seed)
    rows = vectors(rng, target, other, own, shortcut=0)
    given = np.where(rng.random(len(target)) < mislabelled, 1 - target, target)
    assert xrm_of(rows, given).obstacle == obstacle


def test_an_effect_is_a_regression_s_and_leaves_out_the_class():
    rng, target, other, _ = labels(400, tie=0.8)
    noisy = np.c_[other, target] + rng.normal(size=(400, 2))
    effects, z_scores = value_effects(noisy, other, target)

    def within_class(values):
        return values - pd.Series(values).groupby(target).transform("mean").to_numpy()

    fit = linregress(within_class(other), within_class(noisy[:, 0]))
    assert effects[1, 0] - effects[0, 0] == pytest.approx(fit.slope)
    assert z_scores[1, 0] == pytest.approx(fit.slope / fit.stderr, rel=0.01)
    properties = pd.DataFrame({"of the class": target == 1, "own": other == 1})
    assert descriptions(properties, other, target, 2) == [None, "own"]


def write(folder, inputs, target, split):
    names = np.array(["cat", "dog"])[target]
    pd.DataFrame({"x": inputs, "y": names, "split": split}).to_parquet(folder / "rows.parquet")


def spec_of(kind, **changes):
    data = {"kind": kind, "path": "rows.parquet", "input": "x", "target": "y"}
    return changed(QUICK | {"data": data, "source": "identity"}, **changes)


@pytest.fixture(scope="module")
def tied(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tied")
    rng, target, other, split = labels(2200, tested=600)
    write(folder, list(vectors(rng, target, other)), target, split)
    return folder, sweep_here(folder, spec_of("features")).summary, target != other


@pytest.mark.slow
def test_a_shared_shortcut_is_mended_and_its_breaking_rows_are_scored(tied):
    folder, summary, breaks = tied
    assert list(summary["concepts"]) == [summary["shortcut"]["concept"]] == ["found_1"]
    assert summary["baselines"]["no_edit"]["difference"]["accuracy"]["low"] > 0.05
    rows, found = pd.read_parquet(folder / "rows.parquet"), summary["shortcut"]["breaking"]
    rows = rows[breaks & (rows["split"] == "test")]
    right = cct.load_model(folder / "out/model").predict(np.stack(rows["x"])) == rows["y"]
    assert found["rows"] == pytest.approx(len(rows), abs=5)
    assert found["winner"]["mean"] == pytest.approx(right.mean(), abs=0.02)
    assert found["winner"]["low"] > found["no_edit"]["high"]


@pytest.mark.slow
def test_such_a_sweep_goes_on_and_exports_without_its_store(tied, tmp_path):
    folder, summary, _ = tied
    copy = shutil.copytree(folder, tmp_path / "copy", ignore=shutil.ignore_patterns("store"))
    assert cli("export", copy / "out", "--trial", "no_edit", "--to", copy / "plain").exit_code == 0
    assert sweep_here(folder, spec_of("features")).summary == summary
    more = sweep_here(copy, spec_of("features", search={"trials": 6})).summary
    assert sum(more["trials"].values()) == 6


@pytest.mark.parametrize("vetoed", [False, True])
@pytest.mark.slow
def test_with_nothing_shown_the_plain_model_wins_and_the_answer_says_why(tmp_path, vetoed):
    rng, target, other, split = labels(1500, tie=0.95 if vetoed else 0.5, tested=300)
    write(tmp_path, list(vectors(rng, target, other, 3.2, 8 * vetoed)), target, split)
    spec = spec_of("features", discover={"veto": ["found_1"] * vetoed, "count": 2})
    results = sweep_here(tmp_path, spec)
    summary = results.summary
    assert (summary["shortcut"]["concept"], summary["winner"]["suppress"]) == (None, [])
    assert set(results.trials["weighting"]) == {"none"}
    assert summary["objectives"] == ["balanced_accuracy"]
    assert ("vetoed" if vetoed else "hard rows") in (tmp_path / "out/report.html").read_text()
    assert sweep_here(tmp_path, spec).summary == summary


@pytest.mark.slow
def test_a_tie_to_length_is_the_headline_in_words(tmp_path):
    rng, target, other, split = labels(2400, tested=200)
    words = (["purr", "mew", "pet"], ["bark", "woof", "pet"])
    texts = [
        " ".join(
            [
                "<b>",
                *rng.choice(words[own], 3),
                *(f"w{n}" for n in rng.integers(9999, size=1 + 9 * long)),
            ]
        )
        for own, long in zip(target, other, strict=True)
    ]
    write(tmp_path, texts, target, split)
    summary = sweep_here(tmp_path, spec_of("text", search={"trials": 2})).summary
    assert [each["part"] for each in summary["shortcut"]["parts"] if each["tells"]] == ["length"]
    said = summary["concepts"]["found_1"]["description"]
    assert said.startswith("Most “cat” texts have at most")
    assert "purr" not in said
    with chromium() as browser:
        page = browser.open(tmp_path / "out/report.html", PHONE, unfolded=False)
        assert page.text("h1") == f"There is a shortcut. {said[:-1]}"
        assert "upper bound" in page.text("#shortcut")
        assert "<b> " in page.text("#discovered")
        assert not page.overflows()


@pytest.mark.slow
def test_one_side_of_a_pair_that_tells_the_class_is_named(tmp_path):
    rng, target, other, _ = labels(900, tie=1)
    first = [f"it is w{n} here" for n in rng.integers(999, size=900)]
    second = [f"{('some', 'nobody')[each]} w{rng.integers(999)}" for each in other]
    pd.DataFrame({"a": first, "b": second, "y": target}).to_parquet(tmp_path / "rows.parquet")
    spec = spec_of("text", data={"input": ["a", "b"]}, search={"trials": 1, "reruns": 0})
    shortcut = sweep_here(tmp_path, spec).summary["shortcut"]
    tells = {each["part"]: each["tells"] for each in shortcut["parts"]}
    assert (tells["first_text"], tells["second_text"], shortcut["concept"]) == (False, True, None)
    assert "could not be found" in (tmp_path / "out/report.html").read_text()


@pytest.mark.slow
def test_a_table_s_shortcut_is_named_by_its_column(tmp_path):
    rng, target, other, split = labels(1500, tested=200)
    table = pd.DataFrame(vectors(rng, target, other, shortcut=0)[:, :4], columns=list("abcd"))
    for name in ("site", "scanner", "ward"):
        table[name] = np.array([f"{name} A", f"{name} B"])[other]
    table.assign(y=target, split=split).to_csv(tmp_path / "rows.csv", index=False)
    drafted = yaml.safe_load(cli("init", tmp_path / "rows.csv", "--target", "y").stdout)
    assert drafted["discover"] is True
    del drafted["concepts"]
    summary = sweep_here(tmp_path, drafted | QUICK).summary
    assert "“0” rows have scanner “scanner a”" in summary["concepts"]["found_1"]["description"]


def picture(rng, is_across, colour, side=48):
    image = Image.new("RGB", (side, side), colour)
    middle = side // 2 + rng.integers(-2, 3)
    ends = [(side // 4, middle), (3 * side // 4, middle)]
    ImageDraw.Draw(image).line([each[:: 1 if is_across else -1] for each in ends], "white", 6)
    noisy = np.asarray(image) + rng.normal(scale=8, size=(side, side, 3))
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def write_pictures(folder):
    rng, target, other, split = labels(700, tested=100)
    files = [io.BytesIO() for _ in target]
    for file, own, colour in zip(files, target, other, strict=True):
        picture(rng, own, ("red", "blue")[colour]).save(file, "PNG")
    write(folder, [each.getvalue() for each in files], target, split)


@pytest.mark.slow
def test_pictures_are_shown_by_class_even_if_they_cannot_be_named(tmp_path):
    write_pictures(tmp_path)
    spec = spec_of("images", discover={"namer": f"hf:{tmp_path}"}, search={"trials": 2})
    summary = sweep_here(
        tmp_path, spec | {"source": {"name": "identity", "image_size": 12}}
    ).summary
    tells = {each["part"] for each in summary["shortcut"]["parts"] if each["tells"]}
    assert tells == {"colours", "rim"}
    assert summary["concepts"]["found_1"]["description"] is None
    assert any("has no description" in each for each in summary["warnings"])
    index = json.loads((tmp_path / "out/discovered/concepts.json").read_text())
    for side, channel in zip(
        index["concepts"]["found_1"]["classes"][0]["sides"], (0, 2), strict=True
    ):
        sheet = np.asarray(Image.open(tmp_path / "out/discovered" / side["picture"]))
        assert sheet.mean((0, 1)).argmax() == channel
    assert "the class follows from a picture" in (tmp_path / "out/report.html").read_text()


@pytest.mark.slow
def test_siglip_names_colours_and_a_user_s_phrase():
    rng, codes = np.random.default_rng(0), np.arange(16) % 2
    target = np.arange(16) // 2 % 2
    images = [
        picture(rng, own, ("red", "blue")[each]) for own, each in zip(target, codes, strict=True)
    ]
    (*_, colours) = usable_families([], ["green car"])
    assert "a picture in green" not in colours
    families = [usable_families(["the flag of Denmark"], [])[0], colours]
    properties = image_properties(SIGLIP, images, families, torch.device("cpu"))
    assert "look like “the flag of Denmark”" in properties
    assert descriptions(properties.iloc[:, 1:], codes, target, 1) == ["are red", "are blue"]


SOURCES = """
import torch

class Columns(torch.nn.Module):
    def __init__(self, start):
        super().__init__()
        self.start, self.kept = start, torch.nn.Identity()

    def forward(self, rows):
        return self.kept(rows[:, self.start:])

def whole():
    return Columns(0)

def only_the_shortcut():
    return Columns(6)
"""


@pytest.mark.slow
def test_the_source_that_sees_past_the_shortcut_is_chosen(tied, tmp_path):
    shutil.copy(tied[0] / "rows.parquet", tmp_path)
    (tmp_path / "nets.py").write_text(SOURCES)
    names = ["python:nets.py:only_the_shortcut", "python:nets.py:whole"]
    spec = spec_of("features", space={"source": names}, search={"trials": 2})
    results = sweep_here(tmp_path, spec)
    weak, strong = results.summary["sources"].values()
    assert weak < 0.6 < 0.7 < strong
    assert results.spec["source"]["name"].endswith(":whole")
    assert sweep_here(tmp_path, spec).summary == results.summary
    shutil.rmtree(tmp_path / "out/store")
    cct.export(tmp_path / "out", tmp_path / "plain", trial="no_edit")
    wrong = write_spec(tmp_path, changed(spec, space={"layer": "kept"}))
    assert "names one source's layers" in refusal("sweep", wrong, "--dry-run")
