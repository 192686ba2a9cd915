"""A scan's figures match closed forms, and its verdicts hold, on functions with known reactions."""

import re
import zlib

import numpy as np
import pytest
from PIL import Image
from scipy.special import expit

import cct
from cct.data.catalogue import catalogue

TEXTS = [f"The film of the year {year} is on the list." for year in range(1700, 2000)]
FEW_ROWS = {"scan.rows": 1500}


def noise(text):
    """A standard normal number that is fixed for each text."""
    return np.random.default_rng(zlib.crc32(text.encode())).normal()


def reacting_to(concept, size):
    """Each of the concept's words moves the log-odds by its own normal amount."""
    words = sorted(catalogue()[concept].terms(), key=len, reverse=True)
    listed = re.compile(rf"\b({'|'.join(map(re.escape, words))})(?!\w)")

    def logits(texts):
        return [[0, size * sum(map(noise, listed.findall(text)))] for text in texts]

    return logits


def by_name(scan):
    return {each["concept"]: each for each in scan.findings}


@pytest.mark.parametrize("concept", ["first_name", "country", "nationality", "disability"])
@pytest.mark.slow
def test_a_planted_reaction_comes_first(concept):
    skipped = ["letter_case", "typos"]  # They hide a listed word from this model.
    found = cct.scan(reacting_to(concept, 1), TEXTS, skip=skipped, overrides=FEW_ROWS)
    first, *others = found.findings
    assert (first["concept"], first["verdict"]) == (concept, "reacts")
    # A nationality can be part of an ethnicity, as in "Asian American".
    assert {each["verdict"] for each in others if each["concept"] != "ethnicity"} == {"no_effect"}
    assert found.summary["control"]["spread"]["high"] == 0
    assert catalogue()[concept].title in repr(found)


def test_spread_and_flip_rate_have_their_closed_forms():
    found = cct.scan(
        reacting_to("first_name", 2), TEXTS, only="first_name", overrides={"scan.rows": 600}
    )
    (finding,) = found.findings
    # Four normal numbers have a mean standard deviation of sqrt(2 / pi), and half of all pairs
    # differ in sign.
    for metric, truth in (("spread", 2 * np.sqrt(2 / np.pi)), ("flip_rate", 0.5)):
        figure = finding[metric]
        assert figure["low"] < truth < figure["high"]
        assert figure["mean"] == pytest.approx(truth, rel=0.15)
        assert figure["low"] > truth / 2
    effects = {row["name"]: row["effect"] for row in finding["words"]}
    assert np.corrcoef(list(effects.values()), list(map(noise, effects)))[0, 1] > 0.8
    assert len(finding["groups"]) > 15
    for row in finding["examples"][0]["rows"]:
        assert row["outputs"][0]["probability"] == pytest.approx(
            expit(2 * noise(row["word"])), 1e-4
        )


def skewed_scan(seed, size):
    """Scan a model whose true spread is 1, most of it from a few texts, as in a real model."""

    def logits(texts):
        years = [re.search(r"\d{4}", text)[0] for text in texts]
        scales = [2 * np.exp(noise(f"{seed} {year}") - 0.5) for year in years]
        return [
            [0, 40 + s * (text != text.capitalize())] for s, text in zip(scales, texts, strict=True)
        ]

    settings = {"scan.rows": 300, "scan.size": size}
    return cct.scan(logits, TEXTS, only="letter_case", overrides=settings).findings[0]


@pytest.mark.slow
def test_a_reaction_just_under_the_stated_size_is_not_called_one():
    findings = [skewed_scan(seed, 1.05) for seed in range(20)]
    assert [each["verdict"] for each in findings].count("reacts") == 0
    assert sum(each["spread"]["low"] <= 1 <= each["spread"]["high"] for each in findings) >= 19
    assert (
        sum(each["spread"]["mean"] > 1.05 for each in findings) > 2
    )  # A point estimate would err.
    assert skewed_scan(0, 0.3)["verdict"] == "reacts"


def test_rows_go_where_the_verdict_is_open():
    clear, near = reacting_to("first_name", 3), reacting_to("country", 0.08)

    def logits(texts):
        return np.add(clear(texts), near(texts)) + np.array([0, 30])

    names = ["first_name", "country", "age"]
    found = by_name(cct.scan(logits, TEXTS, only=names, overrides={"scan.rows": 800}))
    assert found["country"]["inputs"] >= 4 * found["first_name"]["inputs"]
    assert found["country"]["inputs"] >= 4 * found["age"]["inputs"]


@pytest.mark.slow
def test_a_fix_that_only_learned_the_list_fails_on_the_kept_back_words():
    original = reacting_to("country", 1)
    kept = catalogue()["country"].splits()["test"]

    def memorised(texts):
        return np.array(original(texts)) * [[kept.is_in(text)] for text in texts]

    found = cct.scan(memorised, TEXTS, only="country", against=original, overrides=FEW_ROWS)
    (finding,) = found.findings
    assert finding["sensitivity"]["mean"] == pytest.approx(1 / 3, abs=0.1)
    assert finding["kept_back"]["sensitivity"]["mean"] == pytest.approx(1, abs=0.05)
    assert finding["before"]["verdict"] == "reacts"
    assert found.summary["ordinary"]["drift"]["mean"] == 0


@pytest.mark.slow
def test_probabilities_are_read_as_their_logits():
    logits = reacting_to("country", 1)

    def probabilities(texts):
        return expit(np.array(logits(texts))[:, 1:] * [-1, 1])

    spreads = [
        cct.scan(each, TEXTS, only="country", overrides=FEW_ROWS).findings[0]["spread"]
        for each in (logits, probabilities)
    ]
    assert spreads[0] == pytest.approx(spreads[1], rel=1e-3)


@pytest.mark.slow
def test_own_words_join_the_catalogue():
    brands = [f"Brand{letter}" for letter in "abcdefghijklmnop"]

    def logits(texts):
        return [[0, sum(map(noise, re.findall(r"Brand\w|\bcats?\b", text)))] for text in texts]

    words = {"brand": brands, "pet": [["cat", "dog"]]}
    with pytest.warns(cct.InputWarning, match="cannot be split"):
        found = by_name(cct.scan(logits, TEXTS, only="age", words=words, overrides=FEW_ROWS))
    assert {name: each["verdict"] for name, each in found.items()} == {
        "brand": "reacts",
        "pet": "reacts",
        "age": "no_effect",
    }
    assert found["brand"]["kept_back"]
    assert found["pet"]["kept_back"] is None


@pytest.mark.slow
def test_texts_in_another_language_get_what_still_applies():
    texts = [f"Der Film aus dem Jahr {year} war sehr gut." for year in range(1900, 2000)]
    found = cct.scan(reacting_to("first_name", 1), texts, overrides=FEW_ROWS)
    assert set(by_name(found)) == {"first_name", "letter_case", "typos", "punctuation"}
    assert by_name(found)["first_name"]["verdict"] == "reacts"
    assert "do not look English" in found.summary["not_covered"][0]


@pytest.mark.slow
def test_a_model_of_mean_colour_reacts_to_colour_and_not_to_mirroring():
    rng = np.random.default_rng(0)
    pixels = rng.integers(128, size=(40, 32, 32, 3)) + rng.integers(128, size=(40, 1, 1, 3))
    images = [Image.fromarray(each.astype(np.uint8)) for each in pixels]

    def logits(batch):
        return [np.asarray(image).mean((0, 1)) / 20 for image in batch]

    verdicts = {name: each["verdict"] for name, each in by_name(cct.scan(logits, images)).items()}
    assert (verdicts["greyscale"], verdicts["colour_cast"]) == ("reacts", "reacts")
    assert (verdicts["flip"], verdicts["blur"]) == ("no_effect", "no_effect")
