"""Sweeps without group labels, on rows of which 95% share a shortcut, beside four scripts.

    python benchmarks/shortcuts.py FOLDER [JOB]... [--seeds 0 1 2] [--only tied|untied]

The jobs are pacs, faces, sst2, digits and cebab. Each sweep runs the spec that `cct init` drafts.
The scripts train a logistic head on the features of the winner's layer, and each gets the best of
four penalties on the test rows. Test has every group equally often. Set CCT_CACHE to save time.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import yaml
from shortcut_jobs import STYLE_OF, drawn
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale
from sklearn.utils.class_weight import compute_sample_weight

from cct.core.console import quiet
from cct.executors.local import LocalExecutor
from cct.nn.context import Context
from cct.run.sweep import run_sweep
from cct.spec.loader import load_matrix, load_spec
from cct.storage.store import Store
from cct.survey.sketch import Sketch
from cct.survey.xrm import cross_risk_twins
from cct.workflows.new_head import plan
from cct.workflows.new_head.planning.draft import draft_spec
from cct.workflows.new_head.planning.inputs import source_key, store_inputs
from cct.workflows.new_head.planning.problem import plan_problem
from cct.workflows.new_head.workflow import NewHead

PENALTIES = (0.001, 0.01, 0.1, 1)
COLUMNS = {"pacs": "image", "digits": "image", "faces": "features"}


def swept(job, rows, folder, seed):
    """Return the summary, and the seconds of the whole sweep and of its discovery."""
    path, survey, seconds = folder / "rows.parquet", plan.survey, {}
    labels = np.array(list(STYLE_OF))[rows["label"]] if job == "pacs" else rows["label"].to_numpy()
    table = {COLUMNS.get(job, "text"): rows["input"].tolist(), "label": labels}
    pd.DataFrame(table | {"split": rows["split"].tolist()}).to_parquet(path)
    spec = yaml.safe_load(draft_spec(path, "label", [], {}, "robustness"))

    def timed_survey(*arguments):
        started = time.process_time()
        found = survey(*arguments)
        seconds["discovery"] = time.process_time() - started
        return found

    plan.survey, started = timed_survey, time.process_time()
    matrix = load_matrix(spec, {"data.seed": seed, "search.seed": seed})
    summary = run_sweep(matrix, NewHead(), str(folder / "sweep"), LocalExecutor()).summary
    plan.survey = survey
    return summary, seconds | {"seconds": time.process_time() - started}


def features(folder, layer):
    """Return the features of all rows at a layer, in the file's order."""
    problem, store = plan_problem(load_spec(folder / "spec.yaml")), Store(folder / "store")
    inputs = store_inputs(problem, source_key(problem), store, Context())
    stored = vars(inputs.task.splits) | {"test": inputs.test}
    splits = problem.dataset.splits
    rows = torch.cat([store.get(stored[name].features).tensors[layer] for name in splits])
    places = np.concatenate([each.places.get_level_values(1) for each in splits.values()])
    return rows.flatten(1).float()[np.argsort(places)]


def scripts(vectors, rows):
    train, label = (rows["split"] == "train").to_numpy(), rows["label"].to_numpy()
    standard, own = scale(vectors.double().numpy()), label[train]

    def accuracy(groups):
        weights = compute_sample_weight("balanced", own * 100 + groups)
        heads = (LogisticRegression(C=1 / (each * len(own)), max_iter=300) for each in PENALTIES)
        fitted = (head.fit(standard[train], own, weights) for head in heads)
        return max(head.score(standard[~train], label[~train]) for head in fitted)

    with Context().seeded():
        reduced = Sketch.fit(vectors[train])(vectors[train])
    twins = cross_risk_twins(reduced, own, np.arange(len(own)), label.max() + 1, 0)
    clusters = np.zeros(len(own), int)
    for each in np.unique(own):
        clusters[own == each] = KMeans(2, random_state=0).fit_predict(standard[train][own == each])
    return {
        "plain": accuracy(0),
        "xrm": accuracy(twins.held_out.argmax(1) != own),
        "clusters": accuracy(clusters),
        "true_groups": accuracy(rows["group"].to_numpy()[train]),
    }


def result(job, seed, is_tied, folder):
    folder.mkdir(parents=True, exist_ok=True)
    rows = drawn(job, seed, is_tied)
    summary, seconds = swept(job, rows, folder, seed)
    winner, shortcut = summary["winner"], summary["shortcut"] or {"concept": "found_1", "parts": []}
    name = shortcut["concept"]
    return {
        "cct": winner["test"]["accuracy"]["mean"],
        "no_edit": summary["baselines"]["no_edit"]["test"]["accuracy"]["mean"],
        **scripts(features(folder / "sweep", winner["params"]["layer"]), rows),
        "names_one": bool(name or any(each["tells"] for each in shortcut["parts"])),
        **seconds,
        "description": name and summary["concepts"][name]["description"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("jobs", nargs="*", default=["pacs", "faces", "sst2", "digits", "cebab"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--only", choices=("tied", "untied"))
    given, found = parser.parse_args(), []
    torch.set_num_threads(1)
    for job in given.jobs:
        for rows in [given.only] if given.only else ("tied", "untied"):
            for seed in given.seeds:
                folder = given.folder / f"{job}-{rows}-{seed}"
                if not (folder / "result.json").exists():
                    with quiet():
                        figures = result(job, seed, rows == "tied", folder)
                    (folder / "result.json").write_text(json.dumps(figures))
                found.append(
                    {"job": job, "rows": rows} | json.loads((folder / "result.json").read_text())
                )
                print(seed, found[-1], flush=True)
    table = pd.DataFrame(found).drop(columns="description").groupby(["job", "rows"]).mean()
    gain = table["true_groups"] - table["plain"]
    table["recovered"] = ((table["cct"] - table["plain"]) / gain).where(gain > 0.02)
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
