"""Packed and unusual table files, and what `cct init` and a dry run say of their columns."""

import bz2
import gzip
import io
import lzma
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from drafts import Draft, census, predictions, reviews
from samples import cli, refusal

from cct.core.errors import InputError
from cct.data.hashes import labels_digest
from cct.data.layout import DataFile
from cct.data.tables.files import read_lines

ROWS = census()
TEXT = ROWS.to_csv(index=False).encode()
ARFF_HEADER = """% A comment
@RELATION 'loans 2024'
@attribute age integer
@attribute 'income' REAL
@attribute region {north, 'south east'}
@attribute sex {F,M}
@attribute label {yes,no}

@data
"""
ARFF = ARFF_HEADER + ROWS.to_csv(index=False, header=False).replace("south east", "'south east'")


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def written(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


SAME = {
    "rows.csv.gz": gzip.compress(TEXT),
    "rows.CSV.BZ2": bz2.compress(TEXT),
    "rows.jsonl.xz": lzma.compress(ROWS.to_json(orient="records", lines=True).encode()),
    "rows.zip": zipped({"a/rows.csv": TEXT, "__MACOSX/a/._rows.csv": b"\0"}),
    "parquet.zip": zipped({"rows.parquet": ROWS.to_parquet()}),
    "rows.arff": ARFF.replace("\n", "\r\n"),
    "rows.data": ROWS.to_csv(index=False, sep=" "),
    "aligned.txt": ROWS.replace("south east", '"south east"').to_string(index=False),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    draft = Draft(written(folder / "clean.csv", TEXT))
    return draft, draft.model(folder), predictions(folder / "model", folder / "clean.csv")


@pytest.mark.parametrize("name", SAME)
def test_each_gives_the_rows_and_predictions_of_the_plain_file(tmp_path, clean, name):
    path = written(tmp_path / name, SAME[name])
    for name, split in Draft(path).dataset.splits.items():
        plain = clean[0].dataset.splits[name]
        assert labels_digest(split.labels) == labels_digest(plain.labels)
        assert split.inputs.to_csv(index=False).lower() == plain.inputs.to_csv(index=False)
    assert predictions(clean[1], path) == clean[2]


REFUSED = {
    "two.zip": (zipped({"a.csv": TEXT, "b.csv": TEXT}), "2 files: a.csv, b.csv"),
    "cut.csv.gz": (gzip.compress(TEXT)[:300], "damaged"),
    "rows.tar.gz": (gzip.compress(TEXT), "archive"),
    "sparse.arff": (ARFF_HEADER + "{0 3, 1 5}", "ARFF"),
    "text.arff": (ARFF.replace("{F,M}", "string"), "ARFF"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_read_is_named(tmp_path, name):
    content, words = REFUSED[name]
    assert words in refusal("init", written(tmp_path / name, content), "--target", "label")


def test_many_cells_whose_lines_look_like_rows_get_one_warning(tmp_path):
    rows = reviews()
    assert rows.columns[0] == "text"
    rows.loc[:29, "text"] = [f"{n}{', fine' * (rows.shape[1] - 1)}\nand more" for n in range(30)]
    draft = Draft(written(tmp_path / "reviews.csv", rows.to_csv(index=False)))
    assert sorted(row[0] for row in draft.rows()) == sorted(rows["text"])
    assert draft.warnings.count("a quote makes") == 1
    assert "29 more like it" in draft.warnings


def test_a_text_of_two_lines_is_not_suspected_for_having_as_many_commas_as_the_others(tmp_path):
    rows = reviews()
    rows["text"] = "well, " + rows["text"].str.replace(",", "")
    commas = len(rows.columns)
    before = rows.columns.get_loc("text")
    rows.loc[5, "text"] = "a," * (commas - before) + "b\n" + "c," * (before + 1) + "d"
    draft = Draft(written(tmp_path / "reviews.csv", rows.to_csv(index=False)))
    assert "a quote" not in draft.warnings


def test_a_text_of_two_lines_is_not_suspected_in_a_file_that_quotes_its_commas(tmp_path):
    rows = reviews()
    rows.loc[9, "text"] = "good, but slow"
    before = rows.columns.get_loc("text")
    rows.loc[5, "text"] = "a," * (len(rows.columns) - 1 - before) + "b\n" + "c," * before + "d"
    assert "a quote" not in Draft(written(tmp_path / "a.csv", rows.to_csv(index=False))).warnings
    rows["text"] = rows["text"].where(rows.index == 5, rows["text"].str.replace(",", ""))
    assert "a quote" in Draft(written(tmp_path / "b.csv", rows.to_csv(index=False))).warnings


def test_quotes_in_tab_separated_text_are_text_unless_they_quote_a_cell(tmp_path):
    rows = reviews()
    rows.loc[[20, 80], "text"] = [
        '"so good and I would go back',
        'a pizza that measured all of 12"',
    ]
    lines = ["\t".join(map(str, row)) for row in [rows.columns, *rows.to_numpy()]]
    draft = Draft(written(tmp_path / "plain.tsv", "\n".join(lines)))
    assert sorted(row[0] for row in draft.rows()) == sorted(rows["text"])
    assert len(predictions(draft.model(tmp_path), tmp_path / "plain.tsv")) == 200
    commas = Draft(written(tmp_path / "plain.csv", "\n".join(lines).replace("\t", ",")))
    assert "line 22: a quote makes one row of 61 lines" in commas.warnings

    rows.loc[5, "text"] = "two\nlines and a\ttab"
    quoted = Draft(written(tmp_path / "quoted.tsv", rows.to_csv(index=False, sep="\t")))
    assert sorted(row[0] for row in quoted.rows()) == sorted(rows["text"])


def test_text_that_is_not_utf8_is_said_to_be_so(tmp_path):
    rows = reviews().assign(text=[f"第{n}次点饺子送得很快服务周到" for n in range(200)])
    path = written(tmp_path / "rows.csv", rows.to_csv(index=False).encode("gbk"))
    assert re.search(r"not UTF-8.*data\.encoding", Draft(path).warnings)
    draft = Draft(path, "label", "sex", "encoding=gbk")
    assert (draft.warnings, {row[0] for row in draft.rows()}) == ("", set(rows["text"]))


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        ("café".encode("cp1252"), "utf-8", r"not text in utf-8.*data\.encoding"),
        ("café".encode("utf-16")[:-1], None, r"not text in UTF-16.*data\.encoding"),
        (b"cafe", "klingon", r"data\.encoding: 'klingon' is unknown"),
    ],
)
def test_text_that_cannot_be_decoded_names_the_key(content, encoding, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_lines(DataFile(written(tmp_path / "texts.txt", content)), encoding)


def test_rows_codes_and_the_positive_class_are_shown(tmp_path):
    rows = ROWS.assign(job_code=[10, 430, 2310] * 100, label=ROWS["label"].map({"yes": 1, "no": 2}))
    draft = Draft(written(tmp_path / "rows.csv", rows.to_csv(index=False)))
    preview = cli("sweep", written(tmp_path / "spec.yaml", draft.text), "--dry-run").stdout
    for shown in (draft.text, preview):
        assert "Read 300 rows" in shown
        assert "The positive class is '2'" in shown
        assert re.search(r"job_code.*data\.categorical", shown)
    assert "categorical" not in Draft(written(tmp_path / "plain.csv", TEXT)).text


@pytest.mark.parametrize("shares", [(), (0.95,), (0.96, 0.93), (0.88, 0.87), (1, 0.95, 0.94, 0.93)])
@pytest.mark.slow
def test_leaks_do_not_hide_each_other(tmp_path, shares):
    rows, generator = census(3000), np.random.default_rng(1)
    leaks = {
        f"leak{n}": (rows["label"] == "yes") == (generator.random(3000) < share)
        for n, share in enumerate(shares)
    }
    draft = Draft(written(tmp_path / "rows.csv", rows.assign(**leaks).to_csv(index=False)))
    assert re.findall(r"'(\w+)' (?:may give|gives) the target away", draft.warnings) == list(leaks)


def test_rows_of_a_few_categories_may_repeat_without_a_warning(tmp_path):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({name: generator.choice([*"abcd"], 2000) for name in ("x", "y", "z")})
    frame[["sex", "label"]] = generator.integers(2, size=(2000, 2))
    frame.to_csv(tmp_path / "rows.csv", index=False)
    assert Draft(tmp_path / "rows.csv").warnings == ""
    pd.concat([census(), census()]).to_csv(tmp_path / "rows.csv", index=False)
    assert "repeat" in Draft(tmp_path / "rows.csv").warnings


def test_education_does_not_give_occupation_away(tmp_path):
    generator, frame = np.random.default_rng(0), census(3000)
    education = generator.integers(4, size=3000)
    frame["education"] = np.array(["none", "school", "college", "doctorate"])[education]
    frame["label"] = np.where(education + generator.normal(size=3000) > 1.5, "office", "field")
    frame.to_csv(tmp_path / "rows.csv", index=False)
    assert Draft(tmp_path / "rows.csv").warnings == ""
    frame.assign(education=frame["label"].str.upper()).to_csv(tmp_path / "rows.csv", index=False)
    assert "gives the target away" in Draft(tmp_path / "rows.csv").warnings
