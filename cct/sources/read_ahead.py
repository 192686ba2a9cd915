"""Decodes and resizes images in threads, while the network runs on an earlier batch.

On one core, preparing a photo of six megapixels takes over twice as long as ResNet-18 does.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch

from cct.core.cores import usable_cores
from cct.sources.backbone import Prepared, Tensors

BATCHES_AHEAD = 2
"""How many batches are prepared in advance, as in torch's DataLoader. More only cost memory."""
MOST_THREADS = 32
"""The limit on decoding threads, each of which holds one image at full size in memory."""


def _joined(rows: list[Future[Tensors]]) -> Prepared:
    found = [each.result() for each in rows]
    return Prepared({name: torch.cat([row[name] for row in found]) for name in found[0]})


def prepared_ahead(prepare: Callable[[Any], Tensors], batches: Iterable[Any]) -> Iterator[Prepared]:
    """Yield preprocessed batches. Threads take one image at a time, which bounds the memory."""
    threads = min(usable_cores(), MOST_THREADS)
    pool, started = ThreadPoolExecutor(threads), deque[list[Future[Tensors]]]()
    try:
        for batch in batches:
            started.append([pool.submit(prepare, batch[n : n + 1]) for n in range(len(batch))])
            if len(started) > BATCHES_AHEAD:
                yield _joined(started.popleft())
        while started:
            yield _joined(started.popleft())
    finally:
        pool.shutdown(cancel_futures=True)
