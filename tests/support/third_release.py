"""The data and specs behind tests/fixtures/format_1/third_release, which cct 0.3 wrote."""

import shutil
from pathlib import Path

import numpy as np
import second_release
from format_1_data import APPROVED, ROW, table, vectors
from second_release import TEMPLATES, reviews

FIXTURES = Path(__file__).parents[1] / "fixtures/format_1/third_release"
COUNTRIES = [f"land{n}" for n in range(13)]


def scored_table():
    """With sample weights, and the log-odds of another model."""
    return table().assign(weight=1 + ROW % 3, odds=3 * APPROVED - 3 + ROW * 37 % 41 / 13)


def tied_vectors():
    """The last three features tell the class in 12 rows of 13, and the first in all rows."""
    looks_like = np.where(ROW % 13 == 0, 1 - APPROVED, APPROVED)
    return vectors() + np.outer(looks_like, [0, 0, 0, 3, 3, 3]).astype(np.float32)


def specs(folder):
    """Each stored sweep's spec, with its files written into `folder`."""
    reviews().to_csv(folder / "reviews.csv", index=False)
    scored_table().to_csv(folder / "scored.csv", index=False)
    np.savez(folder / "tied.npz", features=tied_vectors(), label=APPROVED)
    for name in ("classifier", "embedder"):
        sources = second_release.FIXTURES / "sources"
        shutil.copytree(sources / name, folder / name, dirs_exist_ok=True)
    texts = {"kind": "text", "path": str(folder / "reviews.csv"), "input": "text"}
    texts["rows"] = {"train": 40, "validation": 20, "test": 20}
    once = {"trials": 1, "reruns": 0, "baselines": "no_edit"}

    def in_place(source, concept, **space):
        return {
            "source": f"hf:{folder / source}",
            "data": texts,
            "concepts": {"country": {"role": "suppress", **concept}},
            "space": {"transfer": "in_place", **space},
            "methods": {"trained": {"steps": 30, "rank": 2, "learning_rate": 0.01}},
            "constraints": {
                "drift": {"max": 5},
                "variant_drift": {"max": 5},
                "meaning_kept": {"min": -5},
            },
            "search": {"trials": 2, "baseline_trials": 1},
        }

    return {
        "scaled": in_place(
            "classifier",
            {"words": COUNTRIES, "templates": TEMPLATES},
            method="trained",
            scale=[0.8],
        ),
        "embedder": in_place("embedder", {"words": COUNTRIES}, method=["merge", "variants"]),
        "certified": {
            "data": {
                "path": str(folder / "scored.csv"),
                "target": "approved",
                "weight": "weight",
                "scores": "odds",
            },
            "concepts": {"branch": {"role": "suppress", "max_leakage": 1}},
            "constraints": {"dp_gap": {"max": 0.4, "confidence": 0.95}},
            "space": {"weight_decay": [0.01]},
            "search": once,
        },
        "shortcut": {
            "data": {
                "kind": "features",
                "path": str(folder / "tied.npz"),
                "input": "features",
                "target": "label",
            },
            "discover": True,
            "space": {"method": "leace", "epochs": 10},
            "search": once,
        },
    }
