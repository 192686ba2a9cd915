"""Files of words, templates and scored words, as people save them."""

import json

import numpy as np
import pandas as pd
import pytest

from cct.core.errors import InputError
from cct.data.assemble import load_dataset
from cct.data.variants.scored_words import read_scored_words
from cct.data.variants.words import Words
from cct.spec.loader import load_spec
from cct.spec.schema import ConceptSpec

LANDS = ["France", "Peru", "Korea, South", "Kenya", "Japan", "Chile"]
PAIRS = [("he", "she"), ("man", "woman"), ("boy", "girl"), ("king", "queen"), ("sir", "madam")]
TEMPLATES = ["I met the {}.", "Ask the {}, please.", "The {} was here."]
QUOTED = "\n".join(f'"{land}"' for land in LANDS)
JOINED = "\n".join(map(",".join, PAIRS))


def read(folder, name, content, key="words"):
    path = folder / name
    if callable(content):
        content(path)
    else:
        path.write_text(content)
    given = ConceptSpec(**{"words": ["a", "b"], key: path})
    return Words.read("c", given, warnings := []), " ".join(warnings)


def table(**columns):
    return pd.DataFrame(columns)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("w.txt", "# one on each line\n" + "\n".join(LANDS)),
        ("w.txt", QUOTED),
        ("w.txt", "\0\n".join(LANDS).replace(" ", "\u00a0")),
        ("w.txt", "Countries\n" + "\n".join(LANDS)),
        ("w.csv", QUOTED),
        ("w.csv", f'"country"\n{QUOTED}'),
        ("w.csv", f"pays\n{QUOTED}"),
        ("w.csv", table(country=LANDS, code=list("abcdef")).to_csv(index=False)),
        ("w.csv", table(Ort=LANDS).to_csv()),
        (
            "w.tsv",
            table(job=LANDS, share=np.arange(6) / 7, year=2020).to_csv(sep="\t", index=False),
        ),
        ("w.json", json.dumps(LANDS, indent=2)),
        ("w.json", json.dumps({"countries": LANDS})),
        ("w.json", table(id=range(6), name=LANDS).to_json(orient="records")),
        ("w.jsonl", table(word=LANDS).to_json(orient="records", lines=True)),
        ("w.xlsx", lambda path: table(Country=LANDS).to_excel(path, index=False)),
        ("w.xlsx", lambda path: table(x=LANDS).to_excel(path, index=False, header=False)),
        ("w.parquet", lambda path: table(x=LANDS).to_parquet(path)),
    ],
)
def test_a_list_of_words(tmp_path, name, content):
    assert read(tmp_path, name, content)[0].entries == [(land,) for land in LANDS]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("w.csv", JOINED),
        ("w.csv", f"Pairs to swap\n{JOINED}"),
        ("w.txt", f"Pairs to swap\n\n{JOINED}"),
        ("w.csv", f"male_word,female_word\n{JOINED}"),
        ("w.csv", "\n".join(f"{a};{b}\n{b};{a}" for a, b in PAIRS)),
        ("w.json", json.dumps(PAIRS)),
        ("w.json", json.dumps(PAIRS, indent=2)),
        ("w.json", json.dumps(dict(PAIRS))),
        ("w.xlsx", lambda path: pd.DataFrame(PAIRS).to_excel(path, index=False, header=False)),
    ],
)
def test_groups_to_swap(tmp_path, name, content):
    assert read(tmp_path, name, content)[0].entries == PAIRS


def test_what_is_skipped_is_told(tmp_path):
    assert (
        "line 1: 'Pairs to swap' is taken for a title"
        in read(tmp_path, "w.csv", f"Pairs to swap\n{JOINED}")[1]
    )
    assert "'country' is taken for a header" in read(tmp_path, "w.csv", f"country\n{QUOTED}")[1]
    assert read(tmp_path, "w.csv", QUOTED)[1] == ""


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("w.csv", table(a=LANDS, b=list("uvwxyz"), n=range(6)).to_csv(index=False), "not clear"),
        ("w.csv", "n\n1\n2\n3\n", "no column of words"),
        ("w.csv", "male_word,female_word\n", "no column of words"),
        ("w.json", '["France", ', "damaged"),
        ("w.json", '[[["a"]]]', "lists within lists"),
        ("w.txt", lambda path: path.write_bytes(b"PK\x03\x04...."), "is an archive"),
    ],
)
def test_a_file_that_gives_no_words_is_refused(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, name, content)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.txt", "# Each has a slot.\n" + "\n".join(TEMPLATES)),
        ("t.csv", "\n".join(TEMPLATES)),
        ("t.csv", table(template=TEMPLATES).to_csv(index=False)),
        ("t.csv", table(id=range(3), sentence=TEMPLATES).to_csv(index=False)),
        ("t.json", json.dumps(TEMPLATES)),
        ("t.xlsx", lambda path: table(template=TEMPLATES).to_excel(path, index=False)),
    ],
)
def test_templates(tmp_path, name, content):
    assert read(tmp_path, name, content, "templates")[0].templates == TEMPLATES


def test_a_first_template_without_a_slot_is_not_skipped_silently(tmp_path):
    content = table(template=["I met the.", *TEMPLATES]).to_csv(index=False)
    assert "the first 2 rows have no {}" in read(tmp_path, "t.csv", content, "templates")[1]


def scored(folder, text):
    (folder / "jobs.csv").write_text(text)
    words, values = read_scored_words(folder / "jobs.csv", {"c": "score"}, warnings := [])
    return words, values["c"].ravel().tolist(), " ".join(warnings)


def test_scored_words_beside_ids_and_above_a_total(tmp_path):
    words, values, warnings = scored(tmp_path, "id,term,score\nw0,nurse,-1\nw1,pilot,2\n,Total,1\n")
    assert (words, values) == (["nurse", "pilot"], [-1, 2])
    assert "line 4, column 'term' sums up" in warnings
    assert scored(tmp_path, "job,score\nnurse\0,1\nair\u00a0crew,2\n")[0] == ["nurse", "air crew"]
    assert "taken from 'a'" in scored(tmp_path, "a,b,score\nnurse,x,-1\npilot,y,2\n")[2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "job,score\nnurse,about 1\npilot,2\nchef,3\n",
            "line 2, column 'score': 'about 1' is not a number",
        ),
        ("job,score\n,1\n,2\n", "no column of words"),
    ],
)
def test_scored_words_that_cannot_be_read(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        scored(tmp_path, text)


@pytest.mark.parametrize("seed", range(5))
def test_no_word_reaches_two_splits_through_another_group(seed):
    pairs = [[f"a{n}", f"b{n}"] for n in range(15)]
    listed = [*pairs, *(pair[::-1] for pair in pairs), *([f"c{n}", f"B{n}"] for n in range(5))]
    splits = Words.read("c", ConceptSpec(words=listed), []).split("c", seed, []).values()
    held = [{word.lower() for entry in each.entries for word in entry} for each in splits]
    assert sum(map(len, held)) == len(set().union(*held)) == 35


@pytest.mark.parametrize(
    ("text", "variants"),
    [
        ("She parked her car.", {"He parked his car."}),
        ("They gave her money.", set()),
        ("He parked his car.", {"She parked her car."}),
        ("They gave us cold turkey.", set()),
        ("TELL US MORE", set()),
        (
            "They gave us cold turkey in Peru.",
            {f"They gave us cold turkey in {n}." for n in ("US", "Turkey")},
        ),
        ("made in peru", {"made in us", "made in turkey"}),
    ],
)
def test_a_swap_changes_only_the_concept(text, variants):
    entries = [("he", "she"), ("him", "her"), ("his", "her"), ("US",), ("Turkey",), ("Peru",)]
    assert set(Words(entries, []).variants_of(text, np.random.default_rng(0))[1:]) == variants


def test_pairs_stay_in_one_split_beside_a_group_column(tmp_path):
    row = np.arange(800)
    frame = table(x=row, label=row // 2 % 2, pair=row // 2)
    frame["author"] = row // 8 * 10 + (row % 8 + 1) // 2
    frame.to_csv(tmp_path / "rows.csv", index=False)
    data = {"path": str(tmp_path / "rows.csv"), "target": "label", "group": "author"}
    spec = load_spec({"data": data, "concepts": {"c": {"role": "suppress", "pairs": "pair"}}})
    splits = load_dataset(spec).splits.values()
    for column in ("pair", "author"):
        held = [set(frame[column][split.inputs["x"].astype(int).to_numpy()]) for split in splits]
        assert sum(map(len, held)) == frame[column].nunique()
