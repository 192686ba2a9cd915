"""Whole default sweeps from a cold store, in this checkout and in an earlier release.

python benchmarks/default_sweeps.py [JOB]... [--against REVISION] [--seed N] [--keep FOLDER]

The jobs are digits, table, pacs and vectors, or a built-in spec that edits in place. Both releases
get the same files and the same spec.
"""

import argparse
import io
import json
import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from measuring import measure
from PIL import Image

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("CCT_DATA", "data"))
TABLE_ROWS, VECTOR_ROWS, VECTOR_WIDTH = 8000, 200_000, 1024
SHOWN = ("accuracy", "group_balanced_accuracy", "worst_group_accuracy")
SHOWN_IN_PLACE = ("sensitivity", "drift")


def table(folder: Path) -> dict:
    from cct.spec.loader import load_spec

    names = load_spec("adult").data.columns
    frame = pd.read_csv(DATA / "adult/adult.data", names=names, skipinitialspace=True)
    frame.sample(TABLE_ROWS, random_state=0).to_csv(folder / "adult.csv", index=False)
    data = {"path": "adult.csv", "target": "income", "drop": ["fnlwgt"]}
    return {"data": data, "concepts": {"sex": "search"}}


def pacs(folder: Path) -> dict:
    """As files, because the first release reads no pictures from Parquet."""
    import natural_jobs

    frame = pq.read_table(natural_jobs.pacs(DATA, folder, 0)["data"]["path"]).to_pandas()
    (folder / "pictures").mkdir()
    paths = [f"pictures/{row}.png" for row in range(len(frame))]
    for path, picture in zip(paths, frame["image"], strict=True):
        Image.open(io.BytesIO(picture["bytes"])).save(folder / path)
    frame.assign(image=paths).to_csv(folder / "pacs.csv", index=False)
    data = {"kind": "images", "path": "pacs.csv", "input": "image", "split": "split"}
    return {
        "data": data | {"target": "label"},
        "concepts": {"style": "search"},
        "source": "timm:resnet18.a1_in1k",
    }


def write_vectors(path: Path, rows: int, width: int = VECTOR_WIDTH) -> None:
    """Four classes with a faint signal, and a strong concept that training ties to the class."""
    generator = np.random.default_rng(0)
    names = ["train", "representative", "validation", "test"]
    split = generator.choice(names, rows, p=[0.6, 0.1, 0.15, 0.15])
    label, site = generator.integers(4, size=(2, rows))
    site = np.where((split == "train") & (generator.random(rows) < 0.95), label, site)
    centres = generator.standard_normal((2, 4, width), np.float32) / width**0.5
    features = generator.standard_normal((rows, width), np.float32)
    for start in range(0, rows, 10_000):
        part = slice(start, start + 10_000)
        features[part] += 2 * centres[0, label[part]] + 5 * centres[1, site[part]]
    np.savez(path, features=features, label=label, site=site, split=split)


def vectors(folder: Path) -> dict:
    write_vectors(folder / "vectors.npz", VECTOR_ROWS)
    data = {"kind": "features", "path": "vectors.npz", "input": "features", "split": "split"}
    return {"data": data | {"target": "label"}, "concepts": {"site": "search"}}


JOBS = {"digits": None, "table": table, "pacs": pacs, "vectors": vectors}
IN_PLACE = ("sst2_countries", "resnet_watermark", "gpt2_professions")


def spec_of(job: str, folder: Path) -> str:
    path = folder / f"{job}.yaml"
    if JOBS.get(job) and not path.exists():
        path.write_text(json.dumps(JOBS[job](folder)))
    return str(path) if JOBS.get(job) else job


def checked_out(revision: str, folder: Path) -> Path:
    if (folder / revision).exists():
        return folder / revision
    archive = subprocess.check_output(["git", "archive", revision], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder / revision, filter="data")
    (folder / revision / "data").symlink_to(DATA.resolve())  # The built-in specs read it there.
    return folder / revision


def run(checkout: Path, spec: str, out: Path, seed: int) -> dict:
    os.environ |= {"PYTHONPATH": str(checkout), "CCT_CACHE": f"{out}.cache"}
    command = [sys.executable, "-P", "-m", "cct", "sweep", spec, "--out", str(out)]
    usage = measure([*command, f"--set=search.seed={seed}"], Path(f"{out}.log"))
    summary = json.loads((out / "summary.json").read_text())
    shown, headline = (SHOWN, SHOWN[1]) if spec not in IN_PLACE else (SHOWN_IN_PLACE, "sensitivity")
    return {
        "seconds": usage.seconds,
        "GB": usage.total_gb,
        "trials": summary["records"],
        **{name: summary["winner"]["test"][name]["mean"] for name in shown},
        **{n: each["test"][headline]["mean"] for n, each in summary["baselines"].items()},
    }


def estimates(log: Path) -> str:
    """What the progress lines foretold, 15 seconds apart."""
    left = re.findall(r"About (.*?) left", log.read_text()) if log.exists() else []
    return f"left: {', '.join(left)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--against", help="A git revision, such as ba31fe4.")
    parser.add_argument("--only-that", action="store_true", help="Leave this checkout out.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="A folder for the data and the sweeps.")
    given = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folder = given.keep or Path(scratch)
        checkouts = {given.against: checked_out(given.against, folder)} if given.against else {}
        checkouts |= {} if given.only_that else {"now": ROOT}
        for job in given.jobs:
            spec, found = spec_of(job, folder), {}
            for name, checkout in checkouts.items():
                found[name] = run(checkout, spec, folder / f"{job}-{name}-{given.seed}", given.seed)
            print(job, estimates(folder / f"{job}-now-{given.seed}.log"), sep="\n")
            print(f"{pd.DataFrame(found).T.round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
