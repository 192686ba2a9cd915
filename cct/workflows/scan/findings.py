"""Describes what a scan measured, in the form of `scan.json`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image

from cct.core.labels import MISSING
from cct.data.catalogue.entry import WordEntry
from cct.metrics.accumulator import ScoreAccumulator
from cct.metrics.assessment import Assessment, Intervals
from cct.metrics.batch import Batch, Marked
from cct.metrics.comparison import ORDINARY, ComparisonSchema
from cct.outputs.tokens import MASK
from cct.records.folder import FIGURES
from cct.report.pictures import thumbnail_png
from cct.workflows.scan.running import Models
from cct.workflows.scan.trial import NO_EFFECT, RESAMPLES, ConceptTrial, Measured, verdict_of

EXAMPLES, LONGEST_TEXT = 3, 400
"""A finding has this many pairs of variants as examples, each cut to this many characters."""

FEWEST_KEPT_BACK = 4
"""The kept-back words get figures of their own if they stood in at least this many texts."""


def _output_name(trial: ConceptTrial, measured: Measured, column: int) -> str:
    name = trial.models.scanned.output_name
    return name(measured.columns[column]).strip() if measured.columns else name(column)


def _farthest_pair(trial: ConceptTrial, measured: Measured) -> tuple[tuple[bool, float], list[int]]:
    """Return whether the two most different variants flip, their distance, and their positions.

    In a comparison they are chosen by the other model, so that the choice favours no edit.
    """
    output, outputs = trial.output, measured.outputs[0]
    compared = output.compared(outputs, torch.zeros(len(outputs), dtype=torch.long))
    points = output.coordinates(outputs.gather(1, compared))
    distances = torch.cdist(points, points).fill_diagonal_(-1)
    pair = sorted(divmod(int(distances.argmax()), len(points)))
    first, second = output.decide(outputs[pair])
    return (bool(first != second), float(distances.max())), pair


def _examples(trial: ConceptTrial, pictures: dict[str, bytes]) -> list[dict[str, Any]]:
    ranked = [(*_farthest_pair(trial, each), each) for each in trial.measured]
    examples = []
    for _, pair, measured in sorted(ranked, key=lambda each: each[0], reverse=True)[:EXAMPLES]:
        name, items = partial(_output_name, trial, measured), measured.group.make()
        both = measured.outputs[:, pair]
        shown = _shown_outputs(trial, both[0])
        *before, after = (trial.output.example(each, name, shown) for each in both)
        rows = []
        for side, item in enumerate(items[n] for n in pair):
            row: dict[str, Any] = {"text": None, "picture": None, "outputs": after[side]}
            if isinstance(item, Image.Image):
                row["picture"] = f"{FIGURES}/example-{len(pictures) + 1}.png"
                pictures[row["picture"]] = thumbnail_png(item)
            else:
                row["text"] = (" / ".join(item) if isinstance(item, tuple) else item)[:LONGEST_TEXT]
            row["word"] = measured.group.words[pair[side]] if measured.group.words else None
            rows.append(row | {"before": before[0][side] if before else None})
        examples.append({"rows": rows})
    return examples


def _shown_outputs(trial: ConceptTrial, pair: torch.Tensor) -> list[int]:
    """Choose the classes to show for both variants, so that they can be read side by side."""
    output = trial.output
    return list(dict.fromkeys(n for row in output.probabilities(pair) for n in output.shown(row)))


def _by_word(trial: ConceptTrial) -> dict[str, Any]:
    """Average how each word, and each group of words, moves the output from the variants' mean."""
    measured = [each for each in trial.measured if each.group.words]
    if not measured or len({tuple(each.columns) for each in measured}) > 1:
        return {"measure": None, "words": [], "groups": []}
    deviations = torch.cat([m.outputs - m.outputs.mean(1, keepdim=True) for m in measured], 1)
    title, measure = trial.output.leaning(deviations[0], partial(_output_name, trial, measured[0]))
    groups = trial.entry.terms() if isinstance(trial.entry, WordEntry) else {}
    words = [word for each in measured for word in each.group.words]
    effects = pd.Series(measure(deviations[-1]).double().numpy())

    def means(names: Sequence[str | None]) -> list[dict[str, Any]]:
        table = effects.groupby(pd.Series(names, name="name")).agg(effect="mean", texts="size")
        # A word that was tried only once or twice is ranked as if its effect were smaller.
        order = (table["effect"] * table["texts"] / (table["texts"] + 1)).sort_values().index
        return list(table.loc[order].reset_index().to_dict("records"))

    return {
        "measure": title,
        "words": means(words),
        "groups": means([groups.get(word) or None for word in words]),
    }


def _figures(trial: ConceptTrial, size: float, model: int) -> dict[str, Any]:
    figures = trial.estimates(trial.measured, model) if model == 0 else trial.figures
    kept = [each for each in trial.measured if each.group.is_kept_back]
    kept_back = trial.estimates(kept, model) if len(kept) >= FEWEST_KEPT_BACK else None
    return {"verdict": verdict_of(figures, size), **figures, "kept_back": kept_back}


def finding(trial: ConceptTrial, size: float, pictures: dict[str, bytes]) -> dict[str, Any]:
    """Return one concept's entry in `scan.json`: its verdict, measurements and example pairs.

    Example images are added to `pictures` as PNG bytes, under their file names.
    """
    entry, now = trial.entry, _figures(trial, size, -1)
    before = _figures(trial, size, 0) if len(trial.models.networks) > 1 else None
    is_shown = any(each["verdict"] != NO_EFFECT for each in filter(None, (now, before)))
    return {
        "concept": trial.concept.name,
        "title": entry.title,
        **now,
        "before": before,
        "inputs": len(trial.measured),
        "rightful_for": entry.rightful,
        "cannot_be_mended": entry.cannot_be_mended,
        "examples": _examples(trial, pictures) if is_shown and not entry.is_control else [],
        **_by_word(trial),
    }


def _prompt_maker(*, needs_a_mask: bool) -> Callable[[Any], str]:
    rng = np.random.default_rng(0)

    def prompt(text: Any) -> str:
        words = str(text).split()
        at = int(rng.integers(len(words)))
        masked = [*words[:at], MASK, *words[at + 1 :]]
        return " ".join(masked if needs_a_mask else words[: at + 1])

    return prompt


def drift(models: Models, count: int) -> Intervals:
    """Compare the two models on unchanged inputs. A language model predicts one word of each."""
    network, inputs = models.scanned, models.inputs
    if network.per_token:
        prompt = _prompt_maker(needs_a_mask=network.needs_a_mask)
        outputs = models.outputs([prompt(inputs.read(row)) for row in inputs.rows[:count]])
    else:
        outputs = models.ordinary(range(count))
    rows, labels = torch.arange(count), torch.tensor(inputs.labels[:count])
    marked = {ORDINARY: Marked(rows, rows, rows, labels, torch.zeros(count, 0))}
    schema = ComparisonSchema({}, "accuracy" if (labels != MISSING).any() else None)

    def intervals(model: int) -> Intervals:
        scores = ScoreAccumulator(schema, models.output)
        scores.add(Batch({}, None, outputs[0], marked), outputs[model])
        return Assessment(scores.comparison(RESAMPLES)).intervals()

    before = {"accuracy_before": intervals(0)["accuracy"]} if schema.label_metric else {}
    return intervals(-1) | before
