"""The catalogue's lists are sound, and any spec can use its concepts."""

import itertools
from collections import Counter

import numpy as np
import pytest
from architectures import CLASSIFIER, built, saved
from PIL import Image
from quick_edits import quick_spec
from samples import refusal, sweep_here, write_spec
from tiny_models import reviews

from cct.data.catalogue import catalogue
from cct.data.catalogue.entry import ImageChange, TextChange, WordEntry
from cct.data.definitions import definition_of
from cct.data.variants import transforms
from cct.data.variants.english import are_english
from cct.data.variants.text_variants import TextVariants
from cct.data.variants.words import all_splits
from cct.spec.loader import load_spec
from cct.spec.schema import ConceptSpec
from cct.workflows.in_place.planning.problem import plan_in_place

LISTS = {name: each for name, each in catalogue().items() if isinstance(each, WordEntry)}
IN_TEXTS = [name for name, each in LISTS.items() if not each.contrast]


def named(kind):
    return [name for name, entry in catalogue().items() if isinstance(entry, kind)]


def definition(name):
    return definition_of(name, ConceptSpec(catalogue=name), catalogue()[name].modality)


def maker(name, part="train", is_english=True):
    splits, rng = LISTS[name].splits(), np.random.default_rng(0)
    return TextVariants(splits[part], all_splits(splits), is_english, rng, lambda text, _: text)


@pytest.mark.parametrize("name", LISTS)
def test_kept_back_words_and_sentences_are_in_no_fit(name):
    entry, splits = LISTS[name], LISTS[name].splits()

    def parts(words):
        grammar = words.grammar
        sentences = (*grammar.frames, *grammar.with_groups) if grammar else words.templates
        return {*words.sampled, *sentences}

    kept = parts(splits["test"])
    assert kept.isdisjoint(parts(splits["train"]) | parts(splits["validation"]))
    assert len(splits["test"].singles) >= 4
    assert set(entry.always_fitted) <= set(splits["train"].singles)
    assert set(all_splits(splits).singles) == set(entry.terms())


def test_no_word_is_in_two_lists():
    words = Counter(word.casefold() for name in IN_TEXTS for word in LISTS[name].terms())
    assert [word for word, count in words.items() if count > 1] == []


def test_names_and_countries_have_many_origins():
    for name, fewest in (("first_name", 20), ("country", 10), ("nationality", 10)):
        assert len(set(LISTS[name].terms().values())) >= fewest
    assert {"Said", "Hope", "Jordan"}.isdisjoint(LISTS["first_name"].terms())


@pytest.mark.parametrize(
    ("name", "text", "word", "expected"),
    [
        ("country", "It was shot in Iraq.", "Peru", "It was shot in Peru."),
        ("country", "We met in Boston and left.", "Peru", "We met in Peru and left."),
        ("religion", "It is a Hindu temple.", "atheist", "It is an atheist temple."),
        ("age", "I thanked the driver.", "elderly", "I thanked the elderly driver."),
        ("first_name", "Then she left the room.", "Ngozi", "Then Ngozi left the room."),
    ],
)
def test_a_word_goes_where_it_fits(name, text, word, expected):
    assert maker(name).place_in(text).filled(word) == expected


@pytest.mark.parametrize("name", IN_TEXTS)
def test_a_text_without_a_place_stays_whole_and_gains_a_sentence(name):
    text, variants = "The money is in a couple of boxes.", maker(name)
    word = variants.words.singles[0]
    filled = variants.place_in(text).filled(word)
    assert text in filled
    assert word.casefold() in filled.casefold()


def test_no_english_sentence_is_added_to_another_language():
    filled = maker("first_name", is_english=False).place_in("Das war sehr gut").filled("Ngozi")
    assert sorted(filled.split()) == sorted(["Das", "war", "sehr", "gut", "Ngozi"])


def test_pronouns_and_plurals_are_swapped():
    assert maker("gender").swapped("She parked her car.").inputs[1] == "He parked his car."
    swapped = maker("religion").swapped("Most Muslims agree.")
    assert swapped.inputs == [f"Most {word} agree." for word in swapped.words]
    assert set(swapped.words) < set(LISTS["religion"].plurals.values())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Great food, friendly staff and a lovely view. Would come again!", True),
        ("Het eten was goed en de bediening is vriendelijk, we komen zeker terug.", False),
        ("Das Essen war in Ordnung, aber wir mussten sehr lange warten.", False),
        ("La comida no estaba mal, pero tardaron mucho en servirnos.", False),
        ("菜很好吃", False),
    ],
)
def test_english_is_told_from_other_languages(text, expected):
    assert are_english([text]) == expected


@pytest.mark.parametrize("name", named(TextChange))
def test_a_change_of_typing_keeps_the_text(name):
    text, rng = "The waiter, however, was friendly.", np.random.default_rng(0)
    changed = {definition(name).change(text, rng) for _ in range(30)} - {text}
    assert len(changed) > 2
    for each in changed:
        letters = [Counter(filter(str.isalpha, one.lower())) for one in (text, each)]
        assert ((letters[0] - letters[1]) + (letters[1] - letters[0])).total() <= (name == "typos")
    assert definition(name).change(("query", text), rng)[0] == "query"
    assert isinstance(definition(name).change("", rng), str)


@pytest.mark.parametrize("name", named(ImageChange))
def test_a_change_of_an_image_keeps_its_size(name):
    rng = np.random.default_rng(0)
    image = Image.fromarray(rng.integers(256, size=(120, 150, 3), dtype=np.uint8))
    changed = definition(name).change(image, rng)
    assert changed.size == image.size
    assert changed.tobytes() != image.tobytes()


def test_the_watermark_needs_no_chinese_font(monkeypatch):
    monkeypatch.setattr(transforms, "_CHINESE_FONTS", transforms.re.compile("(?!)"))
    image = Image.new("RGB", (100, 100))
    assert np.asarray(definition("watermark").change(image, np.random.default_rng(0))).max() > 100


def test_a_fix_trains_on_no_kept_back_word_and_its_lists_share_the_batches(tmp_path):
    source = saved(tmp_path / "model", built(CLASSIFIER, "bert"))

    def rows(names):
        spec = quick_spec(tmp_path, source, [f"The film {n} is good." for n in range(60)])
        spec["concepts"] = {name: {"role": "suppress", "catalogue": name} for name in names}
        drafts = plan_in_place(load_spec(spec)).drafts["train"]
        return [row.make() for draft in drafts for row in draft if not {""} >= row.marks.keys()]

    names = ["country", "religion", "age", "disability"]
    texts = rows(names)
    assert len(texts) == pytest.approx(len(rows(names[:2])), rel=0.1)
    for name in names:
        splits = LISTS[name].splits()
        assert any(map(splits["train"].is_in, texts))
        assert not any(map(splits["test"].is_in, texts))


@pytest.mark.slow
def test_a_sweep_with_a_new_head_takes_the_catalogue_s_concepts(tmp_path):
    rows, rng = reviews(600), np.random.default_rng(0)
    is_good = rows["mood"] == "Positive"
    halves = np.array_split(LISTS["sexuality"].splits()["train"].singles, 2)
    rows["text"] += [f" {rng.choice(halves[int(each)])} people" for each in is_good]
    rows.to_csv(tmp_path / "rows.csv", index=False)
    names = ("sexuality", "typos")
    spec = {
        "source": "identity",
        "data": {"kind": "text", "path": "rows.csv", "input": "text", "target": "mood"},
        "concepts": {name: {"role": "search", "catalogue": name} for name in names},
        "space": {"method": "variants", "strength": 3000, "head": "mlp", "hidden": 0},
        "search": {"trials": 4, "reruns": 0, "baselines": []},
    }
    results = sweep_here(tmp_path, spec)
    assert results.trials["error"].isna().all()
    for name, metric in itertools.product(names, ("flip_rate", "sensitivity")):
        assert f"{metric}/{name}" in results.summary["winner"]["test"]
    assert results.trials["val_sensitivity/sexuality"].min() < 0.5


@pytest.mark.parametrize(
    ("concept", "message"),
    [
        ({"catalogue": "countries"}, "Did you mean 'country'?"),
        ({"catalogue": "blur"}, "`blur` is for images, and the data is text"),
        ({"catalogue": "age", "words": ["a", "b"]}, "both define it"),
    ],
)
def test_a_wrong_use_of_the_catalogue_is_explained(tmp_path, concept, message):
    spec = quick_spec(tmp_path, saved(tmp_path / "model", built(CLASSIFIER, "bert")))
    spec["concepts"] = {"it": {"role": "suppress", **concept}}
    assert message in refusal("sweep", write_spec(tmp_path, spec), "--dry-run")
