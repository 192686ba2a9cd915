"""The checks of a device and of the result cache that `cct doctor` runs in one process."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from cct.core.errors import first_line
from cct.core.labels import TARGET
from cct.methods import DEFAULT_METHODS
from cct.methods.method import Method
from cct.methods.suppressor import Factorisation
from cct.nn.context import Context, threads
from cct.nn.devices import full_precision
from cct.storage.store import Artifact, Key, Store

ROWS, WIDTH = 1000, 12
"""The size of the synthetic test data: enough to estimate two means, and quick to fit."""
SMALL = {"iin": {"steps": 100}, "cells": {"steps": 100}}
"""Options that shorten the trained methods, since the check needs only a rough fit."""
PLANTED_GAP = 5
"""The distance between the two groups in standard deviations, so that they hardly overlap."""
MOST_GAP_LEFT = 0.35
"""The share of the gap between group means that an edit may leave. Short fits leave some."""
GAP_TOLERANCE = 0.1
"""How far the share of the class-mean gap left by an edit may differ between a GPU and the CPU.

The two round differently during training.
"""
ROW_TOLERANCE, MOST_ROWS_THAT_DIFFER = 1e-3, 0.02
"""An edit's outputs on two devices must agree to this tolerance, on all but this share of rows.

Rounding can assign a few rows to another group, which changes how they are edited.
"""


@dataclass(frozen=True)
class Finding:
    subject: str
    is_ok: bool
    text: str


def _gap(rows: Tensor, concept: Tensor) -> float:
    return (rows[concept == 1].mean(0) - rows[concept == 0].mean(0)).norm().item()


def _checked_fit(name: str, device: torch.device) -> tuple[bool, str]:
    generator = torch.Generator().manual_seed(0)
    concept, target = torch.randint(2, (2, ROWS), generator=generator)
    rows = torch.randn(ROWS, WIDTH, generator=generator)
    rows[:, :2] += PLANTED_GAP * torch.stack([concept, target], 1)
    method, on_cpu = Method(name, None, SMALL.get(name, {})), torch.device("cpu")
    values = {"zb": 1} if method.kind.sized else {}

    def edited(where: torch.device) -> tuple[Tensor, Tensor]:
        """Fit an edit on this device, and apply it to the rows both there and on the CPU."""
        edit = method.fit(
            values,
            rows.to(where),
            {"concept": concept},
            keep={TARGET: target},
            reference={},
            context=Context(device=where),
        )
        if isinstance(edit, Factorisation):
            edit = edit.select(["concept"], "mean")
        return edit(rows.to(where)).cpu(), edit.cpu()(rows)

    expected = _gap(edited(on_cpu)[0], concept) / _gap(rows, concept)
    if device == on_cpu:
        return expected <= MOST_GAP_LEFT, f"leaves {expected:.1%} of a planted concept's gap"
    there, here = edited(device)
    left = _gap(there, concept) / _gap(rows, concept)
    differing = ((there - here).abs().amax(1) > ROW_TOLERANCE).float().mean().item()
    is_ok = abs(left - expected) <= GAP_TOLERANCE and differing <= MOST_ROWS_THAT_DIFFER
    return is_ok, (
        f"leaves {left:.1%} of a planted concept's gap, and {expected:.1%} on the CPU. Moved to "
        f"the CPU, it edits {differing:.1%} of the rows otherwise"
    )


def check_device(device: torch.device, title: str) -> Iterator[Finding]:
    """Fit each default method on synthetic data. A GPU's result is compared with the CPU's."""
    for name in DEFAULT_METHODS:
        try:
            with threads(1), full_precision(device):
                is_ok, text = _checked_fit(name, device)
        except Exception as error:
            is_ok, text = False, f"{first_line(error)}. Check the driver and torch's build."
        yield Finding(f"{name} on {title}", is_ok, text)


def check_store(store: Store, key: Key, title: str) -> Finding:
    """Check that an entry can be locked, written to the result cache and read back."""
    content, started = torch.arange(2**20), time.monotonic()
    try:
        found = store.get_or_compute(key, lambda: Artifact({"content": content}))
        is_ok = torch.equal(found.tensors["content"], content) and store.read(key) is not None
    except (OSError, NotImplementedError) as error:
        return Finding(title, False, f"{first_line(error)}. Choose a folder with room and locks.")
    took = f"8 MB written and read in {time.monotonic() - started:.2f} s"
    return Finding(title, is_ok, took if is_ok else "an entry came back damaged")
