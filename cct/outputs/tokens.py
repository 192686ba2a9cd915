"""The outputs of language models: the next token, or a masked one."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from cct.core.errors import InputError
from cct.outputs.classes import STEPS, Classes
from cct.outputs.output import Defaults

MASK = "[MASK]"
"""In a template, this stands for any model's mask token."""
ROWS = {"train": 240, "validation": 48, "test": 120}
"""Each text is scored at several tokens, so few texts give as many outputs as a classifier's."""
DRIFT = 0.02
"""A drift of this many nats a token raises perplexity by about 2%."""
SCORED_TOKENS = 12
"""Storing a whole vocabulary's logits is costly, so a text is scored at only this many tokens."""
MASKED_SHARE = 0.15
"""The share of tokens that BERT masks in training."""
WORDS_BEFORE_A_SWAP, WORDS_AFTER_A_SWAP = 24, 6
"""A swapped word moves the next token most if that comes soon, and a short prompt runs quickly."""

Tokens = dict[str, list[int]]


class TokenOutput(Classes):
    """The classes are the vocabulary, and each text is read at one of its tokens."""

    run_options: ClassVar[dict[str, Any]] = {}
    takes_a_target = False
    needs_a_mask = False
    """Whether a text has an answer only where it has `MASK`, as templates may."""
    continues_texts = False
    """Whether the answer follows the text's end, so that a long text loses its start instead."""

    def describes(self, config: Any) -> bool:
        return not config.is_encoder_decoder

    def defaults(self, modality: str, width: int) -> Defaults:
        return Defaults(rows=ROWS, drift=DRIFT, steps=STEPS)

    def label_metric(self, *, has_labels: bool) -> str | None:
        return "perplexity"

    def stored(self, outputs: Tensor) -> Tensor:
        return super().stored(outputs).half()

    def prompt(self, tokens: Tokens, is_added: list[int], tokenizer: Any) -> Tokens:
        """Adjust one text's tokens. `is_added` marks those that the tokenizer put in."""
        return tokens

    def answer_places(self, ids: Tensor, mask: Tensor, tokenizer: Any) -> Tensor:
        """Return the position of each row's answer, from a padded batch and its attention mask."""
        raise NotImplementedError

    def scored_tokens(
        self, ids: Tensor, mask: Tensor, tokenizer: Any, rng: np.random.Generator
    ) -> list[tuple[int, int]]:
        """Pick positions of one ordinary text, each with its right token. This may change `ids`."""
        raise NotImplementedError

    def around_word(self, text: str, word_end: int, rng: np.random.Generator) -> str:
        """Return the part of a text on which the swap of one of its words is compared."""
        return text


class NextToken(TokenOutput):
    description = "a causal language model"
    loaders = ("AutoModelForCausalLM",)
    run_options: ClassVar[dict[str, Any]] = {"use_cache": False}
    continues_texts = True

    def prompt(self, tokens: Tokens, is_added: list[int], tokenizer: Any) -> Tokens:
        """Drop any end token that the tokenizer appends, and give an empty text a start token."""
        if is_added:
            written = [place for place, added in enumerate(is_added) if not added]
            length = written[-1] + 1 if written else 1
            return {name: each[:length] for name, each in tokens.items()}
        start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        if start is None:
            raise InputError("This language model cannot read an empty text. Leave it out.")
        return {name: [start if name == "input_ids" else 0] for name in tokens}

    def answer_places(self, ids: Tensor, mask: Tensor, tokenizer: Any) -> Tensor:
        return mask.sum(1) - 1

    def scored_tokens(
        self, ids: Tensor, mask: Tensor, tokenizer: Any, rng: np.random.Generator
    ) -> list[tuple[int, int]]:
        places = rng.permutation(mask.nonzero()[1:, 0].numpy())[:SCORED_TOKENS]
        return [(place - 1, int(ids[place])) for place in places.tolist()]

    def around_word(self, text: str, word_end: int, rng: np.random.Generator) -> str:
        before = text[:word_end].split(" ")[-WORDS_BEFORE_A_SWAP:]
        after = text[word_end:].split(" ")[: 1 + rng.integers(WORDS_AFTER_A_SWAP)]
        return " ".join(before) + " ".join(after)


class MaskedToken(TokenOutput):
    description = "a masked language model"
    loaders = ("AutoModelForMaskedLM",)
    needs_a_mask = True

    def answer_places(self, ids: Tensor, mask: Tensor, tokenizer: Any) -> Tensor:
        is_mask: Tensor = ids == tokenizer.mask_token_id
        if not is_mask.any(1).all():
            raise InputError(f"A masked language model needs {MASK} in each text. Add it.")
        return is_mask.int().argmax(1)

    def scored_tokens(
        self, ids: Tensor, mask: Tensor, tokenizer: Any, rng: np.random.Generator
    ) -> list[tuple[int, int]]:
        is_word = (mask > 0) & ~torch.isin(ids, torch.tensor(tokenizer.all_special_ids))
        places = rng.permutation(is_word.nonzero()[:, 0].numpy())
        places = places[: max(1, round(MASKED_SHARE * len(places)))]
        scored = [(place, int(ids[place])) for place in places.tolist()]
        ids[places] = tokenizer.mask_token_id
        return scored
