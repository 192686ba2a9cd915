"""The examples in the public docstrings run."""

import doctest
import shutil
import sys

import pytest
from format_1_data import table
from samples import ROOT

import cct

WITHOUT_AN_EXAMPLE = {"InputError", "InputWarning", "SweepError"}


@pytest.mark.parametrize("name", sorted(set(cct.__all__) - WITHOUT_AN_EXAMPLE))
def test_example(name, tmp_path):
    table().to_csv(tmp_path / "rows.csv", index=False)
    member = getattr(cct, name)
    names = vars(sys.modules[member.__module__]) | {
        "sweep_folder": shutil.copytree(ROOT / "tests/fixtures/format_1/sweep", tmp_path / "sweep"),
        "load_model": cct.load_model,
        "scan": cct.scan,
        "new_folder": tmp_path / "new",
        "edited_folder": ROOT / "tests/fixtures/format_1/in_place/sweep",
        "rows_file": tmp_path / "rows.csv",
    }
    example = doctest.DocTestParser().get_doctest(member.__doc__, names, name, None, 0)
    failed, tried = doctest.DocTestRunner().run(example)
    assert (failed, tried > 0) == (0, True)
