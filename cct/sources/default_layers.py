"""Chooses the layers that a sweep tries when the spec names none."""

from collections import defaultdict

from cct.sources.backbone import JOIN, OUTPUT_LAYER
from cct.sources.sentence_embedding import SENTENCE_LAYER

Shapes = dict[str, tuple[int, ...]]
DEFAULT_LAYER_COUNT = 3
"""How many layers are tried by default. Each further one costs disk space and trials."""


def _depth(name: str) -> int:
    return name.count(".")


def _transformer_blocks(shapes: Shapes) -> list[str]:
    """Pick the transformer blocks at half, three quarters and full depth."""
    lists = defaultdict(list)
    for name, shape in shapes.items():
        parent, _, last = name.rpartition(".")
        if len(shape) == 2 and last[-1:].isdigit():
            lists[parent].append(name)
    if not lists:
        return []
    blocks = min(lists.values(), key=lambda names: (_depth(names[0]), -len(names)))
    return list(
        dict.fromkeys(blocks[max(0, round(share * len(blocks)) - 1)] for share in (0.5, 0.75, 1))
    )


def _convolutional_stages(shapes: Shapes) -> list[str]:
    """Pick the last top-level layer at each of the three coarsest spatial resolutions."""
    by_resolution: dict[tuple[int, ...], str] = {}
    for name, shape in shapes.items():
        if len(shape) == 3 and shape[1:] != (1, 1):
            best = by_resolution.setdefault(shape[1:], name)
            if _depth(name) <= _depth(best):
                by_resolution[shape[1:]] = name
    return [
        by_resolution[size] for size in sorted(by_resolution, reverse=True)[-DEFAULT_LAYER_COUNT:]
    ]


def default_layers(shapes: Shapes) -> list[str]:
    inner = {
        name: shape for name, shape in shapes.items() if name not in (OUTPUT_LAYER, SENTENCE_LAYER)
    }
    structured = [
        shape for shape in inner.values() if len(shape) == 2 or shape[1:] not in ((), (1, 1))
    ]
    chosen = []
    if structured:
        chosen = (
            _transformer_blocks(inner) if len(structured[-1]) == 2 else _convolutional_stages(inner)
        )
    outermost = [name for name in inner if _depth(name) == min(map(_depth, inner))]
    return chosen or outermost[-DEFAULT_LAYER_COUNT:] or [OUTPUT_LAYER]


def last_stages_joined(layers: list[str], shapes: Shapes) -> list[str]:
    """Name the concatenation of a CNN's last two stages, which is more informative than either."""
    stages = [name for name in layers[-2:] if len(shapes.get(name, ())) == 3]
    return [JOIN.join(stages)] if len(stages) == 2 else []
