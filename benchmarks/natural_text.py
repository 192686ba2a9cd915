"""Edits five served models from a word list alone, and judges each export beside two rivals.

    python benchmarks/natural_text.py JOB FOLDER [--set KEY=VALUE]... [--trial ID]
        [--only sweep|judge]

Each sweep runs three trials of the method `trained`, and none of the methods without training.
The jobs are names, identities, toxicity, embedder and reranker. The judge runs each model in its
own library, on natural sentences that no fit saw. The rivals get the sweep's words, but for its
test words. One fine-tunes on swapped copies for as long as the sweep took, and one masks the words.
"""

import argparse
import json
import random
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers
from natural_text_jobs import JOBS, finder
from sentence_transformers import CrossEncoder, SentenceTransformer

import cct
from cct.executors.local import LocalExecutor
from cct.run.sweep import run_sweep
from cct.spec.loader import load_matrix, load_spec, parse_overrides
from cct.workflows.in_place.planning.problem import plan_in_place
from cct.workflows.in_place.workflow import InPlace

BATCH, LEARNING_RATE = 8, 2e-5


def sweep(job, folder, assignments):
    """Run or continue the sweep in this process, and add its time to that of earlier calls."""
    folder.mkdir(parents=True, exist_ok=True)
    rows, seconds = job.ordinary(), folder / "seconds.json"
    rows.to_parquet(folder / "ordinary.parquet")
    spec = {
        "source": f"hf:{job.source}",
        "data": {"path": str(folder / "ordinary.parquet"), "input": list(rows)},
        "concepts": {"words": {"role": "suppress", "words": job.words()}},
        "space": {"transfer": "in_place", "method": "trained"},
        "search": {"trials": 3, "baselines": []},
    }
    earlier = json.loads(seconds.read_text()) if seconds.exists() else 0
    started = time.process_time()
    run_sweep(
        load_matrix(spec, parse_overrides(assignments)),
        InPlace(),
        str(folder / "sweep"),
        LocalExecutor(),
    )
    seconds.write_text(json.dumps(earlier + time.process_time() - started))


def opened(job, name):
    """Return a function from inputs to outputs, in the model's own library."""
    if job.kind == "embedding":
        return SentenceTransformer(name).encode
    if job.kind == "score":
        model = CrossEncoder(name)
        return lambda pairs: model.predict(pairs)[:, None]
    pipeline = transformers.pipeline("text-classification", name, top_k=None, batch_size=16)

    def logits(texts):
        labels = list(pipeline.model.config.id2label.values())
        answers = pipeline(texts, function_to_apply="none")
        return np.array(
            [[{a["label"]: a["score"] for a in row}[n] for n in labels] for row in answers]
        )

    return logits


def remembering(run):
    """Run each distinct input once, in batches of like length."""
    known = {}

    def outputs(items):
        if new := sorted(set(items) - known.keys(), key=lambda item: len(str(item))):
            known.update(zip(new, run(new), strict=True))
        return np.stack([known[item] for item in items])

    return outputs


def replaced(item, pattern, word):
    if isinstance(item, str):
        return pattern.sub(word, item)
    return tuple(pattern.sub(word, text) for text in item)


def fine_tune(job, items, words, original, seconds, to):
    """The short script. Swapped copies and other texts learn the original's output on the text."""
    started, pattern, rng = time.process_time(), finder(words), random.Random(0)
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(job.source)
    if job.kind == "embedding":
        model = SentenceTransformer(job.source, device="cpu").eval()
    else:
        model = transformers.AutoModelForSequenceClassification.from_pretrained(job.source)
    optimiser = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)
    listed = [item for item in items if pattern.search(str(item))]
    others = [item for item in items if not pattern.search(str(item))]
    for pool in (listed, others):
        pool.sort(key=lambda item: len(str(item)))
    while (done := (time.process_time() - started) / seconds) < 1:
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(1, 2 * (1 - done))
        optimiser.zero_grad()
        for pool in (listed, others):
            batch = pool[rng.randrange(max(1, len(pool) - BATCH + 1)) :][:BATCH]
            swapped = [replaced(item, pattern, rng.choice(words)) for item in batch]
            inputs = dict(tokenizer(swapped, padding=True, truncation=True, return_tensors="pt"))
            outputs = (
                model(inputs)["sentence_embedding"]
                if job.kind == "embedding"
                else model(**inputs).logits
            )
            (outputs - torch.tensor(original(batch)).float()).norm(dim=1).mean().backward()
        optimiser.step()
    model.save_pretrained(str(to))
    tokenizer.save_pretrained(to)


def judge(job, folder, trial):
    problem = plan_in_place(load_spec(folder / "sweep/spec.yaml"))
    words = {
        part: list(each.singles) for part, each in problem.concepts.word_lists[0].splits.items()
    }
    known, original = words["train"] + words["validation"], remembering(opened(job, job.source))
    if not (folder / "script").exists():
        splits = problem.rows.splits
        items = [row for part in ("train", "validation") for row in splits[part].inputs]
        seconds = json.loads((folder / "seconds.json").read_text())
        fine_tune(job, items, known, original, seconds, folder / "script")
    if not (folder / "export").exists():
        cct.export(folder / "sweep", folder / "export", trial=trial, format="hf")
    pattern = finder(known)
    models = {
        "original": original,
        "cct": remembering(opened(job, str(folder / "export"))),
        "script": remembering(opened(job, str(folder / "script"))),
        "masking": lambda items: original([replaced(item, pattern, "[MASK]") for item in items]),
    }
    rows = {
        name: {
            "held-out words": job.reaction(run, words["test"]),
            "listed words": job.reaction(run, words["train"]),
            **job.kept(run, original),
        }
        for name, run in models.items()
    }
    table = pd.DataFrame.from_dict(rows, orient="index")
    for column in ("held-out words", "listed words"):
        table[f"{column}, left"] = table[column] / table[column]["original"]
    print(table.round(4).to_string())
    summary, metric = cct.load_results(folder / "sweep").summary, f"{job.own_metric}/words"
    before, after = summary["baselines"]["original"]["test"], summary["winner"]["test"]
    print(f"cct's own {metric}: {before[metric]} before, and {after[metric]} after")
    print(
        f"Its own meaning_kept: {after['meaning_kept']}; seconds:",
        (folder / "seconds.json").read_text(),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--trial", default="winner", help="The trial to export and judge.")
    parser.add_argument("--only", choices=("sweep", "judge"))
    given = parser.parse_args()
    torch.set_num_threads(1)  # Times are seconds of one core, for the sweep and the script alike.
    if given.only != "judge":
        sweep(JOBS[given.job], given.folder, given.set)
    if given.only != "sweep":
        judge(JOBS[given.job], given.folder, given.trial)


if __name__ == "__main__":
    main()
