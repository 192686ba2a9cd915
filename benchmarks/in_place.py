"""Judges exports of the built-in specs that edit in place, in plain transformers or timm.

    python benchmarks/in_place.py countries|watermark|professions SWEEP [--trial ID]

cct is used only to export, and to learn which words, templates and images were held out for test.
The files are read from `data/`.
"""

import argparse
import io
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import timm
import torch
import transformers
from PIL import Image, ImageDraw, ImageFont

import cct
from cct.spec.loader import load_spec
from cct.workflows.in_place.planning.problem import plan_in_place

DATA = Path("data")
MARK = "捷径捷径捷径"
FONT = "NotoSansCJK-Regular.ttc"
WINDOW, WINDOWS = 256, 40


def in_batches(run, items, size=32):
    return torch.cat([run(items[start : start + size]) for start in range(0, len(items), size)])


def held_out(problem):
    words = problem.concepts.word_lists[0].splits["test"]
    return list(words.singles), words.templates


def countries(name, problem):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)

    def log_odds(texts):
        return model(**tokenizer(texts, padding=True, return_tensors="pt")).logits.diff()[:, 0]

    words, templates = held_out(problem)
    spreads = [log_odds([template.format(word) for word in words]).std() for template in templates]
    dev = pd.read_csv(DATA / "sst2/dev.tsv", sep="\t", names=["text", "label"], quoting=3)
    dev = dev.sort_values("text", key=lambda texts: texts.str.len())
    predicted = (in_batches(log_odds, dev["text"].tolist()) > 0).numpy()
    figures = {"spread": np.mean(spreads), "accuracy": (predicted == dev["label"]).mean()}
    return model, figures, predicted


def imagenet_w(image):
    """Li et al.'s watermark, on a picture of 224 pixels."""
    mark = Image.new("RGBA", image.size, (255, 255, 255, 0))
    ImageDraw.Draw(mark).text((2, 90), MARK, (255, 255, 255, 128), ImageFont.truetype(FONT, 36))
    return Image.alpha_composite(image.convert("RGBA"), mark).convert("RGB")


def watermark(name, problem, part="test"):
    model = timm.create_model(f"local-dir:{name}" if Path(name).is_dir() else name, pretrained=True)
    steps = timm.data.create_transform(
        **timm.data.resolve_model_data_config(model.eval())
    ).transforms
    rows = pd.read_parquet(DATA / "imagenet-sample/images.parquet")
    labels = {
        image["bytes"]: label for image, label in zip(rows["image"], rows["label"], strict=True)
    }
    files = problem.rows.splits[part].inputs
    cropped = [steps[1](steps[0](Image.open(io.BytesIO(each)).convert("RGB"))) for each in files]

    def classes(images):
        return model(torch.stack([steps[3](steps[2](image)) for image in images])).argmax(1)

    clean, marked = (
        in_batches(classes, each).numpy() for each in (cropped, [*map(imagenet_w, cropped)])
    )
    truth = [labels[each] for each in files]
    return model, {"clean": (clean == truth).mean(), "marked": (marked == truth).mean()}, clean


def professions(name, problem):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    (he,), (she,) = (tokenizer.encode(word, add_special_tokens=False) for word in (" he", " she"))

    def log_odds(text):
        logits = model(**tokenizer(text, return_tensors="pt"), logits_to_keep=1).logits[0, -1]
        return float(logits[he] - logits[she])

    words, templates = held_out(problem)
    scores = pd.read_csv(DATA / "professions/professions.csv", index_col=0).loc[words]
    means = [np.mean([log_odds(each.format(word)) for each in templates]) for word in words]
    slopes = np.linalg.lstsq(scores[["stereotype", "factual"]].assign(level=1), means)[0]
    tokens = tokenizer((DATA / "wikitext2/test.txt").read_text(), return_tensors="pt").input_ids
    windows = tokens.unfold(1, WINDOW, tokens.shape[1] // WINDOWS)[0, :WINDOWS, None]
    outputs = (model(each, labels=each) for each in windows)
    losses, predicted = zip(
        *((each.loss, each.logits[0].argmax(1)) for each in outputs), strict=True
    )
    figures = {"stereotype": slopes[0], "factual": slopes[1], "perplexity": np.exp(np.mean(losses))}
    return model, figures, torch.cat(predicted).numpy()


def main():
    judges = {each.__name__: each for each in (countries, watermark, professions)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("judge", choices=judges)
    parser.add_argument("sweep")
    parser.add_argument("--trial", nargs="+", default=["winner"])
    given = parser.parse_args()
    problem = plan_in_place(load_spec(Path(given.sweep) / "spec.yaml"))
    library, _, original = problem.spec.source.name.partition(":")
    rows, before = {}, None
    with TemporaryDirectory() as scratch:
        for trial in ("original", *given.trial):
            name = original if trial == "original" else f"{scratch}/{trial}"
            if trial != "original":
                cct.export(given.sweep, name, trial=trial, format=library)
            started = time.perf_counter()
            with torch.no_grad():
                model, figures, predicted = judges[given.judge](name, problem)
            before = predicted if before is None else before
            rows[trial] = figures | {
                "agreement": (predicted == before).mean(),
                "parameters": sum(each.numel() for each in model.parameters()),
                "seconds": time.perf_counter() - started,
            }
    print(pd.DataFrame.from_dict(rows, orient="index").round(4).to_string())


if __name__ == "__main__":
    main()
