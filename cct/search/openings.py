"""The first trials of an adaptive search: every layer once, then every method at the best one.

Left to chance, a short search can miss a method altogether, or judge it by one unlucky head.
"""

from collections.abc import Iterator
from typing import Any

from cct.planning.space import Space
from cct.spec.space import Domain, Range

Draws = dict[str, Any]


def _usual(domain: Domain) -> Any:
    if not isinstance(domain, Range):
        return domain[0]
    middle = (domain.low * domain.high) ** 0.5 if domain.log else (domain.low + domain.high) / 2
    return round(middle) if domain.whole else middle


def _draws(space: Space, **wanted: Any) -> Draws:
    """`wanted` where the space has it, under the mask that the screen suspects."""
    wanted |= {f"suppress/{n}": n in (space.suspects or space.searched) for n in space.searched}
    wanted |= {"selection": "mask"}
    draws = {}

    def choose(name: str, domain: Domain) -> Any:
        value = wanted.get(name.partition(" in [")[0] if name not in wanted else name)
        draws[name] = value if isinstance(domain, list) and value in domain else _usual(domain)
        return draws[name]

    space.draw(choose)
    return draws


def each_layer(space: Space) -> list[Draws]:
    return [] if space.baseline else [_draws(space, layer=layer) for layer in space.options]


def each_method(space: Space, layer: str) -> Iterator[Draws]:
    for method in () if space.baseline else space.options.get(layer, ()):
        yield _draws(space, layer=layer, method=method)
