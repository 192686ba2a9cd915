"""Describes groups of images by the phrases that a model of images and text, SigLIP, prefers."""

from collections.abc import Sequence
from contextlib import ExitStack

import pandas as pd
import torch
from PIL import Image

from cct.core.console import progress_bar
from cct.core.extras import require
from cct.core.labels import Value
from cct.data.modalities.text import words_of
from cct.sources.hugging_face import without_progress_bars
from cct.survey.naming.phrases import FAMILIES, PLAIN, Family
from cct.survey.sketch import Matrix

TEXT_TOKENS = 64
"""SigLIP was trained on texts that are padded to this length, and fails on others."""

BATCH_SIZE = 16
"""This many images are scored at once, which takes little memory."""


@torch.no_grad()
def phrase_scores(
    name: str, images: Sequence[Image.Image], phrases: Sequence[str], device: torch.device
) -> Matrix:
    """Return the cosine of each image with each phrase."""
    transformers = require("transformers")
    verbosity = transformers.logging.get_verbosity()
    with without_progress_bars(), ExitStack() as undo:
        # Loading SigLIP warns of token ids in a default config that it does not use.
        transformers.logging.set_verbosity_error()
        undo.callback(transformers.logging.set_verbosity, verbosity)
        model = transformers.AutoModel.from_pretrained(name, trust_remote_code=False).to(device)
        processor = transformers.AutoProcessor.from_pretrained(name, trust_remote_code=False)
    tokens = processor(
        text=list(phrases),
        padding="max_length",
        max_length=TEXT_TOKENS,
        truncation=True,
        return_tensors="pt",
    )
    texts, seen = model.get_text_features(**tokens.to(device)).pooler_output, []
    with progress_bar("Naming the shortcut", len(images)) as advance:
        for start in range(0, len(images), BATCH_SIZE):
            pixels = processor(images=list(images[start : start + BATCH_SIZE]), return_tensors="pt")
            seen.append(model.get_image_features(**pixels.to(device)).pooler_output)
            advance(len(seen[-1]))
    cosines = torch.cosine_similarity(torch.cat(seen)[:, None], texts[None], dim=2)
    return cosines.double().cpu().numpy()


def usable_families(own: Sequence[str], classes: Sequence[Value]) -> list[Family]:
    """Return the sets of captions to score images against, starting with the user's own.

    A built-in caption that mentions a class name is dropped, since it would describe the class.
    """
    named = {word for each in classes for word in words_of(str(each)) if len(word) > 2}
    users: Family = {text: f"look like “{text}”" for text in own}
    others = [
        {text: said for text, said in each.items() if not said or named.isdisjoint(words_of(text))}
        for each in FAMILIES
    ]
    return [users | {PLAIN: None}, *others] if own else others


def image_properties(
    name: str, images: Sequence[Image.Image], families: Sequence[Family], device: torch.device
) -> pd.DataFrame:
    """Mark, for each image, the phrase of each family that suits it best."""
    phrases = list(dict.fromkeys(text for family in families for text in family))
    scores = pd.DataFrame(phrase_scores(name, images, phrases, device), columns=phrases)
    properties = dict[str, pd.Series]()
    for family in families:
        best = scores[list(family)].idxmax(axis="columns")
        properties |= {said: best == text for text, said in family.items() if said}
    return pd.DataFrame(properties)
