"""How often a fairness bound holds on new rows, beside fairlearn's reduction of LightGBM.

    python benchmarks/bounds.py OUT.jsonl [adult|bank|crime]... [--rows 1000 8000 0] [--draws 100]

Each draw fits on some rows of a public table, and is judged on all the others. With 0 rows, it
fits on two thirds. The judges are a sample too, so a bound near the true gap can seem to fail.
Results are added to the file as they come, and a second run goes on from them.
"""

import argparse
import json
import os
import time
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from fairlearn.reductions import DemographicParity, ExponentiatedGradient
from lightgbm import LGBMClassifier

import cct
from cct.spec.loader import load_spec

DATA = Path(os.environ.get("CCT_DATA", "data"))
BOUND = 0.03
MODELS = ("default", "certified", "fairlearn")


def adult():
    options = {"names": load_spec("adult").data.columns, "skipinitialspace": True, "comment": "|"}
    files = (DATA / "adult" / name for name in ("adult.data", "adult.test"))
    rows = pd.concat((pd.read_csv(each, **options) for each in files), ignore_index=True)
    return rows.drop(columns=["fnlwgt", "income"]), rows["income"].str.startswith(">"), "sex"


def bank():
    rows = pd.read_csv(DATA / "bank" / "bank-full.csv", sep=";")
    rows["is_young_or_old"] = ~rows["age"].between(25, 60)
    return rows.drop(columns=["age", "y"]), rows["y"] == "yes", "is_young_or_old"


def crime():
    rows = pd.read_csv(DATA / "crime" / "communities.csv")
    target = rows.pop("ViolentCrimesPerPop")
    return rows.drop(columns=["state", "communityname", "fold"]), target, "Black"


def predictor(model, rows, y, concept, seed):
    """Fit a model, and return a function from rows to predictions."""
    fitted = rows.loc[y.index]
    if model == "fairlearn":
        inputs = rows.drop(columns=concept)
        texts = inputs.select_dtypes(exclude="number")
        encoded = inputs.assign(**texts.apply(lambda column: pd.factorize(column)[0]))
        places = encoded.columns.get_indexer(texts.columns).tolist()
        trees = LGBMClassifier(categorical_column=places, n_jobs=1, verbose=-1)
        reduction = ExponentiatedGradient(trees, DemographicParity())
        reduction.fit(encoded.loc[y.index].to_numpy(), y, sensitive_features=fitted[concept])
        return lambda new: reduction.predict(encoded.loc[new.index].to_numpy(), seed)
    bound = {"max": BOUND} | ({"confidence": 0.95} if model == "certified" else {})
    kind = cct.ConceptClassifier if y.dtype == bool else cct.ConceptRegressor
    return kind(concept, constraints={"dp_gap": bound}, random_state=seed).fit(fitted, y).predict


def one_draw(table, count, seed, model):
    rows, y, concept = table
    order = np.random.default_rng(seed).permutation(len(rows))
    fitted, left_out = np.split(order, [count or 2 * len(rows) // 3])
    started = time.process_time()
    try:
        predict = predictor(model, rows, y[fitted], concept, seed)
    except (cct.SweepError, cct.InputError):  # A rare group may be too small to score.
        return {"has_model": False}
    seconds, new = time.process_time() - started, rows.loc[left_out]
    predicted = pd.Series(predict(new), left_out).astype(float)
    gap, errors = np.ptp(predicted.groupby(new[concept]).mean()), predicted - y[left_out]
    score = (errors == 0).mean() if y.dtype == bool else np.sqrt((errors**2).mean())
    return {
        "has_model": True,
        "holds": gap <= BOUND,
        "gap": gap,
        "score": score,
        "seconds": seconds,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("tables", nargs="*", default=["adult", "bank", "crime"])
    parser.add_argument("--rows", nargs="+", type=int, default=[1000, 8000, 0])
    parser.add_argument("--models", nargs="+", default=MODELS, choices=MODELS)
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    given, keys = parser.parse_args(), ["table", "rows", "model", "seed"]
    warnings.simplefilter("ignore", UserWarning)
    tables = {name: {"adult": adult, "bank": bank, "crime": crime}[name]() for name in given.tables}
    given.out.touch()
    done = {tuple(json.loads(line)[key] for key in keys) for line in given.out.open()}
    seeds = range(given.first_seed, given.first_seed + given.draws)
    for seed, name, count, model in product(seeds, tables, given.rows, given.models):
        (rows, y, _), draw = tables[name], (name, count, model, seed)
        # fairlearn's parity is for classes.
        if draw not in done and count < len(rows) and (model != "fairlearn" or y.dtype == bool):
            found = dict(zip(keys, draw, strict=True)) | one_draw(tables[name], count, seed, model)
            with given.out.open("a") as out:
                out.write(pd.Series(found).to_json() + "\n")
    groups = pd.read_json(given.out, lines=True).groupby(keys[:-1])
    print(groups.mean().drop(columns="seed").assign(draws=groups.size()).round(4).to_string())


if __name__ == "__main__":
    main()
