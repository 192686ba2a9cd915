"""Generates the Python code, and the files, that preprocess raw inputs for an ONNX graph."""

import textwrap
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from cct.core.extras import require
from cct.data.modalities.images import ImageEncoder
from cct.data.modalities.table import TableEncoder
from cct.data.modalities.text import UNSPACED, TextEncoder
from cct.model.exported import Model
from cct.model.formats import pictures
from cct.model.load import AnyModel
from cct.sources.backbone import ENCODED, PIXELS, SQUARES
from cct.sources.hugging_face import TextBackbone
from cct.storage.atomic import json_bytes


class Step(NamedTuple):
    """Holds generated code that reads `batch` and adds graph inputs to the dict `feed`."""

    body: str
    imports: str = ""
    setup: str = ""


def _columns(encoder: TableEncoder) -> Step:
    body = """\
# `batch` is a DataFrame, or a dict of columns.
for column in session.get_inputs():
    cells = batch[column.name]
    if column.type == "tensor(string)":
        feed[column.name] = np.array(list(map(category, cells)), object)
    elif column.type == "tensor(int64)":
        feed[column.name] = np.asarray(cells, "datetime64[s]").astype(np.int64)
    else:
        feed[column.name] = np.asarray(cells, np.float64)"""
    # Normalise Unicode in Python: the ONNX graph's regexes cannot reorder combining accents.
    text = "cell" if encoder.dialect.as_typed else 'unicodedata.normalize("NFKC", cell)'
    setup = f"""
def category(cell):
    if isinstance(cell, str):
        return {text}
    return "" if str(cell) in ("None", "nan", "NaT", "<NA>") else str(cell).removesuffix(".0")"""
    return Step(body, "" if encoder.dialect.as_typed else "import unicodedata", setup)


def _vectors(encoder: Any) -> Step:
    if encoder.origin is None:
        return Step(f'feed["{ENCODED}"] = np.asarray(batch, np.float32)')
    return Step(
        f'feed["{ENCODED}"] = (np.asarray(batch, np.float64) - ORIGIN).astype(np.float32)',
        setup=f"ORIGIN = np.array({np.array(encoder.origin, np.float64).tolist()})",
    )


def _pictures(encoder: ImageEncoder) -> Step:
    opening = pictures.opening_lines(encoder.pixel_range)
    return Step("batch = list(map(as_rgb, batch))", pictures.IMPORTS, opening)


def _texts(encoder: TextEncoder) -> Step:
    tidied = 'normalize("NFC", text)'
    each = f"tuple({tidied} for text in pair) for pair" if encoder.pair else f"{tidied} for text"
    return Step(f"batch = [{each} in batch]", "from unicodedata import normalize")


def _hashed_words(encoder: TextEncoder) -> Step:
    words = r're.findall(r"\w+", text.casefold())'
    if encoder.unspaced:
        words = (
            r're.findall(r"\w+", re.sub(UNSPACED, " ", text).casefold()) + ['
            "\n            run[n : n + 2]\n            for run in re.findall(UNSPACED, text)"
            "\n            for n in range(max(1, len(run) - 1))\n        ]"
        )
    body = f"""\
feed["{ENCODED}"] = np.zeros((len(batch), {encoder.buckets:d}), np.uint8)
for row, texts in zip(feed["{ENCODED}"], batch):
    for start, text in enumerate({"texts" if encoder.pair else "[texts]"}):
        words = {words}
        row[[zlib.crc32(word.encode(), start) % len(row) for word in words]] = 255"""
    setup = f'UNSPACED = r"{UNSPACED.pattern}"' if encoder.unspaced else ""
    return Step(body, "import re\nimport zlib", setup)


def _tokens(part: Any, names: Collection[str], folder: Path) -> Step:
    is_backbone, padding = isinstance(part, TextBackbone), part.padding_id
    original = part.tokenizer if is_backbone else part.preprocessor.backend_tokenizer
    tokenizer = require("tokenizers").Tokenizer.from_str(original.to_str())
    side = (tokenizer.truncation or {}).get("direction", "right")
    tokenizer.enable_truncation(part.max_tokens, direction=side)
    tokenizer.enable_padding(pad_id=padding, pad_token=tokenizer.id_to_token(padding))
    tokenizer.save(str(folder / "tokenizer.json"))
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    lines = [
        f'feed["{name}"] = np.array([each.{field} for each in encodings], np.int64)'
        for name, field in fields.items()
        if name in names
    ]
    step = Step(
        "\n".join(["encodings = tokenizer.encode_batch(batch)", *lines]),
        'from tokenizers import Tokenizer  # pip install "tokenizers<1"',
        'tokenizer = Tokenizer.from_file(f"{PATH}/tokenizer.json")',
    )
    prompt = getattr(part, "prompt", "")
    if not prompt:
        return step
    (folder / "prompt.txt").write_bytes(prompt.encode())
    prompted = "PROMPT + row if isinstance(row, str) else (PROMPT + row[0], row[1])"
    return Step(
        f"batch = [{prompted} for row in batch]\n{step.body}",
        f"{step.imports}\nfrom pathlib import Path",
        f'{step.setup}\nPROMPT = Path(PATH, "prompt.txt").read_bytes().decode()',
    )


def _squares(name: str, side: int) -> Step:
    return Step(
        f"squares = [each.resize(({side:d}, {side:d}), Image.BILINEAR) for each in batch]\n"
        f'feed["{name}"] = np.stack(squares).transpose(0, 3, 1, 2)'
    )


def _processed(processor: Any, folder: Path) -> Step:
    processor.save_pretrained(folder)
    return Step(
        f'feed["{PIXELS}"] = processor(batch, return_tensors="np")["{PIXELS}"]',
        "from transformers import AutoImageProcessor",
        "processor = AutoImageProcessor.from_pretrained(PATH)",
    )


def _transformed(transform: Any) -> Step:
    """Generates Pillow code that resizes, crops and normalises as a torchvision transform does."""
    resize, crop, *_, normalise = transform.transforms
    size = [resize.size] if isinstance(resize.size, int) else list(resize.size)
    height, width = map(int, crop.size)
    scaled = (
        f"[int({size[0]:d} * side / min(image.size)) for side in image.size]"
        if len(size) == 1
        else f"({size[1]:d}, {size[0]:d})"
    )
    mean, deviation = (
        [float(str(v)) for v in each.numpy()]
        for each in map(torch.as_tensor, (normalise.mean, normalise.std))
    )
    setup = f"""
def pixels(image):
    size = {scaled}
    left, top = round((size[0] - {width}) / 2), round((size[1] - {height}) / 2)
    image = image.resize(size, Image.Resampling.{resize.interpolation.name})
    values = np.asarray(image.crop((left, top, left + {width}, top + {height})), np.float32) / 255
    return (values - np.float32({mean})) / np.float32({deviation})"""
    body = f'feed["{PIXELS}"] = np.stack(list(map(pixels, batch))).transpose(0, 3, 1, 2)'
    return Step(body, setup=setup)


def _timm_transform(settings: dict[str, Any], folder: Path) -> Step:
    (folder / "preprocessing.json").write_bytes(json_bytes(settings))
    return Step(
        f'feed["{PIXELS}"] = np.stack(list(map(transform, batch)))',
        "import json\nfrom pathlib import Path\nfrom timm.data import create_transform",
        'transform = create_transform(**json.loads(Path(PATH, "preprocessing.json").read_bytes()))',
    )


def _pixels(part: Any, folder: Path) -> Step:
    if not hasattr(part, "transform"):
        return _processed(getattr(part, "processor", None) or part.preprocessor, folder)
    if not hasattr(part, "preprocessing"):
        return _transformed(part.transform)
    with_timm = _timm_transform(part.preprocessing, folder)
    first_steps = [type(each).__name__ for each in part.transform.transforms[:2]]
    return _transformed(part.transform) if first_steps == ["Resize", "CenterCrop"] else with_timm


def _steps(model: AnyModel, names: Collection[str], folder: Path) -> list[Step]:
    encoder, steps = model.encoder, []
    part: Any = model.source.backbone if isinstance(model, Model) else model.network
    if isinstance(encoder, TextEncoder):
        steps.append(_texts(encoder))
        if ENCODED in names:
            steps.append(_hashed_words(encoder))
        return steps + ([_tokens(part, names, folder)] if "input_ids" in names else [])
    if isinstance(encoder, ImageEncoder):
        steps.append(_pictures(encoder))
        if ENCODED in names:
            steps.append(_squares(ENCODED, encoder.side))
        if SQUARES in names:
            steps.append(_squares(SQUARES, getattr(part, "image_size", None) or part.side))
        return steps + ([_pixels(part, folder)] if PIXELS in names else [])
    return [_columns(encoder) if isinstance(encoder, TableEncoder) else _vectors(encoder)]


def serving_lines(model: AnyModel, names: Collection[str], folder: Path) -> str:
    """Returns the code that serves the graph, and writes the files that this code reads.

    `names` lists the graph's input tensors.
    """
    steps = _steps(model, names, folder)
    imports = {line for step in steps for line in step.imports.splitlines()}
    imports |= {"import numpy as np", "import onnxruntime"}
    # If padding changes a network's features, the network is given one row at a time.
    source = model.source if isinstance(model, Model) else None
    runs_rows_alone = source is not None and source.backbone is not None and source.batch_size == 1
    row_by_row = """
def predict(batch):
    if len(batch) > 1:
        return np.concatenate([predict(batch[n : n + 1]) for n in range(len(batch))])"""
    return "\n".join(
        [
            *sorted(imports, key=lambda line: (line.startswith("from"), line)),
            "",
            'session = onnxruntime.InferenceSession(f"{PATH}/model.onnx")',
            *(step.setup for step in steps if step.setup),
            row_by_row if runs_rows_alone else "\ndef predict(batch):",
            "    feed = {}",
            *(textwrap.indent(step.body, "    ") for step in steps),
            "    return session.run(None, feed)[0]",
        ]
    )
