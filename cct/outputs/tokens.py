"""The outputs of language models: the next token, or a masked one."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from cct.core.errors import InputError
from cct.core.labels import MISSING
from cct.outputs.classes import TEXT_STEPS, Classes
from cct.outputs.output import Defaults, Output

MASK = "[MASK]"
"""In a template, this stands for any model's mask token."""
ROWS = {"train": 240, "validation": 48, "test": 120}
"""The default limits on texts in each split.

Each text is scored at several tokens, so fewer texts are needed than for a classifier.
"""
DRIFT = 0.02
"""The default limit on KL divergence from the unedited model, in nats per token.

A divergence of this size raises perplexity by about 2%.
"""
SCORED_TOKENS = 12
"""Storing a whole vocabulary's logits is costly, so a text is scored at only this many tokens."""
MASKED_SHARE = 0.15
"""The share of tokens that BERT masks in training."""
WORDS_BEFORE_A_SWAP, WORDS_AFTER_A_SWAP = 24, 6
"""How many words of a prompt are kept, at most, before and after a word that is swapped.

The swap affects the next token most if the prompt ends soon after it, and short prompts run fast.
"""

Tokens = dict[str, list[int]]


def words_around(text: str, position: int, before: int, after: int) -> str:
    """Cut a text to `before` words up to a character's position, and `after` words from there."""
    start, end = text[:position].split(" ")[-before:], text[position:].split(" ")[:after]
    return " ".join(start) + " ".join(end)


class TokenOutput(Classes):
    """A language model's output, treated as classification over the vocabulary at one position."""

    run_options: ClassVar[dict[str, Any]] = {}
    takes_a_target = False
    needs_a_mask = False
    """Whether a text must contain the mask token for the model to make a prediction."""
    continues_texts = False
    """Whether the model predicts what follows a text, so that long texts are cut at the start."""

    def describes(self, config: Any) -> bool:
        return not config.is_encoder_decoder

    def defaults(self, modality: str, width: int) -> Defaults:
        return Defaults(rows=ROWS, drift=DRIFT, steps=TEXT_STEPS)

    def label_metric(self, *, has_labels: bool) -> str | None:
        return "perplexity"

    def columns(self, outputs: Tensor, name: Callable[[int], str]) -> dict[str, Any]:
        # A whole vocabulary's probabilities would not fit in a table.
        return Output.columns(self, outputs, name)

    def stored(self, outputs: Tensor) -> Tensor:
        return super().stored(outputs).half()

    def prompt(self, tokens: Tokens, is_added: list[int], tokenizer: Any) -> Tokens:
        """Adjust a tokenized text before it is run. `is_added` marks its special tokens."""
        return tokens

    def answer_places(self, ids: Tensor, mask: Tensor, tokenizer: Any) -> Tensor:
        """Return the token position at which each text's prediction is read, in a padded batch."""
        raise NotImplementedError

    def scored_tokens(
        self, ids: Tensor, mask: Tensor, tokenizer: Any, rng: np.random.Generator
    ) -> list[tuple[int, int]]:
        """Choose where to score one text, and return pairs of a position and its target token id.

        This may overwrite tokens in `ids` with the mask token.
        """
        raise NotImplementedError

    def around_word(self, text: str, word_end: int, rng: np.random.Generator) -> str:
        """Cut a text to the part on which the effect of swapping one of its words is measured."""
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
        after = 1 + int(rng.integers(WORDS_AFTER_A_SWAP))
        return words_around(text, word_end, WORDS_BEFORE_A_SWAP, after)


class Reply(NextToken):
    """The next token of a chat model, whose inputs are a user's messages in its chat template."""

    description = "a chat model"

    def describes(self, config: Any) -> bool:
        return False  # The tokenizer has the chat template, so the config cannot tell.

    def scored_tokens(
        self, ids: Tensor, mask: Tensor, tokenizer: Any, rng: np.random.Generator
    ) -> list[tuple[int, int]]:
        """Choose where to score a chat prompt: at the reply's next token, and at some earlier ones.

        The template's fixed start, such as a system prompt, is skipped, as it is always the same.
        """
        prompts = [chat_prompt(tokenizer, text) for text in ("a", "the")]
        pairs = zip(*tokenizer(prompts, add_special_tokens=False)["input_ids"], strict=False)
        opening = next((place for place, (one, other) in enumerate(pairs) if one != other), 0)
        own = mask * (torch.arange(len(mask)) >= opening - 1)
        return [(int(mask.sum()) - 1, MISSING), *super().scored_tokens(ids, own, tokenizer, rng)]

    def around_word(self, text: str, word_end: int, rng: np.random.Generator) -> str:
        return text


def chat_prompt(tokenizer: Any, item: str | tuple[str, str]) -> str:
    """Write a user's message in the chat template. A pair's second text starts the reply."""
    texts = (item,) if isinstance(item, str) else tuple(filter(None, item))
    messages = [
        {"role": role, "content": text}
        for role, text in zip(("user", "assistant"), texts, strict=False)
    ]
    ending = "add_generation_prompt" if len(texts) == 1 else "continue_final_message"
    return str(tokenizer.apply_chat_template(messages, tokenize=False, **{ending: True}))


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
