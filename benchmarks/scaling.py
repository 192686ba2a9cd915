"""How time and memory grow with the rows of a table, the images, and the words of an edit.

python benchmarks/scaling.py [table] [images] [apply] [words]
"""

import json
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from default_sweeps import write_vectors
from measuring import SWEEP, measure
from natural_text_jobs import ewt, first_names, sst2
from PIL import Image
from same_rows import swept

ROWS = (100_000, 1_000_000)
IMAGES = (1_000, 10_000)
SMALL_SEARCH = {"sampler": "random", "trials": 8, "baseline_trials": 2, "finalists": 1, "reruns": 2}
EXTRACT = """
import sys, pathlib
from cct.nn.context import Context
from cct.workflows.new_head.planning.problem import plan_problem
from cct.workflows.new_head.planning.inputs import source_key, store_inputs
from cct.spec.loader import load_spec
from cct.storage.store import Store
problem = plan_problem(load_spec(sys.argv[1]))
store_inputs(problem, source_key(problem), Store(pathlib.Path(sys.argv[2])), Context())
"""


def write_table(path: Path, rows: int) -> None:
    """50 columns: 38 of numbers with gaps, 10 of categories, a concept and the target."""
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(rows, 38)).round(4)).add_prefix("number")
    frame["approved"] = np.where(frame["number0"] + generator.normal(size=rows) > 0, "yes", "no")
    frame["sex"] = np.where(frame["number1"] + generator.normal(size=rows) > 0, "f", "m")
    for column in range(10):
        frame[f"category{column}"] = generator.choice(["north", "south", "east", "west", "?"], rows)
    frame.loc[::50, "number2"] = np.nan
    frame.to_csv(path, index=False)


def table(folder: Path) -> None:
    for rows in ROWS:
        write_table(folder / "rows.csv", rows)
        spec = {
            "data": {"path": "rows.csv", "target": "approved"},
            "concepts": {"sex": "search"},
            "search": SMALL_SEARCH,
        }
        (folder / "table.yaml").write_text(json.dumps(spec))
        usage = measure(
            [*SWEEP, str(folder / "table.yaml"), "--out", str(folder / str(rows))], folder / "log"
        )
        print(f"a sweep on {rows:,} rows: {usage}", flush=True)


def images(folder: Path) -> None:
    generator, rows = np.random.default_rng(0), []
    for count in IMAGES:
        for number in range(len(rows), count):
            coarse = Image.fromarray(generator.integers(255, size=(12, 16, 3), dtype=np.uint8))
            coarse.resize((320, 240)).save(folder / f"{number}.jpg")
            rows.append({"file": f"{number}.jpg", "label": number % 2, "place": number // 2 % 2})
        pd.DataFrame(rows).to_csv(folder / "images.csv", index=False)
        spec = {
            "data": {"kind": "images", "path": "images.csv", "target": "label"},
            "concepts": {"place": "search"},
        }
        (folder / "images.yaml").write_text(json.dumps(spec))
        store = folder / f"store-{count}"
        usage = measure(
            [sys.executable, "-c", EXTRACT, str(folder / "images.yaml"), str(store)], folder / "log"
        )
        features = sum(path.stat().st_size for path in store.glob("features/*")) / 1e9
        print(
            f"extracting {count:,} images: {usage.seconds:.0f} s, {usage.driver_gb:.3f} GB, "
            f"features {features:.3f} GB",
            flush=True,
        )


def apply(folder: Path) -> None:
    write_table(folder / "rows.csv", 5000)
    write_vectors(folder / "rows.npz", 5000, 128)
    jobs = {
        "csv": (write_table, {"target": "approved"}, "sex"),
        "npz": (partial(write_vectors, width=128), {"kind": "features", "target": "label"}, "site"),
    }
    for ending, (write, data, concept) in jobs.items():
        spec = {
            "data": data | {"path": str(folder / f"rows.{ending}")},
            "concepts": {concept: "suppress"},
            "space": {"method": "leace"},
            "search": {"trials": 1, "reruns": 0, "baselines": "no_edit"},
        }
        swept(spec, folder / ending)
        for rows in ROWS:
            write(new := folder / f"new.{ending}", rows)
            arguments = ["apply", folder / ending / "model", new, "--to", folder / "out.parquet"]
            usage = measure([sys.executable, "-m", "cct", *map(str, arguments)], folder / "log")
            print(f"apply on {rows:,} rows of {ending}: {usage}", flush=True)


def words(folder: Path) -> None:
    """Edit MiniLM in place, with two closed forms and two trained edits."""
    names, sentences = first_names(), [each for each in ewt("dev") if len(each.split()) < 20]
    templates, texts = [f"{{}} wrote: {each}" for each in sentences], sst2("train")["text"]
    for times in (1, 10):
        (folder / "texts.txt").write_text("\n".join(texts[: 500 * times]))
        concept = {"words": names[:: 10 // times], "templates": templates[: 30 * times]}
        spec = {
            "source": "hf:sentence-transformers/all-MiniLM-L6-v2",
            "data": {"path": "texts.txt"},
            "concepts": {"name": {"role": "suppress", **concept}},
            "space": {"transfer": "in_place"},
            "search": {"trials": 4, "baselines": []},
        }
        (folder / "words.yaml").write_text(json.dumps(spec))
        out = str(folder / str(times))
        usage = measure([*SWEEP, str(folder / "words.yaml"), "--out", out], folder / "log")
        print(f"{len(concept['words']):,} words, {30 * times} templates: {usage}", flush=True)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (table, images, apply, words)}
    for part in sys.argv[1:] or parts:
        with TemporaryDirectory() as scratch:
            parts[part](Path(scratch))
