"""Looking for a shortcut that training and validation share, and that nobody labelled."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from cct.core.labels import MISSING, Codes, Labels
from cct.core.parameters import INPUT_LAYER
from cct.data.dataset import Dataset
from cct.data.modalities.modality import take
from cct.nn.context import Context
from cct.sources.source import Source
from cct.survey.parts import Part, image_parts, text_parts
from cct.survey.screen import Sample
from cct.survey.sketch import Discriminant, Matrix, Sketch, sampled
from cct.survey.ties import Tie, held_out_scores, judged, ties_in_features

TESTED_ROWS = {"images": 400, "text": 3000}
"""A part of the input is tested on this many rows. An image must be opened and run again."""

ROWS_AT_ONCE = 32
"""This many inputs are opened together, which bounds the memory that large images take."""

OBSTACLES = {
    "wrong_labels": "A few rows look just like another class, and nothing else tells them from it, "
    "so they are more likely mislabelled than free of a shortcut.",
    "hard_rows": "The rows that a simple model gets wrong lie near the boundary between classes, "
    "so they are hard rows, and more weight on them would do harm.",
    "unbroken": "A simple model gets nearly every row right. If it does so by a shortcut, too few "
    "rows break that to learn from.",
    "weak": "No simple rule tells the class in nearly all rows.",
}
"""The report's explanation for each test that a candidate shortcut can fail.

If all candidates fail, the first explanation here that applies to any of them is shown.
"""

LayerReader = Callable[[str, str], Matrix]
"""Returns a split's rows at a layer, reduced to their leading principal components."""


class Pool:
    """The rows of all splits in one order, and a sample of the labelled ones outside test."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, splits = dataset, dataset.splits
        sizes = [len(split.labels) for split in splits.values()]
        self._starts = dict(zip(splits, np.cumsum([0, *sizes]).tolist(), strict=False))
        self.count = sum(sizes)
        known = {n: split.labels for n, split in splits.items() if n != "test"}
        labels = Labels.joined(list(known.values()))
        rows = np.concatenate([self._starts[n] + np.arange(len(each)) for n, each in known.items()])
        labelled = np.flatnonzero(labels.target != MISSING)
        chosen = labelled[sampled(len(labelled))]
        self.rows, self.labels = rows[chosen], labels.take(chosen)

    def by_split(self, codes: Codes) -> dict[str, Codes]:
        pieces = np.split(codes, list(self._starts.values())[1:])
        return dict(zip(self._starts, pieces, strict=True))

    def layer(self, name: str, read: LayerReader) -> Matrix:
        return np.concatenate([read(split, name) for split in self._starts])

    def place(self, row: int) -> tuple[str, int]:
        """Return a row's split, and its position there."""
        split = [name for name, start in self._starts.items() if start <= row][-1]
        return split, row - self._starts[split]

    def inputs(self, rows: Codes) -> list[Any]:
        """Return each row's raw input, as a batch of one."""
        places = map(self.place, rows.tolist())
        return [take(self.dataset.splits[split].inputs, slice(n, n + 1)) for split, n in places]


def _parts(dataset: Dataset, source: Source, layers: list[str]) -> dict[str, Part]:
    modality = dataset.codebook.modality.name
    if modality == "text":
        return text_parts(are_pairs=dataset.codebook.layout.pair is not None)
    first = next((name for name in layers if name != INPUT_LAYER), INPUT_LAYER)

    @torch.no_grad()
    def early_features(images: Any) -> Matrix:
        return source(images, [first])[first].flatten(1).double().cpu().numpy()

    return image_parts(early_features) if modality == "images" else {}


def _features(parts: dict[str, Part], pool: Pool, rows: Codes, source: Source) -> dict[str, Matrix]:
    """Compute the parts' features, reduced to their leading principal components."""
    found: dict[str, list[Matrix]] = {name: [] for name in parts}
    for chunk in np.split(rows, range(ROWS_AT_ONCE, len(rows), ROWS_AT_ONCE)):
        items = [source.encoder.read(each)[0] for each in pool.inputs(chunk)]
        for name, part in parts.items():
            found[name].append(part.features(items))
    joined = {name: torch.from_numpy(np.concatenate(each)).float() for name, each in found.items()}
    with Context().seeded():
        return {name: Sketch.fit(each)(each) for name, each in joined.items()}


def _tested(parts: dict[str, Part], pool: Pool, source: Source) -> list[dict[str, Any]]:
    """Measure how well the class follows from each part alone, the most telling part first."""
    if not parts:
        return []
    count = TESTED_ROWS[pool.dataset.codebook.modality.name]
    chosen = np.sort(np.random.default_rng(0).permutation(len(pool.rows))[:count])
    labels, classes, tested = pool.labels.take(chosen), len(pool.dataset.schema.classes), []
    present = np.unique(labels.target)
    chance = 1 / max(2, len(present))
    for name, rows in _features(parts, pool, pool.rows[chosen], source).items():
        guesses = held_out_scores(rows, labels.target, labels.units, classes).argmax(1)
        is_right = guesses == labels.target
        accuracy = float(np.mean([is_right[labels.target == each].mean() for each in present]))
        tested.append(
            {
                "part": name,
                "title": parts[name].title,
                "accuracy": accuracy,
                "chance": chance,
                "tells": (accuracy - chance) / (1 - chance) >= parts[name].least,
            }
        )
    return sorted(tested, key=lambda each: (not each["tells"], -each["accuracy"]))


def _ties_in_parts(features: dict[str, Matrix], pool: Pool, sample: Sample) -> Iterator[Tie]:
    labels, classes = sample.labels, len(pool.dataset.schema.classes)
    for name, every in features.items():
        rows = every[pool.rows]
        scores = held_out_scores(rows, labels.target, labels.units, classes)
        yield judged(
            name, INPUT_LAYER, Discriminant.fit(rows, labels.target, classes), scores, sample
        )


def shared_shortcut(
    pool: Pool, source: Source, layers: list[str], read: LayerReader, seed: int
) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """Return what was tested, and the shortcut if one was shown, with every row's value of it.

    A row's value is the class that it looks like. No test label is read.
    """
    dataset = pool.dataset
    sample = Sample({name: pool.layer(name, read)[pool.rows] for name in layers}, pool.labels)
    parts = _parts(dataset, source, layers)
    tested = _tested(parts, pool, source)
    ties = list(ties_in_features(sample, len(dataset.schema.classes), seed))
    # Opening every image again is slow, so it is done only if the features showed nothing.
    is_needed = dataset.codebook.modality.name == "text" or all(each.obstacle for each in ties)
    telling = {each["part"]: parts[each["part"]] for each in tested if each["tells"] and is_needed}
    features = _features(telling, pool, np.arange(pool.count), source) if telling else {}
    ties += _ties_in_parts(features, pool, sample)
    # Every candidate misclassifies the rows that break the shortcut, so fewest errors is best.
    best = min((each for each in ties if not each.obstacle), key=lambda t: t.breaking, default=None)
    if best is None:
        obstacle = next(name for name in OBSTACLES if any(t.obstacle == name for t in ties))
        return {"parts": tested, "why_none": OBSTACLES[obstacle]}, None
    codes = best.rule(
        features[best.kind] if best.kind in features else pool.layer(best.layer, read)
    )
    codes[pool.rows] = best.looks_like
    evidence = {name: getattr(best, name) for name in ("kind", "layer", "breaking", "depth")}
    by_split = {split: each.tolist() for split, each in pool.by_split(codes).items()}
    return {"parts": tested, "why_none": None}, evidence | {"codes": by_split}
