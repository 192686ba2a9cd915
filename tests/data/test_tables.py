"""Files as people save them give the clean file's result, or a message that names the cause."""

import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch

from cct.core.errors import InputError
from cct.data.assemble import load_dataset
from cct.data.modalities.table import TableEncoder
from cct.spec.loader import load_spec

ROWS = 60
CLEAN = pd.DataFrame(
    {
        "amount": [np.nan if row == 7 else (row - 9) * 150.25 for row in range(ROWS)],
        "town": [
            None if row == 4 else ("Köln", "Málaga", "Århus, DK")[row % 3] for row in range(ROWS)
        ],
        "day": pd.date_range("2024-01-01", periods=ROWS, freq="5D"),
        "sex": ["f", "f", "m", "m"] * (ROWS // 4),
        "paid": ["no", "yes"] * (ROWS // 2),
    }
)
TEXT = CLEAN.to_csv(index=False, lineterminator="\n")


def read(path, **data):
    dataset = load_dataset(
        load_spec({"data": {"path": path, "target": "paid", **data}, "concepts": {"sex": "search"}})
    )
    codebook = dataset.codebook
    view = TableEncoder.fit(
        dataset.splits["train"].inputs, codebook.input_columns, codebook.layout.dialect
    )
    labels = [
        [s.labels.target.tolist(), s.labels.concepts["sex"].tolist()]
        for s in dataset.splits.values()
    ]
    return (
        torch.cat([view(view.read(split.inputs)) for split in dataset.splits.values()]),
        labels,
        codebook.schema,
    )


def saved(tmp_path, content, name="data.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


def assert_reads_as_clean(tmp_path, path, **data):
    expected, found = read(saved(tmp_path, TEXT, "clean.csv")), read(path, **data)
    torch.testing.assert_close(found[0], expected[0])
    assert found[1:] == expected[1:]
    # A number, a date's five, two sexes and three towns; and flags for what training rows lack.
    assert len(expected[0]) == ROWS
    assert 11 <= expected[0].shape[1] <= 13


def with_column(name, values, **options):
    return CLEAN.assign(**{name: values}).to_csv(index=False, **options)


def spelled(form):
    return CLEAN["amount"].map(form, na_action="ignore")


SAME = {
    "semicolons and decimal commas": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "thousands points": with_column(
        "amount", spelled(lambda x: f"{x:,.2f}".translate(str.maketrans(",.", ".,"))), sep=";"
    ),
    "thousands commas and brackets": with_column(
        "amount", spelled(lambda x: f"(${-x:,.2f})" if x < 0 else f"${x:,.2f}")
    ),
    "currency before the minus": with_column("amount", spelled("${:,.2f}".format)),
    "typographic minus": TEXT.replace("\n-", "\n\u2212"),
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "utf-16": CLEAN.to_csv(index=False, sep="\t").encode("utf-16"),
    "windows": TEXT.replace("\n", "\r\n").encode("cp1252"),
    "old mac line ends": TEXT.replace("\n", "\r"),
    "title": f"Payments, 2024\nExported by: finance,,,,\n\n{TEXT}",
    "sep line": f"sep=;\n{CLEAN.to_csv(index=False, sep=';')}",
    "blank rows": TEXT.replace("yes\n", "yes\n\n  \n,,,,\n", 3),
    "trailing separator": TEXT.replace("\n", ",\n"),
    "stray spaces": TEXT.replace(",f,", ",  f ,").replace(',"', ', "').replace("paid", " paid "),
    "letter case": TEXT.replace(",yes", ",YES", 2)
    .replace("Köln", "KÖLN", 1)
    .replace("paid", "Paid")
    .replace("town", "TOWN"),
    "full stops": TEXT.replace(",no\n", ",no.\n", 5),
    "separate accents": TEXT.replace("Köln", "Ko\u0308ln", 4),
    "question marks": CLEAN.to_csv(index=False, na_rep="?"),
    "NA": CLEAN.to_csv(index=False, na_rep="NA"),
    "day first": CLEAN.to_csv(index=False, date_format="%d/%m/%Y"),
    "month first": CLEAN.to_csv(index=False, date_format="%m/%d/%y"),
    "month names": CLEAN.to_csv(index=False, date_format="%d %b %Y"),
    "column order": CLEAN[CLEAN.columns[::-1]].to_csv(index=False),
    "a column twice": pd.concat([CLEAN, CLEAN["town"]], axis=1).to_csv(index=False),
}


@pytest.mark.parametrize("form", SAME)
def test_text_forms(form, tmp_path):
    assert_reads_as_clean(tmp_path, saved(tmp_path, SAME[form]))


def test_parquet_json_lines_and_xlsx(tmp_path):
    CLEAN.set_index(CLEAN.index * 2).to_parquet(tmp_path / "data.parquet")
    assert_reads_as_clean(tmp_path, tmp_path / "data.parquet")
    lines = CLEAN.to_json(orient="records", lines=True, date_format="iso")
    assert_reads_as_clean(tmp_path, saved(tmp_path, lines + "\n\n", "data.JSONL"))
    assert_reads_as_clean(
        tmp_path,
        saved(tmp_path, json.dumps(list(map(json.loads, lines.splitlines()))), "data.json"),
    )
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        pd.DataFrame({"notes": ["see the next sheet"]}).to_excel(book, sheet_name="About")
        CLEAN.to_excel(book, sheet_name="Rows", index=False, startrow=2, startcol=1)
    assert_reads_as_clean(tmp_path, tmp_path / "data.xlsx")


def test_a_file_without_a_header(tmp_path):
    path = saved(tmp_path, "|a stray line\n" + TEXT.partition("\n")[2])
    assert_reads_as_clean(tmp_path, path, columns=list(CLEAN))
    assert_reads_as_clean(tmp_path, saved(tmp_path, TEXT, "headed.csv"), columns=list(CLEAN))
    with pytest.raises(InputError, match=r"no header.*data\.columns"):
        read(path)
    with pytest.raises(InputError, match=r"has 5 columns, but `data\.columns` names 2"):
        read(path, columns=["sex", "paid"])


UNDECIDED_NUMBERS = with_column(
    "amount", [f"{row % 9 + 1}.{row:03}" for row in range(ROWS)], sep=";"
)
UNDECIDED_DATES = with_column("day", [f"0{row % 9 + 1}/0{row % 7 + 1}/2024" for row in range(ROWS)])
REFUSED = {
    "empty": ("", "is empty"),
    "header only": (TEXT.partition("\n")[0], "no rows"),
    "web page": ("\n<!DOCTYPE html><html>Quota exceeded", "HTML page"),
    "archive": (b"PK\x03\x04rest", "archive"),
    "short row": (TEXT + "1,Köln\n", f"line {ROWS + 2} has 2 cells"),
    "long row": (TEXT.replace('"Århus, DK"', "Århus, DK", 1), "line 4 has 6 cells"),
    "open quote": (TEXT + '1,"Köln\n', f"line {ROWS + 2}: a quote"),
    "word among numbers": (
        TEXT.replace("\n150.25", "\nabout 150"),
        "line 12, column 'amount': 'about 150'",
    ),
    "one word, often": (
        with_column("amount", [row if row % 3 else "unknown" for row in range(ROWS)]),
        "'unknown'.*data.missing",
    ),
    "infinity": (TEXT.replace("\n150.25", "\ninf"), "line 12, column 'amount'.*infinite"),
    "impossible date": (TEXT.replace("2024-01-06", "2024-02-31"), "line 3, column 'day'"),
    "undecided dates": (UNDECIDED_DATES, "two ways.*data.day_first"),
    "undecided thousands": (UNDECIDED_NUMBERS.replace(".", ","), "two ways.*data.decimal"),
    "undecided points": (UNDECIDED_NUMBERS, "two ways.*data.decimal"),
    "repeated name": (TEXT.replace("day", "town", 1), "columns 2 and 3 are both called 'town'"),
    "missing column": (TEXT.replace("sex", "sexe"), "concepts.sex.*Did you mean 'sexe'"),
    "one class": (with_column("paid", "yes"), "data.target.*only one value"),
    "one concept value": (with_column("sex", "f"), "concepts.sex.*only one value"),
    "measurements as classes": (with_column("paid", np.arange(ROWS) / 7), "data.task: regression"),
    "measurements as a concept": (with_column("sex", np.arange(ROWS) / 7), "`bins`"),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_faults_name_their_cause(fault, tmp_path):
    content, message = REFUSED[fault]
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path, content))


def test_options_settle_what_is_ambiguous(tmp_path):
    dates = saved(tmp_path, UNDECIDED_DATES)
    assert not torch.equal(read(dates, day_first=True)[0], read(dates, day_first=False)[0])
    assert read(saved(tmp_path, UNDECIDED_NUMBERS), decimal=".")[0].isfinite().all()
    regions = saved(tmp_path, with_column("sex", ["NA", "EU", "eu"] * (ROWS // 3)))
    assert read(regions, not_missing="NA", exact_labels=True)[2].concepts[0].values == (
        "EU",
        "eu",
        "NA",
    )
    assert_reads_as_clean(
        tmp_path, saved(tmp_path, CLEAN.to_csv(index=False, na_rep="-999")), missing=-999
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("data.parquet", TEXT, "no .parquet file"),
        ("data.xlsx", TEXT, "no ordinary .xlsx file"),
        ("data.npz", TEXT, "no .npz file"),
        ("data.zip", "<html>Sign in</html>", "HTML page"),
        ("data.jsonl", '{"paid": 1}\n{"paid": 0,}\n', "line 2 is not JSON"),
    ],
    ids=range(5),
)
def test_other_formats_faults(name, content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path, content, name))


def test_two_sheets_that_fit_need_a_choice(tmp_path):
    CLEAN.to_excel(tmp_path / "data.xlsx", sheet_name="2024", index=False)
    book = openpyxl.load_workbook(tmp_path / "data.xlsx")
    book.copy_worksheet(book["2024"]).title = "2025"
    book.save(tmp_path / "data.xlsx")
    with pytest.raises(InputError, match=r"2024, 2025\. Set `data\.sheet`"):
        read(tmp_path / "data.xlsx")
    assert_reads_as_clean(tmp_path, tmp_path / "data.xlsx", sheet=2025)
