"""Finds a model's editable layers.

A few rows are run to check that edits can be merged into those layers' weights, and that blocks can
be skipped by reusing cached outputs.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import nn

from cct.core.errors import InputError
from cct.metrics.batch import Batch
from cct.sources.whole.network import Network
from cct.sources.whole.sites import Site, Structure, find_sites, table_site
from cct.workflows.in_place.trial.folding import Change, all_folded, hooked
from cct.workflows.in_place.trial.replay import Replay

SHORT_TEXT = 200
"""Texts are cut to this many characters for the checks, which run the model many times."""


def _all_fold(network: Network, batch: Batch, sites: list[Site]) -> bool:
    generator, changes = torch.Generator().manual_seed(0), {}
    for site in sites:
        read, write, shift = torch.randn(3, site.width, generator=generator) / site.width**0.5
        changes[site] = Change(read[:, None], write[None] / 2, shift * site.is_affine)
    with hooked(network.model, changes):
        expected = network(batch.inputs, batch.positions)
    weights = all_folded(network.model, changes)
    return network.agrees(expected, Replay(network, ()).logits("", batch, weights, 0))


def _can_skip_blocks(network: Network, batch: Batch, structure: Structure) -> bool:
    replay, count = Replay(network, structure.blocks), len(structure.blocks)
    try:
        runs = [replay.logits("", batch, {}, first) for first in (count // 2, count - 1) * 2]
    except Exception:  # Some models cannot take the placeholder outputs of skipped blocks.
        return False
    return all(network.agrees(batch.reference, logits) for logits in runs)


def expert_warnings(network: Network) -> list[str]:
    if not any("experts" in name.split(".") for name, _ in network.model.named_parameters()):
        return []
    return [
        "The model is a mixture of experts, and its experts are no sites. Only the other linear "
        "layers of its blocks are edited, so more of a reaction may be left."
    ]


@torch.no_grad()
def checked_structure(network: Network, items: list[Any], *, with_table: bool = False) -> Structure:
    inputs = network.encode(
        [each[:SHORT_TEXT] if isinstance(each, str) else each for each in items]
    )
    positions = inputs["attention_mask"].nonzero()[:8] if network.per_token else None
    batch = Batch(inputs, positions, network(inputs, positions), {})
    found = find_sites(network.model, lambda: network(inputs, positions))
    sites = list(found.sites)
    if not _all_fold(network, batch, sites):
        sites = [site for site in sites if _all_fold(network, batch, [site])]
    if not sites:
        raise InputError(
            "source: the model's layers compute their weights as they run, so no edit folds into "
            "them. Remove `space.transfer`, to edit its features under a new head."
        )
    table = table_site(network.model) if with_table else None
    # A subclass of the table may scale its rows, which an edit of single tokens would not expect.
    if table and type(network.model.get_submodule(table.name)) is nn.Embedding:
        sites = [table, *sites] if _all_fold(network, batch, [table]) else sites
    can_skip = not network.runs_rows_alone and _can_skip_blocks(network, batch, found)
    return replace(found, sites=tuple(sites), can_skip_blocks=can_skip)
