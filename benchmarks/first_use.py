"""Five jobs, done as the guides say and with the defaults, each beside a short script.

    python benchmarks/first_use.py JOB FOLDER

The jobs are classifier, embedder, pictures, reviews and table. A script that trains a network gets
as long as cct's sweep took. Steps that are done are skipped in a second run.
"""

import argparse
import io
import json
import shlex
import subprocess
import sys
import time
from contextlib import chdir
from pathlib import Path

import first_use_scripts as scripts
import numpy as np
import pandas as pd
import torch
from babel import Locale
from lightgbm import LGBMClassifier
from natural_text import fine_tune, opened, remembering
from natural_text_jobs import DATA, Similarity, first_names, stsb
from PIL import Image
from shortcut_jobs import cebab, tied_rows

import cct
from cct.spec.loader import load_spec
from cct.workflows.in_place.planning.problem import plan_in_place

MOBILENET = "mobilenetv3_small_100.lamb_in1k"


def run(command, to=None):
    """Run `cct COMMAND` unless it has been run here, and return the seconds that it took."""
    record = Path("seconds.json")
    seconds = json.loads(record.read_text()) if record.exists() else {}
    if command not in seconds:
        started, arguments = time.monotonic(), [sys.executable, "-m", "cct", *shlex.split(command)]
        if to:
            Path(to).write_bytes(subprocess.check_output(arguments))
        else:
            subprocess.run(arguments, check=True)
        seconds[command] = time.monotonic() - started
        record.write_text(json.dumps(seconds))
    print(f"cct {command}: {seconds[command]:.0f} s", flush=True)
    return seconds[command]


def classifier():
    """Scan a classifier of reviews and mend it. A scan of other reviews judges both models."""
    rows = pd.read_json(DATA / "cebab/reviews.jsonl", lines=True).sample(frac=1, random_state=0)
    rows = rows[rows["rating"].isin(list("1245"))].rename(columns={"description": "text"})
    rows["label"] = np.where(rows["rating"] > "3", "positive", "negative")
    taught, given, new = (rows[rows["split"] == name] for name in ("train", "validation", "test"))
    if not Path("model").exists():
        is_positive = (taught["label"] == "positive").astype(int).tolist()
        scripts.review_classifier(taught["text"][:4000].tolist(), is_positive[:4000], "model")
    given[["text"]].to_csv("given.csv", index=False)
    new[["text", "label"]].to_csv("new.csv", index=False)
    run("scan hf:model given.csv --out scan")
    seconds = run("sweep scan/fix.yaml --out fix")
    run("export fix --trial winner --format hf --to cct")
    if not Path("script").exists():
        countries = [name for code, name in Locale("en").territories.items() if code.isalpha()]
        scripts.ignore_people("model", given["text"].tolist(), countries, seconds, "script")
    only = " ".join(f"--only {name}" for name in load_spec("scan/fix.yaml").concepts)
    found = {}
    for name in ("cct", "script"):
        check = f"--against hf:model --set data.target=label --set scan.rows=8000 {only}"
        run(f"scan {name} new.csv --out check-{name} {check}")
        scan = json.loads(Path(f"check-{name}/scan.json").read_text())
        figures = {each["concept"]: each["sensitivity"] for each in scan["findings"]}
        found[name] = {key: each["mean"] for key, each in (figures | scan["ordinary"]).items()}
    return found


class Prompted(Similarity):
    source = "intfloat/e5-small-v2"


def embedder():
    """Take names out of e5, and search the original's index of passages with the edited queries."""
    job, pairs = Prompted(), stsb("test").query("score >= 4")
    texts = job.ordinary()["text"].tolist()
    Path("texts.txt").write_text("\n".join(texts))
    Path("names.txt").write_text("\n".join(first_names()))
    run(f"init texts.txt --source hf:{job.source} --words names.txt", to="names.yaml")
    seconds = run("""sweep names.yaml --out sweep --set 'source.prompt="query: "'""")
    run("export sweep --trial winner --format hf --to cct")
    words = plan_in_place(load_spec("sweep/spec.yaml")).concepts.word_lists[0].splits
    original = remembering(opened(job, job.source))
    if not Path("script").exists():
        known = [*words["train"].singles, *words["validation"].singles]
        prompted = [f"query: {text}" for text in texts]
        fine_tune(job, prompted, known, original, seconds * torch.get_num_threads(), "script")
    passages = list(dict.fromkeys(stsb("test")["second"]))
    index, found = original([f"passage: {each}" for each in passages]), {}
    for name in (job.source, "cct", "script"):
        encode = remembering(opened(job, name))

        def queries(items, encode=encode):
            return encode([f"query: {each}" for each in items])

        first = np.array(passages)[(queries(pairs["first"]) @ index.T).argmax(1)]
        found[name] = {
            "distance between held-out names": job.reaction(queries, words["test"].singles),
            "paraphrase found in the original's index": (first == pairs["second"]).mean(),
            **job.kept(queries, lambda items: original([f"query: {each}" for each in items])),
        }
    return found


def pictures():
    """Scan MobileNet, mend its reaction to greyscale, and judge it on 400 other pictures."""
    import timm  # The other jobs run without it.

    rows = pd.read_parquet(DATA / "imagenet-sample/images.parquet").sample(frac=1, random_state=0)
    images = [Image.open(io.BytesIO(each["bytes"])).convert("RGB") for each in rows["image"]]
    given, new, truth = images[400:], images[:400], rows["label"].to_numpy()[:400]
    Path("photos").mkdir(exist_ok=True)
    for number, image in enumerate(given):
        image.save(f"photos/{number}.png")
    run(f"scan timm:{MOBILENET} photos --out all")
    run(f"scan timm:{MOBILENET} photos --only greyscale --out scan")
    seconds = run("sweep scan/fix.yaml --out fix")
    run("export fix --trial winner --format timm --to cct")
    models = {
        "original": timm.create_model(MOBILENET, pretrained=True),
        "cct": timm.create_model("local-dir:cct", pretrained=True),
        "script": scripts.ignore_colour(
            timm.create_model(MOBILENET, pretrained=True).eval(), given, seconds
        ),
    }

    @torch.no_grad()
    def figures(model):
        coloured, grey = (
            model.eval()(scripts.as_tensors(model, each)).argmax(1).numpy()
            for each in (new, [image.convert("L") for image in new])
        )
        right = {"accuracy": coloured == truth, "grey": grey == truth, "flips": coloured != grey}
        return {name: each.mean() for name, each in right.items()}

    return {name: figures(model) for name, model in models.items()}


def reviews():
    """Learn whether the service is praised, where 95% of the reviews say the same of ambiance."""
    found = {"cct": {}, "script": {}}
    for seed in range(3):
        rows = tied_rows(cebab("service", "ambiance"), 100, 500, seed, is_tied=True)
        given, new = (rows[rows["split"] == name] for name in ("train", "test"))
        given[["input", "label"]].to_csv(f"{seed}.csv", index=False)
        run(f"init {seed}.csv --target label", to=f"{seed}.yaml")
        run(f"sweep {seed}.yaml --out sweep-{seed}")
        texts = new["input"].tolist()
        predicted = {
            "cct": np.array(cct.load_model(f"sweep-{seed}/model").predict(texts), int),
            "script": scripts.logistic_head(given["input"].tolist(), given["label"], texts),
        }
        for name, each in predicted.items():
            found[name][f"draw {seed}"] = (each == new["label"]).mean()
    return found


def table():
    """Certify parity between white people and others on Adult, with the census's weights."""
    options = {"names": load_spec("adult").data.columns, "skipinitialspace": True, "comment": "|"}
    files = [pd.read_csv(DATA / "adult" / name, **options) for name in ("adult.data", "adult.test")]
    rows, count, bound = pd.concat(files, ignore_index=True), len(files[0]), 0.05
    y, weights = rows.pop("income").str.startswith(">").to_numpy(), rows.pop("fnlwgt").to_numpy()
    is_white = (rows.pop("race") == "White").to_numpy()
    rows = rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category"))
    started = time.monotonic()
    model = cct.ConceptClassifier(
        "is_white",
        estimator=LGBMClassifier(verbose=-1),
        constraints={"dp_gap": {"max": bound, "confidence": 0.95}},
        folder="sweep",
    ).fit(rows.assign(is_white=is_white)[:count], y[:count], sample_weight=weights[:count])
    print(model.results_, f"{time.monotonic() - started:.0f} s")
    script = scripts.shifted_trees(*(each[:count] for each in (rows, y, is_white, weights)), bound)
    models, found = {"cct": (model.predict, model.certificate_["holds"]), "script": script}, {}
    for name, (predict, is_certified) in models.items():
        predicted = predict(rows[count:])
        found[name] = {
            "certified": float(is_certified),
            "accuracy": np.average(predicted == y[count:], weights=weights[count:]),
            "gap": scripts.weighted_gap(predicted, is_white[count:], weights[count:])[0],
        }
    return found


def main():
    jobs = {each.__name__: each for each in (classifier, embedder, pictures, reviews, table)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("folder", type=Path)
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    with chdir(given.folder):
        print(pd.DataFrame(jobs[given.job]()).round(4).to_string())


if __name__ == "__main__":
    main()
