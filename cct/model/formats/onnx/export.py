"""Writing `model.onnx`, and checking that it predicts what the PyTorch model does."""

import copy
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cct.core.errors import InputError, first_line
from cct.core.extras import require
from cct.data.modalities.table import TableEncoder
from cct.data.modalities.vectors import VectorEncoder
from cct.model.exported import Model
from cct.model.formats.format import Format, run_lines
from cct.model.formats.onnx.serving import serving_lines
from cct.model.formats.onnx.table import TableGraph
from cct.model.load import AnyModel
from cct.nn.standardiser import Standardiser
from cct.sources.backbone import ENCODED, TOKEN_MASK, Tensors
from cct.storage.atomic import json_bytes

OPSET, IR_VERSION = 20, 10
"""Opset 20 is the first with `RegexFullMatch`, which tables need to match their categories.

The IR version is pinned because onnxruntime refuses files newer than it knows.
"""
COMPARED_SHARE = 0.99
"""This share of the sample rows must agree between ONNX and PyTorch.

The rest may differ, because rounding can move a row across a decision tree's threshold.
"""
SINGLE_ROWS = 3
"""This many rows are also checked in batches of one. Three let the median ignore one outlier."""


def _output(model: AnyModel) -> str:
    return (
        model.target.output_name if isinstance(model, Model) else model.network.output.served_name
    )


def _finished(model: AnyModel, outputs: Tensor) -> Tensor:
    if not isinstance(model, Model):
        return model.network.probabilities(outputs)
    return model.target.served(outputs)


class _Served(nn.Module):
    def __init__(self, module: nn.Module, finish: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.module, self.finish = module, finish

    def forward(self, tensors: Tensors) -> Tensor:
        return self.finish(self.module(tensors))


@contextmanager
def _quiet() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _sample(model: AnyModel) -> Any:
    """Makes a batch of random inputs.

    Vectors get the training data's scale, or they would saturate the model.
    """
    sample = model.encoder.sample()
    if (
        isinstance(model, Model)
        and isinstance(model.encoder, VectorEncoder)
        and not model.source.backbone
    ):
        for first in (m for m in model.predictor.modules() if isinstance(m, Standardiser)):
            if sample.shape[1:] == first.mean.shape:
                origin = np.array(model.encoder.origin or 0, sample.dtype)
                return first.inverse(torch.from_numpy(sample - origin)).numpy() + origin
    return sample


def _recorded(model: AnyModel, tensors: Tensors) -> Any:
    module = model.to_module()
    if not isinstance(model, Model):
        module = copy.deepcopy(module).float()
    rows, tokens = torch.export.Dim.DYNAMIC, torch.export.Dim.AUTO
    free = {
        name: {0: rows} | ({1: tokens} if TOKEN_MASK in tensors and name != ENCODED else {})
        for name in tensors
    }
    with _quiet():
        exported = torch.export.export(
            _Served(module, partial(_finished, model)).eval(),
            (tensors,),
            dynamic_shapes=(free,),
            strict=False,
        )
        program = torch.onnx.export(
            exported,
            input_names=list(tensors),
            output_names=[_output(model)],
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    return program.model_proto


def _with_table(recorded: Any, encoder: TableEncoder, output: str) -> Any:
    onnx = require("onnx")
    # Columns become graph inputs and may have any name, so choose names that clash with none.
    prefix = "cct/"
    while any(name.startswith(prefix) for name in encoder.columns):
        prefix = f"_{prefix}"
    while output in encoder.columns:
        output += "_"
    inner = onnx.compose.add_prefix(recorded, f"{prefix}model/").graph
    table = TableGraph(encoder, inner.input[0].name, f"{prefix}table/")
    last = onnx.helper.make_node("Identity", [inner.output[0].name], [output])
    inner.output[0].name = output
    graph = onnx.helper.make_graph(
        [*table.nodes, *inner.node, last],
        "cct",
        table.inputs,
        inner.output,
        [*table.constants, *inner.initializer],
    )
    return onnx.helper.make_model(graph, opset_imports=recorded.opset_import, ir_version=IR_VERSION)


def _cleaned(proto: Any) -> Any:
    """Names the dynamic axes, and removes the exporter's metadata, which holds local paths."""
    graph = proto.graph
    for value in (*graph.input, *graph.output):
        for axis, name in zip(value.type.tensor_type.shape.dim, ("rows", "tokens"), strict=False):
            if axis.dim_param:
                axis.dim_param = name
    del graph.value_info[:]
    _drop_notes(graph)
    return proto


def _drop_notes(graph: Any) -> None:
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]
    for attribute in (each for node in graph.node for each in node.attribute):
        if attribute.HasField("g"):  # Loop and If nodes hold subgraphs, which have metadata too.
            _drop_notes(attribute.g)


class OnnxFormat(Format):
    def refusal(self, library: str, *, is_in_place: bool) -> str | None:
        return None

    def write(self, model: AnyModel, folder: Path) -> str:
        onnx, _, _ = map(require, ("onnx", "onnxscript", "onnxruntime"))
        try:
            tensors, output = model.preprocess(_sample(model)), _output(model)
            proto = _recorded(model, tensors)
            if isinstance(model.encoder, TableEncoder):
                proto = _with_table(proto, model.encoder, output)
            onnx.save(_cleaned(proto), folder / "model.onnx")
        except Exception as error:  # Export runs the model's code, which may raise any error.
            cause = (
                str(error)
                if isinstance(error, InputError)
                else first_line(error.__cause__ or error)
            )
            raise InputError(
                f"--format onnx: this model cannot be recorded as a graph ({cause}). It exports "
                f"as: {_other_formats(model)}."
            ) from error
        lines = serving_lines(model, tensors, folder)
        if not model.classes:
            return lines
        (folder / "classes.json").write_bytes(json_bytes(model.classes))
        return f"{lines}  # One column for each entry of classes.json."

    def difference(self, model: AnyModel, folder: Path, lines: str) -> float:
        """Returns how far the ONNX outputs are from the model's, on a sample batch.

        The difference is absolute for probabilities, and relative for numbers and features.
        """
        batch, output = _sample(model), _output(model)
        with warnings.catch_warnings(action="ignore"):  # Unseen sample categories would warn.
            expected = _finished(model, model(batch)).numpy()
        try:
            predict = run_lines(lines, folder)["predict"]
            alone = [predict(batch[n : n + 1]) for n in range(SINGLE_ROWS)]
            found = np.concatenate([predict(batch), *alone])
        except Exception as error:  # onnxruntime's errors share no base class.
            raise InputError(
                f"--format onnx: onnxruntime cannot run this model ({first_line(error)}). It "
                f"exports as: {_other_formats(model)}."
            ) from error
        origin = model.codebook.schema.origin if isinstance(model, Model) else 0
        size = 1 if output == "probabilities" else max(1e-12, abs(expected - origin).max())
        by_row = abs(found - np.concatenate([expected, expected[:SINGLE_ROWS]])).reshape(
            len(found), -1
        )
        # Errors from batches of one get their own median: they are too few to move the quantile.
        whole, single = np.split(by_row.max(1) / size, [len(expected)])
        return float(
            np.max([np.quantile(whole, COMPARED_SHARE, method="higher"), np.median(single)])
        )


def _other_formats(model: AnyModel) -> str:
    library = None if isinstance(model, Model) else model.network.library
    return f"cct, {library}" if library in ("hf", "timm") else "cct"
