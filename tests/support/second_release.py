"""The data and specs behind tests/fixtures/format_1/second_release, which cct 0.2 wrote.

They hold on purpose what later releases read by other rules: long texts, words in another letter
case, pairs listed both ways, the category "NA", e-mail addresses and numbers far from zero.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from format_1_data import ROW, table, vectors
from tiny_models import BAD, FILLERS, GOOD

FIXTURES = Path(__file__).parents[1] / "fixtures/format_1/second_release"
PAIRS = [[f"Land{n}", f"Job{n}"] for n in range(12)]
WORDS = [*PAIRS, *(pair[::-1] for pair in PAIRS[:3]), ["he", "Job0"]]
TEMPLATES = ["the film was {}", "a story in {}", "{} said that"]
TEXTS = ["the film was good", "set in land3", "a dull story"]
MASKED_TEXTS = [f"{text} [MASK]" for text in TEXTS]
LONG_TEXT = "the film was good " * 40 + "and bad and dull"


def reviews():
    """Every seventh review is longer than 128 tokens."""
    texts = [
        " ".join(
            [
                "The",
                *(FILLERS[row * step % 12] for step in range(1, 140 if row % 7 == 0 else 5)),
                (GOOD if row % 2 else BAD)[row % 3],
                f"land{row % 13}",
            ]
        )
        for row in ROW
    ]
    return pd.DataFrame({"text": texts, "mood": np.where(ROW % 2, "POSITIVE", "NEGATIVE")})


def customers():
    return table().assign(
        region=np.array(["NA", "EU", "eu", "APAC"])[ROW // 3 % 4],
        email=[f"user{row % 50}@example.org" for row in ROW],
        opened=pd.Timestamp("2020-01-01") + pd.to_timedelta(ROW * 5 % 300, "D"),
    )


def far_vectors():
    return vectors().astype(np.float64) + np.array([0, 0, 0, 0, 0, 1e6])


def specs(folder):
    """Each stored sweep's spec, with its files written into `folder`."""
    reviews().to_csv(folder / "reviews.csv", index=False)
    for name in ("classifier", "embedder"):
        shutil.copytree(FIXTURES / "sources" / name, folder / name, dirs_exist_ok=True)
    texts = {"kind": "text", "path": str(folder / "reviews.csv"), "input": "text", "target": "mood"}
    words = {"country": {"role": "suppress", "words": WORDS, "templates": TEMPLATES}}
    once = {"trials": 1, "reruns": 0, "baselines": "no_edit"}
    frame = {
        "data": {"path": customers(), "target": "approved"},
        "concepts": {"branch": {"role": "suppress", "max_leakage": 1}},
        "constraints": {"dp_gap": {"max": 0.3}},
        "space": {"head": "trees", "trees": 5, "leaves": [3, 4], "method": "adjust"},
        "search": once,
    }
    return {
        "in_place": {
            "source": f"hf:{folder / 'classifier'}",
            "data": texts | {"rows": {"train": 40, "validation": 20, "test": 20}},
            "concepts": words,
            "space": {"transfer": "in_place", "method": "trained"},
            "methods": {"trained": {"steps": 30, "rank": 2, "learning_rate": 0.01}},
            "constraints": {"drift": {"max": 5}, "variant_drift": {"max": 5}},
            "search": {"trials": 2, "baseline_trials": 1, "early_stopping": "asha"},
        },
        "embedder": {
            "source": f"hf:{folder / 'embedder'}",
            "data": texts,
            "concepts": words,
            "space": {"method": "leace", "layer": "sentence_embedding", "hidden": 0, "epochs": 3},
            "search": once,
        },
        "frame": frame,
        "frame_pandas_2": frame,
    }
