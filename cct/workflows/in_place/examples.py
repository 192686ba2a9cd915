"""Picks test inputs for the report, with the model's answers before and after the edit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from cct.metrics.comparison import ComparedConcept
from cct.nn.groups import group_means
from cct.records.folder import FIGURES
from cct.report.pictures import thumbnail_png
from cct.sources.backbone import Tensors
from cct.sources.whole.hugging_face import HuggingFaceNetwork
from cct.sources.whole.network import Network
from cct.storage.store import Key
from cct.workflows.in_place.planning.rows import Draft, Row
from cct.workflows.in_place.trial.workspace import Workspace

SHOWN_GROUPS, CONTINUED_TOKENS, LONGEST_TEXT = 4, 10, 300
"""The examples are kept few and small, so that the HTML report can be read and mailed."""


def _extremes(
    space: Workspace, concept: ComparedConcept, batches: Sequence[Key], drafts: list[Draft]
) -> list[list[Row]]:
    """Pick a few pairs of inputs that differ only in the concept, to show in the report.

    They range from the pair whose outputs differ most in the original model to the median pair.
    """
    found = []
    for key, draft in zip(batches, drafts, strict=True):
        if concept.name not in space.marks(key):
            continue
        batch = space.batch(key)
        marked = batch.marked[concept.name]
        logits = batch.reference[marked.outputs].float()
        output = space.output
        logits = output.coordinates(
            logits.gather(1, concept.compared(output, logits, marked.groups))
        )
        if concept.width:  # Compare only words that differ in this concept and in no other.
            others = marked.values[:, concept.width :]
            is_usual = (others == others.median(0).values).all(1, keepdim=True)
            logits = torch.where(is_usual, logits, group_means(logits, marked.groups))
        distances = torch.cdist(logits, logits)
        for group in marked.groups.unique():
            (own,) = (marked.groups == group).nonzero().T
            farthest = divmod(int(distances[own][:, own].argmax()), len(own))
            rows = batch.rows_of(marked.outputs[own[sorted(farthest)]]).tolist()
            found.append((float(distances[own][:, own].max()), [draft[row] for row in rows]))
    found.sort(key=lambda each: -each[0])
    step = max(1, len(found) // (2 * (SHOWN_GROUPS - 1)))
    return [rows for _, rows in found[::step][:SHOWN_GROUPS]]


def outputs_with(network: Network, weights: Tensors, inputs: Tensors) -> Tensor:
    """Run the model on encoded inputs, with some of its weights replaced."""
    inputs = {name: each.to(network.device) for name, each in inputs.items()}
    named = {f"model.{name}": each for name, each in weights.items()}
    arguments = (inputs, network.readout(inputs))
    return torch.func.functional_call(network, named, arguments, tie_weights=False)


def _continuation(network: HuggingFaceNetwork, weights: Tensors, text: str) -> str:
    tokens = network.encode([text])["input_ids"]
    for _ in range(CONTINUED_TOKENS):
        inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
        following = outputs_with(network, weights, inputs)[0].argmax().cpu()
        tokens = torch.cat([tokens, following.reshape(1, 1)], 1)
    return str(network.preprocessor.decode(tokens[0, -CONTINUED_TOKENS:], skip_special_tokens=True))


def _answers(
    network: Network, weights: Tensors, concept: ComparedConcept, items: list[Any]
) -> list[dict[str, Any]]:
    outputs = outputs_with(network, weights, network.encode(items))
    figures = network.output.example(outputs, network.output_name, concept.contrast)
    answers: list[dict[str, Any]] = [{"outputs": each} for each in figures]
    per_token = network.per_token
    if isinstance(network, HuggingFaceNetwork) and per_token and per_token.continues_texts:
        for answer, item in zip(answers, items, strict=True):
            answer["continuation"] = _continuation(network, weights, item)
    return answers


@dataclass
class Examples:
    described: list[dict[str, Any]] = field(default_factory=list)
    pictures: dict[str, bytes] = field(default_factory=dict)
    """The encoded pictures, by their paths in the sweep's folder."""

    def _picture(self, image: Image.Image) -> str:
        name = f"{FIGURES}/example-{len(self.pictures) + 1}.png"
        self.pictures[name] = thumbnail_png(image)
        return name

    @torch.no_grad()
    def collect(
        self, space: Workspace, weights: Tensors, batches: Sequence[Key], drafts: list[Draft]
    ) -> None:
        for concept in space.task.schema.concepts.values():
            if concept.role == "keep" or not concept.definition.has_variants:
                continue
            for rows in _extremes(space, concept, batches, drafts):
                described, items = [], [row.make() for row in rows]
                answers = (_answers(space.network, w, concept, items) for w in ({}, weights))
                for item, before, after in zip(items, *answers, strict=True):
                    is_picture = isinstance(item, Image.Image)
                    text = " / ".join(item) if isinstance(item, tuple) else str(item)
                    described.append(
                        {
                            "text": None if is_picture else text[:LONGEST_TEXT],
                            "picture": self._picture(item) if is_picture else None,
                            "before": before,
                            "after": after,
                        }
                    )
                self.described.append({"concept": concept.name, "rows": described})
