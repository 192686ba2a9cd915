"""Hugging Face's classifiers and language models, with their tokenizer or image processor."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any, Self

import torch
from torch import Tensor, nn

from cct.core.errors import InputError
from cct.core.extras import require
from cct.nn.half_precision import HALF
from cct.outputs.output import FOR_IMAGES, PROBABILITIES, Output
from cct.outputs.tokens import MASK
from cct.sources.backbone import PIXELS, TOKEN_MASK, Tensors
from cct.sources.hub import settings_digest
from cct.sources.hugging_face import config_from, follow_renames, without_progress_bars
from cct.sources.tokens import NO_LIMIT, check_tokenizer, probe_texts, token_limit
from cct.sources.whole.architectures import output_of
from cct.sources.whole.library_check import check_is_read_alike
from cct.sources.whole.network import Network

_LOSSLESS = "latin_1"
"""This encoding turns any bytes into text and back, so that binary files fit in JSON."""


def open_preprocessor(location: str, *, reads_images: bool) -> Any:
    kind = "AutoImageProcessor" if reads_images else "AutoTokenizer"
    return getattr(require("transformers"), kind).from_pretrained(location, trust_remote_code=False)


def stored_file(path: Path) -> str:
    return path.read_bytes().decode(_LOSSLESS)


def _saved_files(preprocessor: Any, model: Any) -> dict[str, str]:
    with TemporaryDirectory() as folder:
        preprocessor.save_pretrained(folder)
        if model.can_generate():
            model.generation_config.to_json_file(Path(folder) / "generation_config.json")
        return {
            path.relative_to(folder).as_posix(): stored_file(path)
            for path in sorted(Path(folder).rglob("*"))
            if path.is_file()
        }


@dataclass(frozen=True)
class Pretrained:
    """A checkpoint as transformers loads it."""

    name: str
    loader: str
    model: Any
    preprocessor: Any

    @classmethod
    def load(cls, name: str, loader: str, *, reads_images: bool, unused: str | None = None) -> Self:
        """`unused` names a module whose weights the checkpoint need not have."""
        with without_progress_bars():
            model, report = getattr(require("transformers"), loader).from_pretrained(
                name, dtype="auto", trust_remote_code=False, output_loading_info=True
            )
        if lacking := sorted(k for k in report["missing_keys"] if k.partition(".")[0] != unused):
            raise InputError(
                f"source: {name} lacks {lacking[0]}, so its outputs would be random. Choose a "
                "checkpoint that was saved with its head."
            )
        if model.dtype not in (*HALF, torch.float32) or getattr(model, "is_quantized", False):
            raise InputError(
                f"source: {name} is quantised. Edit the full model, and quantise that."
            )
        return cls(name, loader, model, open_preprocessor(name, reads_images=reads_images))

    def arguments(self, max_tokens: int | None) -> dict[str, Any]:
        """Return the arguments from which a `HuggingFaceNetwork` rebuilds this model."""
        model, preprocessor = self.model, self.preprocessor
        if hasattr(preprocessor, "model_max_length"):
            check_tokenizer(self.name, preprocessor, max_tokens, token_limit(model, preprocessor))
        config = json.loads(model.config.to_json_string(use_diff=False))
        config.pop("_name_or_path", None)
        return {
            "loader": self.loader,
            "config": config,
            "files": _saved_files(preprocessor, model),
            "max_tokens": max_tokens,
            "settings": settings_digest(self.name, preprocessor),
        }


class HuggingFaceNetwork(Network, kind="hf_network"):
    library = "hf"
    model: Any

    def __init__(
        self,
        loader: str,
        config: dict[str, Any],
        files: dict[str, str],
        max_tokens: int | None,
        settings: str | None = None,
    ) -> None:
        """Build the model with untrained weights.

        `files` holds the tokenizer's or image processor's files and the generation config. Without
        `max_tokens`, texts are read up to the model's limit. `settings` is a hash of the original
        model's config and preprocessing files, which cct's second release did not store.
        """
        super().__init__()
        self.loader = loader
        self.files, self.settings = files, settings
        with require("transformers.initialization").no_init_weights():
            self.model = getattr(require("transformers"), loader).from_config(
                config_from(config), trust_remote_code=False
            )
        self.model.tie_weights()
        self.model.register_load_state_dict_pre_hook(follow_renames)
        self.output = self._kind_of_output()
        has_classes = not self.per_token and self.output.served_name == PROBABILITIES
        labels = self.model.config.id2label if has_classes else {}
        self.classes = [str(labels[code]) for code in sorted(labels)]
        with TemporaryDirectory() as folder:
            self.write_files(Path(folder))
            self.preprocessor = open_preprocessor(folder, reads_images=self.reads_images)
        self.max_tokens = None
        if not self.reads_images:
            self.max_tokens = max_tokens or token_limit(self.model, self.preprocessor)
            if self.per_token and self.per_token.continues_texts and (settings or not max_tokens):
                self.preprocessor.truncation_side = "left"  # Keep the end, which is continued.

    def _kind_of_output(self) -> Output:
        # Models saved by cct's second release may have unsupported heads, such as for regression.
        return output_of(self.loader, self.model.config) or self.output

    @classmethod
    def of(cls, source: Pretrained, max_tokens: int | None) -> Self:
        network = cls(**source.arguments(max_tokens))
        network.take_state(source.model.state_dict(prefix="model."))
        check_is_read_alike(source, network)
        return network

    def loading_lines(self) -> str:
        """Return the code that opens this model from the folder `PATH`, in its own library."""
        kind, name = "AutoTokenizer", "tokenizer"
        if self.reads_images:
            kind, name = "AutoImageProcessor", "processor"
        return (
            f"from transformers import {self.loader}, {kind}\n\n"
            f"{name} = {kind}.from_pretrained(PATH)\nmodel = {self.loader}.from_pretrained(PATH)"
        )

    def by_its_library(self, model: Any, preprocessor: Any, item: Any) -> Tensor:
        """Compute one input's outputs with the library alone, to check cct's against."""
        if self.reads_images:
            pixels = preprocessor([item], return_tensors="pt")[PIXELS]
            return self._read(model(pixels.to(model.dtype)), {})[0]
        inputs = preprocessor([item], return_tensors="pt", return_special_tokens_mask=True)
        is_added = inputs.pop("special_tokens_mask")[0]
        logits = model(**inputs).logits[0]
        if self.needs_a_mask:
            return logits[inputs["input_ids"][0] == preprocessor.mask_token_id][0]
        return logits[is_added == 0][-1] if self.per_token else logits

    @torch.no_grad()
    def take_state(self, tensors: Mapping[str, Tensor]) -> None:
        """Load the weights, and find out whether texts can share a padded batch."""
        super().take_state(tensors)
        if self.reads_images:
            return
        self.eval().runs_rows_alone = True
        texts = self.probes()
        alone = self.answer(texts)
        self.runs_rows_alone = False
        try:
            self.runs_rows_alone = not self.agrees(alone, self.answer(texts))
        except Exception:  # Classifiers without a pad token fail on a batch, with varied errors.
            self.runs_rows_alone = True

    def probes(self) -> list[str]:
        """Make up test texts of unequal lengths.

        One contains the end-of-sequence token, because some models count its occurrences.
        """
        texts = probe_texts(self.preprocessor)
        texts.append(f"{texts[0]} {self.preprocessor.eos_token or ''} {texts[0]}")
        mask = f"{self.preprocessor.mask_token} " if self.needs_a_mask else ""
        return [f"{mask}{text}" for text in texts]

    def identity(self) -> Any:
        return [self.loader, self.settings]

    @property
    def reads_images(self) -> bool:
        return self.loader == FOR_IMAGES

    @property
    def padding_id(self) -> int:
        """The pad token's id. The config's is preferred: classifiers find a text's end by it."""
        own = getattr(self.model.config.get_text_config(), "pad_token_id", None)
        return own if own is not None and own >= 0 else self.preprocessor.pad_token_id or 0

    def probabilities(self, logits: Tensor) -> Tensor:
        is_read = output_of(self.loader, self.model.config) is not None
        return super().probabilities(logits) if is_read else logits

    def write_files(self, folder: Path) -> None:
        for name, content in self.files.items():
            # Drop "/" and "..", so that a stored file name cannot point outside the folder.
            path = folder.joinpath(*(n for n in PurePosixPath(name).parts if n not in ("/", "..")))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode(_LOSSLESS))

    def tokenized(self, items: Sequence[Any], **options: Any) -> Any:
        return self.preprocessor(list(items), **options)

    def count_cut(self, texts: Sequence[Any]) -> int:
        """Count the texts that are longer than `max_tokens`."""
        rows = self.tokenized(texts, verbose=False)["input_ids"]
        return sum(len(row) > (self.max_tokens or NO_LIMIT) for row in rows)

    def encode(self, items: Sequence[Any]) -> Tensors:
        if self.reads_images:
            return {PIXELS: self.preprocessor(list(items), return_tensors="pt").pixel_values}
        if self.needs_a_mask:
            items = [text.replace(MASK, self.preprocessor.mask_token) for text in items]
        columns = dict(
            self.tokenized(
                items,
                truncation=True,
                max_length=self.max_tokens,
                return_attention_mask=False,
                return_special_tokens_mask=True,
            )
        )
        added = columns.pop("special_tokens_mask")
        rows = [{name: each[n] for name, each in columns.items()} for n in range(len(added))]
        if self.per_token:
            rows = list(
                map(partial(self.per_token.prompt, tokenizer=self.preprocessor), rows, added)
            )

        def padded(lists: Iterator[list[int]], value: int) -> Tensor:
            tensors = [torch.tensor(each, dtype=torch.long) for each in lists]
            return nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=value)

        inputs = {
            name: padded((row[name] for row in rows), self.padding_id if name == "input_ids" else 0)
            for name in columns
        }
        return inputs | {TOKEN_MASK: padded(([1] * len(row["input_ids"]) for row in rows), 0)}

    def readout(self, inputs: Tensors) -> Tensor | None:
        if self.per_token is None:
            return None
        places = self.per_token.answer_places(
            inputs["input_ids"], inputs[TOKEN_MASK], self.preprocessor
        )
        return torch.stack([torch.arange(len(places), device=places.device), places], 1)

    def run(self, inputs: Tensors, positions: Tensor | None) -> Tensor:
        if self.reads_images:
            return self._read(self.model(inputs[PIXELS].to(self.dtype)), inputs)
        if not self.runs_rows_alone:
            return self._run_batch(inputs, positions)
        logits = []
        for row, length in enumerate(inputs[TOKEN_MASK].sum(1).tolist()):
            own = None if positions is None else positions[positions[:, 0] == row]
            alone = {name: each[row : row + 1, :length] for name, each in inputs.items()}
            logits.append(self._run_batch(alone, own if own is None else own - own.new([row, 0])))
        if positions is None:
            return torch.cat(logits)
        return torch.cat(logits)[positions[:, 0].argsort(stable=True).argsort()]

    def _read(self, result: Any, inputs: Tensors) -> Tensor:
        """Pick the outputs from what the model of transformers returns."""
        return result.logits

    def _run_batch(self, inputs: Tensors, positions: Tensor | None) -> Tensor:
        given = inputs
        if TOKEN_MASK not in self.preprocessor.model_input_names:
            inputs = {name: each for name, each in inputs.items() if name != TOKEN_MASK}
        if positions is None:
            return self._read(self.model(**inputs), given)
        was_narrowed = False

        def only_positions(_: nn.Module, given: tuple[Tensor]) -> Tensor:
            # The vocabulary is large, so compute logits only at the positions that are read.
            nonlocal was_narrowed
            was_narrowed = True
            return given[0][positions[:, 0], positions[:, 1]][None]

        options = self.per_token.run_options if self.per_token else {}
        with self.model.get_output_embeddings().register_forward_pre_hook(only_positions):
            logits = self.model(**inputs, **options).logits
        # The hook does not run if the head uses the output layer's weight without calling that
        # layer, as MobileBERT's does. The positions are then selected here.
        return logits[0] if was_narrowed else logits[positions[:, 0], positions[:, 1]]

    def vocabulary(self) -> list[str]:
        if self.reads_images:
            return []
        tokens = (token.lstrip("Ġ▁") for token in self.preprocessor.get_vocab())
        return sorted({token for token in tokens if token.isalpha() and len(token) > 2})

    def output_name(self, index: int) -> str:
        return self.classes[index] if self.classes else self.preprocessor.decode([index])

    def token_of(self, text: str) -> int | None:
        """Return the id of the token that `text` is, or None unless it is one known token."""
        found = self.preprocessor.encode(text, add_special_tokens=False)
        is_known = len(found) == 1 and found[0] != self.preprocessor.unk_token_id
        return int(found[0]) if is_known else None
