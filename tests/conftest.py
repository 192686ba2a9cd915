import os
from pathlib import Path

import pytest
import torch

torch.set_num_threads(1)


def pytest_configure(config):
    try:
        from hypothesis import settings
    except ImportError:  # tests/cuda runs without it.
        return
    settings.register_profile(
        "seeded", derandomize=True, max_examples=40, deadline=None, database=None
    )
    settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """With CCT_NO_SKIPS set, as in CI, only the lack of a GPU excuses a test."""
    report = yield
    is_skipped = report.skipped and not hasattr(report, "wasxfail")
    if is_skipped and os.environ.get("CCT_NO_SKIPS") and item.path.parent.name != "cuda":
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def data_root():
    if not os.environ.get("CCT_DATA"):
        pytest.skip("CCT_DATA does not name a folder with the public data sets")
    return Path(os.environ["CCT_DATA"])


@pytest.fixture(scope="session")
def loans_sweep(tmp_path_factory):
    """A real sweep, run once by the launcher, on a table with a planted shortcut."""
    from samples import LOANS_SPEC, launch, write_loans, write_spec

    folder = tmp_path_factory.mktemp("loans")
    write_loans(folder)
    spec = write_spec(folder, LOANS_SPEC)
    finished = launch(spec, "--out", folder / "out")
    assert finished.returncode == 0, finished.stderr
    return folder, finished


@pytest.fixture(autouse=True)
def _local_executor(request, monkeypatch):
    """`cct.sweep` and the command run their trials in this process, unless a test is marked ray."""
    if not request.node.get_closest_marker("ray") and request.path.parent.name != "cuda":
        from samples import use_local_executor

        use_local_executor(monkeypatch)


@pytest.fixture(scope="session", autouse=True)
def _no_feature_cache():
    os.environ.pop("CCT_CACHE", None)
