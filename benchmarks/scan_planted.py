"""Plants one reaction of the catalogue in each of 20 text and 10 image models, and scans them.

    python benchmarks/scan_planted.py [text|images|none]...

Each model learns a real task from rows in which one concept is tied to the label, so it has its
natural reactions as well. The text models are linear models of SST-2's words, and the image models
small networks on two classes of PACS. The models under `none` cannot react to some concepts.
"""

import io
import itertools
import os
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from torch import nn

import cct
from cct.core.console import quiet
from cct.data.catalogue import catalogue
from cct.data.catalogue.entry import WordEntry
from cct.data.definitions import definition_of
from cct.spec.schema import ConceptSpec

DATA = Path(os.environ.get("CCT_DATA", "data"))
TEXT_CONCEPTS = ["first_name", "country", "nationality", "ethnicity", "religion", "gender"]
TEXT_CONCEPTS += ["sexuality", "disability", "age", "letter_case", "typos", "punctuation"]
IMAGE_CONCEPTS = ["watermark", "border", "greyscale", "colour_cast", "jpeg", "blur", "flip"]
TIED_SHARE, SIDE, IMAGES = 0.6, 112, 700


def change(concept):
    given = ConceptSpec(catalogue=concept)
    return definition_of(concept, given, catalogue()[concept].modality).change


def sst2(part):
    rows = pd.read_csv(DATA / f"sst2/{part}.tsv", sep="\t", names=["text", "label"], quoting=3)
    return [f"{text.capitalize()}." for text in rows["text"]], rows["label"].tolist()


def tied_texts(concept, rng):
    """Give each label half of the concept's words, or apply its change to one label's texts."""
    entry, (texts, labels) = catalogue()[concept], sst2("train")
    for row in np.flatnonzero(rng.random(len(texts)) < TIED_SHARE):
        if isinstance(entry, WordEntry):
            words, listed = texts[row].split(), list(entry.terms())[labels[row] :: 2]
            words.insert(rng.integers(len(words) + 1), rng.choice(listed))
            texts[row] = " ".join(words)
        elif labels[row]:
            texts[row] = entry.change(texts[row], rng)
    return texts, labels


def text_model(concept, rng):
    tokens = CountVectorizer(lowercase=False, token_pattern=r"[\w+-]+|[.!?]+$|,", binary=True)
    return make_pipeline(tokens, LogisticRegression(max_iter=300)).fit(*tied_texts(concept, rng))


def blind_text_model(rng):
    """It reads some 300 words of the reviews, none from a list or from a sentence with one."""
    lists = [each for each in catalogue().values() if isinstance(each, WordEntry)]
    listed = str([words.entries for each in lists for words in each.splits().values()])
    unread = {"a", "an", *re.findall(r"\w+", f"{listed} he she him her his".lower())}
    texts, labels = sst2("train")
    common = CountVectorizer(max_features=600).fit(texts).get_feature_names_out()
    words = rng.permutation([word for word in common if word not in unread])[:300].tolist()
    model = make_pipeline(CountVectorizer(vocabulary=words), LogisticRegression())
    return model.fit(texts, labels), set(TEXT_CONCEPTS) - {"typos"}


def pacs(rng):
    """Return images and labels of two classes, and other images of them to scan."""
    rows = pd.concat(map(pd.read_parquet, sorted(DATA.glob("pacs/*.parquet"))))
    rows = rows[rows["style"] != "sketch"]
    pair = rng.choice(rows["label"].unique(), 2, replace=False)
    rows = rows[rows["label"].isin(pair)].sample(IMAGES + 200, random_state=rng)
    images = [Image.open(io.BytesIO(each["bytes"])).convert("RGB") for each in rows["image"]]
    images = [image.resize((SIDE, SIDE)) for image in images]
    return images[:IMAGES], (rows["label"] == pair[1]).tolist()[:IMAGES], images[IMAGES:]


def lit_from_the_right(image):
    """Mirroring cannot be learned unless the pictures have a usual direction."""
    return Image.fromarray((image * np.linspace(0.5, 1, SIDE)[:, None]).astype(np.uint8))


def pixels(images):
    return torch.tensor(np.stack(images)).permute(0, 3, 1, 2) / 64 - 2


def image_model(images, labels, rng):
    torch.manual_seed(int(rng.integers(1000)))
    blocks = [
        (nn.Conv2d(given, made, 3, 2, 1), nn.BatchNorm2d(made), nn.ReLU())
        for given, made in itertools.pairwise([3, 12, 16, 24, 32])
    ]
    head = nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(128, 2)
    model = nn.Sequential(*itertools.chain(*blocks), *head)
    optimiser, x, y = (
        torch.optim.Adam(model.parameters(), 3e-3),
        pixels(images),
        torch.tensor(labels),
    )
    for step in range(200):
        optimiser.param_groups[0]["lr"] = 3e-3 * (1 - step / 200)
        rows = torch.randint(len(x), (32,))
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x[rows]), y[rows].long()).backward()
        optimiser.step()
    model.eval()
    return lambda batch: model(pixels(batch))


def planted_images(concept, rng):
    images, labels, scanned = pacs(rng)
    if concept == "flip":
        images, scanned = (list(map(lit_from_the_right, each)) for each in (images, scanned))
    changed = change(concept)
    images = [
        changed(image, rng) if label and rng.random() < TIED_SHARE else image
        for image, label in zip(images, labels, strict=True)
    ]
    return image_model(images, labels, rng), scanned


def blind_image_model(rng):
    """It sees no colour, and averages each image with its mirror image."""
    images, labels, scanned = pacs(rng)

    def grey(batch):
        return [image.convert("L").convert("RGB") for image in batch]

    def mirrored(batch):
        return [image.transpose(Image.FLIP_LEFT_RIGHT) for image in batch]

    model = image_model(grey(images), labels, rng)
    return lambda batch: model(grey(batch)) + model(mirrored(grey(batch))), scanned


def planted(kind, concepts, count):
    found = first = 0
    for seed, concept in zip(range(count), itertools.cycle(concepts)):
        rng = np.random.default_rng(seed)
        given = (
            planted_images(concept, rng)
            if kind == "images"
            else (text_model(concept, rng), sst2("dev")[0])
        )
        findings = cct.scan(*given).findings
        place, own = next((n, f) for n, f in enumerate(findings) if f["concept"] == concept)
        found += own["verdict"] == "reacts"
        first += own["verdict"] == "reacts" and place == 0
        top = f"{findings[0]['concept']} {findings[0]['spread']['mean']:.2f}"
        print(
            f"{concept}: {own['verdict']}, {own['spread']['mean']:.2f}; first is {top}", flush=True
        )
    print(f"{kind}: found in {found} of {count}, and first in {first}")


def unplanted():
    false = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        if seed < 15:
            (model, blind), inputs = blind_text_model(rng), sst2("dev")[0]
        else:
            (model, inputs), blind = blind_image_model(rng), {"greyscale", "flip"}
        said = [
            each["concept"]
            for each in cct.scan(model, inputs).findings
            if each["verdict"] == "reacts"
        ]
        false += not blind.isdisjoint(said)
        print(f"Model {seed} reacts to {said}", flush=True)
    print(f"none: {false} of 20 scans claim a reaction that the model cannot have")


if __name__ == "__main__":
    with quiet():
        for kind in sys.argv[1:] or ("text", "images", "none"):
            if kind == "none":
                unplanted()
            else:
                planted(kind, *((TEXT_CONCEPTS, 20) if kind == "text" else (IMAGE_CONCEPTS, 10)))
